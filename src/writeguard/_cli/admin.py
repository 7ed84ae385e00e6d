"""The administrator's commands, `revoke` and `inspect`. They work on a table of any style, and create none."""

import socket
from argparse import Namespace

from .. import WriteGuard
from .._project.agents import required_agent
from .._values.style_names import style_or_stand_in
from .._values.text import listing, needs_extra
from ..state import SharedTable, read_state
from .output import say
from .sources import existing_table, shown


def revoke(options: Namespace) -> int:
    if (options.token is None) == (options.agent is None):
        raise ValueError("revoke takes either a TOKEN or --agent NAME.")
    agent = None if options.agent is None else required_agent(options.agent)
    with _join(existing_table(options)) as guard:
        if agent is None:
            ended = [guard.revoke(options.token)]
            if ended == [None]:
                raise ValueError(f"There is no lock #{options.token}. It may have ended; see 'writeguard show'.")
        else:
            theirs = guard.snapshot(agent=agent)
            # The sweep ends its waits and connections, and whatever those were handed meanwhile.
            ended = [*map(guard.revoke, theirs.locks + theirs.pins), *guard.release_agent(agent)]
    lines = [f"Revoked #{lock.token} of {lock.agent}: {listing(lock.paths + lock.reads)}" for lock in ended if lock]
    say(*lines or [f"{agent} holds nothing."])
    return 0


def inspect(options: Namespace) -> int:
    try:
        import uvicorn
    except ImportError as error:
        raise ValueError(needs_extra("inspect", "server")) from error
    from ..inspector import Inspector

    if not 0 <= options.port < 65536:
        raise ValueError("--port must be from 0 to 65535.")
    table = existing_table(options)
    # Asking for any history shows the table's own, however long that is.
    with socket.create_server(("127.0.0.1", options.port)) as listener, _join(table, history=1) as guard:
        say(f"The inspector for {shown(table)} is at http://127.0.0.1:{listener.getsockname()[1]}/")
        print(end="", flush=True)
        config = uvicorn.Config(Inspector(guard), log_level="warning", proxy_headers=False)
        uvicorn.Server(config).run([listener])
    return 0


def _join(table: str, history: int = 0) -> WriteGuard:
    style = style_or_stand_in(read_state(table).style)
    return WriteGuard(style=style, state=SharedTable(table, on_corrupt="raise"), history=history)
