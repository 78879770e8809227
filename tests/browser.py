"""One Chromium for each module that imports `browser`."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since Playwright keeps an event loop running, which other tests' kernels need."""
    found = [path for path in map(shutil.which, ("google-chrome", "chromium", "chromium-browser")) if path]
    if not found:
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0])
