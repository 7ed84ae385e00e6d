"""A set of claims, indexed by token, by holder and by path."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from .._values.paths import overlap
from .claim import Claim, Holder, OwnerKey
from .memory import discard, discard_from
from .tree import Entry, PathTree


class ClaimIndex:
    """It finds claims, and doesn't judge them. `ClaimRegistry` adds the conflict rule.

    `by_token` is the primary data. The rest are indexes of it, which `reindex` can rebuild.
    """

    def __init__(self, claims: Iterable[Claim] = ()) -> None:
        self.by_token = {claim.token: claim for claim in claims}
        self.reindex()

    def reindex(self) -> None:
        self.by_token = dict(self.by_token)  # A copy frees the memory of deleted keys.
        self.by_holder: dict[Holder, dict[int, Claim]] = {}  # Each claim is listed only under its own `holder`.
        # For each owner, this has its blocks that are inside other owners' blocks.
        self.inside_others: dict[OwnerKey, dict[int, Claim]] = {}
        self._written = PathTree()
        # Readers have their own tree, so that a reader's search never walks past other readers.
        self._read = PathTree()
        # Pins have their own tree, so that a pin doesn't split the entry of the lock above it.
        self._pinned = PathTree()
        for claim in self.by_token.values():
            self.index(claim)

    def add(self, claim: Claim) -> None:
        self.by_token[claim.token] = claim
        self.index(claim)

    def remove(self, claim: Claim) -> None:
        del self.by_token[claim.token]
        self.unindex(claim)

    def index(self, claim: Claim) -> None:
        if not claim.scoped:
            claim.holder = claim.owner
        else:
            claim.holder = (claim.owner,)
            if claim.outer_owners:
                self.inside_others.setdefault(claim.owner, {})[claim.token] = claim
        if (holder := claim.holder) in self.by_holder:
            self.by_holder[holder][claim.token] = claim
        else:
            self.by_holder[holder] = {claim.token: claim}
        for path in claim.paths:
            (self._pinned if claim.pinned else self._written).add(path, claim)
        if claim.reads:
            for path in claim.reads:
                self._read.add(path, claim)

    def unindex(self, claim: Claim) -> None:
        if len(siblings := self.by_holder[claim.holder]) > 1:
            discard(siblings, claim.token)
        else:
            del self.by_holder[claim.holder]
        if claim.outer_owners:
            discard_from(self.inside_others, claim.owner, claim.token)
        for path in claim.paths:
            (self._pinned if claim.pinned else self._written).remove(path, claim)
        if claim.reads:
            for path in claim.reads:
                self._read.remove(path, claim)

    def blocks_around(self, claim: Claim) -> Iterator[Claim]:
        """Yield the running blocks that a claim is inside.

        Its `within` lists them all, unless the nesting is very deep.
        """
        seen: set[int] = set()
        unread = [claim]
        while unread:
            for token in sorted(set(unread.pop().within) - seen):
                seen.add(token)
                if (block := self.by_token.get(token)) is not None:
                    yield block
                    unread.append(block)

    def overlapping(self, path: str) -> Iterator[Claim]:
        """Yield everyone's claims that overlap `path`, once for each of their paths that does."""
        return (claim for tree in (self._written, self._pinned, self._read) for _, claim in tree.overlapping(path))

    # What a holder has

    def holders_of(self, claim: Claim) -> Iterator[Holder]:
        """Yield the holders of a call, which are those whose locks work for it.

        It passes the waiters that they hold up.
        """
        yield claim.owner
        if not claim.scoped:
            yield (claim.owner,)
        if claim.within:
            yield from claim.outer_owners
            yield from (block.token for block in self.blocks_around(claim))

    def has_locks(self, holder: Holder) -> bool:
        return holder in (self.by_token if isinstance(holder, int) else self.by_holder)

    def locks_of(self, holder: Holder) -> Collection[Claim]:
        if isinstance(holder, int):
            return (self.by_token[holder],) if holder in self.by_token else ()
        return self.by_holder.get(holder, {}).values()

    def search_for(self, holder: Holder, path: str, writes: bool) -> Iterator[Entry | None]:
        """Yield the holder's entries that overlap this path where one side writes, and `None` for each other step."""
        if isinstance(holder, int):
            block = self.by_token[holder]
            for held in chain(block.paths, block.reads if writes else ()):
                yield (held, block) if overlap(held, path) else None
        else:
            for tree in (self._written, self._pinned, self._read) if writes else (self._written, self._pinned):
                if tree.root.labels:
                    yield from tree.search_for(holder, path)
        yield None

    def uncovered(
        self, holder: Holder, paths: tuple[str, ...], token: int | None = None, now: float | None = None
    ) -> tuple[str, ...]:
        """Return those of `paths` that lie under no write lock of the holder, or with a `token`, not under that one.

        A pin doesn't count as a write lock.
        """
        found = []
        for path in paths:
            if not self._written.is_covered(path, holder, token, now):
                found.append(path)
        return tuple(found)

    def holds_over(self, owner: OwnerKey, path: str) -> Iterator[Claim]:
        return self._written.covering(path, (owner,))

    # What an owner has

    def owners(self) -> Iterator[OwnerKey]:
        """Yield each owner that holds something, perhaps twice."""
        return (next(iter(claims.values())).owner for claims in self.by_holder.values())

    def is_an_owner(self, owner: OwnerKey) -> bool:
        return owner in self.by_holder or (owner,) in self.by_holder

    def plain_locks_of(self, *owners: OwnerKey) -> list[Claim]:
        return in_token_order(claim for owner in owners for claim in self.locks_of(owner))

    def plain_locks_within(self, owner: OwnerKey, paths: Collection[str]) -> list[Claim]:
        """Return the owner's plain locks that lie wholly at or under `paths`."""
        uppers = set(paths)
        return in_token_order(claim for claim in self._plain_locks_near(owner, paths) if claim.lies_within(uppers))

    def _plain_locks_near(self, owner: OwnerKey, paths: Iterable[str]) -> Iterable[Claim]:
        """Return the owner's plain locks that overlap `paths`, perhaps with others of its own."""
        # Search whichever is smaller: what the owner has, or what anyone has there.
        owned = self.locks_of(owner)
        nearby = list(islice(chain.from_iterable(map(self.overlapping, paths)), len(owned)))
        return in_token_order(claim for claim in nearby if claim.holder == owner) if len(nearby) < len(owned) else owned


def in_token_order(claims: Iterable[Claim]) -> list[Claim]:
    """Return the claims sorted by token, and without repeats."""
    by_token = {claim.token: claim for claim in claims}
    return [by_token[token] for token in sorted(by_token)]
