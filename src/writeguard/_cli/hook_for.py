"""`hook --for AGENT`, and its other name, the program `writeguard-hook`."""

import io
import re
import sys
from typing import Any

from .._agents.coding_agents import coding_agent, coding_agents
from .._agents.hook_events import HookEvent
from .._agents.incoming import Blocked, Options, decode, read_input
from .._values.text import printable
from .output import describe, warn

_BLOCK, _GO_ON = 2, 1


def main(argv: list[str]) -> int:
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # Agents read it as UTF-8, on Windows too.
    data = b"" if {"-h", "--help"} & {*argv} else read_input()
    try:
        name, options = _arguments(argv)
        fields = decode(data)
    except ValueError as error:
        return _failed(error, data)
    return answer(name, fields, options)


def _arguments(argv: list[str]) -> tuple[str, Options]:
    # This is the form that `init` writes, and it saves loading the parser.
    if argv[1] == "--for" and argv[2:] and argv[3:] in ([], ["--user"]):
        return argv[2], Options(user=bool(argv[3:]))
    from .parser import parse

    given = parse(argv)
    if plain := [word for word in argv if word.partition("=")[0] in ("--end", "--ttl", "--agent-field")]:
        raise ValueError(f"{plain[0]} is for a hook without --for.")
    return given.kind, Options(given.agent, given.root, given.table, given.user)


def answer(name: str, fields: dict[str, Any], options: Options) -> int:
    event = None
    try:
        kind = coding_agent(name)
        if name == "claude" and str(fields.get("hook_event_name"))[:1].islower():
            from .._agents.coding_agents import cursor

            kind, fields = cursor.AGENT, cursor.as_claude_sends_it(fields)
        event = HookEvent(kind, fields, options)
        if output := event.handle():
            print(output, flush=True)
    except Blocked as refusal:
        warn(refusal.lines[0])
        for line in refusal.lines[1:]:  # A diff keeps its tabs, since the model may copy its lines.
            print("\t".join(map(printable, line.split("\t"))), file=sys.stderr)
        return _BLOCK
    except Exception as error:
        if event is None:
            return _failed(error, f'"{fields.get("hook_event_name")}"'.encode(errors="replace"))
        warn(describe(error))
        if event.may_write:
            return _BLOCK
        # Nobody sees the errors of a hook that lets its agent go on, so the model and the user are told too.
        print(output := event.telling([], [describe(error)]), end="", flush=True)
        return 0 if output or event.moment == "before" else _GO_ON
    return 0


def _failed(error: Exception, data: bytes) -> int:
    """Report an error. Only an event before a tool may exit 2: at the end of an answer, that makes an agent go on."""
    warn(describe(error))
    names = (name for kind in coding_agents() for name, moment in kind.events.items() if moment == "before")
    return _BLOCK if re.search(f'(?i)"(?:{"|".join(map(re.escape, names))})"'.encode(), data) else _GO_ON
