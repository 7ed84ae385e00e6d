"""The commands `revoke` and `log`. They take a table of any style, and create none."""

import math
import time
from argparse import Namespace

import msgspec

from .. import FilePaths, HistoryEntry, WriteGuard
from .._agents.history import worth_listing
from .._agents.typed_paths import Typed
from .._internal import TableCopy
from .._values import arguments
from .._values.arguments import MAX_HISTORY
from .._values.file_paths import LiteralName
from .._values.snapshot import Filter
from .._values.style_names import style_or_stand_in
from .._values.text import duration, in_ascii, listing, quoted
from ..state import SharedTable, read_state
from .names import project_for
from .output import say, warn
from .sources import existing_table, shown


def revoke(options: Namespace) -> int:
    if (options.token is None) == (options.agent is None):
        raise ValueError("revoke takes either a TOKEN or --agent NAME.")
    agent = None if options.agent is None else arguments.name(options.agent.strip(), "--agent")
    with _join(existing_table(options)) as guard:
        if agent is None:
            ended = [guard.revoke(options.token)]
            if ended == [None]:
                raise ValueError(f"There is no lock #{options.token}. It may have ended; see 'writeguard show'.")
        else:
            theirs = guard.snapshot(agent=agent, children=True)
            # The sweep ends its waits and connections, and whatever those were handed meanwhile.
            ended = [*map(guard.revoke, theirs.locks + theirs.pins), *guard.release_agent(agent, children=True)]
    lines = [f"Revoked #{lock.token} of {lock.agent}: {listing(lock.paths + lock.reads)}" for lock in ended if lock]
    say(*lines or [f"{agent} holds nothing."])
    return 0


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


def _join(table: str) -> WriteGuard:
    return WriteGuard(style=style_or_stand_in(read_state(table).style), state=SharedTable(table))
