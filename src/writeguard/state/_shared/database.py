"""What a member needs of a database: turns, an ordered log, and news of the other members.

A database knows nothing of locks. Its methods raise `Unavailable` for what may pass, `Corrupt` for damage, and a plain
`StateError` for what won't get better.
"""

from _thread import RLock
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec import Struct

from ..._runtime.runner import NO_FENCE
from .._identity import Corrupt


class Row(NamedTuple):
    """An entry of the log, or the checkpoint that sums up the log as far as this position."""

    position: int
    checksum: int
    body: bytes


class Saved(NamedTuple):
    checkpoint: Row | None  # a table that is new has none
    log: list[Row]


class Write(Struct):
    entry: Row
    checkpoint: Row | None
    trim_before: int  # with a checkpoint, the entries before this position go


class Opening(Struct):
    """The start of a turn."""

    log: list[Row]
    real: float  # the database's time
    read_at: float  # the latest monotonic time at which it surely hadn't read that yet
    version: int  # of the table's format. Writing a checkpoint makes it this release's.


class Removed(Exception):
    """The table that this member had joined isn't there any more. The next use makes a new one."""


class TurnTaken(Exception):
    """Another member has the turn, and a caller can't wait for it with a limit."""


class Explaining:
    """A block that turns others' errors into ours. A class, since each turn goes through several."""

    def __init__(self, explain: Callable[[BaseException], Exception | None]) -> None:
        self._explain = explain

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and (ours := self._explain(error)) is not None:
            raise ours from error


class Database(ABC):
    """One thread calls it at a time, except for `why_stuck`, `is_surely_alive` and `fence_sql`."""

    place: str  # for messages
    busy: RLock  # held for the whole of a turn on a caller's thread
    reads_cheaply = False  # whether `read_ahead` costs next to nothing beside a turn

    @abstractmethod
    def load(self, since: int) -> Saved:
        """The checkpoint, and the log from there or from `since` if that is earlier. In a turn, or outside one."""

    @abstractmethod
    def read_ahead(self, since: int) -> list[Row]:
        """The log from `since` on, without waiting for the turn. Nothing, if it takes the turn to get at it."""

    @abstractmethod
    def may_have_gone_back(self, position: int, checksum: int) -> bool:
        """Whether a member that last saw this row should take a turn to find out. This takes none, and is cheap."""

    @abstractmethod
    def begin(self, since: int, most: int | None, size: int) -> Opening:
        """Wait for the turn, which one member has at a time. It reads at most `most` rows of the log from `since` on.

        The first row comes without its body. With `most`, so may a row that is very large.
        `size` is the number of paths that are held. A checkpoint or a sweep takes time in proportion to it.
        """

    @abstractmethod
    def try_begin(self, since: int, most: int, due_at: float) -> Opening | None:
        """The same on a caller's thread, unless there is more to do first. The turn ends by this monotonic time.

        It may raise `TurnTaken`.
        """

    @abstractmethod
    def mend(self) -> None:
        """End a caller's turn that was cut short, wherever that was, and trust nothing that it was in the middle of."""

    @abstractmethod
    def enrol(self, member: int) -> None:
        """In a turn: from now on this is the member that is alive here, and any earlier one isn't."""

    @abstractmethod
    def dead(self, members: Collection[int]) -> list[int]:
        """In a turn: those of the other members that have died. One that a transaction has fenced hasn't."""

    def dead_of_format_1(self, members: Collection[int]) -> list[int]:
        """The same for a table that is to be migrated, before this member has enrolled. The turn may be aborted."""
        return self.dead(members)

    def retire(self, members: Collection[int]) -> list[int]:
        """In a turn: take these former selves of this member for dead. Returns those that weren't fenced."""
        return list(members)

    def fence_sql(self, member: int) -> str:
        """A statement that fails if this member is dead, and else keeps it alive until its transaction ends."""
        return NO_FENCE

    @abstractmethod
    def commit(self, write: Write | None, wake: Collection[int], gone: Collection[int]) -> None:
        """End the turn. If this raises, the write may have landed or not."""

    @abstractmethod
    def abort(self) -> None:
        """End the turn, if there is one, with nothing written."""

    @abstractmethod
    def take_wake_ups(self, is_readable: bool) -> bool:
        """Whether another member has woken this one. Only if its descriptor is readable does it make a system call."""

    @abstractmethod
    def wake_up_descriptor(self) -> int | None:
        """It becomes readable at a wake-up, and perhaps during a turn."""

    def is_surely_alive(self) -> bool:
        """Whether no other member can take this one for dead just yet."""
        return True

    @abstractmethod
    def give_up_on(self, damage: Corrupt) -> None:
        """Stop being a member. The next use deals with the damage, if no member is left."""

    @abstractmethod
    def why_stuck(self) -> str:
        """Why a call has had no answer, although nothing has failed."""

    @abstractmethod
    def close(self) -> None:
        """Stop being a member, and let go of everything. The next use starts anew."""
