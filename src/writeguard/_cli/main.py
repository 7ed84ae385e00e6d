"""Starting a command, and how it ends."""

import io
import os
import sys
from importlib import import_module

from .. import WriteGuardError
from .output import warn
from .parser import parse

_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141  # as a shell reports SIGPIPE; 0 and 1 are answers of 'why'


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:]
    return _as_a_hook(argv) if argv[:1] == ["hook"] else _perform(argv)


def _perform(argv: list[str]) -> int:
    try:
        options = parse(argv)
        # Only this command's module, since a hook starts before every write.
        status: int = getattr(import_module(f"{__package__}.{options.module}"), options.name)(options)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except Exception as error:  # whatever it is, since Python's own exit 1 would pass for the answer "held"
        _drop_output()
        is_foreseen = isinstance(error, WriteGuardError | ValueError | OSError | MemoryError)
        warn((str(error) or type(error).__name__) if is_foreseen else f"{error!r} wasn't foreseen. Please report it.")
        return _ERROR
    return status


def _as_a_hook(argv: list[str]) -> int:
    """Its caller blocks on exit 2 alone. Any failure has to stop a write, and none may stop an agent from ending."""
    return _perform(argv) and (1 if "--end" in argv else _ERROR)


def _drop_output() -> None:
    """Python flushes once more at exit, and would report a failed write a second time."""
    if sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
