import os
import shutil
import threading
from contextlib import ExitStack

import pytest

from metaopt.report.page.server import ReviewServer


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running on this thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "Chromium is not installed"
        )
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def page(browser):
    opened, errors = browser.new_page(viewport={"width": 1280, "height": 720}), []
    opened.on("pageerror", lambda error: errors.append(error))
    yield opened
    opened.close()
    assert not errors


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(folder, *config):
            server = stack.enter_context(ReviewServer(folder, 0, *config))
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return server

        yield start
