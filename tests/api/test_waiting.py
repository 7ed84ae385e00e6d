"""One suite for every kind of caller, and for a mix of them."""

import pytest

from writeguard import (
    Disconnected,
    GuardClosed,
    LimitExceeded,
    Limits,
    Lock,
    LockConflict,
    LockTimeout,
    Waiter,
)

from ..support.callers import CANCELLED
from ..support.common import held, python, waiting


def test_a_free_path_is_granted_at_once(guard, wait):
    lock = wait(guard, "alice", "/a", read="/r", ttl=5, note="n", key="k", timeout=0, queues=False).outcome()
    assert lock == Lock(1, "alice", ("/a",), ("/r",), None, "n", 0, 5, 5, "k")


def test_a_release_hands_the_lock_over_in_order(guard, clock, wait):
    clock.advance(100)
    lock = guard.request("holder", "/a")
    callers = [wait(guard, f"agent-{number}", "/a", ttl=60) for number in range(4)]
    for number, caller in enumerate(callers):
        clock.advance(0.5)
        guard.release(lock.agent, lock)
        assert held(guard) == [(f"agent-{number}", "/a")]  # before the waiter has even woken
        lock = caller.outcome()
        assert (lock.acquired_at, lock.expires_at) == (clock(), clock() + 60)
    assert guard.stats().wait_seconds == 0.5 + 1 + 1.5 + 2


def test_a_waiter_for_a_parent_is_not_starved_by_holds_on_its_children(guard, wait):
    first, second = guard.request("one", "/a/1"), guard.request("two", "/a/2")
    parent = wait(guard, "parent", "/a", note="all of it")
    guard.release("one", first)
    denied = guard.request("one", "/a/1")
    assert denied.conflicts == ()
    assert denied.retry_after is None
    assert (
        denied.waiters
        == guard.snapshot().waiters
        == (Waiter("parent", None, ("/a",), (), "all of it", 0, (second.token,)),)
    )
    with pytest.raises(LockConflict, match="parent has waited"):
        guard.authorize("one", "/a/1", allow_unlocked=True)
    assert guard.request("one", "/ab")
    guard.release("two", second)
    assert parent.outcome().paths == ("/a",)


def test_readers_are_let_in_together_but_not_past_a_writer(guard, wait):
    lock = guard.request("holder", "/a")
    readers = [wait(guard, name, read="/a") for name in ("r1", "r2")]
    wait(guard, "writer", "/a")
    wait(guard, "r3", read="/a")
    guard.release("holder", lock)
    assert all(isinstance(reader.outcome(), Lock) for reader in readers)
    assert waiting(guard) == ["writer", "r3"]


def test_a_holder_passes_the_waiters_that_it_blocks_directly_or_not(guard, wait):
    guard.request("alice", "/a")
    guard.request("other", "/x")
    wait(guard, "direct", "/a", "/b")
    wait(guard, "indirect", "/b", "/c")
    wait(guard, "unrelated", "/x", "/y")
    assert guard.request("alice", "/a/1")
    assert guard.request("alice", "/c")
    assert guard.request("alice", "/b")
    assert [waiter.agent for waiter in guard.request("alice", "/y").waiters] == ["unrelated"]


def test_a_wait_passes_once_its_owner_gains_a_lock_that_blocks_the_one_ahead(guard, wait):
    lock = guard.request("holder", "/a")
    wait(guard, "alice", "/a")
    wait(guard, "bob", "/a", "/b")
    second = wait(guard, "alice", "/b")
    guard.release("holder", lock)
    assert second.outcome().paths == ("/b",)
    assert waiting(guard) == ["bob"]


def test_a_vanished_holders_lease_frees_the_waiter_with_no_other_call(new_guard, wait):
    guard = new_guard(deadlock_after=None)
    lock = guard.request("ghost", "/a", ttl=0.1)
    assert wait(guard, "bob", "/a", queues=False).outcome().acquired_at >= lock.expires_at


@pytest.mark.parametrize("shorten", ["renew", "grace", "hand-over"])
def test_a_sleeping_waiter_learns_of_a_nearer_deadline(new_guard, wait, shorten):
    guard = new_guard(deadlock_after=None)
    tab = guard.connect("alice", grace=0.05)
    lock = guard.request(tab, "/a")
    if shorten == "hand-over":
        wait(guard, "ghost", "/a", ttl=0.05)
    bob = wait(guard, "bob", "/a")
    {"renew": lambda: guard.renew(tab, lock, 0.05), "grace": tab.close, "hand-over": lambda: guard.revoke(lock)}[
        shorten
    ]()
    assert bob.outcome().agent == "bob"


def test_a_pin_holds_a_waiter_until_its_block_ends(guard, wait):
    with guard.writing("alice", "/a", allow_unlocked=True):
        bob = wait(guard, "bob", "/a")
        assert guard.snapshot().waiters[0].blocked_by == (guard.snapshot().pins[0].token,)
    assert bob.outcome().agent == "bob"


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_timeout_runs_on_real_time_explains_itself_and_leaves_nothing(guard, wait, timeout):
    lock = guard.request("alice", "/a", ttl=600)
    for _ in range(2):
        error = wait(guard, "bob", "/a", timeout=timeout, queues=False).outcome()
        assert isinstance(error, LockTimeout)
        assert (error.denied.conflicts[0].lock, error.denied.retry_after) == (
            lock,
            600,
        )
    assert (waiting(guard), guard.stats().timeouts) == ([], 2)


def test_cancelling_during_the_wait_lets_those_behind_move_up(guard, wait):
    guard.request("alice", "/a/1")
    bob, carol = wait(guard, "bob", "/a"), wait(guard, "carol", "/a/2")
    bob.cancel()
    assert bob.outcome() == CANCELLED
    assert carol.outcome().agent == "carol"
    assert held(guard) == [("alice", "/a/1"), ("carol", "/a/2")]
    assert waiting(guard) == []


def test_cancelling_as_the_grant_arrives_gives_it_to_the_next_waiter(guard, wait):
    lock = guard.request("alice", "/a")
    bob, carol = wait(guard, "bob", "/a"), wait(guard, "carol", "/a")
    bob.cancel(first=lambda: guard.release("alice", lock))
    assert bob.outcome() == CANCELLED
    assert (carol.outcome(),) == guard.snapshot().locks
    assert guard.stats().granted == 3
    assert waiting(guard) == []


def test_a_cancelled_call_spares_a_grant_that_its_key_gave_to_another(guard, wait):
    lock = guard.request("alice", "/a")
    bob = wait(guard, "bob", "/a", key="k")
    bob.cancel(first=lambda: (guard.release("alice", lock), guard.request("bob", "/a", key="k")))
    assert bob.outcome() == CANCELLED
    assert held(guard) == [("bob", "/a")]


def test_a_cancelled_call_spares_a_grant_that_was_adopted(guard, wait):
    lock, tab = guard.request("alice", "/a"), guard.connect("bob")
    bob = wait(guard, "bob", "/a")
    bob.cancel(first=lambda: (guard.release("alice", lock), tab.adopt(guard.snapshot().locks)))
    assert bob.outcome() == CANCELLED
    assert held(guard) == [("bob", "/a")]


def test_waits_with_one_key_get_one_lock(guard, wait):
    lock = guard.request("alice", "/a")
    first, _, second = wait(guard, "bob", "/a", key="k"), wait(guard, "carol", "/a"), wait(guard, "bob", "/a", key="k")
    other = wait(guard, "bob", "/a/else", key="k")
    guard.release("alice", lock)
    assert (first.outcome(),) == (second.outcome(),) == guard.snapshot().locks
    assert isinstance(other.outcome(), ValueError)
    assert waiting(guard) == ["carol"]


def test_a_sweep_fails_the_owners_waits_and_serves_the_rest(guard, wait):
    tab, other_tab = guard.connect("bob", grace=5), guard.connect("bob")
    guard.request("alice", "/a")
    guard.request("bob", "/b")
    closed, *swept = [wait(guard, owner, "/a") for owner in (tab, other_tab, "bob")]
    carol = wait(guard, "carol", "/b")
    assert len(guard.snapshot(agent="bob").waiters) == 3
    assert guard.snapshot("/b/1").waiters == guard.snapshot().waiters[3:]
    assert guard.snapshot("/", agent="carol").waiters == guard.snapshot().waiters[3:]
    tab.close()
    assert isinstance(closed.outcome(), Disconnected)
    assert waiting(guard) == ["bob", "bob", "carol"]
    guard.release_agent("bob")
    assert all(isinstance(caller.outcome(), Disconnected) for caller in swept)
    assert carol.outcome().agent == "carol"
    assert waiting(guard) == []


def test_adopting_the_lock_in_its_way_frees_a_wait(guard, wait):
    lock, tab = guard.request("alice", "/a"), guard.connect("alice")
    caller = wait(guard, tab, "/a/1")
    tab.adopt([lock])
    assert caller.outcome().connection == tab.id


def test_close_fails_every_wait(guard, wait):
    guard.request("alice", "/a")
    callers = [wait(guard, name, "/a") for name in ("bob", "carol")]
    guard.close()
    assert all(isinstance(caller.outcome(), GuardClosed) for caller in callers)


def test_limits_reach_waiters(new_guard, wait):
    guard = new_guard(limits=Limits(held_paths=2, waiters=2))
    lock = guard.request("alice", "/a")
    greedy, modest = wait(guard, "bob", "/a", "/b", "/c"), wait(guard, "carol", "/a")
    assert wait(guard, "dave", "/a", queues=False).outcome().limit == "waiters"
    guard.release("alice", lock)
    assert isinstance(greedy.outcome(), LimitExceeded)
    assert modest.outcome().agent == "carol"


def test_a_denial_lists_the_first_ten_waiters(guard, wait):
    guard.request("alice", "/a/1")
    tabs = [guard.connect("bob") for _ in range(11)]
    for count, tab in enumerate(tabs, 1):
        wait(guard, tab, read="/a")
        denied = guard.request("carol", "/a/2")
        assert [waiter.connection for waiter in denied.waiters] == [tab.id for tab in tabs[:count][:10]]
        assert denied.truncated == (count > 10)
        assert len(guard.snapshot("/a/2").waiters) == count


def test_a_wait_passes_once_its_owner_adopts_such_a_lock(guard, wait):
    lock, tab = guard.request("alice", "/a"), guard.connect("alice")
    wait(guard, "bob", "/a", "/b")
    alice = wait(guard, tab, "/b")
    tab.adopt([lock])
    assert alice.outcome().paths == ("/b",)


def test_an_owner_that_always_holds_something_in_the_way_keeps_a_waiter_out(guard, wait):
    lock = guard.request("alice", "/a/0")
    bob = wait(guard, "bob", "/a")
    for number in range(1, 20):
        lock, last = guard.request("alice", f"/a/{number}"), lock
        guard.release("alice", last)
    assert waiting(guard) == ["bob"]
    guard.release("alice", lock)
    assert bob.outcome().agent == "bob"


SAME_CALLS = """
import asyncio, random, writeguard

async def main():
    guard, chance = writeguard.WriteGuard(clock=lambda: 0, deadlock_after=None), random.Random(1)
    guard.subscribe(lambda event: print(event.kind, event.lock.agent, *event.lock.paths))
    agents = [f"agent-{number}" for number in range(12)]
    tabs = {agent: guard.connect(agent) for agent in agents}
    first = guard.request("first", *(f"/{agent}/1" for agent in agents))
    waits = [(agent, f"/{agent}/1") for agent in agents]
    waits += [(tabs[agent], f"/{agent}/1", f"/{agent}/2") for agent in agents]
    waits += [(agent, f"/{agent}/2") for agent in agents]
    waits += [(chance.choice(agents), f"/{chance.choice(agents)}") for _ in range(40)]
    tasks = [asyncio.ensure_future(guard.acquire_async(*wait)) for wait in waits]
    while guard.stats().waiters < len(tasks):
        await asyncio.sleep(0)
    while locks := guard.snapshot().locks:
        print(guard.request("stranger", "/"))
        guard.revoke(chance.choice(locks))
    await asyncio.gather(*tasks)

asyncio.run(main())
"""


def test_the_same_calls_give_the_same_grants_whatever_the_hash_seed(sandbox):
    outputs = {python(sandbox, "-c", SAME_CALLS, extra_env={"PYTHONHASHSEED": str(n)}).stdout for n in range(4)}
    assert [output.count("granted") for output in outputs] == [77]
