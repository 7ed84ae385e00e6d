"""Members of the first release that shared tables, beside members of this one, as in a rolling deploy."""

import math

import pytest

from writeguard import LockLost

from ..support.callers import Thread, queued
from ..support.common import held, is_empty, until, waiting
from ..support.releases import FIRST_SHARED, source_of

pytestmark = pytest.mark.posix


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, new_location):
    return new_location(request.param)


@pytest.fixture
def old(process, sandbox, tmp_path):
    source = source_of(FIRST_SHARED, sandbox, tmp_path)

    def old(first_line="guard = join(default_ttl=600)", **table):
        member = process(first_line, variables={"PYTHONPATH": source}, on_corrupt="raise", **table)
        assert member("import writeguard; _ = writeguard.__file__").startswith(source)
        return member

    return old


def test_each_decides_on_what_the_other_did(old, join):
    other, guard = old(), join()
    theirs = other("tab = guard.connect('alice', grace=500); _ = guard.request(tab, '/a', read='/r', key='k')")
    assert guard.request("bob", "/a").conflicts[0].lock.token == theirs["token"]
    other("tab.close()")
    [adopted] = (tab := guard.connect("alice")).adopt()
    assert guard.request(tab, "/a", read="/r", key="k") == adopted
    guard.renew(tab, adopted, math.inf)
    assert other("_ = guard.conflicts('bob', '/r')[0].lock")["expires_at"] is None
    other("in_background(guard.acquire, 'bob', '/a')")
    until(lambda: waiting(guard) == ["bob"])
    carol = queued(Thread, guard, "carol", "/a")
    tab.close()
    until(lambda: other("_ = len(guard.release_under('bob', '/'))"))
    with pytest.raises(LockLost), guard.writing("carol", "/a", token=carol.outcome()):
        other("guard.revoke(guard.snapshot().pins[0]); guard.request('dave', '/a', steal=True)")
    assert other("guard.acquire('erin', '/a', timeout=0.01)").startswith("LockTimeout")
    assert held(guard) == [("dave", "/a")]


def test_each_ends_what_a_killed_one_of_the_other_held(old, process, join):
    holding = "guard = join(); block = guard.hold('alice', '/a'); block.__enter__()"
    survivor, victim = old(), process(holding, member_ttl=1)
    victim.kill()
    assert survivor("_ = guard.release('bob', guard.acquire('bob', '/a'))") is True
    victim, guard = old(holding, member_ttl=1), join()
    victim.kill()
    until(lambda: is_empty(guard))


def test_it_loads_our_checkpoint_of_a_lock_in_its_grace_and_ends_it(old, join, clock):
    guard = join(clock=clock)
    with guard.connect("bob", grace=2) as tab:
        guard.request(tab, "/tab", ttl=math.inf)
    for _ in range(100):
        guard.release("carol", guard.request("carol", "/c"))
    other = old("now = [1]; guard = join(clock=lambda: now[0])")
    assert other("_ = guard.request('dave', '/tab').retry_after") == 1
    assert other("now[0] = 2; _ = [lock.paths for lock in guard.expire()]") == [["/tab"]]
