"""The deadlock search.

A waiter waits for the waiters ahead of it, and for every wait of an owner whose lock is in its way. The search
plays the queue forward on a copy, serving whoever waits for nobody. Those who are left wait in cycles.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Generic

from .claim import Claim, Owner
from .claim_table import ClaimTable
from .queue import T, WaitQueue


def find_cycles(table: ClaimTable, queue: WaitQueue[T]) -> list[list[T]]:
    """Cycles in which each ticket waits for the next. Taking out the first of each one breaks them all.

    That first ticket is the oldest that only queue order holds up, if there is one, and otherwise the newest.
    """
    # Queue order only points back in time, so a cycle needs an owner who waits and holds.
    waiting_holders = [owner for owner in queue.by_owner if owner in table.by_owner]
    if not waiting_holders:
        return []
    rehearsal = _Rehearsal(table, queue, waiting_holders)
    cycles = []
    for ticket in queue.by_arrival.values():
        while ticket.arrival in rehearsal.stuck.by_arrival:
            cycle = rehearsal.cycle_reached_from(ticket)
            passers = [member for member in cycle if table.first_rival(member.claim) is None]
            chosen = min(passers, key=_arrival) if passers else max(cycle, key=_arrival)
            start = cycle.index(chosen)
            cycles.append(cycle[start:] + cycle[:start])
            rehearsal.take_out(chosen)
    return cycles


class _Rehearsal(Generic[T]):
    """Between calls, every ticket in `stuck` waits for another in `stuck`."""

    def __init__(self, table: ClaimTable, queue: WaitQueue[T], waiting_holders: list[Owner]) -> None:
        self._table = table
        self._waiting_holders = waiting_holders
        self.stuck = WaitQueue(queue.by_arrival.values())
        self._waits_for: dict[T, T] = {}
        self._awaited_by: dict[T, list[T]] = {}
        self._serve(list(queue.by_arrival.values()))

    def cycle_reached_from(self, ticket: T) -> list[T]:
        position: dict[T, int] = {}
        while ticket not in position:
            position[ticket] = len(position)
            ticket = self._waits_for[ticket]
        return list(position)[position[ticket] :]

    def take_out(self, ticket: T) -> None:
        self.stuck.remove(ticket)
        self._serve(self._awaited_by.pop(ticket))

    def _serve(self, tickets: list[T]) -> None:
        pending = deque(tickets)
        while pending:
            ticket = pending.popleft()
            if ticket.arrival not in self.stuck.by_arrival:
                continue
            if (blocker := self._blocker(ticket)) is None:
                self.stuck.remove(ticket)
                pending += self._awaited_by.pop(ticket, [])
            else:
                self._waits_for[ticket] = blocker
                self._awaited_by.setdefault(blocker, []).append(ticket)

    def _blocker(self, ticket: T) -> T | None:
        # Locks first, so that a cycle doesn't take in those who merely queue beside it.
        for owner in self._owners_blocking(ticket.claim):
            if waits := self.stuck.by_owner.get(owner):
                return next(reversed(waits.values()))
        return self.stuck.nearest_ahead(self._table, ticket.claim, ticket.arrival)

    def _owners_blocking(self, wanted: Claim) -> Iterator[Owner]:
        """Enough of them to include all that wait. There may be a million rivals, so ask the other way if so."""
        rivals = iter(self._table.rivals(wanted))
        yield from (claim.owner for _, _, claim in islice(rivals, len(self._waiting_holders)))
        if next(rivals, None):
            yield from (owner for owner in self._waiting_holders if self._table.blocks(owner, wanted))


def _arrival(ticket: T) -> int:
    return ticket.arrival
