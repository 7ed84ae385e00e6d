"""Every test here that makes a guard runs on each kind of table."""

import itertools

import pytest

from writeguard import WriteGuard
from writeguard.state import SharedTable, StateFile

from ..support.members import SHARED_KINDS, Members

LOCAL = ["memory", "file"]


def pytest_generate_tests(metafunc):
    if "table" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("tables")
        metafunc.parametrize("table", LOCAL + SHARED_KINDS if only is None else only.args)


@pytest.fixture
def new_guard(table, tmp_path, new_location):
    """Takes the arguments of `WriteGuard`. Each guard has a new table, and is closed after the test."""
    made, paths = [], (tmp_path / f"{number}.db" for number in itertools.count())

    def new_guard(**options):
        if table in LOCAL:
            made.append(WriteGuard(state=StateFile(next(paths)) if table == "file" else None, **options))
        else:
            state = SharedTable(new_location(table), timeout=20)
            made.append(Members([WriteGuard(state=state, **options) for _ in range(3)]))
        return made[-1]

    yield new_guard
    for guard in made:
        guard.close()


@pytest.fixture
def guard(new_guard, clock):
    return new_guard(clock=clock)
