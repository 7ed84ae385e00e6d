"""A snapshot as HTML tables, cut to what a browser shows smoothly."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from .. import HistoryEntry, Lock, Snapshot, Stats, Waiter
from .._engine.obstacles import ObstacleFinder, Obstacles
from .._values.snapshot import Filter, Place, holdings, places, totals
from .._values.text import counted, duration
from ._markup import Cells, dim, row, table, text

_MOST_OF_EACH = 300
_MOST_PLACES = 1000
_MOST_ROWS_IN_A_PLACE = 20
_DEEPEST_INDENT = 8


def tables(
    snapshot: Snapshot, only: Filter, stats: Stats | None, ended: Sequence[HistoryEntry], *, has_links: bool
) -> str:
    """`stats` is for a snapshot that has been narrowed already, and says how much there is in all."""
    cells, picked = Cells(snapshot.now, has_links), only.narrow(snapshot)
    if picked.locks or picked.pins or picked.waiters:
        contents = _locks_and_waits(snapshot, picked, only, cells)
    elif only:
        locks, waiters = (len(snapshot.locks), len(snapshot.waiters)) if stats is None else (stats.locks, stats.waiters)
        in_all = f"{counted(locks, 'lock')} and {counted(waiters, 'waiter')}"
        contents = f'<p class="empty">Nothing matches {description(only)}, of {in_all}.</p>'
    else:
        contents = '<p class="empty">Nothing is held here, and nobody waits.</p>'
    past = (_ended_row(entry, only, cells) for entry in reversed(ended))
    contents += table("ended", "Ended lately", ("Path", "Agent", "How", "When", "Lasted", "Note", "Token"), past)
    members = (
        row(member.id, text(member.host), str(member.pid), cells.paths(paths) or dim("nothing"))
        for member, paths in holdings(picked)
    )
    contents += table("members", "Members", ("Host", "Process", "Holds"), members)
    return f'<main data-now="{snapshot.now}">{contents}</main>'


def bad_filter(message: str) -> str:
    return f'<main><p class="problem" role="alert">This filter can&#39;t be used: {text(message)}</p></main>'


def description(only: Filter) -> str:
    paths = [f"the path {Cells(0, has_links=False).paths(only.paths)}"] if only.paths else []
    return " and ".join(paths + ([] if only.agent is None else [f"the agent <b>{text(only.agent)}</b>"]))


def _locks_and_waits(whole: Snapshot, picked: Snapshot, only: Filter, cells: Cells) -> str:
    shown = _most_telling(picked)
    near = [place for place in places(shown) if only.is_near(place.path)]
    notices = []
    if totals(shown) != totals(picked):
        notices.append(f"Showing {totals(shown)} of {totals(picked)}: those that block a waiter, then the oldest.")
    if len(near) > _MOST_PLACES:
        notices.append(f"Showing the first {_MOST_PLACES:,} of their {len(near):,} paths.")
    notice = f'<p class="notice">{" ".join(notices)} Filter by path or agent to see the rest.</p>' if notices else ""
    finder = ObstacleFinder(whole)
    waits = (_wait_row(waiter, finder.obstacles_of(waiter), cells) for waiter in shown.waiters)
    tree = (line for place in near[:_MOST_PLACES] for line in _place_rows(place, cells))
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


def _wait_row(waiter: Waiter, obstacles: Obstacles, cells: Cells) -> str:
    wanted = Filter(waiter.paths + waiter.links + waiter.reads, None)

    def holder(lock: Lock, words: str = "") -> str:
        paths = sorted(lock.paths + lock.links + lock.reads, key=wanted.is_near, reverse=True)  # only a few are shown
        held = f"{cells.agent(lock)} {'reads' if paths[0] in lock.reads else 'holds'} {cells.paths(paths)}"
        return f'<div data-key="{lock.token}">{words}{held} {cells.note(lock)} {cells.lease(lock)} {_token(lock)}</div>'

    lines = list(map(holder, obstacles.locks))
    if more := obstacles.lock_count - len(obstacles.locks):
        lines.append(f"<div>{dim('and ' + counted(more, 'more lock'))}</div>")
    if obstacles.waiters:
        names = ", ".join(map(cells.agent, obstacles.waiters)) + " and others" * obstacles.has_more_waiters
        lines.append(f"<div>{names}, who {'will go' if waiter.background else 'asked'} first</div>")
    if obstacles.head is not None:
        lines.append(holder(obstacles.head, "At the head of the chain, "))
    wants = cells.paths(wanted.paths) + dim(" in the background") * waiter.background
    return row(_key(waiter), cells.agent(waiter), wants, "".join(lines), cells.age(waiter.since), cells.note(waiter))


def _place_rows(place: Place, cells: Cells) -> Iterator[str]:
    path = '<span class="indent"></span>' * min(place.depth, _DEEPEST_INDENT) + cells.path(place.path)
    users: list[tuple[str, Lock | Waiter]] = [
        *place.holders[:_MOST_ROWS_IN_A_PLACE],
        *place.waiters[:_MOST_ROWS_IN_A_PLACE],
    ]
    for number, (verb, user) in enumerate(users):
        yield row(
            (place.path, _key(user)),
            "" if number else path,
            cells.agent(user),
            f'<span class="badge {verb.split()[0]}">{verb}</span>',
            cells.age(user.acquired_at if isinstance(user, Lock) else user.since),
            cells.lease(user) if isinstance(user, Lock) else "",
            cells.note(user),
            _token(user) if isinstance(user, Lock) else "",
        )
    if left_out := len(place.holders) + len(place.waiters) - len(users):
        yield row(place.path, "", dim(f"and {counted(left_out, 'other')}"), "", "", "", "", "")


def _ended_row(entry: HistoryEntry, only: Filter, cells: Cells) -> str:
    lock = entry.lock
    return row(
        entry.stamp,
        cells.paths(sorted(lock.paths + lock.links, key=only.is_near, reverse=True)),  # only a few are shown
        cells.agent(lock),
        f'<span class="badge {entry.kind}">{"adopted" if entry.kind == "updated" else entry.kind}</span>',
        f"{cells.age(entry.at)} ago",
        duration(entry.at - lock.acquired_at),
        cells.note(lock),
        _token(lock),
    )


def _key(user: Lock | Waiter) -> object:
    return user.token if isinstance(user, Lock) else (user.agent, user.since)


def _token(lock: Lock) -> str:
    return f'<span class="dim token">#{lock.token}</span>'
