"""From SOURCE on the command line to a snapshot."""

import os
import sys
from typing import BinaryIO

from .. import Snapshot, StateError
from ..state import read_state, resolve_state_path
from ..state._sqlite import MAGIC as SQLITE_MAGIC
from ..state._url import is_postgres_url

MAX_GIB = 1  # a million locks take about a quarter of that
_MAX_BYTES = MAX_GIB << 30
_CHUNK = 1 << 20


def load(source: str | None) -> Snapshot:
    if source == "-":
        if sys.stdin is None:
            raise StateError("Standard input is closed.")
        return _parse(_read_all(sys.stdin.buffer, "Standard input"), "Standard input")
    if is_postgres_url(source):
        return read_state(source)
    path = resolve_state_path(source).path
    try:
        with path.open("rb") as file:
            if not (path.is_file() and file.peek(len(SQLITE_MAGIC)).startswith(SQLITE_MAGIC)):
                return _parse(_read_all(file, str(path)), str(path))
            _check_size(os.fstat(file.fileno()).st_size, str(path))
    except OSError as error:
        raise StateError(f"Can't read {path}: {error.strerror}.") from error
    return read_state(path)


def _read_all(file: BinaryIO, name: str) -> bytes:
    _check_size(os.fstat(file.fileno()).st_size, name)
    chunks = []
    while chunk := file.read(_CHUNK):
        chunks.append(chunk)
        _check_size((len(chunks) - 1) * _CHUNK + len(chunk), name)  # a pipe has no size to ask for
    return b"".join(chunks)


def _check_size(size: int, name: str) -> None:
    if size > _MAX_BYTES:
        raise StateError(f"{name} is over {MAX_GIB} GiB, which is too large for a snapshot or a state file.")


def _parse(data: bytes, name: str) -> Snapshot:
    if data.startswith(SQLITE_MAGIC):
        raise StateError(f"{name} is a database, which can't be read through a pipe. Name the state file itself.")
    try:
        return Snapshot.from_json(data)
    except StateError as error:
        raise StateError(f"{name}: {error}") from error
