"""The history of the write locks and pins that have ended lately, and the check for stale reads that it allows."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from .._values.errors import Stale
from .._values.paths import ROOTS, ancestors, overlap
from .._values.structs import MOST_LISTED, HistoryEntry, HistoryKind
from .._values.text import duration, listing, owner_name, printable, quoted
from .claim import Claim, OwnerKey, split_owner

_LONGEST_LIST = 8 * MOST_LISTED


class HistoryRecord(Struct, array_like=True, gc=False):
    """The private form of a `HistoryEntry`. A shared table's checkpoint has these as they are."""

    stamp: int
    kind: HistoryKind
    at: float
    owner: OwnerKey
    paths: tuple[str, ...]  # These include its `links`, as a claim's do.
    reads: tuple[str, ...]
    note: str
    ttl: float | None
    key: str | None
    scoped: bool
    token: int
    acquired_at: float
    expires_at: float | None
    links: tuple[str, ...]
    leads_to: tuple[str, ...] = ()
    within: tuple[int, ...] = ()

    @property
    def spares(self) -> OwnerKey | None:
        """The owner whose stamps this record doesn't make stale. That is a plain lock's own, and nobody for a block."""
        return None if self.scoped else self.owner

    @property
    def agent(self) -> str:
        return self.owner if isinstance(self.owner, str) else self.owner[0]

    @property
    def ended_at(self) -> float:
        """When it ended. A lease ends at its deadline, though that is recorded only at the next call."""
        return self.expires_at if self.kind == "expired" and self.expires_at is not None else self.at

    def to_entry(self) -> HistoryEntry:
        claim = Claim(self.owner, self.paths, self.reads, self.note, self.ttl, self.key, self.scoped, links=self.links)
        claim.token, claim.acquired_at, claim.expires_at = self.token, self.acquired_at, self.expires_at
        claim.leads_to, claim.within = self.leads_to, self.within
        return HistoryEntry(self.stamp, self.kind, self.ended_at, claim.to_lock())


class RecordIndex:
    """Records by the paths that they wrote. Each list is oldest first."""

    def __init__(self, records: Iterable[HistoryRecord]) -> None:
        self._exact: dict[str, list[HistoryRecord]] = {}
        # For each folder, this has the list of records beneath it, and then the same lists of the folders above it.
        self._beneath: dict[str, tuple[list[HistoryRecord], ...]] = dict.fromkeys(("", *ROOTS), ([],))
        for record in records:
            self.add(record)

    def add(self, record: HistoryRecord) -> None:
        """Add a record that is newer than all the others."""
        for path in record.paths:
            if (records := self._exact.get(path)) is None:
                self._exact[path] = [record]
            else:
                records.append(record)
                if len(records) > _LONGEST_LIST:
                    _shorten(records)
            folder = path.rpartition("/")[0]
            above = self._beneath.get(folder) or self._new_folder(folder)
            for records in above if path is record.paths[0] else _lacking(record, above):
                records.append(record)
                if len(records) > _LONGEST_LIST:
                    _shorten(records)

    def remove(self, record: HistoryRecord) -> None:
        """Remove the oldest record."""
        for path in record.paths:
            if (records := self._exact[path])[-1] is record:
                del self._exact[path]
            elif records[0] is record:
                del records[0]
            folder = path.rpartition("/")[0]
            for records in self._beneath.get(folder, ()):
                if records and records[0] is record:
                    del records[0]
                    if not records and len(self._beneath[folder]) > 1:
                        del self._beneath[folder]
                        folder = folder.rpartition("/")[0]

    def overlapping(self, path: str, since: int, asker: OwnerKey) -> Iterator[HistoryRecord]:
        """Yield the records that make this stamp stale for the asker, some perhaps twice.

        If there are many, it yields at least the newest ten.
        """
        on_or_above = map(self._exact.get, (path, *ancestors(path)))
        for records in filter(None, (*self._beneath.get(path, ())[:1], *on_or_above)):
            for record in reversed(records):
                if record.stamp <= since:
                    break
                if record.spares != asker:
                    yield record

    def _new_folder(self, folder: str) -> tuple[list[HistoryRecord], ...]:
        new = [folder]
        while (lists := self._beneath.get(upper := new[-1].rpartition("/")[0])) is None:
            new.append(upper)
        for path in reversed(new):
            lists = self._beneath[path] = ([], *lists)
        return lists


def _lacking(newest: HistoryRecord, lists: Iterable[list[HistoryRecord]]) -> list[list[HistoryRecord]]:
    return [records for records in lists if not records or records[-1] is not newest]


def _shorten(records: list[HistoryRecord]) -> None:
    """Keep what any asker could be shown: the newest `MOST_LISTED` that don't spare it, so at most twice that many."""
    if len({None if record.scoped else record.owner for record in records}) == 1:
        del records[:-MOST_LISTED]
        return
    kept: list[HistoryRecord] = []
    counts: dict[OwnerKey | None, int] = {}
    most = 0
    for record in reversed(records):
        if (count := counts.get(record.spares, 0) + 1) <= MOST_LISTED:
            counts[record.spares], most = count, max(most, count)
            kept.append(record)
            if len(kept) - most == MOST_LISTED:
                break
    records[:] = reversed(kept)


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

    def read(self) -> list[HistoryRecord]:
        return json.decode(self.records, type=list[HistoryRecord])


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
        self.records: deque[HistoryRecord] = deque()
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

    def new_record(self, now: float, c: Claim, kind: HistoryKind) -> HistoryRecord:
        stamp = self.records[-1].stamp + 1 if self.records else self.floor + 1
        stamp = stamp if stamp > self.least_stamp else self.least_stamp
        # fmt: off
        return HistoryRecord(stamp, kind, now, c.owner, c.paths, c.reads, c.note, c.ttl, c.key, c.scoped, c.token,
                             c.acquired_at, c.expires_at, c.links, c.leads_to, c.within)
        # fmt: on

    def new_records(self, now: float, claims: Iterable[Claim], kind: HistoryKind) -> list[HistoryRecord]:
        records = (self.new_record(now, claim, kind) for claim in claims)
        return [replace(record, stamp=record.stamp + number) for number, record in enumerate(records)]

    def settle(self, added: Iterable[HistoryRecord]) -> None:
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

    def entries(
        self, picks: Callable[[HistoryRecord], bool], since: int | None, limit: int
    ) -> tuple[HistoryEntry, ...]:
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


# Checking a stamp


_ADVICE = "Take a new stamp, and then read it again."


def staleness(history: History | None, now: float, wanted: Claim) -> Stale | None:
    """Return why the request's stamp is stale, or `None`.

    Only locks that have ended count. Another's live lock is a conflict, which is checked first.
    """
    if (since := wanted.stamp) is None:
        return None
    assert history is not None
    if since < history.complete_since or not history.knows(since):
        return _forgotten(history, wanted, since) if wanted.size else None
    found: dict[int, HistoryRecord] = {}
    stale: dict[str, None] = {}
    for path in wanted.paths + wanted.reads:
        for record in history.index.overlapping(path, since, wanted.owner):
            found[record.stamp], stale[path] = record, None
    if not found:
        return None
    records = [found[stamp] for stamp in sorted(found, reverse=True)[:MOST_LISTED]]
    cause = f"{_last_write(records, wanted, list(stale), now)}, after {printable(wanted.agent)} read it"
    message = f"{_refused(wanted)}: {cause}. {_ADVICE}"
    if not set(wanted.stamped_in).isdisjoint(record.token for record in found.values()):
        message += (
            " That stamp was taken inside a write block, whose end has spent it. Take the next one outside, or in a "
            "block that has the path only in read=."
        )
    return Stale(wanted.agent, tuple(stale), tuple(record.to_entry() for record in records), False, message)


def _forgotten(history: History, wanted: Claim, since: int) -> Stale:
    age = f"before the last {history.size:,} writes or from another history"
    if history.floor <= since < history.complete_since:
        age = "before its table was restored or moved, or the machine or server that has it was restarted"
    cause = f"the guard can't tell what was written since that stamp, which is from {age}"
    message = f"{_refused(wanted)}: {cause}. {_ADVICE}"
    return Stale(wanted.agent, wanted.targets + wanted.reads, (), True, message)


def _refused(wanted: Claim) -> str:
    intent = f"write {listing(wanted.targets)}" if wanted.targets else f"rely on {listing(wanted.reads)}"
    return f"{printable(wanted.agent)} can't {intent}"


def _last_write(records: list[HistoryRecord], wanted: Claim, stale: list[str], now: float) -> str:
    """Describe the newest record. If that is a lock with a write under it, describe the write, with the lock's note."""
    newest = records[0]
    under_it = (r for r in records if r.kind == "written" and r.owner == newest.owner and r.token >= newest.token)
    told = next(under_it, newest)
    agent, connection = split_owner(told.owner)
    who = printable(agent)
    if told.owner == wanted.owner:
        who += " itself, in a block of its own,"
    elif agent == wanted.agent:
        who = owner_name(agent, connection)
    where = next(path for path in told.paths if any(overlap(path, asked) for asked in stale))
    ago = f"{duration(now - told.ended_at)} ago"
    action = f"wrote {printable(where)} {ago}" if told.kind == "written" else f"held {printable(where)} until {ago}"
    return f"{who} {action}" + (f" ({quoted(newest.note)})" if newest.note else "")
