"""Queue order: first come, first served among conflicting requests, and who may pass whom."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Generic, TypeVar

from .._values.paths import ancestors
from .claim import Claim, Owner
from .claim_table import ClaimTable


class Ticket:
    """A place in the queue. `arrival` counts up from 1."""

    __slots__ = ("arrival", "claim")

    def __init__(self, claim: Claim, arrival: int) -> None:
        self.claim = claim
        self.arrival = arrival


T = TypeVar("T", bound=Ticket)

_arrival = attrgetter("arrival")


class _Lines(Generic[T]):
    """For each path, the tickets that want it and those that want something beneath it, oldest first."""

    def __init__(self) -> None:
        self.on: dict[str, list[T]] = {}
        self.beneath: dict[str, list[T]] = {}

    def add(self, ticket: T, paths: tuple[str, ...]) -> None:
        for lines, path in self._places(paths):
            lines.setdefault(path, []).append(ticket)

    def remove(self, ticket: T, paths: tuple[str, ...]) -> None:
        for lines, path in self._places(paths):
            line = lines[path]
            del line[bisect_left(line, ticket.arrival, key=_arrival)]
            if not line:
                del lines[path]

    def overlapping(self, path: str) -> list[list[T]]:
        on = self.on
        if not on:
            return []
        found = [on[upper] for upper in (path, *ancestors(path)) if upper in on]
        if path in self.beneath:
            found.append(self.beneath[path])
        return found

    def _places(self, paths: tuple[str, ...]) -> list[tuple[dict[str, list[T]], str]]:
        uppers = {upper for path in paths for upper in ancestors(path)}
        return [(self.on, path) for path in paths] + [(self.beneath, upper) for upper in uppers]


class WaitQueue(Generic[T]):
    """`by_arrival` is the truth. Each change sets it first, so `reindex` can mend one that was cut short."""

    def __init__(self, tickets: Iterable[T] = ()) -> None:
        self.by_arrival = {ticket.arrival: ticket for ticket in tickets}
        self.reindex()

    def reindex(self) -> None:
        self.by_arrival = dict(self.by_arrival)  # a copy gives back the room of deleted keys
        self.by_owner: dict[Owner, dict[int, T]] = {}
        self._writers: _Lines[T] = _Lines()
        self._readers: _Lines[T] = _Lines()
        for ticket in self.by_arrival.values():
            self.add(ticket)

    def add(self, ticket: T) -> None:
        """Add a ticket that arrived after all the others."""
        self.by_arrival[ticket.arrival] = ticket
        self.by_owner.setdefault(ticket.claim.owner, {})[ticket.arrival] = ticket
        self._writers.add(ticket, ticket.claim.paths)
        self._readers.add(ticket, ticket.claim.reads)

    def remove(self, ticket: T) -> None:
        del self.by_arrival[ticket.arrival]
        del self.by_owner[ticket.claim.owner][ticket.arrival]
        if not self.by_owner[ticket.claim.owner]:
            del self.by_owner[ticket.claim.owner]
        self._writers.remove(ticket, ticket.claim.paths)
        self._readers.remove(ticket, ticket.claim.reads)

    def owned_by(self, *owners: Owner) -> list[T]:
        found = (ticket for owner in owners for ticket in self.by_owner.get(owner, {}).values())
        return sorted(found, key=_arrival)

    def overlapping(self, path: str) -> list[T]:
        lines = self._writers.overlapping(path) + self._readers.overlapping(path)
        return sorted({ticket for line in lines for ticket in line}, key=_arrival)

    def is_blocked_by(self, held: Claim) -> bool:
        """Whether this lock is in the way of any waiter."""
        lines = self._lines_against(held.paths, held.reads)
        return any(ticket.claim.owner != held.owner for line in lines for ticket in line)

    def nearest_ahead(self, table: ClaimTable, wanted: Claim, arrival: float = math.inf) -> T | None:
        """The last of `ahead`."""
        if not (lines := self._lines_to_respect(table, wanted)):
            return None
        earlier = (map(line.__getitem__, reversed(range(_count_before(line, arrival)))) for line in lines)
        return next(self._not_passed(table, wanted, heapq.merge(*earlier, key=_arrival, reverse=True)), None)

    def ahead(self, table: ClaimTable, wanted: Claim, arrival: float = math.inf) -> Iterator[T]:
        """The waiters that must be served before a request with this arrival, oldest first."""
        lines = self._lines_to_respect(table, wanted)
        earlier = (map(line.__getitem__, range(_count_before(line, arrival))) for line in lines)
        return self._not_passed(table, wanted, heapq.merge(*earlier, key=_arrival))

    def _lines_against(self, paths: Iterable[str], reads: Iterable[str]) -> list[list[T]]:
        lines = []
        for path in paths:
            lines += self._writers.overlapping(path)
            lines += self._readers.overlapping(path)
        for path in reads:
            lines += self._writers.overlapping(path)
        return list({id(line): line for line in lines}.values()) if len(lines) > 1 else lines

    def _lines_to_respect(self, table: ClaimTable, wanted: Claim) -> list[list[T]]:
        lines = self._lines_against(wanted.paths, wanted.reads)
        if not lines or wanted.owner not in table.by_owner:
            return lines
        # Under its owner's write lock a request passes everyone, so a holder needn't read a long line.
        owner = wanted.owner
        return self._lines_against(table.uncovered(owner, wanted.paths), table.uncovered(owner, wanted.reads))

    def _not_passed(self, table: ClaimTable, wanted: Claim, tickets: Iterable[T]) -> Iterator[T]:
        """A request passes its owner's other requests, and any waiter that its owner already holds up."""
        owner = wanted.owner
        held_up: set[T] | None = None
        for ticket, _ in groupby(tickets):
            if ticket.claim.owner == owner:
                continue
            if owner in table.by_owner:
                if table.blocks(owner, ticket.claim):
                    continue
                if held_up is None:
                    held_up = self._held_up_by(table, owner)
                if ticket in held_up:
                    continue
            yield ticket

    def _held_up_by(self, table: ClaimTable, owner: Owner) -> set[T]:
        """The waiters that the owner's locks block, directly or through the waiters ahead of them."""
        # Start from whichever is fewer: the locks, which come before every arrival, or the waiters.
        found: set[T] = set()
        if len(table.by_owner[owner]) <= len(self.by_arrival):
            blockers = [(claim, 0) for claim in table.by_owner[owner].values()]
        else:
            found = {ticket for ticket in self.by_arrival.values() if table.blocks(owner, ticket.claim)}
            blockers = [(ticket.claim, ticket.arrival) for ticket in found]
        # What is left of each line. Cutting the found ones off keeps a long line from being read once each.
        remainders: dict[int, list[T]] = {}
        while blockers:
            claim, arrival = blockers.pop()
            for line in self._lines_against(claim.paths, claim.reads):
                if id(line) not in remainders:
                    remainders[id(line)] = [ticket for ticket in line if ticket.claim.owner != owner]
                rest = remainders[id(line)]
                start = bisect_right(rest, arrival, key=_arrival)
                behind = {ticket for ticket in rest[start:] if ticket.claim.owner != claim.owner}
                rest[start:] = [ticket for ticket in rest[start:] if ticket not in behind]
                blockers += [(ticket.claim, ticket.arrival) for ticket in behind - found]
                found |= behind
        return found


def _count_before(line: list[T], arrival: float) -> int:
    return bisect_left(line, arrival, key=_arrival)
