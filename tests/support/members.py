"""Several members of one shared table, dressed as one guard, so that any test of a guard can judge them."""

import inspect
import itertools
import re
import threading
from contextlib import suppress
from weakref import WeakKeyDictionary

import pytest
from msgspec.structs import astuple

from writeguard import Connection, GuardClosed, Stats, WriteGuard

from .common import until

SHARED_KINDS = ["sqlite", "postgres", pytest.param("pgbouncer", marks=pytest.mark.posix)]
_WITHOUT_WAITING = re.compile(r"re(quest|lease.*|voke|new.*)|expire|authorize")


class Members:
    """Each call goes to the next member, unless it names a connection or comes from a callback of another."""

    def __init__(self, guards):
        self.guards = guards
        self._turns = itertools.cycle(guards)
        self._homes = WeakKeyDictionary()
        self._heard = {}  # by subscriber, the last event that it has finished with
        self._stopped = set()
        self._callback = threading.local()

    def __getattr__(self, name):
        getattr(WriteGuard, name)

        def call(*args, **options):
            home = self._homes.get(args[0]) if args and isinstance(args[0], Connection) else None
            try:
                return getattr(home or getattr(self._callback, "home", None) or next(self._turns), name)(
                    *args, **options
                )
            finally:
                if _WITHOUT_WAITING.fullmatch(name):
                    self.catch_up()

        async def call_async(*args, **options):
            return await call(*args, **options)

        if name == "aio":
            return next(self._turns).aio
        return call_async if name == "acquire_async" else call

    def connect(self, *args, **options):
        guard = next(self._turns)
        self._homes[connection := guard.connect(*args, **options)] = guard
        return connection

    def stats(self):
        each = [astuple(guard.stats()) for guard in self.guards]
        return Stats(*each[-1][:2], *map(sum, list(zip(*each, strict=True))[2:]))

    def subscribe(self, callback, **options):
        """A member's callbacks run on a thread of its own, so calls wait here until they have."""
        guard, key = next(self._turns), object()

        def hear(event):
            self._callback.home = guard
            try:
                callback(event)
            finally:
                self._heard[key] = event.seq

        stop = guard.subscribe(
            hear if callable(callback) and not inspect.iscoroutinefunction(callback) else callback, **options
        )
        self._heard.setdefault(key, guard.snapshot().seq)
        self.catch_up()

        def unsubscribe():
            stop()
            self._stopped.add(key)

        return unsubscribe

    def catch_up(self):
        with suppress(GuardClosed):
            if self._heard.keys() - self._stopped and not hasattr(self._callback, "home"):
                until(lambda: self._has_heard_all(self.hurry()))

    def hurry(self):
        """Have each member look now, since behind a pooler none is woken. Returns the last event's number."""
        return max(guard.snapshot("/nothing").seq for guard in self.guards)

    def _has_heard_all(self, seq):
        return all(heard >= seq or key in self._stopped for key, heard in list(self._heard.items()))

    def close(self):
        for guard in self.guards:
            guard.close()

    def __repr__(self):
        with suppress(GuardClosed):
            self.guards[0].now()
        return repr(self.guards[0])

    def __reduce_ex__(self, protocol):
        return self.guards[0].__reduce_ex__(protocol)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def soon(condition, guard):
    """On a shared table, what no caller waits for takes a turn of some member. Elsewhere it is done already."""
    return until(condition) if isinstance(guard, Members) else condition()
