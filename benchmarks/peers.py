"""Each contender behind one interface, used as its own documentation says.

To be fair to the peers, their paths are parsed before the clock starts, and the locks that are merely held are put
into a scanning table without the scan.
"""

import asyncio
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import treelock
from timing import Trial, timed
from workload import request_and_release
from wsgidav.dav_error import DAVError
from wsgidav.lock_man.lock_manager import LockManager
from wsgidav.lock_man.lock_storage import LockStorageDict

from writeguard import WriteGuard

Held = Iterable[tuple[str, str]]
HOUR = 3600
LOOP = asyncio.new_event_loop()


class Guard:
    name = "writeguard"

    def __init__(self, **options: Any) -> None:
        self.guard = WriteGuard(**options)

    def fill(self, locks: Held) -> None:
        for agent, path in locks:
            assert self.guard.request(agent, path)

    def cycle(self, paths: Sequence[str]) -> Trial:
        return request_and_release(self.guard, paths)

    def gate(self, paths: Sequence[str]) -> Trial:
        """For paths that "me" holds."""

        def work() -> None:
            for path in paths:
                self.guard.authorize("me", path)

        return timed(work, len(paths))

    def sweep(self, agent: str) -> int:
        return len(self.guard.release_agent(agent))

    def hold(self, agent: str, path: str) -> Any:
        return self.guard.hold(agent, path)


class AsyncGuard(Guard):
    name = "writeguard, async"

    def cycle(self, paths: Sequence[str]) -> Trial:
        async def work() -> None:
            for path in paths:
                async with self.guard.hold("me", path):
                    pass

        return timed(lambda: LOOP.run_until_complete(work()), len(paths))


class TreeLock:
    name = "treelock"

    def __init__(self) -> None:
        self.lock = treelock.TreeLock()
        self.entered: list[Any] = []
        self.parsed: dict[str, PurePosixPath] = {}

    def fill(self, locks: Held) -> None:
        async def enter() -> None:
            for _, path in locks:
                self.entered.append(self.lock(read=[], write=[PurePosixPath(path)]))
                await self.entered[-1].__aenter__()

        LOOP.run_until_complete(enter())

    def cycle(self, paths: Sequence[str]) -> Trial:
        parsed = list(map(PurePosixPath, paths))

        async def work() -> None:
            for path in parsed:
                async with self.lock(read=[], write=[path]):
                    pass

        return timed(lambda: LOOP.run_until_complete(work()), len(paths))

    def hold(self, agent: str, path: str) -> Any:
        if path not in self.parsed:
            self.parsed[path] = PurePosixPath(path)
        return self.lock(read=[], write=[self.parsed[path]])


class NotWaiting:
    """A table that can only say no. Its callers wait on a `threading.Condition`, which each release notifies."""

    def __init__(self) -> None:
        self.released = threading.Condition()

    def take(self, agent: str, path: str) -> Any:
        raise NotImplementedError

    def give(self, token: Any) -> None:
        raise NotImplementedError

    def cycle(self, paths: Sequence[str]) -> Trial:
        def work() -> None:
            for path in paths:
                token = self.take("me", path)
                assert token
                self.give(token)

        return timed(work, len(paths))

    @contextmanager
    def hold(self, agent: str, path: str) -> Iterator[None]:
        with self.released:
            token = self.released.wait_for(lambda: self.take(agent, path))
        yield
        with self.released:
            self.give(token)
            self.released.notify_all()


class WsgiDav(NotWaiting):
    """Its locks always have a lease. It has no sweep, so the host remembers each agent's tokens."""

    name = "WsgiDAV"

    def __init__(self) -> None:
        super().__init__()
        self.manager = LockManager(LockStorageDict())
        self.tokens: dict[str, list[str]] = {}

    def fill(self, locks: Held) -> None:
        for agent, path in locks:
            lock = self.manager._generate_lock(agent, "write", "exclusive", "infinity", b"", path, HOUR)
            self.tokens.setdefault(agent, []).append(lock["token"])

    def take(self, agent: str, path: str) -> Any:
        try:
            return self.manager.acquire(
                url=path,
                lock_type="write",
                lock_scope="exclusive",
                lock_depth="infinity",
                lock_owner=b"",
                timeout=HOUR,
                principal=agent,
                token_list=[],
            )["token"]
        except DAVError:
            return None

    def give(self, token: Any) -> None:
        self.manager.release(token)

    def gate(self, paths: Sequence[str]) -> Trial:
        def work() -> None:
            for path, token in zip(paths, self.tokens["me"], strict=False):
                self.manager.check_write_permission(url=path, depth="infinity", token_list=[token], principal="me")

        return timed(work, len(paths))

    def sweep(self, agent: str) -> int:
        return len([self.manager.release(token) for token in self.tokens.pop(agent)])


class ScannedDict(NotWaiting):
    """What people write for themselves. It checks no input, and has no leases, readers or explanations."""

    name = "scanned dict"

    def __init__(self) -> None:
        super().__init__()
        self.mutex = threading.Lock()
        self.owners: dict[str, str] = {}  # by path, with a trailing slash

    def fill(self, locks: Held) -> None:
        self.owners.update((path + "/", agent) for agent, path in locks)

    def take(self, agent: str, path: str) -> Any:
        path += "/"
        with self.mutex:
            for other, owner in self.owners.items():
                if (other.startswith(path) or path.startswith(other)) and owner != agent:
                    return None
            self.owners[path] = agent
            return path

    def give(self, token: Any) -> None:
        with self.mutex:
            del self.owners[token]

    def covers(self, agent: str, path: str) -> bool:
        with self.mutex:
            return any(owner == agent and path.startswith(other) for other, owner in self.owners.items())

    def gate(self, paths: Sequence[str]) -> Trial:
        return timed(lambda: [self.covers("me", path + "/") for path in paths], len(paths))

    def sweep(self, agent: str) -> int:
        with self.mutex:
            return len([self.owners.pop(path) for path, owner in list(self.owners.items()) if owner == agent])


class ThreadMutex:
    """The limit for threads: one lock for the whole tree, so nothing can be held beside it."""

    name = "threading.Lock"

    def __init__(self) -> None:
        self.lock: Any = threading.Lock()

    def cycle(self, paths: Sequence[str]) -> Trial:
        def work() -> None:
            for _ in paths:
                with self.lock:
                    pass

        return timed(work, len(paths))

    def hold(self, agent: str, path: str) -> Any:
        return self.lock


class TaskMutex(ThreadMutex):
    name = "asyncio.Lock"

    def __init__(self) -> None:
        self.lock = asyncio.Lock()

    def cycle(self, paths: Sequence[str]) -> Trial:
        async def work() -> None:
            for _ in paths:
                async with self.lock:
                    pass

        return timed(lambda: LOOP.run_until_complete(work()), len(paths))
