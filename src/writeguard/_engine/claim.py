"""A *claim*: the private, mutable record behind a request and the lock that it becomes."""

import math

from msgspec import Struct

from .._values.paths import lies_within
from .._values.structs import Lock, Waiter
from .._values.styles import Places

# An owner is an agent's plain name, or that name with the id of one of its connections.
ConnectionKey = tuple[str, int]
OwnerKey = str | ConnectionKey

# No connection has a negative id, so this owner holds nothing, whatever the agents are called.
NOBODY = ("A newcomer", -1)

# A *holder* is a set of locks that order and deadlocks treat as one. It is written in one of three ways:
# - `owner` stands for that owner's plain locks;
# - `(owner,)` stands for all the running blocks of that owner;
# - a token stands for that one block.
Holder = OwnerKey | tuple[OwnerKey] | int


def owner_of(agent: str, connection: int | None) -> OwnerKey:
    return agent if connection is None else (agent, connection)


def split_owner(owner: OwnerKey) -> tuple[str, int | None]:
    return (owner, None) if isinstance(owner, str) else owner


# A claim refers to nothing that could refer back, so the garbage collector needn't walk a million of them.
class Claim(Struct, eq=False, gc=False):
    owner: OwnerKey
    # These are all that it writes: its `targets`, and then its `links`, which conflict in the same way.
    paths: tuple[str, ...]
    reads: tuple[str, ...] = ()
    note: str = ""
    ttl: float | None = None
    key: str | None = None
    scoped: bool = False
    pinned: bool = False
    token: int = 0  # This is 0 until it is granted.
    acquired_at: float = 0.0
    expires_at: float | None = None
    member: int = 0  # On a shared table, this is the member that it belongs to, and with which it ends.
    links: tuple[str, ...] = ()
    leads_to: tuple[str, ...] = ()
    # These are the blocks that it is inside, and their owners other than its own. A plain call has them only until it
    # is granted. The runtime fills `within` with the blocks that the caller is running, and `nesting.py` completes
    # both.
    within: tuple[int, ...] = ()
    outer_owners: tuple[OwnerKey, ...] = ()
    holder: Holder = ""  # An index sets this: `owner` for a plain lock, and `(owner,)` for a block.
    receivers: int = 1  # This many calls were given this lock, by repeating its key.
    # These matter only until it is granted:
    arrival: int = 0  # While it is queued, this is its number in the order of arrival.
    background: bool = False  # A background wait holds nobody up.
    ends_with_member: bool = False  # It is a plain name's on a shared table, and the caller gave no ttl.
    named: int | None = None  # This is the block that its `within=` named.
    awaited_by: tuple[int, ...] = ()  # It isn't inside these blocks, but they are assumed to be waiting for it.
    stamp: int | None = None  # The caller passed this as `since`.
    stamped_in: tuple[int, ...] = ()  # That stamp was taken inside these write blocks.
    # These are for the call that made the request, and are no part of the state:
    run: int | None = None  # This is the block of the `writeguard run` that this process is under.
    # The caller has, or has inherited, the `contextvars` context of these running blocks.
    context: tuple[int, ...] = ()
    given_back: bool = False  # This call no longer counts among the `receivers`.
    revoked: bool = False

    @property
    def agent(self) -> str:
        return split_owner(self.owner)[0]

    @property
    def targets(self) -> tuple[str, ...]:
        """The paths that it writes, without its links. A `Lock` calls these its `paths`."""
        return self.paths[: -len(self.links)] if self.links else self.paths

    @property
    def size(self) -> int:
        return len(self.paths) + len(self.reads)

    @property
    def deadline(self) -> float:
        return math.inf if self.expires_at is None else self.expires_at

    def places(self) -> list[tuple[str, bool]]:
        """Return each of its paths, with whether it writes there."""
        if not self.reads and len(self.paths) == 1:
            return [(self.paths[0], True)]
        return [(path, True) for path in self.paths] + [(path, False) for path in self.reads]

    def exempt_holders(self) -> tuple[Holder, ...]:
        """Return the holders whose waits may overlap this claim without conflicting with it. No other's can."""
        if not self.scoped:
            return (self.owner,)
        if not self.outer_owners:
            return self.token, (self.owner,)
        return self.token, (self.owner,), *((owner,) for owner in self.outer_owners)

    def lies_within(self, uppers: set[str]) -> bool:
        """Return whether it is wholly at or under these paths."""
        # A link that has been replaced by a file leads nowhere now, so its name stands for its old target. A lock that
        # was stored without `leads_to` shows that target only if it has just one.
        leads_to = self.leads_to or (self.targets * len(self.links) if len(self.targets) == 1 else ())
        named = {target for link, target in zip(self.links, leads_to, strict=False) if link in uppers}
        targets = (path for path in self.targets if path not in named)
        return all(lies_within(path, uppers) for path in (*targets, *self.reads))

    @classmethod
    def on(cls, owner: OwnerKey, places: Places) -> "Claim":
        return cls(owner, places.paths + places.links, places.reads, links=places.links, leads_to=places.leads_to)

    @classmethod
    def from_lock(cls, lock: Lock, member: int = 0, outer_owners: tuple[OwnerKey, ...] = ()) -> "Claim":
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
            lock.leads_to,
            lock.within,
            outer_owners,
        )

    @classmethod
    def from_waiter(cls, waiter: Waiter) -> "Claim":
        return cls(
            owner_of(waiter.agent, waiter.connection),
            waiter.paths + waiter.links,
            waiter.reads,
            waiter.note,
            scoped=waiter.scoped,
            links=waiter.links,
            within=waiter.within,
            background=waiter.background,
        )

    def to_lock(self) -> Lock:
        """Return a new `Lock`. It shares only immutable values with the claim, so it is safe to hand out."""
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
            self.leads_to,
            self.within,
        )

    def has_ended(self, now: float | None) -> bool:
        return now is not None and now >= self.deadline
