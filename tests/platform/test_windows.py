"""What is particular to Windows: its names for a file, its coding agents and its clock."""

import json
import os
import re
import sys
import time
from subprocess import PIPE
from urllib.request import ProxyHandler, build_opener

import pytest

from writeguard import FilePaths, InvalidPath, Stale, WriteGuard
from writeguard.state import SharedTable

from ..support.checkout import PROGRAMS, Checkout, assert_one_line_error
from ..support.common import PROJECT, running

pytestmark = pytest.mark.windows


@pytest.fixture
def checkout(sandbox, tmp_path):
    return Checkout.create(sandbox, tmp_path / "My Shop", "src/Cart.py")


def names_of(file):
    drive, rest = file.drive[0], file.as_posix()[2:]
    in_git_bash = [f"/{drive.lower()}{rest}", f"/{drive}{rest}", f"/cygdrive/{drive.lower()}{rest}"]
    return [str(file), file.as_posix(), str(file).lower(), str(file).upper(), rf"\\?\{file}", f"{file}.", *in_git_bash]


def test_each_name_of_a_file_is_one_path(checkout):
    for root in names_of(checkout.root):
        style = FilePaths(root)
        names = [*names_of(checkout.root / "src/Cart.py"), r"src\cart.py", r".\SRC\..\src\Cart.py"]
        assert {style.normalize(name) for name in names} == {"src/cart.py"}
        with pytest.raises(InvalidPath, match="outside"):
            style.normalize(names_of(checkout.root.parent / "other")[-3])


def test_a_name_stays_itself_if_its_folder_is_renamed_while_the_system_is_asked(checkout, monkeypatch):
    style, realpath = FilePaths(checkout.root), os.path.realpath
    for answer in (checkout.root / "moved/Cart.py", rf"\\?\{checkout.root}\src\Cart.py"):
        answers = iter([str(answer)])
        monkeypatch.setattr(os.path, "realpath", lambda name, answers=answers: next(answers, None) or realpath(name))
        assert style.normalize("src/Cart.py") == "src/cart.py"


@pytest.mark.parametrize("form", [0, 3, 4, 6])
def test_the_commands_and_the_hook_know_a_held_file_by_each_name(checkout, form):
    name = names_of(checkout.root / "src/Cart.py")[form]
    assert checkout("lock", r"src\cart.py", agent="alice").returncode == 0
    assert checkout("check", name, agent="bob").returncode == 1
    assert checkout("why", name, "--root", names_of(checkout.root)[form], cwd="..").returncode == 1
    assert "alice has held src/cart.py" in checkout.hook("bob", name).stderr


class Agent:
    """A process that is the parent of its hooks."""

    def __init__(self, checkout, process):
        self._root, self.process = checkout.root, process

    def call(self, tool, event="PreToolUse", **arguments):
        session, folder = str(self.process.pid), names_of(self._root)[6]
        fields = {"hook_event_name": event, "session_id": session, "cwd": folder, "tool_name": tool}
        order = [
            [str(PROGRAMS / "writeguard-hook"), "--for", "claude"],
            {},
            {"input": json.dumps(fields | {"tool_input": arguments})},
        ]
        print(json.dumps(order), file=self.process.stdin, flush=True)
        status, self.told, refusal = json.loads(self.process.stdout.readline())
        assert status == (2 if refusal else 0), refusal
        return refusal


@pytest.fixture
def agents(checkout, sandbox):
    command, options = PROJECT / "tests/children/stand_in_agent.py", checkout.options(stdin=PIPE, stdout=PIPE)
    with running(sandbox, command, **options) as first, running(sandbox, command, **options) as second:
        yield Agent(checkout, first), Agent(checkout, second)


def test_agents_exclude_each_other_and_a_killed_ones_locks_end(checkout, agents):
    first, second = agents
    file = checkout.root / "src/Cart.py"
    assert not first.call("Edit", file_path=str(file))
    assert not first.call("Edit", file_path=r"src\CART.py")
    assert "has held" in second.call("Edit", file_path=str(file).lower())
    assert "has held" in second.call("Bash", command=f"rm '{names_of(file)[6]}'")
    assert checkout.held()[0][0].startswith(f"claude-{first.process.pid}-")
    first.process.kill()
    assert checkout("check", "src", "--wait", "30").returncode == 0


def test_a_write_from_a_stale_read_is_blocked(checkout, agents):
    agent, file = agents[0], checkout.root / "src/Cart.py"
    for event in ("PreToolUse", "PostToolUse"):
        agent.call("Read", event, file_path=str(file))
    file.write_text("another's work")
    assert "changed since you read it" in agent.call("Write", file_path=str(file).upper())
    agent.call("", "SessionEnd")
    assert checkout.held() == []


def test_work_that_is_undone_is_told_of_and_restored(checkout, agents):
    (author, other), file = agents, checkout.root / "notes.md"
    write, script = {"file_path": str(file), "content": "A plan\n"}, {"command": "clean-up"}
    author.call("Write", **write), file.write_bytes(b"A plan\n"), author.call("Write", "PostToolUse", **write)
    assert "would discard" in other.call("Bash", command="rm NOTES.md")
    other.call("Bash", **script), file.unlink(), other.call("Bash", "PostToolUse", **script)
    assert "writeguard restore notes.md" in other.told
    assert (checkout("restore", "Notes.md").returncode, file.read_bytes()) == (0, b"A plan\n")


def test_doctor_tries_the_hook_and_names_the_agents_that_it_cannot_guard(checkout):
    assert "gemini is guarded only if it is started under WSL" in checkout("init", "opencode", "gemini").stdout
    report = checkout("doctor").stdout
    assert "opencode: guarded" in report
    assert "gemini: not guarded.\n  On Windows" in report


def test_doctor_says_that_claude_is_not_guarded_without_a_git_bash_that_runs_its_hook(checkout):
    lacking, broken = ({"CLAUDE_CODE_GIT_BASH_PATH": shell} for shell in ("C:/none/bash.exe", sys.executable))
    assert "Install Git for Windows" in checkout("init", "claude", variables=lacking).stdout
    assert "claude: not guarded.\n  Without Git Bash" in checkout("doctor", variables=lacking).stdout
    assert "claude: not guarded.\n  Its hook didn't block" in checkout("doctor", variables=broken).stdout


def test_run_says_what_to_do_instead(checkout):
    assert_one_line_error(checkout("run", "src", "--", sys.executable), "put 'lock' before")


def test_the_other_commands_work(checkout):
    assert checkout("lock", "src", "--note", "caf\xe9 \u2615", agent="alice").returncode == 0
    assert checkout("renew", agent="alice").returncode == 0
    assert "alice" in checkout("show", "--root", ".").stdout
    with checkout.start("inspect") as server:
        [address] = re.findall(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())
        with build_opener(ProxyHandler({})).open(address, timeout=30) as page:
            assert b"alice" in page.read()
    assert checkout("revoke", "--agent", "alice").returncode == 0
    assert "revoked" in checkout("log").stdout


def test_two_tables_give_different_stamps_within_one_tick_of_the_clock(tmp_path, monkeypatch):
    tick = time.time()
    monkeypatch.setattr(time, "time", lambda: tick)  # Wine's own is precise
    with (
        WriteGuard(state=SharedTable(tmp_path / "one.db"), history=5) as one,
        WriteGuard(state=SharedTable(tmp_path / "other.db"), history=5) as other,
    ):
        assert tick - 1 < one.now() < tick + 600
        with pytest.raises(Stale):
            one.request("alice", "/a", since=other.stamp())
