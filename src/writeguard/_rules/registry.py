"""The rules as public, pure functions."""

from collections.abc import Iterable
from itertools import islice

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.structs import Conflict, Denied, Lock
from .._values.styles import PathArgument
from . import denial
from .claim import Claim, owner_of
from .claim_table import ClaimTable
from .lock_table import LockTable


class LockRegistry:
    """Decides over a table that the caller holds. It has no state and changes nothing.

    `table` is a `LockTable`, or any iterable of locks in the default style. Locks that have ended by `now`
    don't count.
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
    ) -> tuple[Conflict, ...]:
        """What stands in the way of this request: all of it, or the first `limit`."""
        claims, wanted, now = _question(table, agent, paths, read, connection, now)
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
    ) -> Lock | Denied:
        """The lock that the caller should now add to its table, or why not."""
        claims, wanted, now = _question(table, agent, paths, read, connection, now)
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
        return wanted.stamp(token, now or 0.0)

    @staticmethod
    def uncovered(
        table: Iterable[Lock],
        agent: str,
        *paths: PathArgument,
        connection: int | None = None,
        now: float | None = None,
    ) -> tuple[str, ...]:
        """Those of `paths` that don't lie at or under a write lock of this owner."""
        claims, wanted, now = _question(table, agent, paths, (), connection, now)
        return claims.uncovered(wanted.owner, wanted.paths, now=now)


def _question(
    table: Iterable[Lock],
    agent: str,
    paths: tuple[PathArgument, ...],
    read: Reads,
    connection: int | None,
    now: float | None,
) -> tuple[ClaimTable, Claim, float | None]:
    if not isinstance(table, Iterable):
        raise arguments.wrong_type("table", "a LockTable or an iterable of locks", table)
    if not isinstance(table, LockTable):
        table = LockTable(table)
    if connection is not None:
        connection = arguments.integer(connection, "connection")
    owner = owner_of(arguments.name(agent, "agent"), connection)
    wanted = Claim(owner, *arguments.places(table._style, paths, read))
    return table._claims, wanted, None if now is None else arguments.instant(now, "now")
