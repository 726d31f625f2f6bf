"""pool.backend_limit = "auto", on a small server, with no special right."""

import contextlib
from urllib.parse import quote

import pytest

from pgherd import Herd
from pgherd.testing.postgres import Postgres
from tests.support.clients import pgbench_running
from tests.support.herds import advice_of
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

MAX_CONNECTIONS = 33  # three are for superusers, and four are kept free


@pytest.fixture(scope="module")
def server():
    with Postgres(
        settings={"max_connections": MAX_CONNECTIONS}, hba=["host all +plain 127.0.0.1/32 trust"]
    ) as postgres:
        postgres.sql("CREATE ROLE plain LOGIN")
        postgres.sql("CREATE ROLE limited LOGIN IN ROLE plain CONNECTION LIMIT 8")
        postgres.sql("CREATE DATABASE narrow CONNECTION LIMIT 8")
        yield postgres


@pytest.fixture
def stack(server):
    with contextlib.ExitStack() as stack:
        yield stack
    wait_until(lambda: not count(server, "usename IN ('plain', 'limited')"))


def count(server, condition):
    return server.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {condition}")[0][0]


def start(server, stack, size, checks_as="plain", **sections):
    herd = Herd(
        backends=[server.dsn("postgres", checks_as, "unused")],
        auth={"method": "trust"},
        users={"plain": {}, "limited": {}},
        pool={"mode": "transaction", "size": size},
        workers={"max": 1},
        **sections,
    )
    return stack.enter_context(herd)


def keep_busy(stack, dsn, clients, name="load"):
    dsn += f"{'&' if '?' in dsn else '?'}application_name={quote(name)}"
    stack.enter_context(pgbench_running(dsn, "-c", clients, script="SELECT pg_sleep(0.3)"))


def held(herd):
    return herd.stats().servers.total


def refusals(server):
    return sum(map(server.log().count, ["too many c", "remaining connection slots"]))


def test_two_poolers_share_the_server_and_leave_room(server, stack):
    before = refusals(server)
    first, second = start(server, stack, 20), start(server, stack, 20)
    keep_busy(stack, first.dsn("postgres", "plain"), 24)
    wait_until(lambda: held(first) == 20)
    load = stack.enter_context(contextlib.ExitStack())
    keep_busy(load, second.dsn("postgres", "plain"), 24)

    def is_shared():
        with RawClient(server.dsn("postgres", "plain")) as direct:
            assert direct.value("SELECT 1") == "1"
        return min(held(first), held(second)) >= 11

    wait_until(is_shared)
    wait_until(lambda: second.backends()[0].servers_limit in (11, 12))
    assert second.backends()[0].other_poolers == 1

    second.configure(pool={"wait_notice": "50ms"})
    with RawClient(second.dsn("postgres", "plain"), application_name="load") as client:
        wait_until(lambda: "part of max_connections" in str(client.sql("SELECT 1")))
    wait_until(lambda: any("max_connections" in finding.remedy for finding in advice_of(second)))
    load.close()
    second.stop()
    wait_until(lambda: held(first) == 20)
    assert refusals(server) == before


@pytest.mark.parametrize(("database", "user"), [("postgres", "limited"), ("narrow", "plain")])
def test_a_connection_limit_counts_unless_the_pool_fits_it(server, stack, database, user):
    before = refusals(server)
    herd = start(server, stack, 12, cluster={"check_interval": "50ms"})
    keep_busy(stack, herd.dsn(database, user), 12)
    wait_until(lambda: held(herd) == 6 and any("CONNECTION LIMIT" in one.remedy for one in advice_of(herd)))
    with RawClient(server.dsn(database, user)) as direct:
        assert direct.value("SELECT 1") == "1"
    herd.configure(pool={"size": 8})
    wait_until(lambda: held(herd) == 8)
    assert refusals(server) == before


def test_a_pool_that_fills_the_role_of_the_checks_does_not_keep_others_small(server, stack):
    herd = start(server, stack, 8, checks_as="limited")
    for user in ["limited"] * 8 + ["plain"] * 8:
        assert not stack.enter_context(RawClient(herd.dsn("postgres", user))).sql("BEGIN").error
    assert held(herd) == 16


def test_a_client_cannot_pose_as_a_pooler_and_a_number_ends_the_claim(server, stack):
    herd = start(server, stack, 30)
    keep_busy(stack, herd.dsn("postgres", "plain"), 28, name="pgherd-claim s=0/99/99")
    wait_until(lambda: held(herd) >= 24)
    assert herd.backends()[0].other_poolers == 0
    herd.configure(pool={"backend_limit": 5})
    wait_until(lambda: count(server, "usename = 'plain'") == 5)


def test_a_server_that_stops_telling_does_not_keep_the_pool_small(server, stack, caplog):
    herd = start(server, stack, 10)
    server.sql("REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
    stack.callback(server.sql, "GRANT SELECT ON pg_stat_activity TO PUBLIC")
    keep_busy(stack, herd.dsn("postgres", "plain"), 10)
    wait_until(lambda: held(herd) == 10)
    assert "does not tell how much room" in caplog.text
