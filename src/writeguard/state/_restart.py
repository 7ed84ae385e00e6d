"""What becomes of saved locks when a new guard starts."""

import math

from msgspec.structs import replace

from .._values.structs import Lock
from ._format import Contents


def survivors(saved: Contents, now: float, wall: float, grace: float) -> list[Lock]:
    """The locks that live on, with their times on the new guard's clock."""
    # Two readings of one pair of clocks differ a little, and that alone shouldn't move any time.
    shift = round((now - wall) - (saved.progress.now - saved.progress.wall), 2)
    found = []
    for lock in saved.locks:
        deadline = math.inf if lock.expires_at is None else lock.expires_at + shift
        if lock.ttl is not None:
            deadline = min(deadline, now + lock.ttl)  # the wall clock may have gone back
        if lock.ttl is None or lock.connection is not None:
            deadline = min(deadline, now + grace)  # its owner may never come back
        if not lock.scoped and now < deadline:
            expires_at = None if deadline == math.inf else deadline
            found.append(replace(lock, acquired_at=lock.acquired_at + shift, expires_at=expires_at))
    return found
