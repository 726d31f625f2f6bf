"""Changing the settings over REST."""

import random
import socket
import stat

import psycopg
import pytest

from tests.support.clients import pgbench_running
from tests.support.processes import free_port
from tests.support.waiting import wait_until


def patch(api, body, **query):
    return api.patch("/v1/config", json=body, params=query)


@pytest.mark.parametrize("media_type", ["application/json", "application/merge-patch+json; charset=utf-8"])
def test_a_patch_returns_once_every_worker_runs_it(api, pooler, media_type):
    reply = api.patch("/v1/config", content='{"log": {"max_rate": 7}}', headers={"Content-Type": media_type})

    assert reply.json()["differences"] == [{"key": "log.max_rate", "old": 200, "new": 7}]
    assert reply.json()["lagging"] == []
    generation = pooler.get("/v1/stats")["generation"]
    assert {worker["generation"] for worker in pooler.get("/v1/workers")} == {generation}
    newest = pooler.get("/v1/changes")[0]
    assert (newest["source"], newest["differences"]) == ("api", reply.json()["differences"])


@pytest.mark.parametrize(
    ("fault", "key", "words"),
    [
        ({"pool": {"size": 0}}, "pool.size", "at least 1"),
        ({"pool": {"sizes": 3}}, "pool.sizes", "did you mean pool.size"),
        ({"api": {"port": 1}}, "api.port", "restart"),
        ({"api": {"read_token": "mine"}}, "api.read_token", "over REST"),
        ({"auth": {"method": "trust"}}, "auth.method", "over REST"),
        ({"users": {"app": {"server_password_file": "/x"}}}, "users.app.server_password_file", "over REST"),
    ],
)
def test_one_fault_refuses_the_whole_patch(api, pooler, fault, key, words):
    before = pooler.get("/v1/config")
    reply = patch(api, {"log": {"level": "debug"}} | fault)

    assert reply.status_code == 422
    [error] = reply.json()["errors"]
    assert error["key"] == key and words in error["message"]
    assert pooler.get("/v1/config") == before


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("{", 400),
        ("", 400),
        ('{"pool": {"size": NaN}}', 400),
        ("[" * 100_000, 400),
        (b"\xff\xfe\xff", 400),
        ("[]", 422),
        ('{"\\ud800": 1}', 422),
        ('{"users": {"\\ud800": {}}}', 422),
        ('{"pool": {"wait_timeout": 1e999}}', 422),
        ('{"a":' * 200 + "1" + "}" * 200, 422),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_malformed_body_is_explained(api, content, status):
    reply = api.patch("/v1/config", content=content, headers={"Content-Type": "application/json"})
    assert reply.status_code == status and reply.json()["detail"]


def test_a_form_or_a_misspelt_parameter_changes_nothing(api, pooler):
    assert api.patch("/v1/config", data={"pool": "x"}).status_code == 415
    assert patch(api, {"pool": {"size": 9}}, dryrun="true").status_code == 422
    assert api.post("/v1/pause", params={"db": "postgres"}).status_code == 422
    assert api.post("/v1/pause", json={"database": "postgres"}).status_code == 422
    assert api.post("/v1/reload", params={"dry_run": "true"}).status_code == 422
    assert api.post("/v1/resume", json={}).status_code == 200
    assert api.post("/v1/reload", params={"database": "postgres"}).status_code == 200
    assert (pooler.get("/v1/config")["pool"]["size"], pooler.get("/v1/stats")["paused"]) == (4, [])


def test_a_new_host_is_said_to_get_no_stored_password(api, pooler):
    backends = [*pooler.get("/v1/config")["backends"], f"postgresql://app@127.0.0.1:{pooler.api_port}"]
    [warning] = patch(api, {"backends": backends}, dry_run=True).json()["warnings"]
    assert warning.startswith(f"127.0.0.1:{pooler.api_port} will be given no stored password")


def test_a_dry_run_shows_the_difference_and_changes_nothing(api, pooler):
    before, text = api.get("/v1/config"), pooler.file.read_text()
    reply = patch(api, {"pool": {"wait_timeout": "3s"}}, dry_run=True, persist=True).json()

    assert reply["differences"] == [{"key": "pool.wait_timeout", "old": 120, "new": 3}]
    assert (reply["dry_run"], reply["persisted"]) == (True, False)
    after = api.get("/v1/config")
    assert (after.json(), after.headers["ETag"]) == (before.json(), before.headers["ETag"])
    assert pooler.file.read_text() == text


def test_if_match_lets_only_the_first_of_two_edits_through(api, pooler):
    headers = {"If-Match": api.get("/v1/config").headers["ETag"]}
    first, second = (api.patch("/v1/config", json={"pool": {"size": n}}, headers=headers) for n in (5, 6))

    assert (first.status_code, second.status_code) == (200, 412)
    assert first.headers["ETag"] == api.get("/v1/config").headers["ETag"] != headers["If-Match"]
    assert pooler.get("/v1/config")["pool"]["size"] == 5


def test_all_the_settings_sent_back_change_and_save_only_the_edit(api, pooler, connect):
    text, settings = pooler.file.read_text(), pooler.get("/v1/config")
    settings["pool"]["size"] = 5
    reply = patch(api, settings, persist=True).json()

    assert [difference["key"] for difference in reply["differences"]] == ["pool.size"]
    assert pooler.file.read_text() == text.replace("size = 4", "size = 5")
    assert stat.S_IMODE(pooler.file.stat().st_mode) == 0o640
    assert connect().execute("SELECT 1").fetchone() == (1,)


def test_a_reload_keeps_only_what_was_persisted(api, pooler):
    assert patch(api, {"pool": {"wait_timeout": "7s"}}, persist=True).json()["persisted"]
    patch(api, {"pool": {"query_timeout": 8}})

    assert api.post("/v1/reload").json()["differences"] == [{"key": "pool.query_timeout", "old": 8, "new": 0}]
    assert pooler.get("/v1/config")["pool"]["wait_timeout"] == 7


def test_a_broken_file_stops_a_reload_and_a_persisted_patch(api, pooler):
    before = pooler.get("/v1/config")
    pooler.file.write_text("[pool]\nsize = many\n")

    reload = api.post("/v1/reload")
    assert reload.status_code == 422 and "line 2" in reload.json()["detail"]
    assert patch(api, {"pool": {"size": 9}}, persist=True).status_code == 409
    assert pooler.get("/v1/config") == before


def test_a_port_in_use_leaves_settings_and_file_alone(api, pooler):
    before, text = pooler.get("/v1/config"), pooler.file.read_text()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        reply = patch(api, {"listen": {"port": taken.getsockname()[1]}, "pool": {"size": 9}}, persist=True)

    assert reply.status_code in (409, 422) and "in use" in reply.json()["detail"]
    assert (pooler.get("/v1/config"), pooler.file.read_text()) == (before, text)


def test_200_random_changes_under_load_fail_no_transaction(api, pooler, postgres):
    choices = {
        ("pool", "size"): range(1, 9),
        ("pool", "mode"): ["transaction", "statement"],
        ("pool", "wake"): ["one", "all"],
        ("pool", "server_lifetime"): ["500ms", "1h"],
        ("pool", "wait_timeout"): [0, "1min"],
        ("accept", "strategy"): ["herd", "serial", "lifo", "exclusive", "reuseport", "auto"],
        ("accept", "wake"): ["one", "all"],
        ("workers", "max"): range(1, 5),
        ("listen", "backlog"): [64, 4096],
        ("log", "level"): ["warning", "info"],
        ("log", "format"): ["text", "json"],
    }
    dice = random.Random(1)
    dsn = pooler.dsn(postgres)

    def transactions():
        return pooler.get("/v1/stats")["transactions"]

    with pgbench_running(dsn, "-c", 4, "-R", 1000), pgbench_running(dsn, "-C"):
        wait_until(lambda: pooler.get("/v1/stats")["clients"]["total"] >= 4)
        for _ in range(200):
            (section, name), values = dice.choice(list(choices.items()))
            assert (
                patch(api, {section: {name: dice.choice(values)}}).raise_for_status().json()["lagging"] == []
            )
        so_far = transactions()
        wait_until(lambda: transactions() > so_far + 50)


def test_adding_or_removing_a_host_leaves_connected_clients_their_servers(api, pooler, postgres, connect):
    """They are looked up, so the pooler has nothing to show a server but the keys that they proved."""
    backends = pooler.get("/v1/config")["backends"]
    lists = {"early": [*backends, f"postgresql://app:own@127.0.0.1:{free_port()}"], "late": backends}
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        for user, urls in lists.items():
            admin.execute(f"CREATE ROLE {user} LOGIN PASSWORD 'hush'")
            client = connect(user=user, password="hush")
            before = client.execute(
                "SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"
            ).fetchone()
            patch(api, {"backends": urls}).raise_for_status()
            api.post("/v1/pause").raise_for_status()
            api.post("/v1/resume").raise_for_status()
            assert (
                client.execute("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()").fetchone()
                != before
            )
            admin.execute(f"DROP ROLE {user}")
