"""A client's handle on the guard."""

from collections.abc import Iterable
from typing import Self

from .._values import arguments
from .._values.structs import Lock
from .gate import Gate
from .sweeper import ConnectionOwner, Sweeper


class Connection:
    """One connection of an agent, and an owner in its own right. Made by `WriteGuard.connect`."""

    __slots__ = ("__weakref__", "_gate", "_grace", "_owner", "_sweeper")

    def __init__(self, gate: Gate, sweeper: Sweeper, owner: ConnectionOwner, grace: float) -> None:
        self._gate = gate
        self._sweeper = sweeper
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
        return self._gate.closed or self._sweeper.roster.is_closed(self._owner)

    def close(self) -> tuple[Lock, ...]:
        """Fail its waits, sweep its locks and return them. With `grace`, shorten their deadlines instead."""
        return self._gate.run(self._sweeper.close, (self._owner, self._grace), ())

    def adopt(self, locks: Iterable[Lock | int] | None = None) -> tuple[Lock, ...]:
        """Take over the locks of this agent's closed connections, or just `locks`, from any of its owners.

        Their leases restart and their tokens stay. Ended and scoped locks are left, and so is any that would
        conflict with what stays behind.
        """
        if locks is not None and (isinstance(locks, str | bytes) or not isinstance(locks, Iterable)):
            raise arguments.wrong_type("locks", "an iterable of locks or tokens", locks)
        tokens = None if locks is None else [arguments.token(lock, "Each of locks") for lock in locks]
        return self._gate.run(self._sweeper.adopt, (self._owner, tokens))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection {self.id} of {self.agent!r}, {'closed' if self.closed else 'open'}>"
