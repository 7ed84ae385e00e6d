"""The model of the public API's tests, on the engine alone and on replicas of it."""

import pytest

from ..support import model
from ..support.engines import AsGuard, Engine, Replicas


@pytest.mark.parametrize("engine", [Engine, Replicas])
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_engine_behaves_as_a_naive_list_of_locks(engine):
    class Machine(model.Machine):
        def new_guard(self):
            return AsGuard(engine(), self.clock)

        def start_acquiring(self, *args, **options):
            return self.guard.start_acquiring(*args, **options)

        def start_holding(self, *args, **options):
            return self.guard.start_holding(*args, **options)

    model.run(Machine)
