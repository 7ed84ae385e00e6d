"""`StateFile`: one guard's locks, kept across restarts."""

import os
from pathlib import Path
from typing import Literal

from .._platform import clocks
from .._runtime.local import LocalRunner
from .._runtime.runner import Runner, Settings, StateSource
from .._runtime.store import Restored
from .._values import arguments
from .._values.arguments import Seconds
from .._values.styles import PathStyle
from ._file.format import survivors
from ._file.store import SqliteStore
from ._identity import check_on_corrupt
from ._location import as_checked, checked_location, resolve_state_path


class StateFile(StateSource):
    """Keeps one guard's locks over a restart, and needs the extra `state`. No file is touched until the guard is made.

    Args:
        path: The file. The default is what `resolve_state_path()` returns.
        grace: How many seconds a restored lock has to be claimed in, if it has a connection or no lease.
        on_corrupt: `"empty"` moves a corrupt file aside and starts anew. `"raise"` refuses it.

    Raises:
        StateInUse: On making the guard, if another has the file.
        StateError: On making the guard, if the file can't be used.

    Example:
        with WriteGuard(state=StateFile("state.db")) as guard:
            guard.request("alice", "/doc", ttl=3600)
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        grace: Seconds = 30,
        on_corrupt: Literal["empty", "raise"] = "empty",
    ) -> None:
        check_on_corrupt(on_corrupt)
        self._path = None if path is None else checked_location(path)
        self._grace = arguments.seconds(grace, "grace")
        self._on_corrupt = on_corrupt

    def __repr__(self) -> str:
        return f"StateFile({self._path!r}, grace={self._grace:g}, on_corrupt={self._on_corrupt!r})"

    def _start(self, settings: Settings) -> Runner:
        return LocalRunner(settings, self._open)

    def _place(self) -> str:
        """Return the real path, so that two names of one file get the same lock."""
        return os.path.realpath(resolve_state_path(self._path and as_checked(self._path)).path)

    def _open(self, style: PathStyle, now: float, first_token: int) -> Restored:
        wall = clocks.wall_time()
        store = SqliteStore(Path(self._place()), style, self._on_corrupt)
        saved = store.open()
        try:
            locks = [] if saved is None else survivors(saved, now, wall, self._grace)
            next_token = first_token if saved is None else max(first_token, saved.progress.next_token)
            store.start(locks, now + (clocks.wall_time() - wall), next_token)
        except BaseException:
            store.let_go()
            raise
        return Restored(store, locks, next_token)
