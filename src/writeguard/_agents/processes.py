"""Who started this process, and whether a process still runs."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from .._platform.processes import namespace, status

# What may stand between a coding agent and the command of its hook.
_LAUNCHERS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "busybox", "env", "timeout", "uv", "uvx"}
_LAUNCHERS |= {"cmd", "powershell", "pwsh", "writeguard", "writeguard-hook"}  # on Windows


class Process(NamedTuple):
    pid: int
    start: str  # tells it from a later process with the same pid
    namespace: str  # in which the pid means this process

    def has_ended(self) -> bool:
        """False where that can't be seen, as from inside a sandbox."""
        return self.namespace == namespace() and process(self.pid) != self


def process(pid: int) -> Process | None:
    return None if (found := status(pid)) is None else Process(pid, found.start, namespace())


def ancestors() -> list[Process]:
    """Nearest first."""
    return [ancestor for ancestor, _ in _lineage()]


def starter() -> Process | None:
    """The nearest ancestor that is no shell."""
    return next((ancestor for ancestor, program in _lineage() if program not in _LAUNCHERS), None)


def _lineage() -> Iterator[tuple[Process, str]]:
    pid, here = os.getppid(), namespace()
    while pid and (found := status(pid)) is not None:
        yield Process(pid, found.start, here), found.program
        pid = found.parent
