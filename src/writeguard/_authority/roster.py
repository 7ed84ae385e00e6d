"""Which connections are open."""

from .._rules.claim import Owner, split_owner
from .._values.errors import Disconnected
from .memory import is_oversized


class Roster:
    def __init__(self) -> None:
        self._by_agent: dict[str, set[Owner]] = {}

    def add(self, owner: tuple[str, int]) -> None:
        self._by_agent.setdefault(owner[0], set()).add(owner)

    def discard(self, agent: str, owners: list[Owner]) -> None:
        if agent in self._by_agent:
            self._by_agent[agent].difference_update(owners)
            if not self._by_agent[agent]:
                del self._by_agent[agent]
            if is_oversized(self._by_agent):
                self._by_agent = dict(self._by_agent)

    def of(self, agent: str) -> list[Owner]:
        return list(self._by_agent.get(agent, ()))

    def is_closed(self, owner: Owner) -> bool:
        """A plain name never is."""
        return not isinstance(owner, str) and owner not in self._by_agent.get(owner[0], ())

    def require_open(self, owner: Owner) -> None:
        if self.is_closed(owner):
            raise Disconnected(*split_owner(owner))
