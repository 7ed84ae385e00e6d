"""Events, from the changes that make them to the subscribers, streams and log that hear of them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from .._engine.changes import Change, Dequeued, Ended, Granted, Unpinned, Updated
from .._values.errors import Deadlock
from .._values.snapshot import Filter
from .._values.structs import Event
from .._values.text import listing, owner_name
from .callbacks import CallbackQueue, logger
from .wakers import Waker


def events_of(changes: Iterable[Change]) -> Iterator[Event]:
    for change in changes:
        if type(change) is Granted:
            yield Event(change.seq, "granted", change.lock.acquired_at, change.lock)
        elif type(change) is Ended:
            yield Event(change.seq, change.kind, change.at, change.lock)
        elif type(change) is Updated:
            for seq, lock in enumerate(change.locks, change.seq - len(change.locks) + 1):
                yield Event(seq, "updated", change.at, lock)


def log_lines(changes: Iterable[Change]) -> Iterator[str]:
    """For what happened to an owner against its will."""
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
    return Event(event.seq, event.kind, event.at, replace(event.lock))


class _Listener:
    def __init__(self) -> None:
        self.seq = 0  # the last event that it has been given
        self.ended = False
        self.bus: EventBus | None = None

    def end(self) -> None:
        self.ended = True
        self.wake()
        if self.bus is not None:
            self.bus.listeners.pop(self, None)  # type: ignore[call-overload]

    def wake(self) -> None:
        pass


class Subscriber(_Listener):
    def __init__(self, callback: Callable[[Event], object]) -> None:
        super().__init__()
        self.callback = callback

    def hear(self, event: Event) -> None:
        try:
            if not self.ended:
                self.callback(copy_of(event))
        except Exception:
            logger.exception("A subscriber raised on event %d.", event.seq)


class StreamBuffer(_Listener):
    """The guard's end of a stream. It is filled under the mutex, and its reader empties it without."""

    def __init__(self, size: int, only: Filter, waker: Waker) -> None:
        super().__init__()
        self.size = size
        self.only = only
        self.waker = waker
        self.batches: deque[list[Event]] = deque()  # one for each call
        self.asleep = False
        self.lagged = False
        self._event_count = self._most_held = 0  # since it was last empty

    def add(self, events: list[Event], held: int) -> None:
        if self.only:
            events = [event for event in events if self.only.picks(event.lock)]
        if not (batch := [event for event in events if event.seq > self.seq]):
            return
        if not self.batches:
            self._event_count = self._most_held = 0
        self._event_count += len(batch)
        self._most_held = max(self._most_held, held + len(batch))
        # `size` counts calls, and one call may change every lock. There is room for that to happen twice.
        if len(self.batches) >= self.size or self._event_count > 16 * max(self.size, 1024) + 2 * self._most_held:
            self.lag()
        else:
            # No call comes between these two lines, so no interrupt can.
            self.batches += (batch,)
            self.seq = batch[-1].seq

    def lag(self) -> None:
        self.lagged = self.ended = True
        self.batches = deque()

    def wake(self) -> None:
        if self.asleep and (len(self.batches) == 1 or self.ended):  # with more, it has been woken already
            self.waker.wake()


Listener = Subscriber | StreamBuffer


class EventBus:
    def __init__(self, callbacks: CallbackQueue) -> None:
        self._callbacks = callbacks
        self.listeners: dict[Listener, None] = {}
        self._published = 0  # the last event that subscribers' callbacks have been queued for

    def add(self, listener: Listener, seq: int) -> None:
        listener.seq, listener.bus = seq, self
        self.listeners[listener] = None

    def publish(self, changes: Iterable[Change], held: int) -> None:
        """If this is cut short, it can run again without repeating an event."""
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
            for event in events
            for subscriber in subscribers
            if event.seq > subscriber.seq and event.seq > self._published
        ]
        # No call comes between these two lines, so no interrupt can.
        self._callbacks.pending += calls
        self._published = events[-1].seq

    def skip_to(self, seq: int) -> None:
        """Some events are lost, or the numbering went back. The streams lag, and the subscribers go on from here."""
        self._published = seq
        for listener in list(self.listeners):
            listener.seq = seq
            if isinstance(listener, StreamBuffer):
                listener.lag()
                listener.end()

    def close(self) -> None:
        """The streams end after what they have buffered, and the subscribers still hear what is queued."""
        for listener in list(self.listeners):
            if isinstance(listener, StreamBuffer):
                listener.end()
        self.listeners = {}
