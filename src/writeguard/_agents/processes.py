"""Who started this process, and whether a process still runs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .._platform.processes import namespace, program, status

# These programs may stand between a coding agent and the command of its hook.
_LAUNCHERS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "busybox", "env", "timeout", "uv", "uvx"}
_LAUNCHERS |= {"cmd", "powershell", "pwsh", "writeguard", "writeguard-hook"}  # These do so on Windows.


class Process(NamedTuple):
    pid: int
    start: str  # This tells it from a later process with the same pid.
    namespace: str  # The pid means this process only in this namespace.

    def has_ended(self) -> bool:
        """Return `False` where that can't be seen, as from inside a sandbox."""
        with suppress(PermissionError):
            return self.namespace == namespace() and process(self.pid) != self
        return False


def process(pid: int) -> Process | None:
    return None if (found := status(pid)) is None else Process(pid, found.start, namespace())


def ancestors() -> Iterator[Process]:
    """Yield this process's ancestors, nearest first, as far up as a sandbox lets them be seen."""
    pid, here = os.getppid(), namespace()
    with suppress(PermissionError):
        while pid and (found := status(pid)) is not None:
            yield Process(pid, found.start, here)
            pid = found.parent


def starter() -> Process | None:
    """Return the nearest ancestor that is no shell, or `None` if that can't be seen."""
    with suppress(PermissionError):
        return next((ancestor for ancestor in ancestors() if program(ancestor.pid) not in _LAUNCHERS), None)
    return None
