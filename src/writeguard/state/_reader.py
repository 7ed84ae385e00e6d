"""Reading a state file without changing it or getting in its writer's way."""

import os
import sqlite3
import time
from functools import partial
from pathlib import Path

from .._engine.claim import Claim
from .._engine.denial import as_waiter
from .._engine.table import ClaimTable
from .._values.errors import StateError
from .._values.snapshot import VERSION, Snapshot
from ._format import read_contents
from ._location import resolve_state_path
from ._sqlite import has_log, missing_log, peek, require_plain_file


def read_state(path: str | os.PathLike[str] | None = None) -> Snapshot:
    """The locks, pins and waiters in a state file, from any process. Leases that have ended are left out."""
    file = Path(os.path.realpath(resolve_state_path(path).path))
    try:
        require_plain_file(file)
        if file.stat().st_size == 0:
            raise StateError(f"{file} is empty: no guard has written to it yet.", str(file))
        had_log = has_log(file)
        progress, locks, pins, waiters, is_open = peek(file, partial(read_contents, file))
        if is_open and not had_log and not has_log(file):
            raise StateError(f"{missing_log(file)} Copy that too.", str(file))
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
