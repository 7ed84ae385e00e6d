"""The private, changeable record behind a request and the lock that it becomes."""

import math

from msgspec import Struct

from .._values.paths import lies_within
from .._values.structs import Lock, Waiter
from .._values.styles import Places

# An agent's plain name, or the name and the id of one of its connections.
ConnectionKey = tuple[str, int]
OwnerKey = str | ConnectionKey

# No connection has a negative id, so this owner holds nothing, whatever the agents are called.
NOBODY = ("A newcomer", -1)


def owner_of(agent: str, connection: int | None) -> OwnerKey:
    return agent if connection is None else (agent, connection)


def split_owner(owner: OwnerKey) -> tuple[str, int | None]:
    return (owner, None) if isinstance(owner, str) else owner


# A claim refers to nothing that could refer back, so the garbage collector needn't walk a million of them.
class Claim(Struct, eq=False, gc=False):
    owner: OwnerKey
    paths: tuple[str, ...]  # all that it writes: its `targets`, and then its `links`, which conflict just the same
    reads: tuple[str, ...] = ()
    note: str = ""
    ttl: float | None = None
    key: str | None = None
    scoped: bool = False
    pinned: bool = False
    token: int = 0  # until it is granted
    acquired_at: float = 0.0
    expires_at: float | None = None
    member: int = 0  # of a shared table: whose wait, hold or pin this is
    links: tuple[str, ...] = ()
    receivers: int = 1  # the calls that were given this lock, by its key
    arrival: int = 0  # while it is queued
    background: bool = False  # as a wait, it holds nobody up
    # These are for the call that made the request, and are no part of the state:
    since: int | None = None  # the stamp of the read that a hold or a write goes by
    given_back: bool = False  # it has stopped being one of the receivers
    revoked: bool = False

    @property
    def agent(self) -> str:
        return split_owner(self.owner)[0]

    @property
    def targets(self) -> tuple[str, ...]:
        """What a `Lock` calls its paths."""
        return self.paths[: -len(self.links)] if self.links else self.paths

    @property
    def size(self) -> int:
        return len(self.paths) + len(self.reads)

    @property
    def deadline(self) -> float:
        return math.inf if self.expires_at is None else self.expires_at

    def places(self) -> list[tuple[str, bool]]:
        """Each of its paths, and whether it writes there."""
        if not self.reads and len(self.paths) == 1:
            return [(self.paths[0], True)]
        return [(path, True) for path in self.paths] + [(path, False) for path in self.reads]

    def lies_within(self, uppers: set[str]) -> bool:
        """Whether it is wholly at or under these paths."""
        outside = sum(not lies_within(path, uppers) for path in self.targets)
        # A link that has been replaced by a file leads nowhere now, so its name stands for its old target.
        replaced = len(uppers.intersection(self.links))
        return outside <= replaced and all(lies_within(path, uppers) for path in self.reads)

    @classmethod
    def on(cls, owner: OwnerKey, places: Places) -> "Claim":
        return cls(owner, places.paths + places.links, places.reads, links=places.links)

    @classmethod
    def from_lock(cls, lock: Lock, member: int = 0) -> "Claim":
        return cls(
            lock.agent if lock.connection is None else (lock.agent, lock.connection),
            lock.paths + lock.links,
            lock.reads,
            lock.note,
            lock.ttl,
            lock.key,
            lock.scoped,
            False,
            lock.token,
            lock.acquired_at,
            lock.expires_at,
            member,
            lock.links,
        )

    @classmethod
    def from_waiter(cls, waiter: Waiter) -> "Claim":
        owner = owner_of(waiter.agent, waiter.connection)
        return cls(
            owner,
            waiter.paths + waiter.links,
            waiter.reads,
            waiter.note,
            links=waiter.links,
            background=waiter.background,
        )

    def to_lock(self) -> Lock:
        """A new `Lock`. It shares only immutable values with the claim, so it is safe to hand out."""
        owner = self.owner
        agent, connection = (owner, None) if isinstance(owner, str) else owner
        return Lock(
            self.token,
            agent,
            self.targets if self.links else self.paths,
            self.reads,
            connection,
            self.note,
            self.acquired_at,
            self.ttl,
            self.expires_at,
            self.key,
            self.scoped,
            self.links,
        )

    def has_ended(self, now: float | None) -> bool:
        return now is not None and now >= self.deadline
