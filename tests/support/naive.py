"""The rules over plain lists, as slowly and plainly as they can be written. Imports nothing from writeguard."""

from dataclasses import dataclass


@dataclass(eq=False)
class Item:
    """A lock, a pin or a waiter."""

    owner: tuple  # agent, connection
    paths: tuple
    reads: tuple = ()
    note: str = ""
    ttl: float | None = None
    key: str | None = None
    kind: str = "lock"  # or "hold" or "pin"
    token: int = 0
    expires_at: float | None = None
    background: bool = False


def under(path, upper):
    names, upper_names = ([name for name in text.split("/") if name] for text in (path, upper))
    return names[: len(upper_names)] == upper_names


def overlap(first, second):
    return under(first, second) or under(second, first)


def clashes(wanted, other):
    """The pairs of paths on which two items conflict."""
    if wanted.owner == other.owner:
        return []
    pairs = [(asked, held) for asked in wanted.paths for held in other.paths + other.reads]
    pairs += [(asked, held) for asked in wanted.reads for held in other.paths]
    return [pair for pair in pairs if overlap(*pair)]


def conflicts(wanted, locks):
    return sorted((asked, held, lock.token) for lock in locks for asked, held in clashes(wanted, lock))


def ahead(wanted, locks, queue):
    earlier = queue[: queue.index(wanted)] if wanted in queue and not wanted.background else queue
    earlier = [waiter for waiter in earlier if not waiter.background]
    blocked = [lock for lock in locks if lock.owner == wanted.owner]
    for waiter in earlier:
        if waiter.owner != wanted.owner and any(clashes(waiter, item) for item in blocked):
            blocked.append(waiter)
    return [waiter for waiter in earlier if clashes(wanted, waiter) and waiter not in blocked]


def is_grantable(wanted, locks, queue):
    return not conflicts(wanted, locks) and not ahead(wanted, locks, queue)


def uncovered(wanted, locks, token=None):
    own = [lock for lock in locks if lock.owner == wanted.owner and lock.kind != "pin" and token in (None, lock.token)]
    return tuple(path for path in wanted.paths if not any(under(path, held) for lock in own for held in lock.paths))


def overwritten_by(wanted, writes):
    """Those of some past locks and pins that make a read of what `wanted` writes or reads out of date."""
    return [write for write in writes if clashes(wanted, Item(write.owner, write.paths))]


def adoptable(candidates, adopter, locks):
    moving = [lock for lock in candidates if lock.kind == "lock"]
    while True:
        staying = [lock for lock in locks if lock not in moving]
        still = [lock for lock in moving if not conflicts(Item(adopter, lock.paths, lock.reads), staying)]
        if still == moving:
            return moving
        moving = still


def stuck(locks, queue, passing_as_in=None):
    """The waiters that wait, in the end, for one of themselves."""
    left = list(queue)
    while True:
        waiting = {waiter.owner for waiter in left}
        stays = [lock for lock in locks if lock.owner in waiting]
        free = [w for w in left if not conflicts(w, stays) and not {*ahead(w, locks, passing_as_in or left)} & {*left}]
        if not free:
            return left
        left.remove(free[0])
