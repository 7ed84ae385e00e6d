"""The shipped index beside simpler ones, doing the least that a lock needs."""

from typing import Any

from sortedcontainers import SortedList
from timing import bytes_each, floor, ratio, table, timed
from workload import held, work_paths

from writeguard._engine.claim import Claim
from writeguard._engine.tree import PathTree
from writeguard._values.paths import ancestors


class SortedPaths:
    """It has to scan the asker's own paths to learn that nobody else is beneath."""

    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self.paths: SortedList[str] = SortedList()

    def overlapping(self, path: str, but: str) -> list[str]:
        near = (path, *ancestors(path), *self.paths.irange(path + "/", path + "0", inclusive=(True, False)))
        return [other for other in near if other in self.claims and self.claims[other].owner != but]

    def add(self, path: str, claim: Claim) -> None:
        self.claims[path] = claim
        self.paths.add(path)

    def remove(self, path: str, claim: Claim) -> None:
        del self.claims[path]
        self.paths.remove(path)


class CountingTrie:
    """A node for each segment, which counts the claims beneath it by owner."""

    __slots__ = ("children", "claim", "counts")

    def __init__(self) -> None:
        self.children: dict[str, CountingTrie] = {}
        self.counts: dict[Any, int] = {}
        self.claim: Claim | None = None

    def overlapping(self, path: str, but: str) -> bool:
        node = self
        for name in path[1:].split("/"):
            if node.claim is not None and node.claim.owner != but:
                return True
            if name not in node.children:
                return False
            node = node.children[name]
        return len(node.counts) > (but in node.counts)

    def add(self, path: str, claim: Claim) -> None:
        node = self
        for name in path[1:].split("/"):
            if name not in node.children:
                node.children[name] = CountingTrie()
            node = node.children[name]
            node.counts[claim.owner] = node.counts.get(claim.owner, 0) + 1
        node.claim = claim

    def remove(self, path: str, claim: Claim) -> None:
        node = self
        for name in path[1:].split("/"):
            parent, node = node, node.children[name]
            if left := node.counts.pop(claim.owner) - 1:
                node.counts[claim.owner] = left
            elif not node.counts:
                del parent.children[name]
                return
        node.claim = None


def measure(kind: Any) -> tuple[float, float]:
    claims = [Claim(agent, (path,), token=token) for token, (agent, path) in enumerate(held(100_000), 1)]
    paths, mine = work_paths(), Claim("me", ())

    def build() -> Any:
        index = kind()
        for claim in claims:
            index.add(claim.paths[0], claim)
        return index

    def work() -> None:
        for path in paths:
            assert not index.overlapping(path, "me")
            index.add(path, mine)
            index.remove(path, mine)

    index = build()
    return ratio(timed(work, len(paths)), floor(paths)), bytes_each(build, len(claims))


if __name__ == "__main__":
    kinds = {"`PathTree`": PathTree, "a trie that counts owners": CountingTrie, "a sorted list of paths": SortedPaths}
    figures = {name: measure(kind) for name, kind in kinds.items()}
    ours, _ = figures["`PathTree`"]
    rows = [[name, f"{time / ours:.1f}", f"{size:.0f}"] for name, (time, size) in figures.items()]
    print(table(["Index", "Times as long", "Bytes a path"], rows))
