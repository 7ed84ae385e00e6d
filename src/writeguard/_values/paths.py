"""How canonical paths relate to each other. A canonical path shows its own root, so nothing here needs the style."""

ROOTS = ("/", ".")


def segments(path: str) -> list[str]:
    return [] if path in ROOTS else path.removeprefix("/").split("/")


def ancestors(path: str) -> list[str]:
    """Return the paths above this one, nearest first and the root last."""
    if path in ROOTS:
        return []
    root = "/" if path[0] == "/" else "."
    found = []
    while (path := path.rpartition("/")[0]) and path != root:
        found.append(path)
    found.append(root)
    return found


def covers(upper: str, lower: str) -> bool:
    """Return whether `lower` lies at or under `upper`, by whole segments."""
    return upper == lower or upper in ROOTS or lower.startswith(upper + "/")


def overlap(first: str, second: str) -> bool:
    return covers(first, second) or covers(second, first)


def lies_within(path: str, uppers: set[str]) -> bool:
    """Return whether `path` lies at or under any of `uppers`."""
    return path in uppers or not uppers.isdisjoint(ancestors(path))
