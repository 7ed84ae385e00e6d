"""The guard against a naive list of locks, with connections, waiters, blocks and events."""

import math
from collections import Counter
from contextvars import Context
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from writeguard import (
    Disconnected,
    Lagged,
    Lock,
    LockConflict,
    LockLost,
    LockTimeout,
    NotLocked,
    NotOwner,
    Stale,
    WriteGuard,
    WriteGuardError,
)
from writeguard.testing import ManualClock

from . import naive
from .callers import SteppedLoop
from .common import replayed

PATHS = st.sampled_from(["/b/c", "/b", "/bar", "/b/c/d", "/b/cd", "/bar/b/c", "/e", "/e/f", "/"])
WANTS = st.tuples(st.lists(PATHS, min_size=1, max_size=2, unique=True), st.sampled_from([2, 2, 1, 0]))
TTLS = st.sampled_from([None, 2, 5])
KEYS = st.sampled_from([None, None, "k"])
PICK = st.integers(0, 11)
# Which of three callers makes a call, and which block it names by `within=`, if any.
PLACES = st.tuples(st.integers(0, 2), st.none() | PICK)
HISTORY = 5
AGENTS = ("alice", "bob", "bob/carol")
seen = Counter()


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock, self.loop = ManualClock(), SteppedLoop()
        self.guard = self.new_guard()
        self.start, self.events, self.unread = self.guard.snapshot(), [], []
        self.guard.subscribe(self.events.append)
        self.guard.subscribe(self.unread.append)
        self.handles = {(agent, None): agent for agent in AGENTS}
        self.graces, self.closed = {}, set()
        self.locks, self.queue, self.tokens = [], [], [0]
        self.tasks, self.outcomes, self.blocks = {}, {}, []
        self.waiting_blocks = {}
        self.callers = [Context() for _ in range(3)]
        self.entered_by = {}  # by block, its caller
        self.terms = {}  # by waiter: the token that it named, its stamp, and the writes since then
        self.pending_seconds = 0
        self.writes, self.stamps = [], [(self.guard.stamp(), 0)]  # each stamp with the number of writes before it
        self.connect("alice", 3)
        self.connect("alice", 0)

    def new_guard(self):
        return WriteGuard(clock=self.clock, deadlock_after=None, history=HISTORY)

    def start_acquiring(self, *args, **options):
        return self.loop.start(self.guard.acquire_async(*args, **options))

    def start_holding(self, *args, **options):
        block = self.guard.hold(*args, **options)
        return block, self.loop.start(block.__aenter__())

    def let_finish(self, tasks):
        self.loop.turn()

    def teardown(self):
        self.loop.close()

    # The model's own moves. Each takes the event that the guard should have made for it.

    def take_event(self, kind, item):
        event = self.unread.pop(0)
        if kind == "granted":
            assert event.lock.token > self.tokens[-1]
            item.token = event.lock.token
            self.tokens.append(item.token)
        assert (event.kind, event.at, event.lock) == (kind, self.clock(), as_lock(item, event.lock.acquired_at))
        seen[kind] += 1

    def grant(self, item):
        if not item.is_block:
            item.within = item.outer_owners = ()
        seen["inside another owner's block"] += bool({*item.outer_owners} - {item.owner})
        item.expires_at = item.ttl and self.clock() + item.ttl
        self.take_event("granted", item)
        self.locks.append(item)

    def remember(self, item, kind):
        if item.paths:
            self.writes.append((kind, self.clock(), replace(item)))

    def end(self, items, kind):
        for item in items:
            self.locks.remove(item)
            self.remember(item, "written" if item.kind == "pin" else kind)
            if item.kind != "pin":
                self.take_event(kind, item)
        return [item.token for item in items]

    def update(self, item, **changes):
        if vars(item) | changes != vars(item):
            if changes.get("owner", item.owner) != item.owner:
                self.remember(item, "updated")
            vars(item).update(changes)
            self.take_event("updated", item)

    def restart_lease(self, item, ttl, **changes):
        ttl = None if ttl == math.inf else ttl or item.ttl
        self.update(item, ttl=ttl, expires_at=ttl and self.clock() + ttl, **changes)

    def serve(self):
        """Answer the oldest waiter that can be answered, until there is none."""

        def has_lost_its_block(waiter):
            return self.terms[waiter][0] not in (None, *tokens(self.locks))

        def is_ready(waiter):
            return has_lost_its_block(waiter) or naive.is_grantable(waiter, self.locks, self.queue)

        while waiter := next(filter(is_ready, self.queue), None):
            self.queue.remove(waiter)
            writes = [write for _, _, write in self.terms[waiter][1]()]
            if has_lost_its_block(waiter):
                self.outcomes[waiter] = LockLost
                seen["lost its block"] += 1
            elif len(writes) > HISTORY or naive.overwritten_by(waiter, writes):
                self.outcomes[waiter] = Stale
                seen["stale after waiting"] += 1
            else:
                self.grant(waiter)
                self.outcomes[waiter] = Lock
                self.blocks += [(self.waiting_blocks[waiter], waiter)] if waiter.is_block else []

    def call(self, function, *args, **options):
        """The guard's result or its error's type. Any time that passed is first seen by this very call."""
        self.clock.advance(self.pending_seconds)
        self.pending_seconds = 0
        try:
            result = function(*args, **options)
        except WriteGuardError as error:
            result, self.error = ValueError if isinstance(error, ValueError) else type(error), error
            seen[result.__name__] += 1
        due = [lock for lock in self.locks if lock.expires_at and lock.expires_at <= self.clock()]
        self.end(sorted(due, key=lambda lock: (lock.expires_at, lock.token)), "expired")
        self.serve()
        return result

    def cut_off(self, owners):
        self.closed |= {owner for owner in owners if owner[1]}
        for waiter in [waiter for waiter in self.queue if waiter.owner in owners]:
            self.queue.remove(waiter)
            self.outcomes[waiter] = Disconnected

    def unscoped(self, *owners):
        return [lock for lock in self.locks if lock.owner in owners and lock.kind == "lock"]

    def live(self, token):
        return next((lock for lock in self.locks if lock.token == token and lock.kind != "pin"), None)

    def owner(self, pick):
        owners = [owner for owner in self.handles if owner not in self.closed] + sorted(self.closed)[:1]
        return owners[pick % len(owners)]

    def some_lock(self, pick, who):
        """A token, mostly a live one, and an owner, mostly its own."""
        lock = self.locks[pick % len(self.locks)] if self.locks and pick < 10 else None
        return lock.owner if lock and who < 8 else self.owner(who), lock.token if lock else self.tokens[-1] - 1

    def wanted(self, who, wants, **more):
        paths, writes = wants
        return naive.Item(self.owner(who), tuple(paths[:writes]), tuple(paths[writes:]), **more)

    def some_block(self, pick):
        """What to pass as `within`: mostly the token of a running block, and else that of anything."""
        blocks = [lock for lock in self.locks if lock.is_block]
        if pick is None or (pick < 10 and not blocks):
            return None
        return blocks[pick % len(blocks)].token if pick < 10 else self.some_lock(3 * (pick - 10) or 11, 0)[1] or None

    def blocks_of(self, caller, owner=None):
        """Those that it hasn't left. It is still inside what is around one that has been revoked."""
        entered = [x for _, x in self.blocks if caller is not None and self.entered_by.get(x) is caller]
        around = {token for x in entered if owner in (None, x.owner) for token in (x.token, *x.within)}
        return [lock for lock in self.locks if lock.token in around]

    def place(self, block, caller, named):
        """Settle which blocks it is inside, or return the error that its `within=` gets."""
        outer = [lock for lock in self.locks if lock.token == named]
        if named is not None and not (outer and outer[0].is_block):
            return ValueError if outer else LockLost
        own = self.blocks_of(caller, block.owner)
        naive.put_inside(block, own + outer, self.locks)
        seen["nested by its caller"] += bool(own)
        return None

    def owner_for(self, who, caller):
        """Half the time, that of a block that is running, so that there are nested blocks and blocks side by side."""
        blocks = self.blocks_of(caller) or [lock for lock in self.locks if lock.is_block]
        owners = [owner for owner in self.handles if owner not in self.closed]
        return owners.index(blocks[-1].owner) if blocks and who % 2 and blocks[-1].owner in owners else who

    def some_stamp(self, pick):
        """Mostly none or a recent one, and the writes since then."""
        stamp, before = self.stamps[-1 - pick % min(2, len(self.stamps))] if pick < 8 else (None, 0)
        return stamp, lambda: [] if stamp is None else self.writes[before:]

    def is_judged_stale(self, item, writes, result):
        culprits = naive.overwritten_by(item, [write for _, _, write in writes])
        seen["stale by its own write"] += any(write.owner == item.owner for write in culprits)
        if not culprits and len(writes) <= HISTORY:
            seen["fresh despite writes"] += bool(writes)
            return False
        assert result is Stale
        assert self.error.forgotten == (len(writes) > HISTORY)
        assert [entry.lock.token for entry in self.error.writes] == (
            [] if self.error.forgotten else tokens(culprits[::-1])
        )
        seen["forgotten" if self.error.forgotten else "overwritten"] += 1
        return True

    # The calls.

    @initialize(contended=st.booleans())
    def begin(self, contended):
        """Chance alone seldom builds a queue that a request could be held up by."""
        if contended:
            self.request([(2, (["/b/c"], 1), 5, None), (3, (["/e/f"], 0), None, "k")], 0, 11)
            self.acquire([(1, (["/b", "/bar"], 2), None, False), (4, (["/e"], 1), 2, False)], 11)
        else:
            self.enter_hold(0, (["/b"], 1), 11, (0, None))
            self.wait_to_hold([(0, (["/b/c"], 1), None), (2, (["/b/c"], 1), 0), (0, (["/b/c/d"], 1), 0)], 11)

    @rule()
    def stamp(self):
        self.stamps.append((self.call(self.guard.stamp), len(self.writes)))

    @rule(path=st.none() | PATHS, agent=st.sampled_from([None, "bob"]), children=st.booleans(), pick=PICK)
    def history(self, path, agent, children, pick):
        (stamp, writes), limit = self.some_stamp(pick), 1 + pick % 3
        options = {"agent": agent, "children": children and agent is not None, "since": stamp, "limit": limit}
        result = self.call(self.guard.history, path, **options)
        picked = [
            (kind, at, item)
            for kind, at, item in (self.writes[-HISTORY:] if stamp is None else writes())
            if agent is None or item.owner[0] in family(agent, children)
            if any(naive.overlap(held, path or "/") for held in item.paths + item.reads)
        ]
        if len(writes()) > HISTORY:
            assert result is Lagged
        else:
            assert_are_entries(result, picked[-limit:] if stamp is None else picked[:limit])

    @rule(pick=PICK, children=st.booleans())
    def look(self, pick, children):
        _, token = self.some_lock(pick, 0)
        result, lock = self.call(self.guard.get, token), self.live(token)
        assert result == (lock and as_lock(lock, result.acquired_at))
        narrowed, names = self.guard.snapshot(agent="bob", children=children), family("bob", children)
        assert sorted(tokens(narrowed.locks + narrowed.pins)) == [x.token for x in self.locks if x.owner[0] in names]
        assert [waiter.note for waiter in narrowed.waiters] == [x.note for x in self.queue if x.owner[0] in names]

    @rule(seconds=st.sampled_from([1, 2, 3]))
    def let_time_pass(self, seconds):
        self.pending_seconds += seconds

    @precondition(lambda self: len(self.handles) - len(self.closed) < 6)
    @rule(agent=st.sampled_from(["alice", "bob"]), grace=st.sampled_from([0, 3]))
    def connect(self, agent, grace):
        tab = self.call(self.guard.connect, agent, grace=grace)
        self.handles[agent, tab.id], self.graces[agent, tab.id] = tab, grace

    @rule(requests=st.lists(st.tuples(PICK, WANTS, TTLS, KEYS), min_size=1, max_size=4), caller=PICK, pick=PICK)
    def request(self, requests, caller, pick):
        caller = self.callers[caller % 3]
        for who, wants, ttl, key in requests:
            item, (stamp, writes) = self.wanted(who, wants, ttl=ttl, key=key), self.some_stamp(5 + pick)
            options = {"read": item.reads, "ttl": ttl, "key": key, "since": stamp}
            result = self.call(caller.run, self.guard.request, self.handles[item.owner], *item.paths, **options)
            naive.put_plain_call_inside(item, self.blocks_of(caller), self.locks)
            keyed = [lock for lock in self.locks if key and (lock.owner, lock.key) == (item.owner, key)]
            same = [x.token for x in keyed if ({*x.paths}, {*x.reads}) == ({*item.paths}, {*item.reads})]
            if item.owner in self.closed:
                assert result is Disconnected
            elif keyed:
                assert result.token in same if same else result is ValueError
            elif not naive.is_grantable(item, self.locks, self.queue):
                self.check_denial(item, result)
            elif not self.is_judged_stale(item, writes(), result):
                self.grant(item)
                assert result == as_lock(item, self.clock())
                self.serve()

    @rule(who=PICK, wants=WANTS, ttl=TTLS)
    def steal(self, who, wants, ttl):
        item = self.wanted(who, wants, ttl=ttl)
        result = self.call(
            self.guard.request, self.handles[item.owner], *item.paths, read=item.reads, ttl=ttl, steal=True
        )
        in_the_way = {token for _, _, token in naive.conflicts(item, self.locks)}
        victims = [lock for lock in self.locks if lock.token in in_the_way]
        if item.owner in self.closed:
            assert result is Disconnected
        elif blocks := [lock.token for lock in victims if lock.kind != "lock"]:
            listed = {conflict.lock.token for conflict in result.conflicts}
            assert listed <= set(blocks)
            assert len(listed) == min(10, len(blocks))
            seen["kept from stealing"] += 1
        else:
            self.end(victims, "revoked")
            self.grant(item)
            assert result == as_lock(item, self.clock())
            seen["stolen"] += bool(victims)

    def check_denial(self, item, denied):
        conflicts, ahead = naive.conflicts(item, self.locks), naive.ahead(item, self.locks, self.queue)
        listed = sorted((c.path, c.held, c.lock.token) for c in denied.conflicts)
        in_the_way = {token for _, _, token in conflicts}
        assert len(listed) == len({token for _, _, token in listed}) == min(10, len(in_the_way))
        assert set(listed) <= set(conflicts)
        assert [waiter.note for waiter in denied.waiters] == [waiter.note for waiter in ahead[:10]]
        assert denied.truncated == (max(len(in_the_way), len(ahead)) > 10)
        seen["denied by a lock" if conflicts else "denied by the queue"] += 1

    @rule(
        requests=st.lists(st.tuples(PICK, WANTS, TTLS, st.sampled_from([False, False, True])), min_size=1, max_size=4),
        pick=PICK,
    )
    def acquire(self, requests, pick):
        for who, wants, ttl, background in requests:
            options = {"ttl": ttl, "note": f"wait {len(self.tasks)}", "background": background}
            item = self.wanted(who, wants, **options)
            owner, (stamp, writes) = self.handles[item.owner], self.some_stamp(5 + pick)
            options |= {"read": item.reads, "since": stamp}
            self.tasks[item] = self.call(self.start_acquiring, owner, *item.paths, **options)
            self.terms[naive.put_plain_call_inside(item, [], self.locks)] = None, writes
            if item.owner in self.closed:
                self.outcomes[item] = Disconnected
            else:
                self.queue.append(item)
                self.serve()
                seen["queued in the background" if background else "queued"] += item in self.queue

    @rule(requests=st.lists(st.tuples(PICK, WANTS, st.none() | PICK), min_size=1, max_size=3), pick=PICK)
    def wait_to_hold(self, requests, pick):
        """Each in a task of its own, and so beside the other blocks of its owner."""
        for who, wants, outer in requests:
            item = self.wanted(self.owner_for(who, None), wants, kind="hold", note=f"wait {len(self.tasks)}")
            named, (stamp, writes) = self.some_block(outer), self.some_stamp(5 + pick)
            options = {"read": item.reads, "note": item.note, "since": stamp, "within": named}
            block, self.tasks[item] = self.call(self.start_holding, self.handles[item.owner], *item.paths, **options)
            self.terms[item], self.waiting_blocks[item] = (named, writes), block
            if refusal := self.place(item, None, named) or (item.owner in self.closed and Disconnected):
                self.outcomes[item] = refusal
            else:
                self.queue.append(item)
                self.serve()
                seen["a block queued"] += item in self.queue

    @precondition(lambda self: self.queue)
    @rule(pick=PICK)
    def cancel(self, pick):
        waiter = self.queue.pop(pick % len(self.queue))
        self.tasks[waiter].cancel()
        self.let_finish([self.tasks[waiter]])
        assert self.tasks[waiter].cancelled()
        seen["cancelled"] += 1

    @rule(pick=PICK, who=PICK)
    def release(self, pick, who):
        owner, token = self.some_lock(pick, who)
        result, lock = self.call(self.guard.release, self.handles[owner], token), self.live(token)
        if lock and lock.owner == owner:
            assert result is True
            assert self.end([lock], "released")
        else:
            assert result is (NotOwner if lock and owner not in self.closed else False)

    @rule(who=PICK, path=PATHS)
    def release_under(self, who, path):
        owner = self.owner(who)
        result = self.call(self.guard.release_under, self.handles[owner], path)
        inside = [lock for lock in self.unscoped(owner) if all(naive.under(p, path) for p in lock.paths + lock.reads)]
        assert tokens(result) == self.end(inside, "released")

    @rule(agent=st.sampled_from(AGENTS[::-1]), children=st.booleans())
    def release_agent(self, agent, children):
        result = self.call(self.guard.release_agent, agent, children=children)
        owners = [owner for owner in self.handles if owner[0] in family(agent, children)]
        self.cut_off(owners)
        assert tokens(result) == self.end(self.unscoped(*owners), "swept")

    @rule(pick=PICK)
    def close(self, pick):
        owner = list(self.graces)[-1 - pick % min(3, len(self.graces))]
        result, grace = self.call(self.handles[owner].close), self.graces[owner]
        self.cut_off([owner])
        assert tokens(result) == self.end([] if grace else self.unscoped(owner), "swept")
        for lock in self.unscoped(owner):
            self.update(lock, expires_at=min(lock.expires_at or math.inf, self.clock() + grace))

    @rule(pick=PICK, step=st.sampled_from([None, 1, 2]))
    def adopt(self, pick, step):
        owner = list(self.graces)[-1 - pick % 2]
        named = step and [lock.token for lock in self.locks if lock.owner[0] == owner[0]][::step]
        result = self.call(self.handles[owner].adopt, named)
        if owner in self.closed:
            assert result is Disconnected
            return
        mine = [lock for lock in self.locks if lock.owner[0] == owner[0]]
        moving = naive.adoptable(
            [x for x in mine if (x.token in named if step else x.owner in self.closed)], owner, self.locks
        )
        assert tokens(result) == tokens(moving)
        for lock in moving:
            seen["adopted"] += lock.owner != owner
            self.restart_lease(lock, None, owner=owner)

    @rule(pick=PICK)
    def revoke(self, pick):
        _, token = self.some_lock(pick, 0)
        result = self.call(self.guard.revoke, token)
        found = [lock for lock in self.locks if lock.token == token]
        assert tokens([result] if result else []) == self.end(found, "revoked")

    @rule(pick=PICK, who=PICK, ttl=st.sampled_from([None, 1, math.inf]))
    def renew(self, pick, who, ttl):
        owner, token = self.some_lock(pick, who)
        result, lock = self.call(self.guard.renew, self.handles[owner], token, ttl), self.live(token)
        if owner in self.closed or not lock or lock.owner != owner:
            assert result is (Disconnected if owner in self.closed else NotOwner if lock else LockLost)
        elif lock.kind == "hold" and ttl == 1:
            assert result is ValueError
        else:
            self.restart_lease(lock, ttl)
            assert result == as_lock(lock, result.acquired_at)

    @rule(who=PICK, ttl=TTLS)
    def renew_all(self, who, ttl):
        owner = self.owner(who)
        result = self.call(self.guard.renew_all, self.handles[owner], ttl)
        assert result is Disconnected if owner in self.closed else tokens(result) == tokens(self.unscoped(owner))
        for lock in [] if owner in self.closed else self.unscoped(owner):
            self.restart_lease(lock, ttl)

    @rule(who=PICK, wants=WANTS, allow_unlocked=st.booleans(), pick=PICK, place=PLACES, by_token=st.none() | PICK)
    def enter_writing(self, who, wants, allow_unlocked, pick, place, by_token):
        caller, named = self.callers[place[0]], self.some_block(place[1] if who % 3 == 0 else None)
        item = self.wanted(self.owner_for(who, caller), wants, kind="pin")
        token = self.some_lock(by_token, 0)[1] if by_token is not None and by_token % 2 else None
        self.write(item, caller, named, token, allow_unlocked, pick)

    def write(self, item, caller, named, token, allow_unlocked, pick):
        stamp, writes = self.some_stamp(pick)
        options = {"allow_unlocked": allow_unlocked, "since": stamp, "within": named, "token": token}
        block = self.guard.writing(self.handles[item.owner], *item.paths, read=item.reads, **options)
        result = self.call(caller.run, block.__enter__)
        if refusal := (item.owner in self.closed and Disconnected) or self.place(item, caller, named):
            assert result is refusal
            return
        outer = [x for x in self.locks if x.token == token and x.is_block and x.owner in naive.owners_of(item)]
        if not (outer or item.within or allow_unlocked):
            outer = naive.holds_that_take_in(item, self.locks)
            seen["taken in by a hold"] += bool(outer)
        naive.put_inside(item, outer + [lock for lock in self.locks if lock.token in item.within], self.locks)
        has_token = token is None or (self.live(token) and self.live(token).owner in naive.owners_of(item))
        if not self.may_enter(item):
            assert result is LockConflict
        elif not has_token or (naive.uncovered(item, self.locks, token) and (token is not None or not allow_unlocked)):
            assert result is NotLocked
        elif not self.is_judged_stale(item, writes(), result):
            item.token = self.guard.snapshot().pins[-1].token
            assert result == as_lock(item, self.clock())
            self.locks.append(item)
            self.blocks.append((block, item))
            self.entered_by[item] = caller
            seen["pinned"] += 1

    @precondition(lambda self: any(lock.kind == "hold" and lock.paths for lock in self.locks))
    @rule(pick=PICK, caller=st.integers(0, 2))
    def write_what_a_hold_has(self, pick, caller):
        holds = [lock for lock in self.locks if lock.kind == "hold" and lock.paths]
        hold = holds[pick % len(holds)]
        self.write(naive.Item(hold.owner, hold.paths[:1], kind="pin"), self.callers[caller], None, None, False, 11)

    @rule(who=PICK, wants=WANTS, pick=PICK, place=PLACES)
    def enter_hold(self, who, wants, pick, place):
        caller, named = self.callers[place[0]], self.some_block(place[1])
        item, (stamp, writes) = self.wanted(self.owner_for(who, caller), wants, kind="hold"), self.some_stamp(pick)
        options = {"read": item.reads, "timeout": 0, "since": stamp, "within": named}
        block = self.guard.hold(self.handles[item.owner], *item.paths, **options)
        result = self.call(caller.run, block.__enter__)
        if refusal := self.place(item, caller, named) or (item.owner in self.closed and Disconnected):
            assert result is refusal
        elif not self.may_enter(item):
            assert result is LockTimeout
            self.check_denial(item, self.error.denied)
        elif not self.is_judged_stale(item, writes(), result):
            self.grant(item)
            assert result == as_lock(item, self.clock())
            self.blocks.append((block, item))
            self.entered_by[item] = caller

    def may_enter(self, block):
        seen["kept out by its own block"] += bool(
            naive.conflicts(block, [x for x in self.locks if x.owner == block.owner])
        )
        return naive.is_grantable(block, self.locks, self.queue)

    @precondition(lambda self: self.blocks)
    @rule(pick=PICK)
    def leave_block(self, pick):
        block, item = self.blocks.pop(pick % len(self.blocks))
        self.let_finish([self.tasks[item]] if item in self.tasks else [])
        assert self.call(block.__exit__, KeyError, KeyError(), None) is None
        self.end([item] if item in self.locks else [], "released")

    @invariant()
    def the_guard_is_the_model_and_its_events(self):
        self.serve()
        self.let_finish([self.tasks[item] for item in self.outcomes])
        snapshot = self.guard.snapshot()
        assert self.unread == []
        assert replayed(self.start, self.events) == snapshot.locks
        assert sorted(tokens(snapshot.locks + snapshot.pins)) == tokens(self.locks)
        assert_are_entries(self.guard.history(), self.writes[-HISTORY:])
        assert not any(naive.conflicts(lock, self.locks) for lock in self.locks)
        for waiter, item in zip(snapshot.waiters, self.queue, strict=True):
            blockers = {token for _, _, token in naive.conflicts(item, self.locks)}
            assert (waiter.note, waiter.background) == (item.note, item.background)
            assert (waiter.scoped, waiter.within) == (item.is_block, item.within)
            assert len(blockers & {*waiter.blocked_by}) == min(10, len(blockers))
            assert not self.tasks[item].done()
        for item, expected in self.outcomes.items():
            outcome = self.tasks[item].exception() or self.tasks[item].result()
            assert (ValueError if isinstance(outcome, ValueError) else type(outcome)) is expected


def as_lock(item, acquired_at):
    agent, connection = item.owner
    fields = item.note, acquired_at, item.ttl, item.expires_at, item.key, item.kind != "lock"
    return Lock(item.token, agent, item.paths, item.reads, connection, *fields, within=item.within)


def assert_are_entries(entries, writes):
    for entry, (kind, at, item) in zip(entries, writes, strict=True):
        at = item.expires_at if kind == "expired" else at
        assert (entry.kind, entry.at, entry.lock) == (kind, at, as_lock(item, entry.lock.acquired_at))


def family(agent, children):
    return [name for name in AGENTS if name == agent or (children and name.startswith(f"{agent}/"))]


def tokens(locks):
    return [lock.token for lock in locks]


def run(machine, examples=None):
    seen.clear()
    run_state_machine_as_test(
        machine, settings=settings(stateful_step_count=60, max_examples=examples or 3 * settings().max_examples)
    )
    happenings = "granted updated released expired swept revoked queued cancelled adopted pinned stolen"
    refusals = "NotOwner NotLocked LockLost LockConflict Disconnected ValueError"
    expected = [*happenings.split(), *refusals.split(), "denied by a lock", "denied by the queue", "kept from stealing"]
    expected += ["queued in the background", "overwritten", "forgotten", "fresh despite writes"]
    expected += ["nested by its caller", "inside another owner's block", "taken in by a hold", "a block queued"]
    expected += ["kept out by its own block", "stale by its own write", "stale after waiting", "lost its block"]
    assert {name: seen[name] for name in expected if seen[name] < 3} == {}, "too rare to have been tested"
