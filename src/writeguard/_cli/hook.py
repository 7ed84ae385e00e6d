"""The command `hook`, which a coding agent calls before each write, with the tool call as JSON."""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path

import msgspec
from msgspec import Struct

from .. import LockConflict
from .._project import leases
from .._project.agents import AGENT_VARIABLE, own_names, stated_agent
from .._project.git import work_tree_around
from .._project.leases import Leases
from .._project.project import Project, stated_root, table_exists
from .._values import arguments
from .._values.file_paths import LiteralName
from .._values.styles import path_text
from .names import is_in, work_tree_of
from .output import warn

_MAX_BYTES = 100 << 20


class _ToolInput(Struct):
    file_path: str | None = None
    notebook_path: str | None = None
    path: str | None = None


class _Call(Struct):
    cwd: str | None = None
    tool_input: _ToolInput | None = None


def hook(options: Namespace) -> int:
    data = _read_input()
    try:
        # Not msgspec's parser. JavaScript writes half a surrogate pair as it is, and the file's text may have one.
        fields = json.loads(data.strip() or b"{}" if options.end else data)
        call = msgspec.convert(fields, _Call)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"Standard input isn't a tool call as one JSON object: {error}.") from error
    folder = os.path.abspath(call.cwd or os.curdir)
    if options.end:
        return _end(options, _agent(options, fields), Path(folder))
    tool = call.tool_input or _ToolInput()
    if not (given := tool.file_path or tool.notebook_path or tool.path):
        return 0
    name = LiteralName(path_text(os.path.join(folder, given)))
    if os.path.isdir(name) or (root := stated_root(options.root) or work_tree_of(name)) is None:
        return 0
    project = Project.at(root, options.table)
    return _lock(options, _agent(options, fields), project, name) if is_in(project.style, name) else 0


def _lock(options: Namespace, agent: str, project: Project, name: LiteralName) -> int:
    project.style.normalize(name)  # a bad name makes no table
    with project.guard() as guard:
        try:
            [lock] = Leases(guard, project.style, agent).lock([name], (), options.ttl, None)
        except LockConflict as refusal:
            # Within a run, what the runs around it hold can't be locked again, and needn't be.
            is_held_around = any(conflict.lock.agent in own_names(agent) for conflict in refusal.denied.conflicts)
            if is_held_around and leases.in_the_way(guard, agent, [name]) is None:
                return 0
            warn(f"{refusal} Work on other files meanwhile, and don't write this one in another way.")
            return 2
        warn(leases.held(lock, guard.now()))
    return 0


def _end(options: Namespace, agent: str, folder: Path) -> int:
    if (root := stated_root(options.root) or work_tree_around(folder.resolve())) is None:
        return 0
    project = Project.at(root, options.table)
    if table_exists(project.table):
        with project.guard() as guard:
            warn(*leases.unlocked(agent, leases.Unlocked(list(guard.release_agent(agent)), []), ()))
    return 0


def _agent(options: Namespace, fields: dict[str, object]) -> str:
    if (agent := stated_agent(options.agent)) is not None:
        return agent
    field = options.agent_field
    if type(name := fields.get(field)) not in (str, int):
        raise ValueError(f"The input has no name in its field '{field}'. Set {AGENT_VARIABLE}, or pass --agent-field.")
    return arguments.name(str(name).strip(), f"The input's '{field}'")


def _read_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        return b""
    is_too_large = os.fstat(sys.stdin.fileno()).st_size > _MAX_BYTES  # a pipe has no size to ask for
    if is_too_large or len(data := sys.stdin.buffer.read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise ValueError(f"The input is over {_MAX_BYTES >> 20} MB.")
    return data
