"""The processes of `run`, which see to it that no command writes on after its lock has gone.

    front -> relay -> supervisor -> command

The *front* is the process that was started. It sends each signal that it gets down a pipe.

The *relay* passes those on, and adds whether it got the same signal itself. If it did, the signal went to the whole
process group, as Ctrl-C does, so the command has had it already. On macOS, Python has no other way to tell.

The *supervisor* holds the lock. It starts the command in the caller's process group, which has the terminal, and then
moves to a session of its own, so that it outlives a kill of that group. No process may ever move to another group of
the same session: the command's end would then orphan the caller's group, and the kernel would hang up all of that group
if one of its processes were stopped.

If some of the three are killed, one that is left ends the command and its descendants. The lock stays until then.
"""

import fcntl
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from .._platform import clocks
from .._platform.descendants import Descendants, reap, send
from .._platform.waiting import wait_until_ready
from .._values.text import excerpt
from .output import warn

TEMPORARY_FAILURE = 75  # This is EX_TEMPFAIL, which says that trying again later may work.

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_STOPPING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_TO_THE_GROUP = 0x80  # The relay adds this to the number of a signal that the whole group got.
_HIGH_DESCRIPTOR = 100  # Scripts redirect only lower ones.

# These are in seconds.
_CHECK_EVERY = 0.02
_REMEMBER_EVERY = 0.5
_TIME_TO_REACH_THE_GROUP = 0.02  # The kernel signals a group's processes one after another.
_TIME_TO_RELAY = 0.2
_TIME_TO_TIDY_UP = 2.0


class _Common(NamedTuple):
    """What the three processes have in common."""

    signals: set[int]  # These are passed on. One that the caller ignores, as under `nohup`, isn't among them.
    mask: set[int]  # The caller had blocked these signals.
    group: int  # This is the caller's process group.
    variable: str  # This is in the environment of the command and its descendants,
    pipe: tuple[int, int]  # and they inherit this pipe's writing end.
    # The supervisor sends a message on the first of these when it has started the command. Nobody reads that, so a
    # descriptor in it stays open for as long as one of the three lives.
    sockets: tuple[socket.socket, socket.socket]

    def descendants(self) -> Descendants:
        return Descendants(self.variable, self.pipe[0])


def supervised(perform: Callable[["Supervisor"], int]) -> int:
    """Call `perform` in the supervisor. That and the front both return its exit status.

    Call this before anything starts a thread or looks up a host, since on macOS a child that is forked later may crash.
    """
    signals = {int(number) for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
    mask = set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, {*signals, *_STOPPING, signal.SIGCHLD})))
    for number in (*signals, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    variable, sockets = f"WRITEGUARD_RUN_{os.urandom(6).hex().upper()}", socket.socketpair()
    common = _Common(signals, mask, os.getpgrp(), variable, os.pipe(), sockets)
    with sockets[0], sockets[1]:
        descendants, (from_front, to_relay) = common.descendants(), os.pipe()
        if relay := os.fork():
            os.close(from_front)
            own_signals = _listen({*signals, *_STOPPING, signal.SIGCHLD})
            status = _pass_on(relay, [own_signals], to_relay, common, descendants, lambda number: number)
            return _die_of_ctrl_c() if status == -signal.SIGINT else _conclude(status, descendants)
        os.close(to_relay)
        descendants, (from_relay, to_supervisor) = common.descendants(), os.pipe()
        if supervisor := os.fork():
            os.close(from_relay)
            _relay(supervisor, from_front, to_supervisor, common, descendants)
        os.close(from_front)
        os.close(to_supervisor)
        return perform(Supervisor(from_relay, common))


def _listen(signals: set[int]) -> int:
    """Unblock these signals, and return a pipe that gets the number of each that arrives."""
    reading_end, writing_end = os.pipe()
    os.set_blocking(writing_end, False)
    signal.set_wakeup_fd(writing_end, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
    return reading_end


# The front and the relay


def _relay(supervisor: int, source: int, target: int, common: _Common, descendants: Descendants) -> NoReturn:
    """This process keeps its own signals blocked, so they stay pending until it looks for them."""
    to_the_group: set[int] = set()

    def marked(number: int) -> int:
        if number not in signal.sigpending():
            time.sleep(_TIME_TO_REACH_THE_GROUP)
        if number not in signal.sigpending():
            return number
        to_the_group.add(signal.sigwait([number]))
        return number | _TO_THE_GROUP

    status = _pass_on(supervisor, [source, _listen({signal.SIGCHLD})], target, common, descendants, marked)
    if status == 128 + signal.SIGINT and signal.SIGINT in to_the_group | signal.sigpending():
        _die_of_ctrl_c()
    os._exit(_conclude(status, descendants))


def _pass_on(
    child: int, sources: list[int], target: int, common: _Common, descendants: Descendants, marked: Callable[[int], int]
) -> int:
    """Write the signals from these pipes to the child's, until the child ends. Return its status."""
    os.close(common.pipe[1])
    sources = [*sources, has_started := common.sockets[1].fileno()]
    with open(target, "wb", buffering=0) as pipe:
        while (status := reap().get(child)) is None:
            for source in wait_until_ready(sources, math.inf):
                if source == has_started:
                    sources.remove(source)
                    descendants.remember()
                elif numbers := os.read(source, 64):
                    if messages := bytes(marked(number) for number in numbers if number != signal.SIGCHLD):
                        with suppress(BrokenPipeError):
                            pipe.write(messages)
                else:  # The front has been killed, which the supervisor learns in the same way.
                    sources.remove(source)
                    pipe.close()
    return status


def _conclude(status: int, descendants: Descendants) -> int:
    if status >= 0:
        return status
    descendants.kill()
    warn("The process that held the lock was killed.")
    return TEMPORARY_FAILURE


def _die_of_ctrl_c() -> int:
    """A shell stops its script or loop only if its command died of the signal. An exit with 130 doesn't count."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.raise_signal(signal.SIGINT)
    return 128 + signal.SIGINT  # The first process of a container is immune to it.


# The supervisor


class Supervisor:
    def __init__(self, from_relay: int, common: _Common) -> None:
        self._common, self._descendants = common, common.descendants()
        # The table shows this process's pid, so people signal it too.
        self._sources = [from_relay, _listen(common.signals)]
        self._is_abandoned = False  # This is true once the front or the relay has been killed.

    def has_news(self) -> bool:
        """Return whether there has been a signal, or the front has gone. Any thread may ask."""
        return bool(wait_until_ready(self._sources, 0))

    def exit_if_signalled(self) -> None:
        """Before the command has started, any signal ends the run."""
        if (messages := self._signals(0)) or self._is_abandoned:
            raise SystemExit(128 + (messages[0] & ~_TO_THE_GROUP if messages else signal.SIGKILL))

    def run(
        self, command: list[str], environment: dict[str, str], is_lost: Callable[[], bool], liveness: int | None
    ) -> int | None:
        """Return the command's exit status as a shell gives it, or `None` if the lock was lost.

        While the descriptor `liveness` is open in any process, the lock stays. A table on PostgreSQL has none.
        """
        pid = self._start(command, environment, liveness)
        with _killed_with_this_process(pid, is_needed=liveness is None):
            status, ending = self._wait_for(pid, is_lost)
        if status is None:
            self._descendants.kill()
            return None if is_lost() else 128 + signal.SIGKILL
        if ending is None and not 0 <= status <= 128:  # Ctrl-C can end the command before the relay has told of it.
            ending = next(iter(self._signals(_TIME_TO_RELAY)), None)
        # A shell that a signal ends leaves its children running. A command that ends by itself may leave a daemon.
        if status < 0 or ending is not None or self._is_abandoned:
            self._let_orphans_tidy_up(ending or signal.SIGTERM, is_lost)
            self._descendants.kill()
        return status if status >= 0 else 128 - status

    def _start(self, command: list[str], environment: dict[str, str], liveness: int | None) -> int:
        """The command inherits each open file of the caller, such as make's pipes."""
        common, kept = self._common, [] if liveness is None else [liveness]
        # The command's own copy of `liveness` keeps the lock even if all three processes are killed.
        copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, _HIGH_DESCRIPTOR) for descriptor in (common.pipe[1], *kept)]
        try:
            pid = os.posix_spawnp(
                command[0],
                command,
                environment | {common.variable: "1"},
                setsigmask=common.mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these two.
            )
        except OSError as error:
            raise ValueError(f"Can't run {excerpt(command[0])}: {error.strerror}.") from error
        os.setsid()
        socket.send_fds(common.sockets[0], [b"\0"], kept)
        for descriptor in (common.pipe[1], *copies):
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        return pid

    def _wait_for(self, pid: int, is_lost: Callable[[], bool]) -> tuple[int | None, int | None]:
        """Return the command's status, or `None` if it has to be killed, and the last signal that asked it to end."""
        ending, next_look = None, 0.0
        while (status := reap().get(pid)) is None:
            was_abandoned, messages = self._is_abandoned, self._signals(_CHECK_EVERY)
            if is_lost():
                self._descendants.remember()
                send(pid, signal.SIGKILL)
                break
            # If its children can't be found, the command is left to finish under the lock, since it waits for them.
            if self._is_abandoned and not was_abandoned and self._descendants.can_be_listed():
                break
            if messages or clocks.monotonic() >= next_look:
                self._descendants.remember()
                next_look = clocks.monotonic() + _REMEMBER_EVERY
            for message in messages:
                ending = message if message & ~_TO_THE_GROUP in _ENDING else ending
                self._deliver(message, pid)
        return status, ending

    def _let_orphans_tidy_up(self, message: int, is_lost: Callable[[], bool]) -> None:
        deadline, told = clocks.monotonic() + _TIME_TO_TIDY_UP, set[int]()
        while not (self._descendants.have_ended() or self._is_abandoned or is_lost() or clocks.monotonic() > deadline):
            for pid in self._descendants.orphans() - told:
                self._deliver(message, pid)
                told.add(pid)
            self._signals(_CHECK_EVERY)

    def _deliver(self, message: int, pid: int) -> None:
        """Send the signal, unless the process got it with its group. Some leave that, as `timeout` does."""
        with suppress(ProcessLookupError, PermissionError):
            if not (message & _TO_THE_GROUP and os.getpgid(pid) == self._common.group):
                send(pid, message & ~_TO_THE_GROUP)

    def _signals(self, seconds: float) -> list[int]:
        """Wait this long at most, and return the signals that have come."""
        messages = b""
        for source in wait_until_ready(self._sources, clocks.monotonic() + seconds):
            messages += (read := os.read(source, 64))
            if not read:
                self._is_abandoned = True
                self._sources = [other for other in self._sources if other != source]
        return [message for message in messages if message != signal.SIGCHLD]


@contextmanager
def _killed_with_this_process(pid: int, is_needed: bool) -> Iterator[None]:
    """Have a shell kill the command if this process is killed. A `pkill` of writeguard or of Python spares that."""
    if not is_needed:
        yield
        return
    from subprocess import DEVNULL, PIPE, Popen

    with Popen(
        ["/bin/sh", "-c", f"read line || kill -KILL {pid}"], stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
    ) as shell:
        yield
        shell.communicate(b"\n")
