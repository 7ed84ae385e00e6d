"""What a member needs of a database: turns, an ordered log, and news of the other members.

A database knows nothing of locks. Its methods raise `Unavailable` for a fault that may pass, `Corrupt` for damage, and
a plain `StateError` for one that won't get better.
"""

import math
from _thread import RLock
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct

from ..._runtime.runner import NO_FENCE
from .._identity import Corrupt


class LogRow(NamedTuple):
    """An entry of the log, or the checkpoint that sums up the log as far as this position."""

    position: int
    checksum: int
    body: bytes


class Saved(NamedTuple):
    checkpoint: LogRow | None  # A new table has none.
    log: list[LogRow]


class Tail(Struct):
    """The end of the log, and what the database said just after that was read."""

    log: list[LogRow]  # The first row is the one that was asked for, without its body.
    real: float  # This is the database's own time.
    read_at: float  # The database surely read its clock after this monotonic time.
    version: int  # This is the version of the table's format.
    storage: str  # This changes whenever the table may have lost its last entries, as it does in a restore.


class Removed(Exception):
    """The table that this member had joined isn't there any more. The next use makes a new one."""


class TurnTaken(Exception):
    """Another member has the turn, and this one has waited for it as long as it should."""


class Database(ABC):
    """One thread calls it at a time, except for `why_stuck`, `is_surely_alive` and `fence_sql`."""

    location: str  # Messages name the table by this.
    busy: RLock  # This is held while a caller's thread uses the database.
    transfers_until = -math.inf  # A large load or checkpoint may take until this monotonic time.

    # Without the turn

    @abstractmethod
    def load(self, start: int) -> Saved:
        """Return the checkpoint, and the log from there or from `start` if that is earlier. It works in a turn too."""

    @abstractmethod
    def read(self, start: int, due_at: float) -> Tail | None:
        """Return the log from `start` on, by this monotonic time. Return `None` if it would have to connect first."""

    @abstractmethod
    def are_alive(self, members: Collection[int]) -> bool:
        """After a `read`, return whether these other members surely count as alive."""

    @abstractmethod
    def may_have_changed(self, position: int, checksum: int, storage: str) -> bool:
        """Return whether the table may have gone back, or lost this member, since it had this row. This is cheap."""

    @abstractmethod
    def save_checkpoint(self, checkpoint: LogRow, of_entry: int, trim_before: int) -> None:
        """Replace an older checkpoint and trim the log, in one transaction.

        Do nothing unless the log still has the checkpoint's position, with the checksum `of_entry`.
        """

    # A turn

    @abstractmethod
    def begin(self, start: int, most: int | None, held_paths: int) -> Tail:
        """Wait for the turn, which one member has at a time. Read at most `most` rows of the log from `start` on.

        With `most`, a row that is very large may come without its body. `held_paths` says how long the turn may take,
        since a sweep's time grows with those. It may raise `TurnTaken`.
        """

    @abstractmethod
    def enrol(self, member: int) -> None:
        """Make this the id under which the member counts as alive. Its earlier ids no longer do."""

    @abstractmethod
    def dead(self, members: Collection[int]) -> list[int]:
        """Return those of the other members that have died. One that a transaction has fenced hasn't."""

    def dead_of_format_1(self, members: Collection[int]) -> list[int]:
        """Do as `dead` for a table that is to be migrated, before this member has enrolled. It may abort the turn."""
        return self.dead(members)

    def retire(self, members: Collection[int]) -> list[int]:
        """Count these former ids of this member as dead. Return those that no transaction has fenced."""
        return list(members)

    @abstractmethod
    def commit(
        self, entry: LogRow | None, first_checkpoint: LogRow | None, wake: Collection[int], gone: Collection[int]
    ) -> None:
        """End the turn.

        An entry also sets the table's version to this release's. It may be written even if this raises.
        """

    @abstractmethod
    def abort(self) -> None:
        """End the turn, if there is one, with nothing written."""

    # A turn on a caller's thread

    @abstractmethod
    def try_begin(self, start: int, most: int, due_at: float) -> Tail | None:
        """Like `begin`, but the turn has to end by this monotonic time. Return `None` if there is more to do first."""

    @abstractmethod
    def reset(self) -> None:
        """End a read or a turn that was cut short, and trust nothing that it was in the middle of."""

    # The rest

    @abstractmethod
    def take_wake_ups(self, is_readable: bool) -> bool:
        """Return whether another member has woken this one. It makes a system call only if `is_readable`."""

    @abstractmethod
    def wake_up_descriptor(self) -> int | None:
        """Return a descriptor that becomes readable at a wake-up, and perhaps during a turn."""

    def is_surely_alive(self) -> bool:
        """Return whether no other member can take this one for dead just yet."""
        return True

    def fence_sql(self, member: int) -> str:
        """Return a statement that fails if this member is dead, and else keeps it alive until its transaction ends."""
        return NO_FENCE

    @abstractmethod
    def give_up_on(self, damage: Corrupt) -> None:
        """Stop being a member. The next use refuses the table, or sets it aside if it may and no member is left."""

    @abstractmethod
    def why_stuck(self) -> str:
        """Say why a call has had no answer, although nothing has failed."""

    @abstractmethod
    def close(self) -> None:
        """Stop being a member, and let go of everything. The next use starts anew."""
