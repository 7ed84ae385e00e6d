"""Queue order and the deadlock search, as pure functions, against their naive twins."""

import random
from collections import Counter

import pytest

from writeguard._engine.claim import Claim
from writeguard._engine.deadlock import find_cycles
from writeguard._engine.lock_state import LockState

from ..support import naive

PATHS = ["/", "/a", "/a/x", "/a/y", "/ab", "/b", "/b/x", "/c", "/d", "/e"]


def random_item(chance, locks, of_blocks):
    """`of_blocks` is the chance that it is a block."""
    paths = chance.sample(PATHS[chance.random() > 0.1 :], chance.randint(1, 2))
    writes, kind = chance.choice([0, 1, 2, 2]), "hold" if chance.random() < of_blocks else "lock"
    owner = chance.choice("pqrst"[: 3 if of_blocks > 0.5 else 5])
    item = naive.Item(owner, tuple(paths[:writes]), tuple(paths[writes:]), kind=kind, background=chance.random() < 0.15)
    blocks = [lock for lock in locks if lock.is_block]
    outer = chance.sample(blocks, min(len(blocks), chance.choice([0, 0, 1, 1, 2])))
    item.awaited_by = (chance.choice(blocks).token,) if blocks and chance.random() < 0.1 else ()
    return (naive.put_inside if item.is_block else naive.put_plain_call_inside)(item, outer, locks)


def situations():
    """Locks that don't conflict, and waiters that can't be granted; then the same, indexed."""
    for seed in range(1500):
        chance, locks, waiters = random.Random(seed), [], []
        of_blocks = chance.choice([0, 0.5, 0.8])
        for number in range(1, chance.randint(4, 20)):
            item = random_item(chance, locks, of_blocks)
            if not naive.conflicts(item, locks) and not waiters:
                locks.append(item if item.is_block else naive.put_inside(item, [], []))
            elif number > 6 and not naive.is_grantable(item, locks, waiters):
                waiters.append(item)
            item.token = number
        # An owner with more locks than there are waiters is searched from the other side.
        locks += [naive.Item("p", (f"/p/{n}",), token=100 + n) for n in range(20 * (seed % 4 == 0))]
        yield locks, waiters, indexed(locks, waiters)


def as_claim(item):
    others = tuple(owner for owner in item.outer_owners if owner != item.owner)
    nesting = {"scoped": item.is_block, "within": item.within, "outer_owners": others, "awaited_by": item.awaited_by}
    return Claim(item.owner, item.paths, item.reads, background=item.background, **nesting)


def indexed(locks, waiters):
    state = LockState()
    for lock in locks:
        state.next_token = lock.token
        state.grant(0, as_claim(lock))
    for waiter in waiters:
        state.last_arrival = waiter.token - 1
        state.enqueue(0, as_claim(waiter))
    return state


def test_who_is_ahead_is_what_a_scan_finds():
    passed = 0
    for locks, waiters, state in situations():
        table, queue = state.claims, state.queue
        for waiter in waiters:
            claim = queue.by_arrival[waiter.token].claim
            expected = [other.token for other in naive.ahead(waiter, locks, waiters)]
            assert [wait.arrival for wait in queue.ahead(claim, queue.by_arrival[waiter.token].rank)] == expected
            earlier = [
                w.arrival for w in queue.by_arrival.values() if queue.goes_before(w, queue.by_arrival[waiter.token])
            ]
            assert earlier == expected
            for owner in "pqrst":
                found = {lock.token for holder in (owner, (owner,)) for lock in table.rivals_among(holder, claim)}
                assert found == {x.token for x in locks if x.owner == owner and naive.clashes(waiter, x)}
            passed += len(expected) < len(naive.ahead(waiter, [], waiters))
    assert passed > 500


@pytest.mark.slow
def test_every_cycle_found_is_real_and_breaking_them_leaves_none():
    kinds = Counter()
    for locks, waiters, state in situations():
        cycles = find_cycles(state)
        assert bool(cycles) == bool(naive.stuck(locks, waiters))
        items = {waiter.token: waiter for waiter in waiters}
        for cycle in ([items[wait.arrival] for wait in cycle] for cycle in cycles):
            for waiter, awaited in zip(cycle, cycle[1:] + cycle[:1], strict=True):
                by_lock = naive.conflicts(waiter, [lock for lock in locks if naive.stays_for(lock, awaited)])
                assert by_lock or awaited in naive.ahead(waiter, locks, waiters)
            only_queued = [waiter.token for waiter in cycle if not naive.conflicts(waiter, locks)]
            assert cycle[0].token == (min(only_queued) if only_queued else max(waiter.token for waiter in cycle))
            kinds[bool(only_queued)] += 1
            waiters.remove(cycle[0])
        # A wait that passed others by way of a victim no longer does. That can close a new cycle, for a later search.
        assert not naive.stuck(locks, waiters, passing_as_in=list(items.values()))
    assert min(kinds[True], kinds[False]) > 20


def build(locks, waits):
    return indexed(
        *([naive.Item(owner, (path,), token=n) for n, (owner, path) in enumerate(x, 1)] for x in (locks, waits))
    )


def test_a_long_ring_is_one_cycle():
    size = 3000
    state = build([(f"a{n}", f"/{n}") for n in range(size)], [(f"a{n}", f"/{(n + 1) % size}") for n in range(size)])
    [cycle] = find_cycles(state)
    assert len(cycle) == size
    assert cycle[0].arrival == size


@pytest.mark.parametrize("bystanders", [0, 50])
def test_a_cycle_is_found_among_many_locks_of_others(bystanders):
    locks = [(f"b{n}", f"/x/{n}") for n in range(bystanders)] + [("alice", "/x/a"), ("bob", "/y")]
    [cycle] = find_cycles(build(locks, [("alice", "/y"), ("bob", "/x")]))
    assert [wait.claim.owner for wait in cycle] == ["bob", "alice"]


def test_two_owners_taking_turns_in_one_line_are_no_cycle():
    locks = [("holder", "/x"), ("alice", "/a"), ("bob", "/b")]
    assert find_cycles(build(locks, [("alice", "/x"), ("bob", "/x"), ("alice", "/x"), ("bob", "/x")])) == []
