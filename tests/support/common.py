import os
import shutil
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from writeguard import Unavailable

PROJECT = Path(__file__).parents[2]
IS_WINE = "WINE_POSTGRES_PORT" in os.environ
PATIENCE = 30  # only a failing test waits this long

HOSTILE = "eve\n  - root writes\r\x1b[2J\x9b1m\u2028\u202e\x7f\x07"


def until(condition):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)
    return value


def in_thread(function, *args, **options):
    """A future for the call. Its thread is a daemon, so a call that hangs fails the test and not the run."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def python(sandbox, *args, **options):
    """Run Python in the sandbox, and capture its text."""
    options = {"capture_output": True, "text": True, "timeout": 100} | options
    return sandbox.run([sys.executable, *args], **options)


@contextmanager
def running(sandbox, *args, **options):
    """A Python child that is killed when the block ends."""
    with sandbox.popen([sys.executable, *args], **options) as child:
        try:
            yield child
        finally:
            child.kill()


def delete_at_once(folder):
    """A live member makes its files again, which would stop `rmtree` halfway."""
    shutil.rmtree(Path(folder).rename(f"{folder}-deleted"))


def held(guard):
    return [(lock.agent, *lock.paths) for lock in guard.snapshot().locks]


def is_empty(guard):
    snapshot = guard.snapshot()
    return (snapshot.locks, snapshot.pins, snapshot.waiters) == ((), (), ())


def replayed(snapshot, events):
    """The locks that a snapshot and its later events add up to. Fails on a gap or an impossible event."""
    locks = {lock.token: lock for lock in snapshot.locks}
    for seq, event in enumerate(events, snapshot.seq + 1):
        assert event.seq == seq
        assert (event.lock.token in locks) == (event.kind != "granted")
        if event.kind in ("granted", "updated"):
            locks[event.lock.token] = event.lock
        else:
            assert locks.pop(event.lock.token) == event.lock
    return tuple(lock for _, lock in sorted(locks.items()))


def waiting(guard):
    return [waiter.agent for waiter in guard.snapshot().waiters]


def patiently(call, *args):
    """Repeat a call on a shared table until it is answered."""
    while True:
        try:
            return call(*args)
        except Unavailable:
            pass
