"""A shared table beside `filelock`, as it grows, and during a checkpoint. Rewrites a table in docs/performance.md."""

import asyncio
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from crowds import Locker, comparison, guard_lock, in_processes, member, one_caller, pairs_in_tasks
from filelock import FileLock
from servers import Server
from timing import Trial, progress, publish, ratio
from workload import held, request_and_release, work_paths

from writeguard import WriteGuard
from writeguard.state import SharedTable
from writeguard.state._shared import replica

PATHS = work_paths(count=200)


@contextmanager
def file_lock(folder: Path) -> Iterator[Locker]:
    yield cache(lambda key: FileLock(folder / f"{key}.lock"))


def fill(guard: WriteGuard, count: int) -> WriteGuard:
    async def main() -> None:
        locks = held(count)
        while batch := list(itertools.islice(locks, 500)):
            assert all(await asyncio.gather(*(guard.aio.request(*lock) for lock in batch)))

    asyncio.run(main())
    return guard


def when_large(folder: Path) -> None:
    with member(folder / "empty.db") as empty, fill(member(folder / "full.db"), 100_000) as full:
        times = ratio(request_and_release(full, PATHS), request_and_release(empty, PATHS), 21)
    [growth] = in_processes(partial(resident_growth, folder / "full.db"), 1)
    progress(f"with 100,000 held, a pair takes {times:.1f} times as long, and a member {growth / 1e6:.0f} MB")


def resident_growth(file: Path, number: int, start: Callable[[], float]) -> list[float]:
    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = resident()
    with member(file):
        return [resident() - before]


def when_old(folder: Path) -> None:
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
        sizes = [sum(part.stat().st_size for part in folder.glob(f"{file.name}*")) / 1e6 for file in files.values()]
    progress(f"after 1,000,000 pairs, joining takes {times:.1f} times as long as after 10,000")
    progress("the files then take {1:.1f} MB, against {0:.1f}".format(*sizes))


def beside_one_that_checkpoints(
    location: str, with_checkpoint: bool, number: int, start: Callable[[], float]
) -> list[float]:
    """Worker 0 writes one checkpoint, or none, while the others make calls and write none."""
    replica._SHORTEST_SEGMENT = 1 << 40
    if number:
        return one_caller(partial(guard_lock, location), number, start)
    with member(location) as guard:
        stop = start()
        if with_checkpoint:
            replica._SHORTEST_SEGMENT = replica._SHARE_OF_A_CHECKPOINT = 0
        guard.request("checkpointer", "/other", ttl=0.001)
        replica._SHORTEST_SEGMENT = 1 << 40
        guard.stats()  # This waits for the checkpoint.
        assert time.monotonic() < stop, "the others stopped before the checkpoint was written"
        time.sleep(stop - time.monotonic())
    return []


def slowest_pair(location: str) -> float:
    fill(member(location), 100_000).close()

    def slowest(with_checkpoint: bool) -> float:
        return max(in_processes(partial(beside_one_that_checkpoints, location, with_checkpoint), 3))

    return statistics.median(slowest(True) / slowest(False) for _ in range(5))


def bytes_for_a_hold(file: Path, paths: int) -> float:
    """Count all that this process writes, which includes SQLite's copying of its own log into the file."""

    def written() -> int:
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    def hold(count: int) -> None:
        for number in range(count):
            with guard.hold("me", *(f"/src/part{number}/file{each}.py" for each in range(paths))):
                pass

    with WriteGuard(state=SharedTable(file), history=1000) as guard:
        hold(1000)
        before = written()
        hold(1000)
        return (written() - before) / 1000


def checkpoints(folder: Path) -> None:
    few, many = (bytes_for_a_hold(folder / f"{paths}.db", paths) for paths in (20, 200))
    progress(f"with a full history, a hold of 200 paths writes {many:,.0f} bytes, {many / few:.1f} times one of 20")
    with Server() as server:
        for name, location in (("SQLite", f"{folder}/large.db"), ("PostgreSQL", server.url(server.new_database()))):
            times = slowest_pair(location)
            progress(f"{name}: during a checkpoint of 100,000 locks, others' slowest pair is {times:.1f} times as slow")


def main(folder: Path) -> None:
    publish("performance.md", "shared", comparison(folder / "table.db", {"filelock": partial(file_lock, folder)}))
    when_large(folder)
    when_old(folder)
    checkpoints(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
