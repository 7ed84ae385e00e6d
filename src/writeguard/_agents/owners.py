"""Which owner a command acts as."""

import json
import os
import re

from .._git import TABLE_VARIABLE
from .coding_agents import coding_agent, coding_agents
from .sessions import Session, SessionFolder, ancestors, key_of, sandbox_of, sessions

AGENT_VARIABLE = "WRITEGUARD_AGENT"
# `run` sets this for its command. It has the agent and the runs around it, outermost first, as a JSON array.
WITHIN_VARIABLE = "WRITEGUARD_WITHIN"

_UNEXPANDED = r"\$\{.*}|\$[A-Za-z_]\w*|%\w+%|\{env:.*}"


def explicit_agent(option: str | None) -> str | None:
    """Return the name that `--agent` or the environment gives, without white space that a settings file has left."""
    if option is not None and not re.fullmatch(_UNEXPANDED, option.strip()):
        return _checked(option.strip(), "--agent")
    name = os.environ.get(AGENT_VARIABLE, "").strip()
    return _checked(name, AGENT_VARIABLE) if name and not re.fullmatch(_UNEXPANDED, name) else None


def acting_agent(option: str | None, table: str | None, codex_session: str | None = None) -> str | None:
    """Return the name that was given, or else that of the coding agent which started this process.

    A name doesn't count as given if that agent has only inherited it from another agent.
    """
    explicit = explicit_agent(option)
    if option is not None and explicit == option.strip():
        return explicit
    session = session_around() if codex_session is None else _session_with_id("codex", codex_session)
    if session is None or explicit not in (None, session.explicit):
        return explicit
    if session.names_a_table and table is None and not os.environ.get(TABLE_VARIABLE):
        raise ValueError(
            f"The hooks of {session.name} were given a table, and this command wasn't, so it would use a second one. "
            f"Pass {TABLE_VARIABLE} on to it, or run 'writeguard init {session.kind}' again."
        )
    return session.name


def required_agent(option: str | None, table: str | None) -> str:
    if (agent := acting_agent(option, table)) is None:
        raise ValueError(f"Say who you are, with --agent NAME or {AGENT_VARIABLE}.")
    return agent


def name_for(key: str, explicit: str | None) -> str:
    """Choose a new session's name. An agent that another has started inherits that one's, and mustn't use it."""
    lineage = list(ancestors()) if explicit else []
    is_inherited = any(s.key != key and s.explicit == explicit and s.process in lineage for s in sessions() if explicit)
    return key if explicit is None or is_inherited else explicit


def session_around() -> Session | None:
    kinds = [kind for kind in coding_agents() if os.environ.get(kind.variable)]
    ids = {kind.name: os.environ.get(kind.session_variable or "") for kind in kinds}
    recorded = {session.process: session for session in (sessions() if kinds else ()) if session.kind in ids}
    if (nearest := next(filter(None, map(recorded.get, ancestors() if recorded else ())), None)) is not None:
        is_shared = coding_agent(nearest.kind).is_known_by_session
        return _session_with_id(nearest.kind, ids[nearest.kind] or "") if is_shared else nearest
    # The ancestors tell nothing in a sandbox, which hides them, or in a daemon, which has left them.
    for kind in ids:
        if (sandbox := sandbox_of(kind)) and (session := SessionFolder(key_of(kind, sandbox)).session()) is not None:
            return session
    return next((_session_with_id(kind, id) for kind, id in ids.items() if id), None)


def _session_with_id(kind: str, id: str) -> Session:
    if coding_agent(kind).is_known_by_session:
        key = key_of(kind, id)
        return SessionFolder(key).session() or Session(key, kind, key, None, id, None)
    same = (session for session in sessions() if (session.kind, session.id) == (kind, id))
    return next(same, Session("", kind, id, None, id, None))  # A plain `hook` names an agent by its session's id.


def _checked(name: str, source: str) -> str:
    from .._values import arguments

    return arguments.name(name, source)


def around() -> list[str]:
    """Return the agent and the runs that this command was started within. Waiting for one of them would never end."""
    try:
        names = json.loads(os.environ.get(WITHIN_VARIABLE) or "[]")
    except (ValueError, RecursionError):
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"{WITHIN_VARIABLE} is for 'writeguard run' to set. Unset it.")
    return names


def own_names(agent: str | None) -> set[str]:
    """Return the owners whose locks don't stop this agent's writes. Under `run`, those include the runs around it."""
    names = around()
    return set() if agent is None else {*names} if names[-1:] == [agent] else {agent}
