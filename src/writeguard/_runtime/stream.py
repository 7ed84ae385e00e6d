"""Events for async code: a snapshot, then every change after it."""

from collections import deque
from typing import Self

from .._values.errors import GuardClosed, Lagged
from .._values.snapshot import Filter, Snapshot
from .._values.structs import Event
from .events import StreamBuffer, copy_of
from .operations import OPEN_STREAM, STOP_LISTENING
from .runner import Runner
from .wakers import TaskWaker

_ENTER_FIRST = "Enter the stream first: `async with guard.events() as stream`."


class EventStream:
    """What `WriteGuard.events` returns. Enter it with `async with`, read `snapshot`, and go on with `async for`."""

    def __init__(self, runner: Runner, style_name: str, size: int, only: Filter, hears_of_waits: bool) -> None:
        self._hears_of_waits = hears_of_waits
        self._only = only
        self._runner = runner
        self._style_name = style_name
        self._size = size
        self._buffer: StreamBuffer | None = None
        self._snapshot: Snapshot | None = None
        self._taken: deque[Event] = deque()

    @property
    def snapshot(self) -> Snapshot:
        """The guard's table just before the stream's first event."""
        if self._snapshot is None:
            raise RuntimeError(_ENTER_FIRST)
        return self._snapshot

    async def __aenter__(self) -> Self:
        if self._buffer is not None:
            raise RuntimeError("A stream can be entered once. Call events() again for a new one.")
        self._waker: TaskWaker = self._runner.task_waker()
        self._buffer = StreamBuffer(self._size, self._only, self._waker, self._hears_of_waits)
        try:
            self._snapshot = await self._runner.run_async(
                OPEN_STREAM, self._buffer, self._runner.events, self._style_name
            )
        except BaseException:
            self._buffer = None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._buffer is not None:
            await self._runner.run_async(STOP_LISTENING, self._buffer)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._buffer is None:
            raise RuntimeError(_ENTER_FIRST)
        # Yield to the loop once for all that is buffered. If it did so for each event, writers would outrun it.
        if not self._taken:
            await self._waker.checkpoint()
        while not self._taken:
            await self._refill(self._buffer)
        return copy_of(self._taken.popleft())

    async def _refill(self, buffer: StreamBuffer) -> None:
        # `ended` is read first, since the last batch is added before it is set.
        ended, batches = buffer.ended, buffer.batches
        if buffer.lagged:
            raise Lagged(buffer.size)
        if batches:
            for _ in range(len(batches)):
                self._taken += batches.popleft()
            return
        if ended:
            raise StopAsyncIteration
        self._waker.reset()
        try:
            buffer.asleep = True
            alarms = self._runner.stream_alarms()
            if not (buffer.batches or buffer.ended):
                await self._waker.sleep(alarms)
        except GuardClosed as closed:
            if closed.forked:
                raise
        finally:
            buffer.asleep = False
