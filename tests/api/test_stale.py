"""A write from a stale read is refused, and no other is."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import anyio
import pytest

from writeguard import FilePaths, LockConflict, LockTimeout, NotLocked, Stale, WriteGuard

from ..support.common import HOSTILE, PATIENCE, held, in_thread, is_empty, until, waiting


@pytest.fixture
def guard(new_guard, clock):
    return new_guard(clock=clock, history=20)


def write(guard, owner, *paths, **options):
    with guard.writing(owner, *paths, allow_unlocked=True, **options):
        pass


def enter(block):
    with block:
        pass


async def enter_async(block):
    async with block:
        pass


CALLS = {
    "authorize": lambda g, *paths, **options: g.authorize("bob", *paths, allow_unlocked=True, **options),
    "writing": lambda g, *paths, **options: write(g, "bob", *paths, **options),
    "hold": lambda g, *paths, **options: enter(g.hold("bob", *paths, **options)),
    "exclusive": lambda g, *paths, **options: enter(g.exclusive(*paths, **options)),
    "aio": lambda g, *paths, **options: anyio.run(
        lambda: g.aio.authorize("bob", *paths, allow_unlocked=True, **options)
    ),
    "async writing": lambda g, *p, **o: anyio.run(enter_async, g.writing("bob", *p, allow_unlocked=True, **o)),
    "hold under trio": lambda g, *p, **o: anyio.run(enter_async, g.hold("bob", *p, **o), backend="trio"),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_write_over_anothers_is_refused_and_passes_after_a_new_stamp(guard, call):
    stamp = guard.stamp()
    write(guard, "alice", "/doc/intro")
    before = guard.history()
    for paths, read in ((["/doc/intro"], ()), (["/doc"], ()), (["/doc/intro/title"], ()), (["/other"], "/doc")):
        with pytest.raises(Stale) as caught:
            call(guard, *paths, read=read, since=stamp)
        assert (caught.value.writes, caught.value.forgotten) == (before, False)
        assert caught.value.paths == ((read,) if read else tuple(paths))
    assert is_empty(guard)
    assert guard.history() == before
    call(guard, "/doc/introduction", "/other", since=stamp)
    call(guard, "/doc", since=guard.stamp())


def test_the_refusal_says_who_did_what_and_when(guard, clock):
    stamp = guard.stamp()
    lock = guard.request("alice", "/elsewhere", "/intro", note="rewording")
    guard.release("alice", lock)
    clock.advance(3)
    with pytest.raises(Stale) as caught:
        write(guard, "bob", "/intro", since=stamp)
    assert str(caught.value) == (
        'bob can\'t write /intro: alice held /intro until 3 s ago ("rewording"), after bob read it. Read it again.'
    )
    with guard.hold("alice", "/intro", note="rewording"):
        write(guard, "alice", "/intro/title")
    clock.advance(12)
    with pytest.raises(Stale) as caught:
        write(guard, "bob", "/intro", since=stamp)
    assert str(caught.value) == (
        'bob can\'t write /intro: alice wrote /intro/title 12 s ago ("rewording"), after bob read it. Read it again.'
    )
    assert [entry.kind for entry in caught.value.writes] == ["released", "written", "released"]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.agent, copy.writes) == (str(caught.value), "bob", caught.value.writes)


def test_names_and_notes_stay_text(guard):
    stamp = guard.stamp()
    enter(guard.hold(HOSTILE, "/a", note=HOSTILE))
    for since in (stamp, 0):
        with pytest.raises(Stale) as caught:
            write(guard, f"{HOSTILE}2", "/a", since=since)
        assert str(caught.value).isprintable()


def test_its_own_writes_and_readers_never_make_it_stale(guard):
    stamp = guard.stamp()
    write(guard, "bob", "/a")
    guard.release("alice", guard.request("alice", read="/a"))
    write(guard, "alice", "/b", read="/a")
    write(guard, "bob", "/a", since=stamp)
    with guard.connect("bob") as tab, pytest.raises(Stale, match="bob wrote /a"):
        write(guard, tab, "/a", since=stamp)


def test_a_lock_that_was_live_at_the_stamp_counts_however_it_ends(guard, clock):
    endings = {
        "released": lambda lock: guard.release("alice", lock),
        "expired": lambda lock: clock.advance(5),
        "swept": lambda lock: guard.release_agent("alice"),
        "revoked": lambda lock: guard.release("carol", guard.request("carol", "/a/x", steal=True)),
        "updated": lambda lock: tab.adopt([lock]),
    }
    tab = None
    for kind, end in endings.items():
        tab = guard.connect("alice")
        lock, stamp = guard.request("alice", "/a", ttl=5), guard.stamp()
        with pytest.raises(LockConflict):
            write(guard, "bob", "/a/y", since=stamp)
        end(lock)
        with pytest.raises(Stale) as caught:
            write(guard, tab if kind == "updated" else "bob", "/a/y", since=stamp)
        assert [(entry.kind, entry.lock) for entry in caught.value.writes] == [(kind, lock)]


def test_the_usual_checks_come_first(guard):
    stamp = guard.stamp()
    write(guard, "alice", "/a")
    with pytest.raises(NotLocked):
        guard.authorize("bob", "/a", since=stamp)
    with guard.hold("alice", "/a"), pytest.raises(LockTimeout):
        enter(guard.hold("bob", "/a", since=stamp, timeout=0))
    lock = guard.request("bob", "/a")
    with pytest.raises(Stale):
        guard.authorize("bob", "/a", token=lock, since=stamp)
    assert held(guard) == [("bob", "/a")]


def test_a_hold_that_waited_for_a_writer_is_stale_and_makes_nobody_else_so(guard):
    with guard.hold("alice", "/a"):
        stamp = guard.stamp()
        bob = in_thread(enter, guard.hold("bob", "/a", "/b", since=stamp))
        until(lambda: waiting(guard) == ["bob"])
        carol = in_thread(enter, guard.hold("carol", "/b", since=stamp))
        until(lambda: waiting(guard) == ["bob", "carol"])
    assert type(bob.exception(PATIENCE)) is Stale
    assert carol.exception(PATIENCE) is None
    assert [entry.lock.agent for entry in guard.history()] == ["alice", "carol"]


def test_it_lists_the_newest_ten_of_others_however_many_are_its_own(new_guard):
    guard = new_guard(history=1000)
    stamp = guard.stamp()
    for number in range(12):
        write(guard, "alice" if number % 2 else "carol", "/a" if number % 3 else f"/a/b/{number}", "/a/b/c")
    theirs = guard.history()
    for _ in range(200):
        write(guard, "bob", "/a", "/a/b")
    with pytest.raises(Stale) as caught:
        write(guard, "bob", "/a/b", since=stamp)
    assert caught.value.writes == theirs[::-1][:10]


def test_a_stamp_that_it_has_forgotten_or_never_gave_is_stale(guard, new_guard):
    other, stamp = new_guard(history=20), guard.stamp()
    for _ in range(20):
        write(guard, "bob", "/b"), write(other, "bob", "/b")
    guard.authorize("bob", "/a", allow_unlocked=True, since=stamp)
    write(guard, "bob", "/b")
    for since in (stamp, other.stamp(), guard.stamp() + 1, 0, -1, 2**53, 10**5000):
        with pytest.raises(Stale, match=r"can't tell.*Take a new stamp") as caught:
            guard.authorize("bob", "/a", read="/r", allow_unlocked=True, since=since)
        assert (caught.value.paths, caught.value.writes, caught.value.forgotten) == (("/a", "/r"), (), True)


def test_stamps_are_small_and_owe_nothing_to_the_clock(guard, new_guard, clock):
    stamp = guard.stamp()
    assert type(stamp) is int
    assert 0 < stamp < 2**53
    assert stamp != new_guard(clock=clock, history=20).stamp()
    clock.advance(1000)
    assert guard.stamp() == anyio.run(guard.aio.stamp) == stamp


@pytest.mark.posix
def test_a_write_through_a_link_makes_both_names_stale(new_guard, tmp_path):
    (tmp_path / "link").symlink_to("target")
    guard = new_guard(style=FilePaths(tmp_path), history=5)
    stamp = guard.stamp()
    write(guard, "alice", "link")
    (tmp_path / "link").unlink()
    for name in ("link", "target", "."):
        with pytest.raises(Stale):
            write(guard, "bob", name, since=stamp)


@pytest.mark.parametrize("way", ["writing", "hold", "under a lock", "with no stamp"])
def test_writers_who_retry_all_finish_and_lose_nothing(new_guard, way):
    guard, counter, all_have_read = new_guard(history=1000), [0], Barrier(4)

    def add_one(agent, meets):
        lock = None
        while True:
            stamp, value = guard.stamp(), counter[0]
            if meets:
                all_have_read.wait(PATIENCE)
            meets, since = False, None if way == "with no stamp" else stamp
            if way == "under a lock":
                lock = lock or guard.acquire(agent, "/n", ttl=60)
            try:
                block = guard.writing(agent, "/n", since=since, allow_unlocked=True)
                with block if way in ("writing", "under a lock") else guard.hold(agent, "/n", since=since):
                    counter[0] = value + 1
            except (Stale, LockConflict):
                continue
            return lock and guard.release(agent, lock)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda agent: [add_one(agent, meets=True) for _ in range(10)], "abcd"))
    assert counter[0] < 40 if way == "with no stamp" else counter[0] == 40


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.tables("memory")
def test_bad_input_is_named_and_changes_nothing(guard, new_guard, call):
    stamp = guard.stamp()
    for since in (str(stamp), float(stamp), True, b"1"):
        with pytest.raises(TypeError, match="since must be a stamp"):
            call(guard, "/a", since=since)
    assert (guard.stamp(), guard.stats().granted) == (stamp, 0)
    with pytest.raises(ValueError, match=r"since needs .* WriteGuard\(history="):
        call(new_guard(), "/a", since=stamp)


@pytest.mark.parametrize(
    ("size", "error", "cause"),
    [
        (100_001, ValueError, "100,000"),
        (-1, ValueError, "at least 0"),
        (True, TypeError, "int"),
        (None, TypeError, "int"),
    ],
)
def test_the_length_of_a_history_is_checked(size, error, cause):
    with pytest.raises(error, match=f"history .*{cause}"):
        WriteGuard(history=size)
    assert WriteGuard(history=100_000).history() == ()
