"""An independent judge for the stress program. It sees only events, snapshots and who is inside a block."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def owner(item: Any) -> tuple[str, int | None]:
    return item.agent, item.connection


def clash(first: Any, second: Any) -> bool:
    pairs = [(a, b) for a in first.paths for b in second.paths + second.reads]
    pairs += [(a, b) for a in first.reads for b in second.paths]
    folders = ((a.rstrip("/") + "/", b.rstrip("/") + "/") for a, b in pairs)
    return owner(first) != owner(second) and any(a.startswith(b) or b.startswith(a) for a, b in folders)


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
            passed = [lock for lock in holders if owner(lock) == owner(waiter)]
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
