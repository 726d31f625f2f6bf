"""When a client takes a server and gives it back, and what it is told when it cannot have one."""

from itertools import pairwise

import pytest

from pgherd import Herd
from tests.support.differential import GATE, shut_gate
from tests.support.messages import (
    COPY_DONE,
    FLUSH,
    SYNC,
    copy_data,
    extended,
    function_call,
    parse,
    query,
    run,
)
from tests.support.raw import RawClient
from tests.support.sessions import SERVER_PID
from tests.support.waiting import wait_for_checks, wait_until

SERVER = f"SELECT {SERVER_PID}"
OTHERS = """SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
            AND backend_type = 'client backend'"""


@pytest.mark.pgherd(pool={"size": 1})
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_logging_in_takes_no_server(herd, connect, mode):
    herd.configure(pool={"mode": mode})
    holder = connect()
    holder.rows("BEGIN")
    assert connect().parameters == holder.parameters


@pytest.mark.pgherd(pool={"size": 1})
def test_only_start_up_settings_not_seen_before_wait_for_a_server(herd, connect):
    holder = connect(DateStyle="German")
    holder.rows("BEGIN")
    herd.configure(pool={"wait_timeout": "200ms"})
    assert connect(DateStyle="SQL").greeting.sqlstate == "53300"
    assert connect(DateStyle="German", application_name="new").status == "I"


@pytest.mark.pgherd(pool={"size": 1})
def test_the_greeting_follows_the_servers_defaults(herd, connect, admin):
    old = connect()
    old.rows("SELECT 1")
    admin.rows(f"ALTER DATABASE {herd.database} SET TimeZone = 'Asia/Tokyo'")
    herd.reconnect()
    wait_until(lambda: not admin.rows(OTHERS))
    assert old.value("SHOW TimeZone") == old.parameters["TimeZone"] == "Asia/Tokyo"
    assert connect().parameters["TimeZone"] == "Asia/Tokyo"


@pytest.mark.pgherd(pool={"size": 2, "mode": "session"})
def test_a_reconnect_renews_the_greeting_while_an_old_connection_is_held(herd, connect, admin):
    connect().rows("SELECT 1")
    admin.rows(f"ALTER DATABASE {herd.database} SET TimeZone = 'Asia/Tokyo'")
    herd.reconnect()
    assert connect().parameters["TimeZone"] == "Asia/Tokyo"


@pytest.mark.pgherd(pool={"size": 1, "mode": "session"}, cluster={"check_interval": "10ms"})
def test_a_session_keeps_its_server_and_leaves_it_fresh(herd, connect, admin):
    admin.rows(f'ALTER ROLE postgres IN DATABASE {herd.database} SET role = "{herd.role}"')
    wait_for_checks(herd)  # a later one would renew the pool
    admin.rows("CREATE SEQUENCE ids")
    state = f"{SERVER}, session_user, current_user, current_setting('work_mem'), current_setting('TimeZone')"
    first, second = connect(), connect()
    fresh = first.rows(state)
    assert fresh[0][2] == herd.role
    second.send(query(state))
    wait_until(lambda: herd.stats().clients.waiting == 1)
    first.rows("SET ROLE NONE; SELECT nextval('ids'); SET work_mem = 77; SET TIME ZONE 3")
    first.rows("SET SESSION AUTHORIZATION pg_monitor")
    first.close()
    assert second.read().rows == fresh
    assert second.sql("SELECT lastval()").sqlstate == "55000"


@pytest.mark.pgherd(pool={"size": 1})
def test_a_roles_default_role_is_put_back_between_transactions(herd, connect, admin):
    admin.rows(f'ALTER ROLE postgres IN DATABASE {herd.database} SET role = "{herd.role}"')
    changed, other = connect(), connect()
    for sql, user in [("SET ROLE NONE", "postgres"), ("SET SESSION AUTHORIZATION pg_monitor", "pg_monitor")]:
        changed.rows(sql)
        assert [client.value("SELECT current_user") for client in (other, changed)] == [herd.role, user]


@pytest.mark.pgherd(pool={"size": 1, "mode": "statement"})
def test_statement_mode_refuses_to_leave_a_transaction_open(connect, admin):
    client, other = connect(), connect()
    client.rows("BEGIN; INSERT INTO items VALUES (1); COMMIT")
    replies = client.sql("BEGIN; INSERT INTO items VALUES (2)", until="")
    assert replies.error["S"] == "FATAL" and "statement" in replies.error["M"]
    assert other.rows("TABLE items") == [("1",)]


@pytest.mark.pgherd(pool={"size": 3, "shuffle": True})
def test_shuffle_gives_each_transaction_another_server(connect):
    client = connect()
    servers = [client.value(SERVER) for _ in range(10)]
    assert all(earlier != later for earlier, later in pairwise(servers))


ENDED_EXCHANGES = {
    "a function call": [(function_call(154, 6, 3), "Z")],
    "a lone flush": [(query("") + FLUSH, "Z")],
    "a sync within a copy": [
        (extended("COPY items FROM STDIN") + SYNC, "G"),
        (copy_data("1\n") + SYNC + COPY_DONE + SYNC, "Z"),
    ],
    "copy data after an error": [
        (query("COPY items FROM STDIN") + copy_data("x\n"), "Z"),
        (copy_data("1\n") + COPY_DONE, None),
    ],
    "a query skipped in a failed batch": [(parse("SELEC") + query("SELECT 1") + SYNC, "Z")],
}


@pytest.mark.pgherd(pool={"size": 1})
@pytest.mark.parametrize("steps", ENDED_EXCHANGES.values(), ids=ENDED_EXCHANGES)
def test_the_server_is_given_back(connect, admin, steps):
    client, other = connect(), connect()
    for data, last_reply in steps:
        client.ask(data, until=last_reply) if last_reply else client.send(data)
    assert other.sql("SELECT 1").kinds == client.sql("SELECT 1").kinds == "TDCZ"


@pytest.mark.pgherd(pool={"size": 1})
def test_waiting_too_long_is_an_error_and_the_client_stays(herd, connect, admin):
    holder, client = connect(), connect()
    holder.rows("BEGIN")
    herd.configure(pool={"wait_timeout": "150ms", "wait_notice": "30ms"})
    replies = client.sql("INSERT INTO items VALUES (1)")
    assert replies.kinds == "NEZ" and replies.error["S"] == "ERROR"
    assert "pool.size" in repr(replies[0]) and "pool.wait_timeout" in repr(replies[1])

    assert client.ask(parse("INSERT INTO items VALUES ($1)", "s"), FLUSH, until="E").kinds == "NE"
    herd.configure(pool={"wait_timeout": "20s", "wait_notice": 0})
    holder.rows("COMMIT")
    assert client.sync(run("s", "1" + " " * 1_000_000), query("SELECT 1")).kinds == "Z"
    assert client.rows("TABLE items") == []
    assert herd.stats().wait_timeouts == 2


@pytest.mark.pgherd(pool={"size": 2})
def test_a_server_that_died_while_idle_is_replaced_silently(connect, admin):
    client = connect()
    client.rows("SET app.a = 1")
    client.sync(parse("SHOW app.a", "s"))
    for _ in range(3):
        admin.rows(f"SELECT pg_terminate_backend(pid) FROM ({OTHERS}) others")
        wait_until(lambda: not admin.rows(OTHERS))
        replies = client.sync(run("s"))
        assert (replies.kinds, replies.rows) == ("2DCZ", [("1",)])


@pytest.mark.pgherd(pool={"mode": "session"})
def test_a_session_that_loses_its_server_is_never_reconnected(connect, admin):
    client = connect()
    admin.rows(f"SELECT pg_terminate_backend({client.value(SERVER)})")
    replies = client.read(until="")
    assert (replies.kinds, replies.sqlstate) == ("E.", "57P01")


@pytest.mark.parametrize("limit", ["server_idle_timeout", "server_lifetime"])
def test_idle_and_old_servers_are_closed_between_transactions(herd, connect, admin, limit):
    herd.configure(pool={limit: "100ms", "shuffle": False})
    client = connect()
    server = client.value(f"BEGIN; {SERVER}, pg_sleep(0.2)")
    assert client.value(f"{SERVER}; COMMIT") == server
    wait_until(lambda: not admin.rows(OTHERS))
    assert client.value(SERVER) != server


@pytest.mark.pgherd(pool={"size": 1, "idle_in_transaction_timeout": "100ms"})
def test_a_client_idle_in_a_transaction_is_ended(connect, admin):
    client, patient = connect(), connect()
    patient.rows("SELECT 1")
    client.rows("BEGIN; INSERT INTO items VALUES (1); SELECT pg_sleep(0.15)")
    replies = client.read(until="")
    assert (replies.kinds, replies.sqlstate) == ("E.", "25P03")
    assert patient.rows("TABLE items") == []


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_long_transaction_is_ended_but_time_between_them_does_not_count(herd, connect, admin, mode):
    herd.configure(pool={"mode": mode, "size": 3})
    resting, idle, busy = connect(), connect(), connect()
    resting.rows("CREATE TEMP TABLE pin ()")
    idle.rows("BEGIN; INSERT INTO items VALUES (1)")
    busy.rows("BEGIN")
    busy.send(query("SELECT pg_sleep(60)"))
    herd.configure(pool={"transaction_timeout": "1s"})
    for client in (idle, busy):
        assert client.read(until="").sqlstate == "25P04"
    assert resting.rows("TABLE items") == []


@pytest.mark.pgherd(pool={"client_idle_timeout": "100ms"})
def test_an_idle_client_is_ended(connect):
    replies = connect().read(until="")
    assert (replies.kinds, replies.sqlstate) == ("E.", "57P05")


def test_a_long_statement_is_canceled(herd, connect, admin):
    client = connect()
    herd.configure(pool={"query_timeout": "100ms"})
    with shut_gate(admin):
        assert client.sql(f"SELECT {GATE}").sqlstate == "57014"
    herd.configure(pool={"query_timeout": 0})
    assert client.value("SELECT 1") == "1"


@pytest.mark.pgherd(pool={"query_timeout": "100ms"})
def test_each_batch_of_a_pipeline_has_its_own_time_limit(connect, admin):
    client = connect()
    admin.rows("BEGIN; LOCK items")
    replies = client.ask((parse("TABLE items") + SYNC) * 2, count=2)
    assert [reply.fields["C"] for reply in replies if reply.kind == "E"] == ["57014", "57014"]


@pytest.mark.parametrize(
    "sql",
    ["DROP DATABASE {0}", "ALTER DATABASE {0} RENAME TO {0}_new", "CREATE DATABASE {0}_new TEMPLATE {0}"],
)
def test_idle_servers_do_not_block_work_on_their_database(herd, connect, postgres, database, sql):
    user = connect(herd.dsn(database))
    user.rows("SELECT 1")
    user.close()
    wait_until(lambda: herd.stats().clients.total == 0)
    connect().rows(sql.format(database))
    postgres.sql(f"DROP DATABASE IF EXISTS {database}_new")


def test_an_empty_pool_is_freed(postgres, database):
    settings = {"pool": {"max_pools": 1}, "workers": {"max": 1}}
    with Herd(backends=[postgres.url], **settings) as herd:
        with RawClient(herd.dsn(database)), RawClient(herd.dsn("postgres")) as refused:
            assert refused.greeting.sqlstate == "53300"
        wait_until(lambda: herd.stats().clients.total == 0)
        herd.reconnect()
        wait_until(lambda: herd.stats().servers.total == 0)
        with RawClient(herd.dsn("postgres")) as client:
            assert client.value("SELECT current_database()") == "postgres"


def test_a_pool_that_nobody_uses_goes_away_by_itself(postgres, database):
    with Herd(backends=[postgres.url], pool={"server_idle_timeout": "50ms"}, workers={"max": 1}) as herd:
        with RawClient(herd.dsn(database)) as client:
            assert client.value("SELECT 1") == "1"
            assert [pool.database for pool in herd.pools()] == [database]
        wait_until(lambda: herd.pools() == [])


def test_a_database_that_was_missing_can_be_used_once_it_exists(herd, connect):
    name = f"{herd.database}_late"
    assert connect(herd.dsn(name)).greeting.sqlstate == "3D000"
    maker = connect()
    maker.rows(f"CREATE DATABASE {name}")
    with connect(herd.dsn(name)) as client:
        assert client.value("SELECT current_database()") == name
    wait_until(lambda: herd.stats().clients.total == 1)
    maker.rows(f"DROP DATABASE {name}")
    assert connect(herd.dsn(name)).greeting.sqlstate == "3D000"


def test_a_users_settings_win_over_a_databases(herd, connect):
    herd.configure(
        databases={"alias": {"dbname": herd.database, "pool": {"mode": "session", "size": 3}}},
        users={herd.role: {"pool": {"mode": "statement"}}},
    )
    for user in ("postgres", herd.role):
        assert connect(herd.dsn("alias", user)).value("SELECT current_database()") == herd.database
    pools = {pool.user: (pool.mode, pool.size) for pool in herd.pools() if pool.database == "alias"}
    assert pools == {"postgres": ("session", 3), herd.role: ("statement", 3)}


@pytest.mark.pgherd(pool={"min_size": 3, "server_idle_timeout": "50ms"})
def test_the_warm_minimum_is_kept(connect, admin):
    connect().rows("SELECT 1")
    wait_until(lambda: len(admin.rows(OTHERS)) == 3)
    [(victim,)] = admin.rows(f"{OTHERS} LIMIT 1")
    admin.rows(f"SELECT pg_terminate_backend({victim})")
    wait_until(lambda: len(set(admin.rows(OTHERS)) - {(victim,)}) == 3)
