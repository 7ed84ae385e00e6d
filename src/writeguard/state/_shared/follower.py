"""Bringing a replica up to date, while keeping the other members waiting as little as possible."""

import math

from ..._engine.deadlock import DeadlockDetector
from .database import Database, Row, Tail
from .replica import Gap, News, Replica, is_in_grace

# A longer backlog than this is applied outside the turn. The allowance grows with the members, since each may add rows
# while this one waits for the turn.
_MOST_ROWS, _MOST_ROWS_A_MEMBER, _MOST_BYTES = 32, 2, 256 << 10


class Follower:
    def __init__(self, replica: Replica, database: Database, detector: DeadlockDetector) -> None:
        self._detector = detector
        self._replica = replica
        self._database = database
        self.most_rows = _MOST_ROWS  # A turn reads at most this many rows.
        # The member takes these after each read or turn.
        self.news: News = []
        self.has_gone_back = False
        # These locks had ended, and came back when the table went back to an earlier state.
        self.revived: set[int] = set()

    def read(self, member: int, due_at: float) -> Tail | None:
        """Catch up without a turn, or return `None` if that can't be done. With a `due_at`, there is no time to reload.
        """
        replica = self._replica
        tail = self._database.read(replica.position, due_at)
        if tail is not None and not replica.continues_in(tail.log) and due_at == math.inf:
            self._reload(member, None)
            tail = self._database.read(replica.position, due_at)
        if tail is None or not replica.continues_in(tail.log):
            return None
        if len(tail.log) > 1:
            self._follow(tail.log)
        return tail

    def begin(self, member: int, doubt: int | None, has_failed: bool) -> Tail:
        """Take the turn, and catch up. `doubt` is the checksum of an entry of this member's that may have committed."""
        replica, database = self._replica, self._database
        is_behind = has_failed  # The server may have ended the failed turn because it read for too long.
        for is_last_try in (False, False, True):
            if replica.is_stale:
                self._reload(member, doubt)
                is_behind = True
            takes_all = (is_behind and self._read_ahead()) or is_last_try
            tail = database.begin(replica.position, None if takes_all else self.most_rows, replica.state.held_paths)
            if not replica.continues_in(tail.log):
                if is_last_try:  # The log is trimmed faster than it can be loaded.
                    self._reload(member, doubt)
                    break
                replica.mark_stale()
            elif takes_all or self._is_short(tail.log):
                self._follow(tail.log)
                break
            database.abort()
            is_behind = True
        return tail

    def follow_if_short(self, log: list[Row]) -> bool:
        """Catch up in a turn that has begun, and return whether that was possible."""
        if not self._replica.continues_in(log) or (len(log) > 1 and not self._is_short(log)):
            return False
        if len(log) > 1:
            self._follow(log)
        return True

    def _follow(self, log: list[Row]) -> None:
        if len(log) > 1:
            self._replica.follow(log, self.news)
            self.most_rows = _MOST_ROWS + _MOST_ROWS_A_MEMBER * len(self._replica.state.members)

    def _is_short(self, log: list[Row]) -> bool:
        """Return whether these rows are few and small enough to apply in a turn.

        The replica has the first row already. One that is too large has come without its body.
        """
        sizes = [len(row.body) for row in log[1:]]
        return len(log) < self.most_rows and sum(sizes) < _MOST_BYTES and all(sizes)

    def _read_ahead(self) -> bool:
        """Read until little is left, or the others write faster. Return `False` if the log doesn't go on from here."""
        replica, before = self._replica, math.inf
        while (tail := self._database.read(replica.position, math.inf)) and replica.continues_in(tail.log):
            is_enough = self._is_short(tail.log) or len(tail.log) >= before
            self._follow(tail.log)
            if is_enough:
                return True
            before = len(tail.log)
        return False

    def _reload(self, member: int, doubt: int | None) -> None:
        replica = self._replica
        saved = self._database.load(replica.position)
        went_back, own_last = replica.went_back(saved), replica.last_checksums.get(member)
        before = dict(replica.state.claims.by_token)
        news = replica.reload(saved)
        after = replica.state.claims.by_token
        self._detector.reset()  # The waits that it has seen have been replaced by new objects.
        if went_back or replica.last_checksums.get(member) not in (own_last, doubt):
            self.has_gone_back = True
            self.revived = {token for token in after if token not in before or token in self.revived}
        if news is not None:
            self.news += news
            return
        used = {
            token
            for token, new in after.items()
            if (old := before.get(token)) is not None
            and (
                (new.owner, new.receivers) != (old.owner, old.receivers)
                or (new.expires_at != old.expires_at and not is_in_grace(new.to_lock()))
            )
        }
        self.news.append(Gap(replica.state.seq, used))
