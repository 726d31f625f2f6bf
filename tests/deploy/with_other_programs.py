"""The chart under Helm, and restarts behind HAProxy. `make deployments` runs these."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import threading
import tomllib
from collections import Counter

import asyncpg
import pytest
import sqlalchemy
import yaml

from pgherd.config import validate
from tests.docs.pages import ROOT
from tests.support.command import running_pgherd
from tests.support.processes import free_port
from tests.support.waiting import wait_until
from tests.support.workers import is_refused

CHART = ROOT / "deploy/helm/pgherd"
CLIENTS = 6
LOST_CONNECTION = (
    *(OSError, sqlalchemy.exc.DBAPIError),
    *(asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError),
)


def helm(*arguments, values):
    command = ["helm", *map(str, arguments), "--kube-version", "1.31.0", "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def test_the_chart_gives_settings_that_load():
    values = {"image": {"repository": "pgherd", "tag": "1"}, "replicas": 3, "secrets": ["db"]}
    assert "give settings.backends" in helm("template", "shop", CHART, values=values).stderr
    values["settings"] = {"backends": ["postgresql://db"], "pool": {"size": 7}, "workers": {"drain_delay": 9}}
    assert helm("lint", "--strict", CHART, values=values).returncode == 0
    rendered = yaml.safe_load_all(helm("template", "shop", CHART, values=values).stdout)
    by_kind = {manifest["kind"]: manifest for manifest in rendered}

    data = tomllib.loads(by_kind["ConfigMap"]["data"]["pgherd.toml"])
    data["cluster"]["instance"] = 1
    settings = validate(data)
    assert (settings.pool.size, settings.pool.mode) == (7, "transaction")
    assert settings.cluster.peers["3"] == "shop-pgherd-3.shop-pgherd-peers:6432"
    pod = by_kind["StatefulSet"]["spec"]["template"]
    assert pod["spec"]["terminationGracePeriodSeconds"] == 9 + 30 + 10
    assert by_kind["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]


class Tally(Counter):
    """Of transactions. One is `stale` if its pool gave it a closed connection, so that nothing of it ran."""

    @contextlib.contextmanager
    def transaction(self):
        stage = ["refused"]
        try:
            yield stage
        except LOST_CONNECTION:
            self[f"{stage[0]} error" if stage[0] == "committed" else stage[0]] += 1
        self["committed"] += stage[0] == "committed"


def work_by_sqlalchemy(dsn, tally, stopping):
    engine = sqlalchemy.create_engine(
        dsn.replace("://", "+psycopg://", 1), pool_size=CLIENTS, pool_pre_ping=True
    )

    def work():
        while not stopping.is_set():
            with tally.transaction() as stage, engine.connect() as connection:
                stage[0] = "stale"
                connection.exec_driver_sql("SELECT 1")
                stage[0] = "cut"
                connection.exec_driver_sql("INSERT INTO sales SELECT FROM pg_sleep(0.1)")
                connection.commit()
                stage[0] = "committed"

    async def run():
        await asyncio.gather(*(asyncio.to_thread(work) for _ in range(CLIENTS)))

    asyncio.run(run())
    engine.dispose()


def work_by_asyncpg(dsn, tally, stopping):
    async def work(pool):
        while not stopping.is_set():
            with tally.transaction() as stage:
                async with pool.acquire() as connection:
                    stage[0] = "stale"
                    async with connection.transaction():
                        stage[0] = "cut"
                        await connection.execute("INSERT INTO sales SELECT FROM pg_sleep(0.1)")
                    stage[0] = "committed"

    async def run():
        async with asyncpg.create_pool(dsn, min_size=CLIENTS, max_size=CLIENTS) as pool:
            await asyncio.gather(*(work(pool) for _ in range(CLIENTS)))

    asyncio.run(run())


@contextlib.contextmanager
def haproxy(directory, port, instances):
    text = (ROOT / "deploy/haproxy/haproxy.cfg").read_text().replace("0.0.0.0:5000", f"127.0.0.1:{port}")
    for number, ports in enumerate(instances, start=1):
        ours = f"127.0.0.1:{ports['listen.port']} port {ports['api.port']}"
        text = text.replace(f"10.0.0.{number}:6432 port 6480", ours)
    assert "10.0.0." not in text
    log = directory / "haproxy.log"
    (directory / "haproxy.cfg").write_text(f"global\n    maxconn 100\n{text}")
    command = [shutil.which("haproxy") or "/usr/sbin/haproxy", "-db", "-f", directory / "haproxy.cfg"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: not is_refused(port))
            yield log
        finally:
            process.terminate()


@pytest.mark.timeout(180)
def test_two_behind_haproxy_restart_in_turn_under_load(postgres, database, tmp_path):
    postgres.sql("CREATE TABLE sales ()", database=database)
    port = free_port()
    instances = [{"listen.port": free_port(), "api.port": free_port()} for _ in range(2)]
    dsn = postgres.dsn(database).replace(f":{postgres.port}/", f":{port}/")
    tallies = {work: Tally() for work in (work_by_sqlalchemy, work_by_asyncpg)}
    stopping = threading.Event()

    with contextlib.ExitStack() as stack:

        def start(ports):
            settings = ports | {"pool.mode": "transaction", "workers.drain_delay": "5s"}
            pooler = stack.enter_context(
                running_pgherd(settings=settings, env={"PGHERD_BACKENDS": postgres.url})
            )
            wait_until(lambda: pooler.api.get("/readyz").status_code == 200)
            return pooler

        def wait_for_commits():
            goals = [(tally, tally["committed"] + 20) for tally in tallies.values()]
            wait_until(lambda: all(tally["committed"] > goal for tally, goal in goals))

        poolers = [start(ports) for ports in instances]
        log = stack.enter_context(haproxy(tmp_path, port, instances))
        for work, tally in tallies.items():
            thread = threading.Thread(target=work, args=(dsn, tally, stopping))
            thread.start()
            stack.callback(thread.join)
        stack.callback(stopping.set)
        for restarts, (pooler, ports) in enumerate(zip(poolers, instances, strict=True), start=1):
            wait_for_commits()
            assert pooler.get("/v1/stats")["clients"]["total"] > 0
            pooler.process.terminate()
            assert pooler.process.wait(60) == 0
            start(ports)
            wait_until(lambda restarts=restarts: log.read_text().count("is UP") == restarts)
        wait_for_commits()
        stopping.set()
        wait_until(lambda: not thread.is_alive())

    print({work.__name__: dict(tally) for work, tally in tallies.items()})
    total = sum(tallies.values(), Counter())
    assert (total["refused"], total["cut"]) == (0, 0)
    assert postgres.sql("SELECT count(*) FROM sales", database=database) == [(total["committed"],)]
