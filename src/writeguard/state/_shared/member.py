"""A member of a shared table: one thread, which takes turns at the database for all the calls of its guard.

In a turn it applies the others' changes, performs the calls that are waiting, and commits its own changes. Only then
does it answer anyone.
"""

import itertools
import math
import os
import platform
import signal
import threading
import time
from logging import INFO
from typing import NamedTuple

from ..._engine.changes import Dequeued, Ended, Joined, Left, Unpinned, Updated
from ..._engine.claim import Claim
from ..._engine.manager import LockManager
from ..._runtime.callbacks import CallbackThread, logger
from ..._runtime.events import EventBus, log_lines
from ..._runtime.runner import RAISE, Settings, first_token
from ..._runtime.wakers import wake_all
from ..._values.errors import GuardClosed, StateError, Unavailable
from ..._values.structs import Lock
from ..._values.text import printable
from .._identity import Corrupt
from .calls import PENDING, Call, Close, Membership, Take
from .database import Database, Removed
from .inbox import Inbox
from .log import Entry, Time
from .replica import Replica

_POLL = 0.25  # seconds between looks while it has something to hear of, in case a wake-up is lost or a holder dies
_FIRST_RETRY, _LONGEST_RETRY = 0.01, 0.25
_MOST_CALLS = 1000  # in one turn, so that the others get theirs


class _Turn(NamedTuple):
    """What a turn has decided, which counts once it has landed."""

    results: list[tuple[Call, object]]
    outcomes: list[Dequeued]  # of this member's waits
    totals_before: dict[str, float]
    log_lines: list[str]


class Member:
    def __init__(self, database: Database, manager: LockManager, settings: Settings) -> None:
        self._database = database
        self._manager = manager
        self._state = manager.state
        self._clock = settings.clock
        self._replica = Replica(manager.state, database.place, settings.style)
        self.me = Membership(manager, 0)  # 0 while it hasn't joined
        self.callbacks = CallbackThread()
        self.events = EventBus(self.callbacks)
        self.inbox = Inbox()
        self.is_loading = False
        self._turn: _Turn | None = None  # the one under way, or one whose commit may or may not have landed
        self._doubt: int | None = None  # that commit's checksum
        self._news: list[Entry] = []  # applied, and not yet told
        self._former_ids: list[int] = []
        self._real_ahead = 0.0  # how far the database's clock is ahead of this process's monotonic one
        self._failure: StateError | None = None
        self._retry_after = 0.0
        self._has_warned = self._is_closing = self._is_crowded = self._is_in_outage = False
        self.thread = threading.Thread(target=self._run, name="writeguard member", daemon=True)

    # For the callers' threads

    def unavailable(self, seconds: float) -> Unavailable:
        place = self._database.place
        cause = str(self._failure or self._database.why_stuck())
        for line in self._note_outage(cause):
            logger.info("%s", line)
        return Unavailable(f"The shared table {place} didn't answer within {seconds:g} s. {cause}", place)

    def is_surely_alive(self) -> bool:
        return self._database.is_surely_alive()

    def close_call(self) -> Call:
        return Close(self._close, (), None)

    # The thread

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # waking a member that has just died mustn't end this process
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        while not self.inbox.is_closed:
            try:
                self._sleep()
                if self._is_needed():
                    self._take_turn()
                    self._failure, self._retry_after = None, 0.0
            except Exception as error:
                self._recover_from(error)
        self.callbacks.stop()

    def _sleep(self) -> None:
        if self._retry_after:
            time.sleep(self._retry_after)
        if self._doubt is None and (self.me.id or not self._is_closing):
            self.inbox.sleep(self._database, self._seconds_to_sleep())

    def _seconds_to_sleep(self) -> float | None:
        if self.me.waits or self.events.listeners:
            lease = self._state.next_deadline - self._replica.last_reading
            search = self._manager.detector.search_at - time.monotonic()
            return max(0.001, min(_POLL, lease, search))
        return _POLL if self.me.blocks else None

    def _is_needed(self) -> bool:
        """One that isn't a member joins only for a purpose. Just to close, it mustn't make a deleted table anew."""
        if self.me.id:
            return True
        calls = list(self.inbox.calls)
        if (self._is_closing or calls) and all(isinstance(call, Close) for call in calls):
            self._end()
            return False
        return bool(calls or self.events.listeners)

    def _take_turn(self) -> None:
        at = self._begin()
        now, state = at.now, self._state
        turn = self._turn = _Turn([], [], dict(vars(self._manager.totals)), [])
        state.is_recording = True
        state.next_token = max(state.next_token, first_token(now))
        self._see_to_the_members(now, turn)
        self._perform_calls(now, turn)
        while self._manager.break_deadlocks(now, time.monotonic()):
            self._serve(now)
        for outcome in list(state.unconfirmed.get(self.me.id, {}).values()):
            turn.outcomes.append(outcome)
            state.confirm(outcome.arrival, self.me.id)
        self._update_own_record(now)
        changes, state.changes = state.changes, []
        if logger.isEnabledFor(INFO):  # the other members wait while these are written out
            turn.log_lines.extend(log_lines(changes))
        if changes or at.offset != self._replica.time.offset:
            entry, write = self._replica.prepare(self.me.id, at, changes)
            self._doubt = write.entry.checksum
            self._database.commit(write, self._concerned(entry), [c.member for c in changes if type(c) is Left])
            self._replica.note_written(entry, write)
            self._news.append(entry)
        else:
            self._database.commit(None, (), ())
        self._turn, self._doubt, self._former_ids = None, None, []
        if self._is_in_outage:
            self._is_in_outage = False
            self._inform(f"The shared table {printable(self._database.place)} answers again.")
        self._tell(turn)

    # The start of a turn

    def _begin(self) -> Time:
        """Take the turn, with the replica up to date and this member in it."""
        replica, database = self._replica, self._database
        for attempt in range(2):
            if replica.is_stale:
                self._reload()  # outside the turn if it can be, since it costs as much as what is held
            elif self._is_crowded and replica.continues_in(log := database.read_ahead(replica.position)):
                self._hear(replica.follow(log))  # less to apply in the turn, while the others wait
            asked_at = time.monotonic()
            real, log = database.begin(replica.position, self._state.held_paths)
            if replica.continues_in(log):
                self._is_crowded = len(log) > 1 or bool(self._news)
                self._hear(replica.follow(log))
                break
            if attempt:
                self._reload()
            else:
                database.abort()
                replica.is_stale = True
        self._real_ahead = real - time.monotonic()
        self._settle_doubt()
        if self.me.id not in self._state.members:
            self._lose_everything()
        if self._clock is None:
            return replica.tell_time(real, real, asked_at)
        return replica.tell_time(self._clock(), real, None)

    def _reload(self) -> None:
        replica, member = self._replica, self.me.id
        saved = self._database.load(replica.position)
        self.is_loading = True
        try:
            went_back, own_last = replica.went_back(saved), replica.last_checksums.get(member)
            known = dict(self._state.claims.by_token) if self.inbox.calls else {}
            news = replica.reload(saved)
        finally:
            self.is_loading = False
        self._manager.detector.reset()
        if went_back or replica.last_checksums.get(member) not in (own_last, self._doubt):
            self._settle_doubt()
            self._lose_everything()
        if news is None:
            self._bridge_the_gap(known)
        else:
            self._hear(news)

    def _bridge_the_gap(self, known: dict[int, Claim]) -> None:
        """Some of the log is gone, so what happened can only be told from the result."""
        self._tell(None)
        self.events.skip_to(self._state.seq)
        for token in list(self.me.blocks):
            self.me.check_block(token)
        renewed = [
            claim.to_lock()
            for token, claim in self._state.claims.by_token.items()
            if (before := known.get(token)) is not None
            and (claim.to_lock(), claim.receivers) != (before.to_lock(), before.receivers)
        ]
        renewal = Updated(0, 0.0, tuple(renewed), ())
        for call in list(self.inbox.calls):
            call.hear(renewal, made_since=True)

    def _hear(self, entries: list[Entry]) -> None:
        self._news += entries
        if entries:
            late = [call for call in [*self._performed(), *self.inbox.calls] if call.is_late or self._failure]
            for call, entry in itertools.product(late, entries):
                for change in entry.changes if entry.member != self.me.id else ():
                    call.hear(change, made_since=entry.time.real >= call.made_at + self._real_ahead)

    def _settle_doubt(self) -> None:
        """After a commit that failed: the table says whether it landed."""
        if (turn := self._turn) is not None:
            has_landed = self._doubt is not None and self._replica.last_checksums.get(self.me.id) == self._doubt
            self._turn = self._doubt = None
            if has_landed:
                self._tell(turn)
                return
            vars(self._manager.totals).update(turn.totals_before)
            for call, _ in reversed(turn.results):
                call.roll_back()
                if call.is_retried:
                    self.inbox.calls.appendleft(call)

    def _lose_everything(self) -> None:
        """This member isn't in the table: it was taken for dead, or the table went back."""
        me = self.me
        me.lose_blocks()
        self.me = Membership(self._manager, 0)
        if me.id:
            self._former_ids.append(me.id)
        me.fail_waits()

    # Deciding

    def _see_to_the_members(self, now: float, turn: _Turn) -> None:
        members = self._state.members
        if not self.me.id:
            self.me.id = int.from_bytes(os.urandom(6)) + 1
            self._database.enrol(self.me.id)
            self._state.join(Joined(self.me.id, platform.node(), os.getpid(), False))
        former = [member for member in self._former_ids if member in members]
        for member in former + self._database.dead(members.keys() - {self.me.id, *former}):
            host, pid = printable(members[member].host), members[member].pid
            turn.log_lines.append(f"The member in process {pid} on {host} counts as dead, and was removed.")
            self._manager.remove_member(now, member)

    def _perform_calls(self, now: float, turn: _Turn) -> None:
        calls, manager = self.inbox.calls, self._manager
        if now >= self._state.next_deadline and not (calls and calls[0].step == manager.expire):
            manager.expire(now)  # but `expire` itself has to find the due locks, to return them
        self._serve(now)
        real = time.monotonic()
        for _ in range(_MOST_CALLS):
            try:
                call = calls.popleft()
            except IndexError:
                break
            if call.is_retried or (real < call.expires_at and call.take()):
                turn.results.append((call, PENDING))
                is_refused = self._is_closing and call.if_closed is RAISE
                turn.results[-1] = call, GuardClosed() if is_refused else call.perform(now, self.me)
            if now >= self._state.next_deadline:
                manager.expire(now)
            self._serve(now)

    def _serve(self, now: float) -> None:
        while (wait := self._manager.next_in_line()) is not None:
            self._manager.hand_over(now, wait)

    def _close(self, now: float) -> None:
        self._is_closing = True
        self._manager.cut_off_member(now, self.me.id, GuardClosed())

    def _update_own_record(self, now: float) -> None:
        record = self._state.members[self.me.id]
        if self._is_closing:
            if not self.me.has_running_block():  # which stays protected
                self._manager.remove_member(now, record.member)
        elif record.listens != bool(self.events.listeners):
            self._state.join(Joined(record.member, record.host, record.pid, not record.listens))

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

    def _tell(self, turn: _Turn | None) -> None:
        me = self.me
        answers = [] if turn is None else me.commit(turn.results, turn.outcomes)
        if turn is not None:
            self._inform(*turn.log_lines)
        news, self._news = self._news, []
        for entry in news:
            if me.blocks:
                me.end_blocks(entry.changes)
            if self.events.listeners:
                self.events.publish(entry.changes, self._state.lock_count)
        for call, result in answers:
            if isinstance(call, Take) and result is not PENDING:
                self._check_grant(call, result)
        if self._is_closing and turn is not None:
            self.events.close()
            if me.id not in self._state.members:
                self.me = Membership(self._manager, 0)
                answers += [(call, GuardClosed()) for call in me.waits.values()]
                # `close` returns only once the files are let go.
                self.inbox.calls += [call for call, _ in answers if isinstance(call, Close)]
                answers = [(call, result) for call, result in answers if not isinstance(call, Close)]
        self.callbacks.deliver_soon()
        wake_all([waker for call, result in answers if call.set_result(result) and (waker := call.waker) is not None])

    def _inform(self, *lines: str) -> None:
        if lines and logger.isEnabledFor(INFO):
            self.callbacks.inform(lines)
            self.callbacks.deliver_soon()

    def _check_grant(self, call: Take, result: object) -> None:
        self.me.check_block(call.token)  # it may have ended before this member heard of it
        if (waker := call.waker) is not None and waker.is_gone():
            self.inbox.abandon(call)
        is_for_good = call.claim.ttl == math.inf and isinstance(result, Lock) and result.connection is None
        if is_for_good and not self._has_warned:
            self._has_warned = True
            self.callbacks.warn(
                "A lock with no lease was granted to a plain name. On a shared table it outlives this process, and "
                "stays until someone releases it. Pass ttl or default_ttl, or math.inf if that is what you mean."
            )

    # Failing and ending

    def _recover_from(self, error: Exception) -> None:
        self._database.abort()
        if self._turn is not None:
            self._replica.is_stale = True
        self._retry_after = min(2 * self._retry_after or _FIRST_RETRY, _LONGEST_RETRY)
        unanswered = [call for call in self._performed() if not call.is_retried and call.result is PENDING]
        if isinstance(error, Unavailable):
            self._wait_out(error, unanswered)
        else:
            self._start_over(error, unanswered)

    def _performed(self) -> list[Call]:
        return [] if self._turn is None else [call for call, _ in self._turn.results]

    def _wait_out(self, outage: Unavailable, unanswered: list[Call]) -> None:
        self._failure = outage
        self._inform(*self._note_outage(str(outage)))
        for call in unanswered:
            call.is_late = True
            call.answer(Unavailable(str(outage), outage.path))
        if self._doubt is None:
            self._settle_doubt()

    def _note_outage(self, cause: str) -> list[str]:
        """The line to log, if this is its start."""
        was_known, self._is_in_outage = self._is_in_outage, True
        return [] if was_known else [printable(f"The shared table {self._database.place} is unavailable. {cause}")]

    def _start_over(self, error: Exception, unanswered: list[Call]) -> None:
        self._doubt = None
        self._settle_doubt()
        if isinstance(error, StateError | Removed):
            self._replica.is_stale = True
            if isinstance(error, Corrupt):
                self._database.give_up_on(error)
            else:
                self._database.close()
            self._lose_everything()
        is_final = not isinstance(error, Corrupt | Removed)
        for call in unanswered:
            call.answer(error if is_final else Unavailable(f"{error} Try again.", self._database.place))
        if is_final:
            self._is_closing = self._is_closing or any(isinstance(call, Close) for call in list(self.inbox.calls))
            self.inbox.answer_all(error)

    def _end(self) -> None:
        self._database.close()
        self.events.close()
        self._state.clear()
        self.inbox.close()
