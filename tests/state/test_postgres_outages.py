"""A PostgreSQL that crashes, and its standbys."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from writeguard import StateError, Unavailable
from writeguard.state import read_state

from ..conftest import new_server
from ..support.callers import Thread, queued
from ..support.common import held, is_empty, patiently, until

pytestmark = pytest.mark.posix


@pytest.fixture
def server():
    """The test's own. Recovering or copying the one that all share takes longer with each database that they made."""
    with new_server() as server:
        yield server


@pytest.fixture
def location(server, database, relay):
    """It asks for the relay so that members are closed before that is."""
    return server.url(database)


@contextmanager
def outage(server, *settings):
    server.crash()
    try:
        yield
    finally:
        server.start(*settings)


@pytest.mark.parametrize("fault", ["ended backends", "a crash", "a crash that outlasts member_ttl"])
def test_a_fault_of_the_server_ends_no_lock_and_waiters_are_still_woken(server, join, fault, monkeypatch):
    holder, other, idle = (join(member_ttl=2) for _ in range(3))
    tab, block = idle.connect("carol"), holder.hold("alice", "/a")
    idle.request(tab, "/c")
    with block:
        bob = queued(Thread, other, "bob", "/a")
        if fault == "ended backends":
            server.end_backends()
        else:
            with outage(server):
                end = time.monotonic() + 2.5 * ("outlasts" in fault)
                until(lambda: time.monotonic() > end)
                assert block.lost or "outlasts" not in fault
        assert patiently(held, other) == [("carol", "/c"), ("alice", "/a")]
        until(lambda: not block.lost)
        monkeypatch.setattr("writeguard.state._shared.member.POLL", 600)  # so that only a notification can wake it
        patiently(other.now), patiently(holder.now)
    assert bob.outcome().agent == "bob"
    assert not tab.closed


def test_an_answered_grant_survives_a_crash_whatever_the_servers_default(server, join, sql, database):
    sql(f"ALTER DATABASE {database} SET synchronous_commit = off")
    sql(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    with outage(server, "wal_writer_delay=10000"):
        pass
    guard = join()
    locks = tuple(guard.request("alice", f"/{number}") for number in range(5))
    with outage(server):
        pass
    assert join().snapshot().locks == locks


def test_a_replica_is_refused_but_can_be_read(server, join, database):
    lock = join().request("alice", "/a")
    with server.standby() as standby:
        url = server.url(database, standby.port)
        for setting in ("", "?target_session_attrs=any"):
            with pytest.raises(StateError, match="read-only, as a replica is") as caught:
                join(at=url + setting)
            assert not isinstance(caught.value, Unavailable)
        assert read_state(url).locks == (lock,)


def test_of_several_hosts_it_finds_the_primary(server, join, database):
    with server.standby() as standby:
        url = server.url(database).replace("@", f"@127.0.0.1:{standby.port},")
        with join(at=url, member_ttl=1) as guard, guard.hold("alice", "/a") as lock:
            until(lambda: guard.now() > lock.acquired_at + 1.2)  # which takes the heartbeat's connection too
            assert held(join()) == [("alice", "/a")]


@pytest.mark.parametrize("links", ["are cut", "are left open"])
def test_after_a_failover_to_a_standby_that_lagged_an_idle_members_finished_hold_ends(server, join, relay, links):
    guard = join(at=relay.url, timeout=2)
    with ExitStack() as stack:
        with guard.hold("alice", "/a"):
            standby = stack.enter_context(server.standby())
            standby.promote()
        relay.target = standby.port
        relay.cut() if links == "are cut" else relay.silence()
        relay.is_cut = False
        with join(at=relay.url) as other:
            until(lambda: is_empty(other))
        guard.close()
