"""What each waiter in a snapshot is waiting for, in full."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from .._values.snapshot import Snapshot
from .._values.structs import MOST_LISTED, Lock, Waiter
from .claim import NOBODY, Claim, OwnerKey
from .denial import queue_of
from .index import ClaimIndex, in_token_order
from .queue import Wait


class Obstacles(NamedTuple):
    locks: list[Lock]  # the first few of those in its way
    lock_count: int
    # Only if no lock is in its way: the first few waiters that go before it, and the lock that holds those up.
    waiters: list[Waiter]
    has_more_waiters: bool
    head: Lock | None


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
        self._heads: dict[Wait, Claim | None] = {}

    def obstacles_of(self, waiter: Waiter) -> Obstacles:
        wait = self._waits[waiter]
        claims, counts = self._claims_on(wait.claim)
        if count := len(claims) - counts[wait.owner]:
            others = islice((claim for claim in claims if claim.owner != wait.owner), MOST_LISTED)
            return Obstacles([claim.to_lock() for claim in others], count, [], False, None)
        ahead = islice(self._queue.ahead(wait.claim, wait.rank), MOST_LISTED + 1)
        waiters, head = [self._waiters[other.arrival - 1] for other in ahead], self._head_of(wait)
        return Obstacles([], 0, waiters[:MOST_LISTED], len(waiters) > MOST_LISTED, head)

    def _claims_on(self, wanted: Claim) -> tuple[list[Claim], Counter[OwnerKey]]:
        """Anyone's, so that waiters for the same paths can share the answer."""
        if (places := (wanted.paths, wanted.reads)) not in self._by_places:
            rivals = self._claims.rivals(Claim(NOBODY, wanted.paths, wanted.reads))
            claims = in_token_order(claim for _, _, claim in rivals)
            self._by_places[places] = claims, Counter(claim.owner for claim in claims)
        return self._by_places[places]

    def _head_of(self, start: Wait) -> Lock | None:
        chain, head = [], None
        wait: Wait | None = start
        while wait is not None and (head := self._heads.get(wait) or self._claims.first_rival(wait.claim)) is None:
            chain.append(wait)
            wait = next(self._queue.ahead(wait.claim, wait.rank), None)
        self._heads.update(dict.fromkeys(chain, head))
        return None if head is None else head.to_lock()
