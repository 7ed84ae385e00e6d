"""How canonical paths relate. The spelling tells the styles apart, so none of this needs to know the style."""

ROOTS = ("/", ".")


def segments(path: str) -> list[str]:
    return [] if path in ROOTS else path.removeprefix("/").split("/")


def ancestors(path: str) -> list[str]:
    """The paths above this one, nearest first and the root last."""
    if path in ROOTS:
        return []
    root = "/" if path[0] == "/" else "."
    found = []
    while (path := path.rpartition("/")[0]) and path != root:
        found.append(path)
    found.append(root)
    return found


def covers(upper: str, lower: str) -> bool:
    """Whether `lower` lies at or under `upper`, by whole segments."""
    return upper == lower or upper in ROOTS or lower.startswith(upper + "/")


def overlap(first: str, second: str) -> bool:
    return covers(first, second) or covers(second, first)


def lies_within(path: str, uppers: set[str]) -> bool:
    """Whether `path` lies at or under any of `uppers`."""
    return path in uppers or not uppers.isdisjoint(ancestors(path))
