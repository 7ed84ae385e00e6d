"""What has ended lately."""

import anyio
import pytest
from msgspec.structs import force_setattr

from writeguard import HistoryEntry, InvalidPath, Lagged


@pytest.fixture
def guard(new_guard, clock):
    return new_guard(clock=clock, history=6)


def pair(guard, owner, *paths, **options):
    guard.release(owner, lock := guard.request(owner, *paths, **options))
    return lock


def test_an_entry_has_the_whole_lock_and_is_a_copy(guard, clock):
    with guard.connect("alice") as tab:
        lock = guard.request(tab, "/a", "/é", read="/r", ttl=60, note="why", key="k")
        clock.advance(2)
        with guard.writing(tab, "/a/b"):
            [pin] = guard.snapshot().pins
            clock.advance(1)
        assert guard.stamp() == guard.history()[0].stamp
    first, second = guard.history()
    assert first.stamp < second.stamp
    expected = HistoryEntry(first.stamp, "written", 3, pin), HistoryEntry(second.stamp, "swept", 3, lock)
    assert (first, second) == expected
    force_setattr(second.lock, "agent", "mallory")
    assert guard.history() == anyio.run(guard.aio.history) == expected


def test_readers_questions_and_renewals_make_no_entry(guard):
    pair(guard, "alice", read="/r")
    guard.renew("alice", guard.request("alice", "/a", ttl=5), 9)
    guard.authorize("alice", "/a")
    with guard.writing("bob", read="/r"):
        pass
    assert guard.history() == ()


def test_it_narrows_as_a_snapshot_does(guard):
    names = ["ann", "ann/tab", "anne", "bob"]
    for agent, path in zip(names, ["/a", "/a/b/c", "/ab", "/x"], strict=True):
        pair(guard, agent, path, read="/a/b/r" if agent == "bob" else ())

    def agents(*path, **options):
        return [entry.lock.agent for entry in guard.history(*path, **options)]

    assert agents("a/b/") == ["ann", "ann/tab", "bob"]
    assert agents(agent="ann") == ["ann"]
    assert agents(agent="ann", children=True) == ["ann", "ann/tab"]
    assert agents("/a/b/c", agent="ann", children=True, limit=1) == ["ann/tab"]
    assert agents("/a", since=guard.history()[0].stamp, limit=1) == ["ann/tab"]
    assert agents(limit=10**30) == names


def test_following_it_gives_each_entry_once_until_the_follower_lags(guard):
    stamp, locks, followed = guard.stamp(), [], []
    for _ in range(3):
        locks += [pair(guard, "alice", f"/{number}") for number in range(6)]
        while entries := guard.history(since=stamp, limit=4):
            followed += entries
            stamp = entries[-1].stamp
    assert [entry.lock for entry in followed] == locks
    locks = [pair(guard, "alice", f"/{number}") for number in range(7)]
    assert [entry.lock for entry in guard.history()] == locks[1:]
    for unknown in (stamp, guard.stamp() + 1):
        with pytest.raises(Lagged, match="last 6 entries"):
            guard.history(since=unknown)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"since": "1"}, TypeError, "since"),
        ({"limit": 0}, ValueError, "limit"),
        ({"limit": None}, TypeError, "limit"),
        ({"children": True}, ValueError, "needs an agent"),
        ({"agent": "a", "children": "yes"}, TypeError, "children"),
        ({"path": "/a/../b"}, InvalidPath, "a/../b"),
    ],
)
@pytest.mark.tables("memory")
def test_bad_input_is_named(guard, options, error, cause):
    with pytest.raises(error, match=cause):
        guard.history(**options)


def test_a_guard_with_none_says_what_to_pass(new_guard):
    guard = new_guard()
    for call in (guard.stamp, guard.history, lambda: anyio.run(guard.aio.stamp), lambda: anyio.run(guard.aio.history)):
        with pytest.raises(ValueError, match=r"WriteGuard\(history="):
            call()
