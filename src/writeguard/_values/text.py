"""Small pieces of text for people. Whatever a user wrote passes through `printable` on its way out."""

import json
import re
from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape whatever could start a line, drive a terminal or reorder the text around it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def in_ascii(encoded: bytes) -> str:
    """Return JSON as printable ASCII, which survives any terminal, and any shell that re-encodes a redirect."""
    return re.sub(r"[^ -~]+", lambda match: json.dumps(match[0])[1:-1], encoded.decode())


def quoted(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def excerpt(text: str) -> str:
    """Quote enough of a bad input for its author to recognise it."""
    return f"'{printable(text[:80])}{'...' if len(text) > 80 else ''}'"


def listing(items: Sequence[str]) -> str:
    shown = ", ".join(map(printable, items[:3]))
    return f"{shown} and {len(items) - 3:,} more" if len(items) > 3 else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def needs_extra(task: str, extra: str) -> str:
    return f"{task} needs writeguard's extra '{extra}'. In its checkout, run: pip install '.[{extra}]'"


def duration(seconds: float) -> str:
    for unit, part, parts, size in (("d", "h", 24, 3600), ("h", "min", 60, 60), ("min", "s", 60, 1)):
        whole, rest = divmod(round(seconds / size, 0), parts)
        if whole >= 2:
            return f"{whole:.0f} {unit}" + (f" {rest:.0f} {part}" if rest else "")
    if seconds >= 10:
        return f"{seconds:.0f} s"
    return f"{round(max(0.0, seconds), 1 if seconds >= 1 else 2):g} s"


def owner_name(agent: str, connection: int | None) -> str:
    return printable(agent) if connection is None else f"{printable(agent)} (connection {connection})"


def is_child(agent: str, parent: str) -> bool:
    return agent.startswith(parent + "/")
