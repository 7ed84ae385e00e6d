"""Taking turns at a SQLite file, by a lock on another file. SQLite's own lock makes its waiters poll, and some starve.

That file also has the pid of the process that has the turn, for messages, and the last position ever written to the
log.
"""

import os
from _thread import RLock
from contextlib import suppress
from pathlib import Path

from ..._platform import files, threads

_PID_BYTES = 10


class Turns:
    def __init__(self, path: Path, no_fork: RLock) -> None:
        self._path = path
        # This is held while a new descriptor isn't yet stored where a forked child would find it.
        self._no_fork = no_fork
        self._own = files.open_for_locking(path)
        self._held: int | None = None  # It has the turn through this descriptor, or may have.
        self._waiter: _Waiter | None = None
        self._signature = b"%-*d" % (_PID_BYTES, os.getpid())

    def take(self, timeout: float) -> bool:
        """Return whether it got the turn within this many seconds."""
        self._held = self._own  # This is first, since an interrupt may come just after the lock is taken.
        if not files.lock(self._own, waits=False):
            self._held = self._wait(timeout) if timeout else None
            if self._held is None:
                return False
        self._write(self._signature)
        return True

    def end(self, position: int = 0) -> None:
        """End the turn, if it has it. `position` is that of the entry which it has written."""
        if self._held is not None:
            self._write(b"%*s%-20d" % (_PID_BYTES, b"", position) if position else b" " * _PID_BYTES)
            files.unlock(self._held)
            self._held = None

    def close(self) -> None:
        threads.close(self._own)
        if self._waiter is not None:
            self._waiter.stop()

    def leave_to_the_parent(self) -> None:
        """Call this before `close` in a forked child, which lacks the thread that would close the other descriptor."""
        if (waiter := self._waiter) is not None:
            self._waiter = None
            threads.close(waiter.descriptor)

    def excludes(self) -> bool:
        """In a turn, return whether the disk keeps others from taking it too."""
        other = files.open_for_locking(self._path)
        try:
            return not files.lock(other, waits=False)
        finally:
            threads.close(other)

    def last_position(self) -> int:
        written = self._path.read_bytes()[_PID_BYTES:].strip()
        return int(written) if written.isdigit() else 0

    def holder(self) -> int | None:
        """Return the pid of the process that has the turn."""
        with suppress(OSError):
            if signed := self._path.read_bytes()[:_PID_BYTES].strip():
                return int(signed) if signed.isdigit() else None
        # The holder was stopped just before it wrote its pid, or just after it wiped that.
        return files.locker_of(self._path)

    def _wait(self, timeout: float) -> int | None:
        if self._waiter is None:
            with self._no_fork:
                self._waiter = _Waiter(self._path)
        return self._waiter.descriptor if self._waiter.lock(timeout) else None

    def _write(self, text: bytes) -> None:
        try:
            files.write_at_the_start(self._own, text)
        except OSError as error:  # Turns don't depend on it, and the disk may be full.
            if error.errno is None:  # An error with no number comes from a signal handler, and isn't ours to drop.
                raise


class _Waiter:
    """A thread that waits for the file's lock. Nothing can end that wait, and the member has to be able to give up."""

    def __init__(self, path: Path) -> None:
        self.descriptor = files.open_for_locking(path)
        self._is_waiting = self._is_wanted = self._is_stopped = False
        self._mutex = threads.new_lock()
        self._asked, self._answered = threads.new_lock(), threads.new_lock()  # Each is released as a signal.
        self._asked.acquire()
        self._answered.acquire()
        threads.start_thread(self._run, "writeguard turn")

    def lock(self, timeout: float) -> bool:
        """Return whether the descriptor was locked in time. If the lock comes later, the thread unlocks it again."""
        with self._mutex:
            self._is_wanted = True
            self._ask()
        is_locked = self._answered.acquire(timeout=timeout)
        with self._mutex:
            self._is_wanted = False
            return is_locked or self._answered.acquire(blocking=False)

    def stop(self) -> None:
        with self._mutex:
            self._is_stopped = True
            self._ask()

    def _ask(self) -> None:
        if not self._is_waiting:
            self._is_waiting = True
            self._asked.release()

    def _run(self) -> None:
        while self._asked.acquire() and not self._is_stopped:
            files.lock(self.descriptor, waits=True)
            with self._mutex:
                self._is_waiting = False
                if self._is_wanted:
                    self._answered.release()
                    continue
                files.unlock(self.descriptor)
                if self._is_stopped:
                    break
        threads.close(self.descriptor)
