"""A history's records, and an index that finds the newest of those on a path without reading the rest."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from .._values.paths import ROOTS
from .._values.structs import MOST_LISTED, HistoryEntry, HistoryKind
from .claim import Claim, OwnerKey, split_owner

_LONGEST_LIST = 8 * MOST_LISTED


class Record(Struct, array_like=True, gc=False):
    """The private form of a `HistoryEntry`. A shared table's checkpoint has these as they are."""

    stamp: int
    kind: HistoryKind
    at: float
    owner: OwnerKey
    paths: tuple[str, ...]  # with its `links`, as a claim has them
    reads: tuple[str, ...]
    note: str
    ttl: float | None
    key: str | None
    scoped: bool
    token: int
    acquired_at: float
    expires_at: float | None
    links: tuple[str, ...]

    @property
    def agent(self) -> str:
        return split_owner(self.owner)[0]

    @staticmethod
    def of(c: Claim, stamp: int, kind: HistoryKind, at: float) -> "Record":
        # fmt: off
        return Record(stamp, kind, at, c.owner, c.paths, c.reads, c.note, c.ttl, c.key, c.scoped,
                      c.token, c.acquired_at, c.expires_at, c.links)
        # fmt: on

    def to_entry(self) -> HistoryEntry:
        claim = Claim(self.owner, self.paths, self.reads, self.note, self.ttl, self.key, self.scoped, links=self.links)
        claim.token, claim.acquired_at, claim.expires_at = self.token, self.acquired_at, self.expires_at
        return HistoryEntry(self.stamp, self.kind, self.at, claim.to_lock())


class _Node(Struct, gc=False):
    path: str
    parent: "_Node | None"
    # Oldest first, and only those that a refusal could list:
    here: list[Record]  # on exactly this path
    within: list[Record]  # on it, or beneath it


class RecordIndex:
    """By the paths that they wrote. Records come newest last, and go oldest first."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.stamps: dict[int, None] = {}  # unlike a set, a dict stays small while its keys come and go
        self._nodes = dict.fromkeys(("", *ROOTS), _Node("", None, [], []))
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.stamps[record.stamp] = None
        for path in record.paths:
            home = self._nodes.get(path) or self._new_node(path)
            home.here.append(record)
            if len(home.here) > _LONGEST_LIST:
                home.here = _listable(home.here)
            node: _Node | None = home
            while node is not None and not ((within := node.within) and within[-1] is record):
                within.append(record)
                if len(within) > _LONGEST_LIST:
                    node.within = _listable(within)
                node = node.parent

    def remove(self, record: Record) -> None:
        del self.stamps[record.stamp]
        for path in record.paths:
            node = self._nodes.get(path)
            if node is not None and node.here and node.here[0] is record:
                del node.here[0]
            while node is not None:
                if (within := node.within) and within[0] is record:
                    del within[0]
                    if not within and node.parent is not None:
                        del self._nodes[node.path]
                node = node.parent

    def overlapping(self, path: str, since: int, but: OwnerKey) -> Iterator[Record]:
        """Other owners' records after this stamp. If there are many, it has at least the newest `MOST_LISTED`."""
        upper = path
        while upper not in self._nodes:
            upper = upper.rpartition("/")[0]
        node: _Node | None = self._nodes[upper]
        is_its_own = upper == path
        while node is not None:
            for record in reversed(node.within if is_its_own else node.here):
                if record.stamp <= since:
                    break
                if record.owner != but:
                    yield record
            node, is_its_own = node.parent, False

    def _new_node(self, path: str) -> _Node:
        nodes = self._nodes
        node = first = nodes[path] = _Node(path, None, [], [])
        while (path := path.rpartition("/")[0]) not in nodes:
            node.parent = nodes[path] = _Node(path, None, [], [])
            node = node.parent
        node.parent = nodes[path]
        return first


def _listable(records: list[Record]) -> list[Record]:
    """The newest `MOST_LISTED` of everyone but the asker, whoever that is. They are at most twice as many."""
    kept: list[Record] = []
    counts: dict[OwnerKey, int] = {}
    most = 0
    for record in reversed(records):
        if (count := counts.get(record.owner, 0) + 1) <= MOST_LISTED:
            counts[record.owner], most = count, max(most, count)
            kept.append(record)
            if len(kept) - most == MOST_LISTED:
                break
    return kept[::-1]
