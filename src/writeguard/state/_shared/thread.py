"""A member's own thread: sleeping between its steps, and closing it when the program exits."""

import atexit
import weakref

from ..._platform import clocks, threads
from ..._platform.waiting import wait_until_ready
from ..._runtime.wakers import Alarm, ThreadWaker
from .inline import InlineMember
from .member import CLOSED
from .process import Process

_running: dict[Process, InlineMember] = {}


def start_thread(member: InlineMember, process: Process) -> None:
    process.start(lambda: _run(member, process), member.database.busy)
    _running[process] = member
    _AtExit.register()


def _run(member: InlineMember, process: Process) -> None:
    while member.status is not CLOSED:
        if member.pause:
            wait_until_ready([], clocks.monotonic() + member.pause)
        member.step(_sleep(member, process))
    _running.pop(process, None)


def _sleep(member: InlineMember, process: Process) -> bool:
    """Sleep until there may be something to do. Return whether another member has woken this one.

    It makes no system call before it sleeps. That would let the caller whom it has just answered run, and find it still
    busy.
    """
    process.is_member_asleep, database, ready = True, member.database, []
    own, databases = process.self_pipe.descriptor, database.wake_up_descriptor()
    was_woken = database.take_wake_ups(False)
    if not (was_woken or member.inbox.calls):
        ready = member.sleep(own, databases)
    process.is_member_asleep = False
    if own in ready:
        process.self_pipe.take()
    return database.take_wake_ups(databases in ready) or was_woken


class _AtExit:
    """Closes this process's members after all of the program's own `atexit` functions, which may still use them.

    Functions that were registered before ours would run after it. So this object is only an argument of one, and does
    its work when Python drops the arguments, which is after the last has run.
    """

    _registered: "weakref.ref[_AtExit] | None" = None

    @classmethod
    def register(cls) -> None:
        if cls._registered is None or cls._registered() is None:  # A child of `multiprocessing` may have dropped it.
            cls._registered = weakref.ref(closer := cls())
            atexit.register(id, closer)

    def __del__(self) -> None:
        closing = []
        for process, member in _running.copy().items():
            (waker := ThreadWaker()).reset()
            closing.append((process, member, waker, member.close_soon(waker)))
        for process, member, waker, deadline in closing:
            waker.sleep([Alarm(max(0.0, deadline - clocks.monotonic()), deadline)])
            if member.status is CLOSED:
                process.wait_for_callbacks(max(0.0, deadline - clocks.monotonic()))


threads.register_at_fork(after_in_child=_running.clear)
