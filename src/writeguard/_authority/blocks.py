"""The with-blocks: pins and holds. Classes, so that one object serves both `with` and `async with`."""

from collections.abc import Coroutine
from typing import Any

from .._rules.claim import Claim
from .._values.errors import LockLost
from .._values.structs import Lock
from .caller import caller_name
from .desk import Desk, Write
from .gate import Gate
from .waiting import Waiting


class _Block:
    __slots__ = ("_claim", "_desk", "_gate", "_unused")

    def __init__(self, gate: Gate, desk: Desk, claim: Claim) -> None:
        self._gate = gate
        self._desk = desk
        self._claim = claim
        self._unused = [True]

    def _use(self) -> None:
        try:
            self._unused.pop()  # atomic, so two threads can't both get in
        except IndexError:
            raise RuntimeError("A block can be entered once. Call the guard again for a new one.") from None

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            self._gate.run(self._desk.give_back, self._claim, None)
        except BaseException:
            # An interrupt may have come before the release, and no sweep would ever end this claim.
            self._gate.run(self._desk.give_back, self._claim, None)
            raise
        if self._claim.revoked and error_type is None:
            raise LockLost(self._claim.token)


class Writing(_Block):
    __slots__ = ("_write",)

    def __init__(self, gate: Gate, desk: Desk, write: Write) -> None:
        super().__init__(gate, desk, write[0])
        self._write = write
        self._claim.scoped = self._claim.pinned = True

    def __enter__(self) -> None:
        self._use()
        try:
            self._gate.run(self._desk.pin, self._write)
        except BaseException:
            self._gate.run(self._desk.give_back, self._claim, None)
            raise


class Hold(_Block):
    __slots__ = ("_timeout", "_waiting")

    def __init__(self, gate: Gate, desk: Desk, waiting: Waiting, claim: Claim, timeout: float) -> None:
        super().__init__(gate, desk, claim)
        self._waiting = waiting
        self._timeout = timeout

    def __enter__(self) -> Lock:
        self._use()
        return self._waiting.acquire(self._claim, self._timeout)

    def __aenter__(self) -> Coroutine[Any, Any, Lock]:
        self._use()
        return self._waiting.acquire_async(self._claim, self._timeout)

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.__exit__(error_type)


class Exclusive(Hold):
    """A hold for the task or thread that enters it, whichever made it."""

    __slots__ = ()

    def _use(self) -> None:
        super()._use()
        self._claim.owner = caller_name()
