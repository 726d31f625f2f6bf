import contextlib

import pytest

from pgherd import Herd
from pgherd.config.patch import merge
from tests.support.raw import RawClient
from tests.support.waiting import wait_until


@pytest.fixture
def start_herd(postgres):
    """Starts a pooler with trust and transaction mode, and returns once its workers accept."""
    with contextlib.ExitStack() as herds:

        def start(**sections):
            defaults = {
                "backends": [postgres.url],
                "auth": {"method": "trust"},
                "pool": {"mode": "transaction"},
            }
            herd = herds.enter_context(Herd(**merge(defaults, sections)))
            wait_until(lambda: herd.stats().workers.starting == 0)
            return herd

        yield start


@pytest.fixture
def connect():
    """Logs a client in, and leaves it connected until the test ends."""
    with contextlib.ExitStack() as clients:

        def log_in(herd, **options):
            client = clients.enter_context(RawClient(herd.dsn(), **options))
            assert client.greeting[-1].kind == "Z", client.greeting
            return client

        yield log_in
