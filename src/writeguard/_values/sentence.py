"""A denial, as a sentence that a person or a language model can act on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .text import duration, listing, printable, quoted

if TYPE_CHECKING:
    from .structs import Conflict, Denied, Lock, Waiter


def denial_sentence(denied: Denied) -> str:
    reasons = [_holder(conflict, denied) for conflict in denied.conflicts]
    reasons += [_waiter(waiter, denied) for waiter in denied.waiters]
    sentence = f"{printable(denied.agent)} can't {_wanted(denied)}: {'. Also, '.join(reasons)}."
    return sentence + " More are in the way than are listed here." if denied.truncated else sentence


def _wanted(denied: Denied) -> str:
    refused = {conflict.path for conflict in denied.conflicts} or {*denied.paths, *denied.reads}
    return _intent([p for p in denied.paths if p in refused], [p for p in denied.reads if p in refused])


def _intent(paths: list[str], reads: list[str]) -> str:
    return " and ".join(f"{verb} {listing(of)}" for verb, of in (("write", paths), ("read", reads)) if of)


def _holder(conflict: Conflict, denied: Denied) -> str:
    lock = conflict.lock
    held = printable(conflict.held) + ("" if conflict.held in lock.paths else " as a reader")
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
    # "alice can't write: alice holds it" needs a word on why those are two owners.
    if other.agent != denied.agent:
        return printable(other.agent)
    where = "by plain name" if other.connection is None else f"on connection {other.connection}"
    return f"{printable(other.agent)} ({where})"


def _note(other: Lock | Waiter) -> str:
    return f" ({quoted(other.note)})" if other.note else ""
