"""The write locks and write pins that have ended lately, in order, each with its stamp."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from .._values.structs import HistoryKind
from .claim import Claim
from .records import Record, RecordIndex

# Indexing this many at the first check holds nobody up. It spares those who never check, such as most commands.
_MOST_UNINDEXED = 2000


class SavedHistory(Struct):
    size: int
    floor: int
    records: list[Record]


class History:
    """It knows what came after `floor`, and after the stamp of each of its records. Any other stamp is unknown.

    Stamps count up by one, unless `least_stamp` makes them jump. `records` is the truth, and the rest follows from it.
    """

    def __init__(self, size: int, floor: int, records: Iterable[Record] = ()) -> None:
        self.size = size
        self.floor = floor
        self.least_stamp = 0
        self.records = deque(records)
        self._index = None if 0 < len(self.records) <= _MOST_UNINDEXED else RecordIndex(self.records)

    @property
    def last_stamp(self) -> int:
        return self.records[-1].stamp if self.records else self.floor

    def saved(self) -> SavedHistory:
        return SavedHistory(self.size, self.floor, list(self.records))

    # Adding. The state appends the records itself, in the same step as its own change.

    def new_record(self, now: float, claim: Claim, kind: HistoryKind) -> Record:
        stamp = self.records[-1].stamp + 1 if self.records else self.floor + 1
        return Record.of(claim, stamp if stamp > self.least_stamp else self.least_stamp, kind, now)

    def new_records(self, now: float, claims: Iterable[Claim], kind: HistoryKind) -> list[Record]:
        first = max(self.last_stamp + 1, self.least_stamp)
        return [Record.of(claim, stamp, kind, now) for stamp, claim in enumerate(claims, first)]

    def settle(self, added: Iterable[Record]) -> None:
        """Index the records that have been appended, and forget the oldest."""
        index, records = self._index, self.records
        if index is not None:
            for record in added:
                index.add(record)
        while len(records) > self.size:
            self.floor = (oldest := records[0]).stamp
            del records[0]
            if index is not None:
                index.remove(oldest)

    def take_back(self, count: int) -> None:
        """Drop the newest records. Those that they pushed out stay forgotten."""
        for _ in range(min(count, len(self.records))):
            self.records.pop()
        self.repair()

    def repair(self) -> None:
        self._index = None
        self.settle(())

    # Asking

    def knows(self, stamp: int) -> bool:
        return stamp == self.floor or stamp in self.index.stamps

    @property
    def index(self) -> RecordIndex:
        if self._index is None:
            self._index = RecordIndex(self.records)
        return self._index

    def after(self, stamp: int) -> Iterable[Record]:
        return islice(self.records, bisect_right(self.records, stamp, key=attrgetter("stamp")), None)


def continued(history: History | None, size: int, is_new: bool, real_time: float) -> History | None:
    """A shared table's history for its next turn. Every replica gets the same stamps, since they go by the log."""
    stamp = int(real_time * 1e6)
    if history is None:
        return History(size, stamp) if size else None
    if is_new:
        history = History(history.size, max(stamp, history.last_stamp + 1))
    history.size, history.least_stamp = max(size, history.size), stamp
    return history
