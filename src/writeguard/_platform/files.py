"""Locks on files and folders, and the other ways in which files differ between systems.

The kernel ends such a lock when its process dies.
"""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_OF_THE_DISK = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EMFILE, errno.ENFILE}

if sys.platform == "win32":
    import time
    import zlib

    from . import clocks, kernel32

    # Windows can't delete a folder that is in use, so ENOENT there means that a name is too long, which won't pass.
    ERRORS_THAT_MAY_PASS = _OF_THE_DISK

    _LOCKED_BYTE = 1 << 30  # Nobody else may read a locked byte, so this one lies far past any contents.
    _LONGEST_WAIT = 2.0  # A reader is waited for this many seconds.

    def open_for_locking(path: str | os.PathLike[str]) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_BINARY)

    def open_for_looking(path: str | os.PathLike[str]) -> int:
        return os.open(path, os.O_RDONLY | os.O_BINARY)

    def lock(descriptor: int, *, waits: bool) -> bool:
        return kernel32.lock_byte(descriptor, _LOCKED_BYTE, is_exclusive=True, waits=waits)

    def unlock(descriptor: int) -> None:
        kernel32.unlock_byte(descriptor, _LOCKED_BYTE)

    def is_locked(descriptor: int) -> bool:
        """Test with a shared lock, so that two who test at once don't see each other."""
        if is_free := kernel32.lock_byte(descriptor, _LOCKED_BYTE, is_exclusive=False, waits=False):
            unlock(descriptor)
        return not is_free

    def write_at_the_start(descriptor: int, data: bytes) -> None:
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, data)

    def locker_of(path: str | os.PathLike[str]) -> int | None:
        return None

    @contextmanager
    def locked_folder(path: str) -> Iterator[None]:
        """Lock a folder, and make it if need be. Windows can't lock one, so each has a byte in a file beside it."""
        top, name = os.path.split(path)
        descriptor, offset = open_for_locking(os.path.join(top, "locks")), zlib.crc32(os.fsencode(name))
        try:
            kernel32.lock_byte(descriptor, offset, is_exclusive=True, waits=True)
            os.makedirs(path, exist_ok=True)
            yield
        finally:
            kernel32.unlock_byte(descriptor, offset)
            os.close(descriptor)

    def despite_readers(change: Callable[..., None], *names: str | os.PathLike[str]) -> None:
        """Replace or delete a file, retrying while another process reads it, which Windows forbids."""
        deadline = clocks.monotonic() + _LONGEST_WAIT
        while clocks.monotonic() < deadline:
            with suppress(PermissionError):
                return change(*names)
            time.sleep(0.005)
        return change(*names)

    def changed_at(status: os.stat_result) -> float:
        return status.st_mtime  # On Windows, `st_ctime` is when the file was made.

    def private_folder(name: str, within: str | None) -> str:
        top = within or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")
        return os.path.join(top, f"writeguard-{name}")

    def per_user(name: str) -> str:
        return name

    def is_private(status: os.stat_result) -> bool:
        return True  # It inherits the permissions of the user's own folder above it.

else:
    import fcntl

    ERRORS_THAT_MAY_PASS = {*_OF_THE_DISK, errno.ENOENT}

    def open_for_locking(path: str | os.PathLike[str]) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def open_for_looking(path: str | os.PathLike[str]) -> int:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)

    def lock(descriptor: int, *, waits: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def is_locked(descriptor: int) -> bool:
        """Test with a shared lock, so that two who test at once don't see each other."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        unlock(descriptor)
        return False

    def write_at_the_start(descriptor: int, data: bytes) -> None:
        os.pwrite(descriptor, data, 0)

    def locker_of(path: str | os.PathLike[str]) -> int | None:
        """Return the pid of the process that has locked this file. Only Linux tells."""
        with suppress(OSError), open("/proc/locks", encoding="ascii") as locks:
            inode = f":{os.stat(path).st_ino}"
            for _, kind, *_, pid, file, _, _ in map(str.split, locks):
                if kind == "FLOCK" and file.endswith(inode):
                    return int(pid)
        return None

    @contextmanager
    def locked_folder(path: str) -> Iterator[None]:
        """Lock a folder, and make it if need be. The block may remove it."""
        while True:
            with suppress(FileExistsError):
                os.mkdir(path, 0o700)
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if _is_still(path, descriptor):
                    yield
                    return
            finally:
                os.close(descriptor)

    def _is_still(path: str, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(path))
        except FileNotFoundError:
            return False

    def despite_readers(change: Callable[..., None], *names: str | os.PathLike[str]) -> None:
        change(*names)

    def changed_at(status: os.stat_result) -> float:
        return status.st_ctime  # Unlike `st_mtime`, no program can set this back.

    def private_folder(name: str, within: str | None) -> str:
        # It isn't in TMPDIR, which an agent may set differently for its hooks and for its shell. On macOS, the sandbox
        # of Gemini CLI can write to ~/.cache, and not to /tmp.
        top = os.path.expanduser("~/.cache") if sys.platform == "darwin" else "/tmp"
        return os.path.join(within or top, f"writeguard-{os.getuid()}-{name}")

    def per_user(name: str) -> str:
        return f"{name}-{os.getuid()}"

    def is_private(status: os.stat_result) -> bool:
        return status.st_uid == os.getuid() and not status.st_mode & 0o077
