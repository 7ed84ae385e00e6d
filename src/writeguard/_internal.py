"""All that the packages above `state` need from below, beyond the public calls and `_values`."""

from . import WriteGuard
from ._engine.claim import NOBODY, Claim
from ._engine.denial import denial_in, denied_by
from ._engine.index import ClaimIndex
from ._engine.obstacles import ObstacleFinder
from .state._project import (
    Project,
    by_project,
    default_table,
    find_root,
    folder_of,
    is_in,
    required,
    stated_root,
    stated_table,
    table_exists,
    table_in,
    work_tree_of,
)
from .state._reader import TableCopy
from .state._sqlite.access import Access
from .state._url import as_url

__all__ = [
    "NOBODY",
    "Access",
    "Claim",
    "ClaimIndex",
    "ObstacleFinder",
    "Project",
    "TableCopy",
    "as_url",
    "by_project",
    "default_table",
    "denial_in",
    "denied_by",
    "find_root",
    "folder_of",
    "is_in",
    "required",
    "shared_location_of",
    "stated_root",
    "stated_table",
    "table_exists",
    "table_in",
    "work_tree_of",
]


def shared_location_of(guard: WriteGuard) -> str | None:
    """Return the file or the URL of the guard's table, with no password, if that is shared."""
    return guard._place if guard._is_shared else None
