"""The guard's time, and the first token that it gives."""

import time
from collections.abc import Callable

from .._values import arguments

# Leaves room for a trillion grants below 2**53, past which JavaScript can't tell tokens apart.
_LAST_FIRST_TOKEN = 2**53 - 2**40


class Clock:
    """The time is `read() + offset`. The gate does that sum itself, which saves a call on every call."""

    def __init__(self, custom: Callable[[], float] | None) -> None:
        self.read: Callable[[], float]
        if custom is None:
            self.read = time.monotonic
            self.offset = time.time() - time.monotonic()
        elif callable(custom):
            self.read = lambda: arguments.instant(custom(), "What clock returns")
            self.offset = 0.0
        else:
            raise arguments.wrong_type("clock", "a callable that returns seconds", custom)


def first_token(now: float) -> int:
    """A grant takes over a microsecond, so a guard's tokens stay behind those of one made later."""
    if now * 1e6 > _LAST_FIRST_TOKEN:
        raise ValueError(f"clock returned {now:g}, which is too large to be seconds.")
    return int(max(1.0, now * 1e6))
