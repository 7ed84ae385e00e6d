"""The public front. Each call checks its arguments, then has its runner ask the engine."""

import inspect
from collections.abc import Callable, Coroutine
from functools import cached_property, wraps
from typing import Any, Concatenate, NoReturn, ParamSpec, Self, TypeVar

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.snapshot import Snapshot
from .._values.structs import Conflict, Denied, Event, Limits, Lock, Stats
from .._values.styles import DEFAULT_STYLE, PathArgument, PathStyle
from .blocks import Exclusive, Hold, Writing
from .checks import ArgumentChecks
from .connection import Connection, Owner
from .events import Subscriber
from .local import LocalRunner
from .runner import Runner, Settings, StateSource
from .stream import EventStream

P = ParamSpec("P")
R = TypeVar("R")

_DEFAULT_LIMITS = Limits()


class WriteGuard:
    """Decides who may write where in one tree. Any thread and any event loop may call it at once.

    An owner is an agent's plain name or one `Connection` of it. A lock covers its paths and all beneath them.
    """

    def __init__(
        self,
        *,
        style: PathStyle = DEFAULT_STYLE,
        default_ttl: Seconds | None = None,
        deadlock_after: Seconds | None = 1.0,
        limits: Limits = _DEFAULT_LIMITS,
        clock: Callable[[], float] | None = None,
        state: StateSource | None = None,
    ) -> None:
        self._style = arguments.style(style)
        deadlock_after = arguments.patience(deadlock_after, "deadlock_after")
        limits = arguments.limits(limits)
        if not isinstance(state, StateSource | None):
            raise arguments.wrong_type("state", "a writeguard.state.SharedTable or StateFile", state)
        unstated = None if state is None else state._unstated_ttl
        lease = unstated if default_ttl is None else arguments.lease(default_ttl, "default_ttl")
        settings = Settings(style, limits, deadlock_after, None if clock is None else arguments.clock(clock))
        self._runner: Runner = LocalRunner(settings) if state is None else state._start(settings)
        self._run = self._runner.run
        self._manager = self._runner.manager
        self._checks = ArgumentChecks(self._runner, style, lease)

    @property
    def style(self) -> PathStyle:
        """The style that the guard was made with: `guard.style.join("users", name)` builds a path."""
        return self._style

    @cached_property
    def aio(self) -> "AsyncGuard":
        """The plain calls as coroutines, which don't block the event loop on a shared table."""
        return AsyncGuard(self)

    # Taking and ending locks

    def request(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        steal: bool = False,
    ) -> Lock | Denied:
        """Lock all of these paths now, or say why not. Repeating a live lock's `key` returns that lock."""
        wanted = self._checks.request(owner, paths, read, ttl, note, key)
        if steal is not False and arguments.flag(steal, "steal"):
            return self._run(self._manager.steal, wanted)  # type: ignore[return-value]
        return self._run(self._manager.request, wanted)  # type: ignore[return-value]  # it explains

    def release(self, owner: Owner, lock: Lock | int) -> bool:
        """End a lock. False if it has ended already; `NotOwner` if it is another's."""
        token = lock.token if type(lock) is Lock and type(lock.token) is int else arguments.token(lock)
        return self._run(self._manager.release, self._checks.owner(owner), token, if_closed=False)

    def release_under(self, owner: Owner, *paths: PathArgument) -> tuple[Lock, ...]:
        """End the owner's unscoped locks that lie wholly at or under these paths."""
        question = self._checks.question(owner, paths, ())
        return self._run(self._manager.release_under, question.owner, question.targets, if_closed=())

    def release_agent(self, agent: str) -> tuple[Lock, ...]:
        """Sweep an agent: end its unscoped locks, close its connections and fail its waits."""
        return self._run(self._manager.release_agent, arguments.name(agent, "agent"), if_closed=())

    def revoke(self, lock: Lock | int) -> Lock | None:
        """End anyone's lock, hold or pin. `None` if it has ended already."""
        return self._run(self._manager.revoke, arguments.token(lock), if_closed=None)

    # Leases

    def renew(self, owner: Owner, lock: Lock | int, ttl: Seconds | None = None) -> Lock:
        """Restart a lock's own ttl, or give it a new one. `LockLost` if it has ended."""
        return self._run(self._manager.renew, self._checks.owner(owner), arguments.token(lock), arguments.new_ttl(ttl))

    def renew_all(self, owner: Owner, ttl: Seconds | None = None) -> tuple[Lock, ...]:
        """The heartbeat: renew and return each of the owner's unscoped locks."""
        return self._run(self._manager.renew_all, self._checks.owner(owner), arguments.new_ttl(ttl))

    def expire(self) -> tuple[Lock, ...]:
        """End the leases that are due, and return them. Every other call does so too, silently."""
        return self._run(self._manager.expire)

    # The write gate

    def conflicts(self, owner: Owner, *paths: PathArgument, read: Reads = ()) -> tuple[Conflict, ...]:
        """Every lock and pin in the way of such a request. Takes nothing."""
        return self._run(self._manager.conflicts, self._checks.question(owner, paths, read))

    def authorize(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
    ) -> None:
        """Raise `LockConflict` if anyone is in the way, else `NotLocked` unless the owner's locks cover `paths`.

        With `token`, that very lock has to. The answer holds for this instant; `writing` keeps it true.
        """
        return self._run(
            self._manager.authorize,
            self._checks.question(owner, paths, read),
            None if token is None else arguments.token(token, "token"),
            allow_unlocked is not False and arguments.flag(allow_unlocked, "allow_unlocked"),
        )

    def writing(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
    ) -> Writing:
        """`authorize`, and keep others off these paths until the block ends, even if the lock ends first."""
        pin = self._checks.question(owner, paths, read)
        pin.scoped = pin.pinned = True
        token = None if token is None else arguments.token(token, "token")
        allow_unlocked = allow_unlocked is not False and arguments.flag(allow_unlocked, "allow_unlocked")
        return Writing(self._runner, owner, pin, token, allow_unlocked)

    # Waiting

    def acquire(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        timeout: Seconds | None = None,
    ) -> Lock:
        """`request`, but wait in line. Raises `LockTimeout`, `Deadlock` or `Disconnected` if the wait fails."""
        wanted = self._checks.request(owner, paths, read, ttl, note, key)
        return self._runner.acquire(wanted, arguments.patience(timeout, "timeout"))

    async def acquire_async(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        timeout: Seconds | None = None,
    ) -> Lock:
        """`acquire` for asyncio and trio. Cancelling it leaves nothing behind."""
        wanted = self._checks.request(owner, paths, read, ttl, note, key)
        return await self._runner.acquire_async(wanted, arguments.patience(timeout, "timeout"))

    def hold(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        note: str = "",
        timeout: Seconds | None = None,
    ) -> Hold:
        """For `with` or `async with`: wait, yield the lock, release it. No lease, and sweeps pass it by."""
        wanted = self._checks.hold(owner, paths, read, note)
        return Hold(self._runner, owner, wanted, arguments.patience(timeout, "timeout"))

    def exclusive(self, *paths: PathArgument, read: Reads = (), note: str = "", timeout: Seconds | None = None) -> Hold:
        """`hold`, owned by the current task, or else the current thread: a mutex on a subtree."""
        wanted = self._checks.hold("whoever enters the block", paths, read, note)
        return Exclusive(self._runner, None, wanted, arguments.patience(timeout, "timeout"))

    def connect(self, agent: str, *, grace: Seconds = 0) -> Connection:
        """A new owner for this agent. Closing it sweeps its locks, at once or after `grace`."""
        agent, grace = arguments.name(agent, "agent"), arguments.seconds(grace, "grace")
        return Connection(self._runner, self._run(self._manager.connect, agent, grace), grace)

    # Looking

    def snapshot(self, path: PathArgument | None = None, *, agent: str | None = None) -> Snapshot:
        """Copies of the locks, pins and waiters: all, or those that overlap `path` and are the agent's."""
        return self._run(self._manager.snapshot, self._style.name, *self._checks.narrowing(path, agent))

    def stats(self) -> Stats:
        return self._run(self._manager.stats)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Call `callback(event)` for each later change, in order. Returns the function that stops it."""
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("callback must be a plain function. For async code, use events().")
        subscriber = Subscriber(callback)
        try:
            self._run(self._runner.listen, subscriber)
        except BaseException:
            subscriber.ended = True
            self._runner.defer(self._runner.stop_listening, subscriber)
            raise

        def unsubscribe() -> None:
            subscriber.ended = True
            self._run(self._runner.stop_listening, subscriber, if_closed=None)

        return unsubscribe

    def events(self, buffer: int = 1024, *, path: PathArgument | None = None, agent: str | None = None) -> EventStream:
        """For `async with`: a `.snapshot`, then each later event. `Lagged` if `buffer` calls behind."""
        size = arguments.integer(buffer, "buffer", 1)
        return EventStream(self._runner, self._style.name, size, *self._checks.narrowing(path, agent))

    def now(self) -> float:
        """The guard's clock, in seconds."""
        return self._run(lambda now: now)

    # The guard's own life

    def close(self) -> None:
        """Fail the waits, end the streams and let go of the state file. Releasing stays harmless."""
        return self._run(self._runner.close, if_closed=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise TypeError("A WriteGuard can't be pickled or copied: two would grant the same path. Share it.")

    def __repr__(self) -> str:
        locks, waiters = self._manager.state.lock_count, len(self._manager.state.queue.by_arrival)
        return f"<WriteGuard {'closed' if self._runner.closed else f'locks={locks} waiters={waiters}'}>"


def _as_coroutine(
    method: Callable[Concatenate[WriteGuard, P], R],
) -> Callable[Concatenate["AsyncGuard", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: "AsyncGuard", /, *args: P.args, **options: P.kwargs) -> R:
        awaitable: Any = method(self._twin, *args, **options)
        result: R = await awaitable
        return result

    return call


class AsyncGuard:
    """What `WriteGuard.aio` gives. Cancelling a call gives back what it was granted, and loses no release."""

    def __init__(self, guard: WriteGuard) -> None:
        # Each plain call ends in `return self._run(...)`. So on this twin it checks its arguments as ever, and
        # returns the coroutine that does the rest.
        self._twin = object.__new__(WriteGuard)
        vars(self._twin).update(vars(guard), _run=guard._runner.run_async)

    request = _as_coroutine(WriteGuard.request)
    release = _as_coroutine(WriteGuard.release)
    release_under = _as_coroutine(WriteGuard.release_under)
    release_agent = _as_coroutine(WriteGuard.release_agent)
    revoke = _as_coroutine(WriteGuard.revoke)
    renew = _as_coroutine(WriteGuard.renew)
    renew_all = _as_coroutine(WriteGuard.renew_all)
    expire = _as_coroutine(WriteGuard.expire)
    conflicts = _as_coroutine(WriteGuard.conflicts)
    authorize = _as_coroutine(WriteGuard.authorize)
    snapshot = _as_coroutine(WriteGuard.snapshot)
    stats = _as_coroutine(WriteGuard.stats)
    close = _as_coroutine(WriteGuard.close)

    async def acquire(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        timeout: Seconds | None = None,
    ) -> Lock:
        """The same as `WriteGuard.acquire_async`."""
        return await self._twin.acquire_async(owner, *paths, read=read, ttl=ttl, note=note, key=key, timeout=timeout)

    async def connect(self, agent: str, *, grace: Seconds = 0) -> Connection:
        """A new owner for this agent. Close it with `async with`, or `await connection.aio.close()`."""
        runner, agent, grace = self._twin._runner, arguments.name(agent, "agent"), arguments.seconds(grace, "grace")
        return Connection(runner, await runner.run_async(runner.manager.connect, agent, grace), grace)
