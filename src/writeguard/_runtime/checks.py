"""Turning a call's arguments into private values.

All of the caller's own code, such as a style's or a `__fspath__`, runs here, before the mutex is taken.
"""

from .._engine.claim import Claim, OwnerKey
from .._values import arguments
from .._values.arguments import MAX_NAME, Reads, Seconds
from .._values.snapshot import Filter
from .._values.styles import JsonPointers, PathArgument, PathStyle, SlashPaths
from . import frames
from .connection import Connection
from .runner import Runner

# These are the default arguments. Comparing with them by identity is quick, and a miss only takes the slower way.
NO_READS: tuple[str, ...] = ()
NO_NOTE = ""

_get_frames = frames.frames.get


class ArgumentChecks:
    def __init__(
        self, runner: Runner, style: PathStyle, default_ttl: float | None, has_history: bool, run: int | None
    ) -> None:
        """`run` is the token of the block that this whole process is inside, if there is one."""
        self._runner = runner
        self._run = run
        self.style = style
        self._is_simple = type(style) in (SlashPaths, JsonPointers)  # In these styles, a path has no links to follow.
        self._default_ttl = default_ttl
        self._has_history = has_history

    def owner(self, owner: object) -> OwnerKey:
        # This is a quick test for a valid name. The empty name, and those that begin with a slash, sort before "0".
        if type(owner) is str and owner >= "0" and len(owner) <= MAX_NAME and owner.isascii():
            return owner
        if isinstance(owner, Connection):
            if owner._runner is not self._runner:
                raise ValueError("owner is a connection of another guard.")
            return owner._owner
        if not isinstance(owner, str):
            raise arguments.wrong_type("owner", "an agent's name or a Connection", owner)
        return arguments.agent(owner, "owner")

    def question(self, owner: object, paths: tuple[PathArgument, ...], read: Reads) -> Claim:
        """Return a claim to ask about, which may have no paths."""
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
        since: object,
    ) -> Claim:
        if read is NO_READS and len(paths) == 1 and self._is_simple:  # This repeats `question`, to save a call.
            wanted = Claim(self.owner(owner), (self.style.normalize(paths[0]),))
        elif not (wanted := self.question(owner, paths, read)).size:
            raise arguments.no_paths()
        if note is not NO_NOTE:
            wanted.note = arguments.note(note)
        wanted.ttl = self._default_ttl if ttl is None else arguments.lease(ttl)
        if key is not None:
            wanted.key = arguments.name(key, "key")
        if since is not None:
            self._set_stamp(wanted, since)
        if _get_frames() or self._run:
            wanted.run = self._run
            frames.place_plain_call(self._runner.table, wanted)
        return wanted

    def steals(self, steal: object, since: object) -> bool:
        if arguments.flag(steal, "steal") and since is not None:
            raise ValueError(
                "since can't go with steal, because the holder may have written under the lock that you take. "
                "Steal first, and then read."
            )
        return steal is True

    def wait(
        self,
        owner: object,
        paths: tuple[PathArgument, ...],
        read: Reads,
        ttl: Seconds | None,
        note: str,
        key: str | None,
        since: object,
        background: object,
    ) -> Claim:
        wanted = self.request(owner, paths, read, ttl, note, key, since)
        wanted.background = arguments.flag(background, "background")
        return wanted

    def block(
        self, owner: object, paths: tuple[PathArgument, ...], read: Reads, since: object, within: object
    ) -> Claim:
        if read is NO_READS and len(paths) == 1 and self._is_simple:  # This repeats `question`, to save a call.
            wanted = Claim(self.owner(owner), (self.style.normalize(paths[0]),))
        else:
            wanted = self.question(owner, paths, read)
        wanted.scoped, wanted.run = True, self._run
        if since is not None:
            self._set_stamp(wanted, since)
        if within is not None:
            wanted.named = arguments.block_token(within)
        return wanted

    def hold(self, wanted: Claim, note: str, background: object) -> Claim:
        """Add the arguments that only a hold has to the claim that `block` has returned."""
        if not (wanted.paths or wanted.reads):
            raise arguments.no_paths()
        if note is not NO_NOTE:
            wanted.note = arguments.note(note)
        if background is not False:
            wanted.background = arguments.flag(background, "background")
        return wanted

    def write(self, token: object, allow_unlocked: object) -> tuple[int | None, bool]:
        return (
            None if token is None else arguments.token(token, "token"),
            allow_unlocked is not False and arguments.flag(allow_unlocked, "allow_unlocked"),
        )

    def authorize(self, wanted: Claim, token: object, allow_unlocked: object) -> tuple[int | None, bool]:
        if allow_unlocked is True and wanted.stamp is not None:
            raise ValueError(
                "authorize records no write, so with since and allow_unlocked two writers would both pass. "
                "Put the write in `with guard.writing(..., since=stamp, allow_unlocked=True)`."
            )
        if _get_frames():
            frames.place_question(self._runner.table, wanted)
        return (None, False) if token is None and allow_unlocked is False else self.write(token, allow_unlocked)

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

    def _set_stamp(self, wanted: Claim, stamp: object) -> None:
        wanted.stamp = self._since(stamp)
        wanted.stamped_in = tuple(frames.blocks_around_stamp(self._runner.table, wanted.stamp))

    def _since(self, stamp: object) -> int:
        self.require_history("since")
        return arguments.stamp(stamp)

    def require_history(self, needer: str) -> None:
        if not self._has_history:
            raise ValueError(f"{needer} needs a guard that has a history. Make it with WriteGuard(history=10_000).")
