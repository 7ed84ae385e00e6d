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


def _unpatched(module: Any, name: str) -> Any:
    """Patching later changes nothing here, and gevent keeps the originals of what it has patched already."""
    get_original = getattr(sys.modules.get("gevent.monkey"), "get_original", None)
    return getattr(module, name) if get_original is None else get_original(module.__name__, name)


RLock = _thread.RLock  # which gevent leaves alone
new_lock: Callable[[], _thread.LockType] = _unpatched(_thread, "allocate_lock")
thread_id: Callable[[], int] = _unpatched(_thread, "get_ident")
close: Callable[[int], None] = _unpatched(os, "close")  # gevent's waits for its loop, and till then a FIFO shows life
_start_new_thread = _unpatched(_thread, "start_new_thread")
if hasattr(select, "poll"):  # Windows has none, and no shared table either
    new_poll: "Callable[[], select.poll]" = _unpatched(select, "poll")


def start_thread(run: Callable[[], object], name: str) -> None:
    if _start_new_thread is _thread.start_new_thread:
        threading.Thread(target=run, name=name, daemon=True).start()
    else:
        _start_new_thread(run, ())
