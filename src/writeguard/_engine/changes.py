"""The only ways in which a `LockState` changes. They record decisions, so applying one decides nothing.

`seq` numbers the changes that make events, and `at` is the guard's time.
"""

from msgspec import Struct

from .._values.errors import WriteGuardError
from .._values.structs import Lock
from .claim import ConnectionOwner


class Granted(Struct, frozen=True):
    seq: int
    lock: Lock


class Updated(Struct, frozen=True):
    """These locks have new deadlines or a new owner, all at once. `seq` is the last one's."""

    seq: int
    at: float
    locks: tuple[Lock, ...]
    before: tuple[Lock, ...]


class Ended(Struct, frozen=True):
    seq: int
    at: float
    kind: str  # released, expired, swept or revoked
    lock: Lock


class Shared(Struct, frozen=True):
    """This many calls now have the lock, through its key."""

    token: int
    receivers: int


class Pinned(Struct, frozen=True):
    pin: Lock


class Unpinned(Struct, frozen=True):
    token: int
    revoked: bool


class Queued(Struct, frozen=True):
    arrival: int
    since: float
    request: Lock  # with no token yet


class Dequeued(Struct, frozen=True):
    arrival: int
    outcome: Lock | WriteGuardError | None  # what the waiter is told; nothing, if it withdrew


class Connected(Struct, frozen=True):
    owner: ConnectionOwner


class Dropped(Struct, frozen=True):
    """Nobody can use or close this connection any more, so it is forgotten once it holds nothing."""

    owner: ConnectionOwner


class Closed(Struct, frozen=True):
    owner: ConnectionOwner


Change = Granted | Updated | Ended | Shared | Pinned | Unpinned | Queued | Dequeued | Connected | Dropped | Closed
