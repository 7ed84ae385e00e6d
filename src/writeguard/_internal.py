"""All that the packages above `state` need from below, beyond the public calls and `_values`."""

from ._engine.claim import NOBODY, Claim
from ._engine.denial import denial_in, denied_by
from ._engine.index import ClaimIndex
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
from .state._sqlite.access import Access
from .state._url import as_url

__all__ = [
    "NOBODY",
    "Access",
    "Claim",
    "ClaimIndex",
    "Project",
    "as_url",
    "by_project",
    "default_table",
    "denial_in",
    "denied_by",
    "find_root",
    "folder_of",
    "is_in",
    "required",
    "stated_root",
    "stated_table",
    "table_exists",
    "table_in",
    "work_tree_of",
]
