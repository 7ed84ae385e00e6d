"""`check --staged`, as a real pre-commit hook."""

import os

import pytest

pytestmark = pytest.mark.posix

ODD_NAMES = ["a*b.md", "with space", "line\nbreak", 'quote"é', "-dash", "~/x", "C:/y", "file:z"]


@pytest.fixture
def commits(checkout):
    """Whether bob can commit all that has changed."""
    (hook := checkout.root / ".git/hooks/pre-commit").write_text("#!/bin/sh\nexec writeguard check --staged\n")
    hook.chmod(0o755)

    def commits(*options, **more):
        if not options:
            checkout.git("add", "--all")
        result = checkout.run("git", "commit", "--message", "work", *options, agent="bob", **more)
        assert result.returncode == 0 or "alice has held" in result.stderr
        return result.returncode == 0

    return commits


def test_a_first_commit(checkout, commits):
    checkout("lock", "src/db.py", agent="alice")
    checkout("lock", "README.md", agent="bob")
    assert not commits()
    checkout("unlock", agent="alice")
    assert commits()


@pytest.mark.parametrize("locked", ["src/db.py", "moved.py"])
def test_both_ends_of_a_rename(checkout, commits, locked):
    assert commits()
    checkout("lock", locked, agent="alice")
    checkout.git("mv", "src/db.py", "moved.py")
    assert not commits()


def test_a_deletion_that_commit_stages_itself_from_a_subfolder(checkout, commits):
    assert commits()
    checkout("lock", "README.md", agent="alice")
    (checkout.root / "README.md").unlink()
    assert not commits("--all", cwd="src")


def test_in_a_second_work_tree(checkout, commits):
    assert commits()
    checkout.git("worktree", "add", "../second")
    checkout("lock", "README.md", agent="alice")
    (checkout.root / "../second/README.md").unlink()
    assert not commits("--all", cwd="../second")


def test_what_is_locked_and_not_staged_stops_nothing(checkout, commits):
    assert commits()
    checkout("lock", "src", agent="alice")
    checkout.write("new.txt")
    assert commits()


def test_a_link_that_leaves_the_root_goes_by_its_own_name(checkout, commits, tmp_path):
    (checkout.root / "link").symlink_to(tmp_path)
    assert commits()
    (checkout.root / "src/api/link").symlink_to(tmp_path / "nowhere")
    checkout("lock", "src/api", agent="alice")
    assert not commits()


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_file_name(checkout, commits, name):
    checkout.write(*ODD_NAMES)
    assert commits()
    assert checkout("lock", f"./{name}", agent="alice").returncode == 0
    (checkout.root / name).unlink()
    assert not commits()


def test_a_name_that_is_not_utf_8_is_judged_by_its_folder(checkout, commits):
    assert commits()
    checkout.write(os.fsdecode(b"src/caf\xe9"))
    checkout("lock", "src", agent="alice")
    assert not commits()
    checkout("unlock", agent="alice")
    assert commits()
