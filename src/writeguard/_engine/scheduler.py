"""Which waiters to look at again after a change, so that a change costs what it frees and not the whole queue.

Each wait is either *ready* to be looked at, or *parked* on one thing that is still in its way.

No wake-up is lost, because a thing stops being in a waiter's way in only three ways, and each makes that waiter ready:
the lock ends or changes owner, the earlier waiter leaves the queue, or the waiter's owner gains a lock that holds the
earlier waiter up. Of the waits that may go, the oldest is served first. That is why replicas agree, however their waits
happen to be parked.
"""

import heapq
from bisect import bisect_left, insort
from itertools import islice

from .claim import Claim, OwnerKey
from .index import ClaimIndex
from .memory import discard, discard_from
from .queue import Line, Wait, WaitQueue


class _Group:
    """The waits that one lock keeps from one path. When it ends, they move on to the next lock together."""

    __slots__ = ("arrivals", "by_owner", "lock", "place")

    def __init__(self, place: tuple[str, bool]) -> None:
        self.place = place
        self.lock: Claim | None = None  # of none of their owners. Without one, the oldest of them is ready
        self.arrivals: list[int] = []  # ascending
        self.by_owner: dict[OwnerKey, dict[Wait, None]] = {}


class Scheduler:
    def __init__(self, claims: ClaimIndex, queue: WaitQueue) -> None:
        self._claims = claims
        self._queue = queue
        self.reset()

    def reset(self) -> None:
        """Forget where everyone is parked, and look at them all again."""
        self._ready: list[int] = []  # a heap of arrivals, some of which may have been parked or served since
        self._blocker_of: dict[Wait, Wait | int | _Group] = {}  # an int is a lock's token
        self._parked_on: dict[Wait | int, dict[Wait | _Group, None]] = {}
        self._groups: dict[tuple[str, bool], _Group] = {}
        self._behind_waiters: dict[OwnerKey, dict[Wait, Wait]] = {}  # the waits that might come to pass their blocker
        self._gained: list[Claim] = []  # new locks of those owners
        self._by_key: dict[tuple[OwnerKey, str], dict[Wait, None]] = {}
        self._let_through: set[Wait] = set()
        # For the deadlock detector: the owners that hold and wait, and whether who waits for whom has changed.
        self.waiting_holders: dict[OwnerKey, None] = {}
        self.has_changed = False
        for wait in self._queue.by_arrival.values():
            self.wait_came(wait)

    # What has changed

    def wait_came(self, wait: Wait) -> None:
        heapq.heappush(self._ready, wait.arrival)
        if wait.claim.key is not None:
            self._by_key.setdefault((wait.owner, wait.claim.key), {})[wait] = None
        self._review(wait.owner)

    def wait_left(self, wait: Wait) -> None:
        if wait in self._blocker_of:
            self._unpark(wait)
        if wait in self._parked_on:
            self._free(wait)
        if wait.claim.key is not None:
            discard_from(self._by_key, (wait.owner, wait.claim.key), wait)
        self._let_through.discard(wait)
        self._review(wait.owner)

    def lock_came(self, lock: Claim) -> None:
        if lock.owner in self._queue.by_owner:
            self._review(lock.owner)
            for path in lock.paths:  # after a hand-over, this spares the next in line a look
                if (group := self._groups.get((path, True))) is not None and group.lock is None:
                    self._park_group(group, lock)
            if lock.owner in self._behind_waiters:
                self._gained.append(lock)
            if lock.key is not None:
                for wait in self._by_key.get((lock.owner, lock.key), ()):
                    self._make_ready(wait)

    def lock_left(self, lock: Claim) -> None:
        if lock.owner in self._queue.by_owner:
            self._review(lock.owner)
        if lock.token in self._parked_on:
            self._free(lock.token)

    def let_through(self, wait: Wait) -> None:
        """At its next look, only a lock can stop this wait."""
        self._let_through.add(wait)
        self._make_ready(wait)
        self.has_changed = True

    # Looking

    def has_work(self) -> bool:
        return bool(self._ready or self._gained)

    def next_ready(self) -> Wait | None:
        """The oldest wait that needs a look. The caller has it parked, or takes it out of the queue."""
        while self._gained:
            self._reconsider_passing(self._gained.pop())
        while self._ready:
            wait = self._queue.by_arrival.get(heapq.heappop(self._ready))
            if wait is not None:
                if (blocker := self._blocker_of.get(wait)) is None:
                    return wait
                if isinstance(blocker, _Group) and blocker.lock is None:
                    self._unpark(wait)
                    return wait
        return None

    def park(self, wait: Wait) -> bool:
        """Park a wait on something that is in its way. False if nothing is."""
        paths, reads = wait.claim.paths, wait.claim.reads
        if keeps_its_place := wait not in self._let_through:
            if len(paths) == 1 and not reads:
                return self._park_at(wait, (paths[0], True), True)
        else:
            self._let_through.remove(wait)
        # A wait for many paths goes on from where it stopped, and doesn't check the free ones again each time.
        count, first = len(paths) + len(reads), wait.resume_at
        for step in range(first, first + count):
            index = step % count
            place = (paths[index], True) if index < len(paths) else (reads[index - len(paths)], False)
            if self._park_at(wait, place, keeps_its_place):
                wait.resume_at = index
                return True
        return False

    def _park_at(self, wait: Wait, place: tuple[str, bool], keeps_its_place: bool) -> bool:
        group = self._groups.get(place)
        if group is not None and group.lock is not None and group.lock.owner != wait.owner:
            self._join(wait, group)
            return True
        path, writes = place
        lines = self._queue.lines_ahead(wait.owner, path, writes, wait.rank) if keeps_its_place else []
        # Waiters for a folder above come first: each one's lock would wake all the paths beneath it again.
        for line, stop in lines:
            if len(line.path) < len(path) and self._park_behind(wait, line, stop):
                return True
        # Then a lock, which no owner can come to pass. If there are many, they mostly end oldest or newest first, so
        # choosing from each end in turn soon finds the last.
        wait.looks += 1
        for _, lock in self._claims.in_the_way(wait.owner, path, writes, reversed if wait.looks % 2 else iter):
            self._park_on_lock(wait, place, lock)
            return True
        return bool(lines) and any(self._park_behind(wait, *part) for part in lines if len(part[0].path) >= len(path))

    def _park_behind(self, wait: Wait, line: Line, stop: int) -> bool:
        if (ahead := self._queue.late_blocker(wait.owner, line, stop)) is None:
            return False
        self._blocker_of[wait] = ahead
        self._parked_on.setdefault(ahead, {})[wait] = None
        self._behind_waiters.setdefault(wait.owner, {})[wait] = ahead
        return True

    def _park_on_lock(self, wait: Wait, place: tuple[str, bool], lock: Claim) -> None:
        if (group := self._groups.get(place)) is None:
            group = self._groups[place] = _Group(place)
        if group.lock is not None:  # the group waits for this very owner, as when two readers both want to write
            self._blocker_of[wait] = lock.token
            self._parked_on.setdefault(lock.token, {})[wait] = None
            return
        self._join(wait, group)
        self._park_group(group, lock)

    def _park_group(self, group: _Group, lock: Claim) -> None:
        group.lock = lock
        self._parked_on.setdefault(lock.token, {})[group] = None
        if lock.owner in group.by_owner:
            for own in list(group.by_owner[lock.owner]):
                self._make_ready(own)

    def _join(self, wait: Wait, group: _Group) -> None:
        self._blocker_of[wait] = group
        insort(group.arrivals, wait.arrival)
        group.by_owner.setdefault(wait.owner, {})[wait] = None

    # Waking

    def _free(self, blocker: Wait | int) -> None:
        for parked in list(self._parked_on[blocker]):
            if isinstance(parked, Wait):
                self._make_ready(parked)
            else:
                parked.lock = None
                discard_from(self._parked_on, blocker, parked)
                heapq.heappush(self._ready, parked.arrivals[0])

    def _reconsider_passing(self, lock: Claim) -> None:
        """A new lock may hold up the very waiters that its owner's waits are parked behind."""
        if not (behind := self._behind_waiters.get(lock.owner)):
            return
        # Start from whichever is fewer: the waiters that the lock holds up, or those waits.
        held_up = list(islice(self._queue.held_up_by(lock), len(behind)))
        if len(held_up) < len(behind):
            parked = (wait for ahead in held_up if ahead is not None for wait in self._parked_on.get(ahead, ()))
            passing = [wait for wait in parked if isinstance(wait, Wait) and wait.owner == lock.owner]
        else:
            passed = {ahead for ahead in dict.fromkeys(behind.values()) if self._queue.holds_up(lock.owner, ahead)}
            passing = [wait for wait, ahead in behind.items() if ahead in passed]
        for wait in passing:
            self._make_ready(wait)

    def _make_ready(self, wait: Wait) -> None:
        if wait in self._blocker_of:
            self._unpark(wait)
            heapq.heappush(self._ready, wait.arrival)

    def _unpark(self, wait: Wait) -> None:
        blocker = self._blocker_of[wait]
        discard(self._blocker_of, wait)
        if not isinstance(blocker, _Group):
            discard_from(self._parked_on, blocker, wait)
            if isinstance(blocker, Wait):
                discard_from(self._behind_waiters, wait.owner, wait)
            return
        del blocker.arrivals[bisect_left(blocker.arrivals, wait.arrival)]
        discard_from(blocker.by_owner, wait.owner, wait)
        if not blocker.arrivals:
            discard(self._groups, blocker.place)
            if blocker.lock is not None:
                discard_from(self._parked_on, blocker.lock.token, blocker)
        elif blocker.lock is None:
            heapq.heappush(self._ready, blocker.arrivals[0])

    def _review(self, owner: OwnerKey) -> None:
        self.has_changed = True
        if owner in self._claims.by_owner and owner in self._queue.by_owner:
            self.waiting_holders[owner] = None
        elif owner in self.waiting_holders:
            discard(self.waiting_holders, owner)
