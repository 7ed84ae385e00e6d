"""When a cycle counts as a deadlock. The engine is told the time, so none of this sleeps."""

import math

import pytest

from writeguard import Deadlock
from writeguard._engine.changes import Dequeued
from writeguard._engine.claim import Claim

from ..support.engines import Engine


class Table(Engine):
    def __init__(self):
        super().__init__(deadlock_after=4)
        self.now, self.errors = 0, []

    def do(self, name, *args):
        result, changes = self.call(self.now, name, *args)
        self.errors += [c.outcome for c in changes if isinstance(c, Dequeued) and isinstance(c.outcome, Deadlock)]
        return result

    def take(self, owner, *paths, ttl=None):
        self.do("acquire", claim := Claim(owner, paths, ttl=ttl))
        return claim

    def rest(self, until=math.inf):
        """Let time pass, with a call only when the detector has asked for one."""
        while self.manager.detector.search_at < until:
            self.now = self.manager.detector.search_at
            self.do("stats")
        self.now = self.now if until == math.inf else until


def test_a_cycle_is_broken_a_little_after_it_has_lasted():
    table = Table()
    table.take("alice", "/x"), table.take("bob", "/y"), table.take("alice", "/y")
    table.rest(until=100)
    table.take("bob", "/x")
    table.rest()
    assert [(error.denied.now, error.cycle) for error in table.errors] == [(105, ("bob", "alice"))]


def test_no_search_is_due_while_no_waiting_owner_holds_anything():
    table = Table()
    table.take("alice", "/x"), table.take("bob", "/x"), table.take("carol", "/")
    assert table.manager.detector.search_at == math.inf


def test_a_cycle_that_one_lock_after_another_keeps_closed_is_no_deadlock():
    """Another thread of alice's is getting on with its work, and will let bob in when it is done."""
    table = Table()
    lock, _, _, _ = (
        table.take("alice", "/x/0"),
        table.take("bob", "/y"),
        table.take("alice", "/y"),
        table.take("bob", "/x"),
    )
    for number in range(1, 10):
        table.rest(until=3 * number)
        lock, last = table.take("alice", f"/x/{number}"), lock
        table.do("give_back", last)
    assert table.errors == []
    table.rest()
    assert len(table.errors) == 1


def test_others_coming_and_going_do_not_put_a_deadlock_off():
    table = Table()
    table.take("alice", "/x/kept"), table.take("bob", "/y"), table.take("alice", "/y"), table.take("bob", "/x")
    for number in range(1, 12):
        passing = [table.take("alice", f"/x/{number}"), table.take("alice", "/y"), table.take("carol", "/x")]
        table.rest(until=number / 2)
        for claim in passing:
            table.do("give_back", claim)
    assert [error.cycle for error in table.errors] == [("bob", "alice")]


def test_a_cycle_that_forms_with_no_new_waiter_is_found():
    table = Table()
    lock = table.take("holder", "/x")
    table.take("bob", "/y"), table.take("alice", "/x"), table.take("alice", "/y"), table.take("bob", "/x")
    table.rest()
    assert table.errors == []
    table.do("give_back", lock)
    table.rest()
    assert [error.cycle for error in table.errors] == [("bob", "alice")]


def test_a_victim_is_told_of_what_was_ahead_and_those_behind_it_move_up():
    table = Table()
    table.take("alice", "/x", ttl=10), table.take("bob", "/y"), table.take("alice", "/y")
    table.take("bob", "/x", "/z"), table.take("bob", "/x", "/z")
    carol = table.take("carol", "/z", ttl=7)
    table.rest()
    assert [(error.denied.retry_after, error.denied.waiters) for error in table.errors] == [(5, ())] * 2
    assert (carol.expires_at, table.do("stats").deadlocks) == (12, 2)


@pytest.mark.parametrize("by", ["its owner's release", "another's cancellation"])
def test_a_cycle_that_forms_when_a_wait_loses_its_right_to_pass_is_found(by):
    """Nobody is looked at again in either case, so only the loss itself can bring on a search."""
    table = Table()
    table.take("idle", "/idle"), table.take("carol", "/c"), table.take("alice", "/kept")
    lock, link = table.take("alice", "/a"), table.take("link", "/idle/1", "/a", "/link")
    (
        table.take("near", "/idle/2", "/near"),
        table.take("bob", "/c", "/link", "/near", "/b"),
        table.take("carol", "/kept"),
    )
    table.take("alice", "/idle/3", "/b")  # passes bob, whom she holds up through link
    table.rest(until=100)
    assert table.errors == []
    table.do("give_back", lock if by == "its owner's release" else link)
    table.rest()
    assert [(error.denied.now, error.cycle) for error in table.errors] == [(105, ("alice", "bob", "carol"))]


def test_a_cycle_that_ends_when_a_wait_gains_its_right_to_pass_fails_nobody():
    table = Table()
    tab = table.do("connect", "alice", 0)
    table.take("idle", "/idle"), table.take("carol", "/c"), table.take(tab, "/kept")
    lock = table.take("alice", "/a")
    table.take("bob", "/a", "/c", "/b"), table.take("carol", "/kept"), table.take(tab, "/idle", "/b")
    table.rest(until=2)
    assert table.manager.detector.search_at == 5
    table.do("adopt", tab, [lock.token])  # now she holds bob up, and he waits for her wait, which waits for idle
    table.rest()
    assert table.errors == []
