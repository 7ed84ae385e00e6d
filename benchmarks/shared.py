"""A shared table in a file, beside `filelock`, and as it grows. Rewrites a table in docs/performance.md."""

import asyncio
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from crowds import Locker, comparison, in_processes, member, pairs_in_tasks
from filelock import FileLock
from timing import Trial, progress, publish, ratio
from workload import held, request_and_release, work_paths

from writeguard import WriteGuard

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


def main(folder: Path) -> None:
    publish("performance.md", "shared", comparison(folder / "table.db", {"filelock": partial(file_lock, folder)}))
    when_large(folder)
    when_old(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
