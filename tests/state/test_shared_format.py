"""A shared table that a release has written opens whole, on either database."""

import json
import shutil
import sqlite3
from contextlib import closing
from typing import get_args

import pytest

from writeguard import Lock
from writeguard._engine.changes import Change
from writeguard.testing import ManualClock

from ..support.common import PROJECT
from ..support.consistency import check_state

pytestmark = pytest.mark.posix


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


def test_the_fixture_has_every_kind_of_change_after_its_checkpoint(released):
    [(start, _, _)] = rows(released, "checkpoint")
    entries = [json.loads(body) for position, _, body in rows(released, "log") if position > start]
    assert {change[0] for *_, changes in entries for change in changes} | {"joined"} == {
        kind.__name__.lower() for kind in get_args(Change)
    }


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
    check_state(guard._manager.state)
    assert guard.request("alice", "/after/é", read="/after/read", key="after") == snapshot.locks[4]
    assert [lock.paths for lock in guard.connect("bob").adopt()] == [("/before/tab",), ("/after/tab",)]
