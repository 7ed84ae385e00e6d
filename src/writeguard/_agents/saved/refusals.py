"""Judging a call by the record, before it runs: would it discard someone else's uncommitted work?"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..._git import git_and_status
from ..._platform.files import changed_at
from ..._values.paths import ancestors
from ..._values.text import duration, listing
from ..activity import Author, Seen, is_working
from ..effects import Write
from .compare import Comparer
from .git_status import Repositories
from .notices import command_for
from .objects import id_of
from .record import Content, FileChange, Record

if TYPE_CHECKING:
    from ..shell.git_commands import Touched

_MOST_LINES_SHOWN, _MOST_BYTES_SHOWN = 150, 8000  # The diffs in one refusal have at most this many lines and bytes.


class Judge:
    """Judges one call in one checkout. Each `reasons` method yields the lines of a refusal, or nothing."""

    def __init__(self, record: Record, author: Author, seen_files: dict[str, Seen], folder: str, now: float) -> None:
        self._record, self._author, self._seen_files, self._folder, self._now = record, author, seen_files, folder, now
        self._lines_left, self._bytes_left = _MOST_LINES_SHOWN, _MOST_BYTES_SHOWN
        self.shown: dict[str, Content] = {}  # The refusal has shown in full how these files came to this content.

    def reasons_against_writes(self, writes: dict[str, Write], is_an_edit: bool) -> Iterator[str]:
        discarded: dict[str, list[FileChange]] = {}
        for path, write in writes.items():
            if write.action == "overwrite":
                yield from self._unseen(path, write)
                if not is_an_edit:
                    discarded[path] = self._overwritten(path, write)
        for path in self._record.files:
            for upper in (path, *ancestors(path)) if writes else ():
                if (removal := writes.get(upper)) is not None and removal.action == "remove":
                    is_by_name = upper == path and not removal.is_by_pattern
                    discarded[path] = [c for c in self._protected(path) if c.authors or not is_by_name]
        yield from self._discarding(discarded)

    def reasons_against_git(self, touched: list["Touched"]) -> Iterator[str]:
        for action, names in touched:
            paths = [path for name in names if (path := self._record.checkout.path_of(os.path.normpath(name)))]
            if action == "discards ignored":
                yield from self._removing_ignored([path for path in paths if not self._is_as_disowned(path)])
            elif action == "discards":
                yield from self._discarding({path: self._protected(path) for path in self._within(paths)})
            elif action in ("stashes", "commits"):
                yield from self._taking(action, self._within(paths))

    def others_at_work(self, path: str) -> list[Author]:
        authors = {change.authors[0] for change in self._protected(path) if change.authors}
        return sorted(author for author in authors if is_working(author, self._author))

    # Commands that plainly discard work

    def _within(self, paths: list[str]) -> list[str]:
        """Return the uncommitted files at or under these paths. Git lists a nested repository as one folder."""
        uppers = set(paths)
        return [path for path in self._record.files if path in uppers or not uppers.isdisjoint(ancestors(path))]

    def _protected(self, path: str) -> list[FileChange]:
        """Return the changes to protect: the user's and others' named ones, unless they were disowned."""
        if (file := self._record.files.get(path)) is None:
            return []
        disowned_at = self._record.disowned.get(path, (0, None))[0]
        changes = [change for change in (*file.changes, file.staged) if change is not None and change.at > disowned_at]
        return [change for change in changes if change.basis != "guess" and not change.is_own_to(self._author)]

    def _overwritten(self, path: str, write: Write) -> list[FileChange]:
        if not (protected := self._protected(path)) or self._is_only_redirected(path, write):
            return []
        if write.content is None:  # A redirection empties the file first, but a moved file may be made from it.
            return protected if write.is_a_redirection else []
        comparer, file = Comparer(self._record.objects), self._record.files[path]
        new = comparer.version(id_of(write.content), write.content)
        return [change for change in comparer.undone(file.changes, file.content, new.id) if change in protected]

    def _is_only_redirected(self, path: str, write: Write) -> bool:
        changes = file.changes if (file := self._record.files.get(path)) else []
        return write.content is None and bool(changes) and all(change.basis == "redirection" for change in changes)

    def _discarding(self, changes: dict[str, list[FileChange]]) -> Iterator[str]:
        if paths := sorted(path for path in changes if changes[path]):
            whose = [f"{path} (by {', '.join(dict.fromkeys(map(FileChange.who, changes[path])))})" for path in paths]
            yield f"This would discard uncommitted work that isn't yours: {listing(whose)}. {self._way_out(paths)}"

    def _removing_ignored(self, paths: list[str]) -> Iterator[str]:
        if paths:
            yield f"This would remove ignored files for good: {listing(paths)}. {self._way_out(paths)}"

    def _is_as_disowned(self, path: str) -> bool:
        """Return whether an ignored file or folder was disowned, and hasn't been changed or made anew since."""
        if (mark := self._record.disowned.get(path)) is None:
            return False
        try:
            return changed_at(os.lstat(self._record.checkout.name_of(path))) <= mark[0]
        except FileNotFoundError:
            return True

    def _way_out(self, paths: list[str]) -> str:
        command = command_for("disown", self._record.checkout, paths, self._folder)
        return f"Name only your own files. If the user did ask for this, first run this in a call of its own: {command}"

    def _taking(self, action: str, paths: list[str]) -> Iterator[str]:
        files = self._record.files
        if action == "commits":
            paths = [path for path in paths if not any(c.is_own_to(self._author) for c in files[path].changes)]
        if others := {path: authors for path in sorted(paths) if (authors := self.others_at_work(path))}:
            whose = listing([f"{path} (by {', '.join(a.name for a in authors)})" for path, authors in others.items()])
            verb = "commit" if action == "commits" else "stash"
            yield f"This would {verb} work that is still in progress: {whose}. Name only your own files, or wait."

    # Whole files that would drop a change

    def _unseen(self, path: str, write: Write) -> Iterator[str]:
        record, name = self._record, self._record.checkout.name_of(path)
        file, note = record.files.get(path), self._seen_files.get(name)
        changes, current = ([], None) if file is None else (file.changes, file.content)
        if (file is None and os.path.lexists(name)) or self._is_only_redirected(path, write):
            return
        # What a subagent wrote counts too, since its parent hasn't seen that.
        own = [change for change in changes if change.is_made_by(self._author)]
        if note is None and len(own) == len(changes):
            return
        seen, since = max(filter(None, (note, self._disowned(path))), key=lambda mark: mark[1], default=(None, 0.0))
        if not since:
            seen = changes[0].before
        if seen is not None and file is not None and not file.is_ignored:  # It may have read a committed version.
            Repositories(record).copy({seen: path})
        comparer = Comparer(record.objects)
        new = None if write.content is None else comparer.version(id_of(write.content), write.content)
        if not comparer.drops(seen, current, new, [change for change in own if change.at > since]):
            return
        theirs = [change for change in changes if change.at > since and change not in own]
        by = f", by {', '.join(dict.fromkeys(map(FileChange.who, theirs)))}" if theirs else ""
        if note is not None or not theirs:
            problem = f"{path} has been {'deleted' if current is None else 'changed'} since you read it{by}."
        else:
            ago = duration(self._now - theirs[-1].at)
            problem = f"{path} has an uncommitted change{by}, first seen {ago} ago, and you haven't read it."
        diff = [] if file is not None and file.is_ignored else self._diff(name, seen, current, comparer)
        advice = (
            "Keep the change below, or read it again." if diff else "Read it again, all of it, or edit only a part."
        )
        yield f"{problem} Writing all of it would undo that. {advice}"
        yield from diff

    def _disowned(self, path: str) -> Seen | None:
        return None if (mark := self._record.disowned.get(path)) is None else (mark[1], mark[0])

    def _diff(self, name: str, seen: Content, current: Content, comparer: Comparer) -> list[str]:
        if current is None:
            self.shown[name] = None
            return []
        versions = {"seen": comparer.version(seen), "now": comparer.version(current)}
        if not all(version.is_text for version in versions.values()):
            return []
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            for label, version in versions.items():
                with open(os.path.join(folder, label), "wb") as file:
                    file.write(version.data)
            plainly = "--no-index", "--no-color", "--no-ext-diff", "--no-textconv", "--ignore-cr-at-eol", "-U2"
            output = git_and_status(folder, "diff", *plainly, *versions)[1]
        hunks = output[output.index(b"\n@@") + 1 :] if b"\n@@" in output else b""
        lines = hunks.decode(errors="replace").replace("\r\n", "\n").split("\n")[:-1]
        room = hunks[: max(0, self._bytes_left)].count(b"\n")
        shown = lines[: max(0, min(room, self._lines_left))]
        self._lines_left, self._bytes_left = self._lines_left - len(shown), self._bytes_left - len(hunks)
        if lines and shown == lines:
            self.shown[name] = current
            return lines
        return (
            [*shown, f"That is cut short by {len(lines) - len(shown):,} lines. Read all of the file."] if shown else []
        )
