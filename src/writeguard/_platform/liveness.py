"""How the processes of one machine show each other that they are alive, and wake each other.

Each has a file in one folder, named by its number, and keeps that locked. The kernel unlocks it at the process's death.

A wake-up only saves waiting for the next poll. It is a byte in a FIFO beside that file, which reaches other containers
too. Where there can be no FIFO, it is a datagram to the loopback port that the file names.
"""

import errno
import os
import stat
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from . import files, threads
from .waiting import Loopback, new_poll

_FIFO = ".fifo"
_locked: dict[str, int] = {}  # These are the descriptors of this process's own files, by name.


class Liveness:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own_name = ""
        self._fifo: int | None = None
        self._loopback: Loopback | None = None
        self._others: dict[int, int] = {}  # For each other process, this has a descriptor of its file.
        self._fifos: dict[int, int] = {}  # For each that has a FIFO, this has a descriptor that writes to it.
        self._hang_ups = new_poll() if sys.platform == "linux" else None

    # This process

    def show(self, number: int) -> list[str]:
        """Count as alive from now on. Return the files that this has made."""
        name = self._own_name = str(self._folder / str(number))
        own = _locked[name] = files.open_for_locking(name)
        files.lock(own, waits=True)
        # Claude Code's sandbox renames any FIFO that it finds in git's folder.
        if sys.platform != "win32" and not any(part.endswith(".git") for part in self._folder.parts):
            with suppress(OSError):  # FAT and SMB have no FIFOs.
                os.mkfifo(name + _FIFO, 0o600)
                # With a writer of its own, the FIFO never reports a hang-up.
                self._fifo = os.open(name + _FIFO, os.O_RDWR | os.O_NONBLOCK)
                return [name, name + _FIFO]
        with suppress(OSError):  # A sandbox may allow no socket.
            self._loopback = Loopback()
            files.write_at_the_start(own, b"%d" % self._loopback.port)
        return [name]

    def is_shown(self) -> bool:
        return os.access(self._own_name, os.F_OK)

    def hide(self) -> None:
        """Close this process's files. A forked child may call this too, since its parent's copy keeps the lock."""
        own, fifo, loopback = _locked.pop(self._own_name, None), self._fifo, self._loopback
        self._own_name, self._fifo, self._loopback = "", None, None
        if own is not None and sys.platform == "win32":
            files.unlock(own)  # Windows may take its time to do that for a file that is closed.
        for descriptor in (own, fifo):
            if descriptor is not None:
                threads.close(descriptor)
        if loopback is not None:
            loopback.close()

    def wake_up_descriptor(self) -> int | None:
        return self._fifo if self._loopback is None else self._loopback.descriptor

    def take_messages(self) -> bytes:
        if self._loopback is not None:
            return self._loopback.take()
        try:
            return b"" if self._fifo is None else os.read(self._fifo, 65536)
        except BlockingIOError:
            return b""

    # The others

    def numbers(self) -> set[int]:
        return {int(name) for name in os.listdir(self._folder) if name.isdigit()}

    def dead(self, numbers: Collection[int]) -> list[int]:
        others = self._others
        # On Linux, one poll shows that all their FIFOs still have readers, which saves trying each one's lock.
        if self._fifos.keys() == numbers == others.keys() and not (self._hang_ups and self._hang_ups.poll(0)):
            return []
        for number, descriptor in list(others.items()):
            if number not in numbers or not files.is_locked(descriptor):
                self._forget(number)
        return sorted(number for number in numbers if number not in others and not self._reach(number))

    def wake(self, number: int, message: bytes) -> None:
        """Wake another process. Call `dead` first, since a dead one's port may belong to a stranger by now."""
        if (descriptor := self._others.get(number)) is None:
            return
        os.lseek(descriptor, 0, os.SEEK_SET)
        if (port := os.read(descriptor, 5)).isdigit():
            Loopback.send(message, int(port))
        elif sys.platform != "win32":
            with suppress(BlockingIOError, FileNotFoundError):  # Its FIFO is full of wake-ups already, or it has left.
                # It is opened for reading too, since writing to a FIFO whose reader has just died would raise SIGPIPE.
                fifo = os.open(f"{self._folder}/{number}{_FIFO}", os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
                try:
                    os.write(fifo, message)
                finally:
                    threads.close(fifo)

    def remove(self, number: int) -> None:
        for name in (f"{number}{_FIFO}", str(number)):
            with suppress(OSError):  # On Windows, it is left for later while another process has it open.
                (self._folder / name).unlink()

    def forget(self) -> None:
        others, fifos, self._others, self._fifos = self._others, self._fifos, {}, {}
        self._hang_ups = self._hang_ups and new_poll()
        for descriptor in (*others.values(), *fifos.values()):
            threads.close(descriptor)

    def _forget(self, number: int) -> None:
        threads.close(self._others.pop(number))
        if self._hang_ups and number in self._fifos:
            self._hang_ups.unregister(fifo := self._fifos.pop(number))
            threads.close(fifo)

    def _reach(self, number: int) -> bool:
        name = self._folder / str(number)
        try:
            if sys.platform != "win32" and stat.S_ISFIFO(os.lstat(name).st_mode):
                return _has_a_reader(name)
            self._others[number] = files.open_for_looking(name)
        except (FileNotFoundError, NotADirectoryError):
            # If a live member's file was deleted, it makes that again at its next turn, or learns there that it was
            # removed.
            return False
        if not files.is_locked(self._others[number]):
            self._forget(number)
            return False
        # Its FIFO has no reader if it has just died, or if only a process that it started is left.
        if sys.platform != "win32" and self._hang_ups and (writer := _open_if_read(f"{name}{_FIFO}")) is not None:
            self._fifos[number] = writer
            self._hang_ups.register(writer, 0)
        return True


def keep_alive(name: Path) -> int:
    """Return a descriptor of this process's own file. While that is open in any process, this one counts as alive."""
    return os.dup(_locked[str(name)])


if sys.platform != "win32":

    def _has_a_reader(fifo: Path) -> bool:
        """A member of format 1 counts as alive while it reads its FIFO. Its table can't be migrated until then."""
        if (writer := _open_if_read(fifo)) is not None:
            threads.close(writer)
        return writer is not None

    def _open_if_read(fifo: str | Path) -> int | None:
        """Open a FIFO for writing, or return `None` if it is missing or has no reader."""
        try:
            return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                raise
            return None
