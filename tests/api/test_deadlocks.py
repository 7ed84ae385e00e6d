"""Cycles of waiters, for every kind of caller."""

from writeguard import Deadlock, LockTimeout, WriteGuard

from ..support.common import held, is_empty, waiting


def test_opposite_orders_end_in_one_deadlock_for_the_newest(wait):
    guard = WriteGuard(deadlock_after=0.05)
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


def test_opposite_orders_in_one_call_each_do_not_deadlock(wait):
    guard = WriteGuard(deadlock_after=0)
    lock = guard.request("holder", "/x", "/y")
    for caller in [wait(guard, "alice", "/x", "/y"), wait(guard, "bob", "/y", "/x")]:
        guard.release(lock.agent, lock)
        lock = caller.outcome()
    assert guard.release("bob", lock)
    assert is_empty(guard)
    assert guard.stats().deadlocks == 0


def test_a_cycle_through_queue_order_lets_that_waiter_through(wait):
    guard = WriteGuard(deadlock_after=0.05)
    guard.request("alice", "/a")
    guard.request("carol", "/c")
    wait(guard, "bob", "/b", "/c")
    wait(guard, "carol", "/a")
    assert wait(guard, "alice", "/b").outcome().paths == ("/b",)
    assert guard.stats().deadlocks == 0
    assert waiting(guard) == ["bob", "carol"]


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
