"""All that the packages above `state` need from below, beyond the public calls, `_values`, `_platform` and `_git`."""

import os
from collections.abc import Iterable
from pathlib import Path

from . import Conflict, Denied, Lock, WriteGuard
from ._engine.claim import NOBODY, Claim
from ._engine.explain import Explainer, why_not
from ._engine.registry import denied_by
from ._platform.liveness import keep_alive
from .state._location import STATE_VARIABLE, as_checked, checked_path
from .state._project import (
    Project,
    by_project,
    default_table,
    explicit_root,
    explicit_table,
    find_root,
    folder_of,
    is_in,
    required,
    table_exists,
    table_in,
    work_tree_of,
)
from .state._reader import TableCopy
from .state._shared_table import TOKEN_VARIABLE, run_around
from .state._sqlite.members_folder import Access, MembersFolder
from .state._sqlite.sqlite_file import SQLITE_MAGIC
from .state._url import as_url

__all__ = [
    "SQLITE_MAGIC",
    "STATE_VARIABLE",
    "TOKEN_VARIABLE",
    "Access",
    "Explainer",
    "Project",
    "TableCopy",
    "as_checked",
    "as_url",
    "by_project",
    "checked_path",
    "default_table",
    "denial_of",
    "explicit_root",
    "explicit_table",
    "find_root",
    "folder_of",
    "is_in",
    "is_wholly_within",
    "liveness_descriptor",
    "location_of",
    "required",
    "run_around",
    "shared_location_of",
    "table_exists",
    "table_in",
    "why_not",
    "work_tree_of",
]


def location_of(guard: WriteGuard) -> str | None:
    """Return the file or the URL of the guard's table, with no password, unless that is only in memory."""
    return guard._location


def shared_location_of(guard: WriteGuard) -> str | None:
    """Return the same, but only for a shared table."""
    return guard._location if guard._is_shared else None


def liveness_descriptor(table: str, member: int) -> int:
    """Return a descriptor that keeps this process's member of a SQLite table alive, in whichever process has it."""
    return keep_alive(MembersFolder(Path(os.path.realpath(table))).path / str(member))


def denial_of(conflicts: Iterable[Conflict], agent: str | None, now: float) -> Denied:
    """Explain these conflicts to an agent, or to anyone."""
    return denied_by(conflicts, (), Claim(agent or NOBODY, ()), now)


def is_wholly_within(lock: Lock, uppers: set[str]) -> bool:
    """Return whether `release_under` these canonical paths would end the lock."""
    return Claim.from_lock(lock).lies_within(uppers)
