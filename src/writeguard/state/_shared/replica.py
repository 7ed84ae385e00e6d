"""One process's copy of a shared table: following its log, adding to it, and keeping its time."""

import math
from enum import Enum, auto
from typing import NamedTuple

from msgspec import MsgspecError

from ..._engine import replication
from ..._engine.changes import Change
from ..._engine.history import continued
from ..._engine.state import LockState
from ..._values.errors import StateError
from ..._values.style_names import is_same_style
from ..._values.styles import PathStyle
from .._identity import SHARED_TABLE, Corrupt, Unreadable, another_style
from .database import Explaining, Row, Saved, Write
from .log import Checkpoint, Damage, Entry, Time, checkpoint_row, entry_row, read_checkpoint, read_entry

_SHORTEST_SEGMENT = 32 << 10  # bytes of log between two checkpoints, when next to nothing is held
_BYTES_A_PATH = 250  # and this many more for each thing that is
_BYTES_A_RECORD = 16  # a long history makes it at least this many for each of its records, which are quick to save
_RECORDS_A_PATH = 4  # it saves this many of those in the time of one lock
_LEAST_KEPT = 512 << 10  # bytes of log before the checkpoint, for members that are behind
_FORMER_MEMBERS = 256  # how many can still find out whether their last commit landed
_STEP_BACK = 0.5  # seconds, beside a thousandth for drift. Less than this is put right only if time would go back
# Not just any, since a signal handler can raise on a caller's thread.
_ERRORS_OF_A_ROW = (
    MsgspecError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    RecursionError,
)


class Gap(NamedTuple):
    """Some of the log was gone, so what happened can only be told from the result."""

    seq: int
    used: set[int]  # the locks that have been renewed, adopted or taken by their keys


News = list[Entry | Gap]


class _Condition(Enum):
    CURRENT = auto()  # `state` is the table as of `position`
    APPLYING = auto()
    STALE = auto()  # it has to be loaded anew


class Replica:
    """A reader, which only looks, has no `style`."""

    def __init__(self, state: LockState, place: str, style: PathStyle | None) -> None:
        self.state = state
        self._place = place
        self._explaining = Explaining(self._explain)
        self._style = style
        self.style_name = "" if style is None else style.name
        self._condition = _Condition.STALE
        self.position = self.checksum = 0  # of the last entry
        self.time = Time(-math.inf, 0.0, 0.0)
        self.last_checksums: dict[int, int] = {}
        self._segments: list[tuple[int, int]] = []
        self._last_reading = -math.inf, math.inf  # the table's time, and this process's monotonic time just after

    @property
    def last_reading(self) -> float:
        return self._last_reading[0]

    @property
    def is_stale(self) -> bool:
        return self._condition is _Condition.STALE

    @property
    def is_applying(self) -> bool:
        return self._condition is _Condition.APPLYING

    @property
    def history_size(self) -> int:
        return 0 if self.state.history is None else self.state.history.size

    @property
    def remembered(self) -> int:
        return 0 if self.state.history is None else self.state.history.count

    @property
    def size(self) -> int:
        """What a checkpoint costs, in held paths."""
        return self.state.held_paths + self.remembered // _RECORDS_A_PATH

    def mark_stale(self) -> None:
        self._condition = _Condition.STALE

    # Following

    def continues_in(self, log: list[Row]) -> bool:
        """Whether this log, from `position` on, is the one that the replica has followed."""
        return log[0][:2] == (self.position, self.checksum) if log else self.position == 0

    def follow(self, log: list[Row], news: News) -> None:
        """Apply the entries after `position`. They are added to `news` first, so that an interrupt loses none."""
        self._condition = _Condition.APPLYING
        with self._explaining:
            self._apply(log, news)
        self._condition = _Condition.CURRENT

    def reload(self, saved: Saved) -> list[Entry] | None:
        """Start again from the checkpoint. Returns the entries that are new, or `None` if some of those are gone."""
        unseen = [row for row in saved.log if row.position >= self.position]
        is_whole = self.position > 0 and self.continues_in(unseen)
        self.state.is_recording, self._condition = False, _Condition.APPLYING
        with self._explaining:
            if saved.checkpoint is None:
                if saved.log:
                    raise Damage("it has no checkpoint")
                self.state.clear()
                self.state.seq = self.state.last_arrival = self.position = 0
                self.last_checksums, self._segments = {}, []
            else:
                self._load(saved.checkpoint, saved.log)
            self._apply(saved.log, [])
            news = [read_entry(row, self._style) for row in unseen[1:]] if is_whole else None
        self._condition = _Condition.CURRENT
        return news

    def went_back(self, saved: Saved) -> bool:
        """Whether the table lacks something that the replica has seen, as far as its log can tell."""
        if saved.log and saved.log[0].position > self.position:
            return False
        return self.position > 0 and not self.continues_in([row for row in saved.log if row.position == self.position])

    def _apply(self, log: list[Row], news: News) -> None:
        state, rows = self.state, [row for row in log if row.position > self.position]
        entries = [read_entry(row, self._style) for row in rows]
        news += entries
        state.is_recording = False
        is_plain = len(entries) > 1 and state.history is None and not any(entry.history for entry in entries)
        bygone = replication.bygone([change for entry in entries for change in entry.changes]) if is_plain else ()
        for row, entry in zip(rows, entries, strict=True):
            if not entry.position == row.position == self.position + 1:
                raise Damage(f"its log has a gap after {self.position}")
            if not is_plain:
                state.history = continued(state.history, entry.history, entry.has_new_history, entry.time.real)
            replication.apply_all(state, entry.changes, entry.time.now, bygone)
            self._advance(entry, row)
        state.changes = []

    def _load(self, row: Row, log: list[Row]) -> None:
        checkpoint = read_checkpoint(row, self._style)
        if self._style is not None and not is_same_style(checkpoint.style, self._style.name):
            raise another_style(self._place, checkpoint.style, self._style.name)
        replication.load(self.state, checkpoint.image)
        if (summed_up := next((entry for entry in log if entry.position == row.position), None)) is None:
            raise Damage(f"its log lacks the row at {row.position}")
        self.checksum = summed_up.checksum
        self.style_name, self.position, self.time = checkpoint.style, row.position, checkpoint.time
        self.last_checksums, self._segments = checkpoint.last_checksums, checkpoint.segments

    def _advance(self, entry: Entry, row: Row) -> None:
        self.position, self.checksum, self.time = row.position, row.checksum, entry.time
        self.last_checksums.pop(entry.member, None)  # so that the latest are last
        self.last_checksums[entry.member] = row.checksum
        if self._segments:
            start, size = self._segments[-1]
            self._segments[-1] = start, size + len(row.body)
        if entry.has_checkpoint:
            self._segments.append((row.position, 0))
            while len(self._segments) > 2 and sum(size for _, size in self._segments[1:]) >= _LEAST_KEPT:
                del self._segments[0]
            for former in [m for m in self.last_checksums if m not in self.state.members][:-_FORMER_MEMBERS]:
                del self.last_checksums[former]

    def _explain(self, error: BaseException) -> StateError | None:
        self.mark_stale()
        if isinstance(error, Damage):
            return Corrupt(self._place, error, SHARED_TABLE)
        return Unreadable(self._place, error) if isinstance(error, _ERRORS_OF_A_ROW) else None

    # Adding

    def tell_time(self, reading: float, real: float, between: tuple[float, float] | None) -> Time:
        """The table's time for a reading of its clock. A real clock was read `between` these monotonic times."""
        last, last_at = self._last_reading
        now, offset = reading + self.time.offset, self.time.offset
        least = max(last, self.time.now)
        if between is not None and (passed := between[0] - last_at) > 0 and now < last + passed * 0.999 - _STEP_BACK:
            least = max(least, last + passed)
        if now < least:
            now, offset = least, least - reading
        self._last_reading = now, math.inf if between is None else between[1]
        return Time(now, offset, real)

    def last_time(self, real: float) -> Time:
        """For when its clock can't be read."""
        return Time(max(self.last_reading, self.time.now), self.time.offset, real)

    def needs_checkpoint(self) -> bool:
        """One costs as much as what is held, so it waits for at least that much log."""
        if not self._segments:
            return True
        if (logged := self._segments[-1][1]) <= _SHORTEST_SEGMENT:
            return False
        state = self.state
        held = state.held_paths + len(state.queue.by_arrival) + len(state.connections) + len(state.members)
        return logged > max(_SHORTEST_SEGMENT, _BYTES_A_RECORD * self.remembered) + _BYTES_A_PATH * held

    def prepare(
        self, member: int, at: Time, changes: list[Change], has_new_history: bool, is_migrating: bool
    ) -> tuple[Entry, Write]:
        """What to write for changes that have been made to the state. Then call `note_written`, or `reload`."""
        state, has_checkpoint = self.state, is_migrating or self.needs_checkpoint()
        entry = Entry(self.position + 1, member, at, has_checkpoint, changes, self.history_size, has_new_history)
        row = entry_row(entry)
        if not has_checkpoint:
            return entry, Write(row, None, 0)
        after = Replica(state, self._place, None)
        after.last_checksums, after._segments = dict(self.last_checksums), list(self._segments)
        after._advance(entry, row)
        checkpoint = Checkpoint(self.style_name, at, after.last_checksums, after._segments, replication.image_of(state))
        return entry, Write(row, checkpoint_row(row.position, checkpoint), after._segments[0][0])

    def note_written(self, entry: Entry, write: Write) -> None:
        self._advance(entry, write.entry)
