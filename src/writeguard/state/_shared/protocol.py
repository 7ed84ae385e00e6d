"""What a member of a shared table does. It has no thread, socket or clock: a `Process` and a `Database` bring those.

In a turn it applies the others' changes, sees to the calls in its inbox, and commits its own changes. Only then does
it answer anyone. Any thread may `act`, one at a time, and any may `submit` or `abandon` a call meanwhile.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from enum import Enum, auto
from logging import INFO

from msgspec.structs import replace

from ..._engine.changes import Dequeued, Ended, Left, Unpinned
from ..._engine.claim import split_owner
from ..._engine.manager import LockManager
from ..._runtime.callbacks import logger
from ..._runtime.events import EventBus, log_lines
from ..._runtime.operations import CLOSE, DROP, FAIL, RAISE
from ..._runtime.runner import CLOCK_FAILED, Settings, first_token
from ..._runtime.wakers import Waker
from ..._values.errors import Disconnected, GuardClosed, StateError, Unavailable
from ..._values.structs import Lock
from ..._values.text import printable
from .._identity import Corrupt
from .calls import DECIDED, DONE, ENDED, GONE, NEW, PENDING, SERVED, UNDOING, Call, Caller
from .database import Database, Opening, Removed
from .follower import Follower, Gap
from .late import note_uses
from .log import Entry, Time
from .membership import Membership
from .process import Process
from .replica import Replica
from .turn import Turn

_POLL = 0.25  # seconds between turns while it has something to hear of, in case a wake-up is lost or a holder dies
_IDLE_POLL = 1.0  # and between looks at whether the table has gone back, which take no turn
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_MOST_CALLS = 1000  # in one turn, so that the others get theirs


class Standing(Enum):
    OUTSIDE = auto()  # it isn't in the table, and joins when it has a call
    JOINING = auto()  # it takes turns until one lands, since its former self may still be in the table
    JOINED = auto()
    CLOSING = auto()  # it refuses new work, and leaves once no block is running
    CLOSED = auto()


OUTSIDE, JOINING, JOINED, CLOSING, CLOSED = Standing

_NEXT_STANDINGS = {
    OUTSIDE: (OUTSIDE, JOINING, CLOSED),
    JOINING: (JOINING, JOINED, CLOSING, OUTSIDE, CLOSED),
    JOINED: (JOINING, CLOSING, OUTSIDE, CLOSED),
    CLOSING: (CLOSING, CLOSED),
    CLOSED: (),
}


class MemberProtocol:
    def __init__(
        self,
        database: Database,
        process: Process,
        manager: LockManager,
        events: EventBus,
        settings: Settings,
        timeout: float,
    ) -> None:
        self._database = database
        self._process = process
        self._manager = manager
        self._state = manager.state
        self._events = events
        self._clock = settings.clock
        self._timeout = timeout
        self.replica = Replica(manager.state, database.place, settings.style)
        self._follower = Follower(self.replica, database, manager.detector)
        self.standing = OUTSIDE
        self.me = Membership(0)
        self._former_ids: list[int] = []
        self._inbox: deque[Call] = deque()
        self._doubtful: Turn | None = None  # one that failed, until the table says whether it landed
        self._untaken: list[weakref.ref[Call]] = []  # answers to tasks, whose loops may close before they run again
        self._failure: Exception | None = None  # of the last turn
        self.pause = 0.0
        self._closes_by = math.inf
        self._logged: set[str] = set()  # the subjects that have been logged, and aren't to be again while they last

    # For the callers

    def submit(self, call: Call) -> None:
        self._inbox.append(call)
        if self.standing is CLOSED:
            self._turn_away(self._empty_the_inbox(), GuardClosed())
        else:
            self._process.wake_member()

    def abandon(self, call: Call, caller: Caller) -> bool:
        """Its caller won't take the answer. Returns whether there is something left to do about it."""
        if call.caller is not GONE:
            call.caller = caller
        if call.stage is NEW and call.operation.if_caller_leaves is DROP:
            with suppress(ValueError, IndexError):
                self._inbox.remove(call)  # only to free it, since the member would drop it too
            return False
        if not call.is_settled:
            self.submit(call)
        return not call.is_settled

    def close_call(self, timeout: float) -> Call:
        call = Call(CLOSE, (self._close,), now := self._process.monotonic())
        self._closes_by = min(self._closes_by, now + timeout)
        return call

    def close_soon(self, waker: Waker | None = None) -> float:
        """Returns the monotonic time until which that is worth waiting for. The first close decides."""
        call = self.close_call(self._timeout)
        call.waker = waker
        self.submit(call)
        return self._closes_by

    def unavailable(self) -> Unavailable:
        place, cause = self._database.place, str(self._failure or self._database.why_stuck())
        self._log_outage(cause)
        return Unavailable(f"The shared table {place} didn't answer within {self._timeout:g} s. {cause}", place)

    def is_surely_alive(self) -> bool:
        return self._database.is_surely_alive()

    # For whatever runs its turns

    @property
    def has_ended(self) -> bool:
        return self.standing is CLOSED

    @property
    def has_calls(self) -> bool:
        return bool(self._inbox)

    def longest_sleep(self) -> float | None:
        if self.standing is JOINING:
            return 0
        if self.me.waits or self._events.listeners:
            lease = self._state.next_deadline - self.replica.last_reading
            search = self._manager.detector.search_at - self._process.monotonic()
            return _POLL if self._failure or "clock" in self._logged else max(0.001, min(_POLL, lease, search))
        if self.me.blocks or self._untaken or self.standing is CLOSING:
            return _POLL
        return None if self.standing is OUTSIDE else _IDLE_POLL

    def act(self) -> None:
        try:
            if self._untaken:
                self._abandon_the_untaken()
            if self.standing is OUTSIDE and self._inbox and all(c.operation is CLOSE for c in list(self._inbox)):
                self._end()  # just to close, it mustn't make a deleted table anew
            elif self._needs_a_turn():
                self._take_turn()
            self._failure, self.pause = None, 0.0
        except Exception as error:
            self._recover_from(error)

    def _needs_a_turn(self) -> bool:
        if self._inbox or self._events.listeners or self.standing is OUTSIDE:
            return bool(self._inbox or self._events.listeners)
        if self.standing is not JOINED or self._failure or self.me.waits or self.me.blocks:
            return True
        # A table that has gone back may have a block of this member's again, which nobody else would end.
        return self._database.may_have_gone_back(self.replica.position, self.replica.checksum)

    def _move_to(self, standing: Standing) -> None:
        assert standing in _NEXT_STANDINGS[self.standing], (self.standing, standing)
        self.standing = standing

    # A turn

    def _take_turn(self) -> None:
        opening = self._begin()
        at, read_at, clock_error = self._read_the_time(opening)
        if not self.me.id:
            self._enrol()
        turn = Turn(self._manager, self.me, at, read_at)
        try:
            self._state.next_token = max(self._state.next_token, first_token(at.now))
            dead = self._remove_the_dead(at.now)
            self._see_to_the_calls(turn, read_at, clock_error)
            turn.collect_outcomes()
            self._update_own_record(at.now)
            turn.settle(at.now)
            self._commit(turn)
        except BaseException:
            self.replica.mark_stale()
            self._doubtful = turn
            self._inbox.extendleft(call for call, _ in reversed(turn.calls))
            raise
        self._former_ids = []
        if self.standing is JOINING:
            self._move_to(JOINED)
        if "outage" in self._logged:
            self._logged.discard("outage")
            dead.append(f"The shared table {printable(self._database.place)} answers again.")
        if logger.isEnabledFor(INFO):
            self._process.callbacks.inform([*dead, *log_lines(turn.changes)])
        finished = turn.land()
        self._tell_the_news()
        if self.standing is CLOSING:
            self._events.close()
            if self.me.id not in self._state.members:
                self._end()  # first, so that `close` returns only once the files are let go
        self._answer(finished)

    def _begin(self) -> Opening:
        """Take the turn, and settle all that depends on what has happened since the last."""
        follower, doubtful = self._follower, self._doubtful
        try:
            opening = follower.begin(self.me.id, doubtful.checksum if doubtful else None, self._failure is not None)
        finally:
            if follower.has_gone_back:
                follower.has_gone_back = False
                self._lose_everything("has gone back to an earlier state")
        if follower.news:
            note_uses(self._inbox, follower.news, self.me.id, opening.real - self._process.monotonic())
        if doubtful is not None:
            self._doubtful = None
            if doubtful.checksum == self.replica.last_checksums.get(doubtful.membership.id, -1):
                finished = doubtful.land()
                self._tell_the_news()
                self._answer(finished)
            else:
                doubtful.roll_back()
        if any(type(item) is Gap for item in follower.news):
            self._tell_the_news()  # before a new listener could be made to lag
        if self.me.id and self.me.id not in self._state.members:
            self._lose_everything(None if self.standing is not JOINED else "has taken this member for dead")
        return opening

    def _read_the_time(self, opening: Opening) -> tuple[Time, float, BaseException | None]:
        """The table's time, a monotonic time at which that wasn't yet read, and what the clock raised if it did."""
        monotonic = self._process.monotonic()
        if self._clock is None:
            return (
                self.replica.tell_time(opening.real, opening.real, (opening.read_at, monotonic)),
                opening.read_at,
                None,
            )
        try:
            first_token(reading := self._clock.read())
        except BaseException as error:
            if not self.replica.position:
                raise _Final from error
            if "clock" not in self._logged and self.standing is JOINED:
                self._logged.add("clock")
                self._process.callbacks.log(CLOCK_FAILED, repr(error))
            return self.replica.last_time(opening.real), monotonic, error
        self._logged.discard("clock")
        return self.replica.tell_time(reading, opening.real, None), monotonic, None

    def _enrol(self) -> None:
        record = self._process.introduce()
        if self.standing is not CLOSING:
            self._move_to(JOINING)
        self._database.enrol(record.member)
        self.me = Membership(record.member)
        self._state.join(record)

    def _remove_the_dead(self, now: float) -> list[str]:
        """Returns the lines to log."""
        members, lines = self._state.members, []
        former = [member for member in self._former_ids if member in members]
        for member in former + self._database.dead(members.keys() - {self.me.id, *former}):
            host, pid = printable(members[member].host), members[member].pid
            lines.append(f"The member in process {pid} on {host} counts as dead, and was removed.")
            self._manager.remove_member(now, member)
        return lines

    def _see_to_the_calls(self, turn: Turn, read_at: float, clock_error: BaseException | None) -> None:
        if self._state.changes:
            turn.settle(turn.at.now)  # those who waited for the dead go first
        for _ in range(_MOST_CALLS):
            try:
                call = self._inbox.popleft()
            except IndexError:
                return
            # A lease mustn't begin before its call, and a call can't be taken back before it has landed.
            if call.made_at > read_at or call.stage is DECIDED or call.stage is UNDOING:
                self._inbox.appendleft(call)
                return
            objection = GuardClosed() if self.standing is CLOSING else clock_error
            turn.see_to(call, objection if call.operation.if_closed is RAISE else None)

    def _close(self, now: float) -> None:
        self._move_to(CLOSING)
        self._manager.cut_off_member(now, self.me.id, GuardClosed())

    def _update_own_record(self, now: float) -> None:
        record = self._state.members[self.me.id]
        if self.standing is CLOSING:
            if not any(claim.member == record.member for claim in self._state.claims.by_token.values()):
                self._manager.remove_member(now, record.member)
        elif record.listens != bool(self._events.listeners):
            self._state.join(replace(record, listens=not record.listens))

    def _commit(self, turn: Turn) -> None:
        if not turn.changes and turn.at.offset == self.replica.time.offset:
            self._database.commit(None, (), ())
            return
        entry, write = self.replica.prepare(self.me.id, turn.at, turn.changes)
        turn.checksum = write.entry.checksum
        self._database.commit(write, self._concerned(entry), [c.member for c in turn.changes if type(c) is Left])
        self.replica.note_written(entry, write)
        self._follower.news.append(entry)

    def _concerned(self, entry: Entry) -> set[int]:
        """The other members that have to hear of this entry."""
        members, has_events = set(), False
        for change in entry.changes:
            if type(change) is Dequeued or type(change) is Ended or type(change) is Unpinned:
                members.add(change.member)
            has_events = has_events or hasattr(change, "seq")
        if has_events:
            members.update(record.member for record in self._state.members.values() if record.listens)
        return members - {0, self.me.id}

    # Telling

    def _answer(self, calls: list[Call]) -> None:
        for call in calls:
            if call.stage is DONE and call.result is PENDING:
                self._note_a_grant(call)
                call.result = call.outcome
        self._wake(calls)

    def _note_a_grant(self, call: Call) -> None:
        if call.token in self.me.blocks and call.token not in self._state.claims.by_token:
            self.me.end_block(call.token, is_lost=True)  # it ended before this member heard that it had begun
        if call.operation.undo is not None and (waker := call.waker) is not None and waker.loop is not None:
            self._untaken.append(weakref.ref(call))
        has_no_lease = call.request is not None and call.request.ttl == math.inf and isinstance(call.outcome, Lock)
        if has_no_lease and call.outcome.connection is None and "no lease" not in self._logged:
            self._logged.add("no lease")
            self._process.callbacks.warn(
                "A lock with no lease was granted to a plain name. On a shared table it outlives this process, and "
                "stays until someone releases it. Pass ttl or default_ttl, or math.inf if that is what you mean."
            )

    def _tell_the_news(self) -> None:
        news, self._follower.news = self._follower.news, []
        for item in news:
            if isinstance(item, Gap):
                self._events.skip_to(item.seq)
                self.me.lose_blocks(but=self._state.claims.by_token)
                continue
            if self.me.blocks:
                self.me.end_blocks(item.changes)
            if self._events.listeners:
                self._events.publish(item.changes, self._state.lock_count)

    def _wake(self, calls: list[Call]) -> None:
        self._process.tell([waker for call in calls if (waker := call.waker) is not None])

    def _abandon_the_untaken(self) -> None:
        untaken, self._untaken = self._untaken, []
        for reference in untaken:
            if (call := reference()) is not None and (waker := call.waker) is not None:
                is_gone = waker.is_gone()  # first, since a loop can close just after its task has had the answer
                if call.caller is SERVED or call.has_left:
                    continue
                if is_gone:
                    self.abandon(call, GONE)
                else:
                    self._untaken.append(reference)

    def _log_outage(self, cause: str) -> None:
        if "outage" not in self._logged:
            self._logged.add("outage")
            self._process.callbacks.inform(
                [printable(f"The shared table {self._database.place} is unavailable. {cause}")]
            )
            self._process.tell()

    # Failing and ending

    def _recover_from(self, error: Exception) -> None:
        self._database.abort()
        is_repeated = self._failure is not None and not isinstance(self._failure, StateError | Removed)
        self._failure, self.pause = error, min(2 * self.pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        place = self._database.place
        if isinstance(error, Unavailable):
            self._log_outage(str(error))
            self._fail_the_decided(str(error))
        elif isinstance(error, Corrupt | Removed):
            self._fail_the_decided(f"{error} Try again.")
            self._lose_everything("was deleted" if isinstance(error, Removed) else None)
            if isinstance(error, Corrupt):
                self._database.give_up_on(error)
            self._step_outside()
        elif isinstance(error, StateError | _Final) or is_repeated:
            cause = error.__cause__ if isinstance(error, _Final) else error
            calls, self._doubtful = self._empty_the_inbox(), None
            is_closing = any(call.operation is CLOSE for call in calls)
            self._lose_everything(None, GuardClosed() if is_closing else cause)
            self._step_outside()
            if is_closing and not self.has_ended:
                self._end()
            self._turn_away(calls, cause)
        else:
            # Nobody foresaw this one. What lets go of something gets one more turn, since nobody else would end that.
            self._process.callbacks.log("A turn at the shared table %s failed with %s.", printable(place), repr(error))
            calls = [call for call in list(self._inbox) if call.operation.if_unanswered is FAIL]
            for call in (call for call in calls if call.stage is NEW or call.stage is DECIDED):
                call.fail(error)
                call.is_due_at = -math.inf
            self._wake(calls)

    def _fail_the_decided(self, message: str) -> None:
        """Their turn may have landed or not. If it has, they are taken back."""
        calls = [] if self._doubtful is None else [call for call, _ in self._doubtful.calls]
        for call in calls:
            if call.stage is DECIDED and not call.is_retried:
                call.fail(Unavailable(message, self._database.place))
        self._wake(calls)

    def _step_outside(self) -> None:
        """Stop showing life, so that the others end whatever this member has in the table."""
        self.replica.mark_stale()
        self._database.close()
        if self.standing is CLOSING:
            self._end()
        else:
            self._move_to(OUTSIDE)

    def _lose_everything(self, what_happened: str | None, error: BaseException | None = None) -> None:
        """This member isn't in the table any more."""
        me, self.me = self.me, Membership(0)
        if not me.id:
            return
        self._former_ids.append(me.id)
        if self.standing is JOINED:
            self._move_to(JOINING)
        if what_happened is not None:
            message = "The shared table %s %s. This member's blocks, waits and connections have ended."
            self._process.callbacks.warn(message, printable(self._database.place), what_happened)
        me.lose_blocks()
        waits, me.waits = list(me.waits.values()), {}
        for call in waits:
            call.move_to(ENDED)
            call.fail(error or Disconnected(*split_owner(call.args[0].owner)))
        self._wake(waits)

    def _empty_the_inbox(self) -> list[Call]:
        calls = []
        with suppress(IndexError):
            while call := self._inbox.popleft():
                calls.append(call)
        return calls

    def _turn_away(self, calls: list[Call], error: BaseException | None) -> None:
        for call in calls:
            is_harmless = call.operation.if_closed is not RAISE and self.has_ended
            call.move_to(ENDED)
            if not is_harmless:
                call.fail(error)
            elif call.result is PENDING:
                call.result = call.operation.if_closed
        self._wake(calls)

    def _end(self) -> None:
        self._database.close()
        self._events.close()
        self._state.clear()
        self._move_to(CLOSED)
        self._turn_away(self._empty_the_inbox(), GuardClosed())


class _Final(Exception):
    """Its cause is no `StateError`, but trying again won't help either."""
