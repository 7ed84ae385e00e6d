"""`Connection`: one client of an agent, as an owner of its own."""

from collections.abc import Iterable
from typing import Self

from .._engine.claim import ConnectionKey
from .._values import arguments
from .._values.arguments import Seconds
from .._values.structs import Lock
from .operations import ADOPT, CLOSE_CONNECTION, DROP_CONNECTION
from .runner import Runner


class Connection:
    """One connection of an agent, and an owner in its own right. Made by `WriteGuard.connect`."""

    __slots__ = ("__weakref__", "_grace", "_is_closing", "_owner", "_runner")

    def __init__(self, runner: Runner, owner: ConnectionKey, grace: float) -> None:
        self._runner = runner
        self._owner = owner
        self._grace = grace
        self._is_closing = False

    @property
    def agent(self) -> str:
        return self._owner[0]

    @property
    def id(self) -> int:
        return self._owner[1]

    @property
    def closed(self) -> bool:
        return not self._runner.is_open(self._owner)

    @property
    def aio(self) -> "AsyncConnection":
        """`adopt` and `close` as coroutines, which don't block the event loop on a shared table."""
        return AsyncConnection(self)

    def close(self, grace: Seconds | None = None) -> tuple[Lock, ...]:
        """Fail this connection's waits, and sweep its locks. The first close decides, and a later one changes nothing.

        Args:
            grace: How many seconds its locks may outlast it, to be adopted. The default is the connection's own. With
                `math.inf`, their leases just run on.

        Returns:
            The locks that were swept, which with a grace is none.

        Example:
            with guard.connect("alice") as tab:
                guard.request(tab, "/doc")
                tab.close(grace=30)
        """
        return self._runner.run(CLOSE_CONNECTION, self._owner, self._settle(grace))

    def adopt(self, locks: Iterable[Lock | int] | None = None) -> tuple[Lock, ...]:
        """Take over locks of this agent after a reconnect, and return them.

        Their tokens stay, and their leases restart. It leaves out ended locks, holds, and any lock that would conflict
        with what stays behind.

        Args:
            locks: Locks or tokens, of any owner of this agent. The default is all those of its closed connections.

        Raises:
            NotOwner: One of them is another agent's.
            Disconnected: This connection is closed.

        Example:
            kept = guard.connect("alice").adopt()
        """
        return self._runner.run(ADOPT, self._owner, _tokens(locks))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aio.close()

    def __copy__(self) -> Self:
        return self  # A second object would go on using a connection that was dropped with the first.

    def __del__(self) -> None:
        """This releases nothing. It lets the guard forget a connection that can never be closed."""
        if self._is_known_to_be_open():
            self._runner.defer(DROP_CONNECTION, self._owner)

    def __repr__(self) -> str:
        return f"<Connection {self.id} of {self.agent!r}, {'open' if self._is_known_to_be_open() else 'closed'}>"

    def _settle(self, grace: Seconds | None) -> float:
        """Return the grace of the first `close`. A later one repeats that close, in case it was interrupted."""
        seconds = self._grace if grace is None else arguments.seconds(grace, "grace")
        if not self._is_closing:
            self._grace, self._is_closing = seconds, True
        return self._grace

    def _is_known_to_be_open(self) -> bool:
        return not self._runner.closed and self._owner in self._runner.manager.state.connections


Owner = str | Connection


class AsyncConnection:
    """What `Connection.aio` gives."""

    __slots__ = ("_connection",)

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def close(self, grace: Seconds | None = None) -> tuple[Lock, ...]:
        runner, owner = self._connection._runner, self._connection._owner
        return await runner.run_async(CLOSE_CONNECTION, owner, self._connection._settle(grace))

    async def adopt(self, locks: Iterable[Lock | int] | None = None) -> tuple[Lock, ...]:
        return await self._connection._runner.run_async(ADOPT, self._connection._owner, _tokens(locks))


def _tokens(locks: Iterable[Lock | int] | None) -> list[int] | None:
    if locks is not None and (isinstance(locks, str | bytes) or not isinstance(locks, Iterable)):
        raise arguments.wrong_type("locks", "an iterable of locks or tokens", locks)
    return None if locks is None else [arguments.token(lock, "Each of locks") for lock in locks]
