"""The steps that take, check, renew and end locks without waiting."""

import math

from msgspec.structs import replace

from .._rules import denial
from .._rules.claim import Claim, Owner, split_owner
from .._values.errors import BadArgument, LockConflict, LockLost, NotLocked, NotOwner
from .._values.structs import Conflict, Denied, Lock
from .core import Core

# What is wanted, the token that has to cover it, and whether it may be unlocked.
Write = tuple[Claim, int | None, bool]


class Desk:
    def __init__(self, core: Core) -> None:
        self._ledger = core.ledger
        self._table = core.ledger.table
        self._room = core.room
        self._roster = core.roster
        self.denied = 0

    def request(self, wanted: Claim, now: float) -> Lock | Denied:
        lock = self._room.try_grant(wanted, now)
        return self._deny(wanted, now) if lock is None else lock

    def conflicts(self, wanted: Claim, now: float) -> tuple[Conflict, ...]:
        return tuple(denial.conflicts(self._table, wanted, now))

    def authorize(self, write: Write, now: float) -> None:
        wanted, token, allow_unlocked = write
        owner = wanted.owner
        if type(owner) is not str:
            self._roster.require_open(owner)
        uncovered = self._table.uncovered(owner, wanted.paths, token)
        # Under its owner's write lock, a path has no rivals and passes every waiter.
        if (uncovered or wanted.reads) and self._room.blocker(wanted) is not None:
            raise LockConflict(self._deny(wanted, now))
        if token is not None:
            named = self._ledger.live_lock(token)
            if uncovered or named is None or named.owner != owner:
                raise NotLocked(wanted.agent, uncovered, token)
        elif uncovered and not allow_unlocked:
            raise NotLocked(wanted.agent, uncovered)

    def pin(self, write: Write, now: float) -> None:
        self.authorize(write, now)
        wanted = write[0]
        if wanted.paths or wanted.reads:
            self._ledger.pin(wanted, now)

    def release(self, subject: tuple[Owner, int], now: float) -> bool:
        owner, token = subject
        claim = self._table.by_token.get(token)
        if claim is None or claim.pinned:
            return False
        if claim.owner != owner:
            if self._roster.is_closed(owner):
                return False  # a late release, of a lock that was adopted
            raise NotOwner(token, *split_owner(claim.owner))
        self._ledger.end(claim, "released", now)
        return True

    def release_under(self, subject: tuple[Owner, tuple[str, ...]], now: float) -> tuple[Lock, ...]:
        claims = [claim for claim in self._table.owned_within(*subject) if not claim.scoped]
        return self._ledger.end_all(claims, "released", now)

    def give_back(self, wanted: Claim, now: float) -> None:
        """End what a block or an abandoned wait was granted, unless another call has it too."""
        claim = self._table.by_token.get(wanted.token)
        if claim is None or claim.owner != wanted.owner:
            return
        if not wanted.given_back:
            wanted.given_back = True
            claim.receivers -= 1
        if not claim.receivers:
            self._ledger.end(claim, "released", now)

    def revoke(self, token: int, now: float) -> Lock | None:
        claim = self._table.by_token.get(token)
        if claim is None:
            return None
        claim.revoked = True
        self._ledger.end(claim, "revoked", now)
        return claim.to_lock()

    def renew(self, subject: tuple[Owner, int, float | None], now: float) -> Lock:
        owner, token, ttl = subject
        self._roster.require_open(owner)
        claim = self._ledger.live_lock(token)
        if claim is None:
            raise LockLost(token)
        if claim.owner != owner:
            raise NotOwner(token, *split_owner(claim.owner))
        if claim.scoped and ttl not in (None, math.inf):
            raise BadArgument("ttl can't be given to a hold, which ends with its block. Use acquire instead.")
        return self._ledger.update([renewed(claim, ttl, now)], now, refusable=True)[0]

    def renew_all(self, subject: tuple[Owner, float | None], now: float) -> tuple[Lock, ...]:
        owner, ttl = subject
        self._roster.require_open(owner)
        successors = [renewed(claim, ttl, now) for claim in self._table.owned_by(owner) if not claim.scoped]
        return self._ledger.update(successors, now, refusable=True)

    def _deny(self, wanted: Claim, now: float) -> Denied:
        self.denied += 1
        return self._room.denial(wanted, now)


def renewed(claim: Claim, ttl: float | None, now: float) -> Claim:
    """The claim with a lease that starts now: of its own ttl for `None`, and none for infinity."""
    if ttl is None:
        ttl = claim.ttl
    if ttl is None or ttl == math.inf:
        return replace(claim, ttl=None, expires_at=None)
    return replace(claim, ttl=ttl, expires_at=now + ttl)
