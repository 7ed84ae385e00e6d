"""All that differs between coding agents."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from ..._checkout import ROOT_VARIABLE, TABLE_VARIABLE
from .tools import Tool, writes_nothing

Moment = Literal["start", "prompt", "before", "after", "failure", "finish", "interrupt", "exit"]
Load = Callable[[str], dict[str, Any]]  # what a file of settings says. One that is missing says nothing

PROGRAM = "writeguard-hook"
PROGRAM_KEY = "writeguard.program"  # In git's settings, `init` notes the program's full path here.
LOCATION_VARIABLES = [TABLE_VARIABLE, ROOT_VARIABLE]
SERVER = {"command": "writeguard", "args": ["mcp"]}


class Setting(NamedTuple):
    """A value that `init` puts under some keys of a JSON or TOML file. With no keys, it is the file's whole text."""

    file: str
    keys: tuple[str, ...]
    value: Any
    is_an_item: bool = False  # of a list


class CodingAgent(NamedTuple):
    name: str
    title: str

    events: Mapping[str, Moment]
    tools: Mapping[str, Tool]
    shell: str  # the one of those that `doctor` calls
    has_failed: Callable[[Any], bool]  # by the response in an event after a tool
    listens_at: tuple[str, ...]  # the events at which the model can be told something that doesn't block it

    variable: str  # is set in its shell
    session_variable: str | None  # there has the `session_id` of its events
    is_known_by_session: bool  # since one process serves many

    folder: str  # of its settings in a checkout
    home_variable: str
    home_layout: tuple[str, str]  # its user's settings: that variable's default, and the folder within that
    hooks: Callable[["CodingAgent", list[str]], list[Setting]]  # for the hook's arguments; in those two folders
    server: Setting  # the file starts at the checkout's root, as the next one's does
    writable_folders: Setting | None  # its sandbox's list
    faults: Callable[[str, str, Load], Iterable[str]]  # by root and home: what stops its hooks, and how to mend it
    # On Windows, it runs our hooks itself, or through Git Bash if that is installed, or in a shell that can't run them.
    on_windows: Literal["directly", "git bash", "never"]
    applies_in_subfolders: bool  # the root's settings
    advice: str  # what is left to the user after `init`

    def home(self) -> str:
        default, within = self.home_layout
        return os.path.normpath(os.path.join(os.environ.get(self.home_variable) or os.path.expanduser(default), within))

    def reading_tools(self) -> list[str]:
        """The tools that can go on while the hook is broken, so that the agent can look into that."""
        return [name for name, tool in self.tools.items() if tool is writes_nothing or "read" in name.lower()]


MEND = (
    f"writeguard: The program that git's setting {PROGRAM_KEY} names is missing or broken, so nothing guards this "
    f"call. Ask the user to run writeguard init again, or to turn it off: git config --local --unset {PROGRAM_KEY}"
)


def hook_line(kind: CodingAgent, event: str, arguments: list[str], root: str = ".") -> str:
    """The shell's line for one event. It has no path of this machine, so it can be committed.

    It runs the program that `init` has noted. Without a note it tries the `PATH`, and else does nothing. Only the event
    before a tool may block: at the end of an answer, that would make an agent go on, again and again.
    """
    words = " ".join(arguments)
    on_the_path = f"command -v {PROGRAM} >/dev/null || exit 0; exec {PROGRAM} {words}"
    start = f'wg=$(git -C {root} config --local {PROGRAM_KEY} 2>/dev/null) || {{ {on_the_path}; }}; "$wg" {words}'
    if kind.events[event] != "before":
        return f"{start} || exit 1"
    reads = f"""grep -qE '"tool_name": ?"({"|".join(kind.reading_tools())})"'"""
    return f'{start} && exit 0; [ $? = 2 ] && exit 2; {reads} && exit 0; echo "{MEND}" >&2; exit 2'


def command_hooks(file: str, root: str = ".", **more: object) -> Callable[[CodingAgent, list[str]], list[Setting]]:
    def settings(kind: CodingAgent, arguments: list[str]) -> list[Setting]:
        hooks = {e: {"type": "command", "command": hook_line(kind, e, arguments, root), **more} for e in kind.events}
        return [Setting(file, ("hooks", event), {"hooks": [hook]}, is_an_item=True) for event, hook in hooks.items()]

    return settings
