import pytest

from writeguard import FilePaths, PathStyle, SlashPaths, StateError, WriteGuard
from writeguard.state import SharedTable, StateFile, read_state

from ..support.common import PROJECT, held, python


class Dotted(PathStyle):
    name = "dotted"

    def normalize(self, path):
        return SlashPaths().normalize(path.replace(".", "/"))

    def join(self, *segments):
        return self.normalize(".".join(segments))


class Lower(SlashPaths):
    def normalize(self, path):
        return super().normalize(path).lower()


class Files(FilePaths):
    pass


def test_a_style_needs_only_name_normalize_and_join(new_guard):
    guard = new_guard(style=Dotted())
    guard.request("alice", "app.é")
    assert not guard.request("bob", "app.é.host")
    assert guard.request("bob", "app.cache")
    assert guard.snapshot("app").style == "dotted"


def test_the_style_is_readable():
    assert WriteGuard(style=(style := Dotted())).style is style
    assert WriteGuard().style.name == "slash"


@pytest.mark.parametrize(("name", "error"), [("", TypeError), (None, TypeError), ("slash", ValueError)])
def test_a_style_without_a_name_of_its_own_is_refused(name, error):
    with pytest.raises(error, match="name"):
        WriteGuard(style=type("Mine", (Dotted,), {"name": name})())


@pytest.mark.parametrize("result", [None, "", "/a/", ["a"]])
def test_what_is_no_path_never_reaches_the_table(result):
    guard = WriteGuard(style=type("Mine", (Dotted,), {"normalize": lambda self, path: result})())
    with pytest.raises(ValueError, match=r"Mine\.normalize returned"):
        guard.request("alice", "a")
    assert held(guard) == []


@pytest.mark.parametrize("store", [StateFile, pytest.param(SharedTable, marks=pytest.mark.posix)])
@pytest.mark.parametrize("style", [Dotted(), Lower(), Files(PROJECT)], ids=lambda style: type(style).__name__)
@pytest.mark.slow
def test_it_is_saved_under_its_own_name_and_the_command_line_does_not_guess(sandbox, store, style):
    path = sandbox.state_path
    with WriteGuard(style=style, state=store(path)) as guard:
        lock = guard.request("alice", "Docs", ttl=600)
    with pytest.raises(StateError, match="path style"):
        WriteGuard(style=FilePaths(PROJECT) if isinstance(style, Files) else SlashPaths(), state=store(path))
    with WriteGuard(style=style, state=store(path)) as guard:
        assert held(guard) == [("alice", *lock.paths)]
    why = python(sandbox, "-m", "writeguard", "why", "DOCS", path)
    assert (why.returncode, why.stdout) == (2, "")
    assert "alice writes" in python(sandbox, "-m", "writeguard", "show", path).stdout


def test_a_file_that_a_subclass_saved_under_the_built_in_name_opens():
    with WriteGuard(state=StateFile()) as guard:
        guard.request("alice", "/a")
    with WriteGuard(style=Lower(), state=StateFile()) as guard:
        assert not guard.request("bob", "/A")
    assert read_state().style == "Lower:slash"
