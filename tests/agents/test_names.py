"""Who is one owner, and who is two."""

import json
import os
import shlex
import sys

import pytest

from writeguard._agents.sessions import process

from ..support.checkout import assert_one_line_error
from ..support.common import PROJECT
from ..support.mcp_client import connected

pytestmark = [pytest.mark.posix, pytest.mark.slow]


STAND_IN = shlex.join([sys.executable, str(PROJECT / "tests/children/stand_in_agent.py")])


def owners(checkout):
    return {path: owner for owner, path in checkout.held()}


def holders(checkout):
    """Present or past, since a hook's lock ends with its agent's process."""
    with checkout.guard() as guard:
        locks = [*guard.snapshot().locks, *(entry.lock for entry in guard.history())]
    return {lock.paths[0]: lock.agent for lock in locks}


def through_its_shell(outer, inner):
    """Has `inner` edit a file, and lock one from its shell, in a process that `outer` starts."""
    own = {"claude": {"CLAUDECODE": "1"}, "gemini": {"GEMINI_CLI": "1"}, "codex": {"CODEX_SESSION_ID": inner.session}}
    hook = [f"writeguard-hook --for {inner.kind}", {}, {"input": json.dumps(inner.before("replace", "src/db.py"))}]
    shell = ["writeguard lock docs", {"CLAUDECODE": "1"} | own[inner.kind], {}]
    inner.exit()
    outer.run(STAND_IN, input=f"{json.dumps(hook)}\n{json.dumps(shell)}\n")


@pytest.mark.parametrize("stated", ["", "alice", "${WRITEGUARD_AGENT}"])
def test_its_hook_and_its_shell_are_one_owner(checkout, start, kind, stated):
    agent = start(kind, agent=stated)
    agent.start_editing("src/cart.py")
    agent.shell("writeguard lock src")
    assert owners(checkout)["src"] == owners(checkout)["src/cart.py"]
    assert owners(checkout)["src"].partition("-")[0] == ("alice" if stated == "alice" else kind)


@pytest.mark.parametrize("inner", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("stated", ["", "alice"])
def test_an_agent_that_another_started_is_an_owner_of_its_own(checkout, start, inner, stated):
    outer = start(agent=stated)
    outer.start_editing("src/cart.py")
    through_its_shell(outer, start(inner))
    held = holders(checkout)
    assert held["docs"] == held["src/db.py"] != held["src/cart.py"]


def test_two_codexes_in_one_daemon_are_two_owners_whatever_its_environment(checkout, start):
    first = start("codex", agent="alice")
    second = first.child(None)
    second.session = "another"
    second.start()
    first.start_editing("src/cart.py"), second.shell("writeguard lock docs")
    assert "alice has held" in second.start_editing("src/cart.py")
    assert owners(checkout)["docs"].startswith("codex-")
    second.exit()
    assert owners(checkout)["src/cart.py"] == "alice"


def test_a_codex_has_its_name_before_its_first_hook(checkout, start):
    agent = start("codex")
    agent.session = "not yet recorded"
    assert agent.run("writeguard lock src").returncode == 0
    assert agent.start_editing("src/cart.py") is None


def test_a_command_without_the_agents_variable_or_with_a_name_is_not_the_agent(checkout, start):
    (agent := start()).start_editing("src/cart.py")
    assert agent.run("writeguard check src").returncode == 0
    assert agent.run("writeguard check src", {}).returncode == 1
    assert agent.run("WRITEGUARD_AGENT=bob writeguard check src").returncode == 1
    assert agent.run("writeguard check src --agent bob").returncode == 1


def test_a_command_that_cannot_see_its_ancestors_goes_by_the_session(checkout, start):
    def status(path, **variables):
        return checkout("check", path, variables={"CLAUDECODE": "1", **variables}).returncode

    (first := start()).start_editing("src/cart.py"), (second := start()).start_editing("README.md")
    for agent, statuses in ((first, [0, 1]), (second, [1, 0])):
        assert [status(path, CLAUDE_CODE_SESSION_ID=agent.session) for path in ("src", "README.md")] == statuses
    assert "Say who you are" in checkout("lock", "docs", variables={"GEMINI_CLI": "1"}).stderr


def test_a_command_with_another_kind_of_agents_variable_is_not_the_agent(start):
    (agent := start()).start_editing("src/cart.py")
    assert agent.run("writeguard check src", {"GEMINI_CLI": "1"}).returncode == 1


def test_agents_that_were_given_one_name_side_by_side_are_one_owner(checkout, start):
    start(agent="alice").start_editing("src/cart.py"), start("gemini", agent="alice").start_editing("README.md")
    assert {*owners(checkout).values()} == {"alice"}


def test_an_agent_that_another_started_keeps_a_name_of_its_own(checkout, start):
    outer, inner = start(agent="alice"), start("gemini")
    hook = ["writeguard-hook --for gemini", {}, {"input": json.dumps(inner.before("replace", "src/db.py"))}]
    outer.run(f"WRITEGUARD_AGENT=bob {STAND_IN}", input=f"{json.dumps(hook)}\n")
    assert holders(checkout) == {"src/db.py": "bob"}


def test_a_plain_hook_of_another_session_is_not_the_recorded_agent(checkout, start):
    (agent := start()).start_editing("src/cart.py")
    event = agent.before("write", "src/cart.py") | {"session_id": "another"}
    assert "another can't write" in agent.run("writeguard hook", input=json.dumps(event)).stderr


def test_a_subagents_command_may_write_what_its_parent_locked_on_purpose(start):
    (parent := start()).shell("writeguard lock src")
    assert parent.child("helper").shell("rm src/cart.py") is None


def test_an_option_that_is_an_unexpanded_variable_names_nobody(checkout, start):
    (agent := start()).start_editing("src/cart.py")
    agent.shell("writeguard lock src --agent '${NAME}'")
    assert owners(checkout)["src"] == owners(checkout)["src/cart.py"]


@pytest.mark.parametrize("value", ["alice", '"alice"', "[1]"])
def test_the_variable_that_run_sets_is_refused_if_it_was_set_by_hand(checkout, value):
    checkout("lock", "src", agent="alice")
    assert_one_line_error(checkout("check", "src", agent="bob", variables={"WRITEGUARD_WITHIN": value}), "Unset it")


def test_the_sandbox_drops_the_variables_of_an_agent_that_runs_the_tests(sandbox, monkeypatch):
    names = {"CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CODEX_SESSION_ID", "GEMINI_CLI", "OPENCODE_PID", "CODEX_HOME"}
    for name in names:
        monkeypatch.setenv(name, "1")
    assert names & sandbox.env.keys() == set()


def test_under_the_settings_of_the_last_release_a_server_with_no_name_is_its_hook(checkout):
    variables = {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "session"}
    with connected(checkout, "${WRITEGUARD_AGENT}", variables=variables) as model:
        model("lock", "src")
        assert checkout.hook("session", "src/cart.py", agent="${WRITEGUARD_AGENT}").returncode == 0
        assert checkout.hook("another", "src/db.py", agent="${WRITEGUARD_AGENT}").returncode == 2


def test_a_plain_hook_left_in_the_settings_acts_as_the_new_one(checkout, start):
    event = (agent := start()).before("write", "README.md")
    assert [agent.run("writeguard hook", input=json.dumps(event)).returncode, agent.send(event)] == [0, None]
    agent.finish()
    assert checkout.held() == []


def test_subagents_calls_exclude_each_other_but_not_the_commands_that_they_run(checkout, start):
    parent = start(agent="alice")
    first, second = parent.child("first"), parent.child("second")
    assert (first.start_editing("src/cart.py"), owners(checkout)) == (None, {"src/cart.py": "alice/first"})
    assert "/first has held" in second.shell("rm src/cart.py")
    assert [first.run(f"writeguard {command} src").returncode for command in ("check", "lock")] == [0, 0]


def test_so_they_do_under_their_parents_lock(start):
    (parent := start(agent="alice")).shell("writeguard lock src")
    call = parent.child("first").begin_edit("src/cart.py", "old", "new")
    assert "A call of alice/first is writing src/cart.py" in parent.child("second").replace("src/cart.py")
    call.end()
    assert parent.child("second").replace("src/cart.py") is None


def test_a_command_that_was_not_given_its_agents_table_makes_no_second_one(checkout, start, kind):
    agent = start(kind, variables={"WRITEGUARD_TABLE": "locks.db"})
    assert "a second one" in agent.run("WRITEGUARD_TABLE= writeguard lock src").stderr
    assert (agent.run("writeguard lock src").returncode, checkout.table.exists()) == (0, False)


def test_revoke_and_the_filters_take_an_agents_children_too(checkout, start):
    start(agent="alice").child("helper").start_editing("README.md")
    checkout("lock", "src", agent="alice2")
    assert "alice/helper" in checkout("show", "--root", ".", "--agent", "alice").stdout
    checkout("revoke", "--agent", "alice")
    assert checkout.held() == [("alice2", "src")]
    assert "alice/helper held README.md" in checkout("log", "--agent", "alice").stdout


def test_a_process_of_another_namespace_is_never_taken_for_dead():
    gone = process(os.getpid())._replace(start="earlier")
    assert [gone.has_ended(), gone._replace(namespace="a container's").has_ended()] == [True, False]


def test_a_folder_of_records_that_others_could_write_to_is_not_used(sandbox, start):
    agent = start()
    [records] = sandbox.state_path.parents[1].glob("writeguard-*")
    records.chmod(0o777)
    assert "isn't a folder of yours alone" in agent.write("README.md")
