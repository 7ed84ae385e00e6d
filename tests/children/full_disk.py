"""A real failure of writes: this process may not grow a file, nor write past the start of one."""

import resource
import signal
import sqlite3
import sys
from contextlib import contextmanager, nullcontext, suppress

from writeguard import StateError, WriteGuard, state
from writeguard.testing import require_isolated

from ..state.conftest import impatient

path, statements = require_isolated(), []
connect = sqlite3.connect


def counting(*args, **options):
    database = connect(*args, **options)
    database.set_trace_callback(statements.append)
    return database


@contextmanager
def full_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (32, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


sqlite3.connect = counting
guard = WriteGuard(state=state.StateFile() if sys.argv[1] == "StateFile" else state.SharedTable(path, timeout=30))
locks = [guard.request("alice", f"/{number}", ttl=600) for number in range(int(sys.argv[2]))]
with full_disk(), impatient(guard, 0.5) if sys.argv[1] == "SharedTable" else nullcontext():
    try:
        guard.request("bob", "/bob", ttl=600)
    except StateError as error:
        print(error)
    statements.clear()
    for lock in locks:
        with suppress(StateError):
            guard.release("alice", lock)
    print(len(statements))
guard.request("carol", "/", ttl=600)
print([lock.agent for lock in state.read_state().locks])
