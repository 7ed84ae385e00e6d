"""What is particular to a shared table in a file."""

import errno
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from subprocess import PIPE
from types import SimpleNamespace

import httpx
import pytest

from writeguard import Disconnected, LockLost, StateError, Unavailable, WriteGuard
from writeguard.state import SharedTable, StateFile, read_state

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, PROJECT, delete_at_once, held, is_empty, python, running, until
from ..support.ports import free_port
from .conftest import assert_waits_for_the_others, at_rest, impatient
from .test_state_file import edit


def files(path):
    return {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file() and file.suffix != ".lock"}


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_a_process_that_is_killed_at_any_point_leaves_a_whole_table(sandbox, location):
    command = "-W", "ignore::DeprecationWarning", "-m", "tests.children.forks", "kills", location
    result = python(sandbox, *command, cwd=PROJECT, timeout=280)
    assert (result.returncode, result.stdout, result.stderr) == (0, "survived\n", "")


@pytest.mark.posix
def test_a_stopped_process_is_alive_and_a_killed_one_is_not_waited_for(process, join):
    holder, guard = process(member_ttl=0.001), join()
    holder("tab = guard.connect('alice'); guard.request(tab, '/a')")
    holder.stop()
    assert not guard.request("bob", "/a")
    holder.kill()
    assert read_state().locks == ()
    assert guard.request("bob", "/a")


@pytest.mark.posix
def test_a_process_that_stops_in_the_middle_of_a_call_is_named(process, join, path):
    stopper, guard = process("guard = join(clock=clock)"), join()
    stopper.start("pause.append(1); guard.expire()")
    stopper.wait_until_stopped()
    for _ in range(2):
        with (
            impatient(guard, 0.5),
            pytest.raises(Unavailable, match=f"Process {stopper.pid} is in the middle of a call"),
        ):
            guard.request("alice", "/a")
        assert read_state().locks == ()
        if os.path.exists("/proc/locks"):  # as if it had stopped just before it signed
            path.with_name(f"{path.name}-members").joinpath("turn").write_bytes(b"")
    stopper.kill()
    assert guard.request("alice", "/a")


@pytest.mark.posix
def test_the_workers_of_a_server_that_preloads_exclude_each_other(sandbox, path):
    port = free_port()
    path.with_name("counter").write_text("0")
    command = "-m", "gunicorn", "--preload", "--workers=3", f"--bind=127.0.0.1:{port}", "tests.children.web_app"
    with running(sandbox, *command, cwd=PROJECT, stderr=PIPE, text=True) as server:
        try:
            booted = (line for line in server.stderr if "Booting worker" in line)
            assert len([next(booted) for _ in range(3)]) == 3
            with ThreadPoolExecutor(6) as pool, httpx.Client(trust_env=False, timeout=PATIENCE) as client:
                pids = set(pool.map(lambda _: client.get(f"http://127.0.0.1:{port}").text, range(90)))
        finally:
            server.terminate()  # which ends its workers too
            server.wait()
    assert path.with_name("counter").read_text() == "90"
    assert len(pids) > 1


def not_permitted(*_):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.mark.parametrize("disk", ["plain", "in git's folder", "without FIFOs"])
def test_a_release_wakes_the_waiters_member_and_an_idle_one_takes_no_turn(join, path, monkeypatch, disk):
    join = partial(join, at=path.parent / ".git/table.db" if "git" in disk else path)
    if "FIFO" in disk:
        monkeypatch.setattr(os, "mkfifo", not_permitted, raising=False)
    monkeypatch.setattr("writeguard.state._shared.member.POLL", 600)
    readings = []
    guard, other, idle = join(), join(), join(clock=lambda: readings.append(1) or time.time())
    lock = guard.request("alice", "/a")
    bob = queued(Thread, other, "bob", "/a")
    guard.release("alice", lock)
    assert bob.outcome().agent == "bob"
    assert (len(readings), len(held(idle))) == (1, 1)


@pytest.mark.posix
def test_a_member_that_nobody_can_wake_finds_out_by_itself(join, monkeypatch):
    monkeypatch.setattr(os, "mkfifo", not_permitted)
    monkeypatch.setattr("writeguard._platform.liveness.Loopback", not_permitted)
    guard = join()
    lock, bob = guard.request("alice", "/a"), queued(Thread, join(), "bob", "/a")
    guard.release("alice", lock)
    assert bob.outcome().agent == "bob"


# A table that went back


def delete_the_folder(path, backup):
    delete_at_once(path.parent)


def delete_the_file(path, backup):
    path.unlink()


def restore_a_backup(path, backup):
    backup.replace(path)


def delete_the_log(path, backup):
    path.with_name(f"{path.name}-wal").unlink()


@pytest.mark.parametrize("damage", [delete_the_folder, delete_the_file, restore_a_backup, delete_the_log])
@pytest.mark.parametrize("first_to_notice", ["the holder", "a newcomer"])
@pytest.mark.posix
def test_a_table_that_went_back_is_noticed_and_joined_anew(join, process, path, tmp_path, damage, first_to_notice):
    with join() as early:
        early.request("early", "/early")
    backup = shutil.copyfile(path, tmp_path / "backup.db")
    guard, idle, newcomer = join(), process(), process("pass")
    tab, block = guard.connect("alice"), guard.hold("alice", "/a")
    last = guard.request(tab, "/tab")
    waiter = queued(Thread, guard, "bob", "/tab")
    with pytest.raises(LockLost), block:
        damage(path, backup)
        if first_to_notice == "a newcomer":
            assert newcomer("guard = join(); _ = bool(guard.request('carol', '/a', ttl=600))") is True
        until(lambda: block.lost)
    assert isinstance(waiter.outcome(), Disconnected)
    assert tab.closed
    assert guard.request("dave", "/tab").token > last.token
    assert idle("_ = bool(guard.request('erin', '/tab'))") is False
    assert (("early", "/early") in held(guard)) == (damage in (restore_a_backup, delete_the_log))


@pytest.mark.posix
def test_closing_does_not_make_a_deleted_table_anew(join, path):
    guard = join()
    delete_at_once(path.parent)
    guard.close()
    assert not path.parent.exists()


@pytest.mark.posix
@pytest.mark.parametrize("with_its_folder", [True, False])
def test_a_member_whose_file_is_deleted_makes_it_again(join, path, with_its_folder):
    guard, folder = join(), path.with_name(f"{path.name}-members")
    with guard.hold("alice", "/a"):
        [own] = folder.glob("*[0-9]")
        at_rest(guard)
        delete_at_once(folder) if with_its_folder else own.unlink()
        guard.now()
        assert not join().request("bob", "/a")


# Files that are damaged or not ours

DAMAGE = {
    "not a database": lambda path: path.write_text("{not json"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:6000]),
    **{
        script: lambda path, script=script: edit(path, script)
        for script in (
            "DROP TABLE log",
            "DELETE FROM checkpoint",
            "DELETE FROM log WHERE position = 2",
            "DELETE FROM log",
            "UPDATE log SET body = CAST(replace(CAST(body AS TEXT), '/a', '/z') AS BLOB)",
            "UPDATE checkpoint SET body = 7",
        )
    },
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_corrupt_file_is_refused_or_moved_aside_and_never_lost(join, path, caplog, damage):
    with join() as guard:
        guard.request("alice", "/a"), guard.request("bob", "/b")
    DAMAGE[damage](path)
    before = path.read_bytes()
    for refuse in (read_state, lambda: WriteGuard(state=SharedTable(path))):
        with pytest.raises(StateError, match="corrupt") as caught:
            refuse()
    assert 'on_corrupt="empty"' in str(caught.value)
    assert is_empty(join())
    assert path.with_name(f"{path.name}.corrupt-1").read_bytes() == before
    assert ["corrupt-1" in message for message in caplog.messages] == [True]


def test_a_file_that_is_found_corrupt_under_live_members_is_moved_aside_once_they_have_left(join, process, path):
    guard, idle = join(), process()
    with pytest.raises(LockLost), guard.hold("alice", "/a"):
        edit(path, "UPDATE checkpoint SET checksum = 0")
        assert join().request("bob", "/a")
    assert idle("_ = bool(guard.request('carol', '/a'))") is False
    assert path.with_name(f"{path.name}.corrupt-1").exists()


@pytest.mark.posix
def test_it_is_not_moved_aside_while_a_member_that_cannot_answer_is_left(join, process, path):
    process().stop()
    edit(path, "UPDATE checkpoint SET checksum = 0")
    assert_waits_for_the_others(path)
    assert not list(path.parent.glob("*corrupt*"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path, join: edit(path, "CREATE TABLE log (theirs)"), "another program"),
        (lambda path, join: edit(path, "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), "another program"),
        (lambda path, join: WriteGuard(state=StateFile()).close(), "is a state file. Open it with StateFile"),
        (lambda path, join: (join().close(), edit(path, "PRAGMA user_version = 3")), "newer.*Upgrade"),
        (lambda path, join: path.mkdir(), "folder"),
    ],
)
def test_what_is_not_a_shared_table_is_refused_and_left_alone(join, path, make, cause):
    make(path, join)
    before = files(path)
    with pytest.raises(StateError, match=cause):
        join()
    assert files(path) == before


def test_a_state_file_refuses_a_shared_table(join, path):
    join().request("alice", "/a")
    with pytest.raises(StateError, match=r"is a shared table\. Open it with SharedTable"):
        WriteGuard(state=StateFile())
    assert held(join()) == [("alice", "/a")]


def test_an_impossible_path_is_refused_at_once(join, path):
    path.write_text("a file")
    for place in (path / "table.db", path.with_name("n" * 300)):
        with pytest.raises(StateError, match="Can't use") as caught:
            join(at=place)
        assert not isinstance(caught.value, Unavailable)


@pytest.mark.parametrize(("folder", "mode"), [(0o755, 0o600), (0o1777, 0o600), (0o770, 0o660)])
@pytest.mark.posix
def test_its_files_are_private_unless_a_group_can_write_to_their_folder(join, tmp_path, folder, mode):
    tmp_path.chmod(folder)
    old = os.umask(0)
    try:
        join(at=tmp_path / "odd ?#% name.db")
    finally:
        os.umask(old)
    made = list(tmp_path.rglob("*"))
    assert len(made) == 9
    assert {file.stat().st_mode & 0o666 for file in made} == {mode}


def test_a_reader_creates_nothing_and_the_command_line_reads_it_too(join, path, sandbox):
    with join() as guard:
        lock = guard.request("alice", "/a")
    before = files(path)
    assert read_state().locks == (lock,)
    assert "alice has held /a" in python(sandbox, "-m", "writeguard", "why", "/a").stdout
    assert files(path) == before


# Systems that lack something


@pytest.mark.posix
def test_it_needs_neither_serialize_nor_a_name_for_the_kernels_locks(join, monkeypatch):
    class Connection(sqlite3.Connection):
        serialize = None

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
    monkeypatch.delattr("fcntl.F_OFD_SETLK", raising=False)
    assert join().request("alice", "/a")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.linux
def test_it_works_on_conda_forges_python(sandbox, path):
    if not (other := PROJECT / ".venv/conda/bin/python").exists():
        pytest.skip("conda-forge's Python isn't installed. .ci/run does that")
    source = {"PYTHONPATH": str(PROJECT / "src"), "WRITEGUARD_ROOT": str(path.parent)}
    for args, status in (("lock a --agent=alice", 0), ("check a", 1), ("run b -- true", 0)):
        result = sandbox.run(
            [other, "-W", "error", "-m", "writeguard", *args.split()], extra_env=source, cwd=path.parent
        )
        assert result.returncode == status


@pytest.mark.posix
def test_a_disk_whose_locks_keep_nobody_out_is_refused(join, path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    with pytest.raises(StateError, match=r"don't keep other processes out.*volume") as caught:
        join()
    assert not isinstance(caught.value, Unavailable)
    assert not path.exists()


@pytest.mark.posix
def test_a_folder_that_another_system_uses_is_refused(join, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("writeguard.state._sqlite.members_folder.sys", SimpleNamespace(platform="another"))
        join().request("alice", "/a")
    for refused in (join, read_state):
        with pytest.raises(StateError, match=r"was made on 'another'.*Delete that folder"):
            refused()
    delete_at_once(path.with_name(f"{path.name}-members"))
    assert held(join()) == [("alice", "/a")]


@pytest.mark.posix
def test_an_idle_members_finished_hold_ends_when_a_backup_brings_it_back(join, path, tmp_path):
    idle = join()
    with idle.hold("alice", "/a"), closing(sqlite3.connect(path)) as live:
        live.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    (tmp_path / "backup.db").replace(path)
    other = join()
    until(lambda: is_empty(other))


def test_sqlites_complaint_about_a_statement_is_no_damage(join, path):
    with join() as guard:
        guard.request("alice", "/a")
    edit(path, "ALTER TABLE log RENAME body TO text")
    with pytest.raises(StateError, match=r"no such column.*Upgrade"):
        join()
    assert not list(path.parent.glob("*corrupt*"))
