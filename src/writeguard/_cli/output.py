"""Lines for the terminal. Each passes through `printable`, since it may have a user's text in it."""

import sys
from contextlib import suppress

from .._values.text import printable


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def warn(*lines: str) -> None:
    for line in lines if sys.stderr is not None else ():
        with suppress(OSError):  # There is nowhere else to say so, and the exit status still counts.
            print(f"writeguard: {printable(line)}", file=sys.stderr, flush=True)


def describe(error: Exception) -> str:
    from .. import WriteGuardError

    is_foreseen = isinstance(error, WriteGuardError | ValueError | OSError | MemoryError)
    return (str(error) or type(error).__name__) if is_foreseen else f"{error!r} wasn't foreseen. Please report it."
