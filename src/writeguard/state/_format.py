"""Format version 1 of the state file: its schema, how to tell it from other files, and how to read it."""

import math
import sqlite3
from pathlib import Path
from typing import NamedTuple

import msgspec

from .._values.arguments import check_lock
from .._values.errors import StateError
from .._values.structs import Lock, Waiter
from .._values.styles import PathStyle

VERSION = 1
APPLICATION_ID = int.from_bytes(b"WGRD")
SQLITE_MAGIC = b"SQLite format 3\0"

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE guard (
    style TEXT NOT NULL, now REAL NOT NULL, wall REAL NOT NULL, seq INTEGER NOT NULL, next_token INTEGER NOT NULL
);
CREATE TABLE locks (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE pins (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE waiters (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
"""


class Progress(NamedTuple):
    """The row of `guard`. At the last write, the guard's clock read `now` and the wall clock `wall`."""

    style: str
    now: float
    wall: float
    seq: int
    next_token: int


class Contents(NamedTuple):
    progress: Progress
    locks: list[Lock]
    pins: list[Lock]
    waiters: list[Waiter]


class Corrupt(StateError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The state file {path} is corrupt ({str(cause).rstrip('.')}).", str(path))


def check_header(path: Path) -> None:
    """Refuse a file that isn't ours before SQLite opens it, which may roll it back or delete its log.

    Only for a file that this process doesn't have open: closing it would drop SQLite's POSIX locks.
    """
    with path.open("rb") as file:
        header = file.read(100)
    if not header.startswith(SQLITE_MAGIC) or len(header) < 100:
        raise Corrupt(path, "it isn't a SQLite database")
    _check_identity(path, int.from_bytes(header[68:72]), int.from_bytes(header[60:64]))


def read_contents(database: sqlite3.Connection, path: Path) -> Contents:
    """Everything in the file, as of one moment."""
    try:
        database.text_factory = bytes  # msgspec reports bad UTF-8 as it does any other damage
        database.execute("BEGIN")
        identity = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        _check_identity(path, *identity)
        [(style, *figures)] = database.execute("SELECT style, now, wall, seq, next_token FROM guard")
        if not all(map(math.isfinite, figures)):
            raise ValueError("a time is infinite")
        return Contents(
            msgspec.convert([style.decode(), *figures], Progress),
            msgspec.json.decode(_array(database, "locks"), type=list[Lock]),
            msgspec.json.decode(_array(database, "pins"), type=list[Lock]),
            msgspec.json.decode(_array(database, "waiters"), type=list[Waiter]),
        )
    except sqlite3.DatabaseError as error:
        # Anything else, such as a lack of permission, says nothing about the contents.
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            raise Corrupt(path, error) from error
        raise
    except (msgspec.DecodeError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Corrupt(path, error) from error


def check_locks(contents: Contents, style: PathStyle, path: Path) -> None:
    try:
        for lock in contents.locks:
            check_lock(lock, style)
    except (TypeError, ValueError) as error:
        raise Corrupt(path, error) from error
    tokens = {lock.token for lock in contents.locks}
    if len(tokens) < len(contents.locks) or not max(tokens, default=0) < contents.progress.next_token < 2**53:
        raise Corrupt(path, "its tokens are out of order")


def sidecar(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _array(database: sqlite3.Connection, table: str) -> bytes:
    return b"[%b]" % b",".join(row[0] for row in database.execute(f"SELECT json FROM {table} ORDER BY id"))


def _check_identity(path: Path, application_id: int, version: int) -> None:
    if application_id != APPLICATION_ID:
        raise StateError(f"{path} is another program's database. Choose another path.", str(path))
    if version > VERSION:
        raise StateError(
            f"{path} has the newer format version {version}, and this release reads {VERSION}. Upgrade writeguard.",
            str(path),
        )
