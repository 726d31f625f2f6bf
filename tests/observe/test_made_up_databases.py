"""Logins to databases that do not exist leave nothing behind."""

import httpx

from pgherd import Herd
from pgherd.ipc.board_rows import read_pools
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

NAMES = 40
MAX_POOLS = 4


def test_made_up_databases_leave_no_pool_series_or_memory(postgres):
    settings = {"workers": {"max": 1}, "pool": {"max_pools": MAX_POOLS}, "api": {"port": 0}}
    with Herd(backends=[postgres.url], **settings) as herd, RawClient(herd.dsn()) as real:
        real.rows("SELECT 1")
        for number in range(NAMES):
            with RawClient(herd.dsn(f"made_up_{number}")) as client:
                assert client.greeting.sqlstate == "3D000"
            herd.stats()
        wait_until(lambda: [pool.database for pool in herd.pools()] == ["postgres"])
        metrics = httpx.get(f"{herd.api_url}/metrics", trust_env=False).text
        assert 'database="postgres"' in metrics and "made_up" not in metrics
        assert herd.stats().servers.login_failures >= NAMES

        supervisor = herd._pooler.supervisor
        assert [key.database for key in supervisor.observer._counters.by_pool] == ["postgres"]
        assert [subject.dbname for subject in supervisor.auth._lookup("")._known] == ["postgres"]
        assert supervisor.board.slot(herd.workers()[0].slot).pools_used <= MAX_POOLS + 1
        herd._pooler.run(supervisor.actions.retire_worker(herd.workers()[0].pid))

        async def names_on_board():
            return {key.database for key in read_pools(supervisor.board.handle, 0)}

        wait_until(lambda: herd._pooler.run(names_on_board()) == {"", "postgres"})
