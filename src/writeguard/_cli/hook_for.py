"""`hook --for AGENT`, and its other name, the program `writeguard-hook`."""

import io
import re
import sys
from typing import Any

from .._hooks.events import Event
from .._hooks.incoming import Options, decode, read_input
from .._project.coding_agents import coding_agent, coding_agents
from .output import describe, warn

_BLOCK, _GO_ON = 2, 1


def main(argv: list[str]) -> int:
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # as agents read it, on Windows too
    data = b"" if {"-h", "--help"} & {*argv} else read_input()
    try:
        name, options = _arguments(argv)
        fields = decode(data)
    except ValueError as error:
        return _failed(error, data)
    return answer(name, fields, options)


def _arguments(argv: list[str]) -> tuple[str, Options]:
    if argv[1] == "--for" and argv[2:] and argv[3:] in ([], ["--user"]):  # as `init` writes it: no parser has to load
        return argv[2], Options(user=bool(argv[3:]))
    from .parser import parse

    given = parse(argv)
    if plain := [word for word in argv if word.partition("=")[0] in ("--end", "--ttl", "--agent-field")]:
        raise ValueError(f"{plain[0]} is for a hook without --for.")
    return given.kind, Options(given.agent, given.root, given.table, given.user)


def answer(name: str, fields: dict[str, Any], options: Options) -> int:
    event = None
    try:
        event = Event(coding_agent(name), fields, options)
        if output := event.handle():
            print(output, flush=True)
    except Exception as error:
        may_block = event is None or event.may_block
        return _failed(error, f'"{fields.get("hook_event_name")}"'.encode(errors="replace") if may_block else b"")
    return 0


def _failed(error: Exception, data: bytes) -> int:
    """Only an event before a tool may exit 2. At the end of an answer, that makes an agent go on, again and again."""
    warn(describe(error))
    names = (name for kind in coding_agents() for name, moment in kind.events.items() if moment == "before")
    return _BLOCK if re.search(f'"(?:{"|".join(map(re.escape, names))})"'.encode(), data) else _GO_ON
