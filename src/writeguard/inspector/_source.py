"""The one source of a page's data: a table that answers `snapshot` and `history`."""

import os
import threading
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import asdict

from .. import FilePaths, HistoryEntry, Snapshot, StateError, WriteGuard
from .._agents.saved.overview import Overview, overview_of
from .._internal import Explainer, TableCopy, as_url, shared_location_of
from .._platform import clocks
from .._values.snapshot import Filter

T = TypeVar("T")

_QUICK = 0.1  # An answer that took more than this many seconds is reused,
_KEPT_FOR = 10  # for this many times as long as it took. So typing a filter doesn't keep a large table's host busy.


class Table(NamedTuple):
    guard: WriteGuard | TableCopy
    counters: dict[str, float]
    location: str | None = None  # Only a shared table has one. It has no password.
    root: str | None = None  # This is the checkout whose files it guards.
    is_found_by_root: bool = False  # A command needs no `--table` for it.
    read_at: float | None = None  # A copy has the monotonic time at which it was read.


def table_of(guard: WriteGuard) -> Table:
    location = shared_location_of(guard)
    # This comes before any call of the guard, which would make the table's folders again.
    if location is not None and as_url(location) is None and not os.path.exists(location):
        raise StateError(f"The table {location} is gone.")
    stats = guard.stats()
    if location is None:
        return Table(guard, asdict(stats))
    root = guard.style._root if isinstance(guard.style, FilePaths) else None
    # The other totals are those of one member, and would pass for the table's.
    return Table(guard, {"locks": stats.locks, "waiters": stats.waiters}, location, root)


class Cache(Generic[T]):
    """Keeps one answer, and only if that was slow to get."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._kept: tuple[object, T, float] | None = None

    def get(self, key: object, make: Callable[[], T], *, anew: bool = False) -> T:
        with self._mutex:
            started = clocks.monotonic()
            if self._kept is not None and not anew and self._kept[0] == key and started < self._kept[2]:
                return self._kept[1]
            self._kept = None  # The old answer may be large, so it goes before the new one comes.
            answer = make()
            if (took := clocks.monotonic() - started) > _QUICK:
                self._kept = key, answer, started + _KEPT_FOR * took
            return answer


class Whole(NamedTuple):
    snapshot: Snapshot
    explainer: Explainer
    read_at: float


class Source:
    """Reads a table for the pages. It calls `table` for each, since a checkout's table can move or vanish."""

    def __init__(self, table: Callable[[], Table]) -> None:
        self.table = table
        self._whole = Cache[Whole]()
        self._history = Cache[tuple[HistoryEntry, ...]]()
        self._overview = Cache[Overview | None]()

    def whole(self, table: Table, *, anew: bool = False) -> Whole:
        def copy() -> Whole:
            snapshot = table.guard.snapshot()
            return Whole(snapshot, Explainer(snapshot), table.read_at or clocks.monotonic())

        return self._whole.get(table.guard, copy, anew=anew)

    def history(self, table: Table, path: str | None, only: Filter, limit: int) -> tuple[HistoryEntry, ...]:
        def read() -> tuple[HistoryEntry, ...]:
            try:
                return table.guard.history(path, agent=only.agent, children=only.children, limit=limit)
            except ValueError:  # It keeps no history. The filter can't be the cause, since a snapshot has taken it.
                return ()

        return self._history.get((table.guard, path, only.agent, limit), read)

    def overview(self, root: str) -> Overview | None:
        return self._overview.get(root, lambda: overview_of(root))
