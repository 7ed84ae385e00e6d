"""How cost grows with size, for shapes of work that hosts make.

Each shape is timed at a size and at four times that size, so work in proportion reads about 4. With shapes named on
the command line, it runs only those. Exits 1 if any is steeper than 6.
"""

import asyncio
import gc
import inspect
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from timing import progress

from writeguard import FilePaths, Lock, WriteGuard

STEEPEST = 6
SHAPES: dict[str, tuple[Callable[..., Any], int]] = {}


class Bench:
    """A guard for one run of a shape, and a stopwatch for the part that counts."""

    def __init__(self) -> None:
        self.guard = WriteGuard(deadlock_after=None)
        self.tasks: list[asyncio.Task[Any]] = []
        self.seconds = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self.seconds += time.process_time() - started

    async def queue(self, calls: Iterable[Coroutine[Any, Any, Any]]) -> None:
        """Start these calls in order, and return once they all wait."""
        expected = self.guard.stats().waiters - len(self.tasks)
        self.tasks += map(asyncio.ensure_future, calls)
        while self.guard.stats().waiters < expected + len(self.tasks):
            await asyncio.sleep(0)

    async def edit(self, agent: str, *paths: str) -> None:
        async with self.guard.hold(agent, *paths):
            await asyncio.sleep(0)

    def lock_and_unlock(self, agent: str, path: str, times: int) -> None:
        for _ in range(times):
            self.guard.release(agent, self.guard.request(agent, path))  # a denial here is a TypeError


def shape(size: int) -> Callable[[Callable[..., Any]], None]:
    return lambda function: SHAPES.update({function.__name__: (function, size)})


async def share_out(bench: Bench, n: int, agents: int, files: int) -> None:
    chance = random.Random(n)
    paths = ["/doc" if chance.random() < 0.05 else f"/doc/{chance.randrange(files)}" for _ in range(n)]
    with bench.timing():
        await asyncio.gather(*(bench.edit(f"agent-{number % agents}", path) for number, path in enumerate(paths)))


@shape(400)
async def few_agents(bench: Bench, n: int) -> None:
    """three agents share n tasks, on eight files and now and then their folder"""
    await share_out(bench, n, 3, 8)


@shape(400)
async def few_agents_many_files(bench: Bench, n: int) -> None:
    """the same, on n/8 files"""
    await share_out(bench, n, 3, n // 8)


@shape(400)
async def many_agents(bench: Bench, n: int) -> None:
    """the same on eight files, with an agent for every ten tasks"""
    await share_out(bench, n, n // 10, 8)


@shape(400)
async def holders_take_turns(bench: Bench, n: int) -> None:
    """the same, with n agents that each hold something else"""
    for number in range(n):
        bench.guard.request(f"agent-{number}", f"/own/{number}")
    await share_out(bench, n, n, 8)


@shape(500)
async def wide_wait(bench: Bench, n: int) -> None:
    """one call waits for n files, which come free one by one"""
    locks = [bench.guard.request(f"agent-{number}", f"/src/{number}") for number in range(n)]
    await bench.queue([bench.guard.acquire_async("refactoring", *(lock.paths[0] for lock in locks))])
    with bench.timing():
        for lock in locks:
            bench.guard.release(lock.agent, lock)


@shape(4000)
async def folder_wait(bench: Bench, n: int) -> None:
    """one call waits for a folder, whose n files come free oldest first, and then again newest first"""
    for order in (iter, reversed):
        locks = [bench.guard.request(f"agent-{number}", f"/src/{number}") for number in range(n)]
        await bench.queue([bench.edit("backup", "/src")])
        with bench.timing():
            for lock in order(locks):
                bench.guard.release(lock.agent, lock)
        await bench.tasks.pop()


@shape(300)
async def readers_leave(bench: Bench, n: int) -> None:
    """n readers of a folder leave one by one, while n writers wait for files in it"""
    locks = [bench.guard.request(f"reader-{number}", read="/doc") for number in range(n)]
    await bench.queue(bench.edit(f"writer-{number}", f"/doc/{number}") for number in range(n))
    with bench.timing():
        for lock in locks:
            bench.guard.release(lock.agent, lock)


@shape(300)
async def files_behind_folders(bench: Bench, n: int) -> None:
    """n calls for a folder take their turns, with n calls for its files behind them"""
    lock = bench.guard.request("first", "/doc")
    await bench.queue(bench.edit(f"folder-{number}", "/doc") for number in range(n))
    await bench.queue(bench.edit(f"file-{number}", f"/doc/{number}") for number in range(n))
    with bench.timing():
        bench.guard.release("first", lock)
        await asyncio.gather(*bench.tasks)


@shape(300)
async def holders_pass(bench: Bench, n: int) -> None:
    """n holders each pass a waiter for the root, and one of the n waiters behind it"""
    for number in range(n):
        bench.guard.request(f"holder-{number}", f"/held/{number % 20}/{number}")
    await bench.queue([bench.edit("backup", "/")])
    await bench.queue(bench.edit(f"newcomer-{number}", f"/next/{number}") for number in range(n))
    with bench.timing():
        for number in range(n):
            bench.lock_and_unlock(f"holder-{number}", f"/next/{number}", 1)


@shape(300)
async def holder_works_on(bench: Bench, n: int) -> None:
    """a holder locks and unlocks n times in a folder for which n readers and one agent's n tasks wait"""
    bench.guard.request("alice", "/doc/kept")
    await bench.queue(bench.guard.acquire_async(f"reader-{number}", read="/doc") for number in range(n))
    await bench.queue(bench.edit("bob", "/doc") for _ in range(n))
    with bench.timing():
        bench.lock_and_unlock("alice", "/doc/next", n)


@shape(300)
async def holder_of_many_is_denied(bench: Bench, n: int) -> None:
    """an owner of n locks is denied n times by a waiter that n others hold up"""
    for number in range(n):
        bench.guard.request("alice", f"/mine/{number}"), bench.guard.request(f"agent-{number}", f"/src/{number}")
    await bench.queue([bench.edit("backup", "/src")])
    with bench.timing():
        assert not any(bench.guard.request("alice", "/src/new") for _ in range(n))


@shape(100)
async def holders_in_line(bench: Bench, n: int) -> None:
    """n owners hold what n others want, and all wait for one file, through deadlock searches and to the end"""
    guard = bench.guard = WriteGuard(deadlock_after=0.1)
    lock = guard.request("first", "/hot")
    own = [guard.request(f"holder-{number}", f"/own/{number}") for number in range(n)]

    async def finish(number: int) -> None:
        await bench.edit(f"holder-{number}", "/hot")
        guard.release(f"holder-{number}", own[number])

    with bench.timing():
        await bench.queue(bench.edit(f"other-{number}", f"/own/{number}", "/hot") for number in range(n))
        await bench.queue(map(finish, range(n)))
        await asyncio.sleep(0.1)
        guard.release("first", lock)
        await asyncio.gather(*bench.tasks)


@shape(500)
async def one_agent_in_line(bench: Bench, n: int) -> None:
    """one agent's n tasks wait for one file, and it is denied that file n times"""
    bench.guard.request("alice", "/hot")
    with bench.timing():
        await bench.queue(bench.edit("bob", "/hot") for _ in range(n))
        assert not any(bench.guard.request("bob", "/hot") for _ in range(n))


@shape(500)
async def one_owner_takes_turns(bench: Bench, n: int) -> None:
    """one agent's n blocks wait for one file, and take their turns"""
    with bench.timing():
        await asyncio.gather(*(bench.edit("bob", "/hot") for _ in range(n)))


@shape(300)
async def children_pass_outsiders(bench: Bench, n: int) -> None:
    """n blocks inside one block take turns at a file, past n that wait for it outside"""

    async def child(outer: Lock) -> None:
        async with bench.guard.hold("helper", "/doc/hot", within=outer):
            await asyncio.sleep(0)

    async with bench.guard.hold("parent", "/doc") as lock:
        await bench.queue(bench.edit(f"outsider-{number}", "/doc/hot") for number in range(n))
        with bench.timing():
            await asyncio.gather(*(child(lock) for _ in range(n)))


@shape(300)
async def many_parents(bench: Bench, n: int) -> None:
    """n blocks that others wait for each have a block inside, and those take turns at one file"""
    go = asyncio.Event()

    async def parent(number: int) -> None:
        async with bench.guard.hold("agent", f"/own/{number}"):
            await go.wait()
            await bench.edit("agent", "/hot")

    parents = [asyncio.ensure_future(parent(number)) for number in range(n)]
    while bench.guard.stats().locks < n:
        await asyncio.sleep(0)
    await bench.queue(bench.edit("agent", f"/own/{number}") for number in range(n))
    with bench.timing():
        go.set()
        await asyncio.gather(*parents, *bench.tasks)


@shape(500)
def nested_side_by_side(bench: Bench, n: int) -> None:
    """one caller enters n blocks on different files, each inside the last"""
    with bench.timing(), ExitStack() as stack:
        for number in range(n):
            stack.enter_context(bench.guard.hold("alice", f"/src/{number}"))


async def hand_over_above(bench: Bench, n: int, background_paths: Iterable[str]) -> None:
    async with bench.guard.hold("first", "/doc"):
        waits = (
            bench.guard.acquire_async(f"idle-{k}", path, background=True) for k, path in enumerate(background_paths)
        )
        await bench.queue(waits)
        await bench.queue(bench.edit(f"busy-{number}", "/doc") for number in range(n))
    with bench.timing():
        await bench.tasks[-2]  # The last one's release would serve those in the background.


@shape(500)
async def background_beneath(bench: Bench, n: int) -> None:
    """n calls take turns at a folder, while n wait in the background for files in it"""
    await hand_over_above(bench, n, (f"/doc/{number}" for number in range(n)))


@shape(500)
async def background_beside(bench: Bench, n: int) -> None:
    """the same, while those n wait for the folder itself"""
    await hand_over_above(bench, n, ["/doc"] * n)


@shape(500)
async def waiters_give_up(bench: Bench, n: int) -> None:
    """n waiters for files and their folder are cancelled, newest first"""
    bench.guard.request("alice", "/doc/0")
    await bench.queue(bench.edit(f"agent-{k}", f"/doc/{k % 7}" if k % 10 else "/doc") for k in range(n))
    with bench.timing():
        for task in reversed(bench.tasks):
            task.cancel()
        await asyncio.wait(bench.tasks)


@shape(1000)
def denied_above_own(bench: Bench, n: int) -> None:
    """an owner of n files is denied their folder n times, by one other's lock"""
    for number in range(n):
        bench.guard.request("alice", f"/src/{number}")
    bench.guard.request("bob", "/src/his")
    with bench.timing():
        assert not any(bench.guard.request("alice", "/src") for _ in range(n))


@shape(500)
def adopt_overlapping(bench: Bench, n: int) -> None:
    """a client adopts a folder and n locks on one file in it"""
    with bench.guard.connect("alice", grace=60) as old:
        for path in ["/doc", *["/doc/intro"] * n]:
            bench.guard.request(old, path)
    with bench.timing():
        assert len(bench.guard.connect("alice").adopt()) == n + 1


@shape(500)
def reconnect_among_many(bench: Bench, n: int) -> None:
    """each of one agent's n connections closes, and a new one adopts its lock"""
    tabs = [bench.guard.connect("shared", grace=60) for _ in range(n)]
    for number, tab in enumerate(tabs):
        bench.guard.request(tab, f"/{number}")
    with bench.timing():
        for number, tab in enumerate(tabs):
            tab.close()
            tabs[number] = bench.guard.connect("shared")
            assert len(tabs[number].adopt()) == 1


@shape(50)
def deep_siblings(bench: Bench, n: int) -> None:
    """two owners lock neighbours that lie n segments deep"""
    with bench.timing():
        for number in range(200):
            folder = f"/{number}" + "/d" * n
            lock = bench.guard.request("alice", f"{folder}/a")
            bench.lock_and_unlock("bob", f"{folder}/b", 1)
            bench.guard.release("alice", lock)


@shape(400)
def new_accented_files(bench: Bench, n: int) -> None:
    """one call locks n new files with accents in their names, in a folder of n"""
    with tempfile.TemporaryDirectory() as root:
        for number in range(n):
            Path(root, f"{number}.md").touch()
        guard = WriteGuard(style=FilePaths(root))
        with bench.timing():
            assert guard.request("alice", *(f"café-{number}.md" for number in range(n)))


def seconds(function: Callable[..., Any], n: int) -> float:
    """Of processor time, without the garbage collector, whose passes come at sizes of their own."""
    bench = Bench()
    gc.collect()
    gc.disable()
    try:
        asyncio.run(function(bench, n)) if inspect.iscoroutinefunction(function) else function(bench, n)
    finally:
        gc.enable()
    return bench.seconds


def main(names: list[str]) -> int:
    steepest = 0.0
    for name in names or SHAPES:
        function, n = SHAPES[name]
        pairs = [(seconds(function, n), seconds(function, 4 * n)) for _ in range(5)]
        growth = statistics.median(large / small for small, large in pairs)
        steepest = max(steepest, growth)
        progress(f"{name:26} {min(pairs)[0] * 1e3:8.1f} ms, then {growth:4.1f} times that")
    return int(steepest > STEEPEST)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
