"""Editing tools under `hook --for`, and what is said when it can't tell."""

import json
import re

import pytest

from writeguard.state import read_state

from ..support.checkout import Checkout
from ..support.common import in_thread, until

pytestmark = pytest.mark.posix


def patch(*headers):
    return "*** Begin Patch\n" + "".join(f"*** {header}\n+text\n" for header in headers) + "*** End Patch"


def test_an_edit_locks_its_file_for_that_call_and_then_the_history_has_its_write(checkout, start, kind):
    call = start(kind).begin_write("new.py", "mine\n")
    [(owner, path)] = checkout.held()
    assert (owner.partition("-")[0], path) == (kind, "new.py")
    call.around((checkout.root / "new.py").touch)
    assert (checkout.held(), f"{owner} wrote new.py" in checkout("log").stdout) == ([], True)


@pytest.mark.slow
def test_anothers_call_waits_for_it_and_is_refused_after_five_seconds(checkout, start):
    first, second = start(agent="alice"), start("codex")
    call = first.begin("shell", command="cat > src/cart.py")  # It waits for its user's permission.
    refusal = second.replace("src/cart.py")
    for part in ("alice has held src/cart.py", "a tool call is writing it", "the lease ends in", "Try again"):
        assert part in refusal
    assert 5 <= float(re.search(r"for ([\d.]+) s", refusal)[1]) < 600
    assert checkout("lock", "src", agent="bob").returncode == 1
    waiting = in_thread(second.replace, "src/cart.py")
    until(lambda: checkout.snapshot().members or waiting.done())
    call.end()
    assert waiting.result(30) is None


@pytest.mark.slow
def test_a_pin_is_waited_for_too_since_each_call_ends_with_one_but_a_hold_is_not(checkout, start):
    agent = start()
    with checkout.guard() as guard:
        with guard.writing("alice", "src/cart.py", allow_unlocked=True):
            refusal = agent.replace("src/cart.py")
        assert (float(re.search(r"for ([\d.]+) s", refusal)[1]) >= 5, "Try again" in refusal) == (True, True)
        with guard.hold("alice", "src/cart.py"):
            assert "Work on other files" in agent.replace("src/cart.py")


@pytest.mark.slow
def test_two_agents_edit_one_file_and_each_is_told_once_that_the_other_is_working_there(checkout, start, cart, kind):
    first, second = start(kind, agent="alice"), start(agent="bob")
    for number in range(2):
        assert first.edit("src/cart.py", "import os\n", f"import os\nimport a{number}\n") is None
        assert second.replace("src/cart.py", f"b{number} = 1\n") is None
    assert [name in cart.read_text() for name in ("a0", "a1", "b0", "b1")] == [True] * 4
    assert [[text.partition(" too.")[0] for text in agent.told] for agent in (first, second)] == [
        ["writeguard: bob is working in src/cart.py"],
        ["writeguard: alice is working in src/cart.py"],
    ]
    first.finish(), second.finish(), second.heard()
    assert (second.replace("src/cart.py"), second.told) == (None, [])


@pytest.mark.slow
def test_a_write_that_is_refused_or_fails_is_not_in_the_history(checkout, start):
    start(agent="ann").replace("src/cart.py")
    assert "haven't read it" in start(agent="ben").write("src/cart.py")
    start(agent="cid").begin_edit("src/cart.py", "no such text", "new").end()
    log = checkout("log").stdout
    assert (re.findall(r"(\w+) wrote", log), "ben" in log) == (["ann"], False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "tool", "arguments"),
    [
        ("claude", "PowerShell", {"command": r"Set-Content -Encoding utf8 -Path src\cart.py -Value x"}),
        ("claude", "PowerShell", {"command": r"Remove-Item -Force src\cart.py"}),
        ("claude", "Monitor", {"command": "make watch > src/cart.py"}),
        ("codex", "write_stdin", {"session_id": 1, "chars": "rm src/cart.py\n"}),
        ("claude", "mcp__files__write_file", {"path": "src/cart.py", "content": ""}),
        ("gemini", "mcp_files_move_file", {"source": "README.md", "destination": "src/cart.py"}),
        ("opencode", "editor_replaceSymbol", {"relative_path": "src/cart.py"}),
    ],
)
def test_any_tool_that_names_a_held_file_to_write_it_is_blocked(checkout, start, kind, tool, arguments):
    checkout("lock", "src/cart.py", agent="alice")
    agent = start(kind)
    assert "alice has held" in agent.begin("shell", tool=tool, **arguments).refusal
    assert agent.begin("shell", tool="mcp__files__read_file", path="src/cart.py").refusal is None


@pytest.mark.slow
def test_cursor_is_guarded_by_claude_codes_hooks(checkout, start, cart):
    """The events are written from Cursor's documentation, and weren't recorded."""

    def send(event, conversation, tool=None, **arguments):
        fields = {"hook_event_name": event, "conversation_id": conversation, "cursor_version": "2.4.0", "cwd": ""}
        fields |= {"workspace_roots": [str(checkout.root)], "tool_name": tool, "tool_input": arguments}
        return checkout.run("writeguard-hook", "--for", "claude", input=f"\ufeff{json.dumps(fields)}", cwd="..")

    start(agent="alice").replace("src/cart.py")
    for tool, arguments in ("Shell", {"command": "git checkout ."}), ("Delete", {"file_path": str(cart)}):
        result = send("preToolUse", "one", tool, **arguments)
        assert (result.returncode, "(by alice)" in result.stderr) == (2, True)
    assert send("preToolUse", "one", "Shell", command="./clean-up").returncode == 0
    checkout.git("checkout", ".")
    notice = json.loads(send("postToolUse", "one", "Shell", command="./clean-up").stdout)["additional_context"]
    assert "writeguard restore src/cart.py" in notice
    assert [send(event, "one").returncode for event in ("stop", "sessionEnd", "preToolUse")] == [0, 0, 2]


@pytest.mark.parametrize(("kind", "field"), [("codex", "command"), ("opencode", "patchText")])
def test_a_patch_gets_all_of_its_files_or_none_in_every_checkout(checkout, sandbox, tmp_path, start, kind, field):
    other, agent = Checkout.create(sandbox, tmp_path / "other", "x"), start(kind)
    text = patch("Update File: ../other/x", "Delete File: README.md", "Update File: src/db.py", "Move to: docs/db.py\r")
    event = agent.before("replace", **{field: text}) | {"tool_name": "apply_patch"}
    checkout("lock", "docs", agent="alice")
    assert "alice has held docs" in agent.send(event)
    assert (checkout.held(), other.held()) == ([("alice", "docs")], [])
    checkout("unlock", agent="alice")
    assert agent.send(event) is None
    assert [sorted(paths) for _, *paths in checkout.held() + other.held()] == [
        ["README.md", "docs/db.py", "src/db.py"],
        ["x"],
    ]
    agent.finish()
    assert (checkout.held(), other.held(), agent.told) == ([], [], [])


@pytest.mark.slow
@pytest.mark.parametrize(("target", "command"), [("src/cart.py", "tee ../a ../link"), ("src", "rm -r ../link/")])
def test_a_link_from_outside_any_checkout_is_followed_whatever_lies_beside_it(
    checkout, tmp_path, start, target, command
):
    (tmp_path / "link").symlink_to(checkout.root / target)
    checkout("lock", "src/cart.py", agent="alice")
    assert "alice has held" in start().shell(command)


def test_an_editing_call_that_names_no_file_is_blocked_by_either_hook(checkout, start, kind):
    event = (agent := start(kind)).before("write") | {"tool_input": {"command": "no patch", "target": "src/cart.py"}}
    assert "no " in agent.send(event)
    assert checkout("hook", input=json.dumps(event | {"session_id": "another"})).returncode == 2


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("apply_patch", {"command": patch("Add File: new.txt", "Update File: src/cart.py")}),
        ("apply_patch", {"patchText": patch("Update File: README.md", "Move to: src/cart.py")}),
        ("edit", {"filePath": "src/cart.py"}),
        ("edit", {"path": "src/cart.py"}),
        ("replace", {"file_path": "cart.py", "old_string": "a"}),
        ("write_file", {"file_path": "@src/c%61rt.py"}),
        ("Write", {"file_path": "~/shop/src/cart.py"}),
        ("another_tool", {"path": "~/shop/src/cart.py"}),
    ],
)
def test_a_plain_hook_finds_each_agents_files(checkout, sandbox, tool, arguments):
    checkout.root.parent.joinpath(sandbox.env["HOME"], "shop").symlink_to(checkout.root)
    checkout("lock", "src/cart.py", agent="alice")
    result = checkout("hook", input=json.dumps({"session_id": "bob", "tool_name": tool, "tool_input": arguments}))
    assert (result.returncode, checkout.held()) == (2, [("alice", "src/cart.py")])
    assert "alice has held src/cart.py" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "locked"),
    [
        ("src/cart.py", "a", "src/cart.py"),
        ("api/app.py", "a", "src/api/app.py"),
        ("cart.py", "", "cart.py"),
        ("@types/index.ts", "", "@types/index.ts"),
        ("~/notes.md", "a", "~/notes.md"),
    ],
)
def test_only_the_file_that_gemini_will_take_is_locked(checkout, start, name, old, locked):
    checkout.write("docs/src/cart.py", "src/api/app.py", "docs/app.py", "@types/index.ts", "~/notes.md")
    checkout.commit()
    start("gemini").begin("replace", file_path=name, old_string=old)
    assert [path for _, path in checkout.held()] == [locked]


def test_a_call_that_edits_nothing_passes_whatever_it_names(checkout, start):
    checkout("lock", "src", agent="alice")
    agent = start()
    assert agent.send(agent.before("write", "src/cart.py") | {"tool_name": "Grep"}) is None
    assert [agent.send(agent.before("read", file_path=name)) for name in (3, "")] == [None, None]
    for name in (3, ""):
        assert "no text in 'file_path'" in agent.send(agent.before("write", file_path=name))
    assert (
        checkout(
            "hook", input=json.dumps(agent.before("shell", command="rm README.md") | {"session_id": "s"})
        ).returncode
        == 0
    )
    assert checkout.held() == [("alice", "src")]


def test_an_error_blocks_a_write_and_nothing_else(checkout, start):
    agent = start()
    checkout.table.mkdir(parents=True)
    assert "is a folder" in agent.write("README.md")
    assert "is a folder" in agent.shell("rm README.md")
    assert [agent.read("README.md"), agent.shell("ls")] == [None, None]


@pytest.mark.parametrize(
    ("arguments", "text", "status"),
    [
        ("--for claude", '{"hook_event_name": "PreToolUse", "tool_name": "Write", ', 2),
        ("--for claude", '{"hook_event_name": "PreToolUse"}', 2),
        ("--for gemini", '{"hook_event_name": "PreToolUse", "tool_name": "Write"}', 2),
        ("--for cursor", '{"hook_event_name": "PreToolUse", "tool_name": "Write"}', 2),
        ("--for claude --ttl 5", '{"hook_event_name": "PreToolUse", "tool_name": "Write"}', 2),
        ("--for claude", '{"hook_event_name": "Stop", ', 1),
        ("--for claude", '{"hook_event_name": "Stop", "agent_id": 3}', 1),
        ("--for claude", '{"hook_event_name": "Later"}', 1),
        ("--for codex", '{"hook_event_name": "Stop"}', 1),
        ("--for", '{"hook_event_name": "Stop"}', 1),
    ],
)
def test_what_it_cannot_understand_exits_2_only_before_a_tool(checkout, arguments, text, status):
    result = checkout("hook", *arguments.split(), input=text)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert "foreseen" not in result.stderr


@pytest.mark.slow
def test_the_hook_takes_a_name_and_a_table_but_no_option_of_the_plain_one(checkout, start):
    (agent := start("claude", "--agent alice --table locks.db")).begin_edit("README.md", "a", "b")
    assert [lock.agent for lock in read_state(checkout.root / "locks.db").locks] == ["alice"]
    agent.arguments = "--ttl 5"
    assert "--ttl is for a hook without --for" in agent.write("README.md")


def test_the_users_hook_guards_only_checkouts_where_init_was_run(checkout, start):
    agent = start("claude", "--user")
    assert [agent.write("README.md"), agent.shell("echo > new.txt"), checkout.table.parent.exists()] == [
        None,
        None,
        False,
    ]
    checkout("init", "gemini")
    agent.begin_edit("README.md", "a", "b")
    assert [path for _, path in checkout.held()] == ["README.md"]


def test_a_read_or_a_command_that_writes_nothing_loads_no_guard(start, kind):
    agent = start(kind)
    for event in (agent.before("read", "README.md"), agent.before("shell", command="git status 2>&1 | grep -c 'a b'")):
        hook = f"writeguard hook --for {kind}"
        loaded = agent.run(hook, {"PYTHONPROFILEIMPORTTIME": "1"}, input=json.dumps(event)).stderr
        assert "writeguard._agents.hook_events" in loaded
        assert [
            name for name in ("msgspec", "sqlite3", "argparse", "subprocess", "tree_sitter") if name in loaded
        ] == []
