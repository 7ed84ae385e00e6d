"""Whatever undoes someone's uncommitted work is blocked, or else both hear of it and `restore` brings it back."""

import re

import pytest

from ..support.checkout import Checkout
from .conftest import CART

pytestmark = [pytest.mark.posix, pytest.mark.slow]

OLD, NEW = "        result += item.price\n", "        tax = item.price * RATE\n        result += item.price + tax\n"
WORK, DRAFT = CART.replace(OLD, NEW), "def discount(order):\n    return order.total * SHARE\n"

BLOCKED = r"""
git checkout .
git checkout . && git clean -fd
git checkout HEAD -- src
git switch --discard-changes other
git restore src/cart.py
git reset --hard
git clean -fd
git undo
git wipe
rm -r src
rm src/*.py
git show HEAD:src/cart.py > src/cart.py
cp README.md src/cart.py
""".strip().split("\n")

UNFORESEEN = r"""
cd "$(git rev-parse --show-toplevel)" && git checkout .
git diff | git apply -R
git diff | patch -R -p1
git stash -u; git stash drop
git status --porcelain | cut -c4- | xargs rm
git diff --name-only | xargs git checkout --
git checkout-index --force --all
git read-tree --reset -u HEAD
git archive HEAD | tar -x
git add -A && git commit -m all && git reset --hard HEAD~
find src -name '*.py' -delete
find src -name cart.py -exec truncate -s 0 {} +
for f in src/*.py; do : > "$f"; done
F=src/cart.py; git show HEAD:$F > $F
eval "git reset --hard"
make -s -f /dev/null --eval 'x:; git checkout -q . && git clean -qfd' x
echo 'git checkout .' > ../wipe.sh; sh ../wipe.sh
python -c "import shutil; shutil.rmtree('src')"
perl -ni -e 'print unless /RATE/' src/cart.py
sed -i /RATE/d src/cart.py
dd if=/dev/null of=src/draft.py
mv src/draft.py ../elsewhere.py
ln -sf /dev/null src/draft.py; rm "$PWD/src/draft.py"
""".strip().split("\n")
UNFORESEEN += [f"python - <<'END'\nopen('src/cart.py', 'w').write({CART!r} + '# generated\\n')\nEND"]

STATES = ["working", "finished", "exited", "the user"]


def has_the_work(checkout):
    files = [checkout.root / name for name in ("src/cart.py", "src/draft.py")]
    return all(file.exists() for file in files) and NEW in files[0].read_text() and files[1].read_text() == DRAFT


@pytest.fixture
def author_in(checkout, start, cart):
    def author_in(state):
        checkout.git("branch", "other")
        checkout.git("config", "alias.undo", "checkout -- .")
        checkout.git("config", "alias.wipe", "!git reset --hard")
        if state == "the user":
            cart.write_text(WORK), (checkout.root / "src/draft.py").write_text(DRAFT)
            return None
        author = start("gemini", agent="alice")
        assert [author.edit("src/cart.py", OLD, NEW), author.write("src/draft.py", DRAFT)] == [None, None]
        if state != "working":
            author.finish() if state == "finished" else author.exit()
        return author

    return author_in


def restore_as_told(agent, notice):
    [command] = set(re.findall(r"writeguard restore .*", notice))
    assert agent.shell(command) is None
    assert agent.result.returncode == 0, agent.result


@pytest.mark.parametrize("state", STATES)
def test_what_plainly_discards_is_blocked(checkout, start, author_in, state):
    author_in(state)
    other = start(agent="bob")
    for line in BLOCKED:
        refusal = other.shell(line)
        assert f"(by {'the user' if state == 'the user' else 'alice'})" in (refusal or ""), line
        assert "writeguard disown src/" in refusal
    assert has_the_work(checkout)


@pytest.mark.parametrize("state", STATES)
def test_whatever_else_undoes_it_is_told_to_both_and_restored(checkout, start, author_in, state):
    author, other = author_in(state), start(agent="bob")
    for line in UNFORESEEN:
        if "in progress" in (refusal := other.shell(line) or ""):
            assert (state, has_the_work(checkout)) == ("working", True)
            continue
        assert (refusal, has_the_work(checkout)) == ("", False), line
        notice = other.heard()
        assert "Your call undid uncommitted work in src/" in notice, line
        if author is not None:
            author = start("gemini", session=author.session, agent="alice") if state == "exited" else author
            author.read("README.md")
            assert "A call of bob undid your uncommitted work in src/" in author.heard(), line
            {"finished": author.finish, "exited": author.exit}.get(state, lambda: None)()
        restore_as_told(other, notice)
        assert has_the_work(checkout), line
        assert other.heard() == "", line
        # The rest of what the line did isn't anyone's uncommitted work, so git can put it back.
        checkout.git("checkout", "--", "src/db.py")


@pytest.mark.parametrize("tool", ["mcp__files__run_script", "SomeNewTool", "PowerShell", "Monitor"])
def test_so_is_a_tool_that_names_no_file(checkout, start, author_in, tool):
    author, other = author_in("finished"), start()
    call = other.begin("shell", tool=tool, command="./clean-up")
    assert call.around(lambda: checkout.git("checkout", ".")) is None
    author.prompt()
    assert "undid your uncommitted work in src/cart.py" in author.heard()
    restore_as_told(author, other.heard())
    assert has_the_work(checkout)


def test_a_linter_that_removes_an_import_which_was_just_added_is_told_of(checkout, start, cart):
    (author := start(agent="alice")).edit("src/cart.py", "import os\n", "import os\nimport decimal\n")
    (other := start("codex")).shell("ruff check --fix --select F401 --no-cache")
    assert "decimal" not in cart.read_text()
    restore_as_told(other, other.heard())
    assert "decimal" in cart.read_text()
    author.read("README.md")
    assert author.heard() == "", "it is back before the author would have heard"


def test_work_that_a_formatter_has_rewritten_is_still_its_authors(checkout, start, cart):
    (author := start(agent="alice")).edit("src/cart.py", OLD, "        fee = rounded( weight,'cents' )\n")
    (other := start("codex", agent="bob")).shell("ruff format --no-cache")
    formatted = cart.read_text()
    assert 'rounded(weight, "cents")' in formatted
    assert "(by alice)" in other.shell("git checkout .")
    other.shell("git diff | git apply -R")
    author.read("README.md")
    restore_as_told(author, author.heard())
    assert cart.read_text() == formatted
    stale = CART.replace(OLD, "        pass\n")
    other.heard(), other.begin("shell", command="./generate").around(lambda: cart.write_text(stale))
    assert "by alice" in other.heard()


@pytest.mark.parametrize(
    "there_and_back",
    [
        "git stash -u",
        "mv src lib",
        "mv src/cart.py src/db.py",
        "git mv src/cart.py src/basket.py && sed -i s/home/place/ src/basket.py",
    ],
)
def test_work_that_moves_or_comes_back_keeps_its_author(checkout, start, author_in, there_and_back):
    author, other = author_in("finished"), start(agent="bob")
    assert other.shell(there_and_back) is None
    if "stash" in there_and_back:
        other.shell("echo more >> src/cart.py && git commit -am more"), other.shell("git stash pop")
    author.prompt()
    assert (other.heard(), author.heard()) == ("", "")
    assert re.search(r"\w+/(cart|basket|db).py \(by (bob, )?alice\)", other.shell("git reset --hard; git clean -fd"))


@pytest.mark.parametrize("then", ["git switch other", "git mv src lib && git commit -m moved", "git revert HEAD"])
def test_work_that_was_committed_in_the_same_call_is_not_lost(checkout, start, author_in, then):
    author, other = author_in("finished"), start()
    assert other.shell(f"git add -A && git commit -m theirs && {then}") is None
    author.prompt()
    assert (other.result.returncode, has_the_work(checkout), other.told, author.told) == (0, False, [], [])


def test_dropping_a_stash_later_is_undoing_it(checkout, start, author_in):
    author, other = author_in("finished"), start(agent="bob")
    other.shell("git stash -u"), other.shell("make --version")
    assert other.heard() == ""
    other.shell("git stash clear")
    author.prompt()
    assert "bob undid" in author.heard()
    restore_as_told(other, other.heard())
    assert has_the_work(checkout)


def test_a_version_that_only_the_index_has_is_saved(checkout, start, cart):
    cart.write_text(WORK), checkout.git("add", "."), cart.write_text(CART)
    agent = start()
    assert "(by the user)" in agent.shell("git reset --hard")
    agent.shell("eval 'git reset --hard'")
    restore_as_told(agent, agent.heard())
    assert cart.read_text() == WORK


def test_an_ignored_file_is_saved_if_a_call_names_it_and_watched_if_an_agent_wrote_it(checkout, start):
    (checkout.root / ".git/info/exclude").write_text(".env*\n")
    (users := checkout.root / ".env").write_text("KEY=the user's secret\n")
    author, other = start(agent="alice"), start("codex")
    author.write(".env.test", "KEY=made up\n")
    assert "ignored files for good: .env, .env.test" in other.shell("git clean -fdx")
    refusal = other.write(".env", "KEY=\n")
    assert ("haven't read it" in refusal, "secret" in refusal) == (True, False)
    other.shell("rm .env; find . -name '.env*' -delete")
    author.read("README.md")
    assert ".env.test" in author.heard()
    restore_as_told(other, other.heard())
    assert (users.read_text(), users.with_suffix(".test").read_text()) == ("KEY=the user's secret\n", "KEY=made up\n")


@pytest.mark.parametrize("inner", ["submodule", "nested"])
@pytest.mark.parametrize(
    "line", ["cd lib && git diff | git apply -R", "python -c \"import shutil; shutil.rmtree('lib')\""]
)
def test_work_in_a_submodule_or_a_nested_repository_is_saved_too(checkout, sandbox, tmp_path, start, inner, line):
    library = Checkout.create(sandbox, tmp_path / "library", "tools.py")
    library.commit()
    checkout.git(*(["submodule", "add"] if inner == "submodule" else ["clone"]), library.root, "lib")
    author, other = start(agent="alice"), start("codex", agent="bob")
    author.replace("lib/tools.py", "def helper(): ...\n")
    assert "(by alice)" in other.shell("git -C lib checkout .")
    other.shell(line)
    author.read("README.md")
    assert "bob undid your uncommitted work in lib/tools.py" in author.heard()
    restore_as_told(other, other.heard())
    assert "helper" in (checkout.root / "lib/tools.py").read_text()


def test_work_in_a_work_tree_outlasts_its_removal(checkout, start):
    checkout.git("worktree", "add", "../second")
    author, other = start(agent="alice"), start("codex", agent="bob")
    author.write("../second/new.py", DRAFT)
    other.shell("git worktree remove --force ../second")
    restore_as_told(other, other.heard())
    assert (checkout.root / "../second/new.py").read_text() == DRAFT


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_what_a_merge_writes_is_nobodys_and_its_resolution_is_not(checkout, start, cart, operation):
    checkout.git("checkout", "-b", "theirs"), cart.write_text(WORK), checkout.commit()
    checkout.git("checkout", "-"), cart.write_text(CART.replace("item.price", "item.cost")), checkout.commit()
    first, second = start(agent="alice"), start("codex", agent="bob")
    checkout.run("git", operation, "theirs")
    assert (second.shell(f"git {operation} --abort"), second.heard()) == (None, "")
    first.shell(f"git {operation} theirs")
    assert first.edit("src/cart.py", "=======\n", "# both are needed\n") is None
    assert "(by alice)" in second.shell(f"git {operation} --abort")


def test_of_two_calls_at_once_neither_is_blamed_for_sure(checkout, start, author_in):
    author, tester, wiper = author_in("finished"), start("codex", agent="carol"), start(agent="bob")
    tests = tester.begin("shell", command="pytest")
    wiper.shell("git diff | git apply -R")
    tests.end(), author.prompt()
    assert "Your call, or one that carol made meanwhile, undid" in wiper.heard()
    assert "Your call, or one that bob made meanwhile, undid" in tester.heard()
    assert "A call of carol or bob undid" in author.heard()


def test_a_call_that_names_the_file_is_blamed_alone(checkout, start, author_in):
    author, tester, wiper = author_in("finished"), start("codex", agent="carol"), start(agent="bob")
    tests = tester.begin("shell", command="pytest")
    wiper.shell("writeguard disown src"), wiper.shell("git checkout .")
    tests.end(), author.prompt()
    assert ("A call of bob undid" in author.heard(), tester.heard()) == (True, "")


def test_an_edit_that_failed_does_not_hide_what_another_then_does_to_its_file(checkout, start, author_in):
    author, clumsy, wiper = author_in("finished"), start("codex", agent="carol"), start(agent="bob")
    assert clumsy.begin_edit("src/cart.py", "no such line", "other").refusal is None  # It has no second event.
    wiper.shell("git diff | git apply -R")
    author.prompt()
    assert "A call of bob undid" in author.heard()


def test_the_users_edit_after_declining_a_command_is_not_the_agents_own(checkout, start, cart):
    agent = start()
    agent.begin("shell", command="sed -i s/a/b/ src/cart.py")
    cart.write_text(WORK)
    agent.prompt()
    assert "or the user, first seen" in agent.write("src/cart.py", CART)
    agent.shell("git checkout .")
    restore_as_told(agent, agent.heard())
    assert cart.read_text() == WORK


def test_a_finished_subagents_work_is_protected_and_its_parent_hears(checkout, start):
    parent, other = start(agent="alice"), start("codex", agent="bob")
    first, second = parent.child("first"), parent.child("second")
    first.edit("src/cart.py", OLD, NEW), first.finish()
    assert ["(by alice/first)" in agent.shell("git checkout .") for agent in (other, second)] == [True, True]
    other.shell("git diff | git apply -R")
    parent.read("README.md")
    assert "bob undid your uncommitted work" in parent.heard()


def test_if_no_call_did_it_the_author_is_told_once_and_not_urged_to_restore(checkout, author_in):
    author = author_in("finished")
    checkout.git("checkout", ".")
    author.prompt(), author.shell("make --version")
    [notice] = author.told
    assert ("probably by the user" in notice, "restore" in notice) == (True, False)
    assert (checkout("restore", "src/cart.py").returncode, has_the_work(checkout)) == (0, True)


def test_with_no_git_it_covers_the_files_that_calls_name(sandbox, tmp_path, start):
    (root := tmp_path / "plain").mkdir()
    author, other = start("claude", f"--root {root}", agent="alice"), start("codex", f"--root {root}", agent="bob")
    author.root = other.root = root
    author.write("plan.md", DRAFT)
    assert "(by alice)" in other.shell(f"rm {root}/plan.md")
    other.shell(f"find {root} -name plan.md -delete")
    assert "Your call undid" in other.heard()
    assert other.run(f"writeguard restore {root}/plan.md --root {root}").returncode == 0
    assert (root / "plan.md").read_text() == DRAFT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("result = 0", "result = 1"),
        ("+= item.price", "-= item.price"),
        ("import json\n", ""),
        ("\n\ndef home", "\n\n@cache\ndef home"),
    ],
)
def test_work_that_is_partly_undone_is_merged_back_beside_the_rest(start, cart, old, new):
    author, other = start(agent="alice"), start("codex", agent="bob")
    author.edit("src/cart.py", old, new), author.edit("src/cart.py", "item.name", "item.title")
    stale = CART.replace("item.name", "item.title").replace("getcwd", "getenv")
    other.begin("shell", command="./generate").around(lambda: cart.write_text(stale))
    restore_as_told(other, other.heard())
    assert cart.read_text() == stale.replace(old, new)


def test_the_part_of_a_file_that_has_been_committed_is_nobodys(checkout, start, cart):
    (author := start(agent="alice")).edit("src/cart.py", OLD, NEW), author.finish()
    checkout.git("add", ".")
    (other := start("codex")).replace("src/cart.py"), other.shell("git commit -m theirs")
    assert (other.shell("git checkout ."), other.heard(), cart.read_text()) == (None, "", WORK)


def test_a_command_that_goes_on_after_its_write_is_not_the_author_of_later_ones(checkout, start, cart):
    slow, author = start(agent="bob"), start("codex", agent="alice")
    cart.write_text(WORK), checkout("disown", ".")
    call = slow.begin("shell", command="git checkout . && pytest")
    checkout.git("checkout", "."), author.shell("make --version")
    author.shell("echo theirs >> src/cart.py"), call.end()
    assert "(by alice)" in slow.shell("git checkout .")


def test_a_file_that_is_caught_half_written_alarms_nobody(start, cart):
    author, formatter = start(agent="alice"), start("codex")
    author.edit("src/cart.py", OLD, NEW)
    call = formatter.begin("shell", command="./format")
    cart.write_text("")
    author.prompt()
    cart.write_text(WORK.replace("    ", "\t")), call.end(), author.prompt()
    assert (author.told, formatter.told) == ([], [])
    assert "(by alice)" in formatter.shell("git checkout .")


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_work_in_a_file_that_git_is_told_not_to_look_at_is_saved(checkout, start, cart, flag):
    checkout.git("update-index", flag, "src/cart.py", "src/db.py")
    (users := checkout.root / "src/db.py").write_text("PASSWORD = 'only on this machine'\n")
    author, other = start(agent="alice"), start("codex", agent="bob")
    author.edit("src/cart.py", OLD, NEW), author.finish()
    assert "haven't read it" in other.write("src/db.py", "PASSWORD = ''\n")
    assert "(by alice)" in other.shell("rm src/cart.py")
    other.shell("git archive HEAD src/cart.py | tar -x; rm src/db.py")
    author.prompt()
    assert "bob undid your uncommitted work in src/cart.py" in author.heard()
    restore_as_told(other, other.heard())
    assert (cart.read_text(), "only on this machine" in users.read_text()) == (WORK, True)


@pytest.fixture(params=["filter=packed", "working-tree-encoding=UTF-16LE"])
def converted(request, checkout):
    """A file that the user has changed, and that git stores in another form, as it does under LFS or git-crypt."""
    checkout.git("config", "filter.packed.clean", "gzip -n"), checkout.git("config", "filter.packed.smudge", "gzip -d")
    (checkout.root / ".gitattributes").write_text(f"*.conf {request.param}\n")
    file, encoding = checkout.root / "shop.conf", "utf-8" if "filter" in request.param else "utf-16-le"
    file.write_text(f"{CART}port = 80\n", encoding), checkout.commit()
    file.write_text(f"{CART}port = 81\n", encoding)
    return file


def test_work_in_a_file_that_git_converts_is_told_of_and_restored(start, converted):
    work, agent = converted.read_bytes(), start()
    agent.shell("eval 'git checkout .'")
    assert converted.read_bytes() != work
    notice = agent.heard()
    assert "Your call undid uncommitted work in shop.conf, by the user" in notice
    restore_as_told(agent, notice)
    assert converted.read_bytes() == work


@pytest.mark.parametrize("line", ["git stash", "git commit -am port && git checkout -q HEAD~"])
def test_putting_such_a_file_in_a_stash_or_a_commit_alarms_nobody(checkout, start, converted, line):
    work, agent = converted.read_bytes(), start()
    agent.shell(line)
    assert (agent.result.returncode, converted.read_bytes() == work, agent.heard()) == (0, False, "")
    assert checkout("restore").stdout == "No undone work is saved.\n"
    if line == "git stash":
        agent.shell("git stash drop")
        restore_as_told(agent, agent.heard())
        assert converted.read_bytes() == work


def test_nor_does_changing_it_again_after_staging_it(checkout, start, converted):
    checkout.git("add", ".")
    converted.write_bytes(converted.read_bytes().replace(b"8", b"9"))
    (agent := start()).shell("git commit -am port")
    assert (agent.result.returncode, agent.heard()) == (0, "")


@pytest.mark.parametrize("line", ["script/test", "./script/diff", "{root}/script/test unit", "script/exec ls"])
def test_a_script_that_is_named_like_a_program_which_only_reads_is_watched(checkout, start, cart, line):
    (checkout.root / "script").mkdir()
    for name in ("test", "diff", "exec"):
        (script := checkout.root / "script" / name).write_text("#!/bin/sh\ngit checkout -q src\n")
        script.chmod(0o755)
    agent = start()
    cart.write_text(WORK)
    agent.shell(line.format(root=checkout.root))
    assert cart.read_text() == CART
    restore_as_told(agent, agent.heard())
    assert cart.read_text() == WORK


@pytest.mark.parametrize("form", ["off", "combined"])
def test_a_stash_is_found_however_git_is_set_to_show_merges(checkout, start, cart, form):
    checkout.git("config", "log.diffMerges", form), cart.write_text(WORK)
    (agent := start()).shell("git stash")
    assert (cart.read_text(), agent.heard()) == (CART, "")


def test_disowning_ignored_files_does_not_cover_those_that_come_later(checkout, start):
    (checkout.root / ".git/info/exclude").write_text("data/\n")
    checkout.write("data/old.csv")
    agent = start()
    assert [agent.shell("writeguard disown data"), agent.shell("git clean -fdx")] == [None, None]
    assert not (checkout.root / "data").exists()
    checkout.write("data/new.csv")
    assert "ignored files for good: data" in (agent.shell("git clean -fdx") or "")
    assert (checkout.root / "data/new.csv").exists()


@pytest.mark.parametrize("path", ["old/.GIT/notes", "old/.git/notes"])
def test_undoing_a_file_that_git_could_never_add_does_not_stop_the_saving(checkout, start, author_in, path):
    author, other = author_in("finished"), start(agent="bob")
    (checkout.root / path).parent.mkdir(parents=True)
    author.write(path, DRAFT), author.finish()
    other.shell("find old -name notes -delete")
    assert other.shell("git diff | git apply -R") is None
    restore_as_told(other, other.told[-1])
    assert has_the_work(checkout)


def test_only_the_last_five_of_an_authors_own_reverts_are_listed_and_anothers_loss_stays(checkout, start, author_in):
    author_in("exited")
    (agent := start(agent="bob")).shell("eval 'git checkout .'")
    for number in range(7):
        agent.replace("src/cart.py", f"attempt_{number} = value_{number}\n"), agent.shell("git checkout src/cart.py")
    assert checkout("restore").stdout.count("src/cart.py") == 1 + 5
    assert (checkout("restore", "src/cart.py").returncode, has_the_work(checkout)) == (0, True)
