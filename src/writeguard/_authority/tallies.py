"""The indexes that only a live guard needs: leases by deadline, locks by key, and paths against the limits."""

import math
import sys
from collections.abc import Iterable

from sortedcontainers import SortedList

from .._rules.claim import Claim, Owner
from .._values.errors import BadArgument, LimitExceeded
from .._values.structs import Limits
from .._values.text import excerpt, listing


class Tallies:
    """Derived from the locks alone (never the pins), so it is mended by making a new one."""

    def __init__(self, limits: Limits, claims: Iterable[Claim]) -> None:
        self._limits = limits
        self._leases: SortedList[tuple[float, int]] = SortedList()  # deadline and token
        self.next_deadline = math.inf
        self._by_key: dict[tuple[Owner, str], list[Claim]] = {}  # adoption can bring in a second
        self.locks = 0
        self.paths = 0
        self._paths_by_agent: dict[str, int] | None = None if limits.held_paths_per_agent is None else {}
        for claim in claims:
            if not claim.pinned:
                self.add(claim)
        self.most_paths = self.paths

    def add(self, claim: Claim) -> None:
        self.locks += 1
        self.paths += len(claim.paths) + len(claim.reads)
        if claim.expires_at is not None:
            self._leases.add((claim.expires_at, claim.token))
            self.next_deadline = min(self.next_deadline, claim.expires_at)
        if claim.key is not None:
            self._by_key.setdefault((claim.owner, claim.key), []).append(claim)
        if self._paths_by_agent is not None:
            _count(self._paths_by_agent, claim, 1)

    def remove(self, claim: Claim) -> None:
        self.locks -= 1
        self.paths -= len(claim.paths) + len(claim.reads)
        if claim.expires_at is not None:
            self._leases.remove((claim.expires_at, claim.token))
            self.next_deadline = self._leases[0][0] if self._leases else math.inf
        if claim.key is not None:
            sharing = self._by_key[claim.owner, claim.key]
            sharing.remove(claim)
            if not sharing:
                del self._by_key[claim.owner, claim.key]
        if self._paths_by_agent is not None:
            _count(self._paths_by_agent, claim, -1)

    def admit(self, wanted: Claim) -> None:
        """Raise `LimitExceeded` unless there is room for this lock."""
        size = len(wanted.paths) + len(wanted.reads)
        if self.paths + size > self.most_paths:
            most = self._limits.held_paths
            if most is not None and self.paths + size > most:
                raise LimitExceeded("held_paths", most)
            self.most_paths = self.paths + size
        most = self._limits.held_paths_per_agent
        if most is not None and (self._paths_by_agent or {}).get(wanted.agent, 0) + size > most:
            raise LimitExceeded("held_paths_per_agent", most)

    def due(self, now: float) -> list[int]:
        """The tokens of the leases that have ended, earliest first."""
        return [token for _, token in self._leases.irange(maximum=(now, sys.maxsize))]

    def knows_key(self, wanted: Claim) -> bool:
        return (wanted.owner, wanted.key) in self._by_key

    def with_key_of(self, wanted: Claim) -> Claim:
        """The live lock that this request repeats."""
        assert wanted.key is not None
        sharing = self._by_key[wanted.owner, wanted.key]
        for claim in sharing:
            if {*claim.paths} == {*wanted.paths} and {*claim.reads} == {*wanted.reads}:
                return claim
        held = listing(sharing[0].paths + sharing[0].reads)
        raise BadArgument(f"key {excerpt(wanted.key)} already names a lock on {held}. Use a new key.")


def _count(paths_by_agent: dict[str, int], claim: Claim, sign: int) -> None:
    total = paths_by_agent.pop(claim.agent, 0) + sign * (len(claim.paths) + len(claim.reads))
    if total:
        paths_by_agent[claim.agent] = total
