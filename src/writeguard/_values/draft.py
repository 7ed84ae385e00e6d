"""Following a JSON Patch through a document whose list items are named by id, as in `/todo/id=7`.

What a pointer means depends on the operations before it, so they are carried out on a *draft* of the document. The
draft copies each object or array that a pointer leads through, and shares the rest, so the caller's document never
changes.

An array goes *by id* while all its items are objects with distinct ids, and otherwise *by index*.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeGuard

from .text import excerpt

# These are a JSON Pointer's reference tokens, still escaped.
Tokens = tuple[str, ...]

is_index = re.compile(r"0|[1-9][0-9]*").fullmatch


def escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def unescaped(token: str) -> str:
    return token.replace("~1", "/").replace("~0", "~")


def pointer_of(tokens: Tokens) -> str:
    return "".join(f"/{token}" for token in tokens)


class _Object(dict[str, object]):
    """The draft's own copy of an object."""


class _Array:
    """The draft's own copy of an array. It keeps track of the ids, so that no operation has to read them all again."""

    def __init__(self, items: Sequence[object], member: str) -> None:
        self._member = member
        self.items = list(items)
        self.ids = [self.id_of(item) for item in items]
        # This has the index at which each id was put. Only a removal can have moved it since, by one place towards the
        # front.
        self._put_at = dict(zip(self.ids, range(len(items)), strict=True))
        self._removals = 0
        self._repeats = (
            Counter(self.ids) - Counter(self._put_at.keys()) if len(self._put_at) < len(items) else Counter()
        )

    @property
    def is_by_id(self) -> bool:
        return not self._repeats and None not in self._put_at

    def id_of(self, item: object) -> str | None:
        value = item.get(self._member) if type(item) is dict or isinstance(item, Mapping) else None
        if isinstance(value, str):
            return str.__str__(value)
        return int.__repr__(value) if isinstance(value, int) and not isinstance(value, bool) else None

    def index_of(self, id: str) -> int | None:
        return self.ids.index(id, max(0, self._put_at[id] - self._removals)) if id in self._put_at else None

    def insert(self, index: int, item: object) -> None:
        self.items.insert(index, item)
        self.ids.insert(index, id := self.id_of(item))
        self._note(id, index)

    def remove(self, index: int) -> None:
        del self.items[index]
        self._forget(self.ids.pop(index))
        self._removals += 1

    def replace(self, index: int, item: object) -> None:
        self._forget(self.ids[index])
        self.items[index], self.ids[index] = item, self.id_of(item)
        self._note(self.ids[index], index)

    def _note(self, id: str | None, index: int) -> None:
        if id in self._put_at:
            self._repeats[id] += 1
        else:
            self._put_at[id] = index

    def _forget(self, id: str | None) -> None:
        if id not in self._repeats:
            del self._put_at[id]
            return
        self._put_at[id] = 0  # The item that has gone may be the one whose index this had.
        self._repeats[id] -= 1
        if not self._repeats[id]:
            del self._repeats[id]


class Spot(NamedTuple):
    """Where a pointer leads, until the draft next changes."""

    container: _Object | _Array
    key: str  # This applies if the container is an object.
    position: int  # This applies if it is an array.
    tokens: Tokens  # This is the pointer as the patch has it, which is also the path to lock.
    plain: Tokens  # This is the same in plain RFC 6901, with an index for each id.
    parent: "Spot | None"

    @property
    def value(self) -> object:
        return self.container.items[self.position] if isinstance(self.container, _Array) else self.container[self.key]


_REMOVED = object()


class Draft:
    """A document that operations are tried on.

    Each method that changes it returns the paths which that writes, or raises `ValueError` if it can't be done.
    """

    def __init__(self, document: object, member: str) -> None:
        self._member = member
        self._prefix = escaped(f"{member}=")
        self._root = Spot(_Object({"": document}), "", 0, (), (), None)

    def find(self, tokens: Tokens, *, to_add: bool = False) -> Spot:
        """Follow a pointer to what is there, or with `to_add` to the place where something may be put."""
        spot = self._root
        for depth, token in enumerate(tokens, 1):
            container, is_new = self._opened(spot), to_add and depth == len(tokens)
            key, position, plain = unescaped(token), 0, token
            if isinstance(container, _Array):
                position = self._position(container, token, spot.tokens, is_new)
                plain = token if token == "-" else str(position)
            elif key not in container and not is_new:
                raise ValueError(f"{_shown(spot.tokens)} has no member {excerpt(key)}.")
            spot = Spot(container, key, position, tokens[:depth], (*spot.plain, plain), spot)
        return spot

    def add(self, spot: Spot, value: object) -> list[Tokens]:
        if not isinstance(array := spot.container, _Array):
            return self.replace(spot, value)
        was_by_id = array.is_by_id
        array.insert(spot.position, value)
        return self._items(spot, array.ids[spot.position]) if was_by_id and array.is_by_id else [spot.tokens[:-1]]

    def remove(self, spot: Spot) -> list[Tokens]:
        if spot.parent is None:
            raise ValueError("it removes the whole document. Replace that instead.")
        if not isinstance(array := spot.container, _Array):
            return self.replace(spot, _REMOVED)
        was_by_id = array.is_by_id
        array.remove(spot.position)
        return [spot.tokens if was_by_id else spot.tokens[:-1]]

    def replace(self, spot: Spot, value: object) -> list[Tokens]:
        if isinstance(spot.container, _Array):
            return self._replace_item(spot, spot.container, value) or [spot.tokens]
        if value is _REMOVED:
            del spot.container[spot.key]
        else:
            spot.container[spot.key] = value
        if spot.key == self._member and (item := spot.parent) is not None and isinstance(item.container, _Array):
            return self._replace_item(item, item.container, spot.container) or [spot.tokens]
        return [spot.tokens]

    def _replace_item(self, spot: Spot, array: _Array, item: object) -> list[Tokens]:
        """Replace an item.

        Return the paths that are written because its id or the array's kind changes, if either does.
        """
        was_by_id, old_id = array.is_by_id, array.ids[spot.position]
        array.replace(spot.position, item)
        if was_by_id != array.is_by_id:
            return [spot.tokens[:-1]]
        new_id = array.ids[spot.position]
        return self._items(spot, old_id, new_id) if was_by_id and new_id != old_id else []

    def _items(self, spot: Spot, *ids: str | None) -> list[Tokens]:
        """Return the paths of these items of the spot's array."""
        return [(*spot.tokens[:-1], self._prefix + escaped(id)) for id in ids if id is not None]

    def _opened(self, spot: Spot) -> _Object | _Array:
        """Return the draft's own copy of the object or array at this spot."""
        if isinstance(value := spot.value, _Object | _Array):
            return value
        if isinstance(value, Mapping):
            copy: _Object | _Array = _Object(value)
        elif is_array(value):
            copy = _Array(value, self._member)
        else:
            raise ValueError(f"{_shown(spot.tokens)} is neither an object nor an array.")
        if isinstance(spot.container, _Array):
            spot.container.items[spot.position] = copy
        else:
            spot.container[spot.key] = copy
        return copy

    def _position(self, array: _Array, token: str, where: Tokens, is_new: bool) -> int:
        """Return the index that a token stands for.

        With `is_new` an item is put there, and an id means before that one.
        """
        if token.startswith(self._prefix):
            if not array.is_by_id:
                problem = f"the items of {_shown(where)} don't all have a distinct {excerpt(self._member)}"
                raise ValueError(f"{problem}, so it goes by index, and {excerpt(token)} names none of them.")
            if (position := array.index_of(unescaped(token.removeprefix(self._prefix)))) is None:
                raise ValueError(f"{_shown(where)} has no item {excerpt(token)}. It may have been removed.")
            return position
        if token == "-" and is_new:
            return len(array.items)
        if array.is_by_id and array.items and not is_new:
            # The message doesn't say which item has that index now, since that may not be the one that was meant.
            raise ValueError(
                f"{_shown(where)} goes by id, since an index such as {excerpt(token)} may have come to mean another "
                f"item. Name the item that you saw, as in {_shown((*where, f'{self._prefix}...'))}."
            )
        if not (is_index(token) and int(token) < len(array.items) + is_new):
            raise ValueError(f"{_shown(where)} has {len(array.items):,} items, so it has no index {excerpt(token)}.")
        return int(token)


def detached(value: object, *, whole: bool) -> object:
    """Return a value of the draft as plain JSON that later operations won't change.

    With `whole`, it shares nothing with the caller's document either.
    """
    if isinstance(value, _Array):
        return [detached(item, whole=whole) for item in value.items]
    if isinstance(value, Mapping) and (whole or isinstance(value, _Object)):
        return {key: detached(item, whole=whole) for key, item in value.items()}
    if whole and is_array(value):
        return [detached(item, whole=whole) for item in value]
    return value


def is_array(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _shown(tokens: Tokens) -> str:
    return excerpt(pointer_of(tokens)) if tokens else "the document"
