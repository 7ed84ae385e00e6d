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
    member: int = 0  # of a shared table: the one whose wait or block this is, or with whose end it ends
    links: tuple[str, ...] = ()
    leads_to: tuple[str, ...] = ()
    # The blocks that it is inside, and their owners other than its own. A plain call has these only until it is
    # granted. Its caller starts `within` off with the blocks that it is running, and `nesting.py` completes both.
    within: tuple[int, ...] = ()
    outer_owners: tuple[OwnerKey, ...] = ()
    holder: Holder = ""  # Once it is in an index: `owner` for a plain lock, and `(owner,)` for a block.
    receivers: int = 1  # the calls that were given this lock, by its key
    # These matter only until it is granted:
    arrival: int = 0  # while it is queued
    background: bool = False  # as a wait, it holds nobody up
    ends_with_member: bool = False  # It is for a plain name on a shared table, and no ttl was stated.
    named: int | None = None  # the block that its `within=` named
    awaited_by: tuple[int, ...] = ()  # blocks that it isn't inside, but that are taken to be waiting for it
    since: int | None = None  # the stamp of the read that it goes by
    stamped_in: tuple[int, ...] = ()  # the write blocks in which that stamp was taken
    # These are for the call that made the request, and are no part of the state:
    run: int | None = None  # the block of the `writeguard run` that this process is under
    context: tuple[int, ...] = ()  # the running blocks whose `contextvars` context its caller has or has inherited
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

    def exempt_holders(self) -> tuple[Holder, ...]:
        """Return holders among whose waits are all those that may overlap this claim and yet not conflict with it."""
        if not self.scoped:
            return (self.owner,)
        if not self.outer_owners:
            return self.token, (self.owner,)
        return self.token, (self.owner,), *((owner,) for owner in self.outer_owners)

    def lies_within(self, uppers: set[str]) -> bool:
        """Return whether it is wholly at or under these paths."""
        # A link that has been replaced by a file leads nowhere now, so its name stands for its old target. A lock that
        # was stored without `leads_to` shows which that is only if it has just one.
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
            self.leads_to,
            self.within,
        )

    def has_ended(self, now: float | None) -> bool:
        return now is not None and now >= self.deadline
