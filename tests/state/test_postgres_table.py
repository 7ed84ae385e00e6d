"""What is particular to a shared table on PostgreSQL: its server, the link to it, and who counts as dead."""

import pickle
import time
import traceback
from contextlib import suppress
from functools import partial

import anyio
import pytest

from writeguard import Disconnected, LockLost, StateError, Unavailable, WriteGuard
from writeguard.state import SharedTable, read_state
from writeguard.state._identity import Corrupt
from writeguard.state._postgres.postgres_database import PostgresDatabase
from writeguard.state._url import as_url

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, held, in_thread, is_empty, patiently, python, until
from ..support.ports import free_port
from ..support.postgres import PASSWORD

pytestmark = pytest.mark.posix

APPENDING = b'["granted",'  # an entry's body, since a statement that is prepared is sent only by its name
RELATIONS = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"


@pytest.fixture
def location(server, database, relay):
    """It asks for the relay so that members are closed before that is."""
    return server.url(database)


# The server


def test_the_first_member_back_after_an_outage_sweeps_nobody_but_the_dead_do_not_stay(join, relay, process, location):
    cut_off, dead = join(at=relay.url, member_ttl=1), process(member_ttl=1)
    dead("tab = guard.connect('bob'); guard.request(tab, '/b')")
    with cut_off.hold("alice", "/a"):
        relay.cut(), dead.kill()
        until(lambda: read_state(location).locks == ())
        first = join(member_ttl=1)
        assert held(first) == [("bob", "/b"), ("alice", "/a")]
        relay.is_cut = False
        until(lambda: held(first) == [("alice", "/a")])


def test_a_database_that_is_restored_under_live_members_is_joined_anew(server, join, database):
    guard, idle = join(), join()
    old = guard.request("alice", "/old")
    server.client_tool("pg_dump", "--format=custom", f"--file={database}.dump", database)
    with pytest.raises(LockLost), (block := guard.hold("alice", "/a")) as last:
        bob = queued(Thread, idle, "bob", "/a")
        server.client_tool("pg_restore", "--clean", "--single-transaction", f"--dbname={database}", f"{database}.dump")
        until(lambda: block.lost)
    assert isinstance(bob.outcome(), Disconnected)
    assert patiently(idle.snapshot).locks == (old,)
    assert guard.request("alice", "/a").token > last.token


@pytest.mark.parametrize("how", ["DROP TABLE {}", "DELETE FROM {}"])
def test_a_table_that_is_dropped_is_made_anew_but_not_by_closing(join, sql, how):
    guard, idle = join(), join()
    with pytest.raises(LockLost), (block := guard.hold("alice", "/a")):
        sql(";".join(how.format(relation) for (relation,) in sql(RELATIONS)))
        until(lambda: block.lost)
    idle.close()
    assert not sql(RELATIONS) or sql("SELECT count(*) FROM writeguard_log") == [(0,)]
    assert guard.request("alice", "/a")


def test_a_corrupt_table_is_refused_or_set_aside(join, sql, location, caplog):
    with join() as guard:
        guard.request("alice", "/a")
    sql("UPDATE writeguard_checkpoints SET body = 'nonsense'")
    for refuse in (lambda: read_state(location), lambda: WriteGuard(state=SharedTable(location))):
        with pytest.raises(StateError, match="corrupt") as caught:
            refuse()
    assert 'on_corrupt="empty"' in str(caught.value)
    assert is_empty(join())
    assert sql("SELECT name FROM writeguard_checkpoints ORDER BY 1") == [("default",), ("default.corrupt-1",)]
    assert ["default.corrupt-1" in message for message in caplog.messages] == [True]


def test_a_member_has_two_connections_and_its_heartbeats_take_no_room(join, sql):
    def extent():
        return sql("SELECT pg_relation_size('writeguard_members'), count(*) FROM writeguard_log")

    join(member_ttl=0.05)
    before, beats = extent(), set()
    until(lambda: beats.update(sql("SELECT beat_at FROM writeguard_members")) or len(beats) > 200)
    assert extent() == before
    assert (
        sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND datname = current_database()")[0][0] <= 2
    )


# Members that are cut off, frozen or wrong about the time


@pytest.mark.parametrize("fault", ["cut", "stalled"])
def test_a_member_that_is_cut_off_knows_before_anyone_else_is_granted(join, relay, fault):
    guard, other, was_lost = join(at=relay.url, member_ttl=1.5, timeout=1), join(member_ttl=1.5), []
    other.request("carol", "/c")
    tab, block = guard.connect("alice"), guard.hold("alice", "/a")
    waiter = queued(Thread, guard, "alice", "/c")
    with pytest.raises(LockLost), block:
        other.subscribe(lambda event: was_lost.append(block.lost))
        relay.cut() if fault == "cut" else relay.is_flowing.clear()
        until(lambda: block.lost)
        assert patiently(held, other) == [("carol", "/c"), ("alice", "/a")]
        assert other.acquire("bob", "/a")
        relay.is_cut = False
        relay.is_flowing.set()
    assert isinstance(waiter.outcome(), Disconnected)
    with pytest.raises(Disconnected):
        patiently(guard.request, tab, "/d")
    assert guard.request("alice", "/d")
    assert until(lambda: was_lost)[0]


def test_a_member_that_freezes_in_its_turn_holds_the_others_up_for_less_than_the_timeout(process, join):
    frozen, guard = process("guard = join(clock=clock)", timeout=2), join(timeout=2)
    frozen.start("pause.append(1); _ = guard.request('alice', '/a', ttl=600)")
    frozen.wait_until_stopped()
    assert guard.request("bob", "/a")
    frozen.resume()
    assert frozen.result().startswith("Unavailable")
    assert held(guard) == [("bob", "/a")]


def test_so_does_one_that_stalls_in_the_middle_of_a_message(join, relay):
    stalled, guard, passed = join(at=relay.url, timeout=60), join(timeout=3), []

    def pass_only_the_start(data, to_server):
        if passed and to_server:
            return b""
        if APPENDING in data:
            passed.append(data)
            return data[:-40]  # into the middle of its COMMIT
        return data

    relay.filter = pass_only_the_start
    call = in_thread(stalled.request, "alice", "/a")
    until(lambda: passed)
    assert guard.request("bob", "/a")
    relay.filter = lambda data, to_server: data
    assert isinstance(call.exception(PATIENCE), Unavailable)


def test_a_turn_on_a_large_table_may_take_longer(join):
    other, slow = join(), []
    lock = other.request("alice", *(f"/{number}" for number in range(10_000)))
    for agent in ("bob", "carol", "dave"):
        other.request(agent, *(f"/{agent}/{number}" for number in range(10_000)))
    guard = patiently(lambda: join(timeout=0.6, clock=lambda: (slow and time.sleep(0.4)) or time.time()))
    slow.append(True)
    with suppress(Unavailable):
        guard.release("alice", lock)
    until(lambda: other.stats().locks == 3)


@pytest.mark.parametrize("retried_by", [None, "itself", "another"])
def test_a_grant_whose_reply_is_lost_is_given_back_unless_a_retry_with_its_key_has_it(join, relay, retried_by):
    guard, other, sent = join(at=relay.url), join(), []

    def lose_the_reply(data, to_server):
        if to_server and APPENDING in data:
            sent.append(data)
        elif sent and not to_server and b"INSERT 0 1" in data:
            relay.filter = lambda data, to_server: data
            relay.cut()
        return data

    relay.filter = lose_the_reply
    with pytest.raises(Unavailable):
        guard.request("alice", "/a", key="k")
    assert held(other) == [("alice", "/a")]
    retries = [other.request("alice", "/a", key="k")] if retried_by == "another" else []
    relay.is_cut = False
    retries += [guard.request("alice", "/a", key="k")] if retried_by == "itself" else []
    assert guard.snapshot().locks == tuple(retries)


def test_a_link_that_has_gone_silent_is_replaced_within_one_call(join, relay):
    guard, lost = join(at=relay.url, timeout=4), []

    def lose_the_first_turn(data, to_server):
        is_the_heartbeats = b"SET beat_at" in data
        return data if lost or is_the_heartbeats or b"writeguard_" not in data else lost.append(data) or b""

    relay.filter = lose_the_first_turn
    assert guard.request("alice", "/a")
    assert lost


@pytest.mark.parametrize("error", [3600, -3600])
def test_a_member_whose_clock_is_an_hour_off_ends_no_lease_and_is_not_taken_for_dead(process, join, error):
    guard = join(member_ttl=1)
    lock = guard.request("alice", "/a", ttl=600)
    wrong = process(f"real = time.time; time.time = lambda: real() + {error}; guard = join()", member_ttl=1)
    assert 500 < wrong("_ = guard.request('bob', '/a').retry_after") <= 600
    theirs = wrong("tab = guard.connect('bob'); _ = guard.request(tab, '/b', ttl=600)")
    assert 0 < theirs["token"] - lock.token < 100e6
    until(lambda: guard.now() > theirs["acquired_at"] + 1.5)
    assert held(guard) == [("alice", "/a"), ("bob", "/b")]


def test_a_slow_callback_does_not_hold_up_the_heartbeat(join):
    guard, other = join(member_ttl=1), join(member_ttl=1)
    end = other.now() + 2.5
    guard.subscribe(lambda event: until(lambda: other.now() > end))
    with guard.hold("alice", "/a"):
        until(lambda: other.now() > end)
        assert held(other) == [("alice", "/a")]


# URLs, privileges and others' data


@pytest.mark.parametrize("name", ["other", "Robert'); DROP TABLE writeguard_log; --", "{é}, \\ $1 %s"])
def test_each_name_is_a_table_of_its_own(join, location, sql, name):
    url = f"{location}?application_name=mine&table={''.join(f'%{byte:02x}' for byte in name.encode())}"
    assert join().request("alice", "/a")
    assert join(at=" " + url.replace("postgresql", "postgres+asyncpg")).request("bob", "/a")
    assert [lock.agent for lock in read_state(url).locks] == ["bob"]
    assert {row[0] for row in sql("SELECT name FROM writeguard_log")} == {"default", name}
    assert sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'mine'")


def test_many_members_may_make_the_schema_at_once(process):
    crowd = [process("import psycopg") for _ in range(6)]
    for member in crowd:
        member.start("guard = join(); _ = bool(guard.request(str(os.getpid()), '/p', ttl=600))")
    assert sorted(member.result() for member in crowd) == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}!"), StateError, "password authentication failed"),
        (lambda url: url.replace("//app", "//nobody"), StateError, "password authentication failed"),
        (lambda url: f"{url}x", StateError, "does not exist"),
        (lambda url: url.rpartition("/")[0] + "/postgres", StateError, "permission denied for schema"),
        (lambda url: f"{url}?sslmode=maybe&password={PASSWORD}", StateError, "sslmode"),
        (lambda url: f"{url}?tabel=a", ValueError, 'no parameter "tabel"'),
        (lambda url: f"{url}?table=", ValueError, "table can't be empty"),
        (lambda url: f"{url}?table=a&table=b", ValueError, "one table"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}%zz"), ValueError, "%25"),
        (lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"), ValueError, "%40"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}/a"), ValueError, "%2F"),
        (lambda url: url.replace("//", "/"), ValueError, "postgresql://"),
        (lambda url: f"host=127.0.0.1 password={PASSWORD}", ValueError, "connection settings"),
    ],
)
def test_a_wrong_url_password_or_privilege_is_one_clear_error(join, location, sql, change, error, cause):
    with pytest.raises(error, match=cause) as caught:
        join(at=change(location))
    assert not isinstance(caught.value, Unavailable)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value))
    assert sql(RELATIONS) == []


def test_a_server_that_is_not_there_is_unavailable(server, join):
    url = server.url("db", free_port())
    with pytest.raises(Unavailable, match="refused") as caught:
        join(at=url, timeout=0.5)
    assert str(caught.value).endswith("Connection refused.")
    assert PASSWORD not in str(caught.value) + repr(SharedTable(url)) + repr(
        vars(pickle.loads(pickle.dumps(SharedTable(url))))
    )


def test_a_role_that_may_only_use_the_rows_needs_nothing_more(server, join, sql, database):
    join().close()
    sql(f"CREATE ROLE {database}_user LOGIN PASSWORD '{PASSWORD}'")
    sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {database}_user")
    assert join(at=server.url(database).replace("//app", f"//{database}_user")).request("alice", "/a")


def test_another_programs_table_and_a_newer_format_are_refused_and_left_alone(join, location, sql):
    sql("CREATE TABLE writeguard_log (theirs int)")
    with pytest.raises(StateError, match="another program"):
        join()
    assert sql(RELATIONS) == [("writeguard_log",)]
    sql("DROP TABLE writeguard_log")
    join().close()
    sql("UPDATE writeguard_checkpoints SET version = 3")
    before = sql("SELECT * FROM writeguard_log")
    for refuse in (join, lambda: read_state(location)):
        with pytest.raises(StateError, match=r"newer.*Upgrade"):
            refuse()
    assert sql("SELECT * FROM writeguard_log") == before


def test_a_reader_creates_nothing_and_the_command_line_reads_it_too(join, location, sql, sandbox):
    with pytest.raises(StateError, match="empty"):
        read_state(location)
    assert sql(RELATIONS) == []
    join().request("alice", "/a")
    assert "alice has held /a" in python(sandbox, "-m", "writeguard", "why", "/a", location).stdout


def test_without_the_extra_the_message_names_it(sandbox):
    code = "import sys; sys.modules['psycopg'] = None; from writeguard import *; from writeguard.state import *\n"
    code += "WriteGuard(state=SharedTable('postgresql://127.0.0.1/app'))"
    assert "extra 'postgres'" in python(sandbox, "-c", code).stderr.splitlines()[-1]


# Slow links and full servers


@pytest.mark.timeout(300)
def test_members_on_a_slow_link_do_not_end_each_others_large_commits(join, relay, sql):
    with join() as filler:
        for number in range(30):
            anyio.run(request_many, filler, f"/{number}")
    members, checkpoint = (
        [join(at=relay.url, timeout=2) for _ in range(2)],
        "SELECT position FROM writeguard_checkpoints",
    )
    relay.filter = lambda data, to_server: time.sleep(len(data) * 8 / 16e6) or data
    before, done = sql(checkpoint), []
    rival = in_thread(lambda: until(lambda: patiently(members[1].now) and done))
    # An entry of 3 MB, and a checkpoint as large after it. Each takes longer than a turn may stall.
    while sql(checkpoint) == before:
        with suppress(Unavailable):
            members[0].renew_all("alice")
        patiently(members[0].now)
        assert not rival.done()
    done.append(True)
    rival.result(PATIENCE)
    assert join().stats().locks == 3000


async def request_many(guard, folder):
    async with anyio.create_task_group() as tasks:
        for number in range(100):
            tasks.start_soon(partial(guard.aio.request, "alice", f"{folder}/{number}", note="n" * 1000))


def test_a_heartbeat_that_the_server_has_no_room_for_is_named_in_the_log(server, join, sql, database, caplog):
    sql(f"ALTER DATABASE {database} CONNECTION LIMIT 1")
    block = join(member_ttl=1).hold("alice", "/a")
    with block:
        until(lambda: block.lost and "too many connections" in caplog.text)
        sql(f"ALTER DATABASE {database} CONNECTION LIMIT -1")
        until(lambda: not block.lost)
    assert ["heartbeat" in message for message in caplog.messages] == [True]


def test_a_member_that_found_damage_does_not_set_aside_the_sound_table_that_has_taken_its_place(join, sql, location):
    with join() as guard:
        guard.request("alice", "/a")
    sql("UPDATE writeguard_checkpoints SET checksum = 0")
    slow = PostgresDatabase(as_url(location), 20, 10, "empty")
    slow.load(0)
    slow.give_up_on(Corrupt("the table", "its checksum"))
    with join() as guard:
        guard.request("bob", "/b")
    slow.load(0), slow.close()
    assert held(join()) == [("bob", "/b")]
