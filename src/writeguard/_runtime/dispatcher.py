"""The engine's driver for a guard in one process. It stores each change, and only then tells anyone of it.

All of it runs under the guard's mutex.
"""

import math
from logging import INFO

from .._engine.changes import Dequeued, Granted, Updated
from .._engine.driver import Driver
from .._engine.manager import LockManager
from .._engine.queue import Wait
from .._platform import clocks
from .._values.errors import StateError
from .callbacks import CallbackQueue, logger
from .events import EventBus, log_lines
from .runner import Store
from .sleepers import Sleepers


class Dispatcher(Driver):
    def __init__(self, manager: LockManager, store: Store | None) -> None:
        super().__init__(manager)
        self.callbacks = CallbackQueue()
        self.sleepers = Sleepers()
        self.events = EventBus(self.callbacks)
        self._file = store
        self._stored = 0  # The store has been given this many of the state's changes.
        self._state.is_recording = self.has_store = store is not None

    def repair(self, now: float) -> None:
        """Rebuild all that follows from the locks and the waits, after an interrupt has cut a call short."""
        self.manager.repair(now)
        self.sleepers.repair()
        if self._file is not None:
            self._file.stage_all(self._state)
            self._stored = len(self._state.changes)
        self.settle(now)

    def close(self, now: float) -> None:
        self.manager.fail_waits(now)
        if (store := self._file) is not None:
            self._store(now, False)
            try:
                store.close(self._state, now)
            except StateError as error:
                self._log_unwritten(error)
            self._file, self.has_store = None, False
        self._tell()
        self.events.close()
        self._state.clear()

    # As a `Driver`

    def _real_time(self) -> float:
        return clocks.monotonic()

    def _hand_over(self, now: float) -> None:
        state = self._state
        if self._file is not None:
            self._flush(self._file, now)
        if state.changes:
            self._tell()
        search_at = self.manager.detector.search_at
        if state.queue.by_arrival and (
            state.next_deadline < math.inf or search_at < math.inf or self.sleepers.has_alarms
        ):
            self.sleepers.set_alarms(now, state.next_deadline, search_at)

    def _is_gone(self, wait: Wait) -> bool:
        return self.sleepers.is_gone(wait.arrival)

    def _drop_the_gone(self, now: float) -> bool:
        """Disconnect the waiters whose event loops have closed, since they can't be woken to keep time."""
        waits = self._state.queue.by_arrival
        if not (waits and self.sleepers.would_oversleep(self._state.next_deadline, self.manager.detector.search_at)):
            return False
        gone = [waits[arrival] for arrival in self.sleepers.on_closed_loops() if arrival in waits]
        for wait in gone:
            self.manager.disconnect(now, wait)
        return bool(gone)

    def _store(self, now: float, is_refusable: bool) -> StateError | None:
        """Write a grant or a renewal at once, and undo it if that fails. Other changes are only staged."""
        store = self._file
        assert store is not None
        changes, start, refusal = self._state.changes, self._stored, None
        if (
            is_refusable
            and start < len(changes)
            and (type(changes[start]) is Updated or Granted in map(type, changes[start:]))
        ):
            try:
                store.commit(self._state, now, changes[start:])
                start = len(changes)
            except StateError as error:
                self.manager.undo(start, refusal := error)
        if start < len(changes):
            store.stage(self._state, changes[start:])
        self._stored = len(changes)
        return refusal

    def _flush(self, store: Store, now: float) -> None:
        """Write the changes that couldn't be refused. If that fails, they wait for the next write."""
        if store.is_due():
            try:
                store.commit(self._state, now)
            except StateError as error:
                self._log_unwritten(error)

    def _log_unwritten(self, error: StateError) -> None:
        self.callbacks.log_error("A change took effect, but isn't in the state file yet. %s", str(error))

    # Telling

    def _tell(self) -> None:
        """Wake the sleepers and queue the events. If this is cut short, it can run again and tells nobody twice."""
        state = self._state
        for change in state.changes:
            if type(change) is Dequeued:
                self.sleepers.answer(change.arrival, change.outcome)
        if logger.isEnabledFor(INFO):
            self.callbacks.log_info(log_lines(state.changes))
        if self.events.listeners:
            self.events.publish(state.changes, state.lock_count)
            state.tells_of_waits = state.tells_of_waits and self.events.hears_of_waits()
        else:
            state.is_recording, state.tells_of_waits = self.has_store, False
        state.changes, self._stored = [], 0
