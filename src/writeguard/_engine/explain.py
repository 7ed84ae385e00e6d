"""Explaining who is in whose way, in the live table or in a snapshot of it."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from .._values.arguments import check_lock, respelled
from .._values.snapshot import Snapshot
from .._values.structs import MOST_LISTED, Denied, Lock, Waiter
from .._values.styles import PathStyle, Places
from .claim import NOBODY, Claim, Holder, split_owner
from .index import in_token_order
from .nesting import place_plain_call, with_outer_owners
from .queue import Wait, WaitQueue
from .registry import ClaimRegistry, denied_by


def deny(claims: ClaimRegistry, wanted: Claim, now: float | None, ahead: Iterable[Wait] = ()) -> Denied:
    """Explain why `wanted` can't be granted. If nothing is in its way, the denial lists nothing."""
    waiters = (as_waiter(claims, wait.claim, wait.queued_at) for wait in ahead)
    return denied_by(claims.conflicts(wanted, now), waiters, wanted, now)


def as_waiter(claims: ClaimRegistry, wanted: Claim, queued_at: float) -> Waiter:
    tokens: set[int] = set()
    for _, _, claim in claims.rivals(wanted):
        tokens.add(claim.token)
        if len(tokens) == MOST_LISTED:
            break
    agent, connection = split_owner(wanted.owner)
    blocked_by = tuple(sorted(tokens))
    return Waiter(
        agent,
        connection,
        wanted.targets,
        wanted.reads,
        wanted.note,
        queued_at,
        blocked_by,
        wanted.links,
        wanted.background,
        wanted.scoped,
        wanted.within,
    )


# At most this many of the waiters ahead, and of the holders in the way, are followed for one waiter.
_MOST_FOLLOWED = 1000


class Obstacles(NamedTuple):
    locks: list[Lock]  # These are the first few locks in its way.
    lock_count: int
    waiters: list[Waiter]  # These are the first few waiters that go before it.
    has_more_waiters: bool
    heads: list[Lock]  # These locks hold it up through others, and their owners wait for nothing.


class Explainer:
    """Rebuilds a snapshot's table and queue, and asks them what the guard would be asked.

    It can explain the snapshot's waiters, and one further request on the paths in `asked`.
    """

    def __init__(self, snapshot: Snapshot, asked: Iterable[str] = ()) -> None:
        self._waiters, self._now = snapshot.waiters, snapshot.now
        # A table may have a million locks, of which few are on these paths.
        paths = {*asked, *(path for waiter in snapshot.waiters for path in waiter.paths + waiter.links + waiter.reads)}
        wanted = ClaimRegistry([Claim(NOBODY, tuple(paths))])
        claims: Iterable[Claim] = map(Claim.from_lock, snapshot.locks + snapshot.pins if paths else ())
        near = (claim for claim in claims if claim.scoped or wanted.first_rival(claim) is not None)
        self._claims = ClaimRegistry.of_locks(claim for claim in near if not claim.has_ended(snapshot.now))
        waits = [
            Wait(with_outer_owners(self._claims, Claim.from_waiter(waiter)), arrival, waiter.since)
            for arrival, waiter in enumerate(snapshot.waiters, 1)
        ]
        self._queue = WaitQueue(self._claims, waits)
        self._waits = dict(zip(snapshot.waiters, waits, strict=True))
        self._by_places: dict[object, tuple[list[Claim], dict[Holder, list[Claim]]]] = {}

    def denial(self, wanted: Claim) -> Denied | None:
        """Answer a request as the guard would. If its owner is waiting for this already, it has that place in line."""
        place_plain_call(self._claims, wanted)
        same = (
            wait.rank
            for wait in self._queue.owned_by(wanted.owner)
            if {*wanted.paths} <= {*wait.claim.paths} and {*wanted.reads} <= {*wait.claim.reads}
        )
        denied = deny(self._claims, wanted, self._now, self._queue.ahead(wanted, min(same, default=math.inf)))
        return denied if denied.conflicts or denied.waiters else None

    def waiters(self) -> tuple[Waiter, ...]:
        """Return the waiters, each with the locks that are in its way in this snapshot."""
        return tuple(as_waiter(self._claims, wait.claim, wait.queued_at) for wait in self._queue.by_arrival.values())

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


def why_not(
    snapshot: Snapshot, style: PathStyle, agent: str | None, asked: Places, within: tuple[int, ...] = ()
) -> Denied | None:
    """Return why a plain request would be denied, by a snapshot that may come from a file.

    Without an agent, it is anyone's.
    """

    def checked(lock: Lock) -> Lock:
        check_lock(lock := respelled(lock, style), style)  # A misspelled path would look like a free one.
        return lock

    def checked_waiter(waiter: Waiter) -> Waiter:
        lock = checked(Claim.from_waiter(waiter).to_lock())
        return replace(waiter, paths=lock.paths, reads=lock.reads, links=lock.links)

    locks, pins = tuple(map(checked, snapshot.locks)), tuple(map(checked, snapshot.pins))
    snapshot = replace(snapshot, locks=locks, pins=pins, waiters=tuple(map(checked_waiter, snapshot.waiters)))
    wanted = Claim.on(NOBODY if agent is None else agent, asked)
    wanted.within = within
    return Explainer(snapshot, wanted.paths + wanted.reads).denial(wanted)
