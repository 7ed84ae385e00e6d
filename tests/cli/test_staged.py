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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "cd src"])
@pytest.mark.parametrize("layout", ["linked", "GIT_DIR", "relative GIT_DIR", "core.worktree"])
def test_wherever_git_keeps_its_folder_and_whichever_folder_the_hook_is_in(checkout, commits, layout, first):
    assert commits()
    (checkout.root / ".git/hooks/pre-commit").write_text(f"#!/bin/sh\n{first}\nexec writeguard check --staged\n")
    top, apart, where = checkout.root, checkout.root.with_name("apart"), {}
    if layout == "linked":
        checkout.git("worktree", "add", top := apart)
        where = {"cwd": top}
    elif layout == "relative GIT_DIR":
        where = {"variables": {"GIT_DIR": ".git"}}
    else:
        apart.mkdir()
        (top / ".git").rename(apart / ".git")
        where = {"variables": {"GIT_DIR": str(apart / ".git"), "GIT_WORK_TREE": str(top)}}
        if layout == "core.worktree":
            checkout.git("config", "core.worktree", top, **(where := {"cwd": apart}))
    assert checkout("lock", top / "README.md", agent="alice", **where).returncode == 0
    (top / "src/db.py").write_text("bob's")
    assert commits("--all", **where)
    (top / "README.md").write_text("alice's")
    assert not commits("--all", **where)


@pytest.mark.slow
@pytest.mark.parametrize("changes_it_too", [False, True])
def test_a_merge_that_only_carries_anothers_file_is_concluded(checkout, commits, changes_it_too):
    (readme := checkout.root / "README.md").write_text("a\nb\nc\nd\ne\n")
    assert commits()
    for branch, text in (["-b", "other"], "A\nb\nc\nd\ne\n"), (["-"], "a\nb\nc\nd\nE\n"):
        checkout.git("checkout", *branch)
        readme.write_text(text)
        (checkout.root / "src/db.py").write_text(text[0])
        checkout.write(f"src/api/{text[0]}{len(branch)}.py")
        assert commits()
    checkout("lock", "README.md", "src/api", agent="alice")
    assert "CONFLICT" in checkout.run("git", "merge", "other").stdout
    (checkout.root / "src/db.py").write_text("resolved")
    if changes_it_too:
        readme.write_text("spoiled")
    assert commits() != changes_it_too
