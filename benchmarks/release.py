"""This code beside an earlier commit's: `python benchmarks/release.py COMMIT [process] [sqlite] [postgres]`."""

import importlib.util
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import servers
from crowds import guard_lock, guard_question, one_caller, rate
from peers import LOOP
from timing import Trial, progress, ratio, timed
from workload import held, request_and_release, work_paths

import writeguard
from writeguard.testing import Sandbox

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.releases import source_of

PATHS = work_paths()
ROUNDS = 5  # of each run with several processes


def package_at(commit: str, folder: str) -> ModuleType:
    """Import that commit's package under another name, so that the two can be timed in turns."""
    source = source_of(commit, Sandbox(Path(folder, "sandbox")), Path(folder))
    spec = importlib.util.spec_from_file_location("earlier", f"{source}/writeguard/__init__.py")
    assert spec is not None
    assert spec.loader is not None
    package = sys.modules["earlier"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def pair(guard: Any) -> Trial:
    return request_and_release(guard, PATHS)


def hold(guard: Any) -> Trial:
    def work() -> None:
        for path in PATHS:
            with guard.hold("me", path):
                pass

    return timed(work, len(PATHS))


def async_hold(guard: Any) -> Trial:
    async def work() -> None:
        for path in PATHS:
            async with guard.hold("me", path):
                pass

    return timed(lambda: LOOP.run_until_complete(work()), len(PATHS))


def exclusive(guard: Any) -> Trial:
    def work() -> None:
        for path in PATHS:
            with guard.exclusive(path):
                pass

    return timed(work, len(PATHS))


def write_each(guard: Any) -> None:
    for path in PATHS:
        with guard.writing("me", path):
            pass


def writing_under_a_lock(guard: Any) -> Trial:
    for path in PATHS:
        guard.request("me", path)
    return timed(lambda: write_each(guard), len(PATHS))


def writing_in_a_hold(guard: Any) -> Trial:
    def trial() -> float:
        with guard.hold("me", *PATHS):
            return timed(lambda: write_each(guard), len(PATHS))()

    return trial


def authorize(guard: Any) -> Trial:
    for path in PATHS:
        guard.request("me", path)
    return timed(lambda: [guard.authorize("me", path) for path in PATHS], len(PATHS))


WORK: list[Callable[[Any], Trial]] = [
    pair,
    hold,
    async_hold,
    exclusive,
    writing_under_a_lock,
    writing_in_a_hold,
    authorize,
]


def filled(package: ModuleType, count: int) -> Any:
    guard = package.WriteGuard()
    for agent, path in held(count):
        guard.request(agent, path)
    return guard


def in_one_process(earlier: ModuleType) -> None:
    for work in WORK:
        ratios = [ratio(work(filled(writeguard, n)), work(filled(earlier, n)), rounds=41) for n in (0, 1000)]
        progress(f"{work.__name__:22} {ratios[0]:.2f} times with none held, {ratios[1]:.2f} with 1,000")


def on_a_shared_table(name: str, locations: tuple[str, str], earlier_source: str) -> None:
    for title, contender, count in (("questions", guard_question, 4), *(("pairs", guard_lock, n) for n in (1, 4, 16))):
        rates = []
        for _ in range(ROUNDS):
            ours = rate(partial(one_caller, partial(contender, locations[0])), count)
            sys.path.insert(0, earlier_source)  # The workers are new processes, which import from there.
            rates.append((ours, rate(partial(one_caller, partial(contender, locations[1])), count)))
            del sys.path[0]
        ours, theirs = sorted(rates, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]
        progress(f"{name}: {title} a second from {count}: {ours:,.0f} and {theirs:,.0f}, {ours / theirs:.2f} times")


def main(commit: str, *parts: str) -> None:
    parts = parts or ("process", "sqlite", "postgres")
    with tempfile.TemporaryDirectory() as folder:
        earlier = package_at(commit, folder)
        if "process" in parts:
            in_one_process(earlier)
        if "sqlite" in parts:
            on_a_shared_table("SQLite", (f"{folder}/ours.db", f"{folder}/theirs.db"), f"{folder}/src")
        if "postgres" in parts:
            with servers.Server() as server:
                urls = server.url(server.new_database()), server.url(server.new_database())
                on_a_shared_table("PostgreSQL", urls, f"{folder}/src")


if __name__ == "__main__":
    main(*sys.argv[1:])
