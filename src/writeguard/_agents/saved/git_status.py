"""What git says about a checkout's files, with those of its submodules and nested repositories."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ..._git import common_folder, folders_up, git, git_and_status, git_or_none, own_folder
from .record import Content, GitStatus, Record

# Git isn't left to look into submodules by itself, since it would then run the filters that their settings name.
_STATUS = "status", "--porcelain=v2", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"
_LOG = (
    *("log", "--raw", "-z", "--format=", "--no-abbrev", "--no-renames", "--root", "-m", "--first-parent"),
    *("--ignore-missing", "--no-show-signature", "--no-follow"),
)
_MERGE_FILES = (
    "MERGE_HEAD",
    "REBASE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "rebase-merge",
    "rebase-apply",
)
_AUTOSTASH_FILES = "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"
_SUBMODULE_MODE = 0o160000
_MOST_COMMITS = 100
_MOST_PATHSPECS = 50  # To learn about more files than this, it lists the whole index.

UNTRACKED = GitStatus("??", None, None)

Versions = dict[str, list[str | None]]  # By path, these are the ids that some commits gave a file.


class IndexEntry(NamedTuple):
    id: str
    is_unchecked: bool  # With `--assume-unchanged` or `--skip-worktree`, git reports no change to the file.


class CommittedFile(NamedTuple):
    """A file that a commit has changed. The ids are git's own."""

    before: str | None
    after: str | None
    mode: int


class Repositories:
    """Asks git during one look, so it may remember its answers. Paths start at the checkout's root."""

    def __init__(self, record: Record) -> None:
        self._record, self._checkout, self._objects = record, record.checkout, record.objects
        self._copies: dict[str | None, str] = {}
        self.has_git = own_folder(record.checkout.root) is not None
        self.failures: list[str] = []  # These say what can't be watched.
        self._found: list[str] = []  # These are the repositories inside the one that was last asked.
        self._top_of = cache(self._find_top)

    def uncommitted(self) -> dict[str, GitStatus]:
        """Return the status of each modified, staged or untracked file."""
        if not self.has_git:
            return {}
        status, output = git_and_status(self._checkout.root, *_STATUS)
        if status is None:
            self.has_git = False
            self.failures.append("git isn't on the PATH, so only the files that calls name are saved.")
            return {}
        # If it has failed, asking again raises its error.
        statuses = dict(self._statuses("", git(self._checkout.root, *_STATUS) if status else output))
        todo, self._record.inner = [*self._found, *self._record.inner], []
        while todo:
            if (prefix := todo.pop()) not in self._record.inner:
                self._found = []
                statuses.update(self._inner(prefix))
                todo += self._found
        self._record.inner.sort()
        return statuses

    def _statuses(self, prefix: str, output: bytes) -> Iterator[tuple[str, GitStatus]]:
        tracked: set[str] = set()
        with suppress(OSError), open(self._checkout.name_of(f"{prefix}.gitmodules"), "rb") as file:
            paths = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)/?"?\s*$', os.fsdecode(file.read()))
            self._found += (f"{prefix}{path}/" for path in paths)
        for line in os.fsdecode(output).split("\0"):
            if line.startswith(("1 ", "u ")):
                _, letters, submodule, *fields, path = line.split(" ", 8 if line[0] == "1" else 10)
                if submodule[0] != "S":
                    tracked.add(path)
                    ids = (_id(fields[3]), _id(fields[4])) if line[0] == "1" else (_id(fields[5]), None)
                    yield prefix + path, GitStatus(letters if line[0] == "1" else "UU", *ids)
                else:
                    self._found.append(f"{prefix}{path}/")
            elif line.startswith("? ") and line.endswith("/"):
                self._found.append(prefix + line[2:])
            elif line.startswith("? ") and line[2:] not in tracked:
                yield prefix + line[2:], UNTRACKED

    def _inner(self, prefix: str) -> Iterator[tuple[str, GitStatus]]:
        top = self._checkout.name_of(prefix[:-1])
        is_inside = os.path.realpath(top) == top and self._checkout.path_of(top) not in (None, ".")
        if not is_inside or common_folder(top) in (None, common_folder(self._checkout.root)):
            return  # A linked work tree has a record of its own.
        self._record.inner.append(prefix)
        if (output := git_or_none(top, *_STATUS)) is None:
            self.failures.append(f"git fails in {prefix}, so the files there aren't saved.")
            return
        self._record.mark_as_inner(top)
        yield from self._statuses(prefix, output)

    def ignored(self, paths: Iterable[str]) -> set[str]:
        if not self.has_git:
            return set(paths)
        return {path for path, _ in self._check(paths, "check-ignore", width=1, fine=(0, 1, 128))}

    def indexed(self, paths: Iterable[str]) -> dict[str, IndexEntry]:
        """Return the index's entries for those of these files that are tracked."""
        entries = {}
        for prefix, inside in self._by_repository(paths).items():
            named = [f":(literal){path.removeprefix(prefix)}" for path in inside if len(inside) <= _MOST_PATHSPECS]
            output = git_or_none(self._checkout.name_of(prefix), "ls-files", "-z", "--stage", "-v", "--", *named)
            for line in os.fsdecode(output or b"").split("\0")[:-1]:
                fields, path = line.split("\t", 1)
                if prefix + path in inside:
                    tag, _, id, _ = fields.split()
                    entries[prefix + path] = IndexEntry(id, tag == "S" or tag.islower())
        return entries

    def converted(self, paths: Iterable[str]) -> set[str]:
        """Return the files that git stores in another form, as it does under LFS or git-crypt.

        Git's versions of those can only be compared by their ids. Converting one back could start a download.
        """
        rows = self._check(paths, "check-attr", "filter", "working-tree-encoding", width=3, fine=(0, 128))
        return {path for path, (_, value) in rows if value not in ("unspecified", "unset")}

    def _check(
        self, paths: Iterable[str], command: str, *arguments: str, width: int, fine: tuple[int, ...]
    ) -> Iterator[tuple[str, list[str]]]:
        """Give these paths to one of git's `check-` commands, and yield each row's path and its other fields.

        A row of that command's output has `width` fields.
        """
        for prefix, inside in self._by_repository(paths).items():
            # With `./` in front, a name that starts with a colon isn't taken for a pathspec's magic.
            given = os.fsencode("".join(f"./{path.removeprefix(prefix)}\0" for path in inside))
            output = git(self._checkout.name_of(prefix), command, "--stdin", "-z", *arguments, given=given, fine=fine)
            fields = os.fsdecode(output).split("\0")[:-1]
            for start in range(0, len(fields) - width + 1, width):
                yield prefix + fields[start].removeprefix("./"), fields[start + 1 : start + width]

    def id_if_added(self, path: str, content: str) -> str:
        """Return the id that `git add` would give a converted file that had this saved content."""
        [prefix] = self._by_repository([path])
        hashing = "hash-object", "--stdin", f"--path=./{path.removeprefix(prefix)}"
        output = git(self._checkout.name_of(prefix), *hashing, given=self._objects.read(content), fine=(0, 128))
        return output.decode().strip()

    def copy(self, wanted: dict[str, str]) -> None:
        """Copy these blobs of git's, so that saved work doesn't depend on a commit, which may be rewritten.

        `wanted` has a path for each id, to say which repository has it.
        """
        self._copies.update((id, id) for id in wanted if self._objects.has(id))
        missing = {id: path for id, path in wanted.items() if id not in self._copies}
        self._copies.update((id, self._objects.save(content)) for id, content in self._blobs(missing))

    def copy_of(self, id: str | None) -> Content:
        """Copy one of git's blobs, and return the copy's id.

        In a repository that uses SHA-256, that isn't the blob's.
        """
        return self._copies.get(id)

    def _blobs(self, wanted: dict[str, str]) -> Iterator[tuple[str, bytes]]:
        for prefix, paths in self._by_repository(wanted.values()).items():
            ids = [id for id, path in wanted.items() if path in paths]
            given = "".join(f"{id}\n" for id in ids).encode()
            output, position = git(self._checkout.name_of(prefix), "cat-file", "--batch", given=given), 0
            for id in ids:
                start = output.index(b"\n", position) + 1
                header, position = output[position:start].split(), start
                if len(header) == 3:
                    position += int(header[2]) + 1
                    yield id, output[start : position - 1]

    def committed(self, paths: Iterable[str], since: float) -> Versions:
        """Return the versions in the commits that were made after this time, in the repositories of these paths."""
        recent = f"--since=@{max(since - 2, 1e9):.0f} +0000", f"-n{_MOST_COMMITS}", "--branches", "--tags", "HEAD"
        return self._versions(dict.fromkeys(self._by_repository(paths), recent))

    def stashed(self, paths: Iterable[str]) -> Versions:
        """Return the versions in the stashes.

        A stash's second parent has the index, and its third the untracked files.
        """
        revisions = {
            prefix: ("--no-walk", *(stash + parent for stash in stashes for parent in ("", "^2", "^3")))
            for prefix, stashes in self.stashes(paths).items()
            if stashes
        }
        return self._versions(revisions)

    def stashes(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Return each repository's stashes, with the one that a stopped merge or rebase keeps apart from the list."""
        found: dict[str, list[str]] = {}
        for prefix in self._by_repository(paths):
            top, listed = self._checkout.name_of(prefix), self.listed_stashes(prefix) or []
            for name in _AUTOSTASH_FILES:
                with suppress(OSError), open(os.path.join(own_folder(top) or top, name), "rb") as file:
                    listed[:0] = (id.decode() for id in file.read().split() if id.isalnum())
            found[prefix] = listed[:_MOST_COMMITS]
        return found

    def listed_stashes(self, prefix: str) -> list[str] | None:
        """Return one repository's stashes, newest first, or `None` if git fails."""
        output = git_or_none(self._checkout.name_of(prefix), "stash", "list", "--no-show-signature", "--format=%H")
        return None if output is None else output.decode().split()

    def files_in_stash(self, prefix: str, id: str) -> dict[str, CommittedFile]:
        """Return each file as it was in the work tree, or else in the index. There are none once git has pruned it."""
        files = self._files_in(prefix, "--no-walk=unsorted", f"{id}^2", id, f"{id}^3")
        return {path: file for path, file in files if file.mode != _SUBMODULE_MODE}

    def sizes(self, prefix: str, blobs: dict[str, str]) -> dict[str, int]:
        """Return the sizes of these blobs of one repository, by path."""
        given = "".join(f"{id}\n" for id in blobs.values()).encode()
        sizes = git(self._checkout.name_of(prefix), "cat-file", "--batch-check=%(objectsize)", given=given).splitlines()
        return {path: int(size) for path, size in zip(blobs, sizes, strict=True) if size.isdigit()}

    def merge_in_progress(self) -> str:
        """Return a text that changes with each step of a merge or rebase, and is empty if there is none."""
        times = []
        for name in _MERGE_FILES if (folder := own_folder(self._checkout.root)) is not None else ():
            with suppress(OSError):
                times.append(f"{name} {os.stat(os.path.join(folder or '', name)).st_mtime_ns}")
        return " ".join(times)

    def _versions(self, revisions: dict[str, tuple[str, ...]]) -> Versions:
        versions: Versions = defaultdict(list)
        for prefix, arguments in revisions.items():
            for path, file in self._files_in(prefix, *arguments):
                versions[path].append(file.after)
        return versions

    def _files_in(self, prefix: str, *revisions: str) -> Iterator[tuple[str, CommittedFile]]:
        output = git_or_none(self._checkout.name_of(prefix), *_LOG, *revisions, "--") or b""
        fields = os.fsdecode(output).split("\0")
        for change, path in zip(fields[::2], fields[1::2], strict=False):
            _, mode, before, after, _ = change.split()
            yield prefix + path, CommittedFile(_id(before), _id(after), int(mode, 8))

    def _by_repository(self, paths: Iterable[str]) -> dict[str, set[str]]:
        """Group paths by repository. Without git, there are no groups.

        A key is the path of a repository's top with a slash after it, or is empty for the root.
        """
        groups: dict[str, set[str]] = defaultdict(set)
        for path in paths if self.has_git else ():
            groups[self._top_of(path.rpartition("/")[0])].add(path)
        return groups

    def _find_top(self, folder: str) -> str:
        tops = (top for top in folders_up(folder) if top and own_folder(self._checkout.name_of(top)) is not None)
        return next((f"{top}/" for top in tops), "")


def _id(field: str) -> str | None:
    return field if field.strip("0") else None
