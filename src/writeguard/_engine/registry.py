"""The conflict rule, and the pure registry that applies it to a table which the caller holds.

`ClaimRegistry.excludes` is the rule, and is written nowhere else. `LockRegistry` asks it about a caller's `LockTable`.
A `WriteGuard` keeps its live table in a `ClaimRegistry` too, so both always give the same answer.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.structs import MOST_LISTED, Conflict, Denied, Lock, Waiter
from .._values.styles import DEFAULT_STYLE, PathArgument, PathStyle
from .claim import NOBODY, Claim, Holder, OwnerKey, owner_of, split_owner
from .index import ClaimIndex, in_token_order
from .nesting import place_block, with_outer_owners
from .tree import Entry, Order

# This has the path that was asked for, the held path that overlaps it, and the claim that holds that.
Rival = tuple[str, str, Claim]


class ClaimRegistry(ClaimIndex):
    """A table of claims, with the conflict rule. Its questions change nothing."""

    @classmethod
    def of_locks(cls, locks: Iterable[Claim]) -> "ClaimRegistry":
        """Index claims that were made from `Lock`s, such as a snapshot's, in whatever order they come."""
        registry = cls()
        registry.by_token = {claim.token: claim for claim in locks}
        for claim in registry.by_token.values():
            registry.index(with_outer_owners(registry, claim))
        return registry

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

    def conflicts(self, wanted: Claim, now: float | None) -> Iterator[Conflict]:
        """Yield what is in the way, as values to hand out. A lock whose lease has ended by `now` isn't."""
        for path, held, claim in self.rivals(wanted):
            if not claim.has_ended(now):
                yield Conflict(path, held, claim.to_lock())

    def rivals_among(self, holder: Holder, wanted: Claim) -> Iterator[Claim]:
        """Yield this holder's claims that conflict with `wanted`, perhaps twice."""
        # The holder's claims and the tree are read in turns, so that the smaller of them sets the cost.
        asked = ClaimRegistry([Claim(NOBODY, wanted.paths, wanted.reads)])
        entries = (entry for place in wanted.places() for entry in self.search_for(holder, *place))
        for own, entry in zip(self.locks_of(holder), entries, strict=False):
            if entry is not None and self.excludes(wanted, entry[1]):
                yield entry[1]
            if asked.first_rival(own) is not None and self.excludes(wanted, own):
                yield own

    # What follows from the rule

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

    def adoptable(self, claims: Iterable[Claim], adopter: OwnerKey) -> list[Claim]:
        """Return those of `claims` that can change owner without conflicting with anything that stays behind."""
        moving = ClaimRegistry(replace(claim, owner=adopter) for claim in claims if not claim.scoped)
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


class LockTable:
    """An indexed set of locks. It doesn't judge conflicts, and it isn't thread-safe.

    Args:
        locks: What it starts with, as for `add`.
        style: How their paths are spelled.

    Example:
        table = LockTable([Lock(1, "alice", ("/doc",))])
        print(len(table), list(table))
    """

    def __init__(self, locks: Iterable[Lock] = (), *, style: PathStyle = DEFAULT_STYLE) -> None:
        self._style = arguments.style(style)
        self._claims = ClaimRegistry()
        for lock in locks:
            self.add(lock)
        # A block may have come before those that it is inside.
        if any(claim.within for claim in self._claims.by_token.values()):
            self._claims = ClaimRegistry.of_locks(self._claims.by_token.values())

    def add(self, lock: Lock) -> None:
        """Add a lock.

        Args:
            lock: Usually one that `LockRegistry.decide` has returned.

        Raises:
            ValueError: Its token is in the table already, or one of its paths isn't canonical.

        Example:
            LockTable().add(Lock(1, "alice", ("/doc",)))
        """
        arguments.check_lock(lock, self._style)
        if lock.token in self._claims.by_token:
            raise ValueError(f"lock has the token {lock.token}, which is already in the table.")
        self._claims.add(with_outer_owners(self._claims, Claim.from_lock(lock)))

    def remove(self, token: int) -> Lock | None:
        """Take out the lock with this `token`, and return it, or `None` if it isn't there.

        Example:
            assert LockTable().remove(1) is None
        """
        claim = self._claims.by_token.get(arguments.token(token, "token"))
        if claim is None:
            return None
        self._claims.remove(claim)
        return claim.to_lock()

    def get(self, token: int) -> Lock | None:
        """Return the lock with this `token`, or `None`.

        Example:
            assert LockTable().get(1) is None
        """
        claim = self._claims.by_token.get(arguments.token(token, "token"))
        return None if claim is None else claim.to_lock()

    def copy(self) -> "LockTable":
        """Return a table with the same locks, which changes apart from this one.

        Example:
            draft = LockTable().copy()
        """
        twin = LockTable(style=self._style)
        twin._claims = ClaimRegistry(self._claims.by_token.values())
        return twin

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        # A pickle has the locks and not their index, which is several times larger.
        return {**vars(self), "_claims": list(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _claims=ClaimRegistry.of_locks(map(Claim.from_lock, state["_claims"])))

    def __len__(self) -> int:
        return len(self._claims.by_token)

    def __iter__(self) -> Iterator[Lock]:
        """Iterate over the locks that are there now, in the order added. The table may be changed meanwhile."""
        return map(Claim.to_lock, list(self._claims.by_token.values()))

    def __repr__(self) -> str:
        return f"<LockTable of {len(self):,} in {self._style!r}>"


class LockRegistry:
    """Decides over a table that the caller holds. It has no state and changes nothing.

    `table` is a `LockTable`, or any iterable of locks in the default style. Locks that have ended by `now`
    don't count. A question is about a plain lock, unless `scoped` says that it is about a block.
    """

    __slots__ = ()

    @staticmethod
    def conflicts(
        table: Iterable[Lock],
        agent: str,
        *paths: PathArgument,
        read: Reads = (),
        connection: int | None = None,
        now: float | None = None,
        limit: int | None = None,
        scoped: bool = False,
        within: Lock | int | None = None,
    ) -> tuple[Conflict, ...]:
        """List what is in the way of a request.

        Args:
            table: The locks that are held.
            agent: Who asks.
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.
            connection: The id of that agent's connection, if one asks.
            now: The time. Locks that have ended by then don't count.
            limit: The most to list.
            scoped: Ask for a block, which conflicts with its owner's other blocks too.
            within: The block of the table that this block is inside.

        Raises:
            LockLost: `within` isn't in the table.
            InvalidPath: The table's style refuses a path.

        Example:
            assert LockRegistry.conflicts([Lock(1, "alice", ("/doc",))], "bob", "/doc/title")
        """
        claims, wanted, now = _question(table, agent, paths, read, connection, now)
        _make_block(claims, wanted, scoped, within)
        most = None if limit is None else arguments.integer(limit, "limit", 0)
        return tuple(islice(claims.conflicts(wanted, now), most))

    @staticmethod
    def decide(
        table: Iterable[Lock],
        agent: str,
        *paths: PathArgument,
        token: int,
        read: Reads = (),
        connection: int | None = None,
        now: float | None = None,
        ttl: Seconds | None = None,
        note: str = "",
        scoped: bool = False,
        within: Lock | int | None = None,
    ) -> Lock | Denied:
        """Return the `Lock` that the caller should now add to its table, or a `Denied`.

        Args:
            table: The locks that are held.
            agent: Who asks.
            paths: What to write. Each covers all that lies beneath it.
            token: A number for the new lock, which no other has.
            read: A path, or several, to share with other readers.
            connection: The id of that agent's connection, if one asks.
            now: The time. Locks that have ended by then don't count.
            ttl: The lease in seconds, which needs `now`.
            note: What the lock is for. Those who are refused see it.
            scoped: Ask for a block, which conflicts with its owner's other blocks too.
            within: The block of the table that this block is inside.

        Raises:
            LockLost: `within` isn't in the table.
            InvalidPath: The table's style refuses a path.

        Example:
            table = LockTable()
            if lock := LockRegistry.decide(table, "alice", "/doc", token=1):
                table.add(lock)
        """
        claims, wanted, now = _question(table, agent, paths, read, connection, now)
        _make_block(claims, wanted, scoped, within)
        token = arguments.bare_token(token, "token")
        wanted.note = arguments.note(note)
        if not (wanted.paths or wanted.reads):
            raise arguments.no_paths()
        if ttl is not None:
            wanted.ttl = arguments.lease(ttl)
            if now is None:
                raise ValueError("ttl needs now, the time at which the lease starts.")
        denied = denied_by(claims.conflicts(wanted, now), (), wanted, now)
        if denied.conflicts:
            return denied
        wanted.token, wanted.acquired_at = token, now or 0.0
        wanted.expires_at = None if wanted.ttl is None else wanted.acquired_at + wanted.ttl
        return wanted.to_lock()

    @staticmethod
    def uncovered(
        table: Iterable[Lock],
        agent: str,
        *paths: PathArgument,
        connection: int | None = None,
        now: float | None = None,
    ) -> tuple[str, ...]:
        """Return those paths that don't lie at or under a write lock of this owner.

        Args:
            table: The locks that are held.
            agent: Who asks.
            paths: What is about to be written.
            connection: The id of that agent's connection, if one asks.
            now: The time. Locks that have ended by then don't count.

        Raises:
            InvalidPath: The table's style refuses a path.

        Example:
            assert LockRegistry.uncovered([Lock(1, "alice", ("/doc",))], "alice", "/doc/a", "/b") == ("/b",)
        """
        claims, wanted, now = _question(table, agent, paths, (), connection, now)
        return claims.uncovered((wanted.owner,), claims.uncovered(wanted.owner, wanted.targets, now=now), now=now)


def _make_block(claims: ClaimRegistry, wanted: Claim, scoped: object, within: object) -> None:
    """Make the request a block if the caller says so. Only a block can be inside another, so `within` says so too."""
    wanted.scoped = arguments.flag(scoped, "scoped") or within is not None
    if within is not None:
        wanted.named = arguments.block_token(within)
        if (refusal := place_block(claims, wanted)) is not None:
            raise refusal


def _question(
    table: Iterable[Lock],
    agent: str,
    paths: tuple[PathArgument, ...],
    read: Reads,
    connection: int | None,
    now: float | None,
) -> tuple[ClaimRegistry, Claim, float | None]:
    if not isinstance(table, Iterable):
        raise arguments.wrong_type("table", "a LockTable or an iterable of locks", table)
    if not isinstance(table, LockTable):
        table = LockTable(table)
    if connection is not None:
        connection = arguments.integer(connection, "connection")
    owner = owner_of(arguments.agent(agent, "agent"), connection)
    wanted = Claim.on(owner, arguments.places(table._style, paths, read))
    return table._claims, wanted, None if now is None else arguments.instant(now, "now")


def denied_by(found: Iterable[Conflict], ahead: Iterable[Waiter], wanted: Claim, now: float | None) -> Denied:
    """Make a denial that lists each lock once, so that one with many paths doesn't crowd out the others."""
    by_token: dict[int, Conflict] = {}
    for conflict in found:
        by_token.setdefault(conflict.lock.token, conflict)
        if len(by_token) > MOST_LISTED:
            break
    listed, waiters = tuple(by_token.values())[:MOST_LISTED], tuple(islice(ahead, MOST_LISTED + 1))
    return Denied(
        wanted.agent,
        wanted.targets,
        wanted.reads,
        listed,
        waiters[:MOST_LISTED],
        truncated=max(len(by_token), len(waiters)) > MOST_LISTED,
        retry_after=_retry_after(listed, now),
        now=now,
        connection=split_owner(wanted.owner)[1],
    )


def _retry_after(listed: tuple[Conflict, ...], now: float | None) -> float | None:
    deadlines = [end for conflict in listed if (end := conflict.lock.expires_at) is not None]
    if now is None or not listed or len(deadlines) < len(listed):
        return None
    return max(deadlines) - now
