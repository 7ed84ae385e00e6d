"""Threads, locks and closes of the operating system, even under gevent.

A member's work can't be left to a greenlet: `flock` would block all the others, a busy one would keep it from its
heartbeat or leave it with the turn, and it would live on in a forked child.
"""

import _thread
import os
import sys
import threading
from collections.abc import Callable
from typing import Any


def unpatched(module: Any, name: str) -> Any:
    """Patching later changes nothing here, and gevent keeps the originals of what it has patched already."""
    get_original = getattr(sys.modules.get("gevent.monkey"), "get_original", None)
    return getattr(module, name) if get_original is None else get_original(module.__name__, name)


RLock = _thread.RLock  # which gevent leaves alone
is_mine: Callable[[RLock], bool] = RLock._is_owned  # type: ignore[attr-defined]
new_lock: Callable[[], _thread.LockType] = unpatched(_thread, "allocate_lock")
thread_id: Callable[[], int] = unpatched(_thread, "get_ident")
close: Callable[[int], None] = unpatched(os, "close")  # gevent's waits for its loop, and till then a file stays locked
register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **handlers: None)
_start_new_thread = unpatched(_thread, "start_new_thread")


def has_green_threads() -> bool:
    return _start_new_thread is not _thread.start_new_thread


def start_thread(run: Callable[[], object], name: str) -> None:
    if has_green_threads():
        _start_new_thread(run, ())
    else:
        threading.Thread(target=run, name=name, daemon=True).start()
