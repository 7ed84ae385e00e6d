"""This process's children. A pid is signalled only while it is one, so it can't have been given to another."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Have descendants whose parent has ended become children of this process. Only Linux can."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def kill_descendants() -> None:
    """Each that ends leaves its own children to this process, so it goes on until there are none."""
    while has_children():
        for pid in pids():
            send(pid, signal.SIGKILL)
        if not list(reap()):
            time.sleep(0.001)


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def pids() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")) if sys.platform == "linux" else ():
        with suppress(OSError, IndexError):
            parent = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                yield int(name)


def reap() -> Iterator[tuple[int, int]]:
    """The children that have ended, each with its exit status, or with its signal as a negative number."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def send(pid: int, number: int) -> None:
    with suppress(PermissionError):  # it has become another user's, as under sudo. The lock stays until it ends
        os.kill(pid, number)
