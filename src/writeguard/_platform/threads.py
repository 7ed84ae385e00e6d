"""The operating system's own threads, mutexes and `close`, even under gevent.

A member's work can't be left to a greenlet. Its `flock` would block all the other greenlets, a busy one of those could
delay its heartbeat or leave it holding the turn, and it would live on in a forked child.
"""

import _thread
import os
import sys
import threading
from collections.abc import Callable
from typing import Any


def unpatched(module: Any, name: str) -> Any:
    """Return a function as it was before gevent patched it, whether that has happened yet or not."""
    get_original = getattr(sys.modules.get("gevent.monkey"), "get_original", None)
    return getattr(module, name) if get_original is None else get_original(module.__name__, name)


RLock = _thread.RLock  # gevent doesn't patch this one.
is_mine: Callable[[RLock], bool] = RLock._is_owned  # type: ignore[attr-defined]
new_lock: Callable[[], _thread.LockType] = unpatched(_thread, "allocate_lock")
thread_id: Callable[[], int] = unpatched(_thread, "get_ident")
# gevent's `close` waits for its event loop, and until then the file would stay locked.
close: Callable[[int], None] = unpatched(os, "close")
register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **handlers: None)
_start_new_thread = unpatched(_thread, "start_new_thread")


def has_green_threads() -> bool:
    return _start_new_thread is not _thread.start_new_thread


def start_thread(run: Callable[[], object], name: str) -> None:
    if has_green_threads():
        _start_new_thread(run, ())
    else:
        threading.Thread(target=run, name=name, daemon=True).start()
