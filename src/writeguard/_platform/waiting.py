"""Sleeping on descriptors, and waking such a sleeper. On Windows, those have to be sockets."""

import math
import os
import select
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from . import clocks, threads


def wait_until_ready(readers: Sequence[int | None], until: float, writers: Sequence[int] = ()) -> list[int]:
    """Or until this monotonic time. Returns those that are ready, or closed."""
    seconds = None if until == math.inf else max(0.0, until - clocks.monotonic())
    return _wait([descriptor for descriptor in readers if descriptor is not None], writers, seconds)


if sys.platform == "win32":
    import socket

    _select = threads.unpatched(select, "select")

    def _wait(readers: list[int], writers: Sequence[int], seconds: float | None) -> list[int]:
        if not readers:
            time.sleep(seconds or 0)
            return []
        try:
            readable, writable, _ = _select(readers, writers, [], seconds)
        except OSError as error:
            if error.errno is None:  # a signal handler's
                raise
            return readers  # another thread has closed one
        return [*readable, *writable]

    class Bell:
        """A UDP socket on the loopback address, so that other processes can ring it too, by its port."""

        def __init__(self) -> None:
            self._socket = socket.SocketType(socket.AF_INET, socket.SOCK_DGRAM)
            self._socket.bind(("127.0.0.1", 0))
            self._socket.setblocking(False)
            self.descriptor = self._socket.fileno()
            self.port: int = self._socket.getsockname()[1]

        def ring(self) -> None:
            with suppress(BlockingIOError):
                self._socket.sendto(b"\0", ("127.0.0.1", self.port))

        def take(self) -> bytes:
            messages = b""
            with suppress(OSError):  # there are no more, or a stranger's is too long
                while True:
                    messages += self._socket.recv(1)
            return messages

        def close(self) -> None:
            self._socket.close()

else:
    new_poll = threads.unpatched(select, "poll")

    def _wait(readers: list[int], writers: Sequence[int], seconds: float | None) -> list[int]:
        poll = new_poll()
        for descriptor in readers:
            poll.register(descriptor, select.POLLIN | (select.POLLOUT if descriptor in writers else 0))
        return [descriptor for descriptor, _ in poll.poll(None if seconds is None else seconds * 1000)]

    class Bell:
        def __init__(self) -> None:
            self.descriptor, self._writing_end = ends = os.pipe()
            for end in ends:
                os.set_blocking(end, False)

        def ring(self) -> None:
            with suppress(BlockingIOError):
                os.write(self._writing_end, b"\0")

        def take(self) -> bytes:
            return os.read(self.descriptor, 4096)

        def close(self) -> None:
            threads.close(self.descriptor)
            threads.close(self._writing_end)
