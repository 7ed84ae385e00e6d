"""A write of a whole file is judged by what it would drop."""

import json
import os
from pathlib import Path

import pytest

from writeguard._agents.sessions import SessionFolder
from writeguard._platform.file_names import real_name

from ..support.common import delete_at_once
from .conftest import CART as TEXT

pytestmark = pytest.mark.posix

CART = "src/cart.py"
MINE = TEXT.replace("import os", "import sys")


def change_by_hand(cart, line="by hand\n"):
    cart.write_text(cart.read_text() + line)


def test_a_write_that_drops_anothers_edit_is_refused_with_the_diff_and_one_that_keeps_it_passes(start, cart, kind):
    (agent := start(kind)).read(CART)
    start("gemini", agent="alice").replace(CART, "\ttheirs\n")
    refusal = agent.write(CART, MINE)
    assert "src/cart.py has been changed since you read it, by alice. " in refusal
    assert refusal.endswith("     return os.getcwd()\n+\ttheirs\n")
    start("gemini", agent="alice").replace(CART, "again\n")
    assert agent.write(CART, f"{MINE}\ttheirs\nagain\n") is None
    assert "undid" not in agent.heard()


@pytest.mark.slow
def test_a_diff_that_was_shown_in_full_counts_as_seen_and_one_that_was_cut_does_not(start, cart):
    (agent := start()).read(CART)
    change_by_hand(cart)
    assert ["+by hand" in agent.write(CART, MINE), agent.write(CART, MINE)] == [True, None]
    assert "Your call undid uncommitted work in src/cart.py, by the user" in agent.heard()
    change_by_hand(cart, "".join(f"line {number}\n" for number in range(300)))
    assert ["cut short" in agent.write(CART, MINE) for _ in range(2)] == [True, True]
    agent.read(CART)
    assert agent.write(CART, MINE) is None


@pytest.mark.slow
def test_both_hooks_of_one_call_refuse_it(checkout, start, cart):
    checkout("init", "codex")
    (agent := start("codex")).read(CART)
    change_by_hand(cart)
    call = agent.begin_write(CART, MINE)
    agent.arguments = "--user"
    assert (agent.send(call.before), checkout.held()) == (call.refusal, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", ["10 lines", "from line 2", "head", "sed", "wc", "failed", "resumed", "2,000 files", "no notes", "committed"]
)
def test_nothing_but_seeing_the_change_lets_the_write_pass(checkout, start, cart, how):
    checkout.write(*(f"many/{number}" for number in range(2000 if how == "2,000 files" else 0)))
    (agent := start()).read(CART)
    change_by_hand(cart)
    lines = {"head": f"head {CART}", "sed": f"cat {CART} | sed -n 1,9p", "wc": f"cat {CART} | wc"}
    lines |= {"failed": f"false && cat {CART}", "2,000 files": "cat many/*"}
    if how in lines:
        agent.shell(lines[how])
    elif how == "resumed":
        agent.exit()
        agent = start(session=agent.session)
    elif how == "no notes":
        delete_at_once(Path(SessionFolder("any").path).parent)
    elif how == "committed":
        checkout.commit()
    else:
        agent.read(CART, **({"limit": 10} if how == "10 lines" else {"offset": 2}))
    assert "+by hand" in agent.write(CART, MINE)


@pytest.mark.slow
def test_a_command_that_prints_all_of_it_is_a_read(start, cart):
    agent = start("codex")
    for command in ("cat cart.py", "sed -n 1,99p cart.py", "head -99 *.py", "nl -ba cart.py | sed -n '1,200p'"):
        change_by_hand(cart)
        agent.shell(f"cd src && {command}")
        assert agent.write(CART, MINE) is None


@pytest.mark.slow
def test_output_that_an_agent_would_cut_short_is_no_read(start, cart):
    change_by_hand(cart, "x" * 40_000 + "\n")
    (agent := start()).shell(f"cat {CART}")
    assert "haven't read it" in agent.write(CART, MINE)


@pytest.mark.slow
def test_a_file_that_it_never_read_is_refused_only_for_anothers_uncommitted_change(checkout, start, cart):
    change_by_hand(cart)
    agent = start()
    assert "uncommitted change, by the user" in agent.write(CART, MINE)
    assert [agent.write("README.md"), agent.replace("src/db.py"), agent.write("src/db.py")] == [None] * 3


@pytest.mark.slow
def test_its_own_changes_and_its_own_formatter_make_nothing_stale(start, cart):
    agent = start()
    assert agent.write(CART, "x  =  [1,2]\n") is None
    agent.shell("ruff format --no-cache"), agent.shell("git commit -am mine"), agent.shell(f"sed -i s/1/3/ {CART}")
    assert [cart.read_text(), agent.write(CART, "y  =  1\n"), agent.heard()] == ["x = [3, 2]\n", None, ""]


@pytest.mark.slow
def test_its_own_edit_does_not_show_it_anothers_and_may_be_dropped(start, cart):
    (agent := start()).read(CART)
    change_by_hand(cart)
    agent.replace(CART, "mine\n")
    assert agent.write(CART, f"{MINE}by hand\n") is None
    change_by_hand(cart, "later\n")
    agent.shell(f"echo mine >> {CART}")
    assert "+later" in agent.write(CART, f"{MINE}by hand\nmine\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("away", "back", "reads_meanwhile"),
    [
        ("git commit -am theirs && find src -name cart.py -delete", "git checkout .", False),
        ("git commit -am theirs && find src -name cart.py -delete", "eval 'git checkout .'", False),
        (
            "git commit -am theirs && find src -name cart.py -delete",
            "eval 'git checkout .' && echo mine >> src/cart.py",
            False,
        ),
        ("git commit -am theirs && echo mine >> src/cart.py", "git checkout src/cart.py", False),
        ("git stash", "git stash pop", True),
        ("eval 'git checkout .'", "writeguard restore src/cart.py", True),
        ("find src -name cart.py -delete", "writeguard restore src/cart.py", False),
    ],
)
def test_bringing_anothers_text_back_is_not_reading_it(start, cart, away, back, reads_meanwhile):
    agent, author = start(agent="bob"), start("codex", agent="alice")
    agent.read(CART)
    author.replace(CART, "their useful line\n"), author.finish()
    assert agent.shell(away) is None
    if reads_meanwhile:
        agent.read(CART)
    assert agent.shell(back) is None
    assert "+their useful line" in (agent.write(CART, MINE) or "")
    assert "their useful line" in cart.read_text()


def test_nor_is_moving_it(start):
    agent, author = start(agent="bob"), start("codex", agent="alice")
    author.replace(CART, "their useful line\n"), author.finish()
    assert agent.shell("mv src/cart.py src/basket.py") is None
    assert "+their useful line" in (agent.write("src/basket.py", MINE) or "")


@pytest.mark.parametrize("lines", [["git checkout src/cart.py"], ["git stash", "git stash pop"]])
def test_putting_its_own_change_away_or_back_makes_nothing_stale(start, lines):
    (agent := start()).read(CART), agent.replace(CART, "my useful line\n")
    assert [agent.shell(line) for line in lines] == [None] * len(lines)
    assert agent.write(CART, MINE if "pop" in lines[-1] else MINE + "my useful line\n") is None


@pytest.mark.slow
def test_a_parent_has_not_seen_what_its_subagent_wrote(start):
    (parent := start(agent="alice")).read(CART)
    parent.child("helper").replace(CART)
    assert "since you read it, by alice/helper" in parent.write(CART, MINE)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["removes a line", "moves a line"])
def test_a_change_that_adds_nothing_counts_too(start, cart, change):
    (agent := start()).read(CART)
    new = "import json\n" if change == "removes a line" else "import os\nimport json\n"
    cart.write_text(theirs := TEXT.replace("import json\nimport os\n", new))
    assert "since you read it" in agent.write(CART, f"{TEXT}mine\n")
    assert agent.write(CART, f"{theirs}mine\n") is None


@pytest.mark.slow
def test_where_the_content_is_unknown_any_unseen_change_refuses_unless_only_redirections_wrote_it(
    checkout, start, cart
):
    agent, other = start(), start("codex")
    agent.read(CART)
    for command in (f"make > {CART}", f"echo | tee {CART}", f"sort README.md > x && mv x {CART}"):
        change_by_hand(cart), checkout.commit()
        assert "since you read it" in agent.shell(command)
    assert [other.shell("ls > out.txt"), agent.shell("ls -l > out.txt")] == [None, None]
    other.shell("cat > notes.txt <<'END'\nA plan\nEND")
    assert "(by codex-" in agent.shell("ls > notes.txt")


@pytest.mark.slow
def test_a_here_document_is_judged_by_its_text(start, cart):
    (agent := start()).read(CART)
    change_by_hand(cart)
    assert agent.shell(f"cat > {CART} <<'END'\n  # mine\n{TEXT}by hand\nEND") is None
    change_by_hand(cart, "later\n")
    assert "+later" in agent.shell(f"cat <<END > {CART}\n{TEXT}by hand\nEND")


@pytest.mark.slow
def test_a_file_that_another_deleted_is_not_written_again_unawares(start):
    (agent := start("opencode")).read(CART)
    start("gemini", agent="alice").shell(f"rm {CART}")
    assert "deleted since you read it, by alice" in agent.write(CART)
    assert [agent.write(CART), agent.shell(f"rm {CART}"), agent.write(CART)] == [None] * 3


@pytest.mark.slow
def test_disown_lifts_the_refusal_until_the_next_change(checkout, start, cart):
    (agent := start()).read(CART)
    change_by_hand(cart)
    checkout("disown", CART)
    assert agent.shell(f"make > {CART}", runs=False) is None
    change_by_hand(cart, "later\n")
    assert agent.write(CART, MINE).endswith(" by hand\n+later\n")


def test_a_note_is_of_the_file_by_whichever_name(checkout, start, cart):
    (checkout.root / "link").symlink_to("src")
    (agent := start()).read("link/cart.py")
    change_by_hand(cart), checkout.commit()
    assert "since you read it" in agent.write(CART)


def test_on_a_disk_that_ignores_case_a_file_has_one_name(checkout, monkeypatch):
    """Linux has no such disk without privileges, so only the question whether a name exists is made to ignore case."""
    existing = {str(path).casefold() for path in (*checkout.root.rglob("*"), checkout.root, *checkout.root.parents)}
    monkeypatch.setattr(os.path, "lexists", lambda name: name.casefold() in existing)
    assert real_name(f"{checkout.root}/readme.MD") == f"{checkout.root}/README.md"
    assert real_name(f"{checkout.root}/SRC/New.py") == f"{checkout.root}/src/New.py"


@pytest.mark.slow
def test_a_diff_drives_no_terminal(start, cart):
    change_by_hand(cart, "\x1b[2J\u202e\n")
    assert start().write(CART).endswith("+\\x1b[2J\\u202e\n")


@pytest.mark.slow
def test_a_huge_file_is_not_read_and_a_fifo_is_never_opened(checkout, start):
    (checkout.root / "huge").touch()
    os.truncate(checkout.root / "huge", 1 << 40)
    os.mkfifo(checkout.root / "pipe")
    agent = start()
    assert [agent.read("huge"), agent.read("pipe"), agent.shell("make huge pipe")] == [None] * 3
    assert "too large to be saved" in json.dumps(agent.told)
