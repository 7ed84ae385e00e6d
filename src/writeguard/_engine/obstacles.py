"""What each waiter in a snapshot is waiting for, in full."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from .._values.snapshot import Snapshot
from .._values.structs import MOST_LISTED, Lock, Waiter
from .claim import NOBODY, Claim, Holder
from .denial import queue_of
from .index import ClaimIndex, in_token_order
from .nesting import index_of
from .queue import Wait

# At most this many of the waiters ahead, and of the holders in the way, are followed for one waiter.
_MOST_FOLLOWED = 1000


class Obstacles(NamedTuple):
    locks: list[Lock]  # These are the first few locks in its way.
    lock_count: int
    waiters: list[Waiter]  # These are the first few waiters that go before it.
    has_more_waiters: bool
    heads: list[Lock]  # These locks hold it up through others, and their owners wait for nothing.


class ObstacleFinder:
    def __init__(self, snapshot: Snapshot) -> None:
        self._waiters = snapshot.waiters
        # A table may have a million locks, of which the waiters want few.
        places = {place for waiter in snapshot.waiters for place in waiter.paths + waiter.links + waiter.reads}
        wanted = ClaimIndex([Claim(NOBODY, tuple(places))])
        claims: Iterable[Claim] = map(Claim.from_lock, snapshot.locks + snapshot.pins if places else ())
        self._claims = index_of(claim for claim in claims if claim.scoped or wanted.first_rival(claim) is not None)
        self._queue = queue_of(snapshot, self._claims)
        self._waits = dict(zip(snapshot.waiters, self._queue.by_arrival.values(), strict=True))
        self._by_places: dict[object, tuple[list[Claim], dict[Holder, list[Claim]]]] = {}

    def knows(self, waiter: Waiter) -> bool:
        return waiter in self._waits

    def wanted_in_turn(self, lock: Lock) -> list[str]:
        """Return the paths that this lock's holder is itself waiting for, from its first few waits."""
        waits = islice(self._awaited_by(self._claims.by_token[lock.token]), MOST_LISTED)
        return [path for wait in waits for path in wait.claim.paths + wait.claim.reads]

    def obstacles_of(self, waiter: Waiter) -> Obstacles:
        wait, excludes = self._waits[waiter], self._claims.excludes
        claims, by_holder = self._claims_on(wait.claim)
        locks = [claim.to_lock() for claim in islice((c for c in claims if excludes(wait.claim, c)), MOST_LISTED)]
        # There may be very many locks, so subtract the few that let it pass. An owner's plain locks all do, or none
        # does.
        blocks = self._claims.locks_of((wait.owner,)) if not wait.claim.scoped else ()
        others = (block for blocks in self._claims.inside_others.values() for block in blocks.values())
        passed = {*wait.holders, *(block.token for block in (*blocks, *others))} & by_holder.keys()
        count = len(claims) - sum(len(by_holder[h]) for h in passed if not excludes(wait.claim, by_holder[h][0]))
        ahead = [
            self._waiters[w.arrival - 1] for w in islice(self._queue.ahead(wait.claim, wait.rank), MOST_LISTED + 1)
        ]
        direct = {same[0].token for same in islice(by_holder.values(), _MOST_FOLLOWED) if excludes(wait.claim, same[0])}
        heads = (claim.to_lock() for claim in self._heads_of(wait) if claim.token not in direct)
        return Obstacles(locks, count, ahead[:MOST_LISTED], len(ahead) > MOST_LISTED, [*islice(heads, MOST_LISTED)])

    def _claims_on(self, wanted: Claim) -> tuple[list[Claim], dict[Holder, list[Claim]]]:
        """Return all claims on these paths, also by holder. Waiters for the same paths share this answer."""
        if (places := (wanted.paths, wanted.reads)) not in self._by_places:
            rivals = self._claims.rivals(Claim(NOBODY, wanted.paths, wanted.reads))
            claims, by_holder = in_token_order(claim for _, _, claim in rivals), dict[Holder, list[Claim]]()
            for claim in claims:
                by_holder.setdefault(claim.token if claim.scoped else claim.owner, []).append(claim)
            self._by_places[places] = claims, by_holder
        return self._by_places[places]

    def _awaited_by(self, lock: Claim) -> Iterator[Wait]:
        for holder in (lock.token, lock.holder):
            yield from self._queue.waits_of(holder)

    def _heads_of(self, start: Wait) -> Iterator[Claim]:
        """Yield the locks at the ends of this wait's chains, nearest first.

        Waits for the same paths have the same things in their way, so a long line of them is read only once.
        """
        todo, seen, heads = deque([start]), {start}, set()
        unseen: dict[object, list[Claim]] = {}
        read_until: dict[object, float] = {}
        while todo:
            wait = todo.popleft()
            places = wait.claim.paths, wait.claim.reads
            if places not in unseen:
                unseen[places] = [same[0] for same in islice(self._claims_on(wait.claim)[1].values(), _MOST_FOLLOWED)]
            locks, unseen[places], further = unseen[places], [], list[Wait]()
            for lock in locks:
                if not self._claims.excludes(wait.claim, lock):
                    unseen[places].append(lock)
                elif awaited := list(self._awaited_by(lock)):
                    further += awaited
                elif lock.token not in heads:
                    heads.add(lock.token)
                    yield lock
            if wait.rank > read_until.get(places, 0):
                read_until[places] = wait.rank
                further += islice(self._queue.ahead(wait.claim, wait.rank), _MOST_FOLLOWED)
            todo += (other for other in further if other not in seen)
            seen.update(further)
