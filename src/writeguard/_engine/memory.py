"""A dict keeps the room of its deleted keys, and memory should follow what is held now."""

from typing import Any

# A dict that is being emptied passes through every length, so it is enough to look at one length in sixteen.
LENGTH_MASK, LENGTH_TO_CHECK = 15, 8


def discard(index: dict[Any, Any], key: object) -> None:
    """Delete a key, and now and then give room back. Only for an index: an interrupt could leave it empty."""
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
    """Whether it has several times the room that it needs, so that a copy costs little beside the deletions."""
    return index.__sizeof__() > 256 * len(index) + 256
