"""What `WriteGuard` needs of the *runner* that performs its calls, and of the `state=` that supplies one.

`LocalRunner` serves a guard in one process, with or without a state file. A shared table has a runner of its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from .._engine.changes import Change
from .._engine.claim import Claim, ConnectionKey
from .._engine.lock_state import LockState
from .._engine.manager import LockManager
from .._values import arguments
from .._values.structs import Limits, Lock
from .._values.styles import PathStyle
from .callbacks import CallbackQueue
from .caller import is_on_event_loop
from .events import EventBus
from .operations import Args, Operation, R
from .wakers import Alarm, TaskWaker

NO_FENCE = "SELECT 1"  # This serves where no live process can be taken for dead.
CLOCK_FAILED = "The guard's clock raised %s. What has to be let go of goes by its last reading."


class Runner(Protocol):
    manager: LockManager
    events: EventBus
    closed: bool
    table: object  # It is equal for all the guards of one table, and for no others.

    def run(self, operation: Operation[R, *Args], *args: *Args) -> R:
        """Perform the operation, store and announce what it has changed, and return its result."""

    async def run_async(self, operation: Operation[R, *Args], *args: *Args) -> R: ...

    def let_go(self, operation: Operation[Any, *Args], *args: *Args) -> None:
        """Have it performed before any later call, without waiting for that. So this is safe on an event loop."""

    def defer(self, operation: Operation[Any, *Args], *args: *Args) -> None:
        """Have it performed soon, or with the next call. This takes no mutex, so a finalizer can call it anywhere."""

    def acquire(self, wanted: Claim, timeout: float) -> Lock: ...

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock: ...

    def new_caller_name(self) -> str:
        """Make up the owner of an `exclusive` block that is entered here and now."""

    def is_open(self, connection: ConnectionKey) -> bool: ...

    def may_have_lost(self, block: Claim) -> bool:
        """Return whether other members could have ended this running block without this guard's knowing."""

    def fence_sql(self, block: Claim) -> str | None:
        """Return the block's fence statement, or `None` if the block isn't running."""

    def stream_alarms(self) -> list[Alarm]:
        """Return when a stream that has nothing to read has to wake by itself."""

    def task_waker(self) -> TaskWaker:
        """Return a waker for the task that is running."""

    def close(self) -> None: ...

    async def close_async(self) -> None: ...


class Clock:
    """The caller's own clock, with a check on each reading."""

    def __init__(self, function: object) -> None:
        if not callable(function):
            raise arguments.wrong_type("clock", "a callable that returns seconds", function)
        self._function = function
        self.last_reading = -math.inf

    def read(self) -> float:
        self.last_reading = arguments.instant(self._function(), "What clock returns")
        return self.last_reading


class Settings(NamedTuple):
    style: PathStyle
    limits: Limits
    deadlock_after: float
    clock: Clock | None
    history: int


class StateSource(ABC):
    """What `WriteGuard(state=...)` takes."""

    # This is the ttl of a request that gives none, on a guard with no `default_ttl`.
    _implicit_ttl: float | None = None

    @abstractmethod
    def _start(self, settings: Settings) -> Runner: ...

    def _run_around(self) -> int | None:
        """Return the token of the `writeguard run` that this process is under, if that is a lock of this table."""
        return None

    @abstractmethod
    def _location(self) -> str:
        """Return the real path of the file that a new guard would use, or its URL without the password."""


# This leaves room for a trillion grants below 2**53, past which JavaScript can't tell tokens apart.
_LAST_FIRST_TOKEN = 2**53 - 2**40


def first_token(now: float) -> int:
    """Return the time in microseconds. A grant takes longer than that, so tokens keep growing across a restart."""
    if now * 1e6 > _LAST_FIRST_TOKEN:
        raise ValueError(f"clock returned {now:g}, which is too large to be seconds.")
    return int(max(1.0, now * 1e6))


def refusal_to_reenter() -> RuntimeError:
    return RuntimeError(
        "The guard was called from a finalizer, signal handler or clock that interrupted one of its own "
        "calls. Only releases are possible there; make this call afterwards."
    )


def refusal_to_hang(callbacks: CallbackQueue) -> RuntimeError | None:
    """Return why the current thread mustn't wait without a timeout, or `None` if it may."""
    if is_on_event_loop():
        return RuntimeError(
            "This call would block the event loop that may have to release the lock. "
            "Use `await acquire_async(...)` or `async with`, or pass a timeout."
        )
    if callbacks.is_delivering_here():
        return RuntimeError(
            "This call would wait inside a callback and hold up every event. Pass a timeout, or use another thread."
        )
    return None


# What `LocalRunner` needs of a state file. The package `state` provides it.


class Store(Protocol):
    def stage(self, state: LockState, changes: Iterable[Change]) -> None:
        """Add changes to the next `commit`. They have taken effect, whether or not that succeeds."""

    def stage_all(self, state: LockState) -> None:
        """Have the next `commit` write the whole state anew."""

    def commit(self, state: LockState, now: float, changes: Iterable[Change] = ()) -> None:
        """Write what is staged, and `changes`.

        After a `StateError`, nothing is written, and what was staged still is.
        """

    def is_due(self) -> bool:
        """Return whether anything has been staged since the last try at a `commit`."""

    def close(self, state: LockState, now: float) -> None:
        """Write what is left, without the holds and pins. The file is released even after a `StateError`."""


class Restored(NamedTuple):
    store: Store | None
    locks: Sequence[Lock]
    next_token: int
