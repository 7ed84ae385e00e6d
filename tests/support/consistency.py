"""Checks that every index agrees with the locks and the waits that it was derived from."""

from collections import Counter

from writeguard._rules.queue import WaitQueue
from writeguard._values.paths import ancestors, covers


def check_guard(guard):
    core = guard._core
    ledger = core.ledger
    check_table(ledger.table)
    locks = [claim for claim in ledger.table.by_token.values() if not claim.pinned]
    leases = sorted((claim.expires_at, claim.token) for claim in locks if claim.expires_at is not None)
    assert list(ledger.tallies._leases) == leases
    assert ledger.tallies.next_deadline == (leases[0][0] if leases else float("inf"))
    assert {claim for sharing in ledger.tallies._by_key.values() for claim in sharing} == {c for c in locks if c.key}
    assert (ledger.lock_count, ledger._paths) == (len(locks), sum(claim.size for claim in locks))
    _check_queue(core)


def check_table(table):
    claims = table.by_token.values()
    owners = {claim.owner for claim in claims}
    assert table.by_owner == {owner: {c.token: c for c in claims if c.owner == owner} for owner in owners}
    connections = [owner for group in table._connections_by_agent.values() for owner in group]
    assert sorted(connections) == sorted(owner for owner in owners if isinstance(owner, tuple))
    assert all(table._connections_by_agent.values())
    for tree, field in ((table._written, "paths"), (table._read, "reads")):
        visited = set()
        entries = _check_node(tree, tree.root, visited)
        assert Counter(entries) == Counter((path, claim) for claim in claims for path in getattr(claim, field))
        assert visited == set(tree._nodes.values())


def _check_node(tree, node, visited):
    visited.add(node)
    slots = [[entry] for entries in (node.here or {}).values() for entry in entries.values()]
    assert node.here != {}
    assert all((node.here or {}).values())
    for path, lone in node.children.items():
        assert tree._nodes[ancestors(path)[0]] is node
        if lone is None:
            assert tree._nodes[path].parent is node
            slots.append(_check_node(tree, tree._nodes[path], visited))
        else:
            assert covers(path, lone[0])
            assert path not in tree._nodes
            slots.append([lone])
    entries = [entry for slot in slots for entry in slot]
    assert entries or node is tree.root
    assert node.labels == Counter(map(_label, slots))
    assert node.label == _label(entries)
    return entries


def _label(entries):
    owners = {claim.owner for _, claim in entries}
    return "" if len(owners) > 1 else next(iter(owners), None)


def _check_queue(core):
    queue, parking = core.queue, core.room._parking
    fresh = WaitQueue(queue.by_arrival.values())
    assert queue.by_owner == fresh.by_owner
    assert vars(queue._writers) == vars(fresh._writers)
    assert vars(queue._readers) == vars(fresh._readers)
    assert set(parking.blocker_of) == set(queue.by_arrival.values())
    assert {wait: on for on, waits in parking._parked_on.items() for wait in waits} == parking.blocker_of
    assert all(parking._parked_on.values())
    for wait, blocker in parking.blocker_of.items():
        assert wait.outcome is None
        if isinstance(blocker, int):
            assert blocker in {claim.token for _, _, claim in core.ledger.table.rivals(wait.claim)}
        else:
            assert blocker in queue.ahead(core.ledger.table, wait.claim, wait.arrival)
