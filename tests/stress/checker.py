"""An independent judge for the stress programs. It sees only events, snapshots and who is inside a block."""

import json
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ..support import naive


def as_item(seen: Any) -> naive.Item:
    """Turn a lock, a pin or a waiter into what the tests' one oracle of the conflict rule takes.

    The oracle also wants the owners of the blocks around it. Those make no difference here, since the stress programs
    nest a block only in another of its owner's, or of a name that takes no plain lock.
    """
    kind, token = "hold" if seen.scoped else "lock", getattr(seen, "token", 0)
    return naive.Item(owner(seen), (*seen.paths,), (*seen.reads,), kind=kind, token=token, within=(*seen.within,))


def owner(item: Any) -> tuple[str, int | None]:
    return item.agent, item.connection


def is_inside(item: Any, block: Any) -> bool:
    return block.token in item.within


def may_share(first: Any, second: Any) -> bool:
    return naive.may_share(as_item(first), as_item(second))


def clash(first: Any, second: Any) -> bool:
    return first is not second and bool(naive.clashes(as_item(first), as_item(second)))


class Checker:
    def __init__(self) -> None:
        self.faults: list[str] = []
        self.locks: dict[int, Any] = {}
        self.seq = 0
        self._inside: list[Any] = []
        self._mutex = threading.Lock()

    def require(self, condition: object, fault: str, *facts: object) -> None:
        if not condition:
            self.faults.append(f"{fault}: {facts}")

    def hear(self, event: Any) -> None:
        self.require(event.seq == self.seq + 1, "a gap in the events", self.seq, event)
        self.seq = event.seq
        known = self.locks.pop(event.lock.token, None)
        self.require((known is None) == (event.kind == "granted"), "an impossible event", event)
        if event.kind == "granted":
            self.require(not any(clash(event.lock, x) for x in self.locks.values()), "two holders", event)
        if event.kind in ("granted", "updated"):
            self.locks[event.lock.token] = event.lock

    def audit(self, snapshot: Any) -> None:
        holders = snapshot.locks + snapshot.pins
        self.require(not any(clash(a, b) for a in holders for b in holders), "two holders", snapshot)
        for place, waiter in enumerate(snapshot.waiters):
            # It leaves out the waiters that an owner's own waits lead to, so it errs on the side of a reason to wait.
            passed = [lock for lock in holders if is_inside(waiter, lock) or may_share(lock, waiter)]
            reasons = [lock for lock in holders if clash(waiter, lock)]
            for earlier in snapshot.waiters[:place]:
                if owner(earlier) != owner(waiter) and any(clash(earlier, item) for item in passed):
                    passed.append(earlier)
                elif clash(earlier, waiter):
                    reasons.append(earlier)
            self.require(reasons, "a stranded waiter", waiter, snapshot)

    @contextmanager
    def inside(self, lock: Any) -> Iterator[None]:
        with self._mutex:
            self.require(not any(clash(lock, other) for other in self._inside), "two writers inside", lock)
            self._inside.append(lock)
        try:
            yield
        finally:
            with self._mutex:
                self._inside.remove(lock)


def check_journal(lines: Iterable[str], *, allow_losses: bool) -> tuple[Counter[str], list[str]]:
    """Some counts, and the faults, in a journal that several processes have appended to.

    A worker writes `in` after it has entered a block, `out` before it leaves, and `held` once the guard has confirmed
    that the block was held to its end. `killed` comes before the signal. Each `in` is also a write to a store that
    refuses a token below one that it has seen for that path. With `allow_losses`, a block that isn't confirmed may
    have been taken from a process that was frozen or cut off. Otherwise no block may overlap or be refused.
    """
    inside: dict[int, Any] = {}
    newest: dict[str, int] = {}  # by path, the store's fencing token
    killed, confirmed, faults, counts = set(), set(), [], Counter[str]()
    suspects: list[tuple[int, str]] = []  # the older block's token, and the fault if that block was held
    for line in lines:
        kind, pid, *facts = json.loads(line)
        if kind == "killed":
            killed.add(pid)
            inside = {token: block for token, block in inside.items() if block.pid != pid}
        elif kind == "fault":
            faults.append(facts[0])
        elif kind == "held":
            confirmed.add(facts[0])
        elif kind == "out" and pid not in killed:
            del inside[facts[0]]
        elif kind == "in" and pid not in killed:
            token, agent, connection, paths, reads, within = facts
            places = {"paths": paths, "reads": reads, "scoped": True, "within": within}
            block = SimpleNamespace(pid=pid, token=token, agent=agent, connection=connection, **places)
            for other_token, other in inside.items():
                if clash(block, other):
                    suspects.append((min(token, other_token), f"two writers inside: {block}, {other}"))
            if any(token < newest.get(path, 0) for path in paths):
                suspects.append((token, f"the store refused a stale token: {block}"))
            else:
                newest |= dict.fromkeys(paths, token)
            inside[token] = block
            counts["blocks entered"] += 1
    for token, fault in suspects:
        if allow_losses and token not in confirmed:
            counts["overlaps and refused writes of blocks that were lost"] += 1
        else:
            faults.append(fault)
    return counts, faults
