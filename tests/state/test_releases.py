"""Members of the first release that shared tables, beside members of this one, as in a rolling deploy."""

import math
from collections import Counter
from contextlib import nullcontext

import pytest

from writeguard import LockLost, Stale

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, held, in_thread, is_empty, until, waiting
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


def test_a_stale_write_never_passes_beside_it(old, join):
    other, guard, verdicts = old(), join(history=1000), Counter()
    for number in range(150):  # enough for its checkpoints, which have no history
        stamp = guard.stamp()
        if number % 2:
            other("guard.release('alice', guard.request('alice', '/a/b'))")
        else:
            other("with guard.writing('alice', '/a', allow_unlocked=True): pass")
        with join(history=1) if number % 10 == 0 else nullcontext(guard) as asker, pytest.raises(Stale) as caught:
            asker.authorize("bob", "/a", allow_unlocked=True, since=stamp)
        verdicts[caught.value.forgotten] += 1
        if not caught.value.forgotten:
            guard.authorize("bob", "/b", allow_unlocked=True, since=stamp)
    assert verdicts[False] > 100
    assert verdicts[True] > 0


def test_a_stale_hold_that_it_has_served_is_refused_and_makes_no_entry(old, join):
    other, guard = old(), join(history=10)
    other("lock = guard.request('alice', '/a')")
    bob = in_thread(guard.hold("bob", "/a", since=guard.stamp(), background=True).__enter__)
    until(lambda: other("_ = guard.stats().waiters"))
    other("guard.release('alice', lock)")
    assert type(bob.exception(PATIENCE)) is Stale
    assert [entry.lock.agent for entry in guard.history()] == ["alice"]
    assert other("_ = guard.stats().locks") == 0


def test_it_loads_our_checkpoint_of_a_history_and_a_background_wait(old, join):
    guard = join(history=1000)
    guard.request("alice", "/a")
    bob = queued(Thread, guard, "bob", "/a", background=True)
    for _ in range(100):
        guard.release("carol", guard.request("carol", "/c"))
    assert old()("_ = len(guard.release_agent('alice'))") == 1
    assert bob.outcome().paths == ("/a",)
