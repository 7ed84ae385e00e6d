"""A client's handle on the guard."""

from collections.abc import Iterable
from typing import Self

from .._engine.claim import ConnectionOwner
from .._engine.manager import LockManager
from .._values import arguments
from .._values.structs import Lock
from .critical_section import CriticalSection


class Connection:
    """One connection of an agent, and an owner in its own right. Made by `WriteGuard.connect`."""

    __slots__ = ("__weakref__", "_grace", "_manager", "_owner", "_section")

    def __init__(self, section: CriticalSection, manager: LockManager, owner: ConnectionOwner, grace: float) -> None:
        self._section = section
        self._manager = manager
        self._owner = owner
        self._grace = grace

    @property
    def agent(self) -> str:
        return self._owner[0]

    @property
    def id(self) -> int:
        return self._owner[1]

    @property
    def closed(self) -> bool:
        return self._section.closed or self._manager.state.is_closed(self._owner)

    def close(self) -> tuple[Lock, ...]:
        """Fail its waits, sweep its locks and return them. With `grace`, shorten their deadlines instead."""
        return self._section.run(self._manager.close_connection, self._owner, self._grace, if_closed=())

    def adopt(self, locks: Iterable[Lock | int] | None = None) -> tuple[Lock, ...]:
        """Take over the locks of this agent's closed connections, or just `locks`, from any of its owners.

        Their leases restart and their tokens stay. Ended and scoped locks are left, and so is any that would
        conflict with what stays behind.
        """
        if locks is not None and (isinstance(locks, str | bytes) or not isinstance(locks, Iterable)):
            raise arguments.wrong_type("locks", "an iterable of locks or tokens", locks)
        tokens = None if locks is None else [arguments.token(lock, "Each of locks") for lock in locks]
        return self._section.run(self._manager.adopt, self._owner, tokens)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return self  # a second handle would go on using a connection that was dropped with the first

    def __del__(self) -> None:
        """This releases nothing. It lets the guard forget a connection that can never be closed."""
        if self._owner in self._manager.state.connections:
            self._section.defer(self._manager.drop_connection, self._owner)

    def __repr__(self) -> str:
        return f"<Connection {self.id} of {self.agent!r}, {'closed' if self.closed else 'open'}>"
