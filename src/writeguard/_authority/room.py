"""The waiting room: grants what nothing holds up, queues the rest, and hands each waiter its outcome."""

import math
import time

from .._rules.claim import Claim, split_owner
from .._rules.denial import as_waiter, deny
from .._rules.parking import Parking
from .._rules.queue import Ticket, WaitQueue
from .._values.errors import Disconnected, LimitExceeded, LockTimeout, WriteGuardError
from .._values.structs import Denied, Lock, Waiter
from .ledger import Ledger
from .memory import is_oversized
from .refusals import is_refusal
from .roster import Roster
from .wakers import Waker

_AWAKE = -math.inf


class Wait(Ticket):
    """One waiting call. Its `arrival` is 0 until it has joined the queue."""

    __slots__ = ("alarm", "gives_up_at", "outcome", "since", "started_at", "waker")

    def __init__(self, claim: Claim, waker: Waker, timeout: float) -> None:
        super().__init__(claim, 0)
        self.waker = waker
        self.outcome: Lock | WriteGuardError | None = None
        # In real time:
        self.started_at = time.monotonic()
        self.gives_up_at = self.started_at + timeout
        # On the guard's clock:
        self.since = 0.0
        self.alarm = _AWAKE  # the deadline that it will wake for by itself

    def result(self) -> Lock:
        if isinstance(self.outcome, WriteGuardError):
            raise self.outcome
        assert self.outcome is not None
        return self.outcome


class WaitingRoom:
    """A waiter is woken before its outcome is set. It needs the mutex to look, so it can't look too soon."""

    def __init__(
        self, ledger: Ledger, queue: WaitQueue[Wait], parking: Parking[Wait], roster: Roster, most: int | None
    ) -> None:
        self._ledger = ledger
        self._table = ledger.table
        self._queue = queue
        self._parking = parking
        self._roster = roster
        self._most_waiters = most
        self._arrivals = 0
        self.timeouts = 0
        self.wait_seconds = 0.0

    def try_grant(self, wanted: Claim, now: float) -> Lock | None:
        if type(wanted.owner) is not str:
            self._roster.require_open(wanted.owner)
        if wanted.key is not None and self._ledger.tallies.knows_key(wanted):
            return self._ledger.share(wanted)
        # With nobody waiting and no rival in sight, there is no blocker to look for.
        if (self._queue.by_arrival or self._table.rivals(wanted)) and self.blocker(wanted) is not None:
            return None
        return self._ledger.grant(wanted, now)

    def blocker(self, wanted: Claim, arrival: float = math.inf) -> Wait | int | None:
        """A waiter that goes first, or else the token of a lock in the way."""
        # The nearest waiter first: a line then parks as a chain, and a release moves only its head.
        if self._queue.by_arrival and (ahead := self._queue.nearest_ahead(self._table, wanted, arrival)):
            return ahead
        rival = self._table.first_rival(wanted)
        return None if rival is None else rival.token

    def denial(self, wanted: Claim, now: float, arrival: float = math.inf) -> Denied:
        ahead = self._queue.ahead(self._table, wanted, arrival) if self._queue.by_arrival else ()
        return deny(self._table, wanted, now, map(self.describe, ahead))

    def describe(self, wait: Wait) -> Waiter:
        return as_waiter(self._table, wait.claim, wait.since)

    def join(self, wait: Wait, now: float) -> None:
        """Queue a wait, unless it has an outcome at once."""
        wait.outcome = self.try_grant(wait.claim, now)
        if wait.outcome is not None:
            return
        if time.monotonic() >= wait.gives_up_at:
            self.timeouts += 1
            raise LockTimeout(self.denial(wait.claim, now))
        if self._most_waiters is not None and len(self._queue.by_arrival) >= self._most_waiters:
            raise LimitExceeded("waiters", self._most_waiters)
        self._arrivals += 1
        wait.arrival, wait.since = self._arrivals, now
        self._queue.add(wait)
        self._parking.ticket_came(wait)
        self._stage(wait)

    def time_out(self, wait: Wait, now: float) -> None:
        self.timeouts += 1
        self.fail(wait, LockTimeout(self.denial(wait.claim, now, wait.arrival)), now)

    def withdraw(self, wait: Wait, now: float) -> None:
        if wait.arrival in self._queue.by_arrival:
            self._leave(wait, now)

    def fail(self, wait: Wait, error: WriteGuardError, now: float) -> None:
        wait.waker.wake()
        wait.outcome = error
        self._leave(wait, now)

    def disconnect(self, wait: Wait, now: float) -> None:
        self.fail(wait, Disconnected(*split_owner(wait.claim.owner)), now)

    def hand_over(self, wait: Wait, now: float) -> None:
        if not self.nudge(wait, now):
            return
        ledger, wanted = self._ledger, wait.claim
        try:
            wait.outcome = ledger.share(wanted) if ledger.tallies.knows_key(wanted) else ledger.grant(wanted, now)
        except WriteGuardError as error:
            if not is_refusal(error):
                raise
            wait.outcome = error
        self._leave(wait, now)

    def nudge(self, wait: Wait, now: float) -> bool:
        """Have a waiter look again. If its event loop has closed, drop it and return False."""
        if wait.waker.wake():
            wait.alarm = _AWAKE
            return True
        self.disconnect(wait, now)
        return False

    def settle(self, now: float) -> None:
        """Serve or park everyone whom the last changes concern."""
        while (wait := self._parking.next_ready()) is not None:
            repeats_a_key = self._ledger.tallies.knows_key(wait.claim)
            if repeats_a_key or (blocker := self.blocker(wait.claim, wait.arrival)) is None:
                self.hand_over(wait, now)
                continue
            self._parking.park(wait, blocker)
            if self.lease_in_the_way(wait) < wait.alarm:
                self.nudge(wait, now)

    def lease_in_the_way(self, wait: Wait) -> float:
        """The deadline that the waiter has to wake for by itself, on the guard's clock."""
        blocker = self._parking.blocker_of[wait]
        if isinstance(blocker, int):
            return self._table.by_token[blocker].deadline
        # The waiter ahead wakes for its own lease, unless its event loop closes under it.
        if blocker.waker.closable_loop in (None, wait.waker.closable_loop):
            return math.inf
        rival = self._table.first_rival(blocker.claim)
        return math.inf if rival is None else rival.deadline

    def repair(self, now: float) -> None:
        self._reindex()
        for wait in list(self._queue.by_arrival.values()):
            if wait.outcome is None and (granted := self._table.by_token.get(wait.claim.token)):
                wait.outcome = granted.to_lock()
            if wait.outcome is not None:
                self._leave(wait, now)
            elif self.nudge(wait, now):
                self._stage(wait)

    def _leave(self, wait: Wait, now: float) -> None:
        self._queue.remove(wait)
        self._parking.ticket_left(wait)
        self.wait_seconds += max(0.0, now - wait.since)
        if self._ledger.store is not None:
            self._ledger.store.stage("waiters", wait.arrival, None)
        if is_oversized(self._queue.by_arrival):
            self._reindex()

    def _stage(self, wait: Wait) -> None:
        if self._ledger.store is not None:
            self._ledger.store.stage("waiters", wait.arrival, self.describe(wait))

    def _reindex(self) -> None:
        self._queue.reindex()
        self._parking.reset()
