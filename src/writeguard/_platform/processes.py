"""Looking at other processes, and running one."""

import os
import sys
from typing import NamedTuple


class Status(NamedTuple):
    parent: int
    start: str  # tells it from a later process with the same pid
    program: str


def namespace() -> str:
    """In which pids mean what they do to this process."""
    return os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""


if sys.platform == "win32":
    from . import kernel32

    def status(pid: int) -> Status | None:
        if (found := kernel32.describe_process(pid)) is None:
            return None
        parent, start, program = found
        if (above := kernel32.describe_process(parent)) is None or above[1] > start:
            parent = 0  # it has ended, and its pid may be another's
        # A virtual environment's Python only starts the real one.
        is_a_stub = os.path.normcase(program) == os.path.normcase(sys.executable) and sys.prefix != sys.base_prefix
        return Status(
            parent, str(start), "env" if is_a_stub else os.path.basename(program).lower().removesuffix(".exe")
        )

    def output_of(command: list[str], environment: dict[str, str]) -> tuple[int, bytes]:
        from subprocess import DEVNULL, PIPE, run

        result = run(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env=environment)
        return result.returncode, result.stdout

    def host_name() -> str:
        return os.environ.get("COMPUTERNAME", "")

    def command_line(words: list[str]) -> str:
        from subprocess import list2cmdline

        return list2cmdline(words)

else:

    def status(pid: int) -> Status | None:
        return _status_in_proc(pid) if sys.platform == "linux" else _status_by_ps(pid)

    def output_of(command: list[str], environment: dict[str, str]) -> tuple[int, bytes]:
        """Return its exit status too. Loading `subprocess` would be a tenth of the time that a hook takes."""
        reading, writing = os.pipe()
        with open(reading, "rb") as output:
            with open(writing, "wb"), open(os.devnull, "r+b") as nothing:
                sources = nothing.fileno(), writing, nothing.fileno()
                streams = [(os.POSIX_SPAWN_DUP2, source, number) for number, source in enumerate(sources)]
                pid = os.posix_spawnp(command[0], command, environment, file_actions=streams)
            text = output.read()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), text

    def host_name() -> str:
        return os.uname().nodename

    def command_line(words: list[str]) -> str:
        import shlex

        return shlex.join(words)


def _status_in_proc(pid: int) -> Status | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent, *rest = file.read().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    try:
        program = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except OSError:  # another user's
        program = ""
    return None if state == "Z" else Status(int(parent), rest[17], os.path.basename(program))


def _status_by_ps(pid: int) -> Status | None:
    import subprocess

    command = ["/bin/ps", "-o", "state=", "-o", "ppid=", "-o", "lstart=", "-o", "comm=", "-p", str(pid)]
    output = subprocess.run(command, capture_output=True, env={"LC_ALL": "C", "TZ": "UTC"}).stdout
    if not output.strip() or output.lstrip().startswith(b"Z"):
        return None
    _, parent, *start, program = os.fsdecode(output).strip().split(maxsplit=7)
    return Status(int(parent), " ".join(start), os.path.basename(program).lstrip("-"))
