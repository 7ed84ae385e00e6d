"""This process's waiting calls: telling each its outcome, and having one wake when something is due.

No thread runs in the background, so a waiter has to wake when a lease ends or a deadlock search is due. That waiter is
the *timekeeper*. Any event loop may stop, so each loop has its own, and the threads have one too. It is always the
newest of their waiters.
"""

import math
from typing import Any, Generic, TypeVar

from .._engine import questions
from .._engine.claim import Claim
from .._engine.manager import LockManager
from .._engine.memory import discard, is_oversized
from .._platform import clocks
from .._values.errors import WriteGuardError
from .._values.structs import Lock
from .callbacks import CallbackQueue
from .wakers import Alarm, Waker, lease_alarm

W = TypeVar("W", bound=Waker)


class Sleeper(Generic[W]):
    __slots__ = ("claim", "gives_up_at", "long_wait", "outcome", "waker")

    def __init__(self, claim: Claim, waker: W, gives_up_at: float) -> None:
        self.claim = claim
        self.waker = waker
        self.gives_up_at = gives_up_at  # This is a monotonic time.
        self.long_wait: LongWaitCheck | None = None
        self.outcome: Lock | WriteGuardError | None = None

    def must_sleep(self) -> bool:
        if self.outcome is None:
            self.waker.reset()
        return self.outcome is None  # The outcome may have come just before the reset.

    def result(self) -> Lock:
        if isinstance(self.outcome, WriteGuardError):
            raise self.outcome
        assert self.outcome is not None
        return self.outcome


class Sleepers:
    """All the waiting calls of one guard. Each method needs the guard's mutex, except `alarms_of`."""

    def __init__(self) -> None:
        self._by_arrival: dict[int, Sleeper[Any]] = {}
        self._by_loop: dict[object, dict[int, Sleeper[Any]]] = {}
        self._timekeepers: dict[object, Sleeper[Any]] = {}
        # Every timekeeper will have woken by these times.
        self._lease_at = self._search_at = math.inf
        self.has_alarms = False
        self._lease_alarms: list[Alarm] = []
        self._needs_new_alarms = False

    def add(self, sleeper: Sleeper[Any]) -> None:
        loop, arrival = sleeper.waker.loop, sleeper.claim.arrival
        self._by_arrival[arrival] = sleeper
        self._by_loop.setdefault(loop, {})[arrival] = self._timekeepers[loop] = sleeper
        self._needs_new_alarms = True

    def answer(self, arrival: int, outcome: Lock | WriteGuardError | None) -> None:
        if (sleeper := self._by_arrival.get(arrival)) is None:
            return
        if outcome is not None:
            sleeper.outcome = outcome
            sleeper.waker.wake()
        del self._by_arrival[arrival]
        loop = sleeper.waker.loop
        discard(neighbours := self._by_loop[loop], arrival)
        if not neighbours:
            del self._by_loop[loop], self._timekeepers[loop]
        elif self._timekeepers[loop] is sleeper:
            successor = self._timekeepers[loop] = next(reversed(neighbours.values()))
            if self.has_alarms:
                successor.waker.wake()
        if is_oversized(self._by_arrival):
            self._by_arrival = dict(self._by_arrival)

    def is_gone(self, arrival: int) -> bool:
        sleeper = self._by_arrival.get(arrival)
        return sleeper is not None and sleeper.waker.is_gone()

    def on_closed_loops(self) -> list[int]:
        closed = (loop for loop, timekeeper in self._timekeepers.items() if timekeeper.waker.is_gone())
        return sorted(arrival for loop in closed for arrival in self._by_loop[loop])

    def repair(self) -> None:
        self._by_loop = {}
        for arrival, sleeper in self._by_arrival.items():
            self._by_loop.setdefault(sleeper.waker.loop, {})[arrival] = sleeper
        self._timekeepers = {sleeper.waker.loop: sleeper for sleeper in self._by_arrival.values()}
        self._lease_at = self._search_at = math.inf

    # Alarms

    def would_oversleep(self, lease_at: float, search_at: float) -> bool:
        return lease_at < self._lease_at or search_at < self._search_at

    def mark_awake(self) -> None:
        """Note that a sleeper is awake, so that it can be given a later alarm. Nobody is woken just for that."""
        self._needs_new_alarms = True

    def set_alarms(self, now: float, lease_at: float, search_at: float) -> None:
        must_wake = lease_at < self._lease_at or search_at < self._search_at
        if must_wake or self._needs_new_alarms:
            self._lease_alarms = [] if lease_at == math.inf else [lease_alarm(lease_at, now)]
            self._lease_at, self._search_at, self._needs_new_alarms = lease_at, search_at, False
            self.has_alarms = lease_at < math.inf or search_at < math.inf
        if must_wake:
            for timekeeper in self._timekeepers.values():
                timekeeper.waker.wake()

    def alarms_of(self, sleeper: Sleeper[Any]) -> list[Alarm]:
        alarms, due = [], sleeper.gives_up_at
        if sleeper.long_wait is not None:
            due = min(due, sleeper.long_wait.due_at)
        if self._timekeepers.get(sleeper.waker.loop) is sleeper:
            alarms, due = self._lease_alarms, min(due, self._search_at)
        return alarms if due == math.inf else [*alarms, Alarm(max(0.0, due - clocks.monotonic()), due)]


# Warning of a wait that has long been behind a block of its own owner or context, and so may never end


LONG = 10.0  # This is in seconds of real time.


class LongWaitCheck:
    """Logs a warning once, if the same block has been in a wait's way from one check until the next.

    Many calls of one owner that take their turns may well wait longer, and are no cause for a warning.
    """

    __slots__ = ("_context", "_next_token", "due_at")

    def __init__(self, manager: LockManager, wanted: Claim, monotonic: float) -> None:
        self._context = wanted.context
        self._next_token = manager.state.next_token
        self.due_at = monotonic + LONG

    def make(self, manager: LockManager, now: float, arrival: int, monotonic: float, callbacks: CallbackQueue) -> None:
        if monotonic < self.due_at:
            return
        if (warning := questions.long_wait(manager, now, arrival, self._context, self._next_token)) is None:
            self._next_token, self.due_at = manager.state.next_token, monotonic + LONG
        else:
            self.due_at = math.inf
            callbacks.log_warning("%s", warning)


def may_wait_for_itself(manager: LockManager, wanted: Claim) -> bool:
    """Return whether a wait that has just been queued needs a check. Most go without, since it costs a timer."""
    if wanted.context or not wanted.scoped:
        return bool(wanted.context)
    state = manager.state
    has_company = state.claims.has_locks((wanted.owner,)) or len(state.queue.waits_of(wanted.owner)) > 1
    return has_company or wanted.background
