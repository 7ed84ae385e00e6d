"""Building the `Denied` that explains why a request can't be granted."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from .._values.arguments import check_lock, respelled
from .._values.snapshot import Snapshot
from .._values.structs import MOST_LISTED, Conflict, Denied, Lock, Waiter
from .._values.styles import PathStyle
from .claim import Claim, split_owner
from .index import ClaimIndex
from .nesting import index_of, place_plain_call, with_outer_owners
from .queue import Wait, WaitQueue


def conflicts(claims: ClaimIndex, wanted: Claim, now: float | None) -> Iterator[Conflict]:
    for path, held, claim in claims.rivals(wanted):
        if not claim.has_ended(now):
            yield Conflict(path, held, claim.to_lock())


def deny(claims: ClaimIndex, wanted: Claim, now: float | None, ahead: Iterable[Wait] = ()) -> Denied:
    """Explain why `wanted` can't be granted. If nothing is in its way, the denial lists nothing."""
    waiters = (as_waiter(claims, wait.claim, wait.since) for wait in ahead)
    return denied_by(conflicts(claims, wanted, now), waiters, wanted, now)


def denied_by(found: Iterable[Conflict], ahead: Iterable[Waiter], wanted: Claim, now: float | None) -> Denied:
    """Make a denial that lists each lock once, so that one with many paths doesn't crowd out the others."""
    by_token: dict[int, Conflict] = {}
    for conflict in found:
        by_token.setdefault(conflict.lock.token, conflict)
        if len(by_token) > MOST_LISTED:
            break
    listed, waiters = tuple(by_token.values())[:MOST_LISTED], tuple(islice(ahead, MOST_LISTED + 1))
    return Denied(
        wanted.agent,
        wanted.targets,
        wanted.reads,
        listed,
        waiters[:MOST_LISTED],
        truncated=max(len(by_token), len(waiters)) > MOST_LISTED,
        retry_after=_retry_after(listed, now),
        now=now,
        connection=split_owner(wanted.owner)[1],
    )


def as_waiter(claims: ClaimIndex, wanted: Claim, since: float) -> Waiter:
    tokens: set[int] = set()
    for _, _, claim in claims.rivals(wanted):
        tokens.add(claim.token)
        if len(tokens) == MOST_LISTED:
            break
    agent, connection = split_owner(wanted.owner)
    blocked_by = tuple(sorted(tokens))
    return Waiter(
        agent,
        connection,
        wanted.targets,
        wanted.reads,
        wanted.note,
        since,
        blocked_by,
        wanted.links,
        wanted.background,
        wanted.scoped,
        wanted.within,
    )


def queue_of(snapshot: Snapshot, claims: ClaimIndex, check: Callable[[Claim], Claim] = lambda same: same) -> WaitQueue:
    """Rebuild the queue of a snapshot's waiters, numbering their arrivals from 1."""
    wanted = (with_outer_owners(claims, check(Claim.from_waiter(waiter))) for waiter in snapshot.waiters)
    pairs = enumerate(zip(wanted, snapshot.waiters, strict=True), 1)
    return WaitQueue(claims, (Wait(claim, arrival, waiter.since) for arrival, (claim, waiter) in pairs))


def denial_in(snapshot: Snapshot, style: PathStyle, wanted: Claim) -> Denied | None:
    """Answer a request as the guard would have. If the owner is waiting for this already, it has that place in line."""

    def checked(lock: Lock) -> Claim:
        check_lock(lock := respelled(lock, style), style)  # A misspelled path would look like a free one.
        return Claim.from_lock(lock)

    held = map(checked, snapshot.locks + snapshot.pins)
    claims = index_of(claim for claim in held if not claim.has_ended(snapshot.now))
    queue = queue_of(snapshot, claims, lambda wanted: replace(checked(wanted.to_lock()), background=wanted.background))
    place_plain_call(claims, wanted)
    same = (
        wait.rank
        for wait in queue.owned_by(wanted.owner)
        if {*wanted.paths} <= {*wait.claim.paths} and {*wanted.reads} <= {*wait.claim.reads}
    )
    denied = deny(claims, wanted, snapshot.now, queue.ahead(wanted, min(same, default=math.inf)))
    return denied if denied.conflicts or denied.waiters else None


def _retry_after(listed: tuple[Conflict, ...], now: float | None) -> float | None:
    deadlines = [end for conflict in listed if (end := conflict.lock.expires_at) is not None]
    if now is None or not listed or len(deadlines) < len(listed):
        return None
    return max(deadlines) - now
