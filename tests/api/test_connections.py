import gc

import anyio
import pytest

from writeguard import Disconnected, NotOwner

from ..support.common import held, is_empty


def test_two_tabs_exclude_each_other_and_close_apart(guard):
    first, second = guard.connect("alice"), guard.connect("alice")
    lock = guard.request(first, "/a")
    assert (lock.agent, lock.connection) == (first.agent, first.id) == ("alice", 1)
    assert not guard.request(second, "/a")
    assert not guard.request("alice", "/a")
    with pytest.raises(NotOwner):
        guard.release(second, lock)
    guard.request(second, "/b")
    assert first.close() == (lock,)
    assert first.close() == ()
    assert (first.closed, second.closed, held(guard)) == (True, False, [("alice", "/b")])
    assert [repr(first), repr(second)] == ["<Connection 1 of 'alice', closed>", "<Connection 2 of 'alice', open>"]


def test_a_late_close_of_the_old_connection_leaves_the_new_locks(guard):
    old = guard.connect("alice")
    guard.release_agent("alice")
    new = guard.connect("alice")
    lock = guard.request(new, "/a")
    assert old.close() == ()
    assert guard.snapshot().locks == (lock,)
    assert not new.closed


def test_a_closed_connection_can_take_extend_and_use_nothing(guard):
    with guard.connect("alice", grace=5) as tab:
        lock = guard.request(tab, "/a", key="k")
    for call in (
        lambda: guard.request(tab, "/b"),
        lambda: guard.request(tab, "/a", key="k"),
        lambda: guard.acquire(tab, "/b"),
        lambda: guard.hold(tab, "/b").__enter__(),
        lambda: guard.renew(tab, lock),
        lambda: guard.renew_all(tab),
        lambda: guard.authorize(tab, "/a"),
        lambda: guard.writing(tab, "/a").__enter__(),
        tab.adopt,
    ):
        with pytest.raises(Disconnected) as caught:
            call()
        assert (caught.value.agent, caught.value.connection) == ("alice", tab.id)
    assert guard.release(tab, lock)
    assert is_empty(guard)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_leaving_an_async_block_sweeps_even_when_cancelled(guard, backend):
    async def main():
        with anyio.CancelScope() as scope:
            async with guard.connect("alice") as tab:
                assert guard.request(tab, "/a")
                scope.cancel()
                await anyio.sleep_forever()

    anyio.run(main, backend=backend)
    assert is_empty(guard)
    assert guard.stats().swept == 1


def test_release_agent_ends_all_but_the_running_blocks(guard):
    tab, idle, gone = guard.connect("alice", grace=9), guard.connect("alice"), guard.connect("alice", grace=9)
    locks = [guard.request(owner, f"/{number}") for number, owner in enumerate((tab, "alice", gone, tab))]
    gone.close()
    guard.request("bob", "/bob")
    with guard.hold(tab, "/held"):
        assert [lock.token for lock in guard.release_agent("alice")] == [lock.token for lock in locks]
        assert tab.closed
        assert idle.closed
        assert held(guard) == [("bob", "/bob"), ("alice", "/held")]
    assert held(guard) == [("bob", "/bob")]
    assert guard.request("alice", "/again")


def test_grace_only_shortens_deadlines(guard, clock):
    tab = guard.connect("alice", grace=5)
    for ttl in (2, 60, None):
        guard.request(tab, f"/{ttl}", ttl=ttl)
    with guard.hold(tab, "/held"):
        assert tab.close() == ()
        clock.advance(1)
        tab.close()
        assert [(x.ttl, x.expires_at) for x in guard.snapshot().locks] == [(2, 2), (60, 5), (None, 5), (None, None)]
    clock.advance(4)
    assert is_empty(guard)
    assert guard.stats().expired == 3


def test_adopt_takes_over_from_closed_connections(guard, clock):
    live = guard.connect("alice")
    with guard.connect("alice", grace=5) as old, guard.connect("bob", grace=5) as bobs:
        leased, endless = guard.request(old, "/a", ttl=60, key="k"), guard.request(old, "/b")
        for number, owner in enumerate((live, "alice", bobs)):
            guard.request(owner, f"/{number}")
    clock.advance(4)
    new = guard.connect("alice")
    adopted = new.adopt()
    assert [(x.token, x.connection, x.expires_at) for x in adopted] == [
        (leased.token, new.id, 64),
        (endless.token, new.id, None),
    ]
    assert guard.release(old, leased) is False
    assert old.close() == guard.release_under(old, "/") == ()
    clock.advance(10)
    assert guard.request(new, "/a", key="k") == adopted[0]
    guard.authorize(new, "/a", "/b")


def test_adopt_takes_named_locks_from_any_owner_of_the_agent(guard):
    tab, new = guard.connect("alice"), guard.connect("alice")
    mine = [guard.request(tab, "/a"), guard.request("alice", "/b")]
    ended, bobs = guard.request(tab, "/c"), guard.request("bob", "/d")
    guard.release(tab, ended)
    before = guard.snapshot()
    with pytest.raises(NotOwner, match=f"#{bobs.token} belongs to bob"):
        new.adopt([*mine, bobs])
    assert new.adopt([]) == ()
    assert guard.snapshot() == before
    with guard.hold(tab, "/e") as hold:
        assert [lock.paths for lock in new.adopt([mine[1].token, *mine, ended, hold])] == [("/a",), ("/b",)]


def test_adopt_leaves_whatever_would_conflict_with_what_stays(guard):
    old, new = guard.connect("alice", grace=5), guard.connect("alice")
    for paths in (["/a/x/1"], ["/c/1"], ["/a", "/b"], ["/b/1", "/c"], ["/free"], ["/free/1"]):
        guard.request(old, *paths)
    with guard.writing(old, "/a/x"):
        old.close()
        assert [lock.paths for lock in new.adopt()] == [("/free",), ("/free/1",)]
    assert len(new.adopt()) == 4


def test_a_key_finds_each_of_two_locks_that_adoption_brought_together(guard):
    tab = guard.connect("alice")
    first, second = guard.request(tab, "/a", key="k"), guard.request("alice", "/b", key="k")
    tab.adopt([second])
    assert guard.request(tab, "/b", key="k").token == second.token
    guard.release(tab, second)
    assert guard.request(tab, "/a", key="k") == first


def test_adopt_judges_every_lock_after_one_that_stays(guard):
    old, new = guard.connect("alice", grace=5), guard.connect("alice")
    guard.request(old, "/a"), guard.request(old, "/b")
    with guard.writing(old, "/a"), guard.writing(old, "/b"):
        old.close()
        assert new.adopt() == ()


def test_a_connection_that_is_dropped_unclosed_keeps_its_locks_and_its_blocks_work(guard):
    lock = guard.request(guard.connect("alice", grace=5), "/a")
    blocks = guard.hold(guard.connect("bob"), "/b"), guard.writing(guard.connect("bob"), "/c", allow_unlocked=True)
    gc.collect()
    with blocks[0], blocks[1]:
        assert held(guard) == [("alice", "/a"), ("bob", "/b")]
    tab = guard.connect("alice")
    assert tab.adopt() == ()  # the first was never closed
    assert [adopted.token for adopted in tab.adopt([lock])] == [lock.token]


@pytest.mark.parametrize("is_async", [False, True])
def test_close_overrides_the_grace_and_the_first_close_decides(guard, is_async):
    with guard.connect("alice") as first:
        lock = guard.request(first, "/a")
        with pytest.raises(ValueError, match="grace"):
            first.close(grace=-1)
        assert not first.closed
        assert (anyio.run(first.aio.close, 30) if is_async else first.close(30)) == ()
        assert first.close(0) == ()
    assert guard.snapshot().locks[0].expires_at == 30
    second = guard.connect("alice", grace=60)
    assert [adopted.token for adopted in second.adopt()] == [lock.token]
    assert [swept.token for swept in second.close(grace=0)] == [lock.token]
