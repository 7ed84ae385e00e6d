"""From the table's answers to the values that explain them."""

from collections.abc import Iterable, Iterator
from itertools import islice

from .._values.structs import Conflict, Denied, Waiter
from .claim import Claim, split_owner
from .claim_table import ClaimTable

MOST_LISTED = 10


def conflicts(table: ClaimTable, wanted: Claim, now: float | None) -> Iterator[Conflict]:
    for path, held, claim in table.rivals(wanted):
        if not claim.has_ended(now):
            yield Conflict(path, held, claim.to_lock())


def deny(table: ClaimTable, wanted: Claim, now: float | None, ahead: Iterable[Waiter] = ()) -> Denied:
    """Why `wanted` can't be granted. With nothing in its way, the denial lists nothing."""
    found = tuple(islice(conflicts(table, wanted, now), MOST_LISTED + 1))
    waiters = tuple(islice(ahead, MOST_LISTED + 1))
    return Denied(
        wanted.agent,
        wanted.paths,
        wanted.reads,
        found[:MOST_LISTED],
        waiters[:MOST_LISTED],
        truncated=max(len(found), len(waiters)) > MOST_LISTED,
        retry_after=_retry_after(found[:MOST_LISTED], now),
        now=now,
    )


def as_waiter(table: ClaimTable, wanted: Claim, since: float) -> Waiter:
    tokens: set[int] = set()
    for _, _, claim in table.rivals(wanted):
        tokens.add(claim.token)
        if len(tokens) == MOST_LISTED:
            break
    agent, connection = split_owner(wanted.owner)
    return Waiter(agent, connection, wanted.paths, wanted.reads, wanted.note, since, tuple(sorted(tokens)))


def _retry_after(listed: tuple[Conflict, ...], now: float | None) -> float | None:
    deadlines = [end for conflict in listed if (end := conflict.lock.expires_at) is not None]
    if now is None or not listed or len(deadlines) < len(listed):
        return None
    return max(deadlines) - now
