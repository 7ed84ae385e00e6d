"""Every operation of a guard, and how each behaves when something goes wrong. Both runners follow this table."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Generic, TypeVar, TypeVarTuple, cast

from .._engine import questions
from .._engine.claim import Claim, ConnectionKey
from .._engine.manager import LockManager
from .._values.snapshot import Snapshot
from .._values.structs import Denied, Lock
from .events import EventBus, Listener, StreamBuffer

R = TypeVar("R")
Args = TypeVarTuple("Args")

RAISE: Any = object()


class IfUnanswered(Enum):
    """What happens when a shared table gives no answer in time."""

    FAIL = auto()  # It raises `Unavailable`, and isn't tried again.
    RETRY = auto()  # It raises, and is tried again until it commits.
    RETRY_UNLESS_USED = auto()  # The same, unless its lock has since been given to another call.
    RETRY_QUIETLY = auto()  # It is tried again, but doesn't raise, since its caller could do nothing more.
    RETRY_AS_LOST = auto()  # The same, and its block counts as lost.


class IfCallerLeaves(Enum):
    """What happens when its caller is cancelled or interrupted."""

    DROP = auto()  # It isn't performed, or else it is undone if it can be.
    FINISH = auto()


FAIL, RETRY, RETRY_UNLESS_USED, RETRY_QUIETLY, RETRY_AS_LOST = IfUnanswered
DROP, FINISH = IfCallerLeaves


class Operation(Generic[R, *Args]):
    """One kind of call. `perform` has the engine to itself, and returns a refusal for the runner to raise.

    An operation that only releases something has a result `if_closed`. It returns that on a closed guard, is deferred
    in a re-entered call, and must be safe to run twice.

    One that `is_brief` touches only the engine, and only what it names. On a shared table, it may then run on its
    caller's thread.

    `undo` is given the operation's first argument, and its result if there was one.
    """

    def __init__(
        self,
        perform: Callable[[LockManager, float, *Args], R | Exception],
        changes: bool,
        is_brief: bool,
        if_closed: Any,
        if_unanswered: IfUnanswered,
        if_caller_leaves: IfCallerLeaves,
        undo: Callable[[LockManager, float, Any, Any], None] | None = None,
    ) -> None:
        self.perform = perform
        self.changes = changes
        self.is_brief = is_brief
        self.if_closed = if_closed
        self.if_unanswered = if_unanswered
        self.if_caller_leaves = if_caller_leaves
        self.undo = undo
        self.is_refusable = changes and if_closed is RAISE  # A state file that can't be written may refuse it.
        # If the guard's clock raises, such an operation fails. Any other can't be lost, so it uses the last reading.
        self.can_be_repeated_by_its_caller = if_unanswered in (FAIL, RETRY_UNLESS_USED)


def _listen(manager: LockManager, now: float, listener: Listener, bus: EventBus) -> None:
    manager.state.is_recording = True
    manager.state.tells_of_waits |= listener.hears_of_waits
    bus.add(listener, (manager.state.seq, manager.state.last_arrival))


def _open_stream(manager: LockManager, now: float, buffer: StreamBuffer, bus: EventBus, style_name: str) -> Snapshot:
    _listen(manager, now, buffer, bus)
    return questions.snapshot(manager, now, style_name, buffer.only)


def _stop_listening(manager: LockManager, now: float, listener: Listener) -> None:
    listener.end()


def _close(manager: LockManager, now: float, close: Callable[[float], None]) -> None:
    """What there is to close differs between the runners, so each passes its own function."""
    close(now)


def _give_back(manager: LockManager, now: float, wanted: Claim, result: object) -> None:
    manager.give_back(now, wanted)


def _unlisten(manager: LockManager, now: float, listener: Listener, result: object) -> None:
    listener.end()


def _close_unused(manager: LockManager, now: float, agent: str, connection: ConnectionKey | None) -> None:
    if connection is not None:
        manager.close_connection(now, connection, 0)


_M, _Q = LockManager, questions
STEAL: Operation[Lock | Denied, Claim]
# `request` returns `None` only if it is told not to explain a denial.
_request = cast(Callable[[LockManager, float, Claim], Lock | Denied | Exception], _M.request)
# `authorize` returns `None` only for a write that isn't a pin.
_pin = cast(Callable[[LockManager, float, Claim, int | None, bool], Lock | Exception], _M.authorize)
# fmt: off
#                            perform              changes brief  closed unanswered         left    undo
REQUEST          = Operation(_request,            True,   True,  RAISE, FAIL,              DROP,   _give_back)
STEAL            = Operation(_M.steal,            True,   True,  RAISE, FAIL,              DROP,   _give_back)
ACQUIRE          = Operation(_M.acquire,          True,   True,  RAISE, FAIL,              DROP,   _give_back)
PIN              = Operation(_pin,                True,   True,  RAISE, FAIL,              DROP,   _give_back)
CONNECT          = Operation(_M.connect,          True,   True,  RAISE, FAIL,              DROP,   _close_unused)
LISTEN           = Operation(_listen,             True,   False, RAISE, FAIL,              DROP,   _unlisten)
OPEN_STREAM      = Operation(_open_stream,        True,   False, RAISE, FAIL,              DROP,   _unlisten)
RENEW            = Operation(_M.renew,            True,   True,  RAISE, FAIL,              DROP)
RENEW_ALL        = Operation(_M.renew_all,        True,   False, RAISE, FAIL,              DROP)
ADOPT            = Operation(_M.adopt,            True,   False, RAISE, FAIL,              DROP)
EXPIRE           = Operation(_M.just_expired,     True,   False, RAISE, FAIL,              DROP)

AUTHORIZE        = Operation(_M.authorize,        False,  True,  RAISE, FAIL,              DROP)
CONFLICTS        = Operation(_M.conflicts,        False,  True,  RAISE, FAIL,              DROP)
SNAPSHOT         = Operation(_Q.snapshot,         False,  False, RAISE, FAIL,              DROP)
STATS            = Operation(_Q.stats,            False,  False, RAISE, FAIL,              DROP)
GET              = Operation(_Q.get,              False,  True,  RAISE, FAIL,              DROP)
STAMP            = Operation(_Q.stamp,            False,  True,  RAISE, FAIL,              DROP)
HISTORY          = Operation(_Q.history,          False,  False, RAISE, FAIL,              DROP)
IS_OPEN          = Operation(_M.is_open,          False,  True,  RAISE, FAIL,              DROP)
NOW              = Operation(_Q.now,              False,  True,  RAISE, FAIL,              DROP)

# A sweep isn't retried, because a late one could end a newer lock.
RELEASE_UNDER    = Operation(_M.release_under,    True,   False, (),    FAIL,              FINISH)
RELEASE_AGENT    = Operation(_M.release_agent,    True,   False, (),    FAIL,              FINISH)
REVOKE           = Operation(_M.revoke,           True,   True,  None,  FAIL,              FINISH)
RELEASE          = Operation(_M.release,          True,   True,  False, RETRY_UNLESS_USED, FINISH)
GIVE_BACK        = Operation(_M.give_back,        True,   True,  None,  RETRY_AS_LOST,     FINISH)
CLOSE_CONNECTION = Operation(_M.close_connection, True,   False, (),    RETRY_QUIETLY,     FINISH)
DROP_CONNECTION  = Operation(_M.drop_connection,  True,   False, None,  RETRY_QUIETLY,     FINISH)
STOP_LISTENING   = Operation(_stop_listening,     True,   False, None,  RETRY_QUIETLY,     FINISH)
CLOSE            = Operation(_close,              True,   False, None,  RETRY,             FINISH)
# fmt: on
