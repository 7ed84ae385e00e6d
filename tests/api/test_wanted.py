"""A holder can hear that it is wanted, and who took its lock."""

import anyio
import pytest

from ..support.callers import Thread, queued
from ..support.common import until
from ..support.members import soon


def told(events):
    return [(event.kind, event.lock.agent, event.by) for event in events]


def test_each_lock_that_a_wait_queues_behind_is_wanted_and_takes_no_seq(guard):
    locks = [guard.request("alice", "/doc/a"), guard.request("bob", read="/doc/b"), guard.request("carol", "/else")]
    plain, heard = [], []
    guard.subscribe(plain.append), guard.subscribe(heard.append, waits=True)
    assert not guard.request("dave", "/doc")
    with guard.writing("alice", "/doc/a"):
        queued(Thread, guard, "dave", "/doc")
    queued(Thread, guard, "erin", "/doc/a", background=True)
    guard.release("carol", locks[2])
    until(lambda: len(heard) == 4 and plain)
    assert told(heard[:3]) == [("wanted", "alice", "dave"), ("wanted", "bob", "dave"), ("wanted", "alice", "erin")]
    assert [(event.seq, event.lock) for event in heard] == [(3, locks[0]), (3, locks[1]), (3, locks[0]), (4, locks[2])]
    assert plain == heard[3:]


def test_the_next_holder_hears_of_those_who_are_still_waiting(guard):
    lock = guard.request("alice", "/a")
    bob, _ = queued(Thread, guard, "bob", "/a"), queued(Thread, guard, "carol", "/a")
    guard.subscribe((heard := []).append, waits=True)
    guard.release("alice", lock)
    until(lambda: len(heard) == 3)
    assert told(heard) == [("released", "alice", None), ("granted", "bob", None), ("wanted", "bob", "carol")]
    assert heard[2].lock == bob.outcome()


def test_a_stolen_lock_names_who_took_it_and_a_revoked_one_nobody(guard):
    guard.request("alice", "/a")
    guard.subscribe((heard := []).append)
    guard.revoke(guard.request("bob", "/a", steal=True))
    assert soon(lambda: len(heard) == 3, guard)
    assert told(heard) == [("revoked", "alice", "bob"), ("granted", "bob", None), ("revoked", "bob", None)]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_stream_is_narrowed_to_the_holder(guard, backend):
    async def main():
        lock = guard.request("alice", "/a")
        guard.request("bob", "/b")
        async with guard.events(agent="alice", waits=True) as hers, guard.events(agent="alice") as plain:
            for path in ("/b", "/a"):
                await anyio.to_thread.run_sync(queued, Thread, guard, f"wants {path}", path)
            events = [await anext(hers)]
            guard.release("alice", lock)
            return [*events, await anext(hers), await anext(plain)]

    assert told(anyio.run(main, backend=backend)) == [
        ("wanted", "alice", "wants /a"),
        *[("released", "alice", None)] * 2,
    ]


@pytest.mark.tables("memory")
def test_waits_must_be_a_flag(guard):
    for call in (lambda: guard.subscribe(print, waits="yes"), lambda: guard.events(waits=1)):
        with pytest.raises(TypeError, match="waits must be True or False"):
            call()
