"""The one way in to the core: the mutex, the time, and what to do about re-entry, interrupts and forks."""

import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet

from .._values.errors import GuardClosed, WriteGuardError
from .clock import Clock
from .core import Core

S = TypeVar("S")
R = TypeVar("R")

_REFUSE: Any = object()


class Gate:
    def __init__(self, core: Core, clock: Clock) -> None:
        self._core = core
        self._read_clock = clock.read
        self._clock_offset = clock.offset
        # Re-entrant, so that a finalizer or signal handler finds `_busy` instead of hanging.
        self._mutex = threading.RLock()
        self._busy = False
        self._torn = False  # a change has begun and not ended
        self._deferred: deque[tuple[Callable[[Any, float], object], object]] = deque()
        self._forked = False
        self.closed = False
        self.expire = core.ledger.expire
        _gates.add(self)

    def run(self, step: Callable[[S, float], R], subject: S, if_barred: R = _REFUSE) -> R:
        """Run a step under the mutex, after ending what is due.

        A step that only releases or withdraws names its result `if_barred`. It is then harmless on a closed
        guard, and in a re-entered call it is put off. Such a step must be safe to run twice.
        """
        # Flat, because every call pays for it: as a context manager this took a third of a request's time.
        core = self._core
        unfinished: object = False
        try:
            with self._mutex:
                if self._busy or self.closed:
                    return self._bar(step, subject, if_barred)
                self._busy = True
                try:
                    now = self._read_clock() + self._clock_offset
                    if self._torn:
                        core.repair(now)
                    self._torn = True
                    if now >= core.ledger.tallies.next_deadline and step is not self.expire:
                        self.expire(None, now)
                        core.room.settle(now)
                    try:
                        result = step(subject, now)
                    except WriteGuardError:
                        core.wrap_up(now)
                        self._torn = False
                        raise
                    if core.queue.by_arrival or core.feed.journal or core.ledger.store is not None:
                        core.wrap_up(now)
                    self._torn = False
                    return result
                finally:
                    self._busy = False
                    unfinished = self._torn or self._deferred or core.outbox.errands
        finally:
            if unfinished and subject is not self._deferred:
                self._finish()

    def close(self, _: None, now: float) -> None:
        self._core.close(now)
        self.closed = True

    def _bar(self, step: Callable[[S, float], R], subject: S, if_barred: R) -> R:
        if if_barred is not _REFUSE:
            if not self.closed:
                self._deferred.append((step, subject))
            return if_barred
        if self.closed:
            raise GuardClosed(self._forked)
        raise RuntimeError(
            "The guard was called from a finalizer, signal handler or clock that interrupted one of its own "
            "calls. Only releases are possible there; make this call afterwards."
        )

    def _finish(self) -> None:
        """Repair and run what was put off now, since waiters can't wait for a next call. Then deliver."""
        owed = self._torn or self._deferred
        while owed and not self.closed:
            self.run(self._run_deferred, self._deferred, None)
            owed = self._deferred
        self._core.outbox.deliver()

    def _run_deferred(self, deferred: deque[Any], now: float) -> None:
        while deferred and not self.closed:
            step, subject = deferred[0]
            try:
                step(subject, now)
            except WriteGuardError as error:
                self._core.outbox.log("A release from a finalizer or signal handler failed. %s", str(error))
            deferred.popleft()  # only now, so that an interrupt can't lose it

    def _after_fork(self) -> None:
        self._mutex = threading.RLock()  # its holder may not exist in this process
        self._forked = self.closed = True
        self._core.disown()


_gates: WeakSet[Gate] = WeakSet()


def _close_inherited_gates() -> None:
    for gate in _gates:
        gate._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_gates)
