"""One run from one seed: what happens next, and what goes wrong."""

import gc
import json
import logging
import math
import zlib
from asyncio import CancelledError
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random
from unittest.mock import patch
from weakref import WeakSet

from writeguard import Limits, SlashPaths, Unavailable, WriteGuard
from writeguard._engine import manager
from writeguard._runtime.runner import StateSource
from writeguard.state._shared import replica, shared_runner
from writeguard.state._shared.database import LogRow
from writeguard.state._shared.member import CLOSED

from .callers import Caller, ClockError
from .database import Link, Server, released_table
from .judge import Judge
from .process import Killed, SimulatedMember, SimulatedProcess, Task

CALLS_A_SEED, TIMEOUT = 2000, 2.0
GRACE = 8.0  # after a lock's member is gone. It is shorter than the real one, so that a run sees many end.
_MOST_ROWS, _MOST_PROCESSES, _DEEPEST = 3, 4, 3


class Failure(BaseException):
    """No `Exception`, so that a member doesn't recover from it."""


class Odds:
    """Each seed has its own, and lacks some faults altogether, so that the others get far."""

    def __init__(self, random, seed):
        def sometimes(*odds):
            return random.choice(odds) if random.random() < 0.6 else 0

        self.episodes = [random.choice([0.05, 1, 3, 6]) * weight for weight in (4, 3, 2, 3, 0.5, 0.2, 3)]
        self.tasks, self.threads = random.choice([4, 12, 24, 32]), sometimes(0.03, 0.1)
        self.key, self.interleaving = sometimes(0.3, 0.9), random.choice([0.02, 0.1, 0.3])
        self.lost_message, self.lost_wake = sometimes(0.003, 0.02), sometimes(0.3, 1)
        self.haste = random.choice([0.02, 0.02, 0.3])  # of members, beside their callers
        self.clock = sometimes(0.01, 0.1)
        self.background, self.fence = sometimes(0.1, 0.5), sometimes(0.2, 0.9)
        self.nesting, self.names = random.choice([0.1, 0.4, 0.7]), random.choice([1, 3, 3])
        self.histories = random.choice([[0], [0, 4], [3, 8], [0, 30, 30], [30]])
        self.faults = {
            "cancel": sometimes(10, 40),
            "close_a_loop": sometimes(3, 10),
            "collect_a_task": random.choice([1, 6]),
            "force_a_checkpoint": random.choice([10, 30]),
            "let_time_pass": 3,
            "cut": sometimes(0.5, 2),
            "stall": sometimes(0.5, 2),
            "kill": sometimes(0.3, 1),
            "close": sometimes(0.3, 1),
            "join": 2,
            "back_up": 1,
            "go_back": sometimes(0.2, 1) * random.randrange(2),
            "write_as_a_newer_release": 0.3 * (random.random() < 0.1),
        }
        self.lost_write, self.long_use = 0.03 * bool(self.faults["go_back"]), 0.05 * bool(self.faults["stall"])
        # A stamp seldom lives to see a restore while much else goes wrong, so some seeds are kept for that.
        if seed % 10 == 3:
            self.faults |= dict.fromkeys(("cancel", "close_a_loop", "cut", "stall", "kill", "close"), 0)
            self.tasks, self.episodes[6], self.histories, self.lost_write = 4, 9, [30], 0.05
        # By the seed's number, so that the others, some of which are known to find a fault, go as they always have.
        self.callers_take_turns = 100 <= seed % 1000 < 400
        if self.callers_take_turns:
            self.interrupt = sometimes(0.05, 0.3)
            if random.random() < 0.7:  # then they often find their member quiet
                self.tasks, self.threads, self.episodes[5], self.clock = random.choice([2, 4, 6]), 0.8, 0, 0


class WithLinks(SlashPaths):
    """As if each name led through a symlink."""

    def _places(self, paths, read):
        places = super()._places(paths, read)
        return places._replace(links=tuple(f"/link{path.rstrip('/')}" for path in places.paths))


class Table(StateSource):
    _implicit_ttl = math.inf

    def __init__(self, world, process):
        self._world, self._process = world, process

    def _location(self):
        return Link.location

    def _start(self, settings):
        new = shared_runner.SharedRunner(
            Link.location, lambda: Link(self._world, self._process), lambda: self._process, TIMEOUT, settings
        )
        self._world.runners.add(new)
        return new


class World:
    def __init__(self, seed):
        self.seed, self.random = seed, Random(seed)
        random = self.random
        self.odds = Odds(random, seed)
        self.now, self.calls, self.seen = 1000.0, 0, Counter()
        self.server = Server(has_heartbeats=random.random() < 0.5)
        self.storage_tells = random.random() < 0.5  # that it has been restored. A copy of a whole disk can't.
        self.limits = random.choice([Limits(), Limits(), Limits(7), Limits(None, 5, 4)])
        if seed % 5 == 4:  # Its first member migrates the table, and may be stopped or cut off at any point of that.
            self.server.contents, self.now, self.limits = released_table(), 1002.0, Limits()
            self.server.clock_ahead = 1.8e9  # Its writer had a clock of its own, but its stamps go by the real date.
        self.style = WithLinks() if random.random() < 0.15 and not self.server.position else SlashPaths()
        self._options = {
            "style": self.style,
            "limits": self.limits,
            "deadlock_after": random.choice([0, 0.2]),
            "clock": self._read_clock if self.odds.clock or self.server.clock_ahead else None,
        }
        self._segment, self._kept = random.choice([500, 2000]), random.choice([0, 3000, 1 << 20])
        self.processes, self._live, self._tasks = [], [], []
        self.running = self._blocked = self._backup = self._failure = self._after_a_restore = None
        self._numbers, self._depth, self._is_calm, self._unreadable_until = 0, 0, False, None
        self._to_cancel, self._last_call_at = [], self.now
        self._frozen = []  # the tasks of killed processes, whose `finally` mustn't run
        self.runners = WeakSet()
        self.judge = Judge(self)

    def run(self, calls):
        """Returns a checksum of how it went."""
        with ExitStack() as stack:
            for module, name, value in (
                (replica, "_SHORTEST_SEGMENT", self._segment),
                (replica, "_SHARE_OF_A_CHECKPOINT", 0),
                (shared_runner, "InlineMember", SimulatedMember),
                (shared_runner, "start_thread", lambda member, process: process.start(member)),
                (replica, "_LEAST_KEPT", self._kept),
                (replica, "_MOST_ROWS", _MOST_ROWS),
                (manager, "MAX_PATHS", 2),
                (manager, "GRACE_AFTER_A_MEMBER", GRACE),
                (logging.getLogger("writeguard"), "disabled", True),
            ):
                stack.enter_context(patch.object(module, name, value))
            gc.disable()  # when finalizers run mustn't depend on what ran before
            stack.callback(gc.enable)
            stack.callback(self._tear_down)
            try:
                self.join(), self.join()
                while self.calls < calls:
                    self.step()
                    if self.now > self._last_call_at + 60:
                        self._give_up_waiting()
                self._wind_down()
            except (Exception, Failure) as error:
                raise AssertionError(f"seed {self.seed}, after {self.calls} calls: {self._failure or error}") from error
        return zlib.crc32(repr((self.now, self.seen, self.server.contents.log)).encode())

    # For the parts

    @property
    def is_readable(self):
        return self._unreadable_until is None

    def fail(self, why):
        self._failure = self._failure or why  # the first, whatever the callers' clean-up then runs into
        raise Failure(self._failure)

    def count(self, call):
        self.calls, self._last_call_at = self.calls + 1, self.now
        self.seen[call] += 1

    def happens(self, odds, what):
        if self._is_calm or self.random.random() >= odds:
            return False
        self.seen[what] += 1
        return True

    def new_number(self):
        self._numbers += 1
        return self._numbers

    def cancel_soon(self, task):
        self._to_cancel.append((self.now + 0.2, task))

    def note_commit(self, backlog):
        replica._SHORTEST_SEGMENT = self._segment
        self.seen["commit"] += 1
        if backlog > _MOST_ROWS + 2 * len(self.processes):
            self.fail("a member kept the turn while it caught up")
        self.judge.check_commit()

    def meanwhile(self, process, loss):
        """A member waits for its database. The others go on, and its message may be lost."""
        if self._depth < _DEEPEST and self.happens(self.odds.interleaving, "interleaving"):
            self._depth += 1
            for _ in range(self.random.choice([1, 2, 8])):
                self.step()
            while self.now < process.stalled_until < math.inf:
                self.step(process.stalled_until)
            self._depth -= 1
        if process.is_killed:
            raise Killed
        if self.now < process.cut_until or self.happens(self.odds.lost_message, loss):
            raise Unavailable("The link is cut.")

    def during_a_checkpoint(self):
        """That takes a while, so another may be written meanwhile, or the table may go back."""
        if self._depth < _DEEPEST and self.happens(0.1, "a slow checkpoint"):
            self._depth += 1
            self.force_a_checkpoint()
            for _ in range(20):
                self.step()
            if self.odds.faults["go_back"] and self.random.random() < 0.05:
                self.go_back()
            self._depth -= 1

    def block(self, task):
        """A thread sleeps in a plain call. Only one can at a time, since the others run beneath it on the stack."""
        self._blocked = task
        try:
            while self.now < task.ready_at and not task.process.is_killed:
                self.step(task.ready_at)
        finally:
            self._blocked, self.running = None, task
        if task.process.is_killed:
            raise Killed

    # A step

    def step(self, until=math.inf):
        random = self.random
        self.now += 1e-4
        if not self._is_calm:
            if self._after_a_restore is not None:
                self._restore()
            if random.random() < 0.15:
                [fault] = random.choices(list(self.odds.faults), self.odds.faults.values())
                self.seen[fault] += bool(getattr(self, fault)())
            while len(self._tasks) < self.odds.tasks and (open_ := [p for p in self._live if not p.is_closed]):
                # The first is the busiest, and the last is mostly idle.
                self._start(open_[int(random.random() ** 2.5 * len(open_))], Caller.episode)
        while self._to_cancel and self._to_cancel[0][0] <= self.now:
            self._to_cancel.pop(0)[1].cancellation = "once"
        if self._unreadable_until is not None and self.now > self._unreadable_until:
            self.go_back()
        may_block = self._depth == 0 and self._blocked is None
        tasks = [(t.ready_at, t) for t in self._tasks if may_block or not t.is_thread]
        members = [(process.ready_at, process) for process in self._live]
        ready_tasks, ready_members = ([x for at, x in each if at <= self.now] for each in (tasks, members))
        if ready_members and (not ready_tasks or random.random() < self.odds.haste):
            random.choice(ready_members).run()
        elif ready_tasks:
            for task in random.sample(ready_tasks, random.randint(1, len(ready_tasks))):
                if task in self._tasks and task.ready_at <= self.now:
                    self._resume(task)
        else:
            self.now = max(self.now, min(until, self.now + 0.5, *(at for at, _ in tasks + members)))

    def _give_up_waiting(self):
        """A caller may wait as one owner for what it holds as another. No guard can see that, and all pile up there."""
        self._last_call_at = self.now
        for task in self._tasks:
            task.cancellation = "once"

    def start_helper(self, episode):
        """Start a task in any process, and return a function that says whether it has ended."""
        task = self._start(self._any([p for p in self._live if not p.is_closed] or [self.running.process]), episode)
        return lambda: task not in self._tasks or task.has_closed_loop

    def _start(self, process, episode):
        task = Task(process, is_thread=self.random.random() < self.odds.threads)
        task.coroutine = episode(Caller(task))
        self._tasks.append(task)
        return task

    def _resume(self, task):
        self.running = task
        try:
            task.context.run(task.coroutine.send, None)
        except (StopIteration, CancelledError, Killed):
            if task in self._tasks:
                self._tasks.remove(task)

    def _read_clock(self):
        if self.server.position and self.happens(self.odds.clock, "clock"):
            raise ClockError
        return self.now

    # Faults. Each returns whether it happened.

    def cancel(self):
        if task := self._any(self._tasks):
            task.cancellation = "once" if task.is_thread else self.random.choice(["once", "scope"])
        return task

    def close_a_loop(self):
        tasks = [task for task in self._tasks if not task.is_thread]
        waiting = [task for task in tasks if task.waits_with is not None and self.random.random() < 0.5]
        answered = [task for task in waiting if task.wakes_at == 0]  # They have a lock that they will never see.
        if task := self._any(answered or waiting or tasks):
            task.has_closed_loop = True
        return task

    def collect_a_task(self):
        """Those that have been woken go first, since they have an answer to give back."""
        abandoned = [task for task in self._tasks if task.has_closed_loop]
        if task := self._any([task for task in abandoned if task.wakes_at == 0] or abandoned):
            self._tasks.remove(task)
            self.running = task
            task.coroutine.close()
        return task

    def force_a_checkpoint(self):
        replica._SHORTEST_SEGMENT = 0
        return True

    def let_time_pass(self):
        self.now += self.random.choice([0.01, 0.1, 0.5])
        return True

    def cut(self):
        if process := self._any(self._live):
            process.cut_until = self.now + self.random.choice([0.1, 1, 3, 6])
            process.go_silent(process.cut_until)
        return process

    def stall(self):
        if process := self._any(self._live):
            self.stall_for(process, self.random.choice([0.1, 1, 3, 6]))
        return process

    def stall_for(self, process, seconds):
        process.stalled_until = self.now + seconds
        process.go_silent(process.stalled_until)

    def kill(self):
        if process := self._any(self._live):
            process.is_killed = process.may_lose_undos = True
            process.stalled_until = math.inf
            process.go_silent(math.inf)
            self._live.remove(process)
            self.server.fences = {b: member for b, member in self.server.fences.items() if b.process is not process}
            self._frozen += [task for task in self._tasks if task.process is process]
            self._tasks = [task for task in self._tasks if task.process is not process]
            if (link := self.server.has_the_turn) is not None and link._process is process:
                link.abort()
        return process

    def close(self):
        if process := self._any([process for process in self._live if not process.is_closed]):
            self._start(process, Caller.close)
        return process

    def join(self, histories=None):
        self._live = [p for p in self._live if not (p.member and p.member.status is CLOSED and p.is_closed)]
        if sum(not process.is_closed for process in self._live) >= _MOST_PROCESSES:
            return False
        process = SimulatedProcess(self, len(self.processes))
        process.history = self.random.choice(histories or self.odds.histories)
        process.guard = WriteGuard(state=Table(self, process), history=process.history, **self._options)
        self.processes.append(process), self._live.append(process)
        self._start(process, Caller.join)
        return True

    def back_up(self):
        if self._unreadable_until is None and self.server.position:
            self._backup = self.server.contents
        return True

    def go_back(self):
        if self._backup is not None:
            self.server.contents, self.server.has_the_turn, self._unreadable_until = self._backup, None, None
            self.server.restores += self.storage_tells
            self.judge.note_going_back()
            for process in self._live:
                process.woke_at_position = min(process.woke_at_position, self.server.position)
        return self._backup

    def restore_soon(self, episode):
        """Stop all processes and go back, so that no member has seen what is lost. Then a newcomer has this episode."""
        self._after_a_restore = episode

    def _restore(self):
        episode, self._after_a_restore = self._after_a_restore, None
        while self.kill():
            pass
        self.join([max(self.odds.histories)])
        self.seen["a restore with all stopped"] += bool(self.go_back())
        self._start(self.processes[-1], episode)

    def write_as_a_newer_release(self):
        """Nobody can go on after that row, so it is taken out again a little later."""
        server = self.server
        if server.has_the_turn is not None or self._unreadable_until is not None or not server.position:
            return False
        self._backup, self._unreadable_until = server.contents, self.now + 0.5
        body = json.dumps([server.position + 1, 1, [self.now, 0, self.now], False, [["unknown"]]]).encode()
        row = LogRow(server.position + 1, zlib.crc32(body), body)
        server.contents = server.contents._replace(log=(*server.contents.log, row))
        return True

    def _any(self, items):
        return self.random.choice(items) if items else None

    # The end

    def _wind_down(self):
        """With no more faults or new work, everything has to be let go of. Only a newcomer makes calls."""
        self._is_calm = True
        self._pass(7)  # the last cut or stall
        while (position := self.server.position) and self._pass(5) != position:
            pass
        self.judge.check_no_deadlock_is_left()
        for task in self._tasks:
            if not task.has_closed_loop:
                self.judge.check_waiting(task)
            task.cancellation = "once"
        self._pass(3)
        self._look()
        for task in self._tasks:
            self.judge.check_abandoned(task)
        while self.collect_a_task():
            pass
        gc.collect(0)  # a dropped connection may be in a cycle with an error
        self._pass(5)
        if self._tasks:
            self.fail("a caller never came back")
        if self.odds.faults["go_back"] and self.go_back():  # now that every member is idle
            self._pass(5)
        self._look()
        self._pass(GRACE)
        self._look()
        self.judge.check_nothing_is_stranded()

    def _look(self):
        """A newcomer's turn ends what is due, and what the dead held."""
        newcomer = SimulatedProcess(self, len(self.processes))
        newcomer.guard = WriteGuard(state=Table(self, newcomer), **self._options)
        self._live.append(newcomer)
        self._start(newcomer, Caller.join)
        self._pass(2)

    def _pass(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self.step(until)
        return self.server.position

    def _tear_down(self):
        self._is_calm = True
        for task in self._tasks + self._frozen:
            self.running = task
            while task.coroutine.cr_frame is not None:  # It may await something in each `finally`.
                with suppress(Exception, CancelledError, Failure, Killed):
                    task.coroutine.throw(Killed)
        for each in self.runners:
            if each._member is not None:
                each._finalizer.detach()  # through its member's link, it would keep this world for ever
