"""The with-blocks: pins and holds. Classes, so that one object serves both `with` and `async with`."""

from collections.abc import Coroutine
from typing import Any

from .._engine.claim import Claim
from .._values.errors import LockLost
from .._values.structs import Lock
from .operations import GIVE_BACK, PIN
from .runner import Runner


class _Block:
    """It keeps the owner as it was passed, so that a `Connection` that nothing else refers to isn't dropped."""

    __slots__ = ("_claim", "_owner", "_runner", "_unused")
    _runner: Runner
    _claim: Claim
    _unused: list[object]

    @property
    def lost(self) -> bool:
        """Whether the block should stop writing: it was revoked, or its process can't be sure that it counts as alive.

        It asks nobody, so it is cheap, and answers during an outage too.
        """
        return self._runner.may_have_lost(self._claim) or self._claim.revoked

    def fence_sql(self) -> str:
        """One SQL statement with no parameters, to run in your own transaction in the table's PostgreSQL database.

        It fails if this process has been taken for dead. Otherwise that can't happen until the transaction ends, so
        commit inside the block. On other stores the statement does nothing.

        Raises:
            LockLost: The block isn't running, or is lost.
        """
        statement = self._runner.fence_sql(self._claim)
        if statement is None or self.lost:
            raise LockLost(self._claim.token) if self._claim.token else LockLost.before_its_block()
        return statement

    def _use(self) -> None:
        try:
            self._owner = self._unused.pop()  # atomic, so two threads can't both get in
        except IndexError:
            raise RuntimeError("A block can be entered once. Call the guard again for a new one.") from None

    def __exit__(self, error_type: type[BaseException] | None, error: object = None, traceback: object = None) -> None:
        try:
            self._runner.run(GIVE_BACK, self._claim)
        except BaseException:
            # An interrupt may have come before the release, and no sweep would ever end this claim.
            self._runner.let_go(GIVE_BACK, self._claim)
            raise
        if self._claim.revoked and error_type is None:
            raise LockLost(self._claim.token)

    async def __aexit__(
        self, error_type: type[BaseException] | None, error: object = None, traceback: object = None
    ) -> None:
        try:
            await self._runner.run_async(GIVE_BACK, self._claim)
        except BaseException:
            self._runner.let_go(GIVE_BACK, self._claim)
            raise
        if self._claim.revoked and error_type is None:
            raise LockLost(self._claim.token)


class Writing(_Block):
    __slots__ = ("_allow_unlocked", "_token")

    def __init__(
        self,
        runner: Runner,
        owner: object,
        pin: Claim,
        token: int | None,
        allow_unlocked: bool,
    ) -> None:
        self._runner = runner
        self._unused = [owner]
        self._claim = pin
        pin.scoped = pin.pinned = True
        self._token = token
        self._allow_unlocked = allow_unlocked

    def __enter__(self) -> None:
        self._use()
        self._runner.run(PIN, self._claim, self._token, self._allow_unlocked)

    async def __aenter__(self) -> None:
        self._use()
        await self._runner.run_async(PIN, self._claim, self._token, self._allow_unlocked)


class Hold(_Block):
    """What `WriteGuard.hold` and `exclusive` return. It serves one `with` or `async with` block.

    Example:
        hold = guard.hold("importer", "/catalogue")
        with hold:
            for chapter in range(3):
                if hold.lost:
                    break
    """

    __slots__ = ("_timeout",)

    def __init__(self, runner: Runner, owner: object, claim: Claim, timeout: float) -> None:
        self._runner = runner
        self._unused = [owner]
        self._claim = claim
        self._timeout = timeout

    def __enter__(self) -> Lock:
        self._use()
        return self._runner.acquire(self._claim, self._timeout)

    def __aenter__(self) -> Coroutine[Any, Any, Lock]:
        self._use()
        return self._runner.acquire_async(self._claim, self._timeout)


class Exclusive(Hold):
    """A hold for the task or thread that enters it, whichever made it."""

    __slots__ = ()

    def _use(self) -> None:
        super()._use()
        self._claim.owner = self._runner.caller_name()
