"""The process that looks after a coding agent's locks between its events, for as long as the hook holds any.

It renews them after a tool call, notices those that are lost, and ends them if the agent is killed.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import Lock, LockLost, WriteGuard, WriteGuardError
from .._project.leases import HOOK, Leases
from .._project.project import HISTORY, Project, table_exists
from .._project.sessions import Session, SessionFolder
from .activity import FILE, LEASE, Activity, Work, held_paths, load

_LOOK_EVERY = 2.0  # seconds


def watch(key: str) -> None:
    folder = SessionFolder(key)
    while True:
        time.sleep(_LOOK_EVERY)
        if folder.session() is None:  # locking would make its folder again
            return
        with folder.locked():
            if (session := folder.session()) is None or not _look(folder, session):
                return


def _look(folder: SessionFolder, session: Session) -> bool:
    """Returns whether there is more to watch."""
    activity = load(folder)
    own = os.getpid(), os.getppid()  # on Windows, what was started may be a stub above this process
    if activity["watcher"] is None or activity["watcher"][0] not in own:  # as after a new start under the same key
        return False
    is_killed = session.process is not None and session.process.has_ended()
    for owner, work in activity["owners"].items():
        work["is_working"] &= not is_killed
        for root in list(work["locks"]):
            with suppress(WriteGuardError, ValueError, OSError):  # it tries again, until the leases have ended anyway
                if work["is_working"]:
                    _renew(session, owner, work, root)
                else:
                    _release(session, owner, work, root, None)
        if time.time() > work["last_call"] + LEASE + _LOOK_EVERY:
            work["lost"] += held_paths(work)
            work["locks"] = {}
    if not (goes_on := any(work["locks"] for work in activity["owners"].values())):
        activity["watcher"] = None
    if is_killed and not goes_on:
        folder.clear()
    else:
        folder.write(FILE, activity)
    return goes_on


def end_finished_work(session: Session, activity: Activity, table: str | None) -> None:
    for owner, work in activity["owners"].items():
        for root in [] if work["is_working"] else list(work["locks"]):
            _release(session, owner, work, root, table)


def note_locks(guard: WriteGuard, owner: str, work: Work, root: str, locks: list[Lock]) -> None:
    """Those that have gone are lost, unless the agent unlocked them or lent them to a run."""
    if root not in work["locks"] and not locks:
        return
    now = {str(lock.token): lock.paths[0] for lock in locks}
    if gone := {token: path for token, path in work["locks"].get(root, {}).items() if token not in now}:
        given_up = {str(e.lock.token) for e in guard.history(agent=owner, limit=HISTORY) if e.kind == "released"}
        work["lost"] += (path for token, path in gone.items() if token not in given_up)
    work["locks"][root] = now


def _renew(session: Session, owner: str, work: Work, root: str) -> None:
    with _joined(session, owner, root, None) as (guard, leases):
        note_locks(guard, owner, work, root, locks := leases.taken())
        left, now = work["last_call"] + LEASE - time.time(), guard.now()
        for lock in locks:
            if left > 0 and lock.expires_at is not None and lock.expires_at < now + left - 1:
                with suppress(LockLost):
                    guard.renew(owner, lock, left)


def _release(session: Session, owner: str, work: Work, root: str, table: str | None) -> None:
    with suppress(FileNotFoundError), _joined(session, owner, root, table) as (_, leases):
        leases.release_taken()
    del work["locks"][root]


@contextmanager
def _joined(session: Session, owner: str, root: str, table: str | None) -> Iterator[tuple[WriteGuard, Leases]]:
    project = Project.at(Path(root), table)
    if not table_exists(project.table):  # joining would make it again, in a checkout that has been deleted
        raise FileNotFoundError(project.table)
    with project.guard() as guard:
        yield guard, Leases(guard, project.style, owner, HOOK + session.key)


if __name__ == "__main__":
    watch(sys.argv[1])
