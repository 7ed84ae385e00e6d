"""Path styles, which give each place one spelling or refuse it. `FilePaths` has a file of its own."""

import os
import re
import sys
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import date, datetime
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, SupportsIndex, TypeAlias

from .errors import InvalidPath
from .paths import ROOTS

if TYPE_CHECKING:
    from uuid import UUID

PathArgument = str | os.PathLike[str]
Key: TypeAlias = "str | SupportsIndex | UUID | date | Enum"

MAX_BYTES = 2048
MAX_SEGMENTS = 256

# An ASCII path that is no longer than this can exceed neither limit.
_SURELY_SHORT = MAX_SEGMENTS

_USE_FILES = "use WriteGuard(style=FilePaths(root)) for file names."
_USE_POINTERS = "use WriteGuard(style=JsonPointers()) for arbitrary keys."


class Places(NamedTuple):
    """The canonical paths of one request, in order and without repeats. A path in `paths` isn't also in `reads`."""

    paths: tuple[str, ...]
    reads: tuple[str, ...]
    links: tuple[str, ...] = ()
    leads_to: tuple[str, ...] = ()  # For each link, this has the path that it leads to.


class PathStyle(ABC):
    """How a guard spells paths. For a style of your own, define `name`, `normalize` and `join`.

    A canonical path has `/` between its segments, and `/` alone is the root. It covers the paths that continue it.

    Example:
        class Dotted(PathStyle):
            name = "dotted"

            def normalize(self, path):
                return SlashPaths().normalize(str(path).replace(".", "/"))

            def join(self, *segments):
                return self.normalize(".".join(map(str, segments)))
    """

    _name = ""  # This is the name of the built-in style that the class is, or extends.

    @cached_property
    def name(self) -> str:
        """The name under which snapshots and tables store this style.

        A subclass of a built-in style has its class's name in front.
        """
        return self._name if self._is_built_in or not self._name else f"{type(self).__name__}:{self._name}"

    @abstractmethod
    def normalize(self, path: PathArgument) -> str:
        """Return the one spelling of this place, or raise `InvalidPath`. A canonical path stays as it is."""

    @abstractmethod
    def join(self, *segments: Key) -> str:
        """Return the canonical path that has these raw keys as its segments, or raise `InvalidPath`."""

    @property
    def _is_built_in(self) -> bool:
        return "_name" in vars(type(self))

    def _places(self, paths: Sequence[PathArgument], read: Sequence[PathArgument]) -> Places:
        normalize = self.normalize if self._name else self._normalize_and_check
        writes = dict.fromkeys(map(normalize, paths))
        reads = dict.fromkeys(path for path in map(normalize, read) if path not in writes)
        return Places(tuple(writes), tuple(reads))

    def _normalize_and_check(self, path: PathArgument) -> str:
        """Check what a user's own style returns, since in the table `/a/` wouldn't cover `/a/b`."""
        canonical: object = self.normalize(path)
        if type(canonical) is not str or not canonical or (canonical.endswith("/") and canonical != "/"):
            raise ValueError(f"{type(self).__name__}.normalize returned {canonical!a:.80}, and not a path like '/a/b'.")
        return within_limits(canonical)

    def _normalize_without_disk(self, path: PathArgument) -> str:
        """Normalize a stored path.

        Those of a user's own style are taken as they are, since its code may do anything.
        """
        return self.normalize(path) if self._name else path_text(path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class SlashPaths(PathStyle):
    """Keys like `/a/b`. Extra slashes, a last `/**` and the Unicode form make no difference.

    `?`, `[ab]` and `{a,b}` are plain characters. Any other `*`, a `.` or `..` segment and a backslash are an
    `InvalidPath`.

    Example:
        assert SlashPaths().normalize("a//b/") == SlashPaths().join("a", "b") == "/a/b"
    """

    _name = "slash"

    def normalize(self, path: PathArgument) -> str:
        if type(path) is str and len(path) <= _SURELY_SHORT and _is_plain_slash_path(path):
            return path
        text = path_text(path)
        if not text:
            raise InvalidPath(text, f"is empty. Write '/' for the root, or {_USE_POINTERS}")
        segments = [segment for segment in unicodedata.normalize("NFC", text).split("/") if segment]
        if segments[-1:] == ["**"]:
            segments.pop()
        for segment in segments:
            _check_slash_segment(segment, text)
        return within_limits("/" + "/".join(segments))

    def join(self, *segments: Key) -> str:
        keys = [key_text(segment) for segment in segments]
        for key in keys:
            if not key or "/" in key:
                raise InvalidPath(key, f"isn't one segment. Split it, or {_USE_POINTERS}")
            _check_slash_segment(key, key)
        return self.normalize("/" + "/".join(keys))


class JsonPointers(PathStyle):
    """RFC 6901 pointers, which can spell any key. Both `""` and `/` are the whole document.

    A pointer with no leading `/`, or with a bad `~` escape, is an `InvalidPath`.

    Example:
        assert JsonPointers().join("a/b", 0) == "/a~1b/0"
    """

    _name = "json-pointer"

    def normalize(self, path: PathArgument) -> str:
        if type(path) is str and len(path) <= _SURELY_SHORT and _is_plain_pointer(path):
            return path
        text = path_text(path) or "/"
        if text[0] != "/":
            raise InvalidPath(text, "has no leading '/'. Add one, or use SlashPaths(), which doesn't need it.")
        if _find_bad_escape(text):
            raise InvalidPath(text, "has a '~' that isn't '~0' or '~1'. Build it with join(), or use SlashPaths().")
        return within_limits(text)

    def join(self, *segments: Key) -> str:
        keys = (key_text(segment).replace("~", "~0").replace("/", "~1") for segment in segments)
        return self.normalize("/" + "/".join(keys))


# Most paths are printable ASCII with nothing to change or refuse, and one match shows that.
_is_plain_slash_path = re.compile(r"(?:/[!-)+-\-0-\[\]-~][!-)+-.0-\[\]-~]*+)++").fullmatch
_is_plain_pointer = re.compile(r"/[ -}]*").fullmatch
_find_bad_escape = re.compile(r"~(?![01])").search
_find_control = re.compile(r"[\x00-\x1f\x7f-\x9f]").search


def _check_slash_segment(segment: str, path: str) -> None:
    if segment in (".", ".."):
        raise InvalidPath(path, f"has a '{segment}' segment. Spell the place out, or {_USE_FILES}")
    if "\\" in segment:
        raise InvalidPath(path, f"has a backslash. Write '/', or {_USE_FILES}")
    if "*" in segment:
        raise InvalidPath(path, f"has a '*', and patterns can't be locked. Lock the folder, or {_USE_POINTERS}")
    if _find_control(segment):
        raise InvalidPath(path, f"has a control character. Remove it, or {_USE_POINTERS}")
    if segment != segment.strip():
        raise InvalidPath(path, f"has white space around a segment. Trim it, or {_USE_POINTERS}")


def path_text(path: object) -> str:
    """Return a path argument as a plain `str`, after checking it for what every style refuses."""
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    if not isinstance(path, str):
        hint = " To pass several, write *paths." if isinstance(path, list | tuple | set | frozenset) else ""
        raise TypeError(f"A path must be a str or os.PathLike, not {type(path).__name__}.{hint}")
    text = str.__str__(path)
    _check_characters(text)
    return text


def key_text(segment: object) -> str:
    """Spell a key of a type that has only one spelling. A float or a time has several, and would get as many locks."""
    if isinstance(segment, str):
        return str.__str__(segment)
    if isinstance(segment, Enum):
        return key_text(segment.value)
    if isinstance(segment, SupportsIndex) and not isinstance(segment, bool):
        return str(int(segment.__index__()))
    if isinstance(segment, date) and not isinstance(segment, datetime):
        return date.isoformat(segment)
    # Importing `uuid` is slow, and a program that has a UUID has imported it.
    if (uuid := sys.modules.get("uuid")) is not None and isinstance(segment, uuid.UUID):
        return str(uuid.UUID.__str__(segment))
    raise TypeError(
        f"A segment must be a str, an int, a UUID, a date or an Enum of those, not {type(segment).__name__}. "
        "Turn it into a str, in the same way wherever you lock it."
    )


def within_limits(canonical: str) -> str:
    """Check the limits on the canonical spelling, which can be longer than what was written."""
    _check_characters(canonical)
    if canonical not in ROOTS and canonical.count("/", 1) >= MAX_SEGMENTS:
        raise InvalidPath(canonical, f"has over {MAX_SEGMENTS} segments. Lock one of its parents.")
    return canonical


def _check_characters(text: str) -> None:
    try:
        too_long = len(text) > MAX_BYTES or len(text.encode()) > MAX_BYTES
    except UnicodeEncodeError:
        raise InvalidPath(text, "has a lone surrogate, which no style takes. Lock its parent.") from None
    if too_long:
        raise InvalidPath(text, f"is over {MAX_BYTES:,} bytes long. Lock one of its parents.")
    if "\0" in text:
        raise InvalidPath(text, "has a NUL character, which no style takes. Lock its parent.")


DEFAULT_STYLE = SlashPaths()
