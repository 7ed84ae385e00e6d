"""The MCP server: an agent's locks as tools for a model, over standard input and output."""

import asyncio
import inspect
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec

import anyio

from .. import Lock, WriteGuardError
from .._checkout import init_notes
from .._internal import Project
from .._values.text import excerpt, needs_extra, printable
from .mcp_tools import Tools, newly_locked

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


async def _serve(answer_calls: Callable[[], Awaitable[None]], tools: Tools) -> None:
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
