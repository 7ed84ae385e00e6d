"""Mixed operations on one guard from threads, asyncio and trio at once. Exits 1 if the checker saw a fault.

The seed fixes what each worker tries; the scheduler still decides how they interleave.
"""

import argparse
import asyncio
import faulthandler
import gc
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import anyio

from writeguard import Disconnected, LockConflict, LockLost, NotLocked, NotOwner, WriteGuard

from .checker import Checker

THREADS, TASKS = 4, 4  # tasks on each of the two loops
AGENTS = [f"agent-{number}" for number in range(8)]
EXPECTED = (LockConflict, LockLost, NotLocked, NotOwner, Disconnected)
SILENCE = 60  # seconds without progress that mean a hang


class Worker:
    """One owner at a time. It leaves only leased locks behind, so every wait has to end."""

    def __init__(self, guard: WriteGuard, checker: Checker, seed: str) -> None:
        self.guard, self.checker, self.chance = guard, checker, random.Random(seed)
        self.done = 0
        self.outcomes: Counter[str] = Counter()
        self.connect()

    def connect(self) -> None:
        self.me = self.guard.connect(self.chance.choice(AGENTS), grace=self.chance.choice([0, 0.003]))

    def path(self) -> str:
        names = [self.chance.choice(["a", "ab", "c", "d"]) for _ in range(self.chance.choice([1, 2, 2, 3, 3, 3]))]
        # A name that is never seen again, so that anything kept by path would show as a leak.
        return "/".join(["", *names, *[str(self.chance.random())] * (self.chance.random() < 0.3)])

    def reads(self) -> list[str]:
        return [self.path()] if self.chance.random() < 0.3 else []

    def timeout(self) -> float | None:
        return self.chance.choice([None, None, None, 0, 0.0005])

    def without_waiting(self) -> None:
        guard, chance, path = self.guard, self.chance, self.path()
        roll = chance.random()
        if roll < 0.02:
            guard.release_agent(chance.choice(AGENTS))
        elif roll < 0.04:
            self.me.close()
        elif roll < 0.07:
            self.checker.audit(guard.snapshot())
        elif lock := guard.request(self.me, path, read=self.reads(), ttl=0.002, key=str(chance.random())):
            with guard.writing(self.me, path, read=lock.reads, token=lock) as pin, self.checker.inside(pin):
                guard.renew(self.me, lock)
            if roll < 0.15:
                guard.revoke(lock)
            elif roll < 0.25:
                guard.release_under(self.me, path)
            elif roll < 0.97:
                guard.release(self.me, lock)

    def recover(self, error: Exception) -> None:
        self.outcomes[type(error).__name__] += 1
        if isinstance(error, Disconnected):
            self.connect()
            with suppress(Disconnected):
                self.outcomes["adopted"] += len(self.me.adopt())

    def on_a_thread(self, count: int) -> None:
        for _ in range(count):
            try:
                if self.chance.random() < 0.6:
                    self.without_waiting()
                    continue
                with self.hold() as outer, self.checker.inside(outer):
                    time.sleep(0)
                    if self.chance.random() < 0.2:  # the way into a deadlock
                        self.guard.release(self.me, self.guard.acquire(self.me, self.path(), ttl=600))
            except EXPECTED as error:
                self.recover(error)
            finally:
                self.done += 1
        self.me.close()

    async def in_a_task(self, count: int) -> None:
        for _ in range(count):
            try:
                if self.chance.random() < 0.6:
                    self.without_waiting()
                    continue
                with anyio.move_on_after(self.chance.choice([None, None, 0, 0.0002, 0.001])) as scope:
                    async with self.hold() as outer:
                        with self.checker.inside(outer):
                            await anyio.sleep(0)
                            if self.chance.random() < 0.2:
                                lock = await self.guard.acquire_async(self.me, self.path(), ttl=600)
                                self.guard.release(self.me, lock)
                self.outcomes["cancelled"] += scope.cancelled_caught
            except EXPECTED as error:
                self.recover(error)
            finally:
                self.done += 1
        self.me.close()

    def hold(self) -> Any:
        owner = self.me if self.chance.random() < 0.5 else "one name for all"
        return self.guard.hold(owner, self.path(), read=self.reads(), timeout=self.timeout())


async def run_tasks(workers: list[Worker], count: int, checker: Checker) -> None:
    async def follow() -> None:
        async with workers[0].guard.events(buffer=1_000_000) as stream:
            seq = stream.snapshot.seq
            async for event in stream:
                checker.require(event.seq == seq + 1, "a gap in a stream", seq, event)
                seq = event.seq

    async with anyio.create_task_group() as background:
        background.start_soon(follow)
        async with anyio.create_task_group() as tasks:
            for worker in workers:
                tasks.start_soon(worker.in_a_task, count)
        background.cancel_scope.cancel()


def run(guard: WriteGuard, checker: Checker, seed: int, operations: int) -> Counter[str]:
    workers = [Worker(guard, checker, f"{seed}/{number}") for number in range(THREADS + 2 * TASKS)]
    each = -(-operations // len(workers))
    jobs: list[Callable[[], object]] = [lambda w=worker: w.on_a_thread(each) for worker in workers[:THREADS]]
    jobs.append(lambda: asyncio.run(run_tasks(workers[THREADS:-TASKS], each, checker)))
    jobs.append(lambda: anyio.run(run_tasks, workers[-TASKS:], each, checker, backend="trio"))
    with ThreadPoolExecutor(len(jobs)) as pool:
        futures, reported = [pool.submit(job) for job in jobs], -1
        while True:
            if (done := sum(worker.done for worker in workers)) > reported:
                faulthandler.dump_traceback_later(SILENCE, exit=True)
                reported = done
            if not wait(futures, timeout=5).not_done:
                break
            print(f"{done:,} of {operations:,}", file=sys.stderr)
        for future in futures:
            future.result()
    for agent in AGENTS:
        guard.release_agent(agent)
    end = guard.snapshot()
    checker.require(not (end.locks or end.pins or end.waiters or checker.locks), "something was left", end)
    checker.require(checker.seq == end.seq, "events are missing at the end", checker.seq, end.seq)
    return sum((worker.outcomes for worker in workers), Counter())


def live_blocks() -> int:
    for _ in range(3):
        gc.collect()
    return sys.getallocatedblocks()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sys.setswitchinterval(0.0001)
    guard, checker = WriteGuard(deadlock_after=0.002), Checker()
    guard.subscribe(checker.hear)
    run(guard, checker, options.seed - 1, 3000)  # the loops and Python itself fill their own caches
    before = live_blocks()
    outcomes = run(guard, checker, options.seed, options.operations)
    growth = live_blocks() - before
    checker.require(growth < 2000, "memory grew", growth)
    print(guard.stats(), dict(sorted(outcomes.items())), f"memory blocks: {growth:+}", sep="\n")
    print(*checker.faults[:10], f"{len(checker.faults)} faults in {options.operations:,} operations", sep="\n")
    return 1 if checker.faults else 0


if __name__ == "__main__":
    sys.exit(main())
