"""What the project's tests add to its own pytest plugin, which provides `herd`."""

import contextlib
import gc
import itertools
import os
import re

import pytest
from hypothesis import HealthCheck, settings

from pgherd.testing.postgres import Postgres
from pgherd.testing.programs import PostgresError, find_installation

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

_serial = itertools.count(1)

# By default the collector takes a tenth of this process's time, mostly in going over modules and test items.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _private_runtime_directory(tmp_path_factory):
    """So that commands under test find no pooler but this run's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGHERD_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        with contextlib.suppress(PostgresError):  # a server that was downloaded lies in the user's own
            patch.setenv("PGHERD_POSTGRES_BIN", str(find_installation().directory))
        patch.setenv("PGHERD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_libpq_variables():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if re.fullmatch("PG(?!HERD)[A-Z_]+", name)]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def pgherd_postgres():
    # Members of trust_logins, md5_logins and clear_logins log in by those methods; all others by SCRAM.
    hba = [
        f"{kind} all +{group}_logins {address} {method}"
        for kind, address in [("local", ""), ("host", "127.0.0.1/32")]
        for group, method in [("trust", "trust"), ("md5", "md5"), ("clear", "password")]
    ]
    with Postgres(hba=hba) as server:
        for group in ("trust", "md5", "clear"):
            server.sql(f"CREATE ROLE {group}_logins")
        yield server


@pytest.fixture(scope="session")
def postgres(pgherd_postgres):
    """The server that the whole run shares. A test that stops or reconfigures one starts its own."""
    return pgherd_postgres


@pytest.fixture
def database(postgres):
    """The name of a fresh database on `postgres`, for tests that start their own pooler."""
    name = f"scratch_{next(_serial)}"
    postgres.sql(f"CREATE DATABASE {name}")
    yield name
    postgres.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
