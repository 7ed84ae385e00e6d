"""The calls that wait for a member's turn, and what each leaves to take back if its caller doesn't get the answer.

A turn may fail after its calls have been performed. So `perform` touches only the engine and the call itself, and
what the caller can see waits for `commit`.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ..._engine.changes import Change, Dequeued, Ended, Kept, Shared, Unpinned, Updated
from ..._engine.claim import Claim, split_owner
from ..._engine.manager import LockManager
from ..._runtime.runner import RAISE
from ..._runtime.wakers import Waker
from ..._values.errors import Disconnected
from ..._values.structs import Lock

PENDING: Any = object()


class Membership:
    """What belongs to one member, between its joining and its end."""

    def __init__(self, manager: LockManager, member: int) -> None:
        self.manager = manager
        self.id = member
        self.blocks: dict[int, Claim] = {}  # by token, the callers' own claims for their running holds and pins
        self.waits: dict[int, Take] = {}  # by arrival

    def is_anothers(self, owner: object) -> bool:
        """Whether this is a connection that another member has open, as the parent has after a fork."""
        connection = self.manager.state.connections.get(owner) if type(owner) is tuple else None
        return connection is not None and connection.member != self.id

    def has_running_block(self) -> bool:
        claims = self.manager.state.claims.by_token
        # The second test is for a block that this very turn has granted.
        return any(token in claims for token in self.blocks) or any(c.member == self.id for c in claims.values())

    def commit(self, results: "list[tuple[Call, object]]", outcomes: list[Dequeued]) -> "list[tuple[Call, object]]":
        """A turn has landed. Returns its results, and those of the waits that have ended."""
        answers = list(results)
        for call, result in results:
            call.commit(self, result)
        for outcome in outcomes:
            if (waiting := self.waits.pop(outcome.arrival, None)) is not None:
                waiting.commit(self, outcome.outcome)
                answers.append((waiting, outcome.outcome))
        return answers

    def end_blocks(self, changes: list[Change]) -> None:
        for change in changes:
            if type(change) is Ended:
                self._end_block(change.lock.token, is_lost=change.kind != "released")
            elif type(change) is Unpinned:
                self._end_block(change.token, is_lost=change.revoked)

    def check_block(self, token: int) -> None:
        if token not in self.manager.state.claims.by_token:
            self._end_block(token, is_lost=True)

    def lose_blocks(self) -> None:
        for token in list(self.blocks):
            self._end_block(token, is_lost=True)

    def fail_waits(self) -> None:
        for call in self.waits.values():
            call.answer(Disconnected(*split_owner(call.claim.owner)))

    def _end_block(self, token: int, *, is_lost: bool) -> None:
        if (claim := self.blocks.get(token)) is not None:
            claim.revoked = is_lost  # first, since a caller that finds its block gone goes by this alone
            del self.blocks[token]


class Call:
    """A step of the engine, to be run once."""

    is_retried = False  # until it lands, even if its caller has given up

    def __init__(self, step: Callable[..., object], args: tuple[Any, ...] = (), if_closed: object = RAISE) -> None:
        self.step = step
        self.args = args
        self.if_closed = if_closed
        self.made_at = time.monotonic()
        self.expires_at = math.inf  # if it has had no turn by then, it gets none
        self.waker: Waker | None = None
        self.result: Any = PENDING
        self.is_queued = False  # in the table, where it waits for as long as it takes
        self.is_submitted = self.is_abandoned = False
        self.is_late = False  # its caller has gone on without the answer
        self._ticket = [True]

    def take(self) -> bool:
        """True for one of two: the member, to perform it, or the caller, to withdraw it."""
        try:
            return self._ticket.pop()
        except IndexError:
            return False

    def perform(self, now: float, me: Membership) -> object:
        first = self.args[0] if self.args else None
        owner = first.owner if isinstance(first, Claim) else first
        if me.is_anothers(owner):
            return Disconnected(*split_owner(owner)) if self.if_closed is RAISE else self.if_closed  # type: ignore[arg-type]
        return self._perform(now, me)

    def _perform(self, now: float, me: Membership) -> object:
        return self.step(now, *self.args)

    def commit(self, me: Membership, result: object) -> None:
        """The turn has landed."""

    def roll_back(self) -> None:
        """The turn hasn't landed."""

    def undo(self) -> "Call | None":
        """The call that takes this one back."""
        return None

    def hear(self, change: Change, made_since: bool) -> None:
        """Another member has made this change, perhaps since this call was made."""

    def set_result(self, result: object) -> bool:
        """Whether that is news to the caller."""
        if self.result is not PENDING or result is PENDING:
            return False
        self.result = result
        return True

    def answer(self, result: object) -> None:
        if self.set_result(result) and (waker := self.waker) is not None:
            waker.wake()


class Retried(Call):
    is_retried = True


class Close(Retried):
    """The guard's own `close`."""


class Release(Retried):
    """If it is late, it leaves a lock alone that has since gone to another call."""

    _was_used = False

    def hear(self, change: Change, made_since: bool) -> None:
        token = self.args[1]
        if made_since and (_renews(change, token) or (type(change) is Shared and change.token == token)):
            self._was_used = True

    def _perform(self, now: float, me: Membership) -> object:
        return False if self.is_late and self._was_used else super()._perform(now, me)


class LeaveBlock(Retried):
    def _perform(self, now: float, me: Membership) -> object:
        claim: Claim = self.args[0]
        if claim is me.blocks.get(claim.token):
            me.manager.give_back(now, Claim(claim.owner, (), token=claim.token))
        return None


class Connect(Call):
    _owner: tuple[str, int] | None = None

    def _perform(self, now: float, me: Membership) -> object:
        self._owner = me.manager.connect(now, self.args[0], self.args[1], me.id)
        return self._owner

    def roll_back(self) -> None:
        self._owner = None

    def undo(self) -> Call:
        return _Undo(self._close)

    def _close(self, now: float, me: Membership) -> None:
        if self._owner is not None:
            me.manager.close_connection(now, self._owner, 0)


class Take(Call):
    """A request for a lock or a pin. The engine gets a copy of the caller's claim, `args[0]`."""

    def __init__(self, step: Callable[..., object], args: tuple[Any, ...]) -> None:
        super().__init__(step, args)
        self.claim: Claim = args[0]
        self.token = self.arrival = self._member = 0
        self._was_renewed = False

    def _perform(self, now: float, me: Membership) -> object:
        wanted = replace(self.claim, member=me.id if self.claim.scoped else 0)
        if wanted.ttl == math.inf:  # none was stated
            wanted.ttl = None
        result = self._ask(now, me, wanted)
        self.token, self.arrival, self._member = wanted.token, wanted.arrival, me.id
        return result

    def _ask(self, now: float, me: Membership, wanted: Claim) -> object:
        return self.step(now, wanted, *self.args[1:])

    def commit(self, me: Membership, result: object) -> None:
        if result is PENDING:
            me.waits[self.arrival] = self
            self.is_queued = True
        elif isinstance(result, Lock):
            self.token = result.token
        if self.token and self.claim.scoped and not self.is_abandoned:
            self.claim.token = self.token
            me.blocks[self.token] = self.claim

    def roll_back(self) -> None:
        self.token = self.arrival = 0

    def undo(self) -> Call:
        return _Undo(self._give_back, self)

    def hear(self, change: Change, made_since: bool) -> None:
        self._was_renewed = self._was_renewed or (not self.claim.scoped and _renews(change, self.token))

    def _give_back(self, now: float, me: Membership) -> None:
        state, token = me.manager.state, self.token
        if (handed := state.unconfirmed.get(self._member, {}).get(self.arrival)) and handed.lock:
            token = handed.lock.token
        if not (self.is_late and self._was_renewed):
            arrival = self.arrival if self._member == me.id else 0
            me.manager.give_back(now, Claim(self.claim.owner, (), token=token, arrival=arrival))


class Acquire(Take):
    def __init__(self, claim: Claim, timeout: float, refusal_to_wait: Exception | None) -> None:
        super().__init__(id, (claim,))
        self.gives_up_at = self.made_at + timeout
        self._may_wait = timeout > 0
        self._refusal_to_wait = refusal_to_wait

    def _ask(self, now: float, me: Membership, wanted: Claim) -> object:
        if (answer := me.manager.request(now, wanted, explain=False)) is not None:
            return answer
        if not self._may_wait:
            return me.manager.time_out(now, wanted)
        wanted.member = me.id
        return self._refusal_to_wait or me.manager.enqueue(now, wanted) or PENDING

    def time_out(self) -> Call:
        return _Undo(self._time_out)

    def _time_out(self, now: float, me: Membership) -> None:
        if self._member == me.id and (wait := me.manager.state.queue.by_arrival.get(self.arrival)):
            me.manager.time_out(now, wait.claim)


class _Undo(Retried):
    """Its step takes the membership. It comes after the call that it undoes, so it sees whether that landed."""

    def __init__(self, step: Callable[[float, Membership], None], original: Take | None = None) -> None:
        super().__init__(step, (), None)
        self._original = original
        self.is_late = original is not None and original.is_late

    def _perform(self, now: float, me: Membership) -> object:
        return self.step(now, me)

    def commit(self, me: Membership, result: object) -> None:
        if self._original is not None and me.waits.get(self._original.arrival) is self._original:
            del me.waits[self._original.arrival]

    def hear(self, change: Change, made_since: bool) -> None:
        if self._original is not None:
            self._original.hear(change, made_since)


def _renews(change: Change, token: int) -> bool:
    if type(change) is Updated:
        return any(lock.token == token for lock in change.locks)
    return type(change) is Kept and token in change.tokens
