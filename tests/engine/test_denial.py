"""Judging from a snapshot alone, as `writeguard why` does."""

import pytest
from msgspec.structs import replace

from writeguard import InvalidPath, SlashPaths
from writeguard._engine.explain import why_not
from writeguard._values.styles import Places

from ..support.callers import Thread, queued


@pytest.fixture
def crowded(guard, clock):
    guard.request("alice", "/a/1", ttl=60)
    for agent, paths, reads in (("bob", ["/a"], ["/r"]), ("carol", [], ["/a"]), ("dave", ["/r"], [])):
        clock.advance(1)
        queued(Thread, guard, agent, *paths, read=reads)
    with guard.writing("erin", "/p", allow_unlocked=True):
        yield guard


@pytest.mark.parametrize("agent", ["alice", "zoe"])
@pytest.mark.parametrize("path", ["/", "/a/2", "/r", "/p", "/free"])
@pytest.mark.parametrize("writes", [True, False])
def test_it_answers_as_the_guard_does(crowded, agent, path, writes):
    paths, reads = ((path,), ()) if writes else ((), (path,))
    answer = why_not(crowded.snapshot(), SlashPaths(), agent, Places(paths, reads))
    expected = crowded.request(agent, *paths, read=reads)
    assert answer == (None if expected else expected)


@pytest.mark.parametrize(
    ("agent", "wanted", "ahead"),
    [
        ("bob", Places(("/a",), ()), []),
        ("bob", Places((), ("/r",)), []),
        ("bob", Places(("/r",), ()), ["dave"]),
        ("bob", Places((), ("/",)), ["dave"]),
        ("dave", Places(("/r",), ()), ["bob"]),
    ],
)
def test_an_owner_that_waits_for_it_already_has_that_place_in_line(crowded, agent, wanted, ahead):
    denied = why_not(crowded.snapshot(), SlashPaths(), agent, wanted)
    assert [waiter.agent for waiter in getattr(denied, "waiters", ())] == ahead


def test_an_ended_lease_does_not_count_and_a_misspelled_path_is_refused(crowded):
    snapshot = crowded.snapshot()
    late = replace(snapshot, now=60.0)
    assert why_not(late, SlashPaths(), "alice", Places(("/a/2",), ())).waiters[0].blocked_by == ()
    misspelled = replace(snapshot, waiters=(replace(snapshot.waiters[0], paths=("a",)),))
    with pytest.raises(InvalidPath):
        why_not(misspelled, SlashPaths(), "zoe", Places(("/a",), ()))
