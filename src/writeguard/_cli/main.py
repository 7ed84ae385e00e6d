"""The arguments of the command line, and how it ends."""

import argparse
import io
import os
import sys
from importlib.metadata import version
from typing import NoReturn

from .. import WriteGuardError
from .._values.text import printable
from . import commands
from .sources import MAX_GIB

_SOURCE = f"a state file, a snapshot's JSON, or - for standard input; up to {MAX_GIB} GiB (default: see 'where')"
_ERROR = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141  # as a shell reports SIGPIPE; 0 and 1 are answers of 'why'


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See '{self.prog} --help'.")


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(sys.argv[1:])
        status: int = options.command(options)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except (WriteGuardError, ValueError, OSError, MemoryError) as error:
        _drop_output()
        print(f"writeguard: {printable(str(error) or type(error).__name__)}", file=sys.stderr)
        return _ERROR
    return status


def _drop_output() -> None:
    """Python flushes once more at exit, and would report a failed write a second time."""
    if sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="writeguard", description="See who holds what in a guard. It only reads.")
    parser.add_argument("--version", action="version", version=f"writeguard {version('writeguard')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    show = subparsers.add_parser("show", help="print the tree of holders, leases and waiters")
    show.add_argument("source", nargs="?", metavar="SOURCE", help=_SOURCE)
    show.add_argument("--path", metavar="P", help="only what overlaps this path")
    show.add_argument("--agent", metavar="A", help="only this agent's")
    form = show.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the snapshot's JSON")
    form.add_argument("--html", action="store_true", help="print one self-contained page")
    show.set_defaults(command=commands.show)

    why = subparsers.add_parser("why", help="say who is in the way of a path; exit 0 if it is free, 1 if not")
    why.add_argument("path", metavar="PATH", help="in the guard's path style")
    why.add_argument("source", nargs="?", metavar="SOURCE", help=_SOURCE)
    why.add_argument("--agent", metavar="A", help="ask as this agent, by its plain name")
    why.add_argument("--read", action="store_true", help="ask about reading, not writing")
    why.set_defaults(command=commands.why)

    watch = subparsers.add_parser("watch", help="follow a live state file until Ctrl-C")
    watch.add_argument("source", nargs="?", metavar="SOURCE", help="a state file (default: see 'where')")
    watch.set_defaults(command=commands.watch)

    where = subparsers.add_parser("where", help="print the state path, and which rule chose it")
    where.set_defaults(command=commands.where)

    # On Python 3.11, only an intermixed parse finds SOURCE after an option, and it takes no subcommands.
    if argv and argv[0] == "why":
        return why.parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)
