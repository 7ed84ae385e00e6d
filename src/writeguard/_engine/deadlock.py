"""Finding cycles of waiters, and telling which of them have lasted.

A wait waits for the waiters ahead of it, and for every wait of an owner whose lock is in its way.

An earlier waiter counts by itself, and not with its owner's other waits, so two owners that take turns in one line are
no cycle. A search is due a quarter of `deadlock_after` after who waits for whom has changed.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from .claim import NOBODY, Claim, OwnerKey
from .queue import Line, Wait
from .state import LockState

# Each wait waits for the next, and the last for the first.
Cycle = list[Wait]


class _Sighting(NamedTuple):
    cycle: Cycle
    at: float
    next_token: int  # the locks that closed the cycle have lower tokens


class DeadlockDetector:
    """An owner with several threads is often in a cycle for a moment, and gets out by itself. So a cycle is a
    deadlock only if it is still there `after` seconds after it was first seen.

    Its times are real ones, whatever the guard's clock says. It changes nothing in the state.
    """

    def __init__(self, state: LockState, after: float) -> None:
        self._state = state
        self._after = after
        self._sightings: list[_Sighting] = []
        self.search_at = math.inf  # when someone has to ask again, even if nothing changes

    def reset(self) -> None:
        self._sightings, self.search_at = [], math.inf

    def deadlocks(self, real_time: float) -> list[Cycle]:
        """The cycles to break now, each starting with the wait to take out."""
        scheduler = self._state.scheduler
        # Queue order only points back in time, so a cycle needs an owner who waits and holds.
        if not scheduler.waiting_holders:
            self.reset()
            return []
        if scheduler.has_changed:
            self.search_at = min(self.search_at, real_time + self._after / 4)
            scheduler.has_changed = False
        if real_time < self.search_at:
            return []
        sightings = [sighting for sighting in self._sightings if self._is_unbroken(sighting)]
        known = [sighting.cycle[0] for sighting in sightings]
        sightings += (_Sighting(c, real_time, self._state.next_token) for c in find_cycles(self._state, known))
        self._sightings = [sighting for sighting in sightings if real_time < sighting.at + self._after]
        self.search_at = min((sighting.at + self._after for sighting in self._sightings), default=math.inf)
        return [_victim_first(self._state, s.cycle) for s in sightings if real_time >= s.at + self._after]

    def _is_unbroken(self, sighting: _Sighting) -> bool:
        cycle, claims, queue = sighting.cycle, self._state.claims, self._state.queue
        if any(wait.arrival not in queue.by_arrival for wait in cycle):
            return False
        for wait, awaited in zip(cycle, cycle[1:] + cycle[:1], strict=True):
            if any(lock.token < sighting.next_token for lock in claims.rivals_of_owner(awaited.owner, wait.claim)):
                continue
            if not queue.goes_before(awaited, wait):
                return False
        return True


def find_cycles(state: LockState, left_out: Iterable[Wait] = ()) -> list[Cycle]:
    """Enough cycles that taking out the first wait of each, and `left_out`, breaks all that there are now."""
    search = _Search(state, left_out)
    return [cycle for owner in search.suspects for wait in search.waits_of(owner) for cycle in search.cycles_from(wait)]


def _victim_first(state: LockState, cycle: Cycle) -> Cycle:
    """The oldest wait that only queue order holds back, if there is one, and otherwise the newest."""
    only_queued = [wait.arrival for wait in cycle if state.claims.first_rival(wait.claim) is None]
    arrivals = [wait.arrival for wait in cycle]
    start = arrivals.index(min(only_queued, default=max(arrivals)))
    return cycle[start:] + cycle[:start]


class _Search:
    """Depth first. A wait is *cleared* once all that it waits for is, or when it is taken out of a cycle."""

    def __init__(self, state: LockState, left_out: Iterable[Wait]) -> None:
        self._state = state
        self._cleared = {wait.arrival for wait in left_out}
        # Many waits share an owner, a path or a line. These three let each skip what the others have cleared.
        self._waits_by_owner: dict[OwnerKey, deque[Wait]] = {}
        self._holders_by_place: dict[tuple[str, bool], deque[OwnerKey]] = {}
        self._cleared_in_line: dict[Line, int] = {}
        # The owners that a cycle could go through, by their oldest wait, so that every replica finds the same cycles.
        holders = filter(self._may_block_a_waiter, state.scheduler.waiting_holders)
        oldest = {next(iter(state.queue.by_owner[owner])): owner for owner in holders}
        self.suspects = {oldest[arrival]: arrival for arrival in sorted(oldest)}

    def waits_of(self, owner: OwnerKey) -> Iterator[Wait]:
        """Its oldest wait that isn't cleared, again and again until there is none."""
        while (wait := self._first_wait_of(owner)) is not None:
            yield wait

    def cycles_from(self, start: Wait) -> Iterator[Cycle]:
        trail = {start: self._awaited_by(start)}  # a stack
        while trail:
            last = next(reversed(trail))
            awaited = next(trail[last], None)
            if awaited is None:
                self._cleared.add(trail.popitem()[0].arrival)
            elif awaited not in trail:
                trail[awaited] = self._awaited_by(awaited)
            else:
                cycle = []
                for wait in reversed(trail):
                    cycle.append(wait)
                    if wait is awaited:
                        break
                cycle = _victim_first(self._state, cycle[::-1])
                yield cycle
                self._cleared.add(cycle[0].arrival)
                while cycle[0] in trail:
                    trail.popitem()

    def _awaited_by(self, wait: Wait) -> Iterator[Wait]:
        queue = self._state.queue
        # Locks first, so that a cycle doesn't take in those who merely queue beside it.
        for place in wait.claim.places():
            holders = self._holders_at(*place)
            while len(holders) > (index := int(bool(holders) and holders[0] == wait.owner)):
                if (awaited := self._first_wait_of(holders[index])) is None:
                    del holders[index]
                else:
                    yield awaited
        for place in wait.claim.places():
            for line, stop in queue.lines_ahead(wait.owner, *place, wait.rank):
                start = self._cleared_in_line.get(line, 0)
                while start < stop and line.arrivals[start] in self._cleared:
                    start += 1
                self._cleared_in_line[line] = start
                for ahead in queue.not_passed(wait.owner, line, start, stop):
                    if ahead.arrival not in self._cleared:
                        yield ahead

    def _first_wait_of(self, owner: OwnerKey) -> Wait | None:
        if owner not in self._waits_by_owner:
            self._waits_by_owner[owner] = deque(self._state.queue.by_owner[owner].values())
        waits = self._waits_by_owner[owner]
        while waits and waits[0].arrival in self._cleared:
            waits.popleft()
        return waits[0] if waits else None

    def _holders_at(self, path: str, writes: bool) -> deque[OwnerKey]:
        """The suspects whose locks are in the way here. There may be a million locks, so ask the other way if so."""
        if (path, writes) not in self._holders_by_place:
            claims, anyone = self._state.claims, Claim(NOBODY, *(((path,), ()) if writes else ((), (path,))))
            owners = [claim.owner for _, _, claim in islice(claims.rivals(anyone), len(self.suspects) + 1)]
            if len(owners) > len(self.suspects):
                owners = [owner for owner in self.suspects if any(claims.rivals_of_owner(owner, anyone))]
            holders = {owner for owner in owners if owner in self.suspects}
            self._holders_by_place[path, writes] = deque(sorted(holders, key=self.suspects.__getitem__))
        return self._holders_by_place[path, writes]

    def _may_block_a_waiter(self, owner: OwnerKey) -> bool:
        locks, queue = self._state.claims.by_owner[owner].values(), self._state.queue
        if queue.in_background or len(locks) > len(queue.by_arrival):
            return True  # finding out would cost more than searching from it
        return any(queue.lines_against(*place) for lock in locks for place in lock.places())
