"""What the runtime needs of a state file. The package `state` provides it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from .._engine.changes import Change
from .._engine.state import LockState
from .._values.structs import Lock


class Store(Protocol):
    def stage(self, state: LockState, changes: Iterable[Change]) -> None:
        """Add changes to the next `commit`. They have taken effect, whether or not that succeeds."""

    def stage_all(self, state: LockState) -> None:
        """Have the next `commit` write the whole state anew."""

    def commit(self, state: LockState, now: float, changes: Iterable[Change] = ()) -> None:
        """Write what is staged, and `changes`. After a `StateError`, nothing is written, and what was staged still is.
        """

    def is_due(self) -> bool:
        """Return whether anything has been staged since the last try at a `commit`."""

    def close(self, state: LockState, now: float) -> None:
        """Write what is left, without the holds and pins. The file is released even after a `StateError`."""


class Restored(NamedTuple):
    store: Store | None
    locks: Sequence[Lock]
    next_token: int
