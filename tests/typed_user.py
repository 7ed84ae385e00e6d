"""A user's program, which .ci/ship checks with `mypy --strict` against the installed package, and runs."""

import asyncio
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import assert_type

from writeguard import Connection, Denied, Event, FilePaths, Lock, LockRegistry, Snapshot, WriteGuard
from writeguard.patches import footprint
from writeguard.testing import ManualClock


def edit(guard: WriteGuard, owner: str | Connection) -> int:
    if lock := guard.request(owner, Path("a"), read=["b"], ttl=timedelta(seconds=5)):
        assert_type(lock, Lock)
        with guard.writing(owner, "a", token=lock.token):
            return lock.token  # a block never swallows an exception, so no other return is needed
    assert_type(lock, Denied)
    return len(lock.conflicts)


async def follow(guard: WriteGuard) -> None:
    block: AbstractAsyncContextManager[Lock] = guard.exclusive("c")
    async with guard.events() as stream, guard.connect("bob") as bob, block as held:
        assert_type((stream.snapshot, bob, held), tuple[Snapshot, Connection, Lock])
        assert_type(await guard.acquire_async(bob, "d"), Lock)
        assert_type(await anext(stream), Event)
        assert_type(await guard.aio.request(bob, "f", ttl=5), Lock | Denied)
        async with guard.writing(bob, "f"):
            assert_type(await bob.aio.adopt(), tuple[Lock, ...])


with WriteGuard(style=FilePaths("."), clock=ManualClock()) as guard:
    plain: AbstractContextManager[Lock] = guard.hold("alice", "e")
    with plain:
        assert edit(guard, "alice")
    asyncio.run(follow(guard))
    assert_type(footprint([{"op": "remove", "path": "/a"}]).write, tuple[str, ...])
    assert_type(LockRegistry.decide([], "alice", "/a", token=1), Lock | Denied)
    print(guard.snapshot().to_json())
