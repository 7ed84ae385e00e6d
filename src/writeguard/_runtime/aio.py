"""The guard's plain calls as coroutines."""

from .._values import arguments
from .._values.arguments import Reads, Seconds
from .._values.snapshot import Snapshot
from .._values.structs import Conflict, Denied, HistoryEntry, Lock, Stats
from .._values.styles import PathArgument
from . import frames, operations
from .checks import ArgumentChecks
from .connection import Connection, Owner
from .runner import Runner


class AsyncGuard:
    """What `WriteGuard.aio` gives. Cancelling a call gives back what it was granted, and loses no release."""

    def __init__(self, runner: Runner, checks: ArgumentChecks) -> None:
        self._runner = runner
        self._run = runner.run_async
        self._checks = checks

    async def request(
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
        """As `WriteGuard.request`: lock all of these paths now, or say why not."""
        wanted = self._checks.request(owner, paths, read, ttl, note, key, since)
        return await self._run(operations.STEAL if self._checks.steals(steal, since) else operations.REQUEST, wanted)

    async def acquire(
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
        """The same as `WriteGuard.acquire_async`."""
        wanted = self._checks.wait(owner, paths, read, ttl, note, key, since, background)
        return await self._runner.acquire_async(wanted, arguments.timeout(timeout, "timeout"))

    async def release(self, owner: Owner, lock: Lock | int) -> bool:
        """As `WriteGuard.release`: end one of the owner's locks."""
        return await self._run(operations.RELEASE, self._checks.owner(owner), arguments.token(lock))

    async def release_under(self, owner: Owner, *paths: PathArgument) -> tuple[Lock, ...]:
        """As `WriteGuard.release_under`: end the owner's locks that lie wholly at or under some paths."""
        return await self._run(operations.RELEASE_UNDER, self._checks.question(owner, paths, ()))

    async def release_agent(self, agent: str, *, children: bool = False) -> tuple[Lock, ...]:
        """As `WriteGuard.release_agent`: sweep an agent that has gone."""
        agent, children = arguments.name(agent, "agent"), arguments.flag(children, "children")
        return await self._run(operations.RELEASE_AGENT, agent, children)

    async def revoke(self, lock: Lock | int) -> Lock | None:
        """As `WriteGuard.revoke`: end anyone's lock, hold or pin."""
        return await self._run(operations.REVOKE, arguments.token(lock))

    async def renew(self, owner: Owner, lock: Lock | int, ttl: Seconds | None = None) -> Lock:
        """As `WriteGuard.renew`: start a lock's lease again."""
        key = self._checks.owner(owner)
        return await self._run(operations.RENEW, key, arguments.token(lock), arguments.new_ttl(ttl))

    async def renew_all(self, owner: Owner, ttl: Seconds | None = None) -> tuple[Lock, ...]:
        """As `WriteGuard.renew_all`: renew each of the owner's locks."""
        return await self._run(operations.RENEW_ALL, self._checks.owner(owner), arguments.new_ttl(ttl))

    async def expire(self) -> tuple[Lock, ...]:
        """As `WriteGuard.expire`: end the leases that are due, and return their locks."""
        return await self._run(operations.EXPIRE)

    async def conflicts(self, owner: Owner, *paths: PathArgument, read: Reads = ()) -> tuple[Conflict, ...]:
        """As `WriteGuard.conflicts`: list every lock and pin that is in the way of such a request."""
        return await self._run(operations.CONFLICTS, self._checks.question(owner, paths, read))

    async def authorize(
        self,
        owner: Owner,
        *paths: PathArgument,
        read: Reads = (),
        token: Lock | int | None = None,
        allow_unlocked: bool = False,
        since: int | None = None,
        within: Lock | int | None = None,
    ) -> None:
        """As `WriteGuard.authorize`: raise unless the owner may write these paths at this instant."""
        write = self._checks.block(owner, paths, read, since, within)
        await self._run(operations.AUTHORIZE, write, *self._checks.authorize(write, token, allow_unlocked))

    async def stamp(self) -> int:
        """As `WriteGuard.stamp`: mark this point in the guard's history."""
        self._checks.require_history("stamp()")
        return frames.record_stamp(self._runner.table, await self._run(operations.STAMP))

    async def history(
        self,
        path: PathArgument | None = None,
        *,
        agent: str | None = None,
        children: bool = False,
        since: int | None = None,
        limit: int = 100,
    ) -> tuple[HistoryEntry, ...]:
        """As `WriteGuard.history`: list the write locks and pins that have ended lately, oldest first."""
        return await self._run(operations.HISTORY, *self._checks.history(path, agent, children, since, limit))

    async def connect(self, agent: str, *, grace: Seconds = 0) -> Connection:
        """A new owner for this agent. Close it with `async with`, or `await connection.aio.close()`."""
        agent, grace = arguments.agent(agent, "agent"), arguments.seconds(grace, "grace")
        return Connection(self._runner, await self._run(operations.CONNECT, agent, grace), grace)

    async def snapshot(
        self, path: PathArgument | None = None, *, agent: str | None = None, children: bool = False
    ) -> Snapshot:
        """As `WriteGuard.snapshot`: copy the locks, pins and waiters."""
        only = self._checks.narrowing(path, agent, children)
        return await self._run(operations.SNAPSHOT, self._checks.style.name, only)

    async def get(self, token: Lock | int) -> Lock | None:
        """As `WriteGuard.get`: return a lock or hold as it is now, or `None` if it has ended."""
        return await self._run(operations.GET, arguments.token(token, "token"))

    async def stats(self) -> Stats:
        """As `WriteGuard.stats`: count what there is now, and what has happened."""
        return await self._run(operations.STATS)

    async def close(self) -> None:
        """As `WriteGuard.close`: fail the waits, end the streams, and let go of the state file or the shared table."""
        await self._runner.close_async()
