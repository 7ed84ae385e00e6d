"""Cycles of waiters, for every kind of caller."""

import gc
import time

import pytest

from writeguard import Deadlock, LockTimeout

from ..support.callers import Thread, abandoned_wait, queued
from ..support.common import held, is_empty, until, waiting


def test_opposite_orders_end_in_one_deadlock_for_the_newest(new_guard, wait):
    guard = new_guard(deadlock_after=0.05)
    guard.request("alice", "/x")
    bobs = guard.request("bob", "/y")
    bystander, alice = wait(guard, "carol", "/x"), wait(guard, "alice", "/y")
    error = wait(guard, "bob", "/x").outcome()
    assert isinstance(error, Deadlock)
    assert error.cycle == ("bob", "alice")
    assert "bob -> alice -> bob" in str(error)
    assert error.denied.conflicts[0].lock.agent == "alice"
    assert held(guard) == [("alice", "/x"), ("bob", "/y")]
    assert waiting(guard) == ["carol", "alice"]
    guard.release("bob", bobs)
    assert alice.outcome().agent == "alice"
    assert guard.stats().deadlocks == 1
    assert not bystander.is_done()


def test_opposite_orders_in_one_call_each_do_not_deadlock(new_guard, wait):
    guard = new_guard(deadlock_after=0)
    lock = guard.request("holder", "/x", "/y")
    for caller in [wait(guard, "alice", "/x", "/y"), wait(guard, "bob", "/y", "/x")]:
        guard.release(lock.agent, lock)
        lock = caller.outcome()
    assert guard.release("bob", lock)
    assert is_empty(guard)
    assert guard.stats().deadlocks == 0


def test_a_cycle_through_queue_order_lets_that_waiter_through(new_guard, wait):
    guard = new_guard(deadlock_after=0.05)
    guard.request("alice", "/a")
    guard.request("carol", "/c")
    wait(guard, "bob", "/b", "/c")
    wait(guard, "carol", "/a")
    assert wait(guard, "alice", "/b").outcome().paths == ("/b",)
    assert guard.stats().deadlocks == 0
    assert waiting(guard) == ["bob", "carol"]


def test_a_cycle_is_found_after_the_newest_waiter_has_left(new_guard, wait):
    guard = new_guard(deadlock_after=0.3)
    guard.request("alice", "/x")
    guard.request("bob", "/y")
    wait(guard, "alice", "/y")
    bob = wait(guard, "bob", "/x")
    wait(guard, "carol", "/x").cancel()
    assert isinstance(bob.outcome(), Deadlock)


def test_with_detection_off_a_cycle_lasts_until_a_timeout(new_guard, wait):
    guard = new_guard(deadlock_after=None)
    guard.request("alice", "/x")
    guard.request("bob", "/y")
    wait(guard, "alice", "/y")
    assert isinstance(wait(guard, "bob", "/x", timeout=0.05, queues=False).outcome(), LockTimeout)


@pytest.mark.parametrize("closed_by", ["a wait", "a lock", "an adoption"])
def test_a_cycle_has_to_last_itself_however_long_its_members_have_waited(new_guard, closed_by):
    with new_guard(deadlock_after=0.3) as guard:
        alice = guard.connect("alice")
        guard.request("bob", "/y")
        first = guard.request("alice" if closed_by == "an adoption" else "idle", "/x/1")
        callers = [queued(Thread, guard, alice, "/y")]
        if closed_by == "a wait":
            guard.request(alice, "/x/2")
        else:
            if closed_by == "a lock":
                queued(Thread, guard, alice, "/x/1")
            callers.append(queued(Thread, guard, "bob", "/x"))
        until(lambda: guard.now() - guard.snapshot().waiters[-1].since > 0.25)
        closed_at = time.monotonic()
        if closed_by == "a wait":
            callers.append(queued(Thread, guard, "bob", "/x"))
        elif closed_by == "a lock":
            guard.revoke(first)
        else:
            alice.adopt([first])
        assert isinstance(callers[-1].outcome(), Deadlock)
        assert time.monotonic() >= closed_at + 0.3


def test_a_cycle_that_ends_by_itself_in_time_fails_nobody(new_guard):
    with new_guard(deadlock_after=1) as guard:
        guard.request("bob", "/y")
        queued(Thread, guard, "alice", "/y")
        since = guard.snapshot().waiters[0].since
        until(lambda: guard.now() - since > 0.85)
        with guard.hold("alice", "/x"):
            bob = queued(Thread, guard, "bob", "/x")
            until(lambda: guard.now() - since > 1.2)
        assert bob.outcome().paths == ("/x",)


@pytest.mark.parametrize("fate", ["stop", "close"])
@pytest.mark.parametrize("task_is", ["oldest", "newest"])
@pytest.mark.slow
def test_a_cycle_is_broken_although_a_waiting_tasks_loop_no_longer_runs(new_guard, fate, task_is):
    with new_guard(deadlock_after=0.3) as guard:
        for agent in ("alice", "bob", "idle"):
            guard.request(agent, f"/{agent}")
        loops = [abandoned_wait(guard, "/idle")] if task_is == "oldest" else []
        queued(Thread, guard, "bob", "/idle")  # a search is due from now on, and will find the cycle young
        until(lambda: guard.now() - guard.snapshot().waiters[-1].since > 0.05)
        queued(Thread, guard, "alice", "/bob")
        bob = queued(Thread, guard, "bob", "/alice")
        [loop] = loops or [abandoned_wait(guard, "/idle")]
        getattr(loop, fate)()
        assert bob.outcome().cycle == ("bob", "alice")
        loop.close()
    gc.collect()
