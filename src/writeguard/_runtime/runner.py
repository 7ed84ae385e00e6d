"""What `WriteGuard` needs of whatever runs its calls: this process alone, or a member of a shared table.

A *step* is a function `(now, *args)` that has the engine to itself while it runs. It returns a refusal, and the
runner raises it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, TypeVarTuple

from .._engine.claim import Claim, ConnectionKey
from .._engine.manager import LockManager
from .._values.structs import Limits, Lock
from .._values.styles import PathStyle
from .callbacks import CallbackQueue
from .caller import is_on_event_loop
from .events import Listener
from .wakers import Alarm

R = TypeVar("R")
Args = TypeVarTuple("Args")

# For `if_closed`: the step takes or asks something, so on a closed guard it raises.
RAISE: Any = object()


class Runner(Protocol):
    manager: LockManager
    closed: bool

    def run(self, step: Callable[[float, *Args], R | Exception], *args: *Args, if_closed: R = RAISE) -> R:
        """End the leases that are due, call the step, record and tell what it changed, and return its result.

        A step that only lets go of something names its result `if_closed`. It is then harmless on a closed guard, and
        in a re-entered call it is put off. Such a step must be safe to run twice.
        """

    async def run_async(
        self, step: Callable[[float, *Args], R | Exception], *args: *Args, if_closed: R = RAISE
    ) -> R: ...

    def defer(self, step: Callable[[float, *Args], object], *args: *Args) -> None:
        """Have a step run soon, or with the next call. It takes no lock, so a finalizer can do it anywhere."""

    def acquire(self, wanted: Claim, timeout: float) -> Lock: ...

    async def acquire_async(self, wanted: Claim, timeout: float) -> Lock: ...

    def caller_name(self) -> str:
        """The owner of an `exclusive` block that is entered here and now."""

    def is_open(self, connection: ConnectionKey) -> bool: ...

    def may_have_lost(self, block: Claim) -> bool:
        """Whether others could end this running block without the guard's knowing."""

    def stream_alarms(self) -> list[Alarm]:
        """When a stream that has nothing to read has to wake by itself."""

    # Steps

    def listen(self, now: float, listener: Listener) -> None: ...

    def stop_listening(self, now: float, listener: Listener) -> None: ...

    def close(self, now: float) -> None: ...


class Settings(NamedTuple):
    style: PathStyle
    limits: Limits
    deadlock_after: float
    clock: Callable[[], float] | None  # what it returns has been checked


class StateSource(ABC):
    """What `WriteGuard(state=...)` takes."""

    # The ttl of a request that names none, on a guard with no `default_ttl`.
    _unstated_ttl: float | None = None

    @abstractmethod
    def _start(self, settings: Settings) -> Runner: ...


# Leaves room for a trillion grants below 2**53, past which JavaScript can't tell tokens apart.
_LAST_FIRST_TOKEN = 2**53 - 2**40


def first_token(now: float) -> int:
    """A grant takes over a microsecond, so the tokens given so far stay behind those that start from a later time."""
    if now * 1e6 > _LAST_FIRST_TOKEN:
        raise ValueError(f"clock returned {now:g}, which is too large to be seconds.")
    return int(max(1.0, now * 1e6))


def refusal_to_reenter() -> RuntimeError:
    return RuntimeError(
        "The guard was called from a finalizer, signal handler or clock that interrupted one of its own "
        "calls. Only releases are possible there; make this call afterwards."
    )


def refusal_to_hang(callbacks: CallbackQueue) -> RuntimeError | None:
    """Why the current thread mustn't wait without a timeout, if it mustn't."""
    if is_on_event_loop():
        return RuntimeError(
            "This call would block the event loop that may have to release the lock. "
            "Use `await acquire_async(...)` or `async with`, or pass a timeout."
        )
    if callbacks.is_delivering_here():
        return RuntimeError(
            "This call would wait inside a callback and hold up every event. Use request, or pass a timeout."
        )
    return None
