"""The values that the guard hands out. Times are seconds on the guard's clock."""

from typing import Literal

from msgspec import Struct

from . import snapshot_json
from .outline import tree_text
from .sentence import denial_sentence


class Lock(Struct, frozen=True):
    """A grant of `paths` to write and `reads` to share, with all that lies beneath them. Truthy."""

    token: int
    agent: str
    paths: tuple[str, ...]
    reads: tuple[str, ...] = ()
    connection: int | None = None
    note: str = ""
    acquired_at: float = 0.0
    ttl: float | None = None
    expires_at: float | None = None
    key: str | None = None
    scoped: bool = False  # it belongs to a with-block

    def __bool__(self) -> Literal[True]:
        return True


class Conflict(Struct, frozen=True):
    """The `path` asked for overlaps the path `held` by `lock`."""

    path: str
    held: str
    lock: Lock


class Waiter(Struct, frozen=True):
    """A queued request. `blocked_by` has up to 10 tokens, and none if only earlier waiters hold it up."""

    agent: str
    connection: int | None
    paths: tuple[str, ...]
    reads: tuple[str, ...]
    note: str
    since: float
    blocked_by: tuple[int, ...]


class Denied(Struct, frozen=True):
    """A refusal, with up to 10 conflicts and 10 earlier waiters. Falsy; `str()` explains it."""

    agent: str
    paths: tuple[str, ...]
    reads: tuple[str, ...]
    conflicts: tuple[Conflict, ...]
    waiters: tuple[Waiter, ...]
    truncated: bool
    retry_after: float | None  # until the listed leases have all ended
    now: float | None = None

    def __bool__(self) -> Literal[False]:
        return False

    def __str__(self) -> str:
        return denial_sentence(self)


class Event(Struct, frozen=True):
    """One change of a lock: granted, updated, released, expired, swept or revoked."""

    seq: int
    kind: str
    at: float
    lock: Lock


class Snapshot(Struct, frozen=True):
    """Who held and wanted what just after event `seq`. `str()` prints it as a tree."""

    version: int
    now: float
    seq: int
    style: str
    locks: tuple[Lock, ...]
    pins: tuple[Lock, ...]
    waiters: tuple[Waiter, ...]

    def __str__(self) -> str:
        return tree_text(self)

    def to_json(self) -> str:
        """Format version 1, in printable ASCII."""
        return snapshot_json.encode(self)

    @classmethod
    def from_json(cls, data: str | bytes) -> "Snapshot":
        """Read what `to_json` wrote, in any Unicode encoding and layout. Anything else is a `StateError`."""
        return snapshot_json.decode(data, cls)


class Stats(Struct, frozen=True):
    """`locks` and `waiters` count what is there now; the rest are totals since the guard was made."""

    locks: int
    waiters: int
    granted: int
    denied: int
    released: int
    expired: int
    swept: int
    revoked: int
    timeouts: int
    deadlocks: int
    wait_seconds: float


class Limits(Struct, frozen=True):
    """The most that a guard takes on before it raises `LimitExceeded`. `None` is no limit."""

    held_paths: int | None = 2_000_000
    held_paths_per_agent: int | None = None
    waiters: int | None = 100_000
