"""What a shared table in a file costs, as ratios from one run. Rewrites a table in docs/performance.md.

With measures named on the command line, it runs only those and writes nothing.
"""

import asyncio
import itertools
import multiprocessing
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock
from timing import Trial, machine, progress, publish, ratio, table, timed
from workload import held, request_and_release, work_paths

from writeguard import WriteGuard
from writeguard.state import SharedTable

PATHS = work_paths(count=200)
PROCESSES = multiprocessing.get_context("spawn")
SECONDS = 2  # of each run with several processes

# What was measured, the figure, and its unit.
Row = tuple[str, float, str]
# Given its number and the time to stop, it works until then, and returns the seconds that each call took.
Worker = Callable[[int, Callable[[], float]], list[float]]


def member(file: Path | str) -> WriteGuard:
    return WriteGuard(state=SharedTable(file, timeout=60), default_ttl=3600)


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


def fill(guard: WriteGuard, count: int) -> WriteGuard:
    async def main() -> None:
        locks = held(count)
        while batch := list(itertools.islice(locks, 500)):
            assert all(await asyncio.gather(*(guard.aio.request(*lock) for lock in batch)))

    asyncio.run(main())
    return guard


# Several processes at once


def in_processes(worker: Worker, count: int) -> list[list[float]]:
    ready, results = PROCESSES.Barrier(count), PROCESSES.Queue()
    children = [PROCESSES.Process(target=run_worker, args=(worker, n, ready, results)) for n in range(count)]
    for child in children:
        child.start()
    each = [results.get(timeout=120) for _ in children]
    for child in children:
        child.join()
    return each


def run_worker(worker: Worker, number: int, ready: Any, results: Any) -> None:
    def start() -> float:
        ready.wait()
        return time.monotonic() + SECONDS

    results.put(worker(number, start))


def each_call(calls: Iterator[Callable[[], object]], stop: float) -> list[float]:
    times = []
    while (started := time.monotonic()) < stop:
        next(calls)()
        times.append(time.monotonic() - started)
    return times


def guard_tasks(file: Path | str, number: int, start: Callable[[], float]) -> list[float]:
    with member(file) as guard:
        stop = start()
        return pairs_in_tasks(guard, str(number), 32, lambda: time.monotonic() < stop)


def guard_calls(file: Path | str, number: int, start: Callable[[], float]) -> list[float]:
    with member(file) as guard:
        agent, locks = str(number), []
        calls = [lambda: locks.append(guard.request(agent, f"/{agent}")), lambda: guard.release(agent, locks.pop())]
        return each_call(itertools.cycle(calls), start())


def filelock_pairs(file: Path, number: int, start: Callable[[], float]) -> list[float]:
    lock = FileLock(f"{file}.{number}")  # a file of its own, as each of the guard's callers has a path of its own
    return each_call(itertools.repeat(lambda: (lock.acquire(), lock.release())), start())


def sqlite_calls(file: Path, number: int, start: Callable[[], float]) -> list[float]:
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = NORMAL")
        statements = ("INSERT OR REPLACE INTO t VALUES (?, '/a/path')", "DELETE FROM t WHERE id = ?")
        return each_call(itertools.cycle(partial(database.execute, text, (number,)) for text in statements), start())


def rate(worker: Worker, count: int) -> float:
    return sum(map(len, in_processes(worker, count))) / SECONDS


def slowest(worker: Worker, count: int) -> float:
    return max(map(max, in_processes(worker, count)))


# Handing a lock to another process

Holder = Callable[[], AbstractContextManager[Any]]


@contextmanager
def guard_holder(file: Path | str) -> Iterator[Holder]:
    with member(file) as guard:
        yield partial(guard.exclusive, "/hot")


@contextmanager
def filelock_holder(file: Path) -> Iterator[Holder]:
    lock = FileLock(file)
    yield lambda: lock


def take_over(open_holder: Callable[[], AbstractContextManager[Holder]], pipe: Any) -> None:
    with open_holder() as hold:
        while pipe.recv():
            with hold():
                entered = time.monotonic()
            pipe.send(entered)


def hand_over(open_holder: Callable[[], AbstractContextManager[Holder]]) -> float:
    """The median time from the start of one process's release to the other's first line inside."""
    (ours, theirs), chance, times = PROCESSES.Pipe(), random.Random(1), []
    child = PROCESSES.Process(target=take_over, args=(open_holder, theirs))
    child.start()
    with open_holder() as hold:
        for _ in range(61):
            with hold():
                ours.send(True)
                time.sleep(chance.uniform(0.02, 0.07))  # so that a polling waiter is anywhere in its cycle
                left = time.monotonic()
            times.append(ours.recv() - left)
    ours.send(False)
    child.join()
    return statistics.median(times)


# The measures


def one_caller(folder: Path) -> Iterator[Row]:
    lock = FileLock(folder / "one.lock")
    peer = timed(lambda: [(lock.acquire(), lock.release()) for _ in PATHS], len(PATHS))
    with member(folder / "empty.db") as empty, fill(member(folder / "full.db"), 100_000) as full:
        pair = request_and_release(empty, PATHS)
        yield "one caller's `request` + `release`", statistics.median(pair() for _ in range(11)) * 1e6, "µs"
        yield "the same, beside `filelock`'s time", ratio(pair, peer, rounds=21), "times"
        yield "the same with 100,000 held, beside none", ratio(request_and_release(full, PATHS), pair, 21), "times"


def crowds(folder: Path) -> Iterator[Row]:
    file, bare = folder / "crowd.db", folder / "bare.db"
    rates = [(rate(partial(guard_tasks, file), 4), rate(partial(filelock_pairs, file), 4)) for _ in range(3)]
    yield "pairs a second from 4 processes of 32 tasks", statistics.median(ours for ours, _ in rates), ""
    yield "the same, beside `filelock` from 4 processes", statistics.median(a / b for a, b in rates), "times"
    with closing(sqlite3.connect(bare)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, path TEXT)")
    worst = [(slowest(partial(guard_calls, file), 8), slowest(partial(sqlite_calls, bare), 8)) for _ in range(3)]
    yield "the slowest call with 8 processes", statistics.median(ours for ours, _ in worst) * 1e3, "ms"
    yield "the same, beside a bare SQLite insert and delete", statistics.median(a / b for a, b in worst), "times"


def many_members(folder: Path) -> Iterator[Row]:
    for count in (4, 16, 64):
        pairs = rate(partial(guard_calls, folder / f"{count}.db"), count) / 2
        yield f"pairs a second from {count} processes of one caller", pairs, ""


def handing_over(folder: Path) -> Iterator[Row]:
    ours = hand_over(partial(guard_holder, folder / "hot.db"))
    yield "a hand-over to another process", ours * 1e3, "ms"
    yield (
        "the same, beside `filelock` on its defaults",
        ours / hand_over(partial(filelock_holder, folder / "hot")),
        "times",
    )


def history(folder: Path) -> Iterator[Row]:
    def joining(file: Path) -> Trial:
        def trial() -> float:
            started = time.perf_counter()
            with member(file):
                return time.perf_counter() - started

        return trial

    files = {count: folder / f"after-{count}.db" for count in (10_000, 1_000_000)}
    with member(files[10_000]) as young, member(files[1_000_000]) as old:
        for guard, count in zip((young, old), files, strict=True):
            pairs_in_tasks(guard, "worker", 32, partial(next, iter(range(count, 0, -1)), 0))
        times = ratio(joining(files[1_000_000]), joining(files[10_000]), rounds=101)
        yield "the time to join after 1,000,000 pairs, beside 10,000", times, "times"
        young_size, old_size = (sum(part.stat().st_size for part in folder.glob(f"{f.name}*")) for f in files.values())
        yield "the size on disk after 1,000,000 pairs", old_size / 1e6, "MB"
        yield "the same, beside 10,000", old_size / young_size, "times"


def resident_growth(file: Path, number: int, start: Callable[[], float]) -> list[float]:
    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = resident()
    with member(file):
        return [resident() - before]


def memory(folder: Path) -> Iterator[Row]:
    for count in (0, 100_000):
        fill(member(file := folder / f"memory-{count}.db"), count).close()
        [[growth]] = in_processes(partial(resident_growth, file), 1)
        yield f"the memory that a process gains by joining, with {count:,} held", growth / 1e6, "MB"


MEASURES = {measure.__name__: measure for measure in (one_caller, crowds, many_members, handing_over, history, memory)}


def reported(what: str, figure: float, unit: str) -> list[str]:
    cells = [what, f"{figure:,.{0 if figure >= 20 else 1 if figure >= 1 else 2}f} {unit}".strip()]
    progress("  ".join(cells))
    return cells


def main(names: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or MEASURES:
            for what, figure, unit in MEASURES[name](Path(folder)):
                rows.append(reported(what, figure, unit))
    if not names:
        footer = f"{machine()}; SQLite {sqlite3.sqlite_version}, filelock {version('filelock')}."
        publish("performance.md", "shared", f"{table(['Measure', 'Result'], rows)}\n\n{footer}")


if __name__ == "__main__":
    main(sys.argv[1:])
