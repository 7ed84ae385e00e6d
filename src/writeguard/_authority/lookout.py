"""When to search for deadlocks, and what to do about them.

No thread runs in the background, so one waiter keeps the lookout: it wakes when a search is due. A search is
due only after who waits for whom has changed, so a queue at rest sleeps.
"""

import math
import time

from .._rules.claim_table import ClaimTable
from .._rules.deadlock import find_cycles
from .._rules.parking import Parking
from .._rules.queue import WaitQueue
from .._values.errors import Deadlock
from .room import Wait, WaitingRoom


class Lookout:
    """Its times are real ones, whatever the guard's clock says."""

    def __init__(
        self,
        room: WaitingRoom,
        table: ClaimTable,
        queue: WaitQueue[Wait],
        parking: Parking[Wait],
        after: float,
    ) -> None:
        self._room = room
        self._table = table
        self._queue = queue
        self._parking = parking
        self._after = after
        self._search_at = math.inf
        self._keeper = 0  # the arrival of the waiter that wakes at `_search_at`
        self.deadlocks = 0

    def appoint(self, wait: Wait) -> None:
        """Each newcomer takes over: it is awake anyway, and its event loop is known to be running."""
        self._keeper = wait.arrival

    def duty_of(self, wait: Wait) -> float:
        return self._search_at if wait.arrival == self._keeper else math.inf

    def attend(self, now: float) -> None:
        """Search if that is due, and see that someone will wake for the next search."""
        if self._parking.may_have_cycle and self._search_at == math.inf:
            self._search_at = time.monotonic() + self._after
        if self._search_at == math.inf:
            return
        if time.monotonic() >= self._search_at:
            self._search_at = self._search(now)
            self._keeper = 0
        waits = self._queue.by_arrival
        while self._search_at != math.inf and waits and self._keeper not in waits:
            newest = next(reversed(waits.values()))
            self.appoint(newest)
            self._room.nudge(newest, now)
            self._room.settle(now)  # it may have been dropped
            waits = self._queue.by_arrival

    def repair(self) -> None:
        self._keeper = 0

    def _search(self, now: float) -> float:
        """Break the cycles that have lasted, and return when to look at the others again."""
        while True:
            self._parking.may_have_cycle = False
            real = time.monotonic()
            again = math.inf
            cycles = find_cycles(self._table, self._queue)
            passers = {cycle[0] for cycle in cycles if self._is_only_queued(cycle[0])}
            for cycle in cycles:
                # An owner with several threads is often in a cycle for a moment, and gets out by itself.
                ripe_at = min(wait.started_at for wait in cycle) + self._after
                if ripe_at > real:
                    again = min(again, max(ripe_at, real + self._after / 4))
                elif cycle[0] not in passers:
                    self._fail(cycle, now)
                elif self._is_only_queued(cycle[0]):  # one let through just now may be in its way
                    self._room.hand_over(cycle[0], now)
            self._room.settle(now)
            if not self._parking.may_have_cycle:
                return again

    def _is_only_queued(self, wait: Wait) -> bool:
        return self._table.first_rival(wait.claim) is None

    def _fail(self, cycle: list[Wait], now: float) -> None:
        victim = cycle[0]
        agents = tuple(wait.claim.agent for wait in {wait.claim.owner: wait for wait in cycle}.values())
        self.deadlocks += 1
        self._room.fail(victim, Deadlock(self._room.denial(victim.claim, now, victim.arrival), agents), now)
