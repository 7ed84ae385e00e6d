"""What hosts and their surroundings do to the files of a `StateFile` and of a `SharedTable`."""

import shutil
import sqlite3
import unicodedata
from contextlib import closing
from subprocess import PIPE

import pytest

from writeguard import FilePaths, StateError, WriteGuard, state
from writeguard.state import StateFile, read_state

from ..support.common import PROJECT, held, python, running

pytestmark = pytest.mark.posix


@pytest.fixture(params=["StateFile", "SharedTable"])
def kind(request):
    return request.param


@pytest.fixture
def start(kind, path):
    timeout = {"timeout": 1} if kind == "SharedTable" else {}
    return lambda file=path, **options: WriteGuard(
        state=getattr(state, kind)(file, **timeout), default_ttl=600, **options
    )


def test_a_host_that_reads_its_own_folder_survives_other_readers(sandbox, kind, path):
    with running(
        sandbox, PROJECT / "tests/children/reads_its_folder.py", kind, stdin=PIPE, stdout=PIPE, text=True
    ) as host:
        for count in (1, 2, 3):
            print(file=host.stdin, flush=True)
            assert host.stdout.readline() == "read\n", host.wait()
            assert len(read_state().locks) == count
            with closing(sqlite3.connect(path)) as database:  # as the sqlite3 command would
                database.execute("SELECT * FROM sqlite_master").fetchall()
    assert len(read_state().locks) == 3


@pytest.mark.parametrize("lost", ["the folder", "the file", "the lock"])
def test_a_guard_whose_files_are_deleted_takes_them_again(path, lost):
    with WriteGuard(state=StateFile()) as guard:
        guard.request("alice", "/a")
        if lost == "the folder":
            shutil.rmtree(path.parent)
        else:
            path.with_name(path.name + ".lock" * (lost == "the lock")).unlink()
        guard.request("alice", "/b")
        assert read_state().locks == guard.snapshot().locks
        with pytest.raises(StateError, match="Another guard"):
            WriteGuard(state=StateFile())


def test_a_guard_whose_folder_went_to_another_grants_nothing_until_it_is_back(path, tmp_path):
    with WriteGuard(state=StateFile()) as first:
        locks = [first.request("alice", name) for name in ("/a", "/b")]
        path.parent.rename(tmp_path / "replaced")
        with WriteGuard(state=StateFile()) as second:
            assert second.request("bob", "/p")
            with pytest.raises(StateError, match="Another guard"):
                first.request("alice", "/p")
            assert first.release("alice", locks[0])
            assert read_state().locks == second.snapshot().locks
        first.request("alice", "/c")
        assert [lock.paths for lock in read_state().locks] == [("/b",), ("/c",)]


def test_another_programs_file_that_takes_the_place_is_left_alone(start, path, tmp_path):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as database:
        database.execute("CREATE TABLE theirs (x)")
    theirs = (tmp_path / "theirs.db").read_bytes()
    with start() as guard:
        (tmp_path / "theirs.db").replace(path)
        with pytest.raises(StateError, match="another program"):
            guard.request("alice", "/a")
    assert path.read_bytes() == theirs


def test_a_copy_without_its_log_does_not_pass_for_an_empty_table(start, path, tmp_path):
    with start() as guard:
        guard.request("alice", "/a")
        shutil.copyfile(path, tmp_path / "live.db")
    shutil.copyfile(path, tmp_path / "closed.db")
    with pytest.raises(StateError, match=r"log.*live\.db-wal.*missing"):
        read_state(tmp_path / "live.db")
    assert [lock.agent for lock in read_state(tmp_path / "closed.db").locks] == ["alice"]


def test_a_guard_on_a_copy_without_its_log_says_so(start, path, tmp_path, caplog):
    with start():
        shutil.copyfile(path, tmp_path / "live.db")
    with start(tmp_path / "live.db") as guard:
        assert guard.request("alice", "/a")
    assert ["live.db-wal" in message for message in caplog.messages] == [True]


def test_a_file_that_another_connection_has_locked_is_called_busy(start, path):
    with start() as guard:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StateError, match="busy") as caught:
                guard.request("alice", "/a")
        assert "disk" not in str(caught.value)
        assert guard.request("bob", "/a")


@pytest.mark.parametrize(("kind", "count"), [("StateFile", 400), ("SharedTable", 4)])
def test_a_full_disk_refuses_grants_and_costs_each_release_the_same(sandbox, kind, count):
    refusal, statements, saved = python(
        sandbox, "-m", "tests.children.full_disk", kind, str(count), cwd=PROJECT
    ).stdout.splitlines()
    assert "disk" in refusal
    assert int(statements) < (10 if kind == "StateFile" else 200) * count
    assert saved == "['carol']"


def test_a_log_that_grew_under_a_long_reader_shrinks_again(start, path):
    def churn(count):
        for _ in range(count):
            guard.release("alice", guard.request("alice", "/a", note="n" * 1000))

    log = path.with_name(path.name + "-wal")
    with start() as guard:
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM sqlite_master")
            while log.stat().st_size < 16_000_000:
                churn(100)
        churn(10)
        assert log.stat().st_size < 8_000_000


def test_a_name_that_another_unicode_version_spelled_differently_loads(start, tmp_path, monkeypatch, caplog):
    style = FilePaths(tmp_path, case_sensitive=False)
    with monkeypatch.context() as older:  # to which these letters are unassigned, so that it leaves them as they are
        older.setattr(FilePaths, "_fold", lambda self, text: text)
        with start(style=style) as guard:
            guard.request("alice", "Ꟁ.md", unicodedata.normalize("NFD", "é.md"), "é.md")
            guard.request("bob", "ꟁ.md")
    with start(style=style) as guard:
        assert held(guard) == [("alice", "ꟁ.md", "é.md"), ("bob", "ꟁ.md")]
        assert not guard.request("carol", "Ꟁ.md")
    with start(style=style) as guard:
        assert len(held(guard)) == 2
    assert caplog.messages == []
