"""Deleting from indexes so that they shrink. A dict keeps the memory of its deleted keys until it is rebuilt."""

from typing import Any

# A dict that is being emptied passes through every length, so it is enough to look at one length in sixteen.
LENGTH_MASK, LENGTH_TO_CHECK = 15, 8


def discard(index: dict[Any, Any], key: object) -> None:
    """Delete a key, and now and then shrink the dict. Use it only on an index, since an interrupt could empty it."""
    del index[key]
    if len(index) & LENGTH_MASK == LENGTH_TO_CHECK:
        shrink(index)


def discard_from(index: dict[Any, dict[Any, Any]], key: object, item: object) -> None:
    """Delete an item from the dict under `key`, and that dict with its last item."""
    if len(index[key]) > 1:
        discard(index[key], item)
    else:
        discard(index, key)


def shrink(index: dict[Any, Any]) -> None:
    if is_oversized(index):
        kept = dict(index)
        index.clear()
        index.update(kept)


def is_oversized(index: dict[Any, Any]) -> bool:
    """Return whether the dict has several times the memory that it needs, so that copying it is worth the cost."""
    return index.__sizeof__() > 256 * len(index) + 256
