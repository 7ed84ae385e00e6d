"""The folder beside a shared SQLite file, through which its members take turns, count as alive and wake each other."""

import os
import shutil
import stat
import sys
import tempfile
from _thread import RLock
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._platform import IS_WINDOWS, clocks, files, threads
from ..._platform.liveness import Liveness
from ..._values.errors import StateError
from .sqlite_file import file_id, sidecar


class Access(NamedTuple):
    """Files are private, unless their folder is one that a group can write to and others can't.

    What root makes in a user's folder is given to that user, who would otherwise be shut out.
    """

    group: int | None
    owner: tuple[int, int] | None

    @classmethod
    def in_folder(cls, folder: Path) -> "Access":
        status = folder.stat()
        group = status.st_gid if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP else None
        return cls(group, (status.st_uid, status.st_gid) if status.st_uid and not os.geteuid() else None)

    @classmethod
    def make_folder(cls, path: Path) -> None:
        for folder in (*reversed(path.parents), path):
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
                cls.in_folder(folder.parent).grant(folder)

    def grant(self, path: Path | str) -> None:
        """Set the owner and mode of something that this process may have made. Another user's is right already."""
        self.hand_to_the_owner(path)
        if self.group is not None:
            with suppress(PermissionError):
                os.chown(path, -1, self.group)
                os.chmod(path, 0o2770 if os.path.isdir(path) else 0o660)

    def hand_to_the_owner(self, path: Path | str) -> None:
        if self.owner is None:
            return
        # A link is never followed, since the user could get another file of root's in that way.
        with suppress(PermissionError):
            made = os.lstat(path)
            if not made.st_uid and (stat.S_ISDIR(made.st_mode) or made.st_nlink == 1):
                os.lchown(path, *self.owner)


WAKE, CHECK_THE_FILE = b"\0", b"!"
_ON_WINDOWS = "windows"  # This file is there if the folder was made on Windows.
_SYSTEM = "system"  # This file has the name of the system, and a random word that `renew` changes.


class MembersFolder:
    def __init__(self, database: Path) -> None:
        self.path = sidecar(database, "-members")
        self.liveness = Liveness(self.path)
        self._member = 0

    def open(self) -> None:
        Access.make_folder(self.path.parent)
        self.access = Access.in_folder(self.path.parent)
        if not self.path.exists():
            self._make()
        self.require_this_system()
        self.id = file_id(self.path)

    def require_this_system(self) -> None:
        """Refuse a folder that another system has made. Two systems don't see each other's locks.

        Each would take the other's members for dead. Windows and WSL can meet in one folder, and so can a Mac and its
        Linux containers.
        """
        if not self.path.exists():
            return
        if (is_windows := (self.path / _ON_WINDOWS).exists()) != IS_WINDOWS:
            where = "on Windows" if is_windows else "outside Windows"
        elif (system := self._read_system().partition(" ")[0]) not in ("", sys.platform):
            where = f"on {system!r:.20}, and this is {sys.platform!r}"
        else:
            return
        raise StateError(
            f"{self.path} was made {where}, and a table in a file serves one system. Delete that folder once nobody "
            "uses the table there, or share one on PostgreSQL.",
            str(self.path),
        )

    def close(self) -> None:
        """Close its descriptors and change nothing, so that a forked child can call this too."""
        self.liveness.forget()
        self.liveness.hide()

    def _make(self) -> None:
        """Make the folder under another name first, so that no other user finds it before they may use it."""
        draft = Path(tempfile.mkdtemp(dir=self.path.parent, prefix=f".{self.path.name[:100]}-"))
        for name in ("turn", _ON_WINDOWS) if IS_WINDOWS else ("turn",):
            (draft / name).touch(0o600)
            self.access.grant(draft / name)
        self.access.grant(draft)
        try:
            draft.rename(self.path)
        except OSError:
            shutil.rmtree(draft)
            if not self.path.is_dir():
                raise

    # The rest is done in a turn.

    def identity(self) -> str:
        """Return words that change at `renew`, when the folder is restored or made anew, and at a boot."""
        if not self._read_system():
            self.renew()
        status = (self.path / _SYSTEM).stat()
        return f"{self._read_system()} {status.st_ctime_ns} {clocks.boot()}"

    def renew(self) -> None:
        (draft := self.path / f"{_SYSTEM}-new").touch(0o600)
        draft.write_text(f"{sys.platform} {os.urandom(4).hex()}", encoding="ascii")
        self.access.grant(draft)
        draft.replace(self.path / _SYSTEM)

    def _read_system(self) -> str:
        with suppress(FileNotFoundError):
            return (self.path / _SYSTEM).read_text(encoding="ascii", errors="replace")
        return ""

    def enrol(self, member: int) -> None:
        self.resign()
        self._member = member
        self.liveness.remove(member)
        for name in self.liveness.show(member):
            self.access.grant(name)

    def resign(self) -> None:
        member, self._member = self._member, 0
        self.liveness.hide()
        if member:
            self.liveness.remove(member)

    def living(self) -> list[int]:
        """Return the members that are alive by the folder alone, and remove the files of the dead."""
        members = self.liveness.numbers()
        for member in self.liveness.dead(members):
            members.remove(member)
            self.liveness.remove(member)
        return sorted(members)


# Members take turns by a lock on the file `turn`, since SQLite's own lock makes its waiters poll, and some starve. That
# file also has the pid of the process that has the turn, for messages, and the last position ever written to the log.


_PID_BYTES = 10


class Turns:
    def __init__(self, path: Path, no_fork: RLock) -> None:
        self._path = path
        # This is held while a new descriptor isn't yet stored where a forked child would find it.
        self._no_fork = no_fork
        self._own = files.open_for_locking(path)
        self._held: int | None = None  # It has the turn through this descriptor, or may have.
        self._waiter: _LockingThread | None = None
        self._signature = b"%-*d" % (_PID_BYTES, os.getpid())

    def take(self, timeout: float) -> bool:
        """Return whether it got the turn within this many seconds."""
        self._held = self._own  # This is first, since an interrupt may come just after the lock is taken.
        if not files.lock(self._own, waits=False):
            self._held = self._wait(timeout) if timeout else None
            if self._held is None:
                return False
        self._write(self._signature)
        return True

    def end(self, position: int = 0) -> None:
        """End the turn, if it has it. `position` is that of the entry which it has written."""
        if self._held is not None:
            self._write(b"%*s%-20d" % (_PID_BYTES, b"", position) if position else b" " * _PID_BYTES)
            files.unlock(self._held)
            self._held = None

    def close(self) -> None:
        threads.close(self._own)
        if self._waiter is not None:
            self._waiter.stop()

    def leave_to_the_parent(self) -> None:
        """Call this before `close` in a forked child, which lacks the thread that would close the other descriptor."""
        if (waiter := self._waiter) is not None:
            self._waiter = None
            threads.close(waiter.descriptor)

    def excludes(self) -> bool:
        """In a turn, return whether the disk keeps others from taking it too."""
        other = files.open_for_locking(self._path)
        try:
            return not files.lock(other, waits=False)
        finally:
            threads.close(other)

    def last_position(self) -> int:
        written = self._path.read_bytes()[_PID_BYTES:].strip()
        return int(written) if written.isdigit() else 0

    def holder(self) -> int | None:
        """Return the pid of the process that has the turn."""
        with suppress(OSError):
            if signed := self._path.read_bytes()[:_PID_BYTES].strip():
                return int(signed) if signed.isdigit() else None
        # The holder was stopped just before it wrote its pid, or just after it wiped that.
        return files.locker_of(self._path)

    def _wait(self, timeout: float) -> int | None:
        if self._waiter is None:
            with self._no_fork:
                self._waiter = _LockingThread(self._path)
        return self._waiter.descriptor if self._waiter.lock(timeout) else None

    def _write(self, text: bytes) -> None:
        try:
            files.write_at_the_start(self._own, text)
        except OSError as error:  # Turns don't depend on it, and the disk may be full.
            if error.errno is None:  # An error with no number comes from a signal handler, and isn't ours to drop.
                raise


class _LockingThread:
    """A thread that waits for the file's lock. Nothing can end that wait, and the member has to be able to give up."""

    def __init__(self, path: Path) -> None:
        self.descriptor = files.open_for_locking(path)
        self._is_waiting = self._is_wanted = self._is_stopped = False
        self._mutex = threads.new_lock()
        self._asked, self._answered = threads.new_lock(), threads.new_lock()  # Each is released as a signal.
        self._asked.acquire()
        self._answered.acquire()
        threads.start_thread(self._run, "writeguard turn")

    def lock(self, timeout: float) -> bool:
        """Return whether the descriptor was locked in time. If the lock comes later, the thread unlocks it again."""
        with self._mutex:
            self._is_wanted = True
            self._ask()
        is_locked = self._answered.acquire(timeout=timeout)
        with self._mutex:
            self._is_wanted = False
            return is_locked or self._answered.acquire(blocking=False)

    def stop(self) -> None:
        with self._mutex:
            self._is_stopped = True
            self._ask()

    def _ask(self) -> None:
        if not self._is_waiting:
            self._is_waiting = True
            self._asked.release()

    def _run(self) -> None:
        while self._asked.acquire() and not self._is_stopped:
            files.lock(self.descriptor, waits=True)
            with self._mutex:
                self._is_waiting = False
                if self._is_wanted:
                    self._answered.release()
                    continue
                files.unlock(self.descriptor)
                if self._is_stopped:
                    break
        threads.close(self.descriptor)
