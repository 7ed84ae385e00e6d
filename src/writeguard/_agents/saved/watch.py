"""One *look* at a checkout: save what has changed since the last, and record whose change it is and what it undid.

Only the files are trusted to say what happened. Every hook looks under the record's lock, and a call is entered in the
record by the look before it. So the calls that the record has are all those that can have run since the last look.
"""

import stat
import time
from collections.abc import Iterable

from .blame import Cause, cause_of
from .compare import Comparer
from .git_status import Repositories
from .losses import Losses
from .objects import id_of
from .record import Content, File, FileChange, GitStatus, Record
from .scan import Scan, Step
from .stashes import follow_conflict

_PLAIN_MODE = stat.S_IFREG | 0o644
_MOST_CHANGES = 40  # A file keeps at most this many changes apart.
_MOST_PAIRS = 400  # At most this many pairs of files are compared, to find one that was both moved and changed.


def look(record: Record, named: Iterable[str] = (), ending: str | None = None) -> list[str]:
    """Bring the record up to date. Return the remarks on what can't be saved that the user hasn't had yet.

    Args:
        named: The paths that the next call names. They are saved even if git ignores them.
        ending: The id of the call whose end is being handled.
    """
    return record.not_yet_said(_Look(record, ending).perform(set(named)))


class _Look:
    def __init__(self, record: Record, ending: str | None) -> None:
        self._record, self._ending, self._now = record, ending, time.time()
        self._repositories = Repositories(record)
        self._losses = Losses(record, self._repositories, self._now)
        self._merge = self._repositories.merge_in_progress()

    def perform(self, named: set[str]) -> list[str]:
        record, scan = self._record, Scan(self._record, self._repositories, named, self._now)
        steps = scan.steps()
        moves = self._moves(steps)
        sources = set(moves.values())
        staged = (path for path, (_, new) in steps.items() if new.status is not None and new.status.has_own_index())
        converted = self._repositories.converted(staged)
        for path, step in steps.items():
            record.files[path] = self._follow(path, step, is_moved=path in sources, is_converted=path in converted)
        for target, source in moves.items():
            self._carry_over(target, steps[source].old)
        self._losses.settle()
        record.files = {path: file for path, file in record.files.items() if scan.is_worth_keeping(path, file)}
        record.looked_at, record.merge = self._now, self._merge
        return [*self._repositories.failures, *scan.remarks]

    def _follow(self, path: str, step: Step, is_moved: bool, is_converted: bool) -> File:
        old, new = step
        comparer = Comparer(self._record.objects)
        changes = old.changes
        follow_conflict(self._record, path, step)
        if new.content != old.content:
            changes = self._changes_after(path, step, is_moved, comparer)
        if new.status is None and not new.is_ignored:
            changes = []
        elif new.status and old.status and new.status.head != old.status.head:  # A part may have been committed.
            changes = comparer.missing(changes, new.content, self._repositories.copy_of(new.status.head))
        return new._replace(changes=_shortened(changes), staged=self._staged(path, step, is_converted, comparer))

    def _changes_after(self, path: str, step: Step, is_moved: bool, comparer: Comparer) -> list[FileChange]:
        old, new = step
        cause = cause_of(path, step, self._record.calls, self._ending, comparer)
        at_stake = comparer.touching(old.changes, old.content, new.content) if cause.is_quoted else old.changes
        undone = [] if is_moved else comparer.undone(at_stake, old.content, new.content)
        self._record_write(path, step, cause)
        returned = self._losses.returned(path, step, undone, comparer)
        if undone and not cause.is_quoted:
            self._losses.note(path, step, undone, cause, returned, comparer)
        changes = [] if new.content is None else old.changes
        changes = [change for change in changes if change not in undone or comparer.is_left(change, new.content)]
        if returned is not None:
            is_spelled_out = cause.is_quoted or (cause.write is not None and cause.write.content == new.content)
            if not is_spelled_out:
                self._record_arrival(path, returned.changes)
            if new.content == returned.saved:
                changes = [change for change in changes if change.at != returned.at]
            changes += (change for change in returned.changes if change not in changes)
            gained = comparer.version(new.content).words - comparer.version(old.content).words
            if new.content == returned.saved or not gained - comparer.version(returned.saved).words:
                return changes
        has_merged = self._merge not in ("", self._record.merge)
        is_by_git = has_merged and new.status is not None and _is_as_git_wrote_it(new.status)
        if is_by_git and not any(call.is_an_edit for call in cause.calls):
            return changes
        if cause.write is None and changes and cause.calls and comparer.is_only_layout(old.content, new.content):
            return [*changes[:-1], changes[-1]._replace(after=new.content)]  # A formatter has no work of its own.
        before = old.content if changes else self._start_of(step)
        return changes if before == new.content else [*changes, cause.change(before, new.content, self._now)]

    def _start_of(self, step: Step) -> Content:
        """Return what a file's only change starts from. What has just been undone or committed isn't part of it."""
        old, new = step
        if not old.changes:
            return old.content
        if old.status and new.status and new.status.head != old.status.head:
            return self._repositories.copy_of(new.status.head)
        return old.changes[0].before

    def _record_write(self, path: str, step: Step, cause: Cause) -> None:
        old, new = step
        if len(cause.authors()) != 1:
            return
        head = new.content if new.status is None else new.status.head
        is_from_a_commit = cause.write is None and old.status is not None and head != old.status.head
        changed = cause.calls[-1].changed
        earlier = changed.get(path)
        start = earlier[0] if earlier is not None and earlier[1] == old.content else old.content
        changed[path] = None if is_from_a_commit else (start, new.content)

    def _record_arrival(self, path: str, changes: list[FileChange]) -> None:
        """Note that a call which has moved these changes into a file, or brought them back, hasn't written them."""
        for call in self._record.calls:
            if path in call.changed and not all(change.is_made_by(call.author) for change in changes):
                call.changed[path] = None

    def _staged(self, path: str, step: Step, is_converted: bool, comparer: Comparer) -> FileChange | None:
        """Return the change that only git's index has, if any. That is work too, and `reset` discards it.

        The index has a converted file in a form that mustn't be restored as it is, so that is left out.
        """
        old, new = step
        if new.status is not None and new.status.has_own_index():
            head, index = self._repositories.copy_of(new.status.head), self._repositories.copy_of(new.status.staged)
            if old.staged is not None and old.staged.after == index:
                return old.staged
            if not is_converted and index not in (old.content, *(change.after for change in old.changes)):
                return Cause([c for c in self._record.calls if not c.is_an_edit]).change(head, index, self._now)
        elif old.staged is not None and (new.status is None or new.status.staged in (None, new.status.head)):
            staged = old.staged
            if comparer.undone([staged], staged.after, new.content):
                lost = Step(old._replace(content=staged.after, mode=old.mode or _PLAIN_MODE, changes=[staged]), new)
                cause = cause_of(path, lost, self._record.calls, self._ending, comparer)
                self._losses.note(path, lost, [staged], cause, None, comparer)
        return None

    # Moves

    def _moves(self, steps: dict[str, Step]) -> dict[str, str]:
        """For each file that has appeared, return the one that has gone and had its content, or most of that."""
        gone = {
            path: old.content for path, (old, new) in steps.items() if old.changes and old.content and not new.content
        }
        arrived = {path: new.content for path, (old, new) in steps.items() if new.content not in (None, old.content)}
        sources: dict[Content, list[str]] = {}
        for path, content in gone.items():
            sources.setdefault(content, []).append(path)
        moves = {path: sources[content].pop(0) for path, content in arrived.items() if sources.get(content)}
        left = [path for content, paths in sources.items() if content != id_of(b"") for path in paths]
        new_files = [
            path for path in arrived if path not in moves and steps[path].new.status and not steps[path].old.content
        ]
        comparer = Comparer(self._record.objects)
        for target in new_files if len(left) * len(new_files) <= _MOST_PAIRS else ():
            alike = (p for p in left if not comparer.undone(steps[p].old.changes, gone[p], arrived[target]))
            if source := next((p for p in alike if not comparer.is_mostly_replaced(gone[p], arrived[target])), None):
                moves[target] = source
                left.remove(source)
        return moves

    def _carry_over(self, target: str, source: File) -> None:
        """Keep the authors of a file that has moved.

        The mover has made only the file as it was before their changes.
        """
        file = self._record.files[target]
        self._record_arrival(target, source.changes)
        if len(file.changes) == 1 and (made := file.changes[0]).before is None:
            around = made._replace(after=source.changes[0].before), made._replace(before=source.content)
            changes = [change for change in (around[0], *source.changes, around[1]) if change.before != change.after]
        else:  # It has replaced another file, unless that makes it the same as what is committed.
            changes = file.changes and [*file.changes, *source.changes]
        self._record.files[target] = file._replace(changes=changes)


def _is_as_git_wrote_it(status: GitStatus) -> bool:
    return status.letters == "UU" or status.letters[1] == "."


def _shortened(changes: list[FileChange]) -> list[FileChange]:
    """Join two neighbours once there are too many. Those are one author's if possible, and else the oldest."""
    if len(changes) <= _MOST_CHANGES:
        return changes
    pairs = range(len(changes) - 1)
    first = next((number for number in pairs if changes[number][:2] == changes[number + 1][:2]), 0)
    earlier, later = changes[first : first + 2]
    joined = (later if earlier.basis == "guess" else earlier)._replace(before=earlier.before, after=later.after)
    return _shortened([*changes[:first], joined, *changes[first + 2 :]])
