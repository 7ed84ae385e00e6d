"""From the name in a snapshot or state file back to a style that spells paths the same way."""

import re

from .errors import InvalidPath, StateError
from .file_paths import FilePaths
from .styles import JsonPointers, PathArgument, PathStyle, SlashPaths, path_text
from .text import excerpt

_FILE_STYLE = re.compile(r"file:case-(sensitive|insensitive):(follow|no-follow):(.+)", re.DOTALL)


def style_named(name: str) -> PathStyle:
    for style in (SlashPaths(), JsonPointers()):
        if style._name == name:
            return style
    if not (match := _FILE_STYLE.fullmatch(name)):
        raise StateError(f"The path style {excerpt(name)} is unknown to this release. Upgrade writeguard.")
    case, links, root = match.groups()
    try:
        return FilePaths(root, case_sensitive=case == "sensitive", follow_symlinks=links == "follow")
    except InvalidPath as error:
        raise StateError(f"The path style's root is unusable here: {error}") from error


def style_or_stand_in(name: str) -> PathStyle:
    """Enough of any style to join its table."""
    try:
        return style_named(name)
    except StateError:
        return _StandIn(name)


class _StandIn(PathStyle):
    def __init__(self, name: str) -> None:
        self._given_name = name

    @property
    def _name(self) -> str:
        return self._given_name

    def normalize(self, path: PathArgument) -> str:
        raise InvalidPath(path_text(path), f"can't be spelled here, since the style {excerpt(self._name)} is unknown.")

    def join(self, *segments: str | int) -> str:
        return self.normalize("/".join(map(str, segments)))

    def _normalize_without_disk(self, path: PathArgument) -> str:
        return path_text(path)
