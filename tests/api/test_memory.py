"""Memory follows what is held now. The stress program runs the same at a million operations."""

import gc
import tracemalloc

import pytest

from writeguard import WriteGuard

from ..support.callers import SteppedLoop

pytestmark = pytest.mark.tables("memory")


def in_turn(guard, count):
    for number in range(count):
        with guard.connect(f"agent-{number}") as tab:
            guard.request(tab, f"/{number}/a/b", f"/{number}/a/c", read=f"/r/{number}", ttl=60, key="k")


def all_at_once(guard, count):
    tabs = [guard.connect(f"agent-{number}") for number in range(count)]
    for number, tab in enumerate(tabs):
        guard.request(tab, f"/kept/{number}/a", f"/kept/{number}/b", ttl=60, key="k")
    for tab in tabs:
        tab.close()


def in_a_few_wide_locks(guard, count):
    guard.release("alice", guard.request("alice", *(f"/kept/{number}" for number in range(count))))


def waiting(guard, count):
    loop = SteppedLoop()
    lock = guard.request("holder", "/w")
    for number in range(count // 2):
        loop.loop.create_task(guard.acquire_async(f"agent-{number}", f"/w/{number}"))
    loop.turn()
    assert guard.stats().waiters == count // 2
    loop.close()
    guard.release("holder", lock)


def dropped(guard, count):
    for number in range(count):
        guard.connect(f"agent-{number}")


def dropped_while_holding(guard, count):
    locks = [guard.request(guard.connect(f"agent-{number}"), f"/{number}") for number in range(count)]
    for lock in locks:
        guard.revoke(lock)


def timing_out_beside_a_waiter(guard, count):
    loop, lock = SteppedLoop(), guard.request("holder", "/w/1")
    loop.start(guard.acquire_async("patient", "/w"))
    for number in range(count // 8):
        loop.start(guard.acquire_async(f"agent-{number}", f"/w/{number % 2}")).cancel()
    loop.close()
    guard.release("holder", lock)


def bytes_kept(work, *args):
    tracemalloc.start()
    try:
        work(*args)
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/writeguard/_*")])
    finally:
        tracemalloc.stop()
    return sum(trace.size for trace in ours.traces)


@pytest.mark.parametrize(
    "work",
    [in_turn, all_at_once, in_a_few_wide_locks, waiting, dropped, dropped_while_holding, timing_out_beside_a_waiter],
)
@pytest.mark.slow
def test_memory_goes_back_to_where_it_began(work, clock):
    guard = WriteGuard(clock=clock, deadlock_after=None)
    guard.request(guard.connect("keeper"), "/kept/a", "/kept/b")
    work(guard, 10)
    assert bytes_kept(work, guard, 8000) < 80_000


@pytest.mark.parametrize("path", ["/{agent}/{number}", "/{agent}-{number}", "/{agent}", "/{agent}/{number}/deep"])
@pytest.mark.parametrize("others", [0, 2000])
@pytest.mark.slow
def test_a_lock_that_is_left_of_many_does_not_keep_their_room(guard, path, others):
    def work():
        for agent in range(30):
            locks = [guard.request(f"a{agent}", path.format(agent=agent, number=number)) for number in range(1200)]
            for lock in locks[1:]:
                guard.release(lock.agent, lock)

    guard.request("crowd", "/crowd", *(f"/crowd/{number}" for number in range(others)))
    assert bytes_kept(work) < 30 * 8000
