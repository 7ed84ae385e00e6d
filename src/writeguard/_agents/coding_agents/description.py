"""The description of a coding agent, which has all that differs between them."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from ..._git import ROOT_VARIABLE, TABLE_VARIABLE
from .tools import Tool, writes_nothing

Moment = Literal["start", "prompt", "before", "after", "failure", "finish", "interrupt", "exit"]
Load = Callable[[str], dict[str, Any]]  # This returns what a file of settings says. One that is missing says nothing.

PROGRAM = "writeguard-hook"
PROGRAM_KEY = "writeguard.program"  # In git's settings, `init` notes the program's full path here.
LOCATION_VARIABLES = [TABLE_VARIABLE, ROOT_VARIABLE]
SERVER = {"command": "writeguard", "args": ["mcp"]}


class Setting(NamedTuple):
    """A value that `init` puts under some keys of a JSON or TOML file. With no keys, it is the file's whole text."""

    file: str
    keys: tuple[str, ...]
    value: Any
    is_an_item: bool = False  # The keys lead to a list, and the value is one item of that.


class CodingAgent(NamedTuple):
    name: str
    title: str

    events: Mapping[str, Moment]
    tools: Mapping[str, Tool]
    shell: str  # This is the tool that `doctor` pretends to call.
    # This tells from the response in the event after a tool whether the tool has failed.
    has_failed: Callable[[Any], bool]
    listens_at: tuple[str, ...]  # At these events the model can be told something without being blocked.

    variable: str  # This environment variable is set in its shell.
    session_variable: str | None  # This variable of its shell has the session's id.
    is_known_by_session: bool  # One process serves many sessions, so only the session's id tells them apart.

    folder: str  # This folder of a checkout has its settings.
    home_variable: str
    # The user's settings are found by these: the default of `home_variable`, and the folder within that.
    home_layout: tuple[str, str]
    # Given the hook's arguments, this returns its settings. Their files start at either folder of settings.
    hooks: Callable[["CodingAgent", list[str]], list[Setting]]
    server: Setting  # This registers the MCP server. Its file starts at the checkout's root, as the next one's does.
    writable_folders: Setting | None  # This is the list of folders that its sandbox may write to.
    # Given the root and the home, this says what stops its hooks, and how to mend that.
    faults: Callable[[str, str, Load], Iterable[str]]
    # On Windows, it runs our hooks itself, or through Git Bash if that is installed, or in a shell that can't run them.
    on_windows: Literal["directly", "git bash", "never"]
    applies_in_subfolders: bool  # The root's settings apply even if it is started in a subfolder.
    advice: str  # This says what the user still has to do after `init`.

    def home(self) -> str:
        default, within = self.home_layout
        return os.path.normpath(os.path.join(os.environ.get(self.home_variable) or os.path.expanduser(default), within))

    def reading_tools(self) -> list[str]:
        """Return the tools that may go on while the hook is broken, so that the agent can find out why."""
        return [name for name, tool in self.tools.items() if tool is writes_nothing or "read" in name.lower()]


MEND = (
    f"writeguard: The program that git's setting {PROGRAM_KEY} names is missing or broken, so nothing guards this "
    f"call. Ask the user to run writeguard init again, or to turn it off: git config --local --unset {PROGRAM_KEY}"
)


def hook_line(kind: CodingAgent, event: str, arguments: list[str], root: str = ".") -> str:
    """Return the shell's line for one event. It has no path of this machine, so it can be committed.

    It runs the program that `init` has noted. Without a note it tries the `PATH`, and failing that it does nothing.
    Only the event before a tool may block: at the end of an answer, that would make an agent go on for ever.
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
