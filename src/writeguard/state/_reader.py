"""Reading a state file without changing it or getting in its writer's way."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from .._engine.claim import Claim
from .._engine.denial import as_waiter
from .._engine.table import ClaimTable
from .._values.errors import StateError
from .._values.snapshot import VERSION, Snapshot
from ._format import Contents, read_contents, sidecar
from ._location import resolve_state_path


def read_state(path: str | os.PathLike[str] | None = None) -> Snapshot:
    """The locks, pins and waiters in a state file, from any process. Leases that have ended are left out."""
    file = Path(os.path.realpath(resolve_state_path(path).path))
    try:
        require_plain_file(file)
        if file.stat().st_size == 0:
            raise StateError(f"{file} is empty: no guard has written to it yet.", str(file))
        progress, locks, pins, waiters = peek(file)
    except FileNotFoundError:
        raise StateError(f"There is no state file at {file}.", str(file)) from None
    except (OSError, sqlite3.Error) as error:
        raise StateError(f"Can't read the state file {file}: {error}.", str(file)) from error
    now = progress.now + max(0.0, time.time() - progress.wall)
    locks = [lock for lock in locks if lock.expires_at is None or now < lock.expires_at]
    if waiters:
        # A waiter's row is written once, and who blocks it changes after that.
        table = ClaimTable(map(Claim.from_lock, locks + pins))
        waiters = [as_waiter(table, Claim.from_waiter(waiter), waiter.since) for waiter in waiters]
    return Snapshot(VERSION, now, progress.seq, progress.style, tuple(locks), tuple(pins), tuple(waiters))


def peek(path: Path) -> Contents:
    # Even a read-only connection creates a log beside a file that has none. Such a file is at rest, so read it as
    # immutable, and trust the result unless a guard started meanwhile.
    if (before := _rest_state(path)) is not None:
        try:
            contents = _read(path, "immutable=1")
            if _rest_state(path) == before:
                return contents
        except StateError:
            if _rest_state(path) == before:
                raise
    return _read(path, "mode=ro")


def require_plain_file(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        kind = "a folder" if os.path.isdir(path) else "a device or pipe"
        raise StateError(f"{path} is {kind}, so it can't be a state file. Name a file.", str(path))


def _rest_state(path: Path) -> tuple[int, int] | None:
    status = path.stat()
    return None if sidecar(path, "-wal").exists() else (status.st_mtime_ns, status.st_size)


def _read(path: Path, option: str) -> Contents:
    with closing(sqlite3.connect(f"{path.as_uri()}?{option}", uri=True, isolation_level=None)) as database:
        return read_contents(database, path)
