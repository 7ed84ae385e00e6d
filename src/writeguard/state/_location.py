"""Finding and checking the location of a state file or a shared table.

The order of the rules that find the state file is public API.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from .._platform.file_names import native
from .._runtime.callbacks import logger
from .._values import arguments
from .._values.errors import StateError
from .._values.text import needs_extra

STATE_VARIABLE = "WRITEGUARD_STATE"


class StateLocation(NamedTuple):
    path: Path
    source: Literal["argument", "environment", "system", "user"]


def resolve_state_path(
    path: str | os.PathLike[str] | None = None, *, environ: Mapping[str, str] = os.environ
) -> StateLocation:
    """Say which state file a guard would use, and which rule chose it.

    Args:
        path: If given, this one.
        environ: Else its `WRITEGUARD_STATE`. Without that, it is the system's file if that exists, or else the user's.

    Raises:
        ValueError: The path is nearly a URL, or is still in its quotes, say, and no file has just that name.
        StateError: It takes the extra `state` to find the last two.

    Example:
        path, source = resolve_state_path()
    """
    if path is not None:
        return StateLocation(checked_location(path), "argument")
    if override := environ.get(STATE_VARIABLE):
        return StateLocation(checked_location(override, STATE_VARIABLE), "environment")
    try:
        import platformdirs
    except ImportError as error:
        raise missing_extra("Finding the default state file") from error
    system = platformdirs.site_state_path("writeguard", appauthor=False) / "state.db"
    # If this user may not see the file, it is another user's, and a state file is never shared.
    if os.path.exists(system):
        return StateLocation(system, "system")
    return StateLocation(platformdirs.user_state_path("writeguard", appauthor=False) / "state.db", "user")


class _Checked(str):
    """A location that has been checked, so that it isn't warned of again when it is passed on."""


def checked_location(path: object, argument: str = "path") -> Path:
    """Return the path of a table's file, after checking that it isn't a mistyped one."""
    location = checked_path(path, argument)
    if not isinstance(path, _Checked):
        assert isinstance(path, str | os.PathLike)
        check_path(os.path.expanduser(path), argument)
    return location


def as_checked(location: Path) -> str:
    return _Checked(location)


def checked_path(path: object, argument: str = "path") -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise arguments.wrong_type(argument, "a str or os.PathLike", text)
    if not text or "\0" in text:
        raise ValueError(f"{argument} can't be empty or have a NUL character.")
    return Path(native(os.path.expanduser(text)))


def missing_extra(task: str) -> StateError:
    return StateError(needs_extra(task, "state"))


# Some locations are nearly a path or nearly a URL. Taken as they stand, each would quietly make a second table. They
# are refused and not corrected, since a table of just that name may be in use. They are never shown, since they may
# have a password in them.


_QUOTE = "[\"'`\u2018\u2019\u201c\u201d]"
_BLANK = r"[\s\ufeff\u200b]"
_POSTGRES = r"postgres(?:ql)?(?:\+\w+)?:"
_SETTING = "host|hostaddr|port|dbname|user|password|passfile|service|sslmode|server|database|connect_timeout|options"

# These dicts have patterns, each with its cause. The first that matches is the one to report.
_AT_THE_ENDS = {
    rf"^{_BLANK}|{_BLANK}\Z": "has a space, a line break or an invisible character at one end",
    rf"^b?{_QUOTE}.*{_QUOTE}\Z": "is still in its quotes",
}
_VARIABLES = {r"\$[{(A-Za-z_]|%[A-Z_]{3,}%|\{\{.*\}\}": "has a variable that wasn't expanded"}
_OF_THE_WHOLE = {
    **_AT_THE_ENDS,
    r"(?i)^(?:export\s+)?\w+\s*=\s*\W?[a-z][\w+.-]*://": "starts with a variable's name and '='",
    rf"(?i)^{_POSTGRES}//": "is a URL, and has to be a file",
    rf"(?i)^(?:jdbc:)?{_POSTGRES}|{_POSTGRES}/|^postgres(?:ql)?;?//": "is nearly a URL, but doesn't start with postgresql://",
    r"(?i)^([a-z][a-z0-9.-]+)(?:\+\w+)?://": "is a {0}:// URL",
    r"(?i)\w\w://|^(?:file|sqlite3?):": "is a URL of another kind",
    rf"(?i)(?:^|[\s;]|{_QUOTE})(?:{_SETTING})\s*=|password\s*=": "is a list of connection settings",
    r"^:memory:\Z": "is SQLite's name for a database that no other process can see",
}
# In an absolute path, these apply only to what comes after the folders that exist, since those may have any name.
_OF_THE_NEW_PART = {
    **_AT_THE_ENDS,
    **_VARIABLES,
    rf"^{_QUOTE}|{_QUOTE}\Z": "has a quote at one end",
    r"^(?:export\s+)?[A-Z_][A-Z0-9_]*=": "starts with a variable's name and '='",
    r"^[^/]*:[^/]*@|^[\w.-]+(?:@[\w.-]+(?::\d+)?|:\d{2,5})/[\w-]+(?:\?|\Z)": "is a URL without its postgresql://",
    r"^~[\w.-]+/": "starts with the home folder of a user who doesn't exist",
}


class NearMiss(StateError, ValueError):
    """A mistyped location. It is a `StateError` too, since that is what readers raise for a file that isn't there."""

    def __init__(self, subject: str, flaw: str, advice: str) -> None:
        super().__init__(f"{subject} {flaw}. {advice}")


def check_path(text: str, subject: str) -> None:
    """Refuse a mistyped path. Its `~` has to be expanded already."""
    if (flaw := flaw_of_path(text)) is not None:
        advice = "Pass the path of a file, or for a shared table, a URL like postgresql://user@host/database."
        refuse_unless(os.path.isfile(text), subject, flaw, advice)


def flaw_of_path(text: str) -> str | None:
    if flaw := _first(_OF_THE_WHOLE, text):
        return flaw
    if not any(_first(_OF_THE_NEW_PART, text[start.end() :]) for start in re.finditer("^|/", text)):
        return None  # No part of it looks wrong, so there is no need to ask the disk.
    folder = os.path.dirname(text) if os.path.isabs(text) else ""
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return _first(_OF_THE_NEW_PART, text[len(folder) :].lstrip("/"))


def flaw_of_name(name: str) -> str | None:
    """Return what looks mistyped in the name of a table on PostgreSQL."""
    return _first(_AT_THE_ENDS | _VARIABLES, name)


def refuse_unless(exists: bool, subject: str, flaw: str, advice: str) -> None:
    if not exists:
        raise NearMiss(subject, flaw, advice)
    logger.warning(
        "%s %s. One of just that name exists, so it is used. Check that all who share it agree.", subject, flaw
    )


def _first(flaws: dict[str, str], text: str) -> str | None:
    found = ((re.search(pattern, text, re.S), cause) for pattern, cause in flaws.items())
    return next((cause.format(*match.groups()) for match, cause in found if match), None)
