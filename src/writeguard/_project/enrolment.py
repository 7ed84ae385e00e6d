"""What `init` notes in git's common folder: for which coding agents it was run, and whether work trees share locks.

Each note is an empty file in `writeguard/init`. They are no part of what gets committed.
"""

import os
from pathlib import Path

from ..state._sqlite.access import Access
from .git import common_folder

_SHARED = "share-worktrees"


class Enrolment:
    def __init__(self, root: Path) -> None:
        common = common_folder(root)
        self._folder = (root / ".writeguard" if common is None else common / "writeguard") / "init"

    def agents(self) -> set[str]:
        return self._notes() - {_SHARED}

    def shares_work_trees(self) -> bool:
        return not (notes := self._notes()) or _SHARED in notes

    def save(self, agents: set[str], shares_work_trees: bool) -> None:
        notes, before = agents | ({_SHARED} if agents and shares_work_trees else set()), self._notes()
        # In this order, so that work trees that share don't stop for a moment.
        for note in sorted(notes - before, key=lambda note: note != _SHARED):
            Access.make_folder(self._folder)
            (self._folder / note).touch()
            Access.in_folder(self._folder).grant(self._folder / note)
        for note in sorted(before - notes, key=lambda note: note == _SHARED):
            (self._folder / note).unlink()

    def _notes(self) -> set[str]:
        try:
            return set(os.listdir(self._folder))
        except (FileNotFoundError, NotADirectoryError):
            return set()
