"""A call on a shared table, and its two states: how far the member has got with it, and where its caller is.

A caller never changes a call's stage. It changes its own state and submits the call again, and the member does what
the two states call for. So submitting twice is harmless, and nothing is taken back twice.

- A new call is performed, which makes it decided. If its caller has left it is dropped, unless it lets go of something.
- A decided call is done or queued once its turn has landed. If the turn is lost, it is new again, or else has failed.
- A queued call is done once it has an outcome, which its caller's timeout gives it too.
- One that is queued or done, and whose caller has left, is taken back.
"""

from enum import Enum, auto
from typing import Any

from ..._engine.claim import Claim
from ..._runtime.long_waits import LongWaitCheck
from ..._runtime.operations import DROP, FAIL, RETRY_UNLESS_USED, Operation
from ..._runtime.wakers import Waker

PENDING: Any = object()


class Stage(Enum):
    __hash__ = object.__hash__  # an Enum's own is Python, and each call looks two stages up

    NEW = auto()  # it has had no effect
    DECIDED = auto()  # in a turn that may yet be lost
    QUEUED = auto()  # it waits in the table, for as long as that takes
    DONE = auto()
    UNDOING = auto()  # it is taken back in a turn that may yet be lost
    ENDED = auto()  # nothing is left of it


class Caller(Enum):
    WAITING = auto()
    TIMED_OUT = auto()  # its wait has run out, and it stays to hear how that ended
    SERVED = auto()  # it has the answer
    LEAVING = auto()  # it was cancelled or interrupted, and stays a moment for the call to be settled
    GONE = auto()  # it has gone on without the answer


NEW, DECIDED, QUEUED, DONE, UNDOING, ENDED = Stage
WAITING, TIMED_OUT, SERVED, LEAVING, GONE = Caller

_NEXT_STAGES = {
    NEW: (DECIDED, ENDED),
    DECIDED: (QUEUED, DONE, NEW, ENDED),
    QUEUED: (DONE, UNDOING, ENDED),
    DONE: (DONE, UNDOING, ENDED),
    UNDOING: (ENDED, QUEUED, DONE),
    ENDED: (ENDED,),
}


class Call:
    def __init__(
        self, operation: Operation[Any, *tuple[Any, ...]], args: tuple[Any, ...], made_at: float, timeout: float
    ) -> None:
        self.operation = operation
        self.args = args
        self.made_at = made_at  # this and `is_due_at` are monotonic times
        self.is_due_at = made_at + timeout
        self.waited = 0.0  # how long its caller stayed, if it then gave up
        self.stage = NEW
        self.caller = WAITING
        self.waker: Waker | None = None
        self.result: Any = PENDING  # for the caller
        self.has_failed = False  # its result says that there is no answer
        # The caller's own claim, if it asks for a lock or a pin. The engine gets a copy.
        self.request: Claim | None = args[0] if operation.undo and type(args[0]) is Claim else None
        # What it did in the table. `token` is the lock that it was granted, or that it releases.
        self.outcome: Any = None
        self.token: int = args[1] if operation.if_unanswered is RETRY_UNLESS_USED else 0
        self.member = self.arrival = 0
        self.long_wait: LongWaitCheck | None = None  # once it is queued
        self.is_used = False  # its lock has since been renewed by another member, or has gone to another call

    def move_to(self, stage: Stage) -> None:
        assert stage in _NEXT_STAGES[self.stage], (self.stage, stage)
        self.stage = stage

    @property
    def has_left(self) -> bool:
        return self.caller is LEAVING or self.caller is GONE or self.has_failed

    @property
    def is_late(self) -> bool:
        """Whether its caller has gone on without the answer."""
        return self.caller is GONE or self.has_failed

    @property
    def is_retried(self) -> bool:
        """Whether it is performed again after a turn that was lost. A question can be, since it changes nothing."""
        return self.operation.if_unanswered is not FAIL or not self.operation.changes

    @property
    def is_settled(self) -> bool:
        """Whether the member has nothing more to do for a caller who has left."""
        return self.stage is ENDED or (self.stage is DONE and self.operation.undo is None)

    def is_unwanted(self, monotonic: float) -> bool:
        """Whether a call that is new should be dropped."""
        if not self.has_left or self.operation.if_unanswered is not FAIL:
            return False
        return self.operation.if_caller_leaves is DROP or monotonic >= self.is_due_at

    def fail(self, error: object) -> None:
        """Tell its caller that there will be no answer."""
        if self.result is PENDING:
            self.has_failed, self.result = True, error
