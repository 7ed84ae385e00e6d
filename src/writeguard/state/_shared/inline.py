"""Running a call on its caller's own thread. This only saves time: `LocalMember` is complete without it.

Handing a call to the member's thread and back costs more than the call itself. So while that thread sleeps and nothing
unusual is going on, a caller does the read or takes the turn for its own call.

A signal handler can raise on a caller's thread between any two steps. The member's thread then ends that turn, and
treats it as one whose commit got no reply. So all that a turn does outside the engine has to be safe to repeat.
"""

import math
from collections import deque

from ..._platform import threads
from ..._platform.waiting import wait_until_ready
from ..._runtime.wakers import Alarm
from ..._values.errors import StateError
from .calls import Call
from .database import Removed, TurnTaken
from .member import IDLE_POLL, POLL, LocalMember

# A caller pauses this many seconds between its tries for a turn that is taken. Meanwhile the member that has it can
# take several in a row, which costs all of them much less. After the last try, the member's thread queues for the turn.
# A queue that never empties lets nobody take two in a row, so with more members there are more tries.
_FIRST_PAUSES, _PAUSE, _MEMBERS_A_PAUSE = (0.0002, 0.004), 0.008, 3
# For this many seconds, the member's thread ignores a descriptor that callers' turns keep making readable.
_REST = 0.05

_AN_INTERRUPT = Exception()


class InlineMember(LocalMember):
    _is_open_to_callers = _has_had_a_caller = _was_turn_taken = False
    _cut_short_by: Exception | None = None  # This is set if a caller's read or turn never finished.
    _expects_blocks_until = -math.inf

    # On a caller's thread

    def run_inline(self, call: Call) -> None:
        """Try to perform the call on this thread. If it has no result afterwards, its caller has to submit it."""
        # Other greenlets would stand still while this one waited for the database.
        if not call.operation.is_brief or threads.has_green_threads() or not self._try(call):
            return
        waker = self._process.thread_waker()
        for pause in (*_FIRST_PAUSES, *[_PAUSE] * max(1, len(self._state.members) // _MEMBERS_A_PAUSE)):
            waker.reset()
            waker.sleep([Alarm(pause, pause)])
            if not self._try(call):
                return

    def _try(self, call: Call) -> bool:
        """Try once. Return whether another member has the turn, so that it is worth trying again in a moment."""
        busy, self._has_had_a_caller = self.database.busy, True
        try:
            return busy.acquire(blocking=False) and self._is_open_to_callers and self._run_here(call)
        finally:
            # No function call may come before the release, since an interrupt can come at any.
            try:  # noqa: SIM105
                busy.release()
            except RuntimeError:  # Another thread has it.
                pass

    def _run_here(self, call: Call) -> bool:
        # A caller's thread serves no other caller, runs none of the program's code, and leaves recovery to the
        # member's.
        serves_others = self.inbox.calls or self.me.waits or self._events.listeners or self._owes_a_checkpoint
        if serves_others or self._settings.clock or self._cut_short_by or not self._is_settled():
            return False
        try:
            self._cut_short_by = _AN_INTERRUPT
            if call.operation.changes:
                self._try_a_turn(call)
            else:
                self._read([call], call.due_at)
            self._cut_short_by = None
        except TurnTaken:
            self._cut_short_by, self._was_turn_taken = None, True
            return True
        except (StateError, Removed) as error:
            self._cut_short_by = error
        except BaseException:
            self._process.wake_member()
            raise
        return False

    def _try_a_turn(self, call: Call) -> None:
        follower, was_taken, self._was_turn_taken = self._follower, self._was_turn_taken, False
        if was_taken and follower.read(self.me.id, call.due_at) is None:
            return
        tail = self.database.try_begin(self.replica.position, follower.most_rows, call.due_at)
        if tail is None:
            return
        if not (follower.follow_if_short(tail.log) and self.me.id in self._state.members):
            self.database.abort()
            return
        self._mark_used(tail)
        self._take_turn(tail, deque((call,)))
        if self._owes_a_checkpoint:
            self._process.wake_member()
        elif self.me.blocks:
            # A member with running blocks polls more often. Its thread is woken to start that once, and not for each
            # block.
            if call.made_at >= self._expects_blocks_until:
                self._process.wake_member()
            self._expects_blocks_until = call.made_at + IDLE_POLL

    # On the member's thread

    def longest_sleep(self) -> float:
        expects_blocks = self._process.monotonic() < self._expects_blocks_until
        return min(super().longest_sleep(), POLL if expects_blocks else math.inf)

    def sleep(self, own: int, databases: int | None) -> list[int]:
        """Let callers in until one of these two descriptors is readable or a step is due. Return the readable ones."""
        monotonic = self._process.monotonic
        wakes_at = monotonic() + self.longest_sleep()
        self._is_open_to_callers, self._has_had_a_caller = True, False
        ready = wait_until_ready([own, databases], wakes_at)
        # The descriptor may be readable only because of the database's reply to that caller.
        while ready == [databases] and self._has_had_a_caller:
            self._has_had_a_caller = False
            ready = wait_until_ready([own], min(wakes_at, monotonic() + _REST))
            if not ready and monotonic() < wakes_at:
                ready = wait_until_ready([own, databases], wakes_at)
        with self.database.busy:
            self._is_open_to_callers = False
        return ready

    def _step(self, was_woken: bool) -> None:
        if (error := self._cut_short_by) is not None:
            self._cut_short_by = None
            self.database.reset()
            if self.replica.is_applying:
                self.replica.mark_stale()
            self._mark_turn_in_doubt()
            if error is not _AN_INTERRUPT:
                raise error
        super()._step(was_woken)
