"""`project_guard`: a guard on a project's folder."""

import os

from .. import WriteGuard


def project_guard(
    root: str | os.PathLike[str] | None = None, *, table: str | os.PathLike[str] | None = None
) -> WriteGuard:
    """A guard on a project's files, which shares its table with the `writeguard` command. Its `history` is 1,000.

    Args:
        root: The project's folder. The default is `WRITEGUARD_ROOT`, else the top of the git work tree, or for a
            submodule, of its outermost superproject.
        table: A path or URL, as for `SharedTable`. The default is `WRITEGUARD_TABLE`, else `writeguard/table.db` in
            git's common folder if the root is the top of a work tree, else `.writeguard/table.db` in the root.

    Raises:
        StateError: There is no root, or the table can't be used.

    Example:
        with project_guard() as guard, guard.exclusive("src/api"):
            print("nobody else is writing there")
    """
    # Here, since that package is built on this one.
    from .._project.project import Project, find_root, required

    return Project.at(required(find_root(root)), table).guard()
