"""`SharedTable`: one guard for many processes."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from .._git import TABLE_VARIABLE
from .._runtime.runner import Runner, Settings, StateSource
from .._values import arguments
from .._values.arguments import Seconds
from ._identity import check_on_corrupt
from ._location import checked_location, flaw_of_path
from ._shared.database import Database
from ._shared.process import MemberProcess
from ._shared.shared_runner import SharedRunner
from ._url import Url, as_url, require_driver

# `writeguard run` sets this and the table's variable for its command, whose blocks are then inside the run's own.
TOKEN_VARIABLE = "WRITEGUARD_TOKEN"


class SharedTable(StateSource):
    """A table that several processes share. Making a guard on it joins the table, and creates it if need be.

    This object only describes the table, so it pickles.

    Args:
        location: The path of a SQLite file on a local disk, for one machine. Or, with the extra `postgres`, a
            `postgresql://` URL, whose `table=NAME` picks one of many tables in the database, and whose
            `schema=NAME` says where they are.
        timeout: How many seconds a call may take to reach the table, before it raises `Unavailable`.
        member_ttl: On PostgreSQL, how many seconds a member may go without a heartbeat before it is dead.
        on_corrupt: `"raise"` refuses a corrupt table. `"empty"` sets it aside and starts anew, which forgets the
            locks that are still in use.
        lazy: Join at the guard's first call, so that the guard can be made when its module is imported.

    Raises:
        ValueError: The location is nearly a URL or nearly a path, such as one that is still in its quotes.
        StateError: On making the guard, if the table can't be used.

    Example:
        with WriteGuard(state=SharedTable("locks.db"), default_ttl=60) as guard:
            guard.request("alice", "/doc")
    """

    _implicit_ttl = math.inf  # A lock with no ttl has no lease, and belongs to its member.

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        timeout: Seconds = 5,
        member_ttl: Seconds = 10,
        on_corrupt: Literal["empty", "raise"] = "raise",
        lazy: bool = False,
    ) -> None:
        self._given = as_url(location) or checked_location(location, "location")
        self._timeout = _span(timeout, "timeout")
        self._member_ttl = _span(member_ttl, "member_ttl")
        check_on_corrupt(on_corrupt)
        self._on_corrupt = on_corrupt
        self._is_lazy = arguments.flag(lazy, "lazy")

    def __repr__(self) -> str:
        options = f"timeout={self._timeout:g}, member_ttl={self._member_ttl:g}, on_corrupt={self._on_corrupt!r}"
        shown = self._given.shown if isinstance(self._given, Url) else str(self._given)
        if not isinstance(self._given, Url) and flaw_of_path(shown):
            shown = "..."  # It may have a password in it.
        return f"SharedTable({shown!r}, {options}{', lazy=True' if self._is_lazy else ''})"

    def _start(self, settings: Settings) -> Runner:
        runner = SharedRunner(self._location(), self._database(), MemberProcess, self._timeout, settings)
        if not self._is_lazy:
            runner.join()
        return runner

    def _run_around(self) -> int | None:
        return run_around(self._given)

    def _location(self) -> str:
        return _real_location(self._given)

    def _database(self) -> Callable[[], Database]:
        url = self._given
        if isinstance(url, Url):
            require_driver(url)
            from ._postgres.postgres_database import PostgresDatabase

            return partial(PostgresDatabase, url, self._timeout, self._member_ttl, self._on_corrupt)
        from ._sqlite.sqlite_database import SqliteDatabase

        return partial(SqliteDatabase, Path(self._location()), self._on_corrupt)


def run_around(location: Url | str | Path) -> int | None:
    """Return the token of the `writeguard run` that this process is under, if that is a lock of this table."""
    token, table = os.environ.get(TOKEN_VARIABLE, ""), os.environ.get(TABLE_VARIABLE)
    return int(token) if token.isdecimal() and table and _real_location(table) == _real_location(location) else None


def _real_location(location: Url | str | Path) -> str:
    """Return a URL without its password, or a file's real path, so that two names of one table compare equal."""
    if isinstance(location, Url):
        return location.shown
    return os.path.realpath(location) if (url := as_url(location)) is None else url.shown


def _span(value: object, argument: str) -> float:
    span = arguments.seconds(value, argument)
    if not 0 < span <= 24 * 60 * 60:
        raise ValueError(f"{argument} must be above zero, and at most a day. It is in seconds.")
    return span
