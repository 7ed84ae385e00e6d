"""Cycles of waiters, for every kind of caller."""

import math
import time

import pytest

from writeguard import Deadlock, LockTimeout, WriteGuard

from .support.common import held, is_empty, until, waiting
from .support.consistency import check_guard


def has_no_search_due(guard):
    guard.now()
    return guard._core.lookout._search_at == math.inf


def test_opposite_orders_end_in_one_deadlock_for_the_newest(wait):
    guard = WriteGuard(deadlock_after=0.05)
    guard.request("alice", "/x")
    bobs = guard.request("bob", "/y")
    bystander, alice = wait(guard, "carol", "/x"), wait(guard, "alice", "/y")
    error = wait(guard, "bob", "/x").outcome()
    assert isinstance(error, Deadlock) and error.cycle == ("bob", "alice")
    assert "bob -> alice -> bob" in str(error) and error.denied.conflicts[0].lock.agent == "alice"
    assert held(guard) == [("alice", "/x"), ("bob", "/y")] and waiting(guard) == ["carol", "alice"]
    guard.release("bob", bobs)
    assert alice.outcome().agent == "alice" and guard.stats().deadlocks == 1 and not bystander.is_done()


def test_opposite_orders_in_one_call_each_do_not_deadlock(wait):
    guard = WriteGuard(deadlock_after=0)
    lock = guard.request("holder", "/x", "/y")
    for caller in [wait(guard, "alice", "/x", "/y"), wait(guard, "bob", "/y", "/x")]:
        guard.release(lock.agent, lock)
        lock = caller.outcome()
    assert guard.release("bob", lock) and is_empty(guard) and guard.stats().deadlocks == 0


def test_a_cycle_through_queue_order_lets_that_waiter_through(wait):
    guard = WriteGuard(deadlock_after=0.05)
    guard.request("alice", "/a")
    guard.request("carol", "/c")
    wait(guard, "bob", "/b", "/c")
    wait(guard, "carol", "/a")
    assert wait(guard, "alice", "/b").outcome().paths == ("/b",)
    assert guard.stats().deadlocks == 0 and waiting(guard) == ["bob", "carol"]
    check_guard(guard)


def test_a_cycle_that_forms_with_no_new_waiter_is_found(wait):
    guard = WriteGuard(deadlock_after=0.02)
    lock = guard.request("holder", "/x")
    guard.request("bob", "/y")
    wait(guard, "alice", "/x")
    wait(guard, "alice", "/y")
    bob = wait(guard, "bob", "/x")
    until(lambda: has_no_search_due(guard))
    guard.release("holder", lock)
    assert bob.outcome().cycle == ("bob", "alice")


def test_a_cycle_is_found_after_the_newest_waiter_has_left(wait):
    guard = WriteGuard(deadlock_after=0.3)
    guard.request("alice", "/x")
    guard.request("bob", "/y")
    wait(guard, "alice", "/y")
    bob = wait(guard, "bob", "/x")
    wait(guard, "carol", "/x").cancel()
    assert isinstance(bob.outcome(), Deadlock)


def test_with_detection_off_a_cycle_lasts_until_a_timeout(wait):
    guard = WriteGuard(deadlock_after=None)
    guard.request("alice", "/x")
    guard.request("bob", "/y")
    wait(guard, "alice", "/y")
    assert isinstance(wait(guard, "bob", "/x", timeout=0.05, queues=False).outcome(), LockTimeout)


def test_a_young_cycle_is_given_its_time_even_when_a_search_is_due(wait):
    guard = WriteGuard(deadlock_after=0.2)
    guard.request("alice", "/x"), guard.request("bob", "/y")
    started = time.monotonic()
    wait(guard, "alice", "/y")
    bob = wait(guard, "bob", "/x")
    with guard._gate._mutex:
        guard._core.lookout._search_at = 0
        guard.now()
    assert isinstance(bob.outcome(), Deadlock) and time.monotonic() - started >= 0.2


def test_a_victim_is_told_of_what_was_ahead_and_those_behind_it_move_up(wait, clock):
    guard = WriteGuard(clock=clock, deadlock_after=600)
    guard.request("alice", "/x", ttl=5), guard.request("bob", "/y")
    wait(guard, "alice", "/y")
    bobs = [wait(guard, "bob", "/x", "/z") for _ in range(2)]
    carol = wait(guard, "carol", "/z", ttl=7)
    with guard._gate._mutex:
        guard._core.lookout._after = guard._core.lookout._search_at = 0
        assert guard.stats().deadlocks == 0 and guard.stats().deadlocks == 2
    assert [(bob.outcome().denied.retry_after, bob.outcome().denied.waiters) for bob in bobs] == [(5, ())] * 2
    assert carol.outcome().expires_at == 7


@pytest.mark.parametrize("by", ["its owner's release", "another's cancellation"])
def test_a_cycle_that_forms_when_a_wait_loses_its_right_to_pass_is_found(wait, by):
    """Nobody is looked at again in either case, so only the loss itself can bring on a search."""
    guard = WriteGuard(deadlock_after=0.02)
    guard.request("idle", "/idle"), guard.request("carol", "/c"), guard.request("alice", "/kept")
    lock = guard.request("alice", "/a")
    link = wait(guard, "link", "/idle/1", "/a", "/link")
    wait(guard, "near", "/idle/2", "/near")
    wait(guard, "bob", "/c", "/link", "/near", "/b")
    wait(guard, "carol", "/kept")
    alice = wait(guard, "alice", "/idle/3", "/b")  # passes bob, whom she blocks through link
    until(lambda: has_no_search_due(guard))
    assert guard.stats().deadlocks == 0
    guard.release("alice", lock) if by == "its owner's release" else link.cancel()
    assert alice.outcome().cycle == ("alice", "bob", "carol")
