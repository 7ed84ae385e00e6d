"""What a guard would have answered, judged from its snapshot alone."""

import math

from .._values.snapshot import Snapshot
from .._values.structs import Denied
from .._values.styles import PathStyle
from .claim import Claim
from .claim_table import ClaimTable
from .denial import as_waiter, deny
from .lock_table import check_lock
from .queue import Ticket, WaitQueue


def denial_in(snapshot: Snapshot, style: PathStyle, wanted: Claim) -> Denied | None:
    """Why `wanted` couldn't be granted. If its owner is waiting for it already, it has that place in line."""
    claims = list(map(Claim.from_lock, snapshot.locks + snapshot.pins))
    queued = list(map(Claim.from_waiter, snapshot.waiters))
    for claim in claims + queued:
        check_lock(claim.to_lock(), style)  # a misspelled path would pass for a free one
    table = ClaimTable(claim for claim in claims if not claim.has_ended(snapshot.now))
    queue = WaitQueue(Ticket(claim, arrival) for arrival, claim in enumerate(queued, 1))
    same = (
        ticket.arrival
        for ticket in queue.owned_by(wanted.owner)
        if {*wanted.paths} <= {*ticket.claim.paths} and {*wanted.reads} <= {*ticket.claim.reads}
    )
    ahead = queue.ahead(table, wanted, min(same, default=math.inf))
    waiters = (as_waiter(table, ticket.claim, snapshot.waiters[ticket.arrival - 1].since) for ticket in ahead)
    denied = deny(table, wanted, snapshot.now, waiters)
    return denied if denied.conflicts or denied.waiters else None
