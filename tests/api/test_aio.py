"""The plain calls as coroutines."""

import inspect

import anyio
import pytest

from writeguard import GuardClosed, LockConflict, LockLost, NotLocked, WriteGuard

from ..support.common import held, is_empty

pytestmark = pytest.mark.parametrize("backend", ["asyncio", "trio"])

CALLS = "request release release_under release_agent revoke renew renew_all expire conflicts authorize acquire connect"


def test_each_call_does_what_the_plain_one_does(guard, clock, backend):
    async def main(aio):
        lock = await aio.request("alice", "/a", ttl=5)
        assert not await aio.request("bob", "/a")
        assert (await aio.conflicts("bob", "/a"))[0].lock == lock
        assert await aio.authorize("alice", "/a/1") is None
        with pytest.raises(LockConflict):
            await aio.authorize("bob", "/a")
        assert (await aio.renew("alice", lock, 7)).expires_at == 7
        assert [lock.expires_at for lock in await aio.renew_all("alice", 9)] == [9]
        assert await aio.release("alice", lock)
        for end in (
            lambda lock: aio.release_under("alice", "/"),
            lambda lock: aio.release_agent("alice"),
            lambda lock: clock.advance(1) or aio.expire(),
        ):
            lock = await aio.acquire("alice", "/b", ttl=1)
            assert await end(lock) == (lock,)
        lock = await aio.request("alice", "/c")
        assert await aio.revoke(lock) == lock
        assert (await aio.snapshot()).locks == ()
        assert (await aio.stats()).granted == 5
        await aio.close()
        with pytest.raises(GuardClosed):
            await aio.stats()

    anyio.run(main, guard.aio, backend=backend)


def test_a_connection_adopts_and_closes(guard, backend):
    async def main(aio):
        async with await aio.connect("alice", grace=5) as old:
            lock = await aio.request(old, "/a")
        new = await aio.connect("alice")
        [adopted] = await new.aio.adopt()
        assert (adopted.token, adopted.connection) == (lock.token, new.id)
        assert await new.aio.close() == (adopted,)

    anyio.run(main, guard.aio, backend=backend)
    assert is_empty(guard)


def test_writing_takes_async_with(guard, backend):
    async def main():
        with pytest.raises(NotLocked):
            async with guard.writing("alice", "/a"):
                pytest.fail("the block ran")
        block = guard.writing("alice", "/a", allow_unlocked=True)
        with pytest.raises(LockLost):
            async with block:
                assert not block.lost
                guard.revoke(*guard.snapshot().pins)
                while not block.lost:
                    await anyio.sleep(0)

    anyio.run(main, backend=backend)
    assert is_empty(guard)


@pytest.mark.parametrize("turns", range(4))
def test_cancelling_gives_a_grant_back_and_loses_no_release(guard, backend, turns):
    async def cancelled(call, *args):
        results = []

        async def make():
            results.append(await call(*args))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(make)
            for _ in range(turns):
                await anyio.sleep(0)
            tasks.cancel_scope.cancel()
        return results

    async def main(aio):
        locks = await cancelled(aio.request, "alice", "/a")
        assert held(guard) == [("alice", "/a")] * len(locks)
        await cancelled(aio.release, "bob", guard.request("bob", "/b"))
        await cancelled(aio.release_agent, "alice")

    anyio.run(main, guard.aio, backend=backend)
    assert is_empty(guard)


def test_each_has_the_plain_calls_arguments(backend):
    guard = WriteGuard()
    for name in (*CALLS.split(), "snapshot", "stats", "stamp", "history", "get", "close"):
        assert inspect.iscoroutinefunction(getattr(guard.aio, name))
        assert inspect.signature(getattr(guard.aio, name)) == inspect.signature(getattr(guard, name))
    with pytest.raises(ValueError, match="owner"):
        anyio.run(guard.aio.request, "", "/a", backend=backend)
