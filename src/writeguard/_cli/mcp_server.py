"""The command `mcp`: an agent's locks as tools for a model, over standard input and output."""

import os
import signal
import threading
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import ParamSpec

from msgspec.structs import replace

from .. import Lock, LockConflict, LockLost, StateError, WriteGuard, WriteGuardError
from .._project import leases
from .._project.agents import required_agent
from .._project.leases import Leases
from .._project.project import Project
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.snapshot import Filter
from .._values.text import listing, needs_extra, printable
from .names import Typed, project_for

P = ParamSpec("P")

_LEASE, _RENEW_EVERY = 30.0, 5.0  # seconds. A server that is killed leaves its locks for no longer than the lease
_MOST_LINES = 200  # of an answer, which has to fit in a model's context

_INSTRUCTIONS = (
    "Other agents edit this project at the same time. Call lock before you edit, create, move or delete files, and "
    "unlock when you have finished with them. If a lock is refused, leave those files alone and work on others."
)


def mcp(options: Namespace) -> int:
    try:
        from mcp.server import MCPServer
        from mcp.server.mcpserver.exceptions import ToolError
        from mcp.types import ToolAnnotations
    except ImportError as error:
        raise ValueError(needs_extra("mcp", "mcp")) from error

    def explaining(tool: Callable[P, str]) -> Callable[P, str]:
        @wraps(tool)
        def call(*args: P.args, **named: P.kwargs) -> str:
            try:
                return tool(*args, **named)
            except (WriteGuardError, ValueError, OSError) as error:
                raise ToolError(printable(str(error))) from error  # the SDK hides the text of any other

        return call

    agent, project = required_agent(options.agent), project_for(options)
    with project.guard() as guard, _Tools(guard, project, agent).renewing() as tools:
        server = MCPServer("writeguard", instructions=_INSTRUCTIONS, log_level="WARNING")
        for tool in (tools.lock, tools.unlock, tools.check, tools.list_locks):
            only_reads = tool in (tools.check, tools.list_locks)
            hints = ToolAnnotations(read_only_hint=only_reads, destructive_hint=False, open_world_hint=False)
            description = " ".join((tool.__doc__ or "").split())
            server.tool(description=description, annotations=hints, structured_output=False)(explaining(tool))
        server.run()
    return 0


class _Tools:
    """The docstrings of the four tools are for the model."""

    def __init__(self, guard: WriteGuard, project: Project, agent: str) -> None:
        self._guard = guard
        self._project = project
        self._agent = agent
        self._leases = Leases(guard, project.style, agent, taker=f"mcp-{os.urandom(4).hex()}")
        self._held: dict[int, Lock] = {}
        self._lost: list[str] = []  # paths that the model hasn't been told of yet
        self._busy = threading.RLock()

    def lock(self, paths: list[str], note: str | None = None) -> str:
        """Call this before you edit, create, move or delete files, so that no other agent changes them meanwhile.

        `paths` are files or folders, relative to the project's root; a folder covers all that is in it. `note` tells
        others what you are doing. You get all of the paths or none, and keep them until you unlock them or disconnect.
        If you are refused, the answer says who has them: don't write to them, and work on something else.
        """
        names, lines = self._understand(paths)
        with self._busy:
            try:
                locks = self._leases.lock(names, (), _LEASE, note)
            except LockConflict as refusal:
                return self._answer([*lines, f"Not locked. {refusal}"])
            lines.append(f"Locked {leases.places_of(locks)}. Unlock when you have finished.")
            return self._answer(lines, expected_to_end={lock.paths for lock in locks})

    def unlock(self, paths: list[str] | None = None) -> str:
        """Call this as soon as you have finished with files that you locked, so that other agents can have them.

        It ends your own locks at or under `paths`, which are relative to the project's root, or without them, all.
        """
        names, lines = ([], []) if paths is None else self._understand(paths)
        asked = self._spelled(names)
        with self._busy:
            outcome = self._leases.unlock(names)
            lines += leases.unlocked(self._agent, outcome, asked)
            return self._answer(lines, expected_to_end={lock.paths for lock in outcome.released})

    def check(self, paths: list[str]) -> str:
        """Call this while you plan, to learn whether another agent has locked any of these files or folders.

        `paths` are relative to the project's root. It takes no lock, so call lock before you write.
        """
        names, lines = self._understand(paths)
        denied = leases.in_the_way(self._guard, self._agent, names)
        free = f"{leases.free(self._spelled(names), self._agent)}."
        return self._answer([*lines, free if denied is None else str(denied)])

    def list_locks(self, paths: list[str] | None = None) -> str:
        """Call this to see who is working where, for what and for how long, as when you choose what to work on next.

        With `paths`, which are relative to the project's root, it lists only what overlaps them.
        """
        names, lines = self._understand(paths) if paths else ([], [])
        snapshot = replace(Filter(self._spelled(names), None).narrow(self._guard.snapshot()), members=())
        return self._answer([*lines, f"You are {self._agent}.", *str(snapshot).split("\n")])

    @contextmanager
    def renewing(self) -> "Iterator[_Tools]":
        done = threading.Event()

        def renew() -> None:
            while not done.wait(_RENEW_EVERY):
                with self._busy, suppress(StateError):  # the next renewal finds what was lost meanwhile
                    self._note_what_is_held()
                    for token in self._held:
                        with suppress(LockLost):
                            self._guard.renew(self._agent, token, _LEASE)

        def on_signal(number: int, _: object) -> None:
            try:
                self._release_all()
            finally:
                os._exit(128 + number)  # the SDK's thread that reads the input would keep the process from ending

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield self
        finally:
            done.set()
            self._release_all()

    def _release_all(self) -> None:
        with self._busy:
            for lock in self._leases.taken():
                self._guard.release(self._agent, lock)

    def _note_what_is_held(self, expected_to_end: Collection[tuple[str, ...]] = ()) -> None:
        before, self._held = self._held, {lock.token: lock for lock in self._leases.taken()}
        ended = (lock for token, lock in before.items() if token not in self._held)
        self._lost += (path for lock in ended if lock.paths not in expected_to_end for path in lock.paths)

    def _understand(self, paths: list[str]) -> tuple[list[LiteralName], list[str]]:
        if not paths:
            raise ValueError("paths is empty. Name at least one file or folder; '.' is the whole project.")
        remarks: list[str] = []
        return Typed(remarks.append, str(self._project.root)).names(paths), remarks

    def _spelled(self, names: list[LiteralName]) -> tuple[str, ...]:
        return places(self._project.style, tuple(names)).paths

    def _answer(self, lines: list[str], expected_to_end: Collection[tuple[str, ...]] = ()) -> str:
        with self._busy:
            self._note_what_is_held(expected_to_end)
            if self._lost:
                lines.insert(0, f"You have lost your lock on {listing(self._lost)}. Lock and read that again.")
                self._lost = []
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"There are {len(lines) - _MOST_LINES:,} more lines. Ask about fewer paths."]
        return "\n".join(map(printable, lines))
