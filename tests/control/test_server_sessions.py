"""How a database's server connections begin: server_user, connect_query, application_name_add_host."""

import psycopg
import pytest

from pgherd.errors import SettingsError
from tests.support.herds import connect, server_pids, value, worker_of
from tests.support.waiting import wait_until

USERS = {name: {"password": f"{name}-secret"} for name in ("ann", "bob")}


@pytest.fixture(scope="module")
def shared_role(postgres):
    postgres.sql("CREATE ROLE shop_reader")
    postgres.sql("CREATE ROLE shop_owner LOGIN PASSWORD 'owner-secret' IN ROLE shop_reader")
    return {"server_user": "shop_owner", "server_password": "owner-secret"}


def test_clients_of_a_server_user_share_its_pool_and_keep_their_names(start, database, shared_role):
    users = USERS | {"ann": USERS["ann"] | {"max_clients": 1}}
    herd = start(pool={"size": 1}, users=users, databases={database: shared_role})
    with (
        connect(herd.dsn(database=database, user="ann"), application_name="first") as ann,
        connect(herd.dsn(database=database, user="bob")) as bob,
    ):
        assert value(ann, "SELECT session_user") == value(bob, "SELECT session_user") == "shop_owner"
        assert [(pool.user, pool.clients) for pool in herd.pools()] == [("shop_owner", 2)]
        worker = worker_of(herd, "first")
        herd._pooler.run(herd._pooler.supervisor.retire_worker(worker))
        wait_until(lambda: worker not in [one.pid for one in herd.workers()])
        wait_until(lambda: sorted(client.user for client in herd.clients()) == ["ann", "bob"])
        assert value(ann, "SELECT session_user") == "shop_owner"
        with pytest.raises(psycopg.OperationalError, match='too many connections for role "ann"'):
            connect(herd.dsn(database=database, user="ann"))
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(herd.dsn(database=database, user="ann", password="owner-secret"))


def test_users_from_an_applications_own_table_need_no_role(start, postgres, database, shared_role):
    accounts = "CREATE TABLE accounts AS SELECT 'eve' AS name, 'md5' || md5('eve-secret' || 'eve') AS secret"
    postgres.sql(accounts, database=database)
    own = {"auth_query": "SELECT name, secret FROM public.accounts WHERE name = $1", "auth_dbname": database}
    herd = start(auth={"method": "md5"}, databases={database: shared_role | own})
    with connect(herd.dsn(database=database, user="eve", password="eve-secret")) as eve:
        assert value(eve, "SELECT session_user") == "shop_owner"
    for user, password in [("eve", "guess"), ("nobody", "eve-secret")]:
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            connect(herd.dsn(database=database, user=user, password=password))


def test_a_client_loses_the_role_when_the_setting_goes(start, database, shared_role):
    herd = start(databases={database: shared_role})
    with connect(herd.dsn(database=database)) as client:
        assert value(client, "SELECT session_user") == "shop_owner"
        herd.configure(databases={database: {"server_user": None, "server_password": None}})
        wait_until(lambda: value(client, "SELECT session_user") == "postgres")


def test_other_databases(start, database, shared_role):
    herd = start(
        users=USERS, databases={"listed": {"dbname": database}}, other_databases={"server_user": "shop_owner"}
    )
    with pytest.raises(psycopg.OperationalError, match="set server_password beside it"):
        connect(herd.dsn(database="template1", user="ann"))
    herd.configure(other_databases=shared_role)
    with connect(herd.dsn(database=database, user="ann")) as client:
        assert value(client, "SELECT session_user") == "shop_owner"
    herd.configure(other_databases={"allow": False})
    with pytest.raises(psycopg.OperationalError, match=f'database "{database}" does not exist'):
        connect(herd.dsn(database=database))
    with connect(herd.dsn(database="listed")) as client:
        assert value(client, "SELECT session_user") == "postgres"
    with pytest.raises(SettingsError, match="server_password: needs a server_user"):
        herd.configure(other_databases={"server_user": None, "server_password": "x"})


SETUP = """
CREATE TABLE logins (pid int); GRANT ALL ON logins TO shop_owner;
CREATE FUNCTION prepare_session() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.logins VALUES (pg_backend_pid());
    PERFORM set_config('app.region', 'north', false);
END $$"""
CONNECT_QUERY = """
SELECT public.prepare_session(); SET "app"."shop" = 'caf\u00e9 ''1'''; SET work_mem = '7MB';
SELECT set_config('search_path', current_setting('search_path') || ', extra', false);
SET TimeZone = 'Asia/Tokyo'; SET default_transaction_read_only = on; SET ROLE shop_reader"""
SESSION = """
SELECT current_user, array_agg(current_setting(name, true)) FROM unnest(ARRAY['app.region', 'app.shop',
    'work_mem', 'search_path', 'TimeZone', 'transaction_read_only']) AS name"""
FRESH = ("shop_reader", ["north", "caf\u00e9 '1'", "7MB", '"$user", public, extra', "Asia/Tokyo", "on"])


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_what_connect_query_sets_is_the_default_after_any_reset(start, postgres, database, shared_role, mode):
    with connect(postgres.dsn(database)) as direct:
        direct.execute(SETUP)
    herd = start(
        pool={"mode": mode, "size": 1}, databases={database: shared_role | {"connect_query": CONNECT_QUERY}}
    )
    dsn = herd.dsn(database=database)
    change = "SET ROLE NONE; SET app.region = 'south'; SET work_mem = '9MB'; SET TimeZone = 'UTC'"
    with connect(dsn) as client:
        assert client.info.parameter_status("TimeZone") == "Asia/Tokyo"
        for reset in ("RESET ALL; RESET ROLE", "DISCARD ALL"):
            assert client.execute(SESSION).fetchone() == FRESH
            client.execute(change)
            client.execute(reset)
        assert client.execute(SESSION).fetchone() == FRESH
        client.execute(f"DO $$ BEGIN EXECUTE $x${change}$x$; END $$")
    with connect(dsn, options="-c work_mem=5MB") as client:
        assert value(client, "SHOW work_mem") == "5MB"
    with connect(dsn) as client:
        assert client.execute(SESSION).fetchone() == FRESH
        [pid] = server_pids(postgres, database)
    assert postgres.sql("SELECT count(*) FROM logins WHERE pid = $1", pid, database=database) == [(1,)]


def test_a_changed_connect_query_takes_effect_and_a_bad_one_says_why(start, database):
    herd = start(databases={database: {"connect_query": "SELECT 1"}})
    dsn = herd.dsn(database=database)
    connect(dsn).close()
    for sql, complaint in {
        "SELECT 1/0": "connect_query failed: division by zero",
        "CREATE TEMP TABLE shared ()": "leaves a temporary object",
        "PREPARE shared AS SELECT 1": "leaves a prepared statement",
        "SELECT pg_advisory_lock(1)": "leaves an advisory lock",
        "LISTEN news": "leaves a LISTEN",
        "BEGIN": "leaves a transaction open",
        "SET SESSION AUTHORIZATION trust_logins": "not SET SESSION AUTHORIZATION",
        "COPY (SELECT 1) TO STDOUT": "may not COPY",
        "SELECT generate_series(1, 100000)": "may return at most",
        "SELECT set_config('app.big', repeat('x', 9000), false)": "may set at most",
    }.items():
        herd.configure(databases={database: {"connect_query": sql}})
        with pytest.raises(psycopg.OperationalError, match=complaint):
            connect(dsn)
    herd.configure(databases={database: {"connect_query": "SET work_mem = '7MB'"}})
    with connect(dsn) as client:
        assert value(client, "SHOW work_mem") == "7MB"


def test_application_name_add_host(start, database):
    herd = start(pool={"application_name_add_host": True, "size": 1})
    seen = "SELECT application_name FROM pg_stat_activity WHERE pid = pg_backend_pid()"
    for name, kept in (("web", "web"), ("", "app"), ("x" * 63, "x" * 40)):
        with connect(herd.dsn(database=database), application_name=name) as client:
            [shown] = [one for one in herd.clients() if one.application_name.startswith(kept)]
            assert value(client, seen) == f"{shown.application_name} - 127.0.0.1:{shown.port}"
            client.execute("SET application_name = 'later'")
            assert value(client, seen) == "later"


@pytest.mark.python_only
def test_without_prewarm_only_a_server_users_pool_opens_unasked(start, database, shared_role):
    herd = start(
        pool={"min_size": 1, "prewarm": False},
        users=USERS,
        databases={"a": {"dbname": database}, "b": {"dbname": database} | shared_role},
    )
    wait_until(lambda: any(pool.idle_servers for pool in herd.pools()))
    assert [(pool.database, pool.user) for pool in herd.pools()] == [("b", "shop_owner")]
