"""All that a member and its callers get from the process that they run in. The simulator has a stand-in."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Protocol

from ..._engine.changes import Joined
from ..._runtime.callbacks import CallbackQueue
from ..._runtime.wakers import TaskWaker, ThreadWaker, Waker
from .calls import Call
from .database import Database


class Work(Protocol):
    """A member, as whatever runs its turns sees it."""

    @property
    def has_ended(self) -> bool: ...

    @property
    def has_calls(self) -> bool: ...

    @property
    def pause(self) -> float:
        """The seconds to let pass after a failure, whatever happens meanwhile."""

    def longest_sleep(self) -> float: ...

    def act(self) -> None: ...

    def act_for(self, call: Call) -> bool: ...

    def close_soon(self, waker: Waker) -> float: ...


class Process(ABC):
    callbacks: CallbackQueue

    @abstractmethod
    def monotonic(self) -> float: ...

    @abstractmethod
    def introduce(self) -> Joined:
        """This process, with a new id."""

    @abstractmethod
    def new_caller_name(self) -> str:
        """Make up a name for the current task or thread, which no other call on any host returns."""

    @abstractmethod
    def start(self, member: Work, database: Database) -> None:
        """From now on, have it `act` whenever it has calls, is woken, or has slept for as long as it may."""

    @abstractmethod
    def act_for(self, member: Work, call: Call) -> bool:
        """Have it `act_for` this call on the calling thread, if no other is acting."""

    @abstractmethod
    def wake_member(self) -> None:
        """It takes no lock, so a finalizer can do it anywhere."""

    @abstractmethod
    def tell(self, wakers: Collection[Waker] = ()) -> None:
        """Wake these callers, and have the pending callbacks run."""

    @abstractmethod
    def can_wait(self) -> bool:
        """False where nobody would answer: in the middle of a turn, or as Python shuts down."""

    @abstractmethod
    def thread_waker(self) -> ThreadWaker: ...

    @abstractmethod
    def task_waker(self) -> TaskWaker: ...

    @abstractmethod
    def wait_for_callbacks(self, timeout: float) -> None:
        """After the member has ended."""

    @abstractmethod
    def leave_to_the_parent(self) -> None:
        """In a forked child."""
