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

# Reading this many records when they are first needed holds nobody up, and most commands never need them.
_MOST_LEFT_UNREAD = 2000


class SavedHistory(Struct):
    size: int
    floor: int
    last_stamp: int
    count: int
    records: Raw  # JSON

    def read(self) -> list[Record]:
        return json.decode(self.records, type=list[Record])


class History:
    """It knows what came after `floor`, and after the stamp of each of its records. Any other stamp is unknown.

    Stamps count up by one, unless `least_stamp` makes them jump. `records` is the truth, and `index` follows from it.
    """

    def __init__(self, size: int, floor: int) -> None:
        self.size = size
        self.floor = floor
        self.least_stamp = 0
        self.records: deque[Record] = deque()
        self.index = RecordIndex(())
        self._unread: SavedHistory | None = None  # what came up to `floor`. Until it is read, nothing is indexed

    @property
    def last_stamp(self) -> int:
        return self.records[-1].stamp if self.records else self.floor

    @property
    def count(self) -> int:
        return min(self.size, len(self.records) + (0 if self._unread is None else self._unread.count))

    # Adding. The state appends the records itself, in the same step as its own change.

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
        """Drop the newest records. Those that they pushed out stay forgotten."""
        for _ in range(min(count, len(self.records))):
            self.records.pop()
        self.repair()

    def repair(self) -> None:
        self.index = RecordIndex(self.records)
        self.settle(())

    # Asking

    def knows(self, stamp: int) -> bool:
        """Ask this before using `index`."""
        self.read_all()
        if self.last_stamp - self.floor == len(self.records):  # no stamp has jumped
            return self.floor <= stamp <= self.last_stamp
        count = self._count_until(stamp)
        return stamp == (self.records[count - 1].stamp if count else self.floor)

    def entries(self, picks: Callable[[Record], bool], since: int | None, limit: int) -> tuple[HistoryEntry, ...]:
        """Oldest first: the first after a stamp that it knows, or else the newest."""
        self.read_all()
        records = reversed(self.records) if since is None else islice(self.records, self._count_until(since), None)
        entries = tuple(record.to_entry() for record in islice(filter(picks, records), min(limit, self.size)))
        return entries[::-1] if since is None else entries

    def _count_until(self, stamp: int) -> int:
        return bisect_right(self.records, stamp, key=attrgetter("stamp"))

    # In a shared table's checkpoint

    def saved(self) -> SavedHistory:
        self.read_all()
        return SavedHistory(self.size, self.floor, self.last_stamp, self.count, Raw(json.encode(list(self.records))))

    @classmethod
    def load(cls, saved: SavedHistory) -> "History":
        history = cls(saved.size, saved.last_stamp)
        history._unread = saved
        if saved.count > _MOST_LEFT_UNREAD:
            history.read_all()
        return history

    def read_all(self) -> None:
        if (unread := self._unread) is not None:
            self.records.extendleft(reversed(unread.read()))
            self.floor, self._unread = unread.floor, None
            self.repair()


def continued(history: History | None, size: int, is_new: bool, real_time: float) -> History | None:
    """A shared table's history for its next turn. Every replica gets the same stamps, since they go by the log."""
    stamp = int(real_time * 1e6)
    if history is None:
        return History(size, stamp) if size else None
    if is_new:
        history = History(history.size, max(stamp, history.last_stamp + 1))
    if size > history.size:
        history.read_all()  # while it still forgets what the others have
        history.size = size
    history.least_stamp = stamp
    return history
