"""The folder beside a shared SQLite file, through which its members take turns, wake each other and show life."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ..._platform import IS_WINDOWS, files, threads
from ..._platform.lives import Lives, is_of_a_life
from ..._values.errors import StateError
from .access import Access
from .files import file_id, sidecar

WAKE, CHECK_THE_FILE = b"\0", b"!"
_NO_FIFOS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)  # as on FAT, SMB, or a Windows drive in WSL
_ON_WINDOWS = "windows"  # a file that says whose folder it is


class MembersFolder:
    def __init__(self, database: Path) -> None:
        self.path = sidecar(database, "-members")
        self.lives = Lives(self.path)
        self._turn: int | None = None
        self._own_name = ""
        self._signature = b"%-10d" % os.getpid()
        self._has_signed = False

    def open(self) -> None:
        if self._turn is not None:
            return
        Access.make_folder(self.path.parent)
        self.access = Access.in_folder(self.path.parent)
        if not self.path.exists():
            self._make()
        self.require_this_system()
        self._turn = files.open_for_locking(self.path / "turn")
        self.access.grant(self.path / "turn")
        self.id = file_id(self.path)

    def require_this_system(self) -> None:
        """Windows and WSL don't see each other's locks, so each would take the other's members for dead."""
        if self.path.exists() and (is_windows := (self.path / _ON_WINDOWS).exists()) != IS_WINDOWS:
            raise StateError(
                f"{self.path} was made {'on' if is_windows else 'outside'} Windows, and a table in a file serves one "
                "system. Delete that folder once nobody uses the table there, or share one on PostgreSQL.",
                str(self.path),
            )

    def close(self) -> None:
        """Only closes, so that a forked child can use it too."""
        self.lives.forget()
        self.lives.hide()
        self._own_name = ""
        if (turn := self._turn) is not None:
            self._turn = None
            threads.close(turn)

    def _make(self) -> None:
        """Under another name, so that no other user finds it before they may use it."""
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

    # Turns. SQLite's own lock makes its waiters poll, and some then starve.

    def take_turn(self, *, waits: bool) -> bool:
        assert self._turn is not None
        if is_taken := files.lock(self._turn, waits=waits):
            self._sign(self._signature)
        return is_taken

    def end_turn(self) -> None:
        if self._turn is not None:
            if self._has_signed:
                self._sign(b" " * 10)
            files.unlock(self._turn)

    def whose_turn(self) -> int | None:
        """The pid of the process that has the turn."""
        with suppress(OSError):
            if signed := (self.path / "turn").read_bytes().strip():
                return int(signed) if signed.isdigit() else None
        return files.locker_of(self.path / "turn")  # it was stopped just before it signed, or just after it wiped that

    def _sign(self, text: bytes) -> None:
        assert self._turn is not None
        self._has_signed = text is self._signature
        try:
            files.write_at_the_start(self._turn, text)
        except OSError as error:  # it is only for messages, and the disk may be full
            if error.errno is None:  # a signal handler's, such as TimeoutError
                raise

    # Life

    def enrol(self, member: int) -> None:
        self.resign()
        self._own_name = str(self.path / str(member))
        self.remove(member)
        try:
            self.lives.show(self._own_name)
        except OSError as error:
            if error.errno not in _NO_FIFOS:
                raise
            problem = f"The disk of {self.path} can't have a FIFO, which a shared table needs ({error.strerror})."
            raise StateError(f"{problem} Put the table on a disk of this system's own kind.", str(self.path)) from error
        self.access.grant(self._own_name)

    def resign(self) -> None:
        name, self._own_name = self._own_name, ""
        self.lives.hide()
        with suppress(OSError):
            os.unlink(name)

    def is_enrolled(self) -> bool:
        return self.lives.is_shown(self._own_name)

    def living(self) -> list[int]:
        """Going by the folder alone, from which it clears the dead away."""
        members = {int(entry.name) for entry in self.path.iterdir() if is_of_a_life(entry)}
        for member in self.lives.dead(members):
            members.remove(member)
            self.remove(member)
        return sorted(members)

    def remove(self, member: int) -> None:
        with suppress(OSError):
            (self.path / str(member)).unlink()
