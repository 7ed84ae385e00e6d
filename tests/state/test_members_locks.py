"""A plain name's lock for which no ttl was stated belongs to the member that asked for it."""

import math
from functools import partial

import pytest

from writeguard import LockLost
from writeguard.testing import ManualClock

from ..support.callers import Thread, queued
from ..support.common import held, patiently, until
from ..support.members import SHARED_KINDS
from .test_members import cut_off, release_until_timed_out


@pytest.fixture(params=SHARED_KINDS)
def location(request, new_location):
    return new_location(request.param)


@pytest.fixture
def member(join, clock):
    return partial(join, default_ttl=None, clock=clock)


def test_it_lasts_as_long_as_its_member_and_thirty_seconds_more(member, clock, caplog):
    guard, other = member(), member()
    lock, forever = guard.request("alice", "/a"), guard.request("alice", "/b", ttl=math.inf)
    by_default = member(default_ttl=math.inf)
    also_forever = by_default.request("alice", "/c")
    clock.advance(10**6)
    assert (other.get(lock), lock.ttl, lock.expires_at) == (lock, None, None)
    assert [member.tokens for member in other.snapshot().members] == [(lock.token,), (), ()]
    guard.close(), by_default.close()
    clock.advance(29)
    assert other.request("bob", "/a").retry_after == 1
    clock.advance(1)
    assert (other.snapshot().locks, caplog.messages) == ((forever, also_forever), [])
    with pytest.raises(LockLost):
        other.renew("alice", lock)


@pytest.mark.posix
def test_a_killed_processs_lock_ends(process, join):
    victim = process("guard = join(); guard.request('alice', '/a')", member_ttl=1)
    guard = join(clock=(clock := ManualClock(victim("_ = guard.now()"))))
    victim.kill()
    until(lambda: guard.snapshot().locks[0].expires_at)
    clock.advance(30)
    assert guard.request("bob", "/a")


def test_so_does_one_that_another_member_served(member, clock):
    guard, other = member(), member()
    first, waiter = other.request("alice", "/a"), queued(Thread, guard, "bob", "/a")
    other.release("alice", first)
    assert waiter.outcome().agent == "bob"
    guard.close()
    clock.advance(30)
    assert held(other) == []


@pytest.mark.parametrize("renew", [lambda g, lock: g.renew("alice", lock), lambda g, lock: g.renew_all("alice")])
def test_a_renewal_in_the_grace_claims_it_for_the_renewing_member_and_an_earlier_one_does_not(member, clock, renew):
    first, second, third, judge = (member() for _ in range(4))
    lock = first.request("alice", "/a")
    renew(second, lock), second.close()
    assert judge.get(lock) == lock
    first.close()
    renew(third, lock)
    clock.advance(100)
    assert member().get(lock) == lock
    third.close()
    clock.advance(30)
    assert held(judge) == []


@pytest.mark.parametrize("how", ["a lease", "for good", "adoption"])
def test_it_can_be_given_another_ending(member, clock, how):
    guard, other = member(), member()
    lock, tab = guard.request("alice", "/a"), other.connect("alice")
    tab.adopt([lock]) if how == "adoption" else other.renew("alice", lock, 100 if how == "a lease" else math.inf)
    guard.close()
    clock.advance(99)
    assert held(other) == [("alice", "/a")]


@pytest.mark.posix
@pytest.mark.parametrize("kind", ["postgres"])
def test_an_idle_member_that_was_taken_for_dead_claims_its_own_again_but_not_what_it_released(
    join, relay, kind, server, database
):
    guard = join(at=relay.url, member_ttl=1, default_ttl=None)
    other = join(at=server.url(database), member_ttl=1)
    kept, released = guard.request("alice", "/kept"), guard.request("alice", "/released")
    with cut_off(guard):
        relay.cut()
        release_until_timed_out(guard, released)
        until(lambda: patiently(other.get, kept).expires_at)
        relay.is_cut = False
    until(lambda: patiently(other.snapshot).locks == (kept,))
    guard.close()
