"""What the inspector looks at: a guard in this process, or a table that it only reads."""

import os
import threading
from abc import ABC, abstractmethod
from functools import cache, partial
from pathlib import Path

from msgspec.structs import asdict

from .. import FilePaths, HistoryEntry, PathStyle, SlashPaths, Snapshot, StateError, WriteGuard
from .._engine.history import History
from .._engine.obstacles import ObstacleFinder
from .._platform import clocks
from .._values import arguments
from .._values.snapshot import VERSION, Filter
from .._values.style_names import style_or_stand_in
from ..state._reader import read_with_history
from ..state._url import as_url

MOST_ENDED = 20
_QUICK = 0.1  # seconds. A copy that takes longer is kept for a while:
_KEPT_FOR = 10  # times as long as it took, so that typing a filter doesn't keep a large table's host busy


class Whole:
    """A copy of the whole table."""

    def __init__(self, snapshot: Snapshot, history: History | None = None) -> None:
        self.snapshot, self.history = snapshot, history
        self.taken_at = clocks.monotonic()
        self.finder = ObstacleFinder(snapshot)


class Source(ABC):
    def __init__(self, place: str | None) -> None:
        self._file = None if place is None or as_url(place) else place
        self._has_seen_it = False
        self._copying = threading.Lock()
        self._whole: Whole | None = None
        self._kept_until = 0.0

    def whole(self, *, anew: bool = False) -> Whole:
        with self._copying:
            if anew or self._whole is None or clocks.monotonic() >= self._kept_until:
                started, self._whole = clocks.monotonic(), self._copy()
                took = clocks.monotonic() - started
                self._kept_until = started + _KEPT_FOR * took if took > _QUICK else 0.0
            return self._whole

    def require_the_table(self) -> None:
        """Before anything else, since a guard's call would make its folders again."""
        if self._file is not None and os.path.exists(self._file):
            self._has_seen_it = True
        elif self._has_seen_it:
            raise StateError(f"The table {self._file} is gone.")

    @abstractmethod
    def style(self) -> PathStyle: ...

    @abstractmethod
    def part(self, path: str | None, agent: str | None) -> tuple[Snapshot, Whole | None]:
        """And the copy that it was taken from, if any."""

    @abstractmethod
    def ended(self, path: str | None, agent: str | None) -> tuple[HistoryEntry, ...]: ...

    @abstractmethod
    def counters(self) -> dict[str, float]: ...

    @abstractmethod
    def options(self) -> list[str] | None:
        """By which a command finds the table, if it is shared."""

    @abstractmethod
    def _copy(self) -> Whole: ...

    def only(self, path: str | None, agent: str | None) -> Filter:
        paths = () if path is None else [self.style().normalize(path)]
        return Filter(paths, None if agent is None else arguments.name(agent, "agent"))


class GuardSource(Source):
    def __init__(self, guard: WriteGuard) -> None:
        super().__init__(guard._place)
        self._guard = guard

    def style(self) -> PathStyle:
        return self._guard.style

    def part(self, path: str | None, agent: str | None) -> tuple[Snapshot, Whole | None]:
        return self._guard.snapshot(path, agent=agent), None

    def ended(self, path: str | None, agent: str | None) -> tuple[HistoryEntry, ...]:
        try:
            return self._guard.history(path, agent=agent, limit=MOST_ENDED)
        except ValueError:  # it has no history, since the snapshot has taken the same filter
            return ()

    def counters(self) -> dict[str, float]:
        """On a shared table the totals are one member's, and would pass for the table's."""
        stats = self._guard.stats()
        return {"locks": stats.locks, "waiters": stats.waiters} if self._guard._is_shared else asdict(stats)

    def options(self) -> list[str] | None:
        return ["--table", self._guard._place or ""] if self._guard._is_shared else None

    def _copy(self) -> Whole:
        return Whole(self._guard.snapshot())


class TableSource(Source):
    """It never joins, so it writes nothing and is no member. `root` is that of the checkout where it was started."""

    def __init__(self, table: str, root: Path | None, options: list[str]) -> None:
        super().__init__(table)
        self._table, self._root, self._options = table, root, options
        self._style_named = cache(partial(_style_at, root))  # making one reads the disk

    def require_the_table(self) -> None:
        super().require_the_table()
        if self._root is not None and self._file is not None and not (self._has_seen_it or self._root.exists()):
            raise StateError(f"The checkout {self._root} is gone.")

    def style(self) -> PathStyle:
        return self._style_named(self._latest().snapshot.style)

    def part(self, path: str | None, agent: str | None) -> tuple[Snapshot, Whole | None]:
        whole = self.whole()
        return self.only(path, agent).narrow(whole.snapshot), whole

    def ended(self, path: str | None, agent: str | None) -> tuple[HistoryEntry, ...]:
        history = self._latest().history
        return () if history is None else history.entries(self.only(path, agent).picks, None, MOST_ENDED)

    def counters(self) -> dict[str, float]:
        snapshot = self._latest().snapshot
        return {"locks": len(snapshot.locks), "waiters": len(snapshot.waiters)}

    def options(self) -> list[str]:
        return self._options

    def _latest(self) -> Whole:
        """However old, so that the parts of one page don't each read the table."""
        return self._whole or self.whole()

    def _copy(self) -> Whole:
        if self._file is not None and not (os.path.exists(self._file) and os.path.getsize(self._file)):
            style = SlashPaths() if self._root is None else FilePaths(self._root)
            return Whole(Snapshot(VERSION, clocks.wall_time(), 0, style.name, (), (), ()))
        snapshot, history = read_with_history(self._table)
        if history is not None:
            history.read_all()  # now, while no other thread has it
        return Whole(snapshot, history)


def _style_at(root: Path | None, name: str) -> PathStyle:
    style = style_or_stand_in(name)
    return style._at(root) if isinstance(style, FilePaths) and root is not None else style
