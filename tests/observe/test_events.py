"""Events, as the API and the commands give them."""

import json
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.command import TOKEN, pgherd, running_pgherd
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until


def test_timeouts_and_failed_logins_fold_and_name_the_client(pooler, api, connect, postgres):
    limits = {"size": 1, "wait_timeout": "20ms", "query_timeout": "10min"}
    holder, waiter = connect(application_name="holder"), connect(application_name="impatient")
    holder.execute("BEGIN")
    api.patch("/v1/config", json={"pool": limits}).raise_for_status()
    api.post("/v1/reconnect").raise_for_status()
    wait_until(lambda: pooler.get("/v1/stats")["servers"]["total"] == 1)
    for _ in range(5):
        with pytest.raises(psycopg.errors.TooManyConnections):
            waiter.execute("SELECT 'private' AS late")
    for _ in range(2):
        with pytest.raises(psycopg.OperationalError):
            connect(user="guesser", password="private")

    events = pooler.get("/v1/events?kind=wait_timeout&search=IMPATIENT")
    assert sum(each["count"] for each in events) == 5 > len(events)
    assert events[0]["query"] == "SELECT ? AS late" and "timed out" in events[0]["message"]
    [row] = pooler.get("/v1/statements?application_name=impatient")
    assert (row["calls"], row["errors"]) == (5, 5) and row["wait_seconds"] >= 0.1
    logins = pooler.get("/v1/events?kind=login_failed")
    assert sum(each["count"] for each in logins if each["user"] == "guesser") == 2

    api.patch("/v1/config", json={"pool": {"idle_in_transaction_timeout": "1ms"}}).raise_for_status()
    [ended] = wait_until(lambda: pooler.get("/v1/events?kind=transaction_timeout"))
    assert (ended["application_name"], ended["query"]) == ("holder", "BEGIN")
    assert "private" not in api.get("/v1/events").text + pooler.log()


@pytest.mark.python_only
def test_the_commands_show_statements_as_text(pooler, api, connect):
    client = connect(application_name="shown")
    client.execute("BEGIN")
    client.execute('SELECT 7 AS "[red]\x1b[2J"')
    text = 'SELECT ? AS "[red]\\x1b[2J"'
    assert text in pgherd("statements", "--application", "shown").stdout
    assert text in pgherd("top", "-n", 1, "--interval", 0.05).stdout
    assert pgherd("statements", "--reset").returncode == 0 and pooler.get("/v1/statements") == []
    assert "statements_reset the statistics" in pgherd("events", "--since", "1h", "-n", 3).stdout
    for path in ("events?since=soon", "history?step=-1", "statements?sort=size", "clients?sort=size"):
        assert api.get(f"/v1/{path}").status_code == 422
    assert api.delete("/v1/statements?database=one").status_code == 422


@pytest.mark.python_only
def test_a_new_name_with_a_stray_space_is_refused(api):
    for patch in ({"users": {"bob ": {}}}, {"users": {" ": {}}}, {"databases": {"\tshop": {}}}):
        assert "space" in api.patch("/v1/config", json=patch).json()["detail"]


@pytest.mark.python_only
def test_changes_say_who_made_them_and_all_lasts_through_an_upgrade(postgres, database):
    with (
        running_pgherd("--backend", postgres.url, settings={"workers.max": 1}) as pooler,
        RawClient(pooler.dsn(postgres, database)) as client,
    ):
        password = urlsplit(postgres.url).password
        patch = {"pool": {"size": 7}, "users": {"postgres": {"password": password}}}
        pooler.api.patch("/v1/config", json=patch, headers={"From": "alice"}).raise_for_status()
        for action in ("pause", "resume"):
            pooler.api.post(f"/v1/{action}?database=other").raise_for_status()
        client.ask(query("SELECT 1 AS before"))
        history = f"/v1/history?database={database}"
        [busy, *_] = wait_until(lambda: [each for each in pooler.get(history) if each["queries_per_second"]])
        outcome = pgherd("upgrade", "--api", pooler.api_port, env={"PGHERD_API_TOKEN": TOKEN})
        assert outcome.returncode == 0, outcome.stderr

        events = {each["kind"]: each for each in pooler.get("/v1/events")}
        assert events.keys() >= {"started", "settings_changed", "pause", "resume", "upgraded"}
        assert "worker_died" not in events and "process_died" not in events
        change = events["settings_changed"]
        assert change["by"] == pooler.get("/v1/changes")[0]["by"] == "api at 127.0.0.1 (alice)"
        assert {"key": "pool.size", "old": 20, "new": 7} in change["differences"]
        assert "pool.size = 7 (was 20)" in pooler.log() and "(alice)" in pooler.log()
        assert password not in json.dumps(events) + pooler.log()
        assert busy["time"] in [each["time"] for each in pooler.get(history) if each["queries_per_second"]]
        assert [each["calls"] for each in pooler.get("/v1/statements?search=before")] == [1]
