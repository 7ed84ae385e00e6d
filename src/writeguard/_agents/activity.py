"""The *authors* of changes, and what each has read and is doing.

This is kept beside the sessions. Losing it is safe, since a file then counts as never read.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypedDict

from .sessions import ProcessId, SessionFolder, digest

IDLE_AFTER = 600.0  # An agent that has made no call for this many seconds is no longer working.

# This has the id of a file's content as an author last saw all of it, and when that was.
Seen = tuple[str | None, float]


class Author(NamedTuple):
    """One session of a coding agent, or one of its subagents. Resuming a session keeps it, though not its name."""

    session: str
    subagent: str
    name: str  # It has this name in the table.

    @classmethod
    def of(cls, kind: str, session_id: str, subagent: str, name: str) -> "Author":
        return cls(f"{kind}-{digest(session_id)[:16]}", subagent, name)

    def is_same_as(self, author: "Author") -> bool:
        return (self.session, self.subagent) == (author.session, author.subagent)

    def is_other_to(self, author: "Author") -> bool:
        """Return whether they are two authors. An agent and its subagents count as one, but two subagents don't."""
        are_two_subagents = self.subagent != author.subagent and "" not in (self.subagent, author.subagent)
        return self.session != author.session or are_two_subagents


USER = Author("user", "", "the user")  # This stands among the authors who may have made a change.


class OpenCall(TypedDict):
    checkouts: list[tuple[str, str]]  # The call has been entered in the records of these checkouts.
    reads: dict[str, str | None]  # These files count as seen if the call succeeds.


class AuthorState(TypedDict):
    """What is known of one author. Files are listed by their real names."""

    last_call: float  # This is 0 once its answer has ended.
    seen_files: dict[str, Seen]
    calls: dict[str, OpenCall]
    news: list[str]  # It will hear these at its next event that can tell it something.
    remarks: list[str]  # Its user will hear these then.
    warned: list[str]  # It has been told in this answer that another is working in these files.
    refusal: tuple[str, bool, list[str]] | None  # This has its last refused call, which hook refused it, and why.


class Activity(TypedDict):
    """What is known of one session, with its subagents."""

    process: ProcessId | None
    checkouts: list[tuple[str, str]]  # It has been in these checkouts.
    work: dict[str, AuthorState]  # The key is a subagent's id, or is empty for the agent itself.


def work_of(activity: Activity, author: Author) -> AuthorState:
    new = AuthorState(last_call=0, seen_files={}, calls={}, news=[], remarks=[], warned=[], refusal=None)
    return activity["work"].setdefault(author.subagent, new)


def activity_of(author: Author) -> Activity:
    return _folder(author).read("activity") or Activity(process=None, checkouts=[], work={})


@contextmanager
def changing(author: Author) -> Iterator[Activity]:
    """Yield the session's activity, and save it afterwards. Be quick, since all hooks of the session wait."""
    with (folder := _folder(author)).locked():
        yield (activity := activity_of(author))
        folder.write("activity", activity)


def is_working(author: Author, asker: Author | None) -> bool:
    """Return whether the author is working. To another session, a subagent is for as long as its parent is."""
    activity = activity_of(author)
    if activity["process"] is not None and ProcessId(*activity["process"]).has_ended():
        return False
    members = {author.subagent} if asker is not None and asker.session == author.session else {author.subagent, ""}
    works = (work for member, work in activity["work"].items() if member in members)
    return any(work["last_call"] and (work["calls"] or work["last_call"] > time.time() - IDLE_AFTER) for work in works)


def _folder(author: Author) -> SessionFolder:
    return SessionFolder(f"author-{digest(author.session)}")
