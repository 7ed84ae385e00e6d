"""`SharedTable`: one guard for many processes."""

import math
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Literal

from .._runtime.runner import Runner, Settings, StateSource
from .._values import arguments
from .._values.arguments import Seconds
from .._values.errors import StateError
from ._identity import check_on_corrupt
from ._location import checked_path
from ._runner import SharedRunner


class SharedTable(StateSource):
    """A table that several processes share: `WriteGuard(state=SharedTable("locks.db"))`.

    `location` is the path of a SQLite file on a local disk. Making a guard joins the table, and creates it if need
    be; this object only describes it, and pickles. A call that can't reach the table within `timeout` raises
    `Unavailable`. A corrupt file is moved aside once no member is left, or refused with `on_corrupt="raise"`.
    `member_ttl` has no effect on a file, where the kernel says who is alive.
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
        if isinstance(location, str) and (scheme := re.match(r"\s*([a-zA-Z][\w+.-]+)://", location)):
            raise ValueError(f"location can't be a {scheme[1]}:// URL. Pass the path of a file.")
        self._location = checked_path(location, "location")
        self._timeout = _span(timeout, "timeout")
        self._member_ttl = _span(member_ttl, "member_ttl")
        check_on_corrupt(on_corrupt)
        self._on_corrupt = on_corrupt

    def __repr__(self) -> str:
        options = f"timeout={self._timeout:g}, member_ttl={self._member_ttl:g}, on_corrupt={self._on_corrupt!r}"
        return f"SharedTable({str(self._location)!r}, {options})"

    def _start(self, settings: Settings) -> Runner:
        if sys.platform == "win32":
            raise StateError("A SharedTable in a file needs Linux or macOS. On Windows, run it under WSL.")
        from ._sqlite_table import SqliteTable

        # The real path, so that two names of one file meet in one table.
        path = Path(os.path.realpath(self._location))
        return SharedRunner(partial(SqliteTable, path, self._on_corrupt), self._timeout, settings)


def _span(value: object, argument: str) -> float:
    span = arguments.seconds(value, argument)
    if not 0 < span < math.inf:
        raise ValueError(f"{argument} must be above zero, and finite.")
    return span
