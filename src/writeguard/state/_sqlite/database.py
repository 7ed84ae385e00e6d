"""A shared table in a SQLite file, for the processes of one machine."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakSet

from ..._platform import clocks, threads
from ..._platform.files import ERRORS_THAT_MAY_PASS
from ..._runtime.callbacks import logger
from ..._values.errors import StateError, Unavailable
from ..._values.text import printable
from .._identity import SHARED_TABLE, Corrupt, identify
from .._shared.database import Database, Explaining, Opening, Removed, Row, Saved, TurnTaken, Write
from . import files
from .files import SqliteFile, file_id, sidecar
from .members_folder import CHECK_THE_FILE, WAKE, MembersFolder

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
_BUSY_TIMEOUT = 0.1  # members take turns, so only another program can have SQLite's own lock

_as_row: Callable[[object], Row] = partial(tuple.__new__, Row)  # `Row._make` is Python, at several times the cost


def read_saved(database: sqlite3.Connection, since: int) -> Saved:
    checkpoint = next(map(Row._make, database.execute(f"SELECT {_ROW} FROM checkpoint").fetchall()), None)
    start = 0 if checkpoint is None else min(since or checkpoint.position, checkpoint.position)
    log = database.execute(f"SELECT {_ROW} FROM log WHERE position >= ? ORDER BY position", (start,))
    return Saved(checkpoint, list(map(Row._make, log)))


class SqliteDatabase(Database):
    reads_cheaply = True

    def __init__(self, path: Path, on_corrupt: str) -> None:
        self.place = str(path)
        self._path = path
        self._on_corrupt = on_corrupt
        self._folder = MembersFolder(path)
        self._folder_name = str(self._folder.path)
        self._explaining = Explaining(self._explain)
        self._file: SqliteFile | None = None
        self._file_ids: dict[str, files.FileId | None] = {}  # of the last connection's database and log
        self._member = 0
        self._version = 0  # of the file's format, as last read
        self._has_turn = False  # on the member's own thread
        self._must_check = False  # another member has found damage
        self._lacked_log = False
        self._is_first = False  # nothing that this member has written is in the database itself yet
        self._damage: tuple[Corrupt, object] | None = None  # and the file that had it
        # Held while it uses SQLite or changes its descriptors, and so across a fork.
        self.busy = threads.RLock()
        _databases.add(self)

    def load(self, since: int) -> Saved:
        with self._explaining:
            if self._has_turn:
                assert self._file is not None
                return read_saved(self._file.connection, since)
            database = self._take_turn()  # only to connect
            with self.busy:
                self._end_turn()
                database.execute("BEGIN")
                self._check_version(database)
                saved = read_saved(database, since)
                database.execute("COMMIT")
            return saved

    def read_ahead(self, since: int) -> list[Row]:
        with self._explaining, self.busy:
            file = self._file
            is_usable = file is not None and not file.has_moved(self._folder_name, self._folder.id)
            return self._read_log(file.connection, since, None) if file is not None and is_usable else []

    def may_have_gone_back(self, position: int, checksum: int) -> bool:
        """Files that are only missing don't count. A turn could get in the way of deleting their folder."""
        with self._explaining:
            return self._must_check or any(file_id(name) not in (None, known) for name, known in self._file_ids.items())

    def begin(self, since: int, most: int | None, size: int) -> Opening:
        with self._explaining:
            opening = self._begin(self._take_turn(), since, most)
        if self._must_check:
            self._must_check, opening.log = False, []  # the member finds its place missing, and reads it all again
        return opening

    def try_begin(self, since: int, most: int, due_at: float) -> Opening | None:
        with self._explaining:
            if (file := self._file) is None or self._must_check:
                return None
            if not self._folder.take_turn(waits=False):
                raise TurnTaken
            if file.has_moved(self._folder_name, self._folder.id) or not self._folder.is_enrolled():
                self._folder.end_turn()
                return None
            return self._begin(file.connection, since, most)

    def mend(self) -> None:
        with self.busy:
            self._disconnect(keep_log=True)
            self._folder.lives.forget()
            self._folder.end_turn()

    def enrol(self, member: int) -> None:
        with self._explaining:
            self._folder.resign()
            self._is_first = not self._folder.living()
            self._folder.enrol(member)
            self._member = member

    def dead(self, members: Collection[int]) -> list[int]:
        with self._explaining:
            dead = self._folder.lives.dead(members)
        if dead and self._lacked_log:
            logger.warning("%s Its last changes may be lost.", printable(files.missing_log(self._path)))
        self._lacked_log = False
        return dead

    def commit(self, write: Write | None, wake: Collection[int], gone: Collection[int]) -> None:
        assert self._file is not None
        with self._explaining:
            execute = self._file.connection.execute
            if write is not None:
                execute("INSERT INTO log VALUES (?, ?, ?)", write.entry)
                if write.checkpoint is not None:
                    execute("DELETE FROM checkpoint")
                    execute("DELETE FROM log WHERE position < ?", (write.trim_before,))
                    execute("INSERT INTO checkpoint VALUES (?, ?, ?)", write.checkpoint)
                    if self._version != SHARED_TABLE.version:
                        execute(f"PRAGMA user_version = {SHARED_TABLE.version}")
            execute("COMMIT")
        if self._is_first:
            # From now on the database itself lists a member, which shows that a copy of it needs the log.
            self._is_first = False
            with suppress(sqlite3.Error):
                self._file.checkpoint()
        for member in gone:
            self._folder.remove(member)
        if self._member in gone:
            self._member = 0
        for member in wake:  # in the turn, since a member that has died looks alive meanwhile
            with self._explaining:
                self._folder.lives.wake(member, WAKE)
        self._end_turn()

    def abort(self) -> None:
        with self.busy:
            if self._file is not None:
                with suppress(sqlite3.Error):
                    self._file.connection.rollback()
            self._end_turn()

    def take_wake_ups(self, is_readable: bool) -> bool:
        if CHECK_THE_FILE in (messages := self._folder.lives.take_messages() if is_readable else b""):
            self._must_check = True
            self._disconnect(keep_log=True)  # it may have cached the pages as they were
        return bool(messages)

    def wake_up_descriptor(self) -> int | None:
        return self._folder.lives.wake_up_descriptor()

    def give_up_on(self, damage: Corrupt) -> None:
        with self.busy, suppress(OSError):
            self._folder.resign()
            for member in self._folder.living():
                self._folder.lives.wake(member, CHECK_THE_FILE)
        self._disconnect(keep_log=True)
        self.close()
        self._damage = damage, file_id(self._path)

    def why_stuck(self) -> str:
        if (pid := self._folder.whose_turn()) is None:
            return "Its members are busy."
        return f"Process {pid} is in the middle of a call, and may be stopped. Resume it or end it."

    def close(self) -> None:
        with self.busy:
            self._folder.resign()
            self._disconnect(keep_log=self._member != 0)  # a file with members and no log passes for a bad copy
            self._member = 0
            self._folder.close()

    # Turns and connections

    def _take_turn(self) -> sqlite3.Connection:
        while True:
            with self.busy:
                if self._file is None and not self._folder.path.exists():
                    self._check_before_touching()
                self._folder.open()
            self._folder.take_turn(waits=True)
            self.busy.acquire()
            self._has_turn = True
            if self._file is None or self._file.has_moved(self._folder_name, self._folder.id):
                self._disconnect(keep_log=True)
                if self._member and not self._path.exists():
                    raise Removed("The table was deleted.")
                if file_id(self._folder.path) != self._folder.id:
                    self._end_turn()
                    self._folder.close()
                    continue
                self._connect()
            if self._member and not self._folder.is_enrolled():
                self._folder.enrol(self._member)
            assert self._file is not None
            return self._file.connection

    def _begin(self, database: sqlite3.Connection, since: int, most: int | None) -> Opening:
        database.execute("BEGIN IMMEDIATE")
        log, read_at = self._read_log(database, since, most), clocks.monotonic()
        return Opening(log, clocks.wall_time(), read_at, self._version)

    def _end_turn(self) -> None:
        self._folder.end_turn()
        if self._has_turn:
            self._has_turn = False
            self.busy.release()

    def _read_log(self, database: sqlite3.Connection, since: int, most: int | None) -> list[Row]:
        try:
            return list(map(_as_row, database.execute(_READ_LOG, (since, since, most or -1))))
        finally:
            self._check_version(database)  # afterwards, so that nothing of a newer format can pass for damage

    def _check_version(self, database: sqlite3.Connection) -> None:
        [(version,)] = database.execute("PRAGMA user_version")
        self._version = version
        if version != SHARED_TABLE.version:
            identify(self._path, SHARED_TABLE.application_id, version)

    def _check_before_touching(self) -> None:
        if self._member and not self._path.exists():
            raise Removed("The table was deleted.")
        files.require_plain_file(self._path)
        with suppress(Corrupt):  # perhaps it is only being made. That shows in the turn
            files.has_contents(self._path, SHARED_TABLE)

    def _connect(self) -> None:
        path, record = self._path, self._folder.path / "files"
        files.require_plain_file(path)
        if self._damage is not None:
            (damage, damaged_file), self._damage = self._damage, None
            if damaged_file == file_id(path):
                if self._folder.living():
                    raise damage.while_members_remain()
                files.set_aside(path, damage, self._on_corrupt)
        if not path.exists() or self._log_is_anothers(record):
            files.remove_log(path)
        self._lacked_log = files.has_contents(path, SHARED_TABLE) and not files.has_log(path)
        self._file = SqliteFile(path, lambda database: database.executescript(_SCHEMA), busy_timeout=_BUSY_TIMEOUT)
        self._file_ids = self._file.ids
        files.read_kind(self._file.connection, path, SHARED_TABLE)
        with suppress(OSError):
            record.touch(0o600)
            record.write_text(" ".join(str(file[1]) for file in self._file.ids.values() if file))
        for file in (path, sidecar(path, "-wal"), sidecar(path, "-shm"), record):
            self._folder.access.grant(file)

    def _log_is_anothers(self, record: Path) -> bool:
        """Whether live members have lost their database or their log, and left the rest of that pair's files behind."""
        with suppress(FileNotFoundError, ValueError):
            database, log = map(int, record.read_text().split())
            if not files.has_log(self._path):
                is_left_behind = sidecar(self._path, "-shm").exists()
            else:
                is_left_behind = (
                    sidecar(self._path, "-wal").stat().st_ino == log and self._path.stat().st_ino != database
                )
            return is_left_behind and bool(self._folder.living())
        return False

    def _disconnect(self, *, keep_log: bool = False) -> None:
        with self.busy:
            if (file := self._file) is not None:
                self._file = None
                file.close(keep_log=keep_log)

    def _explain(self, error: BaseException) -> StateError | None:
        if not (isinstance(error, sqlite3.Error) or (isinstance(error, OSError) and error.errno)):
            return None  # which may be a signal handler's TimeoutError
        if files.is_damage(error):
            return Corrupt(self._path, error, SHARED_TABLE)
        is_refused = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_READONLY", "SQLITE_ERROR"))
        will_last = error.errno not in ERRORS_THAT_MAY_PASS if isinstance(error, OSError) else is_refused
        message = f"Can't use the shared table {self.place}: {files.why_it_failed(error)}."
        return (StateError if will_last and not self._member else Unavailable)(message, self.place)


# A connection mustn't cross a fork, and a child that kept the descriptors would keep a dead parent alive.

_databases: WeakSet[SqliteDatabase] = WeakSet()
_forking = threads.RLock()
_paused: list[SqliteDatabase] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        is_in_turn = threads.is_mine(database.busy)  # a finalizer or a signal handler is forking
        database.busy.acquire()
        _paused.append(database)
        if not is_in_turn:
            database._disconnect(keep_log=True)


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().busy.release()
    _forking.release()


def _after_fork_in_child() -> None:
    global _forking
    _forking = threads.RLock()
    _paused.clear()
    for database in _databases:
        database._folder.close()
        database._file = None
    _databases.clear()


threads.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
