"""What a member logs. Handlers are the program's code, so they run with its callbacks."""

from collections.abc import Iterable
from logging import INFO

from ..._engine.changes import Change, Joined
from ..._runtime.callbacks import logger
from ..._runtime.events import log_lines
from ..._runtime.runner import CLOCK_FAILED
from ..._values.structs import Lock
from ..._values.text import printable
from .process import Process


class Notices:
    """Each trouble is logged once for as long as it lasts."""

    def __init__(self, process: Process, place: str) -> None:
        self._process = process
        self._callbacks = process.callbacks
        self._table = f"The shared table {printable(place)}"
        self._is_in_outage = self._has_warned_of_leases = self.has_clock_failed = False

    def outage(self, cause: str) -> None:
        if not self._is_in_outage:
            self._is_in_outage = True
            self._callbacks.inform([f"{self._table} is unavailable. {printable(cause)}"])
            self._process.tell()

    def turn(self, dead: Iterable[Joined], changes: Iterable[Change]) -> None:
        was_in_outage, self._is_in_outage = self._is_in_outage, False
        if logger.isEnabledFor(INFO):
            deaths = (
                f"The member in process {m.pid} on {printable(m.host)} counts as dead, and was removed." for m in dead
            )
            self._callbacks.inform([*[f"{self._table} answers again."] * was_in_outage, *deaths, *log_lines(changes)])

    def clock(self, error: BaseException | None) -> None:
        if error is not None and not self.has_clock_failed:
            self._callbacks.log(CLOCK_FAILED, repr(error))
        self.has_clock_failed = error is not None

    def no_lease(self, outcome: object) -> None:
        """Of a request that stated none."""
        if isinstance(outcome, Lock) and outcome.connection is None and not self._has_warned_of_leases:
            self._has_warned_of_leases = True
            self._callbacks.warn(
                "A lock with no lease was granted to a plain name. On a shared table it outlives this process, and "
                "stays until someone releases it. Pass ttl or default_ttl, or math.inf if that is what you mean."
            )

    def loss(self, what_happened: str) -> None:
        self._callbacks.warn(
            "%s %s. This member's blocks, waits and connections have ended.", self._table, what_happened
        )

    def unforeseen(self, error: Exception) -> None:
        self._callbacks.log("%s had a turn fail with %s.", self._table, repr(error))
