"""Callers' code that has to run after the mutex is released, in order: callbacks and log handlers."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

logger = logging.getLogger("writeguard")


class Outbox:
    def __init__(self) -> None:
        self.errands: deque[Callable[[], object]] = deque()
        self._courier: int | None = None  # the one thread that is running errands
        self._election = threading.RLock()

    def log(self, message: str, *args: object) -> None:
        self.errands.append(partial(logger.error, message, *args))

    def is_delivering_here(self) -> bool:
        return self._courier == threading.get_ident()

    def deliver(self) -> None:
        """Run the errands, unless another call is at it already; that call will run these too."""
        thread = threading.get_ident()
        while self.errands:
            # Not `if lock.acquire(False): try:`, where a signal could land between the two.
            elected = False
            try:
                with self._election:
                    if self._courier is not None:
                        return
                    self._courier, elected = thread, True
                while self.errands:
                    self.errands.popleft()()
            finally:
                if elected:
                    self._courier = None
