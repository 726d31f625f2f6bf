"""The console, in Chromium."""

import re
import tomllib

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, browser, confirm, open_page, press, row_of, watched_page  # noqa: F401
from tests.support.clients import pgbench_running
from tests.support.command import TOKEN
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


@pytest.fixture
def page(browser, pooler):  # noqa: F811
    with watched_page(browser, pooler.url) as page:
        yield page


def visit(page, address):
    page.goto(f"/#token={TOKEN}")
    expect(page.locator("#health")).not_to_be_empty()
    page.goto(f"/#{address}")


def test_sign_in_switch_strategy_and_watch_the_counters(page, pooler, postgres):
    page.goto("/")
    for token in ("wrong", TOKEN):
        page.get_by_label("API token").fill(token)
        page.keyboard.press("Enter")
        if token == "wrong":
            expect(page.get_by_role("alert")).to_contain_text("not this pooler's token")

    total = page.locator("#tiles dd").first
    before = re.search(r"[\d,]+ in all", total.inner_text())[0]
    with pgbench_running(pooler.dsn(postgres), "-C", "-R", 20):
        expect(total).not_to_contain_text(before)
    expect(page.locator("#past .line").first).to_be_attached()

    open_page(page, "Workers")
    expect(page.locator("#herd .worker")).to_have_count(2)
    changes = len(pooler.get("/v1/changes"))
    for _ in range(3):
        page.get_by_label("Accept strategy").press("ArrowDown")
    page.get_by_label("Accept strategy").select_option("lifo")
    page.get_by_role("button", name="Switch").dblclick()
    expect(page.locator("#accepting .mark", has_text="accept.strategy = lifo").first).to_be_attached()
    assert pooler.get("/v1/stats")["accept"]["effective"] == "lifo"
    assert len(pooler.get("/v1/changes")) == changes + 1

    page.locator("#herd").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#worker-detail")).to_contain_text(str(pooler.get("/v1/workers")[0]["pid"]))


def test_names_and_statements_are_shown_as_text_on_a_phone(page, api, connect):
    api.delete("/v1/statements").raise_for_status()
    name = "<script>alert(1)</script><img src=x>"
    text = f'SELECT pg_advisory_lock_shared(?) AS "<img src=y>", ? AS {"long" * 15}'
    connect(application_name=name).execute(text.replace("?", "9"))
    page.set_viewport_size(PHONE)
    page.goto(f"/#token={TOKEN}")
    expect(page).to_have_url("/")

    shown = {"Overview": name, "Statements": text, "Applications": name, "Databases": "postgres@postgres"}
    for title, words in (shown | {"Events": "were reset", "Workers": "pid", "Clients": text}).items():
        open_page(page, title)
        expect(page.locator(f"#{title.lower()}-page")).to_contain_text(words)
        widths = page.evaluate(
            "[...document.querySelectorAll('html, table')].map((each) => each.scrollWidth)"
        )
        assert max(widths) == PHONE["width"], title
    row = row_of(page, "client-table", name)
    expect(row.locator(".note")).to_have_text("advisory lock")
    press(row, "Disconnect")
    expect(page.get_by_role("dialog")).to_contain_text(name)
    assert page.locator("main script, main img, dialog img").count() == 0
    confirm(page, "Disconnect")
    expect(page.locator("#toast")).to_have_text("Disconnected the client.")
    page.mouse.move(0, 0)
    expect(page.get_by_text("No client matches.")).to_be_visible()


def test_rows_sort_filter_and_stay_under_the_pointer(page, pooler, postgres, connect):
    first = connect(application_name="Alpha")
    with RawClient(pooler.dsn(postgres)) as sleeper:
        sleeper.sql("SET application_name = beta_job")
        sleeper.send(query("SELECT pg_sleep(600)"))
        wait_until(lambda: pooler.get("/v1/clients?state=active"))
        visit(page, "clients")
        names = page.locator("#client-table tbody b")
        expect(names).to_have_text(["beta_job", "Alpha"])
        press(page.locator("#client-table"), "Application")
        expect(names).to_have_text(["Alpha", "beta_job"])

        row = row_of(page, "client-table", "beta_job")
        cancel = row.get_by_role("button", name="Cancel query")
        cancel.hover()
        place = cancel.bounding_box()
        first.close()
        expect(page.locator("#client-table tr.stale")).to_contain_text("Alpha")
        assert cancel.bounding_box()["y"] == place["y"]

        cancel.dblclick()
        expect(page.get_by_role("dialog")).to_contain_text("SELECT pg_sleep(?)")
        confirm(page, "Go back")
        assert pooler.get("/v1/clients?state=active")
        connect(application_name="Alpha")
        page.locator("#client-table").get_by_label("Search").fill("A_J SLEEP")
        expect(page.locator("#client-table .card-foot")).to_have_text("1–1 of 1")  # noqa: RUF001
        cancel.click()
        confirm(page, "Cancel it")
        assert sleeper.read().error["C"] == "57014"

        # A later call of the same statement is not the one that was asked about.
        sleeper.send(query("SELECT pg_sleep(600)"))
        wait_until(lambda: pooler.get("/v1/clients?state=active"))
        cancel.click()
        expect(page.get_by_role("dialog")).to_be_visible()
        [asked] = pooler.get("/v1/clients?state=active")
        pooler.api.post(f"/v1/clients/{asked['id']}/cancel").raise_for_status()
        sleeper.read()
        sleeper.send(query("SELECT pg_sleep(600)"))
        wait_until(lambda: pooler.get("/v1/clients?state=active"))
        wait_until(lambda: pooler.get(f"/v1/clients/{asked['id']}")["query_age"] > asked["query_age"])
        confirm(page, "Cancel it")
        expect(page.locator("#toast")).to_contain_text("nothing was cancelled")
        pooler.api.post(f"/v1/clients/{asked['id']}/cancel").raise_for_status()
        assert sleeper.read().error["C"] == "57014"


def test_one_database_is_paused_only_once_it_is_quiet(page, pooler, connect):
    # A change of settings ends the advice about what earlier tests did.
    pooler.api.patch("/v1/config", json={"pool": {"pause_timeout": 50}}).raise_for_status()
    client = connect()
    client.execute("BEGIN")
    visit(page, "databases")
    row = row_of(page, "database-table", "postgres")
    press(row, "Pause")
    confirm(page, "Pause")
    expect(page.locator("#health")).to_have_text("Pausing")
    expect(row.locator(".state")).to_have_text("pausing")
    client.execute("COMMIT")
    expect(page.locator("#health")).to_have_text("Paused")
    assert pooler.get("/v1/stats")["paused"] == ["postgres"]
    open_page(page, "Overview")
    press(page.locator("#advice"), "Resume")
    expect(page.locator("#advice")).to_contain_text("All is well")


def test_the_form_shows_an_error_in_place_and_then_applies(page, pooler):
    visit(page, "settings")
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
    field = page.locator(".field", has=size)
    expect(field).to_contain_text("not applied")
    page.route("**/v1/config?persist=false", lambda route: route.abort(), times=1)
    press(page, "Apply")
    expect(page.locator("#settings-error")).to_contain_text("pgherd did not answer")
    page.get_by_role("button", name="Apply").dblclick()
    expect(page.locator("#toast")).to_contain_text("changed.")
    settings = pooler.get("/v1/config")["pool"]
    assert (settings["size"], settings["wait_timeout"], settings["min_size"]) == (6, 3, 1)

    expect(field).to_contain_text("not saved")
    expect(page.locator("#settings-error")).to_be_empty()
    press(row_of(page, "unsaved", "pool.size"), "Save to the file")
    expect(field).not_to_contain_text("not saved")
    assert "size = 6" in pooler.file.read_text()

    press(page.locator("[data-table=users]"), "Add")
    for name, fault in [("  ", "Give a name"), ("Carol ", "space"), ("visitor", "already")]:
        page.get_by_label("Name", exact=True).fill(name)
        confirm(page, "Add")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(fault)
    confirm(page, "Go back")
    page.get_by_label("Find a setting").fill("VISIT")
    expect(page.locator("[name='users.visitor.password']")).to_be_visible()
    expect(size).to_be_hidden()


def test_limits_on_applications_and_backends_are_changed_and_saved(page, pooler):
    visit(page, "settings")
    page.locator("#persist").check()
    press(page.locator("[data-table=applications]"), "Add")
    page.get_by_label("Name", exact=True).fill("daily.report*")
    confirm(page, "Add")
    most, reserved = (
        page.locator(f"""[name='applications."daily.report*".{name}']""")
        for name in ("max_servers", "reserved_servers")
    )
    limit = page.locator("[name='pool.backend_limit']")
    expect(limit).to_have_value("auto")
    most.fill("1")
    reserved.fill("2")
    limit.fill("30")
    press(page, "Apply")
    expect(page.locator(".field", has=reserved).get_by_role("alert")).to_contain_text("max_servers")
    most.fill("3")
    press(page, "Apply")
    expect(page.locator("#apply")).to_be_disabled()
    saved = tomllib.loads(pooler.file.read_text())
    assert saved["applications"] == {"daily.report*": {"max_servers": 3, "reserved_servers": 2}}
    assert saved["pool"]["backend_limit"] == 30

    def share(route):
        route.fulfill(json=[node | {"other_poolers": 2} for node in pooler.get("/v1/backends")])

    page.route("**/v1/backends*", share)
    open_page(page, "Overview")
    expect(page.locator("#backends")).to_contain_text(" of 30")
    expect(page.locator("#backends")).to_contain_text("shared with 2 other poolers")

    open_page(page, "Settings")
    limit.fill("auto")
    press(page, "Apply")
    expect(page.locator("#apply")).to_be_disabled()
    press(page.locator("[data-table=applications]"), "Remove")
    confirm(page, "Remove")
    expect(most).to_have_count(0)
    settings = pooler.get("/v1/config")
    assert (settings["applications"], settings["pool"]["backend_limit"]) == ({}, "auto")


def test_the_read_only_token_is_offered_no_controls_and_the_reference_works_offline(page):
    page.set_viewport_size(PHONE)
    page.goto("/#token=a-read-only-token")
    expect(page.get_by_text("read-only", exact=True)).to_be_in_viewport()
    open_page(page, "Databases")
    expect(page.get_by_placeholder("Part of a database")).to_be_visible()
    expect(page.get_by_role("button", name="Pause all")).to_be_hidden()
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/advice")).to_be_visible(timeout=45_000)
