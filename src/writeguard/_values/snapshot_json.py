"""The JSON text of a snapshot: written so that nothing can garble it, read however it was saved."""

import json
import re
from typing import TypeVar

import msgspec

from .errors import StateError
from .text import printable

VERSION = 1

T = TypeVar("T")

_BEYOND_ASCII = re.compile(r"[^ -~]+")


class _Header(msgspec.Struct):
    version: int


def encode(snapshot: msgspec.Struct) -> str:
    # Printable ASCII survives any terminal, and any shell that re-encodes a redirect.
    text = msgspec.json.encode(snapshot).decode()
    return _BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)


def decode(data: str | bytes, into: type[T]) -> T:
    if not isinstance(data, str | bytes | bytearray):
        raise TypeError(f"data must be str or bytes, not {type(data).__name__}.")
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        text = text.lstrip("\ufeff")
        if not text.strip():
            raise _unreadable("it is empty")
        # The version comes first, since a newer format may not fit this one's fields.
        version = msgspec.json.decode(text, type=_Header).version
        if version != VERSION:
            raise StateError(
                f"The snapshot has format version {version}, and this release reads version {VERSION}."
                + (" Upgrade writeguard." if version > VERSION else "")
            )
        return msgspec.json.decode(text, type=into)
    except UnicodeError as error:
        raise _unreadable(f"it isn't UTF-8, UTF-16 or UTF-32 text ({error})") from error
    except RecursionError:
        raise _unreadable("its JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise _unreadable(str(error)) from error


def _unreadable(cause: str) -> StateError:
    return StateError(f"Can't read the snapshot: {printable(cause)}. Save one with snapshot.to_json().")
