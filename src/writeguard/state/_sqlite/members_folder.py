"""The folder beside a shared SQLite file, through which its members take turns, wake each other and show life.

Each member keeps a FIFO open for reading. Writing a byte to it wakes the member. When the process dies the kernel
closes it, and then it can't be opened for writing.
"""

import errno
import fcntl
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..._values.errors import StateError
from .. import _native
from .access import Access
from .files import file_id, sidecar

WAKE, CHECK_THE_FILE = b"\0", b"!"
_NO_FIFOS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)  # as on FAT, SMB, or a Windows drive in WSL


class MembersFolder:
    def __init__(self, database: Path) -> None:
        self.path = sidecar(database, "-members")
        self._turn: int | None = None
        self._own: int | None = None
        self._own_name = ""
        self._signature = b"%-10d" % os.getpid()
        self._has_signed = False
        self._others: dict[int, int] = {}  # by member, its FIFO, open for writing
        self._hung_up = _native.new_poll()

    def open(self) -> None:
        if self._turn is not None:
            return
        Access.make_folder(self.path.parent)
        self.access = Access.in_folder(self.path.parent)
        if not self.path.exists():
            # Made under another name, so that no other user finds it before they may use it.
            draft = Path(tempfile.mkdtemp(dir=self.path.parent, prefix=f".{self.path.name[:100]}-"))
            (draft / "turn").touch(0o600)
            self.access.grant(draft / "turn")
            self.access.grant(draft)
            try:
                draft.rename(self.path)
            except OSError:
                shutil.rmtree(draft)
                if not self.path.is_dir():
                    raise
        self._turn = os.open(self.path / "turn", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self.access.grant(self.path / "turn")
        self.id = file_id(self.path)

    def close(self) -> None:
        """Only closes, so that a forked child can use it too."""
        self.forget_the_others()
        descriptors, self._turn, self._own = (self._turn, self._own), None, None
        for descriptor in descriptors:
            if descriptor is not None:
                _native.close(descriptor)

    # Turns. SQLite's own lock makes its waiters poll, and some then starve.

    def take_turn(self) -> None:
        assert self._turn is not None
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._sign(self._signature)

    def take_turn_if_free(self) -> bool:
        assert self._turn is not None
        try:
            fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._sign(self._signature)
        return True

    def end_turn(self) -> None:
        if self._turn is not None:
            if self._has_signed:
                self._sign(b" " * 10)
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def whose_turn(self) -> int | None:
        """The pid of the process that has the turn."""
        with suppress(OSError):
            if signed := (self.path / "turn").read_bytes().strip():
                return int(signed) if signed.isdigit() else None
            # It was stopped just before it signed, or just after it wiped that out.
            inode = (self.path / "turn").stat().st_ino
            if found := re.search(rf"^\d+: FLOCK .* (\d+) \w+:\w+:{inode} ", Path("/proc/locks").read_text(), re.M):
                return int(found[1])
        return None

    def _sign(self, text: bytes) -> None:
        assert self._turn is not None
        self._has_signed = text is self._signature
        try:
            os.pwrite(self._turn, text, 0)
        except OSError as error:  # it is only for messages, and the disk may be full
            if error.errno is None:  # a signal handler's, such as TimeoutError
                raise

    # Life

    def enrol(self, member: int) -> None:
        self.resign()
        self._own_name = str(self.path / str(member))
        self.remove(member)
        try:
            os.mkfifo(self._own_name, 0o600)
        except OSError as error:
            if error.errno not in _NO_FIFOS:
                raise
            problem = f"The disk of {self.path} can't have a FIFO, which a shared table needs ({error.strerror})."
            raise StateError(f"{problem} Put the table on a disk of this system's own kind.", str(self.path)) from error
        self.access.grant(self._own_name)
        self._own = os.open(self._own_name, os.O_RDWR | os.O_NONBLOCK)  # for writing too, so that it never hangs up

    def resign(self) -> None:
        if (own := self._own) is not None:
            self._own = None
            with suppress(OSError):
                os.unlink(self._own_name)
            _native.close(own)

    def open_for_life(self, member: int) -> int:
        """A descriptor that keeps a member alive, in whichever process has it. Nobody may read from it."""
        return os.open(self.path / str(member), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)

    def is_enrolled(self) -> bool:
        return self._own is not None and os.access(self._own_name, os.F_OK)

    @property
    def watches_others(self) -> bool:
        return bool(self._others)

    def dead(self, members: Collection[int]) -> list[int]:
        # On Linux one poll tells which FIFOs have lost their reader. Elsewhere each has to be opened anew.
        hung_up = dict(self._hung_up.poll(0)) if sys.platform == "linux" else None
        if hung_up == {} and self._others.keys() == members:
            return []
        for member, descriptor in list(self._others.items()):
            if hung_up is None or descriptor in hung_up or member not in members:
                self._forget(member)
        return sorted(member for member in members if member not in self._others and not self._reach(member))

    def living(self) -> list[int]:
        """Going by the folder alone, from which it clears the dead away."""
        members = {int(entry.name) for entry in self.path.iterdir() if entry.name.isdigit() and entry.is_fifo()}
        for member in self.dead(members):
            members.remove(member)
            self.remove(member)
        return sorted(members)

    def remove(self, member: int) -> None:
        with suppress(OSError):
            (self.path / str(member)).unlink()

    def forget_the_others(self) -> None:
        others, self._others, self._hung_up = self._others, {}, _native.new_poll()
        for descriptor in others.values():
            _native.close(descriptor)

    def _reach(self, member: int) -> bool:
        try:
            descriptor = os.open(self.path / str(member), os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            # A live member whose FIFO was deleted makes it again at its next turn, or learns there that it is out.
            if error.errno in (errno.ENXIO, errno.ENOENT, errno.ENOTDIR):
                return False
            raise
        self._others[member] = descriptor
        self._hung_up.register(descriptor, 0)
        return True

    def _forget(self, member: int) -> None:
        self._hung_up.unregister(descriptor := self._others.pop(member))
        _native.close(descriptor)

    # Waking

    def wake(self, member: int, message: bytes = WAKE) -> None:
        """In a turn, since it opens the FIFO for reading too. Otherwise one that had just died would send SIGPIPE."""
        if member in self._others:
            with suppress(BlockingIOError, FileNotFoundError):  # it has been woken plenty, or has left
                descriptor = os.open(f"{self.path}/{member}", os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
                try:
                    os.write(descriptor, message)
                finally:
                    _native.close(descriptor)

    @property
    def wake_up_descriptor(self) -> int | None:
        return self._own

    def take_messages(self) -> bytes:
        try:
            return b"" if self._own is None else os.read(self._own, 65536)
        except BlockingIOError:
            return b""
