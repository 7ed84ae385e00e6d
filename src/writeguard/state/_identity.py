"""Telling whether saved data is ours, of which kind, and sound."""

from collections.abc import Sequence
from typing import NamedTuple

from .._engine.changes import Joined
from .._values.errors import StateError, Unavailable
from .._values.text import listing


class Kind(NamedTuple):
    name: str
    opened_by: str
    application_id: int
    version: int


STATE_FILE = Kind("state file", "StateFile", int.from_bytes(b"WGRD"), 1)
SHARED_TABLE = Kind("shared table", "SharedTable", int.from_bytes(b"WGSH"), 2)


class Corrupt(StateError):
    def __init__(self, location: object, cause: object, kind: Kind = STATE_FILE) -> None:
        super().__init__(f"The {kind.name} {location} is corrupt ({str(cause).rstrip('.')}).", str(location))

    def refused(self, how_by_hand: str) -> StateError:
        return StateError(
            f"{self} It is left as it is, since an empty table would grant again what is still held. To start empty, "
            "stop all that use it, and wait until whoever held a lock has stopped writing. Then open it once with "
            f'SharedTable(..., on_corrupt="empty"), which sets it aside, or {how_by_hand}.',
            self.path,
        )

    def while_members_remain(self) -> Unavailable:
        return Unavailable(f"{self} It can be dealt with once its other members have left.", self.path)


class Unreadable(StateError):
    """A row that this release can't decode. Its bytes are sound and may hold live locks, so it is never set aside."""

    def __init__(self, location: object, cause: object, kind: Kind = SHARED_TABLE) -> None:
        super().__init__(
            f"The {kind.name} {location} has a row that this release can't read ({cause!r:.200}). It is left as it is. "
            "Upgrade writeguard, or if this is the newest release, report it.",
            str(location),
        )


def identify(location: object, application_id: int, version: int, expected: Kind | None = None) -> Kind:
    """Return a database's kind. Raise unless this release can read it, and it is the kind that was expected."""
    kind = next((kind for kind in (STATE_FILE, SHARED_TABLE) if kind.application_id == application_id), None)
    if kind is None:
        problem = "is another program's database. Choose another path."
    elif expected not in (None, kind):
        problem = f"is a {kind.name}. Open it with {kind.opened_by}. Only for other data, choose another path."
    elif version > kind.version:
        problem = f"has the newer format version {version}, and this release reads {kind.version}. Upgrade writeguard."
    else:
        return kind
    raise StateError(f"{location} {problem}", str(location))


def old_members(location: str, members: Sequence[Joined]) -> StateError:
    processes = [f"process {m.pid} on {m.host}" + (f" ({m.program})" if m.program else "") for m in members]
    return StateError(
        f"The shared table {location} is still in use by writeguard 0.1, in {listing(processes)}. The two releases "
        "can't share it. Stop what runs the old one, and try again: the table is then upgraded, with its locks. On "
        "PostgreSQL, a process that was killed counts as alive for its member_ttl, and while a transaction has "
        "fenced it.",
        location,
    )


def another_style(location: object, theirs: str, ours: str) -> StateError:
    return StateError(
        f"{location} was written under the path style '{theirs}', and this guard has '{ours}'. "
        "To lock the same data, use that style. Only for other data, choose another path.",
        str(location),
    )


def check_on_corrupt(on_corrupt: object) -> None:
    if on_corrupt not in ("empty", "raise"):
        raise ValueError("on_corrupt must be 'empty' or 'raise'.")
