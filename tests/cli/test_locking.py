"""`lock`, `unlock`, `renew`, `check` and `revoke`."""

import json
import os
import sys
import time
from functools import partial

import pytest

from writeguard import FilePaths, JsonPointers, LimitExceeded, Limits, WriteGuard
from writeguard._agents.leases import Leases
from writeguard._values.file_paths import LiteralName
from writeguard.state import SharedTable, project_guard, read_state

from ..support.callers import Thread, queued
from ..support.checkout import assert_one_line_error
from ..support.common import HOSTILE


def test_lock_takes_all_or_none_and_says_who_is_in_the_way(checkout):
    granted = checkout("lock", "src/api", "--note", "new routes", agent="alice")
    assert (granted.returncode, granted.stdout[:24]) == (0, "alice holds src/api for ")
    assert checkout.snapshot().locks[0].ttl == 1800
    refused = checkout("lock", "README.md", "src/api/app.py", "--agent", "bob")
    assert refused.returncode == 1
    assert "alice has held src/api" in refused.stdout
    assert '"new routes"' in refused.stdout
    assert checkout.held() == [("alice", "src/api")]


def test_readers_share(checkout):
    assert [checkout("lock", "--read", "src", agent=name).returncode for name in ("alice", "bob")] == [0, 0]
    assert checkout("lock", "src/db.py", agent="alice").returncode == 1


def test_repeating_renews_never_shortens_and_piles_nothing_up(checkout):
    def lease_after(*options):
        checkout("lock", "src/db.py", "readme.txt", *options, agent="alice")
        assert checkout.held() == [("alice", "readme.txt"), ("alice", "src/db.py")]
        snapshot = checkout.snapshot()
        return round((snapshot.locks[0].expires_at - snapshot.now) / 600)

    assert [lease_after("--ttl", span) for span in ("10m", "1h", "90", "1h 30m")] == [1, 6, 6, 9]
    assert lease_after("--note", "another") == 9
    assert {lock.note for lock in checkout.snapshot().locks} == {"another"}


@pytest.mark.parametrize(("left", "again"), [(3000, ["--note", "new"]), (3000, ["--ttl", "1"]), (200, [])])
def test_locking_again_never_shortens_the_lease_that_renew_gives(checkout, again, left):
    earlier = time.time() - 3600 + left
    with WriteGuard(style=FilePaths(checkout.root), state=SharedTable(checkout.table), clock=lambda: earlier) as guard:
        Leases(guard, guard.style, "alice").lock([LiteralName("src")], [], 3600, None)
    checkout("lock", "src", *again, agent="alice"), checkout("renew", agent="alice")
    [lock] = checkout.snapshot().locks
    assert lock.ttl == 3600
    assert lock.expires_at > time.time() + 3500


@pytest.mark.posix
def test_one_agent_locking_at_once_from_many_shells_gets_one_lock(checkout):
    assert checkout.run("sh", "-c", "seq 8 | xargs -P 8 -I n writeguard lock src", agent="alice").returncode == 0
    assert checkout.held() == [("alice", "src")]


def test_lock_waits_when_asked(checkout):
    checkout("lock", "src", agent="alice")
    with checkout.start("lock", "src/db.py", "--wait", "1m", agent="bob") as bob:
        checkout.until_queued()
        assert checkout("check", "src/db.py", agent="alice").returncode == 0
        checkout("unlock", agent="alice")
        assert bob.wait() == 0
    assert checkout.held() == [("bob", "src/db.py")]


def test_json_has_the_locks_or_the_denial(checkout):
    granted, refused = (json.loads(checkout("lock", "src", "--json", agent=name).stdout) for name in ("é", "bob"))
    assert (granted["granted"], refused["granted"]) == (True, False)
    assert granted["locks"][0]["token"] == checkout.snapshot().locks[0].token
    assert refused["denied"]["conflicts"][0]["lock"] == granted["locks"][0]


def test_unlock_ends_only_what_is_named_and_only_the_agents(checkout):
    checkout("lock", "src/api/app.py", "src/db.py", agent="alice")
    checkout("lock", "src/api/auth.py", agent="bob")
    assert checkout("unlock", "src/api", agent="alice").stdout == "alice released src/api/app.py.\n"
    assert checkout.held() == [("alice", "src/db.py"), ("bob", "src/api/auth.py")]
    checkout("unlock", agent="alice")
    assert checkout.held() == [("bob", "src/api/auth.py")]


def test_unlock_leaves_a_programs_blocks_and_connections_of_that_name(checkout):
    with checkout.guard() as guard, guard.hold("alice", "src"), guard.connect("alice") as tab:
        guard.request(tab, "README.md")
        assert checkout("unlock", agent="alice").stdout == "alice holds nothing.\n"
        assert len(guard.snapshot().locks) == 2
        assert checkout("check", "README.md", agent="alice").returncode == 1


def test_a_path_that_is_both_written_and_read_gets_one_lock(checkout):
    checkout("lock", "src", "--read", "src", agent="alice")
    assert [(lock.paths, lock.reads) for lock in checkout.snapshot().locks] == [(("src",), ())]


def test_unlock_says_when_a_wider_lock_still_covers_the_path(checkout):
    checkout("lock", "src", agent="alice")
    result = checkout("unlock", "src/db.py", agent="alice")
    assert (result.returncode, result.stdout[:22]) == (1, "alice still holds src ")
    assert checkout.held() == [("alice", "src")]


def test_renew_restarts_the_agents_leases(checkout):
    checkout("lock", "src", agent="alice")
    checkout("lock", "README.md", agent="bob")
    checkout("renew", "--ttl", "2h", agent="alice")
    assert [lock.ttl for lock in checkout.snapshot().locks] == [7200, 1800]


def test_check_counts_others_locks_and_pins(checkout):
    with checkout.guard() as guard, guard.writing("carol", "README.md", allow_unlocked=True):
        checkout("lock", "src", agent="alice")
        asked = [("alice", "src"), ("bob", "src"), ("", "src"), ("alice", "README.md"), ("", "new.txt")]
        assert [checkout("check", path, agent=agent).returncode for agent, path in asked] == [0, 1, 1, 1, 0]


def test_revoke_ends_a_lock_or_all_of_an_agents(checkout):
    checkout("lock", "src/db.py", "src/api", "readme.txt", agent="alice")
    assert "src/db.py" in checkout("revoke", f"#{checkout.snapshot().locks[0].token}").stdout
    assert checkout.held() == [("alice", "readme.txt"), ("alice", "src/api")]
    assert_one_line_error(checkout("revoke", "7"), "no lock #7")
    assert_one_line_error(checkout("revoke", agent="alice"), "either")  # the variable names who asks, not a victim
    checkout("revoke", "--agent", "alice")
    assert checkout.held() == []


def test_revoke_works_on_a_table_of_any_style(checkout, tmp_path):
    with WriteGuard(style=JsonPointers(), state=SharedTable(tmp_path / "json.db")) as guard:
        lock = guard.request("alice", "/a~1b", ttl=60)
        assert checkout("revoke", str(lock.token), "--table", tmp_path / "json.db").returncode == 0
        assert guard.snapshot().locks == ()


@pytest.mark.posix
@pytest.mark.slow
def test_the_commands_work_on_postgresql(checkout, new_location):
    checkout.variables["WRITEGUARD_TABLE"] = url = new_location("postgres")
    assert checkout("lock", "src", agent="alice").returncode == 0
    assert checkout.hook("bob", "src/db.py").returncode == 2
    assert checkout("run", "README.md", "--", "writeguard", "check", "src").returncode == 1
    assert "alice writes" in checkout("show", url).stdout
    assert checkout("why", "db.py", "--table", url, cwd="src").returncode == 1
    checkout("revoke", "--agent", "alice")
    assert read_state(url).locks == ()
    assert not checkout.table.exists()


def as_on_a_mac(checkout, *args):
    code = "import sys; from writeguard._values import file_paths; file_paths.ignores_case = lambda root: True\n"
    return checkout.run(sys.executable, "-c", f"{code}from writeguard._cli.main import main; sys.exit(main())", *args)


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize("first", ["linux", "mac"])
def test_hosts_that_differ_about_case_share_a_table_and_no_file_gets_two_locks(checkout, new_location, first):
    checkout.variables["WRITEGUARD_TABLE"] = new_location("postgres")
    one, other = (checkout, partial(as_on_a_mac, checkout))[:: 1 if first == "linux" else -1]
    assert one("lock", "README.md", "New.py", "--agent=alice").returncode == 0
    for name in ("readme.md", "README.md", "NEW.PY"):
        assert (result := other("lock", name, "--agent=bob")).returncode == 1, result.stderr
    assert other("lock", "src", "--agent=bob").returncode == 0
    assert one("unlock", "README.md", "--agent=alice").returncode == 0
    assert "alice held readme.md" in other("log", "README.md").stdout


@pytest.mark.posix
@pytest.mark.slow
def test_a_table_that_tells_case_apart_goes_on_doing_so_and_a_mac_is_told_what_to_do(checkout, new_location):
    checkout.variables["WRITEGUARD_TABLE"] = url = new_location("postgres")
    with WriteGuard(style=FilePaths(checkout.root), state=SharedTable(url)) as host:
        assert checkout("lock", "README.md", "--agent=alice").returncode == 0
        assert not host.request("bob", "README.md")
    refusal = as_on_a_mac(checkout, "lock", "readme.md", "--agent=bob")
    assert (refusal.returncode, "table=NAME" in refusal.stderr) == (2, True)


def test_revoke_serves_a_hosts_waiters_within_that_hosts_limits(checkout, tmp_path):
    with WriteGuard(state=SharedTable(table := tmp_path / "t.db"), limits=Limits(held_paths_per_agent=1)) as host:
        lock = host.request("alice", "/a")
        host.request("bob", "/b")
        waiter = queued(Thread, host, "bob", "/a")
        assert checkout("revoke", str(lock.token), "--table", table).returncode == 0
        assert isinstance(waiter.outcome(), LimitExceeded)


def test_log_starts_no_history(checkout, tmp_path):
    WriteGuard(state=SharedTable(table := tmp_path / "t.db")).close()
    for _ in range(2):
        result = checkout("log", "--table", table)
        assert (result.returncode, "keeps no history" in result.stderr) == (2, True)


def test_no_fifo_is_made_in_gits_folder(checkout):
    with project_guard(checkout.root, table=checkout.table) as guard, guard.exclusive("src"):
        assert ".git" in checkout.table.parts
        assert [file for file in checkout.root.rglob("*") if file.is_fifo() or file.is_socket()] == []
        assert checkout("check", "src").returncode == 1


def test_a_password_is_never_shown(checkout):
    assert "secret" not in checkout("where", "--table", "postgresql://me:secret@db.invalid/app").stdout


@pytest.mark.posix
def test_paths_are_taken_as_a_shell_would(checkout):
    checkout.write("a*b.md", "app/[id]/page.tsx", "-odd")
    (checkout.root.parent / "elsewhere").symlink_to(checkout.root)
    typed = ["../db.py", f"{checkout.root.parent}/elsewhere/README.md", "./a*.py", "../../a*b.md", "../../app/[id]/*"]
    result = checkout("lock", *typed, "--", "../../-odd", cwd="src/api", agent="alice")
    assert "'./a*.py' is a pattern. It stands for what it matches now: 2 paths." in result.stderr
    expected = ["-odd", "README.md", "a*b.md", "app/[id]/page.tsx", "src/api/app.py", "src/api/auth.py", "src/db.py"]
    assert [path for _, path in checkout.held()] == expected
    assert all(path in result.stdout for path in expected)


@pytest.mark.posix
def test_a_tilde_is_the_home_folder(checkout):
    os.symlink(checkout.root, os.path.expanduser("~/project"))
    checkout("lock", "~/project/src", agent="alice\r")
    assert checkout.held() == [("alice", "src")]


@pytest.mark.posix
def test_users_text_never_controls_the_terminal(checkout):
    name = HOSTILE.replace("\r", "")
    checkout.write("$(touch hacked)\x1b[2J")
    results = [
        checkout("lock", "$(*", "--note", HOSTILE, agent=name),
        checkout("lock", ".", agent="bob"),
        checkout("run", ".", "--wait", "0", "--", "true"),
        checkout("show", checkout.table),
        checkout("revoke", "--agent", name),
    ]
    assert [result.returncode for result in results] == [0, 1, 75, 0, 0]
    assert all((result.stdout + result.stderr).replace("\n", "").isprintable() for result in results)
    assert not (checkout.root / "hacked").exists()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["lock", "src", "--agent", " "], "--agent"),
        (["lock"], "at least one PATH"),
        (["lock", ""], "empty"),
        (["lock", "src", "*.rs"], "no file matches"),
        (["lock", "src", "../outside"], "no git work tree"),
        (["lock", "src", "../outside", "--root", "."], "outside"),
        pytest.param(["lock", "file:///etc"], "URL", marks=pytest.mark.posix),
        (["lock", "src", "--ttl", "soon"], "span of time"),
        (["lock", "src", "--ttl", "0"], "above zero"),
        (["lock", "src", "--ttl=-1"], "span of time"),
        (["lock", "src", "--note", "x" * 5000], "note"),
        (["lock", "src", "--root", "missing"], "isn't a folder"),
        (["lock", "src", "--table", "mysql://db/app"], "mysql"),
        (["check"], "either"),
        pytest.param(["run", "src"], "after '--'", marks=pytest.mark.posix),
        pytest.param(["run", "src", "--", "no-such-program"], "no such command", marks=pytest.mark.posix),
        (["revoke", "1"], "no table"),
        (["revoke", "first"], "isn't a lock's number"),
        (["inspect", "--port", "70000"], "--port must be"),
    ],
)
def test_bad_input_is_one_line_and_makes_no_table(checkout, args, cause):
    assert_one_line_error(checkout(*args, agent="alice"), cause)
    assert not checkout.table.parent.exists()


@pytest.mark.parametrize("args", [["lock", "src"], ["unlock"], ["renew"]])
def test_some_commands_need_an_agent(checkout, args):
    assert_one_line_error(checkout(*args), "WRITEGUARD_AGENT")


@pytest.mark.parametrize("command", ["run", "lock", "unlock", "renew", "check", "revoke", "hook", "mcp", "inspect"])
def test_each_help_has_an_example(checkout, command):
    assert f"example:\n  writeguard {command} " in checkout(command, "--help").stdout


@pytest.mark.parametrize(("command", "module", "extra"), [("mcp", "mcp", "mcp"), ("inspect", "uvicorn", "server")])
def test_a_missing_extra_is_named(checkout, command, module, extra):
    code = f"import sys, runpy; sys.modules[{module!r}] = None; runpy.run_module('writeguard')"
    assert_one_line_error(checkout.run("python", "-c", code, command, agent="alice"), f"extra '{extra}'")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("src/db.py ", "white space"),
        (" src/db.py", "white space"),
        ("src/db.py\r", "white space"),
        ("new.txt\nsrc/db.py", "several names"),
        ("README.md src/db.py", "several names"),
        ("README.md, src/db.py", "several names"),
        ('"src/db.py"', "quotes"),
    ],
)
@pytest.mark.posix
@pytest.mark.slow
def test_a_slip_in_a_name_is_not_taken_for_a_file_that_is_free(checkout, text, cause):
    assert_one_line_error(checkout("check", text), cause)
    checkout.write(text)
    assert checkout("check", text).returncode == 0


@pytest.mark.slow
def test_a_new_name_may_have_a_space_but_a_pattern_may_not_match_too_much(checkout):
    assert checkout("check", "src notes.txt").returncode == 0
    checkout.write(*(f"many/{number}" for number in range(10_001)))
    assert_one_line_error(checkout("check", "many/*"), "10,000")


def test_log_lists_what_has_ended_by_path_and_by_agent(checkout):
    checkout("lock", "src/api", "--note", "new \x1b[2Jroutes", agent="alice"), checkout("unlock", agent="alice")
    with checkout.guard() as guard, guard.writing("bob", "readme.txt", allow_unlocked=True):
        pass
    first, second = checkout("log").stdout.splitlines()
    assert first.endswith(r' s ("new \x1b[2Jroutes"); released')
    assert second.endswith("  bob wrote readme.txt")
    assert checkout("log", "api/app.py", cwd="src").stdout == f"{first}\n"
    [entry] = json.loads(checkout("log", "--agent", "bob", "--json").stdout)
    assert (entry["kind"], entry["lock"]["paths"]) == ("written", ["readme.txt"])
