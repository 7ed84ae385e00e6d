"""Engines with no runtime around them: alone, as replicas, and dressed as a guard for the model test."""

import math
import pickle
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

from writeguard import Denied, Event, Limits, Lock, WriteGuardError
from writeguard._engine import questions, replication
from writeguard._engine.changes import Dequeued, Ended, Granted, Queued, Updated
from writeguard._engine.claim import Claim
from writeguard._engine.driver import Driver
from writeguard._engine.history import History
from writeguard._engine.manager import LockManager
from writeguard._runtime import frames
from writeguard._values.snapshot import Filter

from . import naive
from .consistency import check_state
from .model import HISTORY


def as_item(claim):
    """A claim as the naive rules have it."""
    nesting = {"within": claim.within, "outer_owners": claim.outer_owners, "awaited_by": claim.awaited_by}
    kind = "hold" if claim.scoped else "lock"
    return naive.Item(
        claim.owner, claim.paths, claim.reads, kind=kind, token=claim.token, background=claim.background, **nesting
    )


def copied(value):
    return pickle.loads(pickle.dumps(value))


def comparable(value):
    """Errors don't compare by their facts. And a loaded state may list the locks in the way in another order."""
    if isinstance(value, Denied):
        listed = None if value.truncated else ({conflict.lock for conflict in value.conflicts}, value.retry_after)
        return value.agent, value.paths, listed, [(w.agent, w.paths, w.reads, w.since) for w in value.waiters]
    if isinstance(value, list):
        return list(map(comparable, value))
    if isinstance(value, Dequeued):
        return value.arrival, comparable(value.outcome)
    return (type(value), comparable(list(vars(value).values()))) if isinstance(value, Exception) else value


class Engine(Driver):
    """One `LockManager`, whose real time is the guard's."""

    def __init__(self, deadlock_after=math.inf):
        super().__init__(LockManager(Limits(), deadlock_after))
        self.manager.state.is_recording = True
        self.manager.state.history = History(HISTORY, 0)

    def call(self, now, name, *args):
        """The call's result, and all that it changed."""
        self._now, self._changes = now, []
        perform = getattr(LockManager, name, None) or getattr(questions, name)
        result = self.run(now, perform, (*args, True, None) if name == "acquire" and not args[1:] else args)
        if self._changes:
            check_state(self.manager.state)
        return result, self._changes

    def _real_time(self):
        return self._now

    def _hand_over(self, now):
        self._changes, self.manager.state.changes = self.manager.state.changes, []

    def apply(self, now, changes):
        for change in copied(changes):
            replication.apply(self.manager.state, change, now)
        assert comparable(self.manager.state.changes) == comparable(changes)
        self.manager.state.changes = []

    def contents(self):
        state = self.manager.state
        claims = {
            token: (c.to_lock(), c.pinned, c.receivers, c.outer_owners) for token, c in state.claims.by_token.items()
        }
        waits = [Queued.of(wait.arrival, wait.queued_at, wait.claim) for wait in state.queue.by_arrival.values()]
        history = (saved := state.history.saved()).floor, saved.read()
        return claims, waits, state.connections, state.next_token, state.last_arrival, state.seq, history


class Replicas:
    """Two engines take turns to decide, beside one that decides everything. Now and then one starts anew."""

    def __init__(self, deadlock_after=math.inf):
        self._new = partial(Engine, deadlock_after)
        self._single, self._pair, self._log, self._calls = self._new(), [self._new(), self._new()], [], 0
        self.manager = self._single.manager

    def call(self, now, name, *args):
        if name == "snapshot" and not self._single.manager.state.due(now):
            return self._single.call(now, name, *args)  # `contents` has compared all that it shows
        self._calls += 1
        if self._calls % 3:  # so that each also gets two turns running
            self._pair.reverse()
        if self._calls % 23 == 0:
            self._pair[0] = self._new()
            replication.load(self._pair[0].manager.state, copied(replication.image_of(self.manager.state)))
        elif self._calls % 17 == 0:
            self._pair[0] = self._new()
            for past in self._log:
                self._pair[0].apply(*past)
        decider, other = self._pair
        their_result, their_changes = decider.call(now, name, *copied(args))
        other.apply(now, their_changes)
        result, changes = self._single.call(now, name, *args)
        assert comparable([their_result, *their_changes]) == comparable([result, *changes])
        assert decider.contents() == other.contents() == self._single.contents()
        self._log += [(now, their_changes)] * bool(their_changes)
        return result, changes


class AsGuard:
    """The calls that the model makes, on an `Engine` or on `Replicas`. Its paths are canonical already."""

    def __init__(self, engine, clock):
        self._engine, self._clock = engine, clock
        self._subscribers, self._futures = [], {}
        self.subscribe = self._subscribers.append
        for name in ("revoke", "get", "stamp"):
            setattr(self, name, partial(self._call, name))
        for name in ("release", "renew", "renew_all"):
            setattr(self, name, lambda owner, *args, name=name: self._call(name, _owner(owner), *args))

    def _call(self, name, *args):
        result, changes = self._engine.call(self._clock(), name, *args)
        for change in changes:
            for event in _events(change):
                for subscriber in self._subscribers:
                    subscriber(event)
            if isinstance(change, Dequeued) and change.outcome is not None:
                _resolve(self._futures.pop(change.arrival), change.outcome)
        if isinstance(result, WriteGuardError):
            raise result
        return result

    def request(self, owner, *paths, read, ttl, key=None, steal=False, since=None):
        frames.place_plain_call(self, wanted := Claim(_owner(owner), paths, read, "", ttl, key, stamp=since))
        return self._call("steal" if steal else "request", wanted)

    def snapshot(self, agent=None, children=False):
        return self._call("snapshot", "slash", Filter((), agent, children))

    def history(self, path=None, *, agent=None, children=False, since=None, limit=100):
        return self._call("history", Filter([path] if path else [], agent, children), since, limit)

    def release_agent(self, agent, children):
        return self._call("release_agent", agent, children)

    def release_under(self, owner, *paths):
        return self._call("release_under", Claim(_owner(owner), paths))

    def connect(self, agent, grace):
        owner = self._call("connect", agent, 0)
        close, adopt = partial(self._call, "close_connection", owner, grace), partial(self._call, "adopt", owner)
        return SimpleNamespace(owner=owner, id=owner[1], close=close, adopt=adopt)

    def hold(self, owner, *paths, read, timeout, since, within):
        wanted = Claim(_owner(owner), paths, read, scoped=True, stamp=since, named=within)
        return self._block(wanted, partial(self._call, "acquire", wanted, False, None))

    def writing(self, owner, *paths, read, allow_unlocked, since, within, token):
        pin = Claim(_owner(owner), paths, read, scoped=True, pinned=True, stamp=since, named=within)
        return self._block(pin, partial(self._call, "authorize", pin, token, allow_unlocked))

    def _block(self, claim, call):
        entered = []

        def enter():
            entered.append(frame := frames.enter(self, claim, False, False))
            frame.lock = call()
            return frame.lock

        def leave(*_):
            for frame in entered:
                frame.lock = None
            self._call("give_back", claim)

        return SimpleNamespace(__enter__=enter, __exit__=leave)

    def start_holding(self, owner, *paths, read, note, since, within):
        wanted = Claim(_owner(owner), paths, read, note, scoped=True, stamp=since, named=within)
        return self._block(wanted, None), self._start(wanted)

    def start_acquiring(self, owner, *paths, read, ttl, note, background, since):
        return self._start(Claim(_owner(owner), paths, read, note, ttl, background=background, stamp=since))

    def _start(self, wanted):
        future = Future()
        future.add_done_callback(lambda _: future.cancelled() and self._call("give_back", wanted))
        try:
            if lock := self._call("acquire", wanted):
                future.set_result(lock)
            else:
                self._futures[wanted.arrival] = future
        except WriteGuardError as error:
            future.set_exception(error)
        return future


def _owner(handle):
    return handle if isinstance(handle, str) else handle.owner


def _resolve(future, outcome):
    (future.set_result if isinstance(outcome, Lock) else future.set_exception)(outcome)


def _events(change):
    match change:
        case Granted(seq, lock):
            return [Event(seq, "granted", lock.acquired_at, lock)]
        case Updated(seq, at, locks):
            return [Event(seq - len(locks) + n, "updated", at, lock) for n, lock in enumerate(locks, 1)]
        case Ended(seq, at, kind, lock):
            return [Event(seq, kind, at, lock, change.by)]
    return []
