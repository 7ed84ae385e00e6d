"""The parts that the mutex protects, and the upkeep that spans them."""

from .._rules.parking import Parking
from .._rules.queue import WaitQueue
from .._values.errors import GuardClosed
from .._values.structs import Limits
from .feed import Feed, Subscriber, Tap
from .ledger import Ledger
from .lookout import Lookout
from .outbox import Outbox
from .room import Wait, WaitingRoom
from .roster import Roster
from .store import Restored


class Core:
    def __init__(self, restored: Restored, limits: Limits, deadlock_after: float) -> None:
        self.outbox = Outbox()
        self.feed = Feed(self.outbox)
        self.roster = Roster()
        self.queue: WaitQueue[Wait] = WaitQueue()
        parking = Parking(self.queue)
        self.ledger = Ledger(restored, limits, parking, self.feed, self.outbox)
        self.room = WaitingRoom(self.ledger, self.queue, parking, self.roster, limits.waiters)
        self.lookout = Lookout(self.room, self.ledger.table, self.queue, parking, deadlock_after)
        # Whether there may be a waiter, a listener or a state file. Without them a call needs no `wrap_up`.
        self.is_watched = restored.store is not None

    def listen(self, listener: Subscriber | Tap, now: float) -> None:
        self.is_watched = True
        self.feed.add(listener, self.ledger.seq)

    def join(self, wait: Wait, now: float) -> None:
        self.is_watched = True
        self.room.join(wait, now)
        if wait.outcome is None:
            self.lookout.appoint(wait)

    def settle(self, now: float) -> None:
        self.room.settle(now)
        self.lookout.attend(now)

    def wrap_up(self, now: float) -> None:
        """Draw the consequences of a call's changes."""
        if self.queue.by_arrival:
            self.settle(now)
        self.ledger.save(now)
        if self.feed.journal:
            self.feed.publish()
        self.is_watched = bool(self.queue.by_arrival or self.feed.listeners or self.ledger.store)

    def repair(self, now: float) -> None:
        """Make everything agree with the locks and the waits again, after a change was cut short."""
        self.ledger.repair()
        self.room.repair(now)
        self.lookout.repair()
        self.room.settle(now)

    def close(self, now: float) -> None:
        for wait in list(self.queue.by_arrival.values()):
            self.room.fail(wait, GuardClosed(), now)
        self.feed.close()
        self.ledger.close(now)

    def disown(self) -> None:
        """In a forked child, where the callbacks and the state file are the parent's."""
        self.outbox.errands.clear()
        if self.ledger.store is not None:
            self.ledger.store.disown()
