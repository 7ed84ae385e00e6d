"""A short round of the stress program, and proof that its checker can fail."""

import pytest

from writeguard import Event, Lock, Snapshot, Waiter

from ..support.common import PROJECT, python
from .checker import Checker

pytestmark = pytest.mark.slow


def test_a_short_seeded_round_finds_no_fault(sandbox):
    result = python(sandbox, "-m", "tests.stress.one_process", "--operations=12000", "--seed=7", cwd=PROJECT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 faults in 12,000 operations" in result.stdout


def test_the_checker_sees_each_kind_of_fault():
    checker = Checker()
    alice, bob = Lock(1, "alice", ("/a",)), Lock(2, "bob", (), ("/a/b",))
    for event in (
        Event(1, "granted", 0, alice),
        Event(3, "granted", 0, bob),
        Event(4, "granted", 0, Lock(2, "x", ("/x",))),
    ):
        checker.hear(event)
    checker.audit(Snapshot(1, 0, 0, "slash", (alice,), (bob,), (Waiter("carol", None, ("/ab",), (), "", 0, ()),)))
    with checker.inside(alice), checker.inside(bob):
        pass
    with checker.inside(Lock(3, "carol", ("/c",), scoped=True)):
        with checker.inside(Lock(4, "carol", ("/c",), scoped=True, within=(3,))):
            assert len(checker.faults) == 6
        with checker.inside(Lock(5, "carol", ("/c",), scoped=True)):
            pass
    assert [fault.partition(":")[0] for fault in checker.faults] == [
        *("a gap in the events", "two holders", "an impossible event"),
        *("two holders", "a stranded waiter", "two writers inside", "two writers inside"),
    ]


@pytest.mark.posix
@pytest.mark.parametrize(
    ("planted", "verdict"),
    [([], "0 faults"), (["--plant=double-grant"], "two writers inside"), (["--plant=stranded-lock"], "stranded")],
)
def test_a_short_seeded_round_with_killed_processes_finds_a_fault_only_if_one_is_planted(sandbox, planted, verdict):
    options = "--operations=3000", "--faults=12", "--seed=7", "--timeout=5" if planted else "--timeout=60", *planted
    result = python(sandbox, "-m", "tests.stress.processes", *options, cwd=PROJECT)
    assert result.returncode == len(planted), result.stdout + result.stderr
    assert verdict in result.stdout


@pytest.mark.posix
@pytest.mark.timeout(300)
@pytest.mark.usefixtures("server")  # to skip without PostgreSQL. The program starts a server of its own
@pytest.mark.parametrize(("planted", "verdict"), [([], "0 faults"), (["--plant=double-grant"], "two holders")])
def test_and_so_does_one_on_postgresql_with_every_kind_of_fault(sandbox, planted, verdict):
    options = "--postgres", "--operations=3000", "--faults=12", "--seed=7", *planted
    result = python(sandbox, "-m", "tests.stress.processes", *options, cwd=PROJECT, timeout=280)
    assert result.returncode == len(planted), result.stdout + result.stderr
    assert verdict in result.stdout
