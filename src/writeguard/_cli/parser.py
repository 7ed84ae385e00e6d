"""The arguments of each command.

Each command has a parser of its own. argparse's subparsers can't take options between paths, as in `lock a --note x b`,
so they only make the list of commands.
"""

import argparse
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NoReturn

from .. import __version__
from .._values import arguments
from .._values.text import excerpt

_SOURCE = "a shared table or its URL, a state file, or a snapshot's JSON (- for standard input). See 'where'"
_SECONDS_IN = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_PART = rf"({_NUMBER}) *({'|'.join(_SECONDS_IN)}) *"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message.rstrip('.')}. See '{self.prog} --help'.")


def parse(argv: list[str]) -> Namespace:
    if not argv or argv[0] not in _COMMANDS:
        _list_the_commands(argv)
    name, rest = argv[0], argv[1:]
    module, summary, example, add_arguments = _COMMANDS[name]
    parser = _Parser(
        prog=f"writeguard {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  writeguard {name} {example}".rstrip(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=name != "hook",  # The exit status of `hook` depends on whether `--end` is there, spelled out.
    )
    add_arguments(parser)
    project = parser.add_argument_group("project")
    project.add_argument("--root", metavar="FOLDER", help="its folder (default: WRITEGUARD_ROOT, else git's work tree)")
    project.add_argument("--table", metavar="LOCATION", help="a file or URL (default: WRITEGUARD_TABLE, else its own)")
    options = Namespace(module=module, name=name)
    if "--" in rest:
        after, rest = rest[rest.index("--") + 1 :], rest[: rest.index("--")]
        if name == "run":
            options.command = after
        else:  # An intermixed parse loses a "--" that has no path before it.
            return parser.parse_args([*rest, "--", *after], options)
    return parser.parse_intermixed_args(rest, options)


def _list_the_commands(argv: list[str]) -> NoReturn:
    parser = _Parser(
        prog="writeguard",
        description="Lock files and folders for scripts and coding agents, and see who holds what.",
        epilog="example: writeguard run src/api -- make generate",
    )
    parser.add_argument("--version", action="version", version=f"writeguard {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (_, summary, _, _) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.error("COMMAND has to come first")


def span(text: str) -> float:
    """Return the seconds in `90`, `90s`, `15m` or `1h30m`."""
    spelled = text.strip().lower()
    if len(spelled) <= 32:
        if re.fullmatch(_NUMBER, spelled):
            return float(spelled)
        if re.fullmatch(f"(?:{_PART})+", spelled):
            return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(_PART, spelled))
    raise argparse.ArgumentTypeError(f"{excerpt(text)} isn't a span of time. Write seconds, or 90s, 15m or 2h")


def _lease(text: str) -> float:
    if not (seconds := span(text)):
        raise argparse.ArgumentTypeError("a lease must be above zero")
    return seconds


def _token(text: str) -> int:
    if not re.fullmatch(r"\s*#?[0-9]{1,18}\s*", text):
        raise argparse.ArgumentTypeError(f"{excerpt(text)} isn't a lock's number, which 'writeguard show' prints")
    return int(text.strip().removeprefix("#"))


def _note(text: str) -> str:
    try:
        return arguments.note(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


# Commands that take and release locks


def _agent(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--agent", metavar="NAME", help="who is asking (default: WRITEGUARD_AGENT, or the coding agent)"
    )


def _wanted(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file or folder to write")
    parser.add_argument("--read", action="append", default=[], metavar="P", help="one to share with other readers")
    parser.add_argument("--note", type=_note, metavar="N", help="what for; those who are refused see it")
    _agent(parser)


def _run(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH... [options] -- COMMAND..."
    parser.set_defaults(command=[])
    _wanted(parser)
    parser.add_argument("--wait", type=span, metavar="SPAN", help="give up after this, with exit 75 (default: never)")


def _lock(parser: ArgumentParser) -> None:
    _wanted(parser)
    parser.add_argument(
        "--ttl", type=_lease, metavar="SPAN", help="the lease (default: 30m, or a longer one that it has)"
    )
    parser.add_argument("--wait", type=span, default=0, metavar="SPAN", help="wait in line this long (default: 0)")
    parser.add_argument("--json", action="store_true", help="print the locks or the denial as JSON")


def _unlock(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only what lies at or under these")
    _agent(parser)


def _renew(parser: ArgumentParser) -> None:
    parser.add_argument("--ttl", type=_lease, metavar="SPAN", help="the new lease (default: each lock's own)")
    _agent(parser)


def _check(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file or folder to write")
    parser.add_argument("--staged", action="store_true", help="check what git is about to commit")
    parser.add_argument("--wait", type=span, default=0, metavar="SPAN", help="wait this long for that (default: 0)")
    _agent(parser)


def _restore(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file or folder. Without one, list what was undone")
    parser.add_argument("--print", action="store_true", help="print the saved file, and change nothing")
    parser.add_argument("--saved", action="store_true", help="put the saved file back whole, and don't merge")
    _agent(parser)


def _disown(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file or folder")


def _hook(parser: ArgumentParser) -> None:
    parser.add_argument("--for", dest="kind", metavar="AGENT", help="take every event of this coding agent; see 'init'")
    parser.add_argument("--user", action="store_true", help="with --for, guard only checkouts where 'init' was run")
    field_help = "without an agent, the input's field that names it (default: session_id)"
    parser.add_argument("--agent-field", default="session_id", metavar="F", help=field_help)
    parser.add_argument("--ttl", type=_lease, default="10m", metavar="SPAN", help="the lease (default: 10m)")
    parser.add_argument("--end", action="store_true", help="the agent has finished: end its locks")
    _agent(parser)


def _init(parser: ArgumentParser) -> None:
    parser.add_argument("agents", nargs="+", metavar="AGENT", help="claude, codex, gemini or opencode")
    parser.add_argument("--user", action="store_true", help="your own settings too, for agents started in a subfolder")
    parser.add_argument("--remove", action="store_true", help="take out what this put in")
    parser.add_argument("--share-worktrees", action="store_true", help="one set of locks for all git work trees")


# Commands that inspect a table, and `revoke`


def _show(parser: ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help=_SOURCE)
    parser.add_argument("--path", metavar="P", help="only what overlaps this path")
    parser.add_argument("--agent", metavar="A", help="only this agent's, with its runs' and subagents'")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the snapshot's JSON")
    form.add_argument("--html", action="store_true", help="print one self-contained page")


def _why(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="in the guard's path style")
    parser.add_argument("source", nargs="?", metavar="SOURCE", help=_SOURCE)
    parser.add_argument("--agent", metavar="A", help="ask as this agent, by its plain name")
    parser.add_argument("--read", action="store_true", help="ask about reading, not writing")


def _watch(parser: ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a shared table or its URL, or a state file")


def _revoke(parser: ArgumentParser) -> None:
    parser.add_argument("token", nargs="?", type=_token, metavar="TOKEN", help="a lock's number, as 'show' prints it")
    parser.add_argument("--agent", metavar="NAME", help="end all that this agent, its runs and subagents have")


def _log(parser: ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="only what overlaps this path")
    parser.add_argument("--agent", metavar="A", help="only this agent's, with its runs' and subagents'")
    parser.add_argument("--json", action="store_true", help="print the entries as a JSON array")


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (default: a free one)")


# For each command, this has its module, what it does, the rest of an example, and what adds its arguments.
_COMMANDS: dict[str, tuple[str, str, str, Callable[[ArgumentParser], None]]] = {
    "init": ("init", "set coding agents up, so that they lose none of each other's edits", "claude codex", _init),
    "doctor": ("doctor", "try each coding agent's set-up; exit 1 if one isn't guarded", "", lambda parser: None),
    "restore": ("restoring", "bring back the uncommitted work that was last undone", "src/cart.py", _restore),
    "disown": (
        "restoring",
        "let a coding agent discard the uncommitted work that is there now",
        "src/cart.py",
        _disown,
    ),
    "run": ("run", "wait for these paths, and hold them while a command runs", "src/api -- make generate", _run),
    "lock": ("locking", "lock all of these paths or none, or renew them", 'src/api --note "new routes"', _lock),
    "unlock": ("locking", "end the agent's locks on these paths, or all of them", "src/api", _unlock),
    "renew": ("locking", "restart the leases of the agent's locks", "--ttl 2h", _renew),
    "check": ("locking", "say whether another's lock is in the way; exit 1 if so", "--staged", _check),
    "hook": ("hook", "lock the file that a coding agent is about to write; exit 2 if not", "< tool-call.json", _hook),
    "mcp": ("locking", "serve the locks to a model, over the Model Context Protocol", "--agent alice", _agent),
    "show": ("looking", "print the tree of holders, leases and waiters", "--path src", _show),
    "why": ("looking", "say who is in the way of a path; exit 0 if it is free, 1 if not", "src/api/app.py", _why),
    "watch": ("looking", "follow a table or a state file until Ctrl-C", "locks.db", _watch),
    "where": ("looking", "print the state file and the table, and which rules chose them", "", lambda parser: None),
    "log": ("looking", "print who has held and written what lately", "src/api", _log),
    "revoke": ("locking", "end anyone's lock", "--agent alice", _revoke),
    "inspect": ("inspecting", "serve a live page on the table, to this machine only", "--port 8000", _inspect),
}
