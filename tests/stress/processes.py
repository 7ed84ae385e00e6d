"""Mixed operations on one shared table from several processes, which are killed and stopped at random.

With --postgres the table is on a server of the program's own, which crashes, ends its backends and has links cut too.
A checker that shares no code with the guard judges the table's events, its snapshots, and a journal of who was inside
which block. Exits 1 if it saw a fault. The seed fixes what is tried; the scheduler still decides how it interleaves.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from writeguard import (
    Connection,
    Disconnected,
    Lock,
    LockConflict,
    LockLost,
    NotLocked,
    NotOwner,
    Snapshot,
    Unavailable,
    WriteGuard,
)
from writeguard.state import SharedTable
from writeguard.testing import Sandbox, require_isolated

from .checker import Checker, check_journal

THREADS, TASKS = 2, 3  # in each process
AGENTS = [f"agent-{number}" for number in range(8)]
EXPECTED = (LockConflict, LockLost, NotLocked, NotOwner, Disconnected, Unavailable, TimeoutError)
TIMEOUT = 0.3  # shorter than some stops, so that calls go unanswered
LEASE = 0.05
MEMBER_TTL = 1.0


class Journal:
    """Each record is one write to a file that is open for appending, so the file has them in their real order."""

    def __init__(self, folder: Path) -> None:
        self._records, self._ticks = (
            os.open(folder / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT) for name in ("journal", "ticks")
        )

    def note(self, *record: object) -> None:
        os.write(self._records, json.dumps(record).encode() + b"\n")

    def tick(self, outcome: str) -> None:
        os.write(self._ticks, outcome[0].encode())

    @contextmanager
    def inside(self, lock: Lock) -> Iterator[None]:
        self.note("in", os.getpid(), lock.token, lock.agent, lock.connection, lock.paths, lock.reads, lock.within)
        try:
            yield
        finally:
            self.note("out", os.getpid(), lock.token)

    def confirm(self, lock: Lock) -> None:
        """After a block that was left without `LockLost`."""
        self.note("held", os.getpid(), lock.token)


class Worker:
    """It leaves only leased locks to plain names, so every wait has to end."""

    def __init__(self, guard: WriteGuard, journal: Journal, seed: str) -> None:
        self.guard, self.journal, self.chance = guard, journal, random.Random(seed)
        self.me: Connection | None = None

    def path(self) -> str:
        return "/" + "/".join(self.chance.choices(["a", "ab", "c", "d"], k=self.chance.choice([1, 2, 2, 3, 3, 3])))

    def hold(self) -> Any:
        reads, timeout = [self.path()] * (self.chance.random() < 0.3), self.chance.choice([None, None, 0, 0.01])
        owner = self.me if self.me is not None and self.chance.random() < 0.5 else "one name for all"
        return self.guard.hold(owner, self.path(), read=reads, timeout=timeout)

    @contextmanager
    def operation(self) -> Iterator[None]:
        try:
            yield
            self.journal.tick("ok")
        except EXPECTED as error:
            self.me = None if isinstance(error, Disconnected) else self.me
            self.journal.tick("unavailable" if isinstance(error, Unavailable) else "refused")
        except Exception:
            self.journal.note("fault", os.getpid(), f"an unexpected error: {traceback.format_exc()}")

    def on_a_thread(self) -> None:
        guard, chance = self.guard, self.chance
        while True:
            with self.operation():
                roll, agent, path = chance.random(), chance.choice(AGENTS), self.path()
                if self.me is None:
                    self.me = guard.connect(agent, grace=chance.choice([0, LEASE]))
                    self.me.adopt()
                elif roll < 0.01:
                    guard.release_agent(agent)
                elif roll < 0.03:
                    self.me.close()
                elif roll < 0.15:
                    guard.acquire(agent, path, ttl=LEASE, key=path, timeout=0.02)
                elif roll < 0.55:
                    with self.hold() as outer, self.journal.inside(outer):
                        time.sleep(0)
                        if roll < 0.2:  # the way into a deadlock
                            with guard.hold(self.me, path, within=outer) as inner, self.journal.inside(inner):
                                pass
                            self.journal.confirm(inner)
                    self.journal.confirm(outer)
                elif lock := guard.request(self.me, path, ttl=LEASE):
                    with guard.writing(self.me, path, token=lock) as pin, self.journal.inside(pin):
                        guard.renew(self.me, lock)
                    self.journal.confirm(pin)
                    guard.revoke(lock) if roll < 0.6 else guard.release(self.me, lock)

    async def in_a_task(self) -> None:
        aio, chance = self.guard.aio, self.chance
        while True:
            with self.operation():
                if self.me is None:
                    self.me = await aio.connect(chance.choice(AGENTS))
                async with asyncio.timeout(chance.choice([None, None, 0.001, 0.01])):
                    if chance.random() < 0.5:
                        async with self.hold() as outer:
                            with self.journal.inside(outer):
                                await asyncio.sleep(0)
                        self.journal.confirm(outer)
                    elif lock := await aio.request(self.me, self.path()):  # no lease: a lost release would strand it
                        await aio.release(self.me, lock)


def plant(fault: str | None) -> None:
    """Break the guard on purpose, to show that the checker can fail."""
    from writeguard._engine.manager import LockManager
    from writeguard._engine.registry import ClaimRegistry

    def leave_its_holds(self: LockManager, now: float, member: int) -> None:
        self.cut_off_member(now, member)
        self.state.leave(member)

    first_rival: Any = ClaimRegistry.first_rival
    if fault == "double-grant":
        ClaimRegistry.first_rival = lambda *args: None if random.random() < 0.1 else first_rival(*args)  # type: ignore[method-assign]
    elif fault == "stranded-lock":
        LockManager.remove_member = leave_its_holds  # type: ignore[method-assign]


def work(location: str, folder: Path, seed: str, fault: str | None) -> None:
    require_isolated()
    if fault is not None:
        plant(fault)
    guard, journal, table = None, Journal(folder), SharedTable(location, timeout=TIMEOUT, member_ttl=MEMBER_TTL)
    while guard is None:
        with suppress(Unavailable):
            guard = WriteGuard(state=table, deadlock_after=0.05)
    workers = [Worker(guard, journal, f"{seed}/{number}") for number in range(THREADS + TASKS)]
    for worker in workers[:THREADS]:
        threading.Thread(target=worker.on_a_thread, daemon=True).start()

    async def main() -> None:
        await asyncio.gather(*(worker.in_a_task() for worker in workers[THREADS:]))

    asyncio.run(main())


class Crowd:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._folder, self._options = folder, options
        self._journal, self._chance = Journal(folder), random.Random(options.seed)
        self.faults: Counter[str] = Counter()
        self.rounds = 0
        self._children: list[Any] = []

    def location(self, slot: int | None = None) -> str:
        return str(self._folder / "table.db")

    def start(self) -> None:
        self._children += map(self._start, range(self._options.processes))

    def _start(self, slot: int) -> Any:
        arguments = self.location(slot), self._folder, str(self._chance.random()), self._options.plant
        child = self._context.Process(target=work, args=arguments, daemon=True)
        child.start()
        return child

    def disturb(self) -> None:
        """Kill one, and half of the time stop one first, which may be the same."""
        if self._chance.random() < 0.5:
            self._replace_one()
            return
        with self._stopping_one([0.01, 0.01, 0.1, 1.5 * TIMEOUT]):
            self._replace_one()

    @contextmanager
    def _stopping_one(self, spans: list[float]) -> Iterator[None]:
        os.kill((child := self._chance.choice(self._children)).pid, signal.SIGSTOP)
        time.sleep(self._chance.choice(spans))
        yield
        self.faults["stops"] += 1
        if child in self._children:
            os.kill(child.pid, signal.SIGCONT)

    def _replace_one(self) -> None:
        slot = self._chance.randrange(len(self._children))
        self._kill(self._children[slot])
        self._children[slot] = self._start(slot)
        self.faults["kills"] += 1

    def end(self) -> None:
        while self._children:
            self._kill(self._children.pop())

    def _kill(self, child: Any) -> None:
        if not child.is_alive():
            self._journal.note("fault", child.pid, f"a worker ended by itself, with {child.exitcode}")
        self._journal.note("killed", child.pid)
        child.kill()
        child.join()


class CrowdOnPostgres(Crowd):
    """Each process reaches the server through a relay of its own."""

    def __init__(self, folder: Path, options: argparse.Namespace, stack: ExitStack) -> None:
        super().__init__(folder, options)
        from ..support.postgres import Relay, Server  # It is imported here, so that the workers start quickly.

        self._server = stack.enter_context(Server())
        self._database = self._server.new_database()
        self._relays = [stack.enter_context(Relay(self._server.port)) for _ in range(options.processes)]

    def location(self, slot: int | None = None) -> str:
        return str(self._server.url(self._database, None if slot is None else self._relays[slot].port))

    def disturb(self) -> None:
        kinds = ["kills", "stops", "ended backends", "crashes", "cut links", "stalled links"]
        kind, relay = kinds[self.faults.total() % len(kinds)], self._chance.choice(self._relays)
        spans = [0.05, 1.5 * TIMEOUT, 1.5 * MEMBER_TTL]
        if kind == "kills":
            return self._replace_one()
        if kind == "stops":
            with self._stopping_one(spans):
                return None
        if kind == "ended backends":
            self._server.end_backends()
        elif kind == "crashes":
            self._server.crash()
            time.sleep(self._chance.choice(spans))
            self._server.start()
        else:
            relay.cut() if kind == "cut links" else relay.is_flowing.clear()
            time.sleep(self._chance.choice(spans))
            relay.is_cut = False
            relay.is_flowing.set()
        self.faults[kind] += 1
        return None


def look(guard: WriteGuard) -> Snapshot:
    """A call that meets a crash is answered with `Unavailable`. The next one waits for the server."""
    with suppress(Unavailable):
        return guard.snapshot()
    return guard.snapshot()


def run(crowd: Crowd, folder: Path, options: argparse.Namespace) -> list[str]:
    checker, ticks = Checker(), folder / "ticks"
    plant(options.plant)
    guard = WriteGuard(state=SharedTable(crowd.location(), timeout=options.timeout), deadlock_after=0.05)
    guard.subscribe(checker.hear)
    crowd.start()
    try:
        done, moved_at = 0, time.monotonic()
        while done < options.operations or crowd.rounds < options.faults:
            if ticks.stat().st_size > done:
                done, moved_at = ticks.stat().st_size, time.monotonic()
            elif time.monotonic() - moved_at > options.timeout:
                break
            if crowd.rounds < options.faults * min(1, done / options.operations):
                crowd.disturb()
                crowd.rounds += 1
                checker.audit(look(guard))
                if crowd.rounds % 25 == 0:
                    print(f"{done:,} of {options.operations:,}", file=sys.stderr)
            time.sleep(0.01)
        checker.require(done >= options.operations, "everyone is stranded", look(guard))
    finally:
        crowd.end()
    deadline = time.monotonic() + options.timeout
    while ((end := look(guard)).locks or end.pins or end.waiters) and time.monotonic() < deadline:
        time.sleep(LEASE)
    checker.require(not (end.locks or end.pins or end.waiters), "something was left stranded", end)
    guard.close()
    checker.require(checker.seq == end.seq, "events are missing at the end", checker.seq, end.seq)
    counts, faults = check_journal((folder / "journal").read_text().splitlines(), allow_losses=options.postgres)
    outcomes = Counter(ticks.read_text())
    print(f"{dict(crowd.faults)}; {end.seq:,} events; {dict(counts)}")
    print(f"{outcomes.total():,} operations: {outcomes['r']:,} refused or cancelled, {outcomes['u']:,} unanswered")
    return faults + checker.faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=200_000)
    parser.add_argument("--faults", type=int, default=500, help="on SQLite, each is a kill")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--processes", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=60, help="seconds without progress that mean a hang")
    parser.add_argument("--plant", choices=["double-grant", "stranded-lock"], help="break the guard on purpose")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        os.environ.update(Sandbox(folder / "sandbox").env)  # The workers inherit it.
        faults = run(
            CrowdOnPostgres(folder, options, stack) if options.postgres else Crowd(folder, options), folder, options
        )
    one_of_each_kind = {fault.partition(":")[0]: fault for fault in reversed(faults)}
    print(*(fault[:2000] for fault in one_of_each_kind.values()), f"{len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
