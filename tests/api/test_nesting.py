"""Blocks exclude each other whatever their owners, unless one is inside the other."""

import asyncio
import contextvars
import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anyio
import pytest

from writeguard import Deadlock, Lock, LockConflict, LockLost, LockRegistry, LockTable, LockTimeout, NotLocked, Snapshot

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, held, in_thread, is_empty, until, waiting
from ..support.crowd import lost_updates, think


def enter(block):
    with block as lock:
        return lock


def elsewhere(function, *args, **options):
    """The result, or the error, of a call on another thread."""
    future = in_thread(function, *args, **options)
    return future.exception(PATIENCE) or future.result()


def queued_hold(guard, *args, **options):
    before = guard.stats().waiters
    future = in_thread(enter, guard.hold(*args, **options))
    until(lambda: guard.stats().waiters > before)
    return future


# Side by side


@pytest.mark.parametrize("owner", ["one name", "one connection"])
def test_threads_of_one_owner_lose_no_increment(guard, owner):
    owner, count = guard.connect("worker") if owner == "one connection" else "worker", [0]

    def add_one(_):
        with guard.hold(owner, "/n"):
            seen = count[0]
            think()
            count[0] = seen + 1

    assert lost_updates(add_one, lambda: count[0], each=5) == 0


def test_blocks_of_one_owner_conflict_only_where_they_overlap_and_one_writes(guard):
    with guard.hold("alice", "/a/b", read="/r"):
        assert elsewhere(enter, guard.hold("alice", "/a/c", read="/r", timeout=0)).within == ()
        for paths, read in ((["/a"], ()), (["/r/x"], ()), ([], "/a/b/c")):
            assert type(elsewhere(enter, guard.hold("alice", *paths, read=read, timeout=0))) is LockTimeout


def test_a_write_beside_its_owners_block_is_refused_and_the_refusal_names_within(guard):
    guard.request("alice", "/a")
    with guard.writing("alice", "/a/b") as pin:
        for refusal in (elsewhere(enter, guard.writing("alice", "/a")), elsewhere(guard.authorize, "alice", "/a")):
            assert (type(refusal), refusal.denied.conflicts[0].lock) == (LockConflict, pin)
            assert "alice itself, in another block, has held /a/b" in str(refusal)
            assert "Only if that block is waiting for this code, pass its lock as within=" in str(refusal)
        assert "within=" not in str(guard.request("bob", "/a"))
        assert "within=" not in str(guard.request(guard.connect("alice"), "/a"))


def test_a_plain_lock_never_conflicts_with_its_owners_blocks(guard):
    with guard.hold("alice", "/a"):
        assert elsewhere(guard.request, "alice", "/a")
        assert elsewhere(guard.conflicts, "alice", "/") == ()
    assert elsewhere(enter, guard.hold("alice", "/", timeout=0))


def test_a_snapshot_says_when_an_owner_waits_for_itself(guard):
    with guard.hold("alice", "/a") as outer, guard.writing("alice", "/a/b"):
        sibling = queued_hold(guard, "alice", "/a/c")
        [waiter] = (snapshot := guard.snapshot()).waiters
        assert (waiter.scoped, waiter.within, waiter.blocked_by) == (True, (), (outer.token,))
        assert f"behind its own block #{outer.token}, which it hasn't named with within=" in str(snapshot)
        assert f"inside #{outer.token}," in str(snapshot)
        assert Snapshot.from_json(snapshot.to_json()) == snapshot
    assert sibling.result(PATIENCE).within == ()


# Inside by the same caller


def test_nested_withs_of_one_owner_are_inside_each_other(guard):
    with guard.hold("alice", "/a") as first, guard.hold("alice", "/a", timeout=0) as second:
        with guard.writing("alice", "/a/b") as third:
            guard.authorize("alice", "/a")
        with pytest.raises(LockTimeout):
            enter(guard.hold("bob", "/a", timeout=0))
    assert (first.within, second.within, third.within) == ((), (first.token,), (first.token, second.token))


def test_a_block_that_was_left_in_another_context_is_not_around_the_next(guard):
    block = guard.hold("alice", "/a")
    block.__enter__()
    elsewhere(block.__exit__, None)
    assert enter(guard.hold("alice", "/a")).within == ()


def test_a_block_of_another_guard_is_not_around_it(guard, new_guard, clock):
    other = new_guard(clock=clock)
    with guard.hold("alice", "/a") as lock, ExitStack() as stack:
        twin = elsewhere(stack.enter_context, other.hold("alice", "/a"))
        assert twin.token == lock.token
        with pytest.raises(LockTimeout):
            enter(other.hold("alice", "/a", timeout=0))


@pytest.mark.tables("memory")
def test_two_tasks_that_share_one_context_are_two_callers(guard):
    async def hold(release):
        async with guard.hold("alice", "/a", timeout=0):
            await release.wait()

    async def main():
        context, release = contextvars.copy_context(), asyncio.Event()
        first, second = (asyncio.create_task(hold(release), context=context) for _ in range(2))
        await asyncio.wait([second])
        release.set()
        await first
        return second.exception()

    assert type(asyncio.run(asyncio.wait_for(main(), PATIENCE))) is LockTimeout


def test_each_outermost_exclusive_has_a_new_name(guard):
    with guard.exclusive("/a") as outer, guard.exclusive("/a") as inner:
        assert (inner.agent, inner.within) == (outer.agent, (outer.token,))
    with guard.exclusive("/a") as later:
        assert later.agent != outer.agent
        assert type(elsewhere(enter, guard.writing(outer.agent, "/a"))) is LockConflict  # a helper that came late


@pytest.mark.tables("memory")
def test_hundreds_of_open_blocks_are_all_around_the_next_and_each_lists_few(guard):
    with ExitStack() as stack:
        locks = [stack.enter_context(guard.hold("alice", f"/{number}")) for number in range(300)]
        assert enter(guard.hold("alice", "/", timeout=0))
        assert elsewhere(enter, guard.hold("bob", "/", within=locks[-1], timeout=0))
        assert type(elsewhere(enter, guard.hold("bob", "/150", within=locks[149], timeout=0))) is LockTimeout
    assert max(len(lock.within) for lock in locks) < 100


@pytest.mark.tables("memory")
def test_blocks_that_overlap_hand_over_hand_stay_inside_the_one_around_them_and_leave_nothing(guard):
    with guard.hold("alice", "/") as outer:
        (previous := guard.hold("alice", "/0")).__enter__()
        for number in range(1, 1000):
            lock = (block := guard.hold("alice", f"/{number}", timeout=0)).__enter__()
            previous.__exit__(None)
            previous = block
            if number == 100:
                gc.collect()
                objects = len(gc.get_objects())
        gc.collect()
        assert len(gc.get_objects()) < objects + 300
        assert lock.within == (outer.token, lock.token - 1)
        previous.__exit__(None)


# Inside by name


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_helpers_of_any_name_get_in_by_within_and_take_turns_there(guard, backend):
    count = 0

    async def helper(block):
        nonlocal count
        async with block:
            seen = count
            await anyio.sleep(0.001)
            count = seen + 1

    async def main():
        async with guard.hold("coder", "/notes") as lock, anyio.create_task_group() as tasks:
            for owner in ("coder", "coder", "reviewer", "reviewer"):
                tasks.start_soon(helper, guard.hold(owner, "/notes/today", within=lock))
            tasks.start_soon(helper, guard.exclusive("/notes", within=lock.token))

    anyio.run(main, backend=backend)
    assert (count, is_empty(guard)) == (5, True)


def test_within_makes_the_outer_owners_locks_its_own(guard):
    plain = guard.request("coder", "/docs")
    with guard.hold("coder", "/src") as lock:
        assert elsewhere(enter, guard.writing("reviewer", "/docs/a", "/src/a", within=lock)).within == (lock.token,)
        assert elsewhere(guard.authorize, "reviewer", "/docs/a", token=plain, within=lock) is None
        assert anyio.run(lambda: guard.aio.authorize("reviewer", "/src", within=lock)) is None
        assert type(elsewhere(enter, guard.writing("reviewer", "/else", within=lock))) is NotLocked
        with guard.hold("reviewer", "/docs", "/new", within=lock, timeout=0):
            assert guard.request("coder", "/new")
            assert guard.connect("coder").adopt([plain]) == ()
    with pytest.raises(LockConflict):
        guard.authorize("reviewer", "/docs/a")


def test_token_names_a_block_only_for_its_own_owner(guard):
    with guard.hold("alice", "/a"), guard.hold("alice", "/a/b") as inner:
        assert inner.token in elsewhere(enter, guard.writing("alice", "/a/b", token=inner)).within
        assert type(elsewhere(enter, guard.writing("bob", "/a/b", token=inner))) is LockConflict


def test_a_block_stays_protected_and_inside_the_others_if_the_one_around_it_ends(guard):
    with guard.hold("alice", "/a"), ExitStack() as stack:
        with guard.hold("alice", "/a/b") as middle:
            inner = elsewhere(stack.enter_context, guard.hold("bob", "/a/b/c", within=middle))
        assert type(elsewhere(enter, guard.hold("carol", "/a/b", within=inner.within[0], timeout=0))) is LockTimeout
        assert elsewhere(enter, guard.hold("carol", "/a", within=inner, timeout=0))


def test_a_wait_is_told_if_the_block_that_it_named_ends(guard):
    with ExitStack() as stack:
        with guard.hold("alice", "/a") as outer:
            elsewhere(stack.enter_context, guard.hold("first", "/a", within=outer))
            second = queued_hold(guard, "second", "/a", within=outer)
        error = second.exception(PATIENCE)
        assert (type(error), error.token, held(guard)) == (LockLost, outer.token, [("first", "/a")])


BLOCKS = {
    "hold": lambda guard, within: enter(guard.hold("alice", "/a", within=within)),
    "exclusive": lambda guard, within: enter(guard.exclusive("/a", within=within)),
    "writing": lambda guard, within: enter(guard.writing("alice", "/a", allow_unlocked=True, within=within)),
    "authorize": lambda guard, within: guard.authorize("alice", "/a", allow_unlocked=True, within=within),
}


@pytest.mark.parametrize("call", BLOCKS.values(), ids=BLOCKS)
def test_a_bad_within_is_named_and_changes_nothing(guard, call):
    ended, plain = enter(guard.hold("alice", "/a")), guard.request("alice", "/b")
    with guard.hold("alice", "/c") as running:
        before, block = guard.snapshot(), guard.hold("alice", "/d")
        for within, error, cause in (
            (ended, LockLost, f"#{ended.token} has ended"),
            (0, LockLost, "#0 has ended"),
            (plain, ValueError, "from request or acquire"),
            (plain.token, ValueError, "from request or acquire"),
            (enter(guard.writing("alice")), ValueError, "no paths"),
            (block, TypeError, "with ... as"),
            (str(running.token), TypeError, "within must be"),
            (guard.request("bob", "/c"), TypeError, "not Denied"),
            (True, TypeError, "within must be"),
            (2**70, ValueError, "too large"),
        ):
            with pytest.raises(error, match=cause):
                call(guard, within)
        assert guard.snapshot() == before
        enter(block)


# Inside because only its owner's holds cover it


def test_a_write_that_only_its_owners_holds_cover_is_inside_the_outermost(guard):
    with guard.hold("alice", "/a") as outer:
        assert elsewhere(enter, guard.writing("alice", "/a/b")).within == (outer.token,)
        assert elsewhere(guard.authorize, "alice", "/a/b") is None
        assert type(elsewhere(enter, guard.writing("alice", "/a/b", allow_unlocked=True))) is LockConflict
        with guard.hold("alice", "/a/b") as inner:
            assert elsewhere(enter, guard.writing("alice", "/a/b")).denied.conflicts[0].lock == inner
        guard.request("alice", "/a")
        assert type(elsewhere(enter, guard.writing("alice", "/a/b"))) is LockConflict


def test_but_not_if_it_is_inside_something_else(guard):
    def from_its_own_block():
        with guard.hold("alice", "/b"):
            enter(guard.writing("alice", "/a"))

    with guard.hold("alice", "/a"):
        assert type(elsewhere(from_its_own_block)) is LockConflict


# Order and deadlocks


def test_only_a_call_inside_a_block_passes_the_waiters_that_it_holds_up(guard):
    with guard.hold("alice", "/doc/a") as lock:
        bob = queued(Thread, guard, "bob", "/doc", ttl=60)
        assert enter(guard.hold("alice", "/doc/b", timeout=0))
        assert elsewhere(enter, guard.hold("carol", "/doc/b", within=lock, timeout=0))
        sibling = elsewhere(enter, guard.hold("alice", "/doc/b", timeout=0))
        assert [waiter.agent for waiter in sibling.denied.waiters] == ["bob"]
        # A plain call counts as inside its owner's blocks, and those that its caller is running.
        assert guard.release("alice", elsewhere(guard.request, "alice", "/doc/b"))
        assert guard.release("carol", guard.request("carol", "/doc/b"))
        assert not elsewhere(guard.request, "carol", "/doc/b")
    assert bob.outcome().paths == ("/doc",)


def test_five_slow_calls_of_one_agent_are_no_deadlock(new_guard):
    guard = new_guard(deadlock_after=0)
    guard.request("coder", "/notes", ttl=60)

    def call(_):
        with guard.hold("coder", "/notes/a"):
            until(lambda: guard.stats().waiters == len(left) - 1)
            left.pop()

    left = [*range(5)]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(call, range(5)))
    assert (left, guard.stats().deadlocks) == ([], 0)


@pytest.mark.parametrize("inner", ["hold", "exclusive"])
def test_two_callers_of_one_name_that_cross_are_told_of_their_deadlock(new_guard, inner):
    guard = new_guard(deadlock_after=0.02)

    def move(source, target):
        with guard.hold("alice", source):
            until(lambda: guard.stats().granted >= 2)
            return enter(guard.hold("alice", target) if inner == "hold" else guard.exclusive(target))

    moves = [in_thread(move, "/x", "/y"), in_thread(move, "/y", "/x")]
    errors = [error for move in moves if (error := move.exception(PATIENCE))]
    assert [(type(error), len(error.cycle)) for error in errors] == [(Deadlock, 2)]


def test_a_child_task_behind_its_parents_block_gets_a_deadlock_that_names_within(new_guard):
    guard = new_guard(deadlock_after=0.02)

    async def child(**options):
        async with guard.hold("coder", "/src/a.py", **options):
            pass

    async def main():
        async with guard.hold("coder", "/src") as lock:
            with pytest.raises(Deadlock, match="pass its lock as within=") as caught:
                await asyncio.create_task(child())
            assert (caught.value.cycle, caught.value.denied.conflicts[0].lock) == (("coder",), lock)
            with pytest.raises(LockTimeout, match="within="):
                await asyncio.create_task(child(timeout=0.1))
            await asyncio.create_task(child(within=lock))

    asyncio.run(main())


def test_a_task_that_was_started_before_a_block_of_its_owner_just_waits_for_it(new_guard):
    guard = new_guard(deadlock_after=0)

    async def worker(go):
        await go.wait()
        async with guard.hold("coder", "/a") as lock:
            return lock

    async def main():
        async with guard.hold("coder", "/a"):
            task = asyncio.create_task(worker(go := asyncio.Event()))
        async with guard.hold("coder", "/a"):
            go.set()
            while not (task.done() or (await guard.aio.stats()).waiters):
                await asyncio.sleep(0)
        return await task

    assert asyncio.run(main()).within == ()


def test_a_caller_that_waits_for_ever_for_its_own_block_of_another_name_gets_a_deadlock(new_guard):
    guard = new_guard(deadlock_after=0.02)
    with guard.hold("coder", "/src"):
        for wait in (lambda: enter(guard.hold("reviewer", "/src/a.py")), lambda: guard.acquire("reviewer", "/src")):
            with pytest.raises(Deadlock, match="within="):
                wait()
    assert waiting(guard) == []


@pytest.mark.slow
def test_a_wait_that_is_long_behind_a_block_of_its_owner_or_context_is_logged_once(new_guard, caplog):
    guard = new_guard()

    def warnings():
        return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]

    async def child(owner, path):
        async with guard.hold(owner, path):
            pass

    async def main():
        stranger = asyncio.create_task(child("stranger", "/src/c.py"))
        async with guard.hold("coder", "/src"):
            subagent = asyncio.create_task(child("reviewer", "/src/a.py"))
            sibling = in_thread(enter, guard.hold("coder", "/src/b.py"))
            while len(warnings()) < 2:
                await asyncio.sleep(0.05)
            assert min(guard.now() - waiter.since for waiter in guard.snapshot().waiters) > 9
            await asyncio.to_thread(until, lambda: guard.now() - guard.snapshot().waiters[-1].since > 11)
        await asyncio.gather(stranger, subagent, asyncio.wrap_future(sibling))

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert sorted(text.partition("itself. ")[2].split()[0] for text in warnings()) == ["coder", "reviewer"]
    assert all("within=" in text for text in warnings())


# Slips


@pytest.mark.tables("memory")
def test_a_block_that_is_never_entered_warns_at_its_line(guard):
    for make in (lambda: guard.hold("a", "/x"), lambda: guard.exclusive("/x"), lambda: guard.writing("a", "/x")):
        with pytest.warns(RuntimeWarning, match=r"(hold|exclusive|writing)\(\) on /x was never entered") as caught:
            make()
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.tables("memory")
def test_an_owner_that_is_a_path_is_refused(guard):
    calls = [guard.hold, guard.writing, guard.request, guard.acquire, guard.authorize, guard.conflicts]
    calls += [
        guard.release_under,
        lambda *args: guard.connect(args[0]),
        lambda *args: LockRegistry.conflicts([], *args),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="'/old', which is a path"):
            call("/old", "/new")
    assert guard.request("#1", "/a")


# The registry


def test_the_registry_answers_for_a_plain_lock_unless_it_is_asked_about_a_block():
    table = LockTable([Lock(1, "coder", ("/docs",))])
    table.add(outer := LockRegistry.decide(table, "coder", "/src", token=2, scoped=True))
    assert LockRegistry.conflicts(table, "coder", "/") == ()
    assert [conflict.lock for conflict in LockRegistry.conflicts(table, "coder", "/", scoped=True)] == [outer]
    table.add(inner := LockRegistry.decide(table, "reviewer", "/", token=3, scoped=True, within=outer))
    assert (inner.scoped, inner.within) == (True, (2,))
    for locks in (table, list(table)[::-1]):
        assert LockRegistry.conflicts(locks, "coder", "/") == ()
        assert LockRegistry.conflicts(locks, "helper", "/", within=3) == ()
        assert LockRegistry.decide(locks, "helper", "/src", token=4, within=2).conflicts[0].lock == inner
    for within, error in ((1, ValueError), (9, LockLost), ("2", TypeError)):
        with pytest.raises(error):
            LockRegistry.conflicts(table, "helper", "/", within=within)
