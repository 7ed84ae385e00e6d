"""An index from paths to the claims on them. It knows about overlap and owners, not about reading or writing."""

from collections.abc import Iterable, Iterator
from itertools import chain

from .._values.paths import ROOTS, covers, overlap
from .claim import Claim, Owner

# One path of a claim.
Entry = tuple[str, Claim]


# Whose entries a part of the tree has: one owner's, several owners' (no agent's name is empty), or none.
_MIXED = ""
_Label = Owner | None


class _Node:
    __slots__ = ("children", "here", "label", "labels", "parent", "path")

    def __init__(self, path: str, parent: "_Node | None") -> None:
        self.path = path
        self.parent = parent
        # By the child's path. An entry with a child's subtree to itself stands in for it, however deep it goes.
        # A child that is a node is `None` here: with no reference downwards, a dropped tree is freed at once.
        self.children: dict[str, Entry | None] = {}
        # The entries on exactly this path, by owner and token.
        self.here: dict[Owner, dict[int, Entry]] | None = None
        # How many of those children and entries have each label, and the label that this gives the node.
        # It answers "is anyone else beneath?" at once, and a change seldom reaches the parent's.
        self.labels: dict[Owner, int] = {}
        self.label: _Label = None

    def put_here(self, entry: Entry) -> None:
        self.here = self.here or {}
        self.here.setdefault(entry[1].owner, {})[entry[1].token] = entry

    def take_here(self, claim: Claim) -> None:
        assert self.here is not None
        del self.here[claim.owner][claim.token]
        if not self.here[claim.owner]:
            del self.here[claim.owner]
        self.here = self.here or None

    def entries_here(self, but: Owner | None) -> Iterator[Entry]:
        for owner, entries in (self.here or {}).items():
            if owner != but:
                yield from entries.values()


# A path, the deepest node at or above it, and that node's child that leads there: "" if the node is the path.
_Spot = tuple[str, _Node, str]


class PathTree:
    """Nodes are looked up by their whole path and link upwards, so a path is never split into segments."""

    def __init__(self) -> None:
        self.root = _Node("", None)
        self._nodes = dict.fromkeys(("", *ROOTS), self.root)
        # The last search, good until a node comes or goes. Every grant asks about its path and then adds it.
        self._last: _Spot = "", self.root, ""

    def _locate(self, path: str) -> _Spot:
        nodes, child, upper = self._nodes, "", path
        while upper not in nodes:
            child = upper
            upper = upper.rpartition("/")[0]
        spot = self._last = path, nodes[upper], child
        return spot

    def add(self, path: str, claim: Claim) -> None:
        _, node, child = self._last if self._last[0] is path else self._locate(path)
        while child in node.children:
            self._make_room(node, child)
            _, node, child = self._locate(path)
        owner = claim.owner
        if child:
            node.children[child] = (path, claim)
        else:
            node.put_here((path, claim))
        labels = node.labels
        if owner in labels:
            labels[owner] += 1
        else:
            labels[owner] = 1
            if node.label is not _MIXED:
                self._relabel(node)

    def remove(self, path: str, claim: Claim) -> None:
        _, node, child = self._last if self._last[0] is path else self._locate(path)
        owner = claim.owner
        if child:
            del node.children[child]
        else:
            node.take_here(claim)
        labels = node.labels
        if labels[owner] > 1:
            labels[owner] -= 1
        else:
            del labels[owner]
            if len(labels) < 2:
                self._relabel(node)

    def overlapping(self, path: str, but: Owner | None = None) -> Iterable[Entry]:
        """The entries beneath, on and above `path`, except those of one owner. Lazy where there may be many."""
        _, home, child = self._locate(path)
        found: Iterable[Entry] = ()
        node: _Node | None = home
        if not child:
            found, node = self._entries_from(home, but), home.parent
        elif (lone := home.children.get(child)) and lone[1].owner != but and overlap(lone[0], path):
            found = (lone,)
        while node is not None:
            if node.here is not None:
                found = chain(found, node.entries_here(but))
            node = node.parent
        return found

    def covering(self, path: str, owner: Owner) -> Iterator[Claim]:
        """The owner's claims on `path` or above it."""
        _, home, child = self._locate(path)
        if (lone := home.children.get(child)) and lone[1].owner == owner and covers(lone[0], path):
            yield lone[1]
        node: _Node | None = home
        while node is not None:
            if node.here is not None and owner in node.here:
                for _, claim in node.here[owner].values():
                    yield claim
            node = node.parent

    def _relabel(self, node: _Node) -> None:
        """Bring the labels up to date from this node upwards, and drop the nodes that are left empty."""
        while True:
            old, parent = node.label, node.parent
            new = node.label = _MIXED if len(node.labels) > 1 else next(iter(node.labels), None)
            if new == old or parent is None:
                return
            assert old is not None  # only the root is ever empty
            labels = parent.labels
            if labels[old] > 1:
                labels[old] -= 1
            else:
                del labels[old]
            if new is None:
                del parent.children[node.path], self._nodes[node.path]
                self._last = "", self.root, ""
            else:
                labels[new] = labels.get(new, 0) + 1
            node = parent

    def _make_room(self, parent: _Node, path: str) -> None:
        """Turn a child into a node, because the entry there no longer has its subtree to itself."""
        entry = parent.children[path]
        assert entry is not None
        held, claim = entry
        parent.children[path] = None
        node = self._nodes[path] = _Node(path, parent)
        node.label = claim.owner
        node.labels[claim.owner] = 1
        if child := self._locate(held)[2]:
            node.children[child] = entry
        else:
            node.put_here(entry)

    def _entries_from(self, top: _Node, but: Owner | None) -> Iterator[Entry]:
        # A stack, since a path may be deep and the caller's own stack nearly full.
        unvisited: list[Iterator[tuple[str, Entry | None]]] = [iter([(top.path, None)])]
        while unvisited:
            for path, lone in unvisited[-1]:
                if lone is not None:
                    if lone[1].owner != but:
                        yield lone
                elif (node := self._nodes[path]).label != but:
                    yield from node.entries_here(but)
                    unvisited.append(iter(node.children.items()))
                    break
            else:
                unvisited.pop()
