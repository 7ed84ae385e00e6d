"""What a hook is given: its options, and the JSON that the coding agent sends."""

import json
import os
import sys
from typing import Any, NamedTuple, TypeVar

from .._platform.file_names import native

T = TypeVar("T")

_MAX_BYTES = 100 << 20


class Options(NamedTuple):
    agent: str | None = None
    root: str | None = None
    table: str | None = None
    user: bool = False  # With `--user`, it guards only the checkouts where `init` was run.


class Blocked(ValueError):
    """A call is blocked, for reasons that take several lines."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__("\n".join(lines))
        self.lines = lines


def read_input() -> bytes:
    """Read the standard input, but only one byte more than the limit, which is enough to refuse it."""
    if sys.stdin is None or sys.stdin.isatty():
        return b""
    return sys.stdin.buffer.read(_MAX_BYTES + 1)


def decode(data: bytes) -> dict[str, Any]:
    if len(data) > _MAX_BYTES:
        raise ValueError(f"The input is over {_MAX_BYTES >> 20} MB.")
    try:
        # msgspec's parser won't do. JavaScript writes half a surrogate pair as it is, and a file's text may have one.
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Standard input isn't a tool call as one JSON object: {error}.") from error
    if not isinstance(fields, dict):
        raise ValueError("Standard input isn't a tool call as one JSON object.")
    return fields


def field(fields: dict[str, Any], name: str, kind: type[T]) -> T | None:
    if not ((value := fields.get(name)) is None or isinstance(value, kind)):
        raise ValueError(f"The input's '{name}' must be {'text' if kind is str else 'an object'}.")
    return value


def folder_in(fields: dict[str, Any]) -> str:
    return os.path.abspath(native(field(fields, "cwd", str) or os.curdir))
