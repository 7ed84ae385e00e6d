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
    kind: str = "lock"  # or "hold" or "pin", which are the blocks
    token: int = 0
    expires_at: float | None = None
    background: bool = False
    within: tuple = ()  # the tokens of the blocks that it is inside. A plain call has them only while it waits.
    outer_owners: tuple = ()  # the owners of those blocks
    awaited_by: tuple = ()  # the tokens of other blocks that can't end while it waits

    @property
    def is_block(self):
        return self.kind != "lock"


def under(path, upper):
    names, upper_names = ([name for name in text.split("/") if name] for text in (path, upper))
    return names[: len(upper_names)] == upper_names


def overlap(first, second):
    return under(first, second) or under(second, first)


# Nesting


def put_inside(item, blocks, locks):
    """Make an item inside these running blocks, and inside all that are around them."""
    around = [x for x in locks if any(x is block or x.token in block.within for block in blocks)]
    item.within = tuple(sorted(block.token for block in around))
    item.outer_owners = tuple({owner for block in around for owner in (block.owner, *block.outer_owners)})
    return item


def put_plain_call_inside(call, callers_blocks, locks):
    """For order and deadlocks. Its owner's blocks are among its `holders` anyway, so only those around them matter."""
    own = [x for x in locks if x.is_block and x.owner == call.owner and {*x.outer_owners} - {call.owner}]
    return put_inside(call, [*callers_blocks, *own], locks)


def holds_that_take_in(write, locks):
    """For each path that no plain lock of its owner covers, the outermost of that owner's holds that does."""
    own = [lock for lock in locks if lock.owner == write.owner]
    found = []
    for path in write.paths:
        covering = [lock for lock in own if any(under(path, held) for held in lock.paths)]
        holds = [lock for lock in covering if lock.kind == "hold"]
        if all(lock.is_block for lock in covering):
            found += [hold for hold in holds if not any(other.token in hold.within for other in holds)]
    return found


# Conflicts


def owners_of(item):
    """Whose plain locks count as its own."""
    return (item.owner, *item.outer_owners) if item.is_block else (item.owner,)


def may_share(first, second):
    if first.is_block and second.is_block:
        return first.token in second.within or second.token in first.within
    plain, other = (second, first) if first.is_block else (first, second)
    return plain.owner in owners_of(other)


def clashes(wanted, other):
    """The pairs of paths on which two items conflict."""
    if wanted is other or may_share(wanted, other):
        return []
    pairs = [(asked, held) for asked in wanted.paths for held in other.paths + other.reads]
    pairs += [(asked, held) for asked in wanted.reads for held in other.paths]
    return [pair for pair in pairs if overlap(*pair)]


def conflicts(wanted, locks):
    return sorted((asked, held, lock.token) for lock in locks for asked, held in clashes(wanted, lock))


def uncovered(wanted, locks, token=None):
    own = [x for x in locks if x.owner in owners_of(wanted) and x.kind != "pin" and token in (None, x.token)]
    return tuple(path for path in wanted.paths if not any(under(path, held) for lock in own for held in lock.paths))


def overwritten_by(wanted, writes):
    """Those of some past locks and pins that make a read of what `wanted` writes or reads out of date."""
    return [
        write
        for write in writes
        if write.is_block or write.owner != wanted.owner
        if any(overlap(asked, written) for asked in wanted.paths + wanted.reads for written in write.paths)
    ]


def adoptable(candidates, adopter, locks):
    moving = [lock for lock in candidates if lock.kind == "lock"]
    while True:
        staying = [lock for lock in locks if lock not in moving]
        still = [lock for lock in moving if not conflicts(Item(adopter, lock.paths, lock.reads), staying)]
        if still == moving:
            return moving
        moving = still


# Order and deadlocks


def holders(call):
    """Name the sets of locks that work for a call."""
    names = {("plain locks of", owner) for owner in (call.owner, *call.outer_owners)}
    names |= {("block", token) for token in call.within}
    return names if call.is_block else names | {("blocks of", call.owner)}


def holders_with(lock):
    return {("block", lock.token), ("blocks of", lock.owner)} if lock.is_block else {("plain locks of", lock.owner)}


def held_up_by(holder, locks, waiters):
    """The waiters that a holder's locks are in the way of, and those behind these for whom it doesn't work."""
    own, found = [lock for lock in locks if holder in holders_with(lock)], []
    names = holders_with(own[0]) if own and holder[0] == "block" else {holder}
    for waiter in waiters:
        is_behind = not names & holders(waiter) and any(clashes(waiter, earlier) for earlier in found)
        if is_behind or conflicts(waiter, own):
            found.append(waiter)
    return found


def ahead(wanted, locks, queue):
    earlier = queue[: queue.index(wanted)] if wanted in queue and not wanted.background else queue
    earlier = [waiter for waiter in earlier if not waiter.background]
    passed = [waiter for holder in holders(wanted) for waiter in held_up_by(holder, locks, earlier)]
    return [waiter for waiter in earlier if clashes(wanted, waiter) and waiter not in passed]


def is_grantable(wanted, locks, queue):
    return not conflicts(wanted, locks) and not ahead(wanted, locks, queue)


def stays_for(lock, waiter):
    """Whether a lock can't be expected to end while this call waits."""
    return bool(holders_with(lock) & holders(waiter)) or lock.token in waiter.awaited_by


def stuck(locks, queue, passing_as_in=None):
    """The waiters that wait, in the end, for one of themselves."""
    left = list(queue)
    while True:
        stays = [lock for lock in locks if any(stays_for(lock, waiter) for waiter in left)]
        free = [w for w in left if not conflicts(w, stays) and not {*ahead(w, locks, passing_as_in or left)} & {*left}]
        if not free:
            return left
        left.remove(free[0])
