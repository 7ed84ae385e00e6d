"""The two clocks that `time` doesn't have in the same form everywhere."""

import sys
import time

if sys.platform == "win32":
    from . import kernel32

    precise_time = kernel32.precise_time
    steady_time = time.monotonic

else:
    precise_time = time.time

    def steady_time() -> float:
        """Unlike `time.monotonic` on Linux, it goes on while the machine is suspended, as a server's time does."""
        return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
