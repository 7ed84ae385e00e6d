"""Checks that every index agrees with the locks, waits and connections that it was derived from."""

from collections import Counter

from msgspec.structs import replace

from writeguard._engine.queue import Wait, WaitQueue
from writeguard._values.paths import ancestors, covers


def check_guard(guard):
    state, sleepers = guard._runner.manager.state, guard._runner._dispatcher.sleepers
    check_state(state)
    assert state.changes == []
    assert sleepers._by_arrival.keys() == state.queue.by_arrival.keys()
    assert {loop: [*waits.values()][-1] for loop, waits in sleepers._by_loop.items()} == sleepers._timekeepers
    assert sum(map(len, sleepers._by_loop.values())) == len(sleepers._by_arrival)


def check_state(state):
    check_index(state.claims)
    locks = [claim for claim in state.claims.by_token.values() if not claim.pinned]
    leases = sorted((claim.expires_at, claim.token) for claim in locks if claim.expires_at is not None)
    assert list(state._leases) == leases
    assert state.next_deadline == (leases[0][0] if leases else float("inf"))
    assert {claim for keyed in state.by_key.values() for claim in keyed.values()} == {c for c in locks if c.key}
    assert (state.lock_count, state.held_paths) == (len(locks), sum(claim.size for claim in locks))
    assert {owner for owners in state._open_by_agent.values() for owner in owners} == state.connections.keys()
    closed = {owner for owners in state._closed_by_agent.values() for owner in owners}
    assert closed == set(filter(state.is_closed, state.claims.owners()))
    assert all(state.claims.is_an_owner(owner) for owner, open_ in state.connections.items() if open_.is_dropped)
    _check_queue(state)
    _check_scheduler(state)
    if state.history is not None:
        check_history(state.history)


def check_history(history):
    history.read_all()
    stamps, index = [record.stamp for record in history.records], history.index
    assert [history.floor, *stamps] == sorted({history.floor, *stamps})
    assert len(stamps) <= history.size
    assert index._exact.keys() == {path for record in history.records for path in record.paths}
    assert index._beneath.keys() == {"", "/", "."}.union(*map(ancestors, index._exact))
    lists = [*index._exact.values(), *(lists[0] for lists in index._beneath.values())]
    assert {record.stamp for records in lists for record in records} <= {*stamps}
    assert max(map(len, lists)) <= 80


def check_index(index):
    claims = index.by_token.values()
    assert all(claim.holder == ((claim.owner,) if claim.scoped else claim.owner) for claim in claims)
    assert index.by_holder == _grouped((claim.holder, claim.token, claim) for claim in claims)
    assert index.inside_others == _grouped((claim.owner, claim.token, claim) for claim in claims if claim.outer_owners)
    for tree, expected in (
        (index._written, [(path, claim) for claim in claims if not claim.pinned for path in claim.paths]),
        (index._pinned, [(path, claim) for claim in claims if claim.pinned for path in claim.paths]),
        (index._read, [(path, claim) for claim in claims for path in claim.reads]),
    ):
        visited = set()
        assert Counter(_check_node(tree, tree.root, visited)) == Counter(expected)
        assert visited == set(tree._nodes.values())


def _grouped(triples):
    groups = {}
    for group, key, value in triples:
        groups.setdefault(group, {})[key] = value
    return groups


def waits_by_holder(queue, claims):
    """Without the blocks that have ended, which a queue that is indexed later no longer finds."""
    return {h: [*waits] for h, waits in queue.by_holder.items() if not isinstance(h, int) or claims.has_locks(h)}


def _check_node(tree, node, visited):
    visited.add(node)
    slots = [("", list(entries.values())) for entries in (node.here or {}).values()]
    assert node.here != {}
    assert all((node.here or {}).values())
    for path, lone in node.children.items():
        assert tree._nodes[ancestors(path)[0]] is node
        if lone is None:
            assert tree._nodes[path].parent is node
            slots.append((path, _check_node(tree, tree._nodes[path], visited)))
        else:
            assert covers(path, lone[0])
            assert path not in tree._nodes
            slots.append((path, [lone]))
    labelled = {label: {paths} if isinstance(paths, str) else set(paths) for label, paths in node.labels.items()}
    assert labelled == {_label(entries): {p for p, e in slots if _label(e) == _label(entries)} for _, entries in slots}
    entries = [entry for _, slot in slots for entry in slot]
    if node is not tree.root:
        assert entries
        assert node.label == _label(entries)
    return entries


def _label(entries):
    owners = {claim.holder for _, claim in entries}
    return "" if len(owners) > 1 else next(iter(owners), None)


def _check_queue(state):
    def contents(queue):
        lines = [{path: line.arrivals for path, line in by_path.items()} for by_path in queue._exact + queue._beneath]
        return lines, [*queue.in_background], waits_by_holder(queue, state.claims)

    waits = state.queue.by_arrival.values()
    assert all(wait.claim.arrival == wait.arrival for wait in waits)
    assert contents(state.queue) == contents(
        WaitQueue(state.claims, (Wait(replace(w.claim), w.arrival, 0) for w in waits))
    )


def _check_scheduler(state):
    """Every wait is parked on something that is in its way."""
    scheduler, index, queue = state.scheduler, state.claims, state.queue
    assert scheduler._parked_at.keys() == set(queue.by_arrival.values())
    assert scheduler.waiting_holders.keys() == set(filter(index.has_locks, queue.by_holder))
    parked_on, behind, groups = {}, [], {}
    for wait, spot in scheduler._parked_at.items():
        parked, blocker = (wait, spot) if isinstance(spot, Wait) else (spot, spot.blocker)
        if isinstance(blocker, Wait):
            assert blocker in queue.ahead(wait.claim, wait.rank)
        else:
            blocker = blocker.token
            assert blocker in {claim.token for _, _, claim in index.rivals(wait.claim)}
        parked_on.setdefault(blocker, {})[parked] = None
        if parked is wait or wait.claim.background:
            behind += [(holder, wait, None) for holder in wait.holders]
        if parked is not wait:
            groups.setdefault(spot, []).append(wait)
    assert scheduler._parked_on == parked_on
    assert scheduler._behind_waiters == _grouped(behind)
    assert {key: set(same) for key, same in scheduler._groups.items()} == {
        key: set(same) for key, same in _grouped((group.key, group, None) for group in groups).items()
    }
    for group, waits in groups.items():
        assert group.arrivals == sorted(wait.arrival for wait in waits)
        assert group.by_holder == _grouped((holder, wait, None) for wait in waits for holder in wait.holders)
