"""A checkpoint is written outside the turn, in proportion to the log, and never over a table that it doesn't fit."""

import zlib
from contextlib import closing

import pytest

from writeguard import Unavailable
from writeguard.state._shared.database import LogRow

from ..support.common import PATIENCE, held, in_thread, until
from .rows import Rows
from .test_members import failing


@pytest.fixture(params=["sqlite", "postgres"])
def table(request):
    return Rows(request.param, request)


def churn(guard, count, paths=100):
    for _ in range(count):
        guard.release("carol", guard.request("carol", *(f"/{'n' * 100}/{number}" for number in range(paths))))
    guard.stats()  # Its member writes a checkpoint that is due before it sleeps.


def checkpoint_of(table):
    [(position,)] = table.sql("SELECT position FROM writeguard_checkpoints")
    return position


def test_the_log_is_trimmed_and_keeps_the_checkpoints_row(join, table):
    with join(at=table.location) as guard:
        churn(guard, 100)
    log = dict(table.sql("SELECT position, length(body) FROM writeguard_log"))
    assert sum(log.values()) < 900_000
    assert checkpoint_of(table) in log
    assert sum(size for position, size in log.items() if position > checkpoint_of(table)) < 170_000


def test_the_others_go_on_while_a_member_makes_a_checkpoint(join, table, monkeypatch):
    guard, other, granted = join(at=table.location), join(at=table.location), []
    replica = guard._runner._member.replica
    checkpoint = replica.checkpoint
    monkeypatch.setattr(
        replica,
        "checkpoint",
        lambda: granted.append(in_thread(other.request, "bob", "/b").result(PATIENCE)) or checkpoint(),
    )
    churn(guard, 8)
    until(lambda: checkpoint_of(table) > 1)
    assert join(at=table.location).snapshot().locks == tuple(granted)


def test_calls_go_on_if_no_checkpoint_can_be_written_and_a_later_one_trims_the_log(join, table):
    def refuse(*_):
        raise Unavailable("It is too large.")

    guard = join(at=table.location)
    with failing(guard, "save_checkpoint", refuse), guard.hold("alice", "/a"):
        churn(guard, 50)
        assert (checkpoint_of(table), held(join(at=table.location))) == (1, [("alice", "/a")])
    churn(guard, 10)
    until(lambda: not table.sql("SELECT 1 FROM writeguard_log WHERE position = 2"))


@pytest.mark.parametrize("misfit", ["older", "another entry there", "past the log"])
def test_one_that_does_not_fit_the_table_changes_nothing(join, table, misfit):
    with join(at=table.location) as guard:
        churn(guard, 10)
    before, checksums = table.all(), dict(table.sql("SELECT position, checksum FROM writeguard_log"))
    last, older = max(checksums), checkpoint_of(table) - 1
    position, checksum = {
        "older": (older, checksums[older]),
        "another entry there": (last, checksums[last] + 1),
        "past the log": (last + 1, checksums[last]),
    }[misfit]
    with closing(guard._runner._new_database()) as database:
        database.load(0)
        database.save_checkpoint(LogRow(position, 0, b"?"), checksum, position)
        assert table.all() == before
        database.save_checkpoint(LogRow(last, 0, b"?"), checksums[last], last)
    assert table.sql("SELECT position FROM writeguard_log WHERE position > 0") == [(checkpoint_of(table),)] == [(last,)]


@pytest.mark.parametrize("paths", [20, 200])
@pytest.mark.slow
def test_checkpoints_take_a_bounded_share_of_the_bytes_whatever_the_history_holds(join, table, paths):
    guard, saved = join(at=table.location, history=200), []
    churn(guard, 200, paths)
    save = guard._runner._member.database.save_checkpoint
    with failing(
        guard, "save_checkpoint", lambda row, *rest: saved.append(zlib.decompress(row.body)) or save(row, *rest)
    ):
        churn(guard, 200, paths)
    logged = 200 * 2 * paths * 105
    assert 0 < sum(map(len, saved)) < 5 * logged
