"""How a thread or a task sleeps, and how any thread wakes it. This is all that differs between them.

A sleeper calls `reset`, checks whether it still has to wait, and then calls `sleep`. So it can't miss a `wake`.
"""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

from .._platform import clocks
from .caller import current_asyncio_task, current_trio_task

_LONGEST_SLEEP = 86_400.0  # Timers overflow long before floats do, and a spare wake-up is harmless.
_TIMER_ROUNDING = 0.002


class Alarm(NamedTuple):
    seconds: float
    deadline: float  # This may be on any clock, since it only tells one alarm from another.


def lease_alarm(deadline: float, now: float) -> Alarm:
    """Return an alarm for a deadline on the guard's clock, but never so soon that a stopped clock makes it spin."""
    return Alarm(max(deadline - now, 0.001), deadline)


class Waker(Protocol):
    loop: Any  # This event loop has to be running for the sleeper to wake.

    def reset(self) -> None: ...

    def wake(self) -> None: ...

    def is_gone(self) -> bool:
        """Return whether the sleeper can never wake again."""


class ThreadWaker:
    __slots__ = ("_lock",)
    loop: Any = None

    def __init__(self) -> None:
        # Unlike an `Event`, a bare lock has no Python code that an interrupt could leave half done.
        self._lock = threading.Lock()

    def reset(self) -> None:
        self._lock.acquire(blocking=False)

    def sleep(self, alarms: list[Alarm]) -> None:
        self._lock.acquire(timeout=min(min(alarms).seconds, _LONGEST_SLEEP) if alarms else _LONGEST_SLEEP)

    def wake(self) -> None:
        if self._lock.locked():
            self._lock.release()

    def is_gone(self) -> bool:
        return False


class TaskWaker(ABC):
    """Lets a task sleep, on asyncio or trio.

    From another task of the same loop, `wake` resumes it directly, which saves a turn of the loop and a write to its
    socket. That isn't safe from a signal handler, since the loop itself may be asleep then.
    """

    __slots__ = ("_jumped", "loop")

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self._jumped: tuple[float, ...] = ()  # The loop's clock has reached these deadlines too early.

    def sleep(self, alarms: list[Alarm]) -> Awaitable[None]:
        return self._sleep_with(alarms) if alarms else self._wait()

    async def sleep_shielded(self, alarms: list[Alarm]) -> None:
        with load_anyio().CancelScope(shield=True):
            await self.sleep(alarms)

    async def checkpoint(self) -> None:
        await load_anyio().lowlevel.checkpoint()

    async def checkpoint_if_cancelled(self) -> None:
        await load_anyio().lowlevel.checkpoint_if_cancelled()

    async def _sleep_with(self, alarms: list[Alarm]) -> None:
        """Sleep until woken, or until an alarm. If a test has faked the loop's clock, a thread times the alarms."""
        real_timer, is_frozen = None, clocks.is_monotonic_faked()
        try:
            if jumped := [alarm for alarm in alarms if is_frozen or alarm.deadline in self._jumped]:
                real_timer = threading.Timer(min(min(jumped).seconds, _LONGEST_SLEEP), self.wake)
                real_timer.daemon = True
                real_timer.start()
            self._jumped = tuple(alarm.deadline for alarm in jumped)
            if not (others := [alarm for alarm in alarms if alarm not in jumped]):
                return await self._wait()
            alarm, started = min(others), clocks.monotonic()
            timed_out = await self._wait_at_most(seconds := min(alarm.seconds, _LONGEST_SLEEP))
            if timed_out and seconds == alarm.seconds and clocks.monotonic() - started < seconds / 2 - _TIMER_ROUNDING:
                self._jumped += (alarm.deadline,)
        finally:
            if real_timer is not None:
                real_timer.cancel()

    @abstractmethod
    def reset(self) -> None: ...

    def wake(self) -> None:
        if self._is_on_own_loop():
            self._resume()
        else:
            self._call_soon(self._resume)

    @abstractmethod
    def _is_on_own_loop(self) -> bool:
        """Return whether the caller is another task of the same loop."""

    @abstractmethod
    def _call_soon(self, callback: Callable[[], object]) -> None:
        """Have the loop call this, from any thread. If the loop has ended, nothing happens."""

    @abstractmethod
    def _resume(self) -> None: ...

    @abstractmethod
    def is_gone(self) -> bool: ...

    @abstractmethod
    def _wait(self) -> Awaitable[None]: ...

    @abstractmethod
    async def _wait_at_most(self, seconds: float) -> bool:
        """Wait to be woken, and return whether the time ran out first."""


class _AsyncioWaker(TaskWaker):
    __slots__ = ("_future",)

    def __init__(self, loop: Any) -> None:
        super().__init__(loop)
        self._future: Any = None

    def reset(self) -> None:
        self._future = self.loop.create_future()

    def _is_on_own_loop(self) -> bool:
        return (task := current_asyncio_task()) is not None and task.get_loop() is self.loop

    def _call_soon(self, callback: Callable[[], object]) -> None:
        try:
            self.loop.call_soon_threadsafe(callback)
        except RuntimeError:
            if not self.is_gone():
                raise

    def is_gone(self) -> bool:
        return bool(self.loop.is_closed())

    def _wait(self) -> Any:
        return self._future

    async def _wait_at_most(self, seconds: float) -> bool:
        # A cancel scope won't do: it raises when the garbage collector closes a task that a closed loop left behind.
        timer = self.loop.call_later(seconds, self._resume, True)
        try:
            return bool(await self._future)
        finally:
            timer.cancel()

    def _resume(self, timed_out: bool = False) -> None:
        if self._future is not None and not self._future.done():
            self._future.set_result(timed_out)


class _TrioWaker(TaskWaker):
    __slots__ = ("_event", "_trio")

    def __init__(self) -> None:
        self._trio = sys.modules["trio"]
        super().__init__(self._trio.lowlevel.current_trio_token())
        self.reset()

    def reset(self) -> None:
        self._event = self._trio.Event()

    def _is_on_own_loop(self) -> bool:
        return current_trio_task() is not None and self._trio.lowlevel.current_trio_token() is self.loop

    def _call_soon(self, callback: Callable[[], object]) -> None:
        with suppress(self._trio.RunFinishedError):
            self.loop.run_sync_soon(callback)

    def _resume(self) -> None:
        self._event.set()

    def is_gone(self) -> bool:
        return False  # trio doesn't end while a task is waiting.

    def _wait(self) -> Any:
        return self._event.wait()

    async def _wait_at_most(self, seconds: float) -> bool:
        with self._trio.move_on_after(seconds) as scope:
            await self._event.wait()
        return bool(scope.cancelled_caught)


def wake_all(wakers: Iterable[Waker]) -> None:
    """Wake these from a thread that has no loop. Each loop is called once, since a call lets it take the GIL."""
    by_loop: dict[object, list[TaskWaker]] = {}
    for waker in wakers:
        if isinstance(waker, TaskWaker):
            by_loop.setdefault(waker.loop, []).append(waker)
        else:
            waker.wake()
    for tasks in by_loop.values():
        tasks[0]._call_soon(partial(_resume_all, tasks))


def _resume_all(wakers: list[TaskWaker]) -> None:
    for waker in wakers:
        waker._resume()


def task_waker() -> TaskWaker:
    """Return a waker for the task that is running."""
    if current_trio_task() is not None:  # trio comes first, since it can run as a guest on an asyncio loop.
        return _TrioWaker()
    return _AsyncioWaker(sys.modules["asyncio"].get_running_loop())


@cache
def load_anyio() -> Any:
    """Import anyio at the first async call, so that programs with only threads never pay for that."""
    import anyio.lowlevel

    return anyio
