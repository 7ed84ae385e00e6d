"""Writing a guard's changes through to SQLite. The guard's mutex is held for every call."""

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec

from .._engine.changes import Change, Dequeued, Ended, Granted, Pinned, Queued, Unpinned, Updated
from .._engine.claim import Claim
from .._engine.denial import as_waiter
from .._engine.state import LockState
from .._values.errors import StateError
from .._values.structs import Lock, Waiter
from ._format import SCHEMA

# A table of the file and a row's id; and such rows with their new values, where `None` deletes.
Key = tuple[str, int]
Rows = dict[Key, Lock | Waiter | None]

_SECTIONS = ("locks", "pins", "waiters")
_PUT = {section: f"INSERT OR REPLACE INTO {section} VALUES (?, CAST(? AS TEXT))" for section in _SECTIONS}
_DELETE = {section: f"DELETE FROM {section} WHERE id = ?" for section in _SECTIONS}


class SqliteStore:
    def __init__(self, path: Path, style_name: str, unlock: Callable[[], None]) -> None:
        self._path = path
        self._unlock = unlock
        self._staged: Rows = {}
        self._wipe = False
        self._due = False
        self._is_closed = False
        is_new = path.stat().st_size == 0
        self._database = sqlite3.connect(path, timeout=1.0, isolation_level=None, check_same_thread=False)
        try:
            if is_new:
                # Before the switch to a log, so that the file's own header says whose it is.
                self._database.executescript(f"BEGIN; {SCHEMA}")
                self._database.execute("INSERT INTO guard VALUES (?, 0, 0, 0, 1)", (style_name,))
                self._database.commit()
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
        except BaseException:
            self._database.close()
            raise

    def start(self, locks: Iterable[Lock], now: float, next_token: int) -> None:
        self._wipe = True
        self._write({("locks", lock.token): lock for lock in locks}, now, 0, next_token)

    def stage(self, state: LockState, changes: Iterable[Change]) -> None:
        if rows := _rows(state, changes):
            self._staged |= rows
            self._due = True

    def stage_all(self, state: LockState) -> None:
        self._staged = {_key(claim): claim.to_lock() for claim in state.table.by_token.values()}
        for wait in state.queue.by_arrival.values():
            self._staged["waiters", wait.arrival] = as_waiter(state.table, wait.claim, wait.since)
        self._wipe = self._due = True

    def is_due(self) -> bool:
        return self._due

    def commit(self, state: LockState, now: float, changes: Iterable[Change] = ()) -> None:
        self._write(_rows(state, changes), now, state.seq, state.next_token)

    def close(self, state: LockState, now: float) -> None:
        self._staged.update((_key(claim), None) for claim in state.table.by_token.values() if claim.scoped)
        try:
            if not self._is_closed:  # as after an interrupt
                self.commit(state, now)
        finally:
            self.let_go()

    def let_go(self) -> None:
        self._is_closed = True
        self._database.close()
        self._unlock()

    def _write(self, rows: Rows, now: float, seq: int, next_token: int) -> None:
        self._due = False
        execute = self._database.execute
        try:
            if self._database.in_transaction:  # an interrupt left it open
                execute("ROLLBACK")
            execute("BEGIN IMMEDIATE")
            for section in _SECTIONS if self._wipe else ():
                execute(f"DELETE FROM {section}")
            for (section, number), value in chain(self._staged.items(), rows.items()):
                if value is None:
                    execute(_DELETE[section], (number,))
                else:
                    execute(_PUT[section], (number, msgspec.json.encode(value)))
            execute("UPDATE guard SET now = ?, wall = ?, seq = ?, next_token = ?", (now, time.time(), seq, next_token))
            execute("COMMIT")
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._database.rollback()
            message = f"Can't write the state file {self._path}: {error}. Check its disk, then try again."
            raise StateError(message, str(self._path)) from error
        self._wipe = False
        self._staged = {}

    def disown(self) -> None:
        # Closing a connection can checkpoint the file and delete its log, and Python closes whatever it frees, even
        # at exit. A reference that is never given back is the only way to keep it from that.
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._database))


def _rows(state: LockState, changes: Iterable[Change]) -> Rows:
    """Connections and the receivers of a key aren't in this format: neither outlives a restart."""
    rows: Rows = {}
    for change in changes:
        if type(change) is Granted:
            rows["locks", change.lock.token] = change.lock
        elif type(change) is Ended:
            rows["locks", change.lock.token] = None
        elif type(change) is Updated:
            rows.update((("locks", lock.token), lock) for lock in change.locks)
        elif type(change) is Pinned:
            rows["pins", change.pin.token] = change.pin
        elif type(change) is Unpinned:
            rows["pins", change.token] = None
        elif type(change) is Queued or type(change) is Dequeued:
            wait = state.queue.by_arrival.get(change.arrival)
            rows["waiters", change.arrival] = None if wait is None else as_waiter(state.table, wait.claim, wait.since)
    return rows


def _key(claim: Claim) -> Key:
    return "pins" if claim.pinned else "locks", claim.token
