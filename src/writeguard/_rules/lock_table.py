"""The table that a caller of the registry holds."""

from collections.abc import Iterable, Iterator

from .._values import arguments
from .._values.errors import InvalidPath
from .._values.structs import Lock
from .._values.styles import DEFAULT_STYLE, PathStyle
from .._values.text import excerpt
from .claim import Claim
from .claim_table import ClaimTable


class LockTable:
    """An indexed set of locks. It doesn't judge conflicts, and it isn't thread-safe."""

    def __init__(self, locks: Iterable[Lock] = (), *, style: PathStyle = DEFAULT_STYLE) -> None:
        self._style = arguments.style(style)
        self._claims = ClaimTable()
        for lock in locks:
            self.add(lock)

    def add(self, lock: Lock) -> None:
        """Add a lock whose token is new and whose paths are canonical."""
        check_lock(lock, self._style)
        if lock.token in self._claims.by_token:
            raise ValueError(f"lock has the token {lock.token}, which is already in the table.")
        self._claims.add(Claim.from_lock(lock))

    def remove(self, token: int) -> Lock | None:
        """Take a lock out and return it, or `None` if it isn't there."""
        claim = self._claims.by_token.get(arguments.token(token, "token"))
        if claim is None:
            return None
        self._claims.remove(claim)
        return claim.to_lock()

    def get(self, token: int) -> Lock | None:
        claim = self._claims.by_token.get(arguments.token(token, "token"))
        return None if claim is None else claim.to_lock()

    def copy(self) -> "LockTable":
        twin = LockTable(style=self._style)
        twin._claims = ClaimTable(self._claims.by_token.values())
        return twin

    __copy__ = copy

    def __len__(self) -> int:
        return len(self._claims.by_token)

    def __iter__(self) -> Iterator[Lock]:
        """The locks there are now, in the order added. The table may be changed meanwhile."""
        return map(Claim.to_lock, list(self._claims.by_token.values()))

    def __repr__(self) -> str:
        return f"<LockTable of {len(self):,} in {self._style!r}>"


def check_lock(lock: object, style: PathStyle) -> None:
    """Check what the rules rely on, since a struct checks nothing when it is made."""
    if not isinstance(lock, Lock):
        raise arguments.wrong_type("lock", "a Lock", lock)
    arguments.bare_token(lock.token, "lock.token")
    arguments.name(lock.agent, "lock.agent")
    arguments.note(lock.note)
    arguments.instant(lock.acquired_at, "lock.acquired_at")
    if lock.connection is not None:
        arguments.integer(lock.connection, "lock.connection")
    if lock.expires_at is not None:
        arguments.instant(lock.expires_at, "lock.expires_at")
    _check_paths(lock.paths, "lock.paths", style)
    _check_paths(lock.reads, "lock.reads", style)
    if not (lock.paths or lock.reads):
        raise arguments.no_paths()


def _check_paths(paths: object, argument: str, style: PathStyle) -> None:
    if not isinstance(paths, tuple):
        raise arguments.wrong_type(argument, "a tuple of str", paths)
    for path in paths:
        if not isinstance(path, str):
            raise arguments.wrong_type(f"Each of {argument}", "a str", path)
        if (canonical := style._normalize_without_disk(path)) != path:
            raise InvalidPath(path, f"isn't spelled canonically. Write {excerpt(canonical)}.")
    if len(set(paths)) < len(paths):
        raise ValueError(f"{argument} repeats a path.")
