import os

import pytest

from writeguard._hooks import activity
from writeguard._project.sessions import SessionFolder, sessions

pytestmark = pytest.mark.posix

CART = "src/cart.py"


def edit_and_finish(agent, name=CART):
    assert agent.replace(name) is None
    agent.finish()


def fill_the_history(checkout):
    with checkout.guard() as guard:
        for _ in range(1000):
            guard.release("busy", guard.request("busy", "docs"))


def change_by_hand(checkout):
    with (checkout.root / CART).open("a") as file:
        file.write("by hand\n")


def test_a_whole_write_after_anothers_edit_names_them_and_passes_after_a_read(checkout, start, kind):
    agent = start(kind)
    agent.read(CART)
    edit_and_finish(start("gemini", agent="alice"))
    assert "src/cart.py has been changed since you read it, by alice. " in agent.write(CART)
    assert "more" in (checkout.root / CART).read_text()
    agent.read(CART)
    assert [agent.write(CART), agent.replace(CART), agent.write(CART, "again\n")] == [None] * 3


def test_its_own_change_makes_no_stale_note_fresh(checkout, start):
    agent = start()
    agent.read(CART)
    change_by_hand(checkout)
    assert [agent.replace(CART), agent.shell(f"echo >> {CART}"), agent.shell(f"sed -i s/a/b/ {CART}")] == [None] * 3
    assert "since you read it. " in agent.write(CART)


def test_having_written_all_of_a_file_counts_as_having_read_it(checkout, start):
    (agent := start()).write(CART)
    change_by_hand(checkout)
    assert "Read it again" in agent.write(CART)


def test_the_note_is_of_the_content_before_the_read(checkout, start):
    agent = start()
    agent.shell(f"cat {CART}; python -c \"open('{CART}', 'a').write('meanwhile')\"")
    assert "Read it again" in agent.write(CART)


@pytest.mark.slow
def test_what_another_does_during_its_command_is_not_taken_for_its_own_change(checkout, start):
    agent = start()
    agent.read(CART)
    other = f"writeguard run --agent alice {CART} -- sh -c 'echo theirs >> {CART}'"
    assert agent.shell(f"sed -i s/text/word/ {CART} && {other}") is None
    assert "Read it again" in agent.write(CART)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["claude", "gemini", "opencode"])  # Codex doesn't say whether a command failed
def test_a_read_that_failed_counts_for_nothing(checkout, start, kind):
    (agent := start(kind)).read(CART)
    change_by_hand(checkout)
    agent.shell(f"false && cat {CART}")
    assert "Read it again" in agent.write(CART)


@pytest.mark.slow
def test_which_commands_are_reads_and_which_write_a_whole_file(checkout, start):
    (agent := start("codex")).read(CART)
    change_by_hand(checkout)
    for command in (f"cat {CART} | wc -l", f"cat {CART} > /dev/null", f"grep a {CART}", f"true || cat {CART}"):
        agent.shell(command)
    for command in (f"cat {CART}; echo > {CART}", f"echo | tee {CART}", f"cp README.md {CART}", f"mv README.md {CART}"):
        assert "Read it again" in agent.shell(command)
    for command in ("sed -n 1,9p cart.py", "head -n 9 cart.py", "tail -9 *.py", "nl -ba cart.py | sed -n 1,9p"):
        change_by_hand(checkout)
        agent.shell(f"cd src && {command}")
        assert agent.shell(f"echo mine > {CART}") is None


@pytest.mark.slow
@pytest.mark.parametrize("how", ["tool", "shell"])
def test_a_file_that_it_never_saw_is_blocked_only_if_another_agent_wrote_it_since_it_began(checkout, start, how):
    other = start("gemini", agent="alice")
    edit_and_finish(other, "README.md")
    agent = start()
    change_by_hand(checkout)
    other.send(other.before("replace", "src/db.py"))  # and its user declines
    other.write("new.txt") if how == "tool" else other.shell("echo theirs > new.txt")
    other.finish()
    assert [agent.write(name) for name in ("README.md", CART, "src/db.py")] == [None] * 3
    assert "by alice, and you haven't read it" in agent.write("new.txt")
    agent.read("new.txt")
    assert agent.write("new.txt") is None


@pytest.mark.slow
def test_once_the_history_has_forgotten_it_cannot_tell_and_blocks(checkout, start):
    agent = start()
    edit_and_finish(start("gemini"))
    fill_the_history(checkout)
    assert "you haven't read it" in agent.write(CART)
    assert agent.write("README.md") is None


@pytest.mark.slow
def test_a_file_that_another_deleted_is_written_again_only_after_a_look(start):
    (agent := start("opencode")).read(CART)
    start("gemini", agent="alice").shell(f"rm {CART}")
    assert "deleted since you read it, by alice" in agent.write(CART)
    agent.send(agent.before("read", CART))  # it fails, which has no event
    assert [agent.write(CART), agent.shell(f"rm {CART}"), agent.write(CART)] == [None] * 3


def test_a_note_is_of_the_file_by_whichever_name(checkout, start):
    (checkout.root / "link").symlink_to("src")
    (agent := start()).read("link/cart.py")
    change_by_hand(checkout)
    assert "Read it again" in agent.write(CART)


@pytest.mark.slow
def test_subagents_under_their_parents_lock_do_not_undo_each_other(start):
    parent = start()
    first, second = parent.child("first"), parent.child("second")
    parent.shell("writeguard lock src")
    second.read("README.md")
    assert first.write("src/new.py") is None
    assert "/first, and you haven't read it" in second.write("src/new.py")
    assert "/first, and you haven't read it" in parent.write("src/new.py")


@pytest.mark.slow
def test_the_notes_go_when_the_agent_exits_and_after_it_is_killed(sandbox, start):
    def notes():
        return [
            file for file in sandbox.state_path.parents[1].glob("writeguard-*/*/*") if "cart.py" in file.read_text()
        ]

    leaving, killed = start(), start()
    leaving.read(CART), killed.read(CART)
    assert len(notes()) == 2
    leaving.exit()
    killed.process.kill()
    killed.process.wait()
    start()
    assert notes() == []


@pytest.mark.slow
def test_a_command_that_reads_a_file_and_adds_to_it_knows_the_result(checkout, start):
    (agent := start()).read(CART)
    change_by_hand(checkout)
    agent.shell(f"cat {CART}; echo more >> {CART}")
    assert agent.write(CART) is None


@pytest.mark.slow
def test_nor_is_it_its_own_change_if_the_other_still_holds_the_file(checkout, start):
    (agent := start()).read(CART)
    assert (
        agent.shell(f"sed -i s/text/word/ {CART}; writeguard lock {CART} --agent alice; echo theirs >> {CART}") is None
    )
    checkout("unlock", agent="alice")
    assert "Read it again" in agent.write(CART)


@pytest.mark.slow
def test_nor_if_its_subagent_wrote_the_file_during_the_call(start):
    (parent := start()).read(CART)
    call = parent.before("replace", CART)
    assert [parent.send(call), parent.child("helper").replace(CART)] == [None, None]
    parent.send(call | {"hook_event_name": "PostToolUse"})
    assert "Read it again" in parent.write(CART)


@pytest.mark.slow
def test_it_names_whoever_changed_the_file_and_not_one_who_only_had_it(checkout, start):
    (agent := start()).read(CART)
    checkout("run", CART, "--", "true", agent="alice")
    agent.read("README.md")  # in between, since a file's time may lag by a tick
    change_by_hand(checkout)
    assert "changed since you read it. " in agent.write(CART)
    checkout("run", "README.md", "--", "rm", "README.md", agent="bob")
    assert "deleted since you read it, by bob/run-" in agent.write("README.md")


@pytest.mark.slow
def test_anothers_command_is_named_for_what_it_changed_and_for_nothing_else(checkout, start):
    (agent := start()).read(CART)
    start("gemini", agent="alice").shell(f"echo >> {CART}; true || echo >> README.md")
    assert "changed since you read it, by alice. " in agent.write(CART)
    assert "README.md" not in checkout("log").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "who", ["nobody", "another before it began", "a subagent before it began", "itself", "its run"]
)
def test_a_file_that_it_never_saw_is_not_blocked_for_a_change_by_no_other_agent(checkout, start, who):
    parent = start()
    if who.endswith("before it began"):
        edit_and_finish(parent.child("earlier") if "subagent" in who else start("gemini"))
    agent = parent.child("later") if who.endswith("before it began") else parent
    agent.read("README.md")
    if who == "itself":
        edit_and_finish(agent)
    elif who == "its run":
        assert agent.run(f"writeguard run {CART} -- true").returncode == 0
    change_by_hand(checkout)
    assert agent.shell(f"echo mine > {CART}") is None


@pytest.mark.slow
def test_a_full_history_that_goes_back_to_its_start_has_forgotten_nothing(checkout, start):
    fill_the_history(checkout)
    agent = start()
    change_by_hand(checkout)
    assert agent.write(CART) is None


@pytest.mark.slow
def test_a_huge_file_is_noted_without_being_read_and_a_fifo_is_never_opened(checkout, start):
    os.truncate(checkout.root / CART, 1 << 40)
    os.mkfifo(checkout.root / "pipe")
    (agent := start()).read(CART), agent.read("pipe")
    os.truncate(checkout.root / CART, 1 << 39)
    assert "Read it again" in agent.write(CART)


@pytest.mark.slow
def test_it_keeps_notes_of_the_2000_files_that_it_saw_last(checkout, start):
    checkout.write(*(f"many/{number:04}" for number in range(2000)))
    (agent := start()).shell("cat many/*")
    agent.read("many/0000"), agent.read(CART)
    [session] = sessions()
    notes = activity.load(SessionFolder(session.key))["owners"][session.name]["notes"]
    assert [str(checkout.root / name) in notes for name in ("many/0000", "many/0001", CART)] == [True, False, True]
    assert len(notes) == 2000
