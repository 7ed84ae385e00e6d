"""Who is calling: which task or thread, and whether an event loop runs here. Imports neither loop."""

import itertools
import sys
import threading
import weakref
from contextvars import ContextVar
from typing import Any

from .._values.text import printable

# Ids and names of tasks and threads are reused, so each caller gets a number that isn't.
_numbers = itertools.count(1)
_caller: ContextVar["_Caller"] = ContextVar("writeguard.caller")
_marker: ContextVar[None] = ContextVar("writeguard.marker")


class _Caller:
    """One task or thread, in one `contextvars` context.

    A thread alone won't do: a pool's thread works for many callers, each in a context of its own, and so does a
    thread with greenlets.
    """

    def __init__(self, runner: object, name: str) -> None:
        self.name = name
        self._runner = weakref.ref(runner)
        self._token = _marker.set(None)

    def is_calling(self, runner: object) -> bool:
        if self._runner() is not runner:
            return False
        # A copied context inherits this object. But only the very context that gave a token takes it back.
        try:
            _marker.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _marker.set(None)
        return True


def caller_name() -> str:
    """An agent's name for the current task, else the current thread."""
    task = current_asyncio_task() or current_trio_task()
    runner = task or threading.current_thread()
    caller = _caller.get(None)
    if caller is None or not caller.is_calling(runner):
        label = runner.get_name() if hasattr(runner, "get_name") else runner.name
        caller = _Caller(runner, f"{'task' if task else 'thread'} {next(_numbers)} ({printable(label)[:100]})")
        _caller.set(caller)
    return caller.name


def is_on_event_loop() -> bool:
    return (_ask("asyncio", "get_running_loop") or _ask("trio.lowlevel", "current_trio_token")) is not None


def current_asyncio_task() -> Any:
    return _ask("asyncio", "current_task")


def current_trio_task() -> Any:
    return _ask("trio.lowlevel", "current_task")


def _ask(module: str, function: str) -> Any:
    # Another thread may be halfway through importing the module. Then it isn't running on this one.
    ask = getattr(sys.modules.get(module), function, None)
    try:
        return None if ask is None else ask()
    except RuntimeError:
        return None
