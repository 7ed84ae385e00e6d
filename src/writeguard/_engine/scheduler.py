"""Which waiters to check again after a change, so that a change costs what it frees and not the whole queue.

Each wait is either *ready* to be checked, or *parked* on one thing that is still in its way: a lock, or a waiter. No
wake-up is lost, because a thing stops being in a waiter's way in only three ways, and each makes that waiter ready: the
lock ends or changes owner, the earlier waiter leaves the queue, or one of the waiter's holders gains a lock that holds
the earlier waiter up. Of the waits that may go, the oldest is served first. That is why replicas agree, however their
waits happen to be parked.

When a lock is handed over, most who waited for it go on waiting for the next. So they are parked as a *group*, and only
the oldest is checked. Whatever is in its way there is in the way of the others too, except for a few that are taken out
of the group. Ordinary waits behind a waiter need no group, since each is parked on the one just before it.
"""

import heapq
from bisect import bisect_left, insort
from itertools import islice

from .._values.paths import ancestors
from .claim import Claim, Holder, OwnerKey
from .memory import discard, discard_from
from .queue import Line, Wait, WaitQueue
from .registry import ClaimRegistry

# What a group's waits have in common: a path, whether they want just that path or something beneath it, whether they
# write, and whether they wait in the background.
_Key = tuple[str, bool, bool, bool]


class _Group:
    __slots__ = ("arrivals", "blocker", "by_holder", "key")

    def __init__(self, key: _Key) -> None:
        self.key = key
        # This is in the way of all its waits. Without one, the oldest wait is ready.
        self.blocker: Claim | Wait | None = None
        self.arrivals: list[int] = []  # These are in ascending order.
        self.by_holder: dict[Holder, dict[Wait, None]] = {}


class Scheduler:
    def __init__(self, claims: ClaimRegistry, queue: WaitQueue) -> None:
        self._claims = claims
        self._queue = queue
        self.reset()

    def reset(self) -> None:
        """Forget where everyone is parked, and check them all again."""
        # This is a heap of arrivals. Some of those waits may have been parked or served since.
        self._ready: list[int] = []
        self._parked_at: dict[Wait, Wait | _Group] = {}
        self._parked_on: dict[Wait | int, dict[Wait | _Group, None]] = {}  # An int is a lock's token.
        # A key has a second group only for waits that the first one's blocker lets pass, such as those inside it.
        self._groups: dict[_Key, list[_Group]] = {}
        # These waits are parked on a waiter, which they could pass if the holder gained a lock.
        self._behind_waiters: dict[Holder, dict[Wait, None]] = {}
        self._gained: list[Claim] = []  # Those holders have just gained these locks.
        self._by_key: dict[tuple[OwnerKey, str], dict[Wait, None]] = {}
        self._let_through: set[Wait] = set()
        # The deadlock detector reads these two: the holders that have both locks and waits, and whether who waits for
        # whom has changed.
        self.waiting_holders: dict[Holder, None] = {}
        self.has_changed = False
        for wait in self._queue.by_arrival.values():
            self.wait_came(wait)

    # What has changed

    def wait_came(self, wait: Wait) -> None:
        heapq.heappush(self._ready, wait.arrival)
        if wait.claim.key is not None:
            self._by_key.setdefault((wait.owner, wait.claim.key), {})[wait] = None
        self.has_changed = True
        for holder in wait.awaited_by:
            if self._claims.has_locks(holder):
                self.waiting_holders[holder] = None

    def wait_left(self, wait: Wait) -> None:
        if wait in self._parked_at:
            self._unpark(wait)
        if wait in self._parked_on:
            self._free(wait)
        if wait.claim.key is not None:
            discard_from(self._by_key, (wait.owner, wait.claim.key), wait)
        self._let_through.discard(wait)
        self.has_changed = True
        for holder in wait.awaited_by if self.waiting_holders else ():
            self._review(holder)

    def lock_came(self, lock: Claim) -> None:
        # The lock was handed to a waiter. Parking the others on it at once saves checking the next in line.
        if lock.arrival:
            for path in lock.paths:
                for group in self._groups.get((path, True, True, False), ()):
                    if group.blocker is None:
                        self._park_group(group, lock)
                        break
        if lock.holder in self._queue.by_holder:
            self._review(lock.holder)
            if lock.holder in self._behind_waiters:
                self._gained.append(lock)
            if lock.key is not None:
                for wait in self._by_key.get((lock.owner, lock.key), ()):
                    self._make_ready(wait)

    def lock_left(self, lock: Claim) -> None:
        if lock.holder in self._queue.by_holder:
            self._review(lock.holder)
        if lock.token in self._queue.by_holder:
            self._review(lock.token)
            for wait in self._queue.waits_of(lock.token):
                if wait.claim.named == lock.token:  # It can no longer get inside, and has to be told.
                    self._make_ready(wait)
        if lock.token in self._parked_on:
            self._free(lock.token)

    def let_through(self, wait: Wait) -> None:
        """Let this wait pass all waiters at its next check, so that only a lock can stop it."""
        self._let_through.add(wait)
        self._make_ready(wait)
        self.has_changed = True

    # Checking the waits that are ready

    def has_work(self) -> bool:
        return bool(self._ready or self._gained)

    def next_ready(self) -> Wait | None:
        """Return the oldest wait that needs a check. The caller must park it, or take it out of the queue."""
        while self._gained:
            self._reconsider_passing(self._gained.pop())
        while self._ready:
            wait = self._queue.by_arrival.get(heapq.heappop(self._ready))
            if wait is not None:
                if (spot := self._parked_at.get(wait)) is None:
                    return wait
                if type(spot) is _Group and spot.blocker is None:
                    self._unpark(wait)
                    return wait
        return None

    def park(self, wait: Wait) -> bool:
        """Park a wait on something that is in its way. Return `False` if nothing is."""
        paths, reads = wait.claim.paths, wait.claim.reads
        if keeps_its_place := wait not in self._let_through:
            if len(paths) == 1 and not reads:
                return self._park_at(wait, paths[0], True, True)
        else:
            self._let_through.remove(wait)
        # A wait for many paths goes on from where it stopped, and doesn't check the free ones again each time.
        count, first = len(paths) + len(reads), wait.resume_at
        for step in range(first, first + count):
            index = step % count
            path, writes = (paths[index], True) if index < len(paths) else (reads[index - len(paths)], False)
            if self._park_at(wait, path, writes, keeps_its_place):
                wait.resume_at = index
                return True
        return False

    def _park_at(self, wait: Wait, path: str, writes: bool, keeps_its_place: bool) -> bool:
        claim = wait.claim
        groups = self._groups.get((path, True, writes, claim.background), ())
        if len(groups) == 1 and type(lock := groups[0].blocker) is Claim and self._claims.excludes(claim, lock):
            self._join(wait, groups[0])
            return True
        lines = self._queue.lines_ahead(path, writes, wait.rank) if keeps_its_place else []
        # Try the waiters for a folder above first. Otherwise each one's lock would wake all the paths beneath it again.
        for line, stop in lines:
            if len(line.path) < len(path) and self._park_behind(wait, path, writes, line, stop):
                return True
        # Then try a lock, which no waiter can ever pass. If there are many, they mostly end oldest first or newest
        # first, so choosing from each end in turn soon finds the one that ends last.
        wait.times_parked += 1
        for held, lock in self._claims.in_the_way(claim, path, writes, reversed if wait.times_parked % 2 else iter):
            self._park_in_group(wait, self._key_for(wait, path, writes, held), lock)
            return True
        for line, stop in lines:
            if len(line.path) >= len(path) and self._park_behind(wait, path, writes, line, stop):
                return True
        return False

    def _park_behind(self, wait: Wait, path: str, writes: bool, line: Line, stop: int) -> bool:
        if (ahead := self._queue.late_blocker(wait.claim, line, stop)) is None:
            return False
        if wait.claim.background:  # Background waits form no chain, since nobody is behind them.
            self._park_in_group(wait, self._key_for(wait, path, writes, line.path), ahead)
        else:
            self._parked_at[wait] = ahead
            self._parked_on.setdefault(ahead, {})[wait] = None
            self._index_behind_a_waiter(wait)
        return True

    def _index_behind_a_waiter(self, wait: Wait) -> None:
        for holder in wait.holders:
            self._behind_waiters.setdefault(holder, {})[wait] = None

    # Groups

    def _key_for(self, wait: Wait, path: str, writes: bool, blocked_at: str) -> _Key:
        """Choose the wait's group. Those who wait beneath a locked folder are one group, whatever their own paths."""
        background, uppers = wait.claim.background, () if blocked_at == path else ancestors(path)
        if blocked_at not in uppers:
            return path, True, writes, background
        keys = ((upper, False, writes, background) for upper in uppers)
        return next(key for key in keys if key[0] == blocked_at or key in self._groups)

    def _park_in_group(self, wait: Wait, key: _Key, blocker: Claim | Wait) -> None:
        groups = self._groups.setdefault(key, [])
        # A group that has lost its blocker comes first. Otherwise its waits would move to another group one by one.
        for group in sorted(groups, key=lambda group: group.blocker is not None):
            if group.blocker is None or self._is_in_the_way(group.blocker, wait):
                break
        else:
            groups.append(group := _Group(key))
        self._join(wait, group)
        if group.blocker is None:
            self._park_group(group, blocker)

    def _is_in_the_way(self, blocker: Claim | Wait, wait: Wait) -> bool:
        if isinstance(blocker, Wait):
            return self._queue.goes_first(blocker, wait.claim)
        return self._claims.excludes(wait.claim, blocker)

    def _park_group(self, group: _Group, blocker: Claim | Wait) -> None:
        """Give a group a new blocker, and take out the waits that it isn't in the way of."""
        group.blocker = blocker
        if isinstance(blocker, Wait):
            self._parked_on.setdefault(blocker, {})[group] = None
            with_locks = group.by_holder.keys() & self.waiting_holders.keys()
            passing = (holder for holder in with_locks if self._queue.holds_up(holder, blocker))
            holders = (*blocker.claim.exempt_holders(), *passing)
        else:
            self._parked_on.setdefault(blocker.token, {})[group] = None
            holders = blocker.exempt_holders()
        for holder in holders:
            if holder in group.by_holder:
                for wait in list(group.by_holder[holder]):
                    if not self._is_in_the_way(blocker, wait):
                        self._make_ready(wait)

    def _join(self, wait: Wait, group: _Group) -> None:
        self._parked_at[wait] = group
        insort(group.arrivals, wait.arrival)
        for holder in wait.holders:
            group.by_holder.setdefault(holder, {})[wait] = None
        if wait.claim.background:
            self._index_behind_a_waiter(wait)

    def _leave(self, wait: Wait, group: _Group) -> None:
        del group.arrivals[bisect_left(group.arrivals, wait.arrival)]
        for holder in wait.holders:
            discard_from(group.by_holder, holder, wait)
        if group.arrivals:
            if group.blocker is None:
                heapq.heappush(self._ready, group.arrivals[0])
            return
        self._groups[group.key].remove(group)
        if not self._groups[group.key]:
            discard(self._groups, group.key)
        if (blocker := group.blocker) is not None:
            discard_from(self._parked_on, blocker if isinstance(blocker, Wait) else blocker.token, group)

    # Waking

    def _free(self, blocker: Wait | int) -> None:
        for parked in list(self._parked_on[blocker]):
            if isinstance(parked, Wait):
                self._make_ready(parked)
            else:
                parked.blocker = None
                discard_from(self._parked_on, blocker, parked)
                heapq.heappush(self._ready, parked.arrivals[0])

    def _reconsider_passing(self, lock: Claim) -> None:
        """Wake the holder's waits that are parked on a waiter which this new lock holds up, and may now pass."""
        holder = lock.holder
        if not (behind := self._behind_waiters.get(holder)):
            return
        # Start from whichever is fewer: the waiters that the lock holds up, or those waits.
        held_up = list(islice(self._queue.held_up_by(lock), len(behind)))
        if len(held_up) == len(behind):
            spots = (self._parked_at[wait] for wait in behind)
            blockers = {spot if isinstance(spot, Wait) else spot.blocker: None for spot in spots}
            held_up = [ahead for ahead in blockers if isinstance(ahead, Wait) and self._queue.holds_up(holder, ahead)]
        for parked in [parked for ahead in held_up if ahead is not None for parked in self._parked_on.get(ahead, ())]:
            for wait in [parked] if isinstance(parked, Wait) else list(parked.by_holder.get(holder, ())):
                if wait in behind:
                    self._make_ready(wait)

    def _make_ready(self, wait: Wait) -> None:
        if wait in self._parked_at:
            self._unpark(wait)
            heapq.heappush(self._ready, wait.arrival)

    def _unpark(self, wait: Wait) -> None:
        spot = self._parked_at[wait]
        discard(self._parked_at, wait)
        if type(spot) is _Group:
            self._leave(wait, spot)
        else:
            discard_from(self._parked_on, spot, wait)
        if type(spot) is not _Group or wait.claim.background:
            for holder in wait.holders:
                discard_from(self._behind_waiters, holder, wait)

    def _review(self, holder: Holder) -> None:
        self.has_changed = True
        if holder in self._queue.by_holder and self._claims.has_locks(holder):
            self.waiting_holders[holder] = None
        elif holder in self.waiting_holders:
            discard(self.waiting_holders, holder)
