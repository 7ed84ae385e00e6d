"""A stash is uncommitted work too, even if no hook saw it being made."""

import re

import pytest

from ..support.checkout import Checkout
from .conftest import CART
from .test_no_loss import DRAFT, NEW, OLD, WORK, has_the_work, restore_as_told

pytestmark = [pytest.mark.posix, pytest.mark.slow]


@pytest.fixture
def stash_by_hand(checkout, cart):
    def stash_by_hand():
        cart.write_text(WORK), (checkout.root / "src/draft.py").write_text(DRAFT)
        (checkout.root / "src/draft.py").chmod(0o755)
        checkout.git("stash", "-u")

    return stash_by_hand


@pytest.mark.parametrize("has_started", [False, True])
@pytest.mark.parametrize("line", ["git stash drop", "git stash clear", "git update-ref -d refs/stash"])
def test_dropping_the_users_stash_is_told_and_restored(checkout, start, stash_by_hand, line, has_started):
    agent = start()
    if has_started:
        agent.shell("make --version")
    stash_by_hand()
    agent.shell(line)
    notice = agent.heard()
    assert "Your call undid uncommitted work in src/cart.py, src/draft.py, by the user" in notice
    checkout.git("gc", "--prune=now")
    restore_as_told(agent, notice)
    assert has_the_work(checkout)
    assert (checkout.root / "src/draft.py").stat().st_mode & 0o100


def test_stashes_of_one_file_are_all_merged_into_it_as_it_is_now(checkout, start, cart, stash_by_hand):
    stash_by_hand()
    cart.write_text(CART.replace("item.name", "item.title")), checkout.git("stash")
    cart.write_text(CART.replace("getcwd", "getenv")), checkout.commit()
    (agent := start()).shell("git stash clear")
    restore_as_told(agent, agent.heard())
    assert cart.read_text() == WORK.replace("item.name", "item.title").replace("getcwd", "getenv")


def test_what_the_user_added_to_an_agents_work_before_stashing_comes_back_too(checkout, start, cart):
    author, other = start(agent="alice"), start("codex", agent="bob")
    author.edit("src/cart.py", OLD, NEW), author.finish()
    cart.write_text(both := WORK.replace("item.name", "item.title")), checkout.git("stash")
    other.shell("git stash drop")
    author.prompt()
    assert "bob undid" in author.heard()
    restore_as_told(other, other.heard())
    assert cart.read_text() == both


@pytest.mark.parametrize(
    "lines",
    [
        ["git stash pop"],
        ["git stash branch again"],
        ["git stash pop && git add -A && git commit -m theirs && git switch --detach HEAD~"],
        ["git stash pop && git stash -u -m again"],
        ["git stash apply", "sed -i s/RATE/SHARE/ src/cart.py", "git stash drop"],
        ["git stash apply", "git add -A && git commit -m theirs", "git switch --detach HEAD~", "git stash drop"],
    ],
)
def test_dropping_one_whose_work_was_taken_out_alarms_nobody(checkout, start, stash_by_hand, lines):
    stash_by_hand()
    agent = start()
    for line in lines:
        assert (agent.shell(line), agent.result.returncode, agent.heard()) == (None, 0, ""), line
    assert checkout("restore").stdout == "No undone work is saved.\n"


def test_nor_does_dropping_ones_own(start, stash_by_hand):
    stash_by_hand()
    (agent := start()).edit("src/cart.py", "item.name", "item.title")
    agent.shell("git stash"), agent.shell("git stash pop && git stash -m again"), agent.shell("git stash drop")
    assert (agent.result.returncode, agent.told) == (0, [])


def test_nor_the_users_dropping_it_between_calls(checkout, start, stash_by_hand):
    stash_by_hand()
    (agent := start()).shell("make --version")
    checkout.git("stash", "drop")
    agent.shell("make --version")
    assert (agent.told, checkout("restore").stdout) == ([], "No undone work is saved.\n")


def test_nor_the_users_popping_it_in_another_work_tree(checkout, start, stash_by_hand):
    stash_by_hand(), checkout.git("worktree", "add", "../second")
    agent = start()
    agent.begin("shell", command="pytest").around(lambda: checkout.git("-C", "../second", "stash", "pop"))
    assert agent.told == []


def test_nor_an_agents_dropping_its_own_in_another_work_tree(checkout, start):
    checkout.git("worktree", "add", "../second")
    tester, author = start(agent="bob"), start("codex", agent="alice")
    author.root = (checkout.root / "../second").resolve()
    author.edit("src/cart.py", OLD, NEW), author.shell("git -C ../second stash")
    tester.begin("shell", command="pytest").around(lambda: author.shell("git -C ../second stash drop"))
    assert (author.result.returncode, tester.told, author.told) == (0, [], [])


def test_a_stash_that_was_made_in_another_work_tree_is_saved_where_it_was_dropped(checkout, start, cart):
    checkout.git("worktree", "add", "../second")
    (checkout.root / "../second/src/cart.py").write_text(WORK), checkout.git("-C", "../second", "stash")
    (agent := start()).shell("git stash clear")
    restore_as_told(agent, agent.heard())
    assert cart.read_text() == WORK


def test_so_is_one_in_a_nested_repository(checkout, sandbox, start):
    library = Checkout.create(sandbox, checkout.root / "lib", "tools.py")
    library.commit(), (file := library.root / "tools.py").write_text(DRAFT), library.git("stash")
    (agent := start()).shell("git -C lib stash drop")
    restore_as_told(agent, agent.heard())
    assert file.read_text() == DRAFT


def test_an_untracked_file_past_the_limit_is_left_out(checkout, start, stash_by_hand):
    with open(checkout.root / "large.bin", "wb") as file:
        file.truncate(51 << 20)
    stash_by_hand()
    (agent := start()).shell("git stash drop")
    assert "work in src/cart.py, src/draft.py, by" in agent.heard()


@pytest.fixture
def in_conflict(checkout, start, cart, stash_by_hand):
    """An agent that has popped the user's stash. Git has kept that, because of a conflict."""
    stash_by_hand()
    cart.write_text(CART.replace("item.price", "item.cost")), checkout.commit()
    (agent := start()).shell("git stash pop")
    assert "<<<<<<<" in cart.read_text()
    return agent


def test_dropping_it_once_its_conflict_is_resolved_alarms_nobody(in_conflict, cart):
    [conflict] = re.findall(r"(?s)<<<<<<<.*Stashed changes\n", cart.read_text())
    assert in_conflict.edit("src/cart.py", conflict, NEW.replace("price", "cost")) is None
    in_conflict.shell("git add -A && git stash drop")
    assert (in_conflict.result.returncode, in_conflict.told) == (0, [])


def test_dropping_it_after_giving_up_on_the_conflict_is_told(checkout, in_conflict):
    in_conflict.shell("eval 'git reset --hard'"), in_conflict.heard()
    in_conflict.shell("git stash drop")
    assert "work in src/cart.py, by the user" in in_conflict.heard()
    assert checkout("restore", "src/cart.py", "--print").stdout == WORK
