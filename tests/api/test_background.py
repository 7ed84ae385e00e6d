"""A wait that holds nobody up."""

import anyio
import pytest

from writeguard import Deadlock, LimitExceeded, Limits, LockTimeout, Snapshot

from ..support.common import PATIENCE, held, in_thread, is_empty, until, waiting


def test_it_is_listed_and_newcomers_pass_it(guard, wait):
    first = guard.request("alice", "/a/1")
    build = wait(guard, "build", "/a", background=True)
    second = guard.request("bob", "/a/2")
    guard.authorize("carol", "/a/3", allow_unlocked=True)
    for snapshot in (guard.snapshot(), guard.snapshot("/a/9"), guard.snapshot("/"), guard.snapshot(agent="build")):
        assert [(waiter.agent, waiter.background) for waiter in snapshot.waiters] == [("build", True)]
    assert Snapshot.from_json(snapshot.to_json()) == snapshot
    assert "build waits in the background to write" in str(snapshot)
    assert guard.snapshot("/ab").waiters == ()
    guard.release("alice", first)
    assert waiting(guard) == ["build"]
    guard.release("bob", second)
    assert build.outcome().paths == ("/a",)


def test_it_yields_even_to_later_waiters(guard, wait):
    first, second = guard.request("alice", "/a"), guard.request("alice", "/b")
    build = wait(guard, "build", "/a", background=True)
    bob = wait(guard, "bob", "/a", "/b")
    guard.release("alice", first)
    assert waiting(guard) == ["build", "bob"]
    guard.release("alice", second)
    guard.release("bob", bob.outcome())
    assert build.outcome().paths == ("/a",)


def test_a_timeout_names_a_later_waiter_that_goes_first(guard, wait):
    guard.request("alice", "/b")
    wait(guard, "bob", "/a", "/b")
    with pytest.raises(LockTimeout) as caught:
        guard.acquire("build", "/a", background=True, timeout=0.01)
    assert [waiter.agent for waiter in caught.value.denied.waiters] == ["bob"]


def test_it_counts_in_deadlocks(new_guard, wait):
    guard = new_guard(deadlock_after=0.05)
    guard.request("alice", "/a"), guard.request("bob", "/b")
    alice = wait(guard, "alice", "/b", background=True)
    with pytest.raises(Deadlock) as caught:
        guard.acquire("bob", "/a", background=True, timeout=PATIENCE)
    assert caught.value.cycle == ("bob", "alice")
    guard.release_agent("bob")
    assert alice.outcome().paths == ("/b",)


def test_it_counts_in_the_limits(new_guard, wait):
    guard = new_guard(limits=Limits(waiters=1))
    guard.request("alice", "/a")
    wait(guard, "build", "/a", background=True)
    for background in (False, True):
        with pytest.raises(LimitExceeded):
            guard.acquire("bob", "/a", background=background)


@pytest.mark.parametrize("call", ["hold", "exclusive", "aio"])
def test_each_waiting_call_takes_it(guard, call):
    def run():
        if call == "aio":
            return guard.release("b", anyio.run(lambda: guard.aio.acquire("b", "/a", background=True)))
        with guard.hold("b", "/a", background=True) if call == "hold" else guard.exclusive("/a", background=True):
            return len(held(guard)) == 1

    with guard.hold("alice", "/a"):
        caller = in_thread(run)
        assert until(lambda: guard.snapshot().waiters)[0].background
    assert caller.result(PATIENCE)
    assert is_empty(guard)


@pytest.mark.tables("memory")
def test_it_has_to_be_true_or_false(guard):
    for call in (guard.acquire, guard.hold, guard.exclusive):
        with pytest.raises(TypeError, match="background must be True or False"):
            call("alice", "/a", background="no")
