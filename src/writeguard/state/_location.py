"""Which file holds the state. The order of the rules is public API."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from .._platform.names import native
from .._values import arguments
from .._values.errors import StateError
from .._values.text import needs_extra
from ._near_misses import check_path

VARIABLE = "WRITEGUARD_STATE"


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
    if override := environ.get(VARIABLE):
        return StateLocation(checked_location(override, VARIABLE), "environment")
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
