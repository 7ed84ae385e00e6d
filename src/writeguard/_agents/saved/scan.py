"""Finding the files that have changed since the last look, and saving them."""

import os
import stat
from typing import NamedTuple

from ..._platform.files import changed_at
from . import limits
from .checkouts import is_restorable
from .git_status import UNTRACKED, IndexEntry, Repositories
from .record import Content, File, FileChange, GitStatus, Record

DRAFT = ".writeguard-draft-"  # `restore` writes a file under such a name first. One that a kill has left is no work.
NO_FILE = File(None, 0, "", None, False, [], None)


class Step(NamedTuple):
    """One file, as it was at the last look and as it is now. `new` doesn't list its changes yet."""

    old: File
    new: File


def fingerprint_of(status: os.stat_result | None) -> str:
    if status is None:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {status.st_mode}"


def status_of(name: str) -> os.stat_result | None:
    """Return the result of `lstat`, or `None` unless the name is that of a file or a symlink."""
    try:
        status = os.lstat(name)
    except PermissionError:
        raise
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None


def content_on_disk(record: Record, name: str) -> Content:
    """Save a file as it is now, and return its content."""
    return None if (status := status_of(name)) is None else record.objects.save_file(name, status)


class Scan:
    def __init__(self, record: Record, repositories: Repositories, named: set[str], now: float) -> None:
        self._record, self._repositories, self._now = record, repositories, now
        self._in_calls = {path for call in record.calls for path in (*call.writes, *call.mentions)}
        self._watched = named | self._in_calls
        self.remarks: list[str] = []  # These say what can't be saved.

    def steps(self) -> dict[str, Step]:
        found = self._changed_files(self._repositories.uncommitted())
        # A running call may have written one of these after git had looked at it. It would pass for committed.
        if just_written := [path for path, file in found.items() if file.status is None and file.fingerprint is None]:
            statuses = self._repositories.uncommitted()
            found |= {path: found[path]._replace(status=statuses.get(path)) for path in just_written}
        return self._steps(found)

    def is_worth_keeping(self, path: str, file: File) -> bool:
        is_wanted = path in self._watched or (file.is_ignored and _has_agents_work(file))
        return file.status is not None or (file.content is not None and is_wanted)

    def _changed_files(self, statuses: dict[str, GitStatus]) -> dict[str, File]:
        record, found = self._record, {}
        if not self._repositories.has_git:
            statuses = {path: file.status for path, file in record.files.items() if file.status is not None}
        for path, on_disk in self._on_disk(statuses).items():
            old, status, fingerprint = record.files.get(path, NO_FILE), statuses.get(path), fingerprint_of(on_disk)
            if (fingerprint, status) == (old.fingerprint, old.status):
                continue
            if on_disk is None:
                found[path] = NO_FILE._replace(status=status)
            elif (content := self._saved(path, on_disk)) is not None:
                sure_fingerprint = fingerprint if self._has_settled(on_disk) else None
                found[path] = File(content, on_disk.st_mode, sure_fingerprint, status, False, [], None)
        return found

    def _saved(self, path: str, on_disk: os.stat_result) -> str | None:
        """Save a file, or return `None` if it can't be read. If it has just gone, the next look will see why."""
        name = self._record.checkout.name_of(path)
        try:
            return self._record.objects.save_file(name, on_disk)
        except OSError as error:
            if error.filename != name:  # The fault is with the store.
                raise
            if isinstance(error, PermissionError):
                self.remarks.append(f"{path} can't be read, so it isn't saved.")
            return None

    def _has_settled(self, status: os.stat_result) -> bool:
        """Return whether its fingerprint can be trusted.

        A second write within one tick of the disk's clock leaves the same.
        """
        tick = 0.02 if status.st_mtime_ns % 1_000_000_000 else 2.0
        return changed_at(status) < self._now - tick

    def _on_disk(self, statuses: dict[str, GitStatus]) -> dict[str, os.stat_result | None]:
        """Return the files to look at.

        Untracked ones past the limits are left out, unless an agent is at work on them.
        """
        record, found = self._record, {}
        wanted = self._watched | {path for path, file in record.files.items() if _has_agents_work(file)}
        skipped, folders = set(record.skipped), tuple(name for name in record.skipped if name.endswith("/"))
        for path in {**statuses, **record.files, **dict.fromkeys(self._watched)}:
            is_skipped = statuses.get(path) is UNTRACKED and (path in skipped or path.startswith(folders))
            if (is_skipped and path not in wanted) or DRAFT in path or not is_restorable(path):
                record.files.pop(path, None)
                continue
            try:
                if (status := status_of(name := record.checkout.name_of(path))) is not None or not _is_masked(name):
                    found[path] = status
            except PermissionError:
                self.remarks.append(f"{path} can't be read, so it isn't saved.")
        sizes = {path: status.st_size for path, status in found.items() if status is not None}
        untracked = {path: size for path, size in sizes.items() if statuses.get(path) is UNTRACKED}
        if more := limits.too_large({path: size for path, size in untracked.items() if path not in wanted}):
            record.skipped += more
            names = ", ".join(more[:5]) + (f" and {len(more) - 5:,} more" if more[5:] else "")
            self.remarks.append(f"These are untracked and too large to be saved: {names}. Commit or ignore them.")
            return self._on_disk(statuses)
        for path in self._too_large_though_named(sizes, statuses):
            del found[path]
            record.files.pop(path, None)
        return found

    def _too_large_though_named(self, sizes: dict[str, int], statuses: dict[str, GitStatus]) -> list[str]:
        """Return the large files to leave out.

        A tracked one is saved only once it has changed, since git has it till then.
        """
        large = [path for path, size in sizes.items() if size > limits.LARGEST_UNTRACKED]
        known = {path: statuses.get(path) or self._record.files.get(path, NO_FILE).status for path in large}
        left_out = [path for path, status in known.items() if status in (None, UNTRACKED)]
        unsaved = self._repositories.ignored(left_out) | (statuses.keys() & left_out)
        self.remarks += (f"{path} is untracked and too large to be saved." for path in sorted(unsaved))
        return left_out

    def _steps(self, found: dict[str, File]) -> dict[str, Step]:
        files = self._record.files
        unlisted = {path: new.content for path, new in found.items() if new.status is None and new.content}
        index = self._repositories.indexed(unlisted)
        ignored = self._repositories.ignored(unlisted.keys() - index.keys())
        ignored |= {path for path, entry in index.items() if entry.is_unchecked and entry.id != unlisted[path]}
        self._learn_committed_forms({path: entry for path, entry in index.items() if path not in ignored}, unlisted)
        statuses = {path: new.status for path, new in found.items() if new.status is not None}
        self._repositories.copy({s.head: path for path, s in statuses.items() if s.head})
        self._repositories.copy({s.staged: path for path, s in statuses.items() if s.staged and s.has_own_index()})
        steps = {}
        for path, new in found.items():
            new = new._replace(is_ignored=path in ignored)
            if (old := files.get(path)) is not None:
                steps[path] = Step(old, new)
            elif new.status is not None:
                committed = NO_FILE._replace(content=self._repositories.copy_of(new.status.head), mode=new.mode)
                steps[path] = Step(committed, new)
            elif path in self._in_calls:  # It was missing when that call began.
                steps[path] = Step(NO_FILE, new)
            else:  # It is named for the first time. Nobody knows where an ignored file came from.
                changes = [FileChange([], "guess", None, new.content, self._now)] if new.is_ignored else []
                steps[path] = Step(new._replace(changes=changes), new)
        return steps

    def _learn_committed_forms(self, index: dict[str, IndexEntry], contents: dict[str, str]) -> None:
        """If a converted file is back as it was committed, make its changes start from that.

        Until then, only git's own form of that version was known, and beside that a revert looks like any small change.
        """
        files, reverted = self._record.files, []
        for path, entry in index.items():
            old = files.get(path, NO_FILE)
            is_back = old.status is not None and old.status.head == entry.id
            if is_back and old.changes and old.changes[0].before != contents[path]:
                reverted.append(path)
        for path in self._repositories.converted(reverted):
            first, *later = files[path].changes
            files[path] = files[path]._replace(changes=[first._replace(before=contents[path]), *later])


def _is_masked(name: str) -> bool:
    """Return whether a sandbox has hidden the file by mounting `/dev/null` over it. Outside, it is still there."""
    return os.path.exists(name) and stat.S_ISCHR(os.stat(name).st_mode)


def _has_agents_work(file: File) -> bool:
    return any(change.authors and change.basis != "guess" for change in file.changes)
