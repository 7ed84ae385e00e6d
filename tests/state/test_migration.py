"""A table of format 1 is migrated by its first new member, once the old ones have gone. They run the real release."""

import pytest

from writeguard import Stale, StateError, Unavailable
from writeguard.state import read_state
from writeguard.state._identity import SHARED_TABLE
from writeguard.testing import ManualClock

from ..support.common import held, in_thread, until
from ..support.consistency import check_state
from ..support.releases import LAST_OF_FORMAT_1, source_of
from .rows import Rows


@pytest.fixture(params=["sqlite", "postgres"])
def table(request):
    return Rows(request.param, request)


@pytest.fixture
def old(process, table, sandbox, tmp_path):
    source = source_of(LAST_OF_FORMAT_1, sandbox, tmp_path)

    def old(first_line="guard = join(default_ttl=600)", **options):
        member = process(first_line, at=table.location, variables={"PYTHONPATH": source}, **options)
        assert member("import writeguard; _ = writeguard.__file__").startswith(source)
        return member

    return old


def test_locks_tokens_seq_and_history_come_through_whole(join, table, caplog):
    seq, locks, pins, history = table.restore("shared-v1-killed")
    plain, holds = (tuple(lock for lock in locks if lock.scoped == scoped) for scoped in (False, True))
    clock = ManualClock(1002)
    join(at=table.location, clock=clock, on_corrupt="raise").close()
    assert table.version() == 2
    guard = join(at=table.location, clock=clock, history=1, on_corrupt="raise")
    snapshot, entries = guard.snapshot(), guard.history(limit=1000)
    assert (snapshot.locks, snapshot.seq, snapshot.pins, snapshot.waiters) == (plain, seq + len(holds), (), ())
    assert entries[: len(history)] == history
    assert {entry.lock for entry in entries[len(history) :]} == {*holds, *pins}
    assert [text for text in caplog.messages if "-wal, is missing" not in text] == []  # It is a copy of a file in use.
    check_state(guard._runner.manager.state)
    with pytest.raises(Stale, match="killed wrote /after/hold/b"):
        guard.request("bob", "/after/hold", since=history[-1].stamp)
    assert guard.request("bob", "/new", since=history[0].stamp).token > max(lock.token for lock in locks + pins)
    assert [lock.paths for lock in guard.connect("bob").adopt()] == [("/before/tab",), ("/after/tab",)]
    clock.advance(10**6)
    assert {agent for agent, _ in held(guard)} == {"dave", "erin", "bob"}  # They have no lease.


@pytest.mark.posix
def test_it_can_be_read_without_being_migrated(table, old):
    member = old()
    member("guard.request('alice', '/a'); block = guard.hold('bob', '/b'); block.__enter__()")
    before = table.all()
    assert [lock.agent for lock in read_state(table.location).locks] == ["alice", "bob"]
    assert (table.all(), table.version()) == (before, 1)


@pytest.mark.posix
@pytest.mark.parametrize("end", ["close", "kill"])
def test_it_is_refused_and_left_alone_while_an_old_member_lives(join, table, old, end):
    member = old(member_ttl=2)
    member("guard.request('alice', '/a')")
    before = table.all()
    with pytest.raises(StateError, match=rf"writeguard 0\.1, in process {member.pid} on .*Stop") as caught:
        join(at=table.location)
    assert not isinstance(caught.value, Unavailable)
    assert (table.all(), table.version()) == (before, 1)
    assert member("_ = guard.request('bob', '/b').agent") == "bob"
    member("guard.close()") if end == "close" else member.kill()

    def newcomer():
        try:
            return join(at=table.location)
        except StateError:
            return None

    assert held(until(newcomer)) == [("alice", "/a"), ("bob", "/b")]
    assert "newer format version 2" in old("pass")("guard = join()")


@pytest.mark.posix
@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_and_while_a_transaction_has_fenced_a_frozen_one(join, table, old):
    member = old("guard = join(); block = guard.hold('alice', '/n'); block.__enter__()", member_ttl=1)
    member(f"import drivers; t = drivers.with_psycopg({table.location!r}, 'READ_COMMITTED')")
    assert member("exec('while block.lost: time.sleep(0.01)'); t.execute(block.fence_sql())") is None
    member.stop()
    until(lambda: table.sql("SELECT id FROM writeguard_members WHERE expires_at < date_part('epoch', now())"))
    with pytest.raises(StateError, match=f"process {member.pid} "):
        join(at=table.location)
    assert table.version() == 1


def test_several_newcomers_at_once_all_join_the_one_table(join, table):
    _, locks, _, _ = table.restore("shared-v1-killed")
    futures = [in_thread(join, at=table.location, clock=ManualClock(1002)) for _ in range(4)]
    snapshots = [future.result(60).snapshot() for future in futures]
    assert {snapshot.locks for snapshot in snapshots} == {tuple(lock for lock in locks if not lock.scoped)}


def test_a_migration_that_fails_halfway_through_its_commit_leaves_format_1_as_it_was(join, table, monkeypatch):
    table.restore("shared-v1-killed")
    before = table.all()
    with monkeypatch.context() as patch:
        # The entry has been written by the time that this version is refused.
        patch.setattr(
            f"writeguard.state._{table.kind}.{table.kind}_database.SHARED_TABLE", SHARED_TABLE._replace(version="'")
        )
        with pytest.raises(StateError):
            join(at=table.location, clock=ManualClock(1002), timeout=0.5)
        until(lambda: (table.all(), table.version()) == (before, 1))
    assert len(join(at=table.location, clock=ManualClock(1002)).snapshot().locks) == 8
