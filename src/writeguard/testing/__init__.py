"""Helpers for tests that use a guard. The pytest fixtures are in `writeguard.testing.fixtures`."""

import threading

from .._values import arguments
from .._values.arguments import Seconds
from ._sandbox import Sandbox, require_isolated

__all__ = ["ManualClock", "Sandbox", "require_isolated"]


class ManualClock:
    """A clock that moves only when told to. The guard notices at its next call.

    Args:
        start: Its first reading, in seconds.

    Example:
        clock = ManualClock()
        guard = WriteGuard(clock=clock)
    """

    def __init__(self, start: float = 0.0) -> None:
        self._now = arguments.instant(start, "start")
        self._mutex = threading.Lock()

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: Seconds) -> None:
        """Move it forward by `seconds`, which may be a `timedelta`. A negative span is a `ValueError`.

        Example:
            ManualClock().advance(30)
        """
        span = arguments.instant(arguments.seconds(seconds, "seconds"), "seconds")
        with self._mutex:
            self._now += span

    def __repr__(self) -> str:
        return f"ManualClock({self._now!r})"
