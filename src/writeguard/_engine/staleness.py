"""Whether a write comes from a stale read, and the sentence that says why."""

from .._values.errors import Stale
from .._values.paths import overlap
from .._values.structs import MOST_LISTED
from .._values.text import duration, listing, owner_name, printable, quoted
from .claim import Claim, split_owner
from .history import History
from .records import Record

_ADVICE = "Take a new stamp, and then read it again."


def staleness(history: History | None, now: float, wanted: Claim) -> Stale | None:
    """Return why the request's stamp is stale, or `None`.

    Only locks that have ended count. Another's live lock is a conflict, which is checked first.
    """
    if (since := wanted.since) is None:
        return None
    assert history is not None
    if since < history.complete_since or not history.knows(since):
        return _forgotten(history, wanted, since) if wanted.size else None
    found: dict[int, Record] = {}
    stale: dict[str, None] = {}
    for path in wanted.paths + wanted.reads:
        for record in history.index.overlapping(path, since, wanted.owner):
            found[record.stamp], stale[path] = record, None
    if not found:
        return None
    records = [found[stamp] for stamp in sorted(found, reverse=True)[:MOST_LISTED]]
    cause = f"{_deed(records, wanted, list(stale), now)}, after {printable(wanted.agent)} read it"
    message = f"{_refused(wanted)}: {cause}. {_ADVICE}"
    if not set(wanted.stamped_in).isdisjoint(record.token for record in found.values()):
        message += (
            " That stamp was taken inside a write block, whose end has spent it. Take the next one outside, or in a "
            "block that has the path only in read=."
        )
    return Stale(wanted.agent, tuple(stale), tuple(record.to_entry() for record in records), False, message)


def _forgotten(history: History, wanted: Claim, since: int) -> Stale:
    age = f"before the last {history.size:,} writes or from another history"
    if history.floor <= since < history.complete_since:
        age = "before its table was restored or moved, or the machine or server that has it was restarted"
    cause = f"the guard can't tell what was written since that stamp, which is from {age}"
    message = f"{_refused(wanted)}: {cause}. {_ADVICE}"
    return Stale(wanted.agent, wanted.targets + wanted.reads, (), True, message)


def _refused(wanted: Claim) -> str:
    intent = f"write {listing(wanted.targets)}" if wanted.targets else f"rely on {listing(wanted.reads)}"
    return f"{printable(wanted.agent)} can't {intent}"


def _deed(records: list[Record], wanted: Claim, stale: list[str], now: float) -> str:
    """Describe the newest record. If that is a lock with a write under it, describe the write, with the lock's note."""
    newest = records[0]
    under_it = (r for r in records if r.kind == "written" and r.owner == newest.owner and r.token >= newest.token)
    told = next(under_it, newest)
    agent, connection = split_owner(told.owner)
    who = printable(agent)
    if told.owner == wanted.owner:
        who += " itself, in a block of its own,"
    elif agent == wanted.agent:
        who = owner_name(agent, connection)
    where = next(path for path in told.paths if any(overlap(path, asked) for asked in stale))
    ago = f"{duration(now - told.ended_at)} ago"
    deed = f"wrote {printable(where)} {ago}" if told.kind == "written" else f"held {printable(where)} until {ago}"
    return f"{who} {deed}" + (f" ({quoted(newest.note)})" if newest.note else "")
