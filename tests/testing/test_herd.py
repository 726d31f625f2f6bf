"""`Herd` and `AsyncHerd` as guests in another program."""

import asyncio
import logging
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import httpx
import psycopg
import pytest

from pgherd import AsyncHerd, Herd, PgherdError, SettingsError
from pgherd.auth import server_passwords
from pgherd.errors import NotRunningError
from tests.support.processes import descendants, free_port, is_alive
from tests.support.waiting import wait_until


def value(sql, dsn="", **params):
    with psycopg.connect(dsn, **params) as connection:
        return connection.execute(sql).fetchone()[0]


def run_host(script, postgres):
    prelude = f"import os, sys, psycopg, pgherd\nherd = pgherd.Herd(backends=[{postgres.url!r}]).start()\n"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-uc", prelude + script], text=True, **pipes)


def test_addresses_pooled_and_direct_for_any_user(postgres, database):
    user, password = f"{database} ü@/", "p@ss:/%? é"
    postgres.sql(f"""CREATE ROLE "{user}" LOGIN PASSWORD '{password}'""")
    settings = {"users": {user: {"password": password}}, "databases": {"a/b c": {"dbname": database}}}
    who = "SELECT current_user || ' in ' || current_database()"
    with Herd(backends=[postgres.url], **settings) as herd:
        assert value(who, herd.dsn()) == "postgres in postgres"
        for direct, port in [(False, herd.port), (True, postgres.port)]:
            params = herd.params("a/b c", user, direct=direct)
            assert params["port"] == port
            assert value(who, **params) == value(who, herd.dsn("a/b c", user, direct=direct))
            assert value(who, **params) == f"{user} in {database}"
        assert herd.stats().accept.accepted == 4


def test_a_server_that_wants_no_password_gets_a_pooler_that_does(postgres, database):
    postgres.sql(f"CREATE ROLE {database} LOGIN IN ROLE trust_logins")
    with Herd(backends=[f"postgresql://{database}@{postgres.host}:{postgres.port}"]) as herd:
        assert value("SELECT current_user", herd.dsn()) == database
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            value("SELECT 1", herd.dsn(password="guess"))


def test_from_file_with_a_unix_socket_and_an_api(postgres, tmp_path):
    file = tmp_path / "pgherd.toml"
    file.write_text(f'backends = ["{postgres.url}"]\npool.size = 3\napi.port = 0\nlisten.socket_dir = "."')
    with Herd.from_file(file, listen={"host": [], "port": 6543}) as herd:
        assert value("SELECT 1", herd.dsn()) == 1
        herd.configure(pool={"size": 4})
        headers = {"Authorization": f"Bearer {herd.api_token}"}
        assert (
            httpx.get(f"{herd.api_url}/v1/config", headers=headers, trust_env=False).json()["pool"]["size"]
            == 4
        )
        with pytest.raises(SettingsError, match=r"pool\.size"):
            herd.configure(pool={"size": 0})
        herd.reload()
        assert herd.settings.pool.size == 3
    assert list(tmp_path.iterdir()) == [file]


def test_several_at_once_from_any_thread_leave_the_host_as_it_was(postgres):
    def host_state():
        loggers = [logging.getLogger(), logging.getLogger("pgherd")]
        handlers = [signal.getsignal(number) for number in signal.Signals]
        return handlers, [(one.level, list(one.handlers)) for one in loggers], asyncio.get_event_loop_policy()

    before = host_state()
    with ThreadPoolExecutor() as threads:  # which end, while their poolers go on
        herds = list(threads.map(lambda _: Herd(backends=[postgres.url]).start(), range(3)))
    try:
        assert [value("SELECT 1", herd.dsn()) for herd in herds] == [1, 1, 1]
        assert [herd.stats().accept.accepted for herd in herds] == [1, 1, 1]
        assert host_state() == before
        with pytest.raises(PgherdError, match="serves no API"):
            herds[0].api_url  # noqa: B018
    finally:
        for herd in herds:
            herd.stop()
    with pytest.raises(PgherdError, match="not running"):
        herds[0].stats()


async def test_an_async_herd_pauses_and_is_not_stalled_by_a_blocking_call(postgres):
    async with AsyncHerd(backends=[postgres.url], pool={"mode": "transaction"}) as herd:
        assert value("SELECT 1", await herd.dsn()) == 1
        connection = await asyncpg.connect(herd.dsn())
        await herd.pause()
        query = asyncio.create_task(connection.fetchval("SELECT 2"))
        while (await herd.stats()).clients.waiting == 0:
            assert not query.done()
        assert [client.state for client in await herd.clients()] == ["waiting"]
        await herd.resume()
        assert await query == 2
        await connection.close()


@pytest.mark.python_only
def test_starts_stops_failures_and_cancellations_leak_nothing(postgres):
    """In a process of its own, where nothing else opens or closes anything."""
    script = """
import asyncio, contextlib, socket, threading
from pgherd.bench.usage import family
backends = herd.settings.backends
herd.stop()

def resources():
    return len(os.listdir("/proc/self/fd")), threading.active_count(), family(os.getpid())

async def give_up(delay):
    herd = pgherd.AsyncHerd(backends=backends)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(herd.start(), delay)
    await herd.stop()

before = resources()
for delay in (0.001, 0.005, 0.02):
    with herd:
        psycopg.connect(herd.dsn()).close()
    asyncio.run(give_up(delay))
with socket.create_server(("127.0.0.1", 0)) as taken:
    try:
        pgherd.Herd(backends=backends, listen={"port": taken.getsockname()[1]}).start()
    except pgherd.PgherdError as error:
        print(error)
print(resources() == before or (before, resources()), "fastapi" in sys.modules)
"""
    *logged, refusal, verdict = run_host(script, postgres).communicate()[0].splitlines()
    assert not logged, "\n".join(logged)
    assert "in use" in refusal
    assert verdict == "True False"


@pytest.mark.python_only
def test_a_stop_from_another_thread_gives_a_start_up():
    port = free_port()
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as threads:
        url = f"postgresql://app@127.0.0.1:{silent.getsockname()[1]}"
        herd = Herd(backends=[url], listen={"port": port}, cluster={"check_timeout": "1min"})
        start = threads.submit(herd.start)
        with silent.accept()[0]:  # the first check, which the start waits for
            herd.stop()
        assert isinstance(start.exception(20), NotRunningError)
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.python_only
def test_a_password_function_that_hangs_holds_up_no_stop(postgres, monkeypatch, caplog):
    monkeypatch.setattr(server_passwords, "CALL_TIMEOUT_SECONDS", 0.01)
    released = threading.Event()
    try:
        with Herd(backends=[postgres.url], server_password=lambda *_: released.wait()) as herd:
            assert value("SELECT 1", herd.dsn()) == 1  # by the URL's own password
        assert "server_password failed for user 'postgres': TimeoutError" in caplog.text
    finally:
        released.set()


def test_nothing_outlives_a_killed_host(postgres):
    script = "connection = psycopg.connect(herd.dsn()); print(herd.port); input()"
    with run_host(script, postgres) as host:
        port = int(host.stdout.readline())
        family = descendants(host.pid)
        host.kill()
    assert len(family) >= 3
    wait_until(lambda: not any(map(is_alive, family)))
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.python_only
def test_a_fork_of_the_host_can_connect_and_its_exit_stops_nothing(postgres):
    script = """
import warnings
warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork", DeprecationWarning)  # from Python 3.12
if os.fork() == 0:
    psycopg.connect(herd.dsn()).close()
    try:
        herd.stats()
    except pgherd.PgherdError as error:
        print(error)
    sys.exit()
os.wait()
psycopg.connect(herd.dsn()).close()
print(herd.stats().accept.accepted)
"""
    output = run_host(script, postgres).communicate()[0]
    assert output == "pgherd belongs to the process that started it, not to a fork of that\n2\n"


@pytest.mark.python_only
def test_the_embedding_example(postgres):
    service = Path(__file__).parents[2] / "examples" / "embedding" / "service.py"
    output = subprocess.check_output([sys.executable, service, postgres.url], text=True)
    assert output.startswith("sum 40425: 50 clients")
