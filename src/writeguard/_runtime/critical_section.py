"""The one way in to an engine that this process has to itself: the mutex, re-entry, interrupts and forks."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakSet

from .._values.errors import GuardClosed
from .dispatcher import Dispatcher
from .runner import RAISE, Args, R, refusal_to_reenter

_PAUSE = 50e-6
_MOST_PAUSES = 40


class CriticalSection:
    def __init__(self, dispatcher: Dispatcher, read_clock: Callable[[], float], clock_offset: float) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.manager.state
        self._callbacks = dispatcher.callbacks.pending
        # The time is their sum. Doing it here saves a call on every call.
        self._read_clock = read_clock
        self._clock_offset = clock_offset
        # Re-entrant, so that a finalizer or signal handler finds `_busy` instead of hanging.
        self._mutex = threading.RLock()
        self._busy = False  # a call is under way, or the guard is closed
        self._blocked: set[int] = set()  # the threads that are waiting for the mutex
        self._torn = False  # a call was cut short
        self._deferred: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._forked = False
        self.closed = False
        _sections.add(self)

    def run(self, step: Callable[[float, *Args], R | Exception], *args: *Args, if_closed: R = RAISE) -> R:
        """As `Runner.run`. A store can refuse a step, unless it has `if_closed`."""
        now = None
        try:
            if self._busy or self._blocked:
                self._take_turns()
            with self._mutex:
                if self._blocked:
                    self._blocked.discard(threading.get_ident())
                if self._busy:
                    return self._turn_away(step, args, if_closed)
                self._busy = True
                try:
                    now = self._read_clock() + self._clock_offset
                    state = self._state
                    if now >= state.next_deadline or self._torn:
                        self._catch_up(now, step)
                    # A call with a star takes a twentieth of a request's time, so the commonest go without.
                    if len(args) == 1:
                        result = step(now, args[0])  # type: ignore[misc]
                    elif len(args) == 2:
                        result = step(now, args[0], args[1])  # type: ignore[misc, call-arg]
                    else:
                        result = step(now, *args)
                    if state.changes or state.queue.by_arrival:
                        result = self._dispatcher.finish(now, if_closed is RAISE) or result
                except BaseException:
                    self._torn = self._torn or now is not None
                    raise
                finally:
                    self._busy = self.closed
        except BaseException:
            self._blocked.discard(threading.get_ident())
            if now is not None:
                self._follow_up(step)
            raise
        if self._callbacks or self._deferred:
            self._follow_up(step)
        if isinstance(result, Exception):
            raise result
        return result

    def defer(self, step: Callable[[float, *Args], object], *args: *Args) -> None:
        if not self.closed:
            self._deferred.append((step, args))

    def close(self, now: float) -> None:
        self._dispatcher.close(now)
        self.closed = True

    def _take_turns(self) -> None:
        """Make way for the threads that are blocked on the mutex, and say so if this one may block too.

        Such a thread gets the mutex while it still lacks the GIL. If the others then block in their turn, every call
        costs a switch of threads from there on, and four threads do a third of the work of one.
        """
        for _ in range(_MOST_PAUSES):
            if not self._blocked or self.closed:
                break
            time.sleep(_PAUSE)
        self._blocked.add(threading.get_ident())

    def _turn_away(self, step: Callable[..., object], args: tuple[object, ...], if_closed: R) -> R:
        if if_closed is not RAISE:
            self.defer(step, *args)
            return if_closed
        if self.closed:
            raise GuardClosed(self._forked)
        raise refusal_to_reenter()

    def _catch_up(self, now: float, step: object) -> None:
        if self._torn:
            self._dispatcher.repair(now)
            self._torn = False
        if step != self._dispatcher.manager.expire:  # which has to find the due locks itself, to return them
            self._dispatcher.expire(now)

    def _follow_up(self, step: object) -> None:
        """Repair and run what was put off now, since waiters can't wait for a next call. Then call the callbacks."""
        if step == self._run_deferred:
            return  # this is the run below
        needs_repair = self._torn
        while (needs_repair or self._deferred) and not self.closed:
            self.run(self._run_deferred, if_closed=None)
            needs_repair = False
        self._dispatcher.callbacks.deliver()

    def _run_deferred(self, now: float) -> None:
        while self._deferred and not self.closed:
            step, args = self._deferred[0]
            if isinstance(refusal := step(now, *args), Exception):
                self._dispatcher.callbacks.log("A release from a finalizer or signal handler failed. %s", str(refusal))
            self._deferred.popleft()  # only now, so that an interrupt can't lose it

    def _after_fork(self) -> None:
        self._mutex = threading.RLock()  # its holder may not exist in this process
        self._forked = self._busy = self.closed = True
        self._callbacks.clear()  # they are the parent's


_sections: WeakSet[CriticalSection] = WeakSet()


def _close_inherited_guards() -> None:
    for section in _sections:
        section._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_guards)
