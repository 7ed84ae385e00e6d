"""The values that the guard hands out. Times are seconds on the guard's clock."""

from typing import Literal

from msgspec import Struct

from .text import duration, listing, printable, quoted

EventKind = Literal["granted", "updated", "released", "expired", "swept", "revoked", "wanted"]
Ending = Literal["released", "expired", "swept", "revoked"]
HistoryKind = Literal[Ending, "updated", "written"]

MOST_LISTED = 10  # A refusal lists at most this many locks, and as many waiters.

# The condition matters: two blocks that merely run side by side would overwrite each other if one passed `within=`.
WITHIN_ADVICE = "Only if that block is waiting for this code, pass its lock as within=."


class Lock(Struct, frozen=True, gc=False):
    """A grant of `paths` to write and `reads` to share, with all that lies beneath them. It is always truthy."""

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
    scoped: bool = False  # This is true for the lock of a block: a `hold`, `exclusive` or `writing`.
    links: tuple[str, ...] = ()  # These names led to `paths` through a symlink, and are held too.
    leads_to: tuple[str, ...] = ()  # For each of `links`, this has the one of `paths` that it led to.
    within: tuple[int, ...] = ()  # These are the tokens of the blocks that it is inside, outermost first.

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
    links: tuple[str, ...] = ()
    background: bool = False  # A background waiter holds nobody up.
    scoped: bool = False  # This is true for a block that waits to be entered.
    within: tuple[int, ...] = ()  # These are the tokens of the blocks that it waits inside, outermost first.


class Denied(Struct, frozen=True):
    """A refusal, with up to 10 conflicts and 10 earlier waiters. It is falsy, and `str()` explains it."""

    agent: str
    paths: tuple[str, ...]
    reads: tuple[str, ...]
    conflicts: tuple[Conflict, ...]
    waiters: tuple[Waiter, ...]
    truncated: bool
    retry_after: float | None  # After this many seconds, all the listed leases will have ended.
    now: float | None = None
    connection: int | None = None

    def __bool__(self) -> Literal[False]:
        return False

    def __str__(self) -> str:
        return _sentence(self)


class Event(Struct, frozen=True):
    """One change of a lock, or the news that it is `wanted`, which repeats the `seq` of the last change."""

    seq: int
    kind: EventKind
    at: float
    lock: Lock
    by: str | None = None  # This is the agent that waits for a `wanted` lock, or that stole a `revoked` one.


class HistoryEntry(Struct, frozen=True):
    """A write lock or pin that ended. `kind` is that of the event which ended the lock, or `written` for a pin."""

    stamp: int
    kind: HistoryKind
    at: float
    lock: Lock


class Member(Struct, frozen=True, omit_defaults=True):
    """A process in a shared table. `tokens` are its holds and pins, and the locks of its open connections."""

    id: int
    host: str
    pid: int
    tokens: tuple[int, ...]
    waiters: tuple[Waiter, ...] = ()
    program: str = ""  # Its arguments are left out, since they may be secret.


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


# Explaining a denial, in a sentence that a person or a language model can act on


def _sentence(denied: Denied) -> str:
    reasons = [_holder(conflict, denied) for conflict in denied.conflicts]
    reasons += [_waiter(waiter, denied) for waiter in denied.waiters]
    sentence = f"{printable(denied.agent)} can't {_wanted(denied)}: {'. Also, '.join(reasons)}."
    if denied.truncated:
        sentence += " More are in the way than are listed here."
    if any(_is_own(conflict.lock, denied) for conflict in denied.conflicts):
        sentence += f" Blocks of one owner exclude each other too, so wait for it with hold(). {WITHIN_ADVICE}"
    elif any(_is_own(waiter, denied) for waiter in denied.waiters):
        sentence += " Blocks of one owner take turns too, unless one names the other's lock with within=."
    return sentence


def _wanted(denied: Denied) -> str:
    refused = dict.fromkeys([conflict.path for conflict in denied.conflicts] or denied.paths + denied.reads)
    reads = set(denied.reads)
    return _intent([path for path in refused if path not in reads], [path for path in refused if path in reads])


def _intent(paths: list[str], reads: list[str]) -> str:
    return " and ".join(f"{verb} {listing(of)}" for verb, of in (("write", paths), ("read", reads)) if of)


def _holder(conflict: Conflict, denied: Denied) -> str:
    lock = conflict.lock
    held = printable(conflict.held) + ("" if conflict.held in lock.paths + lock.links else " as a reader")
    if denied.now is None:
        holding = f"holds {held}"
    else:
        holding = f"has held {held} for {duration(denied.now - lock.acquired_at)}"
    return f"{_who(lock, denied)} {holding}{_note(lock)}; {_ending(lock, denied.now)}"


def _waiter(waiter: Waiter, denied: Denied) -> str:
    waited = "" if denied.now is None else f" {duration(denied.now - waiter.since)}"
    intent = _intent(list(waiter.paths), list(waiter.reads))
    return f"{_who(waiter, denied)} has waited{waited} to {intent}{_note(waiter)} and goes first"


def _ending(lock: Lock, now: float | None) -> str:
    if lock.expires_at is None:
        return "it ends when their work in progress does" if lock.scoped else "it lasts until released"
    if now is None:
        return f"the lease ends at {lock.expires_at:.0f}"
    return f"the lease ends in {duration(lock.expires_at - now)}"


def _who(other: Lock | Waiter, denied: Denied) -> str:
    """Name whoever is in the way. If that has the asker's own name, say how the two differ."""
    if other.agent != denied.agent:
        return printable(other.agent)
    if _is_own(other, denied):
        return f"{printable(other.agent)} itself, in another block,"
    where = "by plain name" if other.connection is None else f"on connection {other.connection}"
    return f"{printable(other.agent)} ({where})"


def _is_own(other: Lock | Waiter, denied: Denied) -> bool:
    return other.scoped and (other.agent, other.connection) == (denied.agent, denied.connection)


def _note(other: Lock | Waiter) -> str:
    return f" ({quoted(other.note)})" if other.note else ""
