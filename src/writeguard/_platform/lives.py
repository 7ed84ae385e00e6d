"""How the processes of one machine show each other that they are alive, and wake each other.

Each has a file in one folder, named by its number. What it does with that file, the kernel undoes at its death.
"""

import errno
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from . import threads, waiting

if sys.platform == "win32":
    import socket
    from contextlib import closing

    from . import files

    class Lives:
        """Each keeps its file locked. The file has the port of its bell."""

        def __init__(self, folder: Path) -> None:
            self._folder = folder
            self._own: int | None = None
            self._bell: waiting.Bell | None = None
            self._others: dict[int, int] = {}  # by number, its file. That can't be deleted meanwhile, but is later

        def show(self, name: str) -> None:
            self._bell, self._own = waiting.Bell(), files.open_for_locking(name)
            files.lock(self._own, waits=True)
            files.write_at_the_start(self._own, b"%d" % self._bell.port)

        def is_shown(self, name: str) -> bool:
            return self._own is not None  # a file that is open can't be deleted

        def hide(self) -> None:
            own, bell, self._own, self._bell = self._own, self._bell, None, None
            if own is not None:
                files.unlock(own)
                os.close(own)
            if bell is not None:
                bell.close()

        def dead(self, numbers: Collection[int]) -> list[int]:
            for number, descriptor in list(self._others.items()):
                if number not in numbers or not files.is_locked(descriptor):
                    os.close(self._others.pop(number))
            return sorted(number for number in numbers if number not in self._others and not self._reach(number))

        def forget(self) -> None:
            while self._others:
                os.close(self._others.popitem()[1])

        def wake(self, number: int, message: bytes) -> None:
            descriptor = self._others.get(number)
            if descriptor is not None and files.is_locked(descriptor):  # or else its port may be a stranger's by now
                os.lseek(descriptor, 0, os.SEEK_SET)
                with suppress(ValueError), closing(socket.SocketType(type=socket.SOCK_DGRAM)) as own:
                    own.sendto(message, ("127.0.0.1", int(os.read(descriptor, 16))))

        def wake_up_descriptor(self) -> int | None:
            return None if self._bell is None else self._bell.descriptor

        def take_messages(self) -> bytes:
            return b"" if self._bell is None else self._bell.take()

        def _reach(self, number: int) -> bool:
            try:
                self._others[number] = os.open(self._folder / str(number), os.O_RDONLY)
            except (FileNotFoundError, NotADirectoryError):
                return False
            if not (is_alive := files.is_locked(self._others[number])):
                os.close(self._others.pop(number))
            return is_alive

    def is_of_a_life(entry: Path) -> bool:
        return entry.name.isdigit()

else:

    class Lives:
        """Each keeps a FIFO open for reading. A byte in it wakes that one, and with no reader it can't be written."""

        def __init__(self, folder: Path) -> None:
            self._folder = folder
            self._own: int | None = None
            self._others: dict[int, int] = {}  # by number, its FIFO, open for writing
            self._hung_up = waiting.new_poll()

        def show(self, name: str) -> None:
            os.mkfifo(name, 0o600)
            self._own = os.open(name, os.O_RDWR | os.O_NONBLOCK)  # for writing too, so that it never hangs up

        def is_shown(self, name: str) -> bool:
            return self._own is not None and os.access(name, os.F_OK)

        def hide(self) -> None:
            """It only closes, so that a forked child can use it too."""
            if (own := self._own) is not None:
                self._own = None
                threads.close(own)

        def dead(self, numbers: Collection[int]) -> list[int]:
            if not (numbers or self._others):
                return []
            # On Linux one poll tells which FIFOs have lost their reader. Elsewhere each has to be opened anew.
            hung_up = dict(self._hung_up.poll(0)) if sys.platform == "linux" else None
            if hung_up == {} and self._others.keys() == numbers:
                return []
            for number, descriptor in list(self._others.items()):
                if hung_up is None or descriptor in hung_up or number not in numbers:
                    self._hung_up.unregister(self._others.pop(number))
                    threads.close(descriptor)
            return sorted(number for number in numbers if number not in self._others and not self._reach(number))

        def forget(self) -> None:
            others, self._others, self._hung_up = self._others, {}, waiting.new_poll()
            for descriptor in others.values():
                threads.close(descriptor)

        def wake(self, number: int, message: bytes) -> None:
            """It opens the FIFO for reading too, or one that had just died would send SIGPIPE."""
            if number in self._others:
                with suppress(BlockingIOError, FileNotFoundError):  # it has been woken plenty, or has left
                    descriptor = os.open(f"{self._folder}/{number}", os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
                    try:
                        os.write(descriptor, message)
                    finally:
                        threads.close(descriptor)

        def wake_up_descriptor(self) -> int | None:
            return self._own

        def take_messages(self) -> bytes:
            try:
                return b"" if self._own is None else os.read(self._own, 65536)
            except BlockingIOError:
                return b""

        def _reach(self, number: int) -> bool:
            try:
                descriptor = os.open(self._folder / str(number), os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            except OSError as error:
                # A live member whose FIFO was deleted makes it again at its next turn, or learns there that it is out.
                if error.errno in (errno.ENXIO, errno.ENOENT, errno.ENOTDIR):
                    return False
                raise
            self._others[number] = descriptor
            self._hung_up.register(descriptor, 0)
            return True

    def is_of_a_life(entry: Path) -> bool:
        return entry.name.isdigit() and entry.is_fifo()

    def keep_alive(name: Path) -> int:
        """A descriptor that keeps this life shown, in whichever process has it. Nobody may read from it."""
        return os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
