"""From the name in a snapshot or state file back to a style that spells paths the same way."""

import re

from .errors import InvalidPath, StateError
from .file_paths import FilePaths
from .styles import JsonPointers, Key, PathArgument, PathStyle, SlashPaths, path_text
from .text import excerpt

_FILE_STYLE = re.compile(r"file:case-(sensitive|insensitive):(follow|no-follow):(.+)", re.DOTALL)
_SIMPLE_STYLES = {style.name: style for style in (SlashPaths(), JsonPointers())}


def is_built_in(name: str) -> bool:
    return name in _SIMPLE_STYLES or _FILE_STYLE.fullmatch(name) is not None


def is_same_style(first: str, second: str) -> bool:
    """Compare two styles' names, leaving out the root, since a folder can be checked out in several places."""
    return _FILE_STYLE.sub(r"file:\1:\2", first) == _FILE_STYLE.sub(r"file:\1:\2", second)


def subject_of(name: str) -> str:
    """Say in plain words what a table of this style guards."""
    if match := _FILE_STYLE.fullmatch(name):
        return f"files in {match[3]}"
    return {SlashPaths().name: "", JsonPointers().name: "a JSON document"}.get(name, f"{name} paths")


def style_named(name: str) -> PathStyle:
    if name in _SIMPLE_STYLES:
        return _SIMPLE_STYLES[name]
    if not (match := _FILE_STYLE.fullmatch(name)):
        raise StateError(
            f"The path style {excerpt(name)} is unknown here, so no path can be spelled in it. "
            "It is a program's own, or a later release's. Look without a path, or in that program's inspector."
        )
    case, links, root = match.groups()
    try:
        return FilePaths(root, case_sensitive=case == "sensitive", follow_symlinks=links == "follow")
    except InvalidPath as error:
        raise StateError(f"The path style's root is unusable here: {error}") from error


def style_or_stand_in(name: str) -> PathStyle:
    """Return the style with this name. For an unknown name, return one that can join the table but spell no path."""
    try:
        return style_named(name)
    except StateError:
        return _StandIn(name)


class _StandIn(PathStyle):
    _name = ""  # With no `_name` of its own, it would be refused under a built-in style's name.

    def __init__(self, name: str) -> None:
        self.name = name

    def normalize(self, path: PathArgument) -> str:
        raise InvalidPath(path_text(path), f"can't be spelled here, since the style {excerpt(self.name)} is unknown.")

    def join(self, *segments: Key) -> str:
        return self.normalize("/".join(map(str, segments)))
