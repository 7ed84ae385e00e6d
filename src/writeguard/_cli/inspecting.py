"""The command `inspect`, which serves the inspector for a table that it only reads."""

import os
import socket
from argparse import Namespace
from pathlib import Path

from .. import FilePaths, SlashPaths, StateError
from .._internal import TableCopy, as_url, explicit_table, find_root
from .._platform import clocks
from .._values.text import needs_extra
from ..inspector import Inspector
from ..inspector._source import Cache, Source, Table
from .locating import shown, table_and_why
from .output import say, warn


def inspect(options: Namespace) -> int:
    try:
        import uvicorn
    except ImportError as error:
        raise ValueError(needs_extra("inspect", "server")) from error
    if not 0 <= options.port < 65536:
        raise ValueError("--port must be from 0 to 65535.")
    follower = _TableFinder(options)
    try:
        follower.table()  # A table that can't be read is an error here, and not only on the page.
    except _Missing as missing:
        warn(str(missing))
    with socket.create_server(("127.0.0.1", options.port)) as listener:
        say(f"The inspector for {shown(follower.location())} is at http://127.0.0.1:{listener.getsockname()[1]}/")
        print(end="", flush=True)
        config = uvicorn.Config(Inspector._of(Source(follower.table)), log_level="warning", proxy_headers=False)
        uvicorn.Server(config).run([listener])
    return 0


class _Missing(StateError):
    pass


class _TableFinder:
    """Finds the table anew for each page, since `init` can give a work tree another one."""

    def __init__(self, options: Namespace) -> None:
        self._explicit, self._root = explicit_table(options.table), find_root(options.root)
        self._options = Namespace(table=self._explicit, root=self._root)  # The working folder may be deleted.
        self._seen: set[str] = set()
        self._copies = Cache[Table]()

    def location(self) -> str:
        if self._explicit is None and self._root is not None and not self._root.exists():
            raise _Missing(f"The checkout {self._root} is gone.")
        return table_and_why(self._options)[0]

    def table(self) -> Table:
        if as_url(location := self.location()) is not None or os.path.exists(location):
            self._seen.add(location)
        elif location in self._seen:
            raise _Missing(f"The table {location} is gone.")
        elif self._explicit is not None:
            raise _Missing(
                f"There is no table at {location}. If that name is right, the page will show it once there is."
            )
        return self._copies.get(location, lambda: self._read(location, self._root))

    def _read(self, location: str, root: Path | None) -> Table:
        if as_url(location) is None and not (os.path.exists(location) and os.path.getsize(location)):
            copy = TableCopy.of_nothing(SlashPaths() if root is None else FilePaths(root))
        else:
            copy = TableCopy.read(location, root)
        counters: dict[str, float] = {"locks": len(copy.snapshot().locks), "waiters": len(copy.snapshot().waiters)}
        checkout = copy.style._root if isinstance(copy.style, FilePaths) else None
        return Table(copy, counters, shown(location), checkout, self._explicit is None, clocks.monotonic())
