"""A waiting call, as its caller lives it: try; else join, and sleep until there is an outcome."""

import math
import time

from .._rules.claim import Claim
from .._values.structs import Lock
from .caller import is_on_event_loop
from .core import Core
from .desk import Desk
from .gate import Gate
from .room import Wait
from .wakers import TaskWaker, ThreadWaker, load_checkpoint, nap_until


class Waiting:
    def __init__(self, gate: Gate, core: Core, desk: Desk) -> None:
        self._gate = gate
        self._core = core
        self._room = core.room
        self._desk = desk

    def acquire(self, wanted: Claim, timeout: float) -> Lock:
        wait = None
        try:
            if (lock := self._gate.run(self._room.try_grant, wanted)) is not None:
                return lock
            if timeout == math.inf:
                self._refuse_to_hang()
            waker = ThreadWaker()
            wait = Wait(wanted, waker, timeout)
            while (nap := self._gate.run(self._look, wait)) is not None:
                waker.sleep(nap)
            return wait.result()
        except BaseException:
            self._gate.run(self._abandon, (wanted, wait), None)
            raise

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock:
        await load_checkpoint()()
        wait = None
        try:
            if (lock := self._gate.run(self._room.try_grant, wanted)) is not None:
                return lock
            waker = TaskWaker()
            wait = Wait(wanted, waker, timeout)
            while (nap := self._gate.run(self._look, wait)) is not None:
                await waker.sleep(nap)
            return wait.result()
        except BaseException:
            # Never awaits, so a second cancellation can't cut it short.
            self._gate.run(self._abandon, (wanted, wait), None)
            raise

    def _refuse_to_hang(self) -> None:
        if is_on_event_loop():
            raise RuntimeError(
                "This call would block the event loop that may have to release the lock. "
                "Use `await acquire_async(...)` or `async with`, or pass a timeout."
            )
        if self._core.outbox.is_delivering_here():
            raise RuntimeError(
                "This call would wait inside a callback and hold up every event. Use request, or pass a timeout."
            )

    def _look(self, wait: Wait, now: float) -> float | None:
        """A step: how long the waiter may sleep, or `None` once it has its outcome."""
        room, lookout = self._room, self._core.lookout
        if not wait.arrival:
            self._core.join(wait, now)
        if wait.outcome is None:
            self._core.settle(now)
        real = time.monotonic()
        if wait.outcome is None and real >= wait.gives_up_at:
            room.time_out(wait, now)
        if wait.outcome is not None:
            return None
        wait.alarm = room.lease_in_the_way(wait)
        return max(0.0, min(nap_until(wait.alarm, now), wait.gives_up_at - real, lookout.duty_of(wait) - real))

    def _abandon(self, subject: tuple[Claim, Wait | None], now: float) -> None:
        """A step: leave nothing of a call that won't return its lock."""
        wanted, wait = subject
        if wait is not None:
            self._room.withdraw(wait, now)
        self._desk.give_back(wanted, now)
