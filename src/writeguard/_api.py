"""The public names of `writeguard`."""

from ._engine.registry import LockRegistry, LockTable
from ._runtime.blocks import Hold
from ._runtime.connection import Connection, Owner
from ._runtime.guard import WriteGuard
from ._runtime.stream import EventStream
from ._values.errors import (
    Deadlock,
    Disconnected,
    GuardClosed,
    InvalidPath,
    Lagged,
    LimitExceeded,
    LockConflict,
    LockLost,
    LockTimeout,
    NotLocked,
    NotOwner,
    Stale,
    StateError,
    StateInUse,
    Unavailable,
    WriteGuardError,
)
from ._values.file_paths import FilePaths
from ._values.snapshot import Snapshot
from ._values.structs import Conflict, Denied, Event, EventKind, HistoryEntry, Limits, Lock, Member, Stats, Waiter
from ._values.styles import JsonPointers, PathStyle, SlashPaths

__all__ = [
    "Conflict",
    "Connection",
    "Deadlock",
    "Denied",
    "Disconnected",
    "Event",
    "EventKind",
    "EventStream",
    "FilePaths",
    "GuardClosed",
    "HistoryEntry",
    "Hold",
    "InvalidPath",
    "JsonPointers",
    "Lagged",
    "LimitExceeded",
    "Limits",
    "Lock",
    "LockConflict",
    "LockLost",
    "LockRegistry",
    "LockTable",
    "LockTimeout",
    "Member",
    "NotLocked",
    "NotOwner",
    "Owner",
    "PathStyle",
    "SlashPaths",
    "Snapshot",
    "Stale",
    "StateError",
    "StateInUse",
    "Stats",
    "Unavailable",
    "Waiter",
    "WriteGuard",
    "WriteGuardError",
]

# Tracebacks and pickles name a class by its module, which should be the public one. Setting that hides the class's
# source from `inspect`, so classes that are never raised or pickled keep their own.
for _name in {*__all__} - {"Connection", "EventKind", "EventStream", "Hold", "Owner", "PathStyle", "WriteGuard"}:
    globals()[_name].__module__ = __package__
