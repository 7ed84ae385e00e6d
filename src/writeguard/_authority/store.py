"""What the guard needs of a state file. The layer above provides it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from .._values.structs import Lock, Waiter
from .._values.styles import PathStyle

Section = Literal["locks", "pins", "waiters"]


class Store(Protocol):
    def stage(self, section: Section, number: int, value: Lock | Waiter | None) -> None:
        """Note a change that has happened, to be written by the next `commit`. `None` deletes."""

    def stage_wipe(self) -> None:
        """Note that everything is deleted, except what is staged from now on."""

    def commit(self, locks: Sequence[Lock], now: float, seq: int, next_token: int) -> None:
        """Write what is staged, and `locks`. On `StateError` nothing is written and only `locks` is dropped."""

    def is_due(self) -> bool:
        """Whether anything was staged since the last try at a `commit`."""

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child: never touch the file again, not even to close it."""


class Restored(NamedTuple):
    store: Store | None
    locks: Sequence[Lock]
    next_token: int


class StateSource(ABC):
    @abstractmethod
    def _open(self, style: PathStyle, now: float, first_token: int) -> Restored: ...
