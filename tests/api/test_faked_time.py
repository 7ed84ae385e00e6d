"""A user's test may fake the time. Leases and timeouts go by the real one all the same."""

import asyncio
import time

import freezegun
import pytest
import time_machine

from writeguard import LockTimeout

from ..support.common import python, until

FAKES = {
    "freezegun": lambda date: freezegun.freeze_time(date),
    "time-machine": lambda date: time_machine.travel(date, tick=False),
}


@pytest.mark.parametrize("date", ["2001-01-01", "2077-01-01"])
@pytest.mark.parametrize("fake", FAKES)
@pytest.mark.slow
def test_a_faked_date_ends_no_lease_and_does_not_move_the_tables_time(new_guard, fake, date):
    guard, started = new_guard(), time.time()
    lock = guard.request("alice", "/a", ttl=600)
    with FAKES[fake](date):
        assert abs(time.time() - started) > 10**8
        assert guard.request("bob", "/a").conflicts[0].lock == lock
        assert abs(new_guard().now() - started) < 300
    assert abs(guard.now() - started) < 300
    assert guard.get(lock) == lock


@pytest.mark.parametrize("fake", FAKES)
@pytest.mark.slow
def test_leases_and_timeouts_run_out_while_the_time_is_frozen(new_guard, fake):
    guard = new_guard()
    guard.request("alice", "/a", ttl=600)
    with FAKES[fake]("2077-01-01"):
        with pytest.raises(LockTimeout):
            guard.acquire("bob", "/a", timeout=0.05)
        with pytest.raises(LockTimeout):
            asyncio.run(guard.acquire_async("bob", "/a", timeout=0.05))
        brief = guard.request("alice", "/b", ttl=0.05)
        assert asyncio.run(guard.acquire_async("bob", "/b", ttl=0.05)).acquired_at >= brief.expires_at
        assert until(lambda: guard.request("carol", "/b", ttl=600))


def test_a_guard_that_is_first_imported_while_the_time_is_frozen_has_the_real_time(sandbox):
    code = """
import freezegun, time
started = time.time()
with freezegun.freeze_time("2077-01-01"):
    from writeguard import WriteGuard
    guard = WriteGuard()
    inside = guard.now()
print(abs(inside - started) < 300, abs(guard.now() - started) < 300)
"""
    assert python(sandbox, "-c", code).stdout == "True True\n"
