"""Values and tables can be passed between processes."""

import copy
import inspect
import pickle

import pytest

import writeguard as wg
from writeguard import Lock, LockRegistry, LockTable, WriteGuard

from ..support.common import python

ALICES = Lock(10_000_001, "alice", ("/a/1", "/a/2"), ("/r",), 10_000_000, "n", 10.0, 5.0, 15.0, "k")
BOBS = Lock(10_000_002, "bob", ("/a/3",), acquired_at=10.0)


def test_a_table_loads_in_a_process_that_has_imported_nothing(sandbox, tmp_path):
    (file := tmp_path / "table.pickle").write_bytes(pickle.dumps(LockTable([ALICES, BOBS])))
    code = "import pickle, sys; print(len(pickle.loads(open(sys.argv[1], 'rb').read())))"
    assert python(sandbox, "-c", code, file).stdout == "2\n"


class Labelled(LockTable):
    label = ""


@pytest.mark.parametrize("duplicate", [lambda table: pickle.loads(pickle.dumps(table)), copy.deepcopy])
def test_a_table_pickles_as_its_locks_and_a_subclass_keeps_its_fields(duplicate):
    table = Labelled([ALICES, BOBS], style=wg.JsonPointers())
    table.label = "mine"
    twin = duplicate(table)
    assert (type(twin), twin.label, list(twin), repr(twin)) == (Labelled, "mine", [ALICES, BOBS], repr(table))
    assert len(LockRegistry.conflicts(twin, "carol", "/a")) == 3
    assert b"writeguard._" not in pickle.dumps(table)


@pytest.mark.parametrize("kind", [WriteGuard, wg.Connection])
def test_the_source_of_the_guard_can_be_read(kind):
    assert inspect.getsource(kind).startswith(f"class {kind.__name__}")
