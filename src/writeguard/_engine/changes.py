"""The only ways in which a `LockState` changes. They record decisions, so applying one decides nothing.

`seq` numbers the changes that make events, and `at` is the guard's time. Where several processes share a state,
`member` is the one that a lock, pin, wait or connection belongs to. Otherwise it is 0.
"""

from msgspec import Struct

from .._values.errors import WriteGuardError
from .._values.structs import Ending, Limits, Lock
from .claim import Claim, ConnectionKey, OwnerKey


class _Change(Struct, array_like=True, tag=str.lower):
    """A shared table's log has these as they are, so their names and fields are part of its format."""


class Granted(_Change):
    seq: int
    lock: Lock
    member: int
    outer_owners: tuple[OwnerKey, ...] = ()


class Updated(_Change):
    """These locks have new deadlines or a new owner, all at once. `seq` is the last one's."""

    seq: int
    at: float
    locks: tuple[Lock, ...]
    before: tuple[Lock, ...]
    members: tuple[int, ...] = ()  # This has the member of each lock, or is empty if all would be 0.


class Ended(_Change):
    seq: int
    at: float
    kind: Ending
    lock: Lock
    member: int
    is_unused: bool = False  # Only format 1 sets this, for a hold that was refused as stale and made no entry.
    by: str | None = None  # If it was stolen, this agent took it.


class Wanted(_Change):
    """An agent has begun to wait behind these locks. This changes nothing, and only tells listeners.

    It comes after the event `seq` and the wait `arrival`.
    """

    seq: int
    arrival: int
    at: float
    locks: tuple[Lock, ...]
    by: str


class Kept(_Change):
    """These locks were renewed or adopted, which left them as they were. This only tells the other members so."""

    tokens: tuple[int, ...]


class Shared(_Change):
    """This many calls now have the lock, through its key."""

    token: int
    receivers: int


class Pinned(_Change):
    pin: Lock
    member: int
    outer_owners: tuple[OwnerKey, ...] = ()


class Unpinned(_Change):
    token: int
    revoked: bool
    member: int


class Queued(_Change):
    arrival: int
    since: float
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
    def of(cls, arrival: int, since: float, claim: Claim) -> "Queued":
        nesting = claim.outer_owners, claim.named, claim.awaited_by
        rest = claim.since, claim.stamped_in, claim.ends_with_member
        return cls(arrival, since, claim.to_lock(), claim.member, claim.background, *nesting, *rest)

    def to_claim(self) -> Claim:
        claim = Claim.from_lock(self.request, self.member, self.outer_owners)
        claim.background, claim.named, claim.awaited_by = self.background, self.named, self.awaited_by
        claim.since, claim.stamped_in, claim.ends_with_member = self.stamp, self.stamped_in, self.ends_with_member
        return claim


class Dequeued(_Change):
    arrival: int
    # The waiter gets the lock or the error, or neither if it withdrew.
    lock: Lock | None
    error: WriteGuardError | None
    member: int

    @property
    def outcome(self) -> Lock | WriteGuardError | None:
        return self.lock or self.error


class Confirmed(_Change):
    """The member has collected the outcome of this wait of its own, and will pass it to the caller."""

    arrival: int
    member: int


class Connected(_Change):
    owner: ConnectionKey
    grace: float | None  # `None` means for ever.
    member: int


class Dropped(_Change):
    """Nobody can use or close this connection any more, so it is forgotten once it holds nothing."""

    owner: ConnectionKey


class Closed(_Change):
    owner: ConnectionKey


class Joined(_Change):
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


class Left(_Change):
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
