"""The commands `revoke`, `log` and `inspect`. They take a table of any style, and create none."""

import socket
import time
from argparse import Namespace

import msgspec

from .. import FilePaths, HistoryEntry, WriteGuard
from .._agents.typed_paths import Typed
from .._internal import find_root, stated_table
from .._values import arguments
from .._values.arguments import MAX_HISTORY
from .._values.file_paths import LiteralName
from .._values.snapshot import Filter
from .._values.style_names import style_or_stand_in
from .._values.text import duration, in_ascii, listing, needs_extra, quoted
from ..state import SharedTable, read_state
from ..state._reader import read_with_history
from .names import project_for
from .output import say, warn
from .sources import existing_table, shown, table_and_why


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
    """It doesn't join the table, since a member that asks for a history starts one for all."""
    snapshot, history = read_with_history(table := existing_table(options))
    if history is None:
        raise ValueError(f"{shown(table)} keeps no history. For one, make a guard on it with history=10_000.")
    style, paths = style_or_stand_in(snapshot.style), [] if options.path is None else [options.path]
    if paths and isinstance(style, FilePaths):
        names = Typed(warn).names(paths)
        paths = list(map(LiteralName, map(project_for(options, names).disk_style.normalize, names)))
    agent = None if options.agent is None else arguments.name(options.agent, "--agent")
    only = Filter(tuple(map(style.normalize, paths)), agent, children=agent is not None)
    entries = history.entries(only.picks, None, MAX_HISTORY)
    say(*([in_ascii(msgspec.json.encode(entries))] if options.json else map(_line, entries)))
    return 0


def _line(entry: HistoryEntry) -> str:
    lock, at = entry.lock, time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.at))
    paths, note = listing(lock.paths), f" ({quoted(lock.note)})" if lock.note else ""
    if entry.kind == "written":
        return f"{at}  {lock.agent} wrote {paths}{note}"
    return f"{at}  {lock.agent} held {paths} for {duration(entry.at - lock.acquired_at)}{note}; {entry.kind}"


def inspect(options: Namespace) -> int:
    try:
        import uvicorn
    except ImportError as error:
        raise ValueError(needs_extra("inspect", "server")) from error
    from ..inspector import Inspector
    from ..inspector._sources import TableSource

    if not 0 <= options.port < 65536:
        raise ValueError("--port must be from 0 to 65535.")
    (table, _), root = table_and_why(options), find_root(options.root)
    is_the_roots = root is not None and stated_table(options.table) is None
    source = TableSource(table, root, ["--root", str(root)] if is_the_roots else ["--table", shown(table)])
    source.whole()  # so that a table that can't be read is an error here, and not only on the page
    with socket.create_server(("127.0.0.1", options.port)) as listener:
        say(f"The inspector for {shown(table)} is at http://127.0.0.1:{listener.getsockname()[1]}/")
        print(end="", flush=True)
        config = uvicorn.Config(Inspector._of(source), log_level="warning", proxy_headers=False)
        uvicorn.Server(config).run([listener])
    return 0


def _join(table: str) -> WriteGuard:
    return WriteGuard(style=style_or_stand_in(read_state(table).style), state=SharedTable(table))
