"""One `pgherd run` for most of these tests. A reload between them undoes what each has changed."""

import contextlib
import os
from unittest import mock

import httpx
import psycopg
import pytest

from tests.support.command import running_pgherd
from tests.support.waiting import wait_until

SETTINGS = """\
# The pooler of the API's tests.
backends = ["{url}"]

[pool]
mode = "transaction"
size = 4  # small on purpose

[workers]
max = 2

[api]
read_token = "a-read-only-token"
"""


@pytest.fixture(scope="package")
def runtime_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runtime")
    with mock.patch.dict(os.environ, PGHERD_RUNTIME_DIR=str(directory)):
        yield directory


@pytest.fixture(scope="package")
def shared_pooler(postgres, runtime_directory, tmp_path_factory):
    file = tmp_path_factory.mktemp("settings") / "pgherd.toml"
    file.write_text(SETTINGS.format(url=postgres.url))
    file.chmod(0o640)
    with running_pgherd(file, env={"PGHERD_USERS__VISITOR__PASSWORD": "from-the-environment"}) as running:
        running.file = file
        running.url = f"http://127.0.0.1:{running.api_port}"
        running.get("/readyz")
        yield running


@pytest.fixture
def pooler(shared_pooler):
    original = shared_pooler.file.read_bytes()
    yield shared_pooler
    shared_pooler.file.write_bytes(original)
    shared_pooler.api.post("/v1/resume").raise_for_status()
    shared_pooler.api.post("/v1/reload").raise_for_status()
    wait_until(lambda: shared_pooler.get("/v1/stats")["clients"]["total"] == 0)
    assert "Traceback" not in shared_pooler.log()


@pytest.fixture
def api(pooler):
    return pooler.api


@pytest.fixture
def stranger(pooler):
    """An HTTP client without a token."""
    with httpx.Client(base_url=pooler.url, trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
def connect(pooler, postgres):
    """Opens clients of the pooler, which are closed after the test."""
    with contextlib.ExitStack() as stack:

        def open_client(database="postgres", **options):
            connection = psycopg.connect(pooler.dsn(postgres, database), autocommit=True, **options)
            stack.callback(connection.close)
            return connection

        yield open_client
