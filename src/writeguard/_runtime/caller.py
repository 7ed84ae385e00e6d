"""Who is calling: which task or thread, and whether an event loop runs here. Imports neither loop."""

import itertools
import sys
import threading
from typing import Any

from .._values.text import printable

# The ids and names of tasks and threads are reused, so each name gets a number that isn't.
_numbers = itertools.count(1)


def new_caller_name() -> str:
    """Make up an agent's name, which no other call returns, that shows which task or thread is calling."""
    caller = current_task() or threading.current_thread()
    kind = "thread" if isinstance(caller, threading.Thread) else "task"
    label = caller.get_name() if hasattr(caller, "get_name") else caller.name
    return f"{kind} {next(_numbers)} ({printable(label)[:100]})"


def is_on_event_loop() -> bool:
    return (_ask("asyncio", "get_running_loop") or _ask("trio.lowlevel", "current_trio_token")) is not None


def current_task() -> Any:
    """Return the running task, or `None`. Every block asks, so this avoids further calls and exceptions."""
    modules = sys.modules
    try:
        loop = modules["asyncio"]._get_running_loop() if "asyncio" in modules else None
    except AttributeError:  # Another thread is halfway through importing it.
        loop = None
    if loop is not None and (task := modules["asyncio"].current_task(loop)) is not None:
        return task
    return current_trio_task() if "trio.lowlevel" in modules else None  # trio may be running as a guest on that loop.


def current_asyncio_task() -> Any:
    return _ask("asyncio", "current_task")


def current_trio_task() -> Any:
    if (lowlevel := sys.modules.get("trio.lowlevel")) is None:
        return None
    is_in_task = getattr(lowlevel, "in_trio_task", None)  # It is new in trio 0.29.
    return _ask("trio.lowlevel", "current_task") if is_in_task is None or is_in_task() else None


def _ask(module: str, function: str) -> Any:
    # Another thread may be halfway through importing the module. Then it isn't running on this one.
    ask = getattr(sys.modules.get(module), function, None)
    try:
        return None if ask is None else ask()
    except RuntimeError:
        return None
