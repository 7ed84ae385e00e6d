"""One process's copy of a shared table: following its log, adding to it, and keeping its time."""

import math
import zlib
from enum import Enum, auto
from typing import NamedTuple, NoReturn

from msgspec import MsgspecError

from ..._engine import replication
from ..._engine.deadlock import DeadlockDetector
from ..._engine.history import continued
from ..._engine.lock_state import LockState
from ..._values.structs import Lock
from ..._values.style_names import is_same_style
from ..._values.styles import PathStyle
from .._identity import SHARED_TABLE, Corrupt, Unreadable, another_style
from .database import Database, LogRow, Saved, Tail
from .log import Checkpoint, Damage, LogEntry, Time, checkpoint_row, read_checkpoint, read_entry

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


News = list[LogEntry | Gap]


def is_in_grace(lock: Lock) -> bool:
    """Return whether the member that this plain name's lock belonged to is gone, and nobody has claimed it yet."""
    return lock.ttl is None and lock.expires_at is not None and lock.connection is None


class _Condition(Enum):
    CURRENT = auto()  # `state` is the table as of `position`.
    APPLYING = auto()
    STALE = auto()  # It has to be loaded again.


class Replica:
    """One process's copy of the table. A reader, which only looks, passes no `style`."""

    def __init__(self, state: LockState, location: str, style: PathStyle | None) -> None:
        self.state = state
        self._location = location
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

    def continues_in(self, log: list[LogRow]) -> bool:
        """Return whether this log, from `position` on, is the one that the replica has followed."""
        return log[0][:2] == (self.position, self.checksum) if log else self.position == 0

    def follow(self, log: list[LogRow], news: News) -> None:
        """Apply the entries after `position`. They are added to `news` first, so that an interrupt loses none."""
        self._condition = _Condition.APPLYING
        try:
            self._apply(log, news)
        except BaseException as error:
            self._fail(error)
        self._condition = _Condition.CURRENT

    def reload(self, saved: Saved) -> list[LogEntry] | None:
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

    def _apply(self, log: list[LogRow], news: News) -> None:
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

    def _load(self, row: LogRow, log: list[LogRow]) -> None:
        checkpoint, self._checkpoint_bytes = read_checkpoint(row, self._style)
        if self._style is not None and not is_same_style(checkpoint.style, self._style.name):
            raise another_style(self._location, checkpoint.style, self._style.name)
        replication.load(self.state, checkpoint.image)
        if (summed_up := next((entry for entry in log if entry.position == row.position), None)) is None:
            raise Damage(f"its log lacks the row at {row.position}")
        self.checksum = summed_up.checksum
        self.style_name, self.position, self.time = checkpoint.style, row.position, checkpoint.time
        self.last_checksums, self._segments = checkpoint.last_checksums, checkpoint.segments
        self.storage = checkpoint.storage

    def advance(self, entry: LogEntry, row: LogRow) -> None:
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
            raise Corrupt(self._location, error, SHARED_TABLE) from error
        if isinstance(error, _ERRORS_OF_A_ROW):
            raise Unreadable(self._location, error) from error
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

    def checkpoint(self) -> LogRow:
        image = replication.image_of(self.state)
        checkpoint = Checkpoint(self.style_name, self.time, self.last_checksums, self._segments, image, self.storage)
        row, self._checkpoint_bytes = checkpoint_row(self.position, checkpoint)
        return row

    def first_checkpoint(self, entry: LogEntry, row: LogRow) -> LogRow:
        """Return the checkpoint of a new table as it will be after this entry, which may yet fail to commit."""
        after = Replica(self.state, self._location, self._style)
        after.advance(entry, row)
        return after.checkpoint()


# Bringing a replica up to date, while keeping the other members waiting as little as possible


# A longer backlog than this is applied outside the turn. The allowance grows with the members, since each may add rows
# while this one waits for the turn.
_MOST_ROWS, _MOST_ROWS_A_MEMBER, _MOST_BYTES = 32, 2, 256 << 10


class Follower:
    def __init__(self, replica: Replica, database: Database, detector: DeadlockDetector) -> None:
        self._detector = detector
        self._replica = replica
        self._database = database
        self.most_rows = _MOST_ROWS  # A turn reads at most this many rows.
        # The member takes these after each read or turn.
        self.news: News = []
        self.has_gone_back = False
        # These locks had ended, and came back when the table went back to an earlier state.
        self.revived: set[int] = set()

    def read(self, member: int, due_at: float) -> Tail | None:
        """Catch up without a turn, or return `None` if that can't be done.

        With a `due_at`, there is no time to reload.
        """
        replica = self._replica
        tail = self._database.read(replica.position, due_at)
        if tail is not None and not replica.continues_in(tail.log) and due_at == math.inf:
            self._reload(member, None)
            tail = self._database.read(replica.position, due_at)
        if tail is None or not replica.continues_in(tail.log):
            return None
        if len(tail.log) > 1:
            self._follow(tail.log)
        return tail

    def begin(self, member: int, doubt: int | None, has_failed: bool) -> Tail:
        """Take the turn, and catch up. `doubt` is the checksum of an entry of this member's that may have committed."""
        replica, database = self._replica, self._database
        is_behind = has_failed  # The server may have ended the failed turn because it read for too long.
        for is_last_try in (False, False, True):
            if replica.is_stale:
                self._reload(member, doubt)
                is_behind = True
            takes_all = (is_behind and self._read_ahead()) or is_last_try
            tail = database.begin(replica.position, None if takes_all else self.most_rows, replica.state.held_paths)
            if not replica.continues_in(tail.log):
                if is_last_try:  # The log is trimmed faster than it can be loaded.
                    self._reload(member, doubt)
                    break
                replica.mark_stale()
            elif takes_all or self._is_short(tail.log):
                self._follow(tail.log)
                break
            database.abort()
            is_behind = True
        return tail

    def follow_if_short(self, log: list[LogRow]) -> bool:
        """Catch up in a turn that has begun, and return whether that was possible."""
        if not self._replica.continues_in(log) or (len(log) > 1 and not self._is_short(log)):
            return False
        if len(log) > 1:
            self._follow(log)
        return True

    def _follow(self, log: list[LogRow]) -> None:
        if len(log) > 1:
            self._replica.follow(log, self.news)
            self.most_rows = _MOST_ROWS + _MOST_ROWS_A_MEMBER * len(self._replica.state.members)

    def _is_short(self, log: list[LogRow]) -> bool:
        """Return whether these rows are few and small enough to apply in a turn.

        The replica has the first row already. One that is too large has come without its body.
        """
        sizes = [len(row.body) for row in log[1:]]
        return len(log) < self.most_rows and sum(sizes) < _MOST_BYTES and all(sizes)

    def _read_ahead(self) -> bool:
        """Read until little is left, or the others write faster. Return `False` if the log doesn't go on from here."""
        replica, before = self._replica, math.inf
        while (tail := self._database.read(replica.position, math.inf)) and replica.continues_in(tail.log):
            is_enough = self._is_short(tail.log) or len(tail.log) >= before
            self._follow(tail.log)
            if is_enough:
                return True
            before = len(tail.log)
        return False

    def _reload(self, member: int, doubt: int | None) -> None:
        replica = self._replica
        saved = self._database.load(replica.position)
        went_back, own_last = replica.went_back(saved), replica.last_checksums.get(member)
        before = dict(replica.state.claims.by_token)
        news = replica.reload(saved)
        after = replica.state.claims.by_token
        self._detector.reset()  # The waits that it has seen have been replaced by new objects.
        if went_back or replica.last_checksums.get(member) not in (own_last, doubt):
            self.has_gone_back = True
            self.revived = {token for token in after if token not in before or token in self.revived}
        if news is not None:
            self.news += news
            return
        used = {
            token
            for token, new in after.items()
            if (old := before.get(token)) is not None
            and (
                (new.owner, new.receivers) != (old.owner, old.receivers)
                or (new.expires_at != old.expires_at and not is_in_grace(new.to_lock()))
            )
        }
        self.news.append(Gap(replica.state.seq, used))
