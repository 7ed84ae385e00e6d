"""From the name in a snapshot or state file back to a style that spells paths the same way."""

import re

from .errors import InvalidPath, StateError
from .file_paths import FilePaths
from .styles import JsonPointers, PathStyle, SlashPaths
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
