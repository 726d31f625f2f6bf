"""A server login that fails while the pool has connections that work."""

import pytest

from pgherd import Herd
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

POOL = {"mode": "transaction", "size": 2, "shuffle": False}


@pytest.mark.pgherd(pool=POOL, workers={"max": 1})
def test_a_refused_login_fails_no_one_who_can_wait_for_a_connection(herd, connect, postgres):
    holder, waiter = connect(), connect()
    name = holder.value("BEGIN; SELECT current_database()")
    postgres.sql(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
    waiter.send(query("SELECT 1"))
    wait_until(lambda: herd.stats().servers.login_failures > 0)
    holder.rows("COMMIT")
    assert waiter.read().rows == [("1",)]


def test_an_old_failure_to_connect_is_not_blamed_for_a_full_pool(postgres, tmp_path_factory):
    link = tmp_path_factory.mktemp("s") / "l"
    link.symlink_to(postgres.directory)
    backend = f"postgresql://postgres:{postgres.password}@/?host={link}&port={postgres.port}"
    with (
        Herd(backends=[backend], listen={"port": 0}, pool=POOL, workers={"max": 1}) as herd,
        RawClient(herd.dsn()) as holder,
        RawClient(herd.dsn()) as waiter,
    ):
        holder.rows("BEGIN")
        herd.configure(pool={"failover_timeout": "50ms"})
        link.unlink()
        assert waiter.sql("SELECT 1").sqlstate == "57P03"
        herd.configure(pool={"size": 1, "wait_timeout": "100ms"})
        link.symlink_to(postgres.directory)
        wait_until(lambda: waiter.sql("SELECT 1").sqlstate == "53300")
