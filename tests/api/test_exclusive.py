"""Who counts as one caller of `exclusive`."""

import asyncio
import contextvars
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import anyio
import httpx
import pytest

from writeguard import Lock, LockTimeout

from ..support.common import PATIENCE, in_thread, is_empty, python, until

GREENLETS = """
import sys
from gevent import monkey

if sys.argv[1] == "before the import":
    monkey.patch_all()
import writeguard
if sys.argv[1] == "before the guard":
    monkey.patch_all()
guard = writeguard.WriteGuard()
with guard.exclusive("/p"):
    pass
if sys.argv[1] == "after a first block":
    monkey.patch_all()
import gevent

inside, seen = [], []

def work():
    with guard.exclusive("/p"), guard.exclusive("/p/nested"):
        inside.append(1)
        gevent.sleep(0)
        seen.append(len(inside))
        inside.pop()

gevent.joinall([gevent.spawn(work) for _ in range(20)], raise_error=True)
print(len(seen), max(seen))
"""


@pytest.mark.parametrize("patched", ["before the import", "before the guard", "after a first block"])
def test_greenlets_exclude_each_other_whenever_gevent_patches(sandbox, patched):
    result = python(sandbox, "-c", GREENLETS, patched)
    assert (result.stdout, result.stderr) == ("20 1\n", "")


def paused_inside(guard):
    with guard.exclusive("/p", timeout=0) as lock:
        yield lock


@pytest.mark.parametrize("used_before", [False, True])
def test_one_pool_thread_is_another_caller_in_each_copied_context(guard, used_before):
    if used_before:  # the copies then inherit what the guard has noted in this context
        list(paused_inside(guard))
    first, second = paused_inside(guard), paused_inside(guard)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(contextvars.copy_context().run, next, first).result()
        assert isinstance(pool.submit(contextvars.copy_context().run, next, second).exception(), LockTimeout)
    first.close()
    assert is_empty(guard)


def test_a_copy_of_the_holders_context_is_another_caller_on_the_same_thread(guard):
    with guard.exclusive("/p") as outer:
        with pytest.raises(LockTimeout):
            contextvars.copy_context().run(next, paused_inside(guard))
        assert [lock.agent for lock in paused_inside(guard)] == [outer.agent]


def test_one_context_is_another_caller_on_each_thread(guard):
    context, first = contextvars.Context(), paused_inside(guard)
    assert in_thread(context.run, next, first).result(PATIENCE)
    assert isinstance(in_thread(context.run, next, paused_inside(guard)).exception(PATIENCE), LockTimeout)
    first.close()


@pytest.mark.tables("memory")
def test_a_task_is_not_kept_alive_by_the_tasks_that_it_started(guard):
    async def child(parent, done):
        async with guard.exclusive("/p"):
            await anyio.wait_all_tasks_blocked()
            gc.collect()
            done.append(parent())

    async def parent(tasks, done):
        async with guard.exclusive("/p"):
            tasks.start_soon(child, weakref.ref(asyncio.current_task()), done)

    async def main():
        done = []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(parent, tasks, done)
        return done

    assert anyio.run(main) == [None]


def test_two_requests_are_never_inside_a_fastapi_dependency_at_once(new_guard):
    from fastapi import Depends, FastAPI  # here, since Wine can't load it

    guard, app, inside, most = new_guard(), FastAPI(), [], []

    def locked():
        with guard.exclusive("/p") as lock:
            inside.append(lock)
            most.append(len(inside))
            yield lock
            inside.remove(lock)

    async def main():
        first_is_in, second_has_tried = anyio.Event(), anyio.Event()

        @app.get("/")
        async def edit(lock: Annotated[Lock, Depends(locked)]):
            first_is_in.set()
            await second_has_tried.wait()

        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
        async with client, anyio.create_task_group() as tasks:
            tasks.start_soon(client.get, "/")
            await first_is_in.wait()  # its pool thread is idle now, and will get the second request
            tasks.start_soon(client.get, "/")
            while not (guard.stats().waiters or len(most) == 2):
                await anyio.sleep(0)
            second_has_tried.set()

    anyio.run(main)
    assert most == [1, 1]
    assert until(lambda: is_empty(guard))


def test_exclusive_nests_in_a_thread_and_excludes_other_threads(guard):
    def enter(block):
        with block as lock:
            return lock.agent

    with guard.exclusive("/a") as outer, guard.exclusive("/a/b", timeout=0) as inner:
        assert outer.agent == inner.agent
        assert isinstance(in_thread(enter, guard.exclusive(read="/a", timeout=0)).exception(PATIENCE), LockTimeout)
    assert len({in_thread(enter, guard.exclusive("/a")).result(PATIENCE) for _ in range(5)} | {outer.agent}) == 6


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_exclusive_nests_in_a_task_and_excludes_other_tasks(guard, backend):
    total = 0

    async def add():
        nonlocal total
        async with guard.exclusive("/total"):
            with guard.exclusive("/total"):
                seen = total
            await anyio.sleep(0)
            total = seen + 1

    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(30):
                tasks.start_soon(add, name="all alike\n" + "x" * 300)

    anyio.run(main, backend=backend)
    assert total == 30
    assert is_empty(guard)
