"""Events, from the change that makes them to the subscribers and streams that hear of them."""

from collections import deque
from collections.abc import Callable
from copy import copy
from functools import partial

from .._values.structs import Event
from .outbox import Outbox, logger
from .wakers import Waker


def copy_of(event: Event) -> Event:
    return Event(event.seq, event.kind, event.at, copy(event.lock))


class Subscriber:
    def __init__(self, callback: Callable[[Event], object]) -> None:
        self.callback = callback
        self.seq = 0  # it hears the events after this one
        self.active = True

    def hear(self, event: Event) -> None:
        try:
            if self.active:
                self.callback(copy_of(event))
        except Exception:
            logger.exception("A subscriber raised on event %d.", event.seq)


class Tap:
    """The guard's end of a stream. It is filled under the mutex, and its reader empties it without."""

    def __init__(self, buffer: int, waker: Waker) -> None:
        self.buffer = buffer
        self.waker = waker
        self.seq = 0  # the last event that it has had
        self.batches: deque[list[Event]] = deque()  # one for each call
        self.asleep = False
        self.lagged = False
        self.ended = False

    def pour(self, events: list[Event]) -> None:
        if batch := [event for event in events if event.seq > self.seq]:
            self._rouse()
            if len(self.batches) >= self.buffer:
                self.lagged = self.ended = True
            else:
                # No call comes between these two lines, so no interrupt can.
                self.batches += (batch,)
                self.seq = batch[-1].seq

    def end(self) -> None:
        self.ended = True
        self._rouse()

    def _rouse(self) -> None:
        if self.asleep:
            if not self.waker.wake():
                self.ended = True
            self.asleep = False


class Feed:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.listeners: list[Subscriber | Tap] = []
        self.journal: list[Event] = []  # the current call's events, kept only while someone listens

    def add(self, listener: Subscriber | Tap, seq: int) -> None:
        listener.seq = seq
        self.listeners.append(listener)

    def remove(self, listener: Subscriber | Tap, now: float) -> None:
        if listener in self.listeners:
            self.listeners.remove(listener)

    def publish(self) -> None:
        """Pass the journal on. If this is cut short, it can run again without repeating an event."""
        subscribers = []
        for listener in self.listeners[:]:
            if isinstance(listener, Subscriber):
                subscribers.append(listener)
                continue
            listener.pour(self.journal)
            if listener.ended:
                self.listeners.remove(listener)
        errands = [partial(s.hear, event) for event in self.journal for s in subscribers if event.seq > s.seq]
        # No call comes between these two lines, so no interrupt can.
        self._outbox.errands += errands
        self.journal = []

    def close(self) -> None:
        self.publish()
        for listener in self.listeners:
            if isinstance(listener, Tap):
                listener.end()
        self.listeners = []
