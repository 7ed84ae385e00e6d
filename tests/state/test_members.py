"""What members of a shared table do, whatever the database."""

import gc
import itertools
import logging
import math
import os
import pickle
import platform
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import anyio
import pytest

from writeguard import (
    FilePaths,
    GuardClosed,
    JsonPointers,
    Lagged,
    LimitExceeded,
    Limits,
    LockLost,
    Snapshot,
    StateError,
    Unavailable,
    WriteGuard,
)
from writeguard.state import SharedTable, read_state

from ..support.callers import Asyncio, Thread, queued
from ..support.common import PATIENCE, PROJECT, held, in_thread, is_empty, patiently, python, until, waiting
from ..support.handlers import Handler
from ..support.members import SHARED_KINDS
from .conftest import impatient


@pytest.fixture(params=SHARED_KINDS)
def location(request, new_location):
    return new_location(request.param)


# Processes


def test_of_eight_processes_that_create_the_table_at_once_one_is_granted(process):
    crowd = [process("pass") for _ in range(8)]
    for member in crowd:
        member.start("guard = join(); _ = bool(guard.request(str(os.getpid()), '/p', ttl=600))")
    assert sorted(member.result() for member in crowd) == [False] * 7 + [True]


@pytest.mark.slow
def test_none_of_eight_processes_that_write_flat_out_is_starved(process, join):
    crowd, guard = [process() for _ in range(8)], join()
    for number, member in enumerate(crowd):
        member(
            f"def work(me='{number}'): any(not guard.release(me, guard.request(me, me, ttl=9)) for _ in iter(int, 1))"
        )
        member("in_background(work)")
    start = guard.snapshot().seq, [member("_ = guard.stats().granted") for member in crowd]
    for events in range(500, 4001, 500):  # in steps, since Wine makes only some hundred a second
        until(lambda events=events: guard.snapshot().seq > start[0] + events)
    grants = [member("_ = guard.stats().granted") - before for member, before in zip(crowd, start[1], strict=True)]
    assert min(grants) > max(grants) / 5


def test_a_member_with_a_waiter_looks_for_the_dead_several_times_a_second(join):
    guard = join()
    join().request("alice", "/a")
    queued(Thread, guard, "bob", "/a")
    assert guard._runner._member.longest_sleep() < 0.5


@pytest.mark.posix
def test_a_killed_members_holds_end_although_its_child_lives_and_its_plain_names_locks_stay(process, join, location):
    victim, guard = process(member_ttl=1), join()
    victim("guard.request('alice', '/plain', ttl=600); tabs = [guard.connect('alice', grace=g) for g in (0, 500)]")
    victim("guard.request(tabs[0], '/swept'); guard.request(tabs[1], '/graced')")
    victim(
        "hold, pin = guard.hold('alice', '/hold'), guard.writing('alice', '/plain'); hold.__enter__(); pin.__enter__()"
    )
    victim("in_background(guard.acquire, 'bob', '/plain'); fork_a_child_that_lives_on()")
    until(lambda: waiting(guard) == ["bob"])
    carol = queued(Thread, guard, "carol", "/hold", "/swept")
    victim.kill()
    assert carol.outcome().agent == "carol"
    for snapshot in (guard.snapshot(), read_state(location)):
        assert [(lock.agent, lock.paths[0]) for lock in snapshot.locks][:2] == [
            ("alice", "/plain"),
            ("alice", "/graced"),
        ]
        assert (len(snapshot.locks), snapshot.pins, snapshot.waiters) == (3, (), ())
    assert 400 < guard.snapshot("/graced").locks[0].expires_at - guard.now() <= 500


@pytest.mark.posix
def test_a_lock_that_was_handed_to_a_stopped_waiter_ends_with_it(process, join):
    waiter, guard = process(member_ttl=3), join()
    lock = guard.request("alice", "/a")
    waiter("in_background(guard.acquire, 'bob', '/a')")
    until(lambda: waiting(guard))
    stop_between_turns(waiter, join)
    guard.release("alice", lock)
    assert held(guard) == [("bob", "/a")]
    waiter.kill()
    until(lambda: is_empty(guard))
    assert guard.stats().swept == 1


def stop_between_turns(member, join):
    """Stop it while a member of this process has the turn."""
    stops = []
    guard = join(clock=lambda: (stops and stops.pop()()) or time.time())
    stops.append(member.stop)
    guard.expire()


def test_owners_of_exclusive_say_where_they_run(process, join):
    other = process()
    theirs = other("block = guard.exclusive('/a'); _ = block.__enter__().agent")
    with join().exclusive("/b") as ours:
        assert f"process {other.pid} on " in theirs
        assert ours.agent != theirs


@pytest.mark.parametrize("scenario", ["inheritance", "pools"])
@pytest.mark.posix
@pytest.mark.slow
def test_forked_and_spawned_children_are_members_of_their_own(sandbox, location, scenario):
    result = python(
        sandbox, "-W", "ignore::DeprecationWarning", "-m", "tests.children.forks", scenario, location, cwd=PROJECT
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "survived\n", "")


@pytest.mark.posix
def test_greenlets_share_a_table(process):
    member = process(
        "from gevent import monkey; monkey.patch_all(); import gevent; guard = join(); inside, seen = [], []"
    )
    member(
        "def work(): block = guard.exclusive('/p'); block.__enter__(); inside.append(1); gevent.sleep(0.001); "
        "seen.append(len(inside)); inside.pop(); block.__exit__(None)"
    )
    assert member("gevent.joinall([gevent.spawn(work) for _ in range(10)], raise_error=True); _ = seen") == [1] * 10


# A member's end


def test_close_ends_waits_and_connections_and_a_running_block_stays_protected(join):
    guard, other = join(), join()
    other.request("bob", "/b")
    guard.request("alice", "/plain"), guard.request(guard.connect("alice"), "/tab")
    waiter = queued(Thread, guard, "alice", "/b")
    with guard.hold("alice", "/hold"):
        guard.close()
        assert isinstance(waiter.outcome(), GuardClosed)
        assert held(other) == [("bob", "/b"), ("alice", "/plain"), ("alice", "/hold")]
    assert held(other) == [("bob", "/b"), ("alice", "/plain")]


def test_a_clients_locks_outlast_an_orderly_restart_if_its_connection_has_a_grace(join):
    with join() as guard:
        lock = guard.request(guard.connect("alice", grace=30), "/doc")
    assert [adopted.token for adopted in join().connect("alice").adopt()] == [lock.token]


def test_a_close_whose_turn_goes_wrong_still_ends_the_waits(join):
    guard = join()
    guard.request("alice", "/a")
    waiter = queued(Thread, guard, "bob", "/a")
    with failing(guard, "dead", lambda members: 1 / 0):
        guard.close()
    assert isinstance(waiter.outcome(), GuardClosed)


def members_threads():
    return sum(thread.name.startswith("writeguard") for thread in threading.enumerate())


def test_a_newcomer_learns_of_an_endless_grace_and_a_dropped_connection_from_a_checkpoint(join):
    guard, early = join(), join()
    tab = guard.connect("alice", grace=math.inf)
    lock, kept = guard.request(tab, "/a", ttl=math.inf), guard.request(guard.connect("bob"), "/b")
    gc.collect()
    for _ in range(200):
        guard.release("carol", guard.request("carol", "/other"))
    late = join()
    guard.revoke(kept)
    early.now(), late.now()
    for member in (guard, early, late):
        assert [known.grace for known in member._runner.manager.state.connections.values()] == [math.inf]
    guard.close()
    assert late.snapshot().locks == (lock,)


def test_a_guard_that_is_closed_or_dropped_leaves_no_thread(location):
    gc.collect()
    before = members_threads()
    for end in (WriteGuard.close, id):
        guard = WriteGuard(state=SharedTable(location))
        guard.subscribe(id)
        guard.request(guard.connect("alice"), "/a")
        end(guard)
        del guard
        gc.collect()
        until(lambda: members_threads() <= before)
        assert read_state(location).locks == ()


# No answer


class Stall:
    """Through this clock, a member can be kept in the middle of a call, where it has the turn."""

    def __init__(self, join):
        self._inside, self._go_on = threading.Event(), None
        self.guard = join(clock=self._read)

    def _read(self):
        if (go_on := self._go_on) is not None:
            self._go_on = None
            self._inside.set()
            go_on.wait(PATIENCE)
            self._inside.clear()
        return time.time()

    @property
    def is_stalled(self):
        return self._inside.is_set()

    @contextmanager
    def during(self, call=WriteGuard.expire, *args, **options):
        """The call is made when the block ends, before any other member's."""
        self._inside.clear()
        go_on = self._go_on = threading.Event()
        result = in_thread(call, self.guard, *args, **options)
        assert self._inside.wait(PATIENCE)
        try:
            yield
        finally:
            go_on.set()
        result.result(PATIENCE)


def test_without_an_answer_nothing_is_granted_or_swept_and_what_is_let_go_lands_later(join):
    guard, stall = join(), Stall(join)
    locks = [guard.request(agent, f"/{agent}") for agent in ("alice", "bob", "carol")]
    tab, block = guard.connect("dave"), guard.hold("erin", "/erin")
    guard.request(tab, "/dave"), block.__enter__()
    waiter = queued(Thread, guard, "frank", "/carol")
    with stall.during(), impatient(guard, 0.2):
        for call in (
            lambda: guard.request("zoe", "/zoe"),
            lambda: guard.release_agent("bob"),
            lambda: guard.release("alice", locks[0]),
        ):
            with pytest.raises(Unavailable, match=r"within 0\.2 s"):
                call()
        assert tab.close() == ()
        with pytest.raises(LockLost):
            block.__exit__(None)
    assert held(guard) == [("bob", "/bob"), ("carol", "/carol")]
    stall.guard.revoke(locks[2])
    assert waiter.outcome().agent == "frank"


def test_a_wait_that_runs_out_with_no_answer_is_withdrawn_later(join):
    guard, stall = join(), Stall(join)
    stall.guard.request("alice", "/a")
    waiter = queued(Asyncio, guard, "bob", "/a", timeout=3)
    with stall.during(), impatient(guard, 0.3):
        assert isinstance(waiter.outcome(), Unavailable)
    until(lambda: not waiting(stall.guard))


def test_a_close_with_no_answer_says_so_and_lands_later(join):
    guard, stall = join(), Stall(join)
    guard.request(guard.connect("alice"), "/a")
    with stall.during(), impatient(guard, 0.3), pytest.raises(Unavailable):
        guard.close()
    until(lambda: is_empty(stall.guard))


@pytest.mark.parametrize(
    ("ttl", "use"),
    [
        (600, lambda guard, lock: guard.request("alice", "/a", key="k")),
        (600, lambda guard, lock: guard.renew("alice", lock)),
        (math.inf, lambda guard, lock: guard.renew_all("alice")),
    ],
    ids=["key", "renewal", "renewal that changes nothing"],
)
@pytest.mark.parametrize("used", ["before", "since"])
def test_a_late_release_leaves_a_lock_that_has_since_gone_to_another_call(join, ttl, use, used):
    guard, other = join(), join()
    lock = guard.request("alice", "/a", key="k", ttl=ttl)
    if used == "before":
        use(other, lock)
    with cut_off(guard):
        release_until_timed_out(guard, lock)
        if used == "since":
            use(other, lock)
    assert len(held(guard)) == (used == "since")


def release_until_cancelled(guard, lock):
    async def release():
        with anyio.move_on_after(0.01):
            await guard.aio.release("alice", lock)

    anyio.run(release)


def release_until_timed_out(guard, lock):
    with impatient(guard, 0.3), pytest.raises(Unavailable):
        guard.release("alice", lock)


def test_so_does_one_whose_caller_was_cancelled(join):
    guard, other = join(), join()
    lock = guard.request("alice", "/a")
    with cut_off(guard):
        release_until_cancelled(guard, lock)
        other.renew("alice", lock)
    assert held(guard) == [("alice", "/a")]


@pytest.mark.parametrize("release", [release_until_cancelled, release_until_timed_out])
def test_a_coarse_clock_does_not_make_a_renewal_seem_later_than_the_release(join, release):
    guard, other = join(), join()
    lock = guard.request("alice", "/a")
    other.renew("alice", lock)
    with cut_off(guard), pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard._runner._process, "monotonic", lambda: time.monotonic() - 0.016)  # a tick of Windows'
        release(guard, lock)
    assert held(guard) == []


def test_a_subscription_that_got_no_answer_hears_nothing(join):
    guard, other, refused, heard = join(), join(), [], []
    with losing_a_reply(guard, lands=True), pytest.raises(Unavailable):
        guard.subscribe(refused.append)
    guard.subscribe(heard.append)
    other.request("alice", "/a")
    until(lambda: heard)
    assert refused == []


@contextmanager
def failing(guard, name, stand_in):
    database = guard._runner._member.database
    setattr(database, name, stand_in)
    yield
    delattr(database, name)


def unreachable(*_):
    raise Unavailable("The link is cut.")


@contextmanager
def cut_off(guard):
    with ExitStack() as stack:
        for name in ("begin", "try_begin", "read"):
            stack.enter_context(failing(guard, name, unreachable))
        yield


@contextmanager
def losing_a_reply(guard, *, lands):
    """The next commit fails, and then the member is cut off until the block ends."""
    database = guard._runner._member.database
    commit = database.commit

    def stand_in(write, *args):
        if write is None:
            return commit(write, *args)
        database.begin = unreachable
        return unreachable(lands and commit(write, *args))

    with failing(guard, "commit", stand_in):
        yield
    del database.begin


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        lambda guard: guard.request("alice", "/a"),
        lambda guard: guard.acquire("alice", "/taken"),
        lambda guard: guard.hold("alice", "/a").__enter__(),
        lambda guard: guard.writing("alice", "/a", allow_unlocked=True).__enter__(),
        lambda guard: guard.request("bob", "/taken", key="k"),
        lambda guard: guard.connect("alice"),
    ],
)
def test_what_a_commit_with_no_reply_granted_is_given_back(join, call, lands):
    guard, other = join(), join()
    lock = other.request("bob", "/taken", key="k")
    with losing_a_reply(guard, lands=lands), pytest.raises(Unavailable):
        call(guard)
    snapshot = guard.snapshot()
    assert (snapshot.locks, snapshot.pins, snapshot.waiters) == ((lock,), (), ())
    assert guard._runner.manager.state.connections == {}
    assert guard.stats().granted + other.stats().granted - guard.stats().released == 1


@pytest.mark.parametrize("use", [lambda g: g.request("alice", "/a", key="k"), lambda g: g.renew_all("alice")])
def test_such_a_grant_stays_if_another_call_has_it(join, use):
    guard, other = join(), join()
    with losing_a_reply(guard, lands=True):
        with pytest.raises(Unavailable):
            guard.request("alice", "/a", key="k")
        assert use(other)
    assert held(guard) == [("alice", "/a")]


def test_a_grant_that_never_landed_does_not_take_the_next_lock_with_its_token(join):
    guard, other = (join(clock=lambda: 0) for _ in range(2))
    with losing_a_reply(guard, lands=False):
        with pytest.raises(Unavailable):
            guard.request("alice", "/a")
        assert other.request("alice", "/b").token == 1
    assert held(guard) == [("alice", "/b")]


@pytest.mark.parametrize("lands", [True, False])
def test_a_release_and_a_hand_over_come_through_a_commit_with_no_reply(join, lands):
    guard, events = join(), []
    lock = guard.request("alice", "/a")
    waiter = queued(Thread, guard, "bob", "/a")
    guard.subscribe(events.append)
    with losing_a_reply(guard, lands=lands):
        release = in_thread(guard.release, "alice", lock)
        until(lambda: guard._runner._member._failure)
    assert release.result(PATIENCE) is True
    assert (waiter.outcome(),) == guard.snapshot().locks
    guard.close()
    assert [event.kind for event in events] == ["released", "granted"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_no_await_blocks_the_loop(join, backend):
    guard, stall, started = join(), Stall(join), []

    async def enter(block):
        started.append(block)
        async with block:
            pass

    async def main():
        tab, running_block = await guard.aio.connect("alice"), guard.hold("bob", "/b")
        await running_block.__aenter__()
        async with anyio.create_task_group() as tasks:
            with stall.during():
                tasks.start_soon(running_block.__aexit__, None)
                for block in (guard.exclusive("/a"), guard.writing("carol", read="/c"), guard.events(), tab):
                    tasks.start_soon(enter, block)
                await anyio.wait_all_tasks_blocked()
                assert len(started) == 4

    anyio.run(main, backend=backend)
    assert is_empty(guard)


@pytest.mark.slow
def test_an_interrupt_at_any_point_of_a_call_strands_nothing_but_where_python_cannot_help_it(join, monkeypatch):
    guard, stranded = join(), set()

    def hold():
        with guard.hold("alice", "/a"):
            pass

    def interrupt():
        raise KeyboardInterrupt

    for point in itertools.count():
        handler = Handler(interrupt, point, monkeypatch)
        try:
            handler.during(hold)
        except KeyboardInterrupt:
            stranded.update(handler.place for lock in guard.snapshot().locks if guard.revoke(lock))
        if not handler.place:
            break
    assert point > 40
    assert stranded <= {("call", "__exit__")}  # which a run may skip, since a call sleeps only if it has to


def test_a_finalizer_on_the_members_own_thread_can_release_but_not_ask(join):
    actions, answers = [], []
    guard = join(clock=lambda: (actions and actions.pop()()) or time.time())
    lock = guard.request("alice", "/a")

    def finalizer():
        answers.append(guard.release("alice", lock))
        with pytest.raises(RuntimeError, match="finalizer"):
            guard.stats()

    actions.append(finalizer)
    guard.now()
    assert answers == [False]
    assert is_empty(guard)


# Time, events and agreement


def test_when_the_clock_steps_back_the_tables_time_goes_on_from_where_it_was(join):
    reading = [1000.0]
    first, second = (join(clock=lambda: reading[0]) for _ in range(2))
    lock = first.request("alice", "/a", ttl=10)
    reading[0] = 100.0
    assert second.now() == 1000
    reading[0] = 109.0
    assert first.request("bob", "/a").retry_after == 1
    reading[0] = 110.0
    assert second.request("bob", "/a").token == 1_010_000_000 > lock.token


def test_events_keep_their_numbers_through_a_restart_and_totals_add_up(join):
    first, second = join(), join()
    second.release("alice", first.request("alice", "/a"))
    assert [(stats.granted, stats.released) for stats in (first.stats(), second.stats())] == [(1, 0), (0, 1)]
    first.close(), second.close()
    guard, events = join(), []
    guard.subscribe(events.append)
    join().request("bob", "/b")
    assert until(lambda: events)[0].seq == 3


def test_a_subscriber_that_exits_does_not_stop_the_others(join, caplog):
    guard, heard = join(), []
    guard.subscribe(sys.exit), guard.subscribe(heard.append)
    guard.release("alice", guard.request("alice", "/a"))
    until(lambda: len(heard) == 2)
    assert "SystemExit" in caplog.text


def test_a_member_that_fell_behind_the_log_reloads(join):
    guard, other, events = join(), join(), []
    lock = other.request("alice", "/a")
    guard.subscribe(events.append)
    waiter = queued(Thread, guard, "bob", "/a")
    kept, revoked = guard.hold("carol", "/kept"), guard.hold("carol", "/revoked")

    async def main():
        async with guard.events() as stream:
            with cut_off(guard):
                other.release("alice", lock), other.revoke(other.snapshot("/revoked").locks[0])
                for _ in range(600):
                    other.release("dave", other.request("dave", "/d", note="n" * 1000))
            with pytest.raises(Lagged):
                await anext(stream)

    with kept, pytest.raises(LockLost), revoked:
        anyio.run(main)
        assert (kept.lost, revoked.lost) == (False, True)
        assert waiter.outcome().agent == "bob"
        other.request("erin", "/e")
        until(lambda: events[-1].lock.agent == "erin")
    assert events[2].seq - events[1].seq > 1200


def test_members_agree_on_the_style_but_for_its_root(join, tmp_path):
    join(style=FilePaths(tmp_path / "here")).request("alice", "src")
    assert not join(style=FilePaths(tmp_path / "there")).request("bob", "src/a.py")
    for style in (JsonPointers(), FilePaths(tmp_path, follow_symlinks=False)):
        with pytest.raises(StateError, match="path style"):
            join(style=style)


def test_the_limits_are_those_of_the_member_that_decides(join):
    strict, lax = join(limits=Limits(held_paths_per_agent=1)), join()
    lock = lax.request("alice", "/a", "/b")
    with pytest.raises(LimitExceeded):
        strict.request("alice", "/c")
    assert strict.release("alice", lock)
    assert strict.request("alice", "/c")


def test_a_wait_keeps_the_limits_of_its_own_member_whichever_serves_it(join):
    strict, lax = join(limits=Limits(held_paths_per_agent=1)), join()
    first, second = lax.request("alice", "/a"), lax.request("alice", "/b")
    lax.request("bob", "/bob")
    limited, unlimited = queued(Thread, strict, "bob", "/a"), queued(Thread, lax, "bob", "/b")
    lax.release("alice", first), strict.release("alice", second)
    assert (type(limited.outcome()), unlimited.outcome().agent) == (LimitExceeded, "bob")


def test_no_member_takes_a_cycle_for_a_deadlock_sooner_than_the_waits_own_member_would(join):
    patient, hasty = join(deadlock_after=None), join(deadlock_after=0)
    lock, _ = patient.request("alice", "/a"), patient.request("bob", "/b")
    queued(Thread, patient, "alice", "/b")
    bob = queued(Thread, patient, "bob", "/a")
    hasty.expire()
    assert waiting(hasty) == ["alice", "bob"]
    patient.release("alice", lock)
    assert bob.outcome().agent == "bob"


def test_a_description_pickles_and_checks_its_arguments():
    assert repr(pickle.loads(pickle.dumps(SharedTable("a.db", timeout=2)))) == repr(SharedTable("a.db", timeout=2.0))
    for location, options, error, named in (
        ("redis://user:secret@host", {}, ValueError, "redis:// URL. Pass the path"),
        ("sqlite:///a.db", {}, ValueError, "Pass the path"),
        ("", {}, ValueError, "location"),
        (None, {}, TypeError, "location"),
        ("a.db", {"timeout": 0}, ValueError, "timeout"),
        ("a.db", {"timeout": 1e300}, ValueError, "at most a day"),
        ("a.db", {"member_ttl": math.inf}, ValueError, "member_ttl"),
        ("a.db", {"on_corrupt": "ignore"}, ValueError, "on_corrupt"),
    ):
        with pytest.raises(error, match=named) as caught:
            SharedTable(location, **options)
        assert "secret" not in str(caught.value)


def test_a_snapshot_lists_the_members_and_what_each_holds(process, join, location):
    other, guard = process(), join()
    other("tab = guard.connect('alice'); guard.request(tab, '/tab'); guard.request('alice', '/plain', ttl=600)")
    with guard.exclusive("/held") as lock:
        for snapshot in (guard.snapshot(), read_state(location)):
            tokens = {member.pid: member.tokens for member in snapshot.members}
            assert tokens == {other.pid: (snapshot.locks[0].token,), os.getpid(): (lock.token,)}
            assert f"process {other.pid} on {platform.node()} holds /tab\n" in str(snapshot)
            assert Snapshot.from_json(snapshot.to_json()) == snapshot


def test_a_death_an_outage_and_its_end_are_each_one_line_in_the_log(process, join, caplog):
    def count(words):
        return sum(words in message for message in caplog.messages)

    caplog.set_level(logging.INFO, "writeguard")
    victim, guard, has_the_turn, goes_on = process(member_ttl=1), join(), threading.Event(), threading.Event()
    victim.kill()
    until(lambda: patiently(guard.now) and count(f"process {victim.pid} on"))
    caplog.clear()
    stalled = in_thread(join, clock=lambda: (has_the_turn.set(), goes_on.wait(), time.time())[-1])
    assert has_the_turn.wait(PATIENCE)
    for _ in range(2):
        with impatient(guard, 0.3), pytest.raises(Unavailable):
            guard.expire()
    goes_on.set()
    stalled.result(PATIENCE)
    until(lambda: patiently(guard.expire) == () and count("answers again"))
    assert [count(words) for words in ("is unavailable", "answers again", "dead")] == [1, 1, 0]
