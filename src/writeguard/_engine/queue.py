"""Queue order: first come, first served among conflicting requests, and who may pass whom.

An owner *holds up* a waiter if one of its locks is in the waiter's way, or if it holds up an earlier waiter that is.
A request *passes* its owner's other requests, and the waiters that its owner holds up.

A background wait stands in no line, so nobody is behind it. And it ranks as a newcomer does, after all the others.

To find out who is held up, it searches forwards from the owner's locks and backwards from the waiter in turns, and
stops when either search ends. Asking that of each waiter in a long line would be slow, so there are three shortcuts. In
each example alice asks to write `/a`, and its line is given oldest first.

- alice, alice, bob: `_own_at_head` starts reading at bob, since an owner passes its own waits.
- bob, carol, dave, while she reads `/a/x`: `_leads_all_later_waiters` reads only bob. Her lock is in his way, and he
  wants all of `/a`, so she holds up everyone after him.
- bob, carol, bob, likewise: that doesn't apply, since bob doesn't block his own later wait. But he asks for `/a` alone,
  so whatever holds him up holds up each later writer of it, and `_holds_up_the_rest` stops at him.
"""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter, or_

from .._values.paths import ancestors, overlap
from .claim import Claim, OwnerKey
from .index import ClaimIndex
from .memory import discard, discard_from, is_oversized


class Line:
    """The waits that want to write, or to read, exactly this path, or else something beneath it."""

    __slots__ = ("arrivals", "is_exact", "leader", "led_until", "path", "uppers", "writes")

    def __init__(self, path: str, writes: bool, is_exact: bool) -> None:
        self.path = path
        self.writes = writes
        self.is_exact = is_exact
        self.uppers = _from_the_root(path) if is_exact else []
        self.arrivals: list[int] = []  # ascending, and never empty
        # Every wait up to this arrival is this owner's. That stays true, since newcomers join at the back.
        self.leader: OwnerKey = ""
        self.led_until = 0


class Wait:
    """A queued request. `arrival` counts up from 1."""

    __slots__ = ("arrival", "claim", "lines", "looks", "owner", "rank", "resume_at", "since")

    def __init__(self, claim: Claim, arrival: int, since: float) -> None:
        self.claim = claim
        self.owner = claim.owner
        self.arrival = claim.arrival = arrival
        self.rank = math.inf if claim.background else arrival  # those who arrived before this may go first
        self.since = since
        self.lines: dict[Line, None] = {}  # every line that it stands in
        # For the scheduler: how often it has been parked, and on which of its paths last.
        self.looks = self.resume_at = 0


# One path of a claim, whether it writes there, and the lines that conflict with that. `None` is a step that found none.
_Step = tuple[Claim, str, bool, list[Line]] | None

_arrival = attrgetter("arrival")


class WaitQueue:
    """`by_arrival` is the truth, and the rest are indexes of it, which `reindex` can make again."""

    def __init__(self, claims: ClaimIndex, waits: Iterable[Wait] = ()) -> None:
        self._claims = claims
        self.by_arrival = {wait.arrival: wait for wait in waits}
        self.reindex()

    def reindex(self) -> None:
        self.by_arrival = dict(self.by_arrival)
        self.by_owner: dict[OwnerKey, dict[int, Wait]] = {}
        self.in_background: dict[int, Wait] = {}
        # The lines by path: first the readers', then the writers'.
        self._exact: tuple[dict[str, Line], ...] = ({}, {})
        self._beneath: tuple[dict[str, Line], ...] = ({}, {})
        for wait in self.by_arrival.values():
            self.index(wait)

    def index(self, wait: Wait) -> None:
        """For a wait that arrived after all the others."""
        self.by_owner.setdefault(wait.owner, {})[wait.arrival] = wait
        lines = wait.lines = {}
        if wait.claim.background:
            self.in_background[wait.arrival] = wait
            return
        for path, writes in wait.claim.places():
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
        discard_from(self.by_owner, wait.owner, wait.arrival)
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
        return sorted((wait for owner in owners for wait in self.by_owner.get(owner, {}).values()), key=_arrival)

    def overlapping(self, path: str) -> list[Wait]:
        arrivals = {arrival for line in self.lines_against(path, True) for arrival in line.arrivals}
        for wait in self.in_background.values():
            if any(overlap(path, wanted) for wanted in wait.claim.paths + wait.claim.reads):
                arrivals.add(wait.arrival)
        return [self.by_arrival[arrival] for arrival in sorted(arrivals)]

    def lines_against(self, path: str, writes: bool) -> list[Line]:
        """The lines that conflict with writing, or reading, this path. The writers' come first, from the root down."""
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
        """The waiters that must be served before a request with this arrival, oldest first."""
        owner = wanted.owner
        stops = dict(chain.from_iterable(self.lines_ahead(owner, *place, arrival) for place in wanted.places()))
        each_line = (self.not_passed(owner, line, 0, stop) for line, stop in stops.items())
        return (wait for wait, _ in groupby(heapq.merge(*each_line, key=_arrival)))

    def is_anyone_ahead(self, wanted: Claim) -> bool:
        for path, writes in wanted.places():
            for line, stop in self.lines_ahead(wanted.owner, path, writes, math.inf):
                for _ in self.not_passed(wanted.owner, line, 0, stop):
                    return True
        return False

    def goes_before(self, earlier: Wait, wait: Wait) -> bool:
        """Whether `earlier` is one of those `ahead` of `wait`."""
        lines = (line for place in wait.claim.places() for line in self.lines_against(*place))
        if earlier.arrival > wait.rank or earlier.owner == wait.owner or earlier.lines.keys().isdisjoint(lines):
            return False
        return not self.holds_up(wait.owner, earlier)

    def lines_ahead(self, owner: OwnerKey, path: str, writes: bool, arrival: float) -> list[tuple[Line, int]]:
        """The lines that may have someone who goes first at this path, and how far each has to be read."""
        lines = self.lines_against(path, writes)
        for line in lines:
            if line.arrivals[0] < arrival:
                break
        else:
            return []
        if owner in self._claims.by_owner:
            if not self._claims.uncovered(owner, (path,)):
                return []  # the owner's write lock is in the way of them all
            for line in lines:
                if line.arrivals[0] < arrival and self._leads_all_later_waiters(owner, line):
                    arrival = line.arrivals[0]
        return [(line, bisect_left(line.arrivals, arrival)) for line in lines if line.arrivals[0] < arrival]

    def not_passed(self, owner: OwnerKey, line: Line, start: int, stop: int) -> Iterator[Wait]:
        """The waiters in this part of a line that the owner has to let go first."""
        held_up: Wait | None = None
        for position in range(max(start, self._own_at_head(owner, line)), stop):
            wait = self.by_arrival[line.arrivals[position]]
            if wait.owner == owner:
                continue
            if not self.holds_up(owner, wait):
                yield wait
            elif self._holds_up_the_rest(owner, line, wait, held_up):
                return
            else:
                held_up = wait

    def late_blocker(self, owner: OwnerKey, line: Line, stop: int) -> Wait | None:
        """One of `not_passed`, and the last if that is cheap to find. A line then waits as a chain."""
        if (first := next(self.not_passed(owner, line, 0, stop), None)) is None:
            return None
        # Those who are passed mostly come last, so bisect. `low` is always one who isn't.
        low, high, probe = bisect_left(line.arrivals, first.arrival), stop, stop - 1
        while low + 1 < high:
            wait = self.by_arrival[line.arrivals[probe]]
            if wait.owner == owner or self.holds_up(owner, wait):
                high = probe
            else:
                low = probe
            probe = (low + high) // 2
        return self.by_arrival[line.arrivals[low]]

    # Three shortcuts, each of which spares reading a long line

    def _own_at_head(self, owner: OwnerKey, line: Line) -> int:
        """How many of the owner's waits lead the line."""
        count = bisect_right(line.arrivals, line.led_until) if line.leader == owner else 0
        while count < len(line.arrivals) and self.by_arrival[line.arrivals[count]].owner == owner:
            line.leader, line.led_until = owner, line.arrivals[count]
            count += 1
        return count

    def _leads_all_later_waiters(self, owner: OwnerKey, line: Line) -> bool:
        """Whether the owner holds up this line's first writer, and so everyone who came for that subtree later."""
        first = self.by_arrival[line.arrivals[0]]
        if not (line.writes and line.is_exact) or first.owner == owner:
            return False
        # A later wait of the same owner wouldn't conflict with it.
        return next(reversed(self.by_owner[first.owner])) == first.arrival and self.holds_up(owner, first)

    def _holds_up_the_rest(self, owner: OwnerKey, line: Line, wait: Wait, previous: Wait | None) -> bool:
        """Whether an owner that holds up `wait`, and `previous` before it, holds up all who follow in the line."""
        if not line.is_exact:
            return False
        if line.writes:
            # Each conflicts with `wait` or `previous`, or is held up just as `wait` is.
            return wait.claim.size == 1 or (previous is not None and previous.owner != wait.owner)
        return previous is None and any(self._claims.rivals_of_owner(owner, Claim(wait.owner, (), (line.path,))))

    # Who holds up whom

    def holds_up(self, owner: OwnerKey, wait: Wait) -> bool:
        if owner not in self._claims.by_owner:
            return False
        # Either search could be long, but seldom both. They take turns, and the first to end has the answer.
        return any(map(or_, self._search_from_locks(owner, wait), self._search_from_wait(owner, wait)))

    def held_up_by(self, lock: Claim) -> Iterator[Wait | None]:
        """The waiters that one lock holds up, oldest first, with a `None` for each step that finds none."""
        for step in self._spread(lock.owner, [lock], +1):
            yield step and self.by_arrival.get(step[0].arrival)

    def _search_from_locks(self, owner: OwnerKey, wait: Wait) -> Iterator[bool]:
        for step in self._spread(owner, self._claims.by_owner[owner].values(), +1):
            if step is not None and step[0].arrival >= wait.arrival:
                return
            yield step is not None and step[0].owner != wait.owner and not wait.lines.keys().isdisjoint(step[3])

    def _search_from_wait(self, owner: OwnerKey, wait: Wait) -> Iterator[bool]:
        for step in self._spread(owner, [wait.claim], -1):
            yield from map(bool, [None] if step is None else self._claims.search_for(owner, step[1], step[2]))

    def _spread(self, owner: OwnerKey, starts: Iterable[Claim], direction: int) -> Iterator[_Step]:
        """Follow conflicts from `starts` to later waiters (+1) or earlier ones (-1), leaving out the owner's own.

        It goes in order of arrival, so each line is read once: from the first claim that conflicts with it.
        """
        spared: dict[Line, OwnerKey | None] = {}  # by line: the one owner of all such claims so far, if there is one
        cursors: list[tuple[int, int, int, Line]] = []  # a heap, of the next waiter in each of those lines
        seen: set[int] = set()

        def read(line: Line, rank: int, position: int) -> None:
            if 0 <= position < len(line.arrivals):
                heapq.heappush(cursors, (line.arrivals[position] * direction, rank, position, line))

        def reached() -> Iterator[Claim | None]:
            while cursors:
                _, rank, position, line = heapq.heappop(cursors)
                read(line, rank, position + direction)
                wait = self.by_arrival[line.arrivals[position]]
                if wait.arrival in seen or wait.owner in (owner, spared[line]):
                    yield None
                else:
                    seen.add(wait.arrival)
                    yield wait.claim

        for claim in chain(starts, reached()):
            if claim is None:
                yield None
                continue
            for path, writes in claim.places():
                lines = self.lines_against(path, writes)
                yield claim, path, writes, lines
                for line in lines:
                    if line not in spared:
                        spared[line] = claim.owner
                        if direction > 0:
                            read(line, len(spared), bisect_right(line.arrivals, claim.arrival))
                        else:
                            read(line, len(spared), bisect_left(line.arrivals, claim.arrival) - 1)
                    elif spared[line] != claim.owner:
                        spared[line] = None


def _from_the_root(path: str) -> list[str]:
    """The paths above this one, and then itself."""
    return [*reversed(ancestors(path)), path]
