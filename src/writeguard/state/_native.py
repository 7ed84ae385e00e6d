"""Threads, locks, polls and closes of the operating system, even under gevent.

A member's work can't be left to a greenlet: `flock` would block all the others, a busy one would keep it from its
heartbeat or leave it with the turn, and it would live on in a forked child.
"""

import _thread
import math
import os
import select
import sys
import threading
import time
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


is_mine: Callable[[RLock], bool] = RLock._is_owned  # type: ignore[attr-defined]


def has_green_threads() -> bool:
    return _start_new_thread is not _thread.start_new_thread


def start_thread(run: Callable[[], object], name: str) -> None:
    if has_green_threads():
        _start_new_thread(run, ())
    else:
        threading.Thread(target=run, name=name, daemon=True).start()


def wait_until_readable(descriptors: list[int | None], until: float) -> list[int]:
    """Or until this monotonic time. Returns those that are."""
    poll = new_poll()
    for descriptor in descriptors:
        if descriptor is not None:
            poll.register(descriptor, select.POLLIN)
    milliseconds = None if until == math.inf else max(0.0, until - time.monotonic()) * 1000
    return [descriptor for descriptor, _ in poll.poll(milliseconds)]
