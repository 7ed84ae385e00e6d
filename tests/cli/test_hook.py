import json

import pytest

from ..support.checkout import assert_one_line_error


def test_it_locks_the_file_and_blocks_others_with_exit_2(checkout):
    assert [checkout.hook("alice", name).returncode for name in ("src/db.py", checkout.root / "src/db.py")] == [0, 0]
    [lock] = checkout.snapshot().locks
    assert (lock.agent, lock.paths, lock.ttl) == ("alice", ("src/db.py",), 600)
    assert lock.expires_at > lock.acquired_at + 600
    assert_one_line_error(checkout.hook("bob", "src/db.py"), "bob can't write src/db.py: alice has held")


@pytest.mark.parametrize("field", ["file_path", "notebook_path", "path"])
def test_the_file_is_literal_and_starts_in_the_calls_folder(checkout, field):
    call = {"cwd": str(checkout.root / "src"), "who": 7, "tool_input": {field: "*.py", "content": "\ud83d"}}
    checkout("hook", "--agent-field", "who", input=f"\ufeff{json.dumps(call)}\r\n", cwd="..")
    assert checkout.held() == [("7", "src/*.py")]


def test_a_stated_agent_comes_before_the_inputs(checkout):
    assert "alice holds readme.txt for " in checkout.hook("session", "readme.txt", agent="alice").stderr
    assert checkout.held() == [("alice", "readme.txt")]


@pytest.mark.parametrize("tool_input", [{}, None, {"command": "ls"}, {"path": "src"}, {"file_path": "../outside.txt"}])
@pytest.mark.slow
def test_no_file_a_folder_or_a_file_in_no_project_passes(checkout, tool_input):
    result = checkout("hook", input=json.dumps({"cwd": str(checkout.root), "tool_input": tool_input}))
    assert (result.returncode, result.stderr) == (0, "")
    assert not checkout.table.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "JSON object"),
        ("[]", "JSON object"),
        ('{"tool_input": {"file_path": 3}}', "file_path"),
        ('{"tool_input": {"file_path": "a"}}', "session_id"),
        ('{"session_id": "s", "tool_input": {"file_path": "a\\u0000"}}', "NUL"),
    ],
)
def test_an_error_blocks_the_write(checkout, text, cause):
    assert_one_line_error(checkout("hook", input=text), cause)
    assert not checkout.table.exists()


def test_user_is_only_for_a_known_agent(checkout):
    assert_one_line_error(checkout.hook("alice", "src/db.py", "--user"), "--for")


@pytest.mark.slow
def test_it_takes_100_mb_and_no_more(checkout):
    frame = '{"session_id": "s", "tool_input": {"content": "%s", "file_path": "big.txt"}}'
    text = frame % ("x" * (100 * 2**20 - len(frame) + 2))
    assert_one_line_error(checkout("hook", input=f"{text} "), "over 100 MB")
    assert checkout("hook", input=text).returncode == 0
    assert checkout.held() == [("s", "big.txt")]


def test_end_sweeps_the_agent_and_never_exits_2(checkout):
    assert checkout.hook("alice", "", "--end").returncode == 0
    assert not checkout.table.exists()
    checkout.hook("alice", "src/db.py"), checkout.hook("bob", "readme.txt")
    assert checkout.hook("alice", "", "--end").returncode == 0
    assert checkout.held() == [("bob", "readme.txt")]
    assert checkout("hook", "--end", input="{}", agent="bob", cwd="..").returncode == 0
    assert (checkout("hook", "--end", input="", agent="bob").returncode, checkout.held()) == (0, [])
    assert checkout("hook", "--end", input="{").returncode == 1
    assert checkout("hook", "--end", "--ttl", "x", input="{}").returncode == 1


@pytest.mark.posix
def test_an_agent_within_a_run_writes_what_the_run_holds(checkout):
    call = json.dumps({"session_id": "s", "tool_input": {"file_path": "src/db.py"}})
    inner = ["writeguard", "run", "README.md", "--", "writeguard", "hook"]
    assert checkout("run", "src", "--", *inner, input=call).returncode == 0
    assert checkout.held() == []
