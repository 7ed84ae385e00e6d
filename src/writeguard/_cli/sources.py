"""Which table or file a command looks at, and from there to a snapshot."""

import os
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .. import Snapshot, StateError
from .._checkout import TABLE_VARIABLE
from .._internal import Project, default_table, find_root, required, stated_table, table_exists
from ..state import StateLocation, read_state, resolve_state_path
from ..state._location import VARIABLE, as_checked
from ..state._sqlite.files import MAGIC as SQLITE_MAGIC
from ..state._url import as_url
from .output import warn

_MAX_GIB = 1  # A million locks take about a quarter of this.
_MAX_BYTES = _MAX_GIB << 30
_CHUNK = 1 << 20


class Source(NamedTuple):
    location: str
    project: Project | None = None  # This is set if the location is that project's table.


def choose(options: Namespace) -> Source:
    """Choose what to read. The order of these rules is public API."""
    if options.source is not None:
        if options.table is not None:
            raise ValueError("SOURCE and --table both say what to read. Pass one.")
        project = _project_if_any(options)
        is_its_table = project is not None and (options.root or _is_same(options.source, project.table))
        return Source(options.source, project if is_its_table else None)
    if options.root is not None or options.table is not None:
        return _table(options)
    state, project = _state_file(), _project_if_any(options)
    if state is not None and (state.source == "environment" or (state.path.exists() and not stated_table(None))):
        if project is not None and table_exists(project.table):
            warn(f"This is the state file {state.path}, not the project's table. For that, pass --root {project.root}")
        return Source(str(state.path))
    if project is None and not stated_table(None):
        return Source(str(resolve_state_path().path))  # Reading it will say that it is missing.
    return _table(options)


def table_and_why(options: Namespace) -> tuple[str, str]:
    if (table := stated_table(options.table)) is not None:
        return table, f"{TABLE_VARIABLE} is set" if options.table is None else "--table is given"
    root = required(find_root(options.root))
    return str(default_table(root)), f"the project's root is {root}"


def shown(table: str) -> str:
    return table if (url := as_url(table)) is None else url.shown


def existing_table(options: Namespace) -> str:
    table, _ = table_and_why(options)
    if not table_exists(table):
        raise StateError(f"There is no table at {table}, so nothing has been locked there yet.", table)
    return table


def _table(options: Namespace) -> Source:
    table, root = existing_table(options), find_root(options.root)
    return Source(table, None if root is None else Project.at(root, table))


def _state_file() -> StateLocation | None:
    with suppress(StateError):  # Without the extra `state`, there is no default state file.
        return resolve_state_path()
    return None


def _project_if_any(options: Namespace) -> Project | None:
    """Return the working folder's project. An error in that mustn't get in the way of reading something else."""
    try:
        return None if (root := find_root(options.root)) is None else Project.at(root, None)
    except (StateError, ValueError, OSError):
        # Unless something else was named, the project is what was meant, and no other table may answer for it.
        if options.root is not None or (options.source is None and not os.environ.get(VARIABLE)):
            raise
        return None


def _is_same(source: str, table: str) -> bool:
    return source == table or (bool(source) and Path(source).expanduser().resolve() == Path(table).resolve())


def load(source: str) -> Snapshot:
    if source == "-":
        if sys.stdin is None:
            raise StateError("Standard input is closed.")
        return _parse(_read_all(sys.stdin.buffer, "Standard input"), "Standard input")
    if as_url(source) is not None:
        return read_state(source)
    path = resolve_state_path(source).path
    try:
        with path.open("rb") as file:
            if not (path.is_file() and file.peek(len(SQLITE_MAGIC)).startswith(SQLITE_MAGIC)):
                return _parse(_read_all(file, str(path)), str(path))
            _check_size(os.fstat(file.fileno()).st_size, str(path))
    except OSError as error:
        raise StateError(f"Can't read {path}: {error.strerror}.") from error
    return read_state(as_checked(path))


def _read_all(file: BinaryIO, name: str) -> bytes:
    _check_size(os.fstat(file.fileno()).st_size, name)
    chunks = []
    while chunk := file.read(_CHUNK):
        chunks.append(chunk)
        _check_size((len(chunks) - 1) * _CHUNK + len(chunk), name)  # A pipe has no size to ask for.
    return b"".join(chunks)


def _check_size(size: int, name: str) -> None:
    if size > _MAX_BYTES:
        raise StateError(f"{name} is over {_MAX_GIB} GiB, which is too large for a snapshot or a state file.")


def _parse(data: bytes, name: str) -> Snapshot:
    if data.startswith(SQLITE_MAGIC):
        raise StateError(f"{name} is a database, which can't be read through a pipe. Name the state file itself.")
    try:
        return Snapshot.from_json(data)
    except StateError as error:
        raise StateError(f"{name}: {error}") from error
