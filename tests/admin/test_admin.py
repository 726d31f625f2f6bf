"""The admin database, as PgBouncer's scripts and exporters use it."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import psycopg2
import pytest
from psycopg.rows import dict_row

from pgherd import Herd
from pgherd.admin import protocol
from tests.support.clients import psql
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

# As in PgBouncer 1.25, since collectors scan them by position.
SOCKETS = """type user database replication state addr port local_addr local_port connect_time request_time
    wait wait_us close_needed ptr link remote_pid tls application_name prepared_statements id"""
COLUMNS = {
    "POOLS": """database user cl_active cl_waiting cl_active_cancel_req cl_waiting_cancel_req sv_active
        sv_active_cancel sv_being_canceled sv_idle sv_used sv_tested sv_login maxwait maxwait_us pool_mode
        load_balance_hosts""",
    "STATS": """database total_server_assignment_count total_xact_count total_query_count total_received
        total_sent total_xact_time total_query_time total_wait_time total_client_parse_count
        total_server_parse_count total_bind_count avg_server_assignment_count avg_xact_count avg_query_count
        avg_recv avg_sent avg_xact_time avg_query_time avg_wait_time avg_client_parse_count
        avg_server_parse_count avg_bind_count""",
    "STATS_TOTALS": """database server_assignment_count xact_count query_count bytes_received bytes_sent
        xact_time query_time wait_time client_parse_count server_parse_count bind_count""",
    "CLIENTS": SOCKETS,
    "SERVERS": SOCKETS,
    "DATABASES": """name host port database force_user pool_size min_pool_size reserve_pool_size
        server_lifetime pool_mode load_balance_hosts max_connections current_connections
        max_client_connections current_client_connections paused disabled""",
    "USERS": """name pool_size reserve_pool_size pool_mode max_user_connections current_connections
        max_user_client_connections current_client_connections""",
    "PEERS": "peer_id host port pool_size",
    "TOTALS": "name value",
    "LISTS": "list items",
    "CONFIG": "key value default changeable",
    "VERSION": "version",
}


@pytest.fixture(scope="module")
def pooler(postgres):
    with Herd(
        backends=[postgres.url],
        pool={"mode": "transaction", "size": 1},
        users={name: {"password": f"{name}-secret"} for name in ("boss", "watcher", "other")},
        databases={name: {"dbname": "postgres"} for name in ("shop", "counted", "Odd name")},
        admin={"users": ["boss"], "stats_users": ["watcher"]},
    ) as herd:
        yield herd


@pytest.fixture
def admin(pooler):
    dsn = pooler.dsn(database="pgbouncer", user="boss")
    with psycopg.connect(dsn, autocommit=True, row_factory=dict_row) as connection:
        yield connection


def show(admin, table, **wanted):
    rows = admin.execute(f"SHOW {table}").fetchall()
    return [row for row in rows if wanted.items() <= row.items()]


@pytest.mark.parametrize("table", COLUMNS)
def test_columns_are_pgbouncers(admin, table):
    names = [column.name for column in admin.execute(f"show {table.lower()};").description]
    assert names == COLUMNS[table].split()


def test_a_waiting_client_shows_in_pools_clients_and_servers(pooler, admin):
    dsn = pooler.dsn(database="shop")
    with psycopg.connect(dsn, application_name="holder") as holder, RawClient(dsn) as waiter:
        [server_pid] = holder.execute("SELECT pg_backend_pid()").fetchone()
        waiter.send(query("SELECT 1"))
        [pool] = wait_until(lambda: show(admin, "POOLS", database="shop", cl_waiting=1))
        assert (pool["cl_active"], pool["sv_active"], pool["sv_idle"]) == (1, 1, 0)
        assert pool["pool_mode"] == "transaction"
        [client] = show(admin, "CLIENTS", application_name="holder")
        [server] = show(admin, "SERVERS", remote_pid=server_pid)
        assert (client["link"], server["link"]) == (server["ptr"], client["ptr"])
        assert len(show(admin, "CLIENTS", state="waiting")) == 1
        assert show(admin, "DATABASES", name="shop", database="postgres", current_connections=1)
        holder.commit()
        assert waiter.read().kinds == "TDCZ"


def test_stats_count_queries(pooler, admin):
    with psycopg.connect(pooler.dsn(database="counted"), autocommit=True) as connection:
        for _ in range(3):
            connection.execute("SELECT 1")
    [stats] = wait_until(lambda: show(admin, "STATS", database="counted", total_xact_count=3))
    assert stats["total_query_count"] == 3 and stats["total_sent"] > 0 and stats["avg_query_time"] > 0
    assert show(admin, "STATS_TOTALS", database="counted", query_count=3)


def test_stats_count_prepared_statements(pooler, admin):
    def totals():
        found = {row["name"]: row["value"] for row in show(admin, "TOTALS")}
        return [found[f"total_{name}_count"] for name in ("client_parse", "server_parse", "bind")]

    before = totals()
    with psycopg.connect(pooler.dsn(database="shop"), autocommit=True) as connection:
        for _ in range(3):
            connection.execute("SELECT 1", prepare=True)
    assert [now - then for now, then in zip(totals(), before, strict=True)] == [1, 1, 3]


def test_config_has_both_names_and_no_secret(admin, postgres):
    config = {row["key"]: row["value"] for row in show(admin, "CONFIG")}
    assert config["default_pool_size"] == config["pool.size"] == "1"
    assert postgres.password not in str(config) and "boss-secret" not in str(config)


def test_pause_holds_clients_until_resume(pooler, admin):
    with RawClient(pooler.dsn(database="Odd name")) as client:
        admin.execute('PAUSE "Odd name"')
        assert show(admin, "CLIENTS", database="Odd name", state="idle")
        assert show(admin, "DATABASES", name="Odd name", paused=1, current_connections=0)
        client.send(query("SELECT 7"))
        wait_until(lambda: show(admin, "POOLS", database="Odd name", cl_waiting=1))
        admin.execute('RESUME "Odd name"')
        assert client.read().kinds == "TDCZ"


def test_a_database_that_is_resumed_alone_shows_so(admin):
    admin.execute("PAUSE")
    admin.execute("RESUME shop")
    paused = {row["name"] for row in show(admin, "DATABASES", paused=1)}
    admin.execute("RESUME")
    assert "counted" in paused and "shop" not in paused


def test_kill_ends_a_databases_clients_and_holds_new_ones_until_resume(pooler, admin):
    dsn = pooler.dsn(database="shop")
    with RawClient(dsn) as idle, RawClient(dsn) as busy, RawClient(pooler.dsn(database="Odd name")) as other:
        busy.send(query("SELECT pg_sleep(60)"))
        wait_until(lambda: show(admin, "POOLS", database="shop", sv_active=1))
        admin.execute("KILL shop")
        assert [client.read(until="").sqlstate for client in (idle, busy)] == ["57P01", "57P01"]
        assert show(admin, "DATABASES", name="shop", paused=1, current_connections=0)
        assert other.ask(query("SELECT 1")).kinds == "TDCZ"
    with ThreadPoolExecutor() as threads:
        later = threads.submit(psql, dsn, "SELECT 7")
        wait_until(lambda: show(admin, "CLIENTS", database="shop", state="waiting"))
        admin.execute("RESUME shop")
        assert later.result() == "7"


def test_kill_client_ends_only_that_one(pooler, admin):
    with (
        RawClient(pooler.dsn(database="Odd name")) as client,
        RawClient(pooler.dsn(database="shop")) as other,
    ):
        [row] = wait_until(lambda: (rows := show(admin, "CLIENTS", database="Odd name"))[1:] == [] and rows)
        admin.execute(f"KILL_CLIENT {row['id']}")
        assert client.read(until="").sqlstate == "57P01"
        assert other.ask(query("SELECT 1")).kinds == "TDCZ"
    with pytest.raises(psycopg.OperationalError, match="there is no client"):
        admin.execute(f"KILL_CLIENT {row['id']}")


def test_disable_refuses_new_clients_until_enable(pooler, admin):
    dsn = pooler.dsn(database="shop")
    with RawClient(dsn) as early:
        admin.execute("DISABLE shop")
        assert [row["name"] for row in show(admin, "DATABASES", disabled=1)] == ["shop"]
        with pytest.raises(psycopg.OperationalError, match="not accepting connections for database"):
            psycopg.connect(dsn)
        assert early.ask(query("SELECT 1")).kinds == "TDCZ"
    admin.execute("ENABLE shop")
    assert psql(dsn, "SELECT 7") == "7" and not show(admin, "DATABASES", disabled=1)


def test_a_name_that_no_client_may_use_is_an_error(pooler, admin):
    pooler.configure(other_databases={"allow": False})
    try:
        with pytest.raises(psycopg.errors.InvalidCatalogName, match="no such database: shpo"):
            admin.execute("KILL shpo")
    finally:
        pooler.reload()


def test_reconnect_replaces_the_server_connection(pooler, admin):
    before = psql(pooler.dsn(database="shop"), "SELECT pg_backend_pid()")
    assert admin.execute("RECONNECT").statusmessage == "RECONNECT"
    wait_until(lambda: not show(admin, "SERVERS", remote_pid=int(before)))
    assert psql(pooler.dsn(database="shop"), "SELECT pg_backend_pid()") != before


def test_reload_reads_the_file_and_says_what_is_wrong_with_it(postgres, tmp_path):
    file = tmp_path / "pgherd.toml"
    text = f'backends = ["{postgres.url}"]\nlisten.port = 0\nadmin.users = ["postgres"]\n'
    file.write_text(text)
    with Herd.from_file(file) as herd, psycopg.connect(herd.dsn(database="pgherd"), autocommit=True) as admin:
        file.write_text(text + "pool.size = 3\n")
        admin.execute("RELOAD")
        file.write_text(text + "pool.size = -1\n")
        with pytest.raises(psycopg.errors.ConfigFileError, match=r"pool\.size"):
            admin.execute("RELOAD")
        assert herd.settings.pool.size == 3


@pytest.mark.parametrize(
    "command",
    [
        "PAUSE",
        "RESUME",
        "RELOAD",
        "RECONNECT shop",
        "KILL",
        "KILL_CLIENT 1",
        "DISABLE shop",
        "SHOW LISTS; PAUSE",
    ],
)
def test_a_stats_user_can_only_look(pooler, command):
    with psycopg.connect(pooler.dsn(database="pgbouncer", user="watcher"), autocommit=True) as watcher:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            watcher.execute(command)
        assert ("paused", "no") in watcher.execute("SHOW STATE").fetchall()


def test_a_client_past_the_limit_is_refused(pooler, admin):
    pooler.configure(admin={"max_clients": 1})
    try:
        with pytest.raises(psycopg.OperationalError, match=r"admin\.max_clients"):
            psycopg.connect(pooler.dsn(database="pgbouncer", user="boss"))
    finally:
        pooler.reload()


def test_an_unlisted_user_is_refused(pooler):
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(pooler.dsn(database="pgbouncer", user="other"))


@pytest.mark.parametrize(
    "command",
    ["SELECT 1", "SHOW", "SHOW NOTHING", "PAUSE a b", 'PAUSE "', "PAUSE pgherd", "DISABLE", "KILL_CLIENT x"],
)
def test_a_bad_command_is_an_error_and_the_client_stays(admin, command):
    with pytest.raises(psycopg.ProgrammingError):
        admin.execute(command)
    assert "pgherd" in admin.execute("/* still here */ SHOW VERSION").fetchone()["version"]


async def test_other_drivers(pooler):
    dsn = pooler.dsn(database="pgbouncer", user="boss")
    assert psql(dsn, "SHOW VERSION").startswith("PgBouncer ")

    connection = await asyncpg.connect(dsn)
    assert dict(await connection.fetch("SHOW LISTS"))["databases"] == 3
    await connection.close()

    connection = psycopg2.connect(dsn)
    cursor = connection.cursor()
    cursor.execute("SHOW LISTS")
    assert dict(cursor.fetchall())["databases"] == 3
    connection.close()


@pytest.mark.parametrize("message", [b"Q\x7f\xff\xff\xff", b"Q\0\0\0\x05x", b"?\0\0\0\x04"])
def test_a_malformed_message_ends_only_its_sender(pooler, admin, message):
    with RawClient(pooler.dsn(database="pgbouncer", user="boss")) as client:
        assert client.ask(message, until="E").sqlstate == "08P01"
    assert show(admin, "VERSION")


async def test_a_client_that_never_reads_is_cut_off(monkeypatch):
    async def many_rows():
        return [{"text": "x" * 10_000}] * 1000

    monkeypatch.setattr(protocol, "WRITE_TIMEOUT", 0.01)
    ours, client = socket.socketpair()
    with client:
        client.sendall(query("SHOW MUCH"))
        reader, writer = await asyncio.open_connection(sock=ours)
        command = protocol.Command("SHOW", many_rows, {"text": str})
        await protocol.Conversation(reader, writer, lambda _: [command]).run({})
        writer.close()
        await asyncio.wait_for(writer.wait_closed(), 20)
        assert ours.fileno() == -1
