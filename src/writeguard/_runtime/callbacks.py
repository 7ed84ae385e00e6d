"""Running the program's own code, in order, after the mutex is released: subscribers and log handlers."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from .._platform import clocks
from .wakers import ThreadWaker

logger = logging.getLogger("writeguard")

_LONGEST_DELIVERY = 0.1  # After this many seconds, a caller leaves other threads' callbacks to a helper thread.


class CallbackQueue:
    def __init__(self) -> None:
        self.pending: deque[tuple[int, Callable[[], object]]] = deque()  # Each comes with the thread that caused it.
        self._deliverer: int | None = None  # Only this thread is running them.
        self._election = threading.RLock()

    def log_error(self, message: str, *args: object) -> None:
        self.pending.append((threading.get_ident(), partial(logger.error, message, *args)))

    def log_warning(self, message: str, *args: object) -> None:
        self.pending.append((threading.get_ident(), partial(logger.warning, message, *args)))

    def log_info(self, lines: Iterable[str]) -> None:
        self.pending += [(threading.get_ident(), partial(logger.info, "%s", line)) for line in lines]

    def is_delivering_here(self) -> bool:
        return self._deliverer == threading.get_ident()

    def deliver(self, as_helper: bool = False) -> None:
        """Run what is pending, unless another thread is doing so already, which will then run these too."""
        thread = threading.get_ident()
        while self.pending or as_helper:
            # This isn't `if lock.acquire(False): try:`, since a signal handler could raise between those two.
            elected = False
            try:
                with self._election:
                    if self._deliverer is not None and not (as_helper and self._deliverer == thread):
                        return
                    self._deliverer, elected = thread, True
                hands_over_at = math.inf if as_helper else clocks.monotonic() + _LONGEST_DELIVERY
                while self.pending:
                    if self.pending[0][0] != thread and clocks.monotonic() > hands_over_at:
                        with self._election:
                            if (helper := self._start_helper()) is not None:
                                self._deliverer, elected = helper, False
                                return
                        hands_over_at = math.inf
                    self.pending.popleft()[1]()
            finally:
                if elected:
                    self._deliverer = None
            if not self.pending:
                return

    def _start_helper(self) -> int | None:
        """Start a thread that runs until nothing is pending. It is no daemon, so every event arrives before exit."""
        helper = threading.Thread(target=self.deliver, args=(True,), name="writeguard callbacks", daemon=False)
        try:
            helper.start()
        except RuntimeError:  # The program is ending already, or can have no more threads.
            return None
        return helper.ident


class CallbackThread(CallbackQueue):
    """Runs the callbacks of a shared table's member on a thread of their own, since the member mustn't wait for one."""

    def __init__(self) -> None:
        super().__init__()
        self._is_stopping = False

    def start(self) -> None:
        """Call this from a caller's thread. Under gevent, callbacks then run as a greenlet among the caller's."""
        self._waker = ThreadWaker()
        self._thread = threading.Thread(target=self._run, name="writeguard callbacks", daemon=True)
        self._thread.start()

    def deliver_soon(self) -> None:
        if self.pending or self._is_stopping:
            with suppress(RuntimeError):  # Another thread has just woken it.
                self._waker.wake()

    def stop(self) -> None:
        """Have the thread end once it has run what is pending."""
        self._is_stopping = True
        self.deliver_soon()

    def wait_until_stopped(self, timeout: float) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _run(self) -> None:
        while True:
            self._waker.reset()
            is_last = self._is_stopping
            while self.pending:
                try:
                    self.deliver(as_helper=True)
                except BaseException:  # SystemExit, for one, would end only this thread, and with it every later event.
                    logger.exception("A subscriber raised.")
            if is_last:
                return
            self._waker.sleep([])
