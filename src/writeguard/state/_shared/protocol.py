"""What a member of a shared table does. It has no thread, socket or clock: a `Process` and a `Database` bring those.

In a turn it applies the others' changes, sees to the calls in its inbox, and commits its own changes. Only then does
it answer anyone. Any thread may `act`, one at a time, and any may use the inbox meanwhile.

While nothing unusual is going on, a caller takes the turn for its own call, which saves two switches of thread. An
interrupt can cut that short anywhere. It then counts as a turn whose commit got no reply, and `act` finds out the rest.
"""

import math
from collections import deque
from enum import Enum, auto

from msgspec.structs import replace

from ..._engine.changes import Joined
from ..._engine.claim import Claim, split_owner
from ..._engine.manager import LockManager
from ..._runtime.events import EventBus
from ..._runtime.operations import CLOSE, FAIL, RAISE
from ..._runtime.runner import Settings, first_token
from ..._runtime.wakers import Waker
from ..._values.errors import Disconnected, GuardClosed, StateError, Unavailable
from .._identity import SHARED_TABLE, Corrupt, old_members
from .calls import DECIDED, ENDED, NEW, UNDOING, Call
from .database import Database, Opening, Removed, TurnTaken
from .follower import Follower
from .inbox import Inbox
from .late import note_uses
from .log import Time
from .membership import Membership
from .notices import Notices
from .process import Process
from .replica import Gap, Replica
from .turn import Turn

_POLL = 0.25  # seconds between turns while it has something to hear of, in case a wake-up is lost or a holder dies
_IDLE_POLL = 1.0  # and between looks at whether the table has gone back, which take no turn
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_MOST_SAVED_BY_A_CALLER = 1000  # held paths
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
    JOINING: (JOINING, JOINED, CLOSING, OUTSIDE),
    JOINED: (JOINING, CLOSING, OUTSIDE),
    CLOSING: (CLOSING, CLOSED),
    CLOSED: (),
}


class _NoFirstTime(Exception):
    """The clock raised its cause, and a table that is new has no earlier time to go by."""


_AN_INTERRUPT = Exception()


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
        self._history_size = settings.history
        self._needs_new_history = False  # it has seen writes that the table has lost
        self._timeout = timeout
        self.inbox = Inbox(process)
        self.replica = Replica(manager.state, database.place, settings.style)
        self._follower = Follower(self.replica, database, manager.detector)
        self._notices = Notices(process, database.place)
        self.standing = OUTSIDE
        self.me = Membership(0)
        self._former_ids: list[int] = []
        self._doubtful: Turn | None = None  # the one under way, or one that failed, until it is known to have landed
        self._failure: Exception | None = None  # of the last turn
        self._cut_short_by: Exception | None = None  # if a caller's turn never finished
        self._watches_until = -math.inf  # callers may begin blocks without waking it
        self._checks_waits_at = -math.inf
        self.pause = 0.0
        self._closes_by = math.inf

    # For the callers

    def close_call(self, timeout: float) -> Call:
        call = Call(CLOSE, (self._close,), self._process.monotonic(), timeout)
        self._closes_by = min(self._closes_by, call.is_due_at)
        return call

    def close_soon(self, waker: Waker | None = None) -> float:
        """Returns the monotonic time until which that is worth waiting for. The first close decides."""
        call = self.close_call(self._timeout)
        call.waker = waker
        self.inbox.submit(call)
        return self._closes_by

    def unavailable(self) -> Unavailable:
        place, cause = self._database.place, str(self._failure or self._database.why_stuck())
        self._notices.outage(cause)
        return Unavailable(f"The shared table {place} didn't answer within {self._timeout:g} s. {cause}", place)

    def is_surely_alive(self) -> bool:
        return self._database.is_surely_alive()

    def fence_sql(self, block: Claim) -> str | None:
        me = self.me
        return self._database.fence_sql(me.id) if me.runs(block) else None

    # For whatever runs its turns

    @property
    def has_ended(self) -> bool:
        return self.standing is CLOSED

    @property
    def has_calls(self) -> bool:
        return bool(self.inbox.calls)

    def longest_sleep(self) -> float:
        if self.standing is JOINING:
            return 0
        if self.me.waits or self._events.listeners:
            lease = self._state.next_deadline - self.replica.last_reading
            search = self._manager.detector.search_at - self._process.monotonic()
            return _POLL if self._failure or self._notices.has_clock_failed else max(0.001, min(_POLL, lease, search))
        is_watching = self._process.monotonic() < self._watches_until
        if self.me.blocks or self.inbox.untaken or self.standing is CLOSING or is_watching:
            return _POLL
        return math.inf if self.standing is OUTSIDE else _IDLE_POLL

    def act(self) -> None:
        try:
            if self._cut_short_by is not None:
                self._mend()
            if self.inbox.untaken:
                self.inbox.abandon_the_untaken()
            if self.standing is OUTSIDE and {call.operation for call in list(self.inbox.calls)} == {CLOSE}:
                self._end()  # just to close, it mustn't make a deleted table anew
            elif self._needs_a_turn():
                self._take_turn(self._begin(), self.inbox.calls)
            self._failure, self.pause = None, 0.0
        except Exception as error:
            self._recover_from(error)

    def act_for(self, call: Call) -> bool:
        """On its caller's thread, who submits it if it has no result then. Returns whether to try again in a moment."""
        if not self._is_quiet():
            return False
        try:
            self._cut_short_by = _AN_INTERRUPT
            if (opening := self._follower.try_begin(call.is_due_at)) is not None:
                self._note_uses(opening)
                is_long = self.replica.needs_checkpoint() and self.replica.size > _MOST_SAVED_BY_A_CALLER
                if self.me.id in self._state.members and not is_long:
                    self._take_turn(opening, deque((call,)))
                else:
                    self._database.abort()
            if self.me.blocks:
                self._watch(call.made_at)
            self._cut_short_by = None
        except TurnTaken:
            self._cut_short_by = None
            return True
        except (StateError, Removed) as error:
            self._cut_short_by = error
        except BaseException:
            self._process.wake_member()
            raise
        return False

    def _is_quiet(self) -> bool:
        """Whether a turn would serve no other caller, run none of the program's code, and have nothing to clear up."""
        serves_others = self.inbox.calls or self.me.waits or self._events.listeners
        is_unsettled = self._cut_short_by or self._failure or self._former_ids
        return self.standing is JOINED and self._clock is None and not (serves_others or is_unsettled)

    def _watch(self, monotonic: float) -> None:
        """A member with blocks sleeps less. It is woken for that once, and not for each block."""
        if monotonic >= self._watches_until:
            self._process.wake_member()
        self._watches_until = monotonic + _IDLE_POLL

    def _mend(self) -> None:
        error, self._cut_short_by = self._cut_short_by, None
        self._database.mend()
        if self.replica.is_applying:
            self.replica.mark_stale()
        self._doubt_the_turn()
        if error is not None and error is not _AN_INTERRUPT:
            raise error

    def _needs_a_turn(self) -> bool:
        if self.inbox.calls or self._events.listeners:
            return True
        if self.standing is OUTSIDE:
            return False
        is_unsettled = self.standing is not JOINED or self._failure or self._former_ids or self.replica.is_stale
        if is_unsettled or self.me.waits or self.me.blocks:
            return True
        # A table that has gone back may have a block of this member's again, which nobody else would end.
        return self._database.may_have_gone_back(self.replica.position, self.replica.checksum)

    def _move_to(self, standing: Standing) -> None:
        assert standing in _NEXT_STANDINGS[self.standing], (self.standing, standing)
        self.standing = standing

    # A turn

    def _take_turn(self, opening: Opening, calls: deque[Call]) -> None:
        at, read_at, clock_error = self._read_the_time(opening)
        is_migrating = opening.version < SHARED_TABLE.version and self.replica.position > 0
        if is_migrating:
            self._require_no_old_members()
        if not self.me.id:
            self._enrol()
        turn = self._doubtful = Turn(self._manager, self.me, at, read_at)
        if self._history_size or self._state.history is not None:
            turn.keep_history(self._history_size, self._needs_new_history)
        dead = self._remove_the_dead(turn)
        self._see_to_the_calls(calls, turn, read_at, clock_error)
        turn.collect_outcomes()
        self._update_own_record(turn)
        self._commit(turn, is_migrating)
        if self._former_ids:
            self._former_ids = [member for member in self._former_ids if member in self._state.members]
        self._needs_new_history = False
        if self.standing is JOINING:
            self._move_to(JOINED)
        self._notices.turn(dead, turn.changes)
        finished = self._land(turn)
        self._doubtful = None
        if self.me.waits and read_at >= self._checks_waits_at:
            self._check_long_waits(at.now, read_at)
        if self.standing is CLOSING:
            self._events.close()
            if self.me.id not in self._state.members:
                self._end()  # first, so that `close` returns only once the files are let go
        self.inbox.answer(finished)

    def _check_long_waits(self, now: float, monotonic: float) -> None:
        """Reading all the waits at every turn would make each hand-over as slow as the queue is long."""
        self._checks_waits_at = monotonic + _POLL
        for arrival, call in self.me.waits.items():
            if call.long_wait is not None:
                call.long_wait.make(self._manager, now, arrival, monotonic, self._process.callbacks)

    def _begin(self) -> Opening:
        """Take the turn, and settle all that depends on what has happened since the last."""
        follower, doubtful = self._follower, self._doubtful
        try:
            opening = follower.begin(self.me.id, doubtful.checksum if doubtful else None, self._failure is not None)
        finally:
            if follower.has_gone_back:
                follower.has_gone_back, self._needs_new_history = False, True
                self._lose_everything("has gone back to an earlier state")
        self._note_uses(opening)
        if doubtful is not None:
            self._doubtful = None
            if doubtful.checksum == self.replica.last_checksums.get(doubtful.membership.id, -1):
                self.inbox.answer(self._land(doubtful))
            else:
                doubtful.roll_back()
        if Gap in map(type, follower.news):
            self._tell_the_news()  # before a new listener could be made to lag
        if self.me.id and self.me.id not in self._state.members:
            self._lose_everything("has taken this member for dead" if self.standing is JOINED else None)
        return opening

    def _note_uses(self, opening: Opening) -> None:
        if self._follower.news and self.inbox.calls:
            note_uses(self.inbox.calls, self._follower.news, self.me.id, opening.real - self._process.monotonic())

    def _read_the_time(self, opening: Opening) -> tuple[Time, float, BaseException | None]:
        """The table's time, a monotonic time at which that wasn't yet read, and what the clock raised if it did."""
        real, read_at, monotonic = opening.real, opening.read_at, self._process.monotonic()
        if self._clock is None:
            return self.replica.tell_time(real, real, (read_at, monotonic)), read_at, None
        try:
            first_token(reading := self._clock.read())  # which refuses a reading that is too large
        except BaseException as error:
            if not self.replica.position:
                raise _NoFirstTime from error
            self._notices.clock(error)
            return self.replica.last_time(real), monotonic, error
        self._notices.clock(None)
        return self.replica.tell_time(reading, real, None), monotonic, None

    def _require_no_old_members(self) -> None:
        """A member of format 1 would let two blocks of one owner run at once, so it can't stay in the table.

        Those that have died are removed by this turn, as any dead member is, and its checkpoint is in the new format.
        """
        members = self._state.members
        gone = self._database.dead_of_format_1(members.keys())
        if alive := [record for member, record in members.items() if member not in gone]:
            raise old_members(self._database.place, alive)

    def _enrol(self) -> None:
        record = self._process.introduce()
        if self.standing is not CLOSING:
            self._move_to(JOINING)
        self._database.enrol(record.member)
        self.me = Membership(record.member)
        self._state.join(record)

    def _remove_the_dead(self, turn: Turn) -> list[Joined]:
        members = self._state.members
        former = sorted(members.keys() & self._former_ids) if self._former_ids else []
        ids = self._database.retire(former) if former else []
        ids += self._database.dead(members.keys() - {self.me.id, *former})
        if not (ids or former):
            return []
        dead = [members[member] for member in ids]
        for member in sorted({*former} - {*ids}):  # a transaction has fenced it, so its blocks stay for now
            self._manager.cut_off_member(turn.at.now, member)
        for member in ids:
            self._manager.remove_member(turn.at.now, member)
        turn.settle(turn.at.now)  # those who waited for them go first
        return dead

    def _see_to_the_calls(
        self, calls: deque[Call], turn: Turn, read_at: float, clock_error: BaseException | None
    ) -> None:
        for _ in range(min(len(calls), _MOST_CALLS)):
            try:
                call = calls.popleft()
            except IndexError:  # its caller has taken it out
                return
            # A lease mustn't begin before its call, and a call can't be taken back before it has landed.
            if call.made_at > read_at or call.stage is DECIDED or call.stage is UNDOING:
                calls.appendleft(call)
                return
            objection = GuardClosed() if self.standing is CLOSING else clock_error
            turn.see_to(call, objection if call.operation.if_closed is RAISE else None)

    def _close(self, now: float) -> None:
        self._move_to(CLOSING)
        self._manager.cut_off_member(now, self.me.id, GuardClosed())

    def _update_own_record(self, turn: Turn) -> None:
        record = self._state.members[self.me.id]
        if self.standing is CLOSING:
            if not any(claim.member == record.member for claim in self._state.claims.by_token.values()):
                self._manager.remove_member(turn.at.now, record.member)
        elif record.listens or self._events.listeners:
            listens, hears_of_waits = bool(self._events.listeners), self._events.hears_of_waits()
            if (listens, hears_of_waits) != (record.listens, record.hears_of_waits):
                self._state.join(replace(record, listens=listens, hears_of_waits=hears_of_waits))
        if self._state.changes:
            turn.settle(turn.at.now)

    def _commit(self, turn: Turn, is_migrating: bool) -> None:
        has_news = turn.changes or turn.has_new_history or turn.has_longer_history
        if not has_news and turn.at.offset == self.replica.time.offset:
            self._database.commit(None, (), ())
            return
        entry, write = self.replica.prepare(self.me.id, turn.at, turn.changes, turn.has_new_history, is_migrating)
        turn.checksum = write.entry.checksum
        self._database.commit(write, *turn.concerned())
        self._follower.news.append(entry)
        self.replica.note_written(entry, write)

    def _land(self, turn: Turn) -> list[Call]:
        """Returns the calls to answer."""
        finished = turn.land()
        self._tell_the_news()
        for call in finished:
            if call.token in self.me.blocks and call.token not in self._state.claims.by_token:
                self.me.end_block(call.token, is_lost=True)  # it ended before this member heard that it had begun
            if call.request is not None and call.request.ttl == math.inf:
                self._notices.no_lease(call.outcome)
        return finished

    def _tell_the_news(self) -> None:
        for item in self._follower.news:
            if isinstance(item, Gap):
                self._events.skip_to(item.seq)
                self.me.lose_blocks(but=self._state.claims.by_token)
                continue
            if self.me.blocks:
                self.me.end_blocks(item.changes)
            if self._events.listeners:
                self._events.publish(item.changes, self._state.lock_count)
        self._follower.news = []

    # Failing and ending

    def _recover_from(self, error: Exception) -> None:
        self._database.abort()
        self._doubt_the_turn()
        is_repeated = self._failure is not None and not isinstance(self._failure, StateError | Removed)
        # It finds damage anew at every other try, and a caller who gives up at either should hear the same.
        self._failure = error.while_members_remain() if isinstance(error, Corrupt) else error
        self.pause = min(2 * self.pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        if isinstance(error, Unavailable):
            self._notices.outage(str(error))
            self._fail_the_decided(str(error))
        elif isinstance(error, Corrupt | Removed):
            self._fail_the_decided(f"{error} Try again.")
            self._lose_everything("was deleted" if isinstance(error, Removed) else None)
            if isinstance(error, Corrupt):
                self._database.give_up_on(error)
            self._step_outside()
        elif isinstance(error, StateError | _NoFirstTime) or is_repeated:
            self._give_up(error.__cause__ if isinstance(error, _NoFirstTime) else error)
        else:
            # What lets go of something gets one more turn, since nobody else would end that.
            self._notices.unforeseen(error)
            calls = [
                c for c in list(self.inbox.calls) if c.operation.if_unanswered is FAIL and c.stage in (NEW, DECIDED)
            ]
            for call in calls:
                call.is_due_at = -math.inf
            self.inbox.fail(calls, error)

    def _doubt_the_turn(self) -> None:
        """The next one loads the table, to see whether this one has landed, and then goes on with its calls."""
        if (turn := self._doubtful) is not None and not turn.is_in_doubt:
            self.replica.mark_stale()
            turn.is_in_doubt = True
            self.inbox.calls.extendleft(call for call, _ in reversed(turn.calls))

    def _fail_the_decided(self, message: str) -> None:
        """Their turn may have landed or not. If it has, they are taken back."""
        for call, _ in () if self._doubtful is None else self._doubtful.calls:
            if call.stage is DECIDED and not call.is_retried:
                self.inbox.fail([call], Unavailable(message, self._database.place))

    def _give_up(self, error: BaseException | None) -> None:
        """Trying again won't help. A later call starts anew."""
        calls, self._doubtful = self.inbox.take_all(), None
        is_closing = any(call.operation is CLOSE for call in calls)
        self._lose_everything(None, GuardClosed() if is_closing else error)
        self._step_outside()
        if is_closing and not self.has_ended:
            self._end()
        self.inbox.turn_away(calls, error)

    def _lose_everything(self, what_happened: str | None, error: BaseException | None = None) -> None:
        """This member isn't in the table any more."""
        me, self.me = self.me, Membership(0)
        if not me.id:
            return
        self._former_ids.append(me.id)
        if self.standing is JOINED:
            self._move_to(JOINING)
        if what_happened is not None:
            self._notices.loss(what_happened)
        me.lose_blocks()
        waits, me.waits = list(me.waits.values()), {}
        for call in waits:
            call.move_to(ENDED)
            call.fail(error or Disconnected(*split_owner(call.args[0].owner)))
        self.inbox.answer(waits)

    def _step_outside(self) -> None:
        """Stop showing life, so that the others end whatever this member has in the table."""
        self.replica.mark_stale()
        self._database.close()
        if self.standing is CLOSING:
            self._end()
        else:
            self._move_to(OUTSIDE)

    def _end(self) -> None:
        self._database.close()
        self._events.close()
        self._state.clear()
        self._move_to(CLOSED)
        self.inbox.close()
