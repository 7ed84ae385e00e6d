"""The runner of a guard in one process. A waiting call tries; else it joins the queue, and sleeps until its outcome."""

import math
import time
from collections.abc import Callable

from .._engine.claim import Claim, ConnectionKey
from .._engine.manager import LockManager
from .._values.structs import Denied, Lock
from .._values.styles import PathStyle
from .caller import caller_name
from .critical_section import CriticalSection
from .dispatcher import Dispatcher
from .events import Listener
from .runner import RAISE, Args, R, Settings, first_token, refusal_to_hang
from .sleepers import Sleeper, W
from .store import Restored
from .wakers import Alarm, TaskWaker, ThreadWaker, lease_alarm, load_anyio, task_waker


class LocalRunner(CriticalSection):
    def __init__(self, settings: Settings, restore: Callable[[PathStyle, float, int], Restored] | None = None) -> None:
        """`restore` opens a store, given the style, the time and the first token."""
        read_clock = settings.clock or time.monotonic
        clock_offset = 0.0 if settings.clock else time.time() - time.monotonic()
        now = read_clock() + clock_offset
        store, locks, next_token = (restore or _start_empty)(settings.style, now, first_token(now))
        self.manager = LockManager(settings.limits, settings.deadlock_after, locks, next_token)
        dispatcher = Dispatcher(self.manager, store)
        super().__init__(dispatcher, read_clock, clock_offset)
        self._sleepers = dispatcher.sleepers

    async def run_async(self, step: Callable[[float, *Args], R | Exception], *args: *Args, if_closed: R = RAISE) -> R:
        if if_closed is RAISE:  # a cancellation mustn't keep anything from being let go
            await load_anyio().lowlevel.checkpoint()
        return self.run(step, *args, if_closed=if_closed)

    def caller_name(self) -> str:
        return caller_name()

    def is_open(self, connection: ConnectionKey) -> bool:
        return not self.closed and connection in self.manager.state.connections

    def may_have_lost(self, block: Claim) -> bool:
        return False

    def stream_alarms(self) -> list[Alarm]:
        """Nobody else may call the guard when a lease ends, so the stream wakes to end it."""
        now, deadline = self.run(lambda now: (now, self.manager.state.next_deadline))
        return [] if deadline == math.inf else [lease_alarm(deadline, now)]

    def listen(self, now: float, listener: Listener) -> None:
        self.manager.state.is_recording = True
        self._dispatcher.events.add(listener, self.manager.state.seq)

    def stop_listening(self, now: float, listener: Listener) -> None:
        self._dispatcher.events.remove(listener)

    # Waiting

    def acquire(self, wanted: Claim, timeout: float) -> Lock:
        try:
            tried: Lock | Sleeper[ThreadWaker] = self.run(self._try_or_join, wanted, timeout, ThreadWaker)
            if isinstance(tried, Lock):
                return tried
            while tried.must_sleep():
                tried.waker.sleep(self._sleepers.alarms_of(tried))
                if tried.outcome is None:
                    self.run(self._look, tried)
            return tried.result()
        except BaseException:
            self.run(self.manager.give_back, wanted, if_closed=None)
            raise

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock:
        lowlevel = load_anyio().lowlevel
        await lowlevel.checkpoint()
        try:
            tried: Lock | Sleeper[TaskWaker] = self.run(self._try_or_join, wanted, timeout, task_waker)
            if isinstance(tried, Lock):
                return tried
            while tried.must_sleep():
                await tried.waker.sleep(self._sleepers.alarms_of(tried))
                if tried.outcome is None:
                    self.run(self._look, tried)
            await lowlevel.checkpoint_if_cancelled()  # a cancellation that raced with the grant wins
            return tried.result()
        except BaseException:
            # Never awaits, so a second cancellation can't cut it short.
            self.run(self.manager.give_back, wanted, if_closed=None)
            raise

    def _try_or_join(
        self, now: float, wanted: Claim, timeout: float, new_waker: Callable[[], W]
    ) -> Lock | Sleeper[W] | Exception:
        if (answer := self.manager.request(now, wanted, explain=False)) is not None:
            assert not isinstance(answer, Denied)
            return answer
        if timeout == 0:
            return self.manager.time_out(now, wanted)
        if timeout == math.inf and new_waker is ThreadWaker and (error := refusal_to_hang(self._dispatcher.callbacks)):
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


def _start_empty(style: PathStyle, now: float, first_token: int) -> Restored:
    return Restored(None, (), first_token)
