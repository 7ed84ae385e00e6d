"""Runs each line of standard input as Python, and prints the value of `_` that it leaves, as JSON."""

import os
import signal
import sys
import threading
import time

import msgspec

from writeguard import WriteGuard
from writeguard.state import SharedTable
from writeguard.testing import require_isolated

require_isolated()
pause = []  # with something in it, the process stops itself in the middle of its next call


def clock():
    while pause:
        pause.pop()
        signal.raise_signal(signal.SIGSTOP)  # to this very thread, which would otherwise run on for a moment
    return time.time()


def join(**options):
    return WriteGuard(state=SharedTable(sys.argv[1], **msgspec.json.decode(sys.argv[2])), **options)


def at_rest(guard):
    """So that the next plain call takes the turn on this thread."""
    guard.stats()
    while not guard._runner._member._is_open_to_callers:
        time.sleep(0.001)


def in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


def fork_a_child_that_lives_on():
    """Until the test closes this process's standard input."""
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)


names = dict(globals())
for line in sys.stdin:
    names["_"] = None
    try:
        exec(line, names)
    except Exception as error:
        names["_"] = f"{type(error).__name__}: {error}"
    print(msgspec.json.encode(names["_"]).decode(), flush=True)
