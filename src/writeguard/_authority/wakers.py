"""How a thread or a task sleeps, and how any thread wakes it. This is all that differs between them."""

import sys
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, Protocol

_LONGEST_NAP = 86_400.0  # timers overflow long before floats do, and a spare wake-up is harmless


class Waker(Protocol):
    closable_loop: Any  # the asyncio loop, if any. Unlike a thread or trio, it can end with the sleeper still asleep

    def wake(self) -> bool:
        """Under the mutex: end the sleep that follows the sleeper's last look. False if its loop has closed."""


class ThreadWaker:
    closable_loop: Any = None

    def __init__(self) -> None:
        # A bare lock: unlike an Event, it has no Python code for an interrupt to leave half done.
        self._bell = threading.Lock()
        self._bell.acquire()

    def wake(self) -> bool:
        if self._bell.locked():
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
        self._token: Any = anyio.lowlevel.current_token().native_token
        self.closable_loop: Any = self._token if hasattr(self._token, "call_soon_threadsafe") else None

    def wake(self) -> bool:
        loop = self.closable_loop
        try:
            (self._token.run_sync_soon if loop is None else loop.call_soon_threadsafe)(self._ring)
        except RuntimeError as error:
            if isinstance(error, sys.modules["trio"].RunFinishedError) if loop is None else loop.is_closed():
                return False
            raise
        return True

    async def sleep(self, seconds: float) -> None:
        """The caller mustn't await between its last look at the guard and this, or it could miss a ring."""
        import anyio

        # Renewed here and not in `_ring`, which runs in the waking thread's context, perhaps of the other backend.
        if self._event.is_set():
            self._event = anyio.Event()
        seconds = min(seconds, _LONGEST_NAP)
        if self.closable_loop is None:
            with anyio.move_on_after(seconds):
                await self._event.wait()
            return
        # A cancel scope would raise when the collector closes a task that a closed loop left behind.
        timer = self.closable_loop.call_later(seconds, self._ring)
        try:
            await self._event.wait()
        finally:
            timer.cancel()

    def _ring(self) -> None:
        self._event.set()


@cache
def load_checkpoint() -> Callable[[], Awaitable[None]]:
    """anyio loads on the first async call, so programs with only threads never pay for it."""
    from anyio.lowlevel import checkpoint

    return checkpoint


def nap_until(deadline: float, now: float) -> float:
    """Real seconds to sleep for a deadline on the guard's clock. Never so few that a stopped clock spins."""
    return max(deadline - now, 0.001)
