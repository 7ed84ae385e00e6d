"""Which waiters to look at again after a change.

Each ticket is either ready to be looked at, or parked on one thing that is still in its way: a lock or an
earlier ticket. So a change costs what it frees, not the length of the queue.
"""

import heapq
from typing import Generic

from .claim import Claim, Owner
from .queue import T, WaitQueue


class Parking(Generic[T]):
    def __init__(self, queue: WaitQueue[T]) -> None:
        self._queue = queue
        self.reset()

    def reset(self) -> None:
        """Forget where everyone is parked, and look at them all again."""
        self.blocker_of: dict[T, int | T] = {}  # a lock's token, or a ticket
        self._parked_on: dict[int | T, set[T]] = {}
        self._ready = list(self._queue.by_arrival)  # a heap of arrivals
        self._may_pass: set[Owner] = set()
        self.may_have_cycle = True  # who waits for whom has changed; whoever searches clears this

    def park(self, ticket: T, blocker: int | T) -> None:
        self.may_have_cycle = True
        self.blocker_of[ticket] = blocker
        self._parked_on.setdefault(blocker, set()).add(ticket)

    def next_ready(self) -> T | None:
        """The oldest ticket that needs a look. The caller parks it or takes it out of the queue."""
        while self._ready or self._may_pass:
            if not self._ready:
                for ticket in self._queue.owned_by(self._may_pass.pop()):
                    self._make_ready(ticket)
            elif waiting := self._queue.by_arrival.get(heapq.heappop(self._ready)):
                return waiting
        return None

    def ticket_came(self, ticket: T) -> None:
        self._make_ready(ticket)

    def ticket_left(self, ticket: T) -> None:
        self.may_have_cycle = True
        self._unpark(ticket)
        self._free(ticket)

    def lock_came(self, claim: Claim) -> None:
        if claim.owner in self._queue.by_owner and self._queue.is_blocked_by(claim):
            self._may_pass.add(claim.owner)

    def lock_left(self, claim: Claim) -> None:
        if claim.owner in self._queue.by_owner:
            self.may_have_cycle = True  # its owner's requests may have lost their right to pass
        if claim.token in self._parked_on:
            self._free(claim.token)

    def _free(self, blocker: int | T) -> None:
        for ticket in list(self._parked_on.get(blocker, ())):
            self._make_ready(ticket)

    def _make_ready(self, ticket: T) -> None:
        self._unpark(ticket)
        heapq.heappush(self._ready, ticket.arrival)

    def _unpark(self, ticket: T) -> None:
        if (blocker := self.blocker_of.pop(ticket, None)) is not None:
            self._parked_on[blocker].remove(ticket)
            if not self._parked_on[blocker]:
                del self._parked_on[blocker]
