"""The format of a shared table: what is in the rows of its log and its checkpoint, whatever the database.

Version 2 has only added fields that have defaults to version 1, so these types read both.
"""

import zlib
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..._engine.changes import Change, Granted, Pinned, Queued, Updated, Wanted
from ..._engine.history import HistoryRecord
from ..._engine.replication import Image
from ..._values.arguments import respelled
from ..._values.errors import (
    BadArgument,
    Deadlock,
    Disconnected,
    GuardClosed,
    LimitExceeded,
    LockLost,
    LockTimeout,
    Stale,
    WriteGuardError,
)
from ..._values.structs import Denied, HistoryEntry
from ..._values.style_names import is_same_style
from ..._values.styles import PathStyle
from .database import LogRow


class Damage(Exception):
    """A row is missing, or its bytes aren't those that were written."""


class Time(Struct, array_like=True):
    now: float  # This is the table's time, which never goes back.
    offset: float  # The table's time is this far ahead of its clock, because the clock has stepped back.
    real: float  # This is the database's own time, whatever `clock=` says.


class LogEntry(Struct, array_like=True):
    """What one member decided in one turn."""

    position: int
    member: int
    time: Time
    starts_checkpoint: bool  # This member is about to write one, so no other has to.
    changes: list[Change]
    history: int = 0  # This is the length of the table's history.
    has_new_history: bool = False
    storage: str = ""  # This is how the database describes its storage, if that has changed.


class Checkpoint(Struct):
    style: str
    time: Time
    # From the checksum of its last entry, a member can tell whether a commit that got no reply was written.
    last_checksums: dict[int, int]
    # These are the parts of the log between checkpoints that are still kept, each with its first position and its
    # bytes.
    segments: list[tuple[int, int]]
    image: Image
    storage: str = ""


# These errors can end a wait. Each has the fields from which it is made again.
_ERRORS: dict[type[WriteGuardError], dict[str, Any]] = {
    BadArgument: {"message": str},
    Deadlock: {"denied": Denied, "cycle": tuple[str, ...]},
    Disconnected: {"agent": str, "connection": int | None},
    GuardClosed: {},
    LimitExceeded: {"limit": str, "maximum": int},
    LockLost: {"token": int},
    LockTimeout: {"denied": Denied},
    Stale: {
        "agent": str,
        "paths": tuple[str, ...],
        "writes": tuple[HistoryEntry, ...],
        "forgotten": bool,
        "message": str,
    },
}
_ERRORS_BY_NAME = {kind.__name__: kind for kind in _ERRORS}


def _encode_error(error: WriteGuardError) -> dict[str, Any]:
    facts = {"message": str(error), **vars(error)}
    return {"type": type(error).__name__} | {field: facts[field] for field in _ERRORS[type(error)]}


def _decode_error(_: type, facts: dict[str, Any]) -> WriteGuardError:
    kind = _ERRORS_BY_NAME[facts["type"]]
    return kind(*(msgspec.convert(facts[field], field_type) for field, field_type in _ERRORS[kind].items()))


_encode = msgspec.json.Encoder(enc_hook=_encode_error).encode
_decode_entry = msgspec.json.Decoder(LogEntry, dec_hook=_decode_error).decode
_decode_checkpoint = msgspec.json.Decoder(Checkpoint, dec_hook=_decode_error).decode


def entry_row(entry: LogEntry) -> LogRow:
    if Updated in map(type, entry.changes):
        entry = replace(entry, changes=[replace(c, before=()) if type(c) is Updated else c for c in entry.changes])
    body = _encode(entry)
    return LogRow(entry.position, zlib.crc32(body), body)


def checkpoint_row(position: int, checkpoint: Checkpoint) -> tuple[LogRow, int]:
    """Return the row, and its size before it was compressed. The fastest level makes it about ten times as small."""
    text = _encode(checkpoint)
    body = zlib.compress(text, 1)
    return LogRow(position, zlib.crc32(body), body), len(text)


def read_entry(row: LogRow, style: PathStyle | None) -> LogEntry:
    entry = _decode_entry(_checked(row))
    if style is not None and not row.body.isascii():
        _respell(entry.changes, style)
    return entry


def read_checkpoint(row: LogRow, style: PathStyle | None) -> tuple[Checkpoint, int]:
    """Return the checkpoint, and the size of its JSON. Format 1 didn't compress that."""
    text = _checked(row) if row.body.startswith(b"{") else zlib.decompress(_checked(row))
    checkpoint = _decode_checkpoint(text)
    if style is not None and not text.isascii() and is_same_style(checkpoint.style, style.name):
        _respell(checkpoint.image.changes, style)
        if (history := checkpoint.image.history) is not None:
            history.records = msgspec.Raw(_encode([_respelled_record(record, style) for record in history.read()]))
    return checkpoint, len(text)


def _checked(row: LogRow) -> bytes:
    if zlib.crc32(row.body) != row.checksum:
        raise Damage(f"the row at {row.position} doesn't match its checksum")
    return row.body


def _respell(changes: list[Change], style: PathStyle) -> None:
    """Spell the paths as this Python does, since another member's may have another version of Unicode."""
    for change in changes:
        if type(change) is Granted:
            change.lock = respelled(change.lock, style)
        elif type(change) is Updated or type(change) is Wanted:
            change.locks = tuple(respelled(lock, style) for lock in change.locks)
        elif type(change) is Pinned:
            change.pin = respelled(change.pin, style)
        elif type(change) is Queued:
            change.request = respelled(change.request, style)


def _respelled_record(record: HistoryRecord, style: PathStyle) -> HistoryRecord:
    if all(map(str.isascii, record.paths + record.reads)):
        return record
    lock = respelled(record.to_entry().lock, style)
    return replace(record, paths=lock.paths + lock.links, reads=lock.reads, links=lock.links, leads_to=lock.leads_to)
