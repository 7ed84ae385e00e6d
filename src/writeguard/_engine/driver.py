"""The one loop around every call: expire, perform, serve the waiters, break deadlocks, hand over the changes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .manager import LockManager, Refusal
from .queue import Wait


class Driver(ABC):
    """Runs calls on a `LockManager`. A subclass says where the changes go, and what the real time is."""

    has_store = False  # If this is true, `_store` sees each decision before the next is made.

    def __init__(self, manager: LockManager) -> None:
        self.manager = manager
        self._state = manager.state

    def run(self, now: float, perform: Callable[..., Any], args: tuple[Any, ...], is_refusable: bool = False) -> Any:
        """Return the result of `perform(manager, now, *args)`, or the store's refusal of what that did."""
        state = self._state
        if now >= state.next_deadline:
            self.manager.expire(now)
            self._serve(now)
        # Unpacking `*args` takes a twentieth of a request's time, so the commonest lengths are spelled out.
        if len(args) == 1:
            result = perform(self.manager, now, args[0])
        elif len(args) == 2:
            result = perform(self.manager, now, args[0], args[1])
        elif len(args) == 3:
            result = perform(self.manager, now, args[0], args[1], args[2])
        else:
            result = perform(self.manager, now, *args)
        if state.changes or state.queue.by_arrival:
            if self.has_store:
                result = self._store(now, is_refusable) or result
            self.settle(now)
        return result

    def settle(self, now: float) -> None:
        """Do all that follows from a change: serve the waiters, break deadlocks and hand the changes over."""
        manager, scheduler = self.manager, self._state.scheduler
        if scheduler.has_work():
            self._serve(now)
        while (
            (scheduler.waiting_holders or manager.detector.search_at < math.inf)
            and manager.break_deadlocks(now, self._real_time())
        ) or self._drop_the_gone(now):
            self._serve(now)
        self._hand_over(now)

    def _serve(self, now: float) -> None:
        manager = self.manager
        if self.has_store:
            self._store(now, False)
        while (wait := manager.next_in_line()) is not None:
            if self._is_gone(wait):
                manager.disconnect(now, wait)
            else:
                manager.serve(now, wait)
            if self.has_store:
                self._store(now, True)

    @abstractmethod
    def _real_time(self) -> float:
        """Return the time by which deadlocks are measured, which a guard's own `clock` doesn't affect."""

    @abstractmethod
    def _hand_over(self, now: float) -> None:
        """Take the state's changes out of it, and pass them on."""

    def _store(self, now: float, is_refusable: bool) -> Refusal | None:
        """Store the changes of the last decision. If that fails and it is refusable, undo it and return why."""
        return None

    def _is_gone(self, wait: Wait) -> bool:
        """Return whether the wait's caller has gone, so that it could never take a lock."""
        return False

    def _drop_the_gone(self, now: float) -> bool:
        """End the waits whose callers have gone, before their turn comes. Return whether there were any."""
        return False
