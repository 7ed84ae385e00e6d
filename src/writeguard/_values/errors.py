"""The errors. Each carries its facts as fields and says what to do next."""

from typing import Self

from .structs import WITHIN_ADVICE, Denied, HistoryEntry
from .text import excerpt, listing, owner_name, printable


class WriteGuardError(Exception):
    """The base of every error that writeguard defines."""

    def __reduce__(self) -> tuple[object, ...]:
        # The default would call `__init__` with the message, which isn't what the subclasses take.
        return _unpickle, (type(self), self.args), self.__dict__


def _unpickle(kind: type[WriteGuardError], args: tuple[object, ...]) -> WriteGuardError:
    error = kind.__new__(kind)
    error.args = args
    return error


class InvalidPath(WriteGuardError, ValueError):
    """A path is malformed, ambiguous or too long."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{excerpt(path)} {reason}")
        self.path = path
        self.reason = reason


class BadArgument(WriteGuardError, ValueError):
    """A `ValueError` that only the live table can reveal."""


class LockConflict(WriteGuardError):
    """Another owner is in the way, or another block of the same owner."""

    _preface = ""

    def __init__(self, denied: Denied) -> None:
        super().__init__(f"{self._preface}{denied}")
        self.denied = denied


class LockTimeout(LockConflict, TimeoutError):
    """A wait ran out."""

    _preface = "The wait timed out. "


class Deadlock(LockConflict):
    """This wait was ended to break a cycle. Each agent in `cycle` waited for the next; this one is first."""

    def __init__(self, denied: Denied, cycle: tuple[str, ...]) -> None:
        super().__init__(denied)
        self.cycle = cycle
        ring = " -> ".join(map(printable, (*cycle[:10], *(["..."] if cycle[10:] else []), *cycle[:1])))
        advice = "Leave your blocks and release your locks. Then ask for all paths in one call, and read them again."
        if len(cycle) == 1:
            advice = f"This call waits for a block that was entered before it and around it. {advice}"
            if WITHIN_ADVICE not in str(denied):
                advice = f"{advice} {WITHIN_ADVICE}"
        self.args = (f"Deadlock: {ring}. {denied} {advice}",)


class NotLocked(WriteGuardError):
    """A write has no covering lock."""

    def __init__(self, agent: str, paths: tuple[str, ...], token: int | None = None) -> None:
        if token is None:
            cause = f"holds no write lock over {listing(paths)}"
        else:
            cause = f"holds no lock #{token}" + (f" that covers {listing(paths)}" if paths else "")
        advice = "If its lock has ended, others may have written since. Take a lock, read again, and then write."
        super().__init__(f"{printable(agent)} {cause}. {advice}")
        self.agent = agent
        self.paths = paths
        self.token = token


class Stale(WriteGuardError):
    """Someone may have written `paths` since the stamp. `writes` has up to 10 entries, newest first.

    If the guard can't tell, `forgotten` is true and `writes` is empty.
    """

    def __init__(
        self, agent: str, paths: tuple[str, ...], writes: tuple[HistoryEntry, ...], forgotten: bool, message: str
    ) -> None:
        super().__init__(message)
        self.agent = agent
        self.paths = paths
        self.writes = writes
        self.forgotten = forgotten


class NotOwner(WriteGuardError):
    """The lock is another owner's."""

    def __init__(self, token: int, agent: str, connection: int | None) -> None:
        super().__init__(
            f"Lock #{token} belongs to {owner_name(agent, connection)}. "
            "If it is yours, pass the name or connection that took it. Otherwise leave it to its owner."
        )
        self.token = token
        self.agent = agent
        self.connection = connection


class LockLost(WriteGuardError):
    """A lock ended before its owner was done."""

    def __init__(self, token: int) -> None:
        super().__init__(f"Lock #{token} has ended, and others may have written since. Take a new lock and read again.")
        self.token = token

    @classmethod
    def before_its_block(cls) -> Self:
        error = cls(0)
        error.args = ("This block hasn't been entered, so it holds nothing. Call this inside its `with`.",)
        return error


class Disconnected(WriteGuardError):
    """The owner was swept while it waited, or its connection is closed."""

    def __init__(self, agent: str, connection: int | None) -> None:
        advice = "Connect, take a lock and read again."
        super().__init__(
            f"{owner_name(agent, connection)} was disconnected, and others may have written since. {advice}"
        )
        self.agent = agent
        self.connection = connection


class LimitExceeded(WriteGuardError):
    """A call would exceed `maximum` for `limit`, which is a field of `Limits`, or `paths_per_call`."""

    def __init__(self, limit: str, maximum: int) -> None:
        advice = "Lock a common parent instead" if limit == "paths_per_call" else f"Try later, or raise Limits.{limit}"
        super().__init__(f"This call would pass the limit {limit}={maximum:,}. {advice}.")
        self.limit = limit
        self.maximum = maximum


class GuardClosed(WriteGuardError):
    """The guard is closed, or was inherited through `fork`."""

    def __init__(self, forked: bool = False) -> None:
        super().__init__(
            "This guard belongs to the parent process, and a guard of this process alone wouldn't exclude the others. "
            "To lock across processes, make the guard with state=SharedTable(...)."
            if forked
            else "This guard is closed. Keep it open until every writer is done: a new one may not know its blocks."
        )
        self.forked = forked


class Lagged(WriteGuardError):
    """An event stream overflowed, or a history doesn't reach back to a stamp. `buffer` is the length of either."""

    def __init__(self, buffer: int) -> None:
        super().__init__(
            f"The stream fell too far behind for buffer={buffer:,}. Open a new one and start again from its snapshot."
        )
        self.buffer = buffer

    @classmethod
    def behind_history(cls, size: int) -> Self:
        error = cls(size)
        error.args = (
            f"That stamp is from before the last {size:,} entries of the history, or from another history. "
            "Some entries may be lost. Go on from those that history() has now.",
        )
        return error


class StateError(WriteGuardError):
    """A state file, shared table or snapshot can't be read or written. `path` says which, if it has a name."""

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(printable(message))
        self.path = path


class Unavailable(StateError):
    """A shared table couldn't be reached in time. Nothing was granted."""


class StateInUse(StateError):
    """Another guard has the state file."""
