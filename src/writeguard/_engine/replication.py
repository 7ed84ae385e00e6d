"""Making one state equal to another: change by change, or all at once from an image of it."""

import math
from collections.abc import Container

from msgspec import Struct

from .changes import (
    Change,
    Closed,
    Confirmed,
    Connected,
    Dequeued,
    Dropped,
    Ended,
    Granted,
    Joined,
    Kept,
    Left,
    Pinned,
    Queued,
    Shared,
    Unpinned,
    Updated,
    Wanted,
)
from .claim import Claim
from .history import History, SavedHistory
from .lock_state import LockState


class Image(Struct, omit_defaults=True):
    """A whole state, as the fewest changes that lead to it from an empty one, and the counters that those don't set."""

    changes: list[Change]
    unconfirmed: list[Dequeued]
    next_token: int
    last_arrival: int
    seq: int
    history: SavedHistory | None = None


def apply(state: LockState, change: Change, now: float) -> None:
    """Apply a change that another member decided at the time `now`, on a state that was equal to this one."""
    claims = state.claims.by_token
    match change:
        case Granted():
            assert change.lock.token not in claims
            state.next_token = change.lock.token
            state.grant(change.lock.acquired_at, Claim.from_lock(change.lock, change.member, change.outer_owners))
        case Ended():
            state.end(change.at, claims[change.lock.token], change.kind, change.by, change.is_unused)
        case Wanted(_, _, at, locks, by):
            state.tell_wanted(at, locks, by)
        case Updated(_, at, locks, _, members):
            state.update(at, state.successors(locks, members))
        case Kept(tokens):
            state.keep(tokens)
        case Shared(token, receivers):
            state.share(claims[token], receivers)
        case Pinned(pin, member, outer_owners):
            claim = Claim.from_lock(pin, member, outer_owners)
            state.next_token, claim.pinned = pin.token, True
            state.pin(pin.acquired_at, claim)
        case Unpinned(token, revoked):
            state.unpin(now, claims[token], revoked)
        case Queued(arrival, queued_at):
            state.last_arrival = arrival - 1
            state.enqueue(queued_at, change.to_claim())
        case Dequeued(arrival):
            state.dequeue(state.queue.by_arrival[arrival], change.outcome)
        case Confirmed(arrival, member):
            state.confirm(arrival, member)
        case Connected((agent, number), grace, member):
            state.next_token = number
            state.connect(agent, math.inf if grace is None else grace, member)
        case Dropped(owner):
            state.drop(owner)
        case Closed(owner):
            state.close(owner)
        case Joined():
            state.join(change)
        case Left(member):
            state.leave(member)


def passing_locks(changes: list[Change]) -> set[int]:
    """Return the tokens of the locks that both begin and end in these changes.

    In a state with no history they leave no trace, so a member that catches up can skip them.
    """
    granted, ended = set(), set()
    for change in changes:
        if type(change) is Granted:
            # A connection's lock does leave a trace, since a dropped connection is forgotten with its last lock.
            if change.lock.connection is None:
                granted.add(change.lock.token)
        elif type(change) is Ended:
            ended.add(change.lock.token)
        elif type(change) is Updated:
            granted.difference_update(lock.token for lock in change.locks)
        elif type(change) is Shared:
            granted.discard(change.token)
    return granted & ended


def apply_all(state: LockState, changes: list[Change], now: float, passing: Container[int]) -> None:
    """Apply the changes. For the `passing` locks, only advance the counters."""
    for change in changes:
        if type(change) is Granted and change.lock.token in passing:
            state.seq, state.next_token = state.seq + 1, change.lock.token + 1
        elif type(change) is Ended and change.lock.token in passing:
            state.seq += 1
        else:
            apply(state, change, now)


def image_of(state: LockState) -> Image:
    changes: list[Change] = list(state.members.values())
    for claim in state.claims.by_token.values():
        lock = claim.to_lock()
        if claim.pinned:
            changes.append(Pinned(lock, claim.member, claim.outer_owners))
        else:
            changes.append(Granted(0, lock, claim.member, claim.outer_owners))
        if claim.receivers != 1:
            changes.append(Shared(claim.token, claim.receivers))
    for owner, (grace, member, is_dropped) in state.connections.items():
        assert not isinstance(owner, str)
        changes.append(Connected(owner, None if grace == math.inf else grace, member))
        if is_dropped:
            changes.append(Dropped(owner))
    for wait in state.queue.by_arrival.values():
        changes.append(Queued.of(wait.arrival, wait.queued_at, wait.claim))
    unconfirmed = [outcome for outcomes in state.unconfirmed.values() for outcome in outcomes.values()]
    history = None if state.history is None else state.history.saved()
    return Image(changes, unconfirmed, state.next_token, state.last_arrival, state.seq, history)


def load(state: LockState, image: Image) -> None:
    state.clear()
    for change in image.changes:
        apply(state, change, 0.0)
    for outcome in image.unconfirmed:
        state.unconfirmed.setdefault(outcome.member, {})[outcome.arrival] = outcome
    state.next_token, state.last_arrival, state.seq = image.next_token, image.last_arrival, image.seq
    if image.history is not None:
        state.history = History.load(image.history)
    state.index_connections()
    state.changes = []
