"""The steps that only look: snapshots and counters."""

from collections.abc import Iterable

from .._rules.claim import Claim
from .._rules.claim_table import in_token_order
from .._values.snapshot import VERSION, Snapshot
from .._values.structs import Stats
from .core import Core
from .desk import Desk
from .room import Wait


class Views:
    def __init__(self, core: Core, desk: Desk, style_name: str) -> None:
        self._core = core
        self._desk = desk
        self._style_name = style_name

    def snapshot(self, subject: tuple[str | None, str | None], now: float) -> Snapshot:
        claims, waits = self._select(*subject)
        ordered = in_token_order(claims)
        return Snapshot(
            VERSION,
            now,
            self._core.ledger.seq,
            self._style_name,
            locks=tuple(claim.to_lock() for claim in ordered if not claim.pinned),
            pins=tuple(claim.to_lock() for claim in ordered if claim.pinned),
            waiters=tuple(map(self._core.room.describe, waits)),
        )

    def stats(self, _: None, now: float) -> Stats:
        core = self._core
        counts = core.ledger.counts
        return Stats(
            locks=core.ledger.lock_count,
            waiters=len(core.queue.by_arrival),
            granted=counts["granted"],
            denied=self._desk.denied,
            released=counts["released"],
            expired=counts["expired"],
            swept=counts["swept"],
            revoked=counts["revoked"],
            timeouts=core.room.timeouts,
            deadlocks=core.lookout.deadlocks,
            wait_seconds=core.room.wait_seconds,
        )

    def now(self, _: None, now: float) -> float:
        return now

    def _select(self, path: str | None, agent: str | None) -> tuple[Iterable[Claim], Iterable[Wait]]:
        table, queue = self._core.ledger.table, self._core.queue
        if path is not None:
            return (
                (claim for claim in table.overlapping(path) if agent in (None, claim.agent)),
                (wait for wait in queue.overlapping(path) if agent in (None, wait.claim.agent)),
            )
        if agent is not None:
            return table.owned_by(*table.owners_of(agent)), queue.owned_by(agent, *self._core.roster.of(agent))
        return table.by_token.values(), queue.by_arrival.values()
