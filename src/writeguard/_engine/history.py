"""The write locks and write pins that have ended lately, in order, each with its stamp."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from operator import attrgetter

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from .._values.structs import HistoryEntry, HistoryKind
from .claim import Claim
from .records import Record, RecordIndex

# A history of at most this many bytes is decoded only when it is first needed, which for most commands is never.
# Decoding a larger one that late would hold others up.
_MOST_LEFT_UNREAD = 512 << 10


class SavedHistory(Struct):
    size: int
    floor: int
    last_stamp: int
    count: int
    records: Raw  # These stay JSON until they are needed.
    complete_since: int = 0

    def read(self) -> list[Record]:
        return json.decode(self.records, type=list[Record])


class History:
    """The newest `size` records. It can tell what was written after `floor`, and after each record's stamp.

    Stamps count up by one, unless `least_stamp` makes them jump. `records` is the truth, and `index` follows from it.
    """

    def __init__(self, size: int, floor: int) -> None:
        self.size = size
        self.floor = floor
        self.least_stamp = 0
        # The table may have lost writes just before this stamp, so no earlier stamp counts as fresh.
        self.complete_since = 0
        self.records: deque[Record] = deque()
        self.index = RecordIndex(())
        # These are the records up to `floor`, still encoded. Until they are decoded, nothing is indexed.
        self._unread: SavedHistory | None = None

    @property
    def last_stamp(self) -> int:
        return self.records[-1].stamp if self.records else self.floor

    @property
    def current_stamp(self) -> int:
        return max(self.last_stamp, self.complete_since)

    @property
    def count(self) -> int:
        return min(self.size, len(self.records) + (0 if self._unread is None else self._unread.count))

    # Adding records. The state appends them itself, in the same step as its own change.

    def new_record(self, now: float, c: Claim, kind: HistoryKind) -> Record:
        stamp = self.records[-1].stamp + 1 if self.records else self.floor + 1
        # fmt: off
        return Record(stamp if stamp > self.least_stamp else self.least_stamp, kind, now, c.owner, c.paths, c.reads,
                      c.note, c.ttl, c.key, c.scoped, c.token, c.acquired_at, c.expires_at, c.links, c.leads_to,
                      c.within)
        # fmt: on

    def new_records(self, now: float, claims: Iterable[Claim], kind: HistoryKind) -> list[Record]:
        records = (self.new_record(now, claim, kind) for claim in claims)
        return [replace(record, stamp=record.stamp + number) for number, record in enumerate(records)]

    def settle(self, added: Iterable[Record]) -> None:
        """Index the records that have been appended, and forget the oldest."""
        index, records = self.index, self.records
        if self._unread is not None:
            if len(records) >= self.size:
                self.read_all()
            return
        for record in added:
            index.add(record)
        while len(records) > self.size:
            self.floor = (oldest := records[0]).stamp
            del records[0]
            index.remove(oldest)

    def take_back(self, count: int) -> None:
        """Drop the newest records. The old ones that they pushed out don't come back."""
        for _ in range(min(count, len(self.records))):
            self.records.pop()
        self.repair()

    def repair(self) -> None:
        self.index = RecordIndex(self.records)
        self.settle(())

    # Asking

    def knows(self, stamp: int) -> bool:
        """Return whether it can tell what was written after this stamp. Call this before using `index`."""
        self.read_all()
        if stamp == self.complete_since > self.floor:
            return True
        if self.last_stamp - self.floor == len(self.records):  # No stamp has jumped, so each number in between is one.
            return self.floor <= stamp <= self.last_stamp
        count = self._count_until(stamp)
        return stamp == (self.records[count - 1].stamp if count else self.floor)

    def entries(self, picks: Callable[[Record], bool], since: int | None, limit: int) -> tuple[HistoryEntry, ...]:
        """Return entries oldest first: the first `limit` after the stamp `since`, or without one, the last `limit`."""
        self.read_all()
        records = reversed(self.records) if since is None else islice(self.records, self._count_until(since), None)
        entries = tuple(record.to_entry() for record in islice(filter(picks, records), min(limit, self.size)))
        return entries[::-1] if since is None else entries

    def _count_until(self, stamp: int) -> int:
        return bisect_right(self.records, stamp, key=attrgetter("stamp"))

    # Saving it in a shared table's checkpoint

    def saved(self) -> SavedHistory:
        self.read_all()
        records = Raw(json.encode(list(self.records)))
        return SavedHistory(self.size, self.floor, self.last_stamp, self.count, records, self.complete_since)

    @classmethod
    def load(cls, saved: SavedHistory) -> "History":
        history = cls(saved.size, saved.last_stamp)
        history._unread, history.complete_since = saved, saved.complete_since
        if len(saved.records) > _MOST_LEFT_UNREAD:
            history.read_all()
        return history

    def read_all(self) -> None:
        if (unread := self._unread) is not None:
            self.records.extendleft(reversed(unread.read()))
            self.floor, self._unread = unread.floor, None
            self.repair()


def continued(history: History | None, size: int, is_new: bool, has_gap: bool, real_time: float) -> History | None:
    """Return a shared table's history for its next turn. All replicas get the same stamps, since they go by the log.

    With `is_new`, the table is known to have lost writes, and the history starts again. With `has_gap`, it only may
    have: the records stay, but no earlier stamp counts as fresh.
    """
    stamp = int(real_time * 1e6)
    if history is None:
        return History(size, stamp) if size else None
    if is_new:
        history = History(history.size, max(stamp, history.current_stamp + 1))
    elif has_gap:
        history.complete_since = max(stamp, history.current_stamp + 1)
    if size > history.size:
        history.read_all()  # This comes first, so that it drops the same old records as the other replicas have.
        history.size = size
    history.least_stamp = max(stamp, history.complete_since + 1)
    return history
