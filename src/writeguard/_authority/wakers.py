"""How a thread or a task sleeps, and how any thread wakes it. This is all that differs between them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, cast

_LONGEST_NAP = 86_400.0  # timers overflow long before floats do, and a spare wake-up is harmless


class Waker(Protocol):
    def wake(self) -> bool:
        """End the sleep that follows the sleeper's last look at the guard. False if nobody is left to wake."""


class ThreadWaker:
    def __init__(self) -> None:
        # A bare lock: unlike an Event, it has no Python code for an interrupt to leave half done.
        self._bell = threading.Lock()
        self._bell.acquire()

    def wake(self) -> bool:
        with suppress(RuntimeError):  # it is ringing already
            self._bell.release()
        return True

    def sleep(self, seconds: float) -> None:
        self._bell.acquire(timeout=min(seconds, _LONGEST_NAP))


class TaskWaker:
    """Made on the event loop of the task that will sleep."""

    def __init__(self) -> None:
        import anyio.lowlevel

        self._event = anyio.Event()
        # anyio's own ways in from another thread block, so this goes through asyncio's loop or trio's token.
        self._loop = cast(Any, anyio.lowlevel.current_token().native_token)
        self._is_asyncio = hasattr(self._loop, "call_soon_threadsafe")
        self._call_soon: Callable[[Callable[[], None]], object] = (
            self._loop.call_soon_threadsafe if self._is_asyncio else self._loop.run_sync_soon
        )

    def wake(self) -> bool:
        try:
            self._call_soon(self._ring)
        except RuntimeError:  # the loop is closed
            return False
        return True

    async def sleep(self, seconds: float) -> None:
        """The caller mustn't await between its last look at the guard and this, or it could miss a ring."""
        import anyio

        # Renewed here and not in `_ring`, which runs in the waking thread's context, perhaps of the other backend.
        if self._event.is_set():
            self._event = anyio.Event()
        seconds = min(seconds, _LONGEST_NAP)
        if not self._is_asyncio:
            with anyio.move_on_after(seconds):
                await self._event.wait()
            return
        # A cancel scope would raise when the collector closes a task that a closed loop left behind.
        timer = self._loop.call_later(seconds, self._ring)
        try:
            await self._event.wait()
        finally:
            timer.cancel()

    def _ring(self) -> None:
        self._event.set()


def nap_until(deadline: float, now: float) -> float:
    """Real seconds to sleep for a deadline on the guard's clock. Never so few that a stopped clock spins."""
    return max(deadline - now, 0.001)
