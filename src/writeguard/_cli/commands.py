"""What each command does. Each returns its exit status."""

import os
import shutil
import sys
import time
from argparse import Namespace
from typing import NoReturn

from msgspec.structs import replace

from .. import Lock, Snapshot, Waiter
from .._engine.claim import NOBODY, Claim
from .._engine.denial import denial_in
from .._values import arguments
from .._values.paths import overlap
from .._values.style_names import style_named
from .._values.text import printable
from ..inspector._page import saved_page
from ..state import resolve_state_path
from .sources import load

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_WHY_CHOSEN = {
    "environment": "WRITEGUARD_STATE is set",
    "system": "WRITEGUARD_STATE isn't set, and the system's state file exists",
    "user": "WRITEGUARD_STATE isn't set, and the system has no state file",
}


def show(options: Namespace) -> int:
    snapshot = load(options.source)
    path = None if options.path is None else style_named(snapshot.style).normalize(options.path)
    snapshot = _narrowed(snapshot, path, options.agent)
    print(snapshot.to_json() if options.json else saved_page(snapshot, path) if options.html else snapshot)
    return 0


def why(options: Namespace) -> int:
    snapshot = load(options.source)
    style = style_named(snapshot.style)
    path = style.normalize(options.path)
    owner = NOBODY if options.agent is None else arguments.name(options.agent, "--agent")
    denied = denial_in(snapshot, style, Claim(owner, (), (path,)) if options.read else Claim(owner, (path,)))
    if denied is not None:
        print(denied)
        return 1
    whom = "" if options.agent is None else f" for {options.agent}"
    print(printable(f"{path} is free{whom} to {'read' if options.read else 'write'}."))
    return 0


def watch(options: Namespace) -> NoReturn:
    if options.source == "-":
        raise ValueError("watch follows a file, and can't follow standard input. Use show.")
    redraws = sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
    shown = None
    while True:
        started = time.monotonic()
        snapshot = load(options.source)
        contents = snapshot.locks, snapshot.pins, snapshot.waiters
        if redraws:
            print(_CLEAR_SCREEN + _one_screen(_frame(snapshot)), flush=True)
        elif contents != shown:
            print(_frame(snapshot), end="\n\n", flush=True)
        shown = contents
        # A large file takes a while to read, and watching shouldn't take a whole core.
        time.sleep(max(0.5, 3 * (time.monotonic() - started)))


def where(options: Namespace) -> int:
    path, source = resolve_state_path()
    print(printable(str(path)))
    print(f"{source}: {_WHY_CHOSEN[source]}")
    return 0


def _narrowed(snapshot: Snapshot, path: str | None, agent: str | None) -> Snapshot:
    def matches(item: Lock | Waiter) -> bool:
        near = path is None or any(overlap(path, other) for other in item.paths + item.reads)
        return near and agent in (None, item.agent)

    return replace(
        snapshot,
        locks=tuple(filter(matches, snapshot.locks)),
        pins=tuple(filter(matches, snapshot.pins)),
        waiters=tuple(filter(matches, snapshot.waiters)),
    )


def _frame(snapshot: Snapshot) -> str:
    return f"{time.strftime('%H:%M:%S')}  {snapshot}"


def _one_screen(text: str) -> str:
    lines = text.split("\n")
    room = max(1, shutil.get_terminal_size().lines - 2)
    return text if len(lines) <= room + 1 else "\n".join([*lines[:room], f"... {len(lines) - room:,} more lines"])
