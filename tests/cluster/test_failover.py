"""A real primary and standby behind a pooler."""

import contextlib
import itertools
import os
import signal
import socket
import threading
import time

import psycopg
import pytest
import tomlkit

from pgherd import Herd
from pgherd.cli.check_connect import try_backends
from pgherd.testing.postgres import Postgres
from tests.support.command import running_pgherd
from tests.support.herds import mark_incompatible
from tests.support.messages import query
from tests.support.processes import descendants, free_port, frozen
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

PORT = "SELECT current_setting('port')::int"
WRITERS = 3
QUICK = {"check_interval": "50ms"}


@contextlib.contextmanager
def replicated():
    with Postgres(settings={"synchronous_commit": "local", "log_connections": "on"}) as primary:
        primary.sql("CREATE TABLE writes (id int)")
        with Postgres(standby_of=primary) as standby:
            yield primary, standby


@pytest.fixture(scope="module")
def pair():
    with replicated() as servers:
        yield servers


def connect(herd, database="postgres"):
    return psycopg.connect(herd.dsn(database=database), autocommit=True)


def served_by(connection):
    return connection.execute(PORT).fetchone()[0]


def node(herd, server):
    return next(backend for backend in herd.backends() if backend.name.endswith(f":{server.port}"))


def advice(herd):
    return {finding.code for finding in herd._pooler.supervisor.routes.findings()}


@contextlib.contextmanager
def killed(server):
    for pid in [server.pid, *descendants(server.pid)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    server.crash()
    yield
    server.start_up()


@contextlib.contextmanager
def writing(herd, numbers):
    """Each number is sent once. Yields the acknowledged ones, as (number, server's port, time)."""
    acknowledged, enough = [], threading.Event()

    def write():
        while not enough.is_set():
            with contextlib.suppress(psycopg.OperationalError), connect(herd) as connection:
                while not enough.is_set():
                    insert = "INSERT INTO writes VALUES (%s) RETURNING id, current_setting('port')::int"
                    row = connection.execute(insert, [next(numbers)]).fetchone()
                    acknowledged.append((*row, time.monotonic()))

    threads = [threading.Thread(target=write, daemon=True) for _ in range(WRITERS)]
    for thread in threads:
        thread.start()
    try:
        yield acknowledged
    finally:
        enough.set()
        for thread in threads:
            thread.join(10)


@pytest.mark.parametrize("outage", [killed, frozen])
def test_traffic_follows_a_promotion_and_never_goes_back(outage):
    with (
        replicated() as (old, new),
        Herd(
            backends=[old.url, new.url], pool={"mode": "transaction", "size": 5}, workers={"max": 2}
        ) as herd,
        connect(herd) as idle,
        connect(herd) as holder,
    ):
        idle.execute("SET application_name = 'sleeper'")
        holder.execute("BEGIN")
        holder.execute("INSERT INTO writes VALUES (-1)")
        numbers = itertools.count()
        with writing(herd, numbers) as acknowledged:
            wait_until(lambda: len(acknowledged) > 50)
            with outage(old):
                new.promote()
                promoted_at = time.monotonic()
                wait_until(lambda: acknowledged[-1][1] == new.port, "writes to resume")
                print(f"writes resumed {acknowledged[-1][2] - promoted_at:.2f} s after pg_promote() returned")
                with pytest.raises(psycopg.OperationalError) as failure:
                    holder.execute("COMMIT")
                assert failure.value.sqlstate
                # Not the last that was acknowledged: a write that waited for a server can be older than one
                # that lies unread in the frozen server's socket.
                first_after_switch = next(numbers)

            wait_until(lambda: node(herd, old).role == "superseded")
            assert "split_brain" in advice(herd)
            count = len(acknowledged)
            wait_until(lambda: len(acknowledged) > count + 50)

        assert served_by(idle) == new.port
        assert idle.execute("SHOW application_name").fetchone() == ("sleeper",)
        on_old = {number for (number,) in old.sql("SELECT id FROM writes")}
        assert max(on_old) < first_after_switch
        assert len(on_old - {number for number, *_ in acknowledged}) <= WRITERS  # those on their way
        assert new.sql("SELECT id FROM writes GROUP BY id HAVING count(*) > 1 OR id < 0") == []
        on_new = {number for number, port, _ in acknowledged if port == new.port}
        assert on_new <= {number for (number,) in new.sql("SELECT id FROM writes")}
        assert not on_new & on_old

        herd.configure(pool={"failover_timeout": "1ms"})
        new.crash()
        wait_until(lambda: "no_primary" in advice(herd))
        with pytest.raises(psycopg.OperationalError):
            served_by(idle)


def is_chosen_for_writes(herd):
    try:
        psycopg.connect(herd.dsn("postgres"), target_session_attrs="read-write").close()
    except psycopg.OperationalError as error:
        assert "read-only" in str(error)
        return False
    return True


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_the_greeting_tells_whether_the_server_takes_writes_now(pair, mode):
    with (
        Postgres(standby_of=pair[0]) as server,
        Herd(backends=[server.url], pool={"mode": mode}, workers={"max": 2}, cluster=QUICK) as herd,
        RawClient(herd.dsn("postgres")) as early,
    ):
        assert early.value("SHOW in_hot_standby") == "on" and not is_chosen_for_writes(herd)
        server.promote()
        wait_until(lambda: is_chosen_for_writes(herd))
        assert early.value("SHOW in_hot_standby") == early.parameters["in_hot_standby"] == "off"

        server.sql("ALTER SYSTEM SET default_transaction_read_only = on")
        server.sql("SELECT pg_reload_conf()")
        wait_until(lambda: not is_chosen_for_writes(herd))


def test_targets_and_the_lag_limit(pair):
    primary, standby = pair
    databases = {
        "reports": {"dbname": "postgres", "target": "standby"},
        "either": {"dbname": "postgres", "target": "prefer-standby"},
    }
    with (
        Herd(
            backends=[standby.url, primary.url],
            databases=databases,
            pool={"mode": "transaction"},
            cluster=QUICK | {"max_lag": "200ms"},
        ) as herd,
        connect(herd) as writer,
        connect(herd, "reports") as reports,
        connect(herd, "either") as either,
    ):
        assert served_by(writer) == primary.port
        assert served_by(reports) == standby.port
        wait_until(lambda: served_by(either) == standby.port)

        standby.sql("SELECT pg_wal_replay_pause()")
        wait_until(lambda: standby.sql("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        writer.execute("INSERT INTO writes VALUES (1)")
        wait_until(lambda: served_by(either) == primary.port)
        assert node(herd, standby).lag > 0.2 and {"standby_lagging", "no_standby"} <= advice(herd)

        standby.sql("SELECT pg_wal_replay_resume()")
        assert reports.execute("SELECT id FROM writes").fetchall() == [(1,)]
        wait_until(lambda: served_by(either) == standby.port)


def test_clients_are_spread_over_the_standbys_and_leave_one_that_stops(pair):
    primary, first = pair
    with (
        Postgres(standby_of=primary) as second,
        Herd(
            backends=[primary.url, first.url, second.url],
            databases={"reports": {"dbname": "postgres", "target": "standby"}},
            pool={"mode": "transaction"},
            workers={"max": 1},
            cluster=QUICK,
        ) as herd,
        contextlib.ExitStack() as stack,
    ):
        readers = [stack.enter_context(connect(herd, "reports")) for _ in range(6)]
        ports = [served_by(reader) for reader in readers]
        assert (ports.count(first.port), ports.count(second.port)) == (3, 3)
        assert [served_by(reader) for reader in readers] == ports
        second.shut_down()
        assert {served_by(reader) for reader in readers} == {first.port}


def test_an_upgrade_keeps_a_primary_that_has_no_room_for_the_check(pair):
    primary, standby = pair
    for role in ("writer", "checker"):
        primary.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    wait_until(lambda: standby.sql("SELECT FROM pg_roles WHERE rolname = 'checker'"))
    urls = [server.dsn(user="checker", password="secret") for server in pair]
    settings = {"users.writer.password": "secret", "pool.failover_timeout": "5s", "workers.max": 1}
    with running_pgherd("--backend", urls[0], "--backend", urls[1], settings=settings) as pooler:
        primary.sql("ALTER ROLE checker CONNECTION LIMIT 0")
        wait_until(lambda: not pooler.get("/v1/upgrade")["in_progress"], "the start to end")
        pooler.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: "upgraded from" in pooler.log())
        wait_until(lambda: pooler.get("/v1/upgrade")["draining_workers"] == 0)
        assert "too many connections" in pooler.get("/v1/backends")[0]["trouble"]
        with psycopg.connect(pooler.dsn(primary), user="writer", password="secret") as connection:
            assert served_by(connection) == primary.port


def test_a_server_that_drops_every_login_meets_no_herd():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        contextlib.ExitStack() as stack,
    ):
        url = f"postgresql://app:secret@127.0.0.1:{server.getsockname()[1]}?sslmode=disable"
        cluster = {"check_timeout": "100ms", "check_interval": "1min"}
        herd = stack.enter_context(Herd(backends=[url], auth={"method": "trust"}, cluster=cluster))
        for _ in range(20):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", int(herd.params()["port"]))))
            startup = b"\0\3\0\0user\0app\0\0"
            client.sendall((len(startup) + 4).to_bytes(4) + startup)
        wait_until(lambda: herd.stats().clients.total == 20)

        # The delay doubles, so few logins come before the first long pause.
        server.settimeout(10)
        logins, last = 0, None
        while logins <= 3 or time.monotonic() - last < 0.4:
            last = time.monotonic()
            server.accept()[0].close()
            logins += 1
            assert logins < 20


def test_a_lone_standby_serves(pair):
    with Herd(backends=[pair[1].url]) as herd, connect(herd) as connection:
        assert served_by(connection) == pair[1].port
        assert node(herd, pair[1]).role == "standby"


def test_a_database_may_have_a_cluster_of_its_own(pair, postgres):
    elsewhere = {"dbname": "postgres", "backends": [server.url for server in pair]}
    users = {"both": {"password": "same"}}
    for server in (postgres, pair[0]):
        server.sql("CREATE ROLE \"both\" LOGIN PASSWORD 'same'")
    with Herd(backends=[postgres.url], databases={"elsewhere": elsewhere}, users=users) as herd:
        for database, server in (("postgres", postgres), ("elsewhere", pair[0])):
            with psycopg.connect(herd.dsn(database=database, user="both", password="same")) as connection:
                assert served_by(connection) == server.port


def test_a_client_waits_through_a_restart_of_the_primary(pair):
    primary, standby = pair
    with (
        Herd(backends=[primary.url, standby.url], pool={"mode": "transaction"}, cluster=QUICK) as herd,
        RawClient(herd.dsn(database="postgres")) as client,
    ):
        assert client.value(PORT) == str(primary.port)
        primary.shut_down()
        wait_until(lambda: node(herd, primary).state == "down")
        client.send(query(PORT))
        wait_until(lambda: herd.stats().clients.waiting == 1)
        primary.start_up()
        assert client.read().kinds == "TDCZ"


def test_clients_of_a_frozen_primary_are_cut_off_in_the_end(pair):
    primary, standby = pair
    with Herd(backends=[primary.url, standby.url], cluster=QUICK) as herd, connect(herd) as connection:
        assert served_by(connection) == primary.port
        herd.configure(cluster={"check_timeout": "500ms", "abandon_after": "10ms"})
        with frozen(primary), pytest.raises(psycopg.OperationalError) as failure:
            served_by(connection)
        assert failure.value.sqlstate


def test_workers_that_cannot_hear_of_a_new_primary_end_their_clients():
    with (
        replicated() as (primary, standby),
        Herd(backends=[primary.url, standby.url], pool={"mode": "transaction"}, cluster=QUICK) as herd,
        RawClient(herd.dsn()) as client,
    ):
        mark_incompatible(herd, herd.clients()[0].worker)
        standby.promote()
        assert client.read().sqlstate == "57P01"
        assert f":{standby.port} has become the primary" in herd.events(kind="failover")[0].message


def test_a_lone_backend_serves_even_if_it_cannot_be_checked(postgres):
    postgres.sql("CREATE ROLE unaided LOGIN PASSWORD 'secret'")
    url = postgres.dsn(user="nobody_at_all", password="wrong")
    with Herd(backends=[url], users={"unaided": {"password": "secret"}}) as herd:
        with psycopg.connect(herd.dsn(database="postgres", user="unaided")) as connection:
            assert served_by(connection) == postgres.port
        assert advice(herd) == {"backend_unchecked"}


@pytest.fixture(scope="module")
def listed(pair):
    """A role whose password is "secret", on both nodes."""
    pair[0].sql("CREATE ROLE listed LOGIN PASSWORD 'secret'")
    wait_until(lambda: pair[1].sql("SELECT FROM pg_roles WHERE rolname = 'listed'"))
    return "listed"


@pytest.mark.parametrize("userinfo", ["listed@", ""])
def test_checks_use_the_users_file_from_the_first(pair, listed, tmp_path, caplog, userinfo):
    (tmp_path / "users").write_text('"listed" "secret"\n')
    urls = [f"postgresql://{userinfo}127.0.0.1:{server.port}" for server in reversed(pair)]
    auth = {"users_file": str(tmp_path / "users"), "lookup": False}
    (tmp_path / "pgherd.toml").write_text(tomlkit.dumps({"backends": urls, "auth": auth}))
    with Herd.from_file(tmp_path / "pgherd.toml", listen={"port": 0}, workers={"max": 1}) as herd:
        assert [backend.role for backend in herd.backends()] == ["standby", "primary"]
        with RawClient(herd.dsn("postgres", listed, password="secret")) as client:
            assert client.value(PORT) == str(pair[0].port)
        try_backends(herd.settings)
    assert "refuses" not in caplog.text


def test_checks_that_cannot_log_in_choose_no_primary_and_say_so(pair, listed, tmp_path, caplog):
    (tmp_path / "users").write_text('"listed" "stale"\n')
    with Herd(
        backends=[f"postgresql://listed@127.0.0.1:{server.port}" for server in reversed(pair)],
        auth={"users_file": str(tmp_path / "users"), "method": "trust"},
        pool={"failover_timeout": "1ms"},
        workers={"max": 1},
    ) as herd:
        assert {(backend.state, backend.role) for backend in herd.backends()} == {("unknown", "unknown")}
        assert advice(herd) == {"no_primary", "backend_unchecked"}
        assert [record.levelname for record in caplog.records if "refuses" in record.message] == ["ERROR"] * 2
        with pytest.raises(psycopg.OperationalError, match="refuses to be checked"):
            connect(herd)
        (tmp_path / "users").write_text('"listed" "secret"\n')
        wait_until(lambda: not advice(herd))
        with connect(herd) as connection:
            assert served_by(connection) == pair[0].port


def test_a_backend_that_is_down_at_the_start_is_named_to_clients():
    port = free_port()
    url = f"postgresql://app:secret@127.0.0.1:{port}"
    with Herd(backends=[url], pool={"failover_timeout": "1ms"}) as herd:
        assert [(backend.state, backend.trouble) for backend in herd.backends()] == [
            ("down", "connection refused")
        ]
        with pytest.raises(psycopg.OperationalError, match=f"(?s)FATAL.*{port}"):
            connect(herd)


def test_a_primary_that_is_back_as_a_standby_before_any_check_gets_no_write():
    with (
        replicated() as (old, new),
        running_pgherd(
            "--backend",
            old.url,
            "--backend",
            new.url,
            settings={"pool.mode": "transaction", "workers.max": 1},
        ) as pooler,
        RawClient(f"postgresql://{old.user}:{old.password}@127.0.0.1:{pooler.port}/postgres") as client,
    ):
        assert client.value(PORT) == str(old.port)
        os.kill(pooler.process.pid, signal.SIGSTOP)
        try:
            old.shut_down()
            new.promote()
            (old.directory / "data" / "standby.signal").touch(0o644)
            old.start_up()
            logins = old.log().count("connection authorized")
            client.send(query("INSERT INTO writes VALUES (1) RETURNING current_setting('port')"))
            wait_until(lambda: old.log().count("connection authorized") > logins)
        finally:
            os.kill(pooler.process.pid, signal.SIGCONT)
        assert client.read().rows == [(str(new.port),)]
