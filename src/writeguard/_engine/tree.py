"""An index from paths to the claims on them. It knows about overlap and holders, not about reading or writing.

A claim that has a subtree to itself stands in for that subtree, so a deep, lonely path makes no nodes. Each node has a
*label*, which is its one holder or else "mixed", and lists its children by label. So a search skips the asker's own
subtrees without reading them. `benchmarks/indexes.py` times the simpler alternatives.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from .._values.paths import ROOTS, covers, overlap
from .claim import Claim, Holder
from .memory import LENGTH_MASK, LENGTH_TO_CHECK, discard, shrink

# An entry is one path of a claim.
Entry = tuple[str, Claim]

# This is `iter` for the oldest entries first, or `reversed` for the newest.
Order = Callable[[Any], Iterator[Any]]

# A label says whose entries a part of the tree has: one holder's, or several holders'. No agent's name is empty, so
# this is no holder.
_MIXED = ""
# Where a child's path is expected, this means the node's own path.
_HERE = ""


class _Node:
    __slots__ = ("children", "here", "label", "labels", "parent", "path")

    def __init__(self, path: str, parent: "_Node | None") -> None:
        self.path = path
        self.parent = parent
        # The key is the child's path. An entry that has a child's subtree to itself stands in for that, however deep it
        # goes. A child that is a node is `None` here: with no reference downwards, there is no cycle to collect.
        self.children: dict[str, Entry | None] = {}
        # These are the entries on exactly this path, by holder and token.
        self.here: dict[Holder, dict[int, Entry]] | None = None
        # This has the children by label, so that a search skips the asker's own without reading them. Most labels have
        # one child, and then its path stands in for the dict.
        self.labels: dict[Holder, str | dict[str, None]] = {}
        self.label: Holder | None = None

    def add_label(self, label: Holder, child: str) -> None:
        others = self.labels.get(label)
        if others is None:
            self.labels[label] = child
        elif isinstance(others, str):
            self.labels[label] = {others: None, child: None}
        else:
            others[child] = None

    def remove_label(self, label: Holder, child: str) -> None:
        children = self.labels[label]
        if isinstance(children, str) or len(children) == 1:
            discard(self.labels, label)
        else:
            discard(children, child)

    def put_here(self, entry: Entry) -> None:
        claim = entry[1]
        self.here = self.here or {}
        if claim.holder not in self.here:
            self.here[claim.holder] = {}
            self.add_label(claim.holder, _HERE)
        self.here[claim.holder][claim.token] = entry

    def take_here(self, claim: Claim) -> None:
        assert self.here is not None
        discard(self.here[claim.holder], claim.token)
        if not self.here[claim.holder]:
            discard(self.here, claim.holder)
            self.remove_label(claim.holder, _HERE)
        self.here = self.here or None

    def entries_here(self, search: "_TreeSearch") -> Iterator[Entry]:
        here = self.here or {}
        for holder in search.choose(here):
            yield from search.order(here[holder].values())

    def children_for(self, search: "_TreeSearch") -> Iterator[tuple[str, Entry | None]]:
        for label in search.choose(self.labels):
            children = self.labels[label]
            for child in (children,) if isinstance(children, str) else search.order(children):
                if child != _HERE:
                    yield child, self.children[child]


class _TreeSearch(NamedTuple):
    """A search for the entries of some holders, or with `wants_own` false, for everyone else's."""

    holders: tuple[Holder, ...]
    wants_own: bool
    order: Order

    def choose(self, by_label: dict[Holder, Any]) -> Iterator[Holder]:
        if self.wants_own:
            return (label for label in (*self.holders, _MIXED) if label in by_label)
        return (label for label in self.order(by_label) if label not in self.holders)


# This has a path, the deepest node at or above it, and that node's child that leads there.
_Position = tuple[str, _Node, str]


class PathTree:
    """Nodes are looked up by their whole path and link upwards, so a path is never split into segments.

    `add` and `remove` are on the hot path, so they spell out the commonest case of the node's own methods.
    """

    def __init__(self) -> None:
        self.root = _Node("", None)
        self.root.label = _MIXED  # The root's label never changes, since no search reads it.
        self._nodes = dict.fromkeys(("", *ROOTS), self.root)
        # The last search is kept until a node comes or goes, since every grant asks about its path and then adds it.
        self._last: _Position = "", self.root, _HERE

    def _locate(self, path: str) -> _Position:
        nodes, child, upper = self._nodes, _HERE, path
        while upper not in nodes:
            child = upper
            upper = upper.rpartition("/")[0]
        spot = self._last = path, nodes[upper], child
        return spot

    def add(self, path: str, claim: Claim) -> None:
        _, node, child = self._last if self._last[0] is path else self._locate(path)
        if child in node.children:
            _, node, child = self._split(node, child, path)
        if not child:
            node.put_here((path, claim))
        else:
            node.children[child] = (path, claim)
            if claim.holder in node.labels:
                node.add_label(claim.holder, child)
                return
            node.labels[claim.holder] = child
        if node.label is not _MIXED:
            self._relabel(node)

    def remove(self, path: str, claim: Claim) -> None:
        _, node, child = self._last if self._last[0] is path else self._locate(path)
        labels = node.labels
        if not child:
            node.take_here(claim)
        else:
            children = node.children
            del children[child]
            if type(labels[claim.holder]) is str:
                del labels[claim.holder]
            else:
                node.remove_label(claim.holder, child)
            if len(children) & LENGTH_MASK == LENGTH_TO_CHECK:
                shrink(children)
                shrink(labels)
        if len(labels) < 2 and node.parent is not None:
            self._relabel(node)

    def overlapping(self, path: str, but: tuple[Holder, ...] = (), order: Order = iter) -> Iterable[Entry]:
        """Return the entries beneath, on and above `path`, except those of the holders in `but`.

        The result is lazy wherever there may be many.
        """
        _, home, child = self._locate(path)
        found: Iterable[Entry] = ()
        node: _Node | None = home
        if not child:
            found, node = filter(None, self._entries_from(home, _TreeSearch(but, False, order))), home.parent
        elif child in home.children and (lone := home.children[child]):
            found = (lone,) if lone[1].holder not in but and overlap(lone[0], path) else ()
        while node is not None:
            if node.here is not None:
                found = chain(found, node.entries_here(_TreeSearch(but, False, order)))
            node = node.parent
        return found

    def search_for(self, holder: Holder, path: str) -> Iterator[Entry | None]:
        """Yield the holder's entries that overlap `path`, and `None` for each node read, so the caller can stop."""
        (_, home, child), search = self._locate(path), _TreeSearch((holder,), True, iter)
        node = home if child else home.parent
        while node is not None:
            yield from node.entries_here(search)
            node = node.parent
        if not child:
            yield from self._entries_from(home, search)
        elif (lone := home.children.get(child)) and lone[1].holder == holder and overlap(lone[0], path):
            yield lone

    def is_covered(self, path: str, holder: Holder, token: int | None = None, now: float | None = None) -> bool:
        """Return whether the holder has a claim on `path` or above it that has this `token`, and is live at `now`."""
        _, home, child = self._last if self._last[0] is path else self._locate(path)
        if (lone := home.children.get(child)) and lone[1].holder == holder and covers(lone[0], path):
            claim = lone[1]
            if (token is None or token == claim.token) and (now is None or not claim.has_ended(now)):
                return True
        node: _Node | None = home
        while node is not None:
            if node.here is not None and (entries := node.here.get(holder)):
                if token is not None:
                    entries = {token: entries[token]} if token in entries else {}
                for _, claim in entries.values():
                    if not claim.has_ended(now):
                        return True
            node = node.parent
        return False

    def covering(self, path: str, holder: Holder) -> Iterator[Claim]:
        """Yield the holder's claims on `path` or above it."""
        _, home, child = self._locate(path)
        if (lone := home.children.get(child)) and lone[1].holder == holder and covers(lone[0], path):
            yield lone[1]
        node: _Node | None = home
        while node is not None:
            if node.here is not None and holder in node.here:
                yield from (claim for _, claim in node.here[holder].values())
            node = node.parent

    def _relabel(self, node: _Node) -> None:
        """Bring the labels up to date from this node upwards, and drop the nodes that are left empty."""
        while (parent := node.parent) is not None:
            old = node.label
            new = node.label = _MIXED if len(node.labels) > 1 else next(iter(node.labels), None)
            if new == old:
                return
            assert old is not None  # Only the root is ever empty.
            parent.remove_label(old, node.path)
            if new is None:
                discard(parent.children, node.path)
                del self._nodes[node.path]
                self._last = "", self.root, _HERE
            else:
                parent.add_label(new, node.path)
            node = parent

    def _split(self, node: _Node, child: str, path: str) -> _Position:
        """Make nodes down to where `path` parts from the entry that had this subtree to itself."""
        entry = node.children[child]
        assert entry is not None
        held, claim = entry
        while child in node.children:
            node.children[child] = None
            node = self._nodes[child] = _Node(child, node)
            node.label = claim.holder
            if towards_held := _child_towards(child, held):
                node.children[towards_held] = entry
                node.labels[claim.holder] = towards_held
            else:
                node.put_here(entry)
            child = _child_towards(child, path)
        self._last = path, node, child
        return self._last

    def _entries_from(self, top: _Node, search: _TreeSearch) -> Iterator[Entry | None]:
        # This doesn't recurse, since a path may be deep and the caller's own stack nearly full.
        unvisited: list[Iterator[tuple[str, Entry | None]]] = [iter([(top.path, None)])]
        while unvisited:
            for path, lone in unvisited[-1]:
                yield lone
                if lone is None:
                    node = self._nodes[path]
                    yield from node.entries_here(search)
                    unvisited.append(node.children_for(search))
                    break
            else:
                unvisited.pop()


def _child_towards(upper: str, path: str) -> str:
    if len(path) == len(upper):
        return _HERE
    end = path.find("/", len(upper) + 1)
    return path if end < 0 else path[:end]
