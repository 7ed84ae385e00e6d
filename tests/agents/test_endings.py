"""A call's lock ends with the call, however that ends, and an agent is working until its answer does."""

import os
from pathlib import Path

import pytest

from writeguard._agents.sessions import SessionFolder, sessions
from writeguard.state import read_state

from ..support.common import delete_at_once

pytestmark = [pytest.mark.posix, pytest.mark.slow]


def paths(checkout):
    return [path for _, path in checkout.held()]


def kill(agent):
    agent.process.kill(), agent.process.wait()


@pytest.mark.parametrize("ending", ["finish", "prompt", "exit"])
def test_a_call_with_no_second_event_ends_with_the_answer_and_a_purposeful_lock_stays(checkout, start, kind, ending):
    agent = start(kind)
    agent.start_editing("src/cart.py"), agent.start_editing("README.md")
    agent.shell("writeguard lock src/cart.py --ttl 2h")
    assert [lock.ttl for lock in checkout.snapshot().locks if lock.paths == ("README.md",)] == [600]
    getattr(agent, ending)()
    assert [(lock.paths, lock.ttl) for lock in checkout.snapshot().locks] == [(("src/cart.py",), 7200)]


def test_it_ends_at_an_interrupt_and_at_an_exit_from_another_folder(checkout, start, tmp_path):
    codex, claude = start("codex"), start("claude")
    codex.child("helper").start_editing("src/cart.py"), claude.child("helper").start_editing("README.md")
    codex.exit(hook_event_name="Interrupt")
    assert paths(checkout) == ["README.md"]
    claude.exit(cwd=str(tmp_path))
    assert paths(checkout) == []


def test_a_subagents_call_outlasts_its_parents_answer_unless_that_was_cut_short(checkout, start):
    parent = start()
    parent.child("helper").start_editing("README.md")
    parent.shell("true"), parent.finish(), parent.prompt()
    assert paths(checkout) == ["README.md"]
    parent.shell("true"), parent.prompt()
    assert paths(checkout) == []


@pytest.mark.parametrize("kind", ["claude", "codex", "opencode"])
def test_a_subagents_end_is_nobody_elses(checkout, start, kind):
    parent = start(kind)
    first, second = parent.child("first"), parent.child("second")
    parent.start_editing("docs/guide.md"), first.start_editing("src/cart.py"), second.start_editing("src/db.py")
    first.finish()
    assert paths(checkout) == ["docs/guide.md", "src/db.py"]


@pytest.mark.parametrize("asker", ["edit", "check", "lock", "run"])
def test_a_killed_agents_call_is_in_nobodys_way(checkout, start, asker):
    (agent := start()).child("helper").start_editing("README.md")
    other = start("codex")
    kill(agent)
    if asker == "edit":
        assert other.replace("README.md") is None
    else:
        assert checkout(asker, "README.md", *["--", "true"] * (asker == "run"), agent="bob").returncode == 0
    assert {owner for owner, _ in checkout.held()} <= {"bob"}


def test_a_killed_agents_command_is_not_blamed_for_what_the_user_does_later(checkout, start, cart):
    (agent := start()).begin("shell", command="make")
    kill(agent)
    (other := start("codex")).shell("make --version")
    cart.write_text("by hand\n")
    assert "(by the user)" in other.shell("git checkout .")


def test_what_is_left_of_a_killed_agent_goes_after_an_hour(start):
    kill(start())
    start("codex")
    [killed] = [session for session in sessions() if session.kind == "claude"]
    os.utime(SessionFolder(killed.key).path, (0, 0))
    start("gemini")
    assert [session.kind for session in sessions()] == ["codex", "gemini"]


def test_its_run_may_have_the_files_of_its_own_calls(checkout, start):
    (agent := start()).child("helper").start_editing("src/db.py")
    assert agent.shell("echo one >> src/cart.py && writeguard run src -- sh -c 'echo ran >> src/cart.py'") is None
    assert ((checkout.root / "src/cart.py").read_text().endswith("one\nran\n"), checkout.held()) == (True, [])


def test_an_agent_within_a_run_writes_what_the_run_holds(checkout, start):
    with checkout.start("run", "src", "--", "sh", "-c", "echo $WRITEGUARD_AGENT; read line") as run:
        assert start(agent=run.stdout.readline().strip()).write("src/cart.py") is None


def test_the_end_of_a_call_makes_nothing_in_a_checkout_that_was_deleted(checkout, start):
    call = (agent := start(cwd="..")).begin_edit("README.md", "a", "b")
    delete_at_once(checkout.root)
    call.end(), agent.exit()
    assert not checkout.root.exists()


def test_a_call_ends_even_if_the_folder_of_sessions_was_removed_meanwhile(checkout, start):
    call = start().begin_edit("README.md", "a", "b")
    delete_at_once(Path(SessionFolder("any").path).parent)
    call.end()
    assert checkout.held() == []


def test_on_postgresql_a_call_has_its_lock_and_its_entry_too(checkout, start, new_location, server):
    table = new_location("postgres")
    call = start(agent="alice", variables={"WRITEGUARD_TABLE": table}).begin_write("new.py", "")
    assert [lock.paths for lock in read_state(table).locks] == [("new.py",)]
    call.around((checkout.root / "new.py").touch)
    assert (read_state(table).locks, checkout.table.exists()) == ((), False)
    assert "alice wrote new.py" in checkout("log", "--table", table).stdout


@pytest.mark.parametrize("ending", ["finish", "kill", "idle"])
def test_work_may_be_stashed_committed_or_disowned_only_once_its_author_has_stopped(checkout, start, ending):
    author, other = start(agent="alice"), start("codex")
    author.replace("src/cart.py"), other.replace("README.md")
    lines = ["git stash", "git pull --autostash", "git commit -am all", "git add . && git commit -m all"]
    for line in lines:
        assert "still in progress: src/cart.py (by alice)" in other.shell(line)
    other.shell("writeguard disown src")
    assert (other.result.returncode, "still in progress" in other.result.stdout) == (1, True)
    assert other.shell("git commit -m mine README.md") is None
    if ending == "idle":
        for folder in map(SessionFolder, (path.name for path in Path(SessionFolder("").path).glob("author-*"))):
            (activity := folder.read("activity"))["work"][""]["last_call"] -= 601
            folder.write("activity", activity)
    else:
        author.finish() if ending == "finish" else kill(author)
    assert [other.shell(line, runs=False) for line in lines] == [None] * 4
    assert [other.shell("writeguard disown src"), other.shell("git checkout .")] == [None, None]


def test_a_subagent_cannot_disown_its_working_siblings_work_but_the_user_can(checkout, start):
    parent = start()
    parent.child("first").replace("src/cart.py")
    (second := parent.child("second")).shell("writeguard disown src")
    assert second.result.returncode == 1
    assert "(by " in second.shell("writeguard disown src; git checkout .")
    assert (checkout("disown", ".").returncode, second.shell("git checkout .")) == (0, None)


def test_a_file_in_which_both_have_a_change_may_be_committed_by_either(start):
    start().edit("src/cart.py", "import os", "import sys")
    (other := start("codex")).replace("src/cart.py")
    assert other.shell("git commit -am both") is None


def test_disown_covers_only_the_changes_that_are_there_now(checkout, start):
    (checkout.root / ".git/info/exclude").write_text("build/\ncache/\n")
    checkout.write("build/app")
    author, other = start(agent="alice"), start("codex")
    author.replace("src/cart.py"), author.finish()
    other.shell("writeguard disown .")
    assert other.shell("git clean -fdx", runs=False) is None
    author.replace("src/cart.py", "later\n"), checkout.write("cache/entry")
    assert "(by alice)" in other.shell("git checkout .")
    assert "for good: cache." in other.shell("git clean -fdx")
