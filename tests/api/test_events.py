import math
import threading

import anyio
import pytest
from msgspec.structs import force_setattr

from writeguard import Lagged, LockTimeout, NotLocked

from ..support.callers import SteppedLoop
from ..support.common import PATIENCE, in_thread, replayed, until

on_both_loops = pytest.mark.parametrize("backend", ["asyncio", "trio"])


def test_each_change_is_one_event(guard, clock):
    guard.request("early", "/early")
    events = []
    unsubscribe = guard.subscribe(events.append)
    locks = [guard.request(f"agent-{n}", f"/{n}", ttl=9 if n else 1) for n in range(4)]
    clock.advance(1)
    renewed = guard.renew("agent-1", locks[1])
    guard.renew("agent-1", locks[1])  # changes nothing
    guard.release("agent-1", locks[1])
    guard.release_agent("agent-2")
    guard.revoke(locks[3])
    unsubscribe(), unsubscribe()
    guard.request("late", "/late")
    changes = [
        ("expired", locks[0]),
        ("updated", renewed),
        ("released", renewed),
        ("swept", locks[2]),
        ("revoked", locks[3]),
    ]
    expected = [("granted", 0, lock) for lock in locks] + [(kind, 1, lock) for kind, lock in changes]
    assert [(e.kind, e.at, e.lock) for e in events] == expected
    assert [event.seq for event in events] == list(range(2, 11))


def test_a_refused_call_still_delivers_the_expiry_that_it_found(guard, clock):
    events = []
    guard.request("alice", "/a", ttl=1)
    guard.subscribe(events.append)
    clock.advance(1)
    with pytest.raises(NotLocked):
        guard.authorize("alice", "/a")
    assert [event.kind for event in events] == ["expired"]


def test_a_new_listener_does_not_hear_the_expiry_that_its_own_call_found(guard, clock):
    old, new = [], []
    guard.subscribe(old.append)
    guard.request("alice", "/a", ttl=1)
    clock.advance(1)
    guard.subscribe(new.append)
    assert (len(old), new) == (2, [])


def test_a_subscriber_may_call_the_guard_raise_or_meddle_and_the_others_hear_all(guard, caplog):
    def meddle(event):
        guard.snapshot()
        guard.release("alice", event.lock)
        force_setattr(event.lock, "agent", "eve")
        raise KeyError("oops")

    events = []
    guard.subscribe(meddle)
    guard.subscribe(events.append)
    guard.request("alice", "/a", ttl=60)
    until(lambda: len(caplog.records) == 2)
    assert [(e.seq, e.kind, e.lock.agent) for e in events] == [(1, "granted", "alice"), (2, "released", "alice")]
    assert [(record.name, record.exc_info[0]) for record in caplog.records] == [("writeguard", KeyError)] * 2
    assert caplog.messages[1] == "A subscriber raised on event 2."


def test_a_subscriber_hears_nothing_after_it_has_unsubscribed(guard):
    heard = []
    guard.request("alice", "/a"), guard.request("alice", "/b")
    unsubscribe = guard.subscribe(lambda event: (heard.append(event), unsubscribe()))
    guard.release_agent("alice")
    assert len(heard) == 1


def test_callbacks_run_outside_the_mutex(guard):
    seen = []
    guard.subscribe(lambda event: seen.append(in_thread(guard.stats).result(PATIENCE).locks))
    guard.request("alice", "/a")
    assert seen == [1]


def test_a_callback_may_not_wait_for_ever(guard):
    errors = []

    def wait(event):
        for timeout in (None, 0.01):
            try:
                guard.acquire("bob", "/a", timeout=timeout)
            except (RuntimeError, LockTimeout) as error:
                errors.append((type(error), "inside a callback" in str(error)))

    guard.subscribe(wait)
    guard.request("alice", "/a")
    assert errors == [(RuntimeError, True), (LockTimeout, False)]


def test_events_from_many_threads_come_in_order_one_at_a_time(guard):
    events, inside, start = [], threading.Lock(), guard.snapshot()

    def hear(event):
        assert inside.acquire(blocking=False)
        events.append(in_thread(lambda: event).result() if event.seq % 50 == 0 else event)
        inside.release()

    def churn(agent):
        for _ in range(200):
            guard.release(agent, guard.request(agent, f"/{agent}"))

    guard.subscribe(hear)
    for worker in [in_thread(churn, str(number)) for number in range(4)]:
        worker.result(3 * PATIENCE)  # on a shared table, each of these calls also waits for three members
    until(lambda: len(events) == 1600)
    assert replayed(start, events) == ()


@on_both_loops
def test_a_stream_starts_right_after_its_snapshot_and_ends_with_the_guard(guard, clock, backend):
    def churn():
        for number in range(100):
            guard.request("bob", f"/{number}", ttl=math.inf)
        final = guard.snapshot()
        guard.close()
        return final

    async def main():
        guard.subscribe(id)
        guard.request("alice", "/a", ttl=math.inf), guard.request("alice", "/b", ttl=1)
        clock.advance(1)
        async with guard.events() as stream:
            worker = in_thread(churn)
            events = [event async for event in stream]
        assert (stream.snapshot.seq, stream.snapshot.now) == (3, 1)
        assert replayed(stream.snapshot, events) == worker.result(PATIENCE).locks

    anyio.run(main, backend=backend)


@on_both_loops
def test_a_stream_wakes_to_end_a_lease(new_guard, backend):
    async def main():
        guard = new_guard()
        async with guard.events() as stream:
            guard.request("ghost", "/a", ttl=0.05)
            with anyio.fail_after(PATIENCE):
                return [(await anext(stream)).kind for _ in range(2)]

    assert anyio.run(main, backend=backend) == ["granted", "expired"]


@on_both_loops
def test_a_stream_overflows_by_calls_not_by_events(guard, backend):
    async def main():
        for number in range(50):
            guard.request("alice", f"/{number}")
        async with guard.events(buffer=2) as stream, guard.events(buffer=1) as small:
            guard.release_agent("alice")
            guard.request("bob", "/b")
            events = [await anext(stream) for _ in range(51)]
            assert replayed(stream.snapshot, events) == guard.snapshot().locks
            for _ in range(2):
                with pytest.raises(Lagged, match="buffer=1"):
                    await anext(small)
        assert [event async for event in stream] == []

    anyio.run(main, backend=backend)


@on_both_loops
def test_a_cancelled_read_loses_no_event_and_each_stream_has_its_own_copy(guard, backend):
    async def main():
        async with guard.events() as stream, guard.events() as other:
            lock = guard.request("alice", "/a")
            with anyio.CancelScope() as scope:
                scope.cancel()
                await anext(stream)
            force_setattr((await anext(other)).lock, "agent", "eve")
            assert scope.cancelled_caught
            assert (await anext(stream)).lock == lock

    anyio.run(main, backend=backend)


@pytest.mark.parametrize("end", ["close", "leave"])
def test_a_sleeping_reader_is_woken_by_the_end(guard, end):
    loop = SteppedLoop()
    stream = loop.finish(guard.events().__aenter__())
    reader = loop.start(stream.__anext__())
    guard.close() if end == "close" else loop.finish(stream.__aexit__())
    with pytest.raises(StopAsyncIteration):
        loop.finish(reader)
    loop.close()


def test_a_stream_has_to_be_entered_once(guard):
    async def main():
        stream = guard.events()
        with pytest.raises(RuntimeError, match="async with"):
            await anext(stream)
        with pytest.raises(RuntimeError, match="async with"):
            _ = stream.snapshot
        async with stream:
            with pytest.raises(RuntimeError, match="once"):
                await stream.__aenter__()

    anyio.run(main)


@pytest.mark.tables("memory", "file")  # on a shared table, the member looks
def test_a_stream_whose_own_look_ends_a_lease_does_not_then_sleep(guard, clock):
    loop = SteppedLoop()
    guard.request("alice", "/a", ttl=1)
    stream = loop.finish(guard.events().__aenter__())
    clock.advance(1)
    assert loop.start(stream.__anext__()).result().kind == "expired"
    loop.close()


@pytest.mark.tables("memory", "file")  # a member's callbacks have a thread of their own
def test_a_caller_is_not_kept_delivering_other_threads_events(guard):
    heard, may_hurry = [], threading.Event()

    def slow(event):
        if event.seq == 1:
            in_thread(lambda: [guard.request("bob", f"/b/{number}") for number in range(300)]).result(PATIENCE)
        may_hurry.wait(0.01)  # the subscriber's work
        heard.append((event.seq, threading.current_thread()))

    guard.subscribe(slow)
    guard.request("alice", "/a")
    may_hurry.set()
    until(lambda: len(heard) == 301)
    assert [seq for seq, _ in heard] == list(range(1, 302))
    assert 1 <= [thread for _, thread in heard].count(threading.current_thread()) <= 12
    until(lambda: heard[-1][1] not in threading.enumerate())
    guard.request("alice", "/c")
    assert heard[-1] == (302, threading.current_thread())


@pytest.mark.tables("memory", "file")  # likewise
def test_a_lone_caller_hears_all_of_its_own_events_before_it_returns(guard):
    heard = []
    locks = [guard.request("alice", f"/{number}") for number in range(15)]

    def slow(event):
        threading.Event().wait(0.01)  # the subscriber's work
        heard.append(threading.current_thread())
        if event.lock == locks[-1]:
            guard.request("bob", "/b")

    guard.subscribe(slow)
    guard.release_agent("alice")
    assert heard == [threading.current_thread()] * 16


@pytest.mark.slow
def test_a_stalled_stream_lags_long_before_its_buffer_is_full_of_large_calls(guard, clock):
    async def main():
        for number in range(2000):
            guard.request("alice", f"/{number}", ttl=60)
        async with guard.events() as stream:
            for _ in range(20):
                clock.advance(1)
                guard.renew_all("alice")
            with pytest.raises(Lagged):
                await anext(stream)

    anyio.run(main)


@pytest.mark.timeout(600)
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_stream_has_room_for_a_renewal_and_a_sweep_of_all_that_is_held(guard, clock):
    async def main():
        for number in range(30_000):
            guard.request(f"agent-{number % 10}", f"/{number}", ttl=60)
        async with guard.events() as stream:
            clock.advance(1)
            for call in (guard.renew_all, guard.release_agent):
                for number in range(10):
                    call(f"agent-{number}")
            guard.close()
            return len([event async for event in stream])

    assert anyio.run(main) == 60_000


@on_both_loops
def test_a_narrowed_stream_has_only_its_own_and_others_do_not_fill_its_buffer(guard, backend):
    async def main():
        guard.request("alice", "/doc/early"), guard.request("bob", "/doc/bobs"), guard.request("alice", "/other")
        async with guard.events(2, path="doc//", agent="alice") as stream:
            assert stream.snapshot == guard.snapshot("/doc", agent="alice")
            for _ in range(5):
                guard.release("bob", guard.request("bob", "/doc/x"))
                guard.release("alice", guard.request("alice", "/docs"))
            guard.release_agent("bob")
            wider = guard.request("alice", read="/")
            guard.release_agent("alice")
            heard = [await anext(stream) for _ in range(3)]
        early = stream.snapshot.locks[0]
        assert [(event.kind, event.lock) for event in heard] == [("granted", wider), ("swept", early), ("swept", wider)]

    anyio.run(main, backend=backend)
