"""The live table. Every change of a lock goes through here, to the state file, the journal and the indexes."""

from collections.abc import Sequence
from typing import Any

from .._rules.claim import Claim
from .._rules.claim_table import ClaimTable
from .._rules.parking import Parking
from .._values.errors import LimitExceeded, StateError
from .._values.structs import Event, Limits, Lock
from .feed import Feed
from .outbox import Outbox
from .store import Restored, Section
from .tallies import Tallies

_ENDINGS = ("released", "expired", "swept", "revoked")


class Ledger:
    """It judges no conflicts: it records what has been decided.

    An event goes into the journal before its change is made, and is counted after. So when a change is cut
    short, `repair` has only the journal's last event to doubt.
    """

    def __init__(self, restored: Restored, limits: Limits, parking: Parking[Any], feed: Feed, outbox: Outbox) -> None:
        self.store = restored.store
        self.table = ClaimTable(map(Claim.from_lock, restored.locks))
        self.tallies = Tallies(limits.held_paths_per_agent)
        self.counts = dict.fromkeys(("granted", "updated", *_ENDINGS), 0)
        self._next_token = restored.next_token
        self._path_limit = limits.held_paths
        self._has_quota = limits.held_paths_per_agent is not None
        self._parking = parking
        self._feed = feed
        self._outbox = outbox
        self._paths = 0
        self._recount()

    @property
    def seq(self) -> int:
        return sum(self.counts.values())

    @property
    def lock_count(self) -> int:
        return len(self.table.by_token) - self._pins

    def new_token(self) -> int:
        self._next_token += 1
        return self._next_token - 1

    def live_lock(self, token: int) -> Claim | None:
        claim = self.table.by_token.get(token)
        return None if claim is None or claim.pinned else claim

    # `grant` and `end` are the hot path, so they skip each call that has nothing to do. See docs/architecture.md.

    def grant(self, claim: Claim, now: float) -> Lock:
        paths = self._paths + len(claim.paths) + len(claim.reads)
        if paths > self._most_paths or self._has_quota:
            self._admit(claim, paths)
        token = self._next_token
        self._next_token = token + 1
        lock = claim.stamp(token, now)
        if self.store is not None:
            self.store.commit([lock], now, self.seq + 1, self._next_token)
        if self._feed.listeners:
            self._announce("granted", claim, now)
        self.table.add(claim)
        self.counts["granted"] += 1
        self._paths = paths
        if claim.ttl or claim.key or self._has_quota:
            self.tallies.add(claim)
        if self._parking.blocker_of:
            self._parking.lock_came(claim)
        return lock

    def end(self, claim: Claim, kind: str, now: float) -> None:
        if claim.pinned:
            self.table.remove(claim)
            self._pins -= 1
        else:
            if self._feed.listeners:
                self._announce(kind, claim, now)
            self.table.remove(claim)
            self.counts[kind] += 1
            self._paths -= len(claim.paths) + len(claim.reads)
            if claim.expires_at is not None or claim.key or self._has_quota:
                self.tallies.remove(claim)
        if self._parking.blocker_of:
            self._parking.lock_left(claim)
        if self.store is not None:
            self.store.stage(_section(claim), claim.token, None)
        if self._paths < self._shrink_below:
            self._reindex()

    def share(self, wanted: Claim) -> Lock:
        """Give a request the live lock whose key it repeats."""
        claim = self.tallies.with_key_of(wanted)
        claim.receivers += 1
        wanted.token = claim.token
        return claim.to_lock()

    def pin(self, claim: Claim, now: float) -> None:
        claim.stamp(self.new_token(), now)
        self.table.add(claim)
        self._pins += 1
        self._parking.lock_came(claim)
        self._stage(claim)

    def update(self, successors: Sequence[Claim], now: float, *, refusable: bool) -> tuple[Lock, ...]:
        """Replace locks by changed ones. If `refusable`, a state file that can't be written stops it."""
        locks = tuple(claim.to_lock() for claim in successors)
        changed = [new for new, lock in zip(successors, locks, strict=True) if not self._holds(lock)]
        if refusable and changed and self.store is not None:
            self.store.commit(locks, now, self.seq + len(changed), self._next_token)
        for new in changed:
            self._swap(self.table.by_token[new.token], new, now)
            if not refusable:
                self._stage(new)
        return locks

    def end_all(self, claims: Sequence[Claim], kind: str, now: float) -> tuple[Lock, ...]:
        for claim in claims:
            self.end(claim, kind, now)
        return tuple(claim.to_lock() for claim in claims)

    def expire(self, _: None, now: float) -> tuple[Lock, ...]:
        return self.end_all([self.table.by_token[token] for token in self.tallies.due(now)], "expired", now)

    def save(self, now: float, *, even_if_idle: bool = False) -> None:
        """Write the changes that couldn't be refused. If that fails, they wait for the next write."""
        if self.store is not None and (even_if_idle or self.store.is_due()):
            try:
                self.store.commit((), now, self.seq, self._next_token)
            except StateError as error:
                self._outbox.log("A change took effect, but isn't in the state file yet. %s", str(error))

    def repair(self) -> None:
        self._reindex()
        journal = self._feed.journal
        if journal and (last := journal[-1]).seq > self.seq:
            ended = last.lock.token not in self.table.by_token
            if ended if last.kind in _ENDINGS else self._holds(last.lock):
                self.counts[last.kind] += 1
            else:
                journal.pop()
        if self.store is not None:
            self.store.stage_wipe()
            for claim in self.table.by_token.values():
                self._stage(claim)

    def close(self, now: float) -> None:
        """The locks stay in the state file for the next guard. Holds and pins end with this one."""
        if (store := self.store) is not None:
            for claim in self.table.by_token.values():
                if claim.scoped:
                    store.stage(_section(claim), claim.token, None)
            self.save(now, even_if_idle=True)
            store.close()
            self.store = None
        self.table.by_token.clear()
        self._reindex()

    def _swap(self, old: Claim, new: Claim, now: float) -> None:
        if self._feed.listeners:
            self._announce("updated", new, now)
        self.table.remove(old, successor=new)
        self.counts["updated"] += 1
        self.tallies.remove(old)
        self.tallies.add(new)
        # A longer lease needs no look: those behind it wake at the old deadline and find the new one.
        if new.owner != old.owner or new.deadline < old.deadline:
            self._parking.lock_left(old)
            self._parking.lock_came(new)

    def _holds(self, lock: Lock) -> bool:
        claim = self.table.by_token.get(lock.token)
        return claim is not None and claim.to_lock() == lock

    def _announce(self, kind: str, claim: Claim, now: float) -> None:
        self._feed.journal.append(Event(self.seq + 1, kind, now, claim.to_lock()))

    def _stage(self, claim: Claim) -> None:
        if self.store is not None:
            self.store.stage(_section(claim), claim.token, claim.to_lock())

    def _admit(self, wanted: Claim, paths: int) -> None:
        if self._path_limit is not None and paths > self._path_limit:
            raise LimitExceeded("held_paths", self._path_limit)
        self.tallies.check_quota(wanted)
        if paths > self._most_paths:
            self._note_peak(paths)

    def _note_peak(self, paths: int) -> None:
        self._most_paths = paths if self._path_limit is None else min(paths, self._path_limit)
        # A dict keeps the room of its deleted keys. A rebuild this late adds little to the releases before it.
        self._shrink_below = (paths - 512) // 16

    def _reindex(self) -> None:
        self.table.reindex()
        self._recount()

    def _recount(self) -> None:
        locks = [claim for claim in self.table.by_token.values() if not claim.pinned]
        self.tallies.rebuild(locks)
        self._pins = len(self.table.by_token) - len(locks)
        self._paths = sum(claim.size for claim in locks)
        self._note_peak(self._paths)


def _section(claim: Claim) -> Section:
    return "pins" if claim.pinned else "locks"
