"""Bringing undone work back."""

import os
import stat
import tempfile
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ..._git import git_and_status
from ..._values.file_paths import ignores_case
from ..._values.paths import covers
from .compare import Comparer
from .objects import id_of, open_draft
from .record import Content, File, Loss, Record
from .scan import DRAFT, status_of


class MergeConflict(Exception):
    """The work and the file as it is now have changed the same lines."""


class RestoredFile(NamedTuple):
    name: str
    content: bytes | None
    mode: int


def last_losses(record: Record, path: str) -> list[Loss]:
    """Return what was last undone at or under a path. For a folder, that is all which one call undid there."""
    # The disk can't be asked how a name that is gone was spelled.
    fold = str.casefold if ignores_case(Path(record.checkout.root)) else str
    losses = [loss for loss in record.losses if covers(fold(path), fold(loss.path))]
    # The shell leaves a pattern as it is if the files that it stood for are gone.
    losses = losses or [loss for loss in record.losses if fnmatchcase(loss.path, path.replace("[", "[[]"))]
    return last_of(losses) if losses else []


def last_of(losses: list[Loss]) -> list[Loss]:
    """Return the losses of the last event. An author's taking back its own change doesn't hide another's loss."""
    notable = [loss for loss in losses if loss.is_notable]
    if notable and any(loss.event == notable[-1].event and not loss.back_at for loss in notable):
        event = notable[-1].event
    else:
        event = max(losses, key=lambda loss: (max(loss.at, loss.back_at), loss.at)).event
    return [loss for loss in losses if loss.event == event]


def restored(record: Record, losses: list[Loss], is_whole: bool) -> RestoredFile | None:
    """Return one file as it should be, or `None` if it has the work already. The losses are its own, oldest first."""
    name = record.checkout.name_of(losses[0].path)
    folder, is_a_folder = os.path.dirname(name), os.path.isdir(name) and not os.path.islink(name)
    if is_a_folder or os.path.realpath(folder) != folder:
        raise ValueError(f"{losses[0].path} is a folder now, or lies behind a symlink. Move that away, or use --print.")
    status = status_of(name)
    content = current = None if status is None else record.objects.save_file(name, status)
    for loss in losses[:1] if is_whole else reversed(losses):
        content = loss.saved if is_whole else _merged(record, loss, content)
    if content == current:
        return None
    mode = losses[0].mode if status is None or content == losses[0].saved else status.st_mode
    return RestoredFile(name, None if content is None else record.objects.read(content), mode)


def _merged(record: Record, loss: Loss, current: Content) -> Content:
    comparer, changes = Comparer(record.objects), loss.changes
    if not comparer.missing(changes, loss.saved, current):
        return current
    is_as_left = current == loss.left
    is_emptied = current is None or (is_as_left and current == id_of(b""))
    if is_emptied or current == changes[0].before == loss.left:
        return loss.saved
    with suppress(MergeConflict):
        content = current
        for change in changes:
            content = _merge(record, content, change.before, change.after)
        return content
    # If the call that undid the work left nothing of its own, it is enough to take back all that it did.
    own = comparer.version(loss.left).lines - comparer.version(loss.saved).lines
    for change in changes:
        own -= comparer.version(change.before).lines
    if own:
        raise MergeConflict
    return _merge(record, current, loss.left, loss.saved)


def _merge(record: Record, current: Content, base: Content, other: Content) -> Content:
    """Make the change from `base` to `other` in `current`."""
    if current in (base, other):
        return other
    if current is None or other is None:
        raise MergeConflict
    texts = [b"" if id is None else record.objects.read(id) for id in (current, base, other)]
    if b"\r\n" in texts[0]:  # A version from a commit may lack the line endings that git gives the work tree.
        texts[1:] = (text if b"\r\n" in text else text.replace(b"\n", b"\r\n") for text in texts[1:])
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(texts):
            with open(os.path.join(folder, str(number)), "wb") as file:
                file.write(text)
        status, output = git_and_status(folder, "merge-file", "--stdout", "0", "1", "2")
    if status is None:
        raise ValueError("Merging takes git, which isn't on the PATH. Use --saved or --print.")
    if status:
        raise MergeConflict
    return record.objects.save(output)


def list_replaced(record: Record, path: str, replaced: File, restored: Loss) -> None:
    """List the copy that `--saved` has replaced, even if replacing it didn't count as undoing its lines."""
    if replaced.changes and replaced.content and all(loss.saved != replaced.content for loss in record.losses):
        at = restored.at - 0.001 if replaced.content == restored.left else record.looked_at
        loss = Loss(
            path, at, str(at), [], replaced.changes, replaced.content, replaced.mode, restored.saved, False, [], 0
        )
        record.losses[:] = sorted([*record.losses, loss], key=lambda loss: loss.at)


def put_back(files: list[RestoredFile]) -> None:
    """Write the files. All are written in full before the first is replaced, so a full disk changes none of them."""
    drafts = {file.name: _draft_of(file.name) for file in files}
    try:
        for file in files:
            if file.content is not None:
                _write(drafts[file.name], file.content, file.mode)
        for file in files:
            if file.content is None:
                os.unlink(file.name)
            else:
                os.replace(drafts[file.name], file.name)
    finally:
        for draft in drafts.values():
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(draft)


def _draft_of(name: str) -> str:
    """Return a name to write under first. It never varies, so the next `restore` replaces one that a kill has left."""
    return os.path.join(os.path.dirname(name), DRAFT + id_of(os.fsencode(name))[:12])


def _write(draft: str, content: bytes, mode: int) -> None:
    os.makedirs(os.path.dirname(draft), exist_ok=True)
    if stat.S_ISLNK(mode):
        with suppress(FileNotFoundError):
            os.unlink(draft)
        os.symlink(os.fsdecode(content), draft)
        return
    with open_draft(draft) as file:
        os.chmod(draft, mode & 0o777)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
