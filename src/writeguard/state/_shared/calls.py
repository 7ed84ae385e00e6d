"""The states of a call on a shared table. Every change to a `Call` is made in this file.

A call is shared by two sides that never wait for each other: its caller, and the member that talks to the database.
A caller can time out or be cancelled at any moment, and a commit can fail without telling whether it took effect. So a
call has two states, and each side changes only its own.

The member's is the *stage*:

    NEW ---> DECIDED ---> QUEUED ---> DONE        A turn decides the call. Once that turn has committed, the call is
     |  <---    |           |          |          done, or else it waits in the table's queue until it has an outcome.
     |          |           +-> UNDOING <-+       If its caller has left, a later turn takes back what it was granted.
     +----------+-----------------> ENDED         Nothing is left of it.

DECIDED and UNDOING last for as long as a turn's commit is in doubt. If that turn is found not to have committed, the
call goes back to the stage before. A question changes nothing, so it may go from NEW to DONE with no turn at all.

The caller's state says whether it still wants the answer. After changing that, the caller puts the call in the inbox
again, and `Turn.handle` does whatever the two states now ask for. That may be nothing, so submitting a call twice is
harmless, and nothing is taken back twice.

The classes here are in the order that a call meets them: the `Call`, the `Inbox` that carries it to the member and
back, the `Turn` that decides it, and the `Membership` that remembers it while it waits or its block runs.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from ..._engine import questions
from ..._engine.changes import Change, Ended, Kept, Shared, Unpinned, Updated
from ..._engine.claim import Claim, split_owner
from ..._engine.driver import Driver
from ..._engine.manager import LockManager
from ..._runtime.operations import DROP, FAIL, RAISE, RETRY_AS_LOST, RETRY_QUIETLY, RETRY_UNLESS_USED, Operation
from ..._runtime.sleepers import LongWaitCheck
from ..._runtime.wakers import Alarm, Waker
from ..._values.errors import Disconnected, GuardClosed, StateError, Unavailable
from ..._values.structs import Lock
from .process import MemberProcess
from .replica import Gap, News, is_in_grace

PENDING: Any = object()

# A cancelled or interrupted caller stays this many seconds for its call to be undone, so that others see that done.
_TIME_TO_SETTLE = 0.5
_CLOCK_ERROR = 0.1  # Comparing two clocks may be off by this many seconds. On Windows, one may tick only every 16 ms.


class Stage(Enum):
    NEW = auto()
    DECIDED = auto()
    QUEUED = auto()
    DONE = auto()
    UNDOING = auto()
    ENDED = auto()


class Caller(Enum):
    WAITING = auto()
    TIMED_OUT = auto()  # Its wait has run out, and it stays to hear how that ended.
    SERVED = auto()  # It has the answer.
    LEAVING = auto()  # It was cancelled or interrupted, and stays a moment for the call to be settled.
    GONE = auto()  # It has gone on without the answer.


NEW, DECIDED, QUEUED, DONE, UNDOING, ENDED = Stage
WAITING, TIMED_OUT, SERVED, LEAVING, GONE = Caller


class Call:
    stage = NEW
    caller = WAITING
    waker: Waker | None = None
    waited = 0.0  # If its caller gave up, it had stayed this long.
    result: Any = PENDING  # This is what the caller gets.
    has_failed = False  # Its result says that there is no answer.
    # These say what it did in the table, which its caller may see only after the commit.
    outcome: Any = None
    token = 0  # This is the token of the lock that it was granted, or that it releases.
    member = arrival = 0  # This member decided it, and gave it this place in the queue.
    long_wait: LongWaitCheck | None = None
    is_used = False  # Its lock has since been renewed by another member, or has gone to another call.

    def __init__(
        self, operation: Operation[Any, *tuple[Any, ...]], args: tuple[Any, ...], made_at: float, timeout: float
    ) -> None:
        self.operation = operation
        self.args = args
        self.made_at = made_at  # This and `due_at` are monotonic times.
        self.due_at = made_at + timeout
        # This is the caller's own claim, if it asks for a lock or a pin. The engine gets a copy.
        self.request: Claim | None = args[0] if operation.undo and type(args[0]) is Claim else None
        if operation.if_unanswered is RETRY_UNLESS_USED:
            self.token = args[1]

    @property
    def has_left(self) -> bool:
        return self.caller is LEAVING or self.caller is GONE or self.has_failed

    @property
    def is_late(self) -> bool:
        """Whether its caller has gone on without the answer."""
        return self.caller is GONE or self.has_failed

    @property
    def is_retried(self) -> bool:
        """Whether it is performed again after a failed commit. A question can be, since it changes nothing."""
        return self.operation.if_unanswered is not FAIL or not self.operation.changes

    @property
    def is_settled(self) -> bool:
        """Whether the member has nothing more to do for a caller who has left."""
        return self.stage is ENDED or (self.stage is DONE and self.operation.undo is None)

    def take_result(self, unavailable: Callable[[], Unavailable]) -> Any:
        """Return or raise what the caller gets, once it has an answer or has given up."""
        result, if_unanswered = self.result, self.operation.if_unanswered
        if not self.is_late:
            self.caller = SERVED
        elif not isinstance(result, BaseException):
            result = self.result = unavailable()
        if not isinstance(result, BaseException):
            return result
        if if_unanswered is RETRY_AS_LOST and isinstance(result, StateError):
            self.args[0].revoked = True  # The table hasn't confirmed that the block was held to the end.
        elif not (if_unanswered is RETRY_QUIETLY and isinstance(result, Unavailable)):
            raise result
        return self.operation.if_closed


class Inbox:
    """Carries calls to a member, and answers back. It takes no mutex, so a finalizer can use it."""

    def __init__(self, process: MemberProcess, timeout: float, is_member_busy: Callable[[float], bool]) -> None:
        self.timeout = timeout
        self._is_member_busy = is_member_busy
        self._process = process
        self.calls: deque[Call] = deque()
        # These grants went to tasks, whose event loops may close before they run again.
        self.untaken: list[weakref.ref[Call]] = []
        self._is_closed = False

    # For the callers. The generators yield each time that their caller has to sleep, so threads and tasks share them.

    def submit(self, call: Call, waker: Waker | None = None) -> None:
        call.waker = waker or call.waker
        self.calls.append(call)
        if self._is_closed:
            self.turn_away(self.take_all(), GuardClosed())
        else:
            self._process.wake_member()

    def until_answered(self, call: Call, waker: Waker, longest_wait: float) -> Iterator[list[Alarm]]:
        """Submit the call, and go on until it has an answer or the table has taken too long."""
        gives_up_at = call.made_at + longest_wait
        waker.reset()
        self.submit(call, waker)
        while call.result is PENDING:
            now = self._process.monotonic()
            if now >= gives_up_at:
                gives_up_at, call.caller = math.inf, TIMED_OUT
                if call.stage is QUEUED:
                    call.due_at = now + self.timeout
                self.submit(call)
            if call.stage is QUEUED and call.caller is not TIMED_OUT:
                call.due_at = math.inf
            elif self._is_member_busy(now):
                call.due_at = now + self.timeout
            elif now >= call.due_at:
                call.waited = now - call.made_at
                self.abandon(call, GONE)
                return
            due = min(call.due_at, gives_up_at)
            yield [] if due == math.inf else [Alarm(due - now, due)]
            waker.reset()

    def abandon(self, call: Call, caller: Caller) -> bool:
        """Say that the caller won't take the answer. Return whether the member has something to do about that."""
        if call.caller is not GONE:
            call.caller = caller
        if call.stage is NEW and call.operation.if_caller_leaves is DROP:
            self._discard(call)  # This only frees it, since the member would drop it too.
            return False
        if not call.is_settled:
            self.submit(call)
        return not call.is_settled

    def until_settled(self, call: Call, waker: Waker) -> Iterator[list[Alarm]]:
        """Go on for a moment, until an abandoned call has been taken back."""
        call.waker, deadline = waker, self._process.monotonic() + _TIME_TO_SETTLE
        try:
            waker.reset()
            while not (call.is_late or call.is_settled) and (left := deadline - self._process.monotonic()) > 0:
                yield [Alarm(left, deadline)]
                waker.reset()
        finally:
            call.caller = GONE
            call.waited = self._process.monotonic() - call.made_at

    # For the member

    def answer(self, calls: list[Call]) -> None:
        """Give those that are done their outcomes, and wake them all."""
        wakers = []
        for call in calls:
            if (waker := call.waker) is not None:
                wakers.append(waker)
            if call.stage is DONE and call.result is PENDING:
                if waker is not None and waker.loop is not None and call.operation.undo is not None:
                    self.untaken.append(weakref.ref(call))
                call.result = call.outcome
        self._process.tell(wakers)

    def answer_questions(self, calls: list[Call], manager: LockManager, now: float) -> None:
        """Answer these from a replica that is up to date."""
        for call in calls:
            if call.stage is NEW:
                call.outcome = _perform(manager, now, call.operation, call.args)
                call.stage = DONE
            self._discard(call)
        self.answer(calls)

    def fail(self, calls: list[Call], error: BaseException | None) -> None:
        """Tell their callers that there will be no answer."""
        for call in calls:
            if call.result is PENDING:
                call.has_failed, call.result = True, error
        self.answer(calls)

    def fail_unless_retried(self, error: BaseException) -> None:
        """After an unforeseen error, fail the calls that don't release anything. The others get another try."""
        calls = [c for c in list(self.calls) if c.operation.if_unanswered is FAIL and c.stage in (NEW, DECIDED)]
        for call in calls:
            call.due_at = -math.inf
        self.fail(calls, error)

    def turn_away(self, calls: list[Call], error: BaseException | None) -> None:
        for call in calls:
            call.stage = ENDED
            if self._is_closed and call.operation.if_closed is not RAISE and call.result is PENDING:
                call.result = call.operation.if_closed
        self.fail(calls, error)

    def abandon_the_untaken(self) -> None:
        untaken, self.untaken = self.untaken, []
        for reference in untaken:
            if (call := reference()) is not None and (waker := call.waker) is not None:
                is_gone = waker.is_gone()  # This is first, since a loop can close just after its task had the answer.
                if call.caller is SERVED or call.has_left:
                    continue
                if is_gone:
                    self.abandon(call, GONE)
                else:
                    self.untaken.append(reference)

    def mark_used(self, news: News, member: int, real_ahead: float) -> None:
        """Mark the calls whose locks other members have come to rely on, so that a late release or undo spares them.

        The database's clock is `real_ahead` seconds ahead of the monotonic one.
        """
        if not (calls := [call for call in list(self.calls) if call.token]):
            return
        renewed_at, shared_at = _uses(news, member)
        for call in calls:
            # An undo gives back only this call's share, so it can't harm another call that has repeated the key.
            if call.request is not None:
                call.is_used = call.is_used or call.token in renewed_at
            else:
                # The two clocks can't be compared exactly, so a use while the caller was still waiting may count as
                # earlier.
                released_at = call.made_at + min(call.waited / 2, _CLOCK_ERROR) + real_ahead
                used_at = max(renewed_at.get(call.token, -math.inf), shared_at.get(call.token, -math.inf))
                call.is_used = call.is_used or used_at >= released_at

    def take_all(self) -> list[Call]:
        calls = []
        with suppress(IndexError):
            while call := self.calls.popleft():
                calls.append(call)
        return calls

    def close(self) -> None:
        self._is_closed = True
        self.turn_away(self.take_all(), GuardClosed())

    def _discard(self, call: Call) -> None:
        if self.calls:
            with suppress(ValueError, IndexError):  # The other side may be taking it out too.
                self.calls.remove(call)


class Turn(Driver):
    """What a member decides in one turn.

    Its commit may fail. So deciding touches only the engine and the calls' stages, and what a caller can see waits for
    `commit`.
    """

    is_in_doubt = False
    checksum: int | None = None  # This is its entry's checksum, once that may have been committed.

    def __init__(self, manager: LockManager, membership: "Membership", now: float, monotonic: float) -> None:
        self.manager, self._state = manager, manager.state
        self.membership = membership
        self.now = now
        self.changes: list[Change] = []
        self._calls: list[tuple[Call, Stage]] = []  # Each comes with the stage that it had before this turn.
        self._monotonic = monotonic
        # These are the outcomes of this member's waits, by arrival.
        self._outcomes: dict[int, Lock | Exception | None] = {}
        self._totals_before = manager.totals.__dict__.copy()

    def handle(self, call: Call, objection: BaseException | None) -> None:
        """Do what the call's two states ask for, which may be nothing. An `objection` is a new call's answer."""
        stage, operation = call.stage, call.operation
        if stage is NEW:
            self._calls.append((call, stage))
            call.stage = DECIDED  # This is first, since a caller who leaves reads the two states in the other order.
            is_unwanted = operation.if_unanswered is FAIL and call.has_left
            if is_unwanted and (operation.if_caller_leaves is DROP or self._monotonic >= call.due_at):
                call.stage = ENDED
            else:
                call.outcome = objection or self.run(self.now, self._decide, (call,))
        elif stage is not ENDED and call.has_left and operation.undo is not None:
            call.stage = UNDOING
            self._calls.append((call, stage))
            self.run(self.now, self._take_back, (call,))
        elif stage is QUEUED and call.caller is TIMED_OUT:
            self._calls.append((call, stage))
            self.run(self.now, self._time_out, (call,))

    def collect_outcomes(self) -> None:
        """End what is due, even if there was no call. Then take the outcomes of this member's waits."""
        state, member = self._state, self.membership.id
        if self.now >= state.next_deadline or state.queue.by_arrival:
            self.run(self.now, questions.now, ())
        elif self.manager.detector.search_at < math.inf:
            self.manager.detector.reset()  # The last wait has ended in another member's turn.
        if member in state.unconfirmed:
            for change in list(state.unconfirmed[member].values()):
                self._outcomes[change.arrival] = change.outcome
                state.confirm(change.arrival, member)

    def commit(self) -> list[Call]:
        """Move the calls on, now that the turn is in the table, and return those to answer. It is safe to repeat."""
        me, finished = self.membership, []
        for call, _ in self._calls:
            if call.stage is DECIDED and call.arrival:
                me.waits[call.arrival] = call
                call.stage = QUEUED
            elif call.stage is DECIDED:
                call.stage = DONE
            elif call.stage is UNDOING:
                call.stage = ENDED
                if me.waits.get(call.arrival) is call:
                    del me.waits[call.arrival]
            if call.stage is not QUEUED:
                finished.append(call)
        for arrival, outcome in self._outcomes.items():
            if (waiting := me.waits.get(arrival)) is not None:
                waiting.outcome, waiting.token = outcome, outcome.token if isinstance(outcome, Lock) else 0
                waiting.stage = DONE
                del me.waits[arrival]
                finished.append(waiting)
        for call in finished:
            if (block := call.request) is not None and block.scoped and call.token and not call.has_left:
                block.token = call.token
                me.blocks[call.token] = block
        return finished

    # After a commit that got no reply

    def doubt(self, inbox: Inbox) -> None:
        """Put its calls back in the inbox.

        The next turn goes on with them, once it knows whether this one committed.
        """
        self.is_in_doubt = True
        inbox.calls.extendleft(call for call, _ in reversed(self._calls))

    def calls_to_fail(self) -> list[Call]:
        """Return the calls that can't simply be made again. If the turn has committed after all, they are undone."""
        return [call for call, _ in self._calls if call.stage is DECIDED and not call.is_retried]

    def roll_back(self) -> None:
        """Reset its calls, since it didn't commit. The replica has been loaded again, so nothing else is left of it."""
        vars(self.manager.totals).update(self._totals_before)
        for call, before in reversed(self._calls):
            if call.stage is UNDOING:
                call.stage = before
            elif call.stage is DECIDED:
                call.stage = NEW if call.is_retried or not call.has_failed else DONE
                call.outcome = None
                if call.request is not None:
                    call.token = call.arrival = 0

    # What the driver runs

    def _decide(self, manager: LockManager, now: float, call: Call) -> Any:
        operation, me = call.operation, self.membership
        if (call.is_used and call.is_late) or (operation.if_unanswered is RETRY_AS_LOST and not me.runs(call.args[0])):
            return operation.if_closed
        if call.request is None:
            return _perform(manager, now, operation, call.args)
        wanted = replace(call.request)
        if wanted.ttl == math.inf:  # The caller gave no ttl.
            wanted.ttl, wanted.ends_with_member = None, type(wanted.owner) is str
        if wanted.scoped or wanted.ends_with_member:
            wanted.member = me.id
        outcome = _perform(manager, now, operation, (wanted, *call.args[1:]))
        call.member, call.token, call.arrival = me.id, wanted.token, wanted.arrival
        if wanted.arrival:
            call.long_wait = LongWaitCheck(manager, wanted, self._monotonic)
        return outcome

    def _take_back(self, manager: LockManager, now: float, call: Call) -> None:
        assert call.operation.undo is not None
        subject = call.args[0]
        if call.request is not None:
            token, is_used = call.token, call.is_used
            handed = self._state.unconfirmed.get(call.member, {}).get(call.arrival)
            if handed is not None and handed.lock is not None:
                token, claim = handed.lock.token, self._state.live_lock(handed.lock.token)
                is_used = claim is not None and claim.to_lock() != handed.lock
            if is_used and call.is_late and not call.request.scoped:
                return  # It has been renewed, so its owner knows of it.
            arrival = call.arrival if call.member == self.membership.id else 0
            subject = Claim(call.request.owner, (), token=token, arrival=arrival)
        call.operation.undo(manager, now, subject, None if isinstance(call.outcome, BaseException) else call.outcome)

    def _time_out(self, manager: LockManager, now: float, call: Call) -> None:
        if call.member == self.membership.id and (wait := self._state.queue.by_arrival.get(call.arrival)):
            manager.time_out(now, wait.claim)

    def _real_time(self) -> float:
        return self._monotonic

    def _hand_over(self, now: float) -> None:
        self.changes += self._state.changes
        self._state.changes = []


class Membership:
    """The running blocks and the waits of one member, from when it joins until it leaves or is taken for dead."""

    def __init__(self, member: int) -> None:
        self.id = member  # This is 0 while the member isn't in the table.
        # These are the callers' own claims for their running holds and pins, by token.
        self.blocks: dict[int, Claim] = {}
        self.waits: dict[int, Call] = {}  # The key is the wait's arrival.

    def runs(self, block: Claim) -> bool:
        """Return whether the block is running here. If not, it has ended, was never entered, or is the parent's."""
        return self.blocks.get(block.token) is block

    def end_blocks(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if type(change) is Ended:
                self.end_block(change.lock.token, is_lost=change.kind != "released")
            elif type(change) is Unpinned:
                self.end_block(change.token, is_lost=change.revoked)

    def lose_blocks(self, but: Container[int] = ()) -> None:
        for token in list(self.blocks):
            if token not in but:
                self.end_block(token, is_lost=True)

    def end_block(self, token: int, *, is_lost: bool) -> None:
        if (claim := self.blocks.get(token)) is not None:
            claim.revoked = is_lost  # This is first, since a caller that finds its block gone goes by this alone.
            del self.blocks[token]

    def fail_waits(self, inbox: Inbox, error: BaseException | None) -> None:
        waits, self.waits = list(self.waits.values()), {}
        for call in waits:
            call.stage = ENDED
            inbox.fail([call], error or Disconnected(*split_owner(call.args[0].owner)))


def _perform(
    manager: LockManager, now: float, operation: Operation[Any, *tuple[Any, ...]], args: tuple[Any, ...]
) -> Any:
    owner = None if not args else args[0].owner if type(args[0]) is Claim else args[0]
    if type(owner) is tuple and (opened := manager.state.connections.get(owner)) and opened.member != manager.member:
        # Another member has that connection open, as the parent has after a fork.
        return Disconnected(*split_owner(owner)) if operation.if_closed is RAISE else operation.if_closed
    return operation.perform(manager, now, *args)


def _uses(news: News, member: int) -> tuple[dict[int, float], dict[int, float]]:
    """Return when other members have last renewed each lock, and when they have last taken it by its key."""
    renewed_at: dict[int, float] = {}
    shared_at: dict[int, float] = {}
    for item in news:
        if isinstance(item, Gap):
            renewed_at |= dict.fromkeys(item.used, math.inf)
            continue
        for change in item.changes if item.member != member else ():
            if type(change) is Updated:
                renewed = (lock.token for lock in change.locks if not is_in_grace(lock))
                renewed_at |= dict.fromkeys(renewed, item.time.real)
            elif type(change) is Kept:
                renewed_at |= dict.fromkeys(change.tokens, item.time.real)
            elif type(change) is Shared:
                shared_at[change.token] = item.time.real
    return renewed_at, shared_at
