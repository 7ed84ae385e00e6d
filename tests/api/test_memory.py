"""Memory follows what is held now. The stress program runs the same at a million operations."""

import gc
import tracemalloc

import pytest

from writeguard import WriteGuard

from ..support.callers import SteppedLoop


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


@pytest.mark.parametrize("work", [in_turn, all_at_once, in_a_few_wide_locks, waiting])
def test_memory_goes_back_to_where_it_began(work, clock):
    guard = WriteGuard(clock=clock, deadlock_after=None)
    guard.request(guard.connect("keeper"), "/kept/a", "/kept/b")
    work(guard, 10)
    tracemalloc.start()
    try:
        work(guard, 8000)
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/writeguard/_*")])
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in ours.traces) < 80_000
