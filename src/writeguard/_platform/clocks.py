"""The real clocks, whatever a user's test does to the module `time`.

freezegun and time-machine make it report another date. A member that believed them would end everyone's leases, and
move a shared table's time for good. A test that wants other times passes `clock=` instead.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType


def _original(name: str) -> Callable[[], float]:
    """Return this function of `time`, inside a `partial`, since freezegun also replaces it in modules' variables."""
    return partial(getattr(sys.modules.get("freezegun.api"), f"real_{name}", getattr(time, name)))


monotonic = _original("monotonic")


def is_monotonic_faked() -> bool:
    """Return whether `time.monotonic` has been replaced, in which case an event loop's timers may never fire."""
    return type(time.monotonic) is not BuiltinFunctionType


if sys.platform == "win32":
    from . import kernel32

    wall_time = kernel32.precise_time
    steady_time = monotonic

else:
    _time = _original("time")

    def wall_time() -> float:
        """Return the Unix time. time-machine patches the C function itself, so only it can give the real one."""
        hatch = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
        if hatch is None:
            return _time()
        while True:  # Another thread may start or stop travelling at any moment.
            with suppress(ValueError):  # It isn't travelling.
                return float(hatch.time.time())
            reading = _time()
            if not hatch.is_travelling():
                return reading

    def steady_time() -> float:
        """Return a time that goes on while the machine sleeps, as a server's does. `monotonic` stands still then."""
        return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def boot() -> str:
    """Return a name for this boot of the machine.

    Outside Linux it is the time of the boot, so setting the clock changes it too.
    """
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()
    except OSError:
        return str(round((wall_time() - steady_time()) / 30))
