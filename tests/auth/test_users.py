"""Who may log in: listed users, look-ups, rules, and passwords that change."""

import asyncio
import getpass
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

from pgherd import Herd
from pgherd.auth import lookup
from tests.support.command import running_pgherd
from tests.support.fake_server import FakeServer
from tests.support.logins import PASSWORD, attempt, connect, md5_secret, raw, scram_secret
from tests.support.waiting import wait_for_checks, wait_until

WRONG = "password authentication failed"
BRIEFLY = {"cache_ttl": "20ms"}


def change_password(admin, user, password):
    admin.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(user), scram_secret(password)))


def verdict(target, user, password=PASSWORD, database="postgres"):
    with raw(target, user, password, database) as client:
        return client.greeting.sqlstate, client.greeting.error.get("M")


@pytest.mark.parametrize("password", [PASSWORD, "wrong"])
@pytest.mark.parametrize("options", ["", "NOLOGIN", "VALID UNTIL '2001-01-01'", "VALID UNTIL 'infinity'"])
def test_looked_up_role_gets_the_verdict_of_the_server(shared_pooler, server, make_role, options, password):
    role = make_role(options)
    assert verdict(shared_pooler, role, password) == verdict(server, role, password)


def test_missing_database_gets_the_error_of_the_server(pooler, server, role):
    assert verdict(pooler, role, database="nowhere") == verdict(server, role, database="nowhere")


@pytest.mark.parametrize("removal", ["DROP ROLE {0}", "ALTER ROLE {0} RENAME TO former_{0}"])
def test_role_that_is_made_again_gets_no_session_of_its_namesake(pooler, admin, make_role, role, removal):
    pooler.configure(auth={"cache_ttl": 0})
    assert attempt(pooler, role) == role
    admin.execute(removal.format(role))
    make_role(name=role)
    assert attempt(pooler, role) == role


def test_check_notices_that_a_listed_role_is_made_again(pooler, admin, make_role, role):
    pooler.configure(users={role: {"password": PASSWORD}}, cluster={"check_interval": "10ms"})
    assert attempt(pooler, role) == role
    wait_for_checks(pooler)
    admin.execute(f"DROP ROLE {role}")
    wait_for_checks(pooler)
    make_role(name=role)
    wait_until(lambda: attempt(pooler, role) == role)


@pytest.mark.parametrize("method", ["scram-sha-256", "passthrough"])
def test_changed_password_takes_effect(pooler, admin, role, method):
    pooler.configure(auth=BRIEFLY | {"method": method})
    assert attempt(pooler, role) == role
    change_password(admin, role, "new")
    wait_until(lambda: WRONG in attempt(pooler, role))
    pooler.reconnect()
    assert attempt(pooler, role, "new") == role


def test_password_of_the_backend_url_serves_no_other_name(pooler, server, make_role):
    twin = make_role(secret=scram_secret(server.password))
    pooler.configure(auth={"method": "trust"})
    assert attempt(pooler, server.user, "") == server.user
    assert "the pooler has no password for user" in attempt(pooler, twin, "")
    pooler.configure(auth={"method": "scram-sha-256", "lookup": False})
    assert WRONG in attempt(pooler, twin, server.password)


def test_look_up_ignores_objects_on_the_owners_search_path(pooler, server, admin, make_role, role):
    owner = make_role("SUPERUSER")
    admin.execute(f"CREATE SCHEMA {owner}")
    for catalog in ("pg_authid", "pg_roles"):
        admin.execute(f"CREATE VIEW {owner}.{catalog} AS SELECT * FROM pg_catalog.{catalog} WHERE false")
    admin.execute(f"ALTER ROLE {owner} SET search_path = {owner}, pg_catalog")
    pooler.configure(
        backends=[server.dsn("postgres", owner, PASSWORD) + "?sslmode=disable"],
        auth={"query": "SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1"},
    )
    assert attempt(pooler, role) == role


def test_proved_key_opens_no_connection_once_the_server_has_another_salt(pooler, admin, role):
    with connect(pooler, role) as client:
        change_password(admin, role, PASSWORD)
        pooler.reconnect()
        wait_until(lambda: not pooler.servers())
        with pytest.raises(psycopg.Error, match="the server's present SCRAM secret"):
            client.execute("SELECT 1")


def test_random_names_make_no_pools_and_one_server_connection(pooler, admin, role):
    def sessions():
        return admin.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgherd look-up'"
        )

    with ThreadPoolExecutor(10) as threads:
        verdicts = list(threads.map(lambda n: verdict(pooler, f"guess{n}", "x", f"guess{n}")[0], range(20)))
    assert set(verdicts) == {"28P01"}
    assert not [pool for pool in pooler.pools() if "guess" in pool.user + pool.database]
    wait_until(lambda: sessions().fetchone()[0] <= 1)


def test_look_ups_get_a_new_connection_when_a_name_moves_and_at_a_reconnect(server, admin, role, monkeypatch):
    addresses = ["127.0.0.1", "127.0.0.2"]
    monkeypatch.setattr("pgherd.cluster.resolver._look_up", lambda _: list(addresses))
    # The secret is found only on a connection that is new enough.
    query = (
        "SELECT rolname, rolpassword FROM pg_authid, pg_stat_activity WHERE rolname = $1 "
        "AND pid = pg_backend_pid() AND backend_start > shobj_description(oid, 'pg_authid')::timestamptz"
    )

    def shut_out_open_connections():
        admin.execute(f"COMMENT ON ROLE {role} IS '{admin.execute('SELECT now()').fetchone()[0]}'")

    shut_out_open_connections()
    with Herd(
        backends=[f"{server.url.replace('127.0.0.1', 'db.test')}?sslmode=disable"],
        workers={"max": 1},
        auth={"query": query, "cache_ttl": 0},
        cluster={"check_interval": "20ms", "resolve_interval": "20ms"},
    ) as herd:
        assert attempt(herd, role) == role
        shut_out_open_connections()
        herd.reconnect("postgres")
        assert attempt(herd, role) == role
        shut_out_open_connections()
        addresses.pop()
        wait_until(lambda: attempt(herd, role) == role)


def test_flood_of_names_is_refused_and_spares_familiar_users(pooler, role, monkeypatch):
    pooler.configure(auth={"cache_ttl": 0})
    assert attempt(pooler, role) == role
    monkeypatch.setattr(lookup, "MAX_WAITING_NEW_NAMES", 0)
    assert verdict(pooler, "ghost")[0] == "57P03"
    assert attempt(pooler, role) == role


def test_hidden_secrets_are_reported_and_a_query_or_passthrough_gets_round(
    pooler, server, admin, make_role, role, caplog
):
    pooler.configure(backends=[server.dsn("postgres", make_role(), PASSWORD) + "?sslmode=disable"])
    wait_until(lambda: 'set auth.method = "passthrough"' in caplog.text)
    assert WRONG in attempt(pooler, role)
    pooler.configure(auth={"method": "passthrough"})
    assert attempt(pooler, role) == role

    admin.execute(
        "CREATE FUNCTION public.secret_of(name, OUT name, OUT text) SECURITY DEFINER LANGUAGE sql "
        "AS 'SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1'"
    )
    pooler.configure(auth={"method": "scram-sha-256", "query": "SELECT * FROM public.secret_of($1)"})
    assert attempt(pooler, role) == role
    assert WRONG in attempt(pooler, make_role("VALID UNTIL '2001-01-01'"))


@pytest.fixture
def home(server):
    server.sql("CREATE DATABASE home")
    yield "home"
    server.sql("DROP DATABASE IF EXISTS home WITH (FORCE)")


def test_query_runs_in_the_database_of_the_url_or_else_in_that_of_the_checks(
    pooler, server, role, home, caplog
):
    function = (
        "CREATE FUNCTION public.find_secret(name, OUT name, OUT text) LANGUAGE sql "
        "AS 'SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1 AND {}'"
    )
    server.sql(function.format("true"))
    for dbname in ("nowhere", home):
        auth = {"query": "SELECT * FROM public.find_secret($1)", "cache_ttl": 0}
        pooler.configure(backends=[f"{server.dsn(dbname)}?sslmode=disable"], auth=auth)
        assert attempt(pooler, role) == role
    assert "auth.query failed" not in caplog.text

    server.sql(function.format("true"), database=home)
    server.sql("DROP FUNCTION public.find_secret")
    wait_until(lambda: attempt(pooler, role) == role)

    server.sql(function.format("false"))
    pooler.configure(auth=BRIEFLY)  # starts the look-ups afresh
    assert attempt(pooler, role) == role


@pytest.mark.parametrize("is_postgres_open", [True, False])
def test_default_query_does_not_keep_the_urls_database_from_being_dropped(
    server, admin, role, home, is_postgres_open, monkeypatch
):
    monkeypatch.setattr("pgherd.auth.lookup_connection.BRIEF_SECONDS", 0.05)
    server.sql(f"ALTER DATABASE postgres ALLOW_CONNECTIONS {is_postgres_open}", database=home)
    settings = {"workers": {"max": 1}, "auth": {"cache_ttl": 0}}
    try:
        with Herd(backends=[f"{server.dsn(home)}?sslmode=disable"], **settings) as herd:
            assert WRONG in attempt(herd, role, "wrong")
            with ThreadPoolExecutor(1) as thread:
                dropping = thread.submit(admin.execute, f"DROP DATABASE {home}")
                wait_until(lambda: attempt(herd, role, "wrong") and dropping.done())
                dropping.result()
    finally:
        server.sql("ALTER DATABASE postgres ALLOW_CONNECTIONS true", database="template1")


def test_passthrough_remembers_success_but_not_for_another_password(pooler, server, role):
    pooler.configure(auth={"method": "passthrough", "cache_ttl": "1min"})
    assert attempt(pooler, role) == role
    assert WRONG in attempt(pooler, role, "wrong") and refusals_of(server, role) == 1
    server.sql(f"ALTER ROLE {role} PASSWORD NULL")
    with connect(pooler, role), connect(pooler, role):
        assert refusals_of(server, role) == 1


def test_passthrough_for_replication_opens_no_database(pooler, server, admin, make_role):
    role = make_role("REPLICATION")
    admin.execute("REVOKE CONNECT ON DATABASE template1 FROM PUBLIC")
    admin.execute(f"GRANT CONNECT ON DATABASE template1 TO {role}")
    pooler.configure(auth={"method": "passthrough", "cache_ttl": "1min"}, users={role: {}})
    assert attempt(pooler, role, dbname="template1") == role
    admin.execute(f"REVOKE CONNECT ON DATABASE template1 FROM {role}")
    pooler.configure(auth={"cache_ttl": "2min"})  # forgets the first login
    connect(pooler, role, dbname="template1", replication="true").close()
    assert "permission denied for database" in attempt(pooler, role, dbname="template1")


# Mapped to a space, mapped to nothing, normalised, prohibited, mixed directions, unassigned in Unicode 3.2.
@pytest.mark.parametrize(
    "password",
    [
        "pässwörd",
        "a\u00a0b",
        "a\u00adb",
        "\u2168 e\u0301",
        "\u00aa\u0007",
        "\u0627\u00aa",
        "\u00aa🐘",
        "\u00ad",
    ],
)
@pytest.mark.parametrize("way", ["listed", "found", "passthrough"])
def test_names_and_passwords_beyond_ascii(pooler, make_role, way, password):
    role = make_role(name=f"ünï \"'{way} {password.encode().hex()}", secret=password)
    if way == "listed":
        pooler.configure(users={role: {"password": password}})
    elif way == "passthrough":
        pooler.configure(auth={"method": way})
    assert attempt(pooler, role, password) == role


def test_key_that_a_client_proved_reaches_a_worker_that_never_saw_one(server, role):
    settings = {"workers": {"max": 1, "retire_after_clients": 1}, "pool": {"mode": "transaction"}}
    with Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd:
        first = herd.workers()[0].pid
        assert attempt(herd, role) == role
        wait_until(lambda: first not in [worker.pid for worker in herd.workers()])
        herd.configure(auth={"method": "trust"})
        herd.reconnect()
        wait_until(lambda: not herd.servers())
        assert attempt(herd, role, "") == role


@pytest.mark.parametrize("gains", [True, False])
def test_keys_of_its_clients_follow_a_database_to_other_backends(pooler, server, make_role, gains):
    role, absent = make_role(), make_role()
    own = {"postgres": {"backends": [f"{server.url}?sslmode=disable"]}}
    before, after = (None, own) if gains else (own, None)
    pooler.configure(databases=before)
    assert attempt(pooler, absent) == absent
    wait_until(lambda: not pooler.clients())
    with connect(pooler, role) as client:
        pooler.configure(databases=after, auth={"method": "trust"})
        pooler.reconnect()
        wait_until(lambda: not pooler.servers())
        assert client.execute("SELECT session_user").fetchone() == (role,)
    assert "the pooler has no password for user" in attempt(pooler, absent, "")


def test_new_md5_hash_reaches_a_worker_that_knows_the_old_one(server, admin, make_role):
    role = make_role("IN ROLE by_md5", name="rotates_md5", secret=md5_secret("rotates_md5"))
    settings = {
        "workers": {"max": 2, "clients_per_worker": 1},
        "pool": {"mode": "transaction"},
        "auth": {"method": "md5", "cache_ttl": 0},
    }
    with Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd, connect(herd, role) as old:
        admin.execute(f"ALTER ROLE {role} PASSWORD '{md5_secret(role, 'new')}'")
        assert attempt(herd, role, "new") == role
        herd.reconnect()
        wait_until(lambda: not herd.servers())
        assert old.execute("SELECT session_user").fetchone() == (role,)


@pytest.mark.parametrize(
    ("method", "asked"), [("scram-sha-256", "scram"), ("md5", "md5"), ("passthrough", "md5")]
)
def test_moving_client_does_not_bring_back_the_key_of_an_old_password(
    server, admin, make_role, method, asked
):
    role = make_role(f"IN ROLE by_{asked}")

    def set_password(password):
        secret = md5_secret(role, password) if asked == "md5" else scram_secret(password)
        admin.execute(f"ALTER ROLE {role} PASSWORD '{secret}'")

    set_password(PASSWORD)
    settings = {
        "workers": {"max": 2, "clients_per_worker": 1},
        "pool": {"mode": "transaction"},
        "auth": {"method": method, "cache_ttl": 0},
    }
    with Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd, connect(herd, role) as old:
        [first] = wait_until(lambda: [client.worker for client in herd.clients()])
        set_password("new")
        with connect(herd, role, "new"):
            herd._pooler.run(herd._pooler.supervisor.actions.retire_worker(first))
            wait_until(lambda: len({client.worker for client in herd.clients()} - {first}) == 2)
            herd.reconnect()
            wait_until(lambda: not herd.servers())
            assert old.execute("SELECT session_user").fetchone() == (role,)


def refusals_of(server, role):
    return server.log().count(f'password authentication failed for user "{role}"')


@pytest.mark.parametrize("server_method", ["password", "md5", "scram"])
def test_newest_passthrough_password_reaches_a_worker_that_knows_another(
    server, admin, make_role, server_method
):
    role = make_role(f"IN ROLE by_{server_method}")
    settings = {
        "workers": {"max": 2, "clients_per_worker": 1},
        "pool": {"mode": "transaction"},
        "auth": {"method": "passthrough", "cache_ttl": "1min"},
    }
    with Herd(backends=[f"{server.url}?sslmode=disable"], **settings) as herd, connect(herd, role) as old:
        secret = md5_secret(role, "new") if server_method == "md5" else scram_secret("new")
        admin.execute(f"ALTER ROLE {role} PASSWORD '{secret}'")
        assert attempt(herd, role, "new") == role
        herd.reconnect()
        wait_until(lambda: not herd.servers())
        assert old.execute("SELECT session_user").fetchone() == (role,)
    assert refusals_of(server, role) == 0


def test_listed_password_is_tried_when_that_of_a_passthrough_client_is_refused(pooler, admin, make_role):
    role = make_role("IN ROLE by_password")
    pooler.configure(auth={"method": "passthrough"}, users={role: {"password": "new"}})
    with connect(pooler, role) as old:
        change_password(admin, role, "new")
        pooler.reconnect()
        wait_until(lambda: not pooler.servers())
        assert old.execute("SELECT session_user").fetchone() == (role,)


def test_users_log_in_while_the_supervisor_is_stopped(server, make_role):
    listed, found = make_role(), make_role()
    settings = {"workers.max": 1, "auth.cache_ttl": "1ms", f"users.{listed}.password": PASSWORD}
    with running_pgherd("--backend", f"{server.url}?sslmode=disable", settings=settings) as running:
        wait_until(lambda: attempt(running, found) == found)
        os.kill(running.process.pid, signal.SIGSTOP)
        assert [attempt(running, listed), attempt(running, found)] == [listed, found]


def test_last_answer_serves_in_every_worker_while_the_server_is_down(server, role, monkeypatch):
    settings = {"workers": {"max": 2, "clients_per_worker": 1}, "auth": {"cache_ttl": 0}}
    link = FakeServer(server)
    # The client fills the only worker that has seen the user.
    with Herd(backends=[link.url()], pool={"mode": "transaction"}, **settings) as herd, connect(herd, role):
        link.close()
        with monkeypatch.context() as patch:
            patch.setattr(lookup, "STALE_GRACE_NS", 0)
            assert "could not look up" in attempt(herd, role)
        assert WRONG in attempt(herd, role, "wrong")
        assert "could not look up" in attempt(herd, "ghost")


def test_users_file_is_followed_as_it_changes(pooler, make_role, write, caplog):
    role = make_role("IN ROLE by_trust")
    path = write("userlist.txt", f'"{role}" "{md5_secret(role)}"')
    pooler.configure(auth={"method": "md5", "users_file": path, "lookup": False})
    assert attempt(pooler, role) == role
    write("userlist.txt", f'"{role}" "unfinished')
    wait_until(lambda: "line 1" in caplog.text)
    assert attempt(pooler, role) == role
    write("userlist.txt", f'"{role}" "new"')
    wait_until(lambda: attempt(pooler, role, "new") == role)
    assert WRONG in attempt(pooler, role)
    assert "unfinished" not in caplog.text


@pytest.mark.parametrize("server_method", ["password", "scram"])
def test_server_password_file_is_read_again_when_the_server_refuses(
    pooler, admin, make_role, write, server_method
):
    role = make_role(f"IN ROLE by_{server_method}")
    pooler.configure(users={role: {"password": "front", "server_password_file": write("token", PASSWORD)}})
    assert attempt(pooler, role, "front") == role
    assert WRONG in attempt(pooler, role, PASSWORD)
    pooler.reconnect()
    wait_until(lambda: not pooler.servers())
    change_password(admin, role, "rotated")
    write("token", "rotated")
    assert attempt(pooler, role, "front") == role


@pytest.mark.parametrize("is_async", [False, True])
def test_server_password_comes_from_a_callable(server, admin, make_role, is_async):
    role = make_role("IN ROLE by_password")
    tokens, calls = {server.user: server.password, role: PASSWORD}, []

    def source(user, host, port):
        calls.append((user, host, port))
        return asyncio.sleep(0, tokens.get(user)) if is_async else tokens.get(user)

    url = f"postgresql://{server.user}@{server.host}:{server.port}?sslmode=disable"
    with (
        Herd(backends=[url], auth={"method": "trust"}, server_password=source) as herd,
        connect(herd, role) as first,
        connect(herd, role) as second,
    ):
        assert first.execute("SELECT 1").fetchone() == second.execute("SELECT 1").fetchone()
        assert calls.count((role, server.host, server.port)) == 1
        change_password(admin, role, "rotated")
        tokens[role] = "rotated"
        assert attempt(herd, role) == role


def test_first_matching_rule_decides(pooler, make_role, write, tmp_path):
    anne, bert = make_role("IN ROLE by_trust"), make_role("IN ROLE by_trust")
    write("friends", f"{anne}, someone # else")
    rules = [
        "hostssl all all all trust",
        "host all all 127.0.0.2/31 trust",
        f"host sameuser,template1 {anne} 127.0.0.0 255.0.0.0 reject",
        "hostnossl postgres @friends 127.0.0.1/32 trust",
        f'host "all" {bert} all trust',
        "host replication all all trust",
        "host postgres all localhost scram-sha-256",
    ]
    pooler.configure(auth={"hba_file": write("hba", *rules)})
    assert attempt(pooler, anne, "") == anne
    assert "rejects connection" in attempt(pooler, anne, dbname="template1")
    assert "rejects connection" in attempt(pooler, anne, dbname=anne)
    assert WRONG in attempt(pooler, bert, "wrong")
    assert attempt(pooler, bert) == bert
    assert "no pg_hba.conf entry" in attempt(pooler, bert, dbname="template1")


def test_rules_are_not_read_again_for_another_change(pooler, role, write):
    pooler.configure(auth={"hba_file": write("hba", "host all all all scram-sha-256")})
    write("hba", "host all all half-written")
    pooler.configure(pool={"size": 3})
    assert attempt(pooler, role) == role


def test_peer_admits_only_the_user_that_runs_the_client(pooler, make_role, role, write, tmp_path_factory):
    me = getpass.getuser()
    if me != "postgres":
        make_role(name=me)
    directory = str(tmp_path_factory.mktemp("s"))
    pooler.configure(
        listen={"socket_dir": directory},
        users={} if me == "postgres" else {me: {"password": PASSWORD}},
        auth={"hba_file": write("hba", "local all all peer")},
    )
    assert attempt(pooler, me, "", host=directory) == me
    assert "Peer authentication failed" in attempt(pooler, role, host=directory)


def test_no_secret_reaches_the_log(pooler, server, role, caplog):
    caplog.set_level(logging.DEBUG, "pgherd")
    pooler.configure(log={"level": "debug"}, auth={"method": "passthrough"})
    assert attempt(pooler, role) == role
    # Other tests' failed logins may have used up this line's rate limit for a second.
    wait_until(lambda: WRONG in attempt(pooler, "line\nbreak", "mistyped") and "line?break" in caplog.text)
    assert not [secret for secret in (PASSWORD, "mistyped", server.password) if secret in caplog.text]


def test_workers_can_gain_no_privileges(shared_pooler):
    for worker in shared_pooler.workers():
        assert "NoNewPrivs:\t1" in Path(f"/proc/{worker.pid}/status").read_text()
