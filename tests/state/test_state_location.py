import itertools
import os
import sys
from pathlib import Path

import platformdirs
import pytest

from writeguard import StateError, WriteGuard
from writeguard.state import StateFile, read_state, resolve_state_path


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A stand-in for the system's state file, which doesn't exist yet."""
    monkeypatch.setattr(platformdirs, "site_state_path", lambda name, **_: tmp_path / "system" / name)
    return tmp_path / "system/writeguard/state.db"


@pytest.mark.parametrize(
    ("argument", "variable", "system_exists", "user_exists"),
    list(itertools.product([None, "arg.db"], [None, "", "env.db"], [False, True], [False, True])),
)
def test_the_order(system, tmp_path, monkeypatch, argument, variable, system_exists, user_exists):
    monkeypatch.setattr(platformdirs, "user_state_path", lambda name, **_: tmp_path / "user" / name)
    user = tmp_path / "user/writeguard/state.db"
    for file in itertools.compress([system, user], [system_exists, user_exists]):
        file.parent.mkdir(parents=True)
        file.touch()
    before = set(tmp_path.rglob("*"))
    rules = [(argument, "argument"), (variable, "environment"), (system_exists and system, "system"), (user, "user")]
    found = resolve_state_path(argument, environ={} if variable is None else {"WRITEGUARD_STATE": variable})
    assert (found.path, found.source) == next((Path(path), source) for path, source in rules if path)
    assert set(tmp_path.rglob("*")) == before


def test_the_users_file_is_in_the_users_state_folder(system):
    path, source = resolve_state_path(environ={})
    assert (source, path.parts[-2:]) == ("user", ("writeguard", "state.db"))
    assert sys.platform != "linux" or path.is_relative_to(os.environ["XDG_STATE_HOME"])


def test_with_an_override_nothing_is_probed(sandbox, monkeypatch):
    probes = []
    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "access", "listdir", "scandir", "open", "readlink"):
            patch.setattr(os, name, lambda *args, **options: probes.append(args))
        patch.setattr(platformdirs, "site_state_path", lambda *args, **options: probes.append(args))
        found = [resolve_state_path(), resolve_state_path("~/a.db")]
    assert found == [(sandbox.state_path, "environment"), (Path.home() / "a.db", "argument")]
    assert probes == []


@pytest.mark.posix
def test_with_an_override_a_live_system_file_stays_byte_for_byte(system, sandbox):
    with WriteGuard(state=StateFile(system)) as live:
        live.request("alice", "/a")
        before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in system.parent.glob("*.db*")}
        with WriteGuard(state=StateFile()) as guard:
            assert (guard.request("bob", "/a"),) == read_state().locks
        assert {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in system.parent.glob("*.db*")} == before


def test_a_missing_extra_is_named(monkeypatch):
    for module in ("platformdirs", "filelock"):
        monkeypatch.setitem(sys.modules, module, None)
    for call in (lambda: resolve_state_path(environ={}), lambda: WriteGuard(state=StateFile())):
        with pytest.raises(StateError, match=r"\[state\]"):
            call()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"path": ""}, ValueError),
        ({"path": 3}, TypeError),
        ({"grace": -1}, ValueError),
        ({"on_corrupt": "x"}, ValueError),
    ],
)
def test_a_bad_argument_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        StateFile(**options)
