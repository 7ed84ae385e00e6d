"""Format version 1 of the state file: its schema, how to read it, and what becomes of its locks at a restart."""

import math
import sqlite3
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .._engine.claim import Claim
from .._engine.registry import ClaimRegistry
from .._values.arguments import check_lock, respelled
from .._values.errors import StateError
from .._values.structs import Lock, Waiter
from .._values.styles import PathStyle
from ._identity import STATE_FILE, Corrupt
from ._sqlite.sqlite_file import finding_damage, read_kind

SCHEMA = f"""
PRAGMA application_id = {STATE_FILE.application_id};
PRAGMA user_version = {STATE_FILE.version};
CREATE TABLE guard (
    style TEXT NOT NULL, now REAL NOT NULL, wall REAL NOT NULL, seq INTEGER NOT NULL, next_token INTEGER NOT NULL
);
CREATE TABLE locks (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE pins (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE waiters (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
"""

# This empty table exists while a guard has the file open. It shows that a copy is incomplete without the WAL.
MARK_OPEN = "CREATE TABLE IF NOT EXISTS open (unused)"
MARK_CLOSED = "DROP TABLE IF EXISTS open"


class Progress(NamedTuple):
    """The one row of the table `guard`. At the last write, the guard's clock read `now` and the wall clock `wall`."""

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
    is_open: bool


def read_contents(path: Path, database: sqlite3.Connection) -> Contents:
    read_kind(database, path, STATE_FILE)
    database.text_factory = bytes  # msgspec then reports bad UTF-8 as it does any other damage.
    try:
        with finding_damage(path, STATE_FILE):
            [(style, *figures)] = database.execute("SELECT style, now, wall, seq, next_token FROM guard")
            if not all(map(math.isfinite, figures)):
                raise ValueError("a time is infinite")
            return Contents(
                msgspec.convert([style.decode(), *figures], Progress),
                msgspec.json.decode(_array(database, "locks"), type=list[Lock]),
                msgspec.json.decode(_array(database, "pins"), type=list[Lock]),
                msgspec.json.decode(_array(database, "waiters"), type=list[Waiter]),
                is_open=bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'open'").fetchall()),
            )
    except (msgspec.DecodeError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Corrupt(path, error) from error


def checked(saved: Contents, style: PathStyle, path: Path) -> Contents:
    """Check the saved locks, and return them spelled as this Python spells paths."""
    try:
        locks = [respelled(lock, style) for lock in saved.locks]
        for lock in locks:
            check_lock(lock, style)
    except (TypeError, ValueError) as error:
        # A program's own style may have been changed since, but a built-in one is never stricter than it was.
        raise (Corrupt(path, error) if style._is_built_in else _misspelled(path, error)) from error
    tokens = {lock.token for lock in locks}
    if len(tokens) < len(locks) or not max(tokens, default=0) < saved.progress.next_token < 2**53:
        raise Corrupt(path, "its tokens are out of order")
    table = ClaimRegistry()
    for claim in (Claim.from_lock(lock) for lock in locks if not lock.scoped):  # No hold outlives a restart.
        for asked, held, rival in table.rivals(claim) if table.first_rival(claim) else ():
            # Another version of Unicode may have taken two non-ASCII paths for different places, so that isn't damage.
            if asked.isascii() and held.isascii():
                raise Corrupt(path, f"the locks #{rival.token} and #{claim.token} conflict")
        table.add(claim)
    return saved._replace(locks=locks)


def survivors(saved: Contents, now: float, wall: float, grace: float) -> list[Lock]:
    """Return the locks that outlive the restart, with their times on the new guard's clock."""
    # Two readings of one pair of clocks differ a little, and that alone shouldn't move any time.
    shift = round((now - wall) - (saved.progress.now - saved.progress.wall), 2)
    found = []
    for lock in saved.locks:
        deadline = math.inf if lock.expires_at is None else lock.expires_at + shift
        if lock.ttl is not None:
            deadline = min(deadline, now + lock.ttl)  # The wall clock may have gone back.
        if lock.ttl is None or lock.connection is not None:
            deadline = min(deadline, now + grace)  # Its owner may never come back.
        if not lock.scoped and now < deadline:
            expires_at = None if deadline == math.inf else deadline
            found.append(replace(lock, acquired_at=lock.acquired_at + shift, expires_at=expires_at))
    return found


def _misspelled(path: Path, error: Exception) -> StateError:
    message = f"The state file {path} has a lock that this guard's style doesn't accept ({error}). It is left as it is."
    return StateError(f"{message} Use the style as it was, or move the file away.", str(path))


def _array(database: sqlite3.Connection, table: str) -> bytes:
    return b"[%b]" % b",".join(row[0] for row in database.execute(f"SELECT json FROM {table} ORDER BY id"))
