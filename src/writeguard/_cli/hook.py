"""The command `hook` without `--for`, which a coding agent calls before each write, with the tool call as JSON."""

import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import LockConflict
from .._agents import leases
from .._agents.call_locks import EDIT_ADVICE
from .._agents.coding_agents import NAMES, coding_agent, coding_agents
from .._agents.coding_agents.tools import NoFiles, locate
from .._agents.incoming import Options, decode, field, folder_in, read_input
from .._agents.leases import Leases, explained
from .._agents.owners import AGENT_VARIABLE, explicit_agent, own_names
from .._agents.sessions import sessions
from .._git import work_tree_around
from .._internal import Project, by_project, explicit_root, table_exists
from .._values import arguments
from .._values.file_paths import LiteralName
from .hook_for import answer
from .output import warn


def hook(options: Namespace) -> int:
    if options.user:
        raise ValueError("--user goes with --for.")
    data = read_input()
    fields = decode(data.strip() or b"{}" if options.end else data)
    if (kind := _also_hooked_for(fields)) is not None:
        return answer(kind, fields, Options(options.agent, options.root, options.table))
    if options.end:
        return _end(options, _agent(options, fields), Path(folder_in(fields)))
    files = [name for name in _files(fields) if not os.path.isdir(name)]
    groups = by_project(files, options.root, options.table) if files else []
    return _lock(_agent(options, fields), groups, options.ttl) if groups else 0


def _also_hooked_for(fields: dict[str, Any]) -> str | None:
    """Return the agent's kind if it has `hook --for` too. It would otherwise be two owners that block each other."""
    same = (
        session.kind
        for session in sessions()
        if session.kind in NAMES and session.id == (fields.get("session_id") or "")
    )
    return next((kind for kind in same if str(fields.get("hook_event_name")) in coding_agent(kind).events), None)


def _files(fields: dict[str, Any]) -> list[str]:
    given, folder = field(fields, "tool_input", dict) or {}, folder_in(fields)
    failure = None
    for kind in coding_agents():
        try:
            if (tool := kind.tools.get(str(fields.get("tool_name")))) and (effects := tool(given, folder)).is_an_edit:
                return list(effects.writes)
        except NoFiles as error:
            failure = failure or error
    for name in [field(given, name, str) for name in ("file_path", "notebook_path", "path")]:
        if name:
            return locate(name, folder)
    if failure is not None:
        raise failure
    return []


def _lock(agent: str, groups: list[tuple[Project, list[LiteralName]]], ttl: float) -> int:
    for project, names in groups:
        arguments.places(project.style, tuple(names))  # This refuses a bad name before any table is made.
    lines: list[str] = []
    with ExitStack() as guards, ExitStack() as undo:
        for project, names in groups:
            guard = guards.enter_context(project.guard())
            mine = Leases(guard, project.style, agent)
            try:
                locks = mine.lock_what_is_not_held_by(own_names(agent), names, ttl, None, undo)
            except LockConflict as refusal:
                warn(f"{explained(refusal.denied, project.root)} {EDIT_ADVICE}")
                return 2
            lines += (leases.held(lock, guard.now()) for lock in locks)
        undo.pop_all()
    warn(*lines)
    return 0


def _end(options: Namespace, agent: str, folder: Path) -> int:
    if (root := explicit_root(options.root) or work_tree_around(str(folder.resolve()))) is None:
        return 0
    project = Project.at(Path(root), options.table)
    if table_exists(project.table):
        with project.guard() as guard:
            warn(*leases.unlocked(agent, leases.Unlocked(list(guard.release_agent(agent)), []), ()))
    return 0


def _agent(options: Namespace, fields: dict[str, object]) -> str:
    if (agent := explicit_agent(options.agent)) is not None:
        return agent
    key = options.agent_field
    if type(name := fields.get(key)) not in (str, int):
        raise ValueError(f"The input has no name in its field '{key}'. Set {AGENT_VARIABLE}, or pass --agent-field.")
    return arguments.name(str(name).strip(), f"The input's '{key}'")
