"""Taking turns at a SQLite file, by a lock on another file. SQLite's own lock makes its waiters poll, and some starve.

That file also says which process has the turn, for messages, and how far the log has ever been written.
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
        self._no_fork = no_fork  # It is held while a descriptor is on its way to where a forked child would find it.
        self._own = files.open_for_locking(path)
        self._held: int | None = None  # the descriptor through which it has the turn, or may have
        self._waiter: _Waiter | None = None
        self._signature = b"%-*d" % (_PID_BYTES, os.getpid())

    def take(self, timeout: float) -> bool:
        """Return whether it got the turn within this many seconds."""
        self._held = self._own  # This is first, since an interrupt may come just after the lock is taken.
        if not files.lock(self._own, waits=False):
            self._held = None
            if timeout:
                self._wait(timeout)
            if self._held is None:
                return False
        self._write(self._signature)
        return True

    def end(self, position: int = 0) -> None:
        """End the turn, if it has it. `position` is that of the entry which it has written."""
        if (held := self._held) is not None:
            self._write(b"%*s%-20d" % (_PID_BYTES, b"", position) if position else b" " * _PID_BYTES)
            files.unlock(held)
            self._held = None
            if held != self._own:
                threads.close(held)

    def close(self) -> None:
        """It only closes, so that a forked child can use it too."""
        threads.close(self._own)
        if self._held is not None and self._held != self._own:
            threads.close(self._held)

    def leave_to_the_parent(self) -> None:
        """Call this in a forked child, which lacks the thread that would close the waiter's descriptor."""
        if self._waiter is not None and (descriptor := self._waiter.descriptor) is not None:
            threads.close(descriptor)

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
        return files.locker_of(self._path)  # It was stopped just before it signed, or just after it wiped that.

    def _wait(self, timeout: float) -> None:
        with self._no_fork:
            if self._waiter is None or not self._waiter.want():
                self._waiter = _Waiter(self._path)
        if (descriptor := self._waiter.take(timeout)) is not None:
            with self._no_fork:
                self._held, self._waiter = descriptor, None

    def _write(self, text: bytes) -> None:
        try:
            files.write_at_the_start(self._own, text)
        except OSError as error:  # Turns don't depend on it, and the disk may be full.
            if error.errno is None:  # It is a signal handler's, such as TimeoutError.
                raise


class _Waiter:
    """A thread that waits for the lock. Nothing can end that wait, and the member has to be able to stop waiting."""

    def __init__(self, path: Path) -> None:
        self.descriptor: int | None = None  # until the thread has the lock and has passed it on or given it up
        self._is_wanted = True
        self._mutex, self._is_locked = threads.new_lock(), threads.new_lock()
        self._is_locked.acquire()
        descriptor = self.descriptor = files.open_for_locking(path)
        threads.start_thread(lambda: self._run(descriptor), "writeguard turn")

    def want(self) -> bool:
        """Return `False` if it is too late, since the thread has got the lock and given it up."""
        with self._mutex:
            self._is_wanted = True
            return self.descriptor is not None

    def take(self, timeout: float) -> int | None:
        """Return the locked descriptor, or `None` if the time ran out."""
        is_locked = self._is_locked.acquire(timeout=timeout)
        with self._mutex:
            self._is_wanted = False
            return self.descriptor if is_locked or self._is_locked.acquire(blocking=False) else None

    def _run(self, descriptor: int) -> None:
        files.lock(descriptor, waits=True)
        with self._mutex:
            if self._is_wanted:
                self._is_locked.release()
                return
            self.descriptor = None
            files.unlock(descriptor)
            threads.close(descriptor)
