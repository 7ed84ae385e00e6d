"""Who started this process, and whether a process still runs."""

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

# What may stand between a coding agent and the command of its hook.
_LAUNCHERS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "busybox", "env", "timeout", "uv", "uvx")


class Process(NamedTuple):
    pid: int
    start: str  # tells it from a later process with the same pid
    namespace: str  # in which the pid means this process

    def has_ended(self) -> bool:
        """False where that can't be seen, as from inside a sandbox."""
        return self.namespace == _namespace() and process(self.pid) != self


class _Status(NamedTuple):
    parent: int
    start: str
    program: str


def process(pid: int) -> Process | None:
    return None if (status := _status(pid)) is None else Process(pid, status.start, _namespace())


def ancestors() -> list[Process]:
    """Nearest first."""
    return [ancestor for ancestor, _ in _lineage()]


def starter() -> Process | None:
    """The nearest ancestor that is no shell."""
    return next((ancestor for ancestor, program in _lineage() if program not in _LAUNCHERS), None)


def _lineage() -> Iterator[tuple[Process, str]]:
    pid, namespace = os.getppid(), _namespace()
    while pid and (status := _status(pid)) is not None:
        yield Process(pid, status.start, namespace), status.program
        pid = status.parent


def _namespace() -> str:
    return os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""


def _status(pid: int) -> _Status | None:
    return _status_in_proc(pid) if sys.platform == "linux" else _status_by_ps(pid)


def _status_in_proc(pid: int) -> _Status | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent, *rest = file.read().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    try:
        program = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except OSError:  # another user's
        program = ""
    return None if state == "Z" else _Status(int(parent), rest[17], os.path.basename(program))


def _status_by_ps(pid: int) -> _Status | None:
    import subprocess

    command = ["/bin/ps", "-o", "state=", "-o", "ppid=", "-o", "lstart=", "-o", "comm=", "-p", str(pid)]
    output = subprocess.run(command, capture_output=True, env={"LC_ALL": "C", "TZ": "UTC"}).stdout
    if not output.strip() or output.lstrip().startswith(b"Z"):
        return None
    _, parent, *start, program = os.fsdecode(output).strip().split(maxsplit=7)
    return _Status(int(parent), " ".join(start), os.path.basename(program).lstrip("-"))
