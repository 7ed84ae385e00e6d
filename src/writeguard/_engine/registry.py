"""The conflict rule for callers who hold their own table: `LockTable` and `LockRegistry`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.structs import Conflict, Denied, Lock
from .._values.styles import DEFAULT_STYLE, PathArgument, PathStyle
from . import denial
from .claim import Claim, owner_of
from .index import ClaimIndex
from .nesting import index_of, place_block, with_outer_owners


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
        self._claims = ClaimIndex()
        for lock in locks:
            self.add(lock)
        # A block may have come before those that it is inside.
        if any(claim.within for claim in self._claims.by_token.values()):
            self._claims = index_of(self._claims.by_token.values())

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
        twin._claims = ClaimIndex(self._claims.by_token.values())
        return twin

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        # A pickle has the locks and not their index, which is several times larger.
        return {**vars(self), "_claims": list(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _claims=index_of(map(Claim.from_lock, state["_claims"])))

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
        return tuple(islice(denial.conflicts(claims, wanted, now), most))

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
        denied = denial.deny(claims, wanted, now)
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


def _make_block(claims: ClaimIndex, wanted: Claim, scoped: object, within: object) -> None:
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
) -> tuple[ClaimIndex, Claim, float | None]:
    if not isinstance(table, Iterable):
        raise arguments.wrong_type("table", "a LockTable or an iterable of locks", table)
    if not isinstance(table, LockTable):
        table = LockTable(table)
    if connection is not None:
        connection = arguments.integer(connection, "connection")
    owner = owner_of(arguments.agent(agent, "agent"), connection)
    wanted = Claim.on(owner, arguments.places(table._style, paths, read))
    return table._claims, wanted, None if now is None else arguments.instant(now, "now")
