"""The conflict rule, over an indexed set of claims. Both the registry and the guard decide here."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from .._values.paths import lies_within
from .claim import Claim, Owner
from .tree import Entry, PathTree

# The path asked for, the held path that it overlaps, and whose that is.
Rival = tuple[str, str, Claim]


class ClaimTable:
    """`by_token` is the truth. Each change sets it first, so `reindex` can mend one that was cut short."""

    def __init__(self, claims: Iterable[Claim] = ()) -> None:
        self.by_token = {claim.token: claim for claim in claims}
        self.reindex()

    def reindex(self) -> None:
        self.by_token = dict(self.by_token)  # a copy gives back the room of deleted keys
        self.by_owner: dict[Owner, dict[int, Claim]] = {}
        self._connections_by_agent: dict[str, set[Owner]] = {}  # those that hold something
        # Two trees, so that a reader never walks past other readers.
        self._written = PathTree()
        self._read = PathTree()
        for claim in self.by_token.values():
            self.add(claim)

    def add(self, claim: Claim) -> None:
        token, owner = claim.token, claim.owner
        self.by_token[token] = claim
        if owner in self.by_owner:
            self.by_owner[owner][token] = claim
        else:
            self.by_owner[owner] = {token: claim}
            if not isinstance(owner, str):
                self._connections_by_agent.setdefault(owner[0], set()).add(owner)
        for path in claim.paths:
            self._written.add(path, claim)
        for path in claim.reads:
            self._read.add(path, claim)

    def remove(self, claim: Claim, successor: Claim | None = None) -> None:
        """Take a claim out, or swap it for a successor with no moment at which the token is missing."""
        if successor is None:
            del self.by_token[claim.token]
        else:
            self.by_token[claim.token] = successor
        owner = claim.owner
        if len(owned := self.by_owner[owner]) > 1:
            del owned[claim.token]
        else:
            del self.by_owner[owner]
            if not isinstance(owner, str):
                self._connections_by_agent[owner[0]].remove(owner)
                if not self._connections_by_agent[owner[0]]:
                    del self._connections_by_agent[owner[0]]
        for path in claim.paths:
            self._written.remove(path, claim)
        for path in claim.reads:
            self._read.remove(path, claim)
        if successor is not None:
            self.add(successor)

    def rivals(self, wanted: Claim) -> Iterable[Rival]:
        """The rule: other owners' claims that overlap this one, where at least one side writes.

        Lazy, since there may be a million; but falsy if a glance shows that there are none.
        """
        owner = wanted.owner
        found: list[tuple[str, Iterable[Entry]]] = []
        for path in wanted.paths:
            if entries := self._written.overlapping(path, owner):
                found.append((path, entries))
            if self._read.root.labels and (entries := self._read.overlapping(path, owner)):
                found.append((path, entries))
        for path in wanted.reads:
            if entries := self._written.overlapping(path, owner):
                found.append((path, entries))
        return _each_rival(found) if found else ()

    def first_rival(self, wanted: Claim) -> Claim | None:
        for _, _, claim in self.rivals(wanted):
            return claim
        return None

    def blocks(self, owner: Owner, wanted: Claim) -> bool:
        """Whether any of `rivals` is this owner's."""
        # Search whichever is fewer: the rivals, or the owner's claims.
        owned = self.by_owner.get(owner, {}).values()
        for count, (_, _, claim) in enumerate(self.rivals(wanted)):
            if claim.owner == owner:
                return True
            if count >= len(owned):
                return any(map(ClaimTable([wanted]).first_rival, owned))
        return False

    def uncovered(
        self, owner: Owner, paths: tuple[str, ...], token: int | None = None, now: float | None = None
    ) -> tuple[str, ...]:
        """Those of `paths` that lie under no write lock of the owner, or not under the one with `token`."""
        found = []
        for path in paths:
            for claim in self._written.covering(path, owner):
                if not claim.pinned and token in (None, claim.token) and not claim.has_ended(now):
                    break
            else:
                found.append(path)
        return tuple(found)

    def overlapping(self, path: str) -> Iterator[Claim]:
        """Everyone's claims that overlap `path`, once for each of their paths that does."""
        return (claim for _, claim in chain(self._written.overlapping(path), self._read.overlapping(path)))

    def owned_by(self, *owners: Owner) -> list[Claim]:
        return in_token_order(claim for owner in owners for claim in self.by_owner.get(owner, {}).values())

    def owned_within(self, owner: Owner, paths: Collection[str]) -> list[Claim]:
        """The owner's claims that lie wholly at or under `paths`."""
        # Search whichever is smaller: what the owner has, or what anyone has there.
        owned = self.by_owner.get(owner, {}).values()
        nearby = list(islice(chain.from_iterable(map(self.overlapping, paths)), len(owned)))
        uppers = set(paths)
        return in_token_order(
            claim
            for claim in (nearby if len(nearby) < len(owned) else owned)
            if claim.owner == owner and all(lies_within(p, uppers) for p in (*claim.paths, *claim.reads))
        )

    def owners_of(self, agent: str) -> list[Owner]:
        """The agent's plain name, and each of its connections that holds something."""
        return [agent, *self._connections_by_agent.get(agent, ())]


def _each_rival(found: list[tuple[str, Iterable[Entry]]]) -> Iterator[Rival]:
    for path, entries in found:
        for held, claim in entries:
            yield path, held, claim


def in_token_order(claims: Iterable[Claim]) -> list[Claim]:
    """Sorted, and without repeats."""
    by_token = {claim.token: claim for claim in claims}
    return [by_token[token] for token in sorted(by_token)]
