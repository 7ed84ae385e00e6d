"""Telling a step's own refusal, which leaves everything whole, from an error that broke into it."""

from traceback import walk_tb

from .._values.errors import WriteGuardError


def is_refusal(error: BaseException) -> bool:
    """A signal handler can raise one of our errors too, in the middle of a change. Its frame gives it away."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, WriteGuardError) and all(module.startswith("writeguard.") for module in modules)
