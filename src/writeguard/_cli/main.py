"""Starting a command, and how it ends."""

import gc
import io
import os
import sys
from importlib import import_module

from .._platform import IS_WINDOWS
from .output import describe, warn

_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141  # as a shell reports SIGPIPE; 0 and 1 are answers of 'why'


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:]
    return _as_a_hook(argv) if argv[:1] == ["hook"] else _perform(argv)


def hook() -> int:
    """The program `writeguard-hook`, by which settings can tell that this release is installed."""
    return _as_a_hook(["hook", *sys.argv[1:]])


def _perform(argv: list[str]) -> int:
    from .parser import parse

    try:
        options = parse(argv)
        if options.name == "run" and IS_WINDOWS:
            raise ValueError(
                "run needs Linux or macOS. On Windows, put 'lock' before the command and 'unlock' after it."
            )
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
        warn(describe(error))
        return _ERROR
    return status


def _as_a_hook(argv: list[str]) -> int:
    """Its caller blocks on exit 2 alone. Any failure has to stop a write, and none may stop an agent from ending."""
    if not any(argument.partition("=")[0] == "--for" for argument in argv):
        return _perform(argv) and (1 if "--end" in argv else _ERROR)
    gc.disable()  # it is over in a moment, and collecting would be a tenth of that
    from .hook_for import main

    status = main(argv)
    gc.freeze()  # or Python collects at exit all the same
    return status


def _drop_output() -> None:
    """Python flushes once more at exit, and would report a failed write a second time."""
    if sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
