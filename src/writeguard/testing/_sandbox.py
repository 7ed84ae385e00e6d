"""Keeping tests, and the processes that they start, away from their user's files."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from .. import WriteGuard
from .._agents.coding_agents import coding_agents
from .._agents.owners import AGENT_VARIABLE, WITHIN_VARIABLE
from .._agents.sessions import SANDBOX_VARIABLE
from .._git import ROOT_VARIABLE, TABLE_VARIABLE
from .._internal import STATE_VARIABLE, TOKEN_VARIABLE, checked_path, location_of
from .._values import arguments
from .._values.text import printable

CommandLine = str | Sequence[str | os.PathLike[str]]

_FOLDERS = {
    "HOME": "home",
    "USERPROFILE": "home",
    "XDG_CONFIG_HOME": "config",
    "APPDATA": "config",
    "XDG_STATE_HOME": "state",
    "LOCALAPPDATA": "state",
}
# `None` can't be the default, since an app's guard that hasn't been made yet is `None`, and mustn't pass.
_NO_GUARD: Any = object()
_NOT_INHERITED = {ROOT_VARIABLE, AGENT_VARIABLE, TOKEN_VARIABLE, WITHIN_VARIABLE}
# A coding agent that runs the tests would lend them its name, and the folder of its user's settings.
_NOT_INHERITED |= {name for kind in coding_agents() for name in (kind.variable, kind.session_variable) if name}
_NOT_INHERITED |= {kind.home_variable for kind in coding_agents()}


@overload
def require_isolated() -> Path: ...
@overload
def require_isolated(guard: WriteGuard) -> None: ...
def require_isolated(guard: WriteGuard | None = _NO_GUARD) -> Path | None:
    """Raise unless a test is kept from your live locks. Call it before the test takes any.

    Args:
        guard: It has to be in memory, or keep its table in a file under the active sandbox's root. Without one,
            `WRITEGUARD_STATE` has to be set, and the path that it names is returned.

    Raises:
        RuntimeError: The test isn't isolated.

    Example:
        require_isolated(guard)
    """
    if guard is not _NO_GUARD:
        _check_guard(guard)
        return None
    if not (override := os.environ.get(STATE_VARIABLE)):
        raise RuntimeError(
            f"{STATE_VARIABLE} isn't set, so this test could write to your real state file. "
            "Set it to a temporary path, or use the writeguard_sandbox fixture."
        )
    return checked_path(override)


def _check_guard(guard: object) -> None:
    if not isinstance(guard, WriteGuard):
        raise arguments.wrong_type("guard", "a WriteGuard", guard)
    if (location := location_of(guard)) is None:
        return
    root = os.environ.get(SANDBOX_VARIABLE)
    if not (root and Path(location).is_relative_to(os.path.realpath(root))):
        cause = f"which isn't a file under the sandbox {printable(root)}" if root else "and no sandbox is active"
        raise RuntimeError(
            f"This guard keeps its locks in {printable(location)}, {cause}. So this test could leave a lock in your "
            "live table. Give the code under test another guard, such as a new WriteGuard()."
        )


class Sandbox:
    """Starts child processes whose home, settings, state file and table are apart from their user's.

    Args:
        root: The folder that gets all those. Two sandboxes on one root share them, as a restart test needs.

    Example:
        print(Sandbox("sandbox").state_path)
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        root = checked_path(root).absolute()
        root.mkdir(0o700, parents=True, exist_ok=True)
        for folder in set(_FOLDERS.values()):
            (root / folder).mkdir(0o700, exist_ok=True)
        self._state_path = root / "state" / "state.db"
        self._isolation = {name: str(root / folder) for name, folder in _FOLDERS.items()}
        self._isolation |= {STATE_VARIABLE: str(self._state_path), SANDBOX_VARIABLE: str(root)}
        self._installer_settings = _installer_settings()

    @property
    def state_path(self) -> Path:
        return self._state_path

    @property
    def env(self) -> dict[str, str]:
        """A copy of the environment that a child gets."""
        inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        table = {TABLE_VARIABLE: str(self._state_path.with_name("table.db"))}  # `extra_env` may name another table.
        return {**self._installer_settings, **inherited, **table, **self._isolation}

    def run(
        self, args: CommandLine, *, extra_env: Mapping[str, str] | None = None, **options: Any
    ) -> "subprocess.CompletedProcess[Any]":
        """`subprocess.run`, in the sandbox.

        Args:
            args: The command.
            extra_env: Variables to add.
            options: Those of `subprocess.run`, but for `env`.

        Raises:
            TypeError: `env` was passed.
            ValueError: `extra_env` would lead out of the sandbox.

        Example:
            Sandbox("sandbox").run([sys.executable, "-m", "writeguard", "where"], check=True)
        """
        return subprocess.run(args, env=self._child_env(extra_env or {}, options), **options)

    def popen(
        self, args: CommandLine, *, extra_env: Mapping[str, str] | None = None, **options: Any
    ) -> "subprocess.Popen[Any]":
        """`subprocess.Popen`, in the sandbox.

        Args:
            args: The command.
            extra_env: Variables to add.
            options: Those of `subprocess.Popen`, but for `env`.

        Raises:
            TypeError: `env` was passed.
            ValueError: `extra_env` would lead out of the sandbox.

        Example:
            with Sandbox("sandbox").popen([sys.executable, "-m", "writeguard", "where"]) as child:
                child.wait()
        """
        return subprocess.Popen(args, env=self._child_env(extra_env or {}, options), **options)

    def __repr__(self) -> str:
        return f"Sandbox({str(self._state_path.parents[1])!r})"

    def _child_env(self, extra: Mapping[str, str], options: Mapping[str, object]) -> dict[str, str]:
        if "env" in options:
            raise TypeError("env would replace the sandbox's environment. Add variables with extra_env.")
        if clashes := sorted(self._isolation.keys() & map(str.upper, extra)):
            raise ValueError(f"extra_env can't set {', '.join(clashes)}, which keep the child in the sandbox.")
        return {**self.env, **extra}


def _installer_settings() -> dict[str, str]:
    """Return where pip and uv find their caches and indexes now, since the child's home won't lead to them."""
    home = Path(os.path.expanduser("~"))

    def folder(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or home / default)

    cache, config = folder("XDG_CACHE_HOME", ".cache"), folder("XDG_CONFIG_HOME", ".config")
    caches = {"PIP_CACHE_DIR": cache / "pip", "UV_CACHE_DIR": cache / "uv"}
    pip_files = [config / "pip/pip.conf", home / ".pip/pip.conf"]
    if sys.platform == "darwin":
        caches["PIP_CACHE_DIR"] = home / "Library/Caches/pip"
        pip_files.insert(0, home / "Library/Application Support/pip/pip.conf")
    elif sys.platform == "win32":
        cache, config = folder("LOCALAPPDATA", "AppData/Local"), folder("APPDATA", "AppData/Roaming")
        caches = {"PIP_CACHE_DIR": cache / "pip/Cache", "UV_CACHE_DIR": cache / "uv/cache"}
        pip_files = [config / "pip/pip.ini", home / "pip/pip.ini"]
    files = {"PIP_CONFIG_FILE": pip_files, "UV_CONFIG_FILE": [config / "uv/uv.toml"], "NETRC": [home / ".netrc"]}
    existing = {name: path for name, paths in files.items() for path in reversed(paths) if os.path.isfile(path)}
    return {name: str(path) for name, path in (caches | existing).items()}
