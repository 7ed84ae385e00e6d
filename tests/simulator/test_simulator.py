"""Fixed seeds find nothing, and each fault that the engine or the protocol has had is found if it is put back."""

import gc
import inspect
import sys
import textwrap
import weakref
from collections import Counter

import pytest

from writeguard._engine import history, replication
from writeguard._engine.lock_state import LockState
from writeguard._engine.manager import LockManager
from writeguard._engine.registry import ClaimRegistry
from writeguard._engine.scheduler import Scheduler
from writeguard._runtime.blocks import Writing
from writeguard.state._shared.calls import Inbox, Turn
from writeguard.state._shared.inline import InlineMember
from writeguard.state._shared.member import LocalMember
from writeguard.state._shared.replica import Follower, Replica

from ..support.common import PROJECT, python
from .world import CALLS_A_SEED, World

HAVE_FAILED = [3346748985, 35508438, 3055515501, 1433192065, 2114499671, 3284491579, 2865399424]

CALLS = """request acquire release release_under release_agent revoke renew renew_all expire conflicts authorize writing
hold exclusive connect adopt close closed snapshot stats now subscribe events get stamp history fence_sql"""
FAULTS = "cancel close_a_loop collect_a_task force_a_checkpoint cut stall kill join go_back clock"


@pytest.mark.parametrize("seed", [1, 100])
def test_a_seed_finds_no_fault(seed):
    assert World(seed).run(CALLS_A_SEED)


def test_a_long_search_does_not_keep_its_worlds():
    (world := World(1)).run(200)
    world = weakref.ref(world)
    gc.collect()
    assert world() is None


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_nor_do_more_which_make_every_call_and_meet_every_fault():
    seen = Counter()
    for seed in [*HAVE_FAILED, *range(2, 30), *range(101, 109)]:
        (world := World(seed)).run(CALLS_A_SEED)
        seen += world.seen
    expected = [*CALLS.split(), *FAULTS.split(), "lost request", "lost reply", "lost wake", "ended turn"]
    expected += ["fresh", "stale", "forgotten", "kept by a fence", "a caller's turn", "interrupt"]
    expected += ["inside another", "increment", "deadlock", "wanted"]
    expected += ["a read beside a turn", "a question beside a renewal", "migration", "refused after going back"]
    expected += ["a checkpoint after going back", "a checkpoint that was overtaken", "a member's lock in its grace"]
    expected += ["a restore with all stopped", "a long use"]
    assert [what for what in expected if seen[what] < 3] == []


def test_a_seed_replays_exactly_in_another_process(sandbox, monkeypatch):
    code = "from tests.simulator.world import World; print(World(5).run(500))"
    assert python(sandbox, "-c", code, cwd=PROJECT).stdout == f"{World(5).run(500)}\n"
    assert World(6).run(500) != World(5).run(500)


# By fault: what the simulator says of it, and the edits that put it back.
PLANTED = {
    "a lock in its grace has no lease after a checkpoint": (
        "differs|can't be loaded|outlived",
        (LockState.grant, "claim.expires_at is not None or", "claim.ttl is not None or"),
    ),
    "a row of an unknown kind is corruption": (
        "bytes are sound",
        (Replica._fail, "isinstance(error, Damage)", "isinstance(error, Exception)"),
    ),
    "a call is taken back twice": (
        "holds what the table doesn't have|than it counts",
        (Turn.handle, "stage is not ENDED and call.has_left", "call.has_left"),
        (Inbox.abandon, "if not call.is_settled:", "if True:"),
    ),
    "a clock's error drops an undo": (
        "stranded|will never come|closed loop",
        (LocalMember._decide_calls, "turn.handle(", "clock_error and call.has_left or turn.handle("),
    ),
    "a cancelled block is given back by a plain call": (
        "blocked an event loop",
        (Writing.__aexit__, "self._runner.let_go(", "self._runner.run("),
    ),
    "a lease begins before its call": (
        "began before its call",
        (LocalMember._decide_calls, "call.made_at > read_at or ", ""),
    ),
    "an idle member catches up in its turn": (
        "kept the turn",
        (Follower.begin, "(is_behind and self._read_ahead()) or is_last_try", "True"),
    ),
    "an idle member doesn't notice a failover": (
        "stranded|will never come",
        (
            LocalMember._step,
            "self.database.may_have_changed(replica.position, replica.checksum, self._storage)",
            "False",
        ),
    ),
    "links don't count towards a limit": (
        "more is held",
        (LockManager.request, " or wanted.links", ""),
    ),
    "a hold that has waited isn't checked": (
        "a stale write has passed",
        (LockManager.serve, "wanted.stamp is not None and", "False and"),
    ),
    "blocks of one owner don't exclude each other": (
        "conflicting paths|increment is lost",
        (
            ClaimRegistry.excludes,
            "if wanted.scoped and other.scoped:",
            "if wanted.scoped and other.scoped and wanted.owner != other.owner:",
        ),
    ),
    "a checkpoint forgets whose blocks a block is inside": (
        "differs|could have been served",
        (replication.image_of, "Granted(0, lock, claim.member, claim.outer_owners)", "Granted(0, lock, claim.member)"),
    ),
    "a block doesn't wait for the waits inside it": (
        "nobody was told of a deadlock",
        (Scheduler.wait_came, "for holder in wait.awaited_by:", "for holder in wait.awaited_by[:1]:"),
    ),
    "a wait isn't told that the block it named has ended": (
        "could have been served",
        (Scheduler.lock_left, "wait.claim.named == lock.token", "False"),
    ),
    "a member that rejoins ends its fenced blocks": (
        "holds what the table doesn't have",
        (LocalMember._remove_the_dead, "self.database.retire(former) if former else []", "[*former]"),
    ),
    "a caller's turn that is cut short is trusted": (
        "differs|never came back|stranded|holds what|will never come",
        (InlineMember._step, "self._mark_turn_in_doubt()", "self._open_turn = None"),
    ),
    "no new history after going back": (
        "a stale write has passed",
        (LocalMember._begin, "self._needs_new_history = False, True", "self._needs_new_history = False, False"),
    ),
    "a restore that no member saw leaves the stamps fresh": (
        "a stale write has passed",
        (history.continued, "elif has_gap:", "elif False:"),
    ),
    "a question is answered although a lease is due": (
        "an answer is out of date",
        (LocalMember._read, " or at.now >= state.next_deadline", ""),
    ),
    "a question is answered from a log that was read before it was asked": (
        "an answer is out of date|doesn't go on from its stamp",
        (
            LocalMember._read,
            "answer_questions(questions,",
            "answer_questions([c for c in self.inbox.calls if not c.operation.changes],",
        ),
    ),
    "a member that was taken for dead doesn't claim its locks again": (
        "hasn't claimed its lock again",
        (LockManager.reclaim, "for claim in kept]", "for claim in ()]"),
    ),
    "a lock outlasts its member": (
        "stranded",
        (LockManager.remove_member, "if not c.scoped]", "if False]"),
    ),
    "a grant to a closed loop waits for the collector": (
        "closed loop",
        (LocalMember._step, "if self.inbox.untaken:", "if False:"),
    ),
}


def plant(monkeypatch, edits):
    sources = {}
    for function, old, new in edits:
        source = sources.get(function) or inspect.getsource(function)
        assert source.count(old) == 1, f"{function.__qualname__} has changed"
        sources[function] = source.replace(old, new)
    for function, source in sources.items():
        defined = {}
        # It is compiled in a class, since a method that calls `super()` needs one.
        exec(f"class Planted:\n{textwrap.indent(source, '    ')}", vars(sys.modules[function.__module__]), defined)
        monkeypatch.setattr(function, "__code__", getattr(defined["Planted"], function.__name__).__code__)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("fault", PLANTED)
def test_a_fault_that_is_put_back_is_found(fault, monkeypatch):
    verdict, *edits = PLANTED[fault]
    plant(monkeypatch, edits)
    with pytest.raises(AssertionError, match=rf"^seed \d+, .*({verdict})") as caught:
        for seed in range(100, 200) if "caller's turn" in fault else range(100):
            World(seed).run(CALLS_A_SEED)
    print(str(caught.value)[:200])
