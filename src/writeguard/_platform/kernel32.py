"""The calls of Windows that Python has no function for."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
from ctypes import byref
from ctypes.wintypes import HANDLE

_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_LOCK_VIOLATION = 33
_UNIX_EPOCH = 11_644_473_600 * 10**7  # Windows counts units of 100 ns since 1601.

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_void_p * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


def lock_byte(descriptor: int, offset: int, *, is_exclusive: bool, waits: bool) -> bool:
    """Lock one byte of a file. `msvcrt.locking` won't do: it has no shared locks, and tries only once a second."""
    flags = _EXCLUSIVE * is_exclusive | _FAIL_IMMEDIATELY * (not waits)
    if _kernel.LockFileEx(HANDLE(msvcrt.get_osfhandle(descriptor)), flags, 0, 1, 0, byref(_Overlapped(offset=offset))):
        return True
    if (code := ctypes.get_last_error()) != _LOCK_VIOLATION:
        raise ctypes.WinError(code)
    return False


def unlock_byte(descriptor: int, offset: int) -> None:
    """Unlock one byte of a file, or do nothing if it isn't locked."""
    _kernel.UnlockFileEx(HANDLE(msvcrt.get_osfhandle(descriptor)), 0, 1, 0, byref(_Overlapped(offset=offset)))


def precise_time() -> float:
    """Return the Unix time. Before Python 3.13, `time.time` moves in steps of 16 ms, so stamps could repeat."""
    _kernel.GetSystemTimePreciseAsFileTime(byref(units := ctypes.c_uint64()))
    return (units.value - _UNIX_EPOCH) / 10**7
