"""What rests on the system's own locks and wake-ups, with real processes and kills."""

import sys

import pytest

from writeguard import StateError, WriteGuard
from writeguard.state import SharedTable, read_state

from ..state.conftest import join, process  # noqa: F401
from ..support.callers import Thread, queued
from ..support.checkout import Checkout
from ..support.common import held, until

# ruff: noqa: F811


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, new_location):
    return new_location(request.param)


def test_a_killed_members_hold_goes_to_its_waiter_and_its_plain_lock_stays(process, join, location):
    victim, guard = process(member_ttl=2), join()
    victim("guard.request('alice', '/plain', ttl=600); hold = guard.hold('alice', '/a'); hold.__enter__()")
    waiter = queued(Thread, guard, "bob", "/a")
    assert len(read_state(location).members) == 2
    victim.kill()
    assert waiter.outcome()
    assert held(guard) == [("alice", "/plain"), ("bob", "/a")]


def test_a_release_wakes_a_waiter_in_another_process(process, join, monkeypatch):
    monkeypatch.setattr("writeguard.state._shared.member.POLL", 600)
    holder, guard = process("guard = join(); lock = guard.request('alice', '/a', ttl=600)"), join()
    waiter = queued(Thread, guard, "bob", "/a")
    until(lambda: guard._runner._member._is_open_to_callers)
    assert holder("_ = guard.release('alice', lock)") is True
    assert waiter.outcome()


def test_a_member_that_is_killed_in_its_turn_holds_nobody_up(process, join):
    victim, guard = process("def hang(): print(1, flush=True); time.sleep(600)"), join()
    victim("guard = join(clock=lambda: hang() if pause else time.time())")
    victim.start("pause.append(1); guard.request('alice', '/a', ttl=600)")
    assert victim.result() == 1
    victim.kill()
    assert guard.request("bob", "/a")


def test_processes_that_count_under_one_lock_lose_nothing(process, tmp_path):
    (counter := tmp_path / "counter").write_text("0")
    crowd = [process(f"import pathlib; guard, file = join(), pathlib.Path({str(counter)!r})") for _ in range(3)]
    work = "for n in range(40):\n with guard.exclusive('/n'): file.write_text(str(int(file.read_text()) + 1))"
    for member in crowd:
        member.start(f"exec({work!r})")
    assert [member.result() for member in crowd] == [None] * 3
    assert counter.read_text() == "120"


def test_members_that_come_and_go_leave_no_files_to_pile_up(tmp_path):
    table = SharedTable(tmp_path / "t.db", timeout=20)
    with WriteGuard(state=table) as lasting:
        for _ in range(10):
            with WriteGuard(state=table):
                lasting.now()
        assert sum(file.name.isdigit() for file in (tmp_path / "t.db-members").iterdir()) <= 3


def test_a_table_in_a_file_serves_one_system(tmp_path):
    WriteGuard(state=SharedTable(table := tmp_path / "t.db")).close()
    mark = tmp_path / "t.db-members/windows"
    mark.unlink() if sys.platform == "win32" else mark.touch()
    for use in (lambda: WriteGuard(state=SharedTable(table)), lambda: read_state(table)):
        with pytest.raises(StateError, match="serves one system"):
            use()


def test_the_hook_blocks_only_what_another_holds(location, sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "shop", "a.py", "b.py")
    checkout.variables["WRITEGUARD_TABLE"] = location
    edits = [("alice", "a.py"), ("bob", "a.py"), ("bob", "b.py")]
    assert [checkout.hook(agent, checkout.root / name).returncode for agent, name in edits] == [0, 2, 0]
