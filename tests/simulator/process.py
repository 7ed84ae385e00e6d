"""A simulated process, with its member and its tasks. Nothing in it runs unless the world lets it."""

import inspect
import math
import sys
from asyncio import CancelledError
from contextvars import Context

from writeguard._engine.changes import Joined
from writeguard._runtime.callbacks import CallbackQueue
from writeguard.state._shared.inline import InlineMember
from writeguard.state._shared.member import CLOSED


class Killed(BaseException):
    """Unwinds the code of a process that has been killed."""


class SimulatedMember(InlineMember):
    """The world decides who runs, in place of a lock. It may interrupt a caller anywhere."""

    def _try(self, call):
        process = self._process
        world, task = process.world, process.world.running
        if process.is_acting or not world.odds.callers_take_turns:
            return False
        process.is_acting, process.woke_at_position = True, world.server.position
        try:
            if world.happens(world.odds.interrupt, "interrupt"):
                sys.setprofile(_interrupting(world.random.randrange(200)))
            return self._run_here(call)
        finally:
            sys.setprofile(None)
            process.is_acting, world.running = process.is_killed, task


def _interrupting(point):
    """At a place where Python can run a signal handler. What is raised in closing a generator is dropped."""
    countdown = iter(range(point, -1, -1))

    def profile(frame, event, argument):
        is_ours = frame.f_globals["__name__"].startswith("writeguard.")
        is_a_place = event in ("call", "c_return") and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_ours and is_a_place and next(countdown) == 0:
            raise CancelledError

    return profile


class SimulatedProcess:
    def __init__(self, world, number):
        self.world, self.number = world, number
        self.callbacks = CallbackQueue()
        self.guard = self.member = None
        self.is_killed = self.is_closed = self.is_acting = self.was_woken = False
        self.may_lose_undos = False  # it has died, closed or stopped, so a plain name's lock may outlast its call
        self.cut_until = self.stalled_until = self.silent_since = self.silent_until = 0.0
        self.sleeps_until, self.rests_until, self.woke_at_position = math.inf, 0.0, 0

    # For the world

    @property
    def silence(self):
        return self.world.now - self.silent_since if self.world.now < self.silent_until else 0.0

    def go_silent(self, until):
        if self.world.now >= self.silent_until:
            self.silent_since = self.world.now
        self.silent_until = max(until, self.silent_until)

    @property
    def ready_at(self):
        if self.member is None or self.is_acting or self.member.status is CLOSED:
            return math.inf
        return max(self.sleeps_until, self.rests_until, self.stalled_until)

    def run(self):
        member, world = self.member, self.world
        self.is_acting, self.woke_at_position = True, world.server.position
        was_woken, self.was_woken, self.rests_until = self.was_woken, False, 0.0
        try:
            member.step(was_woken)
        except Killed:
            return
        self.is_acting = False
        seconds = 0 if member.inbox.calls else member.longest_sleep()
        self.rests_until = max(self.rests_until, world.now + member.pause)
        self.sleeps_until = self.rests_until + seconds
        world.judge.check_member(self)
        self.callbacks.deliver()

    # As a `Process`

    def monotonic(self):
        return self.world.now

    def introduce(self):
        return Joined(self.world.new_number(), "host", self.number, False)

    def new_caller_name(self):
        return f"task {self.world.new_number()}"

    def start(self, member):
        self.member = member

    def wake_member(self):
        self.sleeps_until = 0.0

    def tell(self, wakers=()):
        for waker in wakers:
            waker.wake()

    def can_wait(self):
        return True

    def thread_waker(self):
        return ThreadWaker(self.world.running)

    def task_waker(self):
        return TaskWaker(self.world.running)

    def wait_for_callbacks(self, timeout):
        self.callbacks.deliver()

    def leave_to_the_parent(self):
        raise AssertionError("nothing forks here")


class Task:
    """A coroutine on an event loop of its own. As a thread, it makes plain calls, during which the world goes on."""

    def __init__(self, process, is_thread):
        self.process, self.world, self.is_thread = process, process.world, is_thread
        self.number = self.world.new_number()
        self.coroutine = None
        self.context = Context()  # All tasks share one real thread, so this is what tells the callers apart.
        self.wakes_at = 0.0
        self.cancellation = None  # "once" as by asyncio, or "scope" as by trio, which raises at every await
        self.is_shielded = self.has_closed_loop = False
        self.waits_with = None  # the note of its request

    @property
    def ready_at(self):
        if self.has_closed_loop:
            return math.inf
        return max(0.0 if self.must_raise() else self.wakes_at, self.process.stalled_until)

    def must_raise(self):
        return self.cancellation == "once" or (self.cancellation == "scope" and not self.is_shielded)

    def raise_if_cancelled(self):
        if self.must_raise():
            self.cancellation = None if self.cancellation == "once" else self.cancellation
            raise CancelledError

    async def sleep(self, seconds):
        self.wakes_at = self.world.now + seconds
        await _Suspend()
        self.raise_if_cancelled()


class _Suspend:
    def __await__(self):
        yield


def _seconds(alarms):
    return min(alarms).seconds + 1e-6 if alarms else math.inf


class TaskWaker:
    def __init__(self, task):
        self._task = self.loop = task
        self._is_woken = self._is_asleep = False

    def reset(self):
        self._is_woken = False

    def wake(self):
        self._is_woken = True
        if self._is_asleep:
            self._task.wakes_at = 0.0

    def is_gone(self):
        return self._task.has_closed_loop

    async def sleep(self, alarms):
        self._is_asleep = True
        try:
            await self._task.sleep(0 if self._is_woken else _seconds(alarms))
        finally:
            self._is_asleep = False

    async def sleep_shielded(self, alarms):
        self._task.is_shielded = True
        try:
            await self.sleep(alarms)
        finally:
            self._task.is_shielded = False

    async def checkpoint(self):
        await self._task.sleep(0)

    async def checkpoint_if_cancelled(self):
        self._task.raise_if_cancelled()


class ThreadWaker:
    loop = None

    def __init__(self, task):
        self._task, self._is_woken = task, False

    def reset(self):
        self._is_woken = False

    def wake(self):
        self._is_woken = True
        self._task.wakes_at = 0.0

    def is_gone(self):
        return False

    def sleep(self, alarms):
        task, world = self._task, self._task.world
        if not task.is_thread:
            world.fail("a call blocked an event loop")
        task.wakes_at = 0.0 if self._is_woken else world.now + _seconds(alarms)
        world.block(task)
        task.raise_if_cancelled()  # which stands for KeyboardInterrupt
