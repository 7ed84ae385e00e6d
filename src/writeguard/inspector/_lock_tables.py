"""The tables of who holds and wants what, cut to what a browser shows smoothly."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from msgspec.structs import replace

from .. import Lock, Snapshot, Waiter
from .._platform.processes import command_line
from .._values.snapshot import Doings, Filter, UsedPath, doings, places, totals, waits_for_itself, without_idle_members
from .._values.text import counted
from ._markup import Cells, TableRow, a_few, command, dim, table, text
from ._source import Table
from ._view import View
from ._work_tables import history, uncommitted_files, undone_work

_MOST_OF_EACH = 300
_MOST_PLACES = 1000
_MOST_ROWS_IN_A_PLACE = 20
_DEEPEST_INDENT = 8


def tables(view: View, shown: Table, *, has_links: bool) -> str:
    picked, cells = view.picked, Cells(view.picked.now, has_links, view.age)
    if view.has_locks_or_waiters:
        live = _locks_and_waits(view, cells)
    elif view.is_filtered and view.is_empty:
        locks, waiters = (counted(int(shown.counters[f"{noun}s"]), noun) for noun in ("lock", "waiter"))
        live = f'<p class="empty">Nothing matches {description(view)}, of {locks} and {waiters}.</p>'
    elif view.is_filtered:
        live = f'<p class="empty">No lock or waiter has {description(view)} now.</p>'
    else:
        live = '<p class="empty">Nothing is held here, and nobody waits.</p>'
    contents = _how_to_end(view, shown) + undone_work(view, shown, cells) + live
    contents += uncommitted_files(view, cells) + history(view, cells)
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
    return " and ".join([*parts, f"<q>{text(view.find)}</q>"] if view.find else parts)


def _how_to_end(view: View, shown: Table) -> str:
    if not view.find or len(found := view.picked.locks + view.picked.pins) != 1:
        return ""
    if shown.location is None:
        how, line = "have the host call", f"guard.revoke({found[0].token})"
    else:
        options = ["--root", shown.root] if shown.is_found_by_root and shown.root else ["--table", shown.location]
        how, line = "run", command_line(["writeguard", "revoke", str(found[0].token), *options])
    return f'<p id="ending">To end this lock, whatever its owner is doing, {how} {command(line)}</p>'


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
    # There may be a million, so this loop is left to the built-in functions.
    fields = (filter(None, map(attrgetter(field), everyone)) for field in ("paths", "links", "reads"))
    paths = chain.from_iterable(chain(*fields))
    counts = Counter(filter({place.path for place in near}.__contains__, paths))
    waits = (_wait_row(waiter, view, cells) for waiter in shown.waiters)
    tree = (line for place in near[:_MOST_PLACES] for line in _place_rows(place, counts[place.path], view, cells))
    return (
        notice
        + table("waiting", "Who waits for whom", ("Agent", "Wants", "Behind", "For", "Note"), waits)
        + table("tree", "The tree", ("Path", "Agent", "Does", "For", "Lease", "Note", "Token"), tree)
    )


def _most_telling(snapshot: Snapshot) -> Snapshot:
    waiters = snapshot.waiters[:_MOST_OF_EACH]
    blocking = {token for waiter in waiters for token in waiter.blocked_by}

    def choose(locks: tuple[Lock, ...]) -> tuple[Lock, ...]:
        chosen = (sorted(locks, key=lambda lock: lock.token not in blocking) if blocking else locks)[:_MOST_OF_EACH]
        # In this order, rows don't swap as waiters come and go.
        return tuple(sorted(chosen, key=lambda lock: lock.token))

    return replace(snapshot, locks=choose(snapshot.locks), pins=choose(snapshot.pins), waiters=waiters)


def _wait_row(waiter: Waiter, view: View, cells: Cells) -> TableRow:
    explainer = view.explainer
    wanted, obstacles = Filter(waiter.paths + waiter.links + waiter.reads, None), explainer.obstacles_of(waiter)

    def holder(lock: Lock, words: str = "") -> str:
        # Only a few paths are shown, so those that the waiter wants come first.
        paths = sorted(lock.paths + lock.links + lock.reads, key=wanted.is_near, reverse=True)
        held = f"{cells.agent(lock)} {'reads' if paths[0] in lock.reads else 'holds'} {cells.paths(paths)}"
        facts = f"{cells.note(lock)} {cells.lease(lock)} {cells.token(lock)}"
        if not words and waits_for_itself(waiter, lock):
            facts += (
                f'<br><span class="notice">{cells.agent(waiter)} waits for itself.</span> That is another block '
                "of its own. If that one is waiting for this code, pass its lock as <code>within=</code>."
            )
        if also := explainer.wanted_in_turn(lock):
            facts += f"<br>{cells.agent(lock)} in turn waits for {cells.paths(also)}"
        return f'<div data-key="{lock.token}">{words}{held} {facts}</div>'

    lines = list(map(holder, obstacles.locks))
    if more := obstacles.lock_count - len(obstacles.locks):
        lines.append(f"<div>{dim('and ' + counted(more, 'more lock'))}</div>")
    if obstacles.waiters:
        names = ", ".join(map(cells.agent, obstacles.waiters)) + (" and others" if obstacles.has_more_waiters else "")
        lines.append(f"<div>{names}, who {'will go' if waiter.background else 'asked'} first</div>")
    lines += (holder(head, "At the head of the chain, ") for head in obstacles.heads)
    wants = cells.paths(wanted.paths) + (dim(" in the background") if waiter.background else "")
    wants += _inside(waiter, view, cells)
    return _key(waiter), cells.agent(waiter), wants, "".join(lines), cells.age(waiter.since), cells.note(waiter)


def _place_rows(place: UsedPath, count: int, view: View, cells: Cells) -> Iterator[TableRow]:
    """Yield the rows of one path. `count` includes the holders and waiters that the page has left out."""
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
        if inside := _inside(user, view, cells):
            yield (place.path, _key(user), "inside"), "", inside
    if left_out := count - len(users):
        yield place.path, again, dim(f"and {counted(left_out, 'other')}"), "", "", "", "", ""


def _inside(user: Lock | Waiter, view: View, cells: Cells) -> str:
    """Name the innermost block around it that is still running."""
    outer = next((view.blocks[token] for token in reversed(user.within) if token in view.blocks), None)
    return "" if outer is None else f'<div class="inside">{dim("inside")} {cells.block(outer)}</div>'


def _member_row(each: Doings, cells: Cells) -> TableRow:
    member, agents, holds, wants = each
    who = text(member.program) if member.program else "", text(member.host), str(member.pid), a_few(cells.name, agents)
    return member.id, *who, cells.paths(holds) or dim("nothing"), cells.paths(wants)


def _key(user: Lock | Waiter) -> object:
    return user.token if isinstance(user, Lock) else (user.agent, user.since)
