"""Acting on clients, workers and pools over REST."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgherd import Herd
from pgherd.api.client import ApiClient
from pgherd.api.discovery import Endpoint
from pgherd.testing.postgres import Postgres
from tests.support.clients import pgbench_running
from tests.support.processes import is_alive
from tests.support.waiting import wait_until

NAPPING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%AS nap'"


def test_cancel_ends_the_query_and_disconnect_the_client(api, pooler, postgres, connect):
    connection = connect()
    with ThreadPoolExecutor() as threads:
        sleeping = threads.submit(connection.execute, "SELECT pg_sleep(30) AS nap")
        [(pid,)] = wait_until(lambda: postgres.sql(NAPPING))
        [client] = pooler.get(f"/v1/clients?server_pid={pid}")
        assert api.post(f"/v1/clients/{client['id']}/cancel").json()["state"] == "active"
        assert isinstance(sleeping.exception(), psycopg.errors.QueryCanceled)
    assert connection.execute("SELECT 1").fetchone() == (1,)

    api.post(f"/v1/clients/{client['id']}/disconnect").raise_for_status()
    with pytest.raises(psycopg.OperationalError):
        connection.execute("SELECT 1")
    wait_until(lambda: api.post(f"/v1/clients/{client['id']}/disconnect").status_code == 404)


def test_a_retired_workers_client_carries_on_under_the_same_id(api, pooler, connect):
    connection = connect()
    [client] = pooler.get("/v1/clients")
    api.post(f"/v1/workers/{client['worker']}/retire").raise_for_status()
    wait_until(lambda: not is_alive(client["worker"]))

    assert connection.execute("SELECT 1").fetchone() == (1,)
    assert pooler.get(f"/v1/clients/{client['id']}")["worker"] != client["worker"]
    wait_until(lambda: api.post(f"/v1/workers/{client['worker']}/retire").status_code == 404)


def test_a_pause_that_is_held_up_names_the_client_and_is_undone(api, pooler, connect):
    connect(application_name="dawdler").execute("BEGIN")
    reply = api.post("/v1/pause", params={"timeout": 0.1})
    assert reply.status_code == 409 and "dawdler" in reply.json()["detail"]
    assert pooler.get("/v1/stats")["paused"] == []


def test_pausing_one_database_leaves_the_others_running(api, pooler, connect):
    held, free = connect("template1"), connect()
    assert api.post("/v1/pause", params={"database": "template1"}).json() == {"paused": ["template1"]}
    with ThreadPoolExecutor() as threads:
        query = threads.submit(held.execute, "SELECT 1")
        try:
            wait_until(lambda: pooler.get("/v1/clients?state=waiting"))
            assert free.execute("SELECT 2").fetchone() == (2,)
            assert {pool["database"] for pool in pooler.get("/v1/pools") if pool["paused"]} == {"template1"}
        finally:
            assert api.post("/v1/resume", params={"database": "template1"}).json() == {"paused": []}
        assert query.result().fetchone() == (1,)
    api.post("/v1/reconnect", params={"database": "template1"}).raise_for_status()
    wait_until(lambda: not pooler.get("/v1/servers?database=template1"))


def test_postgresql_restarts_during_a_pause_and_no_client_notices(tmp_path, monkeypatch):
    monkeypatch.setenv("PGHERD_RUNTIME_DIR", str(tmp_path))
    with (
        Postgres() as server,
        Herd(backends=[server.url], pool={"mode": "transaction", "size": 3}, api={"port": 0}) as herd,
        ApiClient(Endpoint(herd.api_url, herd.api_token)) as api,
        pgbench_running(herd.dsn(), "-c", 6, "-R", 2000, script="BEGIN;\nSELECT 1;\nEND;"),
    ):
        wait_until(lambda: herd.stats().transactions > 20)
        assert api.post("/v1/pause") == {"paused": ["*"]}
        assert api.get("/v1/servers") == []
        server.restart()
        paused = herd.stats()
        api.post("/v1/resume")
        wait_until(lambda: herd.stats().transactions > paused.transactions + 50)
        assert herd.stats().errors == 0
