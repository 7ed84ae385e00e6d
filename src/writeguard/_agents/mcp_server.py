"""The MCP server: an agent's locks as tools for a model, over standard input and output."""

import asyncio
import inspect
import os
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec

import anyio
from msgspec.structs import replace

from .. import Lock, LockConflict, WriteGuard, WriteGuardError
from .._git import init_notes
from .._internal import Project
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.snapshot import Filter
from .._values.text import excerpt, listing, needs_extra, printable
from . import leases
from .leases import Leases, explained
from .typed_paths import Typed

P = ParamSpec("P")

_INSTRUCTIONS = (
    "Other agents edit this project at the same time. Call lock before you edit, create, move or delete files, and "
    "unlock when you have finished with them. If a lock is refused, leave those files alone and work on others."
)
_INSTRUCTIONS_WITH_HOOKS = (
    "Other agents edit this project at the same time. Your edits are guarded already, so they need no lock. Call lock "
    "only to keep others out of some files for a whole task, and unlock as soon as that is done."
)
_session: ContextVar[str | None] = ContextVar("session", default=None)


def serve(project: Project, agent_of: Callable[[str | None], str | None]) -> None:
    """Serve until the input ends. `agent_of` names the asking agent, given the session that Codex sends with a call."""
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
                raise ToolError(printable(str(error))) from error  # The SDK hides the text of any other kind of error.

        return call

    class Server(MCPServer):
        async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
            # The SDK would drop an unknown argument, and `unlock` with no paths ends every lock.
            if name in offered and (unknown := arguments.keys() - inspect.signature(offered[name]).parameters):
                raise ToolError(f"{name} has no argument {excerpt(min(unknown))}. Pass the files as a list in 'paths'.")
            meta = context.request_context.meta or {}
            _session.set(meta.get("sessionId") if isinstance(meta.get("sessionId"), str) else None)
            new: list[Lock] = []
            newly_locked.set(new)
            try:
                result = await super().call_tool(name, arguments, context)
                await anyio.lowlevel.checkpoint()
            except anyio.get_cancelled_exc_class():  # The model won't hear that it has these locks.
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(tools.give_back, new)
                raise
            return result

    unnamed = f"mcp-{os.getpid()}-{os.urandom(2).hex()}"
    instructions = _INSTRUCTIONS_WITH_HOOKS if init_notes(str(project.root)) else _INSTRUCTIONS
    with project.guard() as guard:
        # The agent is looked up at each call, since it may start its servers before its first hook.
        tools = Tools(guard, project, lambda: agent_of(_session.get()) or unnamed)
        offered: dict[str, Any] = {t.__name__: t for t in (tools.lock, tools.unlock, tools.check, tools.list_locks)}
        server = Server("writeguard", instructions=instructions, log_level="WARNING")
        for name, tool in offered.items():
            only_reads, ends = name in ("check", "list_locks"), name == "unlock"
            hints = ToolAnnotations(read_only_hint=only_reads, destructive_hint=ends, open_world_hint=False)
            description = " ".join(tool.__doc__.split())
            server.tool(description=description, annotations=hints, structured_output=False)(explaining(tool))
        anyio.run(_serve, server.run_stdio_async, tools)


async def _serve(answer_calls: Callable[[], Awaitable[None]], tools: "Tools") -> None:
    """Answer until the input ends or a signal comes, and then release the locks."""

    def on_signal(number: int, _: object) -> None:
        try:
            tools.release_all()
        finally:
            # Otherwise the SDK's thread that reads the input would keep the process from ending.
            os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        if sys.platform == "win32":  # There the event loop wakes for any handler.
            signal.signal(number, on_signal)
        # An idle loop would sleep through a signal that came just before its wait, or that went to another thread.
        else:
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number, None)
    try:
        await answer_calls()
    finally:
        tools.release_all()


# What the tools do. Their docstrings are for the model.


_LONGEST_WAIT = 50  # This is in seconds. A client may give up on a tool after a minute.
_MOST_LINES, _LONGEST_LINE, _MOST_CHARACTERS = 200, 2000, 16_000  # An answer has to fit in a model's context.

# The call that is being answered has taken these locks.
newly_locked: ContextVar[list[Lock]] = ContextVar("newly_locked")


class Tools:
    def __init__(self, guard: WriteGuard, project: Project, caller: Callable[[], str]) -> None:
        self._guard = guard
        self._project = project
        self._caller = caller
        self._origin = f"mcp-{os.urandom(4).hex()}"
        # These two are kept by agent, since Codex may use one server for several.
        self._held: dict[str, dict[int, Lock]] = {}
        # The model hasn't been told yet that it has lost these paths.
        self._lost: dict[str, list[str]] = defaultdict(list)
        self._busy = threading.RLock()

    def lock(self, paths: list[str], note: str | None = None, wait: float = 0) -> str:
        """Call this to keep other agents out of files for a whole task.

        `paths` are files or folders, relative to the project's root; a folder covers all that is in it. `note` tells
        others what you are doing. You get all of the paths or none, and keep them until you unlock them or disconnect.
        If another has one, it waits for up to `wait` seconds, which may be 50 at most. If you are refused, the answer
        says who has them: don't write to them, and work on something else.
        """
        if not 0 <= wait <= _LONGEST_WAIT:
            raise ValueError(f"wait must be from 0 to {_LONGEST_WAIT} seconds.")
        agent, (names, lines) = self._caller(), self._understand(paths)
        with ExitStack() as stack:
            # The other tools can answer during this wait. Its lock keeps the paths until each has its own.
            if wait:
                with suppress(LockConflict):  # The refusal below says who is still in the way.
                    stack.callback(self._guard.release, agent, self._guard.acquire(agent, *names, timeout=wait))
            stack.enter_context(self._busy)
            self._note_losses(agent)
            had = {lock.paths for lock in self._held[agent].values()}
            try:
                locks = self._leases(agent).lock(names, (), None, note)
            except LockConflict as refusal:
                return self._answer(agent, [*lines, f"Not locked. {explained(refusal.denied, self._project.root)}"])
            newly_locked.get().extend(lock for lock in locks if lock.paths not in had)
            self._note_what_is_held(agent)
            return self._answer(agent, [*lines, f"Locked {leases.places_of(locks)}. Unlock when you have finished."])

    def unlock(self, paths: list[str] | None = None) -> str:
        """Call this as soon as you have finished with files that you locked, so that other agents can have them.

        It ends your own locks at or under `paths`, which are relative to the project's root, or without them, all.
        """
        agent, (names, lines) = self._caller(), ([], []) if paths is None else self._understand(paths)
        asked = self._spelled(names)
        with self._busy:
            self._note_losses(agent)
            outcome = self._leases(agent).unlock(names)
            self._note_what_is_held(agent)
            return self._answer(agent, lines + leases.unlocked(agent, outcome, asked))

    def check(self, paths: list[str]) -> str:
        """Call this while you plan, to learn whether another agent has locked any of these files or folders.

        `paths` are relative to the project's root. It takes no lock.
        """
        agent, (names, lines) = self._caller(), self._understand(paths)
        if (denied := leases.in_the_way(self._guard, agent, names)) is not None:
            return self._answer(agent, [*lines, explained(denied, self._project.root)])
        return self._answer(agent, [*lines, f"{leases.free(self._spelled(names), agent)}."])

    def list_locks(self, paths: list[str] | None = None) -> str:
        """Call this to see who is working where, for what and for how long, as when you choose what to work on next.

        With `paths`, which are relative to the project's root, it lists only what overlaps them.
        """
        agent, (names, lines) = self._caller(), self._understand(paths) if paths else ([], [])
        snapshot = replace(Filter(self._spelled(names), None).narrow(self._guard.snapshot()), members=())
        return self._answer(agent, [*lines, f"You are {agent}.", *str(snapshot).split("\n")])

    # For the server

    def give_back(self, locks: list[Lock]) -> None:
        with self._busy:
            for lock in locks:
                self._guard.release(lock.agent, lock)
                self._held[lock.agent].pop(lock.token, None)

    def release_all(self) -> None:
        with self._busy:
            for agent in self._held:
                self._leases(agent).release_taken()

    def _leases(self, agent: str) -> Leases:
        return Leases(self._guard, self._project.style, agent, self._origin)

    def _note_what_is_held(self, agent: str) -> None:
        self._held[agent] = {lock.token: lock for lock in self._leases(agent).taken()}

    def _note_losses(self, agent: str) -> None:
        before = self._held.get(agent, {})
        self._note_what_is_held(agent)
        self._lost[agent] += (
            path for token in before if token not in self._held[agent] for path in before[token].paths
        )

    def _understand(self, paths: list[str]) -> tuple[list[LiteralName], list[str]]:
        if not paths:
            raise ValueError("paths is empty. Name at least one file or folder; '.' is the whole project.")
        remarks: list[str] = []
        return Typed(remarks.append, str(self._project.root)).names(paths), remarks

    def _spelled(self, names: list[LiteralName]) -> tuple[str, ...]:
        return places(self._project.style, tuple(names)).paths

    def _answer(self, agent: str, lines: list[str]) -> str:
        with self._busy:
            self._note_losses(agent)
            if lost := self._lost.pop(agent):
                lines.insert(0, f"You have lost your lock on {listing(lost)}. Lock and read that again.")
        return _bounded([printable(line) for line in lines])


def _bounded(lines: list[str]) -> str:
    """Cut an answer to size. A long line keeps both ends, where a sentence with a list in it has its meaning."""
    half = _LONGEST_LINE // 2
    kept = [line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}" for line in lines[:_MOST_LINES]]
    while sum(map(len, kept)) > _MOST_CHARACTERS:
        kept.pop()
    more = [f"There are {len(lines) - len(kept):,} more lines. Ask about fewer paths."] if lines[len(kept) :] else []
    return "\n".join(kept + more)
