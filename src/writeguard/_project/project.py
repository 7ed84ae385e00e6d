"""Finding a project's root and its table. The order in which they are found is public API."""

import os
from pathlib import Path
from typing import NamedTuple

from .. import FilePaths, StateError, WriteGuard
from ..state._location import as_checked, checked_location, checked_path
from ..state._shared_table import SharedTable
from ..state._url import as_url
from .git import common_folder, is_cut_off, work_tree_around

ROOT_VARIABLE, TABLE_VARIABLE = "WRITEGUARD_ROOT", "WRITEGUARD_TABLE"

_HISTORY = 1000

Location = str | os.PathLike[str]


class Project(NamedTuple):
    style: FilePaths
    table: str

    @classmethod
    def at(cls, root: Path, table: Location | None) -> "Project":
        return cls(FilePaths(root), stated_table(table) or str(default_table(root)))

    @property
    def root(self) -> Path:
        return Path(self.style._root)

    def guard(self) -> WriteGuard:
        return WriteGuard(style=self.style, state=SharedTable(self.table), history=_HISTORY)


def find_root(root: Location | None) -> Path | None:
    return stated_root(root) or work_tree_around(Path.cwd())


def stated_root(root: Location | None) -> Path | None:
    if root is None and not (root := os.environ.get(ROOT_VARIABLE)):
        return None
    if not (folder := checked_path(root, "root").absolute()).is_dir():
        raise StateError(f"The root {folder} isn't a folder.", str(folder))
    return folder


def required(root: Path | None, where: str = "The working folder") -> Path:
    if root is None:
        raise StateError(f"{where} is in no git work tree. Name the project's folder with {ROOT_VARIABLE} or --root.")
    return root


def stated_table(table: Location | None) -> str | None:
    argument = TABLE_VARIABLE if table is None else "table"
    if table is None and not (table := os.environ.get(TABLE_VARIABLE)):
        return None
    return os.fspath(table) if as_url(table) else as_checked(checked_location(table, argument).absolute())


def table_exists(table: str) -> bool:
    """A URL's is taken to, since finding out means connecting. Where it may not look, it raises."""
    return as_url(table) is not None or Path(table).exists()


def default_table(root: Path) -> Path:
    """In git's own folder, work trees share it and nothing gets committed."""
    if (common := common_folder(root)) is not None:
        return common / "writeguard/table.db"
    table = root / ".writeguard/table.db"
    if is_cut_off(root) and not table.exists():  # others may well use the table in git's folder
        problem = f"The git folder of {root} is missing or can't be read, and the project's table is in it."
        raise StateError(f"{problem} Mend that, or name the table with {TABLE_VARIABLE} or --table.", str(root))
    return table
