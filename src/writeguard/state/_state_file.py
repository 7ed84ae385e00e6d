"""Taking a state file for a guard: its lock, what is in it, and what to do when that is corrupt."""

import itertools
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from .._engine.claim import Claim
from .._engine.table import ClaimTable
from .._runtime.callbacks import logger
from .._runtime.local import LocalRunner
from .._runtime.runner import Runner, Settings, StateSource
from .._runtime.store import Restored
from .._values import arguments
from .._values.arguments import Seconds
from .._values.errors import StateError, StateInUse
from .._values.styles import PathStyle
from .._values.text import printable
from ._format import Contents, Corrupt, check_header, check_locks, sidecar
from ._location import checked_path, missing_extra, resolve_state_path
from ._reader import peek, require_plain_file
from ._restart import survivors
from ._store import SqliteStore

# The database last, so that a crash in between never leaves a log beside a new one.
_PARTS = ("-wal", "-shm", "-journal", "")


class StateFile(StateSource):
    """Where and how `WriteGuard(state=...)` keeps its locks. No file is touched until the guard is made.

    After a restart, locks with a connection or without a lease get at most `grace` to be claimed. A corrupt
    file is moved aside, or refused with `on_corrupt="raise"`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        grace: Seconds = 30,
        on_corrupt: Literal["empty", "raise"] = "empty",
    ) -> None:
        if on_corrupt not in ("empty", "raise"):
            raise ValueError("on_corrupt must be 'empty' or 'raise'.")
        self._path = None if path is None else checked_path(path)
        self._grace = arguments.seconds(grace, "grace")
        self._on_corrupt = on_corrupt

    def __repr__(self) -> str:
        return f"StateFile({self._path!r}, grace={self._grace:g}, on_corrupt={self._on_corrupt!r})"

    def _start(self, settings: Settings) -> Runner:
        return LocalRunner(settings, self._open)

    def _open(self, style: PathStyle, now: float, first_token: int) -> Restored:
        wall = time.time()
        # The real path, so that two names of one file meet at one lock.
        path = Path(os.path.realpath(resolve_state_path(self._path).path))
        try:
            with ExitStack() as on_failure:
                require_plain_file(path)
                unlock = _lock(path)
                on_failure.callback(unlock)
                saved = self._recover(path, style)
                locks = [] if saved is None else survivors(saved, now, wall, self._grace)
                next_token = first_token if saved is None else max(first_token, saved.progress.next_token)

                if not path.exists():
                    path.touch(0o600)  # SQLite gives its log the same mode
                store = SqliteStore(path, style._name, unlock)
                on_failure.callback(store.let_go)
                store.start(locks, now + (time.time() - wall), next_token)
                on_failure.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"Can't open the state file {path}: {error}.", str(path)) from error
        return Restored(store, locks, next_token)

    def _recover(self, path: Path, style: PathStyle) -> Contents | None:
        try:
            return _load(path, style)
        except Corrupt as error:
            if self._on_corrupt == "raise":
                raise StateError(f"{error} Move it away to start empty.", str(path)) from error
            aside = _move_aside(path)
            logger.warning("%s Starting empty; it is kept as %s.", str(error), printable(str(aside)))
            return None


def _lock(path: Path) -> Callable[[], None]:
    """Become the file's one guard. The system lets go of the lock when the process dies."""
    try:
        import filelock
    except ImportError as error:
        raise missing_extra("A state file") from error
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(0o700, exist_ok=True)
    lock = filelock.FileLock(sidecar(path, ".lock"), mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        message = f"Another guard has the state file {path}. Close that one, or choose another path."
        raise StateInUse(message, str(path)) from None
    return lock.release


def _load(path: Path, style: PathStyle) -> Contents | None:
    if not _size(path):
        if _size(sidecar(path, "-wal")):
            raise Corrupt(path, "only its log is left")
        return None  # someone made it for us with `touch`, or a first start was killed
    check_header(path)
    saved = peek(path)
    if saved.progress.style != style._name:
        raise StateError(
            f"{path} was written under the path style '{saved.progress.style}', and this guard has '{style._name}'. "
            "Use that style, or choose another path.",
            str(path),
        )
    check_locks(saved, style, path)
    table = ClaimTable()
    for claim in map(Claim.from_lock, saved.locks):
        if rival := table.first_rival(claim):
            raise Corrupt(path, f"the locks #{rival.token} and #{claim.token} conflict")
        table.add(claim)
    return saved


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _move_aside(path: Path) -> Path:
    names = (sidecar(path, f".corrupt-{number}") for number in itertools.count(1))
    aside = next(name for name in names if not any(os.path.lexists(sidecar(name, part)) for part in _PARTS))
    for part in _PARTS:
        if sidecar(path, part).exists():
            sidecar(path, part).rename(sidecar(aside, part))
    return aside
