"""A clock for tests of leases."""

import threading

from .._values import arguments
from .._values.arguments import Seconds


class ManualClock:
    """For `WriteGuard(clock=...)`: it moves only when told to. The guard notices on its next call."""

    def __init__(self, start: float = 0.0) -> None:
        self._now = arguments.instant(start, "start")
        self._mutex = threading.Lock()

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: Seconds) -> None:
        span = arguments.instant(arguments.seconds(seconds, "seconds"), "seconds")
        with self._mutex:
            self._now += span

    def __repr__(self) -> str:
        return f"ManualClock({self._now!r})"
