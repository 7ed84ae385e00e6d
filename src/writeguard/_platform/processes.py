"""Looking at other processes, and running one. Linux is asked through `/proc`, since psutil takes long to load."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple


class ProcessStatus(NamedTuple):
    parent: int  # This is 0 if the process has no parent.
    start: str  # This tells the process from a later one with the same pid.


def status(pid: int) -> ProcessStatus | None:
    """Return `None` if the process has ended. Raise `PermissionError` if a sandbox hides it."""
    return _status(pid)


def statuses() -> dict[int, ProcessStatus]:
    """Return the processes that can be seen, by pid. Raise `PermissionError` if a sandbox forbids listing them."""
    found: dict[int, ProcessStatus] = {}
    for pid in _pids():
        with suppress(PermissionError):
            if (living := _status(pid)) is not None:
                found[pid] = living
    return found


if sys.platform == "linux":

    def namespace() -> str:
        """Return the name of the namespace in which pids mean what they do to this process."""
        return os.readlink("/proc/self/ns/pid")

    def origin_of_starts() -> str:
        """Return what, with a pid and its `start`, tells a process from those of other machines and boots."""
        from .clocks import boot

        return boot()

    def program(pid: int) -> str:
        """Return the name of the process's program, or "" if that can't be seen."""
        try:
            return os.path.basename(os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)"))
        except OSError:
            return ""

    def has_variable(pid: int, name: str) -> bool:
        """Return whether the process was started with this environment variable, as far as that can be seen."""
        try:
            with open(f"/proc/{pid}/environ", "rb") as file:
                return f"\0{name}=".encode() in b"\0" + file.read()
        except OSError:
            return False

    def _pids() -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def _status(pid: int) -> ProcessStatus | None:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                state, parent, *rest = file.read().rpartition(b")")[2].decode().split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        threads, start = rest[15], rest[17]
        # A process whose first thread has ended looks like a zombie, even while its other threads run.
        return None if (state, threads) == ("Z", "1") else ProcessStatus(int(parent), start)

else:

    def namespace() -> str:
        return ""

    def origin_of_starts() -> str:
        return ""  # Here a `start` comes from the wall clock's microseconds, which two machines hardly ever share.

    def program(pid: int) -> str:
        import psutil

        try:
            if sys.platform != "win32":
                return psutil.Process(pid).name()
            file = os.path.normcase(psutil.Process(pid).cmdline()[0])  # Under Wine, `name` and `exe` fail.
        except (psutil.Error, IndexError) as error:
            raise PermissionError(f"Process {pid} is hidden from this one.") from error
        # The Python of a virtual environment only starts the real one, as `env` would.
        is_a_stub = file == os.path.normcase(sys.executable) and sys.prefix != sys.base_prefix
        return "env" if is_a_stub else os.path.basename(file).removesuffix(".exe")

    def has_variable(pid: int, name: str) -> bool:
        import psutil

        try:
            return name in psutil.Process(pid).environ()
        except (psutil.Error, OSError):
            return False

    def _pids() -> list[int]:
        import psutil

        return [pid for pid in psutil.pids() if pid]

    def _status(pid: int) -> ProcessStatus | None:
        import psutil

        try:
            process = psutil.Process(pid)
            # Windows has no zombies, but goes on naming a parent that has ended, whose pid may be another's by now.
            if sys.platform == "win32":
                parent = getattr(process.parent(), "pid", 0)
            elif process.status() == psutil.STATUS_ZOMBIE:
                return None
            else:
                parent = process.ppid()
        except psutil.NoSuchProcess:
            return None
        except psutil.AccessDenied as error:
            if psutil.pid_exists(pid):  # A sandbox that hides a process still lets this much be known.
                raise PermissionError(f"Process {pid} is hidden from this one.") from error
            return None
        # The hash stands for the time of its start. Unlike `create_time`, it doesn't change when the clock is set.
        return ProcessStatus(parent, str(hash(process)))


if sys.platform == "win32":

    def output_of(command: list[str], environment: dict[str, str]) -> tuple[int, bytes]:
        from subprocess import DEVNULL, PIPE, run

        result = run(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env=environment)
        return result.returncode, result.stdout

    def command_line(words: list[str]) -> str:
        from subprocess import list2cmdline

        return list2cmdline(words)

else:

    def output_of(command: list[str], environment: dict[str, str]) -> tuple[int, bytes]:
        """Run a command, and return its exit status and output. `subprocess` would add a tenth to a hook's time."""
        reading, writing = os.pipe()
        with open(reading, "rb") as output:
            with open(writing, "wb"), open(os.devnull, "r+b") as nothing:
                sources = nothing.fileno(), writing, nothing.fileno()
                streams = [(os.POSIX_SPAWN_DUP2, source, number) for number, source in enumerate(sources)]
                pid = os.posix_spawnp(command[0], command, environment, file_actions=streams)
            text = output.read()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), text

    def command_line(words: list[str]) -> str:
        import shlex

        return shlex.join(words)
