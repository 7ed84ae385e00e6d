"""Which entries of a table's history tell a person something."""

from collections.abc import Iterable, Sequence

from .. import HistoryEntry, Lock
from .._values.snapshot import Filter
from .leases import is_of_a_call


def worth_listing(entries: Sequence[HistoryEntry], live: Iterable[Lock], only: Filter) -> list[HistoryEntry]:
    """Leave out the releases that would mislead. The entries are oldest first, and they and `live` are filtered.

    A tool call's lock says nothing, since a call that has written has an entry of its own for that. And a lock wasn't
    given up if its owner had taken its paths again by then, as `lock a b` does, or `lock` with another note.
    """
    released = {path for entry in entries if _is_a_plain_release(entry) for path in entry.lock.paths}
    successors: dict[tuple[str, int | None, str], Lock] = {}  # These outlasted the entry that is being judged.

    def add(lock: Lock) -> None:
        if not (lock.scoped or is_of_a_call(lock)):
            successors.update(((lock.agent, lock.connection, path), lock) for path in lock.paths)

    def is_handed_on(entry: HistoryEntry) -> bool:
        lock = entry.lock
        later = [successors.get((lock.agent, lock.connection, path)) for path in filter(only.is_near, lock.paths)]
        return all(other is not None and other.token > lock.token and other.acquired_at < entry.at for other in later)

    for lock in live:
        if not released.isdisjoint(lock.paths):
            add(lock)
    listed = []
    for entry in reversed(entries):
        if not (_is_a_plain_release(entry) and (is_of_a_call(entry.lock) or is_handed_on(entry))):
            listed.append(entry)
        add(entry.lock)
    return listed[::-1]


def _is_a_plain_release(entry: HistoryEntry) -> bool:
    return entry.kind == "released" and not entry.lock.scoped
