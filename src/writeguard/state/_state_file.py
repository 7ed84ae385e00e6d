"""`StateFile`: one guard's locks, kept across restarts."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from .._engine.changes import Change, Dequeued, Ended, Granted, Pinned, Queued, Unpinned, Updated
from .._engine.explain import as_waiter
from .._engine.lock_state import LockState
from .._platform import clocks
from .._runtime.callbacks import logger
from .._runtime.local import LocalRunner
from .._runtime.runner import Restored, Runner, Settings, StateSource
from .._values import arguments
from .._values.arguments import Seconds
from .._values.errors import StateError, StateInUse
from .._values.structs import Lock, Waiter
from .._values.styles import PathStyle
from .._values.text import printable
from ._identity import STATE_FILE, Corrupt, another_style, check_on_corrupt
from ._location import as_checked, checked_location, missing_extra, resolve_state_path
from ._sqlite import sqlite_file
from ._sqlite.sqlite_file import SqliteFile, file_id
from ._state_file_format import MARK_CLOSED, MARK_OPEN, SCHEMA, Contents, checked, read_contents, survivors


class StateFile(StateSource):
    """Keeps one guard's locks over a restart, and needs the extra `state`. No file is touched until the guard is made.

    Args:
        path: The file. The default is what `resolve_state_path()` returns.
        grace: How many seconds a restored lock has to be claimed in, if it has a connection or no lease.
        on_corrupt: `"empty"` moves a corrupt file aside and starts anew. `"raise"` refuses it.

    Raises:
        StateInUse: On making the guard, if another has the file.
        StateError: On making the guard, if the file can't be used.

    Example:
        with WriteGuard(state=StateFile("state.db")) as guard:
            guard.request("alice", "/doc", ttl=3600)
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        grace: Seconds = 30,
        on_corrupt: Literal["empty", "raise"] = "empty",
    ) -> None:
        check_on_corrupt(on_corrupt)
        self._path = None if path is None else checked_location(path)
        self._grace = arguments.seconds(grace, "grace")
        self._on_corrupt = on_corrupt

    def __repr__(self) -> str:
        return f"StateFile({self._path!r}, grace={self._grace:g}, on_corrupt={self._on_corrupt!r})"

    def _start(self, settings: Settings) -> Runner:
        return LocalRunner(settings, self._open)

    def _location(self) -> str:
        """Return the real path, so that two names of one file get the same lock."""
        return os.path.realpath(resolve_state_path(self._path and as_checked(self._path)).path)

    def _open(self, style: PathStyle, now: float, first_token: int) -> Restored:
        wall = clocks.wall_time()
        store = SqliteStore(Path(self._location()), style, self._on_corrupt)
        saved = store.open()
        try:
            locks = [] if saved is None else survivors(saved, now, wall, self._grace)
            next_token = first_token if saved is None else max(first_token, saved.progress.next_token)
            store.start(locks, now + (clocks.wall_time() - wall), next_token)
        except BaseException:
            store.let_go()
            raise
        return Restored(store, locks, next_token)


# Writing a guard's changes through to its file. The guard's mutex is held for every call.


# For each of the file's tables and each row's id, this has the row's new value. `None` deletes the row.
ChangedRows = dict[tuple[str, int], Lock | Waiter | None]

_TABLES = ("locks", "pins", "waiters")
_PUT = {table: f"INSERT OR REPLACE INTO {table} VALUES (?, CAST(? AS TEXT))" for table in _TABLES}
_DELETE = {table: f"DELETE FROM {table} WHERE id = ?" for table in _TABLES}


class SqliteStore:
    def __init__(self, path: Path, style: PathStyle, on_corrupt: str) -> None:
        self._path = path
        self._lock_path = f"{path}.lock"
        self._style = style
        self._on_corrupt = on_corrupt
        self._held = ExitStack()  # This has the file and the lock on it, while this guard uses them.
        self._file: SqliteFile | None = None
        self._staged: ChangedRows = {}
        self._rewrite = self._due = self._has_failed = False

    def open(self) -> Contents | None:
        """Become the file's only guard, and return what is in it. The next write replaces that."""
        path = self._path
        try:
            with ExitStack() as held:
                sqlite_file.require_plain_file(path)
                self._lock(held)
                sqlite_file.escape_inherited_state(path)
                try:
                    saved = self._load()
                except Corrupt as error:
                    saved = None
                    sqlite_file.set_aside(path, error, self._on_corrupt)
                file = SqliteFile(path, self._create, busy_timeout=1.0)
                held.callback(file.close)
                file.connection.execute(MARK_OPEN)
                file.connection.execute("UPDATE guard SET style = ?", (self._style.name,))
                file.checkpoint()
                self._file, self._held, self._rewrite = file, held.pop_all(), True
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"Can't open the state file {path}: {error}.", str(path)) from error
        return saved

    def start(self, locks: Iterable[Lock], now: float, next_token: int) -> None:
        self._write({("locks", lock.token): lock for lock in locks}, now, 0, next_token)

    def let_go(self) -> None:
        self._file = None
        self._held.close()

    # As a `Store`

    def stage(self, state: LockState, changes: Iterable[Change]) -> None:
        if rows := _rows(state, changes):
            self._staged |= rows
            self._due = True

    def stage_all(self, state: LockState) -> None:
        self._rewrite = self._due = True

    def is_due(self) -> bool:
        return self._due

    def commit(self, state: LockState, now: float, changes: Iterable[Change] = ()) -> None:
        self._due = False
        if self._file is None or self._file.has_moved(self._lock_path, self._lock_id):
            self._take_the_path_again()
        # After a failure, the backlog is written in parts that double, so a disk that is still full costs each call
        # little.
        size = 1
        while self._has_failed and not self._rewrite and len(self._staged) > size:
            part = dict(islice(reversed(self._staged.items()), size))
            self._write(part, now, state.seq, state.next_token)
            for _ in part:
                self._staged.popitem()
            size *= 2
        rows = _all_rows(state) if self._rewrite else self._staged | _rows(state, changes)
        self._write(rows, now, state.seq, state.next_token)
        self._staged, self._has_failed = {}, False

    def close(self, state: LockState, now: float) -> None:
        try:
            self.commit(state, now)
            scoped = (claim for claim in state.claims.by_token.values() if claim.scoped)
            rows: ChangedRows = {("pins" if claim.pinned else "locks", claim.token): None for claim in scoped}
            self._write(rows, now, state.seq, state.next_token, last=True)
        finally:
            self.let_go()

    # The file

    def _write(self, rows: ChangedRows, now: float, seq: int, next_token: int, *, last: bool = False) -> None:
        assert self._file is not None
        database = self._file.connection
        execute = database.execute
        try:
            if database.in_transaction:  # An interrupt has left it open.
                execute("ROLLBACK")
            execute("BEGIN IMMEDIATE")
            for table in _TABLES if self._rewrite else ():
                execute(f"DELETE FROM {table}")
            for (table, number), value in rows.items():
                if value is None:
                    execute(_DELETE[table], (number,))
                else:
                    execute(_PUT[table], (number, msgspec.json.encode(value)))
            execute(
                "UPDATE guard SET now = ?, wall = ?, seq = ?, next_token = ?",
                (now, clocks.wall_time(), seq, next_token),
            )
            if last:
                execute(MARK_CLOSED)
            execute("COMMIT")
        except sqlite3.Error as error:
            self._has_failed = True
            with suppress(sqlite3.Error):
                database.rollback()
            message = f"Can't write the state file {self._path}: {sqlite_file.why_it_failed(error)}, then try again."
            raise StateError(message, str(self._path)) from error
        self._rewrite = False

    def _take_the_path_again(self) -> None:
        """Make the files again after they were deleted or replaced, or another guard could start there."""
        if (file := self._file) is not None:
            has_database, has_wal = (file_id(name) == known for name, known in file.ids.items())
            if has_wal and not has_database:
                with suppress(OSError):
                    sqlite_file.remove_wal(self._path)
            self.let_go()
        self.open()

    def _lock(self, held: ExitStack) -> None:
        """Lock the file against other guards. The kernel unlocks it if this process dies."""
        try:
            import filelock
        except ImportError as error:
            raise missing_extra("A state file") from error
        for folder in reversed(self._path.parents):
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
        lock = filelock.FileLock(self._lock_path, mode=0o600, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            message = f"Another guard has the state file {self._path}. Close that one."
            advice = "For several processes to lock the same data, use a SharedTable."
            raise StateInUse(f"{message} {advice}", str(self._path)) from None
        held.callback(lock.release)
        self._lock_id = file_id(self._lock_path)

    def _load(self) -> Contents | None:
        path = self._path
        if not path.exists() and sqlite_file.has_wal(path):
            raise Corrupt(path, "only its log is left")
        if not sqlite_file.has_contents(path, STATE_FILE):
            return None
        had_wal = sqlite_file.has_wal(path)
        saved = sqlite_file.peek(path, partial(read_contents, path))
        # A file of release 0.1 may have a subclass of a built-in style under the built-in name.
        if saved.progress.style not in (self._style.name, self._style._name):
            raise another_style(path, saved.progress.style, self._style.name)
        if saved.is_open and not had_wal:
            logger.warning("%s Its last changes may be lost.", printable(sqlite_file.missing_wal(path)))
        return checked(saved, self._style, path)

    def _create(self, database: sqlite3.Connection) -> None:
        database.executescript(SCHEMA)
        database.execute("INSERT INTO guard VALUES (?, 0, 0, 0, 1)", (self._style.name,))


def _rows(state: LockState, changes: Iterable[Change]) -> ChangedRows:
    """Turn changes into rows.

    Connections and the receivers of a key aren't stored, since neither outlives a restart.
    """
    rows: ChangedRows = {}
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
            rows["waiters", change.arrival] = (
                None if wait is None else as_waiter(state.claims, wait.claim, wait.queued_at)
            )
    return rows


def _all_rows(state: LockState) -> ChangedRows:
    rows: ChangedRows = {
        ("pins" if c.pinned else "locks", c.token): c.to_lock() for c in state.claims.by_token.values()
    }
    for wait in state.queue.by_arrival.values():
        rows["waiters", wait.arrival] = as_waiter(state.claims, wait.claim, wait.queued_at)
    return rows
