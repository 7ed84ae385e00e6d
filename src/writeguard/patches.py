"""From a JSON Patch (RFC 6902) to the locks that it needs."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct, field

from . import InvalidPath
from ._values import arguments
from ._values.draft import Draft, Tokens, detached, is_array, is_index, pointer_of, unescaped
from ._values.paths import ancestors, lies_within
from ._values.styles import JsonPointers
from ._values.text import excerpt

__all__ = ["Footprint", "footprint"]

_POINTERS = JsonPointers()
_MEMBER_NEEDED = {"add": "value", "replace": "value", "test": "value", "move": "from", "copy": "from"}
_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")
# This is wider than the RFC, since lenient libraries take whatever `int` does, such as "01", "-1" and "0_1".
_could_be_index = re.compile(r"-|\s*[+-]?\d+(?:_\d+)*\s*").fullmatch


class Footprint(Struct, frozen=True, eq=False):
    """Pointers for a guard in the `JsonPointers` style: `guard.writing(owner, *write, read=read)`.

    `patch` is the patch in plain RFC 6902, with an index for each id. Two footprints are equal if their pointers are.
    """

    write: tuple[str, ...]
    read: tuple[str, ...]
    patch: list[Mapping[str, Any]] = field(default_factory=list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Footprint) and (self.write, self.read) == (other.write, other.read)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.write, self.read))


class _PatchOperation(NamedTuple):
    kind: str
    path: Tokens
    source: Tokens  # Only a move or a copy has a source.
    given: Mapping[str, object]


class _Effect(NamedTuple):
    """What one operation writes and reads, and how it is spelled in plain RFC 6902."""

    writes: list[Tokens]
    reads: list[Tokens]
    plain: list[Mapping[str, object]]


def footprint(
    patch: Iterable[Mapping[str, object]], document: object = ..., *, base: str = "", ids: str | None = None
) -> Footprint:
    """Work out what a JSON Patch writes and reads. The result may be too wide, but is never too narrow.

    Adding to an array or removing from it shifts its items, so that writes the whole array, unless they have `ids`.

    Args:
        patch: A list of RFC 6902 operations.
        document: What it is applied to. Without that, a token that could be an index is taken for one.
        base: The pointer to the document, if it is one of many under a guard.
        ids: The member that names an object in an array. With `"id"`, a pointer is written `/todo/id=7`, and a lock
            follows its item. Apply the result's `patch` then, and to this very document.

    Raises:
        ValueError: The patch is malformed. With `ids`, so is one that doesn't fit the document, or that names an item
            by its index. The message names the operation.

    Example:
        needs = footprint([{"op": "remove", "path": "/todo/id=7"}], {"todo": [{"id": 3}, {"id": 7}]}, ids="id")
        assert needs.write == ("/todo/id=7",)
        assert needs.patch == [{"op": "remove", "path": "/todo/1"}]
    """
    root = _POINTERS.normalize(base)
    draft = None if ids is None else Draft(document, arguments.name(ids, "ids"))
    if draft is not None and document is ...:
        raise ValueError("ids needs the document, in which to find the items.")
    if isinstance(patch, str | bytes | Mapping) or not isinstance(patch, Iterable):
        raise ValueError(f"A patch is a list of operations, not {type(patch).__name__}.")
    writes: list[str] = []
    reads: list[str] = []
    plain: list[Mapping[str, Any]] = []
    for number, given in enumerate(patch):
        try:
            operation = _checked(given)
            touched = _by_index(operation, document) if draft is None else _by_id(operation, draft)
            writes += (_pointer(root, tokens) for tokens in touched.writes)
            reads += (_pointer(root, tokens) for tokens in touched.reads)
            plain += touched.plain
        except ValueError as error:
            raise ValueError(f"Operation {number}{_label(given)} of the patch: {error}") from error
    write = _outermost(writes)
    covered = set(write)
    return Footprint(write, tuple(path for path in _outermost(reads) if not lies_within(path, covered)), plain)


def _checked(operation: object) -> _PatchOperation:
    if not isinstance(operation, Mapping):
        raise ValueError(f"it must be an object, not {type(operation).__name__}.")
    kind = operation.get("op")
    if kind not in _OPERATIONS:
        raise ValueError(f"'op' must be one of {', '.join(_OPERATIONS)}.")
    if kind in _MEMBER_NEEDED and _MEMBER_NEEDED[kind] not in operation:
        raise ValueError(f"it has no '{_MEMBER_NEEDED[kind]}'.")
    path = _tokens(operation, "path")
    source = _tokens(operation, "from") if kind in ("move", "copy") else ()
    if kind == "move" and _lies_beneath(path, source):
        raise ValueError("it moves a value into itself.")
    return _PatchOperation(kind, path, source, operation)


def _tokens(operation: Mapping[str, object], member: str) -> Tokens:
    pointer = operation.get(member)
    if not isinstance(pointer, str):
        raise ValueError(f"'{member}' must be there, and be a string.")
    try:
        _POINTERS.normalize(pointer)
    except InvalidPath as error:
        raise ValueError(f"'{member}' isn't a usable JSON Pointer. {error}") from error
    return tuple(pointer.split("/")[1:])


def _lies_beneath(lower: Tokens, upper: Tokens) -> bool:
    return len(lower) > len(upper) and lower[: len(upper)] == upper


# Without ids, each operation is judged against the document as it was before the patch. Where an earlier one has
# changed what a pointer leads through, that one's footprint covers this one's.


def _by_index(operation: _PatchOperation, document: object) -> _Effect:
    kind, path, source, given = operation
    if kind == "test":
        return _Effect([], [_place(path, document, shifts=False)], [given])
    target = _place(path, document, shifts=kind != "replace")
    if kind == "copy":
        return _Effect([target], [_place(source, document, shifts=False)], [given])
    if kind == "move":
        return _Effect([_place(source, document, shifts=True), target], [], [given])
    return _Effect([target], [], [given])


def _place(tokens: Tokens, document: object, *, shifts: bool) -> Tokens:
    """Return what an operation on this pointer touches: the pointer itself, or the array whose items it may shift."""
    value = document
    for depth, token in enumerate(tokens):
        shifting = shifts and depth == len(tokens) - 1
        if isinstance(value, Mapping):
            value = value.get(unescaped(token), ...)
        elif is_array(value):
            if shifting or not is_index(token):
                return tokens[:depth]
            value = value[int(token)] if int(token) < len(value) else ...
        elif _could_be_index(token) and (shifting or not is_index(token)):
            return tokens[:depth]
        else:
            value = ...
    return tokens


# With ids, an operation writes less than what it shifts, so each is judged on the document as the earlier ones left it.


def _by_id(operation: _PatchOperation, draft: Draft) -> _Effect:
    kind, path, source, given = operation
    if kind == "move":
        return _moved(operation, draft)
    spot = draft.find(path, to_add=kind in ("add", "copy"))
    plain = {**given, "path": pointer_of(spot.plain)}
    if kind == "test":
        return _Effect([], [path], [plain])
    if kind == "copy":
        original = draft.find(source)
        writes = draft.add(spot, detached(original.value, whole=False))
        return _Effect(writes, [source], [{**plain, "from": pointer_of(original.plain)}])
    if kind == "remove":
        return _Effect(draft.remove(spot), [], [plain])
    return _Effect((draft.add if kind == "add" else draft.replace)(spot, given["value"]), [], [plain])


def _moved(operation: _PatchOperation, draft: Draft) -> _Effect:
    origin = draft.find(operation.source)
    value, source = origin.value, pointer_of(origin.plain)
    if operation.path == operation.source:
        return _Effect([operation.path], [], [{**operation.given, "from": source, "path": source}])
    writes = draft.remove(origin)
    spot = draft.find(operation.path, to_add=True)
    target = pointer_of(spot.plain)
    plain: list[Mapping[str, object]] = [{**operation.given, "from": source, "path": target}]
    if _lies_beneath(spot.plain, origin.plain):
        # The target lies in the item that has taken the source's index, which the RFC would read as a move into itself.
        plain = [{"op": "remove", "path": source}, {"op": "add", "path": target, "value": detached(value, whole=True)}]
    return _Effect(writes + draft.add(spot, value), [], plain)


def _pointer(root: str, tokens: Tokens) -> str:
    return _POINTERS.normalize(("" if root == "/" else root) + pointer_of(tokens))


def _outermost(paths: list[str]) -> tuple[str, ...]:
    present = set(paths)
    return tuple(path for path in dict.fromkeys(paths) if present.isdisjoint(ancestors(path)))


def _label(operation: object) -> str:
    kind = operation.get("op") if isinstance(operation, Mapping) else None
    return f" ({excerpt(kind)})" if isinstance(kind, str) else ""
