"""An index from paths to the claims on them. It knows about overlap and owners, not about reading or writing."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from .._values.paths import covers, overlap, segments
from .claim import Claim, Owner

# One path of a claim.
Entry = tuple[str, Claim]


class _Node:
    __slots__ = ("children", "here", "owners")

    def __init__(self) -> None:
        # An entry with a subtree to itself stands in for that subtree, however deep its path goes.
        self.children: dict[str, _Node | Entry] = {}
        # The entries on exactly this path, by owner and token.
        self.here: dict[Owner, dict[int, Entry]] = {}
        # How many entries each owner has here or beneath. Only the root may have none.
        self.owners: dict[Owner, int] = {}


class PathTree(_Node):
    """The root node. `owners` is empty exactly when the tree is."""

    __slots__ = ()

    def add(self, path: str, claim: Claim) -> None:
        owner = claim.owner
        node: _Node = self
        depth = 0
        for segment in segments(path):
            owners = node.owners
            owners[owner] = owners[owner] + 1 if owner in owners else 1
            depth += 1  # noqa: SIM113 (enumerate is measurably slower here)
            child = node.children.get(segment)
            if child is None:
                node.children[segment] = (path, claim)
                return
            if isinstance(child, tuple):
                child = node.children[segment] = _node_around(child, depth)
            node = child
        node.owners[owner] = node.owners.get(owner, 0) + 1
        node.here.setdefault(owner, {})[claim.token] = (path, claim)

    def remove(self, path: str, claim: Claim) -> None:
        owner = claim.owner
        node: _Node = self
        parent: _Node | None = None
        name = ""
        # The last round, with no segment left, is for an entry on the node's own path.
        for segment in (*segments(path), None):
            owners = node.owners
            if owners[owner] > 1:
                owners[owner] -= 1
            else:
                del owners[owner]
                if not owners and parent is not None:
                    del parent.children[name]
                    return
            if segment is None:
                break
            child = node.children[segment]
            if isinstance(child, tuple):
                del node.children[segment]
                return
            parent, name, node = node, segment, child
        del node.here[owner][claim.token]
        if not node.here[owner]:
            del node.here[owner]

    def overlapping(self, path: str, but: Owner | None = None) -> Iterable[Entry]:
        """The entries above, on and beneath `path`, except those of one owner. Lazy where there may be many."""
        found: Iterable[Entry] = ()
        node: _Node = self
        for segment in segments(path):
            if node.here:
                found = chain(found, _entries_on(node, but))
            child = node.children.get(segment)
            if child is None:
                return found
            if isinstance(child, tuple):
                return chain(found, [child]) if child[1].owner != but and overlap(child[0], path) else found
            node = child
        return chain(found, _entries_from(node, but))

    def covering(self, path: str, owner: Owner) -> Iterator[Claim]:
        """The owner's claims on `path` or above it."""
        node: _Node = self
        for segment in (*segments(path), None):
            if owner in node.here:
                for _, claim in node.here[owner].values():
                    yield claim
            child = None if segment is None else node.children.get(segment)
            if child is None:
                return
            if isinstance(child, tuple):
                if child[1].owner == owner and covers(child[0], path):
                    yield child[1]
                return
            node = child

    def owners_overlapping(self, path: str) -> Iterator[Collection[Owner]]:
        """The owners of the entries that overlap `path`, in groups, without visiting the entries."""
        node: _Node = self
        for segment in segments(path):
            yield node.here
            child = node.children.get(segment)
            if child is None:
                return
            if isinstance(child, tuple):
                if overlap(child[0], path):
                    yield (child[1].owner,)
                return
            node = child
        yield node.owners


def _node_around(entry: Entry, depth: int) -> _Node:
    """A node for an entry that no longer has its subtree to itself."""
    path, claim = entry
    node = _Node()
    node.owners[claim.owner] = 1
    if rest := segments(path)[depth:]:
        node.children[rest[0]] = entry
    else:
        node.here[claim.owner] = {claim.token: entry}
    return node


def _entries_on(node: _Node, but: Owner | None) -> Iterator[Entry]:
    for owner, entries in node.here.items():
        if owner != but:
            yield from entries.values()


def _entries_from(top: _Node, but: Owner | None) -> Iterator[Entry]:
    # A stack, since a path may be deep and the caller's own stack nearly full.
    unvisited: list[Iterator[_Node | Entry]] = [iter([top])]
    while unvisited:
        for child in unvisited[-1]:
            if isinstance(child, tuple):
                if child[1].owner != but:
                    yield child
            elif len(child.owners) > 1 or but not in child.owners:
                yield from _entries_on(child, but)
                unvisited.append(iter(child.children.values()))
                break
        else:
            unvisited.pop()
