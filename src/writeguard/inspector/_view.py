"""What one page shows: the part of a table and of its checkout that the filters pick."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from .. import (
    FilePaths,
    HistoryEntry,
    InvalidPath,
    JsonPointers,
    Lock,
    PathStyle,
    SlashPaths,
    Snapshot,
    StateError,
    Waiter,
)
from .._agents.leases import worth_listing
from .._agents.saved.overview import Overview
from .._agents.saved.record import FileChange, Loss
from .._internal import Explainer
from .._platform import clocks
from .._values.arguments import MAX_HISTORY, MAX_NAME
from .._values.file_paths import LiteralName
from .._values.snapshot import Filter, narrowed
from .._values.text import excerpt
from ._source import Source, Table, Whole

MOST_ENTRIES = 1000  # This many of the history are read for a page, unless it is to find something.

_EXAMPLES: dict[type, str] = {SlashPaths: "/doc/title", JsonPointers: "/doc/title", FilePaths: "src/app.py"}


class Query(NamedTuple):
    path: str | None = None
    agent: str | None = None
    find: str | None = None  # This is a token, or a part of a note, a name or a path.

    def filter(self, style: PathStyle) -> Filter:
        """Raise `ValueError` in words for someone at a page. An agent stands for its runs and subagents too."""
        if self.agent is not None and len(self.agent) > MAX_NAME:
            raise ValueError(f"No agent has a name of more than {MAX_NAME} characters.")
        try:
            paths = () if self.path is None else [style.normalize(self.path)]
        except InvalidPath as error:
            if (example := _EXAMPLES.get(type(style))) is None:
                raise
            cause = error.reason.rpartition(". ")[0] or error.reason[:-1]  # Its last sentence is for a programmer.
            raise ValueError(f"{excerpt(error.path)} {cause}. Type a path such as {example}.") from error
        return Filter(paths, self.agent, children=self.agent is not None)


class Search:
    """What was typed into *Find*."""

    def __init__(self, typed: str | None) -> None:
        self._words = (typed or "").strip().casefold()
        self.digits = self._words.lstrip("#") if re.fullmatch(r"#?\d+", self._words) else None

    def finds(self, user: Lock | Waiter) -> bool:
        if self.digits and isinstance(user, Lock) and str(user.token).endswith(self.digits):
            return True
        return self._words in "\0".join((user.note, user.agent, *user.paths, *user.reads)).casefold()

    def finds_in(self, *texts: str) -> bool:
        return self._words in "\0".join(texts).casefold()


class View(NamedTuple):
    picked: Snapshot
    only: Filter
    find: str
    explainer: Explainer  # This knows the whole table, since a waiter may wait for what the filter leaves out.
    blocks: dict[int, Lock]  # So may a block lie inside one that it leaves out. The key is the token.
    ended: tuple[HistoryEntry, ...] = ()
    has_earlier: bool = False  # The history has entries for this filter that weren't read.
    overview: Overview | None = None
    problem: str = ""  # This says why there is no overview.
    age: float = 0.0  # The oldest part of the view is this many seconds old.

    @property
    def is_filtered(self) -> bool:
        return bool(self.only or self.find)

    @property
    def has_locks_or_waiters(self) -> bool:
        return bool(self.picked.locks or self.picked.pins or self.picked.waiters)

    @property
    def is_empty(self) -> bool:
        has_work = self.overview is not None and (self.overview.files or self.overview.losses)
        return not (self.has_locks_or_waiters or self.ended or has_work)


def blocks_around(picked: Snapshot, whole: Snapshot) -> dict[int, Lock]:
    everyone: tuple[Lock | Waiter, ...] = picked.locks + picked.pins + picked.waiters
    tokens = {token for user in everyone if user.within for token in user.within}
    return {lock.token: lock for lock in whole.locks + whole.pins if lock.token in tokens} if tokens else {}


def view_of(source: Source, table: Table, query: Query) -> View:
    """Apply the filters. Spaces around a name count only if something has just that name."""
    trimmed = Query(*((text and text.strip()) or None for text in query))
    if trimmed != query:
        with suppress(ValueError):
            if not (view := _exactly(source, table, query)).is_empty:
                return view
    return _exactly(source, table, trimmed)


def _exactly(source: Source, table: Table, query: Query) -> View:
    only, search = query.filter(table.guard.style), Search(query.find)
    part, whole = _part_and_whole(source, table, query.path, only)
    entries = source.history(table, query.path, only, MAX_HISTORY if query.find else MOST_ENTRIES + 1)
    has_earlier = not query.find and len(entries) > MOST_ENTRIES
    ended, picked = worth_listing(entries[1:] if has_earlier else entries, part.locks, only), part
    if query.find:
        picked = narrowed(part, search.finds)
        if exact := [lock for lock in picked.locks + picked.pins if str(lock.token) == search.digits]:
            picked = narrowed(picked, exact.__contains__)
        ended = [entry for entry in ended if search.finds(entry.lock)]
    blocks, age = blocks_around(picked, whole.snapshot), clocks.monotonic() - whole.read_at
    view = View(picked, only, query.find or "", whole.explainer, blocks, tuple(ended), has_earlier, age=age)
    try:
        overview = None if table.root is None else source.overview(table.root)
    except (OSError, StateError, ValueError) as error:  # The locks are worth seeing even so.
        return view._replace(problem=str(error))
    return view._replace(overview=overview and _narrowed(overview, search, only, table.guard.style))


def _part_and_whole(source: Source, table: Table, path: str | None, only: Filter) -> tuple[Snapshot, Whole]:
    """Return what the filter selects, and the whole table.

    Without waiters or inner blocks, the part will do for that.
    """
    if not only:
        return (whole := source.whole(table)).snapshot, whole
    part = table.guard.snapshot(path, agent=only.agent, children=only.children)
    inner = [lock.token for lock in part.locks + part.pins if lock.within]
    if not (part.waiters or inner):
        return part, Whole(part, Explainer(part), table.read_at or clocks.monotonic())
    whole = source.whole(table)
    newest = max((locks[-1].token for locks in (whole.snapshot.locks, whole.snapshot.pins) if locks), default=0)
    if all(map(whole.explainer.knows, part.waiters)) and max(inner, default=-math.inf) <= newest:
        return part, whole
    whole = source.whole(table, anew=True)
    return only.narrow(whole.snapshot), whole


def _narrowed(overview: Overview, search: Search, only: Filter, style: PathStyle) -> Overview:
    def is_near(path: str) -> bool:
        with suppress(InvalidPath):
            return not only.paths or only.is_near(style.normalize(LiteralName(overview.checkout.name_of(path))))
        return False

    def picks(path: str, changes: Iterable[FileChange], losses: Iterable[Loss] = ()) -> bool:
        authors = [author for change in changes for author in change.authors] + [a for x in losses for a in x.by]
        names = [author.name for author in authors]
        return (only.agent is None or any(map(only.names, names))) and search.finds_in(path, *names) and is_near(path)

    return overview._replace(
        files={path: file for path, file in overview.files.items() if picks(path, file.changes)},
        losses={p: xs for p, xs in overview.losses.items() if picks(p, (c for x in xs for c in x.changes), xs)},
    )
