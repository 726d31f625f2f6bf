"""Servers that are reached over IPv6 or a unix socket."""

import os
import signal

import pytest

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.herds import worker_of
from tests.support.logins import PASSWORD, attempt, raw
from tests.support.messages import query
from tests.support.waiting import wait_until

SLEEPERS = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
ROUTE = "SELECT host(inet_server_addr()), ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def server(authority):
    identity = authority.issue("server", "::1")
    rules = ["local all in_clear password", "host all in_clear ::1/128 password"]
    settings = {"listen_addresses": "127.0.0.1,::1"}
    with Postgres(settings=settings, hba=rules, tls=(identity.cert, identity.key)) as postgres:
        for name in ("app", "in_clear"):
            postgres.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        yield postgres


@pytest.fixture(scope="module", params=["ipv6", "ipv6-tls", "unix"])
def route(request, server, authority):
    """A URL, and what ROUTE should say of it."""
    owner = f"postgresql://{server.user}:{server.password}@"
    return {
        "ipv6": (f"{owner}[::1]:{server.port}?sslmode=disable", ("::1", "f")),
        "ipv6-tls": (
            f"{owner}[::1]:{server.port}?sslmode=verify-full&sslrootcert={authority.file}",
            ("::1", "t"),
        ),
        # As in libpq, sslmode does not apply to a unix socket.
        "unix": (f"{owner}/?host={server.directory}&port={server.port}&sslmode=require", (None, "f")),
    }[request.param]


@pytest.fixture(scope="module")
def pooler(route):
    users = {"in_clear": {"password": PASSWORD}}
    with Herd(backends=[route[0]], users=users, pool={"size": 1}, workers={"max": 1}) as herd:
        yield herd


def test_looked_up_user_is_served(pooler, route):
    with raw(pooler, "app") as client:
        assert client.rows(ROUTE) == [route[1]]


def test_server_on_this_machine_may_have_a_password_in_clear(pooler):
    assert attempt(pooler, "in_clear") == "in_clear"


def test_cancel_reaches_the_server(pooler, server):
    with raw(pooler, "app") as client:
        client.send(query("SELECT pg_sleep(600)"))
        wait_until(lambda: server.sql(SLEEPERS))
        client.cancel()
        assert client.read().sqlstate == "57014"


def test_keeper_cancels_what_a_killed_worker_left_running(pooler, server):
    with raw(pooler, "app", application_name="doomed") as client:
        client.send(query("SELECT pg_sleep(600)"))
        wait_until(lambda: server.sql(SLEEPERS))
        os.kill(worker_of(pooler, "doomed"), signal.SIGKILL)
        wait_until(lambda: not server.sql(SLEEPERS))
