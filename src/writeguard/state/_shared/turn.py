"""What a member decides in one turn.

Its commit may fail. So deciding touches only the engine and the calls' stages, and what a caller can see waits until
the turn has landed.
"""

import math
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ..._engine import questions
from ..._engine.changes import Change, Dequeued, Ended, Left, Unpinned
from ..._engine.claim import Claim, split_owner
from ..._engine.driver import Driver
from ..._engine.history import continued
from ..._engine.manager import LockManager
from ..._runtime.long_waits import LongWaitCheck
from ..._runtime.operations import RAISE, RETRY_AS_LOST
from ..._runtime.runner import first_token
from ..._values.errors import Disconnected
from ..._values.structs import Lock
from .calls import DECIDED, DONE, ENDED, NEW, QUEUED, TIMED_OUT, UNDOING, Call, Stage
from .log import Time
from .membership import Membership

_hears_of_waits = attrgetter("hears_of_waits")


class Turn(Driver):
    def __init__(self, manager: LockManager, membership: Membership, at: Time, monotonic: float) -> None:
        super().__init__(manager)
        self.membership = membership
        self.at = at
        self.changes: list[Change] = []
        self.has_new_history = self.has_longer_history = self.is_in_doubt = False
        self.checksum: int | None = None  # of its entry, once that may have been committed
        self.calls: list[tuple[Call, Stage]] = []  # each with the stage that it had before
        self._monotonic = monotonic
        self._outcomes: dict[int, Lock | Exception | None] = {}  # of this member's waits, by arrival
        self._totals_before = vars(manager.totals).copy()
        manager.member, manager.state.is_recording = membership.id, True
        manager.state.tells_of_waits = any(map(_hears_of_waits, manager.state.members.values()))
        manager.state.next_token = max(manager.state.next_token, first_token(at.now))

    # Deciding

    def keep_history(self, size: int, is_new: bool) -> None:
        """At least this long. Each replica does the same for the turn's entry."""
        state = self._state
        self.has_new_history = is_new and state.history is not None
        self.has_longer_history = size > (0 if state.history is None else state.history.size)
        state.history = continued(state.history, size, is_new, self.at.real)

    def see_to(self, call: Call, objection: BaseException | None) -> None:
        """Do what the call's two states ask for, which may be nothing. An `objection` is a new call's answer."""
        stage, now = call.stage, self.at.now
        if stage is NEW:
            self.calls.append((call, stage))
            call.move_to(DECIDED)  # first: a caller who leaves reads these two in the other order
            if call.is_unwanted(self._monotonic):
                call.move_to(ENDED)
            if call.stage is DECIDED:
                call.outcome = objection or self.run(now, self._perform, (call,))
        elif stage is not ENDED and call.has_left and call.operation.undo is not None:
            call.move_to(UNDOING)
            self.calls.append((call, stage))
            self.run(now, self._take_back, (call,))
        elif stage is QUEUED and call.caller is TIMED_OUT:
            self.calls.append((call, stage))
            self.run(now, self._time_out, (call,))

    def collect_outcomes(self) -> None:
        """End what is due, even if there was no call. Then take the outcomes of this member's waits."""
        if self.at.now >= self._state.next_deadline or self._state.queue.by_arrival:
            self.run(self.at.now, questions.now, ())
        else:
            self.manager.detector.reset()  # the last wait may have ended in another member's turn
        member = self.membership.id
        for change in list(self._state.unconfirmed.get(member, {}).values()):
            self._outcomes[change.arrival] = change.outcome
            self._state.confirm(change.arrival, member)

    def _perform(self, manager: LockManager, now: float, call: Call) -> Any:
        operation, args, me = call.operation, call.args, self.membership
        owner = None if not args else args[0].owner if type(args[0]) is Claim else args[0]
        if type(owner) is tuple and owner in (opened := self._state.connections) and opened[owner].member != me.id:
            # Another member has that connection open, as the parent has after a fork.
            return Disconnected(*split_owner(owner)) if operation.if_closed is RAISE else operation.if_closed
        if (call.is_used and call.is_late) or (operation.if_unanswered is RETRY_AS_LOST and not me.runs(args[0])):
            return operation.if_closed
        if call.request is None:
            return operation.perform(manager, now, *args)
        wanted = replace(call.request, member=me.id if call.request.scoped else 0)
        if wanted.ttl == math.inf:  # none was stated
            wanted.ttl = None
        outcome = operation.perform(manager, now, wanted, *args[1:])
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
                return  # it has been renewed, so its owner knows of it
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

    # Its end

    def concerned(self) -> tuple[set[int], list[int]]:
        """The other members that have to hear of it, and those that have left."""
        members, gone, has_events = set(), [], False
        for change in self.changes:
            if type(change) is Dequeued or type(change) is Ended or type(change) is Unpinned:
                members.add(change.member)
            elif type(change) is Left:
                gone.append(change.member)
            has_events = has_events or hasattr(change, "seq")
        for record in self._state.members.values() if has_events else ():
            if record.listens:
                members.add(record.member)
        return members - {0, self.membership.id}, gone

    def land(self) -> list[Call]:
        """It is in the table. Returns the calls that are done, or have ended. It is safe to repeat."""
        me = self.membership
        for call, _ in self.calls:
            if call.stage is DECIDED and call.arrival:
                me.waits[call.arrival] = call
                call.move_to(QUEUED)
            elif call.stage is DECIDED:
                call.move_to(DONE)
            elif call.stage is UNDOING:
                call.move_to(ENDED)
                if me.waits.get(call.arrival) is call:
                    del me.waits[call.arrival]
        finished = [call for call, _ in self.calls if call.stage is not QUEUED]
        for arrival, outcome in self._outcomes.items():
            if (waiting := me.waits.get(arrival)) is not None:
                waiting.outcome, waiting.token = outcome, outcome.token if isinstance(outcome, Lock) else 0
                waiting.move_to(DONE)
                del me.waits[arrival]
                finished.append(waiting)
        for call in finished:
            me.start_block(call)
        return finished

    def roll_back(self) -> None:
        """It isn't in the table. The replica has been loaded again, so this is all that is left of it."""
        vars(self.manager.totals).update(self._totals_before)
        for call, before in reversed(self.calls):
            if call.stage is UNDOING:
                call.move_to(before)
            elif call.stage is DECIDED:
                call.move_to(NEW if call.is_retried or not call.has_failed else DONE)
                call.outcome = None
                if call.request is not None:
                    call.token = call.arrival = 0
