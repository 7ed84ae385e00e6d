"""One location is one table: what is nearly a URL or nearly a path is refused, and shows no password."""

import os
import traceback

import pytest

from writeguard import StateError, WriteGuard
from writeguard.state import SharedTable, StateFile, project_guard, read_state

from ..support.checkout import Checkout, assert_one_line_error
from ..support.common import held

URL = "postgresql://app:hunter2@db/app"
NEAR_MISSES = {
    f'"{URL}"': "quotes",
    f"'{URL}'": "quotes",
    f"\u201c{URL}\u201d": "quotes",
    f"b'{URL}'": "quotes",
    f'"{URL}': "nearly a URL",
    f"<{URL}>": "nearly a URL",
    f"\ufeff{URL}": "invisible",
    f"DATABASE_URL={URL}": "variable's name",
    f"export DATABASE_URL='{URL}'": "variable's name",
    f"jdbc:{URL}": "nearly a URL",
    f"/srv/app/{URL}": "nearly a URL",
    URL.replace("//", "/"): "nearly a URL",
    URL.replace("postgresql", "psql"): "psql:// URL",
    URL.replace(":", "", 1): "nearly a URL",
    URL.removeprefix("postgresql://"): "without its postgresql://",
    "db:5432/app": "without its postgresql://",
    "sslmode=disable host=db password=hunter2": "connection settings",
    "Server=db;Database=app;Password=hunter2": "connection settings",
    "${DATABASE_URL}": "wasn't expanded",
    "$DATABASE_URL": "wasn't expanded",
    "%DATABASE_URL%": "wasn't expanded",
    "{{ database_url }}": "wasn't expanded",
    "data/$TENANT/locks.db": "wasn't expanded",
    "LOCKS=locks.db": "variable's name",
    " locks.db": "space",
    "locks.db ": "space",
    "locks.db\r": "line break",
    "locks.db\u00a0": "space",
    '"locks.db"': "quotes",
    "file:locks.db": "another kind",
    ":memory:": "no other process",
    "~nobody-of-this-name/locks.db": "user who doesn't exist",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("location", NEAR_MISSES)
def test_it_is_refused_with_its_cause_and_makes_no_file(location, folder, monkeypatch):
    monkeypatch.setenv("WRITEGUARD_TABLE", location)
    for use in (SharedTable, StateFile, read_state, lambda _: project_guard(folder)):
        with pytest.raises(ValueError, match=NEAR_MISSES[location]) as caught:
            use(location)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value))
    assert os.listdir(folder) == []


def test_a_reader_raises_what_it_does_for_any_file_that_is_missing():
    with pytest.raises(StateError):
        read_state("locks.db ")


@pytest.mark.parametrize("location", ["locks.db ", "${DATABASE_URL}", "sslmode=disable password=hunter2"])
def test_a_file_of_just_that_name_opens_with_a_warning(location, folder, caplog):
    with WriteGuard(state=SharedTable("made.db")) as guard:
        guard.request("alice", "/a", ttl=600)
    os.rename("made.db", location)
    with WriteGuard(state=(table := SharedTable(location))) as guard:
        assert held(guard) == [("alice", "/a")]
    assert ["just that name" in message for message in caplog.messages] == [True]
    assert "hunter2" not in caplog.text + repr(table)


@pytest.mark.parametrize(
    "name", ["a b.db", "it's.db", "year=2024/locks.db", "price$.db", "a@b.db", "12:30.db", "100%.db", "postgres.db"]
)
def test_an_odd_name_that_is_no_mistake_is_a_path(name, folder, caplog):
    WriteGuard(state=SharedTable(name)).close()
    assert ((folder / name).is_file(), caplog.messages) == (True, [])


@pytest.mark.parametrize("name", ["$work", "A=b", "trailing ", "{{x}}"])
def test_a_checkout_may_lie_in_a_folder_of_any_name(name, folder, caplog, monkeypatch):
    (folder / name).mkdir()
    monkeypatch.setenv("WRITEGUARD_TABLE", "")
    with project_guard(folder / name) as guard:
        assert guard.request("alice", "src", ttl=60)
    assert caplog.messages == []


def test_a_command_refuses_it_too(sandbox, folder):
    checkout = Checkout.create(sandbox, folder / "project", "a.py")
    for args in (("lock", "a.py", "--agent=alice"), ("check", "a.py")):
        result = checkout(*args, variables={"WRITEGUARD_TABLE": f" {folder}/table.db"})
        assert_one_line_error(result, "WRITEGUARD_TABLE has a space")
    assert os.listdir(folder) == ["project"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hun@ter2?ter2@127.0.0.1/app",
        "postgresql://app:hun@ter2?ter2=ter2@127.0.0.1/app",
        "postgresql://app:12/ter2?x@127.0.0.1/app",
        "postgresql://app@127.0.0.1/app&password=hunter2",
        "postgresql://127.0.0.1?password=hun@ter2",
        "postgresql://127.0.0.1/app?password=hun&ter2=x",
    ],
)
def test_a_url_that_could_be_read_in_two_ways_shows_none_of_its_password(url):
    with pytest.raises(ValueError, match="valid URL") as caught:
        WriteGuard(state=SharedTable(url))
    shown = repr(SharedTable(url)) + "".join(traceback.format_exception(caught.value))
    assert "ter2" not in shown
    assert "hun" not in shown
