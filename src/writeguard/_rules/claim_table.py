"""The conflict rule, over an indexed set of claims. Both the registry and the guard decide here."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from .._values.paths import lies_within
from .claim import Claim, Owner
from .tree import PathTree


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
        self.by_token[claim.token] = claim
        owner = claim.owner
        if owner in self.by_owner:
            self.by_owner[owner][claim.token] = claim
        else:
            self.by_owner[owner] = {claim.token: claim}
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
        owned = self.by_owner[owner]
        del owned[claim.token]
        if not owned:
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

    def rivals(self, wanted: Claim) -> Iterator[tuple[str, str, Claim]]:
        """The rule: other owners' overlapping claims, where one side writes. Yields (asked, held, claim)."""
        owner = wanted.owner
        for path in wanted.paths:
            for held, claim in self._written.overlapping(path, owner):
                yield path, held, claim
            if self._read.owners:
                for held, claim in self._read.overlapping(path, owner):
                    yield path, held, claim
        for path in wanted.reads:
            for held, claim in self._written.overlapping(path, owner):
                yield path, held, claim

    def first_rival(self, wanted: Claim) -> Claim | None:
        for _, _, claim in self.rivals(wanted):
            return claim
        return None

    def rival_owners(self, wanted: Claim) -> Iterator[Owner]:
        """The owners of `rivals`, perhaps repeated, at a cost that doesn't depend on how much each holds."""
        return (owner for owner in chain.from_iterable(self._owner_groups(wanted)) if owner != wanted.owner)

    def blocks(self, owner: Owner, wanted: Claim) -> bool:
        """Whether `owner` is among `rival_owners`, without listing them."""
        return owner != wanted.owner and any(owner in group for group in self._owner_groups(wanted))

    def _owner_groups(self, wanted: Claim) -> Iterator[Collection[Owner]]:
        for path in (*wanted.paths, *wanted.reads):
            yield from self._written.owners_overlapping(path)
        for path in wanted.paths:
            yield from self._read.owners_overlapping(path)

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


def in_token_order(claims: Iterable[Claim]) -> list[Claim]:
    """Sorted, and without repeats."""
    by_token = {claim.token: claim for claim in claims}
    return [by_token[token] for token in sorted(by_token)]
