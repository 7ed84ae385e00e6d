"""What each waiter in a snapshot is waiting for, in full."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from .._values.snapshot import Snapshot
from .._values.structs import MOST_LISTED, Lock, Waiter
from .claim import NOBODY, Claim, OwnerKey, owner_of
from .denial import queue_of
from .index import ClaimIndex, in_token_order
from .queue import Wait

_MOST_FOLLOWED = 1000  # of the waiters ahead of one, and of the owners in its way


class Obstacles(NamedTuple):
    locks: list[Lock]  # the first few of those in its way
    lock_count: int
    waiters: list[Waiter]  # the first few that go before it
    has_more_waiters: bool
    heads: list[Lock]  # further locks at the heads of its chains, whose owners wait for nothing


class ObstacleFinder:
    def __init__(self, snapshot: Snapshot) -> None:
        self._waiters = snapshot.waiters
        # A table may have a million locks, of which the waiters want few.
        places = {place for waiter in snapshot.waiters for place in waiter.paths + waiter.links + waiter.reads}
        wanted = ClaimIndex([Claim(NOBODY, tuple(places))])
        claims: Iterable[Claim] = map(Claim.from_lock, snapshot.locks + snapshot.pins if places else ())
        self._claims = ClaimIndex(claim for claim in claims if wanted.first_rival(claim) is not None)
        self._queue = queue_of(snapshot, self._claims)
        self._waits = dict(zip(snapshot.waiters, self._queue.by_arrival.values(), strict=True))
        self._by_places: dict[object, tuple[list[Claim], Counter[OwnerKey]]] = {}
        self._by_owner: dict[object, dict[OwnerKey, Claim]] = {}

    def knows(self, waiter: Waiter) -> bool:
        return waiter in self._waits

    def wanted_by_owner_of(self, lock: Lock) -> list[str]:
        waits = self._queue.by_owner.get(owner_of(lock.agent, lock.connection), {}).values()
        return [path for wait in islice(waits, MOST_LISTED) for path in wait.claim.paths + wait.claim.reads]

    def obstacles_of(self, waiter: Waiter) -> Obstacles:
        wait = self._waits[waiter]
        claims, counts = self._claims_on(wait.claim)
        locks = [claim.to_lock() for claim in islice((c for c in claims if c.owner != wait.owner), MOST_LISTED)]
        ahead = [
            self._waiters[w.arrival - 1] for w in islice(self._queue.ahead(wait.claim, wait.rank), MOST_LISTED + 1)
        ]
        direct = self._first_of_each_owner(wait.claim)
        heads = (claim.to_lock() for claim in self._heads_of(wait) if direct.get(claim.owner) is not claim)
        count = len(claims) - counts[wait.owner]
        return Obstacles(locks, count, ahead[:MOST_LISTED], len(ahead) > MOST_LISTED, [*islice(heads, MOST_LISTED)])

    def _claims_on(self, wanted: Claim) -> tuple[list[Claim], Counter[OwnerKey]]:
        """Anyone's, so that waiters for the same paths can share the answer."""
        if (places := (wanted.paths, wanted.reads)) not in self._by_places:
            rivals = self._claims.rivals(Claim(NOBODY, wanted.paths, wanted.reads))
            claims = in_token_order(claim for _, _, claim in rivals)
            self._by_places[places] = claims, Counter(claim.owner for claim in claims)
        return self._by_places[places]

    def _first_of_each_owner(self, wanted: Claim) -> dict[OwnerKey, Claim]:
        if (places := (wanted.paths, wanted.reads)) not in self._by_owner:
            claims, counts = self._claims_on(wanted)
            first = {claim.owner: claim for claim in reversed(claims)}
            self._by_owner[places] = {owner: first[owner] for owner in islice(counts, _MOST_FOLLOWED)}
        return self._by_owner[places]

    def _heads_of(self, start: Wait) -> Iterator[Claim]:
        """Breadth first. Waits for the same paths have the same things in their way, so a long line is read once."""
        todo, seen, heads = deque([start]), {start}, set()
        unseen_owners: dict[object, dict[OwnerKey, Claim]] = {}
        read_until: dict[object, float] = {}
        while todo:
            wait = todo.popleft()
            places = wait.claim.paths, wait.claim.reads
            further: list[Wait] = []
            if places not in unseen_owners:
                unseen_owners[places] = dict(self._first_of_each_owner(wait.claim))
            for owner in [owner for owner in unseen_owners[places] if owner != wait.owner]:
                claim = unseen_owners[places].pop(owner)
                further += self._queue.by_owner.get(owner, {}).values()
                if owner not in self._queue.by_owner and claim.token not in heads:
                    heads.add(claim.token)
                    yield claim
            if wait.rank > read_until.get(places, 0):
                read_until[places] = wait.rank
                further += islice(self._queue.ahead(wait.claim, wait.rank), _MOST_FOLLOWED)
            todo += (other for other in further if other not in seen)
            seen.update(further)
