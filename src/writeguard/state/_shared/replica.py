"""One process's copy of a shared table: following its log, adding to it, and keeping its time."""

import math
import zlib
from enum import Enum, auto
from typing import NamedTuple, NoReturn

from msgspec import MsgspecError

from ..._engine import replication
from ..._engine.history import continued
from ..._engine.state import LockState
from ..._values.structs import Lock
from ..._values.style_names import is_same_style
from ..._values.styles import PathStyle
from .._identity import SHARED_TABLE, Corrupt, Unreadable, another_style
from .database import Row, Saved
from .log import Checkpoint, Damage, Entry, Time, checkpoint_row, read_checkpoint, read_entry

# A *segment* is the log between two checkpoints. It has at least this many bytes, and at least this share of the last
# checkpoint's size. So however large a checkpoint is, its cost for each byte of log is bounded.
_SHORTEST_SEGMENT, _SHARE_OF_A_CHECKPOINT = 128 << 10, 0.25
_LEAST_KEPT = 512 << 10  # This many bytes of log are kept from before the checkpoint, for members that are behind.
_FORMER_MEMBERS = 256  # This many former members can still find out whether their last commit was written.
# A clock that is behind by more than this many seconds, plus a thousandth for drift, has stepped back. Less is
# corrected only if the table's time would otherwise go back.
_STEP_BACK = 0.5
# This isn't `Exception`, since an error from a signal handler isn't a bad row.
_ERRORS_OF_A_ROW = (
    MsgspecError,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    RecursionError,
)


class Gap(NamedTuple):
    """A part of the log was gone before this member read it, so what happened can only be told from the result."""

    seq: int
    used: set[int]  # These locks have been renewed, adopted or taken by their keys meanwhile.


News = list[Entry | Gap]


def is_in_grace(lock: Lock) -> bool:
    """Return whether the member that this plain name's lock belonged to is gone, and nobody has claimed it yet."""
    return lock.ttl is None and lock.expires_at is not None and lock.connection is None


class _Condition(Enum):
    CURRENT = auto()  # `state` is the table as of `position`.
    APPLYING = auto()
    STALE = auto()  # It has to be loaded again.


class Replica:
    """One process's copy of the table. A reader, which only looks, passes no `style`."""

    def __init__(self, state: LockState, place: str, style: PathStyle | None) -> None:
        self.state = state
        self._place = place
        self._style = style
        self.style_name = "" if style is None else style.name
        self._condition = _Condition.STALE
        self.position = self.checksum = 0  # These are those of the last entry that it has applied.
        self.time = Time(-math.inf, 0.0, 0.0)
        self.storage = ""
        self.last_checksums: dict[int, int] = {}
        self._checkpoint_bytes = 0  # This is the size of the last checkpoint that this process has loaded or made.
        self._segments: list[tuple[int, int]] = []
        # This has the table's time, and this process's monotonic time just after that was read.
        self._last_reading = -math.inf, math.inf

    @property
    def last_reading(self) -> float:
        return self._last_reading[0]

    @property
    def is_stale(self) -> bool:
        return self._condition is _Condition.STALE

    @property
    def is_applying(self) -> bool:
        return self._condition is _Condition.APPLYING

    def mark_stale(self) -> None:
        self._condition = _Condition.STALE

    # Following

    def continues_in(self, log: list[Row]) -> bool:
        """Return whether this log, from `position` on, is the one that the replica has followed."""
        return log[0][:2] == (self.position, self.checksum) if log else self.position == 0

    def follow(self, log: list[Row], news: News) -> None:
        """Apply the entries after `position`. They are added to `news` first, so that an interrupt loses none."""
        self._condition = _Condition.APPLYING
        try:
            self._apply(log, news)
        except BaseException as error:
            self._fail(error)
        self._condition = _Condition.CURRENT

    def reload(self, saved: Saved) -> list[Entry] | None:
        """Start again from the checkpoint. Return the entries that are new, or `None` if some of those are gone."""
        unseen = [row for row in saved.log if row.position >= self.position]
        is_whole = self.position > 0 and self.continues_in(unseen)
        self.state.is_recording, self._condition = False, _Condition.APPLYING
        try:
            if saved.checkpoint is None:
                if saved.log:
                    raise Damage("it has no checkpoint")
                self.state.clear()
                self.state.seq = self.state.last_arrival = self.position = 0
                self.last_checksums, self._segments, self.storage = {}, [], ""
            else:
                self._load(saved.checkpoint, saved.log)
            self._apply(saved.log, [])
            news = [read_entry(row, self._style) for row in unseen[1:]] if is_whole else None
        except BaseException as error:
            self._fail(error)
        self._condition = _Condition.CURRENT
        return news

    def went_back(self, saved: Saved) -> bool:
        """Return whether the table lacks something that the replica has seen, as far as its log shows."""
        if saved.log and saved.log[0].position > self.position:
            return False
        return self.position > 0 and not self.continues_in([row for row in saved.log if row.position == self.position])

    def _apply(self, log: list[Row], news: News) -> None:
        state, rows = self.state, [row for row in log if row.position > self.position]
        entries = [read_entry(row, self._style) for row in rows]
        news += entries
        state.is_recording = False
        is_plain = len(entries) > 1 and state.history is None and not any(entry.history for entry in entries)
        passing = (
            replication.passing_locks([change for entry in entries for change in entry.changes]) if is_plain else ()
        )
        for row, entry in zip(rows, entries, strict=True):
            if not entry.position == row.position == self.position + 1:
                raise Damage(f"its log has a gap after {self.position}")
            if not is_plain:
                has_gap = bool(entry.storage and self.storage)
                state.history = continued(state.history, entry.history, entry.has_new_history, has_gap, entry.time.real)
            replication.apply_all(state, entry.changes, entry.time.now, passing)
            self.advance(entry, row)
        state.changes = []

    def _load(self, row: Row, log: list[Row]) -> None:
        checkpoint, self._checkpoint_bytes = read_checkpoint(row, self._style)
        if self._style is not None and not is_same_style(checkpoint.style, self._style.name):
            raise another_style(self._place, checkpoint.style, self._style.name)
        replication.load(self.state, checkpoint.image)
        if (summed_up := next((entry for entry in log if entry.position == row.position), None)) is None:
            raise Damage(f"its log lacks the row at {row.position}")
        self.checksum = summed_up.checksum
        self.style_name, self.position, self.time = checkpoint.style, row.position, checkpoint.time
        self.last_checksums, self._segments = checkpoint.last_checksums, checkpoint.segments
        self.storage = checkpoint.storage

    def advance(self, entry: Entry, row: Row) -> None:
        """Move on to an entry whose changes have been made to the state."""
        self.storage = entry.storage or self.storage
        self.position, self.checksum, self.time = row.position, row.checksum, entry.time
        self.last_checksums.pop(entry.member, None)  # Removing it first keeps the most recent members last.
        self.last_checksums[entry.member] = row.checksum
        if self._segments:
            start, size = self._segments[-1]
            self._segments[-1] = start, size + len(row.body)
        if entry.starts_checkpoint or not self._segments:
            self._segments.append((row.position, 0))
            while len(self._segments) > 2 and sum(size for _, size in self._segments[1:]) >= _LEAST_KEPT:
                del self._segments[0]
            for former in [m for m in self.last_checksums if m not in self.state.members][:-_FORMER_MEMBERS]:
                del self.last_checksums[former]

    def _fail(self, error: BaseException) -> NoReturn:
        self.mark_stale()
        if isinstance(error, Damage):
            raise Corrupt(self._place, error, SHARED_TABLE) from error
        if isinstance(error, _ERRORS_OF_A_ROW):
            raise Unreadable(self._place, error) from error
        raise error

    # Time

    def tell_time(self, reading: float, real: float, between: tuple[float, float] | None) -> Time:
        """Return the table's time for a reading of its clock. A real clock was read `between` these monotonic times."""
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
        """Return the table's last known time, for when its clock can't be read."""
        return Time(max(self.last_reading, self.time.now), self.time.offset, real)

    # Checkpoints

    def is_checkpoint_due(self) -> bool:
        logged = self._segments[-1][1] if self._segments else 0
        return logged > _SHORTEST_SEGMENT and logged > self._checkpoint_bytes * _SHARE_OF_A_CHECKPOINT

    @property
    def oldest_needed(self) -> int:
        """The position before which the log may be trimmed, once there is a checkpoint at `position`."""
        return self._segments[0][0]

    def checkpoint(self) -> Row:
        image = replication.image_of(self.state)
        checkpoint = Checkpoint(self.style_name, self.time, self.last_checksums, self._segments, image, self.storage)
        row, self._checkpoint_bytes = checkpoint_row(self.position, checkpoint)
        return row

    def first_checkpoint(self, entry: Entry, row: Row) -> Row:
        """Return the checkpoint of a new table as it will be after this entry, which may yet fail to commit."""
        after = Replica(self.state, self._place, self._style)
        after.advance(entry, row)
        return after.checkpoint()
