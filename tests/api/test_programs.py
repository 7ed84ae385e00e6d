"""Random programs of nested, sibling and same-owner blocks, as real tasks. Each ends, and loses no increment."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from writeguard import Deadlock, LockConflict, WriteGuard

from ..support import naive
from ..support.common import PATIENCE, is_empty

PATHS = ["/", "/a", "/a/x", "/a/y", "/b", "/b/x"]
LEAVES = ["/a/x", "/a/y", "/b/x"]


class Program:
    """With `can_deadlock` false, a block only ever takes what lies within the one around it."""

    def __init__(self, guard, seed, seen):
        self.guard, self.chance, self.seen = guard, random.Random(seed), seen
        self.can_deadlock = self.chance.random() < 0.6
        self.owners = ["alice", "bob", guard.connect("alice")][: self.chance.choice([1, 1, 2, 3])]
        self.counts, self.made, self.running = Counter(), Counter(), {}

    async def run(self):
        calls = (self.call(self.chance.choice(self.owners), None, (), {}) for _ in range(self.chance.randint(2, 5)))
        await asyncio.wait_for(asyncio.gather(*calls), PATIENCE)
        assert self.counts == self.made
        assert is_empty(self.guard)

    async def call(self, owner, outer, around, options):
        """`around` has the tokens of the blocks that the program means this one to be inside."""
        paths = [path for path in PATHS if self.can_deadlock or outer is None or naive.under(path, outer.paths[0])]
        path, is_write = self.chance.choice(paths), outer is not None and self.chance.random() < 0.2
        if is_write:
            block = self.guard.writing(owner, path, allow_unlocked=True, **options)
        else:
            block = self.guard.hold(owner, path, **options)
        try:
            async with block as lock, self.noted(lock, around):
                await self.body(owner, lock, (*around, lock.token))
        except Deadlock:
            assert self.can_deadlock
            self.seen["deadlock"] += 1
        except LockConflict:
            assert is_write
            self.seen["refused write"] += 1

    @asynccontextmanager
    async def noted(self, lock, around):
        beside = [path for token, path in self.running.items() if token not in around]
        assert not any(naive.overlap(lock.paths[0], path) for path in beside), "two conflicting blocks run at once"
        self.running[lock.token] = lock.paths[0]
        try:
            yield
        finally:
            del self.running[lock.token]

    async def body(self, owner, lock, around):
        chance = self.chance
        step = chance.choice(["add", "nest", "delegate", "slip"]) if len(around) < 4 else "add"
        await asyncio.sleep(0)
        if step == "nest":
            await self.call(owner, lock, around, {})
        elif step == "delegate":
            helpers = [chance.choice(self.owners) for _ in range(chance.randint(1, 3))]
            await asyncio.gather(*(self.call(helper, lock, around, {"within": lock}) for helper in helpers))
        elif step == "slip" and self.can_deadlock:
            await chance.choice([self.forget_within, self.change_name, self.take_a_plain_lock])(owner, lock, around)
        else:
            leaves = [leaf for leaf in LEAVES if naive.under(leaf, lock.paths[0])]
            counts = {leaf: self.counts[leaf] + 1 for leaf in leaves}
            await asyncio.sleep(0)
            dict.update(self.counts, counts)
            self.made.update(leaves)
        self.seen[step] += 1

    async def forget_within(self, owner, lock, around):
        await asyncio.create_task(self.hold_briefly(owner))

    async def change_name(self, owner, lock, around):
        await self.hold_briefly(f"helper of {lock.token}")

    async def hold_briefly(self, owner):
        async with self.guard.hold(owner, self.chance.choice(PATHS)) as lock, self.noted(lock, ()):
            await asyncio.sleep(0)

    async def take_a_plain_lock(self, owner, lock, around):
        plain = await self.guard.acquire_async(owner, self.chance.choice(PATHS), ttl=600)
        await asyncio.sleep(0)
        self.guard.release(owner, plain)


def run_all(guard, seeds):
    seen = Counter()
    for seed in seeds:
        asyncio.run(Program(guard, seed, seen).run())
    return seen


@pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_every_program_ends_or_is_told_of_its_deadlock_and_loses_no_increment(new_guard, table, count):
    # Behind a pooler, each hand-over waits for a member to look.
    seen = run_all(new_guard(deadlock_after=0), range(count if table != "pgbouncer" else count // 10 + 5))
    rare = ["slip", "deadlock", "refused write"] if count > 10 and table != "pgbouncer" else []
    assert min(seen[kind] for kind in ("add", "nest", "delegate", *rare)) > 0, seen


@given(st.integers(0, 2**64))
@settings(max_examples=10 * settings().max_examples)
@pytest.mark.slow
def test_the_same_on_seeds_that_a_long_search_makes_fresh(seed):
    run_all(WriteGuard(deadlock_after=0), [seed])
