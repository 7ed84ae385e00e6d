"""Telling agents that work was undone."""

import os
import time
from collections import defaultdict
from contextlib import suppress

from ..._values.text import listing
from ..activity import Author, is_working
from .checkouts import Checkout
from .objects import id_of
from .record import FileChange, Loss, Record

_MOST_NAMED = 10  # A suggested command names at most this many files. For more, it names their folder.
_TIME_TO_WRITE = 2.0  # A file is given this many seconds to be written in full.


def take_news(record: Record, author: Author, folder: str) -> list[str]:
    """Return what this author has yet to hear, and mark it as told. `folder` is where its commands start."""
    groups: dict[tuple[str, ...], list[Loss]] = defaultdict(list)
    for number, loss in enumerate(record.losses):
        mine = [listener for listener in loss.untold if _hears_for(author, listener)]
        if mine and not _may_be_half_written(record, loss):
            record.losses[number] = loss._replace(untold=[listener for listener in loss.untold if listener not in mine])
            is_culprit = any(listener.is_same_as(culprit) for listener in mine for culprit in loss.by)
            others = (culprit.name for culprit in loss.by if not any(map(culprit.is_same_as, mine)))
            groups["culprit" if is_culprit else "author", *others].append(loss)
    if not any(listener.session == author.session for loss in record.losses for listener in loss.untold):
        with suppress(FileNotFoundError):
            os.unlink(record.checkout.mark_of_news(author.session))
    return [_notice(record.checkout, role, others, losses, folder) for (role, *others), losses in groups.items()]


def _hears_for(author: Author, listener: Author) -> bool:
    """Return whether the listener gets this author's news. A parent gets that of a subagent which has finished."""
    is_its_parent = author.session == listener.session and not author.subagent
    return author.is_same_as(listener) or (is_its_parent and not is_working(listener, author))


def _may_be_half_written(record: Record, loss: Loss) -> bool:
    """Return whether a look may have caught another's call between emptying the file and writing it again."""
    is_recent = loss.left in (None, id_of(b"")) and time.time() < loss.at + _TIME_TO_WRITE
    return is_recent and any(call.began < loss.at and call.author in loss.by for call in record.calls)


def _notice(checkout: Checkout, role: str, others: list[str], losses: list[Loss], folder: str) -> str:
    paths = sorted({loss.path for loss in losses})
    files, command = listing(paths), command_for("restore", checkout, paths, folder)
    if role == "author" and not others:
        return (
            f"Your uncommitted work in {files} was undone outside any agent's call, so probably by the user and on "
            "purpose. Read those files again before you change them."
        )
    if role == "author":
        by = " or ".join(others)
        return f"A call of {by} undid your uncommitted work in {files}. It is saved, and this brings it back: {command}"
    changes = [change for loss in losses for change in loss.changes]
    whose = ", ".join(dict.fromkeys(map(_whose, changes)))
    who = f"Your call, or one that {' or '.join(others)} made meanwhile," if others else "Your call"
    return (
        f"{who} undid uncommitted work in {files}, by {whose}. It is saved. Unless the user asked for just that, tell "
        f"them, and bring it back: {command}"
    )


def _whose(change: FileChange) -> str:
    return f"{change.who()} or the user" if change.basis == "guess" and len(change.authors) == 1 else change.who()


def command_for(name: str, checkout: Checkout, paths: list[str], folder: str) -> str:
    """Return a command on these files that works as it stands in an agent's shell."""
    import shlex
    import shutil
    import sysconfig

    names = list(map(checkout.name_of, paths))
    if len(names) > _MOST_NAMED:
        names = [os.path.commonpath(names)]
    if checkout.path_of(os.path.realpath(folder)) is not None:
        names = [os.path.relpath(name, os.path.realpath(folder)) for name in names]
    words = [f"./{name}" if name.startswith("-") else name.replace(os.sep, "/") for name in names]
    # The agent may have been started where the virtual environment isn't active.
    installed = None if shutil.which("writeguard") else shutil.which("writeguard", path=sysconfig.get_path("scripts"))
    return shlex.join([installed or "writeguard", name, *words])
