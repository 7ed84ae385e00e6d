"""A snapshot of a guard, and its two texts: JSON for programs, and a tree of places for people."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .errors import StateError
from .paths import ancestors, covers, lies_within, segments
from .structs import Lock, Member, Waiter
from .text import counted, duration, in_ascii, is_child, listing, owner_name, printable, quoted

VERSION = 1

T = TypeVar("T")


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """Who held and wanted what just after event `seq`. `str()` prints it as a tree."""

    version: int
    now: float
    seq: int
    style: str
    locks: tuple[Lock, ...]
    pins: tuple[Lock, ...]
    waiters: tuple[Waiter, ...]
    members: tuple[Member, ...] = ()  # Only a shared table has members.

    def __str__(self) -> str:
        return _tree_text(self)

    def to_json(self) -> str:
        """Return it in format version 1, as printable ASCII. `writeguard show` reads that.

        Example:
            text = guard.snapshot().to_json()
        """
        return in_ascii(msgspec.json.encode(self))

    @classmethod
    def from_json(cls, data: str | bytes) -> "Snapshot":
        """Read a snapshot back.

        Args:
            data: What `to_json` wrote, in any Unicode encoding and layout.

        Raises:
            StateError: It is anything else.

        Example:
            snapshot = Snapshot.from_json(guard.snapshot().to_json())
        """
        return _decode(data, cls)


class _Header(Struct):
    version: int


def _decode(data: str | bytes, into: type[T]) -> T:
    if not isinstance(data, str | bytes | bytearray):
        raise TypeError(f"data must be str or bytes, not {type(data).__name__}.")
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        text = text.lstrip("\ufeff")
        if not text.strip():
            raise _unreadable("it is empty")
        # The version comes first, since a newer format may not fit this one's fields.
        version = msgspec.json.decode(text, type=_Header).version
        if version != VERSION:
            raise StateError(
                f"The snapshot has format version {version}, and this release reads version {VERSION}."
                + (" Upgrade writeguard." if version > VERSION else "")
            )
        return msgspec.json.decode(text, type=into)
    except UnicodeError as error:
        raise _unreadable(f"it isn't UTF-8, UTF-16 or UTF-32 text ({error})") from error
    except RecursionError:
        raise _unreadable("its JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise _unreadable(str(error)) from error


def _unreadable(cause: str) -> StateError:
    return StateError(f"Can't read the snapshot: {printable(cause)}. Save one with snapshot.to_json().")


class _Item(Protocol):
    @property
    def agent(self) -> str: ...
    @property
    def paths(self) -> tuple[str, ...]: ...
    @property
    def reads(self) -> tuple[str, ...]: ...
    @property
    def links(self) -> tuple[str, ...]: ...


class Filter:
    """Selects the locks and waiters that overlap one of some canonical paths, and that belong to an agent.

    An empty filter selects everything.
    """

    def __init__(self, paths: Collection[str] = (), agent: str | None = None, children: bool = False) -> None:
        self.paths, self.agent, self.children = tuple(paths), agent, children
        self._uppers = set(paths)
        self._above = {upper for path in paths for upper in ancestors(path)}

    def __bool__(self) -> bool:
        return bool(self.paths) or self.agent is not None

    def is_near(self, path: str) -> bool:
        return not self.paths or path in self._above or lies_within(path, self._uppers)

    def names(self, agent: str) -> bool:
        return self.agent is None or agent == self.agent or (self.children and is_child(agent, self.agent))

    def picks(self, item: _Item) -> bool:
        # A history may have 100,000 entries, and one comparison rules most of them out.
        if self.agent is not None and not (item.agent.startswith(self.agent) and self.names(item.agent)):
            return False
        return not self.paths or any(map(self.is_near, item.paths + item.reads + item.links))

    def narrow(self, snapshot: Snapshot) -> Snapshot:
        return narrowed(snapshot, self.picks) if self else snapshot


def narrowed(snapshot: Snapshot, picks: Callable[[Lock | Waiter], bool]) -> Snapshot:
    locks, pins = tuple(filter(picks, snapshot.locks)), tuple(filter(picks, snapshot.pins))
    kept = {lock.token for lock in locks + pins}
    members = tuple(
        replace(member, tokens=(*filter(kept.__contains__, member.tokens),), waiters=(*filter(picks, member.waiters),))
        for member in snapshot.members
    )
    return replace(snapshot, locks=locks, pins=pins, waiters=tuple(filter(picks, snapshot.waiters)), members=members)


def without_idle_members(snapshot: Snapshot) -> Snapshot:
    """Drop the members that have nothing in a filtered snapshot, since they would seem to hold nothing at all."""
    return replace(snapshot, members=tuple(member for member in snapshot.members if member.tokens or member.waiters))


class UsedPath(NamedTuple):
    """A path that someone holds or wants. Each holder and waiter comes with a verb for what it does there."""

    path: str
    depth: int  # This many other paths of the snapshot lie above it.
    holders: list[tuple[str, Lock]]
    waiters: list[tuple[str, Waiter]]


def places(snapshot: Snapshot) -> list[UsedPath]:
    """Return every path in the snapshot, each directly before those beneath it."""
    holders: defaultdict[str, list[tuple[str, Lock]]] = defaultdict(list)
    waiters: defaultdict[str, list[tuple[str, Waiter]]] = defaultdict(list)
    for lock in snapshot.locks:
        for verb, path in _uses(lock, "writes", "reads"):
            holders[path].append((verb, lock))
    for pin in snapshot.pins:
        for verb, path in _uses(pin, "pins to write", "pins to read"):
            holders[path].append((verb, pin))
    for waiter in snapshot.waiters:
        waits = "waits in the background" if waiter.background else "waits"
        for verb, path in _uses(waiter, f"{waits} to write", f"{waits} to read"):
            waiters[path].append((verb, waiter))

    found = []
    above: list[str] = []
    for path in sorted({*holders, *waiters}, key=segments):
        while above and not covers(above[-1], path):
            above.pop()
        found.append(UsedPath(path, len(above), holders[path], waiters[path]))
        above.append(path)
    return found


class Doings(NamedTuple):
    member: Member
    agents: list[str]
    holds: list[str]
    wants: list[str]


def doings(snapshot: Snapshot) -> Iterator[Doings]:
    def paths(users: Iterable[Lock | Waiter]) -> list[str]:
        return [*{path: None for user in users for path in user.paths + user.reads}]

    locks = {lock.token: lock for lock in snapshot.locks + snapshot.pins} if snapshot.members else {}
    for member in snapshot.members:
        own = [locks[token] for token in member.tokens if token in locks]
        agents = dict.fromkeys([lock.agent for lock in own] + [waiter.agent for waiter in member.waiters])
        yield Doings(member, [*agents], paths(own), paths(member.waiters))


def _blockers(waiter: Waiter, locks: dict[int, Lock]) -> str:
    """Say whom a waiter waits for. A filtered snapshot may lack their locks, which leaves the tokens."""

    def name(token: int) -> str:
        if token not in locks:
            return f"lock #{token}"
        if waits_for_itself(waiter, locks[token]):
            return f"its own block #{token}, which it hasn't named with within="
        return locks[token].agent

    names = dict.fromkeys(map(name, waiter.blocked_by))
    return printable(", ".join(names)) or f"{'other' if waiter.background else 'earlier'} waiters"


def waits_for_itself(waiter: Waiter, lock: Lock) -> bool:
    """Return whether this lock, which is in the waiter's way, is another block of the waiter's own owner."""
    return (lock.agent, lock.connection) == (waiter.agent, waiter.connection)


def totals(snapshot: Snapshot) -> str:
    parts = (("lock", snapshot.locks), ("pin", snapshot.pins), ("waiter", snapshot.waiters))
    return ", ".join(counted(len(items), noun) for noun, items in parts)


def _tree_text(snapshot: Snapshot) -> str:
    locks = {lock.token: lock for lock in snapshot.locks + snapshot.pins}
    lines = [totals(snapshot)]
    for place in places(snapshot):
        indent = "  " * place.depth
        # A file may be called "- mallory writes". In quotes, it can't be mistaken for a holder.
        lines.append(indent + (quoted if place.path.startswith(("-", " ", '"')) else printable)(place.path))
        for verb, lock in place.holders:
            facts = f"#{lock.token}, for {duration(snapshot.now - lock.acquired_at)}, {_end(lock, snapshot)}"
            lines.append(_line(indent, lock, verb, facts))
        for verb, waiter in place.waiters:
            facts = f"for {duration(snapshot.now - waiter.since)}, behind {_blockers(waiter, locks)}"
            lines.append(_line(indent, waiter, verb, facts))
    lines += [counted(len(snapshot.members), "member")] if snapshot.members else []
    for member, _, holds, wants in doings(snapshot):
        doing = f"holds {listing(holds) or 'nothing'}" + (f", and waits for {listing(wants)}" if wants else "")
        lines.append(f"  - process {member.pid} on {printable(member.host)} {doing}")
    return "\n".join(lines)


def _uses(user: Lock | Waiter, writing: str, reading: str) -> list[tuple[str, str]]:
    return [(writing, path) for path in user.paths + user.links] + [(reading, path) for path in user.reads]


def _end(lock: Lock, snapshot: Snapshot) -> str:
    if lock.expires_at is not None:
        return f"lease ends in {duration(lock.expires_at - snapshot.now)}"
    if lock.within:
        return f"inside #{lock.within[-1]}, until its block ends"
    return "until its block ends" if lock.scoped else "no lease"


def _line(indent: str, user: Lock | Waiter, verb: str, facts: str) -> str:
    note = f" {quoted(user.note)}" if user.note else ""
    return f"{indent}  - {owner_name(user.agent, user.connection)} {verb} ({facts}){note}"
