"""What a member tells Python's logger. The handlers are the program's code, so they run with its callbacks."""

from collections.abc import Iterable
from logging import INFO

from ..._engine.changes import Change, Joined
from ..._runtime.callbacks import logger
from ..._runtime.events import log_lines
from ..._runtime.runner import CLOCK_FAILED
from ..._values.text import printable
from .process import Process


class Notices:
    """Logs each kind of trouble once for as long as it lasts."""

    def __init__(self, process: Process, place: str) -> None:
        self._process = process
        self._callbacks = process.callbacks
        self._table = f"The shared table {printable(place)}"
        self._is_in_outage = self.has_clock_failed = False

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
            if was_in_outage:
                self._callbacks.inform([f"{self._table} answers again."])
            self._callbacks.inform([*deaths, *log_lines(changes)])

    def clock(self, error: BaseException | None) -> None:
        if error is not None and not self.has_clock_failed:
            self._callbacks.log(CLOCK_FAILED, repr(error))
        self.has_clock_failed = error is not None

    def no_checkpoint(self, error: Exception) -> None:
        self._callbacks.inform([f"{self._table} keeps its log until the next checkpoint. {printable(repr(error))}"])
        self._process.tell()

    def loss(self, what_happened: str) -> None:
        self._callbacks.warn(
            "%s %s. This member's blocks, waits and connections have ended.", self._table, what_happened
        )
        self._process.tell()

    def unforeseen(self, error: Exception) -> None:
        self._callbacks.log("%s had a turn fail with %s.", self._table, repr(error))
