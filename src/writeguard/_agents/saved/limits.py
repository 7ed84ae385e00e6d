"""How much is saved, and for how long."""

import os
import time
from collections import Counter, defaultdict
from contextlib import suppress

from .record import Content, FileChange, Loss, Record, checkouts_beside

KEPT_FOR = 7 * 86_400  # Copies are kept for this many seconds.
MOST_BYTES = 1 << 30  # One checkout's copies take at most this, unless its uncommitted files alone have more.
LARGEST_UNTRACKED = 50 << 20
MOST_UNTRACKED, MOST_UNTRACKED_BYTES = 10_000, 500 << 20

_PRUNE_EVERY = 3600  # This is in seconds.


def too_large(sizes: dict[str, int]) -> list[str]:
    """Return which files and folders to skip, so that these untracked files are within the limits."""
    skipped = [path for path, size in sizes.items() if size > LARGEST_UNTRACKED]
    left = {path: size for path, size in sizes.items() if size <= LARGEST_UNTRACKED}
    count, total = len(left), sum(left.values())
    while count > MOST_UNTRACKED or total > MOST_UNTRACKED_BYTES:
        weights = {path: max(size / MOST_UNTRACKED_BYTES, 1 / MOST_UNTRACKED) for path, size in left.items()}
        groups = sorted(_children("", weights).items(), key=lambda group: -sum(group[1].values()))
        # What is left of a folder may still be the largest, so only single files are skipped several at a time.
        for name, inside in groups if groups[0][0] in left else groups[:1]:
            if count > MOST_UNTRACKED or total > MOST_UNTRACKED_BYTES:
                name, inside = _bulk_of(name, inside)
                skipped.append(name)
                count, total = count - len(inside), total - sum(map(left.pop, inside))
    return skipped


def _children(folder: str, weights: dict[str, float]) -> dict[str, dict[str, float]]:
    """Group the paths by the entry of the folder that they lie in. The name of a folder ends in a slash."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for path, weight in weights.items():
        name, slash, _ = path.removeprefix(folder).partition("/")
        groups[folder + name + slash][path] = weight
    return groups


def _bulk_of(name: str, weights: dict[str, float]) -> tuple[str, dict[str, float]]:
    """Find the deepest folder that has most of the weight, so that `web/node_modules` doesn't take `web` along."""
    while name.endswith("/"):
        child, inside = max(_children(name, weights).items(), key=lambda group: sum(group[1].values()))
        if sum(inside.values()) * 2 <= sum(weights.values()):
            break
        name, weights = child, inside
    return name, weights


def prune_if_due(record: Record) -> None:
    """Delete old copies. Undone work goes last, and the latest copy of an uncommitted file always stays."""
    now = time.time()
    if abs(now - record.pruned_at) < _PRUNE_EVERY and record.unpruned < MOST_BYTES // 10:
        return
    objects = dict(record.objects.listing())
    needed = {id for file in record.files.values() for id in (file.content, *_ids([*file.changes, file.staged]))}
    needed.update(id for loss in record.stashed for id in _ids_of(loss))
    losses = [loss for loss in record.losses if loss.at > now - KEPT_FOR]
    users = Counter(id for loss in losses for id in _ids_of(loss))
    spare = sorted((id for id in objects if id not in needed and not users[id]), key=lambda id: objects[id].st_mtime)
    size, doomed = sum(status.st_size for status in objects.values()), []
    for id in spare:
        if size > MOST_BYTES or objects[id].st_mtime < now - KEPT_FOR:
            doomed.append(id)
            size -= objects[id].st_size
    dropped = set()
    for loss in sorted(losses, key=lambda loss: (loss.is_notable and not loss.back_at, loss.at)):
        ids = _ids_of(loss)
        if size > MOST_BYTES and not ids <= needed:
            dropped.add((loss.path, loss.at))
            users.subtract(ids)
            doomed += (unused := [id for id in objects.keys() & ids - needed if not users[id]])
            size -= sum(objects[id].st_size for id in unused)
    record.losses[:] = [loss for loss in losses if (loss.path, loss.at) not in dropped]
    record.disowned = {path: mark for path, mark in record.disowned.items() if mark[0] > now - KEPT_FOR}
    record.conflicts = {path: ids for path, ids in record.conflicts.items() if ids[1] in objects}
    record.pruned_at, record.unpruned, record.skipped = now, 0, []
    record.save()  # This comes first, since the record mustn't name an object that is gone.
    for id in doomed:
        os.unlink(record.objects.file_of(id))
    _remove_old_work_trees(record, now)


def _ids(changes: list[FileChange | None]) -> set[Content]:
    return {id for change in changes if change is not None for id in (change.before, change.after)}


def _ids_of(loss: Loss) -> set[str]:
    return {id for id in (loss.saved, loss.left, *_ids([*loss.changes])) if id is not None}


def _remove_old_work_trees(record: Record, now: float) -> None:
    with suppress(OSError, ValueError):  # Another work tree's trouble is no reason to stop this one.
        for checkout in checkouts_beside(record.checkout):
            is_linked = os.path.basename(checkout.folder) != "main"
            if is_linked and not os.path.exists(checkout.root) and os.path.getmtime(checkout.folder) < now - KEPT_FOR:
                import shutil

                shutil.rmtree(checkout.folder)
