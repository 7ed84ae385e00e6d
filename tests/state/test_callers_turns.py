"""A plain call takes the turn on its own thread, where the program's signal handlers can come between any two steps."""

import itertools
import threading

import pytest

from writeguard import LockLost, Unavailable
from writeguard.state._shared.member import LocalMember

from ..simulator.judge import everything_in
from ..support.callers import Thread, queued
from ..support.common import PATIENCE, held, in_thread, is_empty, until
from ..support.handlers import Handler
from ..support.members import SHARED_KINDS
from .conftest import at_rest, impatient


@pytest.fixture(params=SHARED_KINDS)
def location(request, new_location):
    return new_location(request.param)


@pytest.fixture
def turns(monkeypatch):
    """The thread of each turn. No member looks round of its own accord meanwhile."""
    threads, take_turn = [], LocalMember._take_turn

    def spy(*args, **options):
        threads.append(threading.current_thread())
        take_turn(*args, **options)

    monkeypatch.setattr(LocalMember, "_take_turn", spy)
    monkeypatch.setattr("writeguard.state._shared.member.IDLE_POLL", 600)
    return threads


def at_each_point(prepare, action, monkeypatch, stride=1):
    """Make the call that `prepare` returns once for each place where a handler can run. Yields (place, raised)."""
    for point in itertools.count(0, stride):
        call, handler, raised = prepare(), Handler(action, point, monkeypatch), None
        try:
            handler.during(call)
        except BaseException as error:
            raised = error
        if not handler.place:
            assert (point > 100, raised) == (True, None)
            return
        yield handler.place, raised


def agree(*guards):
    for guard in guards * 2:
        guard.stats()
    first, *others = (everything_in(guard._runner.manager.state) for guard in guards)
    return all(other == first for other in others)


def test_a_plain_call_takes_the_turn_itself_unless_it_would_serve_others(join, turns):
    guard = at_rest(join())
    turns.clear()
    assert guard.request("alice", "/a")
    assert turns == [threading.current_thread()]
    waiter = queued(Thread, guard, "bob", "/a")
    turns.clear()
    assert guard.revoke(guard.snapshot().locks[0])
    assert waiter.outcome()
    assert threading.current_thread() not in turns


@pytest.mark.parametrize(
    ("name", "error"), [("request", TimeoutError), ("release", KeyboardInterrupt), ("acquire", KeyboardInterrupt)]
)
@pytest.mark.slow
def test_an_interrupt_anywhere_reaches_the_caller_and_loses_nothing(join, location, monkeypatch, name, error):
    guard, other, now = join(history=5), join(), {}

    def prepare():
        now["block"] = guard.hold("carol", "/revoked")
        revoked, lock = now["block"].__enter__(), guard.request("alice", "/mine")
        other.request("bob", "/taken")
        at_rest(guard)
        other.revoke(revoked)  # which the interrupted turn is likely the first to hear of
        return {
            "request": lambda: guard.request("alice", "/new"),
            "release": lambda: guard.release("alice", lock),
            "acquire": lambda: guard.acquire("alice", "/new", timeout=5),
        }[name]

    def interrupt():
        raise error

    monkeypatch.setattr("writeguard.state._shared.member.LocalMember._who_must_hear", lambda member, changes: ((), ()))
    for place, raised in at_each_point(prepare, interrupt, monkeypatch, 3 if "://" in location else 1):
        assert type(raised) is error, place
        assert agree(guard, other)
        assert ("alice", "/new") not in held(other)
        with pytest.raises(LockLost):
            now["block"].__exit__(None)
        other.release_agent("alice"), other.release_agent("bob")
        assert is_empty(guard)


def test_the_turn_is_let_go_after_an_interrupt_although_the_program_makes_no_other_call(join, monkeypatch, turns):
    guard, other = at_rest(join()), join(timeout=PATIENCE / 3)

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(guard._runner._member, "_read_the_time", interrupt)
    with pytest.raises(KeyboardInterrupt):
        guard.request("alice", "/a")
    assert other.request("bob", "/a")


@pytest.mark.slow
def test_a_handler_anywhere_can_release_and_never_hangs(join, monkeypatch):
    guard, locks, refusals = join(), [], []

    def prepare():
        locks.append(guard.request("alice", "/a"))
        at_rest(guard)
        return lambda: guard.request("bob", "/b")

    def handler():
        try:
            guard.now()
        except RuntimeError as refusal:
            refusals.append(refusal)
        guard.release("alice", locks.pop())

    for place, raised in at_each_point(prepare, handler, monkeypatch, 3):
        assert (raised, held(guard)) == (None, [("bob", "/b")]), place
        guard.release_agent("bob")
    assert "signal handler" in str(refusals[0])


def test_a_call_gives_up_on_a_turn_that_stays_taken(join):
    guard, inside, leave = join(), threading.Event(), threading.Event()
    stuck = join(timeout=2 * PATIENCE, clock=lambda: (inside.is_set() and leave.wait(PATIENCE)) or 1e9)
    at_rest(guard)
    inside.set()
    blocked = in_thread(stuck.expire)
    until(lambda: stuck._runner._member.database._has_turn)
    with impatient(guard, 0.3):
        assert isinstance(in_thread(guard.request, "alice", "/a").exception(PATIENCE / 3), Unavailable)
    leave.set()
    blocked.exception(PATIENCE)
    assert is_empty(join())


def test_a_block_that_its_caller_began_hears_of_its_end_with_no_further_call(join, turns):
    guard, other = at_rest(join()), join()
    block = guard.hold("alice", "/a")
    other.revoke(block.__enter__())
    until(lambda: block.lost)


@pytest.mark.posix
def test_waking_a_member_that_has_just_died_sends_no_sigpipe(process, join):
    holder, waiter = process("guard = join(); lock = guard.request('alice', '/a', ttl=600)"), process()
    holder("signal.signal(signal.SIGPIPE, signal.SIG_DFL); member = guard._runner._member")
    waiter("in_background(guard.acquire, 'bob', '/a')")
    until(lambda: holder("_ = len(guard.snapshot().waiters)"))
    holder("member.database.dead = lambda members: []")  # as if it died just after that look
    waiter.kill()
    assert holder("at_rest(guard); _ = guard.release('alice', lock)") is True


@pytest.mark.posix
def test_a_child_that_a_handler_forks_in_the_turn_can_exit_without_harm(process, join):
    member = process()
    member("member = guard._runner._member; commit = member._append")
    member("def fork(*args): (child := os.fork()) or sys.exit(); os.waitpid(child, 0); commit(*args)")
    member("at_rest(guard); member._append = fork; _ = guard.request('alice', '/a', ttl=600); del member._append")
    assert member("_ = bool(guard.request('alice', '/b', ttl=600))") is True
    assert held(join()) == [("alice", "/a"), ("alice", "/b")]
