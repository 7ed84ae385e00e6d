"""A history's records, and an index that finds the newest of those on a path without reading the rest.

A check for staleness has to look only at what has ended, since a live lock would have been a conflict. The index has a
list of records for each path, and the check reads the newest end of the lists on its path, above it and beneath it.

A refusal names ten records, leaving out the asker's own plain locks. So a list is trimmed to what any asker could be
shown, and its length doesn't grow with the history.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from .._values.paths import ROOTS, ancestors
from .._values.structs import MOST_LISTED, HistoryEntry, HistoryKind
from .claim import Claim, OwnerKey

_LONGEST_LIST = 8 * MOST_LISTED


class Record(Struct, array_like=True, gc=False):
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

    def __init__(self, records: Iterable[Record]) -> None:
        self._exact: dict[str, list[Record]] = {}
        # For each folder, this has the list of records beneath it, and then the same lists of the folders above it.
        self._beneath: dict[str, tuple[list[Record], ...]] = dict.fromkeys(("", *ROOTS), ([],))
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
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

    def remove(self, record: Record) -> None:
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

    def overlapping(self, path: str, since: int, asker: OwnerKey) -> Iterator[Record]:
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

    def _new_folder(self, folder: str) -> tuple[list[Record], ...]:
        new = [folder]
        while (lists := self._beneath.get(upper := new[-1].rpartition("/")[0])) is None:
            new.append(upper)
        for path in reversed(new):
            lists = self._beneath[path] = ([], *lists)
        return lists


def _lacking(newest: Record, lists: Iterable[list[Record]]) -> list[list[Record]]:
    return [records for records in lists if not records or records[-1] is not newest]


def _shorten(records: list[Record]) -> None:
    """Keep what any asker could be shown: the newest `MOST_LISTED` that don't spare it, so at most twice that many."""
    if len({None if record.scoped else record.owner for record in records}) == 1:
        del records[:-MOST_LISTED]
        return
    kept: list[Record] = []
    counts: dict[OwnerKey | None, int] = {}
    most = 0
    for record in reversed(records):
        if (count := counts.get(record.spares, 0) + 1) <= MOST_LISTED:
            counts[record.spares], most = count, max(most, count)
            kept.append(record)
            if len(kept) - most == MOST_LISTED:
                break
    records[:] = reversed(kept)
