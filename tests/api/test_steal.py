import anyio
import pytest

from writeguard import LimitExceeded, Limits, LockLost

from ..support.common import held, waiting


def test_it_revokes_what_is_in_the_way_and_goes_ahead_of_the_waiters(guard, wait):
    hers = guard.request("alice", "/doc/intro", "/refs")
    guard.request("bob", read="/doc/body"), guard.request("bob", "/other")
    wait(guard, "carol", "/doc")
    dave = wait(guard, "dave", "/refs")
    guard.subscribe((events := []).append)
    assert guard.request("admin", "/doc", steal=True).token > hers.token
    assert dave.outcome().paths == ("/refs",)
    changes = [("revoked", "alice"), ("revoked", "bob"), ("granted", "admin"), ("granted", "dave")]
    assert [(event.kind, event.lock.agent) for event in events] == changes
    assert (held(guard), waiting(guard)) == ([("bob", "/other"), ("admin", "/doc"), ("dave", "/refs")], ["carol"])
    with pytest.raises(LockLost):
        guard.renew("alice", hers)


@pytest.mark.parametrize("block", ["hold", "writing"])
def test_a_running_block_is_a_denial_and_nothing_is_revoked(guard, block):
    for number in range(12):
        guard.request("alice", f"/doc/{number}")
    with getattr(guard, block)("alice", "/doc/11"):
        before = guard.snapshot()
        denied = guard.request("admin", "/doc", steal=True)
        assert [conflict.lock.scoped for conflict in denied.conflicts] == [True]
        assert guard.snapshot() == before


def test_a_retry_with_its_key_steals_no_more(guard):
    guard.request("alice", "/a")
    first = guard.request("admin", "/a", key="k", steal=True)
    assert anyio.run(lambda: guard.aio.request("admin", "/a", key="k", steal=True)) == first
    assert guard.stats().revoked == 1


def test_a_limit_counts_what_is_freed_and_is_checked_first(new_guard):
    guard = new_guard(limits=Limits(held_paths=2))
    guard.request("alice", "/a"), guard.request("bob", "/b")
    with pytest.raises(LimitExceeded):
        guard.request("admin", "/a", "/c", steal=True)
    assert held(guard) == [("alice", "/a"), ("bob", "/b")]
    assert guard.request("admin", "/a", steal=True)


def test_steal_is_true_or_false(guard):
    with pytest.raises(TypeError, match="steal"):
        guard.request("admin", "/a", steal="false")
