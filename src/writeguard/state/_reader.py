"""Reading a state file or a shared table without changing it, joining it or getting in its writers' way."""

import math
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from .._engine import questions
from .._engine.explain import Explainer
from .._engine.history import History
from .._engine.manager import LockManager
from .._platform import clocks
from .._values.errors import StateError
from .._values.file_paths import FilePaths
from .._values.snapshot import VERSION, Filter, Snapshot
from .._values.structs import HistoryEntry, Limits
from .._values.style_names import style_or_stand_in
from .._values.styles import PathStyle
from ._identity import SHARED_TABLE
from ._location import resolve_state_path
from ._shared.database import Saved
from ._shared.replica import Replica
from ._sqlite.sqlite_file import finding_damage, has_wal, missing_wal, peek, read_kind, require_plain_file
from ._state_file_format import read_contents
from ._url import Url, as_url, require_driver

_Read = tuple[Snapshot, History | None]


def read_state(path: str | os.PathLike[str] | None = None) -> Snapshot:
    """Take a `Snapshot` of a state file or a shared table, from any process. It creates and changes nothing.

    Leases that have ended are left out, and so is what dead members held.

    Args:
        path: A file, or a shared table's URL. The default is what `resolve_state_path()` returns.

    Raises:
        StateError: It is missing, or can't be read.

    Example:
        WriteGuard(state=StateFile("state.db")).close()
        print(read_state("state.db"))
    """
    return _read(path)[0]


class TableCopy:
    """A table as it was when it was read. It answers `snapshot` and `history` as a guard does."""

    def __init__(self, snapshot: Snapshot, history: History | None, style: PathStyle) -> None:
        self._snapshot, self._history, self.style = snapshot, history, style
        if history is not None:
            history.read_all()  # From now on nothing changes it, so several threads may ask.

    @classmethod
    def read(cls, location: str, root: Path | None = None) -> "TableCopy":
        """Read a table. With a `root`, names of files start there, and not in the copy that made the table."""
        snapshot, history = _read(location)
        style = style_or_stand_in(snapshot.style)
        return cls(snapshot, history, style._at(root) if isinstance(style, FilePaths) and root else style)

    @classmethod
    def of_nothing(cls, style: PathStyle) -> "TableCopy":
        return cls(Snapshot(VERSION, clocks.wall_time(), 0, style.name, (), (), ()), None, style)

    def snapshot(self, path: str | None = None, *, agent: str | None = None, children: bool = False) -> Snapshot:
        return self._filter(path, agent, children).narrow(self._snapshot)

    def history(self, path: str | None, *, agent: str | None, children: bool, limit: int) -> tuple[HistoryEntry, ...]:
        """List the newest entries. `at` is NaN for what a dead member held, until another has noticed the death."""
        if self._history is None:
            raise ValueError("It keeps no history.")
        return self._history.entries(self._filter(path, agent, children).picks, None, limit)

    def _filter(self, path: str | None, agent: str | None, children: bool) -> Filter:
        return Filter(() if path is None else [self.style.normalize(path)], agent, children)


def _read(path: str | os.PathLike[str] | None) -> _Read:
    if (url := as_url(path)) is not None:
        return _read_postgres(url)
    file = Path(os.path.realpath(resolve_state_path(path).path))
    try:
        require_plain_file(file)
        if file.stat().st_size == 0:
            raise StateError(f"{file} is empty: no guard has written to it yet.", str(file))
        had_wal = has_wal(file)
        is_shared = peek(file, lambda database: read_kind(database, file)) is SHARED_TABLE
        contents, needs_wal = _read_shared_table(file) if is_shared else _read_state_file(file)
        if needs_wal and not had_wal and not has_wal(file):
            raise StateError(f"{missing_wal(file)} Copy that too.", str(file))
    except FileNotFoundError:
        raise StateError(f"There is no state file at {file}.", str(file)) from None
    except (OSError, sqlite3.Error) as error:
        raise StateError(f"Can't read the state file {file}: {error}.", str(file)) from error
    return contents


def _read_state_file(file: Path) -> tuple[_Read, bool]:
    progress, locks, pins, waiters, is_open = peek(file, partial(read_contents, file))
    now = progress.now + max(0.0, clocks.wall_time() - progress.wall)
    locks = [lock for lock in locks if lock.expires_at is None or now < lock.expires_at]
    snapshot = Snapshot(VERSION, now, progress.seq, progress.style, tuple(locks), tuple(pins), tuple(waiters))
    # A waiter's row is written only once, so its `blocked_by` has to be worked out again.
    snapshot = replace(snapshot, waiters=Explainer(snapshot).waiters())
    return (snapshot, None), is_open


def _read_shared_table(file: Path) -> tuple[_Read, bool]:
    from ._sqlite.members_folder import MembersFolder
    from ._sqlite.sqlite_database import read_saved

    with finding_damage(file, SHARED_TABLE):
        saved = peek(file, lambda database: read_saved(database, 0))
    manager, replica = _loaded(saved, str(file))
    members = list(manager.state.members)
    with closing(MembersFolder(file)) as folder:
        folder.require_this_system()
        is_a_copy = bool(members) and not any((folder.path / str(member)).exists() for member in members)
        return _snapshot(manager, replica, folder.liveness.dead(members), clocks.wall_time()), is_a_copy


def _read_postgres(url: Url) -> _Read:
    require_driver(url)
    from ._postgres.postgres_database import read_saved

    saved, alive, real = read_saved(url)
    manager, replica = _loaded(saved, url.shown)
    return _snapshot(manager, replica, manager.state.members.keys() - alive, real)


def _loaded(saved: Saved, location: str) -> tuple[LockManager, Replica]:
    if saved.checkpoint is None and not saved.log:
        raise StateError(f"{location} is empty: no guard has written to it yet.", location)
    manager = LockManager(Limits(), math.inf)
    replica = Replica(manager.state, location, None)
    replica.reload(saved)
    return manager, replica


def _snapshot(manager: LockManager, replica: Replica, dead: Iterable[int], real: float) -> _Read:
    now, seq = replica.time.now + max(0.0, real - replica.time.real), manager.state.seq
    manager.expire(now)
    history = manager.state.history
    last_known = 0 if history is None else history.last_stamp
    for member in dead:
        manager.remove_member(now, member)
    for record in takewhile(lambda record: record.stamp > last_known, reversed(history.records if history else ())):
        record.at = math.nan
    manager.state.seq = seq  # None of those changes has been made in the table itself yet.
    return questions.snapshot(manager, now, replica.style_name, Filter()), history
