"""The calls of Windows that Python has no function for."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
from ctypes import byref, wintypes
from ctypes.wintypes import DWORD, HANDLE

_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_LOCK_VIOLATION = 33
_QUERY_LIMITED_INFORMATION, _STILL_ACTIVE = 0x1000, 259
_UNIX_EPOCH = 11_644_473_600 * 10**7  # in Windows' units of 100 ns since 1601

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenProcess.restype = HANDLE


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_void_p * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


def lock_byte(descriptor: int, offset: int, *, is_exclusive: bool, waits: bool) -> bool:
    """`msvcrt.locking` has no shared locks, and waits by trying once a second."""
    flags = _EXCLUSIVE * is_exclusive | _FAIL_IMMEDIATELY * (not waits)
    if _kernel.LockFileEx(HANDLE(msvcrt.get_osfhandle(descriptor)), flags, 0, 1, 0, byref(_Overlapped(offset=offset))):
        return True
    if (code := ctypes.get_last_error()) != _LOCK_VIOLATION:
        raise ctypes.WinError(code)
    return False


def unlock_byte(descriptor: int, offset: int) -> None:
    """If it is locked."""
    _kernel.UnlockFileEx(HANDLE(msvcrt.get_osfhandle(descriptor)), 0, 1, 0, byref(_Overlapped(offset=offset)))


def precise_time() -> float:
    """Before Python 3.13, `time.time` moves only every 16 ms, and two tables would give the same stamps."""
    _kernel.GetSystemTimePreciseAsFileTime(byref(units := ctypes.c_uint64()))
    return (units.value - _UNIX_EPOCH) / 10**7


def describe_process(pid: int) -> tuple[int, int, str] | None:
    """Its parent's pid, when it started, and its program. `None` if it has ended, or may not be looked at."""
    if not (process := HANDLE(_kernel.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid))):
        return None
    try:
        if not _kernel.GetExitCodeProcess(process, byref(code := DWORD())) or code.value != _STILL_ACTIVE:
            return None
        times = [ctypes.c_uint64() for _ in range(4)]
        _kernel.GetProcessTimes(process, *map(byref, times))
        program = ctypes.create_unicode_buffer(32768)
        _kernel.QueryFullProcessImageNameW(process, 0, program, byref(DWORD(len(program))))
        basics = (wintypes.WPARAM * 6)()  # PROCESS_BASIC_INFORMATION, whose last field is the parent
        ctypes.WinDLL("ntdll").NtQueryInformationProcess(process, 0, basics, ctypes.sizeof(basics), None)
        return basics[5], times[0].value, program.value
    finally:
        _kernel.CloseHandle(process)
