"""What the runtime needs of a state file. The package `state` provides it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from .._engine.changes import Change
from .._engine.state import LockState
from .._values.structs import Lock


class Store(Protocol):
    def stage(self, state: LockState, changes: Iterable[Change]) -> None:
        """Note changes that stand whatever happens, to be written by the next `commit`."""

    def stage_all(self, state: LockState) -> None:
        """Note that the next `commit` has to write the whole state anew."""

    def commit(self, state: LockState, now: float, changes: Iterable[Change] = ()) -> None:
        """Write what is staged, and `changes`. On `StateError` nothing is written and only `changes` is dropped."""

    def is_due(self) -> bool:
        """Whether anything was staged since the last try at a `commit`."""

    def close(self, state: LockState, now: float) -> None:
        """Write what is left, without the holds and pins, and let go of the file even on `StateError`."""


class Restored(NamedTuple):
    store: Store | None
    locks: Sequence[Lock]
    next_token: int
