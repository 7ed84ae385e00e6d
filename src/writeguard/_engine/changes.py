"""The only ways in which a `LockState` changes. They record decisions, so applying one decides nothing.

`seq` numbers the changes that make events, and `at` is the guard's time. Where several processes share a state,
`member` is the one that a lock, pin, wait or connection belongs to. Otherwise it is 0.
"""

from msgspec import Struct

from .._values.errors import WriteGuardError
from .._values.structs import Ending, Limits, Lock
from .claim import Claim, ConnectionKey, OwnerKey


class _ChangeBase(Struct, array_like=True, tag=str.lower):
    """A shared table's log has these as they are, so their names and fields are part of its format."""


class Granted(_ChangeBase):
    seq: int
    lock: Lock
    member: int
    outer_owners: tuple[OwnerKey, ...] = ()


class Updated(_ChangeBase):
    """These locks have new deadlines or a new owner, all at once. `seq` is the last one's."""

    seq: int
    at: float
    locks: tuple[Lock, ...]
    before: tuple[Lock, ...]
    members: tuple[int, ...] = ()  # This has the member of each lock, or is empty if all would be 0.


class Ended(_ChangeBase):
    seq: int
    at: float
    kind: Ending
    lock: Lock
    member: int
    is_unused: bool = False  # Only format 1 sets this, for a hold that was refused as stale and made no entry.
    by: str | None = None  # If it was stolen, this agent took it.


class Wanted(_ChangeBase):
    """An agent has begun to wait behind these locks. This changes nothing, and only tells listeners.

    It comes after the event `seq` and the wait `arrival`.
    """

    seq: int
    arrival: int
    at: float
    locks: tuple[Lock, ...]
    by: str


class Kept(_ChangeBase):
    """These locks were renewed or adopted, which left them as they were. This only tells the other members so."""

    tokens: tuple[int, ...]


class Shared(_ChangeBase):
    """This many calls now have the lock, through its key."""

    token: int
    receivers: int


class Pinned(_ChangeBase):
    pin: Lock
    member: int
    outer_owners: tuple[OwnerKey, ...] = ()


class Unpinned(_ChangeBase):
    token: int
    revoked: bool
    member: int


class Queued(_ChangeBase):
    arrival: int
    queued_at: float
    request: Lock  # It has no token yet.
    member: int
    # These come from the claim. Any member may have to serve the wait, and needs them for that.
    background: bool = False
    outer_owners: tuple[OwnerKey, ...] = ()
    named: int | None = None
    awaited_by: tuple[int, ...] = ()
    stamp: int | None = None
    stamped_in: tuple[int, ...] = ()
    ends_with_member: bool = False

    @classmethod
    def of(cls, arrival: int, queued_at: float, claim: Claim) -> "Queued":
        nesting = claim.outer_owners, claim.named, claim.awaited_by
        rest = claim.stamp, claim.stamped_in, claim.ends_with_member
        return cls(arrival, queued_at, claim.to_lock(), claim.member, claim.background, *nesting, *rest)

    def to_claim(self) -> Claim:
        claim = Claim.from_lock(self.request, self.member, self.outer_owners)
        claim.background, claim.named, claim.awaited_by = self.background, self.named, self.awaited_by
        claim.stamp, claim.stamped_in, claim.ends_with_member = self.stamp, self.stamped_in, self.ends_with_member
        return claim


class Dequeued(_ChangeBase):
    arrival: int
    # The waiter gets the lock or the error, or neither if it withdrew.
    lock: Lock | None
    error: WriteGuardError | None
    member: int

    @property
    def outcome(self) -> Lock | WriteGuardError | None:
        return self.lock or self.error


class Confirmed(_ChangeBase):
    """The member has collected the outcome of this wait of its own, and will pass it to the caller."""

    arrival: int
    member: int


class Connected(_ChangeBase):
    owner: ConnectionKey
    grace: float | None  # `None` means for ever.
    member: int


class Dropped(_ChangeBase):
    """Nobody can use or close this connection any more, so it is forgotten once it holds nothing."""

    owner: ConnectionKey


class Closed(_ChangeBase):
    owner: ConnectionKey


class Joined(_ChangeBase):
    """A member is new, or has started or stopped listening for events."""

    member: int
    host: str
    pid: int
    listens: bool
    program: str = ""
    hears_of_waits: bool = False
    # Any member may decide how this one's waits end, and uses these two settings for that.
    limits: Limits | None = None
    deadlock_after: float | None = 0.0  # `None` means never.


class Left(_ChangeBase):
    member: int


Change = (
    Granted
    | Updated
    | Kept
    | Ended
    | Wanted
    | Shared
    | Pinned
    | Unpinned
    | Queued
    | Dequeued
    | Confirmed
    | Connected
    | Dropped
    | Closed
    | Joined
    | Left
)
