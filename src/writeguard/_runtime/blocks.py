"""What `hold`, `exclusive` and `writing` return. They are classes, so that each serves `with` and `async with`."""

import math
import warnings
from typing import ClassVar

from msgspec import Struct

from .._engine.claim import Claim
from .._values.errors import LockLost
from .._values.structs import Lock
from .._values.text import listing
from .frames import Frame, enter, forget_ended_outers
from .operations import GIVE_BACK, PIN
from .runner import Runner


class _Block(Struct, eq=False):
    """This is a struct, since one is made several times as fast as an instance of a plain class."""

    _runner: Runner
    _claim: Claim
    _owner: object  # Keeping the owner as it was passed keeps a `Connection` from being garbage-collected.
    _timeout: float = 0.0
    _token: int | None = None
    _allow_unlocked: bool = False
    _is_unused: bool = True  # Entering the block deletes this.
    _frame: Frame | None = None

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

    def _begin(self, waits_for_ever: bool, is_exclusive: bool) -> Frame:
        try:
            del self._is_unused  # Deleting is atomic, so two threads can't both get in.
        except AttributeError:
            raise RuntimeError("A block can be entered once. Call the guard again for a new one.") from None
        if is_exclusive:
            self._claim.owner = self._runner.new_caller_name()
        self._frame = frame = enter(self._runner.table, self._claim, waits_for_ever, is_exclusive)
        return frame

    def __exit__(self, error_type: type[BaseException] | None, error: object = None, traceback: object = None) -> None:
        if (frame := self._frame) is not None:
            frame.lock = frame.proof = None
        try:
            self._runner.run(GIVE_BACK, self._claim)
        except BaseException:
            # An interrupt may have come before the release, and no sweep would ever end this claim.
            self._runner.let_go(GIVE_BACK, self._claim)
            raise
        if frame is not None and frame.outer is not None:
            forget_ended_outers(frame)
        if self._claim.revoked and error_type is None:
            raise LockLost(self._claim.token)

    async def __aexit__(
        self, error_type: type[BaseException] | None, error: object = None, traceback: object = None
    ) -> None:
        if (frame := self._frame) is not None:
            frame.lock = frame.proof = None
        try:
            await self._runner.run_async(GIVE_BACK, self._claim)
        except BaseException:
            self._runner.let_go(GIVE_BACK, self._claim)
            raise
        if frame is not None and frame.outer is not None:
            forget_ended_outers(frame)
        if self._claim.revoked and error_type is None:
            raise LockLost(self._claim.token)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {listing(self._claim.targets + self._claim.reads)}>"

    def __del__(self) -> None:
        """Warn of a block that was made without `with`, as Python does of a coroutine that is never awaited."""
        if self._frame is None and hasattr(self, "_is_unused"):
            call, paths = type(self).__name__.lower(), listing(self._claim.targets + self._claim.reads)
            message = f"{call}() on {paths} was never entered, so nothing was checked or locked. Put it in a `with`."
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class Writing(_Block):
    def __enter__(self) -> Lock:
        frame = self._begin(False, False)
        try:
            lock = frame.lock = self._runner.run(PIN, self._claim, self._token, self._allow_unlocked)
        except BaseException:
            frame.proof = None
            raise
        return lock

    async def __aenter__(self) -> Lock:
        frame = self._begin(False, False)
        try:
            lock = frame.lock = await self._runner.run_async(PIN, self._claim, self._token, self._allow_unlocked)
        except BaseException:
            frame.proof = None
            raise
        return lock


class Hold(_Block):
    """What `WriteGuard.hold` and `exclusive` return. It serves one `with` or `async with` block.

    Example:
        hold = guard.hold("importer", "/catalogue")
        with hold:
            for chapter in range(3):
                if hold.lost:
                    break
    """

    _is_exclusive: ClassVar[bool] = False

    def __enter__(self) -> Lock:
        frame = self._begin(self._timeout == math.inf, self._is_exclusive)
        try:
            lock = frame.lock = self._runner.acquire(self._claim, self._timeout)
        except BaseException:
            frame.proof = None
            raise
        return lock

    async def __aenter__(self) -> Lock:
        frame = self._begin(self._timeout == math.inf, self._is_exclusive)
        try:
            lock = frame.lock = await self._runner.acquire_async(self._claim, self._timeout)
        except BaseException:
            frame.proof = None
            raise
        return lock


class Exclusive(Hold):
    """A hold under a name that is made up when it is entered.

    Only the blocks that its caller nests in it share that.
    """

    _is_exclusive: ClassVar[bool] = True
