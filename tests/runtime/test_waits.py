"""Moments in a wait that only the runtime's insides can bring about or show."""

import gc
import math
import time

import anyio
import pytest

from writeguard import Deadlock, LockTimeout, WriteGuard
from writeguard._authority.room import Wait
from writeguard._authority.wakers import TaskWaker

from ..support.callers import SteppedLoop, Thread, abandoned_wait, queued
from ..support.common import held, until, waiting


def time_out_now(guard, agent):
    [wait] = guard._core.queue.owned_by(agent)
    wait.gives_up_at = 0
    return wait.waker.wake


def test_a_timeout_lets_those_behind_move_up(guard, wait):
    guard.request("alice", "/a/1")
    bob, carol = wait(guard, "bob", "/a", timeout=600), wait(guard, "carol", "/a/2")
    time_out_now(guard, "bob")()
    assert isinstance(bob.outcome(), LockTimeout)
    assert bob.outcome().denied.waiters == ()
    assert carol.outcome().agent == "carol"
    assert waiting(guard) == []


def test_a_grant_that_arrives_as_the_time_runs_out_is_kept(guard, wait):
    lock = guard.request("alice", "/a")
    bob = wait(guard, "bob", "/a", timeout=600)
    with guard._gate._mutex:
        time_out_now(guard, "bob")()
        guard.release("alice", lock)
    assert (bob.outcome(),) == guard.snapshot().locks
    assert guard.stats().timeouts == 0


def test_a_lock_that_ends_between_the_try_and_the_queue_is_not_missed(guard, wait, monkeypatch):
    lock, start = guard.request("alice", "/a"), Wait.__init__
    monkeypatch.setattr(Wait, "__init__", lambda *args: guard.release("alice", lock) and start(*args))
    assert wait(guard, "bob", "/a", ttl=5, timeout=0, queues=False).outcome().expires_at == 5


def test_a_call_with_no_time_to_wait_never_joins_the_queue(guard, wait):
    guard.request("alice", "/a")
    assert isinstance(wait(guard, "bob", "/a", timeout=0, queues=False).outcome(), LockTimeout)
    assert guard._core.room._arrivals == 0


def test_giving_back_twice_does_not_take_another_calls_share(guard):
    wanted = guard._door.request("bob", ("/a",), (), None, "", "k")
    guard._gate.run(guard._desk.request, wanted)
    guard.request("bob", "/a", key="k")
    for _ in range(2):  # as after an interrupt
        guard._gate.run(guard._desk.give_back, wanted)
    assert held(guard) == [("bob", "/a")]


def test_a_waker_knows_that_trio_has_ended():
    async def make():
        return TaskWaker()

    assert anyio.run(make, backend="trio").wake() is False


def test_a_waiter_sleeps_until_its_lease_and_is_not_woken_for_less(guard, monkeypatch):
    naps, sleep = [], TaskWaker.sleep
    monkeypatch.setattr(TaskWaker, "sleep", lambda waker, seconds: naps.append(seconds) or sleep(waker, math.inf))
    with WriteGuard(clock=guard.now, deadlock_after=None) as quiet:
        loop, lock = SteppedLoop(), quiet.request("alice", "/a", ttl=500)
        tasks = [loop.start(quiet.acquire_async(agent, "/a")) for agent in ("bob", "carol")]
        for ttl in (600, 400, 450, 0.25):
            quiet.renew("alice", lock, ttl)
            loop.turn()
        loop.close()
    assert naps == [500, math.inf, 400, 0.25]
    assert all(task.cancelled() for task in tasks)


def test_the_lookout_passes_over_a_closed_loop(clock):
    with WriteGuard(clock=clock, deadlock_after=600) as guard:
        guard.request("alice", "/a")
        queued(Thread, guard, "bob", "/a")
        abandoned_wait(guard).close()
        queued(Thread, guard, "carol", "/a")
        guard.release_agent("carol")
        assert guard._core.lookout._keeper == 1  # before another call could see to it
        assert waiting(guard) == ["bob"]
    gc.collect()


def has_no_search_due(guard):
    guard.now()
    return guard._core.lookout._search_at == math.inf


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


def test_a_young_cycle_is_given_its_time_even_when_a_search_is_due(wait):
    guard = WriteGuard(deadlock_after=0.2)
    guard.request("alice", "/x"), guard.request("bob", "/y")
    started = time.monotonic()
    wait(guard, "alice", "/y")
    bob = wait(guard, "bob", "/x")
    with guard._gate._mutex:
        guard._core.lookout._search_at = 0
        guard.now()
    assert isinstance(bob.outcome(), Deadlock)
    assert time.monotonic() - started >= 0.2


def test_a_victim_is_told_of_what_was_ahead_and_those_behind_it_move_up(wait, clock):
    guard = WriteGuard(clock=clock, deadlock_after=600)
    guard.request("alice", "/x", ttl=5), guard.request("bob", "/y")
    wait(guard, "alice", "/y")
    bobs = [wait(guard, "bob", "/x", "/z") for _ in range(2)]
    carol = wait(guard, "carol", "/z", ttl=7)
    with guard._gate._mutex:
        guard._core.lookout._after = guard._core.lookout._search_at = 0
        assert guard.stats().deadlocks == 0
        assert guard.stats().deadlocks == 2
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
