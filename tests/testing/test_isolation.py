"""The suite can't touch its user's files, or talk to a stranger."""

import json
import os
import re
import socket
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from writeguard import WriteGuard
from writeguard.state import SharedTable, StateFile
from writeguard.testing import ManualClock, Sandbox, require_isolated

from ..support import ports
from ..support.common import PROJECT, python
from ..support.no_skips import NO_IPV6
from ..support.process_check import offences

VARIABLES = ["HOME", "USERPROFILE", "XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA", "XDG_STATE_HOME", "WRITEGUARD_STATE"]
AT_COLLECTION = dict(os.environ)
PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.mark.parametrize("name", VARIABLES)
def test_each_variable_points_at_a_fresh_root(name, sandbox, tmp_path_factory):
    root = sandbox.state_path.parents[1]
    assert Path(os.environ[name]).is_relative_to(root)
    assert root.is_relative_to(tmp_path_factory.getbasetemp())
    assert not [path for path in root.rglob("*") if path.is_file()]
    assert "writeguard-tests-" in AT_COLLECTION[name]


def test_children_and_grandchildren_get_the_sandbox(tmp_path):
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {PRINT_ENVIRONMENT!r}])"
    other = Sandbox(tmp_path / "other")
    with other.popen([sys.executable, "-c", code], stdout=PIPE, extra_env={"MORE": "1"}) as child:
        seen = json.load(child.stdout)
    assert all(Path(seen[name]).is_relative_to(tmp_path / "other") for name in VARIABLES)
    assert (seen["WRITEGUARD_STATE"], seen["MORE"]) == (str(other.state_path), "1")


def test_a_child_gets_nothing_of_the_users_project(tmp_path, monkeypatch):
    for name in ("TABLE", "ROOT", "AGENT", "TOKEN", "WITHIN"):
        monkeypatch.setenv(f"WRITEGUARD_{name}", "the user's")
    seen = json.loads(python(Sandbox(tmp_path), "-c", PRINT_ENVIRONMENT).stdout)
    assert "the user's" not in seen.values()
    assert Path(seen["WRITEGUARD_TABLE"]).is_relative_to(tmp_path)


def test_one_root_keeps_its_state(tmp_path):
    code = "from writeguard import *; from writeguard.state import *; import sys\n"
    code += "with WriteGuard(state=StateFile()) as guard: print(bool(guard.request(sys.argv[1], '/a')))"
    runs = [("one", "alice"), ("one", "bob"), ("two", "bob")]
    assert [python(Sandbox(tmp_path / root), "-c", code, agent).stdout for root, agent in runs] == [
        "True\n",
        "False\n",
        "True\n",
    ]


@pytest.mark.parametrize("start", ["run", "popen"])
def test_the_factorys_environment_cannot_be_replaced(sandbox, start):
    launch, command = getattr(sandbox, start), [sys.executable, "-c", ""]
    with pytest.raises(TypeError, match="extra_env"):
        launch(command, **dict.fromkeys(["env"], os.environ))
    with pytest.raises(ValueError, match="WRITEGUARD_STATE"):
        launch(command, extra_env={"WRITEGUARD_STATE": ""})
    sandbox.env.clear()
    assert sandbox.env["WRITEGUARD_STATE"] == str(sandbox.state_path)


def test_a_child_keeps_the_users_package_cache_and_index(tmp_path, monkeypatch):
    for name in ("PIP_CACHE_DIR", "PIP_CONFIG_FILE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_TIMEOUT", "17")
    folder, name = ("APPDATA", "pip.ini") if sys.platform == "win32" else ("XDG_CONFIG_HOME", "pip.conf")
    settings = Path(os.environ[folder], "pip", name)
    settings.parent.mkdir()
    settings.write_text("[global]\nindex-url = https://index.example/simple\n")
    seen = json.loads(python(Sandbox(tmp_path), "-c", PRINT_ENVIRONMENT).stdout)
    assert (seen["PIP_CONFIG_FILE"], seen["PIP_TIMEOUT"]) == (str(settings), "17")
    assert Path(seen["PIP_CACHE_DIR"]).is_relative_to(Path.home().parent)


@pytest.mark.parametrize("value", [None, ""])
def test_require_isolated_refuses_without_the_override(monkeypatch, value):
    monkeypatch.delenv("WRITEGUARD_STATE") if value is None else monkeypatch.setenv("WRITEGUARD_STATE", value)
    with pytest.raises(RuntimeError, match="WRITEGUARD_STATE"):
        require_isolated()


def test_a_users_suite_opts_in_and_leaves_the_real_state_alone(sandbox, tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "from writeguard import WriteGuard\n"
        "from writeguard.state import StateFile\n"
        "def test_it(writeguard_sandbox, writeguard_guard, writeguard_clock):\n"
        "    with WriteGuard(state=StateFile()) as guard:\n"
        "        assert guard.request('bob', '/a') and writeguard_sandbox.state_path.exists()\n"
        "    writeguard_clock.advance(5)\n"
        "    assert writeguard_guard.now() == 5\n"
    )
    arguments = ["-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'temp'}"]
    with WriteGuard(state=StateFile()) as live:  # to that suite, this is the real one
        live.request("alice", "/a")
        assert "not found" in python(sandbox, *arguments, cwd=tmp_path).stdout
        (tmp_path / "conftest.py").write_text('pytest_plugins = ["writeguard.testing.fixtures"]\n')
        assert "1 passed" in python(sandbox, *arguments, cwd=tmp_path).stdout


def test_a_manual_clock_only_goes_forward():
    clock = ManualClock(2)
    clock.advance(0.5)
    for seconds in (-1, float("inf")):
        with pytest.raises(ValueError, match="seconds"):
            clock.advance(seconds)
    assert clock() == 2.5


# The sandbox can't start these: forks are what some test, and Playwright starts its own driver. All inherit a
# sandbox's environment, which each checks with require_isolated.
EXEMPT = {
    "children/faults.py": r"os\.fork",
    "children/forks.py": r"os\.fork|multiprocessing.*",
    "children/member.py": r"os\.fork",
    "inspector/conftest.py": r"playwright.*sync_playwright",
    "stress/processes.py": r"multiprocessing.*",
}


def test_every_child_process_comes_from_the_sandbox():
    files = {file.relative_to(PROJECT / "tests").as_posix(): file for file in (PROJECT / "tests").rglob("*.py")}
    files = {name: file for name, file in files.items() if "/node_modules/" not in name}
    assert files.keys() > EXEMPT.keys()
    for name, file in files.items():
        source = file.read_text(encoding="utf-8")
        assert name not in EXEMPT or "require_isolated()" in source
        assert [found for found in offences(source) if not re.search(f" ({EXEMPT.get(name, '(?!)')})$", found)] == [], (
            name
        )


@pytest.mark.parametrize(
    "source",
    [
        "import subprocess; subprocess.run(['x'])",
        "import subprocess as sp; sp.Popen(['x'])",
        "from subprocess import check_output as read",
        "from subprocess import *",
        "import subprocess; helper(subprocess)",
        "import os; os.system('x')",
        "import os.path; os.execvp('x', [])",
        "import os; other = os; other.spawnl(0, 'x')",
        "import os; getattr(os, 'popen')('x')",
        "from os import fork",
        "from os import posix_spawn as go",
        "__import__('os').system('x')",
        "from importlib import import_module as load; load('subprocess').call('x')",
        "import multiprocessing.pool",
        "from concurrent import futures; futures.ProcessPoolExecutor()",
        "import asyncio; asyncio.create_subprocess_exec('x')",
        "loop.subprocess_shell(protocol, 'x')",
        "import anyio; anyio.run_process('x')",
        "import trio; trio.lowlevel.open_process('x')",
        "import pty",
        "pytester.runpytest_subprocess()",
        "from playwright.sync_api import sync_playwright",
        "sandbox.run(['x'], env={})",
        "sandbox.popen(['x'], **{'env': {}})",
        "sandbox.env = {}",
    ],
)
def test_the_check_catches(source):
    assert offences(source)


def test_the_check_lets_the_sandbox_through():
    assert not offences("import os, subprocess; sandbox.run([os.name], stdout=subprocess.PIPE, extra_env={})")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_port_with_a_listener_is_skipped_and_never_connected_to(address):
    try:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError:
        pytest.skip(NO_IPV6)
    with listener:  # create_server makes an IPv6 one IPv6-only
        port = listener.getsockname()[1]
        with pytest.raises(pytest.skip.Exception, match=f"something else has port {port}"):
            ports.require_free(port)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert ports.obstacle(ports.free_port()) is None


@pytest.mark.parametrize(
    ("ci", "source", "status"),
    [
        ("", "def test(): pytest.skip('why not')", 0),
        ("true", "def test(): pytest.skip('why not')", 1),
        ("true", "@pytest.mark.skip\ndef test(): pass", 1),
        ("true", "pytest.importorskip('absent')", 2),
        ("true", f"def test(): pytest.skip({NO_IPV6!r})", 0),
    ],
)
def test_in_ci_a_skip_fails_the_run(sandbox, tmp_path, ci, source, status):
    (tmp_path / "test_skips.py").write_text(f"import pytest\n{source}\n")
    environment = {"CI": ci, "PYTHONPATH": str(PROJECT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = python(sandbox, "-m", "pytest", "-p", "tests.support.no_skips", cwd=tmp_path, extra_env=environment)
    assert result.returncode == status, result.stdout


@pytest.mark.posix
def test_a_guard_is_isolated_only_in_memory_or_in_a_file_under_the_active_sandbox(sandbox, tmp_path, monkeypatch):
    root = sandbox.state_path.parents[1]
    (root / "link").symlink_to(tmp_path)

    def lazy(location):
        return WriteGuard(state=SharedTable(location, lazy=True))

    with WriteGuard(state=StateFile()) as on_file, WriteGuard(state=StateFile(tmp_path / "s.db")) as outside:
        for guard in (WriteGuard(), on_file, lazy(root / "t.db")):
            require_isolated(guard)
        url = f"postgresql://app:s3cret@127.0.0.1:{ports.free_port()}/app"
        for guard in (outside, *map(lazy, (f"{root}-2/t.db", root / "link/t.db", root / "../t.db", url))):
            with pytest.raises(RuntimeError, match="isn't a file under the sandbox") as caught:
                require_isolated(guard)
            assert "s3cret" not in str(caught.value)
        monkeypatch.delenv("WRITEGUARD_SANDBOX")
        require_isolated(WriteGuard())
        with pytest.raises(RuntimeError, match="no sandbox is active"):
            require_isolated(on_file)
    with pytest.raises(TypeError, match="guard must be a WriteGuard, not NoneType"):
        require_isolated(None)
