"""The style for names of files. It reads the disk, and never writes."""

import os
import posixpath
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from .._platform import IS_WINDOWS
from .._platform.file_names import as_the_system_reads, native, without_other_aliases
from .errors import InvalidPath
from .styles import Key, PathArgument, PathStyle, Places, key_text, path_text, within_limits
from .text import excerpt

OUTSIDE = "lies outside the root"

_MAX_RESPELLINGS = 8
_MAX_LINKS = 40  # Linux follows this many links for one name.

_WRITE_INSTEAD = "Write the path from the root, or in full"
_LOOK_ALIKES = {
    r"~": f"starts with '~', which only a shell expands. {_WRITE_INSTEAD}, as os.path.expanduser does.",
    r"(?i)file:.*": f"is a URL. {_WRITE_INSTEAD}, without 'file:'.",
}
if not IS_WINDOWS:
    _LOOK_ALIKES[r"[A-Za-z]:"] = f"starts with a drive letter, and this system has none. {_WRITE_INSTEAD}."

# During one call on many paths, this keeps the folders that have been listed, each with its entries by folded name.
_listings: ContextVar[dict[tuple[str, bool], dict[str, str]] | None] = ContextVar("listings", default=None)


class LiteralName(str):
    """A name that is known to be a file's, even if it looks like a pattern or a URL.

    If it leads out of the root through symlinks, it stands for the last link inside the root.
    """


class FilePaths(PathStyle):
    """Files under a folder, spelled like `src/a.py`. The folder itself is `.`.

    Args:
        root: The folder. Relative names start there, whatever the working folder is.
        case_sensitive: `None` does as the root's file system does.
        follow_symlinks: Whether a name that leads through a link locks its target, and itself as well.

    Raises:
        InvalidPath: The root is a file. Later, a name lies outside the root, or is a pattern or a URL.

    Example:
        assert FilePaths(".").normalize("src/../a.py") == "a.py"
    """

    def __init__(self, root: PathArgument, *, case_sensitive: bool | None = None, follow_symlinks: bool = True) -> None:
        if not isinstance(case_sensitive, bool | None):
            raise TypeError("case_sensitive must be True, False or None.")
        if not isinstance(follow_symlinks, bool):
            raise TypeError("follow_symlinks must be True or False.")
        if not (given := native(path_text(root))):
            raise InvalidPath(given, "is empty, so it can't be the root. Write '.' for this folder.")
        self._root = path_text(os.path.realpath(given))
        if os.path.isfile(self._root):
            raise InvalidPath(given, "is a file, so it can't be the root. Pass its folder.")
        disk_ignores_case = ignores_case(Path(self._root))
        self._case_sensitive = not disk_ignores_case if case_sensitive is None else case_sensitive
        self._follow_symlinks = follow_symlinks
        # If the style folds case and the disk doesn't, the disk won't find a link by the folded name.
        self._hides_case = not self._case_sensitive and not disk_ignores_case
        aliases = [self._root]
        if os.path.realpath(os.path.abspath(given)) == self._root:
            aliases.append(os.path.abspath(given))
        self._prefixes = tuple(os.path.join(alias, "") for alias in aliases)

    def normalize(self, path: PathArgument) -> str:
        given = path_text(path)
        text = self._from_the_root(given)
        if not isinstance(path, LiteralName):
            self._refuse_what_is_no_name(text, given)
        if not self._follow_symlinks:
            return self._spell(self._follow_dots(text), given)
        try:
            return self._resolve(text, given)
        except InvalidPath:
            if isinstance(path, LiteralName) and (links := list(self._links_in(text))):
                return links[-1]
            raise

    def join(self, *segments: Key) -> str:
        names = [key_text(segment) for segment in segments]
        for name in names:
            if name in ("", ".", "..", "**") or "/" in name or "\\" in name:
                raise InvalidPath(name, "isn't one file name. Pass it to normalize() as a path.")
        return self.normalize("/".join(names) or ".")

    def __repr__(self) -> str:
        options = f"case_sensitive={self._case_sensitive}, follow_symlinks={self._follow_symlinks}"
        return f"FilePaths({self._root!r}, {options})"

    @property
    def _name(self) -> str:  # type: ignore[override]
        case = "case-sensitive" if self._case_sensitive else "case-insensitive"
        return f"file:{case}:{'follow' if self._follow_symlinks else 'no-follow'}:{self._root}"

    def _at(self, root: PathArgument) -> "FilePaths":
        """Return the same style for another copy of the folder."""
        return FilePaths(root, case_sensitive=self._case_sensitive, follow_symlinks=self._follow_symlinks)

    def _places(self, paths: Sequence[PathArgument], read: Sequence[PathArgument]) -> Places:
        outer = _listings.set({})
        try:
            places = super()._places(paths, read)
            targets = set(places.paths)
            target_of: dict[str, str] = {}
            for path in paths if self._follow_symlinks else ():
                name = self._from_the_root(path_text(path))
                # A name that is spelled like a resolved path has no link in it.
                if name.removeprefix("./") not in targets:
                    target_of |= self._targets_by_link(path, name, targets)
            return places._replace(links=(*target_of,), leads_to=(*target_of.values(),)) if target_of else places
        finally:
            _listings.reset(outer)

    def _targets_by_link(self, path: PathArgument, name: str, targets: set[str]) -> dict[str, str]:
        if not (links := [link for link in self._links_in(name) if link not in targets]):
            return {}
        if (target := self.normalize(path)) not in targets:
            raise InvalidPath(name, "leads through a symlink that changed during this call. Ask again.")
        return dict.fromkeys(links, target)

    def _normalize_without_disk(self, path: PathArgument) -> str:
        """Normalize a stored name. One that looks like a pattern is accepted, since only the disk could tell."""
        given = path_text(path)
        return self._spell(self._follow_dots(self._from_the_root(given, as_typed=False)), given)

    # From what was typed to a canonical path

    def _from_the_root(self, text: str, as_typed: bool = True) -> str:
        """Return the name with forward slashes, and without the root in front.

        The root's own name may have characters that the later steps would change.
        """
        if not text:
            raise InvalidPath(text, "is empty. Write '.' for the root.")
        text = native(text)
        for prefix in self._prefixes:
            if (text + os.sep).startswith(prefix):
                text = "./" + text[len(prefix) :]
                break
        text = text.replace("\\", "/")
        if (trimmed := text.rstrip("/")).rpartition("/")[2] == "**":
            text = trimmed[:-2]
        return as_the_system_reads(text) if as_typed else text

    def _refuse_what_is_no_name(self, text: str, given: str) -> None:
        """Refuse a pattern, a URL or a `~`. Taken for a file's name, it would get a lock that protects nothing."""
        if "*" in text:
            folder, name = posixpath.split(text[: (text + "/").index("/", text.rindex("*"))])
            if not os.path.lexists(self._entry(self._follow_links(folder), name)):
                raise InvalidPath(given, "is a pattern, since no file has that name. Lock the folder, or each match.")
        first = text.partition("/")[0]
        for pattern, reason in _LOOK_ALIKES.items() if "~" in first or ":" in first else ():
            if re.fullmatch(pattern, first) and not os.path.lexists(self._entry(self._root, first)):
                raise InvalidPath(given, reason)

    def _resolve(self, text: str, given: str) -> str:
        # Folding a name can turn it into the name of a link, so repeat until the spelling no longer changes.
        for _ in range(_MAX_RESPELLINGS):
            spelled = self._spell(self._follow_links(text), given)
            if spelled == text:
                return spelled
            text = self._from_the_root(spelled)
        raise InvalidPath(given, "leads through a loop of symlinks. Mend them, or lock a parent.")

    def _spell(self, place: str, given: str) -> str:
        place = self._fold(os.path.join(place, ""))
        for prefix in map(self._fold, self._prefixes):
            if place.startswith(prefix):
                return within_limits(place[len(prefix) : -1].replace(os.sep, "/") or ".")
        raise InvalidPath(given, f"{OUTSIDE} {excerpt(self._root)}. Use FilePaths with a root above it.")

    def _fold(self, text: str) -> str:
        if not self._case_sensitive:
            text = unicodedata.normalize("NFD", text).casefold()
        return unicodedata.normalize("NFC", text)

    def _follow_dots(self, text: str) -> str:
        place = os.path.normpath(os.path.join(self._root, text))
        return place[1:] if place.startswith("//") else place  # `normpath` keeps two leading slashes.

    def _start_of(self, text: str, folder: str) -> tuple[str, list[str]]:
        """Return where a path starts if it is read in `folder`, and the names to follow from there."""
        drive, rest = os.path.splitdrive(text)
        return os.path.join(folder, drive + os.sep) if drive or rest.startswith("/") else folder, rest.split("/")

    def _follow_links(self, text: str) -> str:
        place, names = self._start_of(text, self._root)
        for name in names:
            if name == "..":
                place = os.path.dirname(place)
            elif name not in ("", "."):
                place = self._entry(place, name)
                if os.path.islink(place):
                    place = _target(place, text)
        return without_other_aliases(place)

    def _links_in(self, text: str) -> Iterator[str]:
        """Yield the file's name at each symlink on the way to it, as far as those names lie in the root."""
        place, names = self._start_of(text, self._root)
        for _ in range(_MAX_LINKS):
            while names and not os.path.islink(place):
                place = os.path.normpath(self._entry(place, names.pop(0)))
            try:
                target = os.readlink(place)
            except OSError:
                return
            rest = posixpath.normpath("/".join([".", *names]))
            if rest.partition("/")[0] != "..":  # After a `..`, the file doesn't lie beneath this link.
                with suppress(InvalidPath):
                    yield self._normalize_without_disk(self._spell(os.path.normpath(os.path.join(place, rest)), text))
            place, first = self._start_of(target.replace(os.sep, "/"), os.path.dirname(place))
            names = first + names

    def _entry(self, folder: str, name: str) -> str:
        """Return the entry of `folder` that `name` stands for in this style, however the disk spells it."""
        entry = os.path.join(folder, name)
        if (name.isascii() and not self._hides_case) or os.path.lexists(entry):
            return entry
        return os.path.join(folder, self._entries_of(folder).get(self._fold(name), name))

    def _entries_of(self, folder: str) -> dict[str, str]:
        """Return the folder's entries by folded name. Of those that fold alike, the first in sorted order counts."""
        if (listings := _listings.get()) is None:
            listings = {}
        if (key := (folder, self._case_sensitive)) not in listings:
            listings[key] = {self._fold(name): name for name in sorted(names_in(folder), reverse=True)}
        return listings[key]


def _target(link: str, path: str) -> str:
    try:
        return os.path.realpath(link)
    except (OSError, RecursionError) as error:
        raise InvalidPath(path, f"leads through a symlink that can't be followed ({error}).") from error


# Asking the disk


_CASE_SENSITIVE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def names_in(folder: str | Path) -> list[str]:
    """Return `[]` if the folder can't be listed. That is safe: names are then taken as typed, and still folded."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def ignores_case(root: Path) -> bool:
    """Return whether the root's disk ignores letter case, by looking up a name that exists in the other case."""
    for folder in (root, *root.parents):
        names = set(names_in(folder))
        for name in names:
            if name.isascii() and name.swapcase() != name and os.path.lexists(folder / name):
                return name.swapcase() not in names and os.path.lexists(folder / name.swapcase())
        if folder.name and os.path.ismount(folder):
            # The disk is empty, so this is a guess. Ignoring case is the safe one, but if that is wrong, the style
            # changes once the disk has files.
            return _file_system_at(folder) not in _CASE_SENSITIVE_SYSTEMS
    return sys.platform in ("win32", "darwin")


def _file_system_at(mount_point: Path) -> str | None:
    """Return the type of the file system that is mounted here. Only Linux tells."""
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_bytes().splitlines()]
    except OSError:
        return None
    kinds = {place: kind.decode() for _, place, kind, *_ in mounts}
    return kinds.get(os.fsencode(mount_point).replace(b" ", rb"\040"))
