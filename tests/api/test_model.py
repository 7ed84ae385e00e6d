import itertools

import pytest

from writeguard import WriteGuard
from writeguard.state import SharedTable

from ..support import model
from ..support.common import until
from ..support.members import Members


def test_the_guard_behaves_as_a_naive_list_of_locks():
    model.run(model.Machine)


class OnMembers(model.Machine):
    """The model goes by the events, so each move waits until the member that it listens to has heard them."""

    def new_guard(self):
        state = self.new_table()
        return Members([WriteGuard(state=state, clock=self.clock, deadlock_after=None) for _ in range(3)])

    def call(self, function, *args, **options):
        def caught_up(*args, **options):
            try:
                return function(*args, **options)
            finally:
                self.guard.catch_up()

        return super().call(caught_up, *args, **options)

    def start_acquiring(self, *args, note, **options):
        task = super().start_acquiring(*args, note=note, **options)
        until(lambda: self.loop.turn() or task.done() or note in [w.note for w in self.guard.snapshot().waiters])
        return task

    def let_finish(self, tasks):
        until(lambda: self.loop.turn() or all(task.done() for task in tasks))
        self.guard.catch_up()

    def teardown(self):
        for block, _ in self.blocks:
            block.__exit__(KeyError, KeyError(), None)
        self.guard.close()
        self.let_finish(self.tasks.values())
        for task in self.tasks.values():
            task.cancelled() or task.exception()
        super().teardown()


@pytest.mark.posix
@pytest.mark.timeout(300)
def test_the_members_of_a_shared_table_behave_as_a_naive_list_of_locks(tmp_path):
    class Machine(OnMembers):
        numbers = itertools.count()

        def new_table(self):
            return SharedTable(tmp_path / f"{next(self.numbers)}.db")

    model.run(Machine, effort=2)
