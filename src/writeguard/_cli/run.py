"""The command `run`: waiting for the paths, and holding them while a command runs."""

import math
import os
import shutil
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from .. import Deadlock, Disconnected, Hold, Lock, LockConflict, LockLost, LockTimeout, StateError, WriteGuard
from .._agents.leases import explained, is_of_a_call_of, mark_of, places_of, without_the_dead
from .._agents.owners import AGENT_VARIABLE, WITHIN_VARIABLE, acting_agent, around
from .._git import ROOT_VARIABLE, TABLE_VARIABLE, has_other_work_trees
from .._internal import TOKEN_VARIABLE, as_url, liveness_descriptor, run_around, why_not
from .._values.arguments import places
from .._values.text import excerpt, printable
from .locating import wanted
from .output import warn
from .supervisor import TEMPORARY_FAILURE, Supervisor, supervised

_CHECK_EVERY = 0.2  # This is in seconds.


def run(options: Namespace) -> int:
    if not options.command:
        raise ValueError("run needs a command after '--', as in: writeguard run src -- make")
    pid = os.getpid()
    return supervised(lambda supervisor: _Run(options, pid).perform(supervisor))


def _runs_around(guard: WriteGuard, table: str) -> list[Lock]:
    if (token := run_around(table)) is None or (innermost := guard.get(token)) is None:
        return []
    return [*filter(None, map(guard.get, innermost.within)), innermost]


class _Run:
    def __init__(self, options: Namespace, pid: int) -> None:
        self._project, self._paths, self._reads = wanted(options)
        self._places = places(self._project.style, tuple(self._paths), self._reads)
        self._command = options.command
        if shutil.which(program := options.command[0]) is None:
            raise ValueError(f"Can't run {excerpt(program)}: there is no such command, or it isn't executable.")
        # The note has only the program's name, since an argument may be a secret.
        self._note = f"running {printable(os.path.basename(program))[:100]}" if options.note is None else options.note
        self._deadline = time.monotonic() + (math.inf if options.wait is None else options.wait)
        agent = acting_agent(options.agent, options.table)
        self._around = list(dict.fromkeys([*around(), *([agent] if agent else [])]))
        # Each run is an owner of its own. That is a plain name, so that the commands within can act as it.
        prefix = f"{self._around[0][:200]}/" if self._around else ""
        self._owner = f"{prefix}run-{pid}-{os.urandom(4).hex()}"
        if has_other_work_trees(str(self._project.root)):
            self._owner += mark_of(self._project.root)
        self._outer_runs: list[Lock] = []  # Its own block is inside the blocks of these runs.

    def perform(self, supervisor: Supervisor) -> int:
        guard = self._project.guard()
        try:
            self._outer_runs = _runs_around(guard, self._project.table)
            hold, lock = self._wait(guard, supervisor)
            with ExitStack() as stack:
                stack.push(hold)
                warn(f"Holding {places_of([lock])} (#{lock.token}).")
                environment, liveness = self._environment(lock), self._liveness(guard, lock)
                supervisor.exit_if_signalled()
                if (status := supervisor.run(self._command, environment, lambda: hold.lost, liveness)) is None:
                    raise LockLost(lock.token)
                return status
        except Deadlock as deadlock:
            warn(f"Gave up. {deadlock}")
        except LockConflict as refusal:
            warn(f"Gave up. {explained(refusal.denied, self._project.root)}")
        except LockLost as loss:
            warn(f"Lost the lock #{loss.token} while the command ran, so others may have written there too.")
        finally:
            # The commands within may have locked more under its name. If the table is out of reach, those leases run
            # out.
            with suppress(StateError), guard:
                guard.release_agent(self._owner)
        return TEMPORARY_FAILURE

    def _take_over(self, guard: WriteGuard) -> bool:
        """End the locks of killed agents' calls, and of its own agent's, such as the call that has started this run."""
        locks = self._in_the_way(guard)
        living = without_the_dead(guard, locks)
        own = [lock for lock in living if any(is_of_a_call_of(agent, lock) for agent in self._around)]
        for lock in own:
            guard.release(lock.agent, lock)
        return bool(own) or len(living) < len({lock.token for lock in locks})

    def _liveness(self, guard: WriteGuard, lock: Lock) -> int | None:
        """Return a descriptor that keeps this member alive while it is open. A table on PostgreSQL has none."""
        if as_url(self._project.table) is not None:
            return None
        for member in guard.snapshot(agent=self._owner).members:
            if lock.token in member.tokens:
                return liveness_descriptor(self._project.table, member.id)
        raise LockLost(lock.token)

    def _environment(self, lock: Lock) -> dict[str, str]:
        return os.environ | {
            TOKEN_VARIABLE: str(lock.token),
            AGENT_VARIABLE: self._owner,
            WITHIN_VARIABLE: msgspec.json.encode([*self._around, self._owner]).decode(),
            ROOT_VARIABLE: str(self._project.root),
            TABLE_VARIABLE: self._project.table,
        }

    # Waiting

    def _wait(self, guard: WriteGuard, supervisor: Supervisor) -> tuple[Hold, Lock]:
        has_said = False
        while True:
            try:
                return self._enter(guard, 0)
            except LockConflict as refusal:
                if self._take_over(guard):
                    continue
                if (own := self._own_in_the_way(guard)) is not None:
                    advice = "Unlock that first, and read those files again afterwards."
                    raise ValueError(
                        f"This run would wait for {own}, which it belongs to. {refusal.denied} {advice}"
                    ) from None
                if (left := self._deadline - time.monotonic()) <= 0:
                    raise
                if not has_said:
                    has_said = True
                    warn(f"Waiting. {explained(refusal.denied, self._project.root)}")
            background = self._is_behind_an_agent(guard)
            with suppress(LockTimeout, Disconnected), self._watching(guard, supervisor, background):
                return self._enter(guard, left, background)
            supervisor.exit_if_signalled()

    def _enter(self, guard: WriteGuard, timeout: float, background: bool = False) -> tuple[Hold, Lock]:
        hold = guard.hold(
            self._owner, *self._paths, read=self._reads, note=self._note, timeout=timeout, background=background
        )
        return hold, hold.__enter__()

    def _is_behind_an_agent(self, guard: WriteGuard) -> bool:
        """Return whether a plain lock is in the way. The run then waits in the background, so as to hold nobody up."""
        return not all(lock.scoped for lock in self._in_the_way(guard))

    def _in_the_way(self, guard: WriteGuard) -> list[Lock]:
        """Return the locks in this run's way, leaving out the runs around it and their plain locks."""
        tokens, owners = {run.token for run in self._outer_runs}, {run.agent for run in self._outer_runs}

        def is_passed(lock: Lock) -> bool:
            return lock.token in tokens if lock.scoped else lock.agent in owners and lock.connection is None

        conflicts = guard.conflicts(self._owner, *self._paths, read=self._reads)
        return [conflict.lock for conflict in conflicts if not is_passed(conflict.lock)]

    @contextmanager
    def _watching(self, guard: WriteGuard, supervisor: Supervisor, background: bool) -> Iterator[None]:
        """During the block, end the wait in the queue as soon as something needs attention."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_CHECK_EVERY):
                with suppress(StateError):  # The wait goes on then, which is safe, since it grants nothing.
                    has_changed = self._take_over(guard) or self._is_behind_an_agent(guard) != background
                    if supervisor.has_news() or has_changed or self._own_in_the_way(guard):
                        guard.release_agent(self._owner)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _own_in_the_way(self, guard: WriteGuard) -> str | None:
        """Return the run's own agent if that is in its way, or holds up a waiter that is.

        The runs around it let it in.
        """
        runs = {run.agent for run in self._outer_runs}
        holders = [name for name in self._around if name not in runs and guard.snapshot(agent=name).locks]
        if not holders:
            return None
        for lock in self._in_the_way(guard):
            if lock.agent in holders and lock.connection is None:
                return lock.agent
        snapshot = guard.snapshot()

        def ahead_of(owner: str) -> set[tuple[str, float]]:
            within = tuple(run.token for run in self._outer_runs)
            denied = why_not(snapshot, self._project.style, owner, self._places, within)
            return set() if denied is None else {(waiter.agent, waiter.since) for waiter in denied.waiters}

        ahead = ahead_of(self._owner)
        # A holder passes just the waiters that it holds up.
        return next((name for name in holders if {w for w in ahead - ahead_of(name) if w[0] != name}), None)
