"""A waiting call, as its caller lives it: try; else join the queue, and sleep until there is an outcome."""

import math
import time
from collections.abc import Callable

from .._engine.claim import Claim
from .._values.structs import Denied, Lock
from .caller import is_on_event_loop
from .critical_section import CriticalSection
from .dispatcher import Dispatcher
from .sleepers import Sleeper, W
from .wakers import TaskWaker, ThreadWaker, load_anyio, task_waker


class Waiting:
    def __init__(self, section: CriticalSection, dispatcher: Dispatcher) -> None:
        self.section = section
        self.manager = dispatcher.manager
        self._sleepers = dispatcher.sleepers
        self._callbacks = dispatcher.callbacks

    def acquire(self, wanted: Claim, timeout: float) -> Lock:
        try:
            tried: Lock | Sleeper[ThreadWaker] = self.section.run(self._try_or_join, wanted, timeout, ThreadWaker)
            if isinstance(tried, Lock):
                return tried
            while tried.must_sleep():
                tried.waker.sleep(self._sleepers.alarms_of(tried))
                if tried.outcome is None:
                    self.section.run(self._look, tried)
            return tried.result()
        except BaseException:
            self.section.run(self.manager.give_back, wanted, if_closed=None)
            raise

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock:
        lowlevel = load_anyio()
        await lowlevel.checkpoint()
        try:
            tried: Lock | Sleeper[TaskWaker] = self.section.run(self._try_or_join, wanted, timeout, task_waker)
            if isinstance(tried, Lock):
                return tried
            while tried.must_sleep():
                await tried.waker.sleep(self._sleepers.alarms_of(tried))
                if tried.outcome is None:
                    self.section.run(self._look, tried)
            await lowlevel.checkpoint_if_cancelled()  # a cancellation that raced with the grant wins
            return tried.result()
        except BaseException:
            # Never awaits, so a second cancellation can't cut it short.
            self.section.run(self.manager.give_back, wanted, if_closed=None)
            raise

    # The two steps

    def _try_or_join(
        self, now: float, wanted: Claim, timeout: float, new_waker: Callable[[], W]
    ) -> Lock | Sleeper[W] | Exception:
        if (answer := self.manager.request(now, wanted, explain=False)) is not None:
            assert not isinstance(answer, Denied)
            return answer
        if timeout == 0:
            return self.manager.time_out(now, wanted)
        if timeout == math.inf and new_waker is ThreadWaker and (error := self._would_hang()):
            return error
        sleeper = Sleeper(wanted, new_waker(), time.monotonic() + timeout)
        if refusal := self.manager.enqueue(now, wanted):
            return refusal
        self._sleepers.add(sleeper)
        return sleeper

    def _look(self, now: float, sleeper: Sleeper[W]) -> None:
        """Like any step, it first ends the leases that are due, and afterwards breaks the deadlocks."""
        self._sleepers.note_a_look()
        if sleeper.claim.arrival and time.monotonic() >= sleeper.gives_up_at:
            self.manager.time_out(now, sleeper.claim)

    def _would_hang(self) -> RuntimeError | None:
        if is_on_event_loop():
            return RuntimeError(
                "This call would block the event loop that may have to release the lock. "
                "Use `await acquire_async(...)` or `async with`, or pass a timeout."
            )
        if self._callbacks.is_delivering_here():
            return RuntimeError(
                "This call would wait inside a callback and hold up every event. Use request, or pass a timeout."
            )
        return None
