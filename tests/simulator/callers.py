"""What the simulated users do: every public call, in short episodes that clean up after themselves."""

import math
from contextlib import contextmanager, suppress
from copy import copy

from writeguard import Deadlock, Lagged, Stale, WriteGuardError

from .database import MEMBER_TTL

PATHS = ["/a", "/a/b", "/a/c", "/a/b/d", "/e", "/e/f", "/g", "/h", "/i", "/j/k", "/j/l", "/"]
AGENTS = ["alice", "bob", "bob/carol"]


class ClockError(Exception):
    pass


EXPECTED = (WriteGuardError, ClockError)


class Caller:
    def __init__(self, task):
        self._task, self._world, self._judge = task, task.world, task.world.judge
        self._random, self._guard = task.world.random, task.process.guard
        self._writes = self._judge.writes
        self._running = []  # what it believes of the blocks that it has entered

    async def episode(self):
        episodes = self.lock, self.hold, self.connect, self.ask, self.administer, self.listen, self.update
        with suppress(*EXPECTED):
            await self._random.choices(episodes, self._world.odds.episodes)[0](self._some_agent())

    async def join(self):
        with suppress(*EXPECTED):
            await self.call("stats")

    async def watch(self, token):
        with suppress(*EXPECTED):
            for _ in range(3):
                await self._get(token)

    async def close(self):
        self._task.process.is_closed = self._task.process.may_lose_undos = True
        with suppress(*EXPECTED):
            await self.call("close")

    # Episodes

    async def lock(self, owner):
        random, judge = self._random, self._judge
        paths, options = self._wanted()
        options |= {"ttl": random.choice([math.inf, None, None, 0.5, 3]), "key": None}
        if random.random() < self._world.odds.key:  # few keys, each with its own path, so that they are repeated
            paths, options["read"] = [path := random.choice([*PATHS[:2], "/keyed", "/keyed"])], ()
            owner = AGENTS[0] if path == "/keyed" else owner  # Many callers then have this lock at once.
            options["key"] = path
            judge.note_key(path, self._task.process)
        if random.random() < 0.5:
            name, options["steal"] = "request", random.random() < 0.1
        else:
            name, options = "acquire", options | self._waiting()
        started = judge.start()
        with self._asking(options):
            lock = await self.call(name, owner, *paths, **options)
        if not lock:
            return
        belief = judge.believe(lock, started, self._task.process, is_new=lock.note == options["note"])
        try:
            await self._use(owner, lock)
            if paths == ["/keyed"]:
                await self._task.sleep(0.3)
            elif options["ttl"] is None and self._world.happens(self._world.odds.long_use, "a long use"):
                self._world.stall_for(self._task.process, MEMBER_TTL + 1)  # It is taken for dead, and comes back.
                await self._task.sleep(MEMBER_TTL + 2)
        finally:
            judge.forget(belief)
            if lock.ttl is None or random.random() < 0.8:
                await self._release(owner, lock)

    async def hold(self, owner, within=None):
        random, guard = self._random, self._guard
        paths, options = self._wanted()
        if (outer := within or (self._running and self._running[-1])) and random.random() < 0.6:
            paths = [random.choice([path for path in outer.item.paths if path in PATHS] or paths or PATHS)]
        named = {"within": within and within.item.token}
        if (roll := random.random()) < 0.25:
            block = guard.exclusive(*paths, **options, **self._waiting(), **named)
        elif roll < 0.4 and outer:
            block = guard.writing(owner, *paths, read=options["read"], allow_unlocked=True, **named)
            options = {"note": None}
        else:
            block = guard.hold(owner, *paths, **options, **self._waiting(), **named)

        async def body(belief):
            if random.random() > self._world.odds.nesting / (1 + len(belief.item.within)):
                await self._add_one(belief)
            elif random.random() < 0.3:
                await self._delegate(belief)
            else:  # This makes for deadlocks.
                await self._think()
                await random.choice([self.lock, self.hold, self.hold])(
                    random.choice([owner, owner, self._some_agent()])
                )

        await self._inside(block, options, body, within=within)

    async def update(self, owner):
        """Read with no lock, think, and write unless that read is stale."""
        random, guard, process = self._random, self._guard, self._task.process
        paths, options = self._wanted()
        for _ in range(3 if process.history else 0):
            with self._writes.reading(owner, paths, options["read"], process) as read:
                read.stamp = await self.call("stamp")
            await self._think()
            if self._world.happens(self._world.odds.lost_write, "a lost write"):
                await self._lose_a_write(paths, options["read"], read)
            if random.random() < 0.2:
                with suppress(Lagged):
                    self._writes.check_history(await self.call("history", since=read.stamp), read)
            try:
                if (roll := random.random()) < 0.2:
                    return await self._lock_unless_stale(owner, paths, options, read)
                if roll < 0.6:
                    block = guard.hold(owner, *paths, since=read.stamp, **options, **self._waiting())
                else:
                    block = guard.writing(owner, *paths, read=options["read"], since=read.stamp, allow_unlocked=True)
                return await self._inside(block, options, self._add_one, read)
            except Stale as stale:
                self._writes.check_refusal(stale, read)
        return None

    async def connect(self, agent):
        random = self._random
        tab = await self.call("connect", agent, grace=random.choice([0, 0, 2]))
        try:
            if random.random() < 0.3:
                await self.call("adopt", on=tab)
            if random.random() < 0.3:  # and leave it to the close
                paths, options = self._wanted()
                await self.call("request", tab, *paths, ttl=math.inf, **options)
            else:
                await random.choice([self.lock, self.hold, self.ask, self.update])(tab)
                if random.random() < 0.2 and not self._judge.has_locks(tab):
                    tab = None  # dropped without a close
            if self._task.is_thread and tab is not None:
                self._world.count("closed")
                assert tab.closed in (True, False)
        finally:
            if tab is not None:
                await self.call("close", on=tab)

    async def ask(self, owner):
        random = self._random
        paths, options = self._wanted()
        match random.randrange(7):
            case 0:
                await self.call("conflicts", owner, *paths, read=options["read"])
            case 1:
                await self.call("authorize", owner, *paths, allow_unlocked=True)
            case 2:
                await self.call("snapshot", random.choice([None, *paths]))
            case 3:
                await self.call("now" if self._task.is_thread else "stats")
            case 4:
                await self.call("expire")
            case 5:
                await self._get(random.choice([1, *self._judge.truth.claims.by_token]))
            case _:
                await self._write(owner, paths, options["read"], allow_unlocked=True)

    async def administer(self, agent):
        random, judge = self._random, self._judge
        match random.randrange(4):
            case 0:
                children = random.random() < 0.5
                with judge.ending(agent), judge.ending(f"{agent}/carol" if children else agent):
                    await self.call("release_agent", agent, children=children)
            case 1:
                with judge.ending(agent):
                    await self.call("release_under", agent, random.choice(PATHS))
            case 2:
                await self.call("revoke", random.choice([1, *judge.truth.claims.by_token]))
            case _:
                await self.call("renew_all", agent)

    async def listen(self, agent):
        if self._task.is_thread:
            self._world.count("subscribe")
            stop = self._guard.subscribe(self._judge.check_event, waits=self._random.random() < 0.5)
            try:
                await self._think()
            finally:
                stop()
            return
        self._world.count("events")
        async with self._guard.events(2, agent=self._random.choice([None, agent]), waits=True) as stream:
            self._world.cancel_soon(self._task)  # nothing else ends a stream that has nothing to read
            with suppress(Lagged):
                async for event in stream:
                    self._judge.check_event(event)

    # Their parts

    async def call(self, name, *args, on=None, **options):
        self._world.count(name)
        if self._task.is_thread:
            return getattr(on or self._guard, name)(*args, **options)
        return await getattr((on or self._guard).aio, name)(*args, **options)

    async def _get(self, token):
        with self._judge.asking_for(token) as answers:
            answers.append(await self.call("get", token))

    async def _use(self, owner, lock):
        with suppress(*EXPECTED):
            match self._random.randrange(6):
                case 0:
                    if lock.ttl == 0.5 and self._random.random() < 0.5:  # Others ask about it, just as it runs out.
                        await self._task.sleep(max(0, lock.expires_at - self._world.now - 0.001))
                        self._world.start_helper(lambda helper: helper.watch(lock.token))
                    started = self._judge.start()
                    self._judge.check_renewal(await self.call("renew", owner, lock), started)
                case 1:
                    await self._write(owner, lock.paths, (), token=lock)
                case 2:
                    await self.call("authorize", owner, *lock.paths, token=lock)
                case _:
                    await self._think()

    async def _lock_unless_stale(self, owner, paths, options, read):
        with self._asking(options):
            lock = await self.call("acquire", owner, *paths, ttl=3, since=read.stamp, **options, **self._waiting())
        self._writes.check_fresh(lock.token, read)
        await self._release(owner, lock)

    async def write_after_a_restore(self, paths, reads, read):
        read.process = self._task.process
        with suppress(*EXPECTED):
            await self._lock_unless_stale("erin", paths, self._wanted()[1] | {"read": reads}, read)

    async def _lose_a_write(self, paths, reads, read):
        """Another agent writes there, and then the table goes back to just before that."""
        self._world.back_up()
        with suppress(*EXPECTED):
            await self._write("dave", paths, (), allow_unlocked=True)
        if self._world.storage_tells and self._random.random() < 0.5:
            self._world.restore_soon(lambda newcomer: newcomer.write_after_a_restore(paths, reads, copy(read)))
        else:
            self._world.go_back()

    async def _add_one(self, belief):
        """Read, think and write, as a user would."""
        with self._judge.adding_one(belief):
            await self._think()

    async def _delegate(self, belief):
        """Let helpers in, from any process and under any name. They take turns with each other."""
        world = self._world

        async def help_with(helper):
            with suppress(*EXPECTED):
                await helper.hold(helper._some_agent(), within=belief)

        helpers = [world.start_helper(help_with) for _ in range(self._random.randint(1, 3))]
        for _ in range(self._random.choice([0, 3, 50])):  # It may leave first.
            if not all(has_ended() for has_ended in helpers):
                await self._task.sleep(0.05)

    def _some_agent(self):
        return self._random.choice(AGENTS[: self._world.odds.names])

    async def _release(self, owner, lock):
        with self._judge.releasing(lock.token):
            await self.call("release", owner, lock)

    async def _write(self, owner, paths, read, **options):
        if paths or read:
            await self._inside(self._guard.writing(owner, *paths, read=read, **options), {"note": None}, self._add_one)

    async def _inside(self, block, options, body, read=None, within=None):
        task, started = self._task, self._judge.start()
        self._world.count(type(block).__name__.lower())
        with self._asking(options):
            lock = block.__enter__() if task.is_thread else await block.__aenter__()
        outer = [belief for belief in self._running if belief.item.owner == (lock.agent, lock.connection)]
        belief = self._judge.believe(lock, started, task.process, block=block, outer=[*outer, *filter(None, [within])])
        self._running.append(belief)
        try:
            if read is not None:
                self._writes.check_fresh(lock.token, read)
            if self._random.random() < self._world.odds.fence:
                await self._fence(block, belief)
            await body(belief)
        finally:
            self._running.remove(belief)
            self._world.server.fences.pop(belief, None)
            self._judge.forget(belief)
            self._world.count("exit")
            block.__exit__(KeyError) if task.is_thread else await block.__aexit__(KeyError)

    async def _fence(self, block, belief):
        self._world.count("fence_sql")
        statement = block.fence_sql()
        await self._think()
        if self._world.server.fence(belief, statement):
            self._judge.check_fenced(belief)
            await self._think()

    @contextmanager
    def _asking(self, options):
        self._task.waits_with = options["note"]
        try:
            yield
        except Deadlock:
            self._world.seen["deadlock"] += 1
            raise
        finally:
            self._task.waits_with = None

    def _think(self):
        return self._task.sleep(self._random.choice([0, 0, 0, 0.01, 0.01, 0.1, 0.6]))

    def _waiting(self):
        timeout = self._random.choice([0, 0.05, 1, 5] if self._task.is_thread else [0, 0.05, 1, None, None])
        return {"timeout": timeout, "background": self._random.random() < self._world.odds.background}

    def _wanted(self):
        random = self._random
        paths = random.sample(PATHS, 1 if random.random() < 0.7 else 2)
        writes = len(paths) - (random.random() < 0.2)
        note = f"{self._task.process.number} {self._world.new_number()}"
        return paths[:writes], {"read": tuple(paths[writes:]), "note": note}
