"""How everything here is timed. A shared machine's speed drifts, so two things are always timed in turns."""

import os
import platform
import re
import statistics
import sys
import threading
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"

# Does a batch of work, and returns the seconds that one operation took.
Trial = Callable[[], float]


def timed(work: Callable[[], object], operations: int) -> Trial:
    def trial() -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) / operations

    return trial


def ratio(trial: Trial, baseline: Trial, rounds: int = 101) -> float:
    """The median, over rounds, of one trial divided by the baseline's next to it. Each runs once more to warm up."""
    return statistics.median((trial(), trial())[1] / (baseline(), baseline())[1] for _ in range(rounds))


class _LockedDict:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._keys: dict[str, bool] = {}

    def set(self, key: str) -> None:
        with self._mutex:
            self._keys[key] = True

    def delete(self, key: str) -> None:
        with self._mutex:
            del self._keys[key]


def floor(keys: Sequence[str]) -> Trial:
    """One floor: two method calls that each take a `threading.Lock`, one setting a dict key and one deleting it."""
    table = _LockedDict()

    def work() -> None:
        for key in keys:
            table.set(key)
            table.delete(key)

    return timed(work, len(keys))


def bytes_each(build: Callable[[], object], count: int) -> float:
    tracemalloc.start()
    try:
        _kept = build()
        return tracemalloc.get_traced_memory()[0] / count
    finally:
        tracemalloc.stop()


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.processor()
    return f"Python {platform.python_version()} on {platform.system()}, {os.cpu_count()} cores of {processor}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def publish(page: str, section: str, text: str) -> None:
    """Print the figures, and put them between their markers in a page of the docs."""
    print(text)
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    old = (DOCS / page).read_text(encoding="utf-8")
    new = f"{old[: old.index(start)]}{start}\n{text}\n{old[old.index(end) :]}"
    (DOCS / page).write_text(new, encoding="utf-8")
