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
from .refusals import is_refusal

S = TypeVar("S")
R = TypeVar("R")

_REFUSE: Any = object()


class Gate:
    def __init__(self, core: Core, clock: Clock) -> None:
        self._core = core
        self._tallies = core.ledger.tallies
        self._errands = core.outbox.errands
        self._read_clock = clock.read
        self._clock_offset = clock.offset
        # Re-entrant, so that a finalizer or signal handler finds `_barred` instead of hanging.
        self._mutex = threading.RLock()
        self._barred = False  # a call is under way, or the guard is closed
        self._torn = False  # a change was cut short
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
        now = None
        try:
            with self._mutex:
                if self._barred:
                    return self._bar(step, subject, if_barred)
                self._barred = True
                try:
                    now = self._read_clock() + self._clock_offset
                    if now >= self._tallies.next_deadline or self._torn:
                        self._catch_up(step, now)
                    result = step(subject, now)
                    if self._core.is_watched:
                        self._core.wrap_up(now)
                except BaseException as error:
                    if now is not None:
                        self._torn = True  # first, and before any call, which could be interrupted too
                        if is_refusal(error):
                            self._core.wrap_up(now)
                            self._torn = False
                    raise
                finally:
                    self._barred = self.closed
        except BaseException:
            if now is not None:
                self._finish(subject, repair=self._torn)
            raise
        if self._errands or self._deferred:
            self._finish(subject, repair=False)
        return result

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

    def _catch_up(self, step: object, now: float) -> None:
        if self._torn:
            self._core.repair(now)
            self._torn = False
        if step is not self.expire:  # which has to find the due locks itself, to return them
            self.expire(None, now)
            self._core.room.settle(now)

    def _finish(self, subject: object, *, repair: bool) -> None:
        """Repair and run what was put off now, since waiters can't wait for a next call. Then deliver."""
        if subject is self._deferred:
            return  # this is the run below
        while (repair or self._deferred) and not self.closed:
            self.run(self._run_deferred, self._deferred, None)
            repair = False
        self._core.outbox.deliver()

    def _run_deferred(self, deferred: deque[Any], now: float) -> None:
        while deferred and not self.closed:
            step, subject = deferred[0]
            try:
                step(subject, now)
            except WriteGuardError as error:
                if not is_refusal(error):
                    raise
                self._core.outbox.log("A release from a finalizer or signal handler failed. %s", str(error))
            deferred.popleft()  # only now, so that an interrupt can't lose it

    def _after_fork(self) -> None:
        self._mutex = threading.RLock()  # its holder may not exist in this process
        self._forked = self._barred = self.closed = True
        self._core.disown()


_gates: WeakSet[Gate] = WeakSet()


def _close_inherited_gates() -> None:
    for gate in _gates:
        gate._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_gates)
