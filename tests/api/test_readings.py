"""Counters, lists and metrics, against what really happened."""

import asyncio
import json
import os
import signal

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pgherd._native import lib
from pgherd.component import UpgradeState
from pgherd.config import validate
from pgherd.model import BUCKET_BOUNDS, Histogram, Reading, Stats
from pgherd.observe.pool_counters import PoolCounters
from pgherd.supervisor.wiring import Supervisor
from tests.support.clients import pgbench, psql
from tests.support.waiting import wait_until


def stats_of(pooler):
    return Stats.model_validate(pooler.get("/v1/stats"))


def counters(reading):
    for name, field in type(reading).model_fields.items():
        value = getattr(reading, name)
        if isinstance(value, Reading):
            yield from counters(value)
        elif "counter" in field.metadata:
            yield value


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(samples, name, **labels):
    [value] = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return value


def test_counters_equal_what_pgbench_did_across_retirements(api, pooler, postgres, database):
    api.patch("/v1/config", json={"workers": {"retire_after_clients": 5}}).raise_for_status()
    before = stats_of(pooler)
    script = "BEGIN;\nSELECT 1;\nEND;"
    done = pgbench(pooler.dsn(postgres, database), "-C", "-c", 3, "-t", 15, script=script)
    wait_until(lambda: stats_of(pooler).workers.retired >= before.workers.retired + 3)
    growth = stats_of(pooler) - before

    assert (done, growth.transactions, growth.queries, growth.errors) == (45, 45, 135, 0)
    assert (growth.transaction_time.count, growth.query_time.count) == (45, 135)
    assert growth.accept.accepted == 46  # pgbench connects once more, before it starts
    samples = scrape(api)
    assert metric(samples, "pgherd_pool_transactions_total", database=database) == 45
    assert metric(samples, "pgherd_pool_query_duration_seconds_bucket", database=database, le="+Inf") == 135
    assert metric(samples, "pgherd_pool_sent_bytes_total", database=database) == growth.bytes_to_clients > 0


def test_no_counter_falls_when_a_worker_is_killed(pooler, connect):
    connection = connect()
    connection.execute("SELECT 1")
    [client] = pooler.get("/v1/clients")
    before = stats_of(pooler)
    os.kill(client["worker"], signal.SIGKILL)

    def has_noticed():
        growth = stats_of(pooler) - before
        assert min(counters(growth)) >= 0
        return growth.workers.crashed == growth.workers.spawned == 1

    wait_until(has_noticed)
    assert "workers_crashed" in [finding["code"] for finding in pooler.get("/v1/advice")]


def test_a_postgresql_process_leads_to_its_client(pooler, postgres, connect):
    connect(application_name="bystander")
    connection = connect(application_name="culprit")
    connection.execute("BEGIN")
    [pid] = connection.execute("SELECT pg_backend_pid()").fetchone()

    [client] = pooler.get(f"/v1/clients?server_pid={pid}")
    assert (client["application_name"], client["state"]) == ("culprit", "idle_in_transaction")
    assert (client["user"], client["address"], client["pid"]) == (
        postgres.user,
        "127.0.0.1",
        connection.info.backend_pid,
    )
    [server] = pooler.get(f"/v1/servers?pid={pid}")
    assert (server["client_id"], server["worker"], server["state"]) == (
        client["id"],
        client["worker"],
        "active",
    )
    [pool] = pooler.get("/v1/pools?database=postgres&user=postgres")
    assert (pool["clients"], pool["size"], pool["mode"], pool["backend"]) == (
        2,
        4,
        "transaction",
        server["backend"],
    )
    [backend] = pooler.get("/v1/backends")
    assert (backend["name"], backend["state"], backend["role"]) == (server["backend"], "up", "primary")
    assert backend["servers"] >= pool["servers"] >= 1


def test_lists_are_filtered_and_paged(api, connect):
    for name in "aaaaabb":
        connect(application_name=name)
    pages, url = [], "/v1/clients?application_name=a&limit=2"
    while url:
        reply = api.get(url)
        assert reply.headers["X-Total-Count"] == "5"
        pages.append([client["id"] for client in reply.json()])
        url = reply.links.get("next", {}).get("url")

    assert [len(page) for page in pages] == [2, 2, 1]
    assert len({id for page in pages for id in page}) == 5
    assert api.get("/v1/clients?state=active").json() == api.get("/v1/clients?user=nobody").json() == []
    assert sum(worker["clients"] for worker in api.get("/v1/workers?state=spare").json()) == 7


def test_a_pinned_client_shows_with_its_cause_until_the_state_is_gone(api, pooler, connect):
    connect()
    holder = connect(application_name="inbox")
    holder.execute("SELECT pg_advisory_lock_shared(9)")

    [client] = wait_until(lambda: pooler.get("/v1/clients?pinned=true"))
    assert (client["application_name"], client["pinned_by"]) == ("inbox", ["advisory_lock"])
    assert (
        stats_of(pooler).clients.pinned
        == metric(scrape(api), "pgherd_pinned_clients", cause="advisory_lock")
        == 1
    )
    [finding] = [each for each in pooler.get("/v1/advice") if each["code"] == "pinned_clients"]
    assert "advisory locks (inbox)" in finding["summary"]

    holder.execute("SELECT pg_advisory_unlock_all()")
    wait_until(lambda: len(pooler.get("/v1/clients?pinned=false")) == 2)


def test_a_saturated_pool_is_counted_and_advised_on_until_it_is_mended(api, pooler, connect):
    holder, waiter = connect(), connect()
    api.patch("/v1/config", json={"pool": {"size": 1}}).raise_for_status()
    wait_until(lambda: len(pooler.get("/v1/servers?database=postgres&user=postgres")) <= 1)
    holder.execute("BEGIN")
    api.patch("/v1/config", json={"pool": {"wait_timeout": "50ms"}}).raise_for_status()
    with pytest.raises(psycopg.Error):
        waiter.execute("SELECT 1")

    def findings():
        return [each for each in pooler.get("/v1/advice") if each["code"] == "pool_saturated"]

    [finding] = findings()
    assert (finding["severity"], finding["setting"], finding["suggested"]) == ("critical", "pool.size", 2)
    api.patch("/v1/config", json={"pool": {"size": 2}}).raise_for_status()
    assert findings() == []


def test_a_tally_never_falls_when_the_scoreboard_forgets_a_pool():
    tally = PoolCounters(1)
    history = []
    for readings, nameless in [
        ({"a": (10,)}, 0),
        ({"a": (4,), "b": (1,)}, 0),  # read half way through
        ({"a": (6,), "b": (1,)}, 6),
        ({"b": (2,)}, 12),
        ({"a": (1,)}, 14),
    ]:
        tally.record(readings, [(nameless,)])
        history.append((tally.by_pool["a"][0], tally.total[0]))
    assert history == [(10, 10), (10, 10), (12, 13), (12, 14), (13, 15)]

    for nameless, total in ((14, 17), (0, 15)):  # the same scoreboard, or a new one
        after_upgrade = PoolCounters(1)
        after_upgrade.restore(json.loads(json.dumps(tally.export())), str)
        after_upgrade.record({"a": (3,)}, [(nameless,)])
        assert (after_upgrade.by_pool, after_upgrade.total) == ({"a": [15], "b": [2]}, [total])


async def test_counters_go_on_in_a_release_that_cannot_read_the_old_board(postgres):
    settings = validate({"backends": [postgres.url], "listen": {"port": 0}, "workers": {"max": 1}})

    async def serve_one_query(inherited):
        supervisor = Supervisor(settings)
        await supervisor.lifecycle.start(inherited)
        try:
            dsn = postgres.dsn().replace(f":{postgres.port}/", f":{supervisor.holders.port}/")
            await asyncio.to_thread(psql, dsn, "SELECT 1")
            stats, [pool] = supervisor.observer.stats(), supervisor.observer.pools()
            state = json.loads(json.dumps((await supervisor.lifecycle.export()).parts))
        finally:
            await supervisor.lifecycle.stop()
        return (stats.accept.accepted, stats.queries, pool.queries), state

    _, state = await serve_one_query(None)
    state["core"] |= {"board": os.open(os.devnull, os.O_RDWR), "processes": [], "fork_servers": []}
    state["core"]["layout"], state["holders"]["holders"] = "another", []
    counted, _ = await serve_one_query(UpgradeState(state))
    assert counted == (2, 2, 2)


def test_histograms_have_the_scoreboards_buckets():
    assert len(Histogram().buckets) == lib.HERD_HISTOGRAM_BUCKETS
    assert BUCKET_BOUNDS[0] == 2**lib.HERD_HISTOGRAM_FIRST_BIT / 1e9
    histogram = Histogram(count=100, buckets=(0, 80, 0, 19, *[0] * 19, 1))
    assert histogram.quantile(0.4) == pytest.approx(1.5 * BUCKET_BOUNDS[0])
    assert histogram.quantile(0.99) == pytest.approx(BUCKET_BOUNDS[3])
    assert (histogram.quantile(1), Histogram().quantile(0.5)) == (BUCKET_BOUNDS[-1], 0)
