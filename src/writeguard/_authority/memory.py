"""A dict keeps the room of its deleted keys, and memory should follow what is held now."""

from collections.abc import Sized


def is_oversized(table: Sized) -> bool:
    """Whether it has about twenty times the room it needs, so that a copy costs little beside the deletions."""
    return table.__sizeof__() > 1024 * (len(table) + 16)
