"""Stashed work that no look has seen in the files, as when the user edits and stashes between two of an agent's calls.

Only a stash's id is noted. Its files are read once it has been dropped, since git keeps them until it next prunes. So
old stashes cost little while they are left alone.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from ..._git import common_folder, has_other_work_trees, work_trees
from . import limits
from .blame import Cause
from .checkouts import is_restorable
from .compare import Comparer
from .git_status import CommittedFile, Repositories
from .record import Content, FileChange, Record, Stash, checkouts_beside
from .scan import NO_FILE, Step, content_on_disk, fingerprint_of, status_of

_LISTS = "logs/refs/stash", "reftable/tables.list"  # Git lists the stashes in one of these, as it stores its refs.


def follow_stashes(record: Record, repositories: Repositories, cause: Cause, now: float) -> list[Stash]:
    """Bring the record's list of stashes up to date, and return those that have gone, oldest first."""
    prefixes = ["", *record.inner] if repositories.has_git else []
    folders = (common_folder(record.checkout.name_of(prefix)) for prefix in prefixes)
    lists = (os.path.join(folder, name) for folder in folders if folder for name in _LISTS)
    fingerprint = "".join(fingerprint_of(status_of(name)) for name in lists)
    if fingerprint == record.stash_fingerprint:
        return []
    listed = {prefix: ids for prefix in prefixes if (ids := repositories.listed_stashes(prefix)) is not None}
    if len(listed) == len(prefixes):  # If git has failed, the next look asks again.
        record.stash_fingerprint = fingerprint
    known = {(stash.repository, stash.id): stash for stash in record.known_stashes}
    made, seen = cause.change(None, None, now), {loss.path: loss.saved for loss in record.stashed}
    record.known_stashes = [
        known.pop((prefix, id), Stash(prefix, id, made, seen)) for prefix, ids in listed.items() for id in reversed(ids)
    ]
    return [stash for stash in known.values() if stash.repository in listed]


def follow_conflict(record: Record, path: str, step: Step) -> None:
    """Remember a file's last conflict, unless it is abandoned.

    A stash that `pop` has brought back with a conflict is dropped only once that is resolved, which rewrites its lines.
    """
    was_in_conflict, is_in_conflict = (file.status is not None and file.status.letters == "UU" for file in step)
    if is_in_conflict and not was_in_conflict and record.known_stashes:
        record.conflicts[path] = step.old.content, step.new.content
    elif path in record.conflicts and record.conflicts[path][0] == step.new.content:
        del record.conflicts[path]


def unseen_work(record: Record, repositories: Repositories, stash: Stash) -> Iterator[tuple[str, int, FileChange]]:
    """Yield the path, mode and change of each file of a dropped stash, unless its work is known to be elsewhere."""
    files = _files_to_save(record, repositories, stash)
    repositories.copy({id: path for path, file in files.items() for id in (file.before, file.after) if id})
    # All the work trees of a repository share its stashes.
    is_shared = not stash.repository and has_other_work_trees(record.checkout.root)
    other_roots = set(work_trees(record.checkout.root)) - {record.checkout.root} if is_shared else set()
    dropped_beside = _dropped_beside(record) if is_shared else {}
    for path, file in files.items():
        before, after = repositories.copy_of(file.before), repositories.copy_of(file.after)
        change = stash.made._replace(before=before, after=after)
        versions = [
            *(content_on_disk(record, os.path.join(root, path)) for root in other_roots),
            *(later.after for later in record.files.get(path, NO_FILE).changes),  # It was applied, and then changed.
            *record.conflicts.get(path, ()),
            *(contents[path] for contents in (stash.seen, dropped_beside) if path in contents),
        ]
        comparer = Comparer(record.objects)
        if all(comparer.missing([change], after, version) for version in versions):
            yield path, file.mode, change


def _files_to_save(record: Record, repositories: Repositories, stash: Stash) -> dict[str, CommittedFile]:
    """Return the stash's files that are within the limits, and that git has in the form in which they are used."""
    in_stash = repositories.files_in_stash(stash.repository, stash.id)
    files = {path: file for path, file in in_stash.items() if file.before != file.after and is_restorable(path)}
    new = {path: file.after for path, file in files.items() if file.after and not file.before}
    skipped = {*limits.too_large(repositories.sizes(stash.repository, new)), *repositories.converted(files)}
    folders = tuple(name for name in skipped if name.endswith("/"))
    skipped.update(path for path in new if path.startswith(folders))
    return {path: file for path, file in files.items() if path not in skipped}


def _dropped_beside(record: Record) -> dict[str, Content]:
    """Return the work that calls in the other work trees have undone since the last look."""
    with suppress(OSError, ValueError):  # Another work tree's trouble is no reason to stop this one.
        losses = (loss for checkout in checkouts_beside(record.checkout) for loss in Record(checkout).losses)
        return {loss.path: loss.saved for loss in losses if loss.by and loss.at > record.looked_at}
    return {}
