"""Finding a project's root and its table. The order in which they are found is public API."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .. import FilePaths, InvalidPath, StateError, WriteGuard
from .._git import (
    ROOT_VARIABLE,
    TABLE_VARIABLE,
    common_folder,
    is_cut_off,
    own_folder,
    shares_work_trees,
    work_tree_around,
)
from .._values.file_paths import OUTSIDE, LiteralName
from .._values.style_names import is_same_style
from .._values.styles import path_text
from ._location import as_checked, checked_location, checked_path
from ._reader import read_state
from ._shared_table import SharedTable
from ._url import as_url

HISTORY = 1000

Location = str | os.PathLike[str]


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
    return Project.at(required(find_root(root)), table).guard()


class Project(NamedTuple):
    disk_style: FilePaths  # This spells names as the root's file system does.
    table: str

    @classmethod
    def at(cls, root: Path, table: Location | None) -> "Project":
        return cls(FilePaths(root), explicit_table(table) or as_checked(default_table(root)))

    @property
    def root(self) -> Path:
        return Path(self.disk_style._root)

    @property
    def style(self) -> FilePaths:
        """The style in which its table spells paths."""
        return self.disk_style if as_url(self.table) is None else _style_across_hosts(self.disk_style._root, self.table)

    def has(self, name: str) -> bool:
        """Return whether a file lies in the project.

        A name that is bad for another reason does, so using it says why.
        """
        return is_in(self.disk_style, LiteralName(name))

    def guard(self) -> WriteGuard:
        return WriteGuard(style=self.style, state=SharedTable(self.table), history=HISTORY)


@cache
def _style_across_hosts(root: str, table: str) -> FilePaths:
    """Return the style for a table on PostgreSQL. A new one ignores case, or a Mac could get two locks for one file."""
    ignoring_case, local = FilePaths(root, case_sensitive=False), FilePaths(root)
    try:
        theirs = read_state(table).style
    except StateError:  # It is new, or else joining it will say what is wrong.
        return ignoring_case
    if not is_same_style(theirs, FilePaths(root, case_sensitive=True).name):
        return ignoring_case
    if not is_same_style(theirs, local.name):
        raise StateError(
            f"The disk of {root} ignores letter case, and the shared table tells it apart, so one file could get two "
            "locks. Stop all that use that table, and give them all a new table=NAME in its URL. A table that the "
            "commands make ignores case on every host."
        )
    return local


def find_root(root: Location | None) -> Path | None:
    return explicit_root(root) or _work_tree_around(os.getcwd())


def _work_tree_around(folder: str) -> Path | None:
    return None if (top := work_tree_around(folder)) is None else Path(top)


def work_tree_of(name: str) -> Path | None:
    """Return the work tree in which the file lies. If a link leads into or out of one, that one counts."""
    folder = folder_of(name)
    candidates = dict.fromkeys((os.path.realpath(folder), os.path.abspath(folder), os.path.realpath(name)))
    return next(filter(None, map(_work_tree_around, candidates)), None)


def folder_of(name: str) -> str:
    """Return the folder by which to find a file's work tree. All the files of one folder lie in the same."""
    is_real_folder = os.path.isdir(name) and not os.path.islink(name.rstrip("/"))
    return name if is_real_folder else os.path.dirname(name.rstrip("/"))


def by_project(names: Iterable[str], root: str | None, table: str | None) -> list[tuple[Project, list[LiteralName]]]:
    """Group files by the project that they lie in. Those that lie in none are left out."""
    explicit, groups = explicit_root(root), defaultdict(list)
    roots: dict[str, Path | None] = {}
    for name in map(LiteralName, map(path_text, names)):
        if (place := name if os.path.islink(name) else folder_of(name)) not in roots:
            roots[place] = explicit or work_tree_of(name)
        groups[roots[place]].append(name)
    projects = ((Project.at(root, table), names) for root, names in groups.items() if root is not None)
    return [(project, inside) for project, names in projects if (inside := list(filter(project.has, names)))]


def is_in(style: FilePaths, name: LiteralName) -> bool:
    try:
        style.normalize(name)
    except InvalidPath as error:
        return not error.reason.startswith(OUTSIDE)
    return True


def explicit_root(root: Location | None) -> Path | None:
    if root is None and not (root := os.environ.get(ROOT_VARIABLE)):
        return None
    if not (folder := checked_path(root, "root").absolute()).is_dir():
        raise StateError(f"The root {folder} isn't a folder.", str(folder))
    return folder


def required(root: Path | None, where: str = "The working folder") -> Path:
    if root is None:
        raise StateError(f"{where} is in no git work tree. Name the project's folder with {ROOT_VARIABLE} or --root.")
    return root


def explicit_table(table: Location | None) -> str | None:
    argument = TABLE_VARIABLE if table is None else "table"
    if table is None and not (table := os.environ.get(TABLE_VARIABLE)):
        return None
    return os.fspath(table) if as_url(table) else as_checked(checked_location(table, argument).absolute())


def table_exists(table: str) -> bool:
    """Return whether the table's file exists. A URL's table is assumed to, since finding out means connecting."""
    return as_url(table) is not None or Path(table).exists()


def default_table(root: Path) -> Path:
    return table_in(root, shares_work_trees(str(root)))


def table_in(root: Path, is_shared: bool) -> Path:
    """Return the default table's file. For the main work tree, `is_shared` makes no difference."""
    if (folder := common_folder(str(root)) if is_shared else own_folder(str(root))) is not None:
        return Path(folder, "writeguard/table.db")
    table = root / ".writeguard/table.db"
    if is_cut_off(str(root)) and not table.exists():  # Others may well be using the table in git's folder.
        problem = f"The git folder of {root} is missing or can't be read, and the project's table is in it."
        raise StateError(f"{problem} Mend that, or name the table with {TABLE_VARIABLE} or --table.", str(root))
    return table
