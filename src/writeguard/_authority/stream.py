"""Events for async code: a snapshot, then every change after it."""

from collections import deque
from typing import Self

from .._values.errors import GuardClosed, Lagged
from .._values.snapshot import Snapshot
from .._values.structs import Event
from .core import Core
from .feed import Tap, copy_of
from .gate import Gate
from .views import Views
from .wakers import TaskWaker, load_checkpoint, nap_until

_ENTER_FIRST = "Enter the stream first: `async with guard.events() as stream`."


class EventStream:
    def __init__(self, gate: Gate, core: Core, views: Views, buffer: int) -> None:
        self._gate = gate
        self._core = core
        self._views = views
        self._buffer = buffer
        self._tap: Tap | None = None
        self._snapshot: Snapshot | None = None
        self._taken: deque[Event] = deque()

    @property
    def snapshot(self) -> Snapshot:
        """The guard just before the stream's first event."""
        if self._snapshot is None:
            raise RuntimeError(_ENTER_FIRST)
        return self._snapshot

    async def __aenter__(self) -> Self:
        await load_checkpoint()()
        if self._tap is not None:
            raise RuntimeError("A stream can be entered once. Call events() again for a new one.")
        self._waker = TaskWaker()
        self._tap = Tap(self._buffer, self._waker)
        self._snapshot = self._gate.run(self._open, self._tap)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._tap is not None:
            self._gate.run(self._close, self._tap, None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._tap is None:
            raise RuntimeError(_ENTER_FIRST)
        # One turn of the loop for all that is buffered. At a turn for each event, writers would outrun it.
        if not self._taken:
            await load_checkpoint()()
        while not self._taken:
            await self._refill(self._tap)
        return copy_of(self._taken.popleft())

    async def _refill(self, tap: Tap) -> None:
        ended = tap.ended  # read first: the last batch comes before it is set
        if tap.lagged:
            tap.batches.clear()
            raise Lagged(tap.buffer)
        if tap.batches:
            for _ in range(len(tap.batches)):
                self._taken += tap.batches.popleft()
            return
        if ended:
            raise StopAsyncIteration
        try:
            nap = self._gate.run(self._lie_down, tap)
        except GuardClosed as closed:
            if closed.forked:
                raise
            return
        if not (tap.batches or tap.ended):
            await self._waker.sleep(nap)

    def _open(self, tap: Tap, now: float) -> Snapshot:
        self._core.listen(tap, now)
        return self._views.snapshot((None, None), now)

    def _lie_down(self, tap: Tap, now: float) -> float:
        """Nobody else may call the guard when a lease ends, so the stream wakes to end it."""
        tap.asleep = True
        return nap_until(self._core.ledger.tallies.next_deadline, now)

    def _close(self, tap: Tap, now: float) -> None:
        tap.end()
        self._core.feed.remove(tap, now)
