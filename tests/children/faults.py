"""Faults that need a process of their own. It runs in a sandbox, and what it forks stays in that sandbox."""

import os
import signal
import sqlite3
import sys
import threading
from contextlib import closing

import filelock

from tests.support.common import replayed
from tests.support.consistency import check_guard
from writeguard import GuardClosed, StateInUse, WriteGuard
from writeguard.state import StateFile, read_state
from writeguard.testing import require_isolated


def churn(guard, number):
    lock = guard.request("alice", f"/a/{number % 7}/b", f"/c/{number % 3}", ttl=60, key=str(number))
    guard.renew_all("alice", 60 + number)
    guard.release("alice", lock)


def interrupts():
    guard, armed, landed = WriteGuard(), False, 0

    def handler(*_):
        nonlocal armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    sys.unraisablehook = lambda unraisable: None  # one that lands while a generator is closed
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
    for number in range(2_000_000):
        try:
            armed = True
            churn(guard, number)
            armed = False
        except KeyboardInterrupt:
            landed += 1
            guard.now()
            check_guard(guard)
            guard.release_agent("alice")
            if landed == 1500:
                break
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert landed == 1500
    assert guard.request("bob", "/")


def re_entry():
    guard, events, refusals = WriteGuard(), [], []
    start = guard.snapshot()
    guard.subscribe(events.append)
    victims = []

    def handler(*_):
        if victims:
            guard.release("bob", victims.pop())
            try:
                guard.stats()
            except RuntimeError:
                refusals.append(True)

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    for number in range(500_000):
        if len(refusals) >= 300 and not victims:
            break
        if not victims:
            victims.append(guard.request("bob", "/bob"))
        churn(guard, number)
    signal.setitimer(signal.ITIMER_REAL, 0)
    check_guard(guard)
    assert len(refusals) >= 300
    assert replayed(start, events) == guard.snapshot().locks == ()


def is_refused(call, error):
    try:
        call()
    except error as caught:
        return str(caught)
    return ""


def fork():
    """Fork while another thread is inside the guard, and let the child end as a program does."""
    path, inside, leave = require_isolated(), threading.Event(), threading.Event()

    def clock():
        if threading.current_thread().name == "other":
            inside.set()
            leave.wait()
        return 0

    guard = WriteGuard(clock=clock, state=StateFile())
    lock = guard.request("alice", "/a")
    other = threading.Thread(target=guard.stats, name="other")
    other.start()
    inside.wait()
    if (child := os.fork()) == 0:
        assert "state=SharedTable" in is_refused(lambda: guard.request("bob", "/b"), GuardClosed)
        assert guard.release("alice", lock) is False
        guard.close()
        assert WriteGuard().request("bob", "/a")
        sys.exit(0)
    leave.set()
    assert os.waitpid(child, 0)[1] == 0
    second = guard.request("alice", "/b")
    assert read_state(path).locks == (lock, second)
    assert is_refused(lambda: WriteGuard(state=StateFile()), StateInUse)
    guard.close()


def orphan():
    """A forked child outlives its guard's process. It neither keeps the file locked nor touches it at exit."""
    path = require_isolated()
    (go, say_go), (wait_for_end, alive) = os.pipe(), os.pipe()
    if (owner := os.fork()) == 0:
        guard = WriteGuard(state=StateFile())
        guard.request("alice", "/a")
        ready, say_ready = os.pipe()
        if os.fork() == 0:
            os.close(say_go)
            os.write(say_ready, b"!")
            os.read(go, 1)
            sys.exit(0)
        os.read(ready, 1)
        os._exit(0)
    os.close(alive)
    os.waitpid(owner, 0)
    files = {file: file.read_bytes() for file in path.parent.iterdir()}
    with filelock.FileLock(f"{path}.lock", timeout=0):
        os.close(say_go)
        os.read(wait_for_end, 1)
        assert {file: file.read_bytes() for file in path.parent.iterdir()} == files
    with WriteGuard(state=StateFile()) as guard:
        assert not guard.request("bob", "/a")


def reopen():
    """A forked child opens the state file after its parent has closed it, and another process reads along."""
    path, (go, say_go), (written, say_written) = require_isolated(), os.pipe(), os.pipe()
    guard = WriteGuard(state=StateFile())
    guard.request("alice", "/a")
    if (child := os.fork()) == 0:
        os.read(go, 1)
        own = WriteGuard(state=StateFile())
        own.request("bob", "/b")
        os.write(say_written, b"!")
        os.read(go, 1)
        own.request("carol", "/c")
        os._exit(0)
    os.close(say_written)
    guard.close()
    for count in (2, 3):
        os.write(say_go, b"!")
        os.read(written, 1)
        assert len(read_state(path).locks) == count
        with closing(sqlite3.connect(path)) as database:  # if it takes itself for the last, it deletes the log
            database.execute("SELECT * FROM locks")
    assert os.waitpid(child, 0)[1] == 0


{"reopen": reopen, "interrupts": interrupts, "re-entry": re_entry, "fork": fork, "orphan": orphan}[sys.argv[1]]()
print("survived")
