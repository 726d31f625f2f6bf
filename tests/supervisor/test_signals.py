"""`pgherd run` as a process: signals, exit statuses, and the supervisor's own death."""

import contextlib
import os
import pwd
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.support.command import pgherd, running_pgherd
from tests.support.herds import connect, named, value, wait_for_sleepers
from tests.support.processes import descendants, free_port, is_alive
from tests.support.raw import RawClient
from tests.support.waiting import wait_until
from tests.support.workers import is_refused


@pytest.fixture
def run(postgres):
    def run(*arguments, settings=None, **options):
        settings = {"pool.mode": "transaction", "workers.max": 2} | (settings or {})
        return running_pgherd(*arguments, settings=settings, env={"PGHERD_BACKENDS": postgres.url}, **options)

    return run


def assert_sent_away(client):
    assert client.read(until="E").sqlstate == "57P01"


def test_sigterm_drains(run, postgres, database):
    with (
        run(settings={"workers.drain_delay": "50ms"}) as pooler,
        RawClient(pooler.dsn(postgres, database)) as idle,
        RawClient(pooler.dsn(postgres, database)) as busy,
    ):
        children = descendants(pooler.process.pid)
        busy.sql("BEGIN; CREATE TABLE kept ()")
        assert pooler.api.get("/readyz").status_code == 200
        pooler.process.terminate()
        assert_sent_away(idle)
        assert pooler.api.get("/readyz").status_code == 503
        wait_until(lambda: is_refused(pooler.port))
        assert busy.sql("COMMIT").sqlstate is None
        assert_sent_away(busy)
        assert pooler.process.wait(20) == 0
        assert not any(map(is_alive, children))
        assert "ERROR" not in pooler.log()
    assert postgres.sql("SELECT count(*) FROM kept", database=database) == [(0,)]


@pytest.mark.python_only
@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_after_sigterm_readiness_fails_while_clients_are_served(second, run, postgres, database):
    with run(settings={"workers.drain_delay": "1h"}) as pooler:
        wait_until(lambda: pooler.api.get("/readyz").status_code == 200)
        pooler.process.terminate()
        wait_until(lambda: pooler.api.get("/readyz").status_code == 503)
        assert pooler.api.get("/healthz").status_code == 200
        with RawClient(pooler.dsn(postgres, database)) as newcomer:
            assert newcomer.value("SELECT 1") == "1"
            pooler.process.send_signal(second)
            assert pooler.process.wait(20) == 0


@pytest.mark.parametrize(
    ("signals", "drain_timeout"),
    [([signal.SIGTERM], 0.2), ([signal.SIGTERM, signal.SIGINT], 0)],
    ids=["deadline", "sigint"],
)
def test_running_statement_is_cancelled_by(signals, drain_timeout, run, postgres, database, background):
    with (
        run(settings={"workers.drain_timeout": drain_timeout}) as pooler,
        connect(pooler.dsn(postgres, database)) as client,
    ):
        children = descendants(pooler.process.pid)
        sleep = background(client.execute, "SELECT pg_sleep(60)")
        wait_for_sleepers(postgres, database, 1)
        for number in signals:
            pooler.process.send_signal(number)
            wait_until(lambda: "draining" in pooler.log())
        assert pooler.process.wait(20) == 0
        with pytest.raises(psycopg.OperationalError):
            sleep.result(20)
    assert not any(map(is_alive, children))
    wait_for_sleepers(postgres, database, 0)


def test_workers_outlast_a_stopped_supervisor_and_drain_after_a_killed_one(run, postgres, database):
    with run() as pooler:
        dsn = pooler.dsn(postgres, database)
        with RawClient(dsn) as busy:
            children = descendants(pooler.process.pid)
            # The children of a fork server that has died must hear of it too.
            (fork_server,) = named("fork", pooler.process.pid)
            os.kill(fork_server, signal.SIGKILL)
            children += wait_until(
                lambda: [pid for pid in named("fork", pooler.process.pid) if pid != fork_server]
            )
            busy.sql("BEGIN; CREATE TABLE kept ()")
            pooler.process.send_signal(signal.SIGSTOP)
            with RawClient(dsn) as newcomer:
                assert newcomer.value("SELECT 1") == "1"
                pooler.process.kill()
                assert_sent_away(newcomer)
            assert busy.sql("COMMIT").sqlstate is None
            assert_sent_away(busy)
        wait_until(lambda: not any(map(is_alive, children)))
    assert postgres.sql("SELECT count(*) FROM kept", database=database) == [(0,)]


HOST = """
import os, sys, threading
from pgherd import Herd
herd = Herd(backends=[os.environ["URL"]])
starter = threading.Thread(target=herd.start)
starter.start()
starter.join()
if os.fork() == 0:
    os.read(0, 1)
    os._exit(0)
print(herd.dsn(), flush=True)
os.read(0, 1)
"""


def test_killed_host_leaves_nothing_although_its_fork_holds_the_mailboxes(postgres):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", HOST], env=os.environ | {"URL": postgres.url}, **options
    ) as host:
        with connect(host.stdout.readline().strip()) as client:
            assert value(client, "SELECT 1") == 1
        children = [pid for role in ("fork", "keeper", "worker") for pid in named(role, host.pid)]
        assert len(children) >= 3
        host.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def test_sighup_reloads_and_a_broken_file_changes_nothing(run, tmp_path):
    file = tmp_path / "pgherd.toml"
    file.write_text("pool.size = 3")
    with run(file) as pooler:
        pooler.api.patch("/v1/config", json={"pool": {"wait_timeout": 1}}).raise_for_status()
        file.write_text("pool.size = 4\npool.mode = 'session'")
        pooler.process.send_signal(signal.SIGHUP)
        wait_until(lambda: pooler.get("/v1/config")["pool"]["size"] == 4)
        pool = pooler.get("/v1/config")["pool"]
        assert (pool["wait_timeout"], pool["mode"]) == (120, "transaction")  # the flag still wins

        file.write_text("pool.size = 5\npool.sise = 1")
        pooler.process.send_signal(signal.SIGHUP)
        wait_until(lambda: f"the settings stay as they were: {file}: pool.sise: unknown" in pooler.log())
        assert pooler.get("/v1/config")["pool"] == pool


@pytest.mark.parametrize("key", ["listen.port", "api.port"])
def test_port_in_use_is_one_line(key, postgres):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = ["--set=listen.port=0", "--set=api.port=0", f"--set={key}={port}", "--set=log.level=error"]
        done = pgherd("run", *flags, env={"PGHERD_BACKENDS": postgres.url})
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0
    assert str(port) in line and "in use" in line


def test_unreachable_backend_and_password_in_a_flag_are_one_line_each():
    port = free_port()
    with running_pgherd("--backend", f"postgresql://u:hunter2@127.0.0.1:{port}") as pooler:
        wait_until(lambda: "is listening on" in pooler.log())
        log = pooler.log()
    assert log.count(f"WARNING backend 127.0.0.1:{port} cannot be reached") == 1
    assert "shows in the process list" in log
    assert "Traceback" not in log and "hunter2" not in log


def test_many_workers_start_for_a_plain_user_with_few_descriptors(run, postgres, database):
    """Far more descriptors are sent than such a user may have in flight."""

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 600))

    arguments = ["--user", "nobody"] if os.getuid() == 0 else []
    settings = {"workers.max": 120, "workers.clients_per_worker": 1}
    with run(*arguments, settings=settings, preexec_fn=limit) as pooler:
        wait_until(lambda: pooler.get("/v1/stats")["workers"]["spare"] == 120)
        (keeper,) = named("keeper", pooler.process.pid)
        os.kill(keeper, signal.SIGKILL)
        pooler.api.patch("/v1/config", json={"pool": {"size": 2}}).raise_for_status()
        with connect(pooler.dsn(postgres, database)) as client:
            assert value(client, "SELECT 1") == 1
        assert pooler.get("/v1/stats")["workers"]["crashed"] == 0
        refusal = pooler.api.patch("/v1/config", json={"workers": {"max": 500}})
        assert refusal.status_code == 422 and "ulimit" in refusal.text


def owners_of_listening_sockets(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [int(row[7]) for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]


@pytest.mark.parametrize("strategy_at_first", ["reuseport", "exclusive"])
def test_a_reuseport_group_grows_after_root_is_given_up(run, postgres, database, strategy_at_first):
    account = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    settings = {"accept.strategy": strategy_at_first, "workers.max": 1, "workers.clients_per_worker": 1}
    with run("--user", account.pw_name, settings=settings) as pooler, contextlib.ExitStack() as stack:
        patch = {"accept": {"strategy": "reuseport"}, "workers": {"max": 3}}
        pooler.api.patch("/v1/config", json=patch).raise_for_status()
        shared_and_one_each = [account.pw_uid] * 4
        wait_until(lambda: owners_of_listening_sockets(pooler.port) == shared_and_one_each)
        clients = [stack.enter_context(RawClient(pooler.dsn(postgres, database))) for _ in range(3)]
        assert [client.value("SELECT 1") for client in clients] == ["1"] * 3
