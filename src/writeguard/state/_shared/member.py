"""What a member of a shared table does.

This module has no thread, socket or clock, since a `MemberProcess` and a `Database` supply those.

The member's thread calls `step` whenever there may be something to do. A step is one of these three, in the order of
this file:

- A *read* catches up with the log, and answers the questions in the inbox. It takes no turn.
- A *turn* catches up too, decides the calls in the inbox, and appends their changes as one entry. Only once that has
  committed does it answer anyone.
- A *checkpoint* saves the replica, so that the log can be trimmed. It follows the turn that found it due.

The last part of the file is what happens when a step fails.
"""

import math
from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from logging import INFO
from operator import attrgetter

from msgspec.structs import replace

from ..._engine.changes import Change, Dequeued, Ended, Joined, Left, Unpinned
from ..._engine.history import continued
from ..._engine.manager import LockManager
from ..._runtime.callbacks import logger
from ..._runtime.events import EventBus, log_lines
from ..._runtime.operations import CLOSE, RAISE
from ..._runtime.runner import CLOCK_FAILED, Settings, first_token
from ..._runtime.wakers import Waker
from ..._values.errors import GuardClosed, StateError, Unavailable
from ..._values.text import printable
from .._identity import SHARED_TABLE, Corrupt, old_members
from .calls import DECIDED, UNDOING, Call, Inbox, Membership, Turn
from .database import Database, Removed, Tail, TurnTaken
from .log import LogEntry, Time, entry_row
from .process import MemberProcess
from .replica import Follower, Gap, Replica

# While a member waits for something, it takes a step this often, in case a wake-up is lost or a holder dies. It is in
# seconds, like the next three.
POLL = 0.25
IDLE_POLL = 1.0  # An idle member checks this often that the table is still the same one.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25  # After a failure it pauses, for twice as long each time.
_LONGEST_TURN = 0.1  # After this long, a turn takes on no more calls, so that the other members get theirs.

_hears_of_waits = attrgetter("hears_of_waits")


class MemberStatus(Enum):
    OUTSIDE = auto()  # It isn't in the table, and joins when it has a call.
    JOINING = auto()  # It takes turns until one commits, since it may still be in the table under a former id.
    JOINED = auto()
    CLOSING = auto()  # It refuses new work, and leaves once no block is running.
    CLOSED = auto()


OUTSIDE, JOINING, JOINED, CLOSING, CLOSED = MemberStatus


class _NoFirstTime(Exception):
    """The guard's clock has raised, and a new table has no earlier time to use instead."""


class LocalMember:
    def __init__(
        self,
        database: Database,
        process: MemberProcess,
        manager: LockManager,
        events: EventBus,
        settings: Settings,
        timeout: float,
    ) -> None:
        self.database = database
        self.inbox = Inbox(process, timeout, self._is_busy_with_a_large_table)
        self.replica = Replica(manager.state, database.location, settings.style)
        self.status = OUTSIDE
        self.me = Membership(0)
        self.pause = 0.0  # This many seconds must pass before the next step, whatever happens meanwhile.
        self._process = process
        self._manager = manager
        self._state = manager.state
        self._events = events
        self._settings = settings
        self._follower = Follower(self.replica, database, manager.detector)
        self._logger = MemberLogger(process, database.location)
        self._former_ids: list[int] = []  # It may still have something in the table under these ids.
        self._open_turn: Turn | None = None  # This turn is under way, or has failed and may or may not have committed.
        self._failure: Exception | None = None  # The last step failed with this.
        self._storage = ""  # This is how the database described its storage in this member's last turn.
        self._needs_new_history = False  # It has seen writes that the table has lost.
        self._owes_a_checkpoint = self._is_making_a_checkpoint = False
        self._checks_waits_at = -math.inf
        self._closes_by = math.inf

    # For the callers

    def close_call(self, timeout: float) -> Call:
        call = Call(CLOSE, (self._close,), self._process.monotonic(), timeout)
        self._closes_by = min(self._closes_by, call.due_at)
        return call

    def close_soon(self, waker: Waker | None = None) -> float:
        """Submit a close, and return the monotonic time until which to wait for it. The first close sets that time."""
        self.inbox.submit(self.close_call(self.inbox.timeout), waker)
        return self._closes_by

    def _is_busy_with_a_large_table(self, monotonic: float) -> bool:
        """Return whether it is loading or saving the table. That may take long, and doesn't count as an outage."""
        return self.replica.is_applying or self._is_making_a_checkpoint or monotonic < self.database.transfers_until

    def unavailable(self) -> Unavailable:
        location, cause = self.database.location, str(self._failure or self.database.why_stuck())
        self._logger.outage(cause)
        return Unavailable(
            f"The shared table {location} didn't answer within {self.inbox.timeout:g} s. {cause}", location
        )

    # For its thread

    def longest_sleep(self) -> float:
        if self.status is JOINING:
            return 0
        if self.me.waits or self._events.listeners:
            lease = self._state.next_deadline - self.replica.last_reading
            search = self._manager.detector.search_at - self._process.monotonic()
            return POLL if self._failure or self._logger.has_clock_failed else max(0.001, min(POLL, lease, search))
        if self.me.blocks or self.inbox.untaken or self.status is CLOSING:
            return POLL
        return math.inf if self.status is OUTSIDE else IDLE_POLL

    def step(self, was_woken: bool) -> None:
        """Do whatever is due. `was_woken` says that another member has news for this one."""
        try:
            self._step(was_woken)
            self._failure, self.pause = None, 0.0
        except Exception as error:
            self._recover_from(error)

    def _step(self, was_woken: bool) -> None:
        if self.inbox.untaken:
            self.inbox.abandon_the_untaken()
        calls = list(self.inbox.calls)
        if self.status is OUTSIDE and {call.operation for call in calls} == {CLOSE}:
            self._end()  # Just to close, it mustn't make a deleted table anew.
            return
        if not (calls or self._events.listeners):
            if self.status is OUTSIDE:
                return
            is_idle = self._is_settled() and not (self.me.waits or self.me.blocks or self._owes_a_checkpoint)
            # A table that has gone back may have a block of this member's again, which nobody else would end.
            replica = self.replica
            if is_idle and not self.database.may_have_changed(replica.position, replica.checksum, self._storage):
                return
        questions = [call for call in calls if not call.operation.changes]
        # News for a member with waits is mostly an outcome, and it takes a turn to confirm that.
        if len(questions) < len(calls) or (was_woken and self.me.waits) or not self._read(questions):
            try:
                self._take_turn(self._begin(), self.inbox.calls)
            except TurnTaken:  # Whoever has it may be stopped, and the questions needn't wait for that.
                self._read([call for call in list(self.inbox.calls) if not call.operation.changes])
        if self._owes_a_checkpoint and self._is_settled():
            self._write_checkpoint()

    def _is_settled(self) -> bool:
        """Return whether it is in the table, and has nothing left to clear up after a failure."""
        return self.status is JOINED and not (
            self._failure or self._open_turn or self._former_ids or self.replica.is_stale
        )

    # A read

    def _read(self, questions: list[Call], due_at: float = math.inf) -> bool:
        """Catch up, and answer these questions. Return `False`, with none answered, if that takes a turn.

        The questions were asked before the log is read, so the answers miss no call that had returned by then. The
        clock is read after the log. If no lease is due by then, none was due in between. If one is, a renewal of it may
        be committing just now, and only a turn can tell.
        """
        if not self._is_settled() or (tail := self._follower.read(self.me.id, due_at)) is None:
            return False
        self._mark_used(tail)
        state, me = self._state, self.me
        if self._follower.has_gone_back or tail.storage != self._storage or me.id not in state.members:
            return False
        at, monotonic, clock_error = self._read_the_time(tail)
        if clock_error is not None or at.offset != self.replica.time.offset or at.now >= state.next_deadline:
            return False
        if not self.database.are_alive(state.members.keys() - {me.id}) or self._has_something_to_decide(monotonic):
            return False
        self._publish_news()
        self._check_long_waits(at.now, monotonic)
        self.inbox.answer_questions(questions, self._manager, at.now)
        return True

    def _has_something_to_decide(self, monotonic: float) -> bool:
        # No turn leaves a waiter that could be served, so this only parks the new ones for deadlock detection.
        self._manager.next_in_line()
        return (
            self.me.id in self._state.unconfirmed
            or self._own_record() is not self._state.members[self.me.id]
            or self._manager.detector.is_due(monotonic)
        )

    # A turn

    def _begin(self) -> Tail:
        """Take the turn, catch up, and find out whether the last turn that failed has committed."""
        follower, in_doubt = self._follower, self._open_turn
        try:
            tail = follower.begin(self.me.id, in_doubt.checksum if in_doubt else None, self._failure is not None)
        finally:
            if follower.has_gone_back:
                follower.has_gone_back, self._needs_new_history = False, True
                self._lose_everything("has gone back to an earlier state")
        self._mark_used(tail)
        if in_doubt is not None:
            self._open_turn = None
            if in_doubt.checksum == self.replica.last_checksums.get(in_doubt.membership.id, -1):
                self.inbox.answer(self._finish(in_doubt))
            else:
                in_doubt.roll_back()
        if Gap in map(type, follower.news):
            # The events that were lost are reported now, or a listener that joins in this turn would lag too.
            self._publish_news()
        if self.me.id and self.me.id not in self._state.members:
            self._lose_everything("has taken this member for dead" if self.status is JOINED else None)
        return tail

    def _take_turn(self, tail: Tail, calls: deque[Call]) -> None:
        state = self._state
        at, read_at, clock_error = self._read_the_time(tail)
        if not self.me.id:
            self._join(tail)
        self._manager.member, state.is_recording = self.me.id, True
        state.tells_of_waits = any(map(_hears_of_waits, state.members.values()))
        state.next_token = max(state.next_token, first_token(at.now))
        turn = self._open_turn = Turn(self._manager, self.me, at.now, read_at)
        entry, is_news = self._new_entry(tail, at, turn.changes)

        dead = self._remove_the_dead(turn)
        self._decide_calls(calls, turn, read_at, clock_error)
        turn.collect_outcomes()
        self._update_own_record(turn)

        if turn.changes or is_news:
            self._append(entry, turn)
        else:
            self.database.commit(None, None, (), ())

        self._storage, self._needs_new_history = tail.storage, False
        if self._former_ids:
            self._former_ids = [member for member in self._former_ids if member in state.members]
        if self.status is JOINING:
            self.status = JOINED
        self._logger.turn(dead, turn.changes)
        finished = self._finish(turn)
        self._open_turn = None
        if self.me.waits:
            self._check_long_waits(at.now, read_at)
        if self.status is CLOSING:
            self._events.close()
            if self.me.id not in state.members:
                self._end()  # This comes first, so that `close` returns only once the files are closed.
        self.inbox.answer(finished)

    def _join(self, tail: Tail) -> None:
        if tail.version < SHARED_TABLE.version and self.replica.position:
            # A member of format 1 would let two blocks of one owner run at once. This turn removes those that have
            # died, and its commit sets the table's version.
            gone = self.database.dead_of_format_1(self._state.members.keys())
            if alive := [record for member, record in self._state.members.items() if member not in gone]:
                raise old_members(self.database.location, alive)
        limits, after = self._settings.limits, self._settings.deadlock_after
        record = replace(self._process.introduce(), limits=limits, deadlock_after=None if after == math.inf else after)
        if self.status is not CLOSING:
            self.status = JOINING
        self.database.enrol(record.member)
        self.me = Membership(record.member)
        self._state.join(record)

    def _new_entry(self, tail: Tail, at: Time, changes: list[Change]) -> tuple[LogEntry, bool]:
        """Return this turn's entry, and whether that is worth writing even if no change is added to it."""
        replica, history = self.replica, self._state.history
        size = 0 if history is None else history.size
        # Each member reports a storage only once. Otherwise two that see it differently would take turns at it for
        # ever.
        storage = "" if tail.storage in (self._storage, replica.storage) else tail.storage
        is_new = self._needs_new_history and history is not None
        entry = LogEntry(
            replica.position + 1, self.me.id, at, False, changes, max(size, self._settings.history), is_new, storage
        )
        if entry.history:
            self._state.history = continued(history, entry.history, is_new, bool(storage and replica.storage), at.real)
        return entry, bool(storage) or is_new or entry.history > size or at.offset != replica.time.offset

    def _remove_the_dead(self, turn: Turn) -> list[Joined]:
        members, manager = self._state.members, self._manager
        former = sorted(members.keys() & self._former_ids) if self._former_ids else []
        ids = self.database.retire(former) if former else []
        ids += self.database.dead(members.keys() - {self.me.id, *former})
        if not (ids or self._former_ids):
            return []
        dead = [members[member] for member in ids]
        for member in sorted({*former} - {*ids}):  # A transaction has fenced it, so its blocks stay for now.
            manager.cut_off_member(turn.now, member)
        for member in ids:
            manager.remove_member(turn.now, member)
        turn.settle(turn.now)  # Those who waited for them go first.
        if self._former_ids:
            turn.run(turn.now, LockManager.reclaim, (self._former_ids, self._follower.revived))
        return dead

    def _decide_calls(self, calls: deque[Call], turn: Turn, read_at: float, clock_error: BaseException | None) -> None:
        ends_at = self._process.monotonic() + _LONGEST_TURN
        for _ in range(len(calls)):
            try:
                call = calls.popleft()
            except IndexError:  # Its caller has withdrawn it.
                return
            # This call has to wait for the next turn: a lease mustn't begin before its call was made, and a call can't
            # be undone before it has committed.
            if call.made_at > read_at or call.stage is DECIDED or call.stage is UNDOING:
                calls.appendleft(call)
                return
            objection = GuardClosed() if self.status is CLOSING else clock_error
            turn.handle(call, objection if call.operation.if_closed is RAISE else None)
            if calls and self._process.monotonic() > ends_at:
                return

    def _close(self, now: float) -> None:
        self.status = CLOSING
        self._manager.cut_off_member(now, self.me.id, GuardClosed())

    def _update_own_record(self, turn: Turn) -> None:
        state, member = self._state, self.me.id
        if self.status is CLOSING:
            if not any(claim.member == member and claim.scoped for claim in state.claims.by_token.values()):
                self._manager.remove_member(turn.now, member)
        elif (record := self._own_record()) is not state.members[member]:
            state.join(record)
        if state.changes:
            turn.settle(turn.now)

    def _own_record(self) -> Joined:
        """Return the table's record of this member, or a new one if it has started or stopped listening."""
        record, listens = self._state.members[self.me.id], bool(self._events.listeners)
        hears_of_waits = listens and self._events.hears_of_waits()
        if listens == record.listens and hears_of_waits == record.hears_of_waits:
            return record
        return replace(record, listens=listens, hears_of_waits=hears_of_waits)

    def _append(self, entry: LogEntry, turn: Turn) -> None:
        replica = self.replica
        entry.starts_checkpoint = self.status is not CLOSING and replica.is_checkpoint_due()
        row = entry_row(entry)
        turn.checksum = row.checksum
        # A new table gets its first checkpoint at once, since that has its path style.
        first = replica.first_checkpoint(entry, row) if entry.position == 1 else None
        self.database.commit(row, first, *self._who_must_hear(entry.changes))
        self._follower.news.append(entry)
        replica.advance(entry, row)
        self._owes_a_checkpoint |= entry.starts_checkpoint

    def _who_must_hear(self, changes: list[Change]) -> tuple[set[int], list[int]]:
        """Return the other members that these changes concern, and those that have left."""
        members, gone, has_events = set(), [], False
        for change in changes:
            if type(change) is Dequeued or type(change) is Unpinned or (type(change) is Ended and change.lock.scoped):
                members.add(change.member)
            elif type(change) is Left:
                gone.append(change.member)
            has_events = has_events or hasattr(change, "seq")
        for record in self._state.members.values() if has_events else ():
            if record.listens:
                members.add(record.member)
        return members - {0, self.me.id}, gone

    def _finish(self, turn: Turn) -> list[Call]:
        """Do what had to wait for the turn's commit, and return the calls to answer."""
        finished = turn.commit()
        self._publish_news()
        for call in finished if self.me.blocks else ():
            if call.token in self.me.blocks and call.token not in self._state.claims.by_token:
                self.me.end_block(call.token, is_lost=True)  # It ended before this member heard that it had begun.
        return finished

    # What a read and a turn have in common

    def _read_the_time(self, tail: Tail) -> tuple[Time, float, BaseException | None]:
        """Return the table's time, a monotonic time at which that wasn't yet read, and the clock's error, if any."""
        real, read_at, monotonic = tail.real, tail.read_at, self._process.monotonic()
        if (clock := self._settings.clock) is None:
            return self.replica.tell_time(real, real, (read_at, monotonic)), read_at, None
        try:
            first_token(reading := clock.read())  # This refuses a reading that is too large.
        except BaseException as error:
            if not self.replica.position:
                raise _NoFirstTime from error
            self._logger.clock(error)
            return self.replica.last_time(real), monotonic, error
        self._logger.clock(None)
        return self.replica.tell_time(reading, real, None), monotonic, None

    def _mark_used(self, tail: Tail) -> None:
        if self._follower.news and self.inbox.calls:
            self.inbox.mark_used(self._follower.news, self.me.id, tail.real - self._process.monotonic())

    def _publish_news(self) -> None:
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

    def _check_long_waits(self, now: float, monotonic: float) -> None:
        """Warn of long waits now and then. Reading them all at every step would slow each hand-over."""
        if monotonic >= self._checks_waits_at:
            self._checks_waits_at = monotonic + POLL
            for arrival, call in self.me.waits.items():
                if call.long_wait is not None:
                    call.long_wait.make(self._manager, now, arrival, monotonic, self._process.callbacks)

    # A checkpoint

    def _write_checkpoint(self) -> None:
        """Try to write a checkpoint. Nothing depends on it: if it fails, the next one trims the log."""
        self._owes_a_checkpoint, self._is_making_a_checkpoint = False, True
        try:
            checkpoint = self.replica.checkpoint()
        finally:
            self._is_making_a_checkpoint = False
        try:
            self.database.save_checkpoint(checkpoint, self.replica.checksum, self.replica.oldest_needed)
        except (StateError, Removed, TurnTaken) as error:
            self.database.abort()
            self._logger.no_checkpoint(error)

    # Failing and ending

    def _recover_from(self, error: Exception) -> None:
        self.database.abort()
        self._mark_turn_in_doubt()
        is_repeated = self._failure is not None and not isinstance(self._failure, StateError | Removed)
        # It finds the damage again only at every other try. A caller who gives up after either should get the same
        # error.
        self._failure = error.while_members_remain() if isinstance(error, Corrupt) else error
        self.pause = min(2 * self.pause or _FIRST_PAUSE, _LONGEST_PAUSE)
        if isinstance(error, Unavailable):
            self._logger.outage(str(error))
            self._fail_the_decided(str(error))
        elif isinstance(error, Corrupt | Removed):
            self._fail_the_decided(f"{error} Try again.")
            self._lose_everything("was deleted" if isinstance(error, Removed) else None)
            if isinstance(error, Corrupt):
                self.database.give_up_on(error)
            self._step_outside()
        elif isinstance(error, StateError | _NoFirstTime) or is_repeated:
            self._give_up(error.__cause__ if isinstance(error, _NoFirstTime) else error)
        else:
            self._logger.unforeseen(error)
            self.inbox.fail_unless_retried(error)

    def _mark_turn_in_doubt(self) -> None:
        """Mark the open turn as in doubt. The next turn loads the table to see whether it has committed."""
        if (turn := self._open_turn) is not None and not turn.is_in_doubt:
            self.replica.mark_stale()
            turn.doubt(self.inbox)

    def _fail_the_decided(self, message: str) -> None:
        for call in () if self._open_turn is None else self._open_turn.calls_to_fail():
            self.inbox.fail([call], Unavailable(message, self.database.location))

    def _give_up(self, error: BaseException | None) -> None:
        """Fail all calls after an error that trying again won't mend. A later call starts anew."""
        calls, self._open_turn = self.inbox.take_all(), None
        is_closing = any(call.operation is CLOSE for call in calls)
        self._lose_everything(None, GuardClosed() if is_closing else error)
        self._step_outside()
        if is_closing and self.status is not CLOSED:
            self._end()
        self.inbox.turn_away(calls, error)

    def _lose_everything(self, what_happened: str | None, error: BaseException | None = None) -> None:
        """End this member's blocks and waits, since it isn't in the table any more."""
        me, self.me = self.me, Membership(0)
        if not me.id:
            return
        self._former_ids.append(me.id)
        if self.status is JOINED:
            self.status = JOINING
        if what_happened is not None:
            self._logger.loss(what_happened)
        me.lose_blocks()
        me.fail_waits(self.inbox, error)

    def _step_outside(self) -> None:
        """Stop counting as alive, so that the others end whatever this member has in the table."""
        self.replica.mark_stale()
        self.database.close()
        if self.status is CLOSING:
            self._end()
        else:
            self.status = OUTSIDE

    def _end(self) -> None:
        self.database.close()
        self._events.close()
        self._state.clear()
        self.status = CLOSED
        self.inbox.close()


# What a member tells Python's logger. The handlers are the program's code, so they run with its callbacks.


class MemberLogger:
    """Logs each kind of trouble once for as long as it lasts."""

    def __init__(self, process: MemberProcess, location: str) -> None:
        self._process = process
        self._callbacks = process.callbacks
        self._table = f"The shared table {printable(location)}"
        self._is_in_outage = self.has_clock_failed = False

    def outage(self, cause: str) -> None:
        if not self._is_in_outage:
            self._is_in_outage = True
            self._callbacks.log_info([f"{self._table} is unavailable. {printable(cause)}"])
            self._process.tell()

    def turn(self, dead: Iterable[Joined], changes: Iterable[Change]) -> None:
        was_in_outage, self._is_in_outage = self._is_in_outage, False
        if logger.isEnabledFor(INFO):
            deaths = (
                f"The member in process {m.pid} on {printable(m.host)} counts as dead, and was removed." for m in dead
            )
            if was_in_outage:
                self._callbacks.log_info([f"{self._table} answers again."])
            self._callbacks.log_info([*deaths, *log_lines(changes)])

    def clock(self, error: BaseException | None) -> None:
        if error is not None and not self.has_clock_failed:
            self._callbacks.log_error(CLOCK_FAILED, repr(error))
        self.has_clock_failed = error is not None

    def no_checkpoint(self, error: Exception) -> None:
        self._callbacks.log_info([f"{self._table} keeps its log until the next checkpoint. {printable(repr(error))}"])
        self._process.tell()

    def loss(self, what_happened: str) -> None:
        self._callbacks.log_warning(
            "%s %s. This member's blocks, waits and connections have ended.", self._table, what_happened
        )
        self._process.tell()

    def unforeseen(self, error: Exception) -> None:
        self._callbacks.log_error("%s had a turn fail with %s.", self._table, repr(error))
