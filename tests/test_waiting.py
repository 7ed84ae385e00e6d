"""One suite for every kind of caller, and for a mix of them."""

import itertools
from functools import partial

import pytest

from writeguard import (
    Deadlock,
    Disconnected,
    GuardClosed,
    LimitExceeded,
    Limits,
    Lock,
    LockConflict,
    LockTimeout,
    Waiter,
    WriteGuard,
)
from writeguard._authority.wakers import ThreadWaker

from .support.callers import CANCELLED, KINDS, Thread, queued
from .support.common import held, is_empty, until
from .support.consistency import check_guard


@pytest.fixture(params=[[kind] for kind in KINDS] + [KINDS], ids=[kind.__name__ for kind in KINDS] + ["mixed"])
def wait(request, monkeypatch):
    """`wait(guard, owner, *paths)` starts an acquire, and returns once it is queued."""
    monkeypatch.setattr(ThreadWaker, "sleep", Thread.sleep)
    kinds = itertools.cycle(request.param)
    guards = set()

    def start(guard, *args, queues=True, **options):
        guards.add(guard)
        return (partial(queued, next(kinds)) if queues else next(kinds))(guard, *args, **options)

    yield start
    for guard in guards:
        guard.close()


def waiting(guard):
    return [waiter.agent for waiter in guard.snapshot().waiters]


def test_a_free_path_is_granted_at_once(guard, wait):
    lock = wait(guard, "alice", "/a", read="/r", ttl=5, note="n", key="k", timeout=0, queues=False).outcome()
    assert lock == Lock(1, "alice", ("/a",), ("/r",), None, "n", 0, 5, 5, "k")


def test_a_release_hands_the_lock_over_in_order(guard, clock, wait):
    lock = guard.request("holder", "/a")
    callers = [wait(guard, f"agent-{number}", "/a", ttl=60) for number in range(4)]
    for number, caller in enumerate(callers):
        clock.advance(1)
        guard.release(lock.agent, lock)
        assert held(guard) == [(f"agent-{number}", "/a")]  # before the waiter has even woken
        lock = caller.outcome()
        assert (lock.acquired_at, lock.expires_at) == (number + 1, number + 61)
    assert guard.stats().wait_seconds == 1 + 2 + 3 + 4


def test_a_waiter_for_a_parent_is_not_starved_by_holds_on_its_children(guard, wait):
    first, second = guard.request("one", "/a/1"), guard.request("two", "/a/2")
    parent = wait(guard, "parent", "/a", note="all of it")
    guard.release("one", first)
    denied = guard.request("one", "/a/1")
    assert denied.conflicts == () and denied.retry_after is None
    assert (
        denied.waiters
        == guard.snapshot().waiters
        == (Waiter("parent", None, ("/a",), (), "all of it", 0, (second.token,)),)
    )
    with pytest.raises(LockConflict, match="parent has waited"):
        guard.authorize("one", "/a/1", allow_unlocked=True)
    assert guard.request("one", "/ab")
    guard.release("two", second)
    assert parent.outcome().paths == ("/a",)


def test_readers_are_let_in_together_but_not_past_a_writer(guard, wait):
    lock = guard.request("holder", "/a")
    readers = [wait(guard, name, read="/a") for name in ("r1", "r2")]
    wait(guard, "writer", "/a")
    wait(guard, "r3", read="/a")
    guard.release("holder", lock)
    assert all(isinstance(reader.outcome(), Lock) for reader in readers)
    assert waiting(guard) == ["writer", "r3"]


def test_a_holder_passes_the_waiters_that_it_blocks_directly_or_not(guard, wait):
    guard.request("alice", "/a")
    guard.request("other", "/x")
    wait(guard, "direct", "/a", "/b")
    wait(guard, "indirect", "/b", "/c")
    wait(guard, "unrelated", "/x", "/y")
    assert guard.request("alice", "/a/1") and guard.request("alice", "/c") and guard.request("alice", "/b")
    assert [waiter.agent for waiter in guard.request("alice", "/y").waiters] == ["unrelated"]


def test_a_wait_passes_once_its_owner_gains_a_lock_that_blocks_the_one_ahead(guard, wait):
    lock = guard.request("holder", "/a")
    wait(guard, "alice", "/a")
    wait(guard, "bob", "/a", "/b")
    second = wait(guard, "alice", "/b")
    guard.release("holder", lock)
    assert second.outcome().paths == ("/b",) and waiting(guard) == ["bob"]


def test_a_vanished_holders_lease_frees_the_waiter_with_no_other_call(wait):
    guard = WriteGuard(deadlock_after=None)
    lock = guard.request("ghost", "/a", ttl=0.1)
    assert wait(guard, "bob", "/a", queues=False).outcome().acquired_at >= lock.expires_at


@pytest.mark.parametrize("shorten", ["renew", "grace", "hand-over"])
def test_a_sleeping_waiter_learns_of_a_nearer_deadline(wait, shorten):
    guard = WriteGuard(deadlock_after=None)
    tab = guard.connect("alice", grace=0.05)
    lock = guard.request(tab, "/a")
    if shorten == "hand-over":
        wait(guard, "ghost", "/a", ttl=0.05)
    bob = wait(guard, "bob", "/a")
    {"renew": lambda: guard.renew(tab, lock, 0.05), "grace": tab.close, "hand-over": lambda: guard.revoke(lock)}[
        shorten
    ]()
    assert bob.outcome().agent == "bob"


def test_a_pin_holds_a_waiter_until_its_block_ends(guard, wait):
    with guard.writing("alice", "/a", allow_unlocked=True):
        bob = wait(guard, "bob", "/a")
        assert guard.snapshot().waiters[0].blocked_by == (guard.snapshot().pins[0].token,)
    assert bob.outcome().agent == "bob"


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_timeout_runs_on_real_time_explains_itself_and_leaves_nothing(guard, wait, timeout):
    lock = guard.request("alice", "/a")
    error = wait(guard, "bob", "/a", timeout=timeout, queues=False).outcome()
    assert isinstance(error, LockTimeout) and error.denied.conflicts[0].lock == lock
    assert (waiting(guard), guard.stats().timeouts, guard._core.room._arrivals <= bool(timeout)) == ([], 1, True)


def time_out_now(guard, agent):
    [wait] = guard._core.queue.owned_by(agent)
    wait.gives_up_at = 0
    return wait.waker.wake


def test_a_timeout_lets_those_behind_move_up(guard, wait):
    guard.request("alice", "/a/1")
    bob, carol = wait(guard, "bob", "/a", timeout=600), wait(guard, "carol", "/a/2")
    time_out_now(guard, "bob")()
    assert isinstance(bob.outcome(), LockTimeout) and bob.outcome().denied.waiters == ()
    assert carol.outcome().agent == "carol" and waiting(guard) == []


def test_a_grant_that_arrives_as_the_time_runs_out_is_kept(guard, wait):
    lock = guard.request("alice", "/a")
    bob = wait(guard, "bob", "/a", timeout=600)
    with guard._gate._mutex:
        time_out_now(guard, "bob")()
        guard.release("alice", lock)
    assert (bob.outcome(),) == guard.snapshot().locks and guard.stats().timeouts == 0


def test_cancelling_during_the_wait_lets_those_behind_move_up(guard, wait):
    guard.request("alice", "/a/1")
    bob, carol = wait(guard, "bob", "/a"), wait(guard, "carol", "/a/2")
    bob.cancel()
    assert bob.outcome() == CANCELLED and carol.outcome().agent == "carol"
    assert held(guard) == [("alice", "/a/1"), ("carol", "/a/2")] and waiting(guard) == []


def test_cancelling_as_the_grant_arrives_gives_it_to_the_next_waiter(guard, wait):
    lock = guard.request("alice", "/a")
    bob, carol = wait(guard, "bob", "/a"), wait(guard, "carol", "/a")
    bob.cancel(first=lambda: guard.release("alice", lock))
    assert bob.outcome() == CANCELLED and (carol.outcome(),) == guard.snapshot().locks
    assert guard.stats().granted == 3 and waiting(guard) == []


def test_a_cancelled_call_spares_a_grant_that_its_key_gave_to_another(guard, wait):
    lock = guard.request("alice", "/a")
    bob = wait(guard, "bob", "/a", key="k")
    bob.cancel(first=lambda: (guard.release("alice", lock), guard.request("bob", "/a", key="k")))
    assert bob.outcome() == CANCELLED and held(guard) == [("bob", "/a")]


def test_a_cancelled_call_spares_a_grant_that_was_adopted(guard, wait):
    lock, tab = guard.request("alice", "/a"), guard.connect("bob")
    bob = wait(guard, "bob", "/a")
    bob.cancel(first=lambda: (guard.release("alice", lock), tab.adopt(guard.snapshot().locks)))
    assert bob.outcome() == CANCELLED and held(guard) == [("bob", "/a")]


def test_waits_with_one_key_get_one_lock(guard, wait):
    lock = guard.request("alice", "/a")
    first, _, second = wait(guard, "bob", "/a", key="k"), wait(guard, "carol", "/a"), wait(guard, "bob", "/a", key="k")
    other = wait(guard, "bob", "/a/else", key="k")
    guard.release("alice", lock)
    assert (first.outcome(),) == (second.outcome(),) == guard.snapshot().locks
    assert isinstance(other.outcome(), ValueError) and waiting(guard) == ["carol"]


def test_a_sweep_fails_the_owners_waits_and_serves_the_rest(guard, wait):
    tab, other_tab = guard.connect("bob", grace=5), guard.connect("bob")
    guard.request("alice", "/a")
    guard.request("bob", "/b")
    closed, *swept = [wait(guard, owner, "/a") for owner in (tab, other_tab, "bob")]
    carol = wait(guard, "carol", "/b")
    assert (
        len(guard.snapshot(agent="bob").waiters) == 3 and guard.snapshot("/b/1").waiters == guard.snapshot().waiters[3:]
    )
    assert guard.snapshot("/", agent="carol").waiters == guard.snapshot().waiters[3:]
    tab.close()
    assert isinstance(closed.outcome(), Disconnected) and waiting(guard) == ["bob", "bob", "carol"]
    guard.release_agent("bob")
    assert all(isinstance(caller.outcome(), Disconnected) for caller in swept)
    assert carol.outcome().agent == "carol" and waiting(guard) == []


def test_adopting_the_lock_in_its_way_frees_a_wait(guard, wait):
    lock, tab = guard.request("alice", "/a"), guard.connect("alice")
    caller = wait(guard, tab, "/a/1")
    tab.adopt([lock])
    assert caller.outcome().connection == tab.id


def test_close_fails_every_wait(guard, wait):
    guard.request("alice", "/a")
    callers = [wait(guard, name, "/a") for name in ("bob", "carol")]
    guard.close()
    assert all(isinstance(caller.outcome(), GuardClosed) for caller in callers)


def test_limits_reach_waiters(wait):
    guard = WriteGuard(limits=Limits(held_paths=2, waiters=2))
    lock = guard.request("alice", "/a")
    greedy, modest = wait(guard, "bob", "/a", "/b", "/c"), wait(guard, "carol", "/a")
    assert wait(guard, "dave", "/a", queues=False).outcome().limit == "waiters"
    guard.release("alice", lock)
    assert isinstance(greedy.outcome(), LimitExceeded) and modest.outcome().agent == "carol"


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
    until(lambda: guard._core.lookout._search_at == float("inf"))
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
