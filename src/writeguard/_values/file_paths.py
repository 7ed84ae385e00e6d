"""The style for names of files. It is the one part of this layer that reads the disk, and it never writes."""

import os
import sys
import unicodedata
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path

from .errors import InvalidPath
from .styles import NO_PATTERNS, PathArgument, PathStyle, key_text, path_text, within_limits
from .text import excerpt

_MAX_RESPELLINGS = 8

# For the length of one call on many paths: the folders listed so far, with their entries by folded name.
_listings: ContextVar[dict[tuple[str, bool], dict[str, str]] | None] = ContextVar("listings", default=None)


class FilePaths(PathStyle):
    """Files under `root`, spelled like `src/a.py`; the root itself is `.`.

    With `follow_symlinks`, a link locks its target. `case_sensitive=None` does as the root's file system does.
    """

    __slots__ = ("_case_sensitive", "_follow_symlinks", "_hides_case", "_prefixes", "_root")

    def __init__(self, root: PathArgument, *, case_sensitive: bool | None = None, follow_symlinks: bool = True) -> None:
        if not isinstance(case_sensitive, bool | None):
            raise TypeError("case_sensitive must be True, False or None.")
        if not isinstance(follow_symlinks, bool):
            raise TypeError("follow_symlinks must be True or False.")
        if not (given := path_text(root)):
            raise InvalidPath(given, "is empty, so it can't be the root. Write '.' for this folder.")
        self._root = path_text(os.path.realpath(given))
        if os.path.isfile(self._root):
            raise InvalidPath(given, "is a file, so it can't be the root. Pass its folder.")
        disk_ignores_case = _ignores_case(Path(self._root))
        self._case_sensitive = not disk_ignores_case if case_sensitive is None else case_sensitive
        self._follow_symlinks = follow_symlinks
        # Then the disk won't find a link by the name that we spell it with.
        self._hides_case = not self._case_sensitive and not disk_ignores_case
        aliases = [self._root]
        if os.path.realpath(os.path.abspath(given)) == self._root:
            aliases.append(os.path.abspath(given))
        self._prefixes = tuple(os.path.join(alias, "") for alias in aliases)

    def normalize(self, path: PathArgument) -> str:
        if not self._follow_symlinks:
            return self._normalize_without_disk(path)
        given = text = path_text(path)
        # Folding a name can turn it into the name of a link, so go on until the spelling stands still.
        for _ in range(_MAX_RESPELLINGS):
            spelled = self._spell(text, self._follow_links, given)
            if spelled == text:
                return spelled
            text = spelled
        raise InvalidPath(given, "leads through a loop of symlinks. Mend them, or lock a parent.")

    def join(self, *segments: str | int) -> str:
        names = [key_text(segment) for segment in segments]
        for name in names:
            if name in ("", ".", "..", "**") or "/" in name or "\\" in name:
                raise InvalidPath(name, "isn't one file name. Pass it to normalize() as a path.")
        return self.normalize("/".join(names) or ".")

    def __repr__(self) -> str:
        options = f"case_sensitive={self._case_sensitive}, follow_symlinks={self._follow_symlinks}"
        return f"FilePaths({self._root!r}, {options})"

    @property
    def _name(self) -> str:
        case = "case-sensitive" if self._case_sensitive else "case-insensitive"
        return f"file:{case}:{'follow' if self._follow_symlinks else 'no-follow'}:{self._root}"

    def _normalize_all(self, paths: Iterable[PathArgument]) -> list[str]:
        outer = _listings.set({})
        try:
            return super()._normalize_all(paths)
        finally:
            _listings.reset(outer)

    def _normalize_without_disk(self, path: PathArgument) -> str:
        text = path_text(path)
        return self._spell(text, self._follow_dots, text)

    def _spell(self, text: str, locate: Callable[[str], str], given: str) -> str:
        if not text:
            raise InvalidPath(given, "is empty. Write '.' for the root.")
        # The root's own name may have characters that are refused or rewritten beneath it.
        for prefix in self._prefixes:
            if (text + os.sep).startswith(prefix):
                text = "./" + text[len(prefix) :]
                break
        text = text.replace("\\", "/")
        if (trimmed := text.rstrip("/")).rpartition("/")[2] == "**":
            text = trimmed[:-2]
        if "*" in text:
            raise InvalidPath(given, NO_PATTERNS)
        place = self._fold(os.path.join(locate(text), ""))
        for prefix in map(self._fold, self._prefixes):
            if place.startswith(prefix):
                return within_limits(place[len(prefix) : -1].replace(os.sep, "/") or ".")
        raise InvalidPath(given, f"lies outside the root {excerpt(self._root)}. Use FilePaths with a root above it.")

    def _fold(self, text: str) -> str:
        if not self._case_sensitive:
            text = unicodedata.normalize("NFD", text).casefold()
        return unicodedata.normalize("NFC", text)

    def _follow_dots(self, text: str) -> str:
        place = os.path.normpath(os.path.join(self._root, text))
        return place[1:] if place.startswith("//") else place  # normpath keeps two leading slashes

    def _follow_links(self, text: str) -> str:
        drive, rest = os.path.splitdrive(text)
        place = os.path.join(self._root, drive + os.sep) if drive or rest.startswith("/") else self._root
        for name in rest.split("/"):
            if name == "..":
                place = os.path.dirname(place)
            elif name not in ("", "."):
                place = self._entry(place, name)
                if os.path.islink(place):
                    place = _target(place, text)
        # Junctions and short names are aliases too, and islink doesn't see them.
        return os.path.realpath(place) if sys.platform == "win32" else place

    def _entry(self, folder: str, name: str) -> str:
        """The entry of `folder` that this style takes `name` for, however the disk spells it."""
        entry = os.path.join(folder, name)
        if (name.isascii() and not self._hides_case) or os.path.lexists(entry):
            return entry
        return os.path.join(folder, self._entries_of(folder).get(self._fold(name), name))

    def _entries_of(self, folder: str) -> dict[str, str]:
        """By folded name. Of entries that fold alike, it has the first in sorted order."""
        if (listings := _listings.get()) is None:
            listings = {}
        if (key := (folder, self._case_sensitive)) not in listings:
            listings[key] = {self._fold(name): name for name in sorted(_names_in(folder), reverse=True)}
        return listings[key]


def _target(link: str, path: str) -> str:
    try:
        return os.path.realpath(link)
    except (OSError, RecursionError) as error:
        raise InvalidPath(path, f"leads through a symlink that can't be followed ({error}).") from error


def _names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _ignores_case(root: Path) -> bool:
    """Look an existing name up in the other case, as near to the root as there is one."""
    for folder in (root, *root.parents):
        names = set(_names_in(folder))
        for name in names:
            if name.isascii() and name.swapcase() != name and os.path.lexists(folder / name):
                return name.swapcase() not in names and os.path.lexists(folder / name.swapcase())
    return sys.platform in ("win32", "darwin")
