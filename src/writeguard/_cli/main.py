"""Starting a command, and turning its errors into an exit status."""

import gc
import io
import os
import sys
from importlib import import_module

from .._platform import IS_WINDOWS
from .output import describe, warn

_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141  # A shell reports SIGPIPE as this. 0 and 1 are answers of `why`.


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:]
    return _as_a_hook(argv) if argv[:1] == ["hook"] else _perform(argv)


def hook() -> int:
    """Run as the program `writeguard-hook`. Release 0.1 lacks that, so the hooks' lines never start it by mistake."""
    return _as_a_hook(["hook", *sys.argv[1:]])


def _perform(argv: list[str]) -> int:
    from .parser import parse

    try:
        options = parse(argv)
        if options.name == "run" and IS_WINDOWS:
            raise ValueError(
                "run needs Linux or macOS. On Windows, put 'lock' before the command and 'unlock' after it."
            )
        # Only this command's module is loaded, since a hook starts before every write.
        status: int = getattr(import_module(f"{__package__}.{options.module}"), options.name)(options)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except Exception as error:  # This catches everything, since Python's own exit 1 would look like the answer "held".
        _drop_output()
        warn(describe(error))
        return _ERROR
    return status


def _as_a_hook(argv: list[str]) -> int:
    """Run `hook`, whose caller blocks on exit 2 alone.

    Any failure must stop a write, and none may stop an agent's end.
    """
    if not any(argument.partition("=")[0] == "--for" for argument in argv):
        return _perform(argv) and (1 if "--end" in argv else _ERROR)
    gc.disable()  # The hook is over in a moment, and collecting garbage would take a tenth of that.
    from .hook_for import main

    status = main(argv)
    gc.freeze()  # Otherwise Python would still collect at exit.
    return status


def _drop_output() -> None:
    """Send the rest of the output nowhere. Python flushes once more at exit, and would report a failed write again."""
    if sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
