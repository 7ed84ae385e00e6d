"""What a history costs, as ratios from one run."""

import itertools
import random
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import suppress

from servers import Server
from timing import Trial, progress, ratio, timed
from workload import AGENTS, filled, path_in, request_and_release, work_paths

from writeguard import Stale, WriteGuard
from writeguard.state import SharedTable

PATHS = work_paths()

# What was measured, the figure, its unit, and the most that it should be.
Row = tuple[str, float, str, float | None]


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


def in_one_process() -> Iterator[Row]:
    ours, plain = filled(1000, history=10_000), filled(1000)
    same = ratio(request_and_release(ours, PATHS), request_and_release(plain, PATHS))
    yield "`request` + `release` with `history=10_000`, beside none", same, "times", 1.6
    yield "the same, each on a path that is new", ratio(to_new_paths(ours), to_new_paths(plain)), "times", 1.6
    passing = ratio(checks(100_000, PATHS), checks(1000, PATHS))
    yield "`authorize(since=...)` with 100,000 entries since the stamp, beside 1,000", passing, "times", 1.5
    folders = [f"/part{number % 10}" for number in range(50)]
    yield "the same, when it raises `Stale`", ratio(checks(100_000, folders), checks(1000, folders)), "times", 1.5


def memory() -> Iterator[Row]:
    tracemalloc.start()
    guard, numbers = WriteGuard(history=10_000), itertools.count()
    write_new_paths(guard, numbers, 10_000)
    when_filled = tracemalloc.get_traced_memory()[0]
    write_new_paths(guard, numbers, 990_000)
    at_last = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    yield "memory for each entry, on paths that are all new", when_filled / 10_000, "bytes", None
    yield (
        "memory after a million such writes, beside that when the history first filled",
        at_last / when_filled,
        "times",
        1.2,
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


def shared(name: str, *locations: str) -> Iterator[Row]:
    full, none = map(SharedTable, locations)
    with WriteGuard(state=full, default_ttl=60, history=1000) as ours, WriteGuard(state=none, default_ttl=60) as plain:
        pairs = [request_and_release(guard, PATHS) for guard in (ours, plain)]
        yield f"{name}: a pair with a full history of 1,000, beside none", ratio(*pairs, rounds=7), "times", 1.25
        joins = joining(ours, full, 1000), joining(plain, none, 0)
        totals = [sum(times) for times in zip(*([join() for join in joins] for _ in range(200)), strict=True)]
        yield f"{name}: the time to join, likewise", totals[0] / totals[1], "times", 1.25


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        url = server.url(server.new_database())
        for name, figure, unit, most in itertools.chain(
            in_one_process(),
            shared("SQLite", f"{folder}/full.db", f"{folder}/none.db"),
            shared("PostgreSQL", f"{url}?table=full", f"{url}?table=none"),
            memory(),
        ):
            progress(f"{name}  {figure:.2f} {unit}{'  missed' * (most is not None and figure > most)}")


if __name__ == "__main__":
    main()
