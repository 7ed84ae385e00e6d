"""A question takes no turn, so it waits for nobody, unless something has to be decided first."""

import threading
import time

import anyio
import pytest

from writeguard import LockConflict, Unavailable
from writeguard.testing import ManualClock

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, held, in_thread, until
from ..support.members import SHARED_KINDS
from .conftest import at_rest, impatient
from .test_members import Stall, failing


@pytest.fixture(params=SHARED_KINDS)
def kind(request):
    return request.param


@pytest.fixture
def location(kind, new_location):
    return new_location(kind)


@pytest.mark.parametrize("has", ["nothing", "a block", "a wait", "a subscriber"])
def test_every_question_is_answered_while_another_member_has_the_turn(join, has):
    guard, stall = join(history=5), Stall(join)
    if has == "a block":
        (block := guard.hold("carol", "/c")).__enter__()
    elif has == "a subscriber":
        guard.subscribe(id)
    tab, lock = guard.connect("bob"), stall.guard.request("alice", "/a")
    if has == "a wait":
        queued(Thread, guard, "carol", "/a")
    with stall.during():
        until_polled = guard.now() + 0.3
        until(lambda: guard.now() > until_polled)
        assert lock in guard.snapshot().locks
        assert (guard.get(lock), guard.history(since=guard.stamp()), tab.closed) == (lock, (), False)
        assert [conflict.lock for conflict in guard.conflicts("bob", "/a")] == [lock]
        assert anyio.run(guard.aio.get, lock) == lock
        guard.authorize("alice", "/a", since=guard.stamp())
        with pytest.raises(LockConflict):
            guard.authorize("bob", "/a")
        assert stall.is_stalled
    if has == "a block":
        block.__exit__(None)


@pytest.mark.parametrize("kind", ["sqlite"])  # PostgreSQL ends a turn that has stalled.
def test_so_it_is_after_the_members_own_release_has_got_stuck(join, kind):
    guard, stall = join(), Stall(join)
    lock = guard.request("alice", "/a")
    with stall.during():
        with impatient(guard, 0.1), pytest.raises(Unavailable):
            guard.release("alice", lock)  # which it goes on trying
        assert guard.get(lock) == lock
        assert stall.is_stalled
    until(lambda: not held(guard))


def test_so_it_is_by_a_member_that_has_fallen_behind_the_log(join):
    guard, stall = join(), Stall(join)
    for _ in range(30):
        stall.guard.release("bob", stall.guard.request("bob", *(f"/{'n' * 100}/{number}" for number in range(300))))
    lock = stall.guard.request("alice", "/a")
    with stall.during():
        assert guard.snapshot().locks == (lock,)
        assert stall.is_stalled


def test_a_question_writes_nothing_and_sees_what_has_just_returned(join):
    guard, other = at_rest(join()), join()
    for _ in range(20):
        lock = other.request("alice", "/a")
        with failing(guard, "commit", lambda *_: 1 / 0):
            assert guard.get(lock) == lock
        other.release("alice", lock)
        assert guard.get(lock) is None


def test_a_lease_that_is_due_is_not_taken_for_ended_while_its_renewal_commits(join):
    guard, renewer = join(clock=(clock := ManualClock())), join(clock=clock)
    lock, database = renewer.request("alice", "/a", ttl=10), renewer._runner._member.database
    commit, asked, answers = database.commit, threading.Event(), []
    begin = guard._runner._member.database.begin

    def commit_late(*args):
        clock.advance(6)
        answers.append(in_thread(guard.get, lock))
        until(lambda: asked.is_set() or answers[0].done())
        commit(*args)

    clock.advance(5)
    with failing(renewer, "commit", commit_late), failing(guard, "begin", lambda *args: asked.set() or begin(*args)):
        renewed = renewer.renew("alice", lock)
    assert answers[0].result(PATIENCE) == renewed


def test_a_question_ends_what_is_due_and_keeps_the_tables_time_from_going_back(join):
    readings = [time.time()]
    guard, other = (join(clock=lambda: readings[-1]) for _ in range(2))
    guard.request("alice", "/a", ttl=10)
    readings.append(readings[0] + 10)
    assert (held(guard), guard.stats().expired) == ([], 1)
    readings.append(readings[0] - 100)
    assert guard.now() == readings[1]
    readings.append(readings[2] + 1)
    assert other.now() == readings[1] + 1
