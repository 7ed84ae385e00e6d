import shutil

import pytest

from writeguard.testing import require_isolated

from ..support.common import PATIENCE
from .serving import served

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


@pytest.fixture
def url(guard):
    with served(guard) as url:
        yield url
