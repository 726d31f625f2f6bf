"""Three incidents, as the console tells of them then and afterwards. Over HTTPS, with a standby."""

import re

import pytest
from playwright.sync_api import expect

from pgherd import Herd
from pgherd.observe import advice, observer
from pgherd.testing.postgres import Postgres
from tests.support.browser import browser, confirm, open_page, press, row_of, watched_page  # noqa: F401
from tests.support.certificates import Authority
from tests.support.clients import pgbench_running
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

pytestmark = pytest.mark.python_only


def named(herd, name):
    client = RawClient(herd.dsn())
    client.sql(f"SET application_name = {name}")
    return client


def wait_for_event(herd, kind, application):
    wait_until(lambda: application in [event.application_name for event in herd.events(kind=kind)], kind)


def leave_a_transaction_open(herd, page):
    with named(herd, "billing") as holder, named(herd, "checkout") as stuck:
        holder.sql("BEGIN")
        holder.sql("UPDATE stock SET n = 777")
        stuck.send(query("DELETE FROM stock"))
        finding = page.locator(".finding", has_text="Clients wait for a lock")
        expect(finding).to_contain_text("UPDATE stock SET n = ?")
        expect(page.locator("#health")).to_have_text("Warning")
        wait_for_event(herd, "idle_in_transaction", "billing")

        open_page(page, "Clients")
        row_of(page, "client-table", "DELETE FROM stock").get_by_role("link", name="billing").click()
        expect(page.locator("#client-table tbody b")).to_have_text(["billing"])
        open_page(page, "Overview")
        press(finding, "Disconnect it")
        expect(page.get_by_role("dialog")).to_contain_text("billing")
        confirm(page, "Disconnect")
        assert not stuck.read().error


def flood(herd, page):
    with pgbench_running(herd.dsn(), "-c", 12, script="SELECT count(*), pg_sleep(0.3) FROM stock"):
        expect(page.locator(".finding", has_text="A pool is exhausted")).to_contain_text("pgbench")
        wait_for_event(herd, "pool_saturated", "pgbench")


def restart(herd, page, primary):
    with named(herd, "nightly") as client:
        client.sql("BEGIN")
        client.sql("LOCK stock")
        primary.shut_down()
        expect(page.locator("#health")).to_have_text("Trouble")
        expect(page.locator("#advice")).to_contain_text("PostgreSQL cannot be reached")
        primary.start_up()
    wait_until(lambda: herd.events(kind="backend_restarted"))


def read_on_the_standby(herd, page):
    herd.configure(pool={"reads": "auto"})
    with named(herd, "reader") as client:
        wait_until(lambda: client.rows("TABLE stock") == [] and herd.stats().standby_reads)
        client.sql("DELETE FROM stock")
        open_page(page, "Clients")
        expect(row_of(page, "client-table", "reader")).to_contain_text("on the primary: writes")
    open_page(page, "Databases")
    expect(row_of(page, "reads", "writes")).to_be_visible()
    open_page(page, "Overview")
    expect(row_of(page, "backends", "standby")).to_contain_text(re.compile(r"\d reads?"))


@pytest.mark.timeout(180)
def test_the_console_alone_tells_when_who_and_which_statement(browser, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(advice, "LONG_IDLE_IN_TRANSACTION_SECONDS", 0.5)
    monkeypatch.setattr(advice, "LONG_BLOCKED_SECONDS", 0.5)
    monkeypatch.setattr(observer, "QUEUE_WINDOW_SECONDS", 1)
    api = {"port": 0, **Authority(tmp_path, "console").issue("pooler", "127.0.0.1").as_pooler}
    pool = {"mode": "transaction", "size": 2}
    with (
        Postgres() as primary,
        Postgres(standby_of=primary) as standby,
        Herd(backends=[primary.url, standby.url], pool=pool, workers={"max": 1}, api=api) as herd,
        watched_page(browser, herd.api_url) as page,
    ):
        assert herd.console_url.startswith("https:")
        primary.sql("CREATE TABLE stock AS SELECT 1 AS n")
        page.goto(herd.console_url)
        expect(row_of(page, "backends", f":{standby.port}")).to_contain_text("standby")
        for incident in (leave_a_transaction_open, flood, lambda *both: restart(*both, primary)):
            expect(page.locator("#advice")).to_contain_text("All is well")
            incident(herd, page)

        page.reload()
        expect(page.locator("#advice")).to_contain_text("The last trouble was at")
        expect(page.locator("#health")).to_have_text("Healthy")
        expect(page.locator("#past .mark.critical", has_text="backend down").first).to_be_attached()
        open_page(page, "Events")
        for kind, who, statement in [
            ("idle in transaction", "billing", "UPDATE stock SET n = ?"),
            ("pool saturated", "pgbench", "SELECT count(*), pg_sleep(?) FROM stock"),
            ("server lost", "nightly", "LOCK stock"),
        ]:
            row = row_of(page, "event-table", kind).filter(has_text=statement).first
            expect(row.locator(".who")).to_contain_text(who)
            expect(row.locator("time")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d"))
        expect(row_of(page, "event-table", "backend restarted").first).to_contain_text(f":{primary.port}")

        read_on_the_standby(herd, page)
        expect(page.locator("#tiles")).to_be_visible()
        herd.stop()
        expect(page.get_by_role("alert")).to_contain_text("pgherd does not answer")
        expect(page.locator("#health")).to_have_text("No answer")
        expect(page.locator("#tiles")).to_be_hidden()
