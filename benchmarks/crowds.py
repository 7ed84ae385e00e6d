"""The same measures for any lock that works across processes."""

import asyncio
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from timing import progress, table, timed

from writeguard import WriteGuard
from writeguard.state import SharedTable

PROCESSES = multiprocessing.get_context("spawn")
SECONDS = 2  # of each run with several processes
ROUNDS = 3

# It holds the lock with this number for a block.
Locker = Callable[[int], AbstractContextManager[Any]]
# It pickles, and connects in whichever process calls it.
Contender = Callable[[], AbstractContextManager[Locker]]
# Given its number, it gets ready and calls `start` for the time to stop. It returns the seconds that each pair took.
Worker = Callable[[int, Callable[[], float]], list[float]]


def member(location: Path | str) -> WriteGuard:
    return WriteGuard(state=SharedTable(location, timeout=60), default_ttl=3600)


@contextmanager
def guard_lock(location: Path | str) -> Iterator[Locker]:
    with member(location) as guard:
        me = str(random.getrandbits(32))

        @contextmanager
        def hold(key: int) -> Iterator[None]:
            lock = guard.acquire(me, f"/doc/{key}")
            yield
            guard.release(me, lock)

        yield hold


@contextmanager
def guard_question(location: Path | str) -> Iterator[Locker]:
    """In place of a lock and its release, this asks one question."""
    with member(location) as guard:
        yield lambda key: nullcontext(guard.conflicts("me", f"/doc/{key}"))


def pairs_in_tasks(guard: WriteGuard, agent: str, count: int, goes_on: Callable[[], object]) -> list[float]:
    times = []

    async def work(path: str) -> None:
        while goes_on():
            started = time.perf_counter()
            await guard.aio.release(agent, await guard.aio.request(agent, path))
            times.append(time.perf_counter() - started)

    async def main() -> None:
        await asyncio.gather(*(work(f"/{agent}/{number}") for number in range(count)))

    asyncio.run(main())
    return times


# Several processes at once


def in_processes(worker: Worker, count: int) -> list[float]:
    ready, results = PROCESSES.Barrier(count), PROCESSES.Queue()
    children = [PROCESSES.Process(target=run_worker, args=(worker, n, ready, results)) for n in range(count)]
    for child in children:
        child.start()
    times = [seconds for _ in children for seconds in results.get(timeout=120)]
    for child in children:
        child.join()
    return times


def run_worker(worker: Worker, number: int, ready: Any, results: Any) -> None:
    def start() -> float:
        ready.wait()
        return time.monotonic() + SECONDS

    results.put(worker(number, start))


def one_caller(contender: Contender, number: int, start: Callable[[], float]) -> list[float]:
    """On a lock of its own."""
    with contender() as hold:
        times, stop = [], start()
        while (started := time.monotonic()) < stop:
            with hold(number):
                pass
            times.append(time.monotonic() - started)
        return times


def many_tasks(location: Path | str, number: int, start: Callable[[], float]) -> list[float]:
    with member(location) as guard:
        stop = start()
        return pairs_in_tasks(guard, str(number), 32, lambda: time.monotonic() < stop)


def rate(worker: Worker, count: int) -> float:
    return len(in_processes(worker, count)) / SECONDS


# Handing a lock to another process


def take_over(contender: Contender, pipe: Any) -> None:
    with contender() as hold:
        pipe.send(None)
        while pipe.recv():
            with hold(0):
                entered = time.monotonic()
            pipe.send(entered)


def hand_over(contender: Contender) -> float:
    """The median time from the start of one process's release to the other's first line inside."""
    (ours, theirs), chance, times = PROCESSES.Pipe(), random.Random(1), []
    child = PROCESSES.Process(target=take_over, args=(contender, theirs))
    child.start()
    ours.recv()
    with contender() as hold:
        for _ in range(41):
            with hold(0):
                ours.send(True)
                time.sleep(chance.uniform(0.02, 0.12))  # so that a polling waiter is anywhere in its cycle
                left = time.monotonic()
            times.append(ours.recv() - left)
    ours.send(False)
    child.join()
    return statistics.median(times)


# The table


def comparison(
    location: Path | str, peers: dict[str, Contender], cannot_wait: str = "", far: dict[str, Contender] | None = None
) -> str:
    """Each row's contenders are measured in turns, and each figure is a median. `far` has some over a slower link."""
    contenders, rows = {"writeguard": partial(guard_lock, location)} | peers, []

    def add(title: str, measures: list[Callable[[], float] | None], rounds: int = ROUNDS) -> None:
        columns = zip(*([measure and measure() for measure in measures] for _ in range(rounds)), strict=True)
        rows.append([title, *("" if None in column else f"{statistics.median(column):,.0f}" for column in columns)])
        progress("  ".join(rows[-1]))

    def pairs(hold: Locker) -> None:
        for _ in range(500):
            with hold(0):
                pass

    with ExitStack() as stack:
        holds = [stack.enter_context(contender()) for contender in contenders.values()]
        add("one caller's pair, µs", [timed(partial(pairs, hold), 500 / 1e6) for hold in holds], rounds=11)
    workers = [partial(one_caller, contender) for contender in contenders.values()]
    for count in (4, 16):
        add(f"pairs a second, {count} processes", [partial(rate, worker, count) for worker in workers])
    add("the same, 4 of 32 tasks", [partial(rate, partial(many_tasks, location), 4), *[None] * len(peers)])
    if far is not None:
        distant = [partial(rate, partial(one_caller, far[name]), 16) if name in far else None for name in contenders]
        add("pairs a second, 16 processes, 1 ms away", distant)
    add(
        "questions a second, 4 processes",
        [partial(rate, partial(one_caller, partial(guard_question, location)), 4), *[None] * len(peers)],
    )
    add("the slowest pair of 8 processes, µs", [lambda w=w: max(in_processes(w, 8)) * 1e6 for w in workers])
    waits = [None if name == cannot_wait else lambda c=c: hand_over(c) * 1e6 for name, c in contenders.items()]
    add("a hand-over, µs", waits, rounds=1)
    return table(["", *contenders], rows)
