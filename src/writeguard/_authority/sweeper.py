"""The steps for agents that come and go: connecting, sweeping, grace and adoption."""

from msgspec.structs import replace

from .._rules.adoption import adoptable
from .._rules.claim import Claim, Owner, split_owner
from .._values.errors import NotOwner
from .._values.structs import Lock
from .core import Core
from .desk import renewed

ConnectionOwner = tuple[str, int]


class Sweeper:
    def __init__(self, core: Core) -> None:
        self._ledger = core.ledger
        self._table = core.ledger.table
        self._queue = core.queue
        self._room = core.room
        self.roster = core.roster

    def connect(self, agent: str, now: float) -> ConnectionOwner:
        owner = agent, self._ledger.new_token()
        self.roster.add(owner)
        return owner

    def release_agent(self, agent: str, now: float) -> tuple[Lock, ...]:
        self._cut_off(agent, [agent, *self.roster.of(agent)], now)
        return self._ledger.end_all(self._unscoped(self._table.owners_of(agent)), "swept", now)

    def close(self, subject: tuple[ConnectionOwner, float], now: float) -> tuple[Lock, ...]:
        owner, grace = subject
        self._cut_off(owner[0], [owner], now)
        claims = self._unscoped([owner])
        if not grace:
            return self._ledger.end_all(claims, "swept", now)
        shortened = [replace(claim, expires_at=now + grace) for claim in claims if now + grace < claim.deadline]
        self._ledger.update(shortened, now, refusable=False)
        return ()

    def adopt(self, subject: tuple[ConnectionOwner, list[int] | None], now: float) -> tuple[Lock, ...]:
        adopter, tokens = subject
        self.roster.require_open(adopter)
        if tokens is None:
            claims = self._table.owned_by(*filter(self.roster.is_closed, self._table.owners_of(adopter[0])))
        else:
            claims = [claim for claim in map(self._ledger.live_lock, tokens) if claim is not None]
        for claim in claims:
            if claim.agent != adopter[0]:
                raise NotOwner(claim.token, *split_owner(claim.owner))
        moving = adoptable(self._table, claims, adopter)
        successors = [renewed(replace(claim, owner=adopter), None, now) for claim in moving]
        return self._ledger.update(successors, now, refusable=True)

    def _cut_off(self, agent: str, owners: list[Owner], now: float) -> None:
        for wait in self._queue.owned_by(*owners):
            self._room.disconnect(wait, now)
        self.roster.discard(agent, owners)

    def _unscoped(self, owners: list[Owner]) -> list[Claim]:
        return [claim for claim in self._table.owned_by(*owners) if not claim.scoped]
