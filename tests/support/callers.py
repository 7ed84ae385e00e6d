"""One waiting call, made from a thread, an asyncio task or a trio task, behind one interface."""

import asyncio
import queue
import sys
import threading
from collections import Counter
from contextlib import suppress
from functools import partial

import anyio

from .common import IS_WINE, PATIENCE, in_thread, until

CANCELLED = "cancelled"
_LOCK = type(threading.Lock())


class Caller:
    """`outcome()` is the lock, the error or CANCELLED. `cancel(first)` runs `first` where the call is asleep."""

    def __init__(self, guard, *args, **options):
        self._control = queue.SimpleQueue()
        self._future = in_thread(self._run, guard, args, options)

    def outcome(self):
        return self._future.exception(PATIENCE) or self._future.result()

    def is_done(self):
        return self._future.done()

    def cancel(self, first=lambda: None):
        self._control.get(timeout=PATIENCE)(first)


class Thread(Caller):
    """Only the main thread gets signals, so a profiler's hook raises KeyboardInterrupt where this one sleeps."""

    _interrupt = None

    def _run(self, guard, args, options):
        sys.setprofile(self._watch)
        try:
            return guard.acquire(*args, **options)
        except KeyboardInterrupt:
            return CANCELLED
        finally:
            sys.setprofile(None)

    def _watch(self, frame, event, function):
        if frame.f_code.co_name != "sleep" or not isinstance(getattr(function, "__self__", None), _LOCK):
            return
        if event == "c_call":
            self._control.put(partial(self._arm, function.__self__))
        elif self._interrupt:
            self._interrupt()
            raise KeyboardInterrupt

    def _arm(self, lock, first):
        self._interrupt = first
        with suppress(RuntimeError):  # the guard has just woken it
            lock.release()


class Asyncio(Caller):
    def _run(self, guard, args, options):
        async def main():
            loop, task = asyncio.get_running_loop(), asyncio.current_task()
            self._control.put(lambda first: loop.call_soon_threadsafe(lambda: (first(), task.cancel())))
            try:
                return await guard.acquire_async(*args, **options)
            except asyncio.CancelledError:
                return CANCELLED

        return asyncio.run(main())


class AnyioOnAsyncio(Caller):
    def _run(self, guard, args, options):
        async def main():
            return await self._in_scope(guard, args, options, asyncio.get_running_loop().call_soon_threadsafe)

        return asyncio.run(main())

    async def _in_scope(self, guard, args, options, call_soon):
        with anyio.CancelScope() as scope:
            self._control.put(lambda first: call_soon(lambda: (first(), scope.cancel())))
            return await guard.acquire_async(*args, **options)
        return CANCELLED


class Trio(AnyioOnAsyncio):
    def _run(self, guard, args, options):
        import trio

        async def main():
            return await self._in_scope(guard, args, options, trio.lowlevel.current_trio_token().run_sync_soon)

        return trio.run(main)


KINDS = [Thread, Asyncio, AnyioOnAsyncio, *[Trio] * (not IS_WINE)]


def queued(kind, guard, *args, **options):
    """Start a call, and return once it has joined the queue."""

    def waiters():
        return Counter((w.agent, w.connection, w.paths, w.reads) for w in guard.snapshot().waiters)

    before, waited = waiters(), guard.stats().wait_seconds
    caller = kind(guard, *args, **options)
    until(lambda: waiters() - before or caller.is_done())
    if caller.is_done():
        assert guard.stats().wait_seconds > waited, caller.outcome()
    return caller


class SteppedLoop:
    """An asyncio loop on the test's own thread, which runs only when told to."""

    def __init__(self):
        self.loop = asyncio.new_event_loop()

    def start(self, coroutine):
        task = self.loop.create_task(coroutine)
        self.turn()
        return task

    def queue(self, guard, *args, **options):
        """Start an acquire, and return its task once it has joined the queue."""
        before = guard.stats().waiters
        task = self.start(guard.acquire_async(*args, **options))
        until(lambda: guard.stats().waiters > before)
        return task

    def turn(self):
        for _ in range(5):
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()

    def finish(self, awaitable):
        return self.loop.run_until_complete(awaitable)

    def close(self):
        tasks = asyncio.all_tasks(self.loop)
        for task in tasks:
            task.cancel()
        if tasks:
            self.finish(asyncio.wait(tasks))
        self.turn()
        self.loop.close()


def abandoned_wait(guard, path="/a"):
    loop = SteppedLoop()
    loop.loop.set_exception_handler(lambda *_: None)
    loop.queue(guard, "gone", path)
    return loop.loop
