"""A live, read-only web page on a guard or a shared table."""

from ._app import Inspector

__all__ = ["Inspector"]
