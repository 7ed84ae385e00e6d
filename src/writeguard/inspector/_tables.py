"""A snapshot as HTML tables, cut to what a browser shows smoothly. Users' text goes through `text`."""

import html

from msgspec.structs import replace

from .. import Lock, Snapshot, Waiter
from .._values.paths import overlap
from .._values.snapshot import Place, agents_by_token, blockers, places, totals
from .._values.text import counted, duration, listing, printable

_MOST_OF_EACH = 300
_MOST_PLACES = 1000
_MOST_ROWS_IN_A_PLACE = 20
_DEEPEST_INDENT = 8


def text(value: str) -> str:
    return html.escape(printable(value))


def tables(snapshot: Snapshot, focus: str | None) -> str:
    if not (snapshot.locks or snapshot.pins or snapshot.waiters):
        return '<p class="empty">Nothing is held here, and nobody waits.</p>'
    shown = _most_telling(snapshot)
    near = [place for place in places(shown) if focus is None or overlap(focus, place.path)]
    notices = []
    if totals(shown) != totals(snapshot):
        notices.append(f"Showing {totals(shown)} of {totals(snapshot)}: those that block a waiter, then the oldest.")
    if len(near) > _MOST_PLACES:
        notices.append(f"Showing the first {_MOST_PLACES:,} of their {len(near):,} paths.")
    notice = f'<p class="notice">{" ".join(notices)} Filter by path or agent to see the rest.</p>' if notices else ""
    agents = agents_by_token(snapshot) if shown.waiters else {}
    waits = "".join(_wait_row(waiter, agents, snapshot.now) for waiter in shown.waiters)
    tree = "".join(_place_rows(place, snapshot.now) for place in near[:_MOST_PLACES])
    return (
        notice
        + _table("waiting", "Who waits for whom", ("Agent", "Wants", "Behind", "For", "Note"), waits)
        + _table("tree", "The tree", ("Path", "Agent", "Does", "For", "Lease", "Note", "Token"), tree)
    )


def _most_telling(snapshot: Snapshot) -> Snapshot:
    waiters = snapshot.waiters[:_MOST_OF_EACH]
    blocking = {token for waiter in waiters for token in waiter.blocked_by}

    def choose(locks: tuple[Lock, ...]) -> tuple[Lock, ...]:
        return tuple(sorted(locks, key=lambda lock: lock.token not in blocking)[:_MOST_OF_EACH])

    return replace(snapshot, locks=choose(snapshot.locks), pins=choose(snapshot.pins), waiters=waiters)


def _table(name: str, title: str, columns: tuple[str, ...], rows: str) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    table = f'<table id="{name}"><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>'
    return f"<h2>{title}</h2><section>{table}</section>" if rows else ""


def _wait_row(waiter: Waiter, agents: dict[int, str], now: float) -> str:
    wants = f"<code>{text(listing(waiter.paths + waiter.links + waiter.reads))}</code>"
    behind = text(blockers(waiter, agents))
    return _row(_agent(waiter), wants, behind, _age(waiter.since, now), _note(waiter))


def _place_rows(place: Place, now: float) -> str:
    rows = [
        (_agent(lock), _badge(verb), _age(lock.acquired_at, now), _lease(lock, now), _note(lock), _token(lock))
        for verb, lock in place.holders[:_MOST_ROWS_IN_A_PLACE]
    ]
    rows += [
        (_agent(waiter), _badge(verb), _age(waiter.since, now), "", _note(waiter), "")
        for verb, waiter in place.waiters[:_MOST_ROWS_IN_A_PLACE]
    ]
    if left_out := len(place.holders) + len(place.waiters) - len(rows):
        rows.append((f'<span class="dim">and {counted(left_out, "other")}</span>', "", "", "", "", ""))
    indent = '<span class="indent"></span>' * min(place.depth, _DEEPEST_INDENT)
    path = f"{indent}<code {_filter('path', place.path)}>{text(place.path)}</code>"
    return "".join(_row("" if number else path, *cells) for number, cells in enumerate(rows))


def _row(*cells: str) -> str:
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


def _filter(field: str, value: str) -> str:
    return f'data-{field}="{html.escape(value)}"' if value.isprintable() else ""


def _agent(user: Lock | Waiter) -> str:
    name = f"<b {_filter('agent', user.agent)}>{text(user.agent)}</b>"
    if user.connection is None:
        return name
    return f'{name} <span class="dim" title="connection {user.connection}">conn. {user.connection % 10_000}</span>'


def _badge(verb: str) -> str:
    return f'<span class="badge {verb.split()[0]}">{verb}</span>'


def _age(since: float, now: float) -> str:
    return f'<time data-since="{since}">{duration(now - since)}</time>'


def _lease(lock: Lock, now: float) -> str:
    if lock.expires_at is None:
        return f'<span class="dim">{"until its block ends" if lock.scoped else "none"}</span>'
    left = lock.expires_at - now
    bar = f'<progress max="{lock.ttl}" value="{left}"></progress> ' if lock.ttl else ""
    return f'{bar}<time data-until="{lock.expires_at}">{duration(left)}</time>'


def _note(user: Lock | Waiter) -> str:
    return f"<q>{text(user.note)}</q>" if user.note else ""


def _token(lock: Lock) -> str:
    return f'<span class="dim">#{lock.token}</span>'
