"""What a coding agent and its subagents have seen and hold. It is kept as JSON in the session's folder."""

import hashlib
import os
import stat
from typing import TypedDict, TypeVar

from .._project.sessions import SessionFolder

T = TypeVar("T")

LEASE = 600.0  # seconds from an agent's last tool call
FILE = "activity"
ABSENT = "absent"

_MOST_NOTES = 2000
_LARGEST_HASHED = 16 << 20


class Call(TypedDict):
    """A tool call that has begun. Files go by their real paths, and contents by `content_of`."""

    at: float
    reads: dict[str, str]
    writes: dict[str, str]
    known: list[str]  # those written files whose new content the agent will know


class Work(TypedDict):
    """One owner's."""

    began: float
    last_call: float
    is_working: bool  # it has called a tool, and hasn't finished that answer
    notes: dict[str, str]  # each file's content, as the owner last saw it
    calls: dict[str, Call]
    locks: dict[str, dict[str, str]]  # by a checkout's root, then by token, the path
    lost: list[str]  # paths, until it has been told


class Activity(TypedDict):
    owners: dict[str, Work]
    # Each file's last two writers, and when. The table can't tell, where a subagent writes under its parent's lock.
    writers: dict[str, list[tuple[str, float]]]
    watcher: tuple[int, str, str] | None


def load(folder: SessionFolder) -> Activity:
    return folder.read(FILE) or Activity(owners={}, writers={}, watcher=None)


def new_work(now: float) -> Work:
    return Work(began=now, last_call=now, is_working=False, notes={}, calls={}, locks={}, lost=[])


def held_paths(work: Work) -> list[str]:
    return [path for held in work["locks"].values() for path in held.values()]


def other_writer(activity: Activity, name: str, owner: str, since: float) -> tuple[str, float] | None:
    """Another owner of this session that has written the file since then, and when."""
    return next(((who, at) for who, at in activity["writers"].get(name, ()) if who != owner and at >= since), None)


def note_writer(activity: Activity, name: str, owner: str, now: float) -> None:
    """The one before stays, or an owner's own append would hide it from that owner."""
    other = other_writer(activity, name, owner, 0)
    remember(activity["writers"], name, [(owner, now)] if other is None else [(owner, now), other])


def remember(notes: dict[str, T], name: str, value: T) -> None:
    notes.pop(name, None)
    notes[name] = value
    if len(notes) > _MOST_NOTES:
        del notes[next(iter(notes))]


def content_of(name: str) -> str:
    try:
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            return "no plain file"
        if status.st_size > _LARGEST_HASHED:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with open(name, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()[:24]
    except PermissionError:
        return "unreadable"
    except OSError:
        return ABSENT


def is_still_wanted(key: str, owner: str, root: str) -> bool:
    """Whether the answer goes on, during which the hook took a lock with this key."""
    work = load(SessionFolder(key.partition(" ")[0].partition("-")[2]))["owners"].get(owner)
    return work is not None and work["is_working"] and root in work["locks"]
