"""The same work on writeguard and its peers. Rewrites a table in docs/performance.md, and its chart."""

import asyncio
import math
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from matplotlib.figure import Figure
from peers import HOUR, LOOP, AsyncGuard, Guard, ScannedDict, TaskMutex, ThreadMutex, TreeLock, WsgiDav
from timing import DOCS, Trial, bytes_each, floor, machine, progress, publish, ratio, table, timed
from workload import held, work_paths

from writeguard import FilePaths, JsonPointers

TREES = [Guard, AsyncGuard, TreeLock, WsgiDav, ScannedDict]
COLUMNS = [*TREES, ThreadMutex, TaskMutex]
COUNTS = [0, 10, 100, 1000, 10_000, 100_000, 1_000_000]
TOO_SLOW = 5000  # µs. A peer that takes longer than this isn't given more to hold.
STOPPED = math.inf
FLOOR = floor(work_paths())
FLOOR_AT_ITS_BEST = min(FLOOR() for _ in range(2000)) * 1e6  # which turns a ratio into µs, whatever the machine's drift
PUBLISHED = re.compile(r"pair, (0|1,000|100,000) held|`FilePaths`$|.*gate, 100|sweep.*100,|.*a second|bytes")

Figures = dict[type, float]


def microseconds(make_trial: Callable[[Sequence[str]], Trial], paths: Sequence[str]) -> float:
    """On as many of the paths as take about 50 ms."""
    each = make_trial(paths[:3])()
    return ratio(make_trial(paths[: max(3, int(0.05 / each))]), FLOOR, rounds=15) * FLOOR_AT_ITS_BEST


def holding(kind: Any, count: int, depth: int = 4, **options: Any) -> Any:
    contender = kind(**options)
    contender.fill(held(count, depth))
    return contender


def by_count() -> dict[int, Figures]:
    results: dict[int, Figures] = {count: {} for count in COUNTS}
    for kind in TREES:
        contender, locks, have, figure = kind(), held(COUNTS[-1]), 0, 0.0
        for count in COUNTS:
            if figure > TOO_SLOW:
                results[count][kind] = STOPPED
                continue
            contender.fill(islice(locks, count - have))
            have, figure = count, microseconds(contender.cycle, work_paths())
            results[count][kind] = figure
            progress(f"{kind.name}, {count:,} held: {figure:,.1f} µs")
    for kind in (ThreadMutex, TaskMutex):
        results[0][kind] = microseconds(kind().cycle, work_paths())
    return results


def variations() -> Iterator[tuple[str, Figures]]:
    paths = work_paths()
    for depth in (1, 12):
        yield f"depth {depth}", {k: microseconds(holding(k, 1000, depth).cycle, work_paths(depth)) for k in TREES}
    yield (
        "`JsonPointers`",
        {k: microseconds(holding(k, 1000, style=JsonPointers()).cycle, paths) for k in (Guard, AsyncGuard)},
    )
    with tempfile.TemporaryDirectory() as root:
        for follow, name in ((True, "`FilePaths`"), (False, "`FilePaths`, not following symlinks")):
            guards = [kind(style=FilePaths(root, follow_symlinks=follow)) for kind in (Guard, AsyncGuard)]
            for guard in guards:
                guard.fill((agent, path[1:]) for agent, path in held(1000))
            yield name, {type(guard): microseconds(guard.cycle, [path[1:] for path in paths]) for guard in guards}
    leasing = [holding(Guard, 1000, default_ttl=HOUR), holding(WsgiDav, 1000)]
    yield "with leases", {type(contender): microseconds(contender.cycle, paths) for contender in leasing}


def gates_and_sweeps() -> Iterator[tuple[str, Figures]]:
    kinds = [Guard, WsgiDav, ScannedDict]
    for count in (1000, 100_000):
        contenders = [holding(kind, count) for kind in kinds]
        for contender in contenders:
            contender.fill(("me", path) for path in work_paths())
        yield f"the write gate, {count:,} held", {type(x): microseconds(x.gate, work_paths()) for x in contenders}
    for count in (1000, 100_000):
        yield (
            f"sweeping 100 locks, {count:,} held",
            {kind: ratio(sweep(holding(kind, count)), FLOOR, 9) * FLOOR_AT_ITS_BEST for kind in kinds},
        )


def sweep(contender: Any) -> Trial:
    def trial() -> float:
        contender.fill(("me", path) for path in work_paths(count=100))
        return timed(lambda: contender.sweep("me"), 1)()

    return trial


def turns(agent: int) -> list[str]:
    """Mostly one of eight files, and now and then the folder that has them all."""
    chance = random.Random(agent)
    return ["/hot" if chance.random() < 0.05 else f"/hot/{chance.randrange(8)}" for _ in range(300)]


def contend_in_threads(contender: Any, waits: list[float]) -> None:
    def work(agent: int) -> None:
        for path in turns(agent):
            asked = time.perf_counter()
            with contender.hold(str(agent), path):
                waits.append(time.perf_counter() - asked)
                time.sleep(0.0002)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def contend_in_tasks(contender: Any, waits: list[float]) -> None:
    async def work(agent: int) -> None:
        for path in turns(agent):
            asked = time.perf_counter()
            async with contender.hold(str(agent), path):
                waits.append(time.perf_counter() - asked)
                await asyncio.sleep(0.001)

    LOOP.run_until_complete(asyncio.wait([LOOP.create_task(work(agent)) for agent in range(8)]))


def contention() -> Iterator[tuple[str, Figures]]:
    for name, contend, kinds in (
        ("8 threads", contend_in_threads, [Guard, WsgiDav, ScannedDict, ThreadMutex]),
        ("8 tasks", contend_in_tasks, [AsyncGuard, TreeLock, TaskMutex]),
    ):
        rates, tails = {}, {}
        for kind in kinds:
            waits: list[float] = []
            started = time.perf_counter()
            contend(kind() if kind in (ThreadMutex, TaskMutex) else holding(kind, 1000), waits)
            assert len(waits) == 8 * len(turns(0))
            rates[kind] = len(waits) / (time.perf_counter() - started)
            tails[kind] = statistics.quantiles(waits, n=100)[-1] * 1000
        yield f"{name} contending, holds a second", rates
        yield f"{name} contending, p99 wait in ms", tails


def draw(results: dict[int, Figures]) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for kind in TREES:
        points = [(n, results[count][kind]) for n, count in enumerate(COUNTS) if results[count][kind] != STOPPED]
        axes.plot(
            *zip(*points, strict=True), marker="o", label=kind.name, linewidth=3 if issubclass(kind, Guard) else 1.3
        )
    for kind, dashes in ((ThreadMutex, ":"), (TaskMutex, "--")):
        axes.axhline(results[0][kind], color="grey", linestyle=dashes, linewidth=1, label=kind.name)
    axes.set(yscale="log", xlabel="locks held by others", ylabel="µs", title="Lock and unlock")
    axes.set_xticks(range(len(COUNTS)), [f"{count:,}" for count in COUNTS])
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(DOCS / "performance.png", dpi=110)


def cell(figure: float | None) -> str:
    if figure is None or figure == STOPPED:
        return "stopped" if figure else ""
    return f"{figure:,.0f}" if figure >= 20 else f"{figure:.1f}"


def cells(rows: list[tuple[str, Figures]], kinds: list[type]) -> list[list[str]]:
    return [[name, *(cell(figures.get(kind)) for kind in kinds)] for name, figures in rows]


def main() -> None:
    results = by_count()
    rows = [(f"pair, {count:,} held", figures) for count, figures in results.items()]
    for section in (variations, gates_and_sweeps, contention):
        for row in section():
            rows.append(row)
    weighed = (kind for kind in TREES if kind is not AsyncGuard)
    rows.append(
        ("bytes a lock, 100,000 held", {k: bytes_each(lambda k=k: holding(k, 100_000), 100_000) for k in weighed})
    )
    progress(table(["", *(kind.name for kind in COLUMNS)], cells(rows, COLUMNS)))
    chosen = table(["", *(kind.name for kind in TREES)], cells([row for row in rows if PUBLISHED.match(row[0])], TREES))
    publish("performance.md", "peers", f"{chosen}\n\n{machine()}.")
    draw(results)


if __name__ == "__main__":
    main()
