"""Who is calling: which task or thread, and whether an event loop runs here. Imports neither loop."""

import itertools
import sys
import threading
from typing import Any
from weakref import WeakKeyDictionary

from .._values.text import printable

# Ids and names of tasks and threads are reused, so each gets a number that isn't.
_numbers = itertools.count(1)
_task_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_this_thread = threading.local()


def caller_name() -> str:
    """An agent name for the current task, else the current thread."""
    if (task := _ask("asyncio", "current_task") or _ask("trio.lowlevel", "current_task")) is not None:
        if task not in _task_names:
            _task_names[task] = _new_name("task", task.get_name() if hasattr(task, "get_name") else task.name)
        return _task_names[task]
    if not hasattr(_this_thread, "name"):
        _this_thread.name = _new_name("thread", threading.current_thread().name)
    return str(_this_thread.name)


def is_on_event_loop() -> bool:
    return (_ask("asyncio", "get_running_loop") or _ask("trio.lowlevel", "current_trio_token")) is not None


def _ask(module: str, function: str) -> Any:
    # Another thread may be halfway through importing the module. Then it isn't running on this one.
    ask = getattr(sys.modules.get(module), function, None)
    try:
        return None if ask is None else ask()
    except RuntimeError:
        return None


def _new_name(kind: str, label: str) -> str:
    return f"{kind} {next(_numbers)} ({printable(label)[:100]})"
