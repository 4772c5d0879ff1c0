import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.monitoring import find_program
from tests.support.waiting import TIMEOUT_SECONDS

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Yield a browser page. The test fails on a script error or a dialog."""
    with browser.new_context() as context:
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page, unexpected_events = context.new_page(), []
        page.on("pageerror", lambda error: unexpected_events.append(error))
        page.on("dialog", lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss()))
        yield page
    assert unexpected_events == []
