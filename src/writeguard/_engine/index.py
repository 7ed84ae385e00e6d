"""The conflict rule, over an indexed set of claims. Both the registry and the guard decide here."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from .._values.paths import overlap
from .claim import NOBODY, Claim, Holder, OwnerKey
from .memory import discard, discard_from
from .tree import Entry, Order, PathTree

# This has the path that was asked for, the held path that overlaps it, and the claim that holds that.
Rival = tuple[str, str, Claim]


class ClaimIndex:
    """The conflict rule, over an indexed set of claims. A `LockTable` has one, and so does a guard.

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

    # The rule

    def excludes(self, wanted: Claim, other: Claim) -> bool:
        """Return whether two claims conflict, given that their paths overlap and that one of them writes there.

        `other` is a lock, or an earlier wait.
        """
        if wanted.scoped and other.scoped:
            return not (wanted.within and self._is_inside(wanted, other))
        if wanted.owner == other.owner:
            return False
        # A block counts the plain locks of the owners around it as its own.
        if wanted.scoped:
            return other.owner not in wanted.outer_owners
        return not (other.scoped and wanted.owner in other.outer_owners)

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

    def _is_inside(self, claim: Claim, block: Claim) -> bool:
        return block.token in claim.within or (
            0 < block.token < claim.within[-1] and block in self.blocks_around(claim)
        )

    # Who is in the way

    def in_the_way(self, wanted: Claim, path: str, writes: bool, order: Order = iter) -> Iterator[Entry]:
        """Yield the entries that conflict with one path of `wanted`, lazily, since there may be a million."""
        # The trees skip these holders' entries without reading them. `excludes` would let them all pass.
        but = (wanted.owner, *wanted.outer_owners) if wanted.scoped else (wanted.owner, (wanted.owner,))
        for tree in (self._written, self._pinned, self._read) if writes else (self._written, self._pinned):
            if tree.root.labels:
                for entry in tree.overlapping(path, but, order):
                    if self.excludes(wanted, entry[1]):
                        yield entry

    def rivals(self, wanted: Claim) -> Iterator[Rival]:
        for path, writes in wanted.places():
            for held, claim in self.in_the_way(wanted, path, writes):
                yield path, held, claim

    def first_rival(self, wanted: Claim) -> Claim | None:
        if wanted.reads or self._read.root.labels or self._pinned.root.labels:
            for path, writes in wanted.places():
                for _, claim in self.in_the_way(wanted, path, writes):
                    return claim
            return None
        # This is the same search with only writers about. It is the hot path, and a generator would double its cost.
        but = (wanted.owner,) if wanted.scoped else (wanted.owner, (wanted.owner,))
        for path in wanted.paths:
            for _, claim in self._written.overlapping(path, but):
                if self.excludes(wanted, claim):
                    return claim
        return None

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

    def rivals_among(self, holder: Holder, wanted: Claim) -> Iterator[Claim]:
        """Yield this holder's claims that conflict with `wanted`, perhaps twice."""
        # The holder's claims and the tree are read in turns, so that the smaller of them sets the cost.
        asked = ClaimIndex([Claim(NOBODY, wanted.paths, wanted.reads)])
        entries = (entry for place in wanted.places() for entry in self.search_for(holder, *place))
        for own, entry in zip(self.locks_of(holder), entries, strict=False):
            if entry is not None and self.excludes(wanted, entry[1]):
                yield entry[1]
            if asked.first_rival(own) is not None and self.excludes(wanted, own):
                yield own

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

    def is_alone(self, write: Claim, token: int | None) -> bool:
        """Return `True` if a write is sure to be covered and to have no conflict, which saves most writes the search.

        Under a write lock of its own, it could conflict only with blocks of its owner, or with blocks inside one of
        those.
        """
        if len(write.paths) != 1 or write.reads or self.inside_others:
            return False
        blocks = (write.owner,)
        if not write.within:
            return blocks not in self.by_holder and self._written.is_covered(write.paths[0], write.owner, token)
        is_inside_them_all = not write.outer_owners and len(self.by_holder[blocks]) == len(write.within)
        return is_inside_them_all and self._written.is_covered(write.paths[0], blocks, token)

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

    def adoptable(self, claims: Iterable[Claim], adopter: OwnerKey) -> list[Claim]:
        """Return those of `claims` that can change owner without conflicting with anything that stays behind."""
        moving = ClaimIndex(replace(claim, owner=adopter) for claim in claims if not claim.scoped)
        # What conflicts with a lock can only be its own owner's, or a block inside one of that owner's blocks.
        paths_by_owner: dict[OwnerKey, dict[str, None]] = {}
        for token, claim in moving.by_token.items():
            paths_by_owner.setdefault(self.by_token[token].owner, {}).update(dict.fromkeys(claim.paths + claim.reads))
        staying = [block for blocks in self.inside_others.values() for block in blocks.values()]
        for owner, paths in paths_by_owner.items():
            staying += self.locks_of((owner,))
            staying += (claim for claim in self._plain_locks_near(owner, paths) if claim.token not in moving.by_token)
        while staying:
            for held_back in in_token_order(rival for _, _, rival in moving.rivals(staying.pop())):
                moving.remove(held_back)
                staying.append(self.by_token[held_back.token])
        return [self.by_token[token] for token in sorted(moving.by_token)]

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
