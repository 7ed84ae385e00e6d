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
    "request": lambda g, *paths, **options: g.release("bob", g.request("bob", *paths, **options)),
    "acquire": lambda g, *paths, **options: g.release("bob", g.acquire("bob", *paths, **options)),
    "aio request": lambda g, *p, **o: g.release("bob", anyio.run(lambda: g.aio.request("bob", *p, **o))),
    "aio acquire": lambda g, *p, **o: g.release("bob", anyio.run(lambda: g.aio.acquire("bob", *p, **o))),
    "acquire_async": lambda g, *p, **o: g.release("bob", anyio.run(lambda: g.acquire_async("bob", *p, **o))),
    "writing": lambda g, *paths, **options: write(g, "bob", *paths, **options),
    "hold": lambda g, *paths, **options: enter(g.hold("bob", *paths, **options)),
    "exclusive": lambda g, *paths, **options: enter(g.exclusive(*paths, **options)),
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
        'bob can\'t write /intro: alice held /intro until 3 s ago ("rewording"), after bob read it. '
        "Take a new stamp, and then read it again."
    )
    with guard.hold("alice", "/intro", note="rewording"):
        write(guard, "alice", "/intro/title")
    clock.advance(12)
    with pytest.raises(Stale) as caught:
        write(guard, "bob", "/intro", since=stamp)
    assert str(caught.value) == (
        'bob can\'t write /intro: alice wrote /intro/title 12 s ago ("rewording"), after bob read it. '
        "Take a new stamp, and then read it again."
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


def test_its_own_plain_locks_and_readers_never_make_it_stale(guard):
    stamp = guard.stamp()
    guard.release("bob", guard.request("bob", "/a"))
    guard.release("alice", guard.request("alice", read="/a"))
    write(guard, "alice", "/b", read="/a")
    write(guard, "bob", "/a", since=stamp)
    with guard.connect("bob") as tab, pytest.raises(Stale, match="bob wrote /a"):
        write(guard, tab, "/a", since=stamp)


@pytest.mark.parametrize("call", ["writing", "hold", "request"])
@pytest.mark.parametrize("earlier", ["writing", "hold"])
def test_its_own_write_blocks_spend_a_stamp_and_the_message_says_so(guard, earlier, call):
    stamp = guard.stamp()
    CALLS[earlier](guard, "/a", since=stamp)
    with pytest.raises(Stale, match="bob itself, in a block of its own,") as caught:
        CALLS[call](guard, "/a/b", since=stamp)
    assert "read=" not in str(caught.value)


def test_several_writes_go_under_one_hold_that_has_the_stamp(guard):
    with guard.hold("bob", "/a", since=guard.stamp()):
        for _ in range(2):
            with guard.writing("bob", "/a/b"):
                pass
    assert [entry.kind for entry in guard.history()] == ["written", "written", "released"]


@pytest.mark.parametrize("block", [lambda g, *p, **o: g.hold("bob", *p, **o), lambda g, *p, **o: g.exclusive(*p, **o)])
def test_a_stamp_from_inside_a_write_block_is_spent_by_its_end_and_the_advice_works(guard, block):
    with block(guard, "/a"):
        stamp = guard.stamp()
    with pytest.raises(Stale, match=r"taken inside a write block.*read="):
        enter(block(guard, "/a", since=stamp))
    with block(guard, read="/a"):
        stamp = guard.stamp()
    enter(block(guard, "/a", since=stamp))


def test_authorize_checks_a_stamp_under_a_lock_and_refuses_to_without_one(guard):
    stamp = guard.stamp()
    write(guard, "alice", "/a")
    guard.request("bob", "/a", "/b")
    for authorize in (guard.authorize, lambda *p, **o: anyio.run(lambda: guard.aio.authorize(*p, **o))):
        authorize("bob", "/b", since=stamp)
        with pytest.raises(Stale):
            authorize("bob", "/a", since=stamp)
        with pytest.raises(ValueError, match=r"guard\.writing\("):
            authorize("bob", "/c", since=stamp, allow_unlocked=True)


def test_a_request_with_a_stamp_is_denied_first_cannot_steal_and_repeats_its_key_unchecked(guard):
    stamp = guard.stamp()
    lock = guard.request("bob", "/a", key="k", since=stamp)
    write(guard, "bob", "/a")
    assert guard.request("bob", "/a", key="k", since=stamp) == lock
    assert guard.request("carol", "/a", since=stamp).conflicts[0].lock == lock
    for request in (guard.request, lambda *p, **o: anyio.run(lambda: guard.aio.request(*p, **o))):
        with pytest.raises(ValueError, match="since can't go with steal"):
            request("carol", "/a", since=guard.stamp(), steal=True)
    assert guard.snapshot().locks == (lock,)


def test_an_acquire_that_is_stale_when_its_turn_comes_leaves_no_lock_entry_or_event(guard):
    lock, stamp = guard.request("alice", "/a"), guard.stamp()
    bob = in_thread(guard.acquire, "bob", "/a", since=stamp)
    until(lambda: waiting(guard) == ["bob"])
    guard.release("alice", lock)
    assert [entry.lock for entry in bob.exception(PATIENCE).writes] == [lock]
    assert (is_empty(guard), guard.snapshot().seq, len(guard.history())) == (True, 2, 1)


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


def test_it_lists_the_newest_ten_however_many_plain_locks_of_its_own_came_later(new_guard):
    guard = new_guard(history=1000)
    stamp = guard.stamp()
    for number in range(12):
        write(guard, "alice" if number % 2 else "bob", "/a" if number % 3 else f"/a/b/{number}", "/a/b/c")
    theirs = guard.history()
    for _ in range(200):
        guard.release("bob", guard.request("bob", "/a", "/a/b"))
    with pytest.raises(Stale) as caught:
        write(guard, "bob", "/a/b", since=stamp)
    assert caught.value.writes == theirs[::-1][:10]


def test_a_stamp_that_it_has_forgotten_or_never_gave_is_stale(guard, new_guard):
    other, stamp = new_guard(history=20), guard.stamp()
    for _ in range(20):
        write(guard, "bob", "/b"), write(other, "bob", "/b")
    write(guard, "bob", read="/a", since=stamp)
    write(guard, "bob", "/b")
    for since in (stamp, other.stamp(), guard.stamp() + 1, 0, -1, 2**53, 10**5000):
        with pytest.raises(Stale, match=r"can't tell.*Take a new stamp") as caught:
            write(guard, "bob", "/a", read="/r", since=since)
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


@pytest.mark.parametrize("way", ["writing", "hold", "exclusive", "under a lock", "with no stamp"])
@pytest.mark.parametrize("agents", ["abcd", "aaaa"])
def test_writers_who_retry_all_finish_and_lose_nothing(new_guard, way, agents):
    guard, counter, all_have_read = new_guard(history=1000), [0], Barrier(4)

    def block(agent, since):
        if way in ("writing", "under a lock"):
            return guard.writing(agent, "/n", since=since, allow_unlocked=True)
        return guard.exclusive("/n", since=since) if way == "exclusive" else guard.hold(agent, "/n", since=since)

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
                with block(agent, since):
                    counter[0] = value + 1
            except (Stale, LockConflict):
                continue
            return lock and guard.release(agent, lock)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda agent: [add_one(agent, meets=True) for _ in range(10)], agents))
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
