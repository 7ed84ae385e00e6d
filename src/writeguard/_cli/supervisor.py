"""The two processes of `run`, which see to it that no command writes on after its lock has gone.

The *front* is the one that was started. It only passes its signals on, through a pipe. The *supervisor* holds the lock
and starts the command. It is in a process group of its own, so it outlives a front that is killed, even with its
whole group. Then it ends the command and its descendants, and only after that lets go of the lock.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .._values.text import excerpt
from .output import warn

TEMPORARY_FAILURE = 75  # EX_TEMPFAIL: trying again later may work

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_TERMINAL = 0x80  # added to a signal's number in the pipe: the command has had this one already
_SI_KERNEL, _PR_SET_CHILD_SUBREAPER = 0x80, 36
_CHECK_EVERY = 0.02  # seconds between looks at the lock
_TIME_TO_TIDY_UP = 2.0  # for the descendants of a command that a signal has ended


def supervised(perform: "Callable[[Supervisor], int]") -> int:
    """Call `perform` in the supervisor. Both processes return its exit status."""
    signals = {number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*signals, signal.SIGCHLD, signal.SIGTTOU})
    # A shell that ends in `exec writeguard` leaves it its other children, which aren't the command's.
    has_strangers = _has_children()
    reading_end, writing_end = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(writing_end)
        return perform(Supervisor(reading_end, set(mask)))
    os.close(reading_end)
    if not has_strangers:
        _adopt_orphans()
    if (status := _pass_signals_on(signals, writing_end, pid)) >= 0:
        return status
    if not has_strangers:
        _kill_descendants()
    warn("The process that held the lock was killed.")
    return TEMPORARY_FAILURE


def _pass_signals_on(signals: set[signal.Signals], pipe: int, supervisor: int) -> int:
    while True:
        if sys.platform == "linux":
            info = signal.sigwaitinfo({*signals, signal.SIGCHLD})
            number, is_typed = info.si_signo, info.si_code == _SI_KERNEL and info.si_signo != signal.SIGHUP
        else:
            number, is_typed = signal.sigwait({*signals, signal.SIGCHLD}), False
        if number != signal.SIGCHLD:
            with suppress(BrokenPipeError):
                os.write(pipe, bytes([number | _FROM_THE_TERMINAL * is_typed]))
        elif (status := dict(_reap()).get(supervisor)) is not None:
            return status


class Supervisor:
    def __init__(self, front: int, mask: set[int]) -> None:
        self._front = front
        self._mask = mask  # as it was before `run` blocked any signal
        self._group = os.getpgrp()
        if self._group:  # 0 is a group outside this container, which the command couldn't be put back into
            os.setpgid(0, 0)

    def has_news(self, seconds: float = 0) -> bool:
        """Whether the front has had a signal, or has gone."""
        poll = select.poll()
        poll.register(self._front, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def pause(self, seconds: float) -> None:
        """Before the command has started, any signal ends the run."""
        if self.has_news(seconds):
            message = os.read(self._front, 1)
            raise SystemExit(128 + (message[0] & ~_FROM_THE_TERMINAL if message else signal.SIGKILL))

    def run(self, command: list[str], environment: dict[str, str], is_lost: Callable[[], bool]) -> int | None:
        """The command's exit status as a shell gives it, or `None` if the lock was lost."""
        _adopt_orphans()
        poll, (child_has_ended, wakeup) = select.poll(), os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
        for descriptor in (self._front, child_has_ended):
            poll.register(descriptor, select.POLLIN)
        pid, ending = self._start(command, environment), None

        while (status := dict(_reap()).get(pid)) is None:
            ready = dict(poll.poll(_CHECK_EVERY * 1000))
            if child_has_ended in ready:
                os.read(child_has_ended, 4096)
            message = os.read(self._front, 1) if self._front in ready else None
            if message == b"" or is_lost():
                _send(pid, signal.SIGKILL)
                _kill_descendants()
                return 128 + signal.SIGKILL if message == b"" else None
            if message is not None:
                ending = message[0] if message[0] & ~_FROM_THE_TERMINAL in _ENDING else ending
                if not message[0] & _FROM_THE_TERMINAL:
                    _send(pid, message[0])
        if status < 0 or ending is not None:
            self._end_orphans(ending or signal.SIGTERM, is_lost)
        return status if status >= 0 else 128 - status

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
        if self.has_news() and (late := os.read(self._front, 1)):
            message = late[0]  # Ctrl-C can end the command before the front has told of it
        deadline, told = time.monotonic() + _TIME_TO_TIDY_UP, set[int]()
        while _has_children() and time.monotonic() < deadline and not is_lost():
            for pid in () if message & _FROM_THE_TERMINAL else set(_children()) - told:
                _send(pid, message)
                told.add(pid)
            time.sleep(_CHECK_EVERY)
            list(_reap())
        _kill_descendants()


# Children. A pid is signalled only while it is this process's own child, so it can't have been given to another.


def _adopt_orphans() -> None:
    """Have descendants whose parent has ended become children of this process. Only Linux can."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _kill_descendants() -> None:
    """Each that ends leaves its own children to this process, so it goes on until there are none."""
    while _has_children():
        for pid in _children():
            _send(pid, signal.SIGKILL)
        if not list(_reap()):
            time.sleep(0.001)


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _children() -> Iterator[int]:
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with suppress(OSError, IndexError):
            if (
                name.isdigit()
                and int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid()
            ):
                yield int(name)


def _reap() -> Iterator[tuple[int, int]]:
    """The children that have ended, each with its exit status, or with its signal as a negative number."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def _send(pid: int, number: int) -> None:
    with suppress(PermissionError):  # it has become another user's, as under sudo. The lock stays until it ends
        os.kill(pid, number)
