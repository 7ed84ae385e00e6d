"""`SharedTable`: one guard for many processes."""

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from .._runtime.runner import Runner, Settings, StateSource
from .._values import arguments
from .._values.arguments import Seconds
from .._values.errors import StateError
from ._database import Database
from ._identity import check_on_corrupt
from ._location import checked_path
from ._runner import SharedRunner
from ._url import Url, as_url, require_driver


class SharedTable(StateSource):
    """A table that several processes share: `WriteGuard(state=SharedTable("locks.db"))`.

    `location` is the path of a SQLite file on a local disk, for one machine, or a `postgresql://` URL, for many (the
    extra `postgres`). A URL's `table=NAME` picks one of many tables in the database.

    Making a guard joins the table, and creates it if need be; this object only describes it, and pickles. A call that
    can't reach the table within `timeout` raises `Unavailable`. On PostgreSQL, a member that has sent no heartbeat
    for `member_ttl` is dead. A corrupt table is set aside once no member is left, or refused with `on_corrupt="raise"`.
    """

    _unstated_ttl = math.inf  # no lease, and a warning

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        timeout: Seconds = 5,
        member_ttl: Seconds = 10,
        on_corrupt: Literal["empty", "raise"] = "empty",
    ) -> None:
        self._location = as_url(location) or checked_path(location, "location")
        self._timeout = _span(timeout, "timeout")
        self._member_ttl = _span(member_ttl, "member_ttl")
        check_on_corrupt(on_corrupt)
        self._on_corrupt = on_corrupt

    def __repr__(self) -> str:
        options = f"timeout={self._timeout:g}, member_ttl={self._member_ttl:g}, on_corrupt={self._on_corrupt!r}"
        shown = self._location.shown if isinstance(self._location, Url) else str(self._location)
        return f"SharedTable({shown!r}, {options})"

    def _start(self, settings: Settings) -> Runner:
        return SharedRunner(self._database(), self._timeout, settings)

    def _database(self) -> Callable[[], Database]:
        require_posix()
        url = self._location
        if isinstance(url, Url):
            require_driver(url)
            from ._postgres_table import PostgresTable

            return partial(PostgresTable, url, self._timeout, self._member_ttl, self._on_corrupt)
        from ._sqlite_table import SqliteTable

        # The real path, so that two names of one file meet in one table.
        return partial(SqliteTable, Path(os.path.realpath(url)), self._on_corrupt)


def require_posix() -> None:
    if sys.platform == "win32":
        raise StateError("A shared table needs Linux or macOS. On Windows, run the program under WSL.")


def _span(value: object, argument: str) -> float:
    span = arguments.seconds(value, argument)
    if not 0 < span <= 24 * 60 * 60:
        raise ValueError(f"{argument} must be above zero, and at most a day. It is in seconds.")
    return span
