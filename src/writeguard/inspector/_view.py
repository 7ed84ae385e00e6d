"""What one page shows: the part of a table that its filters pick."""

import re
from typing import NamedTuple

from .. import HistoryEntry, Lock, Snapshot, Waiter
from .._engine.obstacles import ObstacleFinder
from .._platform import clocks
from .._values.snapshot import Filter, narrowed
from ._sources import Source, Whole


class Query(NamedTuple):
    path: str | None = None
    agent: str | None = None
    find: str | None = None  # a token, or some of a note, a name or a path

    def finds(self, user: Lock | Waiter) -> bool:
        words = (self.find or "").strip().casefold()
        if isinstance(user, Lock) and re.fullmatch(r"#?\d+", words) and str(user.token).endswith(words.lstrip("#")):
            return True
        return any(words in text.casefold() for text in (user.note, user.agent, *user.paths, *user.reads))


class View(NamedTuple):
    picked: Snapshot
    only: Filter
    find: str
    finder: ObstacleFinder  # of the whole table, since those whom a waiter waits for may lie outside the filter
    ended: tuple[HistoryEntry, ...] = ()
    age: float = 0.0  # of its oldest part, in seconds

    @property
    def is_filtered(self) -> bool:
        return bool(self.only or self.find)

    @property
    def is_empty(self) -> bool:
        return not (self.picked.locks or self.picked.pins or self.picked.waiters)


def view_of(source: Source, query: Query) -> View:
    """Spaces around a name count only if something has just that name."""
    trimmed = Query(*((text and text.strip()) or None for text in query))
    try:
        if not (view := _exactly(source, query)).is_empty or trimmed == query:
            return view
    except ValueError:
        if trimmed == query:
            raise
    return _exactly(source, trimmed)


def _exactly(source: Source, query: Query) -> View:
    path, agent, find = query
    (picked, whole), only = _part_and_whole(source, path, agent), source.only(path, agent)
    if find:
        exact = [lock for lock in picked.locks + picked.pins if str(lock.token) == find.strip().lstrip("#")]
        picked = narrowed(picked, exact.__contains__ if exact else query.finds)
    ended = tuple(entry for entry in source.ended(path, agent) if not find or query.finds(entry.lock))
    if whole is None:
        return View(picked, only, find or "", ObstacleFinder(picked), ended)
    return View(picked, only, find or "", whole.finder, ended, clocks.monotonic() - whole.taken_at)


def _part_and_whole(source: Source, path: str | None, agent: str | None) -> tuple[Snapshot, Whole | None]:
    """A part needs the whole only for its waiters, since those whom they wait for may lie outside it."""
    if not (path or agent):
        copy = source.whole()
        return copy.snapshot, copy
    part, whole = source.part(path, agent)
    if whole is not None or not part.waiters:
        return part, whole
    whole = source.whole()
    if all(map(whole.finder.knows, part.waiters)):
        return part, whole
    whole = source.whole(anew=True)
    return source.only(path, agent).narrow(whole.snapshot), whole
