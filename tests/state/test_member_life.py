"""When a member joins, what it does while it is behind or its caller goes away, and how it ends with its process."""

import asyncio
import gc
import math
import pickle
import threading
import time
from contextlib import suppress

import pytest

from writeguard import GuardClosed, LockLost, StateError, WriteGuard
from writeguard.state import SharedTable, read_state

from ..support.callers import SteppedLoop, Thread, queued
from ..support.common import PATIENCE, held, in_thread, is_empty, python, until
from ..support.members import SHARED_KINDS
from .test_members import Stall, failing

pytestmark = pytest.mark.posix


@pytest.fixture(params=SHARED_KINDS)
def location(request, new_location):
    return new_location(request.param)


def test_a_lazy_guard_joins_at_its_first_call(location):
    table = pickle.loads(pickle.dumps(SharedTable(location, lazy=True)))
    assert "lazy=True" in repr(table)
    unused, guard = WriteGuard(state=table), WriteGuard(state=table)
    unused.close()
    with pytest.raises(GuardClosed):
        unused.stats()
    with pytest.raises(StateError, match=r"empty|no state file"):
        read_state(location)
    with guard, guard.exclusive("/a"):
        assert len(read_state(location).members) == 1


EXITING = """
import atexit, os, sys, threading
atexit.register(lambda: print(bool(guard.request(tab, "/at-exit")), flush=True))  # before writeguard is imported
from writeguard import WriteGuard
from writeguard.state import SharedTable
guard = WriteGuard(state=SharedTable(sys.argv[1], member_ttl=600, lazy=True), default_ttl=600)
tab = guard.connect("alice")
guard.request(tab, "/tab"), guard.request("alice", "/plain")
"""


def test_a_process_that_exits_closes_its_guard_after_its_own_atexit_functions(sandbox, join, location):
    guard = join()
    result = python(sandbox, "-W", "error", "-c", EXITING, location)
    assert (result.stdout, result.stderr) == ("True\n", "")
    assert (held(guard), len(guard.snapshot().members)) == ([("alice", "/plain")], 1)
    assert guard.stats().swept == 0  # so it wasn't this one that found it dead


def test_a_block_that_runs_at_exit_stays_protected_and_a_forked_child_closes_only_its_own(sandbox, join, location):
    code = """
import sys, os
from writeguard import WriteGuard
from writeguard.state import SharedTable, read_state
guard = WriteGuard(state=SharedTable(sys.argv[1], member_ttl=600))
guard.request(tab := guard.connect("parent"), "/parent")
if os.fork() == 0:
    guard.request(own := guard.connect("child"), "/child")
    sys.exit()
os.wait()
print([lock.agent for lock in guard.snapshot().locks])
guard.hold("parent", "/block").__enter__()
"""
    guard = join()
    result = python(sandbox, "-W", "ignore::DeprecationWarning", "-c", code, location)
    assert (result.stdout, result.stderr) == ("['parent']\n", "")
    # In a file, the kernel's word of its death has ended the block since.
    left = held(guard)
    assert (left, guard.stats().swept) == (([("parent", "/block")], 0) if "://" in location else ([], 1))


@pytest.mark.parametrize("kind", ["writing", "hold"])
def test_a_block_that_is_cancelled_as_it_is_granted_does_not_block_its_loop(join, kind):
    guard, stall, loop = join(), Stall(join), SteppedLoop()
    block = guard.hold("alice", "/a") if kind == "hold" else guard.writing("alice", "/a", allow_unlocked=True)
    with stall.during():
        task = loop.start(block.__aenter__())
    until(lambda: not is_empty(guard))
    with stall.during():
        task.cancel()
        in_thread(loop.finish, asyncio.wait([task])).result(PATIENCE / 3)  # a plain call would take the whole timeout
    assert task.cancelled()
    assert is_empty(guard)
    loop.close()


def test_no_lease_begins_before_its_call(join):
    guard, calls = join(), []
    database = guard._runner._member.database
    begin = database.begin

    def begin_and_be_called(*args):
        opening = begin(*args)
        if not calls:
            until(lambda: time.time() > opening.real + 0.05)
            calls.extend([time.time(), in_thread(guard.request, "alice", "/a", ttl=1)])
            until(lambda: len(guard._runner._member.inbox.calls) == 2)
        return opening

    with failing(guard, "begin", begin_and_be_called):
        guard.expire()
    assert calls[1].result(PATIENCE).acquired_at >= calls[0]


@pytest.mark.parametrize(("pairs", "paths"), [(150, 1), (2, 9000)], ids=["many rows", "large rows"])
def test_a_member_that_is_behind_catches_up_outside_the_turn(join, monkeypatch, pairs, paths):
    monkeypatch.setattr("writeguard.state._shared.member.IDLE_POLL", 600)
    idle, busy, turns = join(timeout=4 * PATIENCE), join(), []
    for _ in range(pairs):
        busy.release("alice", busy.request("alice", *(f"/{number}" for number in range(paths))))
    replica = idle._runner._member.replica
    follow = replica.follow

    def follow_while_the_other_calls(log, news):
        if len(log) > 3:
            turns.append(in_thread(busy.expire).exception(PATIENCE))
        follow(log, news)

    monkeypatch.setattr(replica, "follow", follow_while_the_other_calls)
    assert idle.request("bob", "/")
    assert turns == [None]


def test_an_error_that_nobody_foresaw_fails_its_call_and_strands_nothing(join):
    guard, other, errors = join(), join(), []

    def dead(members):
        return errors.pop() / 0 if errors else []

    with failing(guard, "dead", dead):
        with suppress(ZeroDivisionError), guard.hold("alice", "/a"):  # which it gets if it took the turn itself
            errors += [1]
        assert is_empty(other)
    with pytest.raises(LockLost), (block := guard.hold("alice", "/a")), failing(guard, "dead", lambda _: 1 / 0):
        with pytest.raises(ZeroDivisionError):
            guard.release_agent("nobody")
        until(lambda: block.lost)
    assert is_empty(guard)


def test_a_wait_that_its_key_gave_a_lock_gives_back_only_its_share_when_its_loop_has_closed(join):
    guard, loop = join(), SteppedLoop()
    loop.loop.set_exception_handler(lambda *_: None)
    lock = guard.request("alice", "/a")
    task = loop.queue(guard, "bob", "/a", key="k", ttl=math.inf)
    loop.loop.close()
    retry = queued(Thread, guard, "bob", "/a", key="k", ttl=math.inf)
    guard.release("alice", lock)
    granted = retry.outcome()
    until(lambda: guard.now() and guard._runner.manager.state.live_lock(granted.token).receivers == 1)
    del task
    gc.collect()
    assert guard.snapshot().locks == (granted,)


# gevent

PATCHING = "from gevent import monkey; monkey.patch_all(); import gevent; "


def test_under_gevent_a_killed_members_hold_ends(process):
    victim = process("guard = join(); block = guard.hold('alice', '/a'); block.__enter__()", member_ttl=1)
    member = process(PATCHING + "guard = join(); heard = []; guard.subscribe(lambda _: heard.append(gevent.get_hub()))")
    assert member("_ = bool(guard.request('bob', '/a'))") is False
    victim.kill()
    assert member("_ = guard.acquire('bob', '/a', ttl=9, timeout=20).agent") == "bob"
    assert until(lambda: member("gevent.sleep(0.01); _ = [hub is gevent.get_hub() for hub in heard]"))[0]


def test_under_gevent_two_guards_of_one_process_exclude_each_other(process):
    member = process(PATCHING + "guards, count = [join(), join()], [0]")
    member(
        "def add(guard): block = guard.exclusive('/p'); block.__enter__(); seen = count[0]; gevent.sleep(0); "
        "count[0] = seen + 1; block.__exit__(None)"
    )
    member("work = [gevent.spawn(lambda g=g: [add(g) for _ in range(5)]) for g in guards * 4]")
    assert member("gevent.joinall(work, raise_error=True); _ = count") == [40]


def test_under_gevent_a_busy_greenlet_keeps_neither_the_turn_nor_the_heartbeat(process, join, tmp_path):
    member = process(PATCHING + "guard = join(); block = guard.hold('alice', '/a'); block.__enter__()", member_ttl=1)
    guard = join(timeout=3)
    member("calls = [gevent.spawn(lambda: any(not guard.now() for _ in iter(int, 1))) for _ in range(3)]")
    member.start(f"gevent.sleep(0.05); any(os.path.exists('{tmp_path}/done') for _ in iter(int, 1)); _ = block.lost")
    end = guard.now() + 2
    until(lambda: guard.now() > end)
    assert held(guard) == [("alice", "/a")]
    (tmp_path / "done").touch()
    assert member.result() is False


def test_under_gevent_a_forked_child_does_not_keep_its_killed_parent_alive(process, join):
    parent = process(PATCHING + "guard = join(); block = guard.hold('alice', '/a'); block.__enter__()", member_ttl=1)
    guard = join()
    # The child's greenlets run while it waits.
    parent("import gevent.socket; os.fork() or (gevent.socket.wait_read(0), os._exit(0))")
    parent.kill()
    until(lambda: is_empty(guard))


def test_a_guard_has_no_thread_until_it_joins(location):
    before = set(threading.enumerate())
    with WriteGuard(state=SharedTable(location, lazy=True)):
        assert set(threading.enumerate()) <= before
