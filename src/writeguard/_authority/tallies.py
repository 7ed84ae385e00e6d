"""The indexes that only a live guard needs: leases by deadline, locks by key, and paths by agent."""

import math
import sys
from collections.abc import Iterable

from sortedcontainers import SortedList

from .._rules.claim import Claim, Owner
from .._values.errors import BadArgument, LimitExceeded
from .._values.text import excerpt, listing


class Tallies:
    """Derived from the locks alone, never the pins. A plain lock, with no lease, key or quota, isn't in here."""

    def __init__(self, paths_per_agent: int | None) -> None:
        self.paths_per_agent = paths_per_agent
        self.rebuild(())

    def rebuild(self, locks: Iterable[Claim]) -> None:
        self._leases: SortedList[tuple[float, int]] = SortedList()  # deadline and token
        self.next_deadline = math.inf
        self._by_key: dict[tuple[Owner, str], list[Claim]] = {}  # adoption can bring in a second
        self._paths_by_agent: dict[str, int] = {}
        for claim in locks:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        if claim.expires_at is not None:
            self._leases.add((claim.expires_at, claim.token))
            self.next_deadline = min(self.next_deadline, claim.expires_at)
        if claim.key is not None:
            self._by_key.setdefault((claim.owner, claim.key), []).append(claim)
        if self.paths_per_agent is not None:
            self._paths_by_agent[claim.agent] = self._paths_with(claim)

    def remove(self, claim: Claim) -> None:
        if claim.expires_at is not None:
            self._leases.remove((claim.expires_at, claim.token))
            self.next_deadline = self._leases[0][0] if self._leases else math.inf
        if claim.key is not None:
            sharing = self._by_key[claim.owner, claim.key]
            sharing.remove(claim)
            if not sharing:
                del self._by_key[claim.owner, claim.key]
        if self.paths_per_agent is not None and (left := self._paths_by_agent.pop(claim.agent) - claim.size):
            self._paths_by_agent[claim.agent] = left

    def check_quota(self, wanted: Claim) -> None:
        if self.paths_per_agent is not None and self._paths_with(wanted) > self.paths_per_agent:
            raise LimitExceeded("held_paths_per_agent", self.paths_per_agent)

    def _paths_with(self, claim: Claim) -> int:
        return self._paths_by_agent.get(claim.agent, 0) + claim.size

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
