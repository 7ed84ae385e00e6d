"""The kinds of tool that coding agents have. Each says what a call with some arguments does, in a working folder."""

import os
import re
from collections.abc import Callable, Mapping

from ..._platform.file_names import name_in
from ..effects import Effects, Write

Fields = Mapping[str, object]
Tool = Callable[[Fields, str], Effects]
Locate = Callable[[str, str], list[str]]  # This gives the files that a name may stand for, in a folder.

_LINES_SHOWN = 2000  # A reading tool stops here, unless it is told otherwise.
_OWN_TOOL = r"(?i)(mcp_+)?writeguard_+(lock|unlock|check|list_locks)"
_PATH_FIELD = r"(?i)(\w*(path|file|file_?name)s?|source|destination)"
_WRITING_VERBS = {"append", "create", "delete", "edit", "insert", "move", "patch", "remove", "rename", "replace"}
_WRITING_VERBS |= {"save", "update", "write"}


class NoFiles(ValueError):
    """A call of an editing tool doesn't say what it edits."""


def locate(name: str, folder: str) -> list[str]:
    if name.startswith("~/") and not os.path.lexists(os.path.join(folder, "~")):
        name = os.path.expanduser(name)
    return [name_in(folder, name)]


def writes_nothing(fields: Fields, folder: str) -> Effects:
    """Describe a tool that only reads, or that starts a subagent, whose calls have their own events."""
    return Effects()


def reads(field: str, first: str = "offset", count: str = "limit", locate: Locate = locate) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        effects, name, lines = Effects(), fields.get(field), fields.get(count) or _LINES_SHOWN
        if isinstance(name, str) and name and isinstance(lines, int) and fields.get(first) in (None, 0, 1):
            effects.reads = dict.fromkeys(locate(name, folder), lines)
        return effects

    return effects


def overwrites(field: str, locate: Locate = locate) -> Tool:
    return lambda fields, folder: _edit(locate(_text(fields, field), folder), _overwrite(fields.get("content")))


def replaces(field: str, old: str = "old_string", new: str = "new_string", locate: Locate = locate) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        names = locate(_text(fields, field), folder)
        if fields.get(old) == "":  # Replacing nothing is how a file gets made, or all of it replaced.
            return _edit(names, _overwrite(fields.get(new)))
        edits = several if isinstance(several := fields.get("edits"), list) else [fields]
        quotes = (edit.get(key) for edit in edits if isinstance(edit, Mapping) for key in (old, new))
        return _edit(names, Write("change", quotes=tuple(quote for quote in quotes if isinstance(quote, str))))

    return effects


def patches(field: str) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        header = r"(?m)^[ \t]*\*\*\* (Add File|Update File|Delete File|Move to):[ \t]*(\S.*)"
        if not (parts := re.split(header, _text(fields, field))[1:]):
            raise NoFiles("The patch names no file, as a line such as '*** Update File: PATH' would.")
        effects = Effects(is_an_edit=True)
        for action, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            lines = re.findall(r"(?m)^[-+](.*)", body)
            write = {
                "Add File": _overwrite("".join(f"{line}\n" for line in lines)),
                "Update File": Write("change", quotes=("\n".join(lines),)),
                "Delete File": Write("remove"),
                "Move to": Write("overwrite"),
            }[action]
            effects.add(name_in(folder, name.strip()), write)
        return effects

    return effects


def runs(field: str, folder_field: str | None = None) -> Tool:
    def effects(fields: Fields, folder: str) -> Effects:
        from ..shell.programs import effects_of

        if folder_field is not None and isinstance(inner := fields.get(folder_field), str):
            folder = name_in(folder, inner)
        effects = effects_of(line, folder) if isinstance(line := fields.get(field), str) else Effects.unknown()
        effects.mentions.append(folder)
        return effects

    return effects


def runs_elsewhere(field: str, rewrite: Callable[[str], str] = str) -> Tool:
    """Describe a tool whose text may not be for `sh`. What it seems to write counts, and it never counts as a read."""

    def effects(fields: Fields, folder: str) -> Effects:
        effects = runs(field)({field: rewrite(str(fields.get(field) or ""))}, folder)
        effects.may_write, effects.reads = True, {}
        return effects

    return effects


def unknown_tool(name: str, fields: Fields, folder: str) -> Effects:
    """Describe a tool such as an MCP server's.

    If its name says that it writes, it writes the files that it is given.
    """
    if re.fullmatch(_OWN_TOOL, name):
        return Effects()
    values = (value for key, value in fields.items() if re.fullmatch(_PATH_FIELD, key))
    given = [path for value in values for path in (value if isinstance(value, list) else [value])]
    paths = [path for path in given if isinstance(path, str) and path.isprintable() and 0 < len(path) < 1000]
    effects = Effects.unknown(*(name_in(folder, path) for path in paths))
    verbs = _WRITING_VERBS & {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name.rpartition("__")[2])}
    for path, file in zip(paths, effects.mentions, strict=True):
        # A relative name may be of a file that is elsewhere, as on a code host. So it is locked, but not judged.
        is_whole = os.path.isabs(path) and verbs & {"write", "save"} and isinstance(fields.get("content"), str)
        if verbs and not os.path.isdir(file):
            effects.add(file, _overwrite(fields["content"]) if is_whole else Write("change"))
    return effects


def _edit(names: list[str], write: Write) -> Effects:
    return Effects(dict.fromkeys(names, write), is_an_edit=True)


def _overwrite(content: object) -> Write:
    return Write("overwrite", content.encode(errors="replace") if isinstance(content, str) else None)


def _text(fields: Fields, field: str) -> str:
    if not (isinstance(text := fields.get(field), str) and text):
        raise NoFiles(f"This call edits files, and has no text in '{field}' to say which.")
    return text
