"""The guard lets go of listeners that have ended, and wakes those that sleep."""

import anyio
import pytest

from ..support.callers import SteppedLoop
from ..support.common import PATIENCE, in_thread, is_empty, until


def test_a_subscriber_that_has_left_is_dropped(guard):
    guard.subscribe(id)()
    assert guard._runner._dispatcher.events.listeners == {}


def test_a_stream_that_has_lagged_or_been_left_is_dropped(guard):
    async def main():
        async with guard.events(buffer=2), guard.events(buffer=1):
            guard.release("alice", guard.request("alice", "/a"))
            assert len(guard._runner._dispatcher.events.listeners) == 1
        assert guard._runner._dispatcher.events.listeners == {}

    anyio.run(main)


def test_a_stream_whose_loop_has_closed_is_dropped(guard):
    loop = SteppedLoop()
    loop.start(loop.finish(guard.events().__aenter__()).__anext__())
    loop.close()
    guard.release("alice", guard.request("alice", "/a"))
    assert guard._runner._dispatcher.events.listeners == {}
    assert is_empty(guard)


@pytest.mark.parametrize(("reader", "writer"), [("asyncio", "trio"), ("trio", "asyncio")])
def test_a_task_that_the_other_kind_of_loop_woke_can_sleep_again(guard, reader, writer):
    """asyncio runs a callback in the context of the thread that sent it, which says which loop runs there."""

    async def read():
        async with guard.events() as stream:
            return [(await anext(stream)).seq for _ in range(3)]

    async def write():
        for seq in range(3):
            until(
                lambda seq=seq: (
                    events.done()
                    or any(
                        tap.asleep and tap.position == (seq, 0) for tap in guard._runner._dispatcher.events.listeners
                    )
                )
            )
            guard.request("alice", "/a")

    events = in_thread(anyio.run, read, backend=reader)
    anyio.run(write, backend=writer)
    assert events.result(PATIENCE) == [1, 2, 3]
