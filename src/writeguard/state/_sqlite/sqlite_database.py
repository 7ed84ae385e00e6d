"""A shared table in a SQLite file, for the processes of one machine."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn
from weakref import WeakSet

from ..._platform import clocks, threads
from ..._platform.files import ERRORS_THAT_MAY_PASS
from ..._runtime.callbacks import logger
from ..._values.errors import StateError, Unavailable
from ..._values.text import printable
from .._identity import SHARED_TABLE, Corrupt, identify
from .._shared.database import Database, LogRow, Removed, Saved, Tail, TurnTaken
from . import sqlite_file
from .members_folder import CHECK_THE_FILE, WAKE, MembersFolder, Turns
from .sqlite_file import SqliteFile, file_id, sidecar

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = {SHARED_TABLE.application_id};
PRAGMA user_version = {SHARED_TABLE.version};
CREATE TABLE log (position INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE checkpoint (position INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
"""
_ROW = "position, checksum, CAST(body AS BLOB)"
_READ_LOG = """
    SELECT position, checksum, CASE WHEN position > ? THEN CAST(body AS BLOB) ELSE x'' END
    FROM log WHERE position >= ? ORDER BY position LIMIT ?"""
_REPLACE_CHECKPOINT = """
    UPDATE checkpoint SET position = :position, checksum = :checksum, body = :body
    WHERE position < :position AND EXISTS (SELECT * FROM log WHERE position = :position AND checksum = :of_entry)"""
_BUSY_TIMEOUT = 0.1  # Members take turns, so only another program can have SQLite's own lock.
# It waits this many seconds for the turn before its member does other work, and before it skips a checkpoint.
_TURN_TIMEOUT, _CHECKPOINT_TIMEOUT = 0.25, 2.0
_ERRORS = sqlite3.Error, OSError

# `LogRow._make` is written in Python, and costs several times as much.
_as_row: Callable[[object], LogRow] = partial(tuple.__new__, LogRow)


def read_saved(database: sqlite3.Connection, start: int) -> Saved:
    checkpoint = next(map(LogRow._make, database.execute(f"SELECT {_ROW} FROM checkpoint").fetchall()), None)
    first = 0 if checkpoint is None else min(start or checkpoint.position, checkpoint.position)
    log = database.execute(f"SELECT {_ROW} FROM log WHERE position >= ? ORDER BY position", (first,))
    return Saved(checkpoint, list(map(LogRow._make, log)))


class SqliteDatabase(Database):
    def __init__(self, path: Path, on_corrupt: str) -> None:
        self.location = str(path)
        self._path = path
        self._on_corrupt = on_corrupt
        self._folder = MembersFolder(path)
        self._folder_name = str(self._folder.path)
        self._liveness = self._folder.liveness
        self._turns: Turns | None = None  # This is made once the folder is open.
        self._file: SqliteFile | None = None
        # These identify the database and the WAL of the last connection.
        self._file_ids: dict[str, sqlite_file.FileId | None] = {}
        self._storage = ""
        self._member = 0
        self._version = 0  # This is the version of the file's format, as last read.
        self._has_turn = False  # This is true only for a turn on the member's own thread.
        self._must_check = False  # Another member has found damage.
        self._lacked_wal = False
        self._is_first = False  # All that this member has written is still in the WAL.
        self._damage: tuple[Corrupt, object] | None = None  # The damage comes with the id of the file that had it.
        # This is held while it uses SQLite or changes its descriptors, and so across a fork.
        self.busy = threads.RLock()
        _databases.add(self)

    # Without the turn

    def load(self, start: int) -> Saved:
        try:
            with self.busy:
                if self._has_turn and self._file is not None:
                    return read_saved(self._file.connection, start)
                if (database := self._usable_connection()) is not None:
                    return self._load(database, start)
            database = self._take_turn(_TURN_TIMEOUT)  # It takes the turn only in order to connect.
            with self.busy:
                self._end_turn()
                return self._load(database, start)
        except _ERRORS as error:
            self._fail(error)

    def read(self, start: int, due_at: float) -> Tail | None:
        try:
            with self.busy:
                database = self._usable_connection()
                return None if database is None else self._read_tail(database, start, None)
        except _ERRORS as error:
            self._fail(error)

    def are_alive(self, members: Collection[int]) -> bool:
        with self.busy:
            return not self.dead(members)

    def may_have_changed(self, position: int, checksum: int, storage: str) -> bool:
        """A file that is only missing doesn't count, since a turn could get in the way of deleting its folder."""
        try:
            ids = [(file_id(name), known) for name, known in self._file_ids.items()]
            if self._must_check or any(found not in (None, known) for found, known in ids):
                return True
            return all(found for found, _ in ids) and self._folder.path.exists() and not self._liveness.is_shown()
        except _ERRORS as error:
            self._fail(error)

    def save_checkpoint(self, checkpoint: LogRow, of_entry: int, trim_before: int) -> None:
        """SQLite has one writer at a time, so this takes the turn, though only to store the finished row."""
        try:
            execute = self._take_turn(_CHECKPOINT_TIMEOUT).execute
            execute("BEGIN IMMEDIATE")
            if execute(_REPLACE_CHECKPOINT, checkpoint._asdict() | {"of_entry": of_entry}).rowcount:
                execute("DELETE FROM log WHERE position < ?", (trim_before,))
            execute("COMMIT")
            self._end_turn()
        except _ERRORS as error:
            self._fail(error)

    # A turn

    def begin(self, start: int, most: int | None, held_paths: int) -> Tail:
        try:
            database = self._take_turn(_TURN_TIMEOUT)
            database.execute("BEGIN IMMEDIATE")
            tail = self._read_tail(database, start, most)
        except _ERRORS as error:
            self._fail(error)
        if self._must_check:
            # The member then finds its position missing from the log, and reads it all again.
            self._must_check, tail.log = False, []
        return tail

    def try_begin(self, start: int, most: int, due_at: float) -> Tail | None:
        try:
            if self._turns is None:
                return None
            if not self._turns.take(0):
                raise TurnTaken
            if (database := self._usable_connection()) is None:
                self._turns.end()
                return None
            database.execute("BEGIN IMMEDIATE")
            return self._read_tail(database, start, most)
        except _ERRORS as error:
            self._fail(error)

    def enrol(self, member: int) -> None:
        try:
            self._folder.resign()
            self._is_first = not self._folder.living()
            self._folder.enrol(member)
            self._member = member
        except _ERRORS as error:
            self._fail(error)

    def dead(self, members: Collection[int]) -> list[int]:
        try:
            dead = self._liveness.dead(members)
        except _ERRORS as error:
            self._fail(error)
        if dead and self._lacked_wal:
            logger.warning("%s Its last changes may be lost.", printable(sqlite_file.missing_wal(self._path)))
        self._lacked_wal = False
        return dead

    def commit(
        self, entry: LogRow | None, first_checkpoint: LogRow | None, wake: Collection[int], gone: Collection[int]
    ) -> None:
        assert self._file is not None
        execute = self._file.connection.execute
        try:
            if entry is not None:
                execute("INSERT INTO log VALUES (?, ?, ?)", entry)
                if first_checkpoint is not None:
                    execute("INSERT INTO checkpoint VALUES (?, ?, ?)", first_checkpoint)
                if self._version != SHARED_TABLE.version:
                    execute(f"PRAGMA user_version = {SHARED_TABLE.version}")
            execute("COMMIT")
            if self._is_first:
                # From now on the database itself lists a member, which shows that a copy of it needs the WAL.
                self._is_first = False
                with suppress(sqlite3.Error):
                    self._file.checkpoint()
            for member in gone:
                self._liveness.remove(member)
                if member == self._member:
                    self._member = 0
            for member in wake:
                self._liveness.wake(member, WAKE)
        except _ERRORS as error:
            self._fail(error)
        self._end_turn(0 if entry is None else entry.position)

    def abort(self) -> None:
        with self.busy:
            if self._file is not None:
                with suppress(sqlite3.Error):
                    self._file.connection.rollback()
            self._end_turn()

    def reset(self) -> None:
        with self.busy:
            self._disconnect(keep_wal=True)
            self._liveness.forget()
            self._end_turn()

    # The rest

    def take_wake_ups(self, is_readable: bool) -> bool:
        if CHECK_THE_FILE in (messages := self._liveness.take_messages() if is_readable else b""):
            self._must_check = True
            self._disconnect(keep_wal=True)  # It may have cached the pages as they were.
        return bool(messages)

    def wake_up_descriptor(self) -> int | None:
        return self._liveness.wake_up_descriptor()

    def give_up_on(self, damage: Corrupt) -> None:
        self._disconnect(keep_wal=True)  # This is first, since the file may be set aside as soon as it has resigned.
        with self.busy, suppress(OSError):
            self._folder.resign()
            for member in self._folder.living():
                self._liveness.wake(member, CHECK_THE_FILE)
        self.close()
        self._damage = damage, file_id(self._path)

    def why_stuck(self) -> str:
        if (turns := self._turns) is None or (pid := turns.holder()) is None:
            return "Its members are busy."
        return f"Process {pid} is in the middle of a call, and may be stopped. Resume it or end it."

    def close(self) -> None:
        with self.busy:
            self._folder.resign()
            # Without its WAL, a file that lists members would look like a bad copy.
            self._disconnect(keep_wal=self._member != 0)
            self._member = 0
            self._close_folder()

    # Turns and connections

    def _usable_connection(self) -> sqlite3.Connection | None:
        """Return `None` if it has to take the turn first, to connect or to mend something."""
        if (file := self._file) is None or self._must_check or file.has_moved(self._folder_name, self._folder.id):
            return None
        return file.connection if not self._member or self._liveness.is_shown() else None

    def _take_turn(self, timeout: float) -> sqlite3.Connection:
        while True:
            with self.busy:
                if self._file is None and not self._folder.path.exists():
                    self._check_before_touching()
                if self._turns is None:
                    self._folder.open()
                    self._turns = Turns(self._folder.path / "turn", self.busy)
                    self._folder.access.grant(self._folder.path / "turn")
            if not self._turns.take(timeout):
                raise TurnTaken
            self.busy.acquire()
            self._has_turn = True
            if self._file is None or self._file.has_moved(self._folder_name, self._folder.id):
                self._disconnect(keep_wal=True)
                if self._member and not self._path.exists():
                    raise Removed("The table was deleted.")
                if file_id(self._folder.path) != self._folder.id:
                    self._end_turn()
                    self._close_folder()
                    continue
                self._connect(self._turns)
            if self._member and not self._liveness.is_shown():
                self._folder.enrol(self._member)
            assert self._file is not None
            return self._file.connection

    def _end_turn(self, position: int = 0) -> None:
        if self._turns is not None:
            self._turns.end(position)
        if self._has_turn:
            self._has_turn = False
            self.busy.release()

    def _close_folder(self) -> None:
        with self.busy:
            turns, self._turns = self._turns, None
            self._folder.close()
            if turns is not None:
                turns.close()

    def _load(self, database: sqlite3.Connection, start: int) -> Saved:
        database.execute("BEGIN")
        self._check_version(database)
        saved = read_saved(database, start)
        database.execute("COMMIT")
        return saved

    def _read_tail(self, database: sqlite3.Connection, start: int, most: int | None) -> Tail:
        try:
            log = list(map(_as_row, database.execute(_READ_LOG, (start, start, most or -1))))
        finally:
            # This comes last, so that a newer format is reported as that, and not as damage.
            self._check_version(database)
        read_at = clocks.monotonic()
        return Tail(log, clocks.wall_time(), read_at, self._version, self._storage)

    def _check_version(self, database: sqlite3.Connection) -> None:
        [(version,)] = database.execute("PRAGMA user_version")
        self._version = version
        if version != SHARED_TABLE.version:
            identify(self._path, SHARED_TABLE.application_id, version)

    def _check_before_touching(self) -> None:
        if self._member and not self._path.exists():
            raise Removed("The table was deleted.")
        sqlite_file.require_plain_file(self._path)
        with suppress(Corrupt):  # Another member may be making it just now. The turn will show that.
            sqlite_file.has_contents(self._path, SHARED_TABLE)

    def _connect(self, turns: Turns) -> None:
        path, record = self._path, self._folder.path / "files"
        sqlite_file.require_plain_file(path)
        if not turns.excludes():
            raise StateError(
                f"Locks on the disk of {path} don't keep other processes out, as on some of Docker Desktop's bind "
                "mounts. Put the table on a volume or another local disk, or share one on PostgreSQL.",
                self.location,
            )
        if self._damage is not None:
            (damage, damaged_file), self._damage = self._damage, None
            if damaged_file == file_id(path):
                if self._on_corrupt == "raise":
                    raise damage.refused("move the file away with its -wal")
                if self._folder.living():
                    raise damage.while_members_remain()
                sqlite_file.set_aside(path, damage, self._on_corrupt)
        if not path.exists() or self._wal_is_anothers(record):
            sqlite_file.remove_wal(path)
        self._lacked_wal = sqlite_file.has_contents(path, SHARED_TABLE) and not sqlite_file.has_wal(path)
        self._file = SqliteFile(path, lambda database: database.executescript(_SCHEMA), busy_timeout=_BUSY_TIMEOUT)
        self._file_ids = self._file.ids
        sqlite_file.read_kind(self._file.connection, path, SHARED_TABLE)
        with suppress(OSError):
            record.touch(0o600)
            record.write_text(" ".join(str(file[1]) for file in self._file.ids.values() if file))
        for file in (path, sidecar(path, "-wal"), sidecar(path, "-shm"), record):
            self._folder.access.grant(file)
        [(last,)] = self._file.connection.execute("SELECT coalesce(max(position), 0) FROM log")
        if last < turns.last_position():  # A backup has been copied over the file.
            self._folder.renew()
        self._storage = f"{path.stat().st_ino} {self._folder.identity()}"

    def _wal_is_anothers(self, record: Path) -> bool:
        """Return whether live members have lost their database or their WAL, and the other is left behind."""
        with suppress(FileNotFoundError, ValueError):
            database, log = map(int, record.read_text().split())
            if not sqlite_file.has_wal(self._path):
                is_left_behind = sidecar(self._path, "-shm").exists()
            else:
                is_left_behind = (
                    sidecar(self._path, "-wal").stat().st_ino == log and self._path.stat().st_ino != database
                )
            return is_left_behind and bool(self._folder.living())
        return False

    def _disconnect(self, *, keep_wal: bool = False) -> None:
        with self.busy:
            if (file := self._file) is not None:
                self._file = None
                file.close(keep_wal=keep_wal)

    def _fail(self, error: Exception) -> NoReturn:
        if isinstance(error, OSError) and not error.errno:
            raise error  # It may be a signal handler's TimeoutError.
        if sqlite_file.is_damage(error):
            raise Corrupt(self._path, error, SHARED_TABLE) from error
        is_refused = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_READONLY", "SQLITE_ERROR"))
        will_last = error.errno not in ERRORS_THAT_MAY_PASS if isinstance(error, OSError) else is_refused
        message = f"Can't use the shared table {self.location}: {sqlite_file.why_it_failed(error)}."
        raise (StateError if will_last and not self._member else Unavailable)(message, self.location) from error


# A connection mustn't cross a fork, and a child that kept the descriptors would make a dead parent look alive.

_databases: WeakSet[SqliteDatabase] = WeakSet()
_forking = threads.RLock()
_paused: list[SqliteDatabase] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        # If this thread has it, a finalizer or a signal handler is forking.
        is_in_turn = threads.is_mine(database.busy)
        database.busy.acquire()
        _paused.append(database)
        if not is_in_turn:
            database._disconnect(keep_wal=True)


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().busy.release()
    _forking.release()


def _after_fork_in_child() -> None:
    global _forking
    _forking = threads.RLock()
    _paused.clear()
    for database in _databases:
        if database._turns is not None:
            database._turns.leave_to_the_parent()
        database._close_folder()
        database._file = None
    _databases.clear()


threads.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
