"""A transaction that has run a block's fence commits before anyone else gets the block's paths, or not at all."""

from urllib.parse import quote

import psycopg
import pytest

from writeguard import LockLost
from writeguard.state import read_state

from ..support.callers import Thread, queued
from ..support.common import held, is_empty, patiently, until
from .conftest import assert_waits_for_the_others

AWKWARD = "it's 100%s? :name $1 $$ ({}) \\ \"é\N{LOCK}"
OVERDUE = "SELECT id FROM writeguard_members WHERE expires_at < date_part('epoch', now())"
ENTER = "guard = join(); block = guard.hold('alice', '/n'); block.__enter__()"
FENCE = "exec('while block.lost: time.sleep(0.01)'); statement = block.fence_sql()"  # a busy machine may miss beats


@pytest.fixture
def database(server):
    server.sql("SET ROLE app; CREATE TABLE counter AS SELECT 0 AS n", database=(name := server.new_database()))
    return name


@pytest.fixture
def location(server, database):
    return server.url(database)


@pytest.mark.parametrize("route", ["postgres", "pgbouncer"])
@pytest.mark.parametrize("level", ["READ_COMMITTED", "REPEATABLE_READ", "SERIALIZABLE"])
@pytest.mark.parametrize("driver", ["psycopg", "asyncpg", "sqlalchemy", "django"])
def test_a_frozen_process_writes_in_time_or_never(server, database, sql, join, process, request, driver, level, route):
    url = server.url(database, request.getfixturevalue("pgbouncer") if route == "pgbouncer" else None)
    guard = join(at=(table := f"{url}?table={quote(AWKWARD)}"), timeout=5)
    alice = process(ENTER, at=table, member_ttl=1)
    begin = f"import drivers; t = drivers.with_{driver}({url!r}, {level!r}); t.execute('SELECT n FROM counter')"

    # Frozen after the statement. Its snapshot is older than a heartbeat, and another comes after the fence.
    for line in (begin, f"{FENCE}; t.execute(statement)"):
        assert alice(line) is None
        beats = sql("SELECT beat_at FROM writeguard_members WHERE ttl = 1")
        until(lambda beats=beats: sql("SELECT beat_at FROM writeguard_members WHERE ttl = 1") != beats)
    alice.stop()
    until(lambda: sql(OVERDUE))
    assert guard.request("bob", "/n").conflicts[0].lock.agent == "alice"
    assert guard.release("bob", guard.request("bob", "/other"))
    assert [lock.agent for lock in read_state(table).locks] == ["alice"]
    alice.resume()
    assert alice("t.execute('UPDATE counter SET n = n + 1'); t.commit()") is None

    # Frozen before it.
    assert alice(f"{begin}; {FENCE}") is None
    alice.stop()
    with guard.hold("bob", "/n"):
        sql("UPDATE counter SET n = n + 1")
    alice.resume()
    refusal = alice("t.execute(statement)")
    alice("t.execute('UPDATE counter SET n = 0'); t.commit()")
    assert ("taken this process for dead" if level == "READ_COMMITTED" else "could not serialize") in refusal
    assert sql("SELECT n FROM counter") == [(2,)]


def test_a_waiter_is_served_once_the_fenced_transaction_has_ended(sql, join, process, location):
    guard, alice = join(), process(ENTER, member_ttl=1)
    with psycopg.connect(location) as connection:
        connection.execute(alice(f"{FENCE}; _ = statement"))
        alice.kill()
        bob = queued(Thread, guard, "bob", "/n")
        until(lambda: sql(OVERDUE))
        assert held(guard) == [("alice", "/n")]
    assert bob.outcome().paths == ("/n",)


@pytest.mark.parametrize("fence", ["before the savepoint", "inside it"])
def test_only_a_fence_that_comes_before_a_savepoint_outlasts_its_rollback(sql, join, process, location, fence):
    guard, alice = join(), process(ENTER, member_ttl=1)
    statements = [alice(f"{FENCE}; _ = statement"), "SAVEPOINT attempt"]
    with psycopg.connect(location) as connection:
        for statement in (*statements[:: -1 if fence == "inside it" else 1], "ROLLBACK TO SAVEPOINT attempt"):
            connection.execute(statement)
        alice.kill()
        until(lambda: sql(OVERDUE))
        assert held(guard) == ([] if fence == "inside it" else [("alice", "/n")])


def test_a_member_that_closes_leaves_its_fenced_row_for_later(sql, join, location):
    guard, other = join(member_ttl=2, timeout=2), join()
    with psycopg.connect(location) as connection:
        with (block := guard.writing("alice", "/n", allow_unlocked=True)):
            connection.execute(block.fence_sql())
        guard.close()
        assert len(other.snapshot().members) == 1
        assert sql("SELECT count(*) FROM writeguard_members") == [(2,)]
    until(lambda: other.now() and sql("SELECT count(*) FROM writeguard_members") == [(1,)])


def test_a_member_that_rejoins_leaves_its_fenced_blocks_for_later_and_ends_its_waits(sql, join, location):
    guard = join(member_ttl=600, timeout=5)
    guard.request("carol", "/c")
    with pytest.raises(LockLost), (block := guard.hold("alice", "/n")), psycopg.connect(location) as connection:
        connection.execute(block.fence_sql())
        queued(Thread, guard, "dave", "/c")
        guard.request("erin", "/lost")
        sql("DELETE FROM writeguard_log WHERE position = (SELECT max(position) FROM writeguard_log)")
        until(lambda: block.lost)
        snapshot = guard.snapshot()
        assert ([lock.agent for lock in snapshot.locks], snapshot.waiters) == (["carol", "alice"], ())
        assert not join().request("bob", "/n")
    until(lambda: sql("SELECT count(*) FROM writeguard_members") == [(2,)])  # with no call
    assert held(guard) == [("carol", "/c")]


def test_a_damaged_table_is_not_emptied_under_a_fence(sql, join, process, location):
    alice = process(ENTER, member_ttl=1)
    with psycopg.connect(location) as connection:
        connection.execute(alice(f"{FENCE}; _ = statement"))
        alice.kill()
        sql("UPDATE writeguard_checkpoints SET checksum = 0")
        until(lambda: sql(OVERDUE))
        assert_waits_for_the_others(location)
    assert is_empty(patiently(join))


def test_it_names_its_schema_and_fails_in_another_database(server, database, join, location):
    server.sql('CREATE SCHEMA "{}" AUTHORIZATION app'.format(AWKWARD.replace('"', '""')), database=database)
    with (block := join(at=f"{location}?schema={quote(AWKWARD)}").exclusive("/n")):
        statement = block.fence_sql()
        assert not {*"%?:{}"} & {*statement}
        for strings in ("on", "off"):
            with psycopg.connect(location, options=f"-cstandard_conforming_strings={strings}") as connection:
                assert connection.execute(statement).statusmessage == "DO"
        with psycopg.connect(server.url(server.new_database())) as other, pytest.raises(psycopg.Error):
            other.execute(statement)
