"""A shared table across forks. It runs in a sandbox, and what it starts stays in that sandbox."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import sys
import threading
from contextlib import suppress

from tests.support.common import held, in_thread, until
from tests.support.consistency import check_state
from writeguard import Disconnected, LockTimeout, WriteGuard
from writeguard.state import SharedTable, read_state
from writeguard.testing import require_isolated

COUNTER = require_isolated().with_name("counter")
TABLE = SharedTable(sys.argv[2], timeout=30, member_ttl=2)


def in_a_child(function):
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def inheritance():
    """The child is a new member. The parent's blocks, waits and connections aren't its own."""
    guard, events = WriteGuard(state=TABLE, default_ttl=600), []
    guard.subscribe(events.append)
    tab = guard.connect("alice")
    guard.request(tab, "/tab")
    waiter = in_thread(guard.acquire, "bob", "/tab")
    until(lambda: guard.stats().waiters)
    block = guard.exclusive("/block")
    parents = block.__enter__()

    def child():
        with suppress(LockTimeout), guard.hold(parents.agent, "/block", timeout=0):
            raise AssertionError("the child is inside its parent's block")
        block.__exit__(None, None, None)
        assert (tab.close(), tab.closed) == ((), True)
        with suppress(Disconnected):
            guard.request(tab, "/never")
        with guard.exclusive("/child") as own:
            assert own.agent != parents.agent
        assert guard.request("carol", "/kept")
        assert guard.stats().granted == 2
        until(lambda: events[-1].lock.agent == "carol")
        guard.close()

    assert in_a_child(child) == 0
    assert [path for _, path in held(guard)] == ["/tab", "/block", "/kept"]
    block.__exit__(None, None, None)
    tab.close()
    assert waiter.result().agent == "bob"


def count(guard):
    for _ in range(30):
        with guard.exclusive("/counter"):
            COUNTER.write_text(str(int(COUNTER.read_text()) + 1))


def join_and_count(table):
    with WriteGuard(state=table) as guard:
        count(guard)


def pools():
    """Forks come while the parent's own member is busy."""
    COUNTER.write_text("0")
    guard = WriteGuard(state=TABLE)
    busy = in_thread(count, guard)
    children = [multiprocessing.get_context("fork").Process(target=count, args=(guard,)) for _ in range(4)]
    children += [
        multiprocessing.get_context(method).Process(target=join_and_count, args=(TABLE,))
        for method in ("spawn", "forkserver")
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
    busy.result()
    assert COUNTER.read_text() == str(7 * 30)


def die_at(point):
    """Python changes nothing outside the process but by a call of one of these."""
    passed = itertools.count()

    def profile(frame, event, function):
        owner = getattr(function, "__self__", None)
        is_outward = isinstance(owner, sqlite3.Connection) or getattr(owner, "__name__", "") in ("posix", "fcntl")
        if event == "c_return" and is_outward and function.__name__ not in ("stat", "fspath") and next(passed) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(profile)


def kills():
    """A process is killed at each point of its life in turn, from making the table to leaving it."""
    for has_company in (False, True):
        for point in itertools.count():
            table = SharedTable(file := f"{sys.argv[2]}-{has_company}-{point}", timeout=30)
            guard = WriteGuard(state=table) if has_company else None
            heard, say = os.pipe()

            def victim(table=table, point=point, say=say):
                die_at(point)
                with WriteGuard(state=table, default_ttl=600) as own:
                    own.request("victim", "/kept")
                    os.write(say, b"k")
                    with own.connect("victim") as tab, own.hold(tab, "/hold"), own.writing(tab, "/hold"):
                        own.request(tab, "/tab")

            status = in_a_child(victim)
            os.close(say)
            was_answered = os.read(heard, 1)
            os.close(heard)
            with guard or WriteGuard(state=table) as guard:
                snapshot = guard.snapshot()
                assert held(guard) in ([[("victim", "/kept")]] + [[]] * (not was_answered)), point
                assert (snapshot.pins, snapshot.locks) == ((), read_state(file).locks)
                check_state(guard._runner.manager.state)
                WriteGuard(state=table).close()  # a newcomer clears away the files of one that died as it joined
                assert len(os.listdir(f"{file}-members")) == 5  # its own two, and `turn`, `files` and `system`
            if status == 0:
                break
            assert status == -signal.SIGKILL
        assert point > 60


if __name__ == "__main__":
    {"inheritance": inheritance, "pools": pools, "kills": kills}[sys.argv[1]]()
    print("survived")
