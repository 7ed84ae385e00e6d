"""A release or an undo that lands late mustn't end a lock that another call has come to rely on."""

import math
from collections import deque

from ..._engine.changes import Kept, Shared, Updated
from .calls import Call
from .replica import Gap, News

_CLOCK_ERROR = 0.1  # in comparing two clocks, which on Windows may tick only every 16 ms


def note_uses(inbox: deque[Call], news: News, member: int, real_ahead: float) -> None:
    """Mark the calls whose locks other members have used. The database's clock is `real_ahead` of the monotonic one."""
    if not (calls := [call for call in list(inbox) if call.token]):
        return
    renewed_at: dict[int, float] = {}
    shared_at: dict[int, float] = {}
    for item in news:
        if isinstance(item, Gap):
            renewed_at |= dict.fromkeys(item.used, math.inf)
            continue
        for change in item.changes if item.member != member else ():
            if type(change) is Updated:
                renewed_at |= dict.fromkeys((lock.token for lock in change.locks), item.time.real)
            elif type(change) is Kept:
                renewed_at |= dict.fromkeys(change.tokens, item.time.real)
            elif type(change) is Shared:
                shared_at[change.token] = item.time.real
    for call in calls:
        if call.request is not None:  # an undo gives back only its own share, so a key does no harm
            call.is_used = call.is_used or call.token in renewed_at
        else:
            # A use while the caller still waited may count as earlier. That leaves room for error on both sides.
            released_at = call.made_at + min(call.waited / 2, _CLOCK_ERROR) + real_ahead
            used_at = max(renewed_at.get(call.token, -math.inf), shared_at.get(call.token, -math.inf))
            call.is_used = call.is_used or used_at >= released_at
