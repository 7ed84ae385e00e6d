"""The locks that a tool call holds while it runs, and its entry in the table's history."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from .. import Denied, LockConflict, WriteGuard
from .._git import has_other_work_trees, init_notes
from .._internal import Project, by_project, table_exists
from .._values.arguments import MAX_PATHS, places
from .._values.file_paths import LiteralName
from .._values.paths import lies_within
from . import leases
from .git_queries import lockable
from .incoming import Options
from .leases import CALL_NOTE, explained, is_of_a_call
from .owners import own_names

EDIT_ADVICE = "Work on other files meanwhile, and don't write this one in another way."
_COMMAND_ADVICE = "Leave that out of the command, naming only your own files, or work on something else meanwhile."

_LEASE = 600.0  # This is in seconds.
# Another's tool call is waited for this many seconds. A lock that was taken on purpose isn't waited for.
_LONGEST_WAIT = 5.0


class CallLocks(ExitStack):
    """The locks of one tool call: one in each project, with the call's id as its key. It closes its guards on exit."""

    def __init__(self, owner: str, parent: str, options: Options) -> None:
        super().__init__()
        self._owner, self._parent, self._options = owner, parent, options
        self._own = {owner, *own_names(parent)}  # It may write what these have locked on purpose.
        self._guards: dict[str, WriteGuard] = {}
        self._written: list[tuple[Project, list[LiteralName]]] = []
        self._checked: list[tuple[Project, list[LiteralName]]] = []
        self._advice = _COMMAND_ADVICE
        self._deadline = time.monotonic() + _LONGEST_WAIT

    def want(self, written: Iterable[str], touched_by_git: list[str], git_folders: set[str], is_an_edit: bool) -> None:
        """Say what the call will write.

        Files that only git touches are checked but not locked, as they may be very many.
        """
        self._advice = EDIT_ADVICE if is_an_edit else _COMMAND_ADVICE
        self._written = self._by_project(written)
        for project, names in self._written:
            places(project.style, tuple(names))  # This refuses a bad name before any table is made.
        self._checked = list(self._written)
        for project, _ in self._by_project(git_folders):
            if table_exists(project.table):
                others = [conflict.lock for conflict in self._guard(project).conflicts(self._owner, ".")]
                if held := {path.casefold() for lock in others for path in lock.paths + lock.reads + lock.links}:
                    self._checked.append((project, list(_perhaps_within(project, touched_by_git, held))))

    def wait(self) -> None:
        """Return once nobody is in the way, or raise `ValueError` with the reason why the call is blocked."""
        for project, names in self._checked:
            guard = self._guard(project)
            denied = leases.wait_until_free(guard, self._owner, names, self._deadline, self._own, only_if_brief=True)
            if denied is not None:
                raise self._blocked(denied, project)

    def take(self, call: str, undo: ExitStack) -> list[str] | None:
        """Return the roots of the projects in which it now has a lock, or `None` if another call has come first."""
        roots = []
        for project, names in self._written:
            guard, root = self._guard(project), str(project.root)
            if wanted := leases.not_held_by(guard, self._owner, self._own, names):
                note = f"{CALL_NOTE} in {root}"[:500] if has_other_work_trees(root) else CALL_NOTE
                try:
                    lock = guard.acquire(self._owner, *wanted, ttl=_LEASE, note=note, key=call, timeout=0)
                except LockConflict as refusal:
                    if refusal.denied.waiters or time.monotonic() > self._deadline:
                        raise self._blocked(refusal.denied, project) from None
                    return None
                undo.callback(guard.release, self._owner, lock)
                roots.append(root)
        return roots

    def release(self, owner: str, call: str, roots: list[str]) -> None:
        for project in (Project.at(Path(root), self._options.table) for root in roots if os.path.isdir(root)):
            if table_exists(project.table):  # Joining would make the table again, in a checkout that has been deleted.
                guard = self._guard(project)
                for lock in guard.snapshot(agent=owner).locks:
                    if lock.key == call and is_of_a_call(lock):
                        guard.release(owner, lock)

    def record_writes(self, owner: str, names: list[str]) -> None:
        """Put these writes into the history, except those to a file that another holds, which the table refuses."""
        for project, inside in self._by_project(name for name in names if lockable(name) == name):
            guard = self._guard(project)
            for start in range(0, len(inside), MAX_PATHS):
                batch = inside[start : start + MAX_PATHS]
                if not _record_write(guard, owner, batch):
                    for name in batch:  # A subagent writes under its parent's lock.
                        _record_write(guard, owner, [name]) or _record_write(guard, self._parent, [name])

    def _guard(self, project: Project) -> WriteGuard:
        if (root := str(project.root)) not in self._guards:
            self._guards[root] = self.enter_context(project.guard())
        return self._guards[root]

    def _by_project(self, names: Iterable[str]) -> list[tuple[Project, list[LiteralName]]]:
        groups = by_project(names, self._options.root, self._options.table)
        return [group for group in groups if not self._options.user or init_notes(str(group[0].root))]

    def _blocked(self, denied: Denied, project: Project) -> ValueError:
        is_soon_over = leases.is_soon_over(self._guard(project), denied)
        advice = "Try again in a moment, and don't write it in another way." if is_soon_over else self._advice
        return ValueError(f"{explained(denied, project.root)} {advice}")


def _record_write(guard: WriteGuard, owner: str, names: list[LiteralName]) -> bool:
    with suppress(LockConflict, ValueError), guard.writing(owner, *names, allow_unlocked=True):
        return True
    return False


def _perhaps_within(project: Project, files: Iterable[str], held: set[str]) -> Iterator[LiteralName]:
    """Yield the files that may lie under a held path, judging by text. Resolving all of them would take seconds."""
    top = os.path.join(project.root, "")
    for file in map(lockable, files):
        path = file.removeprefix(top).casefold()
        is_plain = file.startswith(top) and path.isascii() and ".." not in path and "\\" not in path
        if (not is_plain or lies_within(path, held)) and project.has(file):
            yield LiteralName(file)
