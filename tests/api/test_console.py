"""The console, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.clients import pgbench_running
from tests.support.command import TOKEN

pytestmark = pytest.mark.python_only

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, pooler):
    """Afterwards, it requires that no script failed and that nothing was asked of another host."""
    faults = []
    with browser.new_page(base_url=pooler.url) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(pooler.url) or faults.append(request.url))
        yield page
    assert faults == []


def test_sign_in_switch_strategy_and_watch_the_counters(page, pooler, postgres):
    page.goto("/")
    for token in ("wrong", TOKEN):
        page.get_by_label("API token").fill(token)
        page.keyboard.press("Enter")
        if token == "wrong":
            expect(page.get_by_role("alert")).to_contain_text("not this pooler's token")

    expect(page.locator("#herd .worker")).to_have_count(2)
    total = page.locator("#tiles dd").first
    before = re.search(r"[\d,]+ in all", total.inner_text())[0]
    with pgbench_running(pooler.dsn(postgres), "-C", "-R", 50):
        page.get_by_label("Accept strategy").select_option("lifo")
        expect(page.locator(".chart .mark").first).to_contain_text("accept.strategy = lifo")
        expect(total).not_to_contain_text(before)
        expect(page.locator(".chart .line").first).to_be_attached()
    assert pooler.get("/v1/stats")["accept"]["effective"] == "lifo"

    page.locator("#herd").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#worker-detail")).to_contain_text(str(pooler.get("/v1/workers")[0]["pid"]))


def test_a_clients_name_is_shown_as_text_on_a_phone(page, connect):
    name = "<script>alert(1)</script><img src=x>"
    connect(application_name=name).execute("SELECT pg_advisory_lock_shared(9)")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"/#token={TOKEN}")

    expect(page.locator("#advice")).to_contain_text(name)
    assert TOKEN not in page.url
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("link", name="Clients", exact=True).click()
    row = page.locator("#client-table tbody tr")
    expect(row).to_contain_text(name)
    expect(row.locator(".note")).to_have_text("advisory lock")
    assert page.locator("main script, main img").count() == 0

    page.on("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Disconnect").click()
    expect(page.get_by_text("No client matches.")).to_be_visible()


def test_the_form_shows_an_error_in_place_and_then_applies(page, pooler):
    page.goto(f"/#token={TOKEN}")
    page.get_by_role("link", name="Settings").click()
    size = page.locator("[name='pool.size']")
    expect(page.locator("[name='api.port']")).to_be_disabled()
    page.locator("[name='pool.wait_timeout']").fill("3s")
    size.fill("0")
    size.press("Enter")
    expect(page.locator(".field", has=size).get_by_role("alert")).to_contain_text("at least 1")

    pooler.api.patch("/v1/config", json={"pool": {"min_size": 1}}).raise_for_status()
    size.fill("6")
    size.press("Enter")
    expect(page.locator("#settings-error")).to_contain_text("changed elsewhere")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#toast")).to_contain_text("changed.")
    settings = pooler.get("/v1/config")["pool"]
    assert (settings["size"], settings["wait_timeout"], settings["min_size"]) == (6, 3, 1)


def test_the_read_only_token_is_offered_no_controls_and_the_reference_works_offline(page):
    page.goto("/#token=a-read-only-token")
    expect(page.locator("#about")).to_contain_text("read-only")
    expect(page.get_by_role("button", name="Pause")).to_be_hidden()
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/advice")).to_be_visible(timeout=45_000)
