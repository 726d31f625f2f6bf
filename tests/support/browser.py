"""Chromium, for the console."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = {"width": 375, "height": 700}

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def watched_page(browser, url):
    """Afterwards, it requires that no script failed and that nothing was asked of another host."""
    faults = []
    with browser.new_page(base_url=url, ignore_https_errors=True) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        yield page
    assert faults == []


def open_page(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)


def row_of(page, table, text):
    return page.locator(f"#{table} tbody tr", has_text=text)
