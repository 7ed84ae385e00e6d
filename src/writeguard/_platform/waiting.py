"""Sleeping until a descriptor is ready, and waking such a sleeper. On Windows, the descriptors have to be sockets."""

import _socket
import math
import os
import select
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from . import clocks, threads

new_poll: Any = None if sys.platform == "win32" else threads.unpatched(select, "poll")


def wait_until_ready(readers: Sequence[int | None], until: float, writers: Sequence[int] = ()) -> list[int]:
    """Sleep until a descriptor is ready or closed, or until this monotonic time. Return those descriptors."""
    seconds = None if until == math.inf else max(0.0, until - clocks.monotonic())
    return _wait([descriptor for descriptor in readers if descriptor is not None], writers, seconds)


class Loopback:
    """A UDP socket on the loopback address. Other processes can wake its sleeper too, by its port.

    It uses `_socket`, which gevent leaves alone and which loads in no time.
    """

    def __init__(self) -> None:
        self._socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        try:
            self._socket.bind(("127.0.0.1", 0))
        except BaseException:
            self._socket.close()
            raise
        self._socket.setblocking(False)
        self.descriptor = self._socket.fileno()
        self.port: int = self._socket.getsockname()[1]

    @staticmethod
    def send(message: bytes, port: int) -> None:
        try:
            with closing(_socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)) as own:
                own.sendto(message, ("127.0.0.1", port))
        except OSError as error:  # A sandbox may allow no socket.
            if error.errno is None:  # An error with no number comes from a signal handler, and isn't ours to drop.
                raise

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._socket.sendto(b"\0", ("127.0.0.1", self.port))

    def take(self) -> bytes:
        messages = b""
        with suppress(OSError):  # There are no more messages, or a stranger has sent one that is too long.
            while True:
                messages += self._socket.recv(1)
        return messages

    def close(self) -> None:
        self._socket.close()


if sys.platform == "win32":
    _select = threads.unpatched(select, "select")

    def _wait(readers: list[int], writers: Sequence[int], seconds: float | None) -> list[int]:
        if not readers:
            time.sleep(seconds or 0)
            return []
        try:
            readable, writable, _ = _select(readers, writers, [], seconds)
        except OSError as error:
            if error.errno is None:  # An error with no number comes from a signal handler, and isn't ours to drop.
                raise
            return readers  # Another thread has closed one of them.
        return [*readable, *writable]

    SelfPipe = Loopback

else:

    def _wait(readers: list[int], writers: Sequence[int], seconds: float | None) -> list[int]:
        poll = new_poll()
        for descriptor in readers:
            poll.register(descriptor, select.POLLIN | (select.POLLOUT if descriptor in writers else 0))
        return [descriptor for descriptor, _ in poll.poll(None if seconds is None else seconds * 1000)]

    class SelfPipe:
        """A pipe that any thread can write to, in order to wake the thread that sleeps on it."""

        def __init__(self) -> None:
            self.descriptor, self._writing_end = ends = os.pipe()
            for end in ends:
                os.set_blocking(end, False)

        def wake(self) -> None:
            with suppress(BlockingIOError):
                os.write(self._writing_end, b"\0")

        def take(self) -> bytes:
            return os.read(self.descriptor, 4096)

        def close(self) -> None:
            threads.close(self.descriptor)
            threads.close(self._writing_end)
