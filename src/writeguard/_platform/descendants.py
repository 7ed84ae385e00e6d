"""Finding the processes that a command has started, and waiting until all have ended.

The difficulty is an orphan, whose parent has ended. Linux can make it a child of this process, so none is ever lost.
macOS can't. There it is found because it was seen while it had a parent, or by a variable in its environment.

On both, the command inherits the writing end of a pipe, and hands it down. So a descendant that can't be seen or
killed, as in a sandbox, is still waited for.
"""

import os
import signal
import sys
import time
from contextlib import suppress

from . import processes
from .waiting import wait_until_ready

_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_PAUSE = 0.5  # seconds


class Descendants:
    """The descendants of this process. Each was given `variable`, and the writing end of `pipe`."""

    def __init__(self, variable: str, pipe: int) -> None:
        self._variable, self._pipe = variable, pipe
        # A shell that ends in `exec` leaves its children to this process, and those must never be killed.
        self._has_strangers = _has_children()
        self._adopts = not self._has_strangers and _adopt_orphans()
        self._is_descendant: dict[tuple[int, str], bool] = {}  # The key is a pid and its start.

    def remember(self) -> None:
        """Note the descendants that there are now, if their parents' end would hide them."""
        if not self._adopts:
            self._parents(reads_variables=False)

    def can_be_listed(self) -> bool:
        try:
            return os.getpid() in processes.statuses()
        except PermissionError:
            return False

    def orphans(self) -> set[int]:
        """Return the descendants whose parent is no descendant."""
        parents = self._parents()
        return {pid for pid, parent in parents.items() if parent not in parents}

    def have_ended(self) -> bool:
        reap()
        if not self._has_strangers and _has_children():
            return False
        return bool(wait_until_ready([self._pipe], 0)) and not self._parents()

    def kill(self) -> None:
        """Return only when all have ended, even those that may not be killed."""
        pause = 0.001
        while not self.have_ended():
            for pid in self._parents() if self._adopts else self._stop_all():
                send(pid, signal.SIGKILL)
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _stop_all(self) -> set[int]:
        """Stop all descendants, and return them. A running one could start a child just before it is killed."""
        found: set[int] = set()
        while new := self._parents().keys() - found:
            found |= new
            if not [pid for pid in new if send(pid, signal.SIGSTOP)]:
                break
        return found

    def _parents(self, reads_variables: bool = True) -> dict[int, int]:
        """Return each descendant that can be seen, with its parent."""
        try:
            statuses = processes.statuses()
        except PermissionError:
            return {}
        children: dict[int, list[int]] = {}
        known: dict[tuple[int, str], bool] = {}
        for pid, (parent, start) in statuses.items():
            children.setdefault(parent, []).append(pid)
            if (pid, start) in self._is_descendant:
                known[pid, start] = self._is_descendant[pid, start]
            elif reads_variables and not self._adopts:
                known[pid, start] = processes.has_variable(pid, self._variable)
        parents: dict[int, int] = {}
        to_visit = [pid for (pid, _), is_descendant in known.items() if is_descendant]
        to_visit += () if self._has_strangers else children.get(os.getpid(), ())
        while to_visit:
            if (pid := to_visit.pop()) not in parents:
                parents[pid], known[pid, statuses[pid].start] = statuses[pid].parent, True
                to_visit += children.get(pid, ())
        self._is_descendant = known
        return parents


def reap() -> dict[int, int]:
    """Return the children that have ended, each with its exit status, or with its signal as a negative number."""
    statuses: dict[int, int] = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return statuses


def send(pid: int, number: int) -> bool:
    """Return whether the signal was sent. `sudo` and some sandboxes forbid that."""
    try:
        os.kill(pid, number)
    except (PermissionError, ProcessLookupError):
        return False
    return True


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _adopt_orphans() -> bool:
    """Return whether orphaned descendants will become children of this process."""
    if sys.platform != "linux":
        return False
    import ctypes

    return not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
