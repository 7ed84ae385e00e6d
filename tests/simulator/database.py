"""A database in memory. Before and after each thing that it does, the world may move on or go wrong."""

import sqlite3
import sys
from contextlib import closing
from typing import NamedTuple

from writeguard import Unavailable
from writeguard.state._identity import SHARED_TABLE
from writeguard.state._shared.database import Database, LogRow, Saved, Tail, TurnTaken

from ..support.common import PROJECT

MEMBER_TTL = 4.0


class Contents(NamedTuple):
    checkpoint: object
    log: tuple
    members: dict  # by id, the link through which it counts as alive
    version: int = SHARED_TABLE.version

    def start(self, position):
        return list(self.log[max(0, position - self.log[0].position) :]) if self.log else []

    def saved(self, start):
        start = 0 if self.checkpoint is None else min(start or self.checkpoint.position, self.checkpoint.position)
        return Saved(self.checkpoint, self.start(start))


def released_table():
    """Return a table of format 1, whose last member was killed in the middle of its blocks."""
    uri = (PROJECT / "tests/fixtures/shared-v1-killed.db").as_uri()
    with closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as database:
        [checkpoint], log = (
            map(LogRow._make, database.execute(f"SELECT * FROM {name}")) for name in ("checkpoint", "log")
        )
        return Contents(checkpoint, tuple(log), {}, 1)


class Server:
    """With heartbeats it is like PostgreSQL, which can take a live member for dead. Without, it is like a file."""

    def __init__(self, has_heartbeats):
        self.has_heartbeats = has_heartbeats
        self.clock_ahead = 0.0  # of the simulated time
        self.contents = Contents(None, (), {})
        self.has_the_turn = None
        self.restores = 0
        self.fences = {}  # by a user's transaction, the member whose row it has locked

    @property
    def position(self):
        return self.contents.log[-1].position if self.contents.log else 0

    def fence(self, transaction, statement):
        """Run a block's statement, and return whether it succeeded."""
        if self.has_heartbeats:
            member = int(statement)
            if member not in self.contents.members or (self.has_the_turn and member in self.has_the_turn.removing):
                return False
            self.fences[transaction] = member
        return True


class Link(Database):
    location = "the simulated table"

    def __init__(self, world, process):
        self._world, self._server, self._process = world, world.server, process
        self._member = 0
        self._enrolling = {}
        self.removing = []  # the members that its turn has taken for dead
        self._backlog = 0

    def load(self, start):
        self._backlog = 0  # in a turn, it is the last resort of a member whose log is trimmed again and again
        return self._reply(lambda: self._server.contents.saved(start))

    def read(self, start, due_at):
        self._world.seen["a read beside a turn"] += self._server.has_the_turn is not None
        log = self._reply(lambda: self._server.contents.start(start))
        return self._tail(log)  # The world has moved on, and so has the clock.

    def are_alive(self, members):
        links = self._server.contents.members
        return all(member in links and not links[member].is_dead(member) for member in members)

    def may_have_changed(self, position, checksum, storage):
        tail = self.read(position, None)
        is_the_same = [row[:2] for row in tail.log[:1]] == [(position, checksum)] and tail.storage == storage
        return not is_the_same or self._member not in self._server.contents.members

    def save_checkpoint(self, checkpoint, of_entry, trim_before):
        def save():
            contents = self._server.contents
            if (checkpoint.position, of_entry) not in (row[:2] for row in contents.log):
                self._world.seen["a checkpoint after going back"] += 1
            elif checkpoint.position <= contents.checkpoint.position:
                self._world.seen["a checkpoint that was overtaken"] += 1
            else:
                log = tuple(row for row in contents.log if row.position >= trim_before)
                self._server.contents = contents._replace(checkpoint=checkpoint, log=log)
                self._world.judge.check_checkpoint()

        self._world.during_a_checkpoint()
        self._reply(save)

    def begin(self, start, most, held_paths):
        def take_the_turn():
            server, world = self._server, self._world
            if server.has_the_turn is not None and not server.has_heartbeats:
                self._process.rests_until = world.now + 0.02
                raise TurnTaken
            if server.has_the_turn is not None and not world.happens(0.3, "ended turn"):
                raise Unavailable("Another member has the turn.")
            server.has_the_turn, self._enrolling, self.removing = self, {}, []
            self._backlog = self._process.woke_at_position - start
            return self._tail(server.contents.start(start)[:most])

        return self._reply(take_the_turn)

    def try_begin(self, start, most, due_at):
        if self._server.has_the_turn is not None and not self._server.has_heartbeats:
            raise TurnTaken
        self._world.seen["a caller's turn"] += 1
        return self.begin(start, most, 0)

    def reset(self):
        self.abort()

    def _tail(self, log):
        now, server = self._world.now, self._server
        return Tail(log, now + server.clock_ahead, now, server.contents.version, f"disk {server.restores}")

    def enrol(self, member):
        self._reply(self._require_the_turn)
        self._member, self._enrolling = member, {member: self}

    def dead(self, members):
        self._require_the_turn()
        links = self._server.contents.members
        return self.retire(sorted(member for member in members if member not in links or links[member].is_dead(member)))

    def retire(self, members):
        fenced = {*self._server.fences.values()} & self._server.contents.members.keys()
        self._world.seen["kept by a fence"] += not fenced.isdisjoint(members)
        self.removing += (unfenced := [member for member in members if member not in fenced])
        return unfenced

    def fence_sql(self, member):
        return str(member)

    def commit(self, entry, first_checkpoint, wake, gone):
        def commit():
            self._require_the_turn()
            server = self._server
            server.has_the_turn = None
            if entry is None:
                return
            checkpoint, log, members, version = server.contents
            assert entry.position == server.position + 1, "an entry is out of order"
            self._world.seen["migration"] += version < SHARED_TABLE.version
            members = {member: link for member, link in (members | self._enrolling).items() if member not in gone}
            server.contents = Contents(first_checkpoint or checkpoint, (*log, entry), members)
            self._world.note_commit(self._backlog)
            for member in sorted(wake):
                if member in members and not self._world.happens(self._world.odds.lost_wake, "lost wake"):
                    members[member]._process.was_woken = True
                    members[member]._process.wake_member()

        self._reply(commit)

    def abort(self):
        if self._server.has_the_turn is self:
            self._server.has_the_turn = None

    def take_wake_ups(self, is_readable=False):
        raise AssertionError("the world decides when a member acts")

    wake_up_descriptor = take_wake_ups

    def is_surely_alive(self):
        if not self._server.has_heartbeats:
            return True
        return self._member in self._server.contents.members and self._process.silence < MEMBER_TTL / 2

    def is_dead(self, member):
        if self._server.has_heartbeats:
            return member != self._member or self._process.silence >= MEMBER_TTL
        return member != self._member or self._process.is_killed

    def give_up_on(self, damage):
        self._world.fail(f"a table whose bytes are sound was given up on: {damage}")

    def why_stuck(self):
        return "It is simulated."

    def close(self):
        self.abort()
        self._member = 0

    def _require_the_turn(self):
        if self._server.has_the_turn is not self:
            raise Unavailable("Its turn was ended.")

    def _reply(self, work):
        profile = sys.getprofile()  # an interrupt is for this caller, and not for whatever runs meanwhile
        sys.setprofile(None)
        try:
            self._world.meanwhile(self._process, "lost request")
            result = work()
            self._world.meanwhile(self._process, "lost reply")
            return result
        finally:
            sys.setprofile(profile)
