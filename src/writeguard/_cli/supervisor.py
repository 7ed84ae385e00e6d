"""The process of `run` that holds the lock. It ends the command and its descendants before it lets go."""

import fcntl
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from .._values.text import excerpt
from . import children

TEMPORARY_FAILURE = 75  # EX_TEMPFAIL: trying again later may work

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
FROM_THE_TERMINAL = 0x80  # added to a signal's number in a message: the command has had this one already
_SI_KERNEL, _F_SETSIG = 0x80, 10
_CHECK_EVERY = 0.02  # seconds between looks at the lock
_TIME_TO_TIDY_UP = 2.0  # for the descendants of a command that a signal has ended
_HIGH_DESCRIPTOR = 100  # above those that scripts redirect


class Inheritance(NamedTuple):
    """What the supervisor has from the process that was started, the *front*."""

    front: int  # a pipe with a message for each of its signals, which ends when it does
    shelf: socket.socket  # a descriptor that is sent here stays open for as long as the front or the keeper lives
    signals: set[signal.Signals]  # which are blocked, to be waited for
    mask: set[int]  # as it was before that
    group: int  # the front's, which has the terminal


def next_signal(signals: set[signal.Signals]) -> int:
    """Wait for one, and return it as a message."""
    if sys.platform != "linux":
        return signal.sigwait(signals)
    info = signal.sigwaitinfo(signals)
    is_typed = info.si_code == _SI_KERNEL and info.si_signo != signal.SIGHUP
    return info.si_signo | FROM_THE_TERMINAL * is_typed


class Supervisor:
    def __init__(self, inheritance: Inheritance) -> None:
        self._front, self._shelf, signals, self._mask, self._group = inheritance
        # Its own pid is the one that the table shows, so people signal it too.
        self._own, writing_end = os.pipe()

        def hear_signals() -> None:
            while True:
                os.write(writing_end, bytes([next_signal(signals)]))

        threading.Thread(target=hear_signals, daemon=True).start()

    def has_news(self, seconds: float = 0) -> bool:
        """Whether there has been a signal, or the front has gone."""
        return bool(self._ready(seconds))

    def pause(self, seconds: float) -> None:
        """Before the command has started, any signal ends the run."""
        if (message := self._read(self._ready(seconds))) is not None:
            raise SystemExit(128 + (message[0] & ~FROM_THE_TERMINAL if message else signal.SIGKILL))

    def run(
        self, command: list[str], environment: dict[str, str], is_lost: Callable[[], bool], sign_of_life: int | None
    ) -> int | None:
        """The command's exit status as a shell gives it, or `None` if the lock was lost.

        While `sign_of_life` is open anywhere, the lock stays. Without one, the command can't outlive this process.
        """
        children.adopt_orphans()
        child_has_ended, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
        if sign_of_life is not None:
            socket.send_fds(self._shelf, [b"\0"], [sign_of_life])
        # The command's own copy is for when all of `run` is killed at once.
        inherited = fcntl.fcntl(os.pipe()[0] if sign_of_life is None else sign_of_life, fcntl.F_DUPFD, _HIGH_DESCRIPTOR)
        pid, ending = self._start(command, environment), None
        if sign_of_life is None:
            _kill_on_hang_up(inherited, pid)
        if self._group:
            # With a parent in the same session, the command's end would orphan a service's group anew. The kernel
            # then sends SIGHUP there, if one of its processes is stopped.
            os.setsid()

        while (status := dict(children.reap()).get(pid)) is None:
            ready = self._ready(_CHECK_EVERY, child_has_ended)
            if child_has_ended in ready:
                os.read(child_has_ended, 4096)
            message = self._read(ready)
            if message == b"" or is_lost():
                children.send(pid, signal.SIGKILL)
                children.kill_descendants()
                return 128 + signal.SIGKILL if message == b"" else None
            if message is not None:
                ending = message[0] if message[0] & ~FROM_THE_TERMINAL in ENDING else ending
                if not message[0] & FROM_THE_TERMINAL:
                    children.send(pid, message[0])
        if status < 0 or ending is not None:
            self._end_orphans(ending or signal.SIGTERM, is_lost)
        return status if status >= 0 else 128 - status

    def _ready(self, seconds: float, *others: int) -> list[int]:
        poll = select.poll()
        for descriptor in (self._front, self._own, *others):
            poll.register(descriptor, select.POLLIN)
        return [descriptor for descriptor, _ in poll.poll(seconds * 1000)]

    def _read(self, ready: list[int]) -> bytes | None:
        """A message, which is empty if the front has gone."""
        return next((os.read(pipe, 1) for pipe in (self._front, self._own) if pipe in ready), None)

    def _start(self, command: list[str], environment: dict[str, str]) -> int:
        """In the front's process group, which has the terminal. It inherits each open file, such as make's pipes."""
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            return os.posix_spawnp(
                command[0],
                command,
                environment,
                setpgroup=self._group,
                setsigmask=self._mask,
                setsigdef=ignored_by_python,
            )
        except OSError as error:
            raise ValueError(f"Can't run {excerpt(command[0])}: {error.strerror}.") from error

    def _end_orphans(self, message: int, is_lost: Callable[[], bool]) -> None:
        """A shell that a signal ends leaves its children running. A command that ends by itself may leave a daemon."""
        if late := self._read(self._ready(0)):
            message = late[0]  # Ctrl-C can end the command before the front has told of it
        deadline, told = time.monotonic() + _TIME_TO_TIDY_UP, set[int]()
        while children.has_children() and time.monotonic() < deadline and not is_lost():
            for pid in () if message & FROM_THE_TERMINAL else set(children.pids()) - told:
                children.send(pid, message)
                told.add(pid)
            time.sleep(_CHECK_EVERY)
            list(children.reap())
        children.kill_descendants()


def _kill_on_hang_up(pipe: int, pid: int) -> None:
    """Have the kernel kill a process when a pipe that it has loses its writer, which is this one. Only Linux can."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, pid)
        fcntl.fcntl(pipe, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
