"""From a call's arguments to private values, before the mutex: all of the caller's code runs here."""

from .._engine.claim import Claim, OwnerKey
from .._values import arguments
from .._values.arguments import MAX_NAME, Reads, Seconds
from .._values.snapshot import Filter
from .._values.styles import JsonPointers, PathArgument, PathStyle, SlashPaths
from .connection import Connection
from .runner import Runner

# The defaults. Python has one of each, and a miss would only take the slower way.
NO_READS: tuple[str, ...] = ()
NO_NOTE = ""


class ArgumentChecks:
    def __init__(self, runner: Runner, style: PathStyle, default_ttl: float | None, has_history: bool) -> None:
        self._runner = runner
        self.style = style
        self._is_simple = type(style) in (SlashPaths, JsonPointers)  # one path is one place
        self._default_ttl = default_ttl
        self._has_history = has_history

    def owner(self, owner: object) -> OwnerKey:
        if type(owner) is str and owner and len(owner) <= MAX_NAME and owner.isascii():
            return owner
        if isinstance(owner, Connection):
            if owner._runner is not self._runner:
                raise ValueError("owner is a connection of another guard.")
            return owner._owner
        if not isinstance(owner, str):
            raise arguments.wrong_type("owner", "an agent's name or a Connection", owner)
        return arguments.name(owner, "owner")

    def question(self, owner: object, paths: tuple[PathArgument, ...], read: Reads) -> Claim:
        """A claim to ask about, which may have no paths."""
        if read is NO_READS and len(paths) == 1 and self._is_simple:
            return Claim(self.owner(owner), (self.style.normalize(paths[0]),))
        return Claim.on(self.owner(owner), arguments.places(self.style, paths, read))

    def request(
        self,
        owner: object,
        paths: tuple[PathArgument, ...],
        read: Reads,
        ttl: Seconds | None,
        note: str,
        key: str | None,
    ) -> Claim:
        if read is NO_READS and len(paths) == 1 and self._is_simple:  # `question`, without the call
            wanted = Claim(self.owner(owner), (self.style.normalize(paths[0]),))
        elif not (wanted := self.question(owner, paths, read)).size:
            raise arguments.no_paths()
        if note is not NO_NOTE:
            wanted.note = arguments.note(note)
        wanted.ttl = self._default_ttl if ttl is None else arguments.lease(ttl)
        if key is not None:
            wanted.key = arguments.name(key, "key")
        return wanted

    def wait(
        self,
        owner: object,
        paths: tuple[PathArgument, ...],
        read: Reads,
        ttl: Seconds | None,
        note: str,
        key: str | None,
        background: object,
    ) -> Claim:
        wanted = self.request(owner, paths, read, ttl, note, key)
        wanted.background = arguments.flag(background, "background")
        return wanted

    def hold(
        self, owner: object, paths: tuple[PathArgument, ...], read: Reads, note: str, since: object, background: object
    ) -> Claim:
        wanted = self.request(owner, paths, read, None, note, None)
        wanted.ttl, wanted.scoped = None, True
        if since is not None:
            wanted.since = self._since(since)
        if background is not False:
            wanted.background = arguments.flag(background, "background")
        return wanted

    def write(
        self,
        owner: object,
        paths: tuple[PathArgument, ...],
        read: Reads,
        token: object,
        allow_unlocked: object,
        since: object,
    ) -> tuple[Claim, int | None, bool]:
        wanted = self.question(owner, paths, read)
        if since is not None:
            wanted.since = self._since(since)
        return (
            wanted,
            None if token is None else arguments.token(token, "token"),
            allow_unlocked is not False and arguments.flag(allow_unlocked, "allow_unlocked"),
        )

    def narrowing(self, path: PathArgument | None, agent: str | None, children: object = False) -> Filter:
        agent = None if agent is None else arguments.name(agent, "agent")
        if (with_children := arguments.flag(children, "children")) and agent is None:
            raise ValueError("children=True needs an agent, whose children it adds.")
        return Filter(() if path is None else (self.style.normalize(path),), agent, with_children)

    def history(
        self, path: PathArgument | None, agent: str | None, children: object, since: object, limit: object
    ) -> tuple[Filter, int | None, int]:
        self.require_history("history()")
        only = self.narrowing(path, agent, children)
        return only, None if since is None else self._since(since), arguments.integer(limit, "limit", 1)

    def _since(self, stamp: object) -> int:
        self.require_history("since")
        return arguments.stamp(stamp)

    def require_history(self, needer: str) -> None:
        if not self._has_history:
            raise ValueError(f"{needer} needs a guard that has a history. Make it with WriteGuard(history=10_000).")
