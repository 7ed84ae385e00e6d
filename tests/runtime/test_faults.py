"""Interrupts, re-entry and forks."""

import gc
import itertools
import logging
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import pytest

from writeguard import Deadlock, Disconnected, Lock, LockLost, LockTimeout, NotLocked, WriteGuard
from writeguard._platform import clocks
from writeguard._runtime.operations import DROP, FAIL, RAISE, Operation
from writeguard.state import StateFile, read_state
from writeguard.testing import ManualClock

from ..support.callers import SteppedLoop
from ..support.common import PATIENCE, PROJECT, held, in_thread, is_empty, python, replayed
from ..support.consistency import check_guard
from ..support.handlers import Handler
from ..support.quick import slow_except


@contextmanager
def busy_guard(state=None):
    """A guard with a bit of everything, for an operation to be interrupted in."""
    clock, loop = ManualClock(), SteppedLoop()
    guard = WriteGuard(clock=clock, deadlock_after=0, state=state, history=2)
    s = SimpleNamespace(guard=guard, clock=clock, loop=loop, heard=[])
    s.stream = loop.finish(guard.events().__aenter__())
    guard.subscribe(s.heard.append)
    s.tab, s.new_tab = guard.connect("alice", grace=5), guard.connect("alice")
    s.lock = guard.request(s.tab, "/a/b/c", "/x", read="/r", ttl=10, key="k")
    guard.request(s.tab, "/a/b/d")
    guard.request("bob", "/b", read="/r", ttl=20)
    waits = [("carol", "/a/b/c"), ("dave", "/a/b/c"), (s.tab, "/b")]
    s.tasks = [loop.start(guard.acquire_async(owner, path, ttl=30)) for owner, path in waits]
    try:
        yield s
    finally:
        guard.close()
        loop.turn()
        for task in s.tasks:
            task.cancelled() or task.exception()
        loop.close()


def enter_and_leave(block):
    with block:
        pass


def time_out(s):
    with suppress(LockTimeout):
        s.guard.acquire("eve", "/x", timeout=0.002)


def close_a_cycle(s):
    with suppress(Deadlock):
        s.guard.acquire("bob", "/x")


def refused_after_expiry(s):
    s.clock.advance(10)
    with suppress(NotLocked):
        s.guard.authorize("eve", "/free")


OPERATIONS = {
    "request": lambda s: s.guard.request(s.tab, "/a/b/c/d", "/n", read="/r/1", ttl=1, key="j"),
    "release": lambda s: s.guard.release(s.tab, s.lock),
    "release_under": lambda s: s.guard.release_under(s.tab, "/"),
    "release_agent": lambda s: s.guard.release_agent("alice"),
    "revoke": lambda s: s.guard.revoke(s.lock),
    "renew": lambda s: s.guard.renew(s.tab, s.lock, 1),
    "renew_all": lambda s: s.guard.renew_all(s.tab, 2),
    "expire": lambda s: (s.clock.advance(10), s.guard.expire()),
    "refusal": refused_after_expiry,
    "writing": lambda s: enter_and_leave(s.guard.writing(s.tab, "/x/1")),
    "hold": lambda s: enter_and_leave(s.guard.hold("eve", "/n")),
    "since": lambda s: enter_and_leave(s.guard.hold("eve", "/n", since=s.guard.stamp())),
    "acquire": time_out,
    "deadlock": close_a_cycle,
    "connect": lambda s: s.guard.connect("eve").close(),
    "grace": lambda s: s.tab.close(),
    "adopt": lambda s: s.new_tab.adopt([s.lock]),
}


def at_each_point(operation, action, monkeypatch, stride=1, state=lambda point: None):
    """Run the operation once for each place where Python can run a signal handler, with `action` as the handler."""
    for point in itertools.count(0, stride):
        with busy_guard(state(point)) as s:
            handler = Handler(partial(action, s), point, monkeypatch)
            with suppress(KeyboardInterrupt, LockLost, RuntimeError):
                handler.during(lambda s=s: operation(s))
            if not handler.place:
                assert point > 10
                return
            yield s


def interrupt(s):
    raise KeyboardInterrupt


def check_whole(s):
    guard = s.guard
    check_guard(guard)  # before any other call could mend it
    assert not guard._runner._needs_repair
    snapshot = guard.snapshot()
    s.loop.turn()
    served = sum(task.done() for task in s.tasks)
    assert served + len(snapshot.waiters) == len(s.tasks), "a waiter left the queue and was never woken"
    assert all(
        type(task.exception() or task.result()) in (Lock, Disconnected, Deadlock) for task in s.tasks if task.done()
    )
    events = [s.loop.finish(anext(s.stream)) for _ in range(snapshot.seq)]
    assert replayed(s.stream.snapshot, events) == snapshot.locks
    assert s.heard == [event for event in events if event in s.heard]
    assert len(s.heard) >= len(events) - 1
    ended = [event.lock for event in events if event.kind not in ("granted", "updated")]
    assert ended[-1:] in ([], [entry.lock for entry in guard.history() if entry.lock in ended][-1:])
    return snapshot


def check_it_goes_on(s):
    while not is_empty(s.guard):
        snapshot = s.guard.snapshot()
        for lock in snapshot.locks + snapshot.pins:
            s.guard.revoke(lock)
    assert s.guard.request("zoe", "/")
    check_guard(s.guard)


@pytest.mark.parametrize("name", slow_except(OPERATIONS, "request", "release", "writing", "acquire"))
def test_an_interrupt_at_any_call_leaves_a_whole_guard(name, monkeypatch):
    for s in at_each_point(OPERATIONS[name], interrupt, monkeypatch):
        check_whole(s)
        check_it_goes_on(s)


@pytest.mark.parametrize("error", [LockLost(1), RuntimeError("from a re-entered call")], ids=["ours", "runtime"])
def test_a_handlers_own_error_is_not_taken_for_a_refusal_or_a_closed_loop(error, monkeypatch):
    def fail(s):
        raise error.with_traceback(None)

    for s in at_each_point(OPERATIONS["release"], fail, monkeypatch):
        check_whole(s)
        assert not any(task.exception() for task in s.tasks if task.done())


@pytest.mark.parametrize("name", ["request", "release", "renew", "writing"])
@pytest.mark.slow
def test_after_an_interrupt_the_state_file_agrees_with_the_guard(name, monkeypatch, tmp_path):
    paths = []
    monkeypatch.setattr(clocks, "wall_time", lambda: 0.0)  # so that no lease ends for the reader

    def state(point):
        paths.append(tmp_path / f"{point}.db")
        return StateFile(paths[-1])

    for s in at_each_point(OPERATIONS[name], interrupt, monkeypatch, stride=3, state=state):
        snapshot, saved = check_whole(s), read_state(paths[-1])
        assert (saved.locks, saved.pins) == (snapshot.locks, snapshot.pins)
        assert [waiter.agent for waiter in saved.waiters] == [waiter.agent for waiter in snapshot.waiters]


def test_an_interrupted_hold_or_pin_is_stranded_only_where_python_cannot_help_it(monkeypatch):
    for name in ("hold", "writing"):
        snapshots = [s.guard.snapshot() for s in at_each_point(OPERATIONS[name], interrupt, monkeypatch)]
        stranded = [x for x in snapshots if any(lock.scoped for lock in x.locks + x.pins)]
        assert len(stranded) == 1  # on the way into __exit__


def test_an_interrupted_close_can_be_repeated(monkeypatch):
    for s in at_each_point(lambda s: s.guard.close(), interrupt, monkeypatch):
        s.guard.close()
        s.loop.turn()
        assert s.tab.closed
        assert all(task.done() for task in s.tasks)


@pytest.mark.parametrize("name", ["request", "release_agent", "expire", "hold", "acquire"])
@pytest.mark.slow
def test_a_release_that_re_enters_at_any_call_takes_effect(name, monkeypatch):
    results = set()

    def handler(s):
        results.add(len(s.guard.release_agent("bob")))
        try:
            s.guard.stats()
        except RuntimeError as error:
            results.add("signal handler" in str(error) and "refused")

    for s in at_each_point(OPERATIONS[name], handler, monkeypatch):
        assert not s.guard._runner.manager.state.claims.is_an_owner("bob")
        check_whole(s)
    assert results == {0, 1, "refused"}


class Trap:
    """A clock that runs something once, under the guard's mutex."""

    def __init__(self):
        self.actions = []

    def __call__(self):
        while self.actions:
            self.actions.pop()()
        return 0


def test_a_finalizer_that_runs_under_the_mutex_releases_when_the_call_ends():
    clock = Trap()
    guard = WriteGuard(clock=clock)

    def worker():
        with guard.connect("alice") as tab, guard.hold(tab, "/a"), guard.writing(tab, "/a"):
            guard.request(tab, "/b")
            yield

    cycle = [worker()]
    cycle.append(cycle)
    next(cycle[0])
    clock.actions += [gc.collect, cycle.clear]
    del cycle
    assert not guard.request("bob", "/a")
    assert not guard._runner.manager.state.claims.by_token


def test_re_entered_releases_answer_as_if_nothing_was_held(caplog):
    clock, answers = Trap(), []
    guard = WriteGuard(clock=clock)
    locks = [guard.request("alice", f"/{number}") for number in range(4)]
    guard.subscribe((events := []).append)
    calls = [
        lambda: guard.release("bob", locks[3]),
        lambda: guard.release("alice", locks[0]),
        lambda: guard.revoke(locks[1]),
        lambda: guard.release_under("alice", "/2"),
    ]
    clock.actions.append(lambda: answers.extend(call() for call in calls))
    assert len(guard.snapshot().locks) == 4
    assert answers == [False, False, None, ()]
    assert held(guard) == [("alice", "/3")]
    assert [event.at for event in events] == [0, 0, 0]
    assert caplog.messages[0].startswith("A release from a finalizer")
    assert "belongs to alice" in caplog.text


def test_a_re_entered_close_closes_when_the_call_ends():
    clock = Trap()
    guard = WriteGuard(clock=clock)
    clock.actions += [lambda: guard.release_agent("alice"), guard.close]
    assert guard.request("alice", "/a")
    assert repr(guard) == "<WriteGuard closed>"


def test_log_handlers_run_outside_the_mutex(monkeypatch):
    clock, seen = Trap(), []
    guard = WriteGuard(clock=clock)
    handler = logging.Handler()
    handler.emit = lambda record: seen.append(in_thread(guard.stats).result(PATIENCE).locks)
    monkeypatch.setattr(logging.getLogger("writeguard"), "handlers", [handler])
    lock = guard.request("alice", "/a")
    clock.actions.append(lambda: guard.release("bob", lock))
    guard.now()
    assert seen == [1]


@pytest.mark.posix
@pytest.mark.parametrize("scenario", ["interrupts", "re-entry", "fork", "orphan", "reopen"])
def test_with_real_signals_and_forks(sandbox, scenario):
    result = python(sandbox, "-W", "ignore::DeprecationWarning", "-m", "tests.children.faults", scenario, cwd=PROJECT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "survived\n", "")


def test_only_an_error_that_broke_in_costs_a_repair_and_only_one(guard, monkeypatch):
    repairs, repair = [], guard._runner._dispatcher.repair
    monkeypatch.setattr(guard._runner._dispatcher, "repair", lambda now: repairs.append(repair(now)))
    guard.subscribe(id)
    guard.request("alice", "/a")
    with pytest.raises(NotLocked):
        guard.authorize("alice", "/b")
    assert guard.stats().locks == 1
    assert repairs == []
    with pytest.raises(ZeroDivisionError):
        guard._runner.run(Operation(lambda manager, now, number: 1 / number, True, True, RAISE, FAIL, DROP), 0)
    assert guard.stats().locks == 1
    assert len(repairs) == 1


@pytest.mark.slow
def test_an_interrupted_adoption_moves_all_of_its_locks_or_none(monkeypatch):
    def adopt_two_that_overlap(s):
        s.new_tab.adopt([s.lock, s.guard.request(s.tab, "/x/1")])

    for s in at_each_point(adopt_two_that_overlap, interrupt, monkeypatch):
        assert (
            len({lock.connection for lock in check_whole(s).locks if lock.agent == "alice" and "/x" in str(lock.paths)})
            == 1
        )
