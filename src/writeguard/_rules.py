"""The names by which old pickles of a `LockTable` know its index. These stand-ins only hand over its locks."""

import sys
from collections.abc import Iterator
from typing import Any

from ._engine import claim
from ._values.structs import Lock


class ClaimTable:
    by_token: dict[int, Lock]

    def __iter__(self) -> Iterator[Lock]:
        return iter(self.by_token.values())


class PathTree:
    pass


class _Node:
    pass


def Claim(*fields: Any) -> Lock:
    owner, paths, reads, note, ttl, key, scoped, _, token, acquired_at, expires_at, *_ = fields
    agent, connection = claim.split_owner(owner)
    return Lock(token, agent, paths, reads, connection, note, acquired_at, ttl, expires_at, key, scoped)


for _module in ("claim", "claim_table", "tree"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
