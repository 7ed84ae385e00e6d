"""The runner of a guard on a shared table. It hands each call to the member's thread, and waits for the answer."""

import atexit
import math
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ..._engine.claim import Claim, ConnectionKey
from ..._engine.manager import LockManager, Totals
from ..._platform import clocks, threads
from ..._platform.waiting import wait_until_ready
from ..._runtime.events import EventBus, Subscriber
from ..._runtime.operations import ACQUIRE, DROP, IS_OPEN, NOW, RAISE, RETRY_AS_LOST, Args, Operation, R
from ..._runtime.runner import Settings, refusal_to_hang, refusal_to_reenter
from ..._runtime.wakers import Alarm, TaskWaker, ThreadWaker
from ..._values.errors import Disconnected, GuardClosed, Unavailable
from ..._values.structs import Lock
from .calls import GONE, LEAVING, PENDING, Call
from .database import Database
from .inline import InlineMember
from .member import CLOSED
from .process import MemberProcess


class SharedRunner:
    def __init__(
        self,
        location: str,
        new_database: Callable[[], Database],
        new_process: Callable[[], MemberProcess],
        timeout: float,
        settings: Settings,
    ) -> None:
        self.manager = LockManager(settings.limits, settings.deadlock_after)
        self.closed = False
        self.table: object = location
        self._new_database = new_database
        self._new_process = new_process
        self._timeout = timeout
        self._settings = settings
        self._prepare([])
        _runners.add(self)

    def join(self) -> None:
        """Join the table now, and not at the first call."""
        try:
            self.run(NOW)
        except BaseException:
            if self._member is not None:
                self._member.inbox.submit(self._member.close_call(0))
            raise

    def run(self, operation: Operation[R, *Args], *args: *Args) -> R:
        call = self._call_for(operation, args)
        return operation.if_closed if call is None else self._perform(call)  # type: ignore[no-any-return]

    async def run_async(self, operation: Operation[R, *Args], *args: *Args) -> R:
        call = self._call_for(operation, args)
        return operation.if_closed if call is None else await self._perform_async(call)  # type: ignore[no-any-return]

    def defer(self, operation: Operation[Any, *Args], *args: *Args) -> None:
        if self._member is not None and (call := self._call_for(operation, args)) is not None:
            self._member.inbox.abandon(call, LEAVING)

    let_go = defer

    def acquire(self, wanted: Claim, timeout: float) -> Lock:
        refusal = refusal_to_hang(self._process.callbacks) if timeout == math.inf else None
        call = self._call_for(ACQUIRE, (wanted, timeout > 0, lambda: refusal))
        assert call is not None
        return self._perform(call, timeout or math.inf)  # type: ignore[no-any-return]

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock:
        call = self._call_for(ACQUIRE, (wanted, timeout > 0, None))
        assert call is not None
        return await self._perform_async(call, timeout or math.inf)  # type: ignore[no-any-return]

    def close(self) -> None:
        self.closed = True
        if (member := self._member) is not None:
            self._perform(member.close_call(self._timeout))
            if member.status is CLOSED:
                self._process.wait_for_callbacks(self._timeout)

    async def close_async(self) -> None:
        self.closed = True
        if (member := self._member) is not None:
            await self._perform_async(member.close_call(self._timeout))

    def new_caller_name(self) -> str:
        return self._process.new_caller_name()

    def task_waker(self) -> TaskWaker:
        return self._process.task_waker()

    def is_open(self, connection: ConnectionKey) -> bool:
        try:
            return self.run(IS_OPEN, connection)
        except (GuardClosed, Disconnected):
            return False
        except Unavailable:  # The answer is then what this member last knew.
            known = self.manager.state.connections.get(connection)
            return known is not None and known.member == self._started().me.id

    def may_have_lost(self, block: Claim) -> bool:
        return (member := self._member) is not None and member.me.runs(block) and not member.database.is_surely_alive()

    def fence_sql(self, block: Claim) -> str | None:
        if (member := self._member) is None or not (me := member.me).runs(block):
            return None
        return member.database.fence_sql(me.id)

    def stream_alarms(self) -> list[Alarm]:
        return []  # The member's thread wakes for the leases, so a stream needn't.

    # A call, from top to bottom

    def _call_for(self, operation: Operation[Any, *Args], args: tuple[*Args]) -> Call | None:
        """Make a `Call`, or return `None` if there is nothing to do."""
        if operation.if_unanswered is RETRY_AS_LOST:  # A running block can be left even after `close`.
            if self._member is None or not self._member.me.runs(args[0]):  # type: ignore[misc]
                return None
        elif self.closed:
            if operation.if_closed is RAISE:
                raise GuardClosed
            return None
        return Call(operation, args, self._process.monotonic(), self._timeout)

    def _perform(self, call: Call, longest_wait: float = math.inf) -> Any:
        member = self._member or self._started()
        if not self._process.can_wait():
            return self._without_waiting(member, call)
        try:
            member.run_inline(call)
            if call.result is PENDING:
                waker = self._process.thread_waker()
                for alarms in member.inbox.until_answered(call, waker, longest_wait):
                    waker.sleep(alarms)
            return call.take_result(member.unavailable)
        except BaseException as error:
            if error is not call.result and member.inbox.abandon(call, LEAVING):
                waker = self._process.thread_waker()
                for alarms in member.inbox.until_settled(call, waker):
                    waker.sleep(alarms)
            raise

    async def _perform_async(self, call: Call, longest_wait: float = math.inf) -> Any:
        # A coroutine that is being closed may await nothing.
        if call.operation.if_closed is not RAISE and isinstance(sys.exception(), GeneratorExit):
            return self._without_waiting(self._started(), call)
        waker = self._process.task_waker()
        if call.operation.if_caller_leaves is DROP:
            await waker.checkpoint_if_cancelled()
        member = self._member or self._started()
        try:
            for alarms in member.inbox.until_answered(call, waker, longest_wait):
                await waker.sleep(alarms)
            if call.arrival:
                await waker.checkpoint_if_cancelled()  # A cancellation that raced with the grant wins.
            return call.take_result(member.unavailable)
        except GeneratorExit:
            member.inbox.abandon(call, GONE)
            raise
        except BaseException as error:
            if error is not call.result and member.inbox.abandon(call, LEAVING):
                for alarms in member.inbox.until_settled(call, waker):
                    await waker.sleep_shielded(alarms)
            raise

    def _without_waiting(self, member: InlineMember, call: Call) -> Any:
        if call.operation.if_closed is RAISE:
            raise refusal_to_reenter()
        member.inbox.abandon(call, GONE)
        return call.operation.if_closed

    # The member, of which each process has its own

    def _prepare(self, subscribers: list[Subscriber]) -> None:
        self._process = self._new_process()
        self._member: InlineMember | None = None  # It is made at the first call.
        self._starting = threading.RLock()
        self.events = EventBus(self._process.callbacks)
        for subscriber in subscribers:
            self.events.add(subscriber, (0, 0))

    def _started(self) -> InlineMember:
        with self._starting:
            if self._member is None:
                self.manager.totals = Totals()
                database, process = self._new_database(), self._process
                member = InlineMember(database, process, self.manager, self.events, self._settings, self._timeout)
                start_thread(member, process)
                self._member = member
                # Nothing of the member's refers to this runner, so a guard that is dropped without `close` leaves no
                # thread.
                self._finalizer = weakref.finalize(self, member.close_soon)
                self._finalizer.atexit = False
            return self._member

    def _after_fork(self) -> None:
        if self._member is not None:
            self._finalizer.detach()
        self._process.leave_to_the_parent()
        self._prepare([listener for listener in self.events.listeners if isinstance(listener, Subscriber)])


_runners: weakref.WeakSet[SharedRunner] = weakref.WeakSet()


def _leave_the_members_to_the_parent() -> None:
    for runner in _runners:
        runner._after_fork()


threads.register_at_fork(after_in_child=_leave_the_members_to_the_parent)


# The member's own thread: sleeping between its steps, and closing it when the program exits


_running: dict[MemberProcess, InlineMember] = {}


def start_thread(member: InlineMember, process: MemberProcess) -> None:
    process.start(lambda: _run(member, process), member.database.busy)
    _running[process] = member
    _AtExit.register()


def _run(member: InlineMember, process: MemberProcess) -> None:
    while member.status is not CLOSED:
        if member.pause:
            wait_until_ready([], clocks.monotonic() + member.pause)
        member.step(_sleep(member, process))
    _running.pop(process, None)


def _sleep(member: InlineMember, process: MemberProcess) -> bool:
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
