"""Deciding whether work that has left a file is lost, or is in a commit or a stash."""

from collections import Counter, defaultdict
from functools import cached_property

from ..activity import USER
from .blame import Cause, is_worth_telling, is_worth_telling_if_ignored
from .compare import Comparer
from .git_status import Repositories, Versions
from .record import Content, FileChange, Loss, Record, Stash
from .scan import NO_FILE, Step, content_on_disk
from .stashes import follow_stashes, unseen_work

_MOST_MINOR = 5  # For each file, this many losses are kept in which an author only took back its own change.


class Losses:
    """Collects what seems to have been undone during one look. `settle` then enters what really was.

    Work that went into a commit or a stash isn't lost, and work may come back.
    """

    def __init__(self, record: Record, repositories: Repositories, now: float) -> None:
        self._record, self._repositories, self._now = record, repositories, now
        self._new: list[Loss] = []

    def note(
        self, path: str, step: Step, undone: list[FileChange], cause: Cause, returned: Loss | None, comparer: Comparer
    ) -> None:
        old, new = step
        notable = [change for change in undone if is_worth_telling(change, cause, old.content, new.content, comparer)]
        if old.is_ignored:
            notable = [change for change in notable if is_worth_telling_if_ignored(change, cause, new.content)]
        at = self._now
        if returned is not None and all(change.at == returned.at for change in undone):
            if old.content is None:
                return
            # This had only taken the place of the work that is now back, so it is listed as the earlier loss.
            notable, at = [], returned.at - 0.001
        culprits = cause.authors()
        authors = [author for change in notable for author in change.authors if author != USER]
        others = [author for author in authors if len(culprits) != 1 or author.is_other_to(culprits[0])]
        untold = list({author[:2]: author for author in [*others, *(culprits if notable else ())]}.values())
        event = str(cause.calls[0].began if len(cause.calls) == 1 else at)
        loss = Loss(path, at, event, culprits, undone, old.content, old.mode, new.content, bool(notable), untold, 0)
        self._new.append(loss)

    def returned(self, path: str, step: Step, undone: list[FileChange], comparer: Comparer) -> Loss | None:
        """Find work that was stashed or undone, and that the file now has again."""
        for losses, number in self._by_path.get(path, ()):
            loss = losses[number]
            is_minor = losses is not self._record.stashed and not loss.is_notable
            if is_minor and any(change.at != loss.at for change in undone):
                continue  # A command that empties a file for the second time doesn't bring any work back.
            has_it = not comparer.missing(loss.changes, loss.saved, step.new.content)
            if has_it and comparer.missing(loss.changes, loss.saved, step.old.content):
                losses[number] = loss._replace(back_at=self._now, untold=[])
                return loss
        return None

    @cached_property
    def _by_path(self) -> dict[str, list[tuple[list[Loss], int]]]:
        """For each file, where its stashed and undone work is in the record's lists, newest first."""
        places = defaultdict(list)
        for losses in (self._record.stashed, self._record.losses):
            for number, loss in reversed(list(enumerate(losses))):
                if not loss.back_at:
                    places[loss.path].append((losses, number))
        return places

    def settle(self) -> None:
        record, repositories = self._record, self._repositories
        lost, stashed = self._lost_and_stashed(since=record.looked_at)
        record.stashed = [loss for loss in record.stashed if not loss.back_at] + stashed
        stashes = [stash for listed in repositories.stashes(_paths(record.stashed)).values() for stash in listed]
        cause = Cause([call for call in record.calls if not call.is_an_edit])
        if stashes != record.stashes and repositories.has_git:
            lost += self._lost_with_their_stash(cause)
            record.stashes = stashes
        dropped = follow_stashes(record, repositories, cause, self._now)
        for stash in dropped if cause.calls else ():  # If no call was running, the user has dropped them.
            lost += self._lost_unseen(stash, cause)
        if lost:
            self._enter(lost)

    def _lost_with_their_stash(self, cause: Cause) -> list[Loss]:
        record, repositories = self._record, self._repositories
        dropped, record.stashed = self._split(record.stashed, repositories.stashed(_paths(record.stashed)))
        dropped, _ = self._split(dropped, repositories.committed(_paths(dropped), record.looked_at))
        self._new = []
        for loss in dropped:
            self._note_dropped(loss.path, loss.saved, loss.mode, loss.changes, cause)
        return self._new

    def _lost_unseen(self, stash: Stash, cause: Cause) -> list[Loss]:
        self._new = []
        for path, mode, change in unseen_work(self._record, self._repositories, stash):
            self._note_dropped(path, change.after, mode, [change], cause)
        lost, _ = self._lost_and_stashed(since=stash.made.at)
        return lost

    def _lost_and_stashed(self, since: float) -> tuple[list[Loss], list[Loss]]:
        """Split what has been noted in two. Work that has been committed since this time is in neither part."""
        lost, _ = self._split(self._new, self._repositories.committed(_paths(self._new), since))
        return self._split(lost, self._repositories.stashed(_paths(lost)))

    def _note_dropped(self, path: str, saved: Content, mode: int, changes: list[FileChange], cause: Cause) -> None:
        record, comparer = self._record, Comparer(self._record.objects)
        content = content_on_disk(record, record.checkout.name_of(path))
        if comparer.missing(changes, saved, content):
            step = Step(NO_FILE._replace(content=saved, mode=mode), NO_FILE._replace(content=content))
            self.note(path, step, changes, cause, None, comparer)

    def _split(self, losses: list[Loss], versions: Versions) -> tuple[list[Loss], list[Loss]]:
        """Return the losses that none of these versions has, and those that one has."""
        repositories = self._repositories
        anywhere = {id for ids in versions.values() for id in ids if id is not None}  # It may have been renamed too.
        converted = repositories.converted(_paths(losses) if anywhere else ())
        for loss in losses:
            if loss.saved and loss.path in converted and repositories.id_if_added(loss.path, loss.saved) in anywhere:
                anywhere.add(loss.saved)
        unsure = [loss for loss in losses if loss.saved not in anywhere]
        repositories.copy({id: loss.path for loss in unsure for id in versions.get(loss.path, ()) if id})
        lost, kept = [], [loss for loss in losses if loss.saved in anywhere]
        for loss in unsure:
            comparer, changes = Comparer(self._record.objects), loss.changes
            for id in versions.get(loss.path, ()):
                changes = comparer.missing(changes, loss.saved, repositories.copy_of(id))
            if changes:
                lost.append(loss._replace(changes=changes))
            else:
                kept.append(loss)
        return lost, kept

    def _enter(self, new: list[Loss]) -> None:
        record, minor = self._record, Counter[str]()
        repeated = {(loss.path, loss.saved, loss.left) for loss in new}
        losses = [loss for loss in record.losses if (loss.path, loss.saved, loss.left) not in repeated] + new
        kept = []
        for loss in sorted(losses, key=lambda loss: loss.at)[::-1]:
            minor[loss.path] += not loss.is_notable
            if loss.is_notable or minor[loss.path] <= _MOST_MINOR:
                kept.append(loss)
        record.losses[:] = reversed(kept)
        for loss in new:  # If that work comes back, it is protected again.
            record.disowned.pop(loss.path, None)


def _paths(losses: list[Loss]) -> list[str]:
    return [loss.path for loss in losses]
