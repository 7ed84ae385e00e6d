"""All that a member and its callers get from the process that they run in. The simulator has a stand-in."""

import os
import platform
import sys
import weakref
from _thread import RLock
from collections.abc import Callable, Collection
from functools import cache

from ..._engine.changes import Joined
from ..._platform import clocks, threads
from ..._platform.waiting import SelfPipe
from ..._runtime.callbacks import CallbackThread
from ..._runtime.caller import new_caller_name
from ..._runtime.wakers import ThreadWaker, Waker, task_waker, wake_all
from ..._values.text import printable


class MemberProcess:
    monotonic = staticmethod(clocks.monotonic)
    thread_waker = ThreadWaker
    task_waker = staticmethod(task_waker)

    def __init__(self) -> None:
        self.callbacks = CallbackThread()
        self._close_self_pipe: Callable[[], object] = lambda: None  # There is no pipe until `start`.
        self.is_member_asleep = False
        self._busy = threads.RLock()  # `start` replaces this with the database's.
        self._thread_id: int | None = None

    def introduce(self) -> Joined:
        """Describe this process, under a new id."""
        return Joined(int.from_bytes(os.urandom(6)) + 1, platform.node(), os.getpid(), False, _program())

    def new_caller_name(self) -> str:
        """Make up a name for the current task or thread, which no other call on any host returns."""
        return f"{new_caller_name()} {_where(os.getpid())}"

    def start(self, run: Callable[[], None], busy: RLock) -> None:
        """Start the member's thread, and the one for callbacks. `busy` is held while a caller uses the database."""
        self.self_pipe = SelfPipe()
        self._close_self_pipe = finalizer = weakref.finalize(self, self.self_pipe.close)
        finalizer.atexit = False
        self._busy = busy
        self.callbacks.start()
        threads.start_thread(lambda: self._run(run), "writeguard member")

    def _run(self, run: Callable[[], None]) -> None:
        self._thread_id = threads.thread_id()
        run()
        self._thread_id = None  # A later thread may get the same id.
        self.callbacks.stop()

    def wake_member(self) -> None:
        """Wake the member's thread. This takes no mutex, so a finalizer can call it anywhere."""
        if self.is_member_asleep:
            self.is_member_asleep = False
            try:
                self.self_pipe.wake()
            except BaseException:
                self.self_pipe.wake()  # An interrupt may have come before the write, and other callers now count on it.
                raise

    def tell(self, wakers: Collection[Waker] = ()) -> None:
        """Wake these callers, and have the pending callbacks run."""
        if self.callbacks.pending:
            self.callbacks.deliver_soon()
        if wakers:
            wake_all(wakers)

    def can_wait(self) -> bool:
        """Return `False` where nobody would answer: in the middle of a turn, or as Python shuts down."""
        return not (threads.thread_id() == self._thread_id or threads.is_mine(self._busy) or sys.is_finalizing())

    def wait_for_callbacks(self, timeout: float) -> None:
        self.callbacks.wait_until_stopped(timeout)

    def leave_to_the_parent(self) -> None:
        """Drop what a forked child has inherited. Left to the garbage collector, it might close other files."""
        self.is_member_asleep = False
        self.callbacks.pending.clear()  # Under gevent, the thread that runs them lives on in the child.
        self._close_self_pipe()


def _program() -> str:
    folder, name = os.path.split(os.fsencode(sys.argv[0] if sys.argv else "").decode(errors="replace"))
    name = os.path.basename(folder) if name == "__main__.py" else "python" if name in ("", "-", "-c") else name
    return " ".join([name, *filter(str.isalpha, sys.argv[1:2])] if name == "writeguard" else [name])[:100]


@cache
def _where(pid: int) -> str:
    """Name this process for all its members. The random part is for containers, which can share the rest."""
    return f"of process {pid} on {printable(platform.node())[:64]} [{os.urandom(4).hex()}]"


threads.register_at_fork(after_in_child=_where.cache_clear)
