"""Checks on callers' arguments.

Each returns a plain built-in value. A subclass could run the caller's code later, while the guard holds its mutex.
"""

import math
import os
from collections.abc import Iterable
from datetime import timedelta
from itertools import islice

from msgspec.structs import replace

from .errors import BadArgument, InvalidPath, LimitExceeded
from .structs import Limits, Lock
from .style_names import is_built_in
from .styles import PathArgument, PathStyle, Places
from .text import excerpt

Seconds = float | timedelta
Reads = PathArgument | Iterable[PathArgument]

MAX_PATHS = 10_000
MAX_NAME = 256
MAX_NOTE = 1024
MAX_HISTORY = 100_000

_SURELY_FINITE = 1e300


def name(value: object, argument: str) -> str:
    text = _text(value, argument, MAX_NAME)
    if not text:
        raise ValueError(f"{argument} can't be empty.")
    return text


def agent(value: object, argument: str) -> str:
    """Check the name of an owner. One that begins with a slash is a path whose owner was left out."""
    text = name(value, argument)
    if text.startswith("/"):
        raise ValueError(
            f"{argument} is {excerpt(text)}, which is a path. An agent's name comes before the paths, and can't begin "
            "with '/'."
        )
    return text


def note(value: object) -> str:
    if type(value) is str and len(value) <= MAX_NOTE and value.isascii():
        return value
    return _text(value, "note", MAX_NOTE)


def _text(value: object, argument: str, most: int) -> str:
    if not isinstance(value, str):
        raise wrong_type(argument, "a str", value)
    text = str.__str__(value)
    if len(text) > most:
        raise ValueError(f"{argument} has {len(text):,} characters, and the most is {most:,}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{argument} has a lone surrogate, so it isn't valid text.") from None
    return text


def integer(value: object, argument: str, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type(argument, "an int", value)
    number = int.__index__(value)
    if least is not None and number < least:
        raise ValueError(f"{argument} must be at least {least}.")
    return number


def history_size(value: object) -> int:
    if (size := integer(value, "history", 0)) > MAX_HISTORY:
        raise ValueError(f"history can be at most {MAX_HISTORY:,}.")
    return size


def stamp(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type("since", "a stamp, which is the int that stamp() returned", value)
    return int.__index__(value)


def flag(value: object, argument: str) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(argument, "True or False", value)
    return value


def token(value: object, argument: str = "lock") -> int:
    """Return the token of a `Lock`, or the token itself. Nothing else of a caller's `Lock` is trusted."""
    if isinstance(value, Lock):
        value = value.token
    elif isinstance(value, str | os.PathLike):
        raise TypeError(f"{argument} must be a Lock or its token. To release by path, call release_under.")
    elif not isinstance(value, int):
        raise wrong_type(argument, "a Lock or its token", value)
    return bare_token(value, argument)


def block_token(value: object) -> int:
    """Check a `within=`, and return its token. Only the table can tell whether that block is still running."""
    if isinstance(value, bool) or not isinstance(value, Lock | int):
        raise wrong_type("within", "the Lock that a block's `with ... as` gives, or its token", value)
    if isinstance(value, Lock) and not value.scoped:
        raise not_a_block(value.token)
    if isinstance(value, Lock) and not (value.paths or value.reads):
        raise ValueError("within names a `writing` block with no paths, which holds nothing to be inside of.")
    return token(value, "within")


def not_a_block(token: int) -> BadArgument:
    return BadArgument(
        f"within names lock #{token}, which is from request or acquire. It takes the lock of a running hold, exclusive "
        "or writing block. To write under that lock, pass its owner."
    )


def bare_token(value: object, argument: str) -> int:
    number = integer(value, argument)
    if number.bit_length() > 64:
        raise ValueError(f"{argument} is too large to be a token.")
    return number


def instant(value: object, argument: str) -> float:
    number = _number(value, argument, "a number of seconds")
    if math.isinf(number):
        raise ValueError(f"{argument} must be finite.")
    return number


def seconds(value: object, argument: str) -> float:
    """Return a span of time as seconds, from zero to infinity."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    span = _number(value, argument, "seconds or a timedelta")
    if span < 0:
        raise ValueError(f"{argument} can't be negative.")
    return span


def timeout(value: object, argument: str) -> float:
    """Return a timeout as seconds. `None` means for ever."""
    return math.inf if value is None else seconds(value, argument)


def lease(value: object, argument: str = "ttl") -> float | None:
    """Return a ttl in the form that a `Lock` has, in which `None` means no lease."""
    if (type(value) is int or type(value) is float) and 0 < value < _SURELY_FINITE:
        return float(value)
    span = _ttl(value, argument)
    return None if span == math.inf else span


def new_ttl(value: object) -> float | None:
    """Return a ttl in the form that a renewal takes: `None` keeps the lock's own, and infinity means no lease."""
    return None if value is None else _ttl(value, "ttl")


def _ttl(value: object, argument: str) -> float:
    span = seconds(value, argument)
    if span == 0:
        raise ValueError(f"{argument} must be above zero. For no lease, pass math.inf.")
    return span


def _number(value: object, argument: str, expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(argument, expected, value)
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{argument} is too large.") from None
    if math.isnan(number):
        raise ValueError(f"{argument} can't be NaN.")
    return number


def style(value: object) -> PathStyle:
    if not isinstance(value, PathStyle):
        raise wrong_type("style", "SlashPaths(), JsonPointers(), FilePaths(root) or a PathStyle of your own", value)
    if not (isinstance(value.name, str) and value.name):
        raise TypeError(f"The style {type(value).__name__} needs a `name`: a string that its tables are saved under.")
    if not value._is_built_in and is_built_in(value.name):
        raise ValueError(f"{type(value).__name__}.name is that of a built-in style. Choose another.")
    return value


def limits(value: object) -> Limits:
    if not isinstance(value, Limits):
        raise wrong_type("limits", "a Limits", value)
    figures = {field: getattr(value, field) for field in Limits.__struct_fields__}
    return Limits(**{f: None if n is None else integer(n, f"limits.{f}", 0) for f, n in figures.items()})


def places(style: PathStyle, paths: tuple[PathArgument, ...], read: Reads = ()) -> Places:
    if isinstance(read, str | os.PathLike):
        read = (read,)
    elif isinstance(read, bytes) or not isinstance(read, Iterable):
        raise wrong_type("read", "a path or an iterable of paths", read)
    read = tuple(islice(read, MAX_PATHS + 1))
    if len(paths) + len(read) > MAX_PATHS:
        raise LimitExceeded("paths_per_call", MAX_PATHS)
    return style._places(paths, read)


def check_lock(lock: object, style: PathStyle) -> None:
    """Check a `Lock` that the caller has made.

    A struct checks nothing by itself, and the rules rely on these fields.
    """
    if not isinstance(lock, Lock):
        raise wrong_type("lock", "a Lock", lock)
    bare_token(lock.token, "lock.token")
    name(lock.agent, "lock.agent")
    note(lock.note)
    instant(lock.acquired_at, "lock.acquired_at")
    if lock.connection is not None:
        integer(lock.connection, "lock.connection")
    if lock.expires_at is not None:
        instant(lock.expires_at, "lock.expires_at")
    _check_paths(lock.paths, "lock.paths", style)
    _check_paths(lock.reads, "lock.reads", style)
    if lock.links != ():
        _check_paths(lock.links, "lock.links", style)
        if not set(lock.paths).isdisjoint(lock.links):
            raise ValueError("lock.links repeats one of lock.paths.")
    if lock.leads_to != () and (len(lock.leads_to) != len(lock.links) or not {*lock.paths}.issuperset(lock.leads_to)):
        raise ValueError("lock.leads_to must have one of lock.paths for each of lock.links.")
    if not isinstance(lock.within, tuple):
        raise wrong_type("lock.within", "a tuple of tokens", lock.within)
    for outer in lock.within:
        bare_token(outer, "Each of lock.within")
    if not (lock.paths or lock.reads):
        raise no_paths()


def respelled(lock: Lock, style: PathStyle) -> Lock:
    """Return a stored lock as this Python would spell its paths.

    The Python that stored it may have had another version of Unicode, and so folded a name differently.
    """
    if all(map(str.isascii, lock.paths + lock.reads + lock.links)):
        return lock

    def spell(path: str) -> str:
        return path if path.isascii() else style._normalize_without_disk(path)

    paths = dict.fromkeys(map(spell, lock.paths))
    reads = dict.fromkeys(path for path in map(spell, lock.reads) if path not in paths)
    links = dict.fromkeys(path for path in map(spell, lock.links) if path not in paths)
    target_of = dict(zip(map(spell, lock.links), map(spell, lock.leads_to), strict=False))
    leads_to = tuple(target_of[link] for link in links) if len(lock.leads_to) == len(lock.links) else ()
    return replace(lock, paths=tuple(paths), reads=tuple(reads), links=tuple(links), leads_to=leads_to)


def _check_paths(paths: object, argument: str, style: PathStyle) -> None:
    if not isinstance(paths, tuple):
        raise wrong_type(argument, "a tuple of str", paths)
    for path in paths:
        if not isinstance(path, str):
            raise wrong_type(f"Each of {argument}", "a str", path)
        if (canonical := style._normalize_without_disk(path)) != path:
            raise InvalidPath(path, f"isn't spelled canonically. Write {excerpt(canonical)}.")
    if len(set(paths)) < len(paths):
        raise ValueError(f"{argument} repeats a path.")


def no_paths() -> ValueError:
    return ValueError("A lock needs at least one path, in paths or in read.")


def wrong_type(argument: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{argument} must be {expected}, not {type(value).__name__}.")
