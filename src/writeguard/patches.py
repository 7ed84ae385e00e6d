"""From a JSON Patch (RFC 6902) to the locks that it needs."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from . import InvalidPath
from ._values.paths import ancestors, lies_within
from ._values.styles import JsonPointers
from ._values.text import excerpt

__all__ = ["Footprint", "footprint"]

_POINTERS = JsonPointers()
_MEMBER_NEEDED = {"add": "value", "replace": "value", "test": "value", "move": "from", "copy": "from"}
_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")
_is_index = re.compile(r"0|[1-9][0-9]*").fullmatch
# Wider than the RFC, since lenient libraries take whatever `int` does, such as "01", "-1" and "0_1".
_could_be_index = re.compile(r"-|\s*[+-]?\d+(?:_\d+)*\s*").fullmatch


class Footprint(Struct, frozen=True):
    """Pointers for a guard in the `JsonPointers` style: `guard.writing(owner, *write, read=read)`."""

    write: tuple[str, ...]
    read: tuple[str, ...]


def footprint(patch: Iterable[Mapping[str, object]], document: object = ..., *, base: str = "") -> Footprint:
    """Work out what a JSON Patch writes and reads. The result may be too wide, but is never too narrow.

    Adding to an array or removing from it shifts its items, so that writes the whole array.

    Args:
        patch: A list of RFC 6902 operations.
        document: What it is applied to. Without that, a token that could be an index is taken for one.
        base: The pointer to the document, if it is one of many under a guard.

    Raises:
        ValueError: The patch is malformed. The message names the operation.

    Example:
        needs = footprint([{"op": "remove", "path": "/todo/0"}], {"todo": ["a", "b"]})
        assert needs.write == ("/todo",)
    """
    root = _POINTERS.normalize(base)
    if isinstance(patch, str | bytes | Mapping) or not isinstance(patch, Iterable):
        raise ValueError(f"A patch is a list of operations, not {type(patch).__name__}.")
    writes: list[str] = []
    reads: list[str] = []
    # Each operation is judged against the document as it was before the patch. Where an earlier one has
    # changed what a pointer leads through, that one's footprint covers this one's.
    for number, operation in enumerate(patch):
        try:
            written, read = _touched(operation, document)
            writes += (_pointer(root, tokens) for tokens in written)
            reads += (_pointer(root, tokens) for tokens in read)
        except ValueError as error:
            raise ValueError(f"Operation {number}{_label(operation)} of the patch: {error}") from error
    write = _outermost(writes)
    covered = set(write)
    return Footprint(write, tuple(path for path in _outermost(reads) if not lies_within(path, covered)))


def _touched(operation: object, document: object) -> tuple[list[list[str]], list[list[str]]]:
    """The places that one operation writes and reads, as escaped tokens."""
    if not isinstance(operation, Mapping):
        raise ValueError(f"it must be an object, not {type(operation).__name__}.")
    kind = operation.get("op")
    if kind not in _OPERATIONS:
        raise ValueError(f"'op' must be one of {', '.join(_OPERATIONS)}.")
    if kind in _MEMBER_NEEDED and _MEMBER_NEEDED[kind] not in operation:
        raise ValueError(f"it has no '{_MEMBER_NEEDED[kind]}'.")
    path = _tokens(operation, "path")
    if kind == "test":
        return [], [_place(path, document, shifts=False)]
    target = _place(path, document, shifts=kind != "replace")
    if kind not in ("copy", "move"):
        return [target], []
    source = _tokens(operation, "from")
    if kind == "copy":
        return [target], [_place(source, document, shifts=False)]
    if len(path) > len(source) and path[: len(source)] == source:
        raise ValueError("it moves a value into itself.")
    return [_place(source, document, shifts=True), target], []


def _tokens(operation: Mapping[str, object], member: str) -> list[str]:
    pointer = operation.get(member)
    if not isinstance(pointer, str):
        raise ValueError(f"'{member}' must be there, and be a string.")
    try:
        _POINTERS.normalize(pointer)
    except InvalidPath as error:
        raise ValueError(f"'{member}' isn't a usable JSON Pointer. {error}") from error
    return pointer.split("/")[1:]


def _place(tokens: list[str], document: object, *, shifts: bool) -> list[str]:
    """The pointer itself, or the array whose items it may move."""
    value = document
    for depth, token in enumerate(tokens):
        shifting = shifts and depth == len(tokens) - 1
        if isinstance(value, Mapping):
            value = value.get(token.replace("~1", "/").replace("~0", "~"), ...)
        elif isinstance(value, Sequence) and not isinstance(value, str):
            if shifting or not _is_index(token):
                return tokens[:depth]
            value = value[int(token)] if int(token) < len(value) else ...
        elif _could_be_index(token) and (shifting or not _is_index(token)):
            return tokens[:depth]
        else:
            value = ...
    return tokens


def _pointer(root: str, tokens: list[str]) -> str:
    return _POINTERS.normalize("/".join(["" if root == "/" else root, *tokens]))


def _outermost(paths: list[str]) -> tuple[str, ...]:
    present = set(paths)
    return tuple(path for path in dict.fromkeys(paths) if present.isdisjoint(ancestors(path)))


def _label(operation: object) -> str:
    kind = operation.get("op") if isinstance(operation, Mapping) else None
    return f" ({excerpt(kind)})" if isinstance(kind, str) else ""
