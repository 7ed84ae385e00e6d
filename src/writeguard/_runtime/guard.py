"""`WriteGuard`, which holds the live table and hands out only copies.

Each call checks its arguments, and then has a *runner* perform an operation on the table. The runner owns a
`LockManager`, which decides by the conflict rule in `_engine/registry.py`, as `LockRegistry` does.
"""

import inspect
import math
from collections.abc import Callable
from functools import cached_property
from typing import NoReturn, Self

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.snapshot import Snapshot
from .._values.structs import Conflict, Denied, Event, HistoryEntry, Limits, Lock, Stats
from .._values.styles import DEFAULT_STYLE, PathArgument, PathStyle
from . import frames, operations
from .aio import AsyncGuard
from .blocks import Exclusive, Hold, Writing
from .checks import ArgumentChecks
from .connection import Connection, Owner
from .events import Subscriber
from .local import LocalRunner
from .operations import RELEASE, REQUEST
from .runner import Clock, Runner, Settings, StateSource
from .stream import EventStream

_DEFAULT_LIMITS = Limits()


class WriteGuard:
    """Decides who may write where in one tree. Any thread and any event loop may call it at once.

    An owner is an agent's plain name, or one `Connection` of that agent. A lock covers its paths and all beneath them.

    Any call raises `TypeError` or `ValueError` for a bad argument, and `StateError` if `state` can't be reached or
    written. After `close`, calls that take or ask something raise `GuardClosed`.

    Args:
        style: How paths are spelled: `SlashPaths()`, `JsonPointers()`, `FilePaths(root)` or your own `PathStyle`.
        default_ttl: The lease of a request that names none, in seconds.
        deadlock_after: How many seconds a cycle of waits may last before it is broken. `None` is for ever.
        limits: The most that the guard takes on.
        clock: A function that returns seconds, such as a `ManualClock` in tests.
        state: A `SharedTable`, to share the locks between processes, or a `StateFile`, to keep them over a restart.
        history: How many ended write locks and pins to remember, up to 100,000. `stamp`, `since` and `history` need it.

    Example:
        guard = WriteGuard(default_ttl=60)
        if lock := guard.request("alice", "/doc/intro"):
            with guard.writing("alice", "/doc/intro/title"):
                title = "A better title"
            guard.release("alice", lock)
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
        history: int = 0,
    ) -> None:
        self._style = arguments.style(style)
        deadlock_after = arguments.timeout(deadlock_after, "deadlock_after")
        limits, history = arguments.limits(limits), arguments.history_size(history)
        if not isinstance(state, StateSource | None):
            raise arguments.wrong_type("state", "a writeguard.state.SharedTable or StateFile", state)
        implicit = None if state is None else state._implicit_ttl
        lease = implicit if default_ttl is None else arguments.lease(default_ttl, "default_ttl")
        settings = Settings(style, limits, deadlock_after, None if clock is None else Clock(clock), history)
        self._location = None if state is None else state._location()
        self._runner: Runner = LocalRunner(settings) if state is None else state._start(settings)
        self._run = self._runner.run
        self._is_shared = not isinstance(self._runner, LocalRunner)
        self._checks = ArgumentChecks(
            self._runner, style, lease, history > 0, None if state is None else state._run_around()
        )

    @property
    def style(self) -> PathStyle:
        """The style that the guard was made with: `guard.style.join("users", name)` builds a path."""
        return self._style

    @cached_property
    def aio(self) -> AsyncGuard:
        """The plain calls as coroutines, which don't block the event loop on a shared table."""
        return AsyncGuard(self._runner, self._checks)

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
        since: int | None = None,
    ) -> Lock | Denied:
        """Lock all of these paths now, or say why not. It never waits.

        The lock goes by owner, so it is no mutex between callers that share a name. For that, use `hold`.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.
            ttl: The lease, in seconds or as a `timedelta`. `None` takes the guard's `default_ttl`, and `math.inf` is no
                lease.
            note: What the lock is for. Those who are refused see it.
            key: An idempotency key. Repeating the key of a live lock returns that lock as it is, whatever the new
                `ttl`.
            steal: Revoke the locks in the way, and go ahead of any waiter. A hold or a pin is still a denial.
            since: A `stamp`, taken before reading. The lock is refused if that read may be out of date.

        Returns:
            A `Lock`, which is truthy, or a `Denied`, which is falsy and reads as a sentence.

        Raises:
            InvalidPath: The guard's style refuses a path.
            Disconnected: The owner is a closed connection.
            LimitExceeded: It would pass one of the guard's `Limits`.
            Stale: These paths may have been written since the stamp.
            ValueError: `key` names a live lock on other paths, or `since` is given with `steal`.

        Example:
            answer = guard.request("alice", "/doc", read="/refs", ttl=60, note="rewording")
            if not answer:
                print(answer)
        """
        wanted = self._checks.request(owner, paths, read, ttl, note, key, since)
        if steal is not False and self._checks.steals(steal, since):
            return self._run(operations.STEAL, wanted)
        return self._run(REQUEST, wanted)

    def release(self, owner: Owner, lock: Lock | int) -> bool:
        """End one of the owner's locks.

        Args:
            owner: An agent's name, or a `Connection`.
            lock: A `Lock`, or its token.

        Returns:
            False if it had ended already.

        Raises:
            NotOwner: The lock is another owner's.

        Example:
            lock = guard.request("alice", "/doc")
            assert guard.release("alice", lock)
        """
        token = lock.token if type(lock) is Lock and type(lock.token) is int else arguments.token(lock)
        return self._run(RELEASE, self._checks.owner(owner), token)

    def release_under(self, owner: Owner, *paths: PathArgument) -> tuple[Lock, ...]:
        """End the owner's locks that lie wholly at or under some paths, and return them. Its holds stay.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: Where, such as a folder that has been deleted.

        Raises:
            InvalidPath: The guard's style refuses a path.

        Example:
            guard.release_under("alice", "/drafts")
        """
        return self._run(operations.RELEASE_UNDER, self._checks.question(owner, paths, ()))

    def release_agent(self, agent: str, *, children: bool = False) -> tuple[Lock, ...]:
        """Sweep an agent that has gone: end its locks, close its connections and fail its waits.

        Its holds and pins stay, because the code inside their `with` blocks may still be writing.

        Args:
            agent: Its name.
            children: Also sweep the agents whose names begin with that name and a slash.

        Returns:
            The locks that were ended.

        Example:
            guard.release_agent("alice")
        """
        return self._run(operations.RELEASE_AGENT, arguments.name(agent, "agent"), arguments.flag(children, "children"))

    def revoke(self, lock: Lock | int) -> Lock | None:
        """End anyone's lock, hold or pin. A block that loses its own raises `LockLost` when it is left.

        Args:
            lock: A `Lock`, or its token.

        Returns:
            What was ended, or `None` if it had ended already.

        Example:
            for lock in guard.snapshot("/doc").locks:
                guard.revoke(lock)
        """
        return self._run(operations.REVOKE, arguments.token(lock))

    # Leases

    def renew(self, owner: Owner, lock: Lock | int, ttl: Seconds | None = None) -> Lock:
        """Start a lock's lease again, and return the renewed lock.

        Args:
            owner: An agent's name, or a `Connection`.
            lock: A `Lock`, or its token.
            ttl: The new lease. `None` is the one that the lock has, and `math.inf` is no lease.

        Raises:
            LockLost: The lock has ended. A renewal never revives one.
            NotOwner: The lock is another owner's.
            Disconnected: The owner is a closed connection.
            ValueError: It is a hold, which can't have a lease.

        Example:
            lock = guard.request("alice", "/doc", ttl=30)
            lock = guard.renew("alice", lock)
        """
        return self._run(operations.RENEW, self._checks.owner(owner), arguments.token(lock), arguments.new_ttl(ttl))

    def renew_all(self, owner: Owner, ttl: Seconds | None = None) -> tuple[Lock, ...]:
        """Renew each of the owner's locks, as on a heartbeat.

        Args:
            owner: An agent's name, or a `Connection`.
            ttl: The new lease. `None` is the one that the lock has, and `math.inf` is no lease.

        Returns:
            The locks that it still has, without its holds. One that is missing here has ended.

        Raises:
            Disconnected: The owner is a closed connection.

        Example:
            still_held = guard.renew_all("alice")
        """
        return self._run(operations.RENEW_ALL, self._checks.owner(owner), arguments.new_ttl(ttl))

    def expire(self) -> tuple[Lock, ...]:
        """End the leases that are due, and return their locks. Every other call ends them too, so you rarely need it.

        Example:
            for lock in guard.expire():
                print(lock.agent, "went silent")
        """
        return self._run(operations.EXPIRE)

    # Authorizing writes

    def conflicts(self, owner: Owner, *paths: PathArgument, read: Reads = ()) -> tuple[Conflict, ...]:
        """List every lock and pin that is in the way of such a `request`. It takes nothing, and ignores waiters.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.

        Raises:
            InvalidPath: The guard's style refuses a path.

        Example:
            holders = {conflict.lock.agent for conflict in guard.conflicts("bob", "/doc")}
        """
        return self._run(operations.CONFLICTS, self._checks.question(owner, paths, read))

    def authorize(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
        since: int | None = None,
        within: Lock | int | None = None,
    ) -> None:
        """Raise unless the owner may write these paths at this instant. `writing` keeps the answer true for a block.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What is about to be written.
            read: What is about to be read. It needs no lock, and has to be free of other writers.
            token: Demand that this very lock covers the write.
            allow_unlocked: Let a write through without a lock, if nobody is in the way.
            since: A `stamp`, taken before reading. The write is refused if that read may be out of date.
            within: The lock of a running block that is waiting for this code. It may be any owner's, in any process.

        Raises:
            LockConflict: Another owner is in the way, or a block of this owner's that this code isn't inside.
            NotLocked: The owner's locks don't cover `paths`.
            Stale: These paths may have been written since the stamp.
            InvalidPath: The guard's style refuses a path.
            Disconnected: The owner is a closed connection.
            LockLost: The block that `within` names has ended.
            ValueError: `since` is given with `allow_unlocked`, which takes `writing`.

        Example:
            guard.request("alice", "/doc")
            guard.authorize("alice", "/doc/title")
        """
        write = self._checks.block(owner, paths, read, since, within)
        named, may_be_unlocked = self._checks.authorize(write, token, allow_unlocked)
        self._run(operations.AUTHORIZE, write, named, may_be_unlocked)

    def writing(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
        since: int | None = None,
        within: Lock | int | None = None,
    ) -> Writing:
        """Authorize a write, and keep others off its paths until the block ends, even if the lock ends first.

        It is for `with` or `async with`, and is given the pin's `Lock`. It never waits.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What is about to be written.
            read: What is about to be read. It needs no lock, and has to be free of other writers.
            token: Demand that this very lock covers the write.
            allow_unlocked: Let a write through without a lock, if nobody is in the way.
            since: A `stamp`, taken before reading. The write is refused if that read may be out of date.
            within: The lock of a running block that is waiting for this code. It may be any owner's, in any process.

        Raises:
            LockConflict: Another owner is in the way, or a block of this owner's that this code isn't inside.
            NotLocked: The owner's locks don't cover `paths`.
            Stale: These paths may have been written since the stamp.
            InvalidPath: The guard's style refuses a path.
            Disconnected: The owner is a closed connection.
            LockLost: The block that `within` names has ended. Or, on leaving, this block's pin was revoked.

        Example:
            lock = guard.request("alice", "/doc", ttl=30)
            with guard.writing("alice", "/doc/title", token=lock.token):
                title = "A better title"
        """
        pin = self._checks.block(owner, paths, read, since, within)
        pin.pinned = True
        if token is None and allow_unlocked is False:
            return Writing(self._runner, pin, owner)
        return Writing(self._runner, pin, owner, 0.0, *self._checks.write(token, allow_unlocked))

    # Stale reads

    def stamp(self) -> int:
        """Mark this point in the guard's history. Take one before you read, and pass it as `since` when you write.

        Raises:
            ValueError: The guard has no `history`.

        Example:
            guard = WriteGuard(history=10_000)
            stamp = guard.stamp()
            with guard.writing("bob", "/intro", since=stamp, allow_unlocked=True):
                intro = "A better opening"
        """
        self._checks.require_history("stamp()")
        return frames.record_stamp(self._runner.table, self._run(operations.STAMP))

    def history(
        self,
        path: PathArgument | None = None,
        *,
        agent: str | None = None,
        children: bool = False,
        since: int | None = None,
        limit: int = 100,
    ) -> tuple[HistoryEntry, ...]:
        """List the write locks and pins that have ended lately, oldest first.

        Args:
            path: Only what overlaps this path.
            agent: Only this agent's.
            children: And that of the agents whose names begin with that name and a slash.
            since: A stamp, such as an entry's, to go on after. Without one, they are the newest.
            limit: The most to return.

        Raises:
            Lagged: The guard has forgotten that stamp, or never gave it.
            InvalidPath: The guard's style refuses a path.
            ValueError: The guard has no `history`.

        Example:
            for entry in WriteGuard(history=10_000).history("/doc"):
                print(entry.lock.agent, entry.kind, entry.lock.paths)
        """
        return self._run(operations.HISTORY, *self._checks.history(path, agent, children, since, limit))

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
        background: bool = False,
        since: int | None = None,
    ) -> Lock:
        """Lock all of these paths, waiting in line for them if need be.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.
            ttl: The lease, in seconds or as a `timedelta`. `None` takes the guard's `default_ttl`, and `math.inf` is no
                lease.
            note: What the lock is for. Those who are refused see it.
            key: An idempotency key. Repeating the key of a live lock returns that lock as it is, whatever the new
                `ttl`.
            timeout: How many seconds to wait. `None` is without end.
            background: Hold nobody up while waiting. It is granted once a `request` would be, which may be never.
            since: A `stamp`, taken before reading. The lock is refused if that read may be out of date.

        Raises:
            Stale: These paths may have been written since the stamp.
            LockTimeout: The time ran out. Its `denied` says who was in the way.
            Deadlock: This wait was ended to break a cycle.
            Disconnected: The owner was swept or closed.
            InvalidPath: The guard's style refuses a path.
            LimitExceeded: It would pass one of the guard's `Limits`.
            RuntimeError: It would wait without a timeout on an event loop's thread, or in a callback.

        Example:
            lock = guard.acquire("alice", "/doc", ttl=30, timeout=5)
        """
        wanted = self._checks.wait(owner, paths, read, ttl, note, key, since, background)
        return self._runner.acquire(wanted, arguments.timeout(timeout, "timeout"))

    async def acquire_async(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        ttl: Seconds | None = None,
        note: str = "",
        key: str | None = None,
        timeout: Seconds | None = None,
        background: bool = False,
        since: int | None = None,
    ) -> Lock:
        """`acquire` for asyncio and trio. Cancelling it leaves nothing behind.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.
            ttl: The lease, in seconds or as a `timedelta`. `None` takes the guard's `default_ttl`, and `math.inf` is no
                lease.
            note: What the lock is for. Those who are refused see it.
            key: An idempotency key. Repeating the key of a live lock returns that lock as it is, whatever the new
                `ttl`.
            timeout: How many seconds to wait. `None` is without end.
            background: Hold nobody up while waiting. It is granted once a `request` would be, which may be never.
            since: A `stamp`, taken before reading. The lock is refused if that read may be out of date.

        Raises:
            Stale: These paths may have been written since the stamp.
            LockTimeout: The time ran out. Its `denied` says who was in the way.
            Deadlock: This wait was ended to break a cycle.
            Disconnected: The owner was swept or closed.
            InvalidPath: The guard's style refuses a path.
            LimitExceeded: It would pass one of the guard's `Limits`.

        Example:
            lock = await guard.acquire_async("alice", "/doc", ttl=30, timeout=5)
        """
        wanted = self._checks.wait(owner, paths, read, ttl, note, key, since, background)
        return await self._runner.acquire_async(wanted, arguments.timeout(timeout, "timeout"))

    def hold(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        note: str = "",
        timeout: Seconds | None = None,
        since: int | None = None,
        background: bool = False,
        within: Lock | int | None = None,
    ) -> Hold:
        """Wait for these paths, and hold them for a `with` or `async with` block, which is given the `Lock`.

        It excludes the owner's other blocks too, but for those that the same task or thread has entered around it. A
        hold has no lease, and sweeps leave it alone.

        Args:
            owner: An agent's name, or a `Connection`.
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.
            note: What the lock is for. Those who are refused see it.
            timeout: How many seconds to wait. `None` is without end.
            since: A `stamp`, taken before reading. The write is refused if that read may be out of date.
            background: Hold nobody up while waiting. It is granted once a `request` would be, which may be never.
            within: The lock of a running block that is waiting for this code. It may be any owner's, in any process.

        Raises:
            LockTimeout: The time ran out. Its `denied` says who was in the way.
            Deadlock: This wait was ended to break a cycle.
            Disconnected: The owner was swept or closed.
            InvalidPath: The guard's style refuses a path.
            Stale: These paths may have been written since the stamp.
            LockLost: The block that `within` names has ended. Or, on leaving, this hold was revoked or lost.

        Example:
            with guard.hold("alice", "/old", "/new", timeout=5) as lock:
                print("moving under", lock.token)
        """
        wanted = self._checks.hold(self._checks.block(owner, paths, read, since, within), note, background)
        return Hold(self._runner, wanted, owner, math.inf if timeout is None else arguments.seconds(timeout, "timeout"))

    def exclusive(
        self,
        *paths: PathArgument,
        read: Reads = (),
        note: str = "",
        timeout: Seconds | None = None,
        since: int | None = None,
        background: bool = False,
        within: Lock | int | None = None,
    ) -> Hold:
        """A mutex on a subtree: a `hold` under a name that the guard makes up. Blocks may nest.

        Args:
            paths: What to write. Each covers all that lies beneath it.
            read: A path, or several, to share with other readers.
            note: What the lock is for. Those who are refused see it.
            timeout: How many seconds to wait. `None` is without end.
            since: A `stamp`, taken before reading. The write is refused if that read may be out of date.
            background: Hold nobody up while waiting. It is granted once a `request` would be, which may be never.
            within: The lock of a running block that is waiting for this code. It may be any owner's, in any process.

        Raises:
            LockTimeout: The time ran out. Its `denied` says who was in the way.
            Deadlock: This wait was ended to break a cycle.
            InvalidPath: The guard's style refuses a path.
            Stale: These paths may have been written since the stamp.
            LockLost: The block that `within` names has ended. Or, on leaving, this hold was revoked or lost.

        Example:
            with guard.exclusive("/counters"):
                print("nobody else is here")
        """
        wanted = self._checks.block("whoever enters the block", paths, read, since, within)
        wanted = self._checks.hold(wanted, note, background)
        return Exclusive(self._runner, wanted, None, arguments.timeout(timeout, "timeout"))

    def connect(self, agent: str, *, grace: Seconds = 0) -> Connection:
        """Make a new owner for one client of an agent. Closing it sweeps its locks.

        Args:
            agent: The agent's name.
            grace: How many seconds its locks outlast it, so that the client can reconnect and `adopt` them.

        Example:
            with guard.connect("alice", grace=5) as tab:
                guard.request(tab, "/doc")
        """
        agent, grace = arguments.agent(agent, "agent"), arguments.seconds(grace, "grace")
        return Connection(self._runner, self._run(operations.CONNECT, agent, grace), grace)

    # Inspecting

    def snapshot(
        self, path: PathArgument | None = None, *, agent: str | None = None, children: bool = False
    ) -> Snapshot:
        """Copy the locks, pins and waiters. Printing the result shows them as a tree.

        Args:
            path: Only what overlaps this path.
            agent: Only this agent's.
            children: And that of the agents whose names begin with that name and a slash.

        Raises:
            InvalidPath: The guard's style refuses a path.

        Example:
            print(guard.snapshot("/doc"))
        """
        return self._run(operations.SNAPSHOT, self._style.name, self._checks.narrowing(path, agent, children))

    def get(self, token: Lock | int) -> Lock | None:
        """Return a lock or hold as it is now, or `None` if it has ended.

        Args:
            token: Its token, or the `Lock`.

        Example:
            lock = guard.request("alice", "/doc")
            assert guard.get(lock.token) == lock
        """
        return self._run(operations.GET, arguments.token(token, "token"))

    def stats(self) -> Stats:
        """Count the locks and waiters that there are now, and what has happened since the guard was made.

        Example:
            print(guard.stats().denied)
        """
        return self._run(operations.STATS)

    def subscribe(self, callback: Callable[[Event], object], *, waits: bool = False) -> Callable[[], None]:
        """Call a function with each later `Event`, in order.

        Args:
            callback: A plain function, which should be quick. What it raises is logged.
            waits: Also tell it, by a `wanted` event, of each lock that a wait queues behind.

        Returns:
            The function that stops it.

        Example:
            stop = guard.subscribe(lambda event: print(event.kind, event.lock.paths))
            stop()
        """
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("callback must be a plain function. For async code, use events().")
        subscriber = Subscriber(callback, arguments.flag(waits, "waits"))
        self._run(operations.LISTEN, subscriber, self._runner.events)

        def unsubscribe() -> None:
            subscriber.ended = True
            self._run(operations.STOP_LISTENING, subscriber)

        return unsubscribe

    def events(
        self, buffer: int = 1024, *, path: PathArgument | None = None, agent: str | None = None, waits: bool = False
    ) -> EventStream:
        """Follow the guard from async code: the stream has a `snapshot`, and then yields each later `Event`.

        Args:
            buffer: How many calls the reader may fall behind. Calls that don't concern it aren't counted.
            path: Only what overlaps this path.
            agent: Only this agent's.
            waits: Also yield a `wanted` event for each lock that a wait queues behind.

        Raises:
            Lagged: While reading, if the reader has fallen further behind than that.
            InvalidPath: The guard's style refuses a path.

        Example:
            async with guard.events(path="/doc") as stream:
                guard.request("alice", "/doc/intro")
                print(stream.snapshot, await anext(stream))
        """
        size = arguments.integer(buffer, "buffer", 1)
        only = self._checks.narrowing(path, agent)
        return EventStream(self._runner, self._style.name, size, only, arguments.flag(waits, "waits"))

    def now(self) -> float:
        """Read the guard's clock, which is what a lock's times go by.

        Example:
            lock = guard.request("alice", "/doc", ttl=30)
            seconds_left = lock.expires_at - guard.now()
        """
        return self._run(operations.NOW)

    # Closing

    def close(self) -> None:
        """Fail the waits, end the streams, and let go of the state file or the shared table. `with guard:` does it too.

        Releasing stays harmless afterwards, and so does closing again.

        Example:
            guard.close()
        """
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise TypeError("A WriteGuard can't be pickled or copied: two would grant the same path. Share it.")

    def __repr__(self) -> str:
        state = self._runner.manager.state
        locks, waiters = state.lock_count, len(state.queue.by_arrival)
        return f"<WriteGuard {'closed' if self._runner.closed else f'locks={locks} waiters={waiters}'}>"
