"""The commands that take and end locks: `lock`, `unlock`, `renew`, `check`, `revoke` and `mcp`."""

import time
from argparse import Namespace

import msgspec

from .. import LockConflict, WriteGuard
from .._agents import leases
from .._agents.git_queries import Repository, lockable
from .._agents.leases import Leases, explained
from .._agents.owners import acting_agent, required_agent
from .._agents.typed_paths import Typed
from .._internal import Project
from .._values import arguments
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.style_names import style_or_stand_in
from .._values.text import in_ascii, listing
from ..state import SharedTable, read_state
from .locating import existing_table, project_for, wanted
from .output import say, warn

_LEASE = 1800.0  # This is in seconds.


def lock(options: Namespace) -> int:
    agent = required_agent(options.agent, options.table)
    project, paths, reads = wanted(options)
    with project.guard() as guard:
        try:
            mine, ttl = Leases(guard, project.style, agent), options.ttl or _LEASE
            locks = mine.lock(paths, reads, ttl, options.note, options.wait, is_ttl_explicit=options.ttl is not None)
        except LockConflict as refusal:
            reason = str(refusal).replace(str(refusal.denied), explained(refusal.denied, project.root))
            say(_as_json({"granted": False, "reason": reason, "denied": refusal.denied}) if options.json else reason)
            return 1
        now = guard.now()
    say(*([_as_json({"granted": True, "locks": locks})] if options.json else (leases.held(x, now) for x in locks)))
    return 0


def unlock(options: Namespace) -> int:
    agent = required_agent(options.agent, options.table)
    project, names = _named(options)
    asked = places(project.style, tuple(names)).paths
    with project.guard() as guard:
        outcome = Leases(guard, project.style, agent).unlock(names)
    say(*leases.unlocked(agent, outcome, asked))
    return 1 if outcome.remaining else 0


def renew(options: Namespace) -> int:
    agent = required_agent(options.agent, options.table)
    with project_for(options).guard() as guard:
        locks, now = guard.renew_all(agent, options.ttl), guard.now()
    say(*[leases.held(lock, now) for lock in locks] or [f"{agent} holds nothing."])
    return 0


def check(options: Namespace) -> int:
    if options.staged == bool(options.paths):
        raise ValueError("check takes either paths or --staged.")
    agent = acting_agent(options.agent, options.table)
    project, names = _staged(options) if options.staged else _named(options)
    if not (paths := list(dict.fromkeys(map(project.style.normalize, names)))):
        say("Nothing is staged.")
        return 0
    with project.guard() as guard:
        denied = leases.wait_until_free(guard, agent, names, time.monotonic() + options.wait)
    say(f"{leases.free(paths, agent)}." if denied is None else explained(denied, project.root))
    return 0 if denied is None else 1


def _named(options: Namespace) -> tuple[Project, list[LiteralName]]:
    names = Typed(warn).names(options.paths)
    return project_for(options, names), names


def _staged(options: Namespace) -> tuple[Project, list[LiteralName]]:
    repository = Repository.being_committed_to()
    project = project_for(options, [repository.top])
    return project, [LiteralName(name) for name in map(lockable, repository.staged()) if project.has(name)]


def _as_json(answer: object) -> str:
    return in_ascii(msgspec.json.encode(answer))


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


def _join(table: str) -> WriteGuard:
    return WriteGuard(style=style_or_stand_in(read_state(table).style), state=SharedTable(table))


def mcp(options: Namespace) -> int:
    from .._agents.mcp_server import serve  # Loading its event loop would slow the other commands.

    acting_agent(options.agent, options.table)  # A bad name is refused at the start.
    serve(project_for(options), lambda session: acting_agent(options.agent, options.table, session))
    return 0
