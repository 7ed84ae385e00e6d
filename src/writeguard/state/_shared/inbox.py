"""Calls on their way to a member, and answers on their way back. It takes no lock, so a finalizer can use it too."""

import weakref
from collections import deque
from contextlib import suppress

from ..._runtime.operations import DROP, RAISE
from ..._values.errors import GuardClosed
from .calls import DONE, ENDED, GONE, NEW, PENDING, SERVED, Call, Caller
from .process import Process


class Inbox:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.calls: deque[Call] = deque()
        self.untaken: list[weakref.ref[Call]] = []  # grants to tasks, whose loops may close before they run again
        self._is_closed = False

    # For the callers

    def submit(self, call: Call) -> None:
        self.calls.append(call)
        if self._is_closed:
            self.turn_away(self.take_all(), GuardClosed())
        else:
            self._process.wake_member()

    def abandon(self, call: Call, caller: Caller) -> bool:
        """Its caller won't take the answer. Returns whether there is something left to do about it."""
        if call.caller is not GONE:
            call.caller = caller
        if call.stage is NEW and call.operation.if_caller_leaves is DROP:
            with suppress(ValueError, IndexError):
                self.calls.remove(call)  # only to free it, since the member would drop it too
            return False
        if not call.is_settled:
            self.submit(call)
        return not call.is_settled

    # For the member

    def answer(self, calls: list[Call]) -> None:
        """Those that are done get their outcomes, and all are woken."""
        for call in calls:
            if call.stage is DONE and call.result is PENDING:
                if call.operation.undo is not None and (waker := call.waker) is not None and waker.loop is not None:
                    self.untaken.append(weakref.ref(call))
                call.result = call.outcome
        self._process.tell([waker for call in calls if (waker := call.waker) is not None])

    def fail(self, calls: list[Call], error: BaseException | None) -> None:
        for call in calls:
            call.fail(error)
        self.answer(calls)

    def abandon_the_untaken(self) -> None:
        untaken, self.untaken = self.untaken, []
        for reference in untaken:
            if (call := reference()) is not None and (waker := call.waker) is not None:
                is_gone = waker.is_gone()  # first, since a loop can close just after its task has had the answer
                if call.caller is SERVED or call.has_left:
                    continue
                if is_gone:
                    self.abandon(call, GONE)
                else:
                    self.untaken.append(reference)

    def take_all(self) -> list[Call]:
        calls = []
        with suppress(IndexError):
            while call := self.calls.popleft():
                calls.append(call)
        return calls

    def turn_away(self, calls: list[Call], error: BaseException | None) -> None:
        for call in calls:
            call.move_to(ENDED)
            if self._is_closed and call.operation.if_closed is not RAISE and call.result is PENDING:
                call.result = call.operation.if_closed
        self.fail(calls, error)

    def close(self) -> None:
        self._is_closed = True
        self.turn_away(self.take_all(), GuardClosed())
