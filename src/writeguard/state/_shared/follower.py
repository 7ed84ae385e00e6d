"""Getting a turn with the replica up to date, while keeping the others waiting as little as can be."""

import math

from ..._engine.deadlock import DeadlockDetector
from .database import Database, Opening, Row, TurnTaken
from .replica import Gap, News, Replica

# A longer backlog is applied outside the turn. Each other member may add its rows while this one waits for the turn.
_MOST_ROWS, _MOST_ROWS_A_MEMBER, _MOST_BYTES = 32, 2, 256 << 10


class Follower:
    def __init__(self, replica: Replica, database: Database, detector: DeadlockDetector) -> None:
        self._detector = detector
        self._replica = replica
        self._database = database
        self._is_crowded = False  # others have written between its last two turns
        self._was_taken = False  # the turn, at a caller's last try
        # What it has learnt, for the member to take:
        self.news: News = []
        self.has_gone_back = False

    def begin(self, member: int, doubt: int | None, has_failed: bool) -> Opening:
        """`doubt` is the checksum of an entry of this member's that may or may not have landed."""
        replica, database, known = self._replica, self._database, len(self.news)
        most = self._most_rows()
        # A turn that failed may have been ended for reading too much.
        is_behind = has_failed or (self._is_crowded and database.reads_cheaply)
        for is_last_try in (False, False, True):
            if replica.is_stale:
                self._reload(member, doubt)
                is_behind = True
            is_close = (is_behind and self._read_ahead(most)) or is_last_try
            opening = database.begin(replica.position, None if is_close else most, replica.size)
            if not replica.continues_in(opening.log):
                if is_last_try:  # the log is trimmed faster than it can be loaded
                    self._reload(member, doubt)
                    break
                replica.mark_stale()
            elif len(opening.log) < 2:  # nobody else has written
                break
            elif is_close or _is_short(opening.log, most):
                replica.follow(opening.log, self.news)
                break
            database.abort()
            is_behind = True
        self._is_crowded = len(self.news) > known
        return opening

    def try_begin(self, due_at: float) -> Opening | None:
        """On a caller's thread, which leaves all that is unusual to the member's."""
        replica, database, most = self._replica, self._database, self._most_rows()
        was_taken, self._was_taken = self._was_taken, False
        if was_taken and not self._read_ahead(most):
            return None
        try:
            opening = database.try_begin(replica.position, most, due_at)
        except TurnTaken:
            self._was_taken = True
            raise
        if opening is None:
            return None
        self._is_crowded = len(opening.log) > 1
        if not replica.continues_in(opening.log) or (self._is_crowded and not _is_short(opening.log, most)):
            database.abort()
            return None
        if self._is_crowded:
            replica.follow(opening.log, self.news)
        return opening

    def _most_rows(self) -> int:
        return _MOST_ROWS + _MOST_ROWS_A_MEMBER * len(self._replica.state.members)

    def _read_ahead(self, most: int) -> bool:
        """Until little is left, or the others write faster than it reads. False if the log doesn't go on from here."""
        before = math.inf
        while self._replica.continues_in(log := self._database.read_ahead(self._replica.position)):
            self._replica.follow(log, self.news)
            if _is_short(log, most) or len(log) >= before:
                return True
            before = len(log)
        return False

    def _reload(self, member: int, doubt: int | None) -> None:
        replica = self._replica
        saved = self._database.load(replica.position)
        went_back, own_last = replica.went_back(saved), replica.last_checksums.get(member)
        before = dict(replica.state.claims.by_token)
        news = replica.reload(saved)
        self._detector.reset()  # the waits that it has seen are other objects now
        if went_back or replica.last_checksums.get(member) not in (own_last, doubt):
            self.has_gone_back = True
        if news is not None:
            self.news += news
            return
        used = {
            token
            for token, new in replica.state.claims.by_token.items()
            if (old := before.get(token)) is not None
            and (new.owner, new.expires_at, new.receivers) != (old.owner, old.expires_at, old.receivers)
        }
        self.news.append(Gap(replica.state.seq, used))


def _is_short(log: list[Row], most: int) -> bool:
    """The first row is the one that the replica has already."""
    sizes = [len(row.body) for row in log[1:]]
    return len(log) < most and sum(sizes) < _MOST_BYTES and all(sizes)
