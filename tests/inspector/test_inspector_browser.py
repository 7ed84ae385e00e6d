"""The inspector's page, in real Chromium."""

import shutil
from contextlib import contextmanager

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from writeguard import JsonPointers, WriteGuard
from writeguard.inspector import Inspector
from writeguard.testing import require_isolated

from ..support.callers import Thread, queued
from ..support.common import PATIENCE, in_thread, until
from ..support.ports import free_port

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def page():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium isn't on PATH")
    pytest.importorskip("playwright")
    from playwright.sync_api import sync_playwright

    require_isolated()
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable, args=QUIET) as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        yield page
        assert errors == []


@contextmanager
def served(guard):
    port = free_port()
    app = Starlette(routes=[Mount("/debug/locks", Inspector(guard))])
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, ws="none"))
    thread = in_thread(server.run)
    try:
        until(lambda: server.started or thread.done())
        assert server.started
        yield f"http://127.0.0.1:{port}/debug/locks/"
    finally:
        server.should_exit = True
        thread.result(PATIENCE)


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
            countdown = page.locator("time[data-until]")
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
            assert "rewording" not in page.inner_text("main")
        page.get_by_text("not updating").wait_for()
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
