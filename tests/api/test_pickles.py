"""What a release pickled still loads, and works."""

import copy
import inspect
import pickle

import pytest

import writeguard as wg
from writeguard import Lock, LockRegistry, LockTable, WriteGuard, state

from ..support.common import PROJECT, python

FILE = PROJECT / "tests/fixtures/pickles-458116b.pickle"
ALICES = Lock(10_000_001, "alice", ("/a/1", "/a/2"), ("/r",), 10_000_000, "n", 10.0, 5.0, 15.0, "k")
BOBS = Lock(10_000_002, "bob", ("/a/3",), acquired_at=10.0)

pytestmark = pytest.mark.posix  # the file has POSIX paths


@pytest.fixture
def old():
    return pickle.loads(FILE.read_bytes())


def test_values_load(old):
    assert old["lock"] == old["event"].lock == old["denied"].conflicts[0].lock == ALICES
    assert old["snapshot"] == wg.Snapshot(1, 10.0, 2, "slash", (ALICES, BOBS), (), ())
    assert (old["stats"].granted, old["limits"], old["footprint"].write) == (2, wg.Limits(5), ("/a",))
    assert [style.normalize("/a/") for style in old["styles"]] == ["/a", "/a/"]
    assert (old["guard_class"], old["connection_class"]) == (WriteGuard, wg.Connection)


def test_errors_load_with_their_facts(old):
    assert all(isinstance(error, wg.WriteGuardError) for error in old["errors"])
    assert old["errors"][3].cycle == ("a", "b")
    assert old["errors"][-1].path == "s.db"
    assert isinstance(old["reused_key"], ValueError)


def test_a_table_loads_and_goes_on_deciding(old):
    table = old["table"]
    assert list(table) == [ALICES, BOBS]
    assert table.remove(BOBS.token) == BOBS
    assert [conflict.held for conflict in old["registry"].conflicts(table, "bob", "/a")] == ["/a/1", "/a/2"]
    assert LockRegistry.conflicts(old["file_table"], "bob", "SRC")[0].held == "src/a.py"


def test_a_state_file_loads_and_opens(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WriteGuard(state=old["state_file"]).close()
    assert old["location"].path.exists()


def test_they_load_in_a_process_that_has_imported_nothing(sandbox):
    code = "import pickle, sys; print(len(pickle.loads(open(sys.argv[1], 'rb').read())['table']))"
    assert python(sandbox, "-c", code, FILE).stdout == "2\n"


class Labelled(LockTable):
    label = ""


@pytest.mark.parametrize("duplicate", [lambda table: pickle.loads(pickle.dumps(table)), copy.deepcopy])
def test_a_table_pickles_as_its_locks_and_a_subclass_keeps_its_fields(duplicate):
    table = Labelled([ALICES, BOBS], style=wg.JsonPointers())
    table.label = "mine"
    twin = duplicate(table)
    assert (type(twin), twin.label, list(twin), repr(twin)) == (Labelled, "mine", [ALICES, BOBS], repr(table))
    assert b"writeguard._" not in pickle.dumps(table)


@pytest.mark.parametrize("kind", [WriteGuard, wg.Connection])
def test_the_source_of_the_guard_can_be_read(kind):
    assert inspect.getsource(kind).startswith(f"class {kind.__name__}")


def test_what_the_first_release_with_shared_tables_pickled_loads_and_opens(tmp_path, monkeypatch):
    old = pickle.loads(FILE.with_name("pickles-ed9c58b.pickle").read_bytes())
    monkeypatch.chdir(tmp_path)
    for name in ("file_table", "state_file"):
        WriteGuard(state=old[name]).close()
    assert {"t.db", "s.db"} <= {file.name for file in tmp_path.iterdir()}
    assert repr(old["url_table"]) == repr(state.SharedTable("postgresql://app:x@db/app?table=shop", member_ttl=3))
    assert old["functions"] == [state.read_state, state.project_guard, state.resolve_state_path]
    assert (old["corrupt"].path, type(old["unavailable"]), old["member"].pid) == ("t.db", wg.Unavailable, 2)
