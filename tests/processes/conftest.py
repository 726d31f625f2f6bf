import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgherd import Herd
from tests.processes.herds import TRANSACTION_MODE


@pytest.fixture
def background():
    executor = ThreadPoolExecutor(8)
    yield executor.submit
    executor.shutdown(wait=False, cancel_futures=True)


@pytest.fixture
def start(postgres, database):
    """Starts a pooler of the test's own, in transaction mode, with two workers unless told otherwise."""
    with contextlib.ExitStack() as herds:

        def start(pool=None, workers=None, **sections):
            sections |= {"pool": TRANSACTION_MODE | (pool or {}), "workers": {"max": 2} | (workers or {})}
            return herds.enter_context(Herd(backends=[postgres.url], **sections))

        yield start
