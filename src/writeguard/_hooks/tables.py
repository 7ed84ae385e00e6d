"""The part of a tool call's event that needs a table: locking files, and finding who else holds or wrote them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from .. import Denied, HistoryEntry, Lock, LockConflict, WriteGuard
from .._platform.files import changed_at
from .._project import leases
from .._project.agents import own_names
from .._project.effects import Effects
from .._project.enrolment import Enrolment
from .._project.leases import HOOK, Leases
from .._project.project import HISTORY, Project, by_project, table_exists
from .._project.sessions import Session
from .._project.work_trees import explained
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.paths import lies_within
from .._values.text import duration
from .activity import ABSENT, LEASE, Activity, content_of, other_writer
from .incoming import Options
from .watcher import note_locks

_NOTE = "editing it, until its answer ends"
_CLOCK_TICK = 0.02  # seconds, by which a file's time may lag

EDIT_ADVICE = "Work on other files meanwhile, and don't write this one in another way."
_COMMAND_ADVICE = "Leave that out of the command, naming only your own files, or work on something else meanwhile."


class Tables:
    def __init__(self, session: Session, activity: Activity, owner: str, options: Options) -> None:
        self._session, self._activity, self._owner, self._options = session, activity, owner, options
        self._work = activity["owners"][owner]
        self._own = {owner, *own_names(session.name)}  # whose files it may write

    def admit(self, effects: Effects) -> None:
        """Raises `ValueError` with the reason, if the call is to be blocked."""
        with ExitStack() as guards:
            groups = self._by_project(effects.writes)
            for project, names in groups:
                places(project.style, tuple(names) if effects.is_an_edit else ())  # a bad name makes no table
            joined = [
                (project, guards.enter_context(project.guard()), names)
                for project, names in groups
                if effects.is_an_edit or table_exists(project.table)
            ]
            with ExitStack() as undo:
                for project, guard, names in joined:
                    if effects.is_an_edit:
                        self._lock(project, guard, names, undo)
                    else:
                        self._check(project, guard, names)
                undo.pop_all()
            # The locks stay if this fails, so that nobody spoils the next read.
            guard_of = {project: guard for project, guard, _ in joined}
            for project, names in groups:
                for name in names:
                    if effects.writes[name]:
                        self._require_fresh(project, guard_of.get(project), name)
        if effects.git:
            self._check_git(effects)

    def record_writes(self, files: list[str], began: float) -> set[str]:
        """Put writes that took no lock in the history. Returns the files that others have had since the call began."""
        shared: set[str] = set()
        for project, names in self._by_project(files):
            with project.guard() as guard:
                for name in names:
                    is_held = leases.in_the_way(guard, self._owner, [name], self._own) is not None
                    if is_held or self._others(guard, name, began):
                        shared.add(name)
                    with suppress(LockConflict), guard.writing(self._owner, name, allow_unlocked=True):
                        pass
        return shared

    def _by_project(self, names: Iterable[str]) -> list[tuple[Project, list[LiteralName]]]:
        groups = by_project(names, self._options.root, self._options.table)
        return [group for group in groups if not self._options.user or Enrolment(group[0].root).agents()]

    # Who holds it

    def _lock(self, project: Project, guard: WriteGuard, names: list[LiteralName], undo: ExitStack) -> None:
        mine = Leases(guard, project.style, self._owner, HOOK + self._session.key)
        root = str(project.root)
        note_locks(guard, self._owner, self._work, root, mine.taken())
        try:
            locks = mine.lock_what_is_not_held_by(self._own, names, LEASE, _NOTE, undo)
        except LockConflict as refusal:
            raise _blocked(refusal.denied, project, EDIT_ADVICE) from None
        for lock in locks:
            self._work["locks"].setdefault(root, {})[str(lock.token)] = lock.paths[0]

    def _check(self, project: Project, guard: WriteGuard, names: list[LiteralName]) -> None:
        if (denied := leases.in_the_way(guard, self._owner, names, self._own)) is not None:
            raise _blocked(denied, project, _COMMAND_ADVICE)

    def _check_git(self, effects: Effects) -> None:
        from .._project.shell.git_commands import files_of

        for project, folders in self._by_project({command.folder for command in effects.git}):
            if table_exists(project.table):
                with project.guard() as guard:
                    others = (c.lock for c in guard.conflicts(self._owner, ".") if c.lock.agent not in self._own)
                    if held := {path.casefold() for lock in others for path in lock.paths + lock.reads + lock.links}:
                        files = files_of([command for command in effects.git if command.folder in folders])
                        self._check(project, guard, list(_perhaps_within(project, files, held)))

    # Who wrote it

    def _require_fresh(self, project: Project, guard: WriteGuard | None, name: LiteralName) -> None:
        real = os.path.realpath(name)
        seen, content = self._work["notes"].get(real), content_of(real)
        if seen == content or not (os.path.isfile(real) or (seen and content == ABSENT)):
            return
        changed = self._work["began"] if content == ABSENT else changed_at(os.stat(real))
        if seen is None and changed < self._work["began"] - _CLOCK_TICK:
            return
        writes = self._writes_by_others(guard, name, real)
        path = project.style.normalize(name)
        if seen is not None:
            # Not whoever has merely had it before or after the change.
            authors = [
                (who, end) for who, start, end in writes if changed <= end and (content == ABSENT or start <= changed)
            ]
            by = f", by {authors[0][0]}" if authors else ""
            problem = f"{path} has been {'deleted' if content == ABSENT else 'changed'} since you read it{by}"
        elif writes:
            ago = duration(self._work["last_call"] - changed)
            problem = f"{path} was changed {ago} ago by {writes[-1][0]}, and you haven't read it"
        elif guard is not None and _has_forgotten(guard, self._work["began"]):
            problem = f"{path} has been changed since you started, and you haven't read it"
        else:
            return
        raise ValueError(f"{problem}. Writing all of it would undo that. Read it again, and then make your change.")

    def _writes_by_others(
        self, guard: WriteGuard | None, name: LiteralName, real: str
    ) -> list[tuple[str, float, float]]:
        """Who may have written it since this owner began, from when and until when; by their ends."""
        began = self._work["began"]
        entries = [] if guard is None else self._others(guard, name, began)
        # A write that took no lock is recorded after it has happened.
        writes = [(e.lock.agent, 0 if e.kind == "written" else e.lock.acquired_at - _CLOCK_TICK, e.at) for e in entries]
        if (other := other_writer(self._activity, real, self._owner, began)) is not None:
            writes.append((other[0], 0, other[1]))
        return sorted(writes, key=lambda write: write[2])

    def _others(self, guard: WriteGuard, name: LiteralName, since: float) -> list[HistoryEntry]:
        return [e for e in guard.history(name, limit=HISTORY) if e.at >= since and not self._is_its_own(e.lock)]

    def _is_its_own(self, lock: Lock) -> bool:
        return lock.agent == self._owner or lock.agent.startswith(f"{self._session.name}/run-")


def _has_forgotten(guard: WriteGuard, since: float) -> bool:
    entries = guard.history(limit=HISTORY)
    return len(entries) == HISTORY and entries[0].at > since


def _perhaps_within(project: Project, files: Iterable[str], held: set[str]) -> Iterator[LiteralName]:
    """By their text, since looking each of a large repository's files up on the disk takes seconds."""
    top = os.path.join(project.root, "")
    for file in files:
        path = file.removeprefix(top).casefold()
        is_plain = file.startswith(top) and path.isascii() and ".." not in path and "\\" not in path
        if (not is_plain or lies_within(path, held)) and project.has(file):
            yield LiteralName(file)


def _blocked(denied: Denied, project: Project, advice: str) -> ValueError:
    return ValueError(f"{explained(denied, project.root)} {advice}")
