"""What people do with the inspector when something is stuck, in real Chromium."""

import re
import signal
from contextlib import ExitStack
from subprocess import DEVNULL

import pytest

from writeguard import WriteGuard
from writeguard.state import SharedTable

from ..state.conftest import process  # noqa: F401
from ..support.callers import Thread, queued
from ..support.checkout import Checkout
from ..support.common import delete_at_once, until
from ..support.ports import free_port, obstacle
from ..support.postgres import program
from .serving import inspecting, rows, served

pytestmark = pytest.mark.posix


@pytest.fixture
def checkout(sandbox, tmp_path):
    return Checkout.create(sandbox, tmp_path / "the shop", "src/cart.py")


@pytest.fixture
def location(new_location):
    return new_location("postgres")


def until_rows(page, count):
    until(lambda: len(rows(page, "tree")) == count)


def hold_many(guard, count):
    return [guard.request(f"agent-{number % 100}", f"/part/{number // 100}/{number}") for number in range(count)]


# Finding it


def test_a_click_replaces_the_filter(page, guard, url):
    guard.request("alice", "/doc/intro"), queued(Thread, guard, "bob", "/doc", "/other")
    page.goto(f"{url}?agent=bob")
    page.locator("#waiting").get_by_role("link", name="/doc/intro").click()
    page.locator("#tree").get_by_text("alice").wait_for()
    assert page.get_by_label("Agent").input_value() == ""


def test_it_finds_a_token_a_note_and_a_name_with_a_space_after_it(page):
    with WriteGuard() as guard, served(guard) as url:
        lock = guard.request("alice", "/a", note="Fixing the Cart")
        guard.request("bob", "/b"), guard.request("bob ", "/c")
        tries = [("Find", text, "/a") for text in (str(lock.token), f" #{lock.token}", "the cart")]
        for field, text, path in [*tries, ("Agent", "alice ", "/a"), ("Path", " /a ", "/a"), ("Agent", "bob ", "/c")]:
            page.goto(url)
            page.get_by_label(field).fill(text)
            until_rows(page, 1)
            assert page.inner_text("#tree code") == path


def test_it_finds_by_a_tokens_last_digits_and_among_waiters_and_what_has_ended(page):
    with WriteGuard(history=9) as guard, served(guard) as url:
        for note in ("ticket 4711", "other"):
            guard.release("erin", guard.request("erin", "/done", note=note))
        lock, _ = guard.request("alice", "/a"), guard.request("bob", "/b")
        queued(Thread, guard, "carol", "/b", note="ticket 4711")
        page.goto(f"{url}?find={str(lock.token)[-8:]}")
        assert [row.split()[:2] for row in rows(page, "tree")] == [["/a", "alice"]]
        page.goto(f"{url}?find=ticket+4711")
        assert [len(rows(page, table)) for table in ("waiting", "ended")] == [1, 1]
        assert page.locator("#ending, #ended .end").count() == 0


def test_a_waiter_that_came_after_a_large_tables_last_copy_is_explained(page, guard, url, monkeypatch):
    monkeypatch.setattr("writeguard.inspector._source._QUICK", 0)
    monkeypatch.setattr("writeguard.inspector._source._KEPT_FOR", 1e9)
    page.goto(url)
    guard.request("alice", "/a"), queued(Thread, guard, "bob", "/a")
    page.goto(f"{url}?agent=bob")
    assert "alice holds /a" in rows(page, "waiting")[0]


def test_it_tells_a_background_wait_a_hold_and_an_adoption_by_name(page):
    with WriteGuard(history=9) as guard, served(guard) as url, guard.hold("alice", "/a"):
        guard.connect("dave").adopt([guard.request("dave", "/d")])
        queued(Thread, guard, "bob", "/a", "/b"), queued(Thread, guard, "carol", "/b", background=True)
        page.goto(url)
        assert "in the background bob, who will go first" in rows(page, "waiting")[1]
        assert "until its block ends" in rows(page, "tree")[0]
        assert "adopted" in rows(page, "ended")[0]


def test_typing_a_path_copies_a_large_table_no_more_often_than_pasting_it(page, guard, url, monkeypatch):
    hold_many(guard, 100_000), queued(Thread, guard, "bob", "/")
    monkeypatch.setattr("writeguard.inspector._source._KEPT_FOR", 1000)  # however slowly this machine types
    snapshot, copies = WriteGuard.snapshot, []

    def spy(self, path=None, **options):
        copies.extend([path] * (path is None))
        return snapshot(self, path, **options)

    monkeypatch.setattr(WriteGuard, "snapshot", spy)
    page.goto(f"{url}?path=/none")
    for letter in "part/777"[::-1]:
        with page.expect_response(re.compile("path=")):
            page.get_by_label("Path").fill(f"/{letter}")
    page.get_by_label("Path").fill("/part/777")
    page.locator("#tree").get_by_text("/part/777/77777").wait_for()
    assert "and 99,990 more locks" in page.inner_text("#waiting")
    assert len(copies) == 1


def test_it_names_the_head_of_each_chain(page, guard, url):
    for agent, path in {"alice": "/a", "bob": "/b", "carol": "/c", "dave": "/d"}.items():
        guard.request(agent, path)
    for agent, *paths in (("x", "/a", "/x"), ("y", "/b", "/y"), ("carol", "/d"), ("erin", "/x", "/y"), ("finn", "/c")):
        queued(Thread, guard, agent, *paths)
    for waiter, heads in {"erin": ["alice", "bob"], "finn": ["dave"], "x": []}.items():
        page.goto(f"{url}?agent={waiter}")
        assert sorted(re.findall(r"head of the chain, (\w+)", page.inner_text("#waiting"))) == heads
    page.goto(f"{url}?agent=finn")
    assert "carol in turn waits for /d" in page.inner_text("#waiting")


def test_it_counts_all_of_a_crowd(page, guard, url):
    for number in range(400):
        guard.request(f"reader-{number}", read="/doc")
    page.goto(url)
    assert rows(page, "tree")[-1] == "and 380 others"


# Trusting it


def test_old_data_says_its_age_wherever_the_page_is_scrolled_and_no_lease_runs_out_on_it(page, guard, url):
    hold_many(guard, 200), guard.request("zoe", "/z", ttl=5)
    page.goto(url)
    page.evaluate("refreshIn(600_000); scroll(0, document.body.scrollHeight)")  # as it backs off from a large table
    page.get_by_text(re.compile(r"^as of [6-9] s ago")).wait_for()
    assert page.evaluate("scrollY") > 1000
    assert 0 <= page.locator("#status").bounding_box()["y"] < 50
    assert page.inner_text("time[data-until]") == "2 s"


def test_behind_a_proxy_that_answers_502_it_keeps_its_data_and_comes_back(page, guard, sandbox, tmp_path):
    if program("nginx") is None:
        pytest.skip("nginx isn't installed")
    guard.request("alice", "/a")
    host, proxy = {"host": "127.0.0.1", "port": free_port()}, free_port()
    folders = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; proxy_buffering off; {folders}"
        f"server {{ listen 127.0.0.1:{proxy}; location / {{ proxy_pass http://127.0.0.1:{host['port']}; }} }} }}"
    )
    with ExitStack() as stack:
        (folder := tmp_path / "nginx").mkdir()
        command = [program("nginx"), "-p", folder, "-c", tmp_path / "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(sandbox.popen(command, stderr=DEVNULL)).send_signal, signal.SIGKILL)
        until(lambda: (folder / "pid").exists() and obstacle(proxy))
        with served(guard, **host):
            page.goto(f"http://127.0.0.1:{proxy}/debug/locks/")
        page.get_by_role("alert").get_by_text("A proxy can't reach the host (502)").wait_for()
        assert (page.inner_text("#status").startswith("stale"), len(rows(page, "tree"))) == (True, 1)
        guard.request("bob", "/b")
        with served(guard, **host):
            until_rows(page, 2)
            assert page.inner_text("#status") == "live"


# Reading it


@pytest.mark.parametrize("others", [3, 150], ids=["at the top", "scrolled"])
def test_a_token_that_is_double_clicked_holds_still_and_is_copied_bare(page, others):
    with WriteGuard() as guard, served(guard) as url:
        above, lock = hold_many(guard, others), guard.request("zoe", "/z")
        page.goto(url)
        (token := page.locator(".token", has_text=str(lock.token)).last).dblclick()
        place = token.bounding_box()
        for change, count in (
            (lambda: [guard.revoke(each) for each in above[:3]], others - 2),
            (lambda: [guard.request("a long name " * 9, f"/a/{'wide' * 20}/{n}") for n in range(9)], others + 7),
        ):
            change()
            until_rows(page, count)
            assert token.bounding_box() == pytest.approx(place, abs=1.5)
        assert page.evaluate("getSelection().toString()") == str(lock.token)


def test_back_returns_to_the_place_in_a_long_list(page, guard, url):
    hold_many(guard, 250)
    page.goto(url)
    (link := page.get_by_role("link", name="/part/2/200")).scroll_into_view_if_needed()
    place = link.bounding_box()
    link.click()
    until_rows(page, 1)
    page.go_back()
    until_rows(page, 250)
    assert link.bounding_box() == pytest.approx(place, abs=1.5)


@pytest.mark.parametrize("width", [360, 820, 1060, 1400])
def test_no_token_is_cut_and_a_narrow_page_labels_everything(page, sandbox, width):
    with WriteGuard(state=SharedTable(sandbox.state_path), default_ttl=9000, history=9) as guard, served(guard) as url:
        guard.release("erin", guard.request("erin", "/done"))
        for agent in ("alice", "bob"):
            guard.request(agent, read="/src/a/rather/long/path/to/a/file.py", note="a note of several words")
        queued(Thread, guard, "carol", "/src")
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(url)
        is_cut = "token => token.getBoundingClientRect().right > token.closest('td').getBoundingClientRect().right + 1"
        assert page.locator(".token").evaluate_all(f"all => all.map({is_cut})") == [False] * 5
        assert not page.locator("html, section").evaluate_all("all => all.some(b => b.scrollWidth > b.clientWidth)")
        if width < 1000:
            labels = page.locator("td:visible").evaluate_all(
                "all => all.map(c => getComputedStyle(c, '::before').content)"
            )
            assert {'"Process "', '"For "', '"Lease "'} <= {*labels}
            assert "none" not in labels
            assert all(row.startswith("/src") for row in rows(page, "tree"))


# A project's table


def test_it_starts_before_the_first_lock_follows_and_gives_the_command_that_ends_one(page, checkout, tmp_path):
    with inspecting(checkout) as url:
        page.goto(url)
        assert "Nothing is held" in page.inner_text("main")
        assert not checkout.table.parent.exists()
        checkout("lock", "src", agent="alice")
        page.get_by_role("link", name="end").click()
        command = page.inner_text("#ending code")
        assert page.locator("#counters dt").all_inner_texts() == ["locks", "waiters"]
        assert page.locator("#members").count() == 0
        assert checkout.run("sh", "-c", command, cwd=tmp_path).returncode == 0
        assert checkout.held() == []
        page.locator("#ended").get_by_text("revoked").wait_for()


def test_mounted_on_a_shared_table_it_gives_the_command_and_no_counter_of_one_member(page, checkout, tmp_path):
    checkout("lock", "src", agent="alice")
    with checkout.guard() as guard, served(guard) as url:
        page.goto(url)
        page.get_by_role("link", name="end").click()
        command = page.inner_text("#ending code")
        assert page.locator("#counters dt").all_inner_texts() == ["locks", "waiters"]
    assert (checkout.run("sh", "-c", command, cwd=tmp_path).returncode, checkout.held()) == (0, [])


def test_outside_any_checkout_it_follows_a_named_table_from_an_empty_file_until_that_is_gone(page, checkout, tmp_path):
    (table := tmp_path / "locks.db").touch()
    with inspecting(checkout, "--table", table, cwd=tmp_path) as url:
        page.goto(url)
        assert "Nothing is held" in page.inner_text("main")
        checkout("lock", "src", "--table", table, agent="alice")
        page.locator("#tree").get_by_text("alice").wait_for()
        table.unlink()
        page.get_by_role("alert").get_by_text("is gone").wait_for()


def test_in_one_process_it_gives_the_call_that_ends_a_lock(page, guard, url):
    lock, _ = guard.request("alice", "/a"), guard.request("alice", "/1")
    page.goto(url)
    page.locator("#tree tr", has_text="/a").get_by_role("link", name="end").click()
    assert eval(page.inner_text("#ending code"), {"guard": guard}) == lock


def test_in_another_work_tree_it_names_that_one(page, checkout):
    checkout.commit(), checkout("lock", "src/cart.py", agent="alice"), checkout.git("worktree", "add", "../second")
    second = checkout.root.with_name("second")
    with inspecting(checkout, cwd=second) as url:
        page.goto(f"{url}?path={second}/src")
        assert page.inner_text("#subject") == f"files in {second}, table {checkout.table}"
        assert "alice" in page.inner_text("#tree")


@pytest.mark.parametrize("is_mounted", [False, True])
def test_when_the_checkout_is_deleted_it_says_so_and_writes_nothing(page, checkout, is_mounted):
    checkout("lock", "src", agent="alice")
    with ExitStack() as stack:
        page.goto(
            stack.enter_context(served(stack.enter_context(checkout.guard())) if is_mounted else inspecting(checkout))
        )
        page.evaluate("refreshIn(600_000)")
        delete_at_once(checkout.root)
        page.evaluate("refreshIn(0)")
        page.get_by_role("alert").get_by_text("is gone").wait_for()
        assert not checkout.root.exists()


def test_on_postgresql_each_member_says_who_it_is_and_what_it_holds_and_wants(page, checkout, location, process):  # noqa: F811
    members = [process(f"import platform; platform.node = lambda: 'host-{n}'; guard = join()") for n in range(3)]
    members[0]("hold = guard.hold('alice', '/a'); hold.__enter__(); other = guard.hold('amy', '/b'); other.__enter__()")
    members[1]("in_background(guard.acquire, 'bob', '/a')")
    until(lambda: members[2]("_ = guard.stats().waiters"))
    who = [f"member.py host-{number} {member.pid}" for number, member in enumerate(members)]
    with inspecting(checkout, "--table", location) as url:
        page.goto(url)
        assert rows(page, "members") == [f"{who[0]} alice, amy /a, /b", f"{who[1]} bob nothing /a", f"{who[2]} nothing"]
        page.goto(f"{url}?agent=amy")
        assert rows(page, "members") == [f"{who[0]} amy /b"]
        page.get_by_role("link", name="end").click()
        assert "s3cret" not in page.inner_text("#ending")
