"""A hook's locks last as long as the work."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from writeguard._hooks import activity
from writeguard._project.sessions import SessionFolder, sessions
from writeguard.state import read_state

from ..support.checkout import is_running
from ..support.common import delete_at_once, until

pytestmark = [pytest.mark.posix, pytest.mark.slow]


def paths(checkout):
    return [path for _, path in checkout.held()]


def watcher():
    [session] = sessions()
    return activity.load(SessionFolder(session.key))["watcher"][0]


def idle_for(seconds):
    [session] = sessions()
    with (folder := SessionFolder(session.key)).locked():
        record = activity.load(folder)
        record["owners"][session.name]["last_call"] -= seconds
        folder.write(activity.FILE, record)


@contextmanager
def table_away(checkout):
    """The watcher joins only with the session's folder locked, so it never sees the table half moved."""
    [session], aside = sessions(), checkout.table.with_name("aside")
    with SessionFolder(session.key).locked():
        checkout.table.rename(aside)
        checkout.table.mkdir()
    yield
    with SessionFolder(session.key).locked():
        checkout.table.rmdir()
        aside.rename(checkout.table)


def until_the_watcher_has_looked():
    [session] = sessions()
    record = Path(SessionFolder(session.key).path, activity.FILE)
    with SessionFolder(session.key).locked():
        before = record.stat().st_mtime_ns
    until(lambda: record.stat().st_mtime_ns != before)


@pytest.mark.parametrize("ending", ["finish", "prompt", "exit"])
def test_they_end_with_the_answer_and_what_was_locked_on_purpose_stays(checkout, start, kind, ending):
    agent = start(kind)
    agent.replace("src/cart.py"), agent.replace("README.md")
    agent.shell("writeguard lock src/cart.py --ttl 2h")
    getattr(agent, ending)()
    assert [(lock.paths, lock.ttl) for lock in checkout.snapshot().locks] == [(("src/cart.py",), 7200)]


def test_they_end_at_an_interrupt_and_at_an_exit_from_another_folder(checkout, start, tmp_path):
    codex, claude = start("codex"), start("claude")
    codex.child("helper").replace("src/cart.py"), claude.child("helper").replace("README.md")
    codex.exit(hook_event_name="Interrupt")
    assert paths(checkout) == ["README.md"]
    claude.exit(cwd=str(tmp_path))
    assert paths(checkout) == []


def test_a_subagent_outlasts_its_parents_answer_unless_that_was_cut_short(checkout, start):
    parent = start()
    (helper := parent.child("helper")).replace("README.md")
    parent.shell("true"), parent.finish(), parent.prompt()
    assert paths(checkout) == ["README.md"]
    parent.shell("true"), parent.prompt()
    assert paths(checkout) == []
    helper.read("README.md")
    assert "You lost your lock on README.md" in helper.told[0]


def test_it_is_told_once_of_a_lock_that_was_taken_from_it_and_never_of_one_that_it_gave_up(checkout, start, kind):
    agent = start(kind)
    agent.replace("src/cart.py"), agent.replace("README.md")
    checkout("revoke", str(checkout.snapshot().locks[0].token))
    agent.shell("writeguard unlock README.md")
    agent.replace("src/cart.py"), agent.replace("src/cart.py")
    assert [text.partition(". ")[0] for text in agent.told] == ["writeguard: You lost your lock on src/cart.py"]


def test_its_run_borrows_what_its_hook_locked(checkout, start):
    agent = start()
    agent.replace("src/cart.py"), agent.child("helper").replace("src/db.py")
    before = checkout.held()
    assert agent.run("writeguard run src -- sh -c 'echo ran > src/cart.py'").returncode == 0
    assert ((checkout.root / "src/cart.py").read_text(), checkout.held()) == ("ran\n", before)
    agent.replace("README.md")
    agent.exit()
    assert (agent.told, checkout.held()) == ([], [])


@pytest.mark.parametrize("ending", ["finish", "exit"])
def test_a_run_that_outlasts_the_answer_gives_nothing_back(checkout, start, ending):
    (agent := start(agent="alice")).replace("src/cart.py")
    with checkout.start("run", "src", "--", "sh", "-c", "echo inside; read line", agent="alice") as run:
        run.stdout.readline()
        getattr(agent, ending)()
        run.communicate("\n")
    assert (run.returncode, checkout.held()) == (0, [])


def test_an_agent_within_a_run_writes_what_the_run_holds(checkout, start):
    with checkout.start("run", "src", "--", "sh", "-c", "echo $WRITEGUARD_AGENT; read line") as run:
        assert start(agent=run.stdout.readline().strip()).write("src/cart.py") is None


def test_they_end_when_it_is_killed_and_so_does_the_watcher(checkout, start, kind):
    (agent := start(kind)).replace("README.md")
    pid = watcher()
    agent.process.kill()
    until(lambda: not is_running(pid))
    assert (checkout.held(), sessions()) == ([], [])


def test_the_watcher_leaves_the_checkout_and_still_finds_a_table_that_was_named_from_there(checkout, start):
    (agent := start(variables={"WRITEGUARD_TABLE": "locks.db"})).replace("README.md")
    assert read_state(checkout.root / "locks.db").locks
    assert not Path(f"/proc/{watcher()}/cwd").resolve().is_relative_to(checkout.root)
    agent.process.kill()
    until(lambda: not read_state(checkout.root / "locks.db").locks)


def test_any_tool_call_starts_the_ten_minutes_again_even_after_the_watcher_was_killed(checkout, start):
    (agent := start()).replace("README.md")
    [lock] = checkout.snapshot().locks
    os.kill(pid := watcher(), signal.SIGKILL)
    until(lambda: not is_running(pid))
    with checkout.guard() as guard:
        guard.renew(lock.agent, lock, 100)
    agent.shell("ls")
    until(lambda: checkout.snapshot().locks[0].expires_at > lock.expires_at - 1)
    assert checkout.snapshot().locks[0].expires_at < checkout.snapshot().now + 600


def test_after_ten_idle_minutes_nothing_renews_them_and_the_agent_is_told(checkout, start):
    (agent := start()).replace("README.md")
    pid, [lock] = watcher(), checkout.snapshot().locks
    idle_for(610)
    with checkout.guard() as guard:
        guard.renew(lock.agent, lock, 1)
    until(lambda: not is_running(pid))
    agent.read("README.md")
    assert (checkout.held(), len(agent.told)) == ([], 1)


def test_the_watcher_makes_no_table_in_a_checkout_that_was_deleted(checkout, start):
    (agent := start()).replace("README.md")
    pid = watcher()
    delete_at_once(checkout.root)
    agent.process.kill()
    until(lambda: not is_running(pid))
    assert not checkout.root.exists()


def test_on_postgresql_they_are_taken_and_ended_too(checkout, start, new_location, server):
    table = {"WRITEGUARD_TABLE": new_location("postgres")}
    first, second = start(variables=table), start("codex", variables=table)
    second.read("README.md"), first.replace("README.md")
    assert "has held readme.md" in second.write("README.md")  # Such a table ignores case.
    first.process.kill()
    until(lambda: "Read it again" in second.write("README.md"))
    assert not checkout.table.exists()


@pytest.mark.parametrize("kind", ["claude", "codex", "opencode"])
def test_a_subagents_end_is_nobody_elses(checkout, start, kind):
    parent = start(kind)
    first, second = parent.child("first"), parent.child("second")
    parent.read("docs/guide.md"), first.read("README.md")
    first.finish()
    (checkout.root / "docs/guide.md").write_text("by hand\n")
    assert "Read it again" in parent.write("docs/guide.md")
    first.replace("src/cart.py"), second.replace("src/db.py")
    first.finish()
    assert paths(checkout) == ["docs/guide.md", "src/db.py"]


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_they_end_once_the_table_is_back_if_it_was_away_at_the_end(checkout, start, ending):
    (agent := start()).replace("README.md")
    with table_away(checkout):
        if ending == "exit":
            assert agent.hook({"hook_event_name": "SessionEnd", "session_id": agent.session}).returncode == 1
        else:
            agent.process.kill(), agent.process.wait()
        until_the_watcher_has_looked()
    until(lambda: not checkout.held())


def test_the_watcher_gives_up_on_a_table_that_stays_away_and_the_agent_is_told(checkout, start):
    (agent := start()).replace("README.md")
    pid = watcher()
    with table_away(checkout):
        idle_for(610)
        until(lambda: not is_running(pid))
    agent.read("README.md")
    assert "You lost your lock on README.md" in agent.told[0]


def test_an_agent_has_one_watcher_and_only_while_it_holds_something(checkout, start):
    checkout("lock", "src", agent="alice")
    agent = start()
    assert "alice has held" in agent.replace("src/cart.py")
    assert activity.load(SessionFolder(sessions()[0].key))["watcher"] is None
    agent.replace("README.md")
    first = watcher()
    agent.replace("docs/guide.md")
    assert watcher() == first
    agent.exit(), agent.replace("README.md")
    until(lambda: not is_running(first))
    assert is_running(watcher())


def test_the_record_of_an_agent_that_was_killed_with_its_watcher_goes_when_another_starts(start):
    (agent := start()).replace("README.md")
    os.kill(pid := watcher(), signal.SIGKILL)
    agent.process.kill(), agent.process.wait()
    until(lambda: not is_running(pid))
    start("gemini")
    assert [session.kind for session in sessions()] == ["gemini"]
