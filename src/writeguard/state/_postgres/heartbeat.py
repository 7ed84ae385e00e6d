"""How a member on PostgreSQL shows that it is alive: on a thread and a connection that nothing else can hold up."""

import math
from _thread import LockType

from ..._platform import clocks, threads
from ..._runtime.callbacks import logger
from ..._values.text import printable
from .._url import Url
from . import sql
from .link import Link, LinkError

_BEATS_IN_A_TTL = 5
# It beats at least this often, so that members with a short ttl don't take a long one's silence for an outage.
_LONGEST_INTERVAL = 1.0
_RETRY = 0.05


class Heartbeat:
    def __init__(self, url: Url, ttl: float, timeout: float) -> None:
        self._url = url
        self._ttl = ttl
        self._timeout = min(timeout, ttl / 4)
        self.member = 0
        self.heard_at = -math.inf  # The server last answered this member then, on either connection.
        self._sent_at = -math.inf  # The last beat that was acknowledged was sent then.
        self._stop: LockType | None = None  # This is held until the thread is to stop.

    def is_sure(self) -> bool:
        """Return whether the member surely counts as alive.

        It allows half a ttl after a beat, and others a whole one.
        """
        return clocks.steady_time() < self._sent_at + self._ttl / 2

    def silence(self) -> float:
        return clocks.steady_time() - self.heard_at

    def start(self, member: int, enrolled_at: float, statements: sql.Statements) -> None:
        self.member, self._sent_at = member, enrolled_at
        if self._stop is None:
            stop = self._stop = threads.new_lock()
            stop.acquire()
            threads.start_thread(lambda: self._run(stop, statements), "writeguard heartbeat")

    def stop(self) -> None:
        if self._stop is not None:
            self._stop.release()
        self.member, self._stop = 0, None

    def _run(self, stop: LockType, statements: sql.Statements) -> None:
        link, interval = None, min(self._ttl / _BEATS_IN_A_TTL, _LONGEST_INTERVAL)
        pause, has_warned = interval, False
        while not stop.acquire(timeout=pause):
            try:
                link = link or Link(self._url.for_libpq, self._timeout, must_write=True)
                self._beat(link, statements)
                pause, has_warned = interval, False
            except LinkError as error:
                if link is not None:
                    link.close()
                link, pause = None, min(interval, _RETRY if link else 2 * pause)
                if not (has_warned or self.is_sure()) and self.member:
                    has_warned = True
                    message = "The heartbeat to %s fails, so this member's blocks count as lost: %s."
                    logger.warning(message, self._url.shown, printable(str(error)))
        if link is not None:
            link.close()

    def _beat(self, link: Link, statements: sql.Statements) -> None:
        """Send one beat. It only updates a row, so it can't bring back a member that has been taken for dead."""
        member, sent_at, milliseconds = self.member, clocks.steady_time(), math.ceil(self._timeout * 1000)
        *_, beaten, _ = link.run(
            (sql.BEGIN,),
            (sql.SETTINGS, milliseconds, milliseconds),
            (statements.extend_after_silence, self._url.table, self.silence()),
            (statements.beat, self._url.table, member),
            (sql.COMMIT,),
        )
        self.heard_at = clocks.steady_time()
        if beaten and member == self.member:
            self._sent_at = sent_at
