"""The kinds of tool that coding agents have. Each says what a call with some arguments does, in a working folder."""

import os
import re
from collections.abc import Callable, Mapping

from ..._platform.names import name_in
from ..effects import Effects

Fields = Mapping[str, object]
Tool = Callable[[Fields, str], Effects]
Locate = Callable[[str, str], list[str]]  # the files that a name may stand for, in a folder


class NoFiles(ValueError):
    """It is a call of an editing tool, but doesn't say what it edits."""


def locate(name: str, folder: str) -> list[str]:
    if name.startswith("~/") and not os.path.lexists(os.path.join(folder, "~")):
        name = os.path.expanduser(name)
    return [name_in(folder, name)]


def reads(field: str, locate: Locate = locate) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        return Effects(reads=locate(name, folder) if isinstance(name := fields.get(field), str) and name else [])

    return effects


def overwrites(field: str, locate: Locate = locate) -> Tool:
    return lambda fields, folder: Effects(dict.fromkeys(locate(_text(fields, field), folder), True))


def replaces(field: str, old: str = "old_string", locate: Locate = locate) -> Tool:
    """Replacing nothing is how a file gets made, or all of it replaced."""
    return lambda fields, folder: Effects(dict.fromkeys(locate(_text(fields, field), folder), fields.get(old) == ""))


def patches(field: str) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        headers = r"(?m)^[ \t]*\*\*\* (Add File|Update File|Delete File|Move to):[ \t]*(\S.*)"
        if not (found := re.findall(headers, _text(fields, field))):
            raise NoFiles("The patch names no file, as a line such as '*** Update File: PATH' would.")
        names = [(name_in(folder, name.strip()), action in ("Add File", "Move to")) for action, name in found]
        return Effects(dict(sorted(names)))  # so that of two mentions, the one that writes it whole counts

    return effects


def runs(field: str, folder_field: str | None = None) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        from ..shell.programs import effects_of

        if folder_field is not None and isinstance(inner := fields.get(folder_field), str):
            folder = name_in(folder, inner)
        return effects_of(line, folder) if isinstance(line := fields.get(field), str) else Effects()

    return effects


def _text(fields: Fields, field: str) -> str:
    if not (isinstance(text := fields.get(field), str) and text):
        raise NoFiles(f"This call edits files, and has no text in '{field}' to say which.")
    return text
