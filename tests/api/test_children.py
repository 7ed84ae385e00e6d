"""An agent's children, and looking a lock up by its token."""

import anyio
import pytest

from writeguard import Disconnected

from ..support.common import held, waiting


@pytest.mark.parametrize("is_async", [False, True])
def test_a_sweep_with_children_reaches_every_name_beneath_and_no_other(guard, wait, is_async):
    idle, gone = guard.connect("ann/idle"), guard.connect("ann/gone", grace=60)
    for number, owner in enumerate(["ann", "ann/a", "ann/a/b", gone, "anne", "ann-2/a", "bob/ann/a"]):
        guard.request(owner, f"/{number}", ttl=60)
    gone.close()
    waiter = wait(guard, "ann/waits", "/4")
    with guard.hold("ann/busy", "/h"):
        family = guard.snapshot(agent="ann", children=True)
        assert [lock.agent for lock in family.locks] == ["ann", "ann/a", "ann/a/b", "ann/gone", "ann/busy"]
        assert [waiter.agent for waiter in family.waiters] == ["ann/waits"]
        assert anyio.run(lambda: guard.aio.snapshot("/2", agent="ann", children=True)).locks == family.locks[2:3]
        if is_async:
            assert anyio.run(lambda: guard.aio.release_agent("ann", children=True)) == family.locks[:4]
        else:
            assert guard.release_agent("ann", children=True) == family.locks[:4]
        assert [agent for agent, _ in held(guard)] == ["anne", "ann-2/a", "bob/ann/a", "ann/busy"]
    assert type(waiter.outcome()) is Disconnected
    assert idle.closed


def test_without_it_they_are_left_alone(guard, wait):
    guard.request("ann/a", "/a")
    wait(guard, "ann/b", "/a")
    assert guard.snapshot(agent="ann").locks == guard.release_agent("ann") == ()
    assert (held(guard), waiting(guard)) == ([("ann/a", "/a")], ["ann/b"])


def test_get_returns_a_lock_as_it_is_now(guard, clock):
    lock = guard.request("alice", "/a", ttl=5)
    renewed = guard.renew("alice", lock, 9)
    assert guard.get(lock.token) == anyio.run(guard.aio.get, lock) == renewed
    with guard.hold("bob", "/b") as hold:
        assert guard.get(hold.token) == hold
    clock.advance(9)
    assert [guard.get(token) for token in (lock, hold, 0)] == [None] * 3


@pytest.mark.tables("memory")
def test_bad_input_is_named_and_changes_nothing(guard):
    guard.request("ann", "/a")
    with pytest.raises(TypeError, match="children must be True or False"):
        guard.release_agent("ann", children=1)
    with pytest.raises(ValueError, match="needs an agent"):
        guard.snapshot(children=True)
    with pytest.raises(TypeError, match="token must be a Lock or its token"):
        guard.get(None)
    assert held(guard) == [("ann", "/a")]
