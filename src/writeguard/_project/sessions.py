"""The coding agents that one user is running, as their hooks record them: a small folder for each.

They aren't kept in a checkout, since an agent works in several, and may exit in none.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from .processes import Process

SANDBOX_VARIABLE = "WRITEGUARD_SANDBOX"


class Session(NamedTuple):
    key: str  # its folder's name, and its own unless it was given one
    kind: str
    name: str
    stated: str | None  # what its environment named it, rightly or not
    id: str | None  # the `session_id` of its events
    process: Process | None


def key_of(kind: str, known_by: Process | str) -> str:
    if isinstance(known_by, str):
        return f"{kind}-{digest(known_by)[:8]}"
    return f"{kind}-{known_by.pid}-{digest([known_by, os.uname().nodename])[:4]}"


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def sessions() -> list[Session]:
    try:
        keys = os.listdir(_checked(_top()))
    except (FileNotFoundError, PermissionError):
        return []
    return [session for key in sorted(keys) if (session := SessionFolder(key).session()) is not None]


class SessionFolder:
    """Anyone may read it. Writing takes `locked`, since an agent runs several hooks at once."""

    def __init__(self, key: str) -> None:
        self.path = os.path.join(_top(), key)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The folder is there during the block, and afterwards if it has anything in it."""
        import fcntl

        while True:
            with suppress(FileExistsError):
                os.mkdir(_top(), 0o700)
            _checked(_top())
            with suppress(FileExistsError):
                os.mkdir(self.path, 0o700)
            try:
                descriptor = os.open(self.path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if self._is(descriptor):
                    try:
                        yield
                    finally:
                        with suppress(OSError):
                            os.rmdir(self.path)
                    return
            finally:
                os.close(descriptor)

    def session(self) -> Session | None:
        if (fields := self.read("session")) is None:
            return None
        *rest, process = fields
        return Session._make([*rest, process and Process(*process)])

    def read(self, name: str) -> Any:
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                return json.loads(file.read() or b"null")  # it is empty if the machine crashed as it was written
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, value: object) -> None:
        with open(draft := os.path.join(self.path, "draft"), "w", encoding="ascii") as file:
            file.write(json.dumps(value))
        os.replace(draft, os.path.join(self.path, name))

    def clear(self) -> None:
        for name in os.listdir(self.path):
            os.unlink(os.path.join(self.path, name))

    def _is(self, descriptor: int) -> bool:
        """Whoever had it before may have removed it."""
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(self.path))
        except FileNotFoundError:
            return False


def _top() -> str:
    # Not in TMPDIR, which an agent may set to one thing for its hooks and to another for its shell.
    return os.path.join(os.environ.get(SANDBOX_VARIABLE) or "/tmp", f"writeguard-{os.getuid()}-agents-1")


def _checked(top: str) -> str:
    status = os.lstat(top)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{top} isn't a folder of yours alone, so no agent can be recorded there. Remove it.")
    return top
