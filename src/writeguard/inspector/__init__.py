"""Layer 5: a read-only web page on a running guard."""

from ._app import Inspector

__all__ = ["Inspector"]
