"""The public front. Each call checks its arguments at the door and runs one step through the gate."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NoReturn, Self

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.snapshot import Snapshot
from .._values.structs import Conflict, Denied, Event, Limits, Lock, Stats
from .._values.styles import DEFAULT_STYLE, PathArgument, PathStyle
from .blocks import Exclusive, Hold, Writing
from .clock import Clock, first_token
from .connection import Connection
from .core import Core
from .desk import Desk
from .door import Door
from .feed import Subscriber
from .gate import Gate
from .store import Restored, StateSource
from .stream import EventStream
from .sweeper import Sweeper
from .views import Views
from .waiting import Waiting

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
        default_ttl = None if default_ttl is None else arguments.lease(default_ttl, "default_ttl")
        deadlock_after = arguments.patience(deadlock_after, "deadlock_after")
        limits = arguments.limits(limits)
        if not isinstance(state, StateSource | None):
            raise arguments.wrong_type("state", "a writeguard.state.StateFile", state)
        time = Clock(clock)
        now = time.read() + time.offset
        token = first_token(now)
        restored = Restored(None, (), token) if state is None else state._open(style, now, token)

        self._core = Core(restored, limits, deadlock_after)
        self._gate = Gate(self._core, time)
        self._door = Door(self._gate, style, default_ttl)
        self._desk = Desk(self._core)
        self._sweeper = Sweeper(self._core)
        self._views = Views(self._core, self._desk, style._name)
        self._waiting = Waiting(self._gate, self._core, self._desk)

    # Taking and ending locks

    def request(
        self,
        owner: str | Connection,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
    ) -> Lock | Denied:
        """Lock all of these paths now, or say why not. Repeating a live lock's `key` returns that lock."""
        return self._gate.run(self._desk.request, self._door.request(owner, paths, read, ttl, note, key))

    def release(self, owner: str | Connection, lock: Lock | int) -> bool:
        """End a lock. False if it has ended already; `NotOwner` if it is another's."""
        return self._gate.run(self._desk.release, self._door.release(owner, lock), False)

    def release_under(self, owner: str | Connection, *paths: PathArgument) -> tuple[Lock, ...]:
        """End the owner's unscoped locks that lie wholly at or under these paths."""
        question = self._door.question(owner, paths, ())
        return self._gate.run(self._desk.release_under, (question.owner, question.paths), ())

    def release_agent(self, agent: str) -> tuple[Lock, ...]:
        """Sweep an agent: end its unscoped locks, close its connections and fail its waits."""
        return self._gate.run(self._sweeper.release_agent, arguments.name(agent, "agent"), ())

    def revoke(self, lock: Lock | int) -> Lock | None:
        """End anyone's lock, hold or pin. `None` if it has ended already."""
        return self._gate.run(self._desk.revoke, arguments.token(lock), None)

    # Leases

    def renew(self, owner: str | Connection, lock: Lock | int, ttl: Seconds | None = None) -> Lock:
        """Restart a lock's own ttl, or give it a new one. `LockLost` if it has ended."""
        subject = self._door.owner(owner), arguments.token(lock), arguments.new_ttl(ttl)
        return self._gate.run(self._desk.renew, subject)

    def renew_all(self, owner: str | Connection, ttl: Seconds | None = None) -> tuple[Lock, ...]:
        """The heartbeat: renew and return each of the owner's unscoped locks."""
        return self._gate.run(self._desk.renew_all, (self._door.owner(owner), arguments.new_ttl(ttl)))

    def expire(self) -> tuple[Lock, ...]:
        """End the leases that are due, and return them. Every other call does so too, silently."""
        return self._gate.run(self._gate.expire, None)

    # The write gate

    def conflicts(self, owner: str | Connection, *paths: PathArgument, read: Reads = ()) -> tuple[Conflict, ...]:
        """Every lock and pin in the way of such a request. Takes nothing."""
        return self._gate.run(self._desk.conflicts, self._door.question(owner, paths, read))

    def authorize(
        self,
        owner: str | Connection,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
    ) -> None:
        """Raise `LockConflict` if anyone is in the way, else `NotLocked` unless the owner's locks cover `paths`.

        With `token`, that very lock has to. The answer holds for this instant; `writing` keeps it true.
        """
        self._gate.run(self._desk.authorize, self._door.write(owner, paths, read, token, allow_unlocked))

    def writing(
        self,
        owner: str | Connection,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
    ) -> AbstractContextManager[None, None]:
        """`authorize`, and keep others off these paths until the block ends, even if the lock ends first."""
        return Writing(self._gate, self._desk, self._door.write(owner, paths, read, token, allow_unlocked))

    # Waiting

    def acquire(
        self,
        owner: str | Connection,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        timeout: Seconds | None = None,
    ) -> Lock:
        """`request`, but wait in line. Raises `LockTimeout`, `Deadlock` or `Disconnected` if the wait fails."""
        wanted = self._door.request(owner, paths, read, ttl, note, key)
        return self._waiting.acquire(wanted, arguments.patience(timeout, "timeout"))

    async def acquire_async(
        self,
        owner: str | Connection,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        timeout: Seconds | None = None,
    ) -> Lock:
        """`acquire` for asyncio and trio. Cancelling it leaves nothing behind."""
        wanted = self._door.request(owner, paths, read, ttl, note, key)
        return await self._waiting.acquire_async(wanted, arguments.patience(timeout, "timeout"))

    def hold(
        self,
        owner: str | Connection,
        *paths: PathArgument,
        read: Reads = (),
        note: str = "",
        timeout: Seconds | None = None,
    ) -> Hold:
        """For `with` or `async with`: wait, yield the lock, release it. No lease, and sweeps pass it by."""
        wanted = self._door.hold(owner, paths, read, note)
        return Hold(self._gate, self._desk, self._waiting, wanted, arguments.patience(timeout, "timeout"))

    def exclusive(self, *paths: PathArgument, read: Reads = (), note: str = "", timeout: Seconds | None = None) -> Hold:
        """`hold`, owned by the current task, or else the current thread: a mutex on a subtree."""
        wanted = self._door.hold("whoever enters the block", paths, read, note)
        return Exclusive(self._gate, self._desk, self._waiting, wanted, arguments.patience(timeout, "timeout"))

    def connect(self, agent: str, *, grace: Seconds = 0) -> Connection:
        """A new owner for this agent. Closing it sweeps its locks, at once or after `grace`."""
        agent, grace = arguments.name(agent, "agent"), arguments.seconds(grace, "grace")
        return Connection(self._gate, self._sweeper, self._gate.run(self._sweeper.connect, agent), grace)

    # Looking

    def snapshot(self, path: PathArgument | None = None, *, agent: str | None = None) -> Snapshot:
        """Copies of the locks, pins and waiters: all, or those that overlap `path` and are the agent's."""
        path = None if path is None else self._style.normalize(path)
        agent = None if agent is None else arguments.name(agent, "agent")
        return self._gate.run(self._views.snapshot, (path, agent))

    def stats(self) -> Stats:
        return self._gate.run(self._views.stats, None)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Call `callback(event)` for each later change, in order. Returns the function that stops it."""
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("callback must be a plain function. For async code, use events().")
        subscriber = Subscriber(callback)
        self._gate.run(self._core.listen, subscriber)

        def unsubscribe() -> None:
            subscriber.active = False
            self._gate.run(self._core.feed.remove, subscriber, None)

        return unsubscribe

    def events(self, buffer: int = 1024) -> EventStream:
        """For `async with`: a `.snapshot`, then each later event. `Lagged` if `buffer` calls behind."""
        return EventStream(self._gate, self._core, self._views, arguments.integer(buffer, "buffer", 1))

    def now(self) -> float:
        """The guard's clock, in seconds."""
        return self._gate.run(self._views.now, None)

    # The guard's own life

    def close(self) -> None:
        """Fail the waits, end the streams and let go of the state file. Releasing stays harmless."""
        self._gate.run(self._gate.close, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise TypeError("A WriteGuard can't be pickled or copied: two would grant the same path. Share it.")

    def __repr__(self) -> str:
        locks, waiters = self._core.ledger.lock_count, len(self._core.queue.by_arrival)
        return f"<WriteGuard {'closed' if self._gate.closed else f'locks={locks} waiters={waiters}'}>"
