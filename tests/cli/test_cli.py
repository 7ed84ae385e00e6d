import os
import signal
from importlib.metadata import version
from subprocess import PIPE

import pytest

from writeguard import FilePaths, JsonPointers, Snapshot, WriteGuard
from writeguard.state import StateFile

from ..support.callers import Thread, queued
from ..support.checkout import PROGRAMS, assert_one_line_error
from ..support.common import HOSTILE, python, running


@pytest.fixture
def cli(sandbox):
    return lambda *args, **options: python(sandbox, "-m", "writeguard", *args, **options)


@pytest.fixture
def live(clock):
    with WriteGuard(state=StateFile(), clock=clock) as guard:
        guard.request("alice", "/doc/intro", ttl=3600, note="rewording é")
        guard.request("bob", read="/refs")
        queued(Thread, guard, "carol", "/doc")
        yield guard


@pytest.fixture
def saved(live, tmp_path):
    (tmp_path / "snapshot.json").write_text(live.snapshot().to_json(), encoding="utf-16")
    return tmp_path / "snapshot.json"


def test_show_reads_a_state_file_a_snapshot_or_standard_input(cli, live, saved, sandbox):
    tree = f"{live.snapshot()}\n"
    assert cli("show", saved).stdout == cli("show", "-", input=live.snapshot().to_json()).stdout == tree
    for source in ([], [sandbox.state_path]):
        shown = Snapshot.from_json(cli("show", "--json", *source).stdout)
        assert (shown.locks, shown.waiters) == (live.snapshot().locks, live.snapshot().waiters)


@pytest.mark.parametrize(("path", "agent"), [("doc//", None), (None, "bob"), ("/doc/intro/x", "carol"), ("/x", None)])
def test_show_filters_as_the_guard_does(cli, live, saved, path, agent):
    filters = (["--path", path] if path else []) + (["--agent", agent] if agent else [])
    assert Snapshot.from_json(cli("show", "--json", *filters, saved).stdout) == live.snapshot(path, agent=agent)


def test_html_is_one_page_in_which_users_text_stays_text(cli):
    guard = WriteGuard(style=JsonPointers())
    guard.request('<script>"é', f"/<img src=x>{HOSTILE}", note="</q><script>")
    page = cli("show", "-", "--html", input=guard.snapshot().to_json()).stdout
    assert page.startswith("<!doctype html>")
    assert page.isascii()
    assert "&lt;script&gt;&quot;&#233;" in page
    assert not any(text in page for text in ("<script", "<img", "http:", "https:", "\x1b"))


@pytest.mark.parametrize(
    ("args", "status", "text"),
    [
        (["/doc/intro/a"], 1, 'alice has held /doc/intro for 0 s ("rewording é"); the lease ends in 60 min'),
        (["/doc/body"], 1, "carol has waited 0 s to write /doc and goes first"),
        (["/doc/body", "--agent", "alice"], 0, "/doc/body is free for alice to write."),
        (["/doc", "--agent", "carol"], 1, "carol can't write /doc: alice"),
        (["refs/", "--read"], 0, "/refs is free to read."),
        (["/refs"], 1, "bob has held /refs as a reader"),
    ],
)
def test_why(cli, saved, args, status, text):
    result = cli("why", *args, saved)
    assert (result.returncode, result.stderr) == (status, "")
    assert text in result.stdout


def test_why_counts_only_those_ahead_of_an_agent_that_waits(cli, live):
    queued(Thread, live, "dave", "/doc")
    assert "dave" not in cli("why", "/doc", "--agent", "carol").stdout
    assert "carol has waited" in cli("why", "/doc", "--agent", "dave").stdout


def test_why_knows_a_waiting_connection_from_the_plain_name(cli, live):
    queued(Thread, live, live.connect("dave"), "/refs")
    assert "dave (on connection" in cli("why", "/refs", "--read", "--agent", "dave").stdout


def test_why_spells_a_path_as_the_guard_did(cli, tmp_path):
    guard = WriteGuard(style=FilePaths(tmp_path, case_sensitive=False))
    guard.request("alice", "src/App.py")
    for spelling in (tmp_path / "SRC", "src\\app.PY"):
        assert cli("why", spelling, "-", input=guard.snapshot().to_json()).returncode == 1


@pytest.mark.parametrize(("old", "new", "cause"), [('"/a"', '"a"', "canonically"), ('"slash"', '"later"', "unknown")])
def test_why_does_not_guess_about_a_snapshot_that_it_cannot_judge(cli, guard, old, new, cause):
    guard.request("alice", "/a")
    assert_one_line_error(cli("why", "/a", "-", input=guard.snapshot().to_json().replace(old, new)), cause)


@pytest.mark.posix
def test_watch_follows_changes_until_interrupted(sandbox, live):
    with running(sandbox, "-m", "writeguard", "watch", stdout=PIPE, stderr=PIPE, text=True) as child:
        assert child.stdout.readline().endswith("2 locks, 0 pins, 1 waiter\n")
        live.request("erin", "/new")
        assert next(line for line in child.stdout if "erin writes" in line)
        child.send_signal(signal.SIGINT)
        assert (child.communicate()[1], child.returncode) == ("", 130)


@pytest.mark.posix
@pytest.mark.parametrize("no_color", ["", "1"])
def test_watch_redraws_a_terminal_unless_asked_for_plain_text(sandbox, live, no_color):
    ours, theirs = os.openpty()
    environment = {"NO_COLOR": no_color, "TERM": "xterm"}
    with (
        open(ours, "rb") as screen,
        open(theirs, "wb") as terminal,
        running(sandbox, "-m", "writeguard", "watch", stdout=terminal, extra_env=environment),
    ):
        assert (b"\x1b" in screen.readline()) == (not no_color)


def test_where_help_and_version(cli, sandbox):
    assert cli("where").stdout.splitlines() == [
        str(sandbox.state_path),
        "environment: WRITEGUARD_STATE is set",
        f"table: {sandbox.env['WRITEGUARD_TABLE']} (WRITEGUARD_TABLE is set)",
    ]
    assert all(command in cli("--help").stdout for command in ("show", "why", "watch", "where"))
    script = sandbox.run([PROGRAMS / "writeguard", "--version"], capture_output=True, text=True)
    assert script.stdout == f"writeguard {version('writeguard')}\n"
    assert not sandbox.state_path.exists()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "COMMAND"),
        (["shwo"], "invalid choice"),
        (["why"], "PATH"),
        (["show", "--json", "--html"], "not allowed"),
        (["show"], "state.db"),
        (["watch"], "state.db"),
        (["watch", "-"], "standard input"),
        (["why", "/a", "no\nsuch"], "no\\nsuch"),
        (["show", "."], "Can't read"),
        (["show", ""], "empty"),
        (["show", "-"], "malformed"),
    ],
)
def test_an_error_is_one_line_and_creates_nothing(cli, sandbox, tmp_path, args, cause):
    assert_one_line_error(cli(*args, input="{not json", cwd=tmp_path), cause)
    assert not [*sandbox.state_path.parent.iterdir(), *tmp_path.iterdir()]


def test_a_bad_path_or_a_piped_database_is_an_error(cli, live, sandbox):
    assert_one_line_error(cli("why", "/a/*.py"), "pattern")
    assert_one_line_error(cli("show", "-", input="SQLite format 3\0"), "Name the state file")


@pytest.mark.parametrize("start", [b"{", b"SQLite format 3\0"])
@pytest.mark.posix
def test_too_large_an_input_is_refused_without_being_read(cli, tmp_path, start):
    with open(tmp_path / "huge", "w+b") as file:
        file.write(start)
        file.truncate(2**30 + 1)
        assert_one_line_error(cli("show", file.name), "over 1 GiB")
        assert_one_line_error(cli("show", "-", stdin=file), "over 1 GiB")


@pytest.mark.posix
def test_a_closed_pipe_ends_it_quietly(sandbox, saved):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = python(sandbox, "-m", "writeguard", "show", saved, capture_output=False, stdout=pipe, stderr=PIPE)
    assert (result.returncode, result.stderr) == (141, "")


def test_a_terminal_that_is_not_utf_8_gets_escapes(cli, saved):
    assert '"rewording \\xe9"' in cli("show", saved, extra_env={"PYTHONIOENCODING": "ascii"}).stdout
