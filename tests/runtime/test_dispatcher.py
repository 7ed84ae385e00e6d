"""Record, then tell."""

from writeguard import WriteGuard
from writeguard._engine import lock_state
from writeguard._runtime.events import EventBus
from writeguard._runtime.wakers import ThreadWaker
from writeguard.state import StateFile, read_state

from ..support.callers import Thread, queued


def test_nobody_is_woken_or_told_before_the_change_is_in_the_file(monkeypatch, clock):
    saved = []

    def spy(real):
        return lambda *args: (saved.append([lock.agent for lock in read_state().locks]), real(*args))

    with WriteGuard(state=StateFile(), clock=clock) as guard:
        lock = guard.request("alice", "/a")
        bob = queued(Thread, guard, "bob", "/a")
        guard.subscribe(id)
        monkeypatch.setattr(ThreadWaker, "wake", spy(ThreadWaker.wake))
        monkeypatch.setattr(EventBus, "publish", spy(EventBus.publish))
        guard.release("alice", lock)
        assert saved == [["bob"], ["bob"]]
        assert bob.outcome().agent == "bob"


def test_with_no_store_and_no_listener_no_change_is_built(guard, monkeypatch):
    unsubscribe = guard.subscribe(id)
    unsubscribe()
    guard.request("alice", "/a")
    for name in ("Granted", "Updated", "Ended", "Pinned", "Unpinned", "Connected", "Closed"):
        monkeypatch.setattr(lock_state, name, None)
    with guard.connect("bob") as tab, guard.writing(tab, "/b", allow_unlocked=True):
        guard.renew(tab, guard.request(tab, "/b"), 5)
    assert guard.stats().swept == 1
