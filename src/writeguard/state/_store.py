"""Writing a guard's changes through to SQLite. The guard's mutex is held for every call."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

import msgspec

from .._authority.store import Section
from .._values.errors import StateError
from .._values.structs import Lock, Waiter
from ._format import SCHEMA

_SECTIONS: tuple[Section, ...] = get_args(Section)
_PUT = {section: f"INSERT OR REPLACE INTO {section} VALUES (?, CAST(? AS TEXT))" for section in _SECTIONS}
_DELETE = {section: f"DELETE FROM {section} WHERE id = ?" for section in _SECTIONS}


class SqliteStore:
    def __init__(self, path: Path, style_name: str, unlock: Callable[[], None]) -> None:
        self._path = path
        self._unlock = unlock
        self._staged: dict[tuple[Section, int], Lock | Waiter | None] = {}
        self._wipe = False
        self._due = False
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

    def stage(self, section: Section, number: int, value: Lock | Waiter | None) -> None:
        self._staged[section, number] = value
        self._due = True

    def stage_wipe(self) -> None:
        self._staged = {}
        self._wipe = self._due = True

    def is_due(self) -> bool:
        return self._due

    def commit(self, locks: Sequence[Lock], now: float, seq: int, next_token: int) -> None:
        self._due = False
        execute = self._database.execute
        try:
            if self._database.in_transaction:  # an interrupt left it open
                execute("ROLLBACK")
            execute("BEGIN IMMEDIATE")
            for section in _SECTIONS if self._wipe else ():
                execute(f"DELETE FROM {section}")
            for (section, number), value in self._staged.items():
                if value is None:
                    execute(_DELETE[section], (number,))
                else:
                    execute(_PUT[section], (number, msgspec.json.encode(value)))
            for lock in locks:
                execute(_PUT["locks"], (lock.token, msgspec.json.encode(lock)))
            execute("UPDATE guard SET now = ?, wall = ?, seq = ?, next_token = ?", (now, time.time(), seq, next_token))
            execute("COMMIT")
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._database.rollback()
            message = f"Can't write the state file {self._path}: {error}. Check its disk, then try again."
            raise StateError(message, str(self._path)) from error
        self._wipe = False
        self._staged = {}

    def close(self) -> None:
        self._database.close()
        self._unlock()

    def disown(self) -> None:
        # Closing a connection can checkpoint the file and delete its log, and Python closes whatever it frees, even
        # at exit. A reference that is never given back is the only way to keep it from that.
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._database))
