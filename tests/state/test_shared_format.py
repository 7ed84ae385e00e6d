"""A shared table that a release has written opens whole, on either database."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from msgspec.structs import replace

from writeguard import Lock, StateError, Unavailable
from writeguard._engine.changes import Change
from writeguard.state import read_state
from writeguard.testing import ManualClock

from ..support.common import PROJECT, held
from ..support.consistency import check_state
from .rows import Rows


def locks_of(folder, now):
    """What the writer of the fixture left, once before its last checkpoint and once after it."""
    first = now * 1_000_000
    leased = {"note": "a note", "acquired_at": now, "ttl": 600, "expires_at": now + 601, "key": folder}
    return (
        Lock(first + 1, "bob", (f"/{folder}/tab",), connection=first, acquired_at=now, expires_at=now + 301),
        Lock(first + 4, "alice", (f"/{folder}/é",), (f"/{folder}/read",), **leased),
        Lock(first + 5, "dave", (f"/{folder}/forever",), acquired_at=now),
    )


@pytest.fixture
def released(tmp_path):
    return shutil.copy(PROJECT / "tests/fixtures/shared-v1.db", tmp_path)


def rows(file, table):
    with closing(sqlite3.connect(file)) as database:
        return database.execute(f"SELECT position, checksum, body FROM {table}").fetchall()


def kinds_after_the_checkpoint(file):
    [(start, _, _)] = rows(file, "checkpoint")
    entries = [json.loads(body) for position, _, body in rows(file, "log") if position > start]
    return {change[0] for entry in entries for change in entry[4]}


def test_the_fixtures_have_every_kind_of_change_after_their_checkpoints(released, tmp_path):
    newer = shutil.copy(PROJECT / "tests/fixtures/shared-v2.db", tmp_path)
    kinds = kinds_after_the_checkpoint(released) | kinds_after_the_checkpoint(newer)
    assert kinds | {"joined"} == {kind.__name__.lower() for kind in get_args(Change)}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_version_1_opens_whole(join, released, kind, request, caplog):
    location = released
    if kind == "postgres":
        server = request.getfixturevalue("server")
        location = server.url(database := server.new_database())
        join(at=f"{location}?table=other").close()
        for row in rows(released, "log"):
            server.sql("INSERT INTO writeguard_log VALUES ('default', %s, %s, %s)", *row, database=database)
        for row in rows(released, "checkpoint"):
            server.sql("INSERT INTO writeguard_checkpoints VALUES ('default', 1, %s, %s, %s)", *row, database=database)
    guard = join(at=location, clock=ManualClock(1002), on_corrupt="raise")
    snapshot = guard.snapshot()
    assert snapshot.locks == locks_of("before", 1000) + locks_of("after", 1001)
    assert (snapshot.seq, snapshot.pins, snapshot.waiters, caplog.messages) == (50, (), (), [])
    check_state(guard._runner.manager.state)
    assert guard.request("alice", "/after/é", read="/after/read", key="after") == snapshot.locks[4]
    assert [lock.paths for lock in guard.connect("bob").adopt()] == [("/before/tab",), ("/after/tab",)]


@pytest.fixture(params=["sqlite", "postgres"])
def table(request):
    return Rows(request.param, request)


def test_a_table_with_locks_in_their_grace_in_a_released_checkpoint_opens_whole(join, table, caplog):
    fixture = PROJECT / "tests/fixtures/shared-v1-grace"
    if table.kind == "sqlite":
        shutil.copy(fixture.with_suffix(".db"), table.location)
    else:
        table.sql(f"SET ROLE app; {fixture.with_suffix('.sql').read_text()}")
    guard = join(at=table.location, clock=(clock := ManualClock(1299)))
    assert held(guard) == [("alice", "/live/é"), ("carol", "/graced")]
    check_state(guard._runner.manager.state)
    clock.advance(1)
    assert (held(guard), caplog.messages) == ([("alice", "/live/é")], [])


def test_version_2_opens_whole(join, table):
    seq, locks, pins, history = table.restore("shared-v2")
    plain, holds = (tuple(lock for lock in locks if lock.scoped == scoped) for scoped in (False, True))
    if table.kind == "postgres":
        table.sql("UPDATE writeguard_members SET is_extended = true")  # It has had its extra time for an outage.
    assert all(any(lock.within for lock in blocks) for blocks in (holds, pins))
    guard = join(at=table.location, clock=ManualClock(1002), history=1, on_corrupt="raise")
    snapshot, entries = guard.snapshot(), guard.history(limit=1000)
    # The locks for which no ttl was stated belonged to the killed member, so they are in their grace now.
    plain = tuple(replace(lock, expires_at=1032) if lock.agent == "erin" else lock for lock in plain)
    assert (snapshot.locks, snapshot.seq, snapshot.pins, snapshot.waiters) == (plain, seq + len(holds) + 2, (), ())
    assert entries[: len(history)] == history
    assert {entry.lock for entry in entries[len(history) :]} == {*holds, *pins}  # Their member was killed.
    check_state(guard._runner.manager.state)


@pytest.mark.parametrize("joins", ["before", "after"])
def test_a_lock_that_a_checkpoint_has_in_its_grace_ends_with_the_grace(join, table, clock, joins):
    first = join(at=table.location, clock=clock)
    first.request("alice", "/live")
    with first.connect("bob", grace=2) as tab:
        first.request(tab, "/tab", ttl=math.inf)
    for _ in range(100):
        first.release("carol", first.request("carol", "/c"))
    clock.advance(2)
    if joins == "after":
        first.expire()
    assert held(join(at=table.location, clock=clock)) == [("alice", "/live")]


@pytest.mark.parametrize(
    "change",
    [["frozen", 1], ["unpinned", 12345, False, 0], ["left", "whom?"], ["closed", ["nobody", 1]], ["left", 1, "DEEP"]],
    ids=["unknown kind", "unknown token", "wrong type", "unknown connection", "nested too deeply"],
)
def test_a_sound_row_that_cannot_be_read_is_refused_and_the_table_is_left_as_it_is(join, table, change):
    member = join(at=table.location)
    member.request("alice", "/a")
    position, before = table.append(change), table.all()
    for refuse in (lambda: member.request("bob", "/a"), lambda: join(at=table.location)):
        with pytest.raises(StateError, match=r"can't read.*Upgrade") as caught:
            refuse()
        assert not isinstance(caught.value, Unavailable)
    with pytest.raises(StateError, match="Upgrade"):
        read_state(table.location)
    assert table.all() == before
    table.sql("DELETE FROM writeguard_log WHERE position = %s", position)
    assert held(member) == [("alice", "/a")]


def test_a_member_notices_a_newer_format_at_its_next_turn_and_stops(join, table):
    member = join(at=table.location)
    member.request("alice", "/a")
    table.sql("PRAGMA user_version = 3" if table.kind == "sqlite" else "UPDATE writeguard_checkpoints SET version = 3")
    table.sql("UPDATE writeguard_log SET checksum = 0")  # which a newer format may work out in another way
    before = table.all()
    for _ in range(2):
        with pytest.raises(StateError, match=r"newer format.*Upgrade"):
            member.request("bob", "/b")
    member.close()
    assert table.all() == before
