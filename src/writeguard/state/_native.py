"""Threads, locks, polls and closes of the operating system, even under gevent.

A member's work can't be left to a greenlet: `flock` would block all the others, a busy one would keep it from its
heartbeat or leave it with the turn, and it would live on in a forked child.
"""

import _thread
import os
import select
import sys
import threading
from collections.abc import Callable
from typing import Any

RLock = _thread.RLock  # which gevent leaves alone


def start_thread(run: Callable[[], object], name: str) -> None:
    start = _unpatched(_thread, "start_new_thread")
    if start is _thread.start_new_thread:
        threading.Thread(target=run, name=name, daemon=True).start()
    else:
        start(run, ())


def new_lock() -> _thread.LockType:
    return _unpatched(_thread, "allocate_lock")()  # type: ignore[no-any-return]


def new_poll() -> "select.poll":
    return _unpatched(select, "poll")()  # type: ignore[no-any-return]


def close(descriptor: int) -> None:
    """At once. gevent puts it off until its loop next wakes, and until then a FIFO would show life."""
    _unpatched(os, "close")(descriptor)


def thread_id() -> int:
    return _unpatched(_thread, "get_ident")()  # type: ignore[no-any-return]


def _unpatched(module: Any, name: str) -> Any:
    get_original = getattr(sys.modules.get("gevent.monkey"), "get_original", None)
    return getattr(module, name) if get_original is None else get_original(module.__name__, name)
