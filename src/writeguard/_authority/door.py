"""From a call's arguments to private values, before the mutex: all of the caller's code runs here."""

from .._rules.claim import Claim, Owner
from .._values import arguments
from .._values.arguments import MAX_NAME, Reads, Seconds
from .._values.styles import PathArgument, PathStyle
from .connection import Connection
from .desk import Write
from .gate import Gate


class Door:
    def __init__(self, gate: Gate, style: PathStyle, default_ttl: float | None) -> None:
        self._gate = gate
        self._style = style
        self._default_ttl = default_ttl

    def owner(self, owner: object) -> Owner:
        if type(owner) is str and 0 < len(owner) <= MAX_NAME and owner.isascii():
            return owner
        if isinstance(owner, Connection):
            if owner._gate is not self._gate:
                raise ValueError("owner is a connection of another guard.")
            return owner._owner
        if not isinstance(owner, str):
            raise arguments.wrong_type("owner", "an agent's name or a Connection", owner)
        return arguments.name(owner, "owner")

    def question(self, owner: object, paths: tuple[PathArgument, ...], read: Reads) -> Claim:
        """A claim to ask about, which may have no paths."""
        if len(paths) == 1 and type(read) is tuple and not read:
            return Claim(self.owner(owner), (self._style.normalize(paths[0]),))
        return Claim(self.owner(owner), *arguments.places(self._style, paths, read))

    def request(
        self,
        owner: object,
        paths: tuple[PathArgument, ...],
        read: Reads,
        ttl: Seconds | None,
        note: str,
        key: str | None,
    ) -> Claim:
        wanted = self.question(owner, paths, read)
        if not (wanted.paths or wanted.reads):
            raise arguments.no_paths()
        wanted.ttl = self._default_ttl if ttl is None else arguments.lease(ttl)
        if type(note) is not str or note:
            wanted.note = arguments.note(note)
        if key is not None:
            wanted.key = arguments.name(key, "key")
        return wanted

    def hold(self, owner: object, paths: tuple[PathArgument, ...], read: Reads, note: str) -> Claim:
        wanted = self.request(owner, paths, read, None, note, None)
        wanted.ttl, wanted.scoped = None, True
        return wanted

    def write(
        self, owner: object, paths: tuple[PathArgument, ...], read: Reads, token: object, allow_unlocked: bool
    ) -> Write:
        return (
            self.question(owner, paths, read),
            None if token is None else arguments.token(token, "token"),
            allow_unlocked is not False and arguments.flag(allow_unlocked, "allow_unlocked"),
        )
