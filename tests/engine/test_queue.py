"""Queue order and the deadlock search, as pure functions, against their naive twins."""

import random
from collections import Counter

import pytest

from writeguard._rules.claim import Claim
from writeguard._rules.claim_table import ClaimTable
from writeguard._rules.deadlock import find_cycles
from writeguard._rules.queue import Ticket, WaitQueue

from ..support import naive

PATHS = ["/", "/a", "/a/x", "/a/y", "/ab", "/b", "/b/x", "/c", "/d", "/e"]


def random_item(chance):
    paths = chance.sample(PATHS[chance.random() > 0.1 :], chance.randint(1, 2))
    writes = chance.choice([0, 1, 2, 2])
    return naive.Item(chance.choice("pqrst"), tuple(paths[:writes]), tuple(paths[writes:]))


def situations():
    """Locks that don't conflict, and waiters that can't be granted; then the same, indexed."""
    for seed in range(1500):
        chance, locks, waiters = random.Random(seed), [], []
        for number in range(1, chance.randint(4, 20)):
            item = random_item(chance)
            item.token = number
            if not naive.conflicts(item, locks) and not waiters:
                locks.append(item)
            elif number > 6 and not naive.is_grantable(item, locks, waiters):
                waiters.append(item)
        # An owner with more locks than there are waiters is searched from the other side.
        locks += [naive.Item("p", (f"/p/{n}",), token=100 + n) for n in range(20 * (seed % 4 == 0))]
        table = ClaimTable(Claim(x.owner, x.paths, x.reads, token=x.token) for x in locks)
        yield locks, waiters, table, WaitQueue(Ticket(Claim(x.owner, x.paths, x.reads), x.token) for x in waiters)


def test_who_is_ahead_is_what_a_scan_finds():
    passed = 0
    for locks, waiters, table, queue in situations():
        for waiter in waiters:
            claim = queue.by_arrival[waiter.token].claim
            expected = [other.token for other in naive.ahead(waiter, locks, waiters)]
            assert [ticket.arrival for ticket in queue.ahead(table, claim, waiter.token)] == expected
            nearest = queue.nearest_ahead(table, claim, waiter.token)
            assert ([nearest.arrival] if nearest else []) == expected[-1:]
            for owner in "pqrst":
                assert table.blocks(owner, claim) == any(naive.clashes(waiter, x) for x in locks if x.owner == owner)
            passed += len(expected) < len(naive.ahead(waiter, [], waiters))
    assert passed > 500


def test_every_cycle_found_is_real_and_breaking_them_leaves_none():
    kinds = Counter()
    for locks, waiters, table, queue in situations():
        cycles = find_cycles(table, queue)
        assert bool(cycles) == bool(naive.stuck(locks, waiters))
        items = {waiter.token: waiter for waiter in waiters}
        for cycle in ([items[ticket.arrival] for ticket in cycle] for cycle in cycles):
            for waiter, awaited in zip(cycle, cycle[1:] + cycle[:1], strict=True):
                by_lock = naive.conflicts(waiter, [lock for lock in locks if lock.owner == awaited.owner])
                assert by_lock or awaited in naive.ahead(waiter, locks, waiters)
            only_queued = [waiter.token for waiter in cycle if not naive.conflicts(waiter, locks)]
            assert cycle[0].token == (min(only_queued) if only_queued else max(waiter.token for waiter in cycle))
            kinds[bool(only_queued)] += 1
            waiters.remove(cycle[0])
        assert not naive.stuck(locks, waiters)
    assert min(kinds[True], kinds[False]) > 20


def build(locks, waits):
    table = ClaimTable(Claim(owner, (path,), token=n) for n, (owner, path) in enumerate(locks, 1))
    return table, WaitQueue(Ticket(Claim(owner, (path,)), n) for n, (owner, path) in enumerate(waits, 1))


def test_a_long_ring_is_one_cycle():
    size = 3000
    table, queue = build(
        [(f"a{n}", f"/{n}") for n in range(size)], [(f"a{n}", f"/{(n + 1) % size}") for n in range(size)]
    )
    [cycle] = find_cycles(table, queue)
    assert len(cycle) == size
    assert cycle[0].arrival == size


@pytest.mark.parametrize("bystanders", [0, 50])
def test_a_cycle_is_found_among_many_locks_of_others(bystanders):
    locks = [(f"b{n}", f"/x/{n}") for n in range(bystanders)] + [("alice", "/x/a"), ("bob", "/y")]
    [cycle] = find_cycles(*build(locks, [("alice", "/y"), ("bob", "/x")]))
    assert [ticket.claim.owner for ticket in cycle] == ["bob", "alice"]


def test_two_owners_taking_turns_in_one_line_are_no_cycle():
    locks = [("holder", "/x"), ("alice", "/a"), ("bob", "/b")]
    assert find_cycles(*build(locks, [("alice", "/x"), ("bob", "/x"), ("alice", "/x"), ("bob", "/x")])) == []
