"""What follows each decision, under the mutex: serve the waiters that it freed, record the changes, then tell."""

import math
import time
from logging import INFO

from .._engine.changes import Dequeued, Granted, Updated
from .._engine.manager import LockManager
from .._values.errors import StateError
from .callbacks import CallbackQueue, logger
from .events import EventBus, log_lines
from .sleepers import Sleepers
from .store import Store


class Dispatcher:
    def __init__(self, manager: LockManager, store: Store | None) -> None:
        self.manager = manager
        self.callbacks = CallbackQueue()
        self.sleepers = Sleepers()
        self.events = EventBus(self.callbacks)
        self._state = manager.state
        self._store = store
        self._recorded = 0  # how many of the state's changes the store has been given
        self._state.is_recording = store is not None

    def finish(self, now: float, refusable: bool) -> StateError | None:
        """End a call. If it is `refusable` and its own change can't be stored, undo that and return the error."""
        state, store, keeps_time = self._state, self._store, False
        refusal = None if store is None else self._record(store, now, refusable)
        if state.queue.by_arrival:
            if state.scheduler.has_work():
                self._serve(now)
            keeps_time = (
                bool(state.scheduler.waiting_holders) or state.next_deadline < math.inf or self.sleepers.has_alarms
            )
            while keeps_time and (self.manager.break_deadlocks(now, time.monotonic()) or self._drop_closed_loops(now)):
                self._serve(now)
        if store is not None:
            self._flush(store, now)
        if state.changes:
            self._tell()
        if keeps_time:
            self.sleepers.set_alarms(now, state.next_deadline, self.manager.detector.search_at)
        return refusal

    def expire(self, now: float) -> None:
        """Start a call, when a lease is due."""
        self.manager.expire(now)
        self._serve(now)

    def repair(self, now: float) -> None:
        """Make everything agree with the locks and the waits again, after a call was cut short."""
        self.manager.repair(now)
        self.sleepers.repair()
        if self._store is not None:
            self._store.stage_all(self._state)
            self._recorded = len(self._state.changes)
        self.finish(now, refusable=False)

    def close(self, now: float) -> None:
        self.manager.fail_waits(now)
        if (store := self._store) is not None:
            self._record(store, now, refusable=False)
            try:
                store.close(self._state, now)
            except StateError as error:
                self._log_unwritten(error)
            self._store = None
        self._tell()
        self.events.close()
        self._state.clear()

    # Serving

    def _serve(self, now: float) -> None:
        manager, store = self.manager, self._store
        if store is not None:
            self._record(store, now, refusable=False)
        while (wait := manager.next_in_line()) is not None:
            if self.sleepers.is_gone(wait.arrival):
                manager.disconnect(now, wait)
            else:
                manager.hand_over(now, wait)
            if store is not None:
                self._record(store, now, refusable=True)

    def _drop_closed_loops(self, now: float) -> bool:
        """Before the timekeepers are woken, drop those that can't be, with the other waiters on their loops."""
        if not self.sleepers.would_oversleep(self._state.next_deadline, self.manager.detector.search_at):
            return False
        waits = self._state.queue.by_arrival
        gone = [waits[arrival] for arrival in self.sleepers.on_closed_loops() if arrival in waits]
        for wait in gone:
            self.manager.disconnect(now, wait)
        return bool(gone)

    # Recording

    def _record(self, store: Store, now: float, refusable: bool) -> StateError | None:
        """Give the store the changes of the last decision. A grant or renewal stands only once it is written."""
        changes, start, refusal = self._state.changes, self._recorded, None
        # A steal has its grant last.
        if (
            refusable
            and start < len(changes)
            and (type(changes[start]) in (Granted, Updated) or type(changes[-1]) is Granted)
        ):
            try:
                store.commit(self._state, now, changes[start:])
                start = len(changes)
            except StateError as error:
                self.manager.undo(start, refusal := error)
        if start < len(changes):
            store.stage(self._state, changes[start:])
        self._recorded = len(changes)
        return refusal

    def _flush(self, store: Store, now: float) -> None:
        """Write the changes that couldn't be refused. If that fails, they wait for the next write."""
        if store.is_due():
            try:
                store.commit(self._state, now)
            except StateError as error:
                self._log_unwritten(error)

    def _log_unwritten(self, error: StateError) -> None:
        self.callbacks.log("A change took effect, but isn't in the state file yet. %s", str(error))

    # Telling

    def _tell(self) -> None:
        """If this is cut short, it can run again without telling anyone twice."""
        state = self._state
        for change in state.changes:
            if type(change) is Dequeued:
                self.sleepers.answer(change.arrival, change.outcome)
        if logger.isEnabledFor(INFO):
            self.callbacks.inform(log_lines(state.changes))
        if self.events.listeners:
            self.events.publish(state.changes, state.lock_count)
        else:
            state.is_recording = self._store is not None
        state.changes, self._recorded = [], 0
