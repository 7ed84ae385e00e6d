import shutil
import tomllib
from pathlib import Path

import pytest

from ..support.checkout import assert_one_line_error
from ..support.common import PROJECT

pytestmark = [pytest.mark.posix, pytest.mark.slow]

SECOND = "../second"


@pytest.fixture(autouse=True)
def second(checkout):
    checkout.git("worktree", "add", SECOND)
    return (checkout.root / SECOND).resolve()


def is_shared(checkout):
    checkout("lock", "src", agent="alice", cwd=SECOND)
    status = checkout("check", "src").returncode
    checkout("unlock", agent="alice", cwd=SECOND)
    return status == 1


def test_after_init_each_has_its_own_locks_unless_they_are_to_share(checkout):
    assert is_shared(checkout)
    assert "its own locks" in checkout("init", "claude").stdout
    assert not is_shared(checkout)
    checkout("init", "claude", "--share-worktrees"), checkout("init", "gemini", cwd=SECOND)
    assert is_shared(checkout)


def test_removing_the_last_agent_makes_them_share_again(checkout):
    checkout("init", "claude", "gemini"), checkout("init", "claude", "--remove")
    assert not is_shared(checkout)
    checkout("init", "gemini", "--remove")
    assert is_shared(checkout)


def test_init_parts_no_table_while_a_lock_is_held_in_it(checkout):
    checkout("lock", "src", agent="alice", cwd=SECOND)
    assert_one_line_error(checkout("init", "claude"), "alice holds some now")
    assert checkout("check", "src", cwd=SECOND).returncode == 1


def test_a_refusal_from_another_work_tree_says_so(checkout, start, second):
    checkout("lock", "src", agent="alice", cwd=SECOND)
    with checkout.start("run", "docs", "--", "sh", "-c", "echo; read line") as run:
        run.stdout.readline()
        assert f"another work tree, {checkout.root}," in checkout("check", "docs", cwd=SECOND).stdout
    refusals = start().write("src/db.py"), checkout.hook("bob", "src/db.py").stderr
    for refusal in (
        *refusals,
        checkout("lock", "src", agent="bob").stdout,
        checkout("why", "src", "--root", ".").stdout,
    ):
        assert f"another work tree, {second}," in refusal
    assert "work tree" not in checkout("check", "src", cwd=SECOND).stdout


def test_what_a_release_noted_is_still_understood(checkout):
    shutil.copytree(PROJECT / "tests/fixtures/init-1", checkout.table.parent)
    assert "claude: not guarded" in checkout("doctor").stdout
    assert is_shared(checkout)
    (checkout.table.parent / "init/share-worktrees").unlink()
    assert not is_shared(checkout)


def test_a_table_that_was_named_or_a_work_tree_that_is_gone_does_not_stop_init(checkout, tmp_path, second):
    checkout("lock", "src", agent="alice", cwd=SECOND)
    assert checkout("init", "claude", variables={"WRITEGUARD_TABLE": str(tmp_path / "locks.db")}).returncode == 0
    shutil.rmtree(second)
    assert checkout("init", "claude", "--share-worktrees").returncode == 0


def test_codex_gets_a_folder_that_exists_for_its_own_work_trees_table(checkout, second):
    checkout("init", "codex", cwd=SECOND)
    settings = tomllib.loads((second / ".codex/config.toml").read_text())
    folder, saved = map(Path, settings["sandbox_workspace_write"]["writable_roots"])
    assert (folder.is_dir(), saved.is_dir(), saved.parent) == (True, True, checkout.table.parent)
    checkout("lock", "src", agent="alice", cwd=SECOND)
    assert (folder / "table.db").exists()
