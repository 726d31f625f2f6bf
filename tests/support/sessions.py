"""Fixtures for tests that hold several raw clients of the `herd` fixture."""

import contextlib

import pytest

from tests.support.raw import RawClient

# Which process runs a statement. A bare pg_backend_pid() gives a client the same id for good.
SERVER_PID = "(SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid())"
# What the server has prepared. A client that names pg_prepared_statements is shown only its own.
SERVER_STATEMENTS = """SELECT unnest(xpath('//statement/text()',
    query_to_xml('TABLE pg_prepared_' || 'statements', true, false, '')))"""


@pytest.fixture
def connect(herd):
    """Makes clients of the pooler, and closes them when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda dsn=None, **startup: stack.enter_context(RawClient(dsn or herd.dsn(), **startup))


@pytest.fixture
def admin(herd):
    """A direct connection to the test's database, which has a table `items`."""
    with RawClient(herd.dsn(direct=True)) as client:
        client.rows("CREATE TABLE items (id int)")
        yield client
