import math

import pytest
from hypothesis import settings

from writeguard import WriteGuard
from writeguard.state import SharedTable

from ..support import model
from ..support.common import until
from ..support.members import SHARED_KINDS, Members


@pytest.mark.slow
def test_the_guard_behaves_as_a_naive_list_of_locks():
    model.run(model.Machine)


class OnMembers(model.Machine):
    """The model goes by the events, so each move waits until the member that it listens to has heard them."""

    def new_guard(self):
        self.given_a_ttl = set()  # by a renewal
        state = self.new_table()
        options = {"clock": self.clock, "deadlock_after": None, "history": model.HISTORY}
        return Members([WriteGuard(state=state, **options) for _ in range(3)])

    def call(self, function, *args, **options):
        def caught_up(*args, **options):
            try:
                return function(*args, **options)
            finally:
                self.guard.catch_up()

        return super().call(caught_up, *args, **options)

    def restart_lease(self, item, ttl, **changes):
        """A lock that is told to stay no longer ends with its member. That is an event, though its fields are alike."""
        has_no_ttl = item.ttl is None and item.token not in self.given_a_ttl
        if ttl == math.inf and has_no_ttl and item.kind == "lock" and item.owner[1] is None:
            self.take_event("updated", item)
        if ttl is not None:
            self.given_a_ttl.add(item.token)
        super().restart_lease(item, ttl, **changes)

    def start_acquiring(self, *args, note, **options):
        return self.once_queued(super().start_acquiring(*args, note=note, **options), note)

    def start_holding(self, *args, note, **options):
        block, task = super().start_holding(*args, note=note, **options)
        return block, self.once_queued(task, note)

    def once_queued(self, task, note):
        until(lambda: self.loop.turn() or task.done() or note in [w.note for w in self.guard.snapshot().waiters])
        return task

    def let_finish(self, tasks):
        def are_done():
            self.loop.turn()
            self.guard.catch_up()
            return all(task.done() for task in tasks)

        until(are_done)

    def teardown(self):
        for task in self.tasks.values():
            task.cancel()
        self.let_finish(self.tasks.values())
        for block, _ in self.blocks:
            block.__exit__(KeyError, KeyError(), None)
        self.guard.close()
        self.let_finish(self.tasks.values())
        for task in self.tasks.values():
            task.cancelled() or task.exception()
        super().teardown()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", SHARED_KINDS)
@pytest.mark.slow
def test_the_members_of_a_shared_table_behave_as_a_naive_list_of_locks(new_location, kind):
    class Machine(OnMembers):
        def new_table(self):
            return SharedTable(new_location(kind), timeout=20)

    model.run(Machine, examples=2 * settings().max_examples)
