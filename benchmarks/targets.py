"""The project's goals for speed and memory, as ratios from one run. It says which are missed."""

import asyncio
import itertools
import random
import sqlite3
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from peers import LOOP, AsyncGuard, Guard, TreeLock
from servers import Server
from timing import Trial, bytes_each, floor, progress, ratio, timed
from workload import AGENTS, filled, held, path_in, request_and_release, work_paths

from writeguard import Stale, WriteGuard
from writeguard.patches import footprint
from writeguard.state import SharedTable, StateFile

PATHS = work_paths()
FLOOR = floor(PATHS)

# What was measured, the figure, its unit, and the goal, if it has one.
Row = tuple[str, float, str, str]


def core() -> Iterator[Row]:
    small, large = filled(1000), filled(100_000)
    for guard, count, most in ((WriteGuard(), 0, 16), (small, 1000, 16), (large, 100_000, 12)):
        floors = ratio(request_and_release(guard, PATHS), FLOOR)
        yield f"`request` + `release`, {count:,} held", floors, "floors", f"≤ {most}"
    apart = [f"/mine/{number % 10}/{number % 97}/{number}" for number in range(1000)]
    yield "the same, in a subtree where nothing is held", ratio(request_and_release(large, apart), FLOOR), "floors", ""
    yield "the same, releasing each lock ten requests later", ratio(overlapping(large), FLOOR), "floors", ""
    gate = Guard()
    gate.fill(held(100_000))
    gate.fill(("me", path) for path in PATHS)
    yield "`authorize`, 100,000 held", ratio(gate.gate(PATHS), FLOOR), "floors", "≤ 7"
    growth = ratio(request_and_release(filled(1_000_000), PATHS), request_and_release(small, PATHS))
    yield "`request` + `release`, 1,000,000 held against 1,000", growth, "times", "≤ 2"
    for name, make in SCALING.items():
        yield f"{name}, 100,000 held against 1,000", ratio(make(100_000), make(1000)), "times", "≤ 3"
    yield "memory for each lock, 100,000 held", bytes_each(lambda: filled(100_000), 100_000), "bytes", "≤ 900"


def as_hosts_use_it() -> Iterator[Row]:
    guard, heard, writer = filled(1000), filled(1000), filled(1000)
    heard.subscribe(id)
    for path in PATHS:
        writer.request("me", path)
    bare = request_and_release(guard, PATHS)
    for name, trial in (
        ("the README's round: a leased request on a connection, `writing`, release", readme_round(guard)),
        ("a `writing` block under a lock", writing(writer)),
        ("`request` + `release` with a subscriber", request_and_release(heard, PATHS)),
    ):
        yield name, ratio(trial, FLOOR), "floors", ""
        yield "the same, beside a bare `request` + `release`", ratio(trial, bare), "times", ""
    for count in (4, 16):
        rate = ratio(partial(in_threads, 1), partial(in_threads, count), rounds=7)
        yield f"pairs a second from {count} threads, beside one thread", rate, "times", "≥ 0.6"


def readme_round(guard: WriteGuard) -> Trial:
    me, titles = guard.connect("me"), [f"{path}/title" for path in PATHS]

    def work() -> None:
        for path, title in zip(PATHS, titles, strict=True):
            lock = guard.request(me, path, ttl=60, note="rewording")
            with guard.writing(me, title):
                pass
            guard.release(me, lock)

    return timed(work, len(PATHS))


def writing(guard: WriteGuard) -> Trial:
    def work() -> None:
        for path in PATHS:
            with guard.writing("me", path):
                pass

    return timed(work, len(PATHS))


def in_threads(count: int, pairs: int = 64_000) -> float:
    guard = WriteGuard()

    def work(agent: str) -> None:
        for path in [f"/{agent}/file"] * (pairs // count):
            guard.release(agent, guard.request(agent, path))

    with ThreadPoolExecutor(count) as pool:
        return timed(lambda: list(pool.map(work, map(str, range(count)))), pairs)()


def overlapping(guard: WriteGuard) -> Trial:
    locks = deque(guard.request("me", f"/start/{number}") for number in range(10))

    def work() -> None:
        for path in PATHS:
            locks.append(guard.request("me", path))
            guard.release("me", locks.popleft())

    return timed(work, len(PATHS))


def denied_root(count: int) -> Trial:
    guard = filled(count)
    return timed(lambda: [guard.request("me", "/").conflicts for _ in range(50)], 50)


def above_own(count: int) -> Trial:
    guard = filled(100)
    for _, path in held(count):
        guard.request("me", f"/mine{path}")
    return request_and_release(guard, ["/mine"] * 200)


def sweep(count: int) -> Trial:
    guard = filled(count)

    def trial() -> float:
        for path in PATHS[:100]:
            guard.request("me", path)
        return timed(lambda: guard.release_agent("me"), 1)()

    return trial


def narrow_snapshot(count: int) -> Trial:
    guard = filled(count)
    for number in range(100):
        guard.request("me", path_in(3, f"mine/{number}"))
    return timed(lambda: [guard.snapshot(path_in(3, "mine")) for _ in range(10)], 10)


SCALING: dict[str, Callable[[int], Trial]] = {
    "a denied request for `/`": denied_root,
    "a granted request above the asker's own locks": above_own,
    "`release_agent` of 100 locks": sweep,
    "`snapshot(path)` of 100 locks": narrow_snapshot,
}


def waiting() -> Iterator[Row]:
    speed = ratio(TreeLock().cycle(PATHS), AsyncGuard().cycle(PATHS), rounds=31)
    yield "uncontended `async with hold`, speed beside `treelock`", speed, "times", "≥ 3"
    for name, path in (("one path of depth 4", PATHS[0]), ("one of depth 2", "/doc/intro"), ("one of depth 1", "/doc")):
        cost = ratio(contending(AsyncGuard(), path), contending(TreeLock(), path), rounds=31)
        yield f"8 tasks contending for {name}, time beside `treelock`", cost, "times", "≤ 1.2"
    growth = ratio(lambda: drain(10_000), lambda: drain(1000), rounds=5)
    yield "draining 10,000 waiters on one path against 1,000, for each", growth, "times", "≤ 2"
    cost = ratio(partial(drain, 1000, "one"), partial(drain, 1000), rounds=21)
    yield "draining 1,000 blocks of one owner, beside 1,000 of as many owners", cost, "times", "≤ 1.5"
    growth = ratio(partial(drain, 10_000, "one"), partial(drain, 1000, "one"), rounds=5)
    yield "draining 10,000 blocks of one owner against 1,000, for each", growth, "times", "≤ 1.5"
    crowded, quiet = filled(10_000), filled(10_000)
    tasks = [LOOP.create_task(crowded.acquire_async(f"w{n}", path)) for n, (_, path) in enumerate(held(10_000))]
    LOOP.run_until_complete(queued(crowded, 10_000))
    cost = ratio(request_and_release(crowded, PATHS), request_and_release(quiet, PATHS))
    yield "`request` + `release` beside 10,000 waiters on other paths, against none", cost, "times", "≤ 2"
    crowded.close()
    LOOP.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


def contending(contender: AsyncGuard | TreeLock, path: str) -> Trial:
    async def work(agent: str) -> None:
        for _ in range(100):
            async with contender.hold(agent, path):
                await asyncio.sleep(0)

    return timed(lambda: LOOP.run_until_complete(asyncio.wait([LOOP.create_task(work(str(n))) for n in range(8)])), 800)


async def queued(guard: WriteGuard, count: int) -> None:
    while guard.stats().waiters < count:
        await asyncio.sleep(0)


def drain(count: int, owner: str = "") -> float:
    """Time each of `count` blocks from queueing to leaving. Unless `owner` is given, each has an owner of its own."""
    guard = WriteGuard()

    async def take_a_turn(agent: str) -> None:
        async with guard.hold(agent, PATHS[0]):
            pass

    started = time.perf_counter()
    with guard.hold("first", PATHS[0]):
        tasks = [LOOP.create_task(take_a_turn(owner or f"w{number}")) for number in range(count)]
        LOOP.run_until_complete(queued(guard, count))
    LOOP.run_until_complete(asyncio.gather(*tasks))
    return (time.perf_counter() - started) / count


def patches() -> Iterator[Row]:
    growth = ratio(footprints(100_000), footprints(10_000), rounds=21)
    yield "`footprint` with `ids`, on an array of 100,000 items against 10,000", growth, "times", "≤ 12"


def footprints(count: int) -> Trial:
    document = {"todo": [{"id": number, "done": False} for number in range(count)]}
    patch = [
        {"op": "replace", "path": f"/todo/id={count - 1}/done", "value": True},
        {"op": "move", "from": f"/todo/id={count // 2}", "path": "/todo/0"},
        {"op": "remove", "path": "/todo/id=1"},
    ]
    return timed(lambda: footprint(patch, document, ids="id"), 1)


def state() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        files = {count: Path(folder, f"{count}.db") for count in (1000, 10_000, 100_000)}
        filled(10_000, state=StateFile(files[10_000])).close()
        with (
            filled(1000, state=StateFile(files[1000])) as small,
            filled(100_000, state=StateFile(files[100_000])) as large,
            closing(sqlite3.connect(Path(folder, "bare.db"), isolation_level=None)) as database,
        ):
            cost = ratio(request_and_release(small, PATHS), bare_sqlite(database), rounds=21)
            yield (
                "`request` + `release` with a state file, beside a bare SQLite insert and delete",
                cost,
                "times",
                "≤ 3",
            )
            growth = ratio(request_and_release(large, PATHS), request_and_release(small, PATHS), rounds=21)
            yield "the same, 100,000 held against 1,000", growth, "times", "≤ 2"
        growth = ratio(lambda: restore(files[100_000], 100_000), lambda: restore(files[10_000], 10_000), rounds=3)
        yield "restoring 100,000 locks against 10,000, for each", growth, "times", "≤ 2"


def bare_sqlite(database: sqlite3.Connection) -> Trial:
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE t (id INTEGER PRIMARY KEY, path TEXT)"
    )

    def work() -> None:
        for number, path in enumerate(PATHS):
            database.execute("INSERT INTO t VALUES (?, ?)", (number, path))
            database.execute("DELETE FROM t WHERE id = ?", (number,))

    return timed(work, len(PATHS))


def restore(file: Path, count: int) -> float:
    started = time.perf_counter()
    with WriteGuard(state=StateFile(file, grace=3600)) as guard:
        seconds = time.perf_counter() - started
        assert guard.stats().locks == count
    return seconds / count


def write_new_paths(guard: WriteGuard, numbers: Iterator[int], count: int) -> None:
    for number in itertools.islice(numbers, count):
        with guard.writing(AGENTS[number % 100], path_in(number, f"new{number:07}"), allow_unlocked=True):
            pass


def to_new_paths(guard: WriteGuard) -> Trial:
    numbers = itertools.count()

    def trial() -> float:
        paths = [path_in(number, f"new{number}") for number in itertools.islice(numbers, 1000)]
        return request_and_release(guard, paths)()

    return trial


def checks(entries: int, paths: list[str]) -> Trial:
    guard = WriteGuard(history=100_000)
    stamp = guard.stamp()
    write_new_paths(guard, itertools.count(), entries)
    guard.request("me", "/")

    def work() -> None:
        for path in paths:
            with suppress(Stale):
                guard.authorize("me", path, since=stamp)

    return timed(work, len(paths))


def history_in_one_process() -> Iterator[Row]:
    ours, plain = filled(1000, history=10_000), filled(1000)
    same = ratio(request_and_release(ours, PATHS), request_and_release(plain, PATHS))
    yield "`request` + `release` with `history=10_000`, beside none", same, "times", "≤ 1.6"
    yield "the same, each on a path that is new", ratio(to_new_paths(ours), to_new_paths(plain)), "times", "≤ 1.6"
    passing = ratio(checks(100_000, PATHS), checks(1000, PATHS))
    yield "`authorize(since=...)` with 100,000 entries since the stamp, beside 1,000", passing, "times", "≤ 1.5"
    folders = [f"/part{number % 10}" for number in range(50)]
    yield "the same, when it raises `Stale`", ratio(checks(100_000, folders), checks(1000, folders)), "times", "≤ 1.5"


def memory_of_a_history() -> Iterator[Row]:
    tracemalloc.start()
    guard, numbers = WriteGuard(history=10_000), itertools.count()
    write_new_paths(guard, numbers, 10_000)
    when_filled = tracemalloc.get_traced_memory()[0]
    write_new_paths(guard, numbers, 990_000)
    at_last = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    yield "memory for each entry, on paths that are all new", when_filled / 10_000, "bytes", ""
    yield (
        "memory after a million such writes, beside that when the history first filled",
        at_last / when_filled,
        "times",
        "≤ 1.2",
    )


def joining(guard: WriteGuard, state: SharedTable, history: int) -> Trial:
    """The cost follows how much log has come since the last checkpoint, so each trial meets another length of it."""
    chance = random.Random(3)

    def trial() -> float:
        request_and_release(guard, PATHS[: chance.randrange(1, 40)])()
        started = time.perf_counter()
        with WriteGuard(state=state, history=history):
            return time.perf_counter() - started

    return trial


def history_on(name: str, *locations: str) -> Iterator[Row]:
    full, none = map(SharedTable, locations)
    with WriteGuard(state=full, default_ttl=60, history=1000) as ours, WriteGuard(state=none, default_ttl=60) as plain:
        pairs = [request_and_release(guard, PATHS) for guard in (ours, plain)]
        yield f"{name}: a pair with a full history of 1,000, beside none", ratio(*pairs, rounds=7), "times", "≤ 1.25"
        joins = joining(ours, full, 1000), joining(plain, none, 0)
        totals = [sum(times) for times in zip(*([join() for join in joins] for _ in range(200)), strict=True)]
        yield f"{name}: the time to join, likewise", totals[0] / totals[1], "times", "≤ 1.25"


def history_on_a_shared_table() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        url = server.url(server.new_database())
        yield from history_on("SQLite", f"{folder}/full.db", f"{folder}/none.db")
        yield from history_on("PostgreSQL", f"{url}?table=full", f"{url}?table=none")


def main() -> None:
    history = history_in_one_process, memory_of_a_history, history_on_a_shared_table
    for section in (core, as_hosts_use_it, waiting, patches, state, *history):
        for name, figure, unit, goal in section():
            bound = float(goal[2:] or "inf")
            is_missed = figure < bound if goal.startswith("≥") else figure > bound
            progress(f"{name}  {figure:.2f} {unit}  {goal}{'  missed' if is_missed else ''}")


if __name__ == "__main__":
    main()
