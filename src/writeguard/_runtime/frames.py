"""Which blocks the calling code is running, so that a nested `with` can be told from a call that merely runs beside it.

Each block leaves a *frame* in the `contextvars` context that entered it. A child task or a thread may inherit a copy of
that context, but it is another *caller* all the same, since its parent may not be waiting for it. A caller is one task
or thread in one very context. A thread alone won't do: a pool's thread works for many callers, each in a context of its
own, and so does a thread with greenlets.

A block may be left in another context than it was entered in, as FastAPI's dependencies are. So leaving it only marks
its frame, which the next call in that context then drops.
"""

import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar, Token
from functools import lru_cache

from msgspec import Struct

from .._engine.claim import Claim, OwnerKey
from .._platform import threads
from .._values.structs import Lock
from .caller import current_task


class Frame(Struct, eq=False):
    table: object  # Tokens mean something only within one table.
    owner: OwnerKey
    task_or_thread: object  # This stands for the task or thread that entered the block.
    is_exclusive: bool  # Its owner is a name that `exclusive` made up.
    outer: "Frame | None" = None  # This is the block around it that has the same table, owner and caller.
    # These two are `None` unless the block is running:
    lock: Lock | None = None
    proof: "Token[tuple[Frame, ...]] | None" = None  # Only the very context that made this token can take it back.


# This has the innermost frame for each table, owner and caller.
frames: ContextVar[tuple[Frame, ...]] = ContextVar("writeguard.frames", default=())
_thread = threading.local()


def enter(table: object, block: Claim, waits_for_ever: bool, is_exclusive: bool) -> Frame:
    """Tell a block's claim where it is being entered, and return its frame. Set its `lock` once it is granted."""
    # This repeats `_task_or_thread`, to save a call.
    task_or_thread = _thread.__dict__ if (task := current_task()) is None else weakref.ref(task)
    new, tops = Frame(table, block.owner, task_or_thread, is_exclusive), frames.get()
    for top in tops:
        if top.lock is not None or top.outer is not None:
            new.proof = frames.set(_nest(new, tops, block, waits_for_ever))
            return new
    new.proof = frames.set((new,))
    return new


def _nest(new: Frame, tops: tuple[Frame, ...], block: Claim, waits_for_ever: bool) -> tuple[Frame, ...]:
    """Relate a new block to those that are running in this context, and return the context's new frames."""
    kept, context, awaited_by = [new], [], []
    for top in tops:
        frame = top if top.lock is not None else _running(top)
        if frame is None or (lock := frame.lock) is None:
            continue
        if frame.table == new.table:
            is_own = _is_of(frame, new.task_or_thread)
            # An `exclusive` inside another of the same caller takes that one's name.
            if is_own and (frame.is_exclusive if new.is_exclusive else frame.owner == new.owner):
                new.outer, new.is_exclusive = frame, frame.is_exclusive
                new.owner = block.owner = frame.owner
                block.within = (*lock.within, lock.token) if lock.within else (lock.token,)
                continue
            context.append(lock.token)
            # The caller's own blocks can't end while it waits. Nor, probably, can an inherited block of the same owner,
            # since such a call is nearly always a helper that lacks `within=`.
            if waits_for_ever and (is_own or frame.owner == new.owner):
                awaited_by.append(lock.token)
        kept.append(frame)
    if context:
        block.context, block.awaited_by = tuple(context), tuple(awaited_by)
    return tuple(kept)


def place_question(table: object, write: Claim) -> None:
    """Tell the claim of an `authorize` what a `writing` that was entered here would be told."""
    for frame, lock in _running_here(table):
        if frame.owner == write.owner and _is_of(frame, _task_or_thread()):
            write.within = _tokens(lock)


def forget_ended_outers(frame: Frame) -> None:
    """Call this when a nested block has ended. Otherwise blocks that overlap hand over hand form an endless chain."""
    frame.outer = _running(frame.outer)


def place_plain_call(table: object, call: Claim) -> None:
    """Tell the claim of a `request` or an `acquire` which blocks its caller is running."""
    if running := list(_running_here(table)):
        task_or_thread = _task_or_thread()
        call.context = tuple(lock.token for _, lock in running)
        call.within = tuple(
            token for frame, lock in running if _is_of(frame, task_or_thread) for token in _tokens(lock)
        )


# A stamp that is taken inside a write block becomes stale when that block ends. Every retry then fails in the same way,
# so the refusal has to say why. Only the process that took the stamp can know.


def record_stamp(table: object, stamp: int) -> int:
    for _, lock in _running_here(table):
        blocks_around_stamp(table, stamp).update(_tokens(lock))
    return stamp


@lru_cache(maxsize=1024)
def blocks_around_stamp(table: object, stamp: int) -> set[int]:
    """Return the tokens of the blocks in which this recent stamp was taken. `record_stamp` fills the set."""
    return set()


def _running_here(table: object) -> Iterator[tuple[Frame, Lock]]:
    running = [frame for frame in map(_running, frames.get()) if frame is not None]
    if not running:
        frames.set(())  # This lets the next call see quickly that there are none.
    for frame in running:
        if frame.table == table and (lock := frame.lock) is not None:
            yield frame, lock


def _running(frame: Frame | None) -> Frame | None:
    while frame is not None and frame.lock is None:
        frame = frame.outer
    return frame


def _tokens(lock: Lock) -> tuple[int, ...]:
    """Return the block's token and those of the blocks around it, which still count if it has been revoked."""
    return *lock.within, lock.token


def _task_or_thread() -> object:
    """Return an object that stands for the current task, or else thread. Their ids won't do, since those are reused."""
    return _thread.__dict__ if (task := current_task()) is None else weakref.ref(task)


def _is_of(frame: Frame, task_or_thread: object) -> bool:
    """Return whether this task or thread, in this very context, entered the frame's block."""
    if frame.task_or_thread is not task_or_thread or (proof := frame.proof) is None:
        return False
    current = frames.get()
    try:
        frames.reset(proof)
    except (ValueError, RuntimeError):
        return False
    frame.proof = frames.set(current)
    return True


threads.register_at_fork(after_in_child=lambda: frames.set(()))  # The parent's blocks stay the parent's.
