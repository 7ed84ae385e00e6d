"""Queue order: first come, first served among conflicting requests, and who may pass whom.

A call has *holders*, which are the locks that work for it: each block that it is inside, and the plain locks of its
owner and of those blocks' owners. A plain call also has all of its owner's blocks.

A holder *holds up* a waiter if one of its locks is in that waiter's way. It also does if it holds up an earlier waiter
that is in the way, unless it is one of the later waiter's own holders. A call *passes* the waiters that its holders
hold up. Waiting for one of those would be waiting for itself.

A background wait stands in no line, so nobody is behind it. And it ranks as a newcomer does, after all the others.

To find out who is held up, it searches forwards from the holder's locks and backwards from the waiter in turns, and
stops when either search ends. Asking that of each waiter in a long line would be slow, so there are two shortcuts:

- A plain call never conflicts with its owner's waits, so `_own_at_head` skips those that lead the line.
- Once a claim is known to be in the way of a whole line, and to be a holder's lock or a waiter that it holds up,
  everyone after that is held up too. The exceptions are a few owners' waits, so `_exceptions` reads those instead of
  the line.
"""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby, islice, takewhile
from operator import attrgetter, or_

from .._values.paths import ancestors, covers, overlap
from .claim import Claim, Holder, OwnerKey
from .memory import discard, discard_from, is_oversized
from .registry import ClaimRegistry

_MOST_STEPS_FOR_A_SHORTCUT = 16
_TESTS_IN_A_SEARCH = 100  # Testing whether a wait stands in a line is about this many times cheaper than `holds_up`.


class Line:
    """The waits that want to write, or to read, exactly this path, or else something beneath it."""

    __slots__ = ("arrivals", "is_exact", "leader", "led_until", "path", "uppers", "writes")

    def __init__(self, path: str, writes: bool, is_exact: bool) -> None:
        self.path = path
        self.writes = writes
        self.is_exact = is_exact
        self.uppers = _from_the_root(path) if is_exact else []
        self.arrivals: list[int] = []  # These are in ascending order, and there is at least one.
        # Every wait up to the arrival `led_until` is the `leader`'s. That stays true, since newcomers join at the back.
        self.leader: OwnerKey = ""
        self.led_until = 0


class Wait:
    """A queued request. `arrival` counts up from 1."""

    __slots__ = (
        "arrival",
        "awaited_by",
        "claim",
        "holders",
        "lines",
        "owner",
        "queued_at",
        "rank",
        "resume_at",
        "times_parked",
    )

    def __init__(self, claim: Claim, arrival: int, queued_at: float) -> None:
        self.claim = claim
        self.owner = claim.owner
        self.arrival = claim.arrival = arrival
        self.rank = math.inf if claim.background else arrival  # Those who arrived before this may go first.
        self.queued_at = queued_at
        self.lines: dict[Line, None] = {}  # It stands in all these lines.
        self.holders: tuple[Holder, ...] = ()
        # Deadlock detection assumes that these holders keep their locks until this wait ends. They are its own holders,
        # and the blocks in its claim's `awaited_by`.
        self.awaited_by: tuple[Holder, ...] = ()
        # The scheduler counts how often it has parked this wait, and remembers on which of its paths it did so last.
        self.times_parked = self.resume_at = 0


# A step of a search has one path of a claim, whether it writes there, and the lines that conflict with that. It is
# `None` if it found nothing.
_SearchStep = tuple[Claim, str, bool, list[Line]] | None

_arrival = attrgetter("arrival")


class WaitQueue:
    """The waits, in order of arrival.

    `by_arrival` is the primary data. The rest are indexes of it, which `reindex` can rebuild.
    """

    def __init__(self, claims: ClaimRegistry, waits: Iterable[Wait] = ()) -> None:
        self._claims = claims
        self.by_arrival = {wait.arrival: wait for wait in waits}
        self.reindex()

    def reindex(self) -> None:
        self.by_arrival = dict(self.by_arrival)
        self.by_holder: dict[Holder, dict[int, Wait]] = {}  # Each wait is listed under all of its `awaited_by`.
        self.in_background: dict[int, Wait] = {}
        # Each of these has two dicts of lines by path: first the readers', and then the writers'.
        self._exact: tuple[dict[str, Line], ...] = ({}, {})
        self._beneath: tuple[dict[str, Line], ...] = ({}, {})
        for wait in self.by_arrival.values():
            self.index(wait)

    def index(self, wait: Wait) -> None:
        """Index a wait that arrived after all the others."""
        claim = wait.claim
        wait.holders = wait.awaited_by = tuple(self._claims.holders_of(claim))
        if claim.awaited_by:
            wait.awaited_by = tuple(dict.fromkeys(wait.holders + claim.awaited_by))
        for holder in wait.awaited_by:
            self.by_holder.setdefault(holder, {})[wait.arrival] = wait
        lines = wait.lines = {}
        if claim.background:
            self.in_background[wait.arrival] = wait
            return
        for path, writes in claim.places():
            exact, beneath = self._exact[writes], self._beneath[writes]
            if path not in exact:
                exact[path] = Line(path, writes, True)
            lines[line := exact[path]] = None
            for upper in line.uppers[:-1]:
                if upper not in beneath:
                    beneath[upper] = Line(upper, writes, False)
                lines[beneath[upper]] = None
        for line in lines:
            line.arrivals.append(wait.arrival)

    def unindex(self, wait: Wait) -> None:
        for holder in wait.awaited_by:
            discard_from(self.by_holder, holder, wait.arrival)
        if wait.claim.background:
            discard(self.in_background, wait.arrival)
        for line in wait.lines:
            if len(line.arrivals) > 1:
                del line.arrivals[bisect_left(line.arrivals, wait.arrival)]
            else:
                discard((self._exact if line.is_exact else self._beneath)[line.writes], line.path)
        if is_oversized(self.by_arrival):
            self.by_arrival = dict(self.by_arrival)

    def owned_by(self, *owners: OwnerKey) -> list[Wait]:
        waits = (wait for owner in owners for wait in self.waits_of(owner) if wait.owner == owner)
        return sorted(waits, key=_arrival)

    def waits_of(self, holder: Holder) -> Collection[Wait]:
        """Return the waits for which this holder is assumed to keep its locks, oldest first."""
        return self.by_holder.get(holder, {}).values()

    def overlapping(self, path: str) -> list[Wait]:
        arrivals = {arrival for line in self.lines_against(path, True) for arrival in line.arrivals}
        for wait in self.in_background.values():
            if any(overlap(path, wanted) for wanted in wait.claim.paths + wait.claim.reads):
                arrivals.add(wait.arrival)
        return [self.by_arrival[arrival] for arrival in sorted(arrivals)]

    def lines_against(self, path: str, writes: bool) -> list[Line]:
        """Return the lines that conflict with writing or reading this path: the writers' first, from the root down."""
        uppers = own.uppers if (own := self._exact[writes].get(path)) else _from_the_root(path)
        lines = []
        for theirs in (True, False) if writes and self._exact[False] else (True,):
            exact, beneath = self._exact[theirs], self._beneath[theirs]
            for upper in uppers:
                if upper in exact:
                    lines.append(exact[upper])
            if path in beneath:
                lines.append(beneath[path])
        return lines

    # Who goes first

    def ahead(self, wanted: Claim, arrival: float = math.inf) -> Iterator[Wait]:
        """Yield the waiters that must be served before a request with this arrival, oldest first."""
        stops = dict(chain.from_iterable(self.lines_ahead(*place, arrival) for place in wanted.places()))
        each_line = (self.not_passed(wanted, line, 0, stop) for line, stop in stops.items())
        return (wait for wait, _ in groupby(heapq.merge(*each_line, key=_arrival)))

    def is_anyone_ahead(self, wanted: Claim) -> bool:
        for path, writes in wanted.places():
            for line in self.lines_against(path, writes):
                for _ in self.not_passed(wanted, line, 0, len(line.arrivals)):
                    return True
        return False

    def goes_before(self, earlier: Wait, wait: Wait) -> bool:
        """Return whether `earlier` must be served before `wait`."""
        lines = (line for place in wait.claim.places() for line in self.lines_against(*place))
        if earlier.arrival >= wait.rank or earlier.lines.keys().isdisjoint(lines):
            return False
        return self.goes_first(earlier, wait.claim)

    def first_behind(self, lock: Claim) -> Wait | None:
        """Return the oldest waiter that this lock is in the way of, leaving out those in the background."""
        firsts: list[Wait] = []
        for line in {line: None for place in lock.places() for line in self.lines_against(*place)}:
            start = 0 if lock.scoped else self._own_at_head(lock.owner, line)
            waits = (self.by_arrival[line.arrivals[position]] for position in range(start, len(line.arrivals)))
            firsts += islice((wait for wait in waits if self._claims.excludes(wait.claim, lock)), 1)
        return min(firsts, key=_arrival, default=None)

    def lines_ahead(self, path: str, writes: bool, arrival: float) -> list[tuple[Line, int]]:
        """Return the lines against this path in which someone came before this arrival, each with how many did."""
        found = []
        for line in self.lines_against(path, writes):
            if line.arrivals[0] < arrival:
                found.append((line, bisect_left(line.arrivals, arrival)))
        return found

    def not_passed(self, wanted: Claim, line: Line, start: int, stop: int) -> Iterator[Wait]:
        """Yield the waiters in this part of a line that `wanted` has to let go first."""
        for position in range(start if wanted.scoped else max(start, self._own_at_head(wanted.owner, line)), stop):
            wait = self.by_arrival[line.arrivals[position]]
            if not self._claims.excludes(wanted, wait.claim):
                continue
            if (holder := self._holding_up(wanted, wait)) is None:
                yield wait
            elif (exceptions := self._exceptions(wanted, holder, line, position, stop)) is not None:
                yield from (other for other in exceptions if self.goes_first(other, wanted))
                return

    def late_blocker(self, wanted: Claim, line: Line, stop: int) -> Wait | None:
        """Return a waiter of this line that goes before `wanted`: the last one, if that is cheap to find.

        If each wait is parked on the last one before it, a release wakes only the next in line.
        """
        if (first := next(self.not_passed(wanted, line, 0, stop), None)) is None:
            return None
        # The waiters that it may pass mostly come last, so bisect. `low` is always one that it may not pass.
        low, high, probe = bisect_left(line.arrivals, first.arrival), stop, stop - 1
        while low + 1 < high:
            if self.goes_first(self.by_arrival[line.arrivals[probe]], wanted):
                low = probe
            else:
                high = probe
            probe = (low + high) // 2
        return self.by_arrival[line.arrivals[low]]

    def goes_first(self, earlier: Wait, wanted: Claim) -> bool:
        """Return whether a waiter that stands in a line against `wanted` must be served before it."""
        return self._claims.excludes(wanted, earlier.claim) and self._holding_up(wanted, earlier) is None

    def _holding_up(self, wanted: Claim, wait: Wait) -> Holder | None:
        """Return a holder of `wanted` that holds up this waiter, if there is one."""
        for holder in self._claims.holders_of(wanted):
            if self.holds_up(holder, wait):
                return holder
        return None

    # Two shortcuts, each of which spares reading a long line

    def _own_at_head(self, owner: OwnerKey, line: Line) -> int:
        """Return how many waits at the head of the line are this owner's."""
        count = bisect_right(line.arrivals, line.led_until) if line.leader == owner else 0
        while count < len(line.arrivals) and self.by_arrival[line.arrivals[count]].owner == owner:
            line.leader, line.led_until = owner, line.arrivals[count]
            count += 1
        return count

    def _exceptions(self, wanted: Claim, holder: Holder, line: Line, position: int, stop: int) -> list[Wait] | None:
        """Return the waiters after `position` and before `stop` that the holder may not hold up.

        It is known to hold up the one at `position`. Return `None` if reading the whole line would be quicker.
        """
        if position + 1 == stop:
            return []
        first, last = line.arrivals[position], line.arrivals[stop - 1]
        if (cause := self._in_the_way_of_all(holder, line, first)) is None:
            return None
        exempt = {*cause.exempt_holders(), *(self._names_of(holder) if cause.arrival else ())}
        if not wanted.scoped:  # A plain call never conflicts with its owner's waits, of which there may be many.
            exempt.discard((wanted.owner,))
            if not cause.arrival:
                exempt.discard(wanted.owner)
        if sum(len(self.waits_of(name)) for name in exempt) > _TESTS_IN_A_SEARCH * (stop - position):
            return None
        early = (wait for name in exempt for wait in takewhile(lambda wait: wait.arrival <= last, self.waits_of(name)))
        return sorted({wait for wait in early if wait.arrival > first and line in wait.lines}, key=_arrival)

    def _in_the_way_of_all(self, holder: Holder, line: Line, held_up: int) -> Claim | None:
        """Return a claim that overlaps everyone in the line after the arrival `held_up`, if one is quickly found.

        It is a lock of the holder, or a waiter that the holder holds up.
        """
        for entry in islice(self._claims.search_for(holder, line.path, line.writes), _MOST_STEPS_FOR_A_SHORTCUT):
            if entry is not None and (line.is_exact or covers(entry[0], line.path)):
                return entry[1]
        for path in _from_the_root(line.path):
            if (upper := self._exact[True].get(path)) is line:
                return self.by_arrival[held_up].claim
            if upper is not None and upper.arrivals[0] <= held_up:
                head = self.by_arrival[upper.arrivals[0]]
                if self.holds_up(holder, head):
                    return head.claim
        return None

    # Who holds up whom

    def holds_up(self, holder: Holder, wait: Wait) -> bool:
        if not self._claims.has_locks(holder):
            return False
        # Either search could be long, but seldom both. They take turns, and the first to end has the answer.
        return any(map(or_, self._search_from_locks(holder, wait), self._search_from_wait(holder, wait)))

    def held_up_by(self, lock: Claim) -> Iterator[Wait | None]:
        """Yield the waiters that one lock holds up, oldest first, and `None` for each step that finds none."""
        for step in self._spread(self._names_of(lock.holder), [lock], +1):
            yield step and self.by_arrival.get(step[0].arrival)

    def _names_of(self, holder: Holder) -> frozenset[Holder]:
        """Return the holders that include this one's locks: itself, and for one block, all the blocks of its owner."""
        if isinstance(holder, int):
            return frozenset((holder, self._claims.by_token[holder].holder))
        return frozenset((holder,))

    def _search_from_locks(self, holder: Holder, wait: Wait) -> Iterator[bool]:
        names = self._names_of(holder)
        for step in self._spread(names, self._claims.locks_of(holder), +1):
            if step is not None and step[0].arrival >= wait.arrival:
                return
            is_near = step is not None and not wait.lines.keys().isdisjoint(step[3])
            yield is_near and step is not None and self._is_behind(wait, step[0], names)

    def _search_from_wait(self, holder: Holder, wait: Wait) -> Iterator[bool]:
        claims = self._claims
        for step in self._spread(self._names_of(holder), [wait.claim], -1):
            if step is None:
                yield False
                continue
            for entry in claims.search_for(holder, step[1], step[2]):
                yield entry is not None and claims.excludes(step[0], entry[1])

    def _is_behind(self, wait: Wait, claim: Claim, names: frozenset[Holder]) -> bool:
        """Return whether a claim that overlaps a wait holds it up.

        The claim is a holder's lock, or a waiter behind one.
        """
        return self._claims.excludes(wait.claim, claim) and (not claim.arrival or names.isdisjoint(wait.holders))

    def _spread(self, names: frozenset[Holder], starts: Iterable[Claim], direction: int) -> Iterator[_SearchStep]:
        """Follow conflicts from a holder's locks to later waiters (+1), or from a waiter to earlier ones (-1).

        It goes in order of arrival, so each line is read once: from the first claim that conflicts with it.
        """
        # For each line, this has the claims that have reached it. Of claims that exclude just the same waits, it keeps
        # one.
        sources: dict[Line, dict[object, Claim]] = {}
        cursors: list[tuple[int, int, int, Line]] = []  # This heap has the next waiter in each of those lines.
        seen: set[int] = set()

        def read(line: Line, rank: int, position: int) -> None:
            if 0 <= position < len(line.arrivals):
                heapq.heappush(cursors, (line.arrivals[position] * direction, rank, position, line))

        def leads_to(source: Claim, wait: Wait) -> bool:
            return self._is_behind(wait, source, names) if direction > 0 else self._claims.excludes(source, wait.claim)

        def reached() -> Iterator[Claim | None]:
            while cursors:
                _, rank, position, line = heapq.heappop(cursors)
                read(line, rank, position + direction)
                wait = self.by_arrival[line.arrivals[position]]
                if wait.arrival not in seen and any(leads_to(source, wait) for source in sources[line].values()):
                    seen.add(wait.arrival)
                    yield wait.claim
                else:
                    yield None

        for claim in chain(starts, reached()):
            if claim is None:
                yield None
                continue
            # The holder can hold up one of its own waits only directly, so the search doesn't go back from that.
            is_a_dead_end = direction < 0 and not names.isdisjoint(self.by_arrival[claim.arrival].holders)
            kind = claim.owner, claim.outer_owners, claim.scoped, claim.scoped and claim.token, not claim.arrival
            for path, writes in claim.places():
                lines = self.lines_against(path, writes)
                yield claim, path, writes, lines
                for line in () if is_a_dead_end else lines:
                    if line not in sources:
                        sources[line] = {}
                        if direction > 0:
                            read(line, len(sources), bisect_right(line.arrivals, claim.arrival))
                        else:
                            read(line, len(sources), bisect_left(line.arrivals, claim.arrival) - 1)
                    sources[line].setdefault(kind, claim)


def _from_the_root(path: str) -> list[str]:
    """Return the paths above this one, from the root down, and then the path itself."""
    return [*reversed(ancestors(path)), path]
