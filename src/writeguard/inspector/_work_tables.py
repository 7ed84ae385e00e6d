"""The tables that say who wrote what: undone work, uncommitted files, and the history."""

import math
from collections.abc import Sequence
from typing import TypeVar

from .. import HistoryEntry
from .._agents.saved.overview import Overview
from .._agents.saved.record import File, FileChange, Loss
from .._git import own_folder
from .._platform.processes import command_line
from .._values.snapshot import Filter
from .._values.text import duration
from ._markup import Cells, TableRow, command, dim, table, text
from ._source import Table
from ._view import MOST_ENTRIES, View

T = TypeVar("T")

_MOST_ENDED = 20
_MOST_FOUND = 300
_MOST_FILES = 100
_MOST_AUTHORS = 5


def undone_work(view: View, shown: Table, cells: Cells) -> str:
    if view.problem:
        return f'<p class="problem" role="alert">The uncommitted work can&#39;t be shown: {text(view.problem)}</p>'
    if (overview := view.overview) is None:
        return ""
    options = [] if shown.is_found_by_root else ["--table", shown.location or ""]
    options += [] if own_folder(overview.checkout.root) else ["--root", overview.checkout.root]

    def row(path: str, losses: list[Loss]) -> TableRow:
        changes = [change for loss in losses for change in loss.changes]
        names = dict.fromkeys(author.name for loss in losses for author in loss.by)
        by = " or ".join(map(cells.name, names)) or "the user"
        # The full name works from any folder, and can't be taken for an option.
        line = command_line(["writeguard", "restore", overview.checkout.name_of(path), *options])
        whose = ", ".join(dict.fromkeys(_who(change, cells) for change in changes))
        return path, cells.path(path), whose, by, _when(losses[-1].at, bool(names), overview, cells), command(line)

    newest, cut = _first(sorted(overview.losses.items(), key=lambda item: -item[1][-1].at), _MOST_FILES)
    columns = "Path", "Work by", "Undone by", "When", "To bring it back"
    return table("undone", "Work that was undone", columns, (row(*item) for item in newest), cut)


def uncommitted_files(view: View, cells: Cells) -> str:
    if (overview := view.overview) is None:
        return ""

    def row(path: str, file: File) -> TableRow:
        last_by_author = {change.who(): change for change in file.changes}
        changes = sorted(last_by_author.values(), key=lambda change: -change.at)
        lines = [
            f"<div>{_who(change, cells)} {_when(change.at, bool(change.authors), overview, cells)}</div>"
            for change in changes[:_MOST_AUTHORS]
        ]
        lines += [dim(f"and {len(changes) - _MOST_AUTHORS:,} more")] if changes[_MOST_AUTHORS:] else []
        return path, cells.path(path), _state_of(file), "".join(lines) or dim("nobody, as after a merge")

    by_age = sorted(overview.files.items(), key=lambda item: -max((change.at for change in item[1].changes), default=0))
    newest, cut = _first(by_age, _MOST_FILES)
    return table("uncommitted", "Uncommitted files", ("Path", "Is", "Changed by"), (row(*item) for item in newest), cut)


def history(view: View, cells: Cells) -> str:
    most = _MOST_FOUND if view.find else _MOST_ENDED
    written, cut_writes = _first([entry for entry in reversed(view.ended) if entry.kind == "written"], most)
    held, cut_locks = _first([entry for entry in reversed(view.ended) if entry.kind != "written"], most)
    writes = (_write_row(entry, view.only, cells) for entry in written)
    locks = (_lock_row(entry, view.only, cells) for entry in held)
    about = "Each of these had a lock, which doesn't show that it wrote."
    unread = f"Only the last {MOST_ENTRIES:,} entries of the history are counted here. Find searches all of them."
    return (
        table("written", "Written lately", ("Path", "Agent", "When"), writes, cut_writes)
        + table(
            "ended",
            "Held lately",
            ("Path", "Agent", "How", "When", "Lasted", "Note", "Token"),
            locks,
            f"{about} {cut_locks}",
        )
        + (f'<p class="dim" id="unread">{unread}</p>' if view.has_earlier else "")
    )


def _first(items: Sequence[T], most: int) -> tuple[Sequence[T], str]:
    """Return the first few, and a sentence that says so if there are more."""
    cut = f"Showing the newest {most:,} of {len(items):,}. Filter to see the rest." if len(items) > most else ""
    return items[:most], cut


def _who(change: FileChange, cells: Cells) -> str:
    if not change.authors:
        return change.who()
    names = " or ".join(map(cells.name, dict.fromkeys(author.name for author in change.authors)))
    return f"{dim('probably')} {names}" if change.basis == "guess" else names


def _when(at: float, is_during_a_call: bool, overview: Overview, cells: Cells) -> str:
    """Show when a hook found a change. If no call was running, that may be long after it was made."""
    if at > overview.known_until:
        return dim("since the last tool call")
    return cells.ago(cells.on_the_tables_clock(at)) + ("" if is_during_a_call else dim(" or earlier"))


def _state_of(file: File) -> str:
    if file.content is None:
        return "deleted"
    if file.status is None:
        return "ignored"
    return "in conflict" if file.status.letters == "UU" else "new" if file.status.head is None else "modified"


def _paths_of(entry: HistoryEntry, only: Filter, cells: Cells) -> str:
    """Show an entry's paths. Only a few fit, so those that the filter selects come first."""
    return cells.paths(sorted(entry.lock.paths + entry.lock.links, key=only.is_near, reverse=True))


def _write_row(entry: HistoryEntry, only: Filter, cells: Cells) -> TableRow:
    when = dim("unknown, since its process has died") if math.isnan(entry.at) else cells.ago(entry.at)
    return entry.lock.token, _paths_of(entry, only, cells), cells.agent(entry.lock), when


def _lock_row(entry: HistoryEntry, only: Filter, cells: Cells) -> TableRow:
    lock, how = entry.lock, "adopted" if entry.kind == "updated" else entry.kind
    if math.isnan(entry.at):
        when, lasted = dim("unknown, since its process has died"), dim("unknown")
    else:
        when, lasted = cells.ago(entry.at), duration(entry.at - lock.acquired_at)
        if entry.kind == "swept":  # A holder's death is noticed only when someone calls.
            when, lasted = f"{when} {dim('or earlier')}", f"{dim('at most')} {lasted}"
    badge, token = f'<span class="badge {entry.kind}">{how}</span>', cells.token(lock, is_live=False)
    key = lock.token, lock.connection  # The stamp of an entry that no member has recorded yet may still change.
    return key, _paths_of(entry, only, cells), cells.agent(lock), badge, when, lasted, cells.note(lock), token
