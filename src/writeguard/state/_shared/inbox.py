"""Where callers leave their calls for a member's thread. It takes no lock, so a finalizer can use it anywhere."""

import os
import weakref
from collections import deque
from contextlib import suppress

from ..._runtime.runner import RAISE
from ..._values.errors import GuardClosed
from .calls import Call, Close
from .database import Database


class Inbox:
    def __init__(self) -> None:
        self.calls: deque[Call] = deque()
        self.is_closed = False  # nobody takes calls from it any more
        self._is_asleep = False
        self._reading_end, self._writing_end = ends = os.pipe()
        self._closers = [weakref.finalize(self, os.close, end) for end in ends]
        for end, closer in zip(ends, self._closers, strict=True):
            os.set_blocking(end, False)
            closer.atexit = False

    # For the callers' threads

    def submit(self, call: Call) -> None:
        # No call comes between these two lines, so no interrupt can.
        self.calls += (call,)
        call.is_submitted = True
        self._wake()

    def abandon(self, call: Call) -> Call | None:
        """Its caller won't take the answer. Returns the call that is still to land, if there is one."""
        call.is_abandoned, call.waker = True, None
        if not call.is_submitted:
            return None
        self._is_asleep = True  # in case an interrupt came just before it was woken
        self._wake()
        if call.is_retried or (call.if_closed is not RAISE and not call.is_late):
            return call
        if call.take():
            with suppress(ValueError, IndexError):
                self.calls.remove(call)
        elif (undo := call.undo()) is not None:
            self.submit(undo)
            return undo
        return None

    def leave_to_the_parent(self) -> None:
        """In a forked child. By the time this is collected, the child may have other files under these numbers."""
        self.is_closed = True
        for closer in self._closers:
            closer()

    def _wake(self) -> None:
        if self.is_closed:
            self.answer_all(GuardClosed())
        elif self._is_asleep:
            self._is_asleep = False
            with suppress(BlockingIOError):
                os.write(self._writing_end, b"\0")

    # For the member's thread

    def sleep(self, database: Database, seconds: float | None) -> None:
        """Until there is a call, another member wakes this one, or the time is up."""
        self._is_asleep = True
        if not self.calls:
            database.sleep(self._reading_end, seconds)
            with suppress(BlockingIOError):
                os.read(self._reading_end, 4096)
        self._is_asleep = False

    def answer_all(self, error: Exception) -> None:
        with suppress(IndexError):
            while call := self.calls.popleft():
                is_harmless = call.if_closed is not RAISE and (self.is_closed or isinstance(call, Close))
                call.answer(call.if_closed if is_harmless else error)

    def close(self) -> None:
        self.is_closed = True
        self.answer_all(GuardClosed())
