"""Stamps and the history are the table's, and no member's."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from writeguard import HistoryEntry, Lock, Stale
from writeguard.state import project_guard
from writeguard.testing import ManualClock

from ..support.common import PROJECT
from ..support.consistency import check_state

on_both = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


def pairs(guard, count, path="/other"):
    for _ in range(count):
        guard.release("carol", guard.request("carol", path))


def refusal(guard, stamp, path="/a"):
    with pytest.raises(Stale) as caught:
        guard.request("bob", path, since=stamp)
    return caught.value


@on_both
def test_they_outlive_every_member_and_a_member_with_none_keeps_them(join, new_location, kind):
    with join(at=(location := new_location(kind)), history=500) as first:
        stamp = first.stamp()
    with join(at=location) as keeper:
        with keeper.writing("alice", "/a/é", allow_unlocked=True):
            pass
        pairs(keeper, 200)  # and so a checkpoint
        with pytest.raises(ValueError, match="history="):
            keeper.stamp()
    last = join(at=location, history=1)
    assert [(entry.kind, entry.lock.paths) for entry in refusal(last, stamp).writes] == [("written", ("/a/é",))]
    assert last.request("bob", "/b", since=stamp)
    assert len(last.history(limit=1000)) == 201


@pytest.mark.slow
def test_a_long_history_is_whole_after_a_checkpoint(join, path):
    first = join(history=5000)
    stamp = first.stamp()
    pairs(first, 1, "/a")
    with closing(sqlite3.connect(path)) as database:
        while database.execute("SELECT min(position) FROM log").fetchone()[0] < 4200:
            pairs(first, 100)
    last = join(history=1)
    assert last.history(limit=5000) == first.history(limit=5000)
    assert [entry.lock.paths for entry in refusal(last, stamp).writes] == [("/a",)]


@on_both
def test_the_length_is_the_greatest_that_any_member_has_asked_for(join, new_location, kind):
    short = join(at=(location := new_location(kind)), history=2)
    pairs(short, 5)
    assert len(short.history()) == 2
    join(at=location, history=4).close()
    pairs(short, 5)
    assert short.history() == join(at=location, history=3).history()
    assert len(short.history()) == 4


@on_both
def test_what_a_killed_member_held_counts_as_written(join, process, new_location, kind):
    guard = join(at=(location := new_location(kind)), history=5)
    victim = process("b = join().writing('alice', '/a', allow_unlocked=True); b.__enter__()", at=location, member_ttl=1)
    stamp = guard.stamp()
    victim.kill()
    with pytest.raises(Stale, match="alice wrote /a"), guard.hold("bob", "/a", since=stamp):
        pass


@pytest.mark.posix
def test_a_table_that_is_seen_to_go_back_begins_a_new_history_for_all(join, path, tmp_path):
    witness = join(history=5)
    stamp = witness.stamp()
    with closing(sqlite3.connect(path)) as live:
        live.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    pairs(witness, 1, "/a")
    (tmp_path / "backup.db").replace(path)
    witness.now()
    assert refusal(join(history=5), stamp).forgotten
    assert witness.request("bob", "/a", since=witness.stamp())


@pytest.mark.posix
def test_a_new_table_knows_no_stamp_of_the_one_before(join, path):
    guard = join(history=5, clock=ManualClock())
    stamp = guard.stamp()
    path.unlink()
    assert refusal(guard, stamp).forgotten


def copy_over(path, backup, patch):
    path.write_bytes(backup.read_bytes())


def move_over(path, backup, patch):
    backup.replace(path)


def restore_the_folder(path, backup, patch):
    shutil.rmtree(path.parent)
    shutil.copytree(backup.parent, path.parent)


def cut_the_power(path, backup, patch):
    """The same files are as they were before, and the machine has started anew."""
    for name in (path.name, f"{path.name}-members/turn"):
        (path.parent / name).write_bytes((backup.parent / name).read_bytes())
    patch.setattr("writeguard._platform.clocks.boot", lambda: "another boot")


def lose_a_write(join, back_up):
    with join(history=5) as guard:
        pairs(guard, 1, "/before")
        stamp, entries = guard.stamp(), guard.history()
    with join(history=5) as guard:
        guard.release("bob", guard.request("bob", read="/a", since=stamp))  # A restart alone spends no stamp.
    back_up()
    with join() as guard:
        pairs(guard, 1, "/a")
    return stamp, entries


def check_only_the_stamps_are_spent(join, stamp, entries):
    guard = join(history=5)
    assert "restored" in str(refusal(guard, stamp))
    assert guard.history() == entries
    fresh = guard.stamp()
    for _ in range(50):  # These make for a checkpoint, and for no entry.
        guard.release("bob", guard.request("bob", read="/a", note="n" * 1000, since=fresh))
    newcomer = join(history=5)
    assert refusal(newcomer, stamp).forgotten
    pairs(newcomer, 1, "/a")
    assert [entry.lock.agent for entry in refusal(guard, fresh).writes] == ["carol"]


@pytest.mark.parametrize("restore", [copy_over, move_over, restore_the_folder, cut_the_power])
def test_a_file_that_is_restored_while_nobody_runs_spends_the_stamps(join, path, tmp_path, monkeypatch, restore):
    stamp, entries = lose_a_write(join, lambda: shutil.copytree(path.parent, tmp_path / "backup"))
    restore(path, tmp_path / "backup" / path.name, monkeypatch)
    check_only_the_stamps_are_spent(join, stamp, entries)


@pytest.mark.posix
@pytest.mark.parametrize("options", [["--clean"], ["--data-only"]])
def test_so_does_a_database(join, server, database, sql, options):
    join, dump = partial(join, at=server.url(database)), f"{database}.dump"
    stamp, entries = lose_a_write(join, lambda: server.client_tool("pg_dump", "-Fc", f"--file={dump}", database))
    sql("DELETE FROM writeguard_log; DELETE FROM writeguard_checkpoints")
    server.client_tool("pg_restore", *options, "--single-transaction", f"--dbname={database}", dump)
    check_only_the_stamps_are_spent(join, stamp, entries)


def test_a_projects_guard_remembers_a_thousand(tmp_path):
    with project_guard(tmp_path) as guard:
        for _ in range(1001):
            guard.release("alice", guard.request("alice", "a.py", ttl=60))
        assert len(guard.history(limit=2000)) == 1000


def test_a_released_table_with_a_history_opens_whole(join, tmp_path):
    """Its checkpoint has the first two entries, and its log the rest, a stale hold and a wait in the background."""
    location = shutil.copy(PROJECT / "tests/fixtures/shared-v1-history.db", tmp_path)
    guard = join(at=location, history=1, clock=ManualClock(1001), on_corrupt="raise")
    entries, stamps = guard.history(), [1798314937904749, 1798314937905081, 1798314937907197, 1798314937907471]
    assert [(entry.kind, entry.lock.agent, entry.lock.paths, entry.at) for entry in entries] == [
        ("written", "alice", ("/a/é",), 1000),
        ("swept", "alice", ("/a",), 1000),
        ("written", "bob", ("/b",), 1001),
        ("released", "bob", ("/b",), 1001),
    ]
    lock = Lock(1_000_000_001, "alice", ("/a",), ("/r",), 1_000_000_000, "a note", 1000, 600, 1600, "k")
    assert [entry.stamp for entry in entries] == stamps
    assert refusal(guard, stamps[0]).writes == (HistoryEntry(stamps[1], "swept", 1000, lock),)
    check_state(guard._runner.manager.state)
