"""Using a SQLite file safely inside someone else's program, which may read it, delete it or fork at any time.

The *WAL* is SQLite's write-ahead log, the file beside the database whose name ends in `-wal`.
"""

import itertools
import os
import shutil
import sqlite3
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from ..._platform import threads
from ..._runtime.callbacks import logger
from ..._values.errors import StateError
from ..._values.text import printable
from .._identity import STATE_FILE, Corrupt, Kind, identify

T = TypeVar("T")
FileId = tuple[int, int]

SQLITE_MAGIC = b"SQLite format 3\0"

_COARSEST_FILE_TIME = 2 * 10**9  # Some file systems keep times only to this many nanoseconds.
_LONGEST_IDLE_WAL = 6 << 20  # This is a little over what SQLite writes between two of its own checkpoints.
# A connection keeps a shared lock on these bytes, to show that the database and the WAL's index are in use.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
# The database comes last, so that a crash in between never leaves a WAL beside a new one.
_PARTS = ("-wal", "-shm", "-journal", "")

# This is held while this process opens, closes or reads a file, since those disturb each other. It is also held across
# a fork.
_opening = threads.RLock()
_open_files: WeakSet["SqliteFile"] = WeakSet()
# These databases were open at a fork. Each comes with the index of its WAL.
_inherited: dict[FileId | None, FileId | None] = {}


class SqliteFile:
    """A connection that writes, in WAL mode. A file that is missing or empty gets the `schema`."""

    def __init__(self, path: Path, schema: Callable[[sqlite3.Connection], object], *, busy_timeout: float) -> None:
        self.path = path
        self._folder = str(path.parent)
        self._folder_at_rest: tuple[int, int] | None = None
        self._in_use: dict[str, int] = {}
        with _opening:
            if not _size(path):
                _create(path, schema)
            self.connection = sqlite3.connect(path, timeout=busy_timeout, isolation_level=None, check_same_thread=False)
            try:
                self.connection.execute("PRAGMA journal_mode = WAL")
                self.connection.execute("PRAGMA synchronous = NORMAL")
                # On macOS, a plain `fsync` leaves data in the drive's cache, so a power cut could damage the file.
                self.connection.execute("PRAGMA checkpoint_fullfsync = ON")
                self.connection.execute(f"PRAGMA journal_size_limit = {_LONGEST_IDLE_WAL}")
                self.connection.execute("SELECT count(*) FROM sqlite_master").fetchall()  # This opens the WAL.
                self.ids = {name: file_id(name) for name in (str(path), f"{path}-wal")}
                self._mark_in_use()
            except BaseException:
                self.close()
                raise
            _open_files.add(self)

    def has_moved(self, other: str, other_id: FileId | None) -> bool:
        """Return whether the database, its WAL or the `other` entry of their folder has been deleted or replaced."""
        # Any of those changes the folder's time, which is one `stat` instead of three. A recent time can't be relied
        # on, since a second change within the same tick wouldn't move it.
        folder = _last_change(self._folder)
        if folder is not None and folder == self._folder_at_rest:
            return False
        if file_id(other) != other_id or any(file_id(name) != known for name, known in self.ids.items()):
            return True
        if folder is not None and folder[1] < time.time_ns() - _COARSEST_FILE_TIME:
            self._folder_at_rest = folder
        return False

    def checkpoint(self) -> None:
        """Copy the WAL into the database, as far as readers allow."""
        self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self, *, keep_wal: bool = False) -> None:
        """Close it. Unless `keep_wal` is set, the last connection empties the WAL into the database and deletes it."""
        with _opening:
            if not keep_wal:
                for part, descriptor in self._in_use.items():
                    _lock_bytes(descriptor, *_IN_USE[part], take=False)
            self.connection.close()
            self._close_descriptors()
            _open_files.discard(self)

    def _mark_in_use(self) -> None:
        """Take SQLite's two lasting locks again, in a form that can't be lost.

        Its own are POSIX locks, which a process loses when it closes any descriptor of the file, as a backup would. The
        next connection would then delete the WAL, or truncate its index and kill this process with SIGBUS.
        """
        for part in _IN_USE if sys.platform in ("linux", "darwin") else ():
            self._in_use[part] = os.open(sidecar(self.path, part), os.O_RDONLY)
            _lock_bytes(self._in_use[part], *_IN_USE[part], take=True)

    def _close_descriptors(self) -> None:
        while self._in_use:
            os.close(self._in_use.popitem()[1])

    def _disown(self) -> None:
        """Drop the parent's connection in a forked child, without closing it."""
        _inherited[self.ids[str(self.path)]] = file_id(sidecar(self.path, "-shm"))
        self._close_descriptors()
        # Closing a connection can checkpoint the file and delete its WAL, and Python closes whatever it frees, even at
        # exit. A reference that is never given back is the only way to prevent that.
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.connection))


def _create(path: Path, schema: Callable[[sqlite3.Connection], object]) -> None:
    """Make the database in one write, so that a kill leaves either an empty file or one that is marked as ours."""
    draft = sidecar(path, "-new")  # The draft is a file, since not every SQLite can serialize a database in memory.
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        with closing(sqlite3.connect(draft, isolation_level=None)) as database:
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            schema(database)
        contents = draft.read_bytes()
    finally:
        draft.unlink(missing_ok=True)
    if not path.exists():
        path.touch(0o600)  # SQLite gives the WAL the same mode.
    try:
        path.write_bytes(contents)
    except OSError:
        os.truncate(path, 0)
        raise


def _lock_bytes(descriptor: int, start: int, length: int, *, take: bool) -> None:
    """Take or drop a shared lock that belongs to the open file and not to the process, if the system has those."""
    import fcntl

    kind = fcntl.F_RDLCK if take else fcntl.F_UNLCK
    # These numbers are F_OFD_SETLK. A Python that was built against an old C library lacks that name.
    if sys.platform == "darwin":
        command, flock = 90, struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    else:
        command, flock = 37, struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)
    with suppress(OSError):  # SQLite's own locks are still there, and no member relies on these to exclude another.
        fcntl.fcntl(descriptor, command, flock)


def _after_fork_in_child() -> None:
    global _opening
    _opening = threads.RLock()
    for file in _open_files:
        file._disown()
    _open_files.clear()


threads.register_at_fork(
    before=lambda: _opening.acquire(),
    after_in_parent=lambda: _opening.release(),
    after_in_child=_after_fork_in_child,
)


# Before a file is opened


def require_plain_file(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        kind = "a folder" if os.path.isdir(path) else "a device or pipe"
        raise StateError(f"{path} is {kind}, so it can't be a state file. Name a file.", str(path))


def has_contents(path: Path, kind: Kind) -> bool:
    """Return `False` for a file that is missing or empty. Refuse any that isn't of this kind, and leave it as it is."""
    if not _size(path):
        if path.exists() and _size(sidecar(path, "-wal")):
            raise Corrupt(path, "only its log is left", kind)
        return False  # Someone has made it for us with `touch`, or a first start was killed.
    # SQLite mustn't open another program's file, since it may roll that back or delete its WAL.
    with _opening:
        if any(file.ids[str(file.path)] == file_id(path) for file in _open_files):
            # Opening and closing it ourselves would drop SQLite's locks.
            peek(path, lambda database: read_kind(database, path, kind))
            return True
        with path.open("rb") as file:
            header = file.read(100)
    if not header.startswith(SQLITE_MAGIC) or len(header) < 100:
        raise Corrupt(path, "it isn't a SQLite database", kind)
    identify(path, int.from_bytes(header[68:72]), int.from_bytes(header[60:64]), kind)
    return True


def escape_inherited_state(path: Path) -> None:
    """Give a file a new inode if it was open when this process was forked. Only its one user may do this.

    SQLite knows a file by its inode, and would otherwise go by what the parent knew of its locks and its WAL.
    """
    if path.exists() and file_id(path) in _inherited:
        os.replace(shutil.copy(path, sidecar(path, ".new")), path)
        sidecar(path, "-shm").unlink(missing_ok=True)


def remove_wal(path: Path) -> None:
    """Remove a WAL whose database has gone. SQLite would apply it to the next file of that name."""
    for part in ("-wal", "-shm"):
        sidecar(path, part).unlink(missing_ok=True)


def set_aside(path: Path, error: Corrupt, on_corrupt: str) -> None:
    """Make way for a new, empty file, unless the user has asked for an error."""
    if on_corrupt == "raise":
        raise StateError(f"{error} Move it away to start empty.", str(path)) from error
    names = (sidecar(path, f".corrupt-{number}") for number in itertools.count(1))
    aside = next(name for name in names if not any(os.path.lexists(sidecar(name, part)) for part in _PARTS))
    for part in _PARTS:
        with suppress(FileNotFoundError):
            sidecar(path, part).rename(sidecar(aside, part))
    logger.warning("%s Starting empty; it is kept as %s.", str(error), printable(str(aside)))


# Reading


def peek(path: Path, read: Callable[[sqlite3.Connection], T]) -> T:
    """Read a file as of one moment, without changing it or getting in its writer's way."""
    # Even a read-only connection creates a WAL beside a file that has none. Nobody is using such a file, so read it as
    # immutable, and trust the result unless a guard has started meanwhile.
    if (before := _rest_state(path)) is not None:
        try:
            contents = _read(path, "immutable=1", read)
            if _rest_state(path) == before:
                return contents
        except (StateError, sqlite3.DatabaseError):
            if _rest_state(path) == before:
                raise
    if _inherited.get(file_id(path), index := file_id(sidecar(path, "-shm"))) != index:
        raise StateError(f"{path} was open when this process was forked. Read it from another process.", str(path))
    return _read(path, "mode=ro", read)


def read_kind(database: sqlite3.Connection, path: Path, expected: Kind | None = None) -> Kind:
    with finding_damage(path, expected or STATE_FILE):
        numbers = [database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")]
    return identify(path, numbers[0], numbers[1], expected)


@contextmanager
def finding_damage(path: Path, kind: Kind) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            raise Corrupt(path, error, kind) from error
        raise


def is_damage(error: Exception) -> bool:
    """Return whether the error shows damage. A lack of permission, say, tells nothing about the contents."""
    is_said = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
    return is_said or str(error).startswith("no such table")  # All the rows of that table are missing.


def why_it_failed(error: Exception) -> str:
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return "it is busy, since another connection has it locked. Close that one"
    if getattr(error, "sqlite_errorname", "") == "SQLITE_ERROR":
        return f"{error}. It is left as it is. Upgrade writeguard, or if this is the newest release, report it"
    return f"{error}. Check its {'permissions' if isinstance(error, PermissionError) else 'disk'}"


def missing_wal(path: Path) -> str:
    return f"{path} was in use when it was copied, and its log, {path.name}-wal, is missing."


def has_wal(path: Path) -> bool:
    return sidecar(path, "-wal").exists()


def sidecar(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def file_id(path: Path | str) -> FileId | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _last_change(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_ctime_ns


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _rest_state(path: Path) -> tuple[int, int] | None:
    status = path.stat()
    return None if has_wal(path) else (status.st_mtime_ns, status.st_size)


def _read(path: Path, option: str, read: Callable[[sqlite3.Connection], T]) -> T:
    with _opening, closing(sqlite3.connect(f"{path.as_uri()}?{option}", uri=True, isolation_level=None)) as database:
        database.execute("BEGIN")
        return read(database)
