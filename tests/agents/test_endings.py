"""A hook's locks last as long as the work."""

import os
import signal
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


def test_a_run_that_outlasts_the_answer_gives_nothing_back(checkout, start):
    (agent := start(agent="alice")).replace("src/cart.py")
    with checkout.start("run", "src", "--", "sh", "-c", "echo inside; read line", agent="alice") as run:
        run.stdout.readline()
        agent.finish()
        run.communicate("\n")
    assert checkout.held() == []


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
    assert "has held README.md" in second.write("README.md")
    first.process.kill()
    until(lambda: "Read it again" in second.write("README.md"))
    assert not checkout.table.exists()
