"""The conflict rule, over an indexed set of claims. Both the registry and the guard decide here."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from .claim import Claim, OwnerKey
from .memory import discard
from .tree import Entry, Order, PathTree

# The path asked for, the held path that it overlaps, and whose that is.
Rival = tuple[str, str, Claim]


class ClaimIndex:
    """`by_token` is the truth, and the rest are indexes of it, which `reindex` can make again."""

    def __init__(self, claims: Iterable[Claim] = ()) -> None:
        self.by_token = {claim.token: claim for claim in claims}
        self.reindex()

    def reindex(self) -> None:
        self.by_token = dict(self.by_token)  # a copy gives back the room of deleted keys
        self.by_owner: dict[OwnerKey, dict[int, Claim]] = {}
        self._written = PathTree()
        self._read = PathTree()  # apart, so that a reader never walks past other readers
        self._pinned = PathTree()  # apart, so that a pin doesn't split the entry of the lock above it
        for claim in self.by_token.values():
            self.index(claim)

    def add(self, claim: Claim) -> None:
        self.by_token[claim.token] = claim
        self.index(claim)

    def remove(self, claim: Claim) -> None:
        del self.by_token[claim.token]
        self.unindex(claim)

    def index(self, claim: Claim) -> None:
        owner = claim.owner
        if owner in self.by_owner:
            self.by_owner[owner][claim.token] = claim
        else:
            self.by_owner[owner] = {claim.token: claim}
        for path in claim.paths:
            (self._pinned if claim.pinned else self._written).add(path, claim)
        if claim.reads:
            for path in claim.reads:
                self._read.add(path, claim)

    def unindex(self, claim: Claim) -> None:
        owner = claim.owner
        if len(self.by_owner[owner]) > 1:
            discard(self.by_owner[owner], claim.token)
        else:
            del self.by_owner[owner]
        for path in claim.paths:
            (self._pinned if claim.pinned else self._written).remove(path, claim)
        if claim.reads:
            for path in claim.reads:
                self._read.remove(path, claim)

    # Who is in the way

    def in_the_way(self, owner: OwnerKey, path: str, writes: bool, order: Order = iter) -> Iterable[Entry]:
        """The rule: other owners' claims that overlap this path, where at least one side writes.

        Lazy, since there may be a million; but falsy if a glance shows that there are none.
        """
        found = self._written.overlapping(path, owner, order)
        if self._pinned.root.labels and (more := self._pinned.overlapping(path, owner, order)):
            found = chain(found, more)
        if self._read.root.labels and writes and (more := self._read.overlapping(path, owner, order)):
            found = chain(found, more)
        return found

    def rivals(self, wanted: Claim) -> Iterator[Rival]:
        for path, writes in wanted.places():
            for held, claim in self.in_the_way(wanted.owner, path, writes):
                yield path, held, claim

    def first_rival(self, wanted: Claim) -> Claim | None:
        if wanted.reads or self._read.root.labels or self._pinned.root.labels:
            for path, writes in wanted.places():
                for _, claim in self.in_the_way(wanted.owner, path, writes):
                    return claim
        else:  # the same with only writers about, which is the hot path
            for path in wanted.paths:
                for _, claim in self._written.overlapping(path, wanted.owner):
                    return claim
        return None

    def search_for(self, owner: OwnerKey, path: str, writes: bool) -> Iterator[Entry | None]:
        """The owner's claims that are in others' way at this path, and a `None` for each step that finds none."""
        for tree in (self._written, self._pinned, self._read) if writes else (self._written, self._pinned):
            if tree.root.labels:
                yield from tree.search_for(owner, path)
        yield None

    def rivals_of_owner(self, owner: OwnerKey, wanted: Claim) -> Iterator[Claim]:
        """Those of `rivals` that are this owner's, perhaps twice."""
        # The owner's claims and the tree are read in turns, so that the smaller of them sets the cost.
        asked = ClaimIndex([wanted])
        entries = (entry for place in wanted.places() for entry in self.search_for(owner, *place))
        for own, entry in zip(self.by_owner.get(owner, {}).values(), entries, strict=False):
            if entry is not None and owner != wanted.owner:
                yield entry[1]
            if asked.first_rival(own) is not None:
                yield own

    def overlapping(self, path: str) -> Iterator[Claim]:
        """Everyone's claims that overlap `path`, once for each of their paths that does."""
        return (claim for tree in (self._written, self._pinned, self._read) for _, claim in tree.overlapping(path))

    # What an owner has

    def uncovered(
        self, owner: OwnerKey, paths: tuple[str, ...], token: int | None = None, now: float | None = None
    ) -> tuple[str, ...]:
        """Those of `paths` that lie under no write lock of the owner, or not under the one with `token`."""
        found = []
        for path in paths:
            if not self._written.is_covered(path, owner, token, now):
                found.append(path)
        return tuple(found)

    def owned_by(self, *owners: OwnerKey) -> list[Claim]:
        return in_token_order(claim for owner in owners for claim in self.by_owner.get(owner, {}).values())

    def owned_within(self, owner: OwnerKey, paths: Collection[str]) -> list[Claim]:
        """The owner's claims that lie wholly at or under `paths`."""
        uppers = set(paths)
        return in_token_order(claim for claim in self._owned_near(owner, paths) if claim.lies_within(uppers))

    def adoptable(self, claims: Iterable[Claim], adopter: OwnerKey) -> list[Claim]:
        """Those of `claims` that can change owner without conflicting with anything that stays behind."""
        moving = ClaimIndex(replace(claim, owner=adopter) for claim in claims if not claim.scoped)
        # Only a lock's own owner can have anything that conflicts with it.
        paths_by_owner: dict[OwnerKey, dict[str, None]] = {}
        for token, claim in moving.by_token.items():
            paths_by_owner.setdefault(self.by_token[token].owner, {}).update(dict.fromkeys(claim.paths + claim.reads))
        near = (claim for owner, paths in paths_by_owner.items() for claim in self._owned_near(owner, paths))
        staying = [claim for claim in near if claim.token not in moving.by_token]
        while staying:
            for held_back in in_token_order(rival for _, _, rival in moving.rivals(staying.pop())):
                moving.remove(held_back)
                staying.append(self.by_token[held_back.token])
        return [self.by_token[token] for token in sorted(moving.by_token)]

    def _owned_near(self, owner: OwnerKey, paths: Iterable[str]) -> Iterable[Claim]:
        """At least those of the owner's claims that overlap `paths`."""
        # Search whichever is smaller: what the owner has, or what anyone has there.
        owned = self.by_owner.get(owner, {}).values()
        nearby = list(islice(chain.from_iterable(map(self.overlapping, paths)), len(owned)))
        return in_token_order(claim for claim in nearby if claim.owner == owner) if len(nearby) < len(owned) else owned


def in_token_order(claims: Iterable[Claim]) -> list[Claim]:
    """Sorted, and without repeats."""
    by_token = {claim.token: claim for claim in claims}
    return [by_token[token] for token in sorted(by_token)]
