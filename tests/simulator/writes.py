"""A plain list of all the write locks and pins that have ended, by which stamps and the history are judged."""

from contextlib import contextmanager
from dataclasses import dataclass

from writeguard._engine.changes import Ended, Granted, Pinned, Unpinned, Updated

from ..support import naive


@dataclass
class Read:
    item: naive.Item  # what it means to write
    remembered: int  # the least that its table's history keeps
    goings_back: int
    process: object
    # Its stamp was taken somewhere between these two places in the list.
    earliest: int
    latest: int = 0
    stamp: int = 0


def as_item(lock):
    return naive.Item(
        (lock.agent, lock.connection),
        lock.paths + lock.links,
        lock.reads,
        kind="hold" if lock.scoped else "lock",
        token=lock.token,
    )


class Writes:
    def __init__(self, world):
        self._world = world
        self._all = []
        self._granted_at = {}  # by token, how long the list was then
        self._goings_back = self._last_back_at = 0
        self._can_tell = []  # for each going back, the processes that have the means to notice it

    def note_commit(self, changes, before, after):
        locks = {token: claim.to_lock() for token, claim in before.claims.by_token.items()}
        for change in changes:
            ended = []
            if type(change) is Granted or type(change) is Pinned:
                lock = change.lock if type(change) is Granted else change.pin
                locks[lock.token], self._granted_at[lock.token] = lock, len(self._all)
            elif type(change) is Ended or type(change) is Unpinned:
                ended = [change.lock if type(change) is Ended else locks[change.token]]
            elif type(change) is Updated:
                ended = [locks[new.token] for new in change.locks if new.connection != locks[new.token].connection]
                locks |= {lock.token: lock for lock in change.locks}
            self._all += [as_item(lock) for lock in ended if lock.paths]
        if after.history is not None:
            count = min(after.history.count, len(self._all) - self._last_back_at)
            after.history.read_all()
            kept = [record.token for record in after.history.records]
            expected = [item.token for item in self._all[-count:]]
            self._require(not count or kept[-count:] == expected, "the history isn't the last writes")

    def note_going_back(self, can_tell):
        self._can_tell.append(can_tell)
        self._goings_back, self._last_back_at = self._goings_back + 1, len(self._all)

    @contextmanager
    def reading(self, owner, paths, reads, process):
        key = (owner, None) if isinstance(owner, str) else (owner.agent, owner.id)
        places = self._world.style._places(tuple(paths), reads)
        item = naive.Item(key, places.paths + places.links, places.reads)
        yield (read := Read(item, process.history, self._goings_back, process, len(self._all)))
        read.latest = len(self._all)

    def check_fresh(self, token, read):
        """No write may have ended between the stamp and the grant, even one that the table has lost since."""
        can_tell = all(read.process in processes for processes in self._can_tell[read.goings_back :])
        if token in self._world.judge.truth.claims.by_token and can_tell:
            missed = naive.overwritten_by(read.item, self._all[read.latest : self._granted_at[token]])
            self._require(not missed, f"a stale write has passed: {read.item} after {missed}")
            self._world.seen["fresh"] += 1

    def check_refusal(self, stale, read):
        since = self._all[read.earliest :]
        self._world.seen["forgotten" if stale.forgotten else "stale"] += 1
        self._world.seen["refused after going back"] += read.goings_back < self._goings_back
        if self._goings_back:
            return  # a member may find that out, and begin a new history, at any later time
        culprits = {write.token for write in naive.overwritten_by(read.item, since)}
        named = {entry.lock.token for entry in stale.writes}
        is_right = len(since) > read.remembered if stale.forgotten else named and named <= culprits
        self._require(is_right, f"a fresh write was refused: {stale}")

    def check_history(self, entries, read):
        if read.goings_back == self._goings_back:
            told, starts = [entry.lock.token for entry in entries], range(read.earliest, read.latest + 1)
            runs = ([write.token for write in self._all[start : start + len(told)]] for start in starts)
            self._require(told in runs, "the history doesn't go on from its stamp")

    def _require(self, condition, failure):
        if not condition:
            self._world.fail(failure)
