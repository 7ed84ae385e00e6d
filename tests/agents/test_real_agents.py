"""The real coding agents, after `init` alone and with no variable set."""

import json
import os
import re
from itertools import pairwise

import pytest

from ..support.agents_at_work import lines_lost
from ..support.common import until
from ..support.real_agents import AGENTS, INSTALLED, merge, set_up, started
from ..support.replay import RECORDED
from .record import record

pytestmark = [pytest.mark.posix, pytest.mark.linux, pytest.mark.slow, pytest.mark.timeout(300)]

FIRST_LINE = "first line"
AGENT_AFTER = dict(pairwise([*AGENTS, "claude"]))


@pytest.fixture(params=AGENTS)
def agent(request):
    assert (INSTALLED / request.param).exists(), "Run: npm install --prefix tests/agents --no-package-lock"
    return request.param


@pytest.fixture
def cart(checkout):
    (cart := checkout.root / "src/cart.py").write_text(f"{FIRST_LINE}\n")
    checkout.commit()
    return cart


def test_a_held_file_is_written_in_no_way_and_the_model_is_told_who_holds_it(checkout, agent, cart):
    set_up(checkout, agent)
    checkout("lock", "src/cart.py", "--note", "new prices", agent="alice")
    with started(checkout, agent) as model:
        assert FIRST_LINE in model.read("src/cart.py")
        for answer in (
            model.replace("src/cart.py", FIRST_LINE, "spoiled"),
            model.write("src/cart.py", "spoiled\n"),
            model.shell("echo spoiled > src/cart.py"),
            model.shell("git checkout -- ."),
            model.shell("cd src && sed -i s/first/spoiled/ cart.py"),
        ):
            assert "alice has held src/cart.py" in answer
            assert "new prices" in answer
        assert cart.read_text() == f"{FIRST_LINE}\n"
        assert f"{agent}: guarded" in checkout("doctor").stdout


def test_a_write_from_a_stale_read_is_blocked_until_it_keeps_the_change(checkout, agent, cart):
    set_up(checkout, agent)
    with started(checkout, agent) as model:
        model.read("src/cart.py")
        checkout("run", "src", "--", "sh", "-c", "echo theirs >> src/cart.py", agent="alice")
        assert "read it again" in model.write("src/cart.py", f"{FIRST_LINE}\nmine\n").lower()
        assert "This would discard" in model.shell("echo mine > src/cart.py")
        assert cart.read_text() == f"{FIRST_LINE}\ntheirs\n"
        model.read("src/cart.py")
        model.write("src/cart.py", "merged\ntheirs\n")
        model.replace("src/cart.py", "merged", "improved")
        assert "writeguard" not in model.write("src/cart.py", "and again\ntheirs\n")
        assert cart.read_text() == "and again\ntheirs\n"


def test_a_wipe_is_told_to_both_and_restored_though_the_virtual_environment_is_not_active(checkout, agent, cart):
    other = AGENT_AFTER[agent]
    set_up(checkout, agent, other)
    checkout.commit()
    inactive = {"programs": "/nowhere"}
    with started(checkout, agent, **inactive) as author, started(checkout, other, **inactive) as wiper:
        author.read("src/cart.py"), author.replace("src/cart.py", FIRST_LINE, "a better line")
        assert "This would discard" in wiper.shell("git checkout . && git clean -fd")
        assert "Your call undid uncommitted work in src/cart.py" in wiper.shell("git diff src | patch -R -p1")
        assert cart.read_text() == f"{FIRST_LINE}\n"
        [command] = re.findall(r"brings it back: (.*cart\.py)", author.read("README.md"))
        assert "Restored the work" in author.shell(command)
    assert cart.read_text() == "a better line\n"


def test_two_edit_one_file_without_a_refusal(checkout, agent, cart):
    set_up(checkout, agent, other := AGENT_AFTER[agent])
    cart.write_text("## one\n\n## two\n"), checkout.commit()
    with started(checkout, agent) as first, started(checkout, other) as second:
        first.read("src/cart.py"), first.replace("src/cart.py", "## one", "## one\nfirst")
        second.read("src/cart.py")
        assert "is working in src/cart.py too" in second.replace("src/cart.py", "## two", "## two\nsecond")
        first.read("src/cart.py"), first.replace("src/cart.py", "first", "first, again")
    assert cart.read_text() == "## one\nfirst, again\n\n## two\nsecond\n"
    assert len(re.findall("wrote src/cart.py", checkout("log").stdout)) == 3


def test_a_program_that_has_moved_blocks_writes_and_lets_it_finish(checkout, agent, cart):
    set_up(checkout, agent)
    checkout.git("config", "writeguard.program", "/moved/writeguard-hook")
    with started(checkout, agent) as model:
        assert "missing or broken" in model.write("new.txt", "mine\n")
        assert agent == "codex" or FIRST_LINE in model.read("src/cart.py")  # Codex reads through its shell.
        model.exit()
    assert not (checkout.root / "new.txt").exists()


def test_a_table_that_is_named_is_the_only_one_even_under_github_actions(checkout, agent):
    table = {"WRITEGUARD_TABLE": str(checkout.table.with_name("named.db"))}
    set_up(checkout, agent)
    checkout("lock", "src", agent="alice", variables=table)
    with started(checkout, agent, variables=table | {"GITHUB_SHA": "0"}) as model:
        assert "alice has held" in model.write("src/new.py", "mine\n")
        assert "alice has held" in model.mcp("lock", paths=["src"])
        assert re.search("alice has held|a second one", model.shell("writeguard check src"))
    assert not checkout.table.exists()


def test_in_claude_codes_own_sandbox_a_wipe_is_told_and_restored(checkout, cart):
    set_up(checkout, "claude")
    strict = {"enabled": True, "allowUnsandboxedCommands": False, "enableWeakerNestedSandbox": True}
    merge(checkout.root / ".claude/settings.json", {"sandbox": strict})
    checkout.commit(), cart.write_text("the user's line\n")
    with started(checkout, "claude") as model:
        assert "Read-only" in model.shell("touch ../outside")
        assert "Your call undid uncommitted work in src/cart.py," in model.shell("git diff src | patch -R -p1")
        answer = model.shell("writeguard restore src/cart.py")
        assert ("Restored" in answer, "writeguard:" in answer) == (True, False)
        assert "writeguard:" not in model.shell("make --version")
    assert cart.read_text() == "the user's line\n"


def test_its_server_edits_shell_and_commit_are_one_owner(checkout, agent, cart):
    set_up(checkout, agent)
    checkout.commit()
    (hook := checkout.root / ".git/hooks/pre-commit").write_text("#!/bin/sh\nexec writeguard check --staged\n")
    hook.chmod(0o755)
    with started(checkout, agent) as model:
        assert "Locked src" in model.mcp("lock", paths=["src"])
        model.write("src/new.py", "mine\n")
        model.write("notes.txt", "mine\n")
        assert "holds docs" in model.shell("writeguard lock docs")
        model.shell("writeguard run notes.txt -- sh -c 'echo ran >> notes.txt'")
        assert (checkout.root / "notes.txt").read_text() == "mine\nran\n"
        owner = checkout.held()[0][0]
        assert checkout.held() == [(owner, path) for path in ("docs", "src")]
        if agent != "codex":  # whose sandbox lets it make no commit
            model.shell("git add -A && git commit -m mine")
            assert checkout.run("git", "log", "-1", "--format=%s").stdout == "mine\n"
        assert "released src" in model.mcp("unlock", paths=["src"])
        model.exit()
    assert checkout.held() == [(owner, "docs")]


def test_a_command_holds_its_file_while_it_runs_and_not_once_the_agent_is_killed(checkout, agent):
    set_up(checkout, agent)
    os.mkfifo(fifo := checkout.root / ".git/fifo")  # The command outlives its agent, and ends when this is closed.
    with open(fifo, "r+b", buffering=0), started(checkout, agent) as model:
        model.hear()
        model.call = lambda name, arguments: model.send({"name": name, "input": arguments})  # It doesn't wait.
        model.shell(f"cat {fifo} > a.txt")
        until(lambda: (checkout.root / "a.txt").exists())
        assert checkout("check", "a.txt").returncode == 1
        model.session.kill()
        assert checkout("check", "a.txt", "--wait", "30").returncode == 0


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_subagents_are_others_to_each_other_and_write_what_their_parent_holds(checkout, agent):
    set_up(checkout, agent)
    with started(checkout, agent) as parent:
        assert "Locked docs" in parent.mcp("lock", paths=["docs"])
        [(owner, _)] = checkout.held()
        first, second = parent.subagents("first", "second")
        first.write("docs/new.md", "first\n")
        first.write("new.txt", "first\n")
        assert f"(by {owner}/" in second.shell("rm new.txt")
        assert "is free" in first.shell("writeguard check new.txt")
        assert {(checkout.root / name).read_text() for name in ("new.txt", "docs/new.md")} == {"first\n"}
        first.finish(), second.finish()
        if agent != "codex":  # Its parent doesn't wait for them.
            parent.hear()
            assert "writeguard" not in parent.shell("rm new.txt")
            assert not (checkout.root / "new.txt").exists()


def test_a_subagent_of_gemini_is_guarded_as_its_parent(checkout, cart):
    set_up(checkout, "gemini")
    checkout("lock", "src", agent="alice")
    with started(checkout, "gemini") as parent:
        [helper] = parent.subagents("helper")
        assert "alice has held src" in helper.write("src/cart.py", "spoiled\n")
        helper.write("new.txt", "mine\n")
        assert re.search(r"gemini-[\w-]+ wrote new.txt", checkout("log").stdout)


def test_the_users_settings_guard_it_in_a_subfolder(checkout, agent, cart):
    set_up(checkout, agent, options=["--user"])
    with started(checkout, agent, cwd="src") as model:
        model.read("src/cart.py")
        model.write("src/cart.py", "mine\n")
        model.write("src/cart.py", "mine again\n")
        assert cart.read_text() == "mine again\n"
        assert checkout("log").stdout.count("wrote src/cart.py") == 2
        model.exit()
    assert checkout.held() == []


def test_without_writeguard_the_committed_settings_stop_nobody(checkout, agent, tmp_path):
    set_up(checkout, agent)
    checkout.git("config", "--unset", "writeguard.program")  # as in a clone
    with started(checkout, agent, programs=tmp_path / "nothing") as model:
        model.write("new.txt", "mine\n" * 50_000)
        model.exit()
        assert model.session.child.returncode == 0
    assert (checkout.root / "new.txt").read_text() == "mine\n" * 50_000
    assert not checkout.table.exists()


def test_codex_is_guarded_in_the_folder_that_a_command_names(checkout, cart):
    set_up(checkout, "codex")
    checkout("lock", "src/cart.py", agent="alice")
    patch = f"apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: cart.py\n@@\n-{FIRST_LINE}\n+x\n*** End Patch\nEOF"
    with started(checkout, "codex") as model:
        assert "alice has held" in model.shell(f"cd src && {patch}")
        assert "alice has held" in model.shell(patch, workdir=str(cart.parent))
        assert "alice has held" in model.shell("echo spoiled > cart.py", workdir=str(cart.parent))
    assert cart.read_text() == f"{FIRST_LINE}\n"


def test_gemini_is_guarded_under_each_name_that_it_takes_for_a_file(checkout, cart):
    set_up(checkout, "gemini")
    checkout("lock", "src/cart.py", agent="alice")
    with started(checkout, "gemini") as model:
        for name in ("cart.py", "@src/cart.py", "src/%63art.py"):
            arguments = {"file_path": name, "old_string": "first", "new_string": "spoiled", "instruction": "Edit."}
            assert "alice has held" in model.call("replace", arguments)


def test_it_still_sends_what_the_quick_tests_replay(sandbox, tmp_path, agent):
    def outline(steps):
        return {step: [(e["hook_event_name"], e.get("tool_input"), sorted(e)) for e in steps[step]] for step in steps}

    assert outline(record(sandbox, tmp_path, agent)) == outline(json.loads((RECORDED / f"{agent}.json").read_text()))


def test_claude_code_is_still_guarded_by_the_settings_of_the_first_manual(checkout, cart):
    before = {
        "matcher": "Edit|MultiEdit|Write|NotebookEdit",
        "hooks": [{"type": "command", "command": "writeguard hook"}],
    }
    at_the_end = {"hooks": [{"type": "command", "command": "writeguard hook --end"}]}
    server = json.loads(
        '{"command": "writeguard", "args": ["mcp"], "env": {"WRITEGUARD_AGENT": "${WRITEGUARD_AGENT}"}}'
    )
    merge(checkout.root / ".claude/settings.json", {"hooks": {"PreToolUse": [before], "SessionEnd": [at_the_end]}})
    merge(checkout.root / ".mcp.json", {"mcpServers": {"writeguard": server}})
    checkout("lock", "docs", agent="alice")
    with started(checkout, "claude") as model:
        assert "alice has held docs" in model.write("docs/new.md", "mine\n")
        assert "Locked src" in model.mcp("lock", paths=["src"])
        model.write("src/new.py", "mine\n")
        assert (checkout.root / "src/new.py").read_text() == "mine\n"
        model.exit()
    until(lambda: checkout.held() == [("alice", "docs")])


def test_all_four_at_once_in_the_same_files_lose_no_line(checkout):
    assert lines_lost(checkout, 6, is_guarded=True)[0] == 0


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_what_the_hook_says_at_a_prompt_reaches_the_model(checkout, agent):
    set_up(checkout, agent)
    (checkout.root / "huge").touch(), os.truncate(checkout.root / "huge", 1 << 30)
    with started(checkout, agent) as model:
        assert "too large to be saved: huge" in model.hear()


def test_what_codex_types_into_an_open_shell_is_watched(checkout, cart):
    set_up(checkout, "codex")
    checkout.commit(), cart.write_text("the user's line\n")
    with started(checkout, "codex") as model:
        [shell] = re.findall(r"session ID (\d+)", model.shell("sh", tty=True, yield_time_ms=250))
        typed = {"session_id": int(shell), "chars": "git diff src | patch -R -p1; exit\n", "yield_time_ms": 20_000}
        answer = model.call("write_stdin", typed) + model.shell("true")
        assert "Your call undid uncommitted work in src/cart.py" in answer


def test_a_repository_that_an_agent_has_made_cannot_choose_the_hooks_program(checkout, agent, tmp_path):
    set_up(checkout, agent)
    checkout.git("init", "inner"), checkout.git("config", "writeguard.program", "/missing", cwd="inner")
    with started(checkout, agent) as model:
        model.shell("cd inner")
        model.shell("touch made", **({"workdir": str(checkout.root / "inner")} if agent == "codex" else {}))
    assert list(checkout.root.rglob("made"))
