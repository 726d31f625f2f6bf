"""Statistics and the console at sizes that take too long for the suite: python -m tests.observe.full_size"""

import contextlib
import resource
import shutil
import time

from playwright.sync_api import expect, sync_playwright

from pgherd.bench.usage import family, proportional_kb
from pgherd.testing.postgres import Postgres
from tests.support.browser import open_page, press
from tests.support.command import TOKEN, running_pgherd
from tests.support.messages import query
from tests.support.raw import RawClient

STATEMENTS = 1_000_000
BATCH = 2000
CLIENTS = 10_000


def distinct_statements(pooler, dsn):
    with RawClient(dsn) as client:
        for sent in range(BATCH, STATEMENTS + 1, BATCH):
            client.ask(*(query(f"SELECT 1 AS a{sent - each}") for each in range(BATCH)), count=BATCH)
            if sent % (STATEMENTS // 5) == 0:
                megabytes = sum(map(proportional_kb, family(pooler.process.pid))) / 1024
                print(f"after {sent:,} distinct statements: {megabytes:.1f} MB")
    rows = pooler.get("/v1/statements?limit=5000")
    print(f"{len(rows):,} rows, with {sum(row['calls'] for row in rows):,} calls")


@contextlib.contextmanager
def timed(what):
    began = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - began:.2f} s")


def console_with_many_clients(pooler, dsn):
    with contextlib.ExitStack() as stack:
        for number in range(CLIENTS):
            stack.enter_context(RawClient(dsn)).sql(f"SET application_name = app_{number % 200}")
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=shutil.which("chromium")
        )
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{pooler.api_port}/#token={TOKEN}")
        expect(page.locator("#tiles")).to_contain_text(f"{CLIENTS:,}")
        table = page.locator("#client-table")
        with timed(f"the page of {CLIENTS:,} clients"):
            open_page(page, "Clients")
            table.get_by_text(f"of {CLIENTS:,}").wait_for()
        with timed("sorting them"):
            press(table, "Application")
            table.locator("tbody tr:nth-child(50)", has_text="app_0").wait_for()
        with timed("searching them"):
            table.get_by_label("Search").fill("app_177")
            table.get_by_text(f"of {CLIENTS // 200}").wait_for()


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    settings = {"pool.mode": "transaction", "auth.method": "trust", "listen.max_clients": 2 * CLIENTS}
    with Postgres() as server, running_pgherd("--backend", server.url, settings=settings) as pooler:
        distinct_statements(pooler, pooler.dsn(server))
        console_with_many_clients(pooler, pooler.dsn(server))


if __name__ == "__main__":
    main()
