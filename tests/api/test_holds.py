"""Blocks, and the windows of cancellation that only event loops have."""

import asyncio
import gc
import signal
import sys
import threading
import time
import types

import anyio
import pytest
import trio
import trio.testing

from writeguard import Deadlock, LockLost, LockTimeout, WriteGuard

from ..support.callers import KINDS, SteppedLoop, Thread, abandoned_wait, queued
from ..support.common import PATIENCE, held, in_thread, is_empty, until, waiting
from ..support.members import soon

on_both_loops = pytest.mark.parametrize("backend", ["asyncio", "trio"])


def test_leaving_an_inner_hold_still_keeps_others_out(guard):
    with guard.hold("alice", "/a", note="outer") as outer:
        with guard.hold("alice", "/a"):
            pass
        assert guard.request("bob", "/a").conflicts[0].lock == outer
        assert outer.note == "outer"
    assert is_empty(guard)


def test_a_hold_may_be_released_early(guard):
    with guard.hold("alice", "/a") as hold:
        assert guard.release("alice", hold)
        guard.request("bob", "/a")
    assert held(guard) == [("bob", "/a")]


@on_both_loops
def test_a_task_cancelled_before_the_wait_changes_nothing(guard, backend):
    async def main():
        with anyio.CancelScope() as scope:
            scope.cancel()
            await guard.acquire_async("alice", "/a")
        return scope.cancelled_caught

    assert anyio.run(main, backend=backend)
    assert guard.snapshot().seq == 0


@on_both_loops
def test_a_task_cancelled_inside_its_block_serves_the_next_waiter(guard, backend):
    async def main():
        with anyio.CancelScope() as scope:
            async with guard.hold("alice", "/a"):
                bob = queued(Thread, guard, "bob", "/a")
                scope.cancel()
                await anyio.sleep_forever()
        return bob

    assert (anyio.run(main, backend=backend).outcome(),) == guard.snapshot().locks


@on_both_loops
def test_an_async_block_raises_its_own_exception_or_lock_lost(guard, backend):
    async def main(error):
        async with guard.hold("alice", "/a") as hold:
            guard.revoke(hold)
            if error:
                raise error

    for error, raised in ((KeyError, KeyError), (None, LockLost)):
        with pytest.raises(raised):
            anyio.run(main, error, backend=backend)


@pytest.mark.tables("memory", "file")  # it counts turns of the loop
def test_a_task_cancelled_after_it_was_woken_gives_the_grant_back(guard):
    for turns in range(3):
        lock, loop = guard.request("alice", "/a"), SteppedLoop()
        task = loop.queue(guard, "bob", "/a")
        guard.release("alice", lock)
        for _ in range(turns):
            loop.loop.call_soon(loop.loop.stop)
            loop.loop.run_forever()
        if not task.cancel():
            guard.release("bob", task.result())
        loop.close()
        assert is_empty(guard)


def test_a_waiter_whose_loop_has_closed_is_dropped_and_the_next_is_served(guard, table):
    lock = guard.request("alice", "/a")
    abandoned_wait(guard).close()
    bob = queued(Thread, guard, "bob", "/a")
    guard.release("alice", lock)
    assert (bob.outcome(),) == guard.snapshot().locks
    assert guard.stats().granted == (2 if table in ("memory", "file") else 3)  # other members can't know that it's gone
    gc.collect()
    assert held(guard) == [("bob", "/a")]
    assert guard.snapshot().waiters == ()


@pytest.mark.parametrize(("dead_waiters", "path"), [(1, "/a/2"), (2, "/a/1")])
def test_a_lease_ends_for_a_waiter_behind_a_closed_loop_with_no_other_call(new_guard, clock, dead_waiters, path):
    guard = new_guard(clock=clock, deadlock_after=None)
    guard.request("ghost", "/a/1", ttl=0.05)
    loops = [abandoned_wait(guard) for _ in range(dead_waiters)]
    bob = queued(Thread, guard, "bob", path)
    while loops:
        loops.pop().close()
    clock.advance(1)
    assert soon(lambda: (bob.outcome(),) == guard.snapshot().locks, guard)
    gc.collect()


def test_a_grant_whose_loop_closes_before_it_is_taken_comes_back_with_the_task(guard):
    lock = guard.request("alice", "/a")
    loop = abandoned_wait(guard)
    guard.release("alice", lock)
    loop.close()
    gc.collect()
    assert soon(lambda: is_empty(guard), guard)


def test_a_closed_loop_does_not_keep_the_lookout(new_guard):
    with new_guard(deadlock_after=0.2) as guard:
        guard.request("alice", "/a")
        guard.request("bob", "/b")
        abandoned_wait(guard).close()
        queued(Thread, guard, "alice", "/b")
        assert queued(Thread, guard, "bob", "/a").outcome().cycle == ("bob", "alice")
    gc.collect()


@on_both_loops
def test_blocking_an_event_loop_for_ever_is_refused(guard, backend):
    async def main():
        assert guard.acquire("alice", "/a")
        with pytest.raises(RuntimeError, match="acquire_async"):
            guard.acquire("bob", "/a")
        with pytest.raises(LockTimeout):
            guard.acquire("bob", "/a", timeout=0.01)
        worker = await anyio.to_thread.run_sync(queued, Thread, guard, "bob", "/a")
        guard.release_agent("alice")
        return worker.outcome()

    assert (anyio.run(main, backend=backend),) == guard.snapshot().locks


def test_a_half_imported_loop_is_no_loop(guard, monkeypatch):
    for name in ("asyncio", "trio", "trio.lowlevel"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    with guard.exclusive("/a") as lock:
        assert lock.agent.startswith("thread")


def test_a_huge_timeout_is_just_a_long_one(guard):
    async def main():
        lock = guard.request("alice", "/a")
        bob = queued(Thread, guard, "bob", read="/a", timeout=1e300)
        asyncio.get_running_loop().call_later(0, guard.release, "alice", lock)
        return await guard.acquire_async("carol", read="/a", timeout=1e300), bob.outcome()

    assert [lock.agent for lock in asyncio.run(main())] == ["carol", "bob"]


@pytest.mark.posix
def test_a_real_interrupt_ends_a_blocking_wait_and_leaves_nothing(guard):
    guard.request("alice", "/a/1")

    def interrupt():
        until(lambda: guard.stats().waiters)
        carol = queued(Thread, guard, "carol", "/a/2")
        # Python misses a signal that comes just before the system call, until that returns.
        until(lambda: heard or signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
        return carol.outcome()

    def raise_once(*_):
        if not heard:
            heard.append(True)
            raise KeyboardInterrupt

    heard = []
    previous = signal.signal(signal.SIGINT, raise_once)
    try:
        helper = in_thread(interrupt)
        with pytest.raises(KeyboardInterrupt):
            guard.acquire("bob", "/a")
        assert helper.result(PATIENCE).agent == "carol"
    finally:
        signal.signal(signal.SIGINT, previous)
    assert guard.snapshot().waiters == ()


def test_a_lock_that_a_key_gave_to_two_calls_ends_when_both_are_cancelled(guard):
    lock, loop = guard.request("alice", "/a"), SteppedLoop()
    for _ in range(2):
        loop.queue(guard, "bob", "/a", key="k")
    guard.subscribe((events := []).append)
    guard.release("alice", lock)
    loop.close()
    assert soon(lambda: is_empty(guard), guard)
    assert soon(lambda: len(events) == 3, guard)
    assert [(event.kind, event.at) for event in events[1:]] == [("granted", 0), ("released", 0)]


def test_a_key_with_other_paths_fails_a_wait_that_is_still_blocked(guard):
    loop = SteppedLoop()
    guard.request("alice", "/a"), (first := guard.request("alice", "/b"))
    task = loop.queue(guard, "bob", "/b", "/a", key="k")
    guard.request("bob", "/c", key="k")
    guard.release("alice", first)
    with pytest.raises(ValueError, match="key"):
        loop.finish(task)
    loop.close()


def test_a_wait_that_is_cancelled_as_the_guard_closes_stays_cancelled(guard):
    loop = SteppedLoop()
    guard.request("alice", "/a")
    task = loop.queue(guard, "bob", "/a")
    task.cancel(), guard.close(), loop.close()
    assert task.cancelled()


@pytest.mark.tables("memory", "file")  # a member drops it when its turn comes
def test_a_closed_loop_is_found_by_a_nudge_and_its_waiter_dropped(new_guard, clock):
    with new_guard(clock=clock, deadlock_after=None) as guard:
        lock, loop = guard.request("alice", "/a/1"), SteppedLoop()
        dead = abandoned_wait(guard)
        loop.queue(guard, "bob", "/a/2")
        behind = queued(Thread, guard, "carol", read="/a/2")  # behind a task that no lock holds up
        loop.queue(guard, "dave", "/a/1")
        dead.close()
        for ttl in (500, 400):
            guard.renew("alice", lock, ttl)
        guard.release_agent("bob")
        assert behind.outcome().agent == "carol"
        assert waiting(guard) == ["dave"]
        loop.close()
    gc.collect()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tasks", [2, 5])
@pytest.mark.slow
def test_a_lease_ends_for_a_waiter_behind_a_chain_of_tasks_on_one_closed_loop(new_guard, clock, kind, tasks):
    guard, loop = new_guard(clock=clock, deadlock_after=None), SteppedLoop()
    loop.loop.set_exception_handler(lambda *_: None)
    guard.request("ghost", "/0", ttl=0.05)
    for number in range(tasks):
        loop.queue(guard, f"gone-{number}", f"/{number}", f"/{number + 1}")
    bob = queued(kind, guard, "bob", f"/{tasks}")
    loop.loop.close()
    clock.advance(1)
    assert soon(lambda: (bob.outcome(),) == guard.snapshot().locks, guard)
    gc.collect()


class CountingClock:
    """The guard reads its clock once a call, so this counts how often a waiter has looked."""

    def __init__(self, read):
        self.read, self.readings = read, 0

    def __call__(self):
        self.readings += 1
        return self.read()


async def time_out(guard):
    guard.request("alice", "/a")
    with pytest.raises(LockTimeout):
        await guard.acquire_async("bob", "/a", timeout=0.2)


async def outlast_a_lease(guard):
    lock = guard.request("alice", "/a", ttl=0.2)
    assert (await guard.acquire_async("bob", "/a")).acquired_at >= lock.expires_at


async def hear_an_expiry(guard):
    async with guard.events() as stream:
        guard.request("alice", "/a", ttl=0.2)
        assert [(await anext(stream)).kind for _ in range(2)] == ["granted", "expired"]


async def deadlock(guard):
    guard.request("alice", "/a"), guard.request("bob", "/b")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(guard.acquire_async, "alice", "/b")
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(Deadlock):
            await guard.acquire_async("bob", "/a")
        guard.release_agent("bob")


@pytest.mark.parametrize("guards_clock", [time.monotonic, trio.current_time], ids=["real", "trio's"])
@pytest.mark.parametrize("scenario", [time_out, outlast_a_lease, hear_an_expiry, deadlock])
def test_no_wait_spins_under_trios_autojump_clock(scenario, guards_clock):
    clock = CountingClock(guards_clock)

    async def main():
        await scenario(WriteGuard(clock=clock, deadlock_after=0.2))

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert clock.readings < 40


def test_a_guard_on_trios_autojump_clock_jumps_over_a_lease_that_was_renewed():
    async def main():
        guard = WriteGuard(clock=trio.current_time)
        lock = guard.request("alice", "/a", ttl=3600)

        async def renew():
            await trio.sleep(3599)
            guard.renew("alice", lock)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(renew)
            return await guard.acquire_async("bob", "/a", timeout=1e6)

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)).acquired_at == 7199


@pytest.mark.tables("memory", "file")  # on a shared table it takes a round trip
def test_a_hand_over_between_tasks_takes_one_turn_of_their_loop(guard):
    loop, lock = SteppedLoop(), guard.request("alice", "/a")
    bob = loop.queue(guard, "bob", "/a")

    async def release():
        guard.release("alice", lock)
        await asyncio.sleep(0)
        return bob.done()

    assert loop.finish(release())
    loop.close()


@pytest.mark.parametrize("ending", ["a waiting hold is cancelled", "a hold is left", "a connection closes"])
def test_a_clock_that_raises_keeps_nothing_from_being_let_go(new_guard, ending):
    is_broken = []
    guard, loop = new_guard(clock=lambda: 1 / 0 if is_broken else 0), SteppedLoop()
    lock = guard.request("alice", "/a")
    if ending == "a waiting hold is cancelled":
        task = loop.start(guard.hold("bob", "/a").__aenter__())
        until(lambda: waiting(guard))
        is_broken.append(True), task.cancel(), loop.close()
        assert task.cancelled()
    else:
        with guard.hold("bob", "/b") if ending == "a hold is left" else guard.connect("bob") as entered:
            guard.request(entered, "/b") if ending == "a connection closes" else None
            is_broken.append(True)
        loop.close()
    with pytest.raises(ZeroDivisionError):
        guard.request("carol", "/c")
    is_broken.clear()
    guard.release("alice", lock)
    assert is_empty(guard)
