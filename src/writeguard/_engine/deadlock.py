"""Finding cycles of waiters, and telling which of them have lasted.

A wait waits for the waiters ahead of it, and for the locks in its way. A block in turn waits for the waits inside it,
and a plain lock for all the waits that it lets pass. The queue lists each wait under the holders that are assumed to
wait for it.

An earlier waiter counts by itself, and not with its owner's other waits. So two owners that take turns in one line are
no cycle. A search is due a quarter of `deadlock_after` after who waits for whom has changed.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from .claim import NOBODY, Claim, Holder
from .lock_state import LockState
from .queue import Line, Wait

# Each wait waits for the next, and the last for the first.
Cycle = list[Wait]


class _Sighting(NamedTuple):
    cycle: Cycle
    due_at: float  # At this time it counts as a deadlock.
    next_token: int  # The locks that closed the cycle have tokens below this one.


class DeadlockDetector:
    """Reports a cycle as a deadlock if it is still there `after` seconds after it was first seen.

    An owner with several threads is often in a cycle for a moment, and gets out by itself. The times here are real
    ones, whatever the guard's clock says. The detector changes nothing in the state.
    """

    def __init__(self, state: LockState, after: float) -> None:
        self._state = state
        self._after = after
        self._sightings: list[_Sighting] = []
        self.search_at = math.inf  # Someone has to call `deadlocks` again at this time, even if nothing changes.

    def reset(self) -> None:
        self._sightings, self.search_at = [], math.inf

    def is_due(self, real_time: float) -> bool:
        """Return whether it is time for a search."""
        scheduler = self._state.scheduler
        # A wait stands only behind earlier waits, so a cycle needs a holder that has both locks and waits.
        if not scheduler.waiting_holders:
            self.reset()
            return False
        if scheduler.has_changed:
            self.search_at = min(self.search_at, real_time + self._after / 4)
            scheduler.has_changed = False
        return real_time >= self.search_at

    def deadlocks(self, real_time: float) -> list[Cycle]:
        """Return the cycles to break now, each starting with the wait to take out."""
        if not self.is_due(real_time):
            return []
        sightings = [sighting for sighting in self._sightings if self._is_unbroken(sighting)]
        known = [sighting.cycle[0] for sighting in sightings]
        for cycle in find_cycles(self._state, known):
            sightings.append(_Sighting(cycle, real_time + self._time_allowed(cycle), self._state.next_token))
        self._sightings = [sighting for sighting in sightings if real_time < sighting.due_at]
        self.search_at = min((sighting.due_at for sighting in self._sightings), default=math.inf)
        return [_victim_first(self._state, s.cycle) for s in sightings if real_time >= s.due_at]

    def _time_allowed(self, cycle: Cycle) -> float:
        """Return the longest `deadlock_after` of the cycle's members, so that no wait fails too soon."""
        members = self._state.members
        spans = (members[wait.claim.member].deadlock_after for wait in cycle if wait.claim.member)
        return max([self._after, *(math.inf if span is None else span for span in spans)])

    def _is_unbroken(self, sighting: _Sighting) -> bool:
        cycle, claims, queue = sighting.cycle, self._state.claims, self._state.queue
        if any(wait.arrival not in queue.by_arrival for wait in cycle):
            return False
        for wait, awaited in zip(cycle, cycle[1:] + cycle[:1], strict=True):
            holders = filter(claims.has_locks, awaited.awaited_by)
            locks = (lock for holder in holders for lock in claims.rivals_among(holder, wait.claim))
            if any(lock.token < sighting.next_token for lock in locks):
                continue
            if not queue.goes_before(awaited, wait):
                return False
        return True


def find_cycles(state: LockState, left_out: Iterable[Wait] = ()) -> list[Cycle]:
    """Return enough cycles that taking out the first wait of each, and `left_out`, breaks all that there are now."""
    search = _CycleSearch(state, left_out)
    return [
        cycle for holder in search.suspects for wait in search.waits_of(holder) for cycle in search.cycles_from(wait)
    ]


def _victim_first(state: LockState, cycle: Cycle) -> Cycle:
    """Rotate the cycle so that its victim is first.

    That is the oldest wait which only queue order holds back, since it can be let through. Otherwise it is the newest.
    """
    only_queued = [wait.arrival for wait in cycle if state.claims.first_rival(wait.claim) is None]
    arrivals = [wait.arrival for wait in cycle]
    start = arrivals.index(min(only_queued, default=max(arrivals)))
    return cycle[start:] + cycle[:start]


class _CycleSearch:
    """A depth-first search. A wait is *cleared* once all that it waits for is, or when it is taken out of a cycle."""

    def __init__(self, state: LockState, left_out: Iterable[Wait]) -> None:
        self._state = state
        self._cleared = {wait.arrival for wait in left_out}
        # Many waits share a holder, a path or a line. These three let each skip what the others have cleared.
        self._waits_by_holder: dict[Holder, deque[Wait]] = {}
        self._holders_by_place: dict[tuple[str, bool], deque[Holder]] = {}
        self._cleared_in_line: dict[Line, int] = {}
        # A cycle could go through these holders. They are sorted by their oldest wait, so that every replica finds the
        # same cycles.
        holders = filter(self._may_block_a_waiter, state.scheduler.waiting_holders)
        in_order = sorted(holders, key=lambda holder: (next(iter(state.queue.by_holder[holder])), str(holder)))
        self.suspects = {holder: rank for rank, holder in enumerate(in_order)}

    def waits_of(self, holder: Holder) -> Iterator[Wait]:
        """Yield the holder's oldest wait that isn't cleared, again and again until there is none."""
        while (wait := self._first_wait_of(holder)) is not None:
            yield wait

    def cycles_from(self, start: Wait) -> Iterator[Cycle]:
        trail = {start: self._awaited_by(start)}  # This dict is used as a stack.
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
        # Follow the locks first, so that a cycle doesn't include those who merely queue beside it.
        for place in wait.claim.places():
            yield from self._awaited_through_locks(wait, *place)
        for place in wait.claim.places():
            for line, stop in queue.lines_ahead(*place, wait.rank):
                start = self._cleared_in_line.get(line, 0)
                while start < stop and line.arrivals[start] in self._cleared:
                    start += 1
                self._cleared_in_line[line] = start
                for ahead in queue.not_passed(wait.claim, line, start, stop):
                    if ahead.arrival not in self._cleared:
                        yield ahead

    def _awaited_through_locks(self, wait: Wait, path: str, writes: bool) -> Iterator[Wait]:
        claims, holders = self._state.claims, self._holders_at(path, writes)
        harmless: set[Holder] = set()  # The locks of these holders let this wait pass.
        # Other waits delete from `holders` while this one is suspended, so each round starts from the front.
        while (holder := next((holder for holder in holders if holder not in harmless), None)) is not None:
            entries = filter(None, claims.search_for(holder, path, writes))
            if (awaited := self._first_wait_of(holder)) is None:
                holders.remove(holder)
            elif holder != wait.owner and any(claims.excludes(wait.claim, lock) for _, lock in entries):
                yield awaited
            else:
                harmless.add(holder)

    def _first_wait_of(self, holder: Holder) -> Wait | None:
        if holder not in self._waits_by_holder:
            self._waits_by_holder[holder] = deque(self._state.queue.waits_of(holder))
        waits = self._waits_by_holder[holder]
        while waits and waits[0].arrival in self._cleared:
            waits.popleft()
        return waits[0] if waits else None

    def _holders_at(self, path: str, writes: bool) -> deque[Holder]:
        """Return the suspects whose locks are in the way here.

        If there are more locks than suspects, ask each suspect.
        """
        if (path, writes) not in self._holders_by_place:
            claims, anyone = self._state.claims, Claim(NOBODY, *(((path,), ()) if writes else ((), (path,))))
            locks = [claim for _, _, claim in islice(claims.rivals(anyone), len(self.suspects) + 1)]
            if len(locks) > len(self.suspects):
                holders = {holder for holder in self.suspects if any(claims.rivals_among(holder, anyone))}
            else:
                names = (name for lock in locks for name in (lock.holder, lock.token))
                holders = {holder for holder in names if holder in self.suspects}
            self._holders_by_place[path, writes] = deque(sorted(holders, key=self.suspects.__getitem__))
        return self._holders_by_place[path, writes]

    def _may_block_a_waiter(self, holder: Holder) -> bool:
        locks, queue = self._state.claims.locks_of(holder), self._state.queue
        if queue.in_background or len(locks) > len(queue.by_arrival):
            return True  # Finding out would cost more than searching from this holder.
        return any(queue.lines_against(*place) for lock in locks for place in lock.places())
