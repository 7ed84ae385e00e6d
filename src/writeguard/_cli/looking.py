"""The commands that only read: `show`, `why`, `watch`, `where` and `log`."""

import math
import os
import shutil
import sys
import time
from argparse import Namespace
from typing import NoReturn

import msgspec

from .. import FilePaths, HistoryEntry, Snapshot, StateError
from .._agents.leases import explained, free, worth_listing
from .._agents.typed_paths import Typed
from .._internal import TableCopy, is_in, why_not
from .._values import arguments
from .._values.arguments import MAX_HISTORY
from .._values.file_paths import LiteralName
from .._values.snapshot import Filter, without_idle_members
from .._values.style_names import style_named
from .._values.styles import PathArgument, PathStyle
from .._values.text import duration, in_ascii, listing, quoted
from ..state import resolve_state_path
from .locating import Chosen, choose, existing_table, load, project_for, shown, table_and_why
from .output import say, warn

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_WHY_CHOSEN = {
    "environment": "WRITEGUARD_STATE is set",
    "system": "WRITEGUARD_STATE isn't set, and the system's state file exists",
    "user": "WRITEGUARD_STATE isn't set, and the system has no state file",
}


def show(options: Namespace) -> int:
    source = choose(options)
    snapshot = load(source.location)
    paths = () if options.path is None else arguments.places(*_understand(options, source, snapshot)).paths
    only = Filter(paths, options.agent, children=options.agent is not None)
    if options.html:
        from ..inspector._page import saved_page

        print(saved_page(snapshot, only))
    elif options.json:
        print(only.narrow(snapshot).to_json())
    else:
        print(without_idle_members(only.narrow(snapshot)) if only else snapshot)
    return 0


def why(options: Namespace) -> int:
    source = choose(options)
    snapshot = load(source.location)
    style, names = _understand(options, source, snapshot)
    places = arguments.places(style, (), names) if options.read else arguments.places(style, names)
    agent = None if options.agent is None else arguments.name(options.agent, "--agent")
    if (denied := why_not(snapshot, style, agent, places)) is not None:
        say(str(denied) if source.project is None else explained(denied, source.project.root))
        return 1
    say(f"{free(places.paths + places.reads, options.agent)} to {'read' if options.read else 'write'}.")
    return 0


def watch(options: Namespace) -> NoReturn:
    if options.source == "-":
        raise ValueError("watch follows a file, and can't follow standard input. Use show.")
    redraws = sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
    source, last = choose(options), None
    while True:
        started = time.monotonic()
        snapshot = load(source.location)
        contents = snapshot.locks, snapshot.pins, snapshot.waiters, snapshot.members
        if redraws:
            print(_CLEAR_SCREEN + _one_screen(_frame(snapshot)), flush=True)
        elif contents != last:
            print(_frame(snapshot), end="\n\n", flush=True)
        last = contents
        # A large file takes a while to read, and watching shouldn't take a whole core.
        time.sleep(max(0.5, 3 * (time.monotonic() - started)))


def where(options: Namespace) -> int:
    try:
        path, source = resolve_state_path()
        say(str(path), f"{source}: {_WHY_CHOSEN[source]}")
    except StateError as error:
        say("no state file", f"none: {error}")
    try:
        table, reason = table_and_why(options)
        say(f"table: {shown(table)} ({reason})")
    except StateError as error:
        say(f"table: none. {error}")
    return 0


def _understand(options: Namespace, source: Chosen, snapshot: Snapshot) -> tuple[PathStyle, tuple[PathArgument, ...]]:
    """Return the style to spell paths in, and what the typed path stands for."""
    style, text = style_named(snapshot.style), options.path
    if not isinstance(style, FilePaths):
        return style, (text,)
    if source.project is not None:
        names = Typed(warn).names([text])
        project = project_for(options, names)  # The path may lie in another work tree of the same repository.
        return style._at((project if project.table == source.project.table else source.project).root), tuple(names)
    here = LiteralName(os.path.join(os.getcwd(), text))
    means_here = text and os.path.lexists(here) and not os.path.lexists(os.path.join(style._root, text))
    return style, (here if means_here and is_in(style, here) else text,)


def _frame(snapshot: Snapshot) -> str:
    return f"{time.strftime('%H:%M:%S')}  {snapshot}"


def _one_screen(text: str) -> str:
    lines = text.split("\n")
    room = max(1, shutil.get_terminal_size().lines - 2)
    return text if len(lines) <= room + 1 else "\n".join([*lines[:room], f"... {len(lines) - room:,} more lines"])


def log(options: Namespace) -> int:
    """Print the history. This doesn't join the table, since a member that asks for a history starts one for all."""
    copy = TableCopy.read(table := existing_table(options))
    paths = [] if options.path is None else [options.path]
    if paths and isinstance(copy.style, FilePaths):
        names = Typed(warn).names(paths)
        paths = list(map(LiteralName, map(project_for(options, names).disk_style.normalize, names)))
    agent = None if options.agent is None else arguments.name(options.agent, "--agent")
    only = Filter(tuple(map(copy.style.normalize, paths)), agent, children=agent is not None)
    try:
        everything = copy.history(None, agent=None, children=False, limit=MAX_HISTORY)
    except ValueError:
        raise ValueError(f"{shown(table)} keeps no history. For one, make a guard on it with history=10_000.") from None
    entries = worth_listing([entry for entry in everything if only.picks(entry.lock)], copy.snapshot().locks, only)
    say(*([in_ascii(msgspec.json.encode(entries))] if options.json else map(_line, entries)))
    return 0


def _line(entry: HistoryEntry) -> str:
    lock, is_known = entry.lock, not math.isnan(entry.at)
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.at)) if is_known else "at an unknown time "
    paths, note = listing(lock.paths), f" ({quoted(lock.note)})" if lock.note else ""
    if entry.kind == "written":
        return f"{at}  {lock.agent} wrote {paths}{note}"
    span = duration(entry.at - lock.acquired_at) if is_known else ""
    # A holder's death is noticed only when someone calls, so a swept lock may have been idle for long.
    lasted = f"for at most {span}" if entry.kind == "swept" else f"for {span}"
    return f"{at}  {lock.agent} held {paths} {lasted if is_known else 'until its process died'}{note}; {entry.kind}"
