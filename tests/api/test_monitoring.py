"""The log, and the metrics."""

import logging

import pytest
from msgspec.structs import asdict
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from writeguard import Deadlock, LockLost, WriteGuard
from writeguard.otel import instrument

from ..support.callers import Thread, queued
from ..support.common import HOSTILE, python, until


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "writeguard")
    return lambda: [record.getMessage() for record in caplog.records if record.levelname == "INFO"]


def test_each_expiry_and_revocation_is_one_line(guard, clock, lines):
    guard.release("alice", guard.request("alice", "/released", ttl=9))
    guard.request("alice", "/swept", ttl=9), guard.release_agent("alice")
    locks = [guard.request(HOSTILE, path, ttl=ttl) for path, ttl in (("/%s", 1), ("/revoked", 9), ("/stolen", 9))]
    clock.advance(1)
    guard.revoke(locks[1])
    guard.request("admin", "/stolen", ttl=9, steal=True)
    with pytest.raises(LockLost), guard.writing("admin", "/stolen"):
        guard.revoke(pin := guard.snapshot().pins[0])
    guard.close()
    expected = ["on /%s expired.", "on /revoked was revoked.", "on /stolen was revoked.", f"#{pin.token} was revoked."]
    assert [sum(line.endswith(ending) for line in lines()) for ending in expected] == [1] * len(lines())
    assert all(line.isprintable() for line in lines())


def test_a_deadlock_is_one_line(new_guard, lines):
    guard = new_guard(deadlock_after=0, default_ttl=600)
    guard.request("alice", "/a"), guard.request("bob", "/b")
    queued(Thread, guard, "alice", "/b")
    with pytest.raises(Deadlock) as caught:
        guard.acquire("bob", "/a")
    assert until(lines) == [str(caught.value)]


@pytest.fixture
def metrics():
    provider = MeterProvider([reader := InMemoryMetricReader()])

    def collect():
        data = reader.get_metrics_data()
        found = data.resource_metrics[0].scope_metrics[0].metrics if data else []
        points = {metric.name: point for metric in found for point in metric.data.data_points}
        assert not any(point.attributes for point in points.values())
        return {name.removeprefix("writeguard."): point.value for name, point in points.items()}

    yield provider, collect
    provider.shutdown()


def test_the_metrics_are_the_stats_until_they_are_stopped(metrics):
    (provider, collect), guard = metrics, WriteGuard()
    for round_ in (1, 2):
        stop = instrument(guard, provider)
        for _ in range(2):
            guard.request("alice", "/a"), guard.request("bob", "/a")
            assert collect() == asdict(guard.stats())
        assert collect()["granted"] == 2 * round_
        stop(), stop()
        assert collect() == {}


def test_guards_add_up_and_a_closed_one_is_left_out(metrics, caplog):
    (provider, collect), guards = metrics, [WriteGuard(), WriteGuard()]
    for guard in guards:
        instrument(guard, provider), guard.request("alice", "/a")
    assert collect()["locks"] == 2
    guards[0].close()
    assert (collect()["locks"], caplog.messages) == (1, [])


def test_without_the_extra_the_message_names_it(sandbox):
    code = "import sys; sys.modules['opentelemetry'] = None; import writeguard.otel"
    assert "extra 'otel'" in python(sandbox, "-c", code).stderr


@pytest.mark.parametrize("end", ["close", "stop"])
def test_no_counter_goes_down_when_one_of_two_guards_ends(metrics, end):
    (provider, collect), guards = metrics, [WriteGuard(), WriteGuard()]
    stops = [instrument(guard, provider) for guard in guards]
    for guard in guards:
        guard.request("alice", "/a")
    assert collect()["granted"] == 2
    guards[0].close() if end == "close" else stops[0]()
    guards[1].request("alice", "/b")
    assert collect()["granted"] == 3
