"""Taking and ending locks, without waiting."""

import copy
import enum
import math
import pickle
import threading
import time
from datetime import timedelta

import pytest
from msgspec.structs import force_setattr

from writeguard import (
    GuardClosed,
    InvalidPath,
    LimitExceeded,
    Limits,
    Lock,
    LockConflict,
    NotOwner,
    SlashPaths,
    Stats,
    WriteGuard,
)
from writeguard.testing import ManualClock

from ..support.common import PATIENCE, held, in_thread, is_empty


def test_a_lock_records_its_request(guard, clock, table):
    clock.advance(5)
    lock = guard.request(
        "alice", "b", "/a", "/b/", read=["/r", "r", "/a"], ttl=timedelta(minutes=1), note="hi", key="k"
    )
    token = 1 if table in ("memory", "file") else 5_000_000  # on a shared table, at least the time in microseconds
    assert lock == Lock(token, "alice", ("/b", "/a"), ("/r",), None, "hi", 5.0, 60.0, 65.0, "k", False)
    assert guard.snapshot().locks == (lock,)


def test_paths_overlap_by_whole_segments(guard):
    assert guard.request("alice", "/jobs/1")
    assert guard.request("bob", "/jobs/10")
    assert guard.request("bob", "/jobs/1-old")


def test_a_parent_is_denied_and_the_denial_names_the_holder(guard):
    lock = guard.request("alice", "/site/docs/faq")
    denied = guard.request("bob", "/site")
    assert (denied.agent, denied.paths, denied.truncated, denied.retry_after) == ("bob", ("/site",), False, None)
    assert [(c.path, c.held, c.lock) for c in denied.conflicts] == [("/site", "/site/docs/faq", lock)]
    assert guard.conflicts("bob", "/site") == denied.conflicts
    assert guard.conflicts("bob") == ()


def test_a_last_double_star_is_the_folder_and_other_patterns_are_refused(guard):
    assert guard.request("alice", "src/**")
    assert not guard.request("bob", "src/app/main.py")
    with pytest.raises(InvalidPath):
        guard.request("bob", "src/*.py")


def test_a_request_is_granted_whole_or_not_at_all(guard):
    guard.request("alice", "/old/report")
    assert not guard.request("bob", "/new", "/old")
    assert held(guard) == [("alice", "/old/report")]


def test_readers_share_and_keep_writers_out(guard):
    assert guard.request("alice", read="/doc")
    assert guard.request("bob", read=iter(["/doc/a"]))
    assert not guard.request("carol", "/doc/b")
    assert not guard.request("alice", "/doc/a")
    assert guard.request("alice", "/doc/b")
    assert not guard.request("carol", read="/")


def test_an_owners_locks_never_conflict_and_end_one_by_one(guard):
    outer, inner = guard.request("alice", "/a"), guard.request("alice", "/a")
    assert guard.release("alice", inner) is True
    assert not guard.request("bob", "/a")
    assert guard.release("alice", outer.token) is True
    assert guard.release("alice", outer) is False
    assert guard.request("bob", "/a")


def test_a_denial_lists_each_lock_once(guard):
    guard.request("alice", *(f"/src/{number}" for number in range(21)), ttl=10)
    guard.request("carol", "/src/z", ttl=500)
    denied = guard.request("bob", "/src")
    assert sorted(conflict.lock.agent for conflict in denied.conflicts) == ["alice", "carol"]
    assert (denied.truncated, denied.retry_after) == (False, 500)


def test_with_no_time_to_wait_the_error_says_only_who_is_in_the_way(guard):
    guard.request("alice", "/a")
    with pytest.raises(TimeoutError) as caught:
        guard.acquire("bob", "/a", timeout=0)
    assert str(caught.value) == str(guard.request("bob", "/a"))


@pytest.mark.parametrize(("holders", "truncated"), [(10, False), (11, True)])
def test_a_denial_lists_ten_conflicts_and_conflicts_lists_all(guard, holders, truncated):
    for number in range(holders):
        guard.request(f"agent-{number}", f"/a/{number}", ttl=number + 1)
    denied = guard.request("bob", "/")
    assert (len(denied.conflicts), denied.truncated, denied.retry_after) == (10, truncated, 10)
    assert len(guard.conflicts("bob", "/")) == holders


def test_there_is_no_time_to_retry_after_if_one_holder_has_no_lease(guard):
    guard.request("alice", "/a/1", ttl=5)
    guard.request("carol", "/a/2")
    assert guard.request("bob", "/a").retry_after is None


def test_only_the_owner_releases_and_anyone_may_revoke(guard):
    lock = guard.request("alice", "/a")
    with pytest.raises(NotOwner) as caught:
        guard.release("bob", lock)
    assert (caught.value.token, caught.value.agent) == (lock.token, "alice")
    with pytest.raises(TypeError, match="release_under"):
        guard.release("alice", "/a")
    assert guard.revoke(lock.token) == lock
    assert guard.revoke(lock) is None
    assert is_empty(guard)


@pytest.mark.parametrize("bystanders", [0, 20])
def test_release_under_ends_the_owners_locks_that_lie_wholly_inside(guard, bystanders):
    for number in range(bystanders):
        guard.request("alice", f"/elsewhere/{number}")
    inside = [guard.request("alice", "/folder/a", "/gone"), guard.request("alice", read="/folder/b")]
    kept = [guard.request("alice", "/folder2"), guard.request("alice", "/folder/c", read="/x")]
    kept += [guard.request("bob", "/folder/e")]
    with guard.hold("alice", "/folder/h") as hold:
        assert guard.release_under("alice", "/folder", "/gone") == tuple(inside)
        assert guard.snapshot().locks[bystanders:] == (*kept, hold)
    assert guard.release_under("alice") == guard.release_under("nobody", "/") == ()


def test_a_repeated_key_gives_one_lock_that_one_release_ends(guard, clock):
    first = guard.request("alice", "/a", "/b", key="k", ttl=10)
    clock.advance(1)
    assert guard.request("alice", "/b", "/a", key="k", ttl=99, note="again") == first
    assert not guard.request("bob", "/a", "/b", key="k")
    for paths, read in ((["/a"], ()), (["/a", "/b"], "/c")):
        with pytest.raises(ValueError, match="key 'k' already names a lock on /a, /b"):
            guard.request("alice", *paths, read=read, key="k")
    assert guard.release("alice", first)
    assert is_empty(guard)
    assert guard.request("alice", "/c", key="k").token > first.token


def test_tokens_start_from_the_clock_and_grow(new_guard):
    guard = new_guard(clock=ManualClock(12.5))
    taken = [guard.request("a", "/a").token, guard.connect("b").id, guard.request("a", "/a").token]
    assert taken == [12_500_000, 12_500_001, 12_500_002]
    assert new_guard(clock=ManualClock(-5)).request("a", "/a").token == 1
    before = time.time()
    guard = new_guard()
    assert before - 1 < guard.request("a", "/a").token / 1e6 <= guard.now() < time.time() + 1


def test_the_last_first_token_leaves_room_below_two_to_the_53(new_guard):
    assert new_guard(clock=ManualClock(9.006e9)).request("a", "/a").token < 2**53 - 10**12
    with pytest.raises(ValueError, match="clock"):
        new_guard(clock=ManualClock(9.007e9))


def test_a_snapshot_can_be_narrowed(guard):
    tab = guard.connect("alice")
    locks = [guard.request(tab, "/a/1", "/a/2"), guard.request("bob", read="/b"), guard.request("alice", "/c")]
    assert guard.snapshot("a").locks == guard.snapshot("/a/1/x").locks == (locks[0],)
    assert guard.snapshot("/").locks == tuple(locks)
    assert guard.snapshot(agent="alice").locks == (locks[0], locks[2])
    assert guard.snapshot("/c", agent="alice").locks == (locks[2],)
    assert not guard.snapshot("/b", agent="alice").locks


def test_stats_count_everything(guard, clock):
    locks = [guard.request(f"agent-{n}", f"/{n}", ttl=1 if n < 2 else None) for n in range(15)]
    for lock in locks[2:5]:
        guard.release(lock.agent, lock)
    for lock in locks[5:9]:
        guard.release_agent(lock.agent)
    guard.revoke(locks[9])
    guard.request("bob", "/")
    clock.advance(1)
    with guard.writing("agent-14", "/14"):
        assert guard.stats() == Stats(5, 0, 15, 1, 3, 2, 4, 1, 0, 0, 0.0)
    assert repr(guard) == "<WriteGuard locks=5 waiters=0>"


def test_held_paths_are_limited_in_all(new_guard):
    guard = new_guard(limits=Limits(held_paths=3))
    lock = guard.request("alice", "/a", read="/b")
    with pytest.raises(LimitExceeded) as caught:
        guard.request("bob", "/c", read="/d")
    assert (caught.value.limit, caught.value.maximum) == ("held_paths", 3)
    assert guard.request("bob", "/c")
    with guard.writing("alice", "/a"):  # a full guard still lets its holders write
        guard.release("alice", lock)
    assert guard.request("bob", "/d", "/e")


def test_held_paths_are_limited_for_each_agent_over_its_connections(new_guard):
    guard = new_guard(limits=Limits(held_paths=None, held_paths_per_agent=3))
    first, second = guard.request(guard.connect("alice"), "/a", read="/b"), guard.request("alice", "/c")
    with pytest.raises(LimitExceeded, match="held_paths_per_agent"):
        guard.request("alice", "/d")
    assert guard.request("bob", "/x", "/y", "/z")
    guard.release("alice", second)
    with pytest.raises(LimitExceeded):
        guard.request("alice", "/d", "/e")
    guard.revoke(first)
    assert guard.request("alice", "/d", "/e", "/f")


def test_one_call_takes_ten_thousand_paths(guard):
    paths = [f"/{number}" for number in range(10_000)]
    assert guard.request("alice", *paths[1:], read=paths[0])
    with pytest.raises(LimitExceeded, match="paths_per_call"):
        guard.request("alice", "/a", read=iter(lambda: "/endless", None))


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda g: g.request("", "/a"), ValueError, "owner"),
        (lambda g: g.request("x" * 257, "/a"), ValueError, "owner"),
        (lambda g: g.request("\ud800", "/a"), ValueError, "owner"),
        (lambda g: g.request(7, "/a"), TypeError, "owner.*Connection, not int"),
        (lambda g: g.request(WriteGuard().connect("a"), "/a"), ValueError, "another guard"),
        (lambda g: g.request("a"), ValueError, "at least one path"),
        (lambda g: g.hold("a"), ValueError, "at least one path"),
        (lambda g: g.request("a", ["/a"]), TypeError, r"\*paths"),
        (lambda g: g.request("a", "/a", "/b/.."), InvalidPath, "segment"),
        *((lambda g, r=r: g.request("a", "/a", read=r), TypeError, "^read") for r in (None, b"")),
        (lambda g: g.request("a", "/a", note="x" * 1025), ValueError, "note"),
        (lambda g: g.request("a", "/a", note=None), TypeError, "note"),
        (lambda g: g.request("a", "/a", key=""), ValueError, "key"),
        *((lambda g, t=t: g.request("a", "/a", ttl=t), ValueError, "ttl") for t in (0, -1, math.nan, 10**400)),
        *((lambda g, t=t: g.request("a", "/a", ttl=t), TypeError, "ttl") for t in ("5", True)),
        *((lambda g, t=t: g.release("a", t), TypeError, "lock") for t in (None, True, 1.0, Lock("1", "a", ()))),
        (lambda g: g.release("", Lock(1, "a", ())), ValueError, "owner"),
        (lambda g: g.renew("a", 10**5000), ValueError, "lock"),
        (lambda g: g.renew_all("a", 0), ValueError, "ttl"),
        (lambda g: g.release_agent(g.connect("a")), TypeError, "agent"),
        (lambda g: g.authorize("a", "/a", allow_unlocked="no"), TypeError, "allow_unlocked"),
        (lambda g: g.authorize("a", "/a", token="1"), TypeError, "^token"),
        (lambda g: g.acquire("a", "/a", timeout=-1), ValueError, "timeout"),
        (lambda g: g.acquire_async("a", "/a", timeout=-1).send(None), ValueError, "timeout"),
        (lambda g: g.hold("a", "/a", timeout=-1), ValueError, "timeout"),
        (lambda g: g.exclusive("/a", timeout=-1), ValueError, "timeout"),
        (lambda g: g.connect(""), ValueError, "agent"),
        (lambda g: g.connect("a").adopt([None]), TypeError, "Each of locks"),
        (lambda g: g.connect("a", grace=-1), ValueError, "grace"),
        (lambda g: g.connect("a").adopt(b"12"), TypeError, "^locks must be an iterable.*not bytes"),
        (lambda g: g.connect("a").adopt(7), TypeError, "^locks must be an iterable.*not int"),
        (lambda g: g.snapshot(agent=""), ValueError, "agent"),
        (lambda g: g.events(0), ValueError, "buffer"),
        (lambda g: g.subscribe(None), TypeError, "callback"),
        (lambda g: g.subscribe(g.acquire_async), TypeError, "callback"),
        (lambda g: WriteGuard(style=SlashPaths), TypeError, "style"),
        (lambda g: WriteGuard(default_ttl=0), ValueError, "default_ttl"),
        (lambda g: WriteGuard(deadlock_after=-1), ValueError, "deadlock_after"),
        (lambda g: WriteGuard(limits={}), TypeError, "limits"),
        (lambda g: WriteGuard(limits=Limits(waiters=-1)), ValueError, "limits.waiters"),
        (lambda g: WriteGuard(clock=5), TypeError, "^clock must be a callable.*not int"),
        (lambda g: WriteGuard(clock=lambda: math.nan), ValueError, "clock"),
        (lambda g: WriteGuard(state="state.db"), TypeError, "^state must be.*StateFile, not str"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(guard, call, error, named):
    with pytest.raises(error, match=named):
        call(guard)
    assert is_empty(guard)
    assert guard.snapshot().seq == 0


def test_the_longest_texts_are_taken_and_subclasses_are_stored_plain(guard):
    assert guard.request("x" * 256, "/a", note="n" * 1024, key="k" * 256)
    assert guard.request("é" * 256, "/b")
    word = enum.Enum("Word", {"ALICE": "alice"}, type=str).ALICE
    path = enum.Enum("Place", {"ALICE": "/alice"}, type=str).ALICE
    lock = guard.request(word, path, note=word, key=word)
    assert [(type(text), text) for text in (lock.agent, lock.note, lock.key)] == [(str, "alice")] * 3
    assert [(type(text), text) for text in lock.paths] == [(str, "/alice")]


def test_forcing_a_lock_that_left_the_guard_changes_nothing(guard):
    events = []
    guard.subscribe(events.append)
    lock = guard.request("alice", "/a", ttl=5, key="k")
    before = copy.deepcopy(guard.snapshot())
    with pytest.raises(LockConflict) as caught:
        guard.authorize("bob", "/a")
    leaks = [lock, events[0].lock, guard.snapshot().locks[0], caught.value.denied.conflicts[0].lock]
    leaks += [guard.request("bob", "/a").conflicts[0].lock, guard.conflicts("bob", "/a")[0].lock]
    leaks += [guard.request("alice", "/a", key="k"), guard.renew("alice", lock), *guard.renew_all("alice")]
    assert len(set(map(id, leaks))) == len(leaks)
    for leak in leaks:
        for field, value in {"agent": "bob", "paths": ("/b",), "expires_at": -1.0}.items():
            force_setattr(leak, field, value)
    assert guard.snapshot() == before
    assert not guard.request("bob", "/a")
    with pytest.raises(NotOwner):
        guard.release("bob", lock)


def test_forcing_the_limits_changes_nothing(new_guard):
    limits = Limits(held_paths=1)
    guard = new_guard(limits=limits)
    force_setattr(limits, "held_paths", 5)
    with pytest.raises(LimitExceeded):
        guard.request("alice", "/a", "/b")


def test_a_callers_code_runs_outside_the_mutex(guard):
    class Path:
        def __fspath__(self):
            return f"/{in_thread(guard.stats).result(PATIENCE).locks}"

    assert guard.request("alice", Path(), read=(Path() for _ in range(1))).paths == ("/0",)


def test_two_conflicting_writers_are_never_inside_at_once(guard):
    inside, start = {}, threading.Barrier(6)

    def write(agent, path):
        start.wait()
        done = 0
        while done < 150:
            if lock := guard.request(agent, path):
                inside[agent] = path
                time.sleep(0)  # gives the others every chance
                others = [other for who, other in inside.copy().items() if who != agent]
                assert not any(other.startswith(path) or path.startswith(other) for other in others)
                del inside[agent]
                done += guard.release(agent, lock)
            time.sleep(0)

    paths = ["/t/", "/t/a/", "/t/a/", "/t/a/x/", "/t/b/", "/t/b/y/"]
    for writer in [in_thread(write, f"agent-{number}", path) for number, path in enumerate(paths)]:
        writer.result(PATIENCE)
    assert guard.stats().released == 900
    assert guard.stats().denied > 0


def test_after_close_releasing_is_harmless_and_the_rest_raises(guard):
    tab = guard.connect("alice")
    lock = guard.request(tab, "/a")
    unsubscribe = guard.subscribe(id)
    with guard.hold("bob", "/b"), guard.writing(tab, "/a"), guard:
        pass
    assert tab.closed
    assert repr(guard) == "<WriteGuard closed>"
    assert (guard.release(tab, lock), guard.revoke(lock), unsubscribe(), guard.close()) == (False, None, None, None)
    assert guard.release_under(tab, "/") == guard.release_agent("alice") == tab.close() == ()
    for call in (guard.snapshot, guard.stats, guard.now, guard.expire, tab.adopt, lambda: guard.request("a", "/a")):
        with pytest.raises(GuardClosed, match="closed"):
            call()


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_guard_cannot_be_duplicated(guard, duplicate):
    with pytest.raises(TypeError, match="pickled or copied"):
        duplicate(guard)
