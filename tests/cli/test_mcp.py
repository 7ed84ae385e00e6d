import json
import os
import signal
from pathlib import Path

import pytest

from ..support.common import in_thread, until
from ..support.mcp_client import connected


@pytest.fixture
def model(checkout):
    with connected(checkout, "alice", cwd="src") as model:
        yield model


def test_each_tool_takes_paths_and_says_when_to_call_it(model):
    tools = model.tools()
    assert [tool.name for tool in tools] == ["lock", "unlock", "check", "list_locks"]
    assert all("paths" in tool.input_schema["properties"] for tool in tools)
    assert all(tool.description.startswith("Call this") for tool in tools)


def test_it_locks_from_the_root_as_the_plain_name(model, checkout):
    assert "Locked src/api, README.md" in model("lock", "src/api", "README.md", note="routes")
    assert checkout.hook("alice", "src/api/app.py").returncode == 0
    assert "routes" in checkout.hook("bob", "src/api/auth.py").stderr
    model("unlock", "src")
    assert checkout.held() == [("alice", "README.md")]


def test_a_denial_is_a_result_and_no_tool_ends_anothers_lock(model, checkout):
    checkout("lock", "src/db.py", agent="bob")
    assert "bob has held src/db.py" in model("lock", "README.md", "src")
    assert "bob has held src/db.py" in model("check", "src")
    assert "bob writes" in model("list_locks")
    assert "bob" not in model("list_locks", "README.md")
    model("unlock", "src"), model("unlock")
    assert checkout.held() == [("bob", "src/db.py")]


def test_bad_input_is_an_error_that_names_the_cause(model, checkout):
    for paths, cause in ([], "empty"), (["src", "../x"], "outside"), (["*.rs"], "no file matches"), ("src", "list"):
        is_error, text = model.call("lock", paths=paths)
        assert is_error
        assert cause in text
    assert checkout.held() == []


@pytest.mark.slow
def test_others_hear_how_long_its_lock_really_lasts_and_it_tells_of_one_that_was_lost(model, checkout):
    model("lock", "src")
    assert "it lasts until released" in checkout("check", "src").stdout
    checkout("revoke", str(checkout.snapshot().locks[0].token))
    assert model("check", "src").startswith("You have lost your lock on src.")


@pytest.mark.slow
def test_once_it_is_killed_its_locks_have_half_a_minute(model, checkout):
    model("lock", "src")
    model.server.kill(), model.server.wait()
    with checkout.guard() as guard:
        assert 0 < until(lambda: guard.request("bob", "src").retry_after) <= 30


@pytest.mark.slow
def test_lock_can_wait_and_the_other_tools_answer_meanwhile(model, checkout):
    checkout("lock", "src", agent="bob")
    assert "bob has held" in model("lock", "src", wait=0.1)
    call = model.start("lock", paths=["src"], wait=50)
    checkout.until_queued()
    assert "bob has held" in model("check", "src")
    checkout("unlock", agent="bob")
    assert (call.result(30).content[0].text[:10], checkout.held()) == ("Locked src", [("alice", "src")])
    assert model.call("lock", paths=["src"], wait=51)[0]


@pytest.mark.slow
def test_it_urges_a_lock_before_each_edit_only_where_there_are_no_hooks(model, checkout):
    checkout("init", "claude")
    with connected(checkout, "bob") as guarded:
        assert ["need no lock" in each.instructions() for each in (model, guarded)] == [False, True]


@pytest.mark.parametrize("ending", ["input", "signal"])
def test_what_it_took_ends_with_it_and_the_shells_locks_stay(model, checkout, ending):
    checkout("lock", "README.md", agent="alice")
    model("lock", "src", "README.md")
    model.server.stdin.close() if ending == "input" else model.server.terminate()
    model.server.wait(30)
    assert [(lock.paths, lock.ttl) for lock in checkout.snapshot().locks] == [(("README.md",), 1800)]


@pytest.mark.linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_does_not_interrupt_the_idle_main_thread_ends_it_too(model, checkout, number):
    model("lock", "src")
    pid = model.server.pid
    threads = Path(f"/proc/{pid}/task")
    until(lambda: all(stat.read_text().rpartition(")")[2].split()[0] == "S" for stat in threads.glob("*/stat")))
    os.kill(min({int(thread.name) for thread in threads.iterdir()} - {pid}), number)  # Linux gives it to that thread
    assert model.server.wait(30) == 128 + number
    assert checkout.held() == []


@pytest.mark.slow
def test_three_agents_edit_one_checkout_and_one_is_killed_and_no_edit_is_lost(checkout):
    (notes := checkout.root / "notes.txt").write_text("")
    # It reads, starts another process meanwhile, and writes back: without a lock, that loses others' lines.
    edit = 'text=$(cat notes.txt); python -c ""; printf "%s\\n%s" "$text" "$0" > notes.txt'

    def through_the_hook():
        for number in range(5):
            until(lambda: checkout.hook("alice", "notes.txt").returncode == 0)
            checkout.run("sh", "-c", edit, f"alice-{number}")
            checkout("hook", "--end", input=json.dumps({"session_id": "alice"}))

    def through_mcp():
        for number in range(5):
            until(lambda: bob("lock", "notes.txt").startswith("Locked"))
            checkout.run("sh", "-c", edit, f"bob-{number}")
            bob("unlock")

    with connected(checkout, "bob") as bob:
        others = [in_thread(through_the_hook), in_thread(through_mcp)]
        for number in range(5):
            checkout("run", "notes.txt", "--", "sh", "-c", edit, f"carol-{number}", agent="carol")
            if number == 2:
                stuck = "echo inside; read never; echo spoiled > notes.txt"
                with checkout.start("run", ".", "--", "sh", "-c", stuck, agent="carol") as victim:
                    assert victim.stdout.readline() == "inside\n"
                    victim.send_signal(signal.SIGKILL)
                    assert victim.stdout.read() == ""
        for other in others:
            other.result(100)
    assert sorted(notes.read_text().split()) == [f"{name}-{n}" for name in ("alice", "bob", "carol") for n in range(5)]
    assert checkout.held() == []


def test_an_argument_that_it_does_not_know_is_an_error_and_ends_no_lock(model, checkout):
    model("lock", "src", "README.md")
    is_error, text = model.call("unlock", path="src")
    assert (is_error, len(checkout.held())) == (True, 2)
    assert "no argument 'path'" in text
    assert [tool.name for tool in model.tools() if tool.annotations.destructive_hint] == ["unlock"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["lock", "unlock"])
def test_it_tells_of_a_loss_even_in_a_call_on_that_path(model, checkout, tool):
    model("lock", "src")
    with checkout.guard() as guard:
        guard.release("bob", guard.request("bob", "src", steal=True))
    assert model(tool, "src").startswith("You have lost your lock on src.")


@pytest.mark.slow
def test_each_answer_is_bounded_and_a_lock_that_is_cancelled_is_given_back(model, checkout):
    checkout.write(*(f"many/a-long-name-for-a-file-{number}.txt" for number in range(3000)))
    model("lock", "README.md")
    call = model.start("lock", paths=["README.md", "many/*"])
    until(lambda: len(checkout.held()) > 1)
    call.cancel()
    until(lambda: checkout.held() == [("alice", "README.md")])
    answers = [model(tool, "many/*") for tool in ("check", "lock", "list_locks", "unlock")]
    assert max(map(len, answers)) < 17_000
    assert answers[0].endswith("are free for alice.")
    model("lock", "many/*-1??.txt", note="a long note " * 50)
    assert len(answer := model("list_locks")) < 17_000
    assert answer.endswith("more lines. Ask about fewer paths.")


@pytest.mark.slow
def test_servers_with_no_name_are_two_owners(checkout):
    with connected(checkout, "${WRITEGUARD_AGENT}") as first, connected(checkout, "${WRITEGUARD_AGENT}") as second:
        first("lock", "src"), second("unlock")
        assert second("lock", "src").startswith("Not locked")
