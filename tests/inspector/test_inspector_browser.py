"""The inspector's page, in real Chromium."""

import os
import platform
import re
import signal
from subprocess import PIPE
from unittest.mock import ANY

import httpx
import pytest
from fastapi import FastAPI

from writeguard import JsonPointers, WriteGuard
from writeguard.state import SharedTable

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, PROJECT, in_thread, python, running, until, waiting
from ..support.ports import free_port
from .serving import rows, served


def test_the_page_is_live_filters_and_keeps_text_as_text(page):
    markup = '<img src=x onerror="document.title=1">'
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with WriteGuard(style=JsonPointers()) as guard:
        with served(guard) as url:
            page.goto(url)
            page.get_by_text("Nothing is held here").wait_for()

            guard.request("alice", "/doc/intro", ttl=110, note="rewording")
            guard.request(markup, f"/{markup}", note=markup)
            queued(Thread, guard, "bob", "/doc")
            page.locator("#waiting tr", has_text="alice").get_by_text("bob").wait_for()
            assert page.locator("#tree").inner_text().count(markup) == 3
            assert page.locator("img").count() == 0
            assert page.locator("#counters div", has_text="granted").locator("dd").inner_text() == "2"
            countdown = page.locator("#tree time[data-until]")
            first = int(countdown.inner_text().split()[0])
            until(lambda: int(countdown.inner_text().split()[0]) < first)

            page.locator("#tree b", has_text="alice").click()
            page.locator("#waiting").wait_for(state="detached")
            assert page.url == f"{url}?agent=alice"
            assert markup not in page.inner_text("main")
            page.get_by_role("button", name="Clear").click()
            page.get_by_label("Path").fill("doc")
            page.get_by_role("alert").get_by_text("no leading '/'").wait_for()
            page.get_by_label("Path").fill("/doc/body")
            page.locator("#waiting").wait_for()
            assert "rewording" not in page.inner_text("#tree")
        page.get_by_text("stale, as of").wait_for()
    assert page.title() == "writeguard"
    assert all(request.startswith((url, "data:")) for request in requests)


def test_with_100_000_locks_it_stays_small_and_says_what_it_leaves_out(page, guard):
    for number in range(100_000):
        guard.request(f"agent-{number % 100}", f"/part/{number // 100}/{number}")
    queued(Thread, guard, "bob", "/part/999/99999")
    with served(guard) as url:
        page.goto(url)
        assert "300 locks, 0 pins, 1 waiter of 100,000 locks" in page.inner_text(".notice")
        assert page.locator("#tree tr").count() < 400
        assert page.locator("#tree tr", has_text="/part/999/99999").get_by_text("agent-99").count() == 1
        page.get_by_label("Path").fill("/part/777")
        page.get_by_text("/part/777/77777").wait_for()
        assert page.locator(".notice").count() == 0


def test_on_a_busy_table_the_selection_the_focus_and_the_scroll_stay(page, guard, url):
    locks = [guard.request(f"agent-{number}", f"/m/{number:03}", ttl=100) for number in range(200)]
    page.goto(url)
    row = page.locator("#tree tr", has_text="/m/100")
    row.get_by_role("link", name="agent-100").focus()
    row.locator(".token").evaluate("token => getSelection().selectAllChildren(token)")
    top = row.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    for number in range(3):
        (
            guard.revoke(locks[number]),
            guard.revoke(locks[-1 - number]),
            guard.renew("agent-100", locks[100], 200 + number),
        )
        queued(Thread, guard, f"waiter-{number}", "/m/100")
        page.locator("#waiting").get_by_text(f"waiter-{number}").first.wait_for()
    assert page.evaluate("getSelection().toString()") == str(locks[100].token)
    assert page.evaluate("document.activeElement.textContent") == "agent-100"
    assert abs(page.locator("#tree tr", has_text="agent-100").bounding_box()["y"] - top) < 3


@pytest.mark.posix
def test_a_frozen_host_is_stale_with_the_age_of_its_data_until_it_goes_on(page, sandbox):
    port = free_port()
    with running(sandbox, PROJECT / "tests/children/inspected.py", str(port), stderr=PIPE, text=True) as host:
        assert any("running on" in line for line in host.stderr)
        page.goto(f"http://127.0.0.1:{port}/")
        host.send_signal(signal.SIGSTOP)
        page.get_by_text(re.compile(r"stale, as of \d+ s ago")).wait_for(timeout=15_000)
        host.send_signal(signal.SIGCONT)
        page.get_by_text("live", exact=True).wait_for()


def test_it_answers_while_the_hosts_threads_all_wait_for_a_lock(page, guard):
    app, lock = FastAPI(), guard.request("alice", "/a")

    @app.get("/edit")
    def edit():
        with guard.exclusive("/a"):
            return "done"

    with served(guard, app) as url, httpx.Client(trust_env=False, timeout=None) as client:
        try:
            edits = [in_thread(client.get, url.replace("debug/locks/", "edit")) for _ in range(41)]
            until(lambda: len(waiting(guard)) == 40)
            page.goto(url)
            assert page.locator("#waiting tbody tr").count() == 40
        finally:
            guard.release("alice", lock)
        assert [edit.result(PATIENCE).json() for edit in edits] == ["done"] * 41


def test_filtered_by_a_waiter_it_tells_all_about_the_blocker(page, guard, url):
    guard.request("alice", "/doc/intro", ttl=3000, note="rewording")
    queued(Thread, guard, "bob", "/doc")
    page.goto(f"{url}?agent=bob")
    assert re.search(r"alice holds /doc/intro\s+rewording\s+(50|49) min", page.inner_text("#waiting"))


def test_of_a_wide_lock_it_shows_the_path_that_is_in_the_way(page, guard, url):
    guard.request("alice", "/1", "/2", "/3", "/4", read="/doc")
    queued(Thread, guard, "bob", "/doc")
    page.goto(url)
    assert "alice reads /doc, /1, /2 and 2 more" in page.inner_text("#waiting")


def test_behind_other_waiters_it_names_them_and_the_holder_at_the_head(page, guard, url):
    guard.request("alice", "/a")
    for agent, *paths in (("bob", "/a", "/b"), ("carol", "/b", "/c"), ("dave", "/c"), ("erin", "/c")):
        queued(Thread, guard, agent, *paths)
    page.goto(f"{url}?agent=erin")
    assert "carol, dave, who asked first\nAt the head of the chain, alice holds /a" in page.inner_text("#waiting")


def test_it_says_how_many_more_locks_are_in_the_way(page, guard, url):
    for number in range(25):
        guard.request(f"agent-{number}", f"/doc/{number}/a", f"/doc/{number}/b")
    guard.request("bob", "/doc/own")
    queued(Thread, guard, "bob", "/doc")
    page.goto(url)
    assert page.inner_text("#waiting").count(" holds ") == 10
    assert "and 15 more locks" in page.inner_text("#waiting")


def test_back_goes_to_the_previous_view(page, guard, url):
    def until_rows(count):
        until(lambda: page.locator("#tree tbody tr").count() == count)

    guard.request("alice", "/one"), guard.request("alice", "/two"), guard.request("bob", "/three")
    page.goto(url)
    page.get_by_role("link", name="alice").first.click()
    page.get_by_label("Path").press_sequentially("/one")
    until_rows(1)
    page.go_back()
    until_rows(2)
    assert [page.get_by_label(name).input_value() for name in ("Path", "Agent")] == ["", "alice"]
    page.go_back()
    until_rows(3)
    assert page.url == url


def test_a_filter_that_matches_nothing_or_is_bad_says_so_on_the_page(page, guard, url):
    guard.request("alice", "/a"), guard.request("alice", "/b")
    page.goto(f"{url}?agent=alcie")
    assert page.inner_text("main") == "Nothing matches the agent alcie, of 2 locks and 0 waiters."
    for bad, cause in (("%ff", "utf-8"), ("<b>*", "'<b>*' has a '*'")):
        assert page.goto(f"{url}?path={bad}").status == 400
        assert cause in page.get_by_role("alert").inner_text()
    page.get_by_role("button", name="Clear").click()
    page.get_by_role("link", name="/b").wait_for()


NAMES = ["👩\u200d💻", "می\u200cروم", "no\xa0break", "full\u3000width", "two  spaces", "שלום!", "a&b=c#d+e"]


def test_names_are_shown_as_written_and_can_be_clicked(page, guard, url):
    shown = {name: name for name in NAMES} | {"evil\u202etxt\n": r"evil\u202etxt\n"}
    for number, name in enumerate(shown):
        guard.request(name, f"/{number}")
    for number, text in enumerate(shown.values()):
        page.goto(url)
        link = page.locator("#tree tbody tr").nth(number).locator("td:nth-child(2) a")
        assert link.inner_text() == text
        link.click()
        until(lambda: page.locator("#tree tbody tr").count() == 1)
        assert page.inner_text("#tree code") == f"/{number}"


def test_right_to_left_segments_keep_their_order(page, guard, url):
    guard.request("alice", "/אב/גד/1")
    page.goto(url)
    lefts = [segment.bounding_box()["x"] for segment in page.locator("#tree code bdi").all()[1:]]
    assert lefts[0] < lefts[1] < lefts[2]


@pytest.mark.parametrize("width", [360, 820, 1060])
def test_long_names_wrap(page, guard, url, width):
    name = "w" * 250
    guard.request(name, f"/{name}", ttl=9000, note=name)
    queued(Thread, guard, name.upper(), "/", note=name)
    page.set_viewport_size({"width": width, "height": 700})
    for query in ("", f"?agent={name}x"):
        page.goto(url + query)
        boxes = page.locator("html, section")
        assert not any(boxes.evaluate_all("all => all.map(box => box.scrollWidth > box.clientWidth)"))


def test_the_keyboard_reaches_paths_and_agents(page, guard, url):
    guard.request("alice", "/a")
    page.goto(url)
    page.get_by_role("link", name="JSON").focus()
    for expected in ("?path=%2Fa", "?agent=alice"):
        page.keyboard.press("Tab"), page.keyboard.press("Enter")
        assert page.url == url + expected


def test_leases_are_not_rounded_to_one_unit(page, guard, url, sandbox):
    spans = {149: "2 min 29 s", 9000: "2 h 30 min", 3 * 86_400 + 7200: "3 d 2 h", 7199.9: "2 h", 110: "110 s"}
    for number, ttl in enumerate(spans):
        guard.request("alice", f"/{number}", ttl=ttl)
    page.set_content(
        python(sandbox, "-m", "writeguard", "show", "-", "--html", input=guard.snapshot().to_json()).stdout
    )
    assert page.locator("time[data-until]").all_inner_texts() == list(spans.values())
    page.goto(url)
    assert [page.evaluate(f"duration({ttl})") for ttl in spans] == list(spans.values())


def test_a_saved_page_says_when_it_was_taken_and_how_it_is_filtered(page, sandbox):
    guard = WriteGuard(clock=lambda: 1_800_000_000)
    guard.request("alice", "/a"), guard.request("bob", "/b")
    command = "-m", "writeguard", "show", "-", "--html", "--agent", "bob", "--path", "b"
    page.set_content(python(sandbox, *command, input=guard.snapshot().to_json()).stdout)
    assert "taken 2027-01-15 08:00:00 UTC" in page.inner_text("header")
    assert "Filtered to the path /b and the agent bob, out of 2 locks" in page.inner_text("body")


def test_it_opens_under_a_name_beneath_localhost(page, guard, url):
    guard.request("alice", "/a")
    page.goto(url.replace("127.0.0.1", "app.localhost"))
    assert "alice" in page.inner_text("#tree")


@pytest.mark.posix
def test_it_is_served_on_a_unix_socket(page, guard, tmp_path, monkeypatch):
    guard.request("alice", "/a")
    monkeypatch.chdir(tmp_path)
    transport = httpx.HTTPTransport(uds="app.sock")
    with served(guard, uds="app.sock"), httpx.Client(transport=transport, trust_env=False) as client:
        page.set_content(client.get("http://localhost/debug/locks/").text.partition("<script>")[0])
        assert client.get("http://localhost/debug/locks/", headers={"host": "public.example"}).status_code == 403
    assert "alice" in page.inner_text("#tree")


@pytest.mark.posix
def test_on_a_shared_table_it_lists_the_members(page, sandbox):
    with WriteGuard(state=SharedTable(sandbox.state_path)) as guard, guard.exclusive("/a"), served(guard) as url:
        page.goto(url)
        assert page.locator("#members td").all_inner_texts() == [ANY, platform.node(), str(os.getpid()), ANY, "/a", ""]


def test_it_shows_what_ended_lately_for_the_filter(page, clock):
    markup = "<img src=x>"
    with WriteGuard(history=100, clock=clock) as guard, served(guard) as url:
        page.goto(url)
        guard.request("alice", "/doc/intro", ttl=5, note=markup)
        with guard.writing("bob", "/index", allow_unlocked=True):
            clock.advance(5)
        page.locator("#written tr", has_text="bob").wait_for()
        [bob], [alice] = rows(page, "written"), rows(page, "ended")
        assert re.match(r"/index bob \d+ s ago$", bob)
        assert re.match(rf"/doc/intro alice expired \d+ s ago 5 s {markup} \d", alice)
        page.locator("#ended b", has_text="alice").click()
        page.locator("#written").wait_for(state="detached")
        assert "/doc/intro" in page.inner_text("#ended")
        page.goto(f"{url}?path=/index/a")
        assert page.locator("table b").all_inner_texts() == ["bob"]
