"""A view as HTML tables, cut to what a browser shows smoothly."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from .. import HistoryEntry, Lock, Snapshot, Waiter
from .._engine.obstacles import ObstacleFinder
from .._platform.processes import command_line
from .._values.snapshot import Doings, Filter, Place, doings, places, totals, waits_for_itself, without_idle_members
from .._values.text import counted, duration
from ._markup import Cells, Row, a_few, dim, table, text
from ._view import View

_MOST_OF_EACH = 300
_MOST_PLACES = 1000
_MOST_ROWS_IN_A_PLACE = 20
_DEEPEST_INDENT = 8


def tables(view: View, counters: dict[str, float], *, has_links: bool, options: list[str] | None = None) -> str:
    """`options` are those by which a command finds the table, if it can."""
    picked, cells = view.picked, Cells(view.picked.now, has_links)
    if not view.is_empty:
        contents = _how_to_end(view, options) + _locks_and_waits(view, cells)
    elif view.is_filtered:
        locks, waiters = counted(int(counters["locks"]), "lock"), counted(int(counters["waiters"]), "waiter")
        contents = f'<p class="empty">Nothing matches {description(view)}, of {locks} and {waiters}.</p>'
    else:
        contents = '<p class="empty">Nothing is held here, and nobody waits.</p>'
    past = (_ended_row(entry, view.only, cells) for entry in reversed(view.ended))
    contents += table("ended", "Ended lately", ("Path", "Agent", "How", "When", "Lasted", "Note", "Token"), past)
    members = (
        _member_row(each, cells) for each in doings(without_idle_members(picked) if view.is_filtered else picked)
    )
    title = "Members that hold or want these" if view.is_filtered else "Members"
    contents += table("members", title, ("Program", "Host", "Process", "Agents", "Holds", "Waits for"), members)
    return f'<main data-now="{picked.now}" data-age="{view.age:.1f}">{contents}</main>'


def bad_filter(message: str) -> str:
    return f'<main><p class="problem" role="alert">This filter can&#39;t be used: {text(message)}</p></main>'


def description(view: View) -> str:
    only = view.only
    parts = [f"the path {Cells(0, has_links=False).paths(only.paths)}"] if only.paths else []
    parts += [] if only.agent is None else [f"the agent <b>{text(only.agent)}</b>"]
    return " and ".join(parts + [f"<q>{text(view.find)}</q>"] * bool(view.find))


def _how_to_end(view: View, options: list[str] | None) -> str:
    if not view.find or len(found := view.picked.locks + view.picked.pins) != 1:
        return ""
    if options is None:
        how, command = "have the host call", f"guard.revoke({found[0].token})"
    else:
        words = ["writeguard", "revoke", str(found[0].token), *options]
        how, command = "run", command_line(words)
    return f'<p id="ending">To end this lock, whatever its owner is doing, {how} <code>{text(command)}</code></p>'


def _locks_and_waits(view: View, cells: Cells) -> str:
    picked, shown = view.picked, _most_telling(view.picked)
    near = [place for place in places(shown) if view.only.is_near(place.path)]
    notices = []
    if totals(shown) != totals(picked):
        notices.append(f"Showing {totals(shown)} of {totals(picked)}: those that block a waiter, then the oldest.")
    if len(near) > _MOST_PLACES:
        notices.append(f"Showing the first {_MOST_PLACES:,} of their {len(near):,} paths.")
    notice = f'<p class="notice">{" ".join(notices)} Filter to see the rest.</p>' if notices else ""
    everyone: tuple[Lock | Waiter, ...] = picked.locks + picked.pins + picked.waiters
    counts = Counter(path for user in everyone for path in user.paths + user.links + user.reads)
    waits = (_wait_row(waiter, view.finder, cells) for waiter in shown.waiters)
    tree = (line for place in near[:_MOST_PLACES] for line in _place_rows(place, counts[place.path], cells))
    return (
        notice
        + table("waiting", "Who waits for whom", ("Agent", "Wants", "Behind", "For", "Note"), waits)
        + table("tree", "The tree", ("Path", "Agent", "Does", "For", "Lease", "Note", "Token"), tree)
    )


def _most_telling(snapshot: Snapshot) -> Snapshot:
    waiters = snapshot.waiters[:_MOST_OF_EACH]
    blocking = {token for waiter in waiters for token in waiter.blocked_by}

    def choose(locks: tuple[Lock, ...]) -> tuple[Lock, ...]:
        chosen = sorted(locks, key=lambda lock: lock.token not in blocking)[:_MOST_OF_EACH]
        return tuple(sorted(chosen, key=lambda lock: lock.token))  # so that rows don't swap as waiters come and go

    return replace(snapshot, locks=choose(snapshot.locks), pins=choose(snapshot.pins), waiters=waiters)


def _wait_row(waiter: Waiter, finder: ObstacleFinder, cells: Cells) -> Row:
    wanted, obstacles = Filter(waiter.paths + waiter.links + waiter.reads, None), finder.obstacles_of(waiter)

    def holder(lock: Lock, words: str = "") -> str:
        paths = sorted(lock.paths + lock.links + lock.reads, key=wanted.is_near, reverse=True)  # only a few are shown
        held = f"{cells.agent(lock)} {'reads' if paths[0] in lock.reads else 'holds'} {cells.paths(paths)}"
        facts = f"{cells.note(lock)} {cells.lease(lock)} {cells.token(lock)}"
        if not words and waits_for_itself(waiter, lock):
            facts += "<br>That is another block of its own, which it hasn't named with <code>within=</code>"
        if also := finder.wanted_in_turn(lock):
            facts += f"<br>{cells.agent(lock)} in turn waits for {cells.paths(also)}"
        return f'<div data-key="{lock.token}">{words}{held} {facts}</div>'

    lines = list(map(holder, obstacles.locks))
    if more := obstacles.lock_count - len(obstacles.locks):
        lines.append(f"<div>{dim('and ' + counted(more, 'more lock'))}</div>")
    if obstacles.waiters:
        names = ", ".join(map(cells.agent, obstacles.waiters)) + " and others" * obstacles.has_more_waiters
        lines.append(f"<div>{names}, who {'will go' if waiter.background else 'asked'} first</div>")
    lines += (holder(head, "At the head of the chain, ") for head in obstacles.heads)
    wants = cells.paths(wanted.paths) + dim(" in the background") * waiter.background
    return _key(waiter), cells.agent(waiter), wants, "".join(lines), cells.age(waiter.since), cells.note(waiter)


def _place_rows(place: Place, count: int, cells: Cells) -> Iterator[Row]:
    """`count` includes those whom the page has left out."""
    path = '<span class="indent"></span>' * min(place.depth, _DEEPEST_INDENT) + cells.path(place.path)
    again = f'<span class="again">{cells.path(place.path)}</span>'
    users: list[tuple[str, Lock | Waiter]] = [
        *place.holders[:_MOST_ROWS_IN_A_PLACE],
        *place.waiters[:_MOST_ROWS_IN_A_PLACE],
    ]
    for number, (verb, user) in enumerate(users):
        yield (
            (place.path, _key(user)),
            again if number else path,
            cells.agent(user),
            f'<span class="badge {verb.split()[0]}">{verb}</span>',
            cells.age(user.acquired_at if isinstance(user, Lock) else user.since),
            cells.lease(user) if isinstance(user, Lock) else "",
            cells.note(user),
            cells.token(user) if isinstance(user, Lock) else "",
        )
    if left_out := count - len(users):
        yield place.path, again, dim(f"and {counted(left_out, 'other')}"), "", "", "", "", ""


def _ended_row(entry: HistoryEntry, only: Filter, cells: Cells) -> Row:
    lock = entry.lock
    return (
        entry.stamp,
        cells.paths(sorted(lock.paths + lock.links, key=only.is_near, reverse=True)),  # only a few are shown
        cells.agent(lock),
        f'<span class="badge {entry.kind}">{"adopted" if entry.kind == "updated" else entry.kind}</span>',
        f"{cells.age(entry.at)} ago",
        duration(entry.at - lock.acquired_at),
        cells.note(lock),
        cells.token(lock, is_live=False),
    )


def _member_row(each: Doings, cells: Cells) -> Row:
    member, agents, holds, wants = each
    who = text(member.program) if member.program else "", text(member.host), str(member.pid), a_few(cells.name, agents)
    return member.id, *who, cells.paths(holds) or dim("nothing"), cells.paths(wants)


def _key(user: Lock | Waiter) -> object:
    return user.token if isinstance(user, Lock) else (user.agent, user.since)
