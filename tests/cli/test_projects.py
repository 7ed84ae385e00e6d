"""Which root and which table a command finds, with real git."""

import os
import re
from argparse import Namespace
from urllib.request import ProxyHandler, build_opener

import pytest

from writeguard import FilePaths, StateError, WriteGuard
from writeguard._cli.locating import choose
from writeguard.state import StateFile, project_guard, read_state, resolve_state_path

from ..support.checkout import PROGRAMS, Checkout, assert_one_line_error

pytestmark = pytest.mark.posix


def test_a_subfolder_has_the_same_table_and_nothing_gets_committed(checkout):
    checkout.commit()
    checkout("lock", "app.py", cwd="src/api", agent="alice")
    assert checkout.held() == [("alice", "src/api/app.py")]
    assert checkout.run("git", "status", "--porcelain").stdout == ""


def test_work_trees_share_one_table(checkout):
    checkout.commit()
    checkout.git("worktree", "add", "../second")
    checkout("lock", "db.py", cwd="../second/src", agent="alice")
    checkout("lock", "../second/README.md", agent="bob")
    assert checkout.held() == [("alice", "src/db.py"), ("bob", "README.md")]
    assert checkout("check", "src").returncode == 1
    assert checkout("why", "../second/src", "--root", "../second").returncode == 1
    assert_one_line_error(checkout("lock", "src", "../second/src", agent="alice"), "several work trees")


def test_a_submodule_belongs_to_its_outermost_superproject(checkout, sandbox, tmp_path):
    inner, middle = (Checkout.create(sandbox, tmp_path / name, "file.c") for name in ("inner", "middle"))
    inner.commit()
    middle.git("submodule", "add", inner.root, "inner")
    middle.commit()
    checkout.git("submodule", "add", middle.root, "vendor")
    checkout.git("submodule", "update", "--init", "--recursive")
    checkout("lock", "file.c", cwd="vendor/inner", agent="alice")
    assert checkout.held() == [("alice", "vendor/inner/file.c")]
    checkout.git("rm", "file.c", cwd="vendor/inner")
    assert checkout("check", "--staged", cwd="vendor/inner").returncode == 1


def test_a_clone_that_merely_lies_inside_another_is_a_project_of_its_own(checkout, sandbox):
    clone = Checkout.create(sandbox, checkout.root / "clone", "file.c")
    checkout("lock", "clone/file.c", agent="alice")
    assert clone.held() == [("alice", "file.c")]


def test_a_folder_with_no_git_needs_a_root(checkout, tmp_path):
    (plain := tmp_path / "plain").mkdir()
    assert_one_line_error(checkout("lock", "a", cwd=plain, agent="alice"), "WRITEGUARD_ROOT")
    checkout("lock", "a", cwd=plain, agent="alice", variables={"WRITEGUARD_ROOT": str(plain)})
    assert read_state(plain / ".writeguard/table.db").locks[0].paths == ("a",)


def test_project_guard_goes_by_argument_then_variable_then_git(checkout, tmp_path, monkeypatch):
    def found(*args, **options):
        with project_guard(*args, **options) as guard, guard.exclusive(checkout.root / "src/db.py") as lock:
            [table] = [file for file in tmp_path.rglob("*.db") if read_state(file).locks]
            return lock.paths[0], table.relative_to(tmp_path).as_posix()

    monkeypatch.delenv("WRITEGUARD_TABLE")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StateError, match="WRITEGUARD_ROOT"):
        project_guard()
    monkeypatch.chdir(checkout.root / "src/api")
    assert found() == ("src/db.py", "project/.git/writeguard/table.db")
    monkeypatch.setenv("WRITEGUARD_ROOT", str(checkout.root / "src"))
    assert found() == ("db.py", "project/src/.writeguard/table.db")
    monkeypatch.setenv("WRITEGUARD_TABLE", str(tmp_path / "variable.db"))
    assert found() == ("db.py", "variable.db")
    assert found(tmp_path, table=tmp_path / "argument.db") == ("project/src/db.py", "argument.db")


def test_looking_goes_by_the_documented_order(checkout, sandbox, tmp_path, monkeypatch, capsys):
    def chosen():
        return choose(Namespace(source=None, root=None, table=None)).location

    checkout("lock", "src", agent="alice")
    (tmp_path / "named.db").touch()
    monkeypatch.chdir(checkout.root)
    monkeypatch.setenv("WRITEGUARD_TABLE", str(tmp_path / "named.db"))
    assert chosen() == str(sandbox.state_path)
    monkeypatch.delenv("WRITEGUARD_STATE")
    monkeypatch.setattr("platformdirs.site_state_path", lambda *_, **__: tmp_path / "system")
    (users := resolve_state_path().path).parent.mkdir(parents=True)
    users.touch()
    assert chosen() == str(tmp_path / "named.db")
    monkeypatch.delenv("WRITEGUARD_TABLE")
    capsys.readouterr()
    assert chosen() == str(users)
    assert "not the project's table" in capsys.readouterr().err
    users.unlink()
    assert chosen() == str(checkout.table)


def test_on_a_projects_table_paths_start_in_the_working_folder(checkout):
    checkout("lock", "src/db.py", "README.md", agent="alice")
    assert checkout("why", "db.py", checkout.table, cwd="src").returncode == 1
    shown = checkout("show", "--path", ".", "--root", "..", cwd="src").stdout
    assert shown.startswith("1 lock")


def test_on_a_state_file_paths_start_at_the_root_unless_they_exist_only_here(checkout):
    with WriteGuard(style=FilePaths(checkout.root), state=StateFile()) as guard:
        guard.request("alice", "src/db.py", "README.md")
        checkout.write("src/README.md")
        statuses = [checkout("why", name, cwd="src").returncode for name in ("src/db.py", "db.py", "README.md", "api")]
        assert statuses == [1, 1, 1, 0]


def test_watch_follows_a_projects_table(checkout):
    checkout("lock", "src", agent="alice")
    with checkout.start("watch", "--root", ".") as watch:
        assert "1 lock" in watch.stdout.readline()
        checkout("lock", "README.md", agent="bob")
        assert next(line for line in watch.stdout if "bob writes" in line)


def test_inspect_serves_the_table_on_loopback(checkout):
    checkout("lock", "src", agent="alice")
    with checkout.start("inspect") as server:
        [address] = re.findall(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())
        with build_opener(ProxyHandler({})).open(address, timeout=30) as page:
            assert b"alice" in page.read()


def test_a_work_tree_that_is_cut_off_from_its_git_folder_makes_no_second_table(checkout):
    checkout.commit()
    checkout.git("worktree", "add", "../second")
    (checkout.root / ".git").rename(checkout.root / "not mounted")
    second = checkout.root.with_name("second")
    for result in (checkout("check", "src", cwd=second), checkout.hook("bob", second / "README.md")):
        assert (result.returncode, "git folder" in result.stderr) == (2, True)
    assert not (second / ".writeguard").exists()
    assert checkout("check", "src", "--table", second / "named.db", cwd=second).returncode == 0
    assert checkout("show", second / "named.db", cwd=second).returncode == 0
    assert "git folder" in checkout("show", second / "named.db", "--root", second).stderr


def test_an_error_that_nobody_foresaw_is_exit_2_and_no_answer(checkout):
    code = "import os, sys; del os.urandom; from writeguard._cli.main import main; sys.exit(main())"
    result = checkout.run("python", "-c", code, "lock", "src", agent="alice")
    assert (result.returncode, result.stdout) == (2, "")
    assert "urandom" in result.stderr.splitlines()[-1]


@pytest.mark.slow
def test_what_root_makes_in_a_users_checkout_is_the_users(checkout):
    user, as_root = (os.geteuid(), ["sudo", "-nE"]) if os.geteuid() else (65534, [])
    checkout.run(*as_root, "chown", "-R", f"{user}:{user}", checkout.root)
    writeguard = (*as_root, PROGRAMS / "writeguard")
    assert checkout.run(*writeguard, "init", "claude", "opencode").returncode == 0
    others = checkout.run(*writeguard, "run", "src", "--", "find", ".", "!", "-user", str(user))
    assert (others.returncode, others.stdout) == (0, "")
