import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from subprocess import PIPE

import pytest

from writeguard import (
    FilePaths,
    JsonPointers,
    LimitExceeded,
    Limits,
    Lock,
    LockLost,
    SlashPaths,
    Snapshot,
    Stale,
    StateError,
    StateInUse,
    Waiter,
    WriteGuard,
)
from writeguard._platform import clocks
from writeguard.state import StateFile, read_state
from writeguard.testing import ManualClock, Sandbox

from ..support.callers import Thread, queued
from ..support.common import PROJECT, held, is_empty, python, running
from ..support.consistency import check_guard

FIXTURES = PROJECT / "tests/fixtures"


@pytest.fixture
def wall(monkeypatch):
    """The wall clock, stopped."""
    now = [1_800_000_000.0]
    monkeypatch.setattr(clocks, "wall_time", lambda: now[0])
    return now


def start(now=0, style=None, **options):
    return WriteGuard(state=StateFile(**options), clock=ManualClock(now), **({"style": style} if style else {}))


def files(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir() if not file.name.endswith(".lock")}


def edit(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_a_leased_lock_comes_back_as_it_was():
    with WriteGuard(state=StateFile()) as guard:
        lock = guard.request("älice", "/a", read="/r", ttl=3600, note="a\0b", key="k")
        guard.release("bob", guard.request("bob", "/b"))
    with WriteGuard(state=StateFile()) as guard:
        [back] = guard.snapshot().locks
        assert back == Lock(
            lock.token, "älice", ("/a",), ("/r",), None, "a\0b", back.acquired_at, 3600, back.expires_at, "k"
        )
        assert back.expires_at == pytest.approx(lock.expires_at, abs=5)
        assert guard.request("älice", "/a", read="/r", key="k") == back
        assert not guard.request("bob", "/r")
        check_guard(guard)


def test_deadlines_go_by_the_wall_clock_and_the_rest_get_the_grace(wall):
    with start(1000) as guard:
        tab = guard.connect("bob")
        for owner in ("alice", tab):
            for ttl in (5, 15, 100, None):
                guard.request(owner, read="/", ttl=ttl)
    wall[0] += 10
    with start(50, grace=30) as guard:
        assert [(lock.agent, lock.ttl, lock.acquired_at, lock.expires_at) for lock in guard.snapshot().locks] == [
            *(("alice", ttl, 40, deadline) for ttl, deadline in ((15, 55), (100, 140), (None, 80))),
            *(("bob", ttl, 40, deadline) for ttl, deadline in ((15, 55), (100, 80), (None, 80))),
        ]
    wall[0] += 20
    with start(0, grace=30) as guard:  # restarting doesn't renew the grace
        assert [lock.expires_at for lock in guard.snapshot().locks] == [70, 10, 10, 10]
        assert [lock.expires_at for lock in guard.renew_all("alice")] == [100, None]
        assert [lock.expires_at for lock in guard.connect("bob").adopt()] == [100, None]
    with start(0, grace=0) as guard:
        assert [(lock.agent, lock.ttl) for lock in guard.snapshot().locks] == [("alice", 100)]


def test_when_the_clocks_go_back_tokens_grow_and_leases_do_not(wall):
    with start(5000) as guard:
        guard.request("alice", "/a", ttl=10)
        last = guard.request("alice", "/b")
        guard.release("alice", last)
    wall[0] -= 3600
    with start(0) as guard:
        assert guard.snapshot().locks[0].expires_at == 10
        assert guard.request("bob", "/b").token > last.token


def test_a_reader_sees_all_and_a_restart_keeps_only_locks(path, tmp_path, wall):
    with start() as guard:
        first = guard.request("alice", "/a")
        with guard.hold("bob", "/h"), guard.writing("alice", "/a/1"):
            queued(Thread, guard, "carol", "/a", note="next")
            guard.request("alice", "/a/2")
            assert read_state() == guard.snapshot()
            assert len(read_state().waiters[0].blocked_by) == 3
            crashed = shutil.copytree(path.parent, tmp_path / "crashed") / path.name
            guard.close()
    for file in (path, crashed):
        assert bool(read_state(file).pins) == (file == crashed)
        with start(path=file) as guard:
            assert held(guard) == [("alice", "/a"), ("alice", "/a/2")]
            assert guard.snapshot().locks[0].token == first.token
            assert read_state(file) == guard.snapshot()


def test_every_kind_of_change_is_written_before_its_call_returns(wall, clock):
    with WriteGuard(state=StateFile(), clock=clock) as guard:
        tab, other = guard.connect("alice", grace=5), guard.connect("alice")
        lock = guard.request(tab, "/a", ttl=60)
        for change in (
            lambda: guard.request("bob", "/b", ttl=1),
            lambda: guard.renew(tab, lock, 90),
            tab.close,
            other.adopt,
            lambda: (clock.advance(1), guard.expire()),
            lambda: queued(Thread, guard, "carol", "/a"),
            lambda: guard.release_agent("alice"),
            lambda: guard.revoke(*guard.snapshot().locks),
        ):
            before = read_state()
            change()
            assert before != read_state() == guard.snapshot()


def test_a_reader_leaves_ended_leases_out_and_changes_nothing(path, wall):
    with start() as guard:
        guard.request("alice", "/a", ttl=10)
    before = files(path)
    wall[0] += 9
    assert (read_state().now, len(read_state().locks)) == (9, 1)
    wall[0] += 1
    assert read_state().locks == ()
    assert files(path) == before


def test_a_reader_in_the_middle_of_a_read_does_not_block_the_writer(path):
    with start() as guard, closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM locks")
        assert (guard.request("alice", "/a"),) == read_state().locks


def test_a_reader_creates_nothing(path):
    with pytest.raises(StateError, match="no state file"):
        read_state()
    assert files(path) == {}
    path.touch()
    with pytest.raises(StateError, match="empty"):
        read_state()


def test_what_a_killed_process_reported_is_what_the_next_one_has(sandbox):
    alive, doubtful, last = set(), set(), 0
    for turn, lines in enumerate((300, 41, 502)):
        with running(
            Sandbox(sandbox.state_path.parents[1]), PROJECT / "tests/children/writer.py", str(turn), stdout=PIPE
        ) as child:
            said = [child.stdout.readline() for _ in range(lines)]
            assert read_state().locks
            child.kill()
            said += child.stdout.readlines()
        for verb, token in (line.split() for line in said if line.endswith(b"\n")):
            if verb == b"granted":
                assert int(token) > last
                alive.add(last := int(token))
            elif verb == b"releasing":
                alive.remove(int(token))
                doubtful.add(int(token))
            else:
                doubtful.remove(int(token))
        saved = {lock.token for lock in read_state().locks}
        assert alive <= saved
        assert saved - alive <= doubtful | {last + 1}
        alive, doubtful = saved, set()
    with start() as guard:
        assert {lock.token for lock in guard.snapshot().locks} == alive
        assert guard.request("a", "/new").token > last


def truncate(path):
    path.write_bytes(path.read_bytes()[:6000])


def scribble(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


DAMAGE = {
    "not json": lambda path: path.write_text("{not json"),
    "truncated": truncate,
    "half a header": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "scribbled on": scribble,
    "only a log": lambda path: path.rename(f"{path}-wal"),
    **{
        script: lambda path, script=script: edit(path, script)
        for script in (
            "DROP TABLE locks",
            "DELETE FROM guard",
            "UPDATE guard SET now = 'noon'",
            "UPDATE guard SET wall = 9e999",
            "UPDATE guard SET next_token = 2",
            "UPDATE guard SET next_token = 1 << 53",
            "UPDATE locks SET json = '{not json'",
            "UPDATE locks SET json = CAST(x'22ff22' AS TEXT)",
            "UPDATE locks SET json = replace(json, '/b', '/a')",
            "UPDATE locks SET json = replace(json, '/b', 'b//')",
            "UPDATE locks SET json = replace(json, '\"token\":2', '\"token\":1')",
        )
    },
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_corrupt_file_is_refused_or_moved_aside_and_never_lost(path, caplog, damage):
    with start() as guard:
        guard.request("alice", "/a"), guard.request("bob", "/b")
    DAMAGE[damage](path)
    before = files(path)
    with pytest.raises(StateError, match="corrupt") as caught:
        start(on_corrupt="raise")
    assert files(path) == before
    assert caught.value.path == os.path.realpath(path)
    with start() as guard:
        assert is_empty(guard)
        assert (guard.request("carol", "/"),) == read_state().locks
    assert {name.replace(".db", ".db.corrupt-1"): data for name, data in before.items()}.items() <= files(path).items()
    assert [(r.name, r.levelname, "corrupt-1" in r.message) for r in caplog.records] == [
        ("writeguard", "WARNING", True)
    ]


def test_a_second_corrupt_file_does_not_replace_the_first(path):
    for text in ("first", "second"):
        path.write_text(text)
        start().close()
    assert [file.read_text() for file in sorted(path.parent.glob("*corrupt*"))] == ["first", "second"]


def test_an_empty_file_is_a_new_one(path):
    path.touch()
    with start(on_corrupt="raise") as guard:
        assert (guard.request("alice", "/a"),) == read_state().locks
    assert list(files(path)) == [path.name]


def test_a_folder_or_an_impossible_path_is_refused(path):
    path.mkdir()
    (path / "precious").write_text("kept")
    for open_it in (start, read_state):
        with pytest.raises(StateError, match="folder"):
            open_it()
    with pytest.raises(StateError, match="Can't open"):
        start(path=path / "precious/state.db")
    assert (path / "precious").read_text() == "kept"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: edit(path, "CREATE TABLE locks (theirs)"), "another program"),
        (lambda path: edit(path, "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), "another program"),
        (lambda path: (edit(path, "CREATE TABLE t (x)"), truncate(path)), "another program"),
        (lambda path: (start().close(), edit(path, "PRAGMA user_version = 2; DROP TABLE locks")), "newer.*Upgrade"),
        (lambda path: start(style=JsonPointers()).close(), "json-pointer.*slash"),
    ],
)
def test_a_file_that_is_not_this_guards_is_refused_and_left_byte_for_byte(path, make, cause):
    make(path)
    before = files(path)
    for _ in range(2):  # the first refusal let go of the file
        with pytest.raises(StateError, match=cause):
            start()
    assert files(path) == before


def test_another_root_is_another_style(tmp_path):
    start(style=FilePaths(tmp_path / "one")).close()
    with pytest.raises(StateError, match="path style"):
        start(style=FilePaths(tmp_path / "two"))


@pytest.mark.parametrize("has_a_link", [False, pytest.param(True, marks=pytest.mark.posix)])
def test_one_guard_owns_a_file_at_a_time(path, tmp_path, sandbox, has_a_link):
    other_name = tmp_path / "link.db" if has_a_link else path.parent / ".." / path.parent.name / path.name
    if has_a_link:
        other_name.symlink_to(path)
    with start() as guard:
        for name in (path, other_name):
            with pytest.raises(StateInUse):
                start(path=name)
        code = "from writeguard import *; from writeguard.state import *; WriteGuard(state=StateFile())"
        assert "StateInUse: Another guard" in python(sandbox, "-c", code).stderr
        guard.request("alice", "/a")
    with start() as guard:
        assert held(guard) == [("alice", "/a")]


@contextmanager
def failing_writes(path):
    """The last statement of each write fails, so the ones before it have to be undone."""
    edit(path, "CREATE TRIGGER full BEFORE UPDATE ON guard BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
    yield
    edit(path, "DROP TRIGGER full")


def test_a_failing_write_refuses_a_grant_or_renewal_and_changes_nothing(path, wall):
    with start() as guard:
        tab, events = guard.connect("alice"), []
        lock = guard.request("alice", "/a", ttl=5)
        guard.subscribe(events.append)
        before = guard.snapshot()
        with failing_writes(path):
            for call in (
                lambda: guard.request("bob", "/b"),
                lambda: guard.acquire("bob", "/b"),
                lambda: guard.renew("alice", lock, 9),
                lambda: guard.renew_all("alice", 9),
                lambda: tab.adopt([lock]),
            ):
                with pytest.raises(StateError, match="disk is full"):
                    call()
        assert guard.snapshot() == before
        assert events == []
        guard.request("carol", "/c")
        assert read_state() == guard.snapshot()


@pytest.mark.parametrize("next_change", [lambda guard: guard.request("carol", "/c"), WriteGuard.close])
def test_a_release_takes_effect_despite_a_failing_write_and_is_written_later(path, caplog, next_change):
    with start() as guard:
        lock = guard.request("alice", "/a")
        bob = queued(Thread, guard, "bob", "/a")
        with failing_writes(path):
            assert guard.release("alice", lock)
            assert isinstance(bob.outcome(), StateError)
            assert is_empty(guard)
            assert read_state().locks == (lock,)
            assert [("took effect" in text, "disk is full" in text) for text in caplog.messages] == [(True, True)]
        with pytest.raises(LockLost):
            guard.renew("alice", lock)
        next_change(guard)
        assert lock not in read_state().locks
        assert read_state().waiters == ()


@pytest.mark.posix
def test_what_it_makes_is_private(tmp_path):
    old = os.umask(0)
    try:
        with start(path=tmp_path / "a/b/odd ?#% name.db") as guard:
            guard.request("alice", "/a")
            modes = {made.name: made.stat().st_mode & 0o777 for made in tmp_path.rglob("*")}
            assert read_state(tmp_path / "a/b/odd ?#% name.db").locks
    finally:
        os.umask(old)
    assert modes == {"a": 0o700, "b": 0o700} | {f"odd ?#% name.db{end}": 0o600 for end in ("", "-wal", "-shm", ".lock")}


V1_LOCKS = (
    Lock(1000000001, "alice", ("/doc/intro", "/doc/title"), ("/refs",), None, "rewording", 1000.0, 60.0, 1060.0, "k1"),
    Lock(1000000002, "bøb", ("/doc/body",), (), 1000000000, "", 1000.0),
    Lock(1000000003, "carol", ("/todo",), acquired_at=1000.0, scoped=True),
)
V1_PIN = Lock(1000000004, "alice", ("/doc/intro/p",), acquired_at=1000.0, scoped=True)
V1_WAITER = Waiter("dave", None, ("/doc/body",), (), "next", 1000.0, (1000000002,))


def test_version_1_opens_whole(path, wall):
    expected = Snapshot(1, 1000.0, 3, "slash", V1_LOCKS, (V1_PIN,), (V1_WAITER,))
    assert Snapshot.from_json((FIXTURES / "snapshot-v1.json").read_bytes()) == expected
    shutil.copyfile(FIXTURES / "state-v1.db", path)
    assert read_state() == expected
    with start(1000, on_corrupt="raise") as guard:
        assert guard.snapshot().locks[0] == V1_LOCKS[0]
        assert held(guard)[1:] == [("bøb", "/doc/body")]
        assert guard.request("erin", "/todo").token == 1000000005


def test_grace_takes_effect_despite_a_failing_write(path, wall):
    with start() as guard:
        tab = guard.connect("alice", grace=5)
        guard.request(tab, "/a")
        with failing_writes(path):
            tab.close()
        guard.request("bob", "/b")
        assert read_state().locks[0].expires_at == 5
        assert read_state() == guard.snapshot()


def test_a_waiter_that_leaves_is_the_one_taken_from_the_file(wall):
    with start() as guard:
        guard.request("alice", "/a")
        for agent in ("bob", "carol", "dave"):
            queued(Thread, guard, guard.connect(agent), "/a")
            guard.release_agent("bob")
        guard.release_agent("carol")
        assert read_state() == guard.snapshot()
        assert read_state().waiters[0].connection


def test_locks_beyond_a_lowered_limit_come_back_and_no_more_are_granted():
    with start() as guard:
        locks = [guard.request("alice", f"/{number}") for number in range(3)]
    with WriteGuard(state=StateFile(), limits=Limits(held_paths=1)) as guard:
        assert guard.stats().locks == 3
        assert guard.release("alice", locks[0])
        with pytest.raises(LimitExceeded):
            guard.request("bob", "/b")


def test_a_refused_call_still_writes_the_expiry_that_it_found(clock, wall):
    with WriteGuard(state=StateFile(), clock=clock) as guard:
        lock = guard.request("alice", "/a", ttl=5)
        clock.advance(5)
        with pytest.raises(LockLost):
            guard.renew("alice", lock)
        assert read_state() == guard.snapshot()


def test_a_steal_that_cannot_be_written_revokes_nothing(path):
    with start() as guard:
        guard.request("alice", "/a/1", ttl=9), guard.request(guard.connect("bob"), read="/a/2")
        queued(Thread, guard, "carol", "/a")
        guard.subscribe((events := []).append)
        before = guard.snapshot(), guard.stats()
        with failing_writes(path), pytest.raises(StateError):
            guard.request("admin", "/a", steal=True)
        assert ((guard.snapshot(), guard.stats()), events) == (before, [])
        assert not guard.request("dave", "/a/2")
        lock = guard.request("admin", "/a", steal=True)
        assert read_state().locks == (lock,)


def test_a_lock_that_a_programs_own_style_no_longer_accepts_is_no_damage(path):
    class Mine(SlashPaths):
        pass

    with WriteGuard(style=Mine(), state=StateFile()) as guard:
        guard.request("alice", "/A", ttl=600)
    Mine.normalize = lambda self, path: path.lower()
    with pytest.raises(StateError, match="style doesn't accept"):
        WriteGuard(style=Mine(), state=StateFile())
    assert len(read_state().locks) == 1


def test_a_restart_begins_a_new_history():
    with WriteGuard(state=StateFile(), history=5) as guard:
        stamp = guard.stamp()
    with WriteGuard(state=StateFile(), history=5) as guard, pytest.raises(Stale) as caught:
        guard.request("bob", "/a", since=stamp)
    assert caught.value.forgotten


def test_a_steal_or_an_adoption_that_cannot_be_written_makes_no_entry(path):
    with WriteGuard(state=StateFile(), history=5) as guard:
        guard.release("bob", guard.request("bob", "/b"))
        locks = [guard.request("alice", "/a/1"), guard.request("alice", "/a/2"), guard.request("alice", read="/a/3")]
        tab, before = guard.connect("alice"), guard.history()
        for call in (lambda: guard.request("admin", "/a", steal=True), lambda: tab.adopt(locks)):
            with failing_writes(path), pytest.raises(StateError):
                call()
            assert guard.history() == before
