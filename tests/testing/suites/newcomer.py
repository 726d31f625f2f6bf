"""What must work with nothing but pgherd, pytest and psycopg installed."""

from importlib.resources import files
from urllib.request import ProxyHandler, build_opener

import psycopg
import pytest


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 2})
def test_checkout(herd):
    with psycopg.connect(herd.dsn()) as conn:
        assert conn.execute("SELECT 1").fetchone() == (1,)
    herd.faults.drop_servers()
    with psycopg.connect(herd.dsn()) as conn:
        assert conn.execute("SELECT 2").fetchone() == (2,)


@pytest.mark.pgherd(api={"port": 0})
def test_the_console_and_other_data_files_are_installed(herd):
    with build_opener(ProxyHandler({})).open(herd.api_url) as page:
        assert b"pgherd" in page.read()
    assert (files("pgherd") / "py.typed").is_file()
    assert any("plugin" in header.name for header in (files("pgherd") / "include" / "pgherd").iterdir())
