"""The calls that change nothing: they look at the table as it is, or at its history."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from .._values.errors import Lagged
from .._values.snapshot import VERSION, Filter, Snapshot
from .._values.structs import WITHIN_ADVICE, HistoryEntry, Lock, Member, Stats, Waiter
from .._values.text import duration
from .claim import Claim, Holder
from .explain import as_waiter, deny
from .index import in_token_order
from .lock_state import LockState
from .manager import LockManager
from .nesting import with_blocks_around
from .queue import Wait
from .registry import ClaimRegistry


def now(manager: LockManager, now: float) -> float:
    return now


def get(manager: LockManager, now: float, token: int) -> Lock | None:
    return None if (claim := manager.state.live_lock(token)) is None else claim.to_lock()


def stats(manager: LockManager, now: float) -> Stats:
    return Stats(manager.state.lock_count, len(manager.state.queue.by_arrival), **vars(manager.totals))


def snapshot(manager: LockManager, now: float, style_name: str, only: Filter) -> Snapshot:
    """Copy what the filter selects. The filter has at most one path."""
    state = manager.state
    claims: Iterable[Claim] = state.claims.by_token.values()
    waits: Iterable[Wait] = state.queue.by_arrival.values()
    if only.paths:
        claims = (claim for claim in state.claims.overlapping(*only.paths) if only.names(claim.agent))
        waits = (wait for wait in state.queue.overlapping(*only.paths) if only.names(wait.claim.agent))
    elif only.agent is not None:
        owners = state.owners_of(only.agent, only.children)
        claims = (claim for owner in owners for holder in (owner, (owner,)) for claim in state.claims.locks_of(holder))
        waits = state.queue.owned_by(*owners)
    ordered = in_token_order(claims) if only else sorted(claims, key=attrgetter("token"))
    waiters = {wait: as_waiter(state.claims, wait.claim, wait.queued_at) for wait in waits}
    return Snapshot(
        VERSION,
        now,
        state.seq,
        style_name,
        locks=tuple([claim.to_lock() for claim in ordered if not claim.pinned]),
        pins=tuple(claim.to_lock() for claim in ordered if claim.pinned),
        waiters=tuple(waiters.values()),
        members=_members_with(state, ordered, waiters) if state.members else (),
    )


def _members_with(state: LockState, claims: list[Claim], waiters: dict[Wait, Waiter]) -> tuple[Member, ...]:
    tokens: dict[int, list[int]] = {}
    for claim in claims:
        connection = state.connections.get(claim.owner)
        tokens.setdefault(claim.member if connection is None else connection.member, []).append(claim.token)
    waiting: dict[int, list[Waiter]] = {}
    for wait, waiter in waiters.items():
        waiting.setdefault(wait.claim.member, []).append(waiter)
    members = state.members.items()
    return tuple(Member(n, m.host, m.pid, (*tokens.get(n, ()),), (*waiting.get(n, ()),), m.program) for n, m in members)


def long_wait(manager: LockManager, now: float, arrival: int, context: tuple[int, ...], before: int) -> str | None:
    """Explain a wait that is behind a block of its own owner or `context`, or return `None` if it isn't.

    Only blocks with tokens below `before` count.
    """
    claims, wait = manager.state.claims, manager.state.queue.by_arrival.get(arrival)
    if wait is None:
        return None
    holders: list[Holder] = [*with_blocks_around(claims, context), (wait.owner,)]
    blocks = (block for holder in holders for block in claims.rivals_among(holder, wait.claim) if block.token < before)
    if (block := next(blocks, None)) is None:
        return None
    sentence = str(deny(ClaimRegistry([replace(block)]), wait.claim, now))
    advice = "" if WITHIN_ADVICE in sentence else f" This call was started inside that block. {WITHIN_ADVICE}"
    return f"A call has waited for {duration(now - wait.queued_at)}, and may be waiting for itself. {sentence}{advice}"


def stamp(manager: LockManager, now: float) -> int:
    assert manager.state.history is not None
    return manager.state.history.current_stamp


def history(
    manager: LockManager, now: float, only: Filter, since: int | None, limit: int
) -> tuple[HistoryEntry, ...] | Lagged:
    kept = manager.state.history
    assert kept is not None
    if since is not None and not kept.knows(since):
        return Lagged.behind_history(kept.size)
    return kept.entries(only.picks, since, limit)
