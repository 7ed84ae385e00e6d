"""Events: making them from the engine's changes, and passing them to subscribers, streams and the logger."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from .._engine.changes import Change, Dequeued, Ended, Granted, Unpinned, Updated, Wanted
from .._values.errors import Deadlock
from .._values.snapshot import Filter
from .._values.structs import Event
from .._values.text import listing, owner_name
from .callbacks import CallbackQueue, logger
from .wakers import Waker

# This orders all events. It has the `seq`, and for a `wanted` event the arrival of the latest wait.
EventPosition = tuple[int, int]


def events_of(changes: Iterable[Change]) -> Iterator[tuple[EventPosition, Event]]:
    for change in changes:
        if type(change) is Granted:
            yield (change.seq, 0), Event(change.seq, "granted", change.lock.acquired_at, change.lock)
        elif type(change) is Ended:
            yield (change.seq, 0), Event(change.seq, change.kind, change.at, change.lock, change.by)
        elif type(change) is Updated:
            for seq, lock in enumerate(change.locks, change.seq - len(change.locks) + 1):
                yield (seq, 0), Event(seq, "updated", change.at, lock)
        elif type(change) is Wanted:
            for lock in change.locks:
                yield (change.seq, change.arrival), Event(change.seq, "wanted", change.at, lock, change.by)


def log_lines(changes: Iterable[Change]) -> Iterator[str]:
    """Yield a line for each thing that has happened to an owner against its will."""
    for change in changes:
        if type(change) is Ended and change.kind in ("expired", "revoked"):
            lock, ending = change.lock, "expired" if change.kind == "expired" else "was revoked"
            owner, places = owner_name(lock.agent, lock.connection), listing(lock.paths + lock.reads)
            yield f"The lock #{lock.token} of {owner} on {places} {ending}."
        elif type(change) is Unpinned and change.revoked:
            yield f"The pin #{change.token} was revoked."
        elif type(change) is Dequeued and isinstance(change.error, Deadlock):
            yield str(change.error)


def copy_of(event: Event) -> Event:
    return Event(event.seq, event.kind, event.at, replace(event.lock), event.by)


class _ListenerBase:
    def __init__(self, hears_of_waits: bool) -> None:
        self.hears_of_waits = hears_of_waits
        self.position: EventPosition = 0, 0  # This is the position of the last event that it has been given.
        self.ended = False
        self.bus: EventBus | None = None

    def end(self) -> None:
        self.ended = True
        self.wake()
        if self.bus is not None:
            self.bus.listeners.pop(self, None)  # type: ignore[call-overload]

    def wake(self) -> None:
        pass


class Subscriber(_ListenerBase):
    def __init__(self, callback: Callable[[Event], object], hears_of_waits: bool) -> None:
        super().__init__(hears_of_waits)
        self.callback = callback

    def hear(self, event: Event) -> None:
        try:
            if not self.ended:
                self.callback(copy_of(event))
        except Exception:
            logger.exception("A subscriber raised on event %d.", event.seq)


class StreamBuffer(_ListenerBase):
    """The guard's end of a stream. The guard fills it under the mutex, and its reader empties it without that."""

    def __init__(self, size: int, only: Filter, waker: Waker, hears_of_waits: bool) -> None:
        super().__init__(hears_of_waits)
        self.size = size
        self.only = only
        self.waker = waker
        self.batches: deque[list[Event]] = deque()  # Each call of the guard makes one batch.
        self.asleep = False
        self.lagged = False
        self._event_count = self._most_held = 0  # These count from when the buffer was last empty.

    def add(self, events: list[tuple[EventPosition, Event]], held: int) -> None:
        batch = [event for at, event in events if at > self.position and (self.hears_of_waits or not at[1])]
        if self.only:
            batch = [event for event in batch if self.only.picks(event.lock)]
        if not batch:
            return
        if not self.batches:
            self._event_count = self._most_held = 0
        self._event_count += len(batch)
        self._most_held = max(self._most_held, held + len(batch))
        # `size` counts calls, and one call may change every lock. There is room for that to happen twice.
        if len(self.batches) >= self.size or self._event_count > 16 * max(self.size, 1024) + 2 * self._most_held:
            self.lag()
        else:
            # There is no function call between these two lines, so no interrupt can come between them.
            self.batches += (batch,)
            self.position = events[-1][0]

    def lag(self) -> None:
        self.lagged = self.ended = True
        self.batches = deque()

    def wake(self) -> None:
        # If there are more batches, it has been woken already.
        if self.asleep and (len(self.batches) == 1 or self.ended):
            self.waker.wake()


Listener = Subscriber | StreamBuffer


class EventBus:
    def __init__(self, callbacks: CallbackQueue) -> None:
        self._callbacks = callbacks
        self.listeners: dict[Listener, None] = {}
        # Subscribers' callbacks have been queued for the events up to this position.
        self._published: EventPosition = 0, 0

    def add(self, listener: Listener, position: EventPosition) -> None:
        listener.position, listener.bus = position, self
        self.listeners[listener] = None

    def hears_of_waits(self) -> bool:
        return any(listener.hears_of_waits for listener in list(self.listeners))

    def publish(self, changes: Iterable[Change], held: int) -> None:
        """Pass on the events of these changes. If this is cut short, it can run again and repeats no event."""
        if not (events := list(events_of(changes))):
            return
        subscribers = []
        for listener in list(self.listeners):
            if isinstance(listener, Subscriber):
                subscribers.append(listener)
                continue
            listener.add(events, held)
            listener.wake()
            if listener.ended or listener.waker.is_gone():
                del self.listeners[listener]
        thread = threading.get_ident()
        calls = [
            (thread, partial(subscriber.hear, event))
            for at, event in events
            for subscriber in subscribers
            if at > subscriber.position and at > self._published and (subscriber.hears_of_waits or not at[1])
        ]
        # There is no function call between these two lines, so no interrupt can come between them.
        self._callbacks.pending += calls
        self._published = events[-1][0]

    def skip_to(self, seq: int) -> None:
        """Go on from `seq`, after events were lost or their numbers went back. Each stream raises `Lagged`."""
        self._published = seq, 0
        for listener in list(self.listeners):
            listener.position = seq, 0
            if isinstance(listener, StreamBuffer):
                listener.lag()
                listener.end()

    def close(self) -> None:
        """End the streams after what they have buffered. The subscribers still hear what is queued."""
        for listener in list(self.listeners):
            if isinstance(listener, StreamBuffer):
                listener.end()
        self.listeners = {}
