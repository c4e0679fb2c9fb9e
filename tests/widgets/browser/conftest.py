"""The widget as users meet it. One server and kernel serve a process's tests, and each runs its own cell."""

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.lab import CHROMIUM, serve
from widgets.browser.user import NOTEBOOK


@pytest.fixture(scope="module")
def browser():
    """Playwright holds the thread's event loop, which the tests of notebooks need."""
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH (apt-get install chromium)")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def page(browser, lab):
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(90_000)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.stack))
    lab.open(page, NOTEBOOK)
    yield page
    assert not [url for url in requests if not url.startswith((lab.origin, "blob:", "data:"))]
    assert not [stack for stack in errors if "blob:" in stack]  # the widget's script, as against JupyterLab's
