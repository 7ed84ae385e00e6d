"""The decisions, with a method for each call of the guard that can change something or be refused."""

import math
from collections.abc import Callable, Container, Iterable, Sequence

from msgspec.structs import replace

from .._values.arguments import MAX_PATHS
from .._values.errors import (
    BadArgument,
    Deadlock,
    Disconnected,
    GuardClosed,
    LimitExceeded,
    LockConflict,
    LockLost,
    LockTimeout,
    NotLocked,
    NotOwner,
    WriteGuardError,
)
from .._values.structs import Conflict, Denied, Ending, Limits, Lock
from .._values.text import excerpt, listing
from .changes import Ended, Granted
from .claim import Claim, ConnectionKey, OwnerKey, split_owner
from .deadlock import DeadlockDetector
from .explain import deny
from .history import staleness
from .index import in_token_order
from .lock_state import LockState
from .nesting import place_block, place_plain_call, place_write, with_blocks_around
from .queue import Wait
from .registry import ClaimRegistry

# A refusal is an error that is returned and not raised. Nothing was changed, and the runtime raises it to its caller.
Refusal = WriteGuardError

Locks = tuple[Lock, ...]

GRACE_AFTER_A_MEMBER = 30.0  # A lock outlasts the member that it belongs to by this many seconds.


class Totals:
    """Counts of one manager's decisions. On a shared table, each member counts only those that it has made."""

    def __init__(self) -> None:
        self.granted = self.denied = self.released = self.expired = self.swept = self.revoked = 0
        self.timeouts = self.deadlocks = 0
        self.wait_seconds = 0.0


class LockManager:
    """Decides each call, and has its `state` make the change. A `Driver` runs the steps before and after a call."""

    def __init__(self, limits: Limits, deadlock_after: float, locks: Iterable[Lock] = (), next_token: int = 1) -> None:
        self.state = LockState(locks, next_token, counts_agents=limits.held_paths_per_agent is not None)
        self.detector = DeadlockDetector(self.state, deadlock_after)
        self._registry = self.state.claims  # Every question of conflict goes to this.
        self._queue = self.state.queue
        self._limits = limits
        # While no more paths than this are held, a request without links can't exceed a limit, so none is checked.
        self._surely_within_limits = (
            -1 if limits.held_paths_per_agent is not None else _or_infinity(limits.held_paths) - MAX_PATHS
        )
        self.totals = Totals()
        self.member = 0  # On a shared table, this is the member on whose behalf it decides.

    # Taking and ending locks

    def request(self, now: float, wanted: Claim, explain: bool = True) -> Lock | Denied | Refusal | None:
        """Grant a lock, or deny it.

        A caller that means to wait passes `explain=False`, and gets `None` for a denial.
        """
        state, owner = self.state, wanted.owner
        if type(owner) is not str and owner not in state.connections:
            return _disconnected(owner)
        if wanted.key is not None and (owner, wanted.key) in state.by_key:
            return self._repeat(wanted)
        if self._registry.first_rival(wanted) is not None or (self._queue.by_arrival and self._is_anyone_ahead(wanted)):
            return self._deny(now, wanted) if explain else None
        if wanted.stamp is not None and (stale := staleness(state.history, now, wanted)) is not None:
            return stale
        if (state.held_paths > self._surely_within_limits or wanted.links) and (
            passed := self._limit_passed_by(wanted)
        ):
            return passed
        self.totals.granted += 1
        lock = state.grant(now, wanted)
        if state.tells_of_waits:
            self._tell_of_next_waiter(now, wanted)
        return lock

    def steal(self, now: float, wanted: Claim) -> Lock | Denied | Refusal:
        """Revoke the locks in the way and grant, ahead of any waiter.

        A running block can't be stopped, so it denies.
        """
        if self.state.is_closed(wanted.owner):
            return _disconnected(wanted.owner)
        if wanted.key is not None and (wanted.owner, wanted.key) in self.state.by_key:
            return self._repeat(wanted)
        rivals = in_token_order(claim for _, _, claim in self._registry.rivals(wanted))
        if blocks := [claim for claim in rivals if claim.scoped]:
            self.totals.denied += 1
            return deny(ClaimRegistry(blocks), wanted, now)
        if exceeded := self._limit_passed_by(wanted, rivals):
            return exceeded
        self._end_all(now, rivals, "revoked", by=wanted.agent)
        self.totals.granted += 1
        lock = self.state.grant(now, wanted)
        if self.state.tells_of_waits:
            self._tell_of_next_waiter(now, wanted)
        return lock

    def release(self, now: float, owner: OwnerKey, token: int) -> bool | Refusal:
        claim = self._registry.by_token.get(token)
        if claim is None or claim.pinned:
            return False
        if claim.owner != owner:
            # A closed connection may still try to release a lock that another has adopted, which is no error.
            return False if self.state.is_closed(owner) else _not_owner(claim)
        self.totals.released += 1
        self.state.end(now, claim, "released")
        return True

    def release_under(self, now: float, asked: Claim) -> Locks:
        return self._end_all(now, self._registry.plain_locks_within(asked.owner, asked.targets), "released")

    def revoke(self, now: float, token: int) -> Lock | None:
        if (claim := self._registry.by_token.get(token)) is None:
            return None
        if claim.pinned:
            self.state.is_recording = True  # A revocation is always logged, even if nobody listens for events.
            self.state.unpin(now, claim, revoked=True)
        else:
            self._end_all(now, [claim], "revoked")
        return claim.to_lock()

    def give_back(self, now: float, wanted: Claim) -> None:
        """Undo a request: dequeue it, or end the lock or pin that it got. It is safe to repeat.

        This is for a block that has ended, and for a call whose caller will never get the lock.
        """
        if wanted.arrival and (wait := self._queue.by_arrival.get(wanted.arrival)):
            self._dequeue(now, wait, None)
        claim = self._registry.by_token.get(wanted.token)
        if claim is None or wanted.given_back or claim.owner != wanted.owner:
            return
        if claim.pinned:
            self.state.unpin(now, claim, False)
        elif claim.receivers > 1:  # Another call got the same lock by repeating its key, and still needs it.
            wanted.given_back = True
            self.state.share(claim, claim.receivers - 1)
        else:
            self.totals.released += 1
            self.state.end(now, claim, "released")

    def _repeat(self, wanted: Claim) -> Lock | Refusal:
        """Give a request the live lock whose key it repeats."""
        assert wanted.key is not None
        keyed = in_token_order(self.state.by_key[wanted.owner, wanted.key].values())
        for claim in keyed:
            if {*claim.targets} == {*wanted.targets} and {*claim.reads} == {*wanted.reads}:
                self.state.share(claim, claim.receivers + 1)
                wanted.token = claim.token
                return claim.to_lock()
        held = listing(keyed[0].targets + keyed[0].reads)
        return BadArgument(f"key {excerpt(wanted.key)} already names a lock on {held}. Use a new key.")

    def _limit_passed_by(self, wanted: Claim, leaving: Sequence[Claim] = ()) -> LimitExceeded | None:
        freed_of_its_own = sum(claim.size for claim in leaving if claim.agent == wanted.agent)
        # A wait is judged by the limits of its own member, whichever member serves it.
        limits = (wanted.member and self.state.members[wanted.member].limits) or self._limits
        for limit, held in (
            ("held_paths", self.state.held_paths - sum(claim.size for claim in leaving)),
            ("held_paths_per_agent", self.state.paths_by_agent.get(wanted.agent, 0) - freed_of_its_own),
        ):
            if held + wanted.size > _or_infinity(most := getattr(limits, limit)):
                return LimitExceeded(limit, most)
        return None

    def _end_all(self, now: float, claims: Sequence[Claim], kind: Ending, by: str | None = None) -> Locks:
        setattr(self.totals, kind, getattr(self.totals, kind) + len(claims))
        if claims and kind in ("expired", "revoked"):
            self.state.is_recording = True  # These endings are always logged, even if nobody listens for events.
        for claim in claims:
            self.state.end(now, claim, kind, by)
        return tuple(map(Claim.to_lock, claims))

    def _is_anyone_ahead(self, wanted: Claim) -> bool:
        self._place_if_plain(wanted)
        return self._queue.is_anyone_ahead(wanted)

    def _place_if_plain(self, wanted: Claim) -> None:
        """Find the blocks that a plain call is inside. Only the queue cares, so most calls never get here."""
        if not wanted.scoped and not wanted.arrival and (wanted.within or wanted.run or self._registry.inside_others):
            place_plain_call(self._registry, wanted)

    def _deny(self, now: float, wanted: Claim) -> Denied:
        self.totals.denied += 1
        return self._explain(now, wanted)

    def _explain(self, now: float, wanted: Claim) -> Denied:
        self._place_if_plain(wanted)
        rank = self._queue.by_arrival[wanted.arrival].rank if wanted.arrival else math.inf
        ahead = self._queue.ahead(wanted, rank) if self._queue.by_arrival else ()
        return deny(self._registry, wanted, now, ahead)

    # Leases

    def renew(self, now: float, owner: OwnerKey, token: int, ttl: float | None) -> Lock | Refusal:
        if self.state.is_closed(owner):
            return _disconnected(owner)
        if (claim := self.state.live_lock(token)) is None:
            return LockLost(token)
        if claim.owner != owner:
            return _not_owner(claim)
        if claim.scoped and ttl not in (None, math.inf):
            return BadArgument("ttl can't be given to a hold, which ends with its block. Leave ttl out.")
        return self._update(now, [self._renewed(claim, ttl, now)])[0]

    def renew_all(self, now: float, owner: OwnerKey, ttl: float | None) -> Locks | Refusal:
        if self.state.is_closed(owner):
            return _disconnected(owner)
        return self._update(now, [self._renewed(claim, ttl, now) for claim in self._registry.plain_locks_of(owner)])

    def _renewed(self, claim: Claim, ttl: float | None, now: float) -> Claim:
        """Return the claim with a lease that starts now.

        A `ttl` of `None` keeps its own, and infinity removes the lease.
        """
        if claim.scoped:
            return claim
        if ttl is None and claim.ttl is None and type(claim.owner) is str:
            # It has no lease. If it has a deadline all the same, its member has gone, and this one is taking it over.
            return replace(claim, expires_at=None, member=claim.member if claim.expires_at is None else self.member)
        if ttl is None:
            ttl = claim.ttl
        if ttl is None or ttl == math.inf:
            return replace(claim, ttl=None, expires_at=None, member=0)
        return replace(claim, ttl=ttl, expires_at=now + ttl, member=0)

    def expire(self, now: float) -> Locks:
        return self._end_all(now, self.state.due(now), "expired")

    def just_expired(self, now: float) -> Locks:
        """Return the locks whose leases the driver ended just before this call."""
        return tuple(c.lock for c in self.state.changes if type(c) is Ended and c.kind == "expired")

    def _update(self, now: float, successors: Sequence[Claim]) -> Locks:
        locks = tuple(map(Claim.to_lock, successors))
        versions = (
            (self._registry.by_token[new.token], new, lock) for new, lock in zip(successors, locks, strict=True)
        )
        if changed := [new for old, new, lock in versions if new.member != old.member or lock != old.to_lock()]:
            self.state.update(now, changed)
        if self.state.members and len(changed) < len(locks):
            self.state.keep(tuple(sorted({lock.token for lock in locks} - {claim.token for claim in changed})))
        return locks

    # Authorizing writes

    def conflicts(self, now: float, wanted: Claim) -> tuple[Conflict, ...]:
        return tuple(self._registry.conflicts(wanted, now))

    def authorize(self, now: float, wanted: Claim, token: int | None, allow_unlocked: bool) -> Lock | Refusal | None:
        """Decide on a write, which counts as a block. If `wanted` is a pin, put it in place and return it."""
        claims, owner = self._registry, wanted.owner
        if type(owner) is not str and owner not in self.state.connections:
            return _disconnected(owner)
        if (wanted.within or wanted.named is not None or wanted.run is not None) and (
            misplaced := place_block(claims, wanted)
        ) is not None:
            return misplaced
        # The commonest write is under its owner's own lock, with no other block near. Nothing can be in its way then.
        if (self._queue.by_arrival or not claims.is_alone(wanted, token)) and (
            refusal := self._refusal_to_write(now, wanted, token, allow_unlocked)
        ) is not None:
            return refusal
        if wanted.stamp is not None and (stale := staleness(self.state.history, now, wanted)) is not None:
            return stale
        if not wanted.pinned:
            return None
        if wanted.paths or wanted.reads:
            self.state.pin(now, wanted)
        return wanted.to_lock()

    def _refusal_to_write(self, now: float, write: Claim, token: int | None, allow_unlocked: bool) -> Refusal | None:
        place_write(self._registry, write, token, allow_unlocked)
        if self._registry.first_rival(write) is not None or (
            self._queue.by_arrival and self._queue.is_anyone_ahead(write)
        ):
            return LockConflict(self._deny(now, write))
        if token is None and allow_unlocked:
            return None
        # Any hold that overlaps the write is around it, or there would have been a conflict.
        owners, uncovered = (write.owner, *write.outer_owners), write.targets
        for owner in owners:
            uncovered = self._registry.uncovered((owner,), self._registry.uncovered(owner, uncovered, token), token)
        if token is not None and ((named := self.state.live_lock(token)) is None or named.owner not in owners):
            return NotLocked(write.agent, uncovered, token)
        return NotLocked(write.agent, uncovered, token) if uncovered else None

    # Connections and sweeps

    def connect(self, now: float, agent: str, grace: float) -> ConnectionKey:
        return self.state.connect(agent, grace, self.member)

    def is_open(self, now: float, connection: ConnectionKey) -> bool:
        return connection in self.state.connections

    def close_connection(self, now: float, owner: OwnerKey, grace: float) -> Locks:
        self._cut_off(now, [owner])
        claims = self._registry.plain_locks_of(owner)
        if not grace:
            return self._end_all(now, claims, "swept")
        self._update(now, [replace(claim, expires_at=now + grace) for claim in claims if now + grace < claim.deadline])
        return ()

    def drop_connection(self, now: float, owner: ConnectionKey) -> None:
        """Note that a `Connection` was garbage-collected without `close`. Its locks stay as they are."""
        if owner in self.state.connections and not self.state.connections[owner].is_dropped:
            self.state.drop(owner)

    def release_agent(self, now: float, agent: str, children: bool) -> Locks:
        self._cut_off(now, owners := self.state.owners_of(agent, children))
        return self._end_all(now, self._registry.plain_locks_of(*owners), "swept")

    def adopt(self, now: float, adopter: ConnectionKey, tokens: list[int] | None) -> Locks | Refusal:
        if self.state.is_closed(adopter):
            return _disconnected(adopter)
        if tokens is None:
            claims = self._registry.plain_locks_of(*self.state.closed_holders_of(adopter[0]))
        else:
            claims = [claim for claim in map(self.state.live_lock, tokens) if claim is not None]
        for claim in claims:
            if claim.agent != adopter[0]:
                return _not_owner(claim)
        moving = self._registry.adoptable(claims, adopter)
        return self._update(now, [self._renewed(replace(claim, owner=adopter), None, now) for claim in moving])

    def _cut_off(self, now: float, owners: list[OwnerKey]) -> None:
        for wait in self._queue.owned_by(*owners):
            self.disconnect(now, wait)
        for owner in owners:
            if not isinstance(owner, str) and owner in self.state.connections:
                self.state.close(owner)

    # Waiting

    def acquire(
        self, now: float, wanted: Claim, may_wait: bool, objection: Callable[[], Exception | None] | None
    ) -> Lock | Exception | None:
        """Grant the request, or else queue it and return `None`.

        `objection` may return why this caller mustn't wait.
        """
        is_nested = wanted.scoped and (wanted.within or wanted.named is not None or wanted.run is not None)
        if is_nested and (misplaced := place_block(self._registry, wanted)) is not None:
            return misplaced
        if (answer := self.request(now, wanted, False)) is not None:
            return answer  # type: ignore[return-value]  # Without `explain`, it is never a `Denied`.
        if not may_wait:
            return self.time_out(now, wanted)
        if objection is not None and (refusal := objection()) is not None:
            return refusal
        if len(self._queue.by_arrival) >= _or_infinity(most := self._limits.waiters):
            return LimitExceeded("waiters", most or 0)
        wanted.member = self.member
        self._place_if_plain(wanted)
        if wanted.awaited_by:
            wanted.awaited_by = with_blocks_around(self._registry, wanted.awaited_by)
        self.state.enqueue(now, wanted)
        if self.state.tells_of_waits:
            self._tell_holders(now, wanted)
        return None

    def next_in_line(self) -> Wait | None:
        """Return the oldest wait that can be answered now. The caller must then serve it or disconnect it."""
        scheduler = self.state.scheduler
        while (wait := scheduler.next_ready()) is not None:
            wanted = wait.claim
            if self._is_repeat(wanted) or self._has_lost_its_block(wanted) or not scheduler.park(wait):
                return wait
        return None

    def serve(self, now: float, wait: Wait) -> None:
        wanted, state = wait.claim, self.state
        if self._is_repeat(wanted):
            self._dequeue(now, wait, self._repeat(wanted))
        elif wanted.named is not None and self._has_lost_its_block(wanted):
            self._dequeue(now, wait, LockLost(wanted.named))
        elif wanted.stamp is not None and (stale := staleness(state.history, now, wanted)) is not None:
            self._dequeue(now, wait, stale)
        elif (state.held_paths > self._surely_within_limits or wanted.links or wanted.member) and (
            exceeded := self._limit_passed_by(wanted)
        ):
            self._dequeue(now, wait, exceeded)
        else:
            self.totals.granted += 1
            self._dequeue(now, wait, state.grant(now, wanted))
            if state.tells_of_waits:
                self._tell_of_next_waiter(now, wanted)

    def _is_repeat(self, wanted: Claim) -> bool:
        return wanted.key is not None and (wanted.owner, wanted.key) in self.state.by_key

    def _has_lost_its_block(self, wanted: Claim) -> bool:
        """Return whether the block that its `within=` named has ended. Others may have written since then."""
        return wanted.named is not None and wanted.named not in self._registry.by_token

    def _tell_holders(self, now: float, waiting: Claim) -> None:
        locks = in_token_order(claim for _, _, claim in self._registry.rivals(waiting) if not claim.pinned)
        if locks:
            self.state.tell_wanted(now, tuple(map(Claim.to_lock, locks)), waiting.agent)

    def _tell_of_next_waiter(self, now: float, lock: Claim) -> None:
        """Send `wanted` for a new lock, if someone who queued behind its predecessor is now behind it."""
        if (wait := self._queue.first_behind(lock)) is not None:
            self.state.tell_wanted(now, (lock.to_lock(),), wait.claim.agent)

    def time_out(self, now: float, wanted: Claim) -> LockTimeout:
        """End a request that is queued, or that has just been denied and had no time to wait."""
        self.totals.timeouts += 1
        error = LockTimeout(self._explain(now, wanted))
        if wanted.arrival:
            self._dequeue(now, self._queue.by_arrival[wanted.arrival], error)
        else:
            error.args = (str(error.denied),)  # It never waited, so the message doesn't say that a wait timed out.
        return error

    def disconnect(self, now: float, wait: Wait) -> None:
        self._dequeue(now, wait, _disconnected(wait.owner))

    def break_deadlocks(self, now: float, real_time: float) -> bool:
        """Return whether it broke any deadlock. Call it after each change, and again at `detector.search_at`."""
        cycles = self.detector.deadlocks(real_time)
        for victim, *others in cycles:
            if victim.arrival not in self._queue.by_arrival:
                continue
            if self._registry.first_rival(victim.claim) is None:
                self.state.scheduler.let_through(victim)
                continue
            # An owner is named once for each of its blocks that is in the cycle.
            agents = tuple({(wait.owner, wait.claim.within): wait.claim.agent for wait in (victim, *others)}.values())
            self.totals.deadlocks += 1
            self._dequeue(now, victim, Deadlock(self._explain(now, victim.claim), agents))
        return bool(cycles)

    def _dequeue(self, now: float, wait: Wait, outcome: Lock | Refusal | None) -> None:
        if now > wait.queued_at:
            self.totals.wait_seconds += now - wait.queued_at
        self.state.dequeue(wait, outcome)

    # Members of a shared table

    def cut_off_member(self, now: float, member: int, error: Refusal | None = None) -> None:
        """End the member's waits, with `error` as their outcome, and close its connections."""
        for wait in [wait for wait in self._queue.by_arrival.values() if wait.claim.member == member]:
            self._dequeue(now, wait, error)
        for owner, connection in list(self.state.connections.items()):
            if connection.member == member:
                self.close_connection(now, owner, connection.grace)

    def remove_member(self, now: float, member: int) -> None:
        """Remove a member that has left or died, with its blocks, its waits and its connections.

        A plain name's lock stays, unless it was granted to a wait that the member never got to answer. If it belongs to
        the member, it stays only for a grace period, in which a renewal can claim it.
        """
        for arrival, outcome in list(self.state.unconfirmed.get(member, {}).items()):
            self.state.confirm(arrival, member)
            claim = None if outcome.lock is None else self.state.live_lock(outcome.lock.token)
            if claim is not None and claim.to_lock() == outcome.lock:
                if claim.receivers > 1:
                    self.state.share(claim, claim.receivers - 1)
                else:
                    self._end_all(now, [claim], "swept")
        self.cut_off_member(now, member)
        its_own = in_token_order(claim for claim in self._registry.by_token.values() if claim.member == member)
        for claim in its_own:
            if claim.pinned:
                self.state.unpin(now, claim, revoked=True)
            elif claim.scoped:
                self._end_all(now, [claim], "swept")
        self._update(now, [replace(c, expires_at=now + GRACE_AFTER_A_MEMBER) for c in its_own if not c.scoped])
        self.state.leave(member)

    def reclaim(self, now: float, former_ids: Container[int], but: Container[int]) -> None:
        """Give this member back the plain locks that it had under former ids, before it was wrongly taken for dead."""
        theirs = (claim for claim in self._registry.by_token.values() if claim.member in former_ids)
        kept = in_token_order(claim for claim in theirs if not claim.scoped and claim.token not in but)
        self._update(now, [replace(claim, expires_at=None, member=self.member) for claim in kept])

    # Recovering from faults, and closing

    def undo(self, position: int, error: Refusal) -> None:
        """Take back the grant, steal or update at this position in the state's changes, which couldn't be stored."""
        for change in self.state.changes[position:]:
            self.totals.granted -= isinstance(change, Granted)
            self.totals.revoked -= isinstance(change, Ended)
        self.state.undo(position, error)

    def repair(self, now: float) -> None:
        """Bring the state back to order after an interrupt has cut a call short."""
        self.state.repair()
        for wait in list(self._queue.by_arrival.values()):
            if granted := self._registry.by_token.get(wait.claim.token):
                self._dequeue(now, wait, granted.to_lock())

    def fail_waits(self, now: float) -> None:
        for wait in list(self._queue.by_arrival.values()):
            self._dequeue(now, wait, GuardClosed())


def _or_infinity(limit: int | None) -> float:
    return math.inf if limit is None else limit


def _disconnected(owner: OwnerKey) -> Disconnected:
    return Disconnected(*split_owner(owner))


def _not_owner(claim: Claim) -> NotOwner:
    return NotOwner(claim.token, *split_owner(claim.owner))
