import math
import threading

import pytest

from writeguard import LockLost, NotOwner, WriteGuard

from ..support.common import held


def test_a_lease_has_ended_at_its_deadline_exactly(guard, clock):
    guard.request("alice", "/a", ttl=10)
    clock.advance(9.75)
    assert guard.request("bob", "/a").retry_after == 0.25
    clock.advance(0.25)
    assert guard.request("bob", "/a")


def test_the_default_ttl_gives_way_to_a_ttl_and_to_infinity(new_guard, clock):
    guard = new_guard(clock=clock, default_ttl=30)
    locks = [guard.request("alice", "/a", ttl=ttl) for ttl in (None, 5, math.inf)]
    assert [(lock.ttl, lock.expires_at) for lock in locks] == [(30, 30), (5, 5), (None, None)]
    assert new_guard(default_ttl=math.inf).request("alice", "/a").ttl is None


def test_a_stale_lock_neither_releases_nor_renews_the_next_holders(guard, clock):
    stale = guard.request("alice", "/a", ttl=1)
    clock.advance(1)
    fresh = guard.request("bob", "/a")
    assert guard.release("alice", stale) is False
    with pytest.raises(LockLost) as caught:
        guard.renew("alice", stale)
    assert caught.value.token == stale.token
    assert guard.snapshot().locks == (fresh,)


def test_renew_restarts_the_locks_own_ttl_or_sets_another(guard, clock):
    lock = guard.request("alice", "/a", ttl=10)
    clock.advance(4)
    renewals = [guard.renew("alice", lock, ttl) for ttl in (None, 2, None, math.inf, None, 3)]
    assert [(r.ttl, r.expires_at) for r in renewals] == [(10, 14), (2, 6), (2, 6), (None, None), (None, None), (3, 7)]
    assert {(r.token, r.acquired_at) for r in renewals} == {(lock.token, 0)}
    with pytest.raises(NotOwner, match=f"#{lock.token} belongs to alice"):
        guard.renew("bob", lock)
    clock.advance(3)
    assert held(guard) == []


def test_the_heartbeat_renews_the_owners_locks_and_revives_nothing(guard, clock):
    for path, ttl in {"/ended": 1, "/short": 5, "/endless": None}.items():
        guard.request("alice", path, ttl=ttl)
    guard.request(guard.connect("alice"), "/tab", ttl=5)
    clock.advance(2)
    assert [(*lock.paths, lock.expires_at) for lock in guard.renew_all("alice")] == [("/short", 7), ("/endless", None)]
    assert [lock.expires_at for lock in guard.renew_all("alice", 20)] == [22, 22]
    assert guard.snapshot("/tab").locks[0].expires_at == 5


def test_a_hold_takes_no_lease_then_or_later(new_guard, clock):
    guard = new_guard(clock=clock, default_ttl=1)
    with guard.hold("alice", "/a") as hold:
        assert (hold.ttl, hold.expires_at, hold.scoped) == (None, None, True)
        assert guard.renew_all("alice", 1) == ()
        assert guard.renew("alice", hold) == guard.renew("alice", hold, math.inf) == hold
        with pytest.raises(ValueError, match="ttl"):
            guard.renew("alice", hold, 1)
        clock.advance(100)
        assert guard.snapshot().locks == (hold,)


def test_expire_returns_what_this_call_ended(guard, clock):
    late, early, _ = (guard.request("alice", f"/{ttl}", ttl=ttl) for ttl in (2, 1, 3))
    clock.advance(2)
    assert guard.expire() == (early, late)
    assert guard.expire() == ()
    clock.advance(1)
    assert guard.now() == 3
    assert guard.expire() == ()
    assert guard.stats().expired == 3


def test_no_thread_runs_in_the_background():
    before = set(threading.enumerate())
    guard = WriteGuard(default_ttl=60)
    guard.subscribe(id)
    guard.request("alice", "/a")
    assert set(threading.enumerate()) <= before


def test_a_failing_clock_changes_nothing_and_the_guard_goes_on():
    readings = iter([0, 1, "noon", 2])
    guard = WriteGuard(clock=lambda: next(readings))
    lock = guard.request("alice", "/a")
    with pytest.raises(TypeError, match="clock"):
        guard.release("alice", lock)
    assert guard.snapshot().locks == (lock,)
