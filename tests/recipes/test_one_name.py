"""The natural code, under one name, in what people run it in. Each count is whole with the guard, and short without."""

import time
from contextlib import nullcontext
from typing import Annotated

import anyio
import httpx
import pytest

from writeguard import Lock, WriteGuard

from ..support.common import is_empty, python, until
from ..support.crowd import lost_updates, think
from ..support.manual import load

GREENLETS = """
from gevent import monkey

monkey.patch_all()
import contextlib, gevent, sys
from writeguard import WriteGuard
from writeguard.state import SharedTable

guard = WriteGuard(state=SharedTable(sys.argv[1]) if sys.argv[1] else None)

def add_one(block):
    with block(), block():
        seen = count[0]
        gevent.sleep(0)
        count[0] = seen + 1

for block in (lambda: guard.hold("worker", "/n"), contextlib.nullcontext):
    count = [0]
    gevent.joinall([gevent.spawn(add_one, block) for _ in range(30)], raise_error=True)
    print(count[0])
"""

PROCESSES = """
import contextlib, pathlib, sys, time
from concurrent.futures import ProcessPoolExecutor
from writeguard import WriteGuard
from writeguard.state import SharedTable

def add(is_guarded):
    with WriteGuard(state=SharedTable(sys.argv[1], timeout=30)) as guard:
        for _ in range(25):
            with guard.hold("worker", "/n") if is_guarded else contextlib.nullcontext():
                seen = pathlib.Path("count").read_text()
                time.sleep(0.002)
                pathlib.Path("count").write_text(seen + "x")

if __name__ == "__main__":
    for is_guarded in (True, False):
        pathlib.Path("count").write_text("")
        with ProcessPoolExecutor(4) as pool:
            list(pool.map(add, [is_guarded] * 4))
        print(len(pathlib.Path("count").read_text()))
"""


# What the earlier examples on a page have set up.
HEAD = "from concurrent.futures import ThreadPoolExecutor\nimport writeguard\nguard = writeguard.WriteGuard()\n"


class Slow(dict):
    def __setitem__(self, key, value):
        think()
        super().__setitem__(key, value)


def test_the_tutorials_pool_of_threads():
    def losses(*without):
        recipe = load("tutorial.md", "def count_a_visit", ("document = ", HEAD + "document = "), *without)
        recipe.document = Slow(recipe.document)
        return lost_updates(recipe.count_a_visit, lambda: recipe.document["/visits"])

    assert losses() == 0
    assert until(lambda: losses(('with guard.hold("worker", "/visits"):', "if True:")))


def test_the_manuals_helper_threads():
    def losses(*without):
        recipe = load("blocks.md", "def add_link", ("site = ", HEAD + "site = "), *without)
        recipe.site = Slow({"/site/index": []})
        return lost_updates(lambda _: recipe.render("abc"), lambda: len(recipe.site["/site/index"]) / 3, each=3)

    assert losses() == 0
    assert until(lambda: losses(('with guard.hold("renderer", "/site/index", within=outer):', "if True:")))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_tasks(backend):
    async def count(block):
        total = 0

        async def add_one():
            nonlocal total
            async with block(), block():
                seen = total
                await anyio.sleep(0)
                total = seen + 1

        async with anyio.create_task_group() as tasks:
            for _ in range(30):
                tasks.start_soon(add_one)
        return total

    guard = WriteGuard()
    assert anyio.run(count, lambda: guard.hold("worker", "/n"), backend=backend) == 30
    assert anyio.run(count, nullcontext, backend=backend) < 30


@pytest.mark.parametrize("table", ["", "locks.db"], ids=["memory", "sqlite"])
@pytest.mark.slow
def test_greenlets(sandbox, folder, table):
    result = python(sandbox, "-c", GREENLETS, table, cwd=folder)
    assert (result.stdout.split(), result.stderr) == (["30", "1"], "")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.slow
def test_processes(sandbox, folder, new_location, kind):
    (folder / "pool.py").write_text(PROCESSES)
    guarded, unguarded = map(int, python(sandbox, "pool.py", new_location(kind), cwd=folder).stdout.split())
    assert guarded == 100 > unguarded


@pytest.mark.parametrize("endpoint", ["def", "async def"])
@pytest.mark.parametrize("dependency", ["def", "async def"])
def test_fastapi_requests_that_hold_in_a_dependency_and_write_in_the_endpoint(dependency, endpoint):
    from fastapi import Depends, FastAPI  # here, since Wine can't load it

    async def count(hold, writing):
        app, total = FastAPI(), [0]

        def locked():
            with hold("web", "/n") as lock:
                yield lock

        async def locked_async():
            async with hold("web", "/n") as lock:
                yield lock

        Held = Annotated[Lock, Depends(locked if dependency == "def" else locked_async)]

        def add_one(_: Held):
            with writing("web", "/n"):
                seen = total[0]
                time.sleep(0.005)
                total[0] = seen + 1

        async def add_one_async(_: Held):
            async with writing("web", "/n"):
                seen = total[0]
                await anyio.sleep(0.005)
                total[0] = seen + 1

        app.post("/")(add_one if endpoint == "def" else add_one_async)
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
        async with client, anyio.create_task_group() as tasks:
            for _ in range(15):
                tasks.start_soon(client.post, "/")
        return total[0]

    def nothing(*_):
        return nullcontext()

    guard = WriteGuard()
    assert (anyio.run(count, guard.hold, guard.writing), is_empty(guard)) == (15, True)
    assert until(lambda: anyio.run(count, nothing, nothing) < 15)
