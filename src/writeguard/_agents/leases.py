"""An agent's locks on a project, as the commands, the hook and the MCP server take and end them.

Each path gets a lock of its own, so that it can be renewed or released without the others.
"""

import math
import os
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from .. import Denied, FilePaths, HistoryEntry, Lock, LockLost, WriteGuard
from .._git import has_other_work_trees, work_trees
from .._internal import denial_of, is_wholly_within
from .._values.arguments import MAX_PATHS, places
from .._values.file_paths import LiteralName
from .._values.paths import lies_within
from .._values.snapshot import Filter
from .._values.styles import Places
from .._values.text import duration, is_child
from .owners import own_names
from .sessions import digest, sessions

CALL_NOTE = "a tool call is writing it"  # The note of each lock that `hook --for` takes begins with this.
# A waiter also checks this often, in seconds, since no event tells of an agent's death or of a lease that is due.
_CHECK_EVERY = 0.5
_TIME_TO_SPLIT = 60.0  # The lock that holds all the paths until each has its own lasts at least this many seconds.


class Unlocked(NamedTuple):
    released: list[Lock]
    remaining: list[Lock]  # These locks of the agent still cover one of the paths.


class Leases:
    """The locks that an agent takes in one way, which `origin` names.

    It never renews or replaces the agent's others.
    """

    def __init__(self, guard: WriteGuard, style: FilePaths, agent: str, origin: str = "shell") -> None:
        self._guard = guard
        self._style = style
        self._agent = agent
        self._key_prefix = f"{origin} "

    def taken(self) -> list[Lock]:
        return [lock for lock in self._all() if (lock.key or "").startswith(self._key_prefix)]

    def lock(
        self,
        paths: Sequence[LiteralName],
        reads: Sequence[LiteralName],
        ttl: float | None,
        note: str | None,
        wait: float = 0,
        is_ttl_explicit: bool = False,
    ) -> list[Lock]:
        """Lock all of the paths, or raise `LockConflict` and lock none. One that the agent has already is renewed.

        Without a `ttl`, the locks last as long as this process. A lease is never shortened, and a `ttl` that is only a
        default never replaces a longer one.
        """
        guard, agent = self._guard, self._agent
        wanted = {places(self._style, (name,)): name for name in paths}
        written = {place.paths for place in wanted}
        wanted |= {place: name for name in reads if (place := places(self._style, (), name)).reads not in written}
        with ExitStack() as stack:
            self._take_over_from_calls(paths, reads)
            if len(wanted) > 1 or wait:
                lease = max(ttl or 0, _TIME_TO_SPLIT)
                whole = guard.acquire(agent, *paths, read=reads, ttl=lease, note=note or "", timeout=wait)
                stack.callback(guard.release, agent, whole)
            had = {Places(lock.paths, lock.reads, lock.links, lock.leads_to): lock for lock in self.taken()}
            return self._lock_each(wanted, had, ttl, is_ttl_explicit, note)

    def lock_what_is_not_held_by(
        self, own: set[str], names: Sequence[LiteralName], ttl: float, note: str | None, undo: ExitStack
    ) -> list[Lock]:
        """Lock the files that the `own` owners don't hold already. Closing `undo` ends the locks that are new."""
        wanted = not_held_by(self._guard, self._agent, own, names)
        had = {lock.token for lock in self.taken()}
        locks = self.lock(wanted, (), ttl, note) if wanted else []
        for lock in locks:
            if lock.token not in had:
                undo.callback(self._guard.release, self._agent, lock)
        return locks

    def unlock(self, names: Sequence[LiteralName]) -> Unlocked:
        """Release the agent's locks at or under these names, or without names, all of them."""
        asked = places(self._style, tuple(names))
        uppers = {*asked.paths, *asked.links}

        def is_meant(lock: Lock) -> bool:
            # Naming a folder names the links in it too.
            links = (link for link in lock.links if lies_within(link, uppers))
            return not names or is_wholly_within(lock, uppers.union(links))

        released = [lock for lock in self._all() if is_meant(lock) and self._guard.release(self._agent, lock)]
        still_there = Filter(uppers).picks
        return Unlocked(released, list(filter(still_there, self._all())) if names else [])

    def release_taken(self) -> None:
        for lock in self.taken():
            self._guard.release(self._agent, lock)

    def _take_over_from_calls(self, paths: Sequence[LiteralName], reads: Sequence[LiteralName]) -> None:
        """End the locks of the agent's own tool calls, if only those are in the way.

        One of those calls may be running this command. Its subagents' calls count too, since their commands look like
        their parent's.
        """
        locks = without_the_dead(self._guard, (c.lock for c in self._guard.conflicts(self._agent, *paths, read=reads)))
        if all(is_of_a_call_of(self._agent, lock) for lock in locks):
            for lock in locks:
                self._guard.release(lock.agent, lock)

    def _all(self) -> list[Lock]:
        locks = self._guard.snapshot(agent=self._agent).locks
        return [lock for lock in locks if lock.connection is None and not lock.scoped]

    def _lock_each(
        self,
        wanted: dict[Places, LiteralName],
        had: dict[Places, Lock],
        ttl: float | None,
        is_explicit: bool,
        note: str | None,
    ) -> list[Lock]:
        locks: dict[Places, Lock] = {}
        try:
            for place, name in wanted.items():
                old = had.get(place)
                locks[place] = self._lock_one(place, name, old, self._lease(old, ttl, is_explicit), note)
        except BaseException:
            for place in locks.keys() - had.keys():
                self._guard.release(self._agent, locks[place])
            raise
        return list(locks.values())

    def _lease(self, old: Lock | None, ttl: float | None, is_explicit: bool) -> float | None:
        """Return the length of the lease from now on, which later renewals will use too."""
        if old is None or ttl is None:
            return ttl
        if old.ttl is None or old.expires_at is None:
            return math.inf
        return ttl if is_explicit and ttl >= old.expires_at - self._guard.now() else max(ttl, old.ttl)

    def _lock_one(
        self, place: Places, name: LiteralName, old: Lock | None, ttl: float | None, note: str | None
    ) -> Lock:
        guard, agent = self._guard, self._agent
        if old is not None and note in (None, old.note):
            with suppress(LockLost):
                return guard.renew(agent, old, ttl)
        # A lock's note can't be changed, so a new note takes a new lock. The key makes two commands at once share one.
        key = self._key_prefix + digest((place, note or "")) + mark_of(self._style._root)
        paths, reads = ((name,), ()) if place.paths else ((), (name,))
        lock = guard.acquire(agent, *paths, read=reads, ttl=ttl, note=note or "", key=key, timeout=0)
        if old is not None:
            guard.release(agent, old)
        return lock if ttl is None or (lock.ttl or ttl) >= ttl else guard.renew(agent, lock, ttl)


def not_held_by(guard: WriteGuard, agent: str, own: set[str], names: Sequence[LiteralName]) -> Sequence[LiteralName]:
    """Return the files that the `own` owners don't hold on purpose.

    A file that they do hold can't be locked again, and needn't be.
    """

    def is_held(name: LiteralName) -> bool:
        holders = [conflict.lock for conflict in guard.conflicts(agent, name)]
        return bool(holders) and all(x.agent in own and x.connection is None and not is_of_a_call(x) for x in holders)

    return names if own == {agent} or not guard.conflicts(agent, *names) else [n for n in names if not is_held(n)]


def is_of_a_call(lock: Lock) -> bool:
    return lock.note.startswith(CALL_NOTE) and not lock.scoped


def is_of_a_call_of(agent: str, lock: Lock) -> bool:
    """Return whether a tool call of this agent, or of one of its subagents, has the lock."""
    is_theirs = lock.agent == agent or (is_child(lock.agent, agent) and "/" not in lock.agent[len(agent) + 1 :])
    return is_theirs and is_of_a_call(lock)


def without_the_dead(guard: WriteGuard, locks: Iterable[Lock]) -> list[Lock]:
    """End the locks of calls whose agents have been killed, and return the others."""
    distinct = {lock.token: lock for lock in locks}.values()
    known = sessions() if any(map(is_of_a_call, distinct)) else []

    def is_dead(lock: Lock) -> bool:
        processes = [session.process for session in known if is_of_a_call_of(session.name, lock)]
        return bool(processes) and all(process is not None and process.has_ended() for process in processes)

    for lock in (dead := list(filter(is_dead, distinct))):
        guard.revoke(lock)
    return [lock for lock in distinct if lock not in dead]


def in_the_way(
    guard: WriteGuard, agent: str | None, names: Sequence[LiteralName], own: set[str] | None = None
) -> Denied | None:
    """Return who holds or pins something in the way of writing these files. Without an agent, every lock counts.

    A hook passes `own`, the owners whose purposeful locks let its call in. A command can't tell whether an agent or a
    subagent has started it, so it is let in by the tool calls of both.
    """
    asker, passed = agent or f"whoever asks {os.urandom(8).hex()}", own_names(agent) if own is None else own

    def is_passed(lock: Lock) -> bool:
        if is_of_a_call(lock):
            return own is None and any(is_of_a_call_of(name, lock) for name in passed)
        return lock.connection is None and lock.agent in passed

    batches = (names[start : start + MAX_PATHS] for start in range(0, len(names), MAX_PATHS))
    found = [conflict for batch in batches for conflict in guard.conflicts(asker, *batch)]
    living = {lock.token for lock in without_the_dead(guard, (c.lock for c in found if not is_passed(c.lock)))}
    denied = denial_of((conflict for conflict in found if conflict.lock.token in living), agent, guard.now())
    return denied if denied.conflicts else None


def is_soon_over(guard: WriteGuard, denied: Denied) -> bool:
    """Return whether only tool calls and pins are in the way. A tool call ends with a pin, which records its write."""
    locks = [conflict.lock for conflict in denied.conflicts]
    # Of the blocks, `get` finds only the holds.
    return bool(locks) and all(is_of_a_call(lock) or (lock.scoped and guard.get(lock.token) is None) for lock in locks)


def wait_until_free(
    guard: WriteGuard,
    agent: str | None,
    names: Sequence[LiteralName],
    deadline: float,
    own: set[str] | None = None,
    only_if_brief: bool = False,
) -> Denied | None:
    """Wait until nobody is in the way, and take no lock. At the monotonic `deadline`, return who still is."""
    changed = threading.Event()
    with ExitStack() as stack:
        is_listening = False
        while (denied := in_the_way(guard, agent, names, own)) is not None:
            is_hopeless = only_if_brief and not is_soon_over(guard, denied)
            if is_hopeless or (left := deadline - time.monotonic()) <= 0:
                return denied
            if is_listening:
                changed.wait(min(left, _CHECK_EVERY))
                changed.clear()
            else:
                stack.callback(guard.subscribe(lambda _: changed.set()))
                is_listening = True
    return None


# Messages


def held(lock: Lock, now: float) -> str:
    lease = "until it is released" if lock.expires_at is None else f"for {duration(lock.expires_at - now)}"
    return f"{lock.agent} holds {places_of([lock])} {lease} (#{lock.token})."


def unlocked(agent: str, outcome: Unlocked, asked: Sequence[str]) -> list[str]:
    lines = [f"{agent} released {places_of(outcome.released)}."] if outcome.released else []
    for lock in outcome.remaining:
        lines.append(f"{agent} still holds {places_of([lock])} (#{lock.token}), which is wider. Unlock all of that.")
    return lines or [f"{agent} holds nothing at or under {', '.join(asked)}." if asked else f"{agent} holds nothing."]


def free(paths: Sequence[str], agent: str | None) -> str:
    return f"{', '.join(paths)} {'is' if len(paths) == 1 else 'are'} free{f' for {agent}' if agent else ''}"


def places_of(locks: Iterable[Lock]) -> str:
    names: list[str] = []
    for lock in locks:
        names += (*lock.paths, *(f"the link {link}" for link in lock.links), *(f"{p} as a reader" for p in lock.reads))
    return ", ".join(dict.fromkeys(names))


# A lock's key, or a run's name, ends in a mark of its work tree, so that a refusal can say where it comes from.


def mark_of(root: Path | str) -> str:
    return f"@{digest(str(root))[:8]}"


def explained(denied: Denied, root: Path) -> str:
    marks = [re.search(r"@[0-9a-f]{8}$", conflict.lock.key or conflict.lock.agent) for conflict in denied.conflicts]
    others = {mark[0] for mark in marks if mark} - {mark_of(root)}
    trees = work_trees(str(root)) if others and has_other_work_trees(str(root)) else []
    if named := [tree for tree in trees if mark_of(os.path.realpath(tree)) in others]:
        return f"{denied} That is in another work tree, {' and '.join(named)}, which shares its locks with this one."
    return str(denied)


# Which entries of a table's history tell a person something


def worth_listing(entries: Sequence[HistoryEntry], live: Iterable[Lock], only: Filter) -> list[HistoryEntry]:
    """Leave out the releases that would mislead. The entries are oldest first, and they and `live` are filtered.

    A tool call's lock says nothing, since a call that has written has an entry of its own for that. And a lock wasn't
    given up if its owner had taken its paths again by then, as `lock a b` does, or `lock` with another note.
    """
    released = {path for entry in entries if _is_a_plain_release(entry) for path in entry.lock.paths}
    successors: dict[tuple[str, int | None, str], Lock] = {}  # These outlasted the entry that is being judged.

    def add(lock: Lock) -> None:
        if not (lock.scoped or is_of_a_call(lock)):
            successors.update(((lock.agent, lock.connection, path), lock) for path in lock.paths)

    def is_handed_on(entry: HistoryEntry) -> bool:
        lock = entry.lock
        later = [successors.get((lock.agent, lock.connection, path)) for path in filter(only.is_near, lock.paths)]
        return all(other is not None and other.token > lock.token and other.acquired_at < entry.at for other in later)

    for lock in live:
        if not released.isdisjoint(lock.paths):
            add(lock)
    listed = []
    for entry in reversed(entries):
        if not (_is_a_plain_release(entry) and (is_of_a_call(entry.lock) or is_handed_on(entry))):
            listed.append(entry)
        add(entry.lock)
    return listed[::-1]


def _is_a_plain_release(entry: HistoryEntry) -> bool:
    return entry.kind == "released" and not entry.lock.scoped
