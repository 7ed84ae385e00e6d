"""The runner of a guard in one process: the mutex, re-entry, interrupts, forks, and sleeping until a wait ends.

There is one mutex, since a grant on several paths, the queue and the events' numbers all need one order of changes. So
calls don't run in parallel on free-threaded Python, and a large snapshot holds everyone up.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from .._engine.claim import Claim, ConnectionKey
from .._engine.history import History
from .._engine.manager import LockManager
from .._platform import clocks, threads
from .._values.errors import GuardClosed
from .._values.structs import Lock
from .._values.styles import PathStyle
from .caller import new_caller_name
from .dispatcher import Dispatcher
from .operations import ACQUIRE, CLOSE, DROP, FAIL, FINISH, GIVE_BACK, NOW, RAISE, RETRY_QUIETLY, Args, Operation, R
from .runner import CLOCK_FAILED, NO_FENCE, Restored, Settings, first_token, refusal_to_hang, refusal_to_reenter
from .sleepers import LongWaitCheck, Sleeper, Sleepers, may_wait_for_itself
from .wakers import Alarm, TaskWaker, ThreadWaker, Waker, lease_alarm, load_anyio, task_waker

_PAUSE = 50e-6
_MOST_PAUSES = 40


class _Sleeping(NamedTuple):
    """How one kind of caller waits: a thread, or a task."""

    sleepers: Sleepers
    new_waker: Callable[[], Waker]
    objection: Callable[[], Exception | None] | None  # It says why the caller mustn't wait for ever, if it mustn't.


class LocalRunner:
    def __init__(self, settings: Settings, restore: Callable[[PathStyle, float, int], Restored] | None = None) -> None:
        """`restore` opens a store, given the style, the time and the first token."""
        # The time is the sum of these two. `run` adds them itself, which saves a function call each time.
        self._read_clock = settings.clock.read if settings.clock else clocks.monotonic
        self._clock_offset = 0.0 if settings.clock else clocks.wall_time() - clocks.monotonic()
        self._clock = settings.clock
        now = self._read_clock() + self._clock_offset
        store, locks, next_token = (restore or _start_empty)(settings.style, now, first_token(now))
        self.manager = LockManager(settings.limits, settings.deadlock_after, locks, next_token)
        if settings.history:  # Stamps begin at a random number, so that another guard's aren't mistaken for this one's.
            self.manager.state.history = History(settings.history, int.from_bytes(os.urandom(7)) >> 4)
        self._dispatcher = Dispatcher(self.manager, store)
        self.events = self._dispatcher.events
        self._sleepers = self._dispatcher.sleepers
        self._callbacks = self._dispatcher.callbacks.pending
        self._of_threads = _Sleeping(self._sleepers, ThreadWaker, partial(refusal_to_hang, self._dispatcher.callbacks))
        self._of_tasks = _Sleeping(self._sleepers, task_waker, None)
        # The mutex is re-entrant, so that a finalizer or signal handler finds `_busy` set instead of hanging.
        self._mutex = threading.RLock()
        self._busy = False  # This is true while a call is under way, and once the guard is closed.
        self._blocked: set[int] = set()  # These threads are waiting for the mutex.
        self._needs_repair = False  # An interrupt has cut a call short.
        self._deferred: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._forked = False
        self.closed = False
        self.table = object()
        _runners.add(self)

    def run(self, operation: Operation[R, *Args], *args: *Args) -> R:
        now = result = None
        try:
            if self._busy or self._blocked:
                self._yield_to_blocked_threads()
            with self._mutex:
                if self._blocked:
                    self._blocked.discard(threading.get_ident())
                if self._busy:
                    return self._turn_away(operation, args)  # type: ignore[no-any-return]
                self._busy = True
                try:
                    try:
                        now = self._read_clock() + self._clock_offset
                    except Exception as error:
                        if operation.can_be_repeated_by_its_caller or self._clock is None:
                            raise
                        self._dispatcher.callbacks.log_error(CLOCK_FAILED, repr(error))
                        now = self._clock.last_reading
                    if self._needs_repair:
                        self._dispatcher.repair(now)
                        self._needs_repair = False
                    result = self._dispatcher.run(now, operation.perform, args, operation.is_refusable)
                except BaseException:
                    self._needs_repair = self._needs_repair or now is not None
                    raise
                finally:
                    self._busy = self.closed
            if self._callbacks or self._deferred:
                self._follow_up(operation)
            if not isinstance(result, Exception):
                return result  # type: ignore[no-any-return]
        except BaseException:
            self._blocked.discard(threading.get_ident())
            if now is not None:
                if operation.undo is not None and not isinstance(result, Exception):
                    self._deferred.append((operation.undo, (args[0], result)))  # type: ignore[misc]
                self._follow_up(operation)
            raise
        raise result

    async def run_async(self, operation: Operation[R, *Args], *args: *Args) -> R:
        if operation.if_caller_leaves is DROP:
            await load_anyio().lowlevel.checkpoint()
        return self.run(operation, *args)

    def let_go(self, operation: Operation[Any, *Args], *args: *Args) -> None:
        self.run(operation, *args)

    def defer(self, operation: Operation[Any, *Args], *args: *Args) -> None:
        if not self.closed:
            self._deferred.append((operation.perform, args))

    def close(self) -> None:
        self.run(CLOSE, self._close)

    async def close_async(self) -> None:
        self.close()

    def new_caller_name(self) -> str:
        return new_caller_name()

    def task_waker(self) -> TaskWaker:
        return task_waker()

    def is_open(self, connection: ConnectionKey) -> bool:
        return not self.closed and connection in self.manager.state.connections

    def may_have_lost(self, block: Claim) -> bool:
        return False

    def fence_sql(self, block: Claim) -> str | None:
        return NO_FENCE if not self.closed and block.token in self.manager.state.claims.by_token else None

    def stream_alarms(self) -> list[Alarm]:
        """Have a stream wake when the next lease is due, since nobody else may call the guard to end it."""
        now, deadline = self.run(NOW), self.manager.state.next_deadline
        return [] if deadline == math.inf else [lease_alarm(deadline, now)]

    # Waiting: try, or else join the queue and sleep until there is an outcome

    def acquire(self, wanted: Claim, timeout: float) -> Lock:
        try:
            tried: Lock | Sleeper[ThreadWaker] = self.run(_TRY_OR_SLEEP, wanted, timeout, self._of_threads)
            if isinstance(tried, Lock):
                return tried
            while tried.must_sleep():
                tried.waker.sleep(self._sleepers.alarms_of(tried))
                if tried.outcome is None:
                    self.run(_CHECK_SLEEPER, tried, self)
            return tried.result()
        except BaseException:
            self.run(GIVE_BACK, wanted)
            raise

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock:
        lowlevel = load_anyio().lowlevel
        await lowlevel.checkpoint()
        try:
            tried: Lock | Sleeper[TaskWaker] = self.run(_TRY_OR_SLEEP, wanted, timeout, self._of_tasks)
            if isinstance(tried, Lock):
                return tried
            while tried.must_sleep():
                await tried.waker.sleep(self._sleepers.alarms_of(tried))
                if tried.outcome is None:
                    self.run(_CHECK_SLEEPER, tried, self)
            await lowlevel.checkpoint_if_cancelled()  # If a cancellation has raced with the grant, it wins.
            return tried.result()
        except BaseException:
            # This never awaits, so a second cancellation can't cut it short.
            self.run(GIVE_BACK, wanted)
            raise

    # Around a call

    def _yield_to_blocked_threads(self) -> None:
        """Pause until the threads that are blocked on the mutex have had it, and note that this one may block too.

        A blocked thread gets the mutex while it still lacks the GIL. If the others then block on it, every call costs a
        switch of threads from there on, and four threads do a third of the work of one.
        """
        for _ in range(_MOST_PAUSES):
            if not self._blocked or self.closed:
                break
            time.sleep(_PAUSE)
        self._blocked.add(threading.get_ident())

    def _turn_away(self, operation: Operation[Any, *Args], args: tuple[*Args]) -> Any:
        if operation.if_closed is not RAISE:
            self.defer(operation, *args)
            return operation.if_closed
        if self.closed:
            raise GuardClosed(self._forked)
        raise refusal_to_reenter()

    def _follow_up(self, operation: object) -> None:
        """After a call, repair the state, run the deferred operations, and call the callbacks.

        This can't be left to the next call, since waiters may depend on it.
        """
        if operation is _RUN_DEFERRED:
            return  # The loop below has made this call.
        needs_repair = self._needs_repair
        while (needs_repair or self._deferred) and not self.closed:
            self.run(_RUN_DEFERRED, self)
            needs_repair = False
        self._dispatcher.callbacks.deliver()

    def _close(self, now: float) -> None:
        self._dispatcher.close(now)
        self.closed = True

    def _after_fork(self) -> None:
        self._mutex = threading.RLock()  # The thread that held it may not exist in this process.
        self._forked = self._busy = self.closed = True
        self._callbacks.clear()  # They are the parent's to call.


def _start_empty(style: PathStyle, now: float, first_token: int) -> Restored:
    return Restored(None, (), first_token)


# The runner's own operations, which no public call names


def _try_or_sleep(manager: LockManager, now: float, wanted: Claim, timeout: float, sleeping: _Sleeping) -> Any:
    objection = sleeping.objection if timeout == math.inf else None
    if (answer := manager.acquire(now, wanted, timeout > 0, objection)) is not None:
        return answer
    monotonic = clocks.monotonic()
    sleeping.sleepers.add(sleeper := Sleeper(wanted, sleeping.new_waker(), monotonic + timeout))
    if may_wait_for_itself(manager, wanted):
        sleeper.long_wait = LongWaitCheck(manager, wanted, monotonic)
    return sleeper


def _check_sleeper(manager: LockManager, now: float, sleeper: Sleeper[Any], runner: LocalRunner) -> None:
    """Check a sleeper that has woken with no outcome. As for any operation, the leases that are due have ended."""
    runner._sleepers.mark_awake()
    monotonic = clocks.monotonic()
    if sleeper.long_wait is not None:
        sleeper.long_wait.make(manager, now, sleeper.claim.arrival, monotonic, runner._dispatcher.callbacks)
    if sleeper.claim.arrival and monotonic >= sleeper.gives_up_at:
        manager.time_out(now, sleeper.claim)


def _run_deferred(manager: LockManager, now: float, runner: LocalRunner) -> None:
    while runner._deferred and not runner.closed:
        perform, args = runner._deferred[0]
        if isinstance(refusal := perform(manager, now, *args), Exception):
            runner._dispatcher.callbacks.log_error(
                "A release from a finalizer or signal handler failed. %s", str(refusal)
            )
        runner._deferred.popleft()  # It is removed only now, so that an interrupt can't lose it.


_TRY_OR_SLEEP: Operation[Any, *tuple[Any, ...]] = Operation(_try_or_sleep, True, True, RAISE, FAIL, DROP, ACQUIRE.undo)
_CHECK_SLEEPER = Operation(_check_sleeper, True, True, RAISE, FAIL, DROP)
_RUN_DEFERRED = Operation(_run_deferred, True, True, None, RETRY_QUIETLY, FINISH)

_runners: WeakSet[LocalRunner] = WeakSet()


def _close_inherited_guards() -> None:
    for runner in _runners:
        runner._after_fork()


threads.register_at_fork(after_in_child=_close_inherited_guards)
