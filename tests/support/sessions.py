"""Fixtures for tests that hold several raw clients of the `herd` fixture."""

import contextlib

import pytest

from tests.support.raw import RawClient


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
