"""What a shared table's checkpoints cost its other members, and its disk, as ratios from one run."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from crowds import guard_lock, in_processes, member, one_caller
from servers import Server
from shared import fill
from timing import progress

from writeguard import WriteGuard
from writeguard.state import SharedTable
from writeguard.state._shared import replica

ROUNDS = 5


def beside_one_that_checkpoints(
    location: str, checkpoints: bool, number: int, start: Callable[[], float]
) -> list[float]:
    """Worker 0 writes one checkpoint, or none, while the others make calls and write none."""
    replica._SHORTEST_SEGMENT = 1 << 40
    if number:
        return one_caller(partial(guard_lock, location), number, start)
    with member(location) as guard:
        stop = start()
        if checkpoints:
            replica._SHORTEST_SEGMENT = replica._SHARE_OF_A_CHECKPOINT = 0
        guard.request("checkpointer", "/other", ttl=0.001)
        replica._SHORTEST_SEGMENT = 1 << 40
        guard.stats()  # This waits for the checkpoint.
        assert time.monotonic() < stop, "the others stopped before the checkpoint was written"
        time.sleep(stop - time.monotonic())
    return []


def slowest_pair(location: str) -> float:
    fill(member(location), 100_000).close()

    def slowest(checkpoints: bool) -> float:
        return max(in_processes(partial(beside_one_that_checkpoints, location, checkpoints), 3))

    return statistics.median(slowest(True) / slowest(False) for _ in range(ROUNDS))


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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        few, many = (bytes_for_a_hold(Path(folder, f"{paths}.db"), paths) for paths in (20, 200))
        progress(f"with a full history, a hold of 200 paths writes {many:,.0f} bytes, {many / few:.1f} times one of 20")
        for name, location in (("SQLite", f"{folder}/full.db"), ("PostgreSQL", server.url(server.new_database()))):
            times = slowest_pair(location)
            progress(
                f"{name}: while a member checkpoints 100,000 locks, others' slowest pair is {times:.1f} times as slow"
            )


if __name__ == "__main__":
    main()
