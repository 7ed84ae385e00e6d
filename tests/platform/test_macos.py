"""What differs on macOS, tried on Linux with a stand-in. The tests of `run` use that too."""

import json
import os
import signal
import sys
from contextlib import ExitStack

import pytest

from ..support.checkout import Checkout, as_on_macos, is_running
from ..support.common import until
from ..support.mcp_client import connected
from ..support.replay import standing_in

pytestmark = [pytest.mark.posix, pytest.mark.linux, pytest.mark.slow]


@pytest.fixture
def checkout(sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "shop", "src/cart.py", "README.md")
    checkout.commit()
    checkout.variables |= as_on_macos()
    return checkout


@pytest.fixture
def start(checkout):
    with ExitStack() as stack:
        yield lambda kind, **variables: stack.enter_context(standing_in(checkout, kind, variables=variables))


def python(checkout, code, **options):
    result = checkout.run(sys.executable, "-c", code, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_stand_in_takes_away_what_linux_has(checkout):
    code = """
import signal
from writeguard._platform import clocks, descendants
print(clocks.boot().isdigit(), descendants._adopt_orphans(), hasattr(signal, "sigwaitinfo"))
"""
    assert python(checkout, code) == "True False False\n"


@pytest.mark.parametrize("kind", ["claude", "gemini", "opencode"])
def test_an_agent_is_the_same_owner_after_the_hosts_name_has_changed(checkout, start, kind):
    agent = start(kind, MACOS_HOST="laptop.home")
    agent.shell("writeguard lock src")
    hook = f"MACOS_HOST=laptop.office exec writeguard-hook --for {kind}"
    assert agent.run(hook, input=json.dumps(agent.before("replace", "src/cart.py"))).returncode == 0
    assert len({owner for owner, _ in checkout.held()}) == 1


def test_a_process_is_the_same_after_the_clock_was_set(checkout):
    code = """
import os, psutil
from writeguard._agents.sessions import process
before, boot = process(os.getpid()), psutil._pslinux.boot_time()
psutil._pslinux.boot_time = lambda: boot + 3600
print(before.has_ended(), before._replace(start="another").has_ended())
"""
    assert python(checkout, code) == "False True\n"


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_commands_and_pre_commit_work_in_an_agents_sandbox_and_act_as_that_agent(checkout, start, kind):
    (hook := checkout.root / ".git/hooks/pre-commit").write_text("#!/bin/sh\nexec writeguard check --staged\n")
    hook.chmod(0o755)
    agent = start(kind)
    line = "writeguard lock src && echo more >> src/cart.py && writeguard run README.md -- git commit -am more"
    assert agent.shell(f"export MACOS_SANDBOX={kind}; {line}") is None
    assert agent.result.returncode == 0, agent.result.stderr
    assert agent.replace("src/cart.py") is None
    assert "has held src" in start("opencode").replace("src/cart.py")


def in_geminis_sandbox(tmp_path, name):
    (folder := tmp_path / f"gemini-sandbox-{name}").mkdir()
    return {"MACOS_SANDBOX": "gemini", "TMPDIR": str(folder)}


def test_gemini_is_guarded_in_its_sandbox_and_its_hooks_shell_and_server_are_one_owner(checkout, start, tmp_path):
    variables = in_geminis_sandbox(tmp_path, "one")
    one, other = start("gemini", **variables), start("gemini", **in_geminis_sandbox(tmp_path, "other"))
    one.shell("writeguard lock src")
    checkout.variables |= variables | {"GEMINI_CLI": "1"}
    with connected(checkout, "") as model:
        model("lock", "README.md")
        assert (one.replace("src/cart.py"), one.replace("README.md")) == (None, None)
        assert "has held README.md" in other.replace("README.md")
    other.shell("git diff | git apply -R")
    assert "writeguard restore" in other.told[-1]


def test_a_sandbox_that_hides_an_agent_ends_its_calls_lock_only_once_it_has_died(checkout, start, tmp_path):
    (claude := start("claude")).start_editing("src/cart.py")
    variables = in_geminis_sandbox(tmp_path, "one")
    assert checkout("check", "src", variables=variables).returncode == 1
    claude.process.kill(), claude.process.wait()
    assert checkout("check", "src", variables=variables).returncode == 0


# Its child has none of its descriptors, and so can't be waited for.
PARENT = """
import subprocess, sys
print(subprocess.run([sys.executable, "-c", "import os; print(os.getpid(), flush=True); input()"]).returncode)
"""


@pytest.mark.parametrize("sandbox_of", ["codex", "gemini"])
def test_where_children_cannot_be_found_a_killed_run_keeps_its_lock_until_the_command_ends(checkout, sandbox_of):
    with checkout.start("run", "src", "--", "python", "-c", PARENT, variables={"MACOS_SANDBOX": sandbox_of}) as run:
        child = int(run.stdout.readline())
        run.kill(), run.wait()
        assert checkout("check", "src", "--wait", "1").returncode == 1
        assert is_running(child)
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "0\n"
        until(lambda: checkout.held() == [])


def test_a_descendant_that_cannot_be_found_keeps_the_lock_until_it_ends(checkout):
    script = "exec 3<&0; (sh -c 'echo $$; read line <&3' &); exec sleep 100"
    with checkout.start("run", "src", "--", "sh", "-c", script, variables={"MACOS_SANDBOX": "codex"}) as run:
        orphan = int(run.stdout.readline())
        run.terminate()
        assert checkout("check", "src", "--wait", "3").returncode == 1
        assert is_running(orphan)
        print(file=run.stdin, flush=True)
        assert (run.wait(30), checkout.held()) == (128 + signal.SIGTERM, [])


def test_reading_the_tables_files_does_not_lose_the_locks_that_keep_its_log(checkout):
    code = """
import os, pathlib, sqlite3, subprocess, sys
from writeguard.state import project_guard
with project_guard() as guard:
    guard.request("alice", "src", ttl=60)
    table = pathlib.Path(".git/writeguard/table.db")
    table.read_bytes()
    closing = f"import sqlite3; c = sqlite3.connect('{table}'); c.execute('select * from sqlite_master'); c.close()"
    subprocess.run([sys.executable, "-c", closing], check=True)
    print(os.path.exists(f"{table}-wal"))
"""
    assert python(checkout, code) == "True\n"


def test_an_accented_name_is_spelled_as_git_reports_it_there(checkout):
    code = "from writeguard._platform.file_names import real_name; print(ascii(real_name('cafe\\u0301.md')))"
    assert python(checkout, code) == ascii(os.path.join(checkout.root, "caf\xe9.md")) + "\n"
