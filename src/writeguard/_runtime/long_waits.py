"""Logging a wait that has long been behind a block of its own owner or context, and so may never end."""

import math

from .._engine import questions
from .._engine.claim import Claim
from .._engine.manager import LockManager
from .callbacks import CallbackQueue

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

    def make(self, manager: LockManager, now: float, arrival: int, monotonic: float, log: CallbackQueue) -> None:
        if monotonic < self.due_at:
            return
        if (warning := questions.long_wait(manager, now, arrival, self._context, self._next_token)) is None:
            self._next_token, self.due_at = manager.state.next_token, monotonic + LONG
        else:
            self.due_at = math.inf
            log.warn("%s", warning)


def may_wait_for_itself(manager: LockManager, wanted: Claim) -> bool:
    """Return whether a wait that has just been queued needs a check. Most go without, since it costs a timer."""
    if wanted.context or not wanted.scoped:
        return bool(wanted.context)
    state = manager.state
    has_company = state.claims.has_locks((wanted.owner,)) or len(state.queue.waits_of(wanted.owner)) > 1
    return has_company or wanted.background
