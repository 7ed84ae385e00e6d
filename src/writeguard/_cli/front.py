"""The three processes of `run`, which see to it that no command writes on after its lock has gone.

The *front* is the one that was started, and passes its signals on. Its child is the *keeper*, which only waits. That
one's child is the supervisor, which holds the lock. Those two have a process group of their own, so they outlive a
front that is killed with its whole group. Whichever of the three is left ends the command and its descendants.
"""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import children
from .output import warn
from .supervisor import ENDING, TEMPORARY_FAILURE, Inheritance, Supervisor, next_signal

_PASSED_ON = (*ENDING, signal.SIGUSR1, signal.SIGUSR2)


def supervised(perform: Callable[[Supervisor], int]) -> int:
    """Call `perform` in the supervisor. It and the front both return its exit status."""
    signals = {number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*signals, signal.SIGCHLD, signal.SIGTTOU})
    # A shell that ends in `exec writeguard` leaves it its other children, which aren't the command's.
    has_strangers = children.has_children()
    reading_end, writing_end = os.pipe()
    shelf, unread_end = socket.socketpair()
    with shelf, unread_end:
        inheritance = Inheritance(reading_end, shelf, signals, set(mask), os.getpgrp())
        if (keeper := os.fork()) == 0:
            os.close(writing_end)
            if inheritance.group:  # 0 is a group outside this container, which the command couldn't be put back into
                os.setpgid(0, 0)
            children.adopt_orphans()
            if (supervisor := os.fork()) == 0:
                return perform(Supervisor(inheritance))
            _keep(supervisor)
        os.close(reading_end)
        if not has_strangers:
            children.adopt_orphans()
        return _conclude(_pass_signals_on(signals, writing_end, keeper), may_kill=not has_strangers)


def _keep(supervisor: int) -> NoReturn:
    while (ended := os.wait())[0] != supervisor:
        pass
    os._exit(_conclude(os.waitstatus_to_exitcode(ended[1]), may_kill=True))


def _conclude(status: int, *, may_kill: bool) -> int:
    if status >= 0:
        return status
    if may_kill:
        children.kill_descendants()
    warn("The process that held the lock was killed.")
    return TEMPORARY_FAILURE


def _pass_signals_on(signals: set[signal.Signals], pipe: int, keeper: int) -> int:
    while True:
        if (message := next_signal({*signals, signal.SIGCHLD})) != signal.SIGCHLD:
            with suppress(BrokenPipeError):
                os.write(pipe, bytes([message]))
        elif (status := dict(children.reap()).get(keeper)) is not None:
            return status
