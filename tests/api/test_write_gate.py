import sqlite3
from contextlib import closing

import pytest

from writeguard import GuardClosed, LockConflict, LockLost, NotLocked

from ..support.common import is_empty, until


def test_a_write_needs_a_write_lock_at_or_above_it(guard):
    guard.request("alice", "/doc/intro", read="/refs")
    assert guard.authorize("alice", "/doc/intro", "/doc/intro/title", read="/anything") is None
    with pytest.raises(NotLocked) as caught:
        guard.authorize("alice", "/doc", "/doc/intro/a", "/doc/introduction", "/refs")
    assert caught.value.paths == ("/doc", "/doc/introduction", "/refs")
    assert "alice holds no write lock over /doc, /doc/introduction, /refs" in str(caught.value)


def test_a_conflict_is_reported_before_a_missing_lock(guard):
    guard.request("alice", "/a")
    guard.request("bob", "/b")
    for paths, read in ((["/a"], ()), (["/b"], "/a"), ([], "/")):
        with pytest.raises(LockConflict, match="alice has held /a"):
            guard.authorize("bob", *paths, read=read, allow_unlocked=True)
    assert guard.stats().denied == 3


def test_allow_unlocked_asks_only_that_nobody_is_in_the_way(guard):
    with guard.writing("alice", "/a", allow_unlocked=True) as pin:
        assert guard.request("bob", "/a").conflicts[0].lock == pin
    assert is_empty(guard)


def test_with_a_token_that_very_lock_has_to_cover_the_write(guard, clock):
    stale, other = guard.request("alice", "/a", ttl=1), guard.request("alice", "/b")
    bobs = guard.request("bob", "/c")
    guard.authorize("alice", "/a/x", token=stale.token)
    clock.advance(1)
    guard.request("alice", "/a")
    for paths, token in ((["/a"], stale), (["/a"], other), ([], stale), ([], bobs)):
        with pytest.raises(NotLocked, match=f"no lock #{token.token}"):
            guard.authorize("alice", *paths, token=token, allow_unlocked=True)
        with pytest.raises(NotLocked) as caught, guard.writing("alice", *paths, token=token):
            pass
        assert (caught.value.paths, caught.value.token) == (tuple(paths), token.token)


@pytest.mark.parametrize(
    "end",
    [
        lambda guard, clock, lock: clock.advance(5),
        lambda guard, clock, lock: guard.release("alice", lock),
        lambda guard, clock, lock: guard.release_under("alice", "/"),
        lambda guard, clock, lock: guard.release_agent("alice"),
        lambda guard, clock, lock: guard.revoke(lock),
    ],
)
def test_a_pin_outlives_its_lock_until_the_block_ends(guard, clock, end):
    lock = guard.request("alice", "/doc", ttl=5)
    with guard.writing("alice", "/doc/a", read="/refs"):
        end(guard, clock, lock)
        [pin] = guard.snapshot().pins
        assert (pin.paths, pin.reads, pin.scoped, pin.ttl, guard.snapshot().locks) == (
            ("/doc/a",),
            ("/refs",),
            True,
            None,
            (),
        )
        assert guard.request("bob", "/doc").conflicts[0].lock == pin
        assert not guard.request("bob", "/refs")
        assert guard.request("bob", "/doc/b")
    assert guard.request("bob", "/doc", "/refs")


def test_a_pin_is_not_a_lock(guard):
    events = []
    guard.subscribe(events.append)
    with guard.writing("alice", read="/r"), guard.writing("alice", "/a", allow_unlocked=True):
        pin = guard.snapshot().pins[1]
        assert guard.release("alice", pin) is False
        assert guard.renew_all("alice") == ()
        for paths, token in ((["/a"], None), ([], pin)):
            with pytest.raises(NotLocked):
                guard.authorize("alice", *paths, token=token)
        with pytest.raises(LockLost):
            guard.renew("alice", pin)
        assert len(guard.snapshot().pins) == 2
    assert events == []
    assert guard.snapshot().seq == 0


def test_a_refused_or_empty_write_pins_nothing(guard):
    with pytest.raises(NotLocked), guard.writing("alice", "/a"):
        pytest.fail("the block ran")
    with guard.writing("alice"):
        assert is_empty(guard)


BLOCKS = [lambda guard: guard.hold("alice", "/a"), lambda guard: guard.writing("alice", "/a", allow_unlocked=True)]


def revoke_the_block(guard):
    snapshot = guard.snapshot()
    return guard.revoke(*snapshot.locks, *snapshot.pins)


@pytest.mark.parametrize("block", BLOCKS)
def test_leaving_a_revoked_block_raises_lock_lost(guard, block):
    with pytest.raises(LockLost) as caught, block(guard):
        revoked = revoke_the_block(guard)
        bobs = guard.request("bob", "/a")
    assert caught.value.token == revoked.token
    assert guard.snapshot().locks == (bobs,)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("revoked", [True, False])
def test_an_exception_leaves_the_block_as_itself(guard, block, revoked):
    with pytest.raises(KeyError), block(guard):
        if revoked:
            revoke_the_block(guard)
        raise KeyError
    assert is_empty(guard)


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_is_entered_once(guard, block):
    once = block(guard)
    with once:
        with pytest.raises(RuntimeError, match="once"), once:
            pass
        assert not guard.request("bob", "/a")
    assert is_empty(guard)


def test_a_refused_write_says_when_to_retry(guard):
    guard.request("alice", "/a", ttl=5)
    with pytest.raises(LockConflict) as caught, guard.writing("bob", "/a"):
        pass
    assert caught.value.denied.retry_after == 5


def test_a_block_on_a_closed_guard_raises_once(guard):
    guard.close()
    for block in BLOCKS:
        with pytest.raises(GuardClosed) as caught, block(guard):
            pass
        assert caught.value.__context__ is None
        assert caught.value.forked is False


@pytest.mark.parametrize("call", ["hold", "exclusive", "writing"])
def test_only_a_running_block_has_a_fence(guard, table, call):
    def new_block():
        if call == "writing":
            return guard.writing("alice", "/n", allow_unlocked=True)
        return guard.hold("alice", "/n") if call == "hold" else guard.exclusive("/n")

    left, revoked = new_block(), new_block()
    with pytest.raises(LockLost, match="hasn't been entered"):
        left.fence_sql()
    with left:
        statement = left.fence_sql()
    with pytest.raises(LockLost), revoked:
        snapshot = guard.snapshot()
        guard.revoke(*snapshot.locks, *snapshot.pins)
        until(lambda: revoked.lost)
        for block in (left, revoked):
            with pytest.raises(LockLost, match="has ended"):
                block.fence_sql()
    if table not in ("postgres", "pgbouncer"):
        with closing(sqlite3.connect(":memory:")) as database:
            assert database.execute(statement).fetchall() == [(1,)]
