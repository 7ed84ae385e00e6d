"""All that a guard knows: its locks, pins, waits, connections and history. It records decisions, and makes none."""

import math
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from msgspec.structs import replace
from sortedcontainers import SortedList

from .._values.errors import WriteGuardError
from .._values.structs import Ending, Lock
from .._values.text import is_child
from .changes import (
    Change,
    Closed,
    Confirmed,
    Connected,
    Dequeued,
    Dropped,
    Ended,
    Granted,
    Joined,
    Kept,
    Left,
    Pinned,
    Queued,
    Shared,
    Unpinned,
    Updated,
    Wanted,
)
from .claim import Claim, ConnectionKey, OwnerKey, split_owner
from .history import History
from .memory import discard_from, is_oversized
from .queue import Wait, WaitQueue
from .registry import ClaimRegistry
from .scheduler import Scheduler


class OpenConnection(NamedTuple):
    grace: float
    member: int
    is_dropped: bool = False


class LockState:
    """The live table. Each kind of change has one method, which a replica calls too, through `replication.apply`.

    Python can raise KeyboardInterrupt at any function call. So each method first records its change and alters the
    primary data, in a few statements with no call among them. Only then does it update the indexes, which `repair` can
    rebuild.
    """

    def __init__(self, locks: Iterable[Lock] = (), next_token: int = 1, *, counts_agents: bool = False) -> None:
        self.claims = ClaimRegistry(map(Claim.from_lock, locks))
        self.queue = WaitQueue(self.claims)
        self.connections: dict[OwnerKey, OpenConnection] = {}
        self.members: dict[int, Joined] = {}
        # These are the outcomes of waits that their members haven't collected yet, by member and arrival.
        self.unconfirmed: dict[int, dict[int, Dequeued]] = {}
        self.history: History | None = None
        self.next_token = next_token
        self.last_arrival = 0
        self.seq = 0
        # The driver hasn't taken these changes yet. Unless `is_recording`, only those that a waiter must hear of are
        # added.
        self.changes: list[Change] = []
        self.is_recording = False
        self.tells_of_waits = False  # Someone listens for `wanted` events, which may take a while to find.
        self.scheduler = Scheduler(self.claims, self.queue)
        self._counts_agents = counts_agents
        self.held_paths = self._peak = 0
        self.index_connections()
        self._index_locks()

    @property
    def lock_count(self) -> int:
        return len(self.claims.by_token) - self._pin_count

    def live_lock(self, token: int) -> Claim | None:
        claim = self.claims.by_token.get(token)
        return None if claim is None or claim.pinned else claim

    def due(self, now: float) -> list[Claim]:
        """Return the locks whose leases have ended, earliest first."""
        return [self.claims.by_token[token] for _, token in self._leases.irange(maximum=(now, sys.maxsize))]

    def owners_of(self, agent: str, children: bool) -> list[OwnerKey]:
        """Return the agent's plain name and its connections. With `children`, this reads every owner in the table."""
        owners: list[OwnerKey] = [agent, *self._open_by_agent.get(agent, ()), *self.closed_holders_of(agent)]
        if children:
            everyone = {
                *self.connections,
                *self.claims.owners(),
                *(wait.owner for wait in self.queue.by_arrival.values()),
            }
            # They are sorted, so that all replicas get the same order.
            owners += sorted((owner for owner in everyone if is_child(split_owner(owner)[0], agent)), key=str)
        return owners

    def closed_holders_of(self, agent: str) -> list[ConnectionKey]:
        """Return the agent's closed connections that still hold something."""
        return list(self._closed_by_agent.get(agent, ()))

    def is_closed(self, owner: OwnerKey) -> bool:
        """Return whether the owner is a connection that has been closed. A plain name never is."""
        return type(owner) is not str and owner not in self.connections

    # The changes. `grant` and `end` are the hot path, so they skip each call that has nothing to do.

    def grant(self, now: float, claim: Claim) -> Lock:
        token = claim.token = self.next_token
        self.next_token = token + 1
        claim.acquired_at = now
        if claim.ttl is not None and claim.expires_at is None:
            claim.expires_at = now + claim.ttl
        if claim.within and not claim.scoped:
            claim.within = claim.outer_owners = ()
        if self.is_recording:
            member = claim.member if claim.scoped or claim.ends_with_member else 0
            self.changes += (Granted(self.seq + 1, claim.to_lock(), member, claim.outer_owners),)
        self.claims.by_token[token] = claim
        self.seq += 1

        self.claims.index(claim)
        self.held_paths += len(claim.paths) + len(claim.reads)
        if self.held_paths > self._peak:
            self._update_peak()
        if claim.expires_at is not None or claim.key is not None or self._counts_agents:
            self._index_lock(claim)
        if self.queue.by_arrival:
            self.scheduler.lock_came(claim)
        return claim.to_lock()

    def end(self, now: float, claim: Claim, kind: Ending, by: str | None = None, is_unused: bool = False) -> None:
        if (history := self.history) is not None:
            records = (history.new_record(now, claim, kind),) if claim.paths and not is_unused else ()
        if self.is_recording:
            self.changes += (Ended(self.seq + 1, now, kind, claim.to_lock(), claim.member, is_unused, by),)
        del self.claims.by_token[claim.token]
        self.seq += 1
        if kind == "revoked":
            claim.revoked = True
        if history is not None:
            history.records += records
            history.settle(records)

        self.claims.unindex(claim)
        self.held_paths -= len(claim.paths) + len(claim.reads)
        if claim.expires_at is not None or claim.key is not None or self._counts_agents:
            self._unindex_lock(claim)
        if self.queue.by_arrival:
            self.scheduler.lock_left(claim)
        if type(claim.owner) is not str:
            self._forget_if_idle(claim.owner)
        if self.held_paths < self._shrink_below:
            self.claims.reindex()
            self._index_locks()

    def update(self, now: float, successors: Sequence[Claim]) -> None:
        """Replace these locks in one step. If only some changed owner, two owners could be left on one place."""
        by_token = {claim.token: claim for claim in successors}
        replaced = [self.claims.by_token[token] for token in by_token]
        seq = self.seq + len(replaced)
        if (history := self.history) is not None:
            records = history.new_records(now, _former_writers(replaced, successors), "updated")
        if self.is_recording:
            locks, before = (tuple(map(Claim.to_lock, claims)) for claims in (successors, replaced))
            members = tuple(claim.member for claim in successors)
            self.changes += (Updated(seq, now, locks, before, members if any(members) else ()),)
        self.claims.by_token |= by_token
        self.seq = seq
        if history is not None:
            history.records += records
            history.settle(records)

        for old, new in zip(replaced, successors, strict=True):
            self._unindex_lock(old)
            self._index_lock(new)
            self.claims.unindex(old)
            self.claims.index(new)
            if new.owner != old.owner:
                self.scheduler.lock_left(old)
                self.scheduler.lock_came(new)
                self._forget_if_idle(old.owner)

    def keep(self, tokens: tuple[int, ...]) -> None:
        self.changes += (Kept(tokens),)

    def tell_wanted(self, now: float, locks: tuple[Lock, ...], by: str) -> None:
        self.changes += (Wanted(self.seq, self.last_arrival, now, locks, by),)

    def share(self, claim: Claim, receivers: int) -> None:
        if self.is_recording:
            self.changes += (Shared(claim.token, receivers),)
        claim.receivers = receivers

    def pin(self, now: float, claim: Claim) -> None:
        token = claim.token = self.next_token
        self.next_token = token + 1
        claim.acquired_at = now
        if self.is_recording:
            self.changes += (Pinned(claim.to_lock(), claim.member, claim.outer_owners),)
        self.claims.by_token[token] = claim

        self.claims.index(claim)
        self._pin_count += 1
        if self.queue.by_arrival:
            self.scheduler.lock_came(claim)

    def unpin(self, now: float, claim: Claim, revoked: bool) -> None:
        if (history := self.history) is not None:
            records = (history.new_record(now, claim, "written"),) if claim.paths else ()
        if self.is_recording:
            self.changes += (Unpinned(claim.token, revoked, claim.member),)
        del self.claims.by_token[claim.token]
        claim.revoked = revoked
        if history is not None:
            history.records += records
            history.settle(records)

        self.claims.unindex(claim)
        self._pin_count -= 1
        if self.queue.by_arrival:
            self.scheduler.lock_left(claim)
        if type(claim.owner) is not str:
            self._forget_if_idle(claim.owner)

    def enqueue(self, now: float, claim: Claim) -> None:
        self.last_arrival += 1
        wait = Wait(claim, self.last_arrival, now)
        if self.is_recording:
            self.changes += (Queued.of(wait.arrival, now, claim),)
        self.queue.by_arrival[wait.arrival] = wait

        self.queue.index(wait)
        self.scheduler.wait_came(wait)

    def dequeue(self, wait: Wait, outcome: Lock | WriteGuardError | None) -> None:
        claim, (lock, error) = wait.claim, (outcome, None) if isinstance(outcome, Lock) else (None, outcome)
        change = Dequeued(wait.arrival, lock, error, claim.member)
        self.changes += (change,)
        del self.queue.by_arrival[wait.arrival]
        claim.arrival, claim.token = 0, 0 if lock is None else lock.token

        if claim.member:
            if outcome is not None:
                self.unconfirmed.setdefault(claim.member, {})[wait.arrival] = change
            claim.member = claim.member if claim.scoped or claim.ends_with_member else 0
        self.queue.unindex(wait)
        self.scheduler.wait_left(wait)

    def confirm(self, arrival: int, member: int) -> None:
        self.changes += (Confirmed(arrival, member),)
        discard_from(self.unconfirmed, member, arrival)

    def connect(self, agent: str, grace: float, member: int) -> ConnectionKey:
        owner = agent, self.next_token
        self.next_token += 1
        connection = OpenConnection(grace, member)
        if self.is_recording:
            self.changes += (Connected(owner, None if grace == math.inf else grace, member),)
        self.connections[owner] = connection

        self._open_by_agent.setdefault(agent, {})[owner] = None
        return owner

    def drop(self, owner: ConnectionKey) -> None:
        connection = self.connections[owner]._replace(is_dropped=True)
        if self.is_recording:
            self.changes += (Dropped(owner),)
        self.connections[owner] = connection

        self._forget_if_idle(owner)

    def close(self, owner: ConnectionKey) -> None:
        if self.is_recording:
            self.changes += (Closed(owner),)
        del self.connections[owner]

        self._unindex_connection(owner)
        if self.claims.is_an_owner(owner):
            self._closed_by_agent.setdefault(owner[0], {})[owner] = None

    def join(self, member: Joined) -> None:
        self.changes += (member,)
        self.members[member.member] = member

        if member.limits is not None and member.limits.held_paths_per_agent is not None and not self._counts_agents:
            self._counts_agents = True
            self._index_locks()

    def leave(self, member: int) -> None:
        self.changes += (Left(member),)
        del self.members[member]

    def successors(self, locks: Iterable[Lock], members: Iterable[int] = ()) -> list[Claim]:
        claims = map(Claim.from_lock, locks, chain(members, repeat(0)))
        return [replace(claim, receivers=self.claims.by_token[claim.token].receivers) for claim in claims]

    # When something has gone wrong

    def undo(self, position: int, error: WriteGuardError) -> None:
        """Take back the grant, steal or update at this position in `changes`. A wait that it served gets `error`."""
        undone = self.changes[position:]
        change, rest = undone[0], [replace(c, lock=None, error=error) for c in undone if isinstance(c, Dequeued)]
        if claims := [self.claims.by_token[c.lock.token] for c in undone if isinstance(c, Granted)]:
            restored = {c.lock.token: Claim.from_lock(c.lock) for c in undone if isinstance(c, Ended)}
            token, seq = claims[0].token, self.seq - 1 - len(restored)
            recorded = [claim for claim in restored.values() if claim.paths]
            self.changes[position:] = rest
            del self.claims.by_token[token]
        else:
            assert isinstance(change, Updated)
            restored = {claim.token: claim for claim in self.successors(change.before)}
            claims, seq = [self.claims.by_token[token] for token in restored], self.seq - len(restored)
            recorded = _former_writers(restored.values(), claims)
            self.changes[position:] = rest
        self.claims.by_token |= restored
        self.seq = seq
        if self.history is not None and recorded:
            self.history.take_back(len(recorded))

        for claim in claims:
            self.claims.unindex(claim)
            self._unindex_lock(claim)
            self.held_paths -= claim.size
            self.scheduler.lock_left(claim)
        for claim in restored.values():
            self.claims.index(claim)
            self._index_lock(claim)
            self.held_paths += claim.size
            self.scheduler.lock_came(claim)
            if self.is_closed(owner := claim.owner) and not isinstance(owner, str):
                self._closed_by_agent.setdefault(owner[0], {})[owner] = None

    def repair(self) -> None:
        """Rebuild the indexes, after an interrupt has cut a change short."""
        self.claims.reindex()
        self.queue.reindex()
        self.scheduler.reset()
        if self.history is not None:
            self.history.repair()
        self._index_locks()
        self.index_connections()
        for owner in list(self.connections):
            self._forget_if_idle(owner)

    def clear(self) -> None:
        self.claims.by_token, self.queue.by_arrival, self.connections = {}, {}, {}
        self.members, self.unconfirmed, self.history = {}, {}, None
        self.repair()

    # The indexes: locks by deadline, by key and by agent, and connections by agent

    def _index_locks(self) -> None:
        self._leases: SortedList[tuple[float, int]] = SortedList()  # Each item is a deadline and a token.
        self.next_deadline = math.inf
        # A key can have several locks, since adoption can bring in a second.
        self.by_key: dict[tuple[OwnerKey, str], dict[int, Claim]] = {}
        self.paths_by_agent: dict[str, int] = {}
        locks = [claim for claim in self.claims.by_token.values() if not claim.pinned]
        for claim in locks:
            self._index_lock(claim)
        self._pin_count = len(self.claims.by_token) - len(locks)
        self.held_paths = sum(claim.size for claim in locks)
        self._update_peak()

    def _update_peak(self) -> None:
        self._peak = self.held_paths
        # A dict keeps the memory of its deleted keys, so the indexes are rebuilt once most locks have gone. That late,
        # it adds little to the cost of the releases.
        self._shrink_below = (self._peak - 512) // 16

    def _index_lock(self, claim: Claim) -> None:
        if (deadline := claim.expires_at) is not None:
            self._leases.add((deadline, claim.token))
            if deadline < self.next_deadline:
                self.next_deadline = deadline
        if claim.key is not None:
            self.by_key.setdefault((claim.owner, claim.key), {})[claim.token] = claim
        if self._counts_agents:
            self.paths_by_agent[claim.agent] = self.paths_by_agent.get(claim.agent, 0) + claim.size

    def _unindex_lock(self, claim: Claim) -> None:
        if (deadline := claim.expires_at) is not None:
            self._leases.remove((deadline, claim.token))
            if deadline == self.next_deadline:
                self.next_deadline = self._leases[0][0] if self._leases else math.inf
        if claim.key is not None:
            del self.by_key[claim.owner, claim.key][claim.token]
            if not self.by_key[claim.owner, claim.key]:
                del self.by_key[claim.owner, claim.key]
        if self._counts_agents and (left := self.paths_by_agent.pop(claim.agent) - claim.size):
            self.paths_by_agent[claim.agent] = left

    def index_connections(self) -> None:
        self._open_by_agent: dict[str, dict[ConnectionKey, None]] = {}
        self._closed_by_agent: dict[str, dict[ConnectionKey, None]] = {}
        for owner in (*self.connections, *self.claims.owners()):
            if not isinstance(owner, str):
                by_agent = self._open_by_agent if owner in self.connections else self._closed_by_agent
                by_agent.setdefault(owner[0], {})[owner] = None

    def _unindex_connection(self, owner: ConnectionKey) -> None:
        discard_from(self._open_by_agent, owner[0], owner)
        if is_oversized(self.connections):
            self.connections = dict(self.connections)

    def _forget_if_idle(self, owner: OwnerKey) -> None:
        """Forget a connection that is closed or dropped, once it holds nothing."""
        if isinstance(owner, str) or self.claims.is_an_owner(owner):
            return
        if owner in self.connections and self.connections[owner].is_dropped:
            del self.connections[owner]
            self._unindex_connection(owner)
        elif owner in self._closed_by_agent.get(owner[0], ()):
            discard_from(self._closed_by_agent, owner[0], owner)


def _former_writers(replaced: Iterable[Claim], successors: Iterable[Claim]) -> list[Claim]:
    return [old for old, new in zip(replaced, successors, strict=True) if old.paths and old.owner != new.owner]
