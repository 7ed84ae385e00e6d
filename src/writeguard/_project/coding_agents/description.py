"""All that differs between coding agents."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from .tools import Tool

Moment = Literal["start", "prompt", "before", "after", "failure", "finish", "interrupt", "exit"]
Load = Callable[[str], dict[str, Any]]  # what a file of settings says. One that is missing says nothing

PROGRAM = "writeguard-hook"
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
    hooks: Callable[[list[str]], list[Setting]]  # for the hook's arguments. The files are in those two folders
    server: Setting  # the file starts at the checkout's root, as the next one's does
    writable_folders: Setting | None  # its sandbox's list
    faults: Callable[[str, str, Load], Iterable[str]]  # by root and home: what stops its hooks, and how to mend it
    works_on_windows: bool  # where some agents don't run hooks in `sh`
    applies_in_subfolders: bool  # the root's settings
    advice: str  # what is left to the user after `init`

    def home(self) -> str:
        default, within = self.home_layout
        return os.path.normpath(os.path.join(os.environ.get(self.home_variable) or os.path.expanduser(default), within))


def command(arguments: list[str]) -> str:
    """It does nothing where writeguard is missing, or is too old to have this program."""
    return f"command -v {PROGRAM} >/dev/null || exit 0; exec {PROGRAM} {' '.join(arguments)}"


def command_hooks(file: str, events: Iterable[str], arguments: list[str], **more: object) -> list[Setting]:
    hook = {"type": "command", "command": command(arguments), **more}
    return [Setting(file, ("hooks", event), {"hooks": [hook]}, is_an_item=True) for event in events]
