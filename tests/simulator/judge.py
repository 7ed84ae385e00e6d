"""What has to be true after each step, and at the end. It goes by the database's rows, and what callers were told."""

import math
from collections import Counter
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass

from writeguard import Limits, StateError
from writeguard._engine.changes import Ended, Kept, Queued, Shared, Unpinned, Updated
from writeguard._engine.manager import LockManager
from writeguard.state._identity import Unreadable
from writeguard.state._shared.log import read_entry
from writeguard.state._shared.member import CLOSED, JOINED, _NoFirstTime
from writeguard.state._shared.replica import Replica, is_in_grace

from ..support import naive
from ..support.consistency import waits_by_holder
from ..support.engines import as_item
from .writes import Writes


@dataclass(eq=False)
class Belief:
    """A caller was told that it holds this, and hasn't let go of it."""

    item: naive.Item
    started: float  # when its call was made
    process: object
    block: object
    is_new: bool  # It didn't get it by its key.


def apart(history):
    """So that looking at it doesn't read what it has left unread."""
    other = copy(history)
    other.records = copy(history.records)
    return other


def everything_in(state):
    """With its indexes, but not how its waits are parked."""
    claims, queue = state.claims, state.queue
    return {
        "claims": {
            token: (c.to_lock(), c.pinned, c.member, c.receivers, c.outer_owners)
            for token, c in claims.by_token.items()
        },
        "waits": [Queued.of(w.arrival, w.queued_at, w.claim) for w in queue.by_arrival.values()],
        "connections": dict(state.connections),
        "members": dict(state.members),
        "unconfirmed": {(m, n): end.lock for m, ends in state.unconfirmed.items() for n, end in ends.items()},
        "counters": (state.seq, state.last_arrival, state.held_paths, state.lock_count),
        "leases": (list(state._leases), state.next_deadline),
        "keys": {key: set(keyed) for key, keyed in state.by_key.items()},
        "agents": dict(state.paths_by_agent),
        "holders": {holder: set(held) for holder, held in claims.by_holder.items()},
        "open": {owner for owners in state._open_by_agent.values() for owner in owners},
        "closed": {owner for owners in state._closed_by_agent.values() for owner in owners},
        "paths": [
            {(path, claim.token) for path, claim in tree.overlapping("/")} if tree.root.labels else set()
            for tree in (claims._written, claims._pinned, claims._read)
        ],
        "lines": [{path: [*line.arrivals] for path, line in lines.items()} for lines in queue._exact + queue._beneath],
        "waiters": waits_by_holder(queue, claims),
        "history": state.history and apart(state.history).saved(),
    }


class Judge:
    def __init__(self, world):
        self._world = world
        self._beliefs = {}
        self._loaded = {}  # by position and checksum, all that is in a replica that was loaded there
        self._checked = {}  # by process, where its replica was when it was last compared
        self._endings = {}  # by token: how it ended
        self._gone_back_at = -math.inf
        self._void = set()  # the tokens that were there before the table went back, or after
        # Until when a call could end a lock, by its token or its agent. One under way can at any time.
        self._releases, self._sweeps = {}, {}
        self._renewed, self._shared, self._late, self._key_users = set(), set(), set(), {}
        self._versions = {}  # for each question under way, its token and each state of that lock since it was asked
        self._counts = Counter()  # by path, how often a block has added one there
        self.writes = Writes(world)
        self._load()
        # A table of format 1 has these from the start. Nobody here ends them, and none of their leases ends so soon.
        self._released = {token: c.to_lock() for token, c in self.truth.claims.by_token.items() if not c.scoped}

    # What the database does

    def check_commit(self):
        row = self._world.server.contents.log[-1]
        entry = read_entry(row, None)
        for change in entry.changes:
            if type(change) is Ended:
                self._endings[change.lock.token] = change.kind
                self._require(change.kind != "expired" or change.at >= change.lock.expires_at, "a lease ended early")
            elif type(change) is Unpinned:
                self._endings[change.token] = "revoked" if change.revoked else "released"
            elif type(change) is Updated:
                self._renewed.update(lock.token for lock in change.locks if not is_in_grace(lock))
                self._world.seen["a member's lock in its grace"] += any(map(is_in_grace, change.locks))
            elif type(change) is Kept:
                self._renewed.update(change.tokens)
            elif type(change) is Shared:
                self._shared.add(change.token)
        before, manager = self.truth, self._load()
        for token, versions in self._versions.values():
            # A question that is decided in a turn sees that turn's earlier changes, and not its later ones.
            updates = (change.locks for change in entry.changes if type(change) is Updated)
            renewals = [lock for locks in updates for lock in locks if lock.token == token]
            versions += [*renewals, self._lock_now(token)]
            self._world.seen["a question beside a renewal"] += bool(renewals)
        for token, lock in self._released.items():
            claim = self.truth.claims.by_token.get(token)
            is_whole = token in self._endings or token in self._renewed or (claim and claim.to_lock() == lock)
            self._require(is_whole, f"a lock didn't come through the migration: {lock}")
        self.writes.note_commit(entry.changes, before, self.truth)
        state, limit = manager.state, self._world.limits.held_paths
        self._require(manager.next_in_line() is None, "a waiter could have been served")
        self._require(limit is None or state.held_paths <= limit, "more is held than the limit allows")
        overdue = [claim for claim in state.claims.by_token.values() if claim.deadline <= entry.time.now]
        self._require(not overdue, f"a lock has outlived its lease: {overdue}")
        for token, count in Counter(belief.item.token for belief in self._beliefs).items():
            if (claim := state.claims.by_token.get(token)) is not None and token not in self._void:
                self._require(claim.receivers >= count, f"more callers hold a lock than it counts: {claim}")
        for belief in list(self._beliefs):
            if belief in self._world.server.fences and belief.item.token in before.claims.by_token:
                self._void.discard(belief.item.token)  # it has outlived any going back, and its fence keeps it
            self._check_belief(belief)
        self._check_graces(entry.member)

    def _check_graces(self, writer):
        """A lock is in its grace only while its member is gone. One that comes back claims it in its first turn."""
        state = self.truth
        pid = state.members[writer].pid if writer in state.members else None
        for belief in self._beliefs:
            claim, process = state.claims.by_token.get(token := belief.item.token), belief.process
            if claim is not None and is_in_grace(claim.to_lock()):
                self._require(claim.member not in state.members, f"a live member's lock is in its grace: {claim}")
                is_its_own = belief.is_new and token not in self._renewed and token not in self._void
                is_back = process.number == pid and not process.may_lose_undos
                self._require(not (is_its_own and is_back), f"a member hasn't claimed its lock again: {claim}")

    def check_checkpoint(self):
        """Whichever position it is at, a newcomer has to get the same from it as from the log."""
        if self._world.is_readable:
            before = everything_in(self.truth)
            self._load()
            self._require(everything_in(self.truth) == before, "a checkpoint differs from the log that it replaces")
            self._world.seen["checkpoint"] += 1

    def note_going_back(self):
        before = self.truth
        self._load()
        self._gone_back_at = self._world.now
        self.writes.note_going_back([process for process in self._world.processes if self._can_tell(process)])
        self._void |= self.truth.claims.by_token.keys() | before.claims.by_token.keys()

    def _can_tell(self, process):
        """Return whether it has the means to notice that the table has just gone back."""
        if self._world.storage_tells and self._replica.storage:
            return True
        if (member := process.member) is None or member.status is not JOINED or member.replica.is_stale:
            return False
        return member.replica.last_checksums.get(member.me.id) != self._replica.last_checksums.get(member.me.id)

    def _load(self):
        world = self._world
        manager = LockManager(Limits(held_paths_per_agent=world.limits.held_paths_per_agent), math.inf)
        replica = self._replica = Replica(manager.state, "the simulated table", None)
        try:
            replica.reload(world.server.contents.saved(0))
        except StateError as error:
            world.fail(f"the table can't be loaded: {error}")
        self._loaded[replica.position, replica.checksum] = everything_in(manager.state)
        self.truth = manager.state
        return manager

    # What members and callers have

    def check_member(self, process):
        member = process.member
        if member._failure is not None and not isinstance(member._failure, StateError | _NoFirstTime):
            raise member._failure
        if isinstance(member._failure, Unreadable | _NoFirstTime):  # it gives up on its calls
            process.may_lose_undos = True
        replica = member.replica
        place = replica.position, replica.checksum, replica.state.seq, replica.state.last_arrival
        if not (replica.is_stale or member.status is CLOSED) and self._checked.get(process) != place:
            self._checked[process] = place
            theirs, loaded = everything_in(replica.state), self._loaded[replica.position, replica.checksum]
            if theirs != loaded:
                differences = {part: (theirs[part], loaded[part]) for part in loaded if theirs[part] != loaded[part]}
                self._world.fail(f"a replica differs from one loaded at its position: {differences}")

    def start(self):
        return self._world.now

    def believe(self, lock, started, process, *, is_new=False, block=None, outer=()):
        """`outer` is what its caller believes of the blocks that this one is meant to be inside."""
        self._require(not is_new or lock.acquired_at >= started, "a lease began before its call")
        item = naive.Item((lock.agent, lock.connection), lock.paths + lock.links, lock.reads, token=lock.token)
        if block is not None:
            item.kind = "hold"
            item.within = {token for around in outer for token in (around.item.token, *around.item.within)}
            item.outer_owners = {owner for around in outer for owner in naive.owners_of(around.item)}
            self._world.seen["inside another"] += bool(lock.within)
        self._require({*lock.within} <= {*item.within}, f"a block was let inside one that it has no part in: {lock}")
        belief = Belief(item, started, process, block, is_new)
        self._beliefs[belief] = None
        self._check_belief(belief)
        for other in self._beliefs:
            if naive.clashes(item, other.item) and self._still_counts(belief) and self._still_counts(other):
                self._world.fail(f"two callers hold conflicting paths: {item} and {other.item}")
        return belief

    @contextmanager
    def adding_one(self, belief):
        """A block that starts no other reads a count at each of its paths, and later writes that plus one."""

        def read():
            return {
                path: count for path, count in self._counts.items() if any(naive.overlap(path, own) for own in paths)
            }

        paths = belief.item.paths
        seen = read()
        yield
        if belief in self._beliefs and self._still_counts(belief) and self._gone_back_at < belief.started:
            self._require(read() == seen, f"an increment is lost: {belief.item}")
            self._counts.update(paths)
            self._world.seen["increment"] += 1

    def forget(self, belief):
        self._beliefs.pop(belief, None)

    def check_fenced(self, belief):
        if self._world.server.has_heartbeats:
            self._check_belief(belief)

    def check_renewal(self, lock, started):
        self._require(lock.ttl is None or lock.expires_at >= started + lock.ttl, "a lease began before its call")

    @contextmanager
    def asking_for(self, token):
        """Yield a list for the answer of `get`, which has to be what the table had at some time during the call."""
        started, answers, versions = self._world.now, [], [self._lock_now(token)]
        self._versions[key := object()] = token, versions
        try:
            yield answers
        finally:
            del self._versions[key]
        [answer] = answers
        is_over = answer is not None and answer.expires_at is not None and answer.expires_at <= started
        is_right = (answer in versions and not is_over) or self._gone_back_at >= started
        self._require(is_right, f"an answer is out of date: {answer}")

    def _lock_now(self, token):
        return None if (claim := self.truth.live_lock(token)) is None else claim.to_lock()

    def check_event(self, event):
        self._world.seen["wanted"] += event.kind == "wanted"
        is_known = event.lock.token in self.truth.claims.by_token or event.lock.token in self._endings
        self._require(is_known or event.lock.token in self._void, "an event told of what never landed")

    def has_locks(self, connection):
        return self.truth.claims.is_an_owner((connection.agent, connection.id))

    def _still_counts(self, belief):
        """Of a belief that has been checked. An adoption takes a lock from the connection that had it."""
        claim = self.truth.claims.by_token.get(belief.item.token)
        is_its_own = claim is not None and claim.to_lock().connection == belief.item.owner[1]
        return is_its_own and not belief.process.is_killed and not (belief.block and belief.block.lost)

    def _check_belief(self, belief):
        """Whoever believes that it holds a lock does, unless something that it has to reckon with has ended that."""
        token, (agent, connection) = belief.item.token, belief.item.owner
        if token in self.truth.claims.by_token or belief.process.is_killed:
            return
        ending = self._endings.get(token)
        if belief.started <= self._gone_back_at and token in self._void:
            return
        if belief.block is not None:
            is_excused = (belief.block.lost and belief not in self._world.server.fences) or ending == "revoked"
        elif ending in ("released", "swept"):
            is_excused = (ending == "swept" and (connection is not None or token in self._renewed)) or any(
                until >= belief.started for until in self._releases.get(token, []) + self._sweeps.get(agent, [])
            )
        else:
            is_excused = ending is not None
        self._require(is_excused, f"a caller holds what the table doesn't have: {belief.item}, {ending}")
        self.forget(belief)

    @contextmanager
    def releasing(self, token):
        """Once its caller has gone on, a release has to leave alone a lock that a later call is given."""
        (untils := self._releases.setdefault(token, [])).append(math.inf)
        try:
            yield
        except BaseException:
            self._late.add(token)
            raise
        finally:
            untils[untils.index(math.inf)] = self._world.now

    @contextmanager
    def ending(self, agent):
        """A sweep whose caller has left may still be made until its timeout, and land after a stall."""
        (untils := self._sweeps.setdefault(agent, [])).append(math.inf)
        yield
        untils[untils.index(math.inf)] = self._world.now

    def note_key(self, key, process):
        self._key_users.setdefault(key, []).append(process)

    # The end

    def check_no_deadlock_is_left(self):
        locks, waits = self.truth.claims.by_token.values(), self.truth.queue.by_arrival.values()
        if all(not wait.claim.note or self._asker_of(wait.claim).is_killed for wait in waits):
            return  # Nobody takes a turn, so they stay until the next call.
        stuck = naive.stuck([*map(as_item, locks)], [as_item(wait.claim) for wait in waits])
        self._require(not stuck, f"nobody was told of a deadlock: {stuck}")

    def check_waiting(self, task):
        notes = {wait.claim.note for wait in self.truth.queue.by_arrival.values()}
        self._require(task.waits_with in notes, f"a caller waits for an answer that will never come: {task.waits_with}")

    def check_abandoned(self, task):
        """Its loop has closed, and it hasn't been collected yet."""
        holds = [c for c in self.truth.claims.by_token.values() if c.scoped and c.note == task.waits_with]
        self._require(not holds, f"a closed loop keeps what it was granted: {holds}")

    def check_nothing_is_stranded(self):
        state = self.truth
        stranded = [claim for claim in state.claims.by_token.values() if not self._may_outlast_its_call(claim)]
        stranded += [wait.claim for wait in state.queue.by_arrival.values()]
        stranded += [*state.connections, *state.unconfirmed]
        self._require(not stranded, f"stranded: {stranded}")

    def _may_outlast_its_call(self, claim):
        """Only a plain name's lock with no lease can, and the manual says when."""
        if claim.token in self._released:
            return True
        if claim.scoped or claim.expires_at is not None or type(claim.owner) is not str:
            return False
        if claim.member and (claim.member not in self.truth.members or claim.token in self._void - self._renewed):
            return False  # It belongs to a member that is gone, or that had let go of it before the table went back.
        askers = [self._asker_of(claim), *self._key_users.get(claim.key, ())]
        token = claim.token
        is_left_alone = token in self._renewed or (token in self._shared and token in self._late)
        return is_left_alone or token in self._void or any(p.may_lose_undos for p in askers)

    def _asker_of(self, claim):
        return self._world.processes[int(claim.note.split()[0])]

    def _require(self, condition, failure):
        if not condition:
            self._world.fail(failure)
