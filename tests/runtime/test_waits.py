"""Moments in a wait that only the runtime's insides can bring about or show."""

import signal
import sys
import threading

import anyio
import pytest

from writeguard import LockTimeout, WriteGuard
from writeguard._engine.claim import Claim
from writeguard._runtime.operations import GIVE_BACK, REQUEST
from writeguard._runtime.wakers import TaskWaker, task_waker

from ..support.callers import SteppedLoop
from ..support.common import held, in_thread, until, waiting


def time_out_now(guard, agent):
    [wait] = guard._runner.manager.state.queue.owned_by(agent)
    sleeper = guard._runner._dispatcher.sleepers._by_arrival[wait.arrival]
    sleeper.gives_up_at = 0
    return sleeper.waker.wake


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
    with guard._runner._mutex:
        time_out_now(guard, "bob")()
        guard.release("alice", lock)
    assert (bob.outcome(),) == guard.snapshot().locks
    assert guard.stats().timeouts == 0


def test_a_call_with_no_time_to_wait_never_joins_the_queue(guard, wait):
    guard.request("alice", "/a")
    assert isinstance(wait(guard, "bob", "/a", timeout=0, queues=False).outcome(), LockTimeout)
    assert guard._runner.manager.state.last_arrival == 0


def test_giving_back_twice_does_not_take_another_calls_share(guard):
    wanted = Claim("bob", ("/a",), key="k")
    guard._runner.run(REQUEST, wanted)
    guard.request("bob", "/a", key="k")
    for _ in range(2):  # as after an interrupt
        guard._runner.run(GIVE_BACK, wanted)
    assert held(guard) == [("bob", "/a")]


def test_a_waiter_sleeps_until_its_lease_and_is_not_woken_for_less(guard, monkeypatch):
    naps, sleep = [], TaskWaker.sleep
    monkeypatch.setattr(TaskWaker, "sleep", lambda waker, alarms: naps.append(min(alarms).seconds) or sleep(waker, []))
    with WriteGuard(clock=guard.now, deadlock_after=None) as quiet:
        loop, lock = SteppedLoop(), quiet.request("alice", "/a", ttl=500)
        tasks = [loop.start(quiet.acquire_async(agent, "/a")) for agent in ("bob", "carol")]
        for ttl in (600, 400, 450, 0.25):
            quiet.renew("alice", lock, ttl)
            loop.turn()
        loop.close()
    assert naps == [500, 500, 400, 0.25]  # carol takes over from bob, as the newer
    assert all(task.cancelled() for task in tasks)


@pytest.mark.posix
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_release_by_a_signal_handler_wakes_a_task_on_the_idle_loop(guard, backend):
    lock = guard.request("alice", "/a")

    def signal_when_idle():
        main = threading.main_thread().ident
        until(lambda: guard.stats().waiters and sys._current_frames()[main].f_code.co_name in ("select", "get_events"))
        # Python misses a signal that comes just before the system call, until that returns.
        until(lambda: signal.pthread_kill(main, signal.SIGUSR1) or not guard.stats().waiters)

    previous = signal.signal(signal.SIGUSR1, lambda *_: guard.release("alice", lock))
    try:
        signalling = in_thread(signal_when_idle)
        assert anyio.run(guard.acquire_async, "bob", "/a", backend=backend).agent == "bob"
        signalling.result()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_waking_a_task_whose_trio_run_has_ended_does_nothing():
    async def make():
        return task_waker()

    waker = anyio.run(make, backend="trio")
    waker.wake()
    assert not waker._event.is_set()


def test_when_the_timekeeper_leaves_another_waiter_wakes_for_the_lease(clock):
    guard, loop = WriteGuard(clock=clock, deadlock_after=None), SteppedLoop()
    lock = guard.request("ghost", "/a")
    bob, carol = (loop.start(guard.acquire_async(agent, "/a")) for agent in ("bob", "carol"))
    guard.renew("ghost", lock, 0.01)
    carol.cancel()
    loop.turn()
    clock.advance(1)
    assert loop.finish(bob).agent == "bob"
    loop.close()
