"""Headless Chromium for tests of pages: `from tests.browser import browser, page`.

A test fails if its page raises, logs an error, opens a dialog or asks the network for anything.

Pages redraw on their own, so assert with Playwright's `expect`, which waits. `all_inner_texts` and
`bounding_box` find an element and read it in two steps, and a redraw can come between them.
"""

import contextlib
import http.server
import re
import shutil
import threading
from functools import partial

import pytest

from tests.e2e.nodes import PATIENCE_SECONDS

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """Per module, because Playwright keeps an asyncio loop running on this thread meanwhile."""
    playwright = pytest.importorskip("playwright.sync_api", reason="pip install playwright")
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if found is None:
        pytest.skip("there is no chromium on PATH")
    playwright.expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=found, args=_QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@contextlib.contextmanager
def watched_page(browser, *, expected_errors=None, **options):
    """Open a page with cookies of its own. `expected_errors` is a pattern of errors it may log."""
    problems = []

    def on_console(message):
        expected = expected_errors and re.search(expected_errors, message.text)
        if message.type == "error" and not expected:
            problems.append(message.text)

    def on_dialog(dialog):
        problems.append(f"a dialog: {dialog.message}")
        dialog.dismiss()

    def on_request(request):
        if not request.url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:")):
            problems.append(f"a request for {request.url}")

    page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", on_console)
    page.on("dialog", on_dialog)
    page.on("request", on_request)
    yield page
    page.close()
    assert not problems, problems


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The origin of a person's own web server."""
    folder = tmp_path_factory.mktemp("site")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
