"""Long, crowded queues, which the model test seldom builds, against the naive rules and on replicas."""

import math
import random
from collections import Counter

import pytest

from writeguard import Deadlock, Lock
from writeguard._engine.changes import Dequeued, Ended, Granted, Queued, Shared
from writeguard._engine.claim import Claim

from ..support import naive
from ..support.engines import Engine, Replicas, as_item
from ..support.quick import slow_except

PATHS = ["/", "/a", "/b", *(f"/{folder}/{number}" for folder in "ab" for number in range(3))]


def random_calls(chance, engine):
    state = engine.manager.state
    agents, waits = [f"agent-{number}" for number in range(chance.choice([2, 3, 8]))], []
    owners = agents + [engine.call(0, "connect", agent, 0)[0] for agent in agents[:2]]
    weights = [chance.choice([0.1, 1]), 1, 1, *[chance.choice([1, 4])] * 6]
    in_background, of_blocks = chance.choice([0, 0.3, 0.7]), chance.choice([0, 0, 0.5, 1])
    keyed = chance.choice([0.2, 0.9])
    for _ in range(120):
        roll, tokens = chance.random(), sorted(state.claims.by_token)
        if roll < 0.6 and len(state.queue.by_arrival) < 25:
            paths = list(dict.fromkeys(chance.choices(PATHS, weights, k=chance.choice([1, 1, 1, 2, 3]))))
            writes = chance.choice([0, 1, 3, 3])
            key = "".join(paths) + str(writes) if chance.random() < keyed else None
            waits.append(Claim(chance.choice(owners), tuple(paths[:writes]), tuple(paths[writes:]), key=key))
            waits[-1].background = chance.random() < in_background
            blocks = [token for token in tokens if state.claims.by_token[token].scoped]
            waits[-1].within = (chance.choice(blocks),) if blocks and chance.random() < 0.4 else ()
            if chance.random() < of_blocks:
                waits[-1].scoped, waits[-1].key = True, None
            yield "acquire", waits[-1]
        elif roll < 0.68 and waits:
            yield "give_back", waits.pop(chance.randrange(len(waits)))
        elif roll < 0.72:
            adopter = chance.choice(owners[-2:])
            yield "adopt", adopter, [token for token in tokens if state.claims.by_token[token].agent == adopter[0]][::2]
        elif tokens:
            yield "revoke", chance.choice(tokens)


@pytest.mark.parametrize("seed", slow_except(range(4), 0))
def test_the_oldest_wait_that_may_go_is_served_and_none_is_left(seed):
    seen = Counter()
    for number in range(30):
        engine, queue = Engine(), {}
        for name, *args in random_calls(random.Random(f"{seed}/{number}"), engine):
            locks = [*map(as_item, engine.manager.state.claims.by_token.values())]
            _, changes = engine.call(0, name, *args)
            for change, following in zip(changes, [*changes[1:], None], strict=False):
                if isinstance(change, Granted) and isinstance(following, Dequeued) and following.outcome == change.lock:
                    waits = list(queue.values())
                    assert queue[following.arrival] is next(w for w in waits if naive.is_grantable(w, locks, waits))
                    seen["passed"] += bool(naive.ahead(queue[following.arrival], [], waits))
                locks = followed(change, locks, queue)
                seen[type(change)] += 1
            assert not any(naive.is_grantable(wait, locks, list(queue.values())) for wait in queue.values())
    assert seen["passed"] > 100
    assert seen[Shared] > 0


def followed(change, locks, queue):
    """The locks after a change. The queue is changed in place."""
    if isinstance(change, Queued):
        queue[change.arrival] = as_item(change.to_claim())
    elif isinstance(change, Dequeued):
        del queue[change.arrival]
    new = [change.lock] if isinstance(change, Granted) else getattr(change, "locks", [])
    gone = {lock.token for lock in ([change.lock] if isinstance(change, Ended) else new)}
    return [lock for lock in locks if lock.token not in gone] + [
        as_item(Claim.from_lock(lock, 0, getattr(change, "outer_owners", ()))) for lock in new
    ]


@pytest.mark.parametrize("deadlock_after", [math.inf, 0])
@pytest.mark.slow
def test_replicas_decide_alike_in_a_crowd_and_leave_no_cycle(deadlock_after):
    outcomes = Counter()
    for seed in range(12):
        replicas = Replicas(deadlock_after)
        state = replicas.manager.state
        for name, *args in random_calls(random.Random(seed), replicas):
            outcomes.update(type(c.outcome) for c in replicas.call(0, name, *args)[1] if isinstance(c, Dequeued))
            locks, waits = state.claims.by_token.values(), state.queue.by_arrival.values()
            outcomes["stuck"] += bool(naive.stuck([*map(as_item, locks)], [as_item(wait.claim) for wait in waits]))
    assert outcomes[Lock] > 100
    assert (outcomes["stuck"] > 0, outcomes[Deadlock] > 0) == (deadlock_after > 0, deadlock_after == 0)


def test_replicas_forget_a_dropped_connection_at_the_same_change():
    replicas = Replicas()
    tab, _ = replicas.call(0, "connect", "alice", 0)
    lock, _ = replicas.call(0, "request", Claim(tab, ("/a",)))
    replicas.call(0, "drop_connection", tab)
    assert replicas.manager.state.connections[tab].is_dropped
    replicas.call(0, "revoke", lock.token)
    assert replicas.manager.state.connections == {}
