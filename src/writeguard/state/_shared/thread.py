"""The real `Process`: a thread that runs one member's turns, and what becomes of it at exit and at a fork."""

import atexit
import os
import platform
import sys
import weakref
from collections.abc import Callable, Collection
from functools import cache

from ..._engine.changes import Joined
from ..._platform import clocks, threads
from ..._platform.waiting import Bell, wait_until_ready
from ..._runtime.callbacks import CallbackThread
from ..._runtime.caller import new_caller_name
from ..._runtime.wakers import Alarm, TaskWaker, ThreadWaker, Waker, task_waker, wake_all
from ..._values.text import printable
from .calls import Call
from .database import Database
from .process import Process, Work

_REST = 0.05  # seconds for which it ignores a descriptor that callers' own turns keep making readable


class MemberThread(Process):
    callbacks: CallbackThread
    monotonic = staticmethod(clocks.monotonic)

    def __init__(self) -> None:
        self.callbacks = CallbackThread()
        self._close_the_bell: Callable[[], object] = lambda: None  # until it has one
        self._is_asleep = self._has_caller_acted = False
        self._is_acting = True
        self._busy = threads.RLock()  # the database's, once there is one
        self._thread_id: int | None = None

    def introduce(self) -> Joined:
        return Joined(int.from_bytes(os.urandom(6)) + 1, platform.node(), os.getpid(), False, _program())

    def new_caller_name(self) -> str:
        return f"{new_caller_name()} {_where(os.getpid())}"

    def start(self, member: Work, database: Database) -> None:
        self._bell = Bell()
        self._close_the_bell = finalizer = weakref.finalize(self, self._bell.close)
        finalizer.atexit = False
        self._busy = database.busy
        self.callbacks.start()
        threads.start_thread(lambda: self._run(member, database), "writeguard member")
        _running[self] = member
        _AtExit.register()

    def act_for(self, member: Work, call: Call) -> bool:
        if threads.has_green_threads():  # the others would stand still while this one waited for the database
            return False
        self._has_caller_acted = True
        try:
            return self._busy.acquire(blocking=False) and not self._is_acting and member.act_for(call)
        finally:
            # With no call before it, since an interrupt can come at any.
            try:  # noqa: SIM105
                self._busy.release()
            except RuntimeError:  # another thread has it
                pass

    def wake_member(self) -> None:
        if self._is_asleep:
            self._is_asleep = False
            try:
                self._bell.ring()
            except BaseException:
                self._bell.ring()  # an interrupt may have come first, and other callers now count on this one
                raise

    def tell(self, wakers: Collection[Waker] = ()) -> None:
        self.callbacks.deliver_soon()
        if wakers:
            wake_all(wakers)

    def can_wait(self) -> bool:
        return not (threads.thread_id() == self._thread_id or threads.is_mine(self._busy) or sys.is_finalizing())

    def thread_waker(self) -> ThreadWaker:
        return ThreadWaker()

    def task_waker(self) -> TaskWaker:
        return task_waker()

    def wait_for_callbacks(self, timeout: float) -> None:
        self.callbacks.wait_until_stopped(timeout)

    def leave_to_the_parent(self) -> None:
        """By the time this is collected, the child may have other files under these numbers."""
        self._is_asleep = False
        self.callbacks.pending.clear()  # under gevent, their thread lives on
        self._close_the_bell()

    def _run(self, member: Work, database: Database) -> None:
        self._thread_id = threads.thread_id()
        while not member.has_ended:
            if member.pause:
                wait_until_ready([], clocks.monotonic() + member.pause)
            self._sleep(member, database)
            member.act()
        self._thread_id = None  # a later thread may get the same
        self.callbacks.stop()
        _running.pop(self, None)

    def _sleep(self, member: Work, database: Database) -> None:
        """Only meanwhile may callers act.

        It makes no system call before that, or the caller that it has just answered would run and find it busy.
        """
        self._is_asleep, ready = True, []
        bell, descriptor = self._bell.descriptor, database.wake_up_descriptor()
        if not (member.has_calls or database.take_wake_ups(False)):
            wakes_at = clocks.monotonic() + member.longest_sleep()
            self._is_acting = self._has_caller_acted = False
            ready = wait_until_ready([bell, descriptor], wakes_at)
            while ready == [descriptor] and self._has_caller_acted:  # it may only be the reply to that caller
                self._has_caller_acted = False
                ready = wait_until_ready([bell], min(wakes_at, clocks.monotonic() + _REST))
                if not ready and clocks.monotonic() < wakes_at:
                    ready = wait_until_ready([bell, descriptor], wakes_at)
        with self._busy:
            self._is_asleep, self._is_acting = False, True
        if bell in ready:
            self._bell.take()
        database.take_wake_ups(descriptor in ready)


_running: dict[MemberThread, Work] = {}


def _program() -> str:
    folder, name = os.path.split(os.fsencode(sys.argv[0] if sys.argv else "").decode(errors="replace"))
    name = os.path.basename(folder) if name == "__main__.py" else "python" if name in ("", "-", "-c") else name
    return " ".join([name, *filter(str.isalpha, sys.argv[1:2])] if name == "writeguard" else [name])[:100]


@cache
def _where(pid: int) -> str:
    """The same for all of a process's members. The random part is for containers, which can share the rest."""
    return f"of process {pid} on {printable(platform.node())[:64]} [{os.urandom(4).hex()}]"


class _AtExit:
    """Closes this process's members after all of the program's own `atexit` functions, which may still use them.

    Those that were registered earlier run later than ours would. But Python drops the arguments only after the last.
    """

    _registered: "weakref.ref[_AtExit] | None" = None

    @classmethod
    def register(cls) -> None:
        if cls._registered is None or cls._registered() is None:  # a child of `multiprocessing` may have dropped it
            cls._registered = weakref.ref(closer := cls())
            atexit.register(id, closer)

    def __del__(self) -> None:
        closing = []
        for thread, member in _running.copy().items():
            (waker := ThreadWaker()).reset()
            closing.append((thread, member, waker, member.close_soon(waker)))
        for thread, member, waker, deadline in closing:
            waker.sleep([Alarm(max(0.0, deadline - clocks.monotonic()), deadline)])
            if member.has_ended:
                thread.wait_for_callbacks(max(0.0, deadline - clocks.monotonic()))


threads.register_at_fork(after_in_child=_running.clear)
threads.register_at_fork(after_in_child=_where.cache_clear)
