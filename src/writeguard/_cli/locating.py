"""Finding the table or file that a command is about, and reading a snapshot from it."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .. import Snapshot, StateError
from .._agents.typed_paths import Typed
from .._git import TABLE_VARIABLE
from .._internal import (
    SQLITE_MAGIC,
    STATE_VARIABLE,
    Project,
    as_checked,
    as_url,
    default_table,
    explicit_root,
    explicit_table,
    find_root,
    folder_of,
    required,
    table_exists,
    work_tree_of,
)
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.text import excerpt, listing
from ..state import StateLocation, read_state, resolve_state_path
from .output import warn


def wanted(options: Namespace) -> tuple[Project, list[LiteralName], list[LiteralName]]:
    """Return a command's project, and what it is to write and to read.

    This refuses a bad path before any table is made.
    """
    paths, reads = Typed(warn).names(options.paths), Typed(warn).names(options.read)
    if not (paths or reads):
        raise ValueError(f"{options.name} needs at least one PATH. Write '.' for this folder.")
    project = project_for(options, paths + reads)
    places(project.style, tuple(paths), reads)
    return project, paths, reads


def project_for(options: Namespace, names: Sequence[str] = ()) -> Project:
    """Return the project that these files lie in, or without any, the working folder's."""
    root = explicit_root(options.root) if names else required(find_root(options.root))
    if root is None:
        by_folder = {folder_of(name): name for name in names}
        roots = {required(work_tree_of(name), excerpt(name)) for name in by_folder.values()}
        if len(roots) > 1:
            raise ValueError(f"The paths lie in several work trees: {listing(sorted(map(str, roots)))}. Ask in each.")
        [root] = roots
    return Project.at(root, options.table)


_MAX_GIB = 1  # A million locks take about a quarter of this.
_MAX_BYTES = _MAX_GIB << 30
_CHUNK = 1 << 20


class Chosen(NamedTuple):
    location: str
    project: Project | None = None  # This is set if the location is that project's table.


def choose(options: Namespace) -> Chosen:
    """Choose what to read. The order of these rules is public API."""
    if options.source is not None:
        if options.table is not None:
            raise ValueError("SOURCE and --table both say what to read. Pass one.")
        project = _project_if_any(options)
        is_its_table = project is not None and (options.root or _is_same(options.source, project.table))
        return Chosen(options.source, project if is_its_table else None)
    if options.root is not None or options.table is not None:
        return _table(options)
    state, project = _state_file(), _project_if_any(options)
    if state is not None and (state.source == "environment" or (state.path.exists() and not explicit_table(None))):
        if project is not None and table_exists(project.table):
            warn(f"This is the state file {state.path}, not the project's table. For that, pass --root {project.root}")
        return Chosen(str(state.path))
    if project is None and not explicit_table(None):
        return Chosen(str(resolve_state_path().path))  # Reading it will say that it is missing.
    return _table(options)


def table_and_why(options: Namespace) -> tuple[str, str]:
    if (table := explicit_table(options.table)) is not None:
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


def _table(options: Namespace) -> Chosen:
    table, root = existing_table(options), find_root(options.root)
    return Chosen(table, None if root is None else Project.at(root, table))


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
        if options.root is not None or (options.source is None and not os.environ.get(STATE_VARIABLE)):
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
