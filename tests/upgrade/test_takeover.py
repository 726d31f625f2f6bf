"""What one supervisor leaves to the next, and the rule for incompatible workers, without an exec."""

import asyncio
import json
import os

import pytest

from pgherd import Herd
from pgherd._native import ffi, lib
from pgherd.component import UpgradeState
from pgherd.config import validate
from pgherd.supervisor.wiring import Supervisor
from tests.support.herds import mark_incompatible
from tests.support.logins import attempt, challenge, scram_secret
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until


async def test_counters_keys_and_made_up_salts_outlast_a_change_of_format(postgres):
    async def serve_one_login(inherited, method, password):
        settings = {"backends": [postgres.url], "listen": {"port": 0}, "workers": {"max": 1}}
        supervisor = Supervisor(validate(settings))
        await supervisor.lifecycle.start(inherited)
        try:
            _, salt = await asyncio.to_thread(challenge, supervisor.listeners, "ghost")
            await supervisor.reconfiguration.configure({"auth": {"method": method}})
            assert await asyncio.to_thread(attempt, supervisor.listeners, "keyed", password) == "keyed"
            stats, [pool] = supervisor.observer.stats(), supervisor.observer.pools()
            parts = json.loads(json.dumps((await supervisor.lifecycle.export()).parts))
        finally:
            await supervisor.lifecycle.stop()
        return salt, (stats.accept.accepted, stats.queries, pool.queries), parts

    postgres.sql(f"CREATE ROLE keyed LOGIN PASSWORD '{scram_secret('sesame')}'")
    first_salt, _, parts = await serve_one_login(None, "scram-sha-256", "sesame")
    parts["core"] |= {"layout": "another", "board": os.open(os.devnull, os.O_RDWR)}
    parts["core"]["processes"] = parts["core"]["fork_servers"] = parts["listeners"]["listeners"] = []
    # Under trust, only the key that the first client proved can open a server connection.
    salt, counted, _ = await serve_one_login(UpgradeState(parts), "trust", "")
    assert (salt, counted) == (first_salt, (4, 2, 2))
    postgres.sql("DROP ROLE keyed")


@pytest.fixture
def herd(postgres):
    with Herd(backends=[postgres.url], pool={"mode": "transaction"}, workers={"max": 3}) as herd:
        yield herd


def test_a_client_of_a_retiring_old_worker_goes_only_to_its_own_release(herd):
    async def retire_as_the_last_supervisor_did(pid):
        order = ffi.new("struct herd_retire *", {"manner": lib.HERD_RETIRE_MOVE})
        herd._pooler.supervisor.workers.with_pid(pid).send(lib.HERD_ORDER_RETIRE, order)

    with RawClient(herd.dsn()) as client:
        first = herd.clients()[0].worker
        second = [worker.pid for worker in herd.workers() if worker.pid != first][-1]
        mark_incompatible(herd, first, second)
        herd._pooler.run(retire_as_the_last_supervisor_did(first))
        wait_until(lambda: [each.worker for each in herd.clients()] == [second])
        assert client.value("SELECT 1") == "1"
        herd._pooler.run(retire_as_the_last_supervisor_did(second))
        assert client.read().sqlstate == "57P01"


def test_no_client_is_left_behind_a_pause_that_its_worker_cannot_see_end(herd):
    with RawClient(herd.dsn()) as client:
        herd.pause("postgres")
        mark_incompatible(herd, herd.clients()[0].worker)
        client.send(query("SELECT 1"))
        wait_until(lambda: herd.stats().clients.waiting)
        herd.resume()
        assert client.read().sqlstate == "57P01"
