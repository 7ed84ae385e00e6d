"""A guard's calls on a shared table, as their callers live them: hand the call to the member, and sleep."""

import math
import os
import platform
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from ..._engine.claim import Claim, ConnectionKey
from ..._engine.manager import LockManager, Totals
from ..._runtime.caller import caller_name
from ..._runtime.events import Listener, Subscriber
from ..._runtime.runner import RAISE, Args, R, Settings, refusal_to_hang, refusal_to_reenter
from ..._runtime.wakers import Alarm, ThreadWaker, Waker, load_anyio, task_waker
from ..._values.errors import GuardClosed, StateError, Unavailable
from ..._values.structs import Lock
from ..._values.text import printable
from .calls import PENDING, Acquire, Call, Connect, LeaveBlock, Release, Retried, Take
from .database import Database
from .member import Member

# Seconds that a cancelled or interrupted caller stays for its call to be taken back, so that others see that done.
_TIME_TO_TIDY_UP = 0.5


class SharedRunner:
    def __init__(self, new_database: Callable[[], Database], timeout: float, settings: Settings) -> None:
        self.manager = LockManager(settings.limits, settings.deadlock_after)
        self.closed = False
        self._new_database = new_database
        self._timeout = timeout
        self._settings = settings
        self._member: Member | None = None  # in a forked child, until its first call
        self._subscribers: list[Subscriber] = []  # which that member takes over
        self._starting = threading.RLock()
        _runners.add(self)
        try:
            self.run(lambda now: None)
        except BaseException:
            self.defer(self.close)
            raise

    def run(self, step: Callable[[float, *Args], R | Exception], *args: *Args, if_closed: R = RAISE) -> R:
        if (call := self._call_for(step, args, if_closed)) is None:
            return if_closed
        result: R = self._perform(call)
        if step == self.close and self._member is not None and self._member.inbox.is_closed:
            self._member.callbacks.wait_until_stopped(self._timeout)
        return result

    async def run_async(self, step: Callable[[float, *Args], R | Exception], *args: *Args, if_closed: R = RAISE) -> R:
        if (call := self._call_for(step, args, if_closed)) is None:
            return if_closed
        result: R = await self._perform_async(call)
        return result

    def defer(self, step: Callable[[float, *Args], object], *args: *Args) -> None:
        if self._member is not None and (call := self._call_for(step, args, None)) is not None:
            self._member.inbox.submit(call)

    def acquire(self, wanted: Claim, timeout: float) -> Lock:
        refusal = refusal_to_hang(self._joined().callbacks) if timeout == math.inf else None
        lock: Lock = self._perform(Acquire(wanted, timeout, refusal))
        return lock

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock:
        lock: Lock = await self._perform_async(Acquire(wanted, timeout, None))
        return lock

    def caller_name(self) -> str:
        return f"{caller_name()} {_where(os.getpid())}"

    def is_open(self, connection: ConnectionKey) -> bool:
        def is_open(now: float) -> bool:
            return connection in self.manager.state.connections and not self._joined().me.is_anothers(connection)

        try:
            return self.run(is_open)
        except GuardClosed:
            return False
        except Unavailable:
            return is_open(0.0)

    def may_have_lost(self, block: Claim) -> bool:
        return (member := self._member) is not None and block.token in member.me.blocks and not member.is_surely_alive()

    def stream_alarms(self) -> list[Alarm]:
        return []  # the member wakes for the leases

    # Steps

    def listen(self, now: float, listener: Listener) -> None:
        self._joined().events.add(listener, self.manager.state.seq)

    def stop_listening(self, now: float, listener: Listener) -> None:
        self._joined().events.remove(listener)

    def close(self, now: float) -> None:
        """Stands for the member's own call."""

    # Calling

    def _call_for(self, step: Callable[..., object], args: tuple[Any, ...], if_closed: object) -> Call | None:
        """`None` if there is nothing to do."""
        manager, member = self.manager, self._member
        if step == manager.give_back:
            # Any other block has ended, was never entered, or is the parent process's.
            is_running = member is not None and member.me.blocks.get(args[0].token) is args[0]
            return LeaveBlock(step, args, None) if is_running and not args[0].given_back else None
        if step == self.close:
            self.closed = True
            return None if member is None else member.close_call()
        if self.closed and if_closed is not RAISE:
            return None
        if step in (manager.request, manager.steal, manager.authorize):
            return Take(step, args)
        if step in (manager.close_connection, manager.drop_connection, self.stop_listening):
            return Retried(step, args, if_closed)
        kind = Release if step == manager.release else Connect if step == manager.connect else Call
        return kind(step, args, if_closed)

    def _perform(self, call: Call) -> Any:
        member = self._joined(call)
        if threading.current_thread() is member.thread or sys.is_finalizing():  # so nobody would answer
            if call.if_closed is RAISE:
                raise refusal_to_reenter()
            member.inbox.submit(call)
            return call.if_closed
        waker = ThreadWaker()
        try:
            for alarms in self._submit(member, call, waker):
                waker.sleep(alarms)
            return self._result(call)
        except BaseException as error:
            if (rest := self._abandon(member, call, error)) is not None:
                for alarms in _until_tidied_up(call, rest, waker):
                    waker.sleep(alarms)
            raise

    async def _perform_async(self, call: Call) -> Any:
        anyio = load_anyio()
        if call.if_closed is RAISE:  # a cancellation mustn't keep anything from being let go
            await anyio.lowlevel.checkpoint_if_cancelled()
        member = self._joined(call)
        if call.if_closed is not RAISE and isinstance(sys.exception(), GeneratorExit):  # it may await nothing
            member.inbox.submit(call)
            return call.if_closed
        waker = task_waker()
        try:
            for alarms in self._submit(member, call, waker):
                await waker.sleep(alarms)
            if call.is_queued:
                await anyio.lowlevel.checkpoint_if_cancelled()  # a cancellation that raced with the grant wins
            return self._result(call)
        except BaseException as error:
            if (rest := self._abandon(member, call, error)) is not None:
                with anyio.CancelScope(shield=True):
                    for alarms in _until_tidied_up(call, rest, waker):
                        await waker.sleep(alarms)
            raise

    def _submit(self, member: Member, call: Call, waker: Waker) -> Iterator[list[Alarm]]:
        """Yields each time that the caller has to sleep, and ends when the call is answered or has run out of time."""
        call.waker, deadline = waker, call.made_at + self._timeout
        gives_up_at = call.gives_up_at if isinstance(call, Acquire) else math.inf
        has_given_up = False
        member.inbox.submit(call)
        while True:
            waker.reset()
            if call.result is not PENDING:
                return
            now = time.monotonic()
            if isinstance(call, Acquire) and now >= gives_up_at:
                member.inbox.submit(call.time_out())
                gives_up_at, has_given_up = math.inf, True
                if call.is_queued:
                    deadline = now + self._timeout
            if call.is_queued and not has_given_up:
                deadline = math.inf
            elif member.is_loading:
                deadline = now + self._timeout  # the table has answered, and is large
            elif now >= deadline:
                call.is_late = True
                return
            due = min(deadline, gives_up_at)
            yield [] if due == math.inf else [Alarm(due - now, due)]

    def _result(self, call: Call) -> Any:
        result = self._joined().unavailable(self._timeout) if call.result is PENDING else call.result
        if not isinstance(result, Exception):
            return result
        if isinstance(result, StateError) and isinstance(call, LeaveBlock):
            call.args[0].revoked = True  # the table hasn't confirmed that it was held to the end
            return None
        if isinstance(result, Unavailable) and call.step in (self.manager.close_connection, self.stop_listening):
            return call.if_closed  # it is retried, and its caller could do nothing more
        raise result

    def _abandon(self, member: Member, call: Call, error: BaseException) -> Call | None:
        """Returns a call that is worth waiting for."""
        if error is call.result and not call.is_late:
            return None  # a refusal, which left nothing
        call.expires_at = call.made_at + self._timeout
        if isinstance(call, LeaveBlock):
            call.args[0].given_back = call.is_submitted  # so that the block needn't try again
        rest = member.inbox.abandon(call)
        return None if call.is_late or isinstance(error, GeneratorExit) else rest

    def _joined(self, call: Call | None = None) -> Member:
        if call is not None and self.closed and call.if_closed is RAISE:
            raise GuardClosed
        if self._member is None:
            with self._starting:
                if self._member is None:
                    self._start_member()
        assert self._member is not None
        return self._member

    def _start_member(self) -> None:
        self.manager.totals = Totals()
        member = Member(self._new_database(), self.manager, self._settings)
        for subscriber in self._subscribers:
            member.events.add(subscriber, 0)
        member.thread.start()
        self._member = member
        # Nothing of the member's refers to this runner. A guard that is dropped unclosed leaves no thread behind.
        self._finalizer = weakref.finalize(self, member.inbox.submit, member.close_call())
        self._finalizer.atexit = False

    def _after_fork(self) -> None:
        self._starting = threading.RLock()
        if self._member is not None:
            self._finalizer.detach()
            self._subscribers = [x for x in self._member.events.listeners if isinstance(x, Subscriber)]
            self._member.inbox.leave_to_the_parent()
            self._member = None


def _until_tidied_up(call: Call, rest: Call, waker: Waker) -> Iterator[list[Alarm]]:
    rest.waker, deadline = waker, time.monotonic() + _TIME_TO_TIDY_UP
    waker.reset()
    while rest.result is PENDING:
        if (left := deadline - time.monotonic()) <= 0:
            call.is_late = rest.is_late = True
            return
        yield [Alarm(left, deadline)]
        waker.reset()


@cache
def _where(pid: int) -> str:
    """The random part is for containers, which can have the same host name and the same pid."""
    return f"of process {pid} on {printable(platform.node())[:64]} [{os.urandom(4).hex()}]"


_runners: weakref.WeakSet[SharedRunner] = weakref.WeakSet()


def _leave_the_members_to_the_parent() -> None:
    _where.cache_clear()
    for runner in _runners:
        runner._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_members_to_the_parent)
