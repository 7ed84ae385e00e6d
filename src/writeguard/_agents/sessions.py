"""The coding agents that one user is running, as their hooks record them. Each *session* has a small folder.

They aren't kept in a checkout, since an agent may work in several, and exit outside any.
"""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from .._platform import files
from .._platform.processes import namespace, origin_of_starts, program, status

# These programs may stand between a coding agent and the command of its hook.
_LAUNCHERS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "busybox", "env", "timeout", "uv", "uvx"}
_LAUNCHERS |= {"cmd", "powershell", "pwsh", "writeguard", "writeguard-hook"}  # These do so on Windows.


class ProcessId(NamedTuple):
    pid: int
    start: str  # This tells it from a later process with the same pid.
    namespace: str  # The pid means this process only in this namespace.

    def has_ended(self) -> bool:
        """Return `False` where that can't be seen, as from inside a sandbox."""
        with suppress(PermissionError):
            return self.namespace == namespace() and process(self.pid) != self
        return False


def process(pid: int) -> ProcessId | None:
    return None if (found := status(pid)) is None else ProcessId(pid, found.start, namespace())


def ancestors() -> Iterator[ProcessId]:
    """Yield this process's ancestors, nearest first, as far up as a sandbox lets them be seen."""
    pid, here = os.getppid(), namespace()
    with suppress(PermissionError):
        while pid and (found := status(pid)) is not None:
            yield ProcessId(pid, found.start, here)
            pid = found.parent


def starter() -> ProcessId | None:
    """Return the nearest ancestor that is no shell, or `None` if that can't be seen."""
    with suppress(PermissionError):
        return next((ancestor for ancestor in ancestors() if program(ancestor.pid) not in _LAUNCHERS), None)
    return None


SANDBOX_VARIABLE = "WRITEGUARD_SANDBOX"

# A killed agent's session is kept for the first of these many seconds, and what an author has read for the second.
_KILLED_STAY, _AUTHORS_STAY = 3600, 7 * 86_400


class Session(NamedTuple):
    key: str  # This is its folder's name, and the agent's too unless it was given one.
    kind: str
    name: str
    explicit: str | None  # Its environment gave it this name, which may have been meant for another agent.
    id: str | None  # This is the `session_id` of its events.
    process: ProcessId | None
    names_a_table: bool = False  # Its hooks were given a table, so its commands mustn't use the default one.


def key_of(kind: str, known_by: ProcessId | str) -> str:
    if isinstance(known_by, str):
        return f"{kind}-{digest(known_by)[:8]}"
    # The host's name has no part in it, since a laptop's changes with the network.
    return f"{kind}-{known_by.pid}-{digest([known_by, origin_of_starts()])[:4]}"


def sandbox_of(kind: str) -> str | None:
    """Return a name for the sandbox that Gemini CLI runs in on macOS, which hides all processes, if it runs in one."""
    name = os.path.basename(os.environ.get("TMPDIR", ""))
    return name if name.startswith(f"{kind}-sandbox-") else None


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def sessions() -> list[Session]:
    try:
        keys = os.listdir(_checked(_top()))
    except (FileNotFoundError, PermissionError):
        return []
    return [session for key in sorted(keys) if (session := SessionFolder(key).session()) is not None]


def sweep() -> None:
    """Remove what is left of agents that were killed, and what authors have read once they have long been away.

    A killed agent's session stays for a while, since that is how others learn that its locks can be ended.
    """
    now = time.time()
    for key in os.listdir(_checked(_top())):
        with suppress(FileNotFoundError, NotADirectoryError):
            folder = SessionFolder(key)
            session, age = folder.session(), now - os.path.getmtime(os.path.join(folder.path, ""))
            process = None if session is None else session.process
            has_ended = process is not None and process.has_ended()
            if os.path.isdir(folder.path) and (has_ended or (process is None and age > _AUTHORS_STAY)):
                with folder.locked():
                    if has_ended and folder.read("ended") is None:
                        folder.write("ended", now)
                    elif folder.session() == session and age > _KILLED_STAY:
                        folder.clear()


class SessionFolder:
    """One session's folder.

    Anyone may read it, but writing needs `locked`, since an agent runs several hooks at once.
    """

    def __init__(self, key: str) -> None:
        self.path = os.path.join(_top(), key)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, and make it if need be. It is removed afterwards if it is empty."""
        with suppress(FileExistsError):
            os.makedirs(_top(), 0o700)
        _checked(_top())
        with files.locked_folder(self.path):
            try:
                yield
            finally:
                with suppress(OSError):
                    os.rmdir(self.path)

    def session(self) -> Session | None:
        if (fields := self.read("session")) is None:
            return None
        session = Session(*fields)
        return session._replace(process=session.process and ProcessId(*session.process))

    def read(self, name: str) -> Any:
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                # The file is empty if the machine crashed while it was written.
                return json.loads(file.read() or b"null")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, value: object) -> None:
        with open(draft := os.path.join(self.path, "draft"), "w", encoding="ascii") as file:
            file.write(json.dumps(value))
        files.despite_readers(os.replace, draft, os.path.join(self.path, name))

    def clear(self) -> None:
        for name in os.listdir(self.path):
            files.despite_readers(os.unlink, os.path.join(self.path, name))


def _top() -> str:
    return files.private_folder("agents-2", os.environ.get(SANDBOX_VARIABLE))


def _checked(top: str) -> str:
    status = os.lstat(top)
    if not stat.S_ISDIR(status.st_mode) or not files.is_private(status):
        raise PermissionError(f"{top} isn't a folder of yours alone, so no agent can be recorded there. Remove it.")
    return top
