"""The standby and the failover. The order of these tests matters."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.pgherd(audit="fail")


@pytest.fixture
def writer(session_herd, herd):
    with psycopg.connect(session_herd.dsn(), autocommit=True) as connection:
        connection.execute("CREATE TABLE notes (n int)")
        yield connection


def notes(connection):
    return [n for (n,) in connection.execute("SELECT n FROM notes ORDER BY n")]


def test_lag(writer, herd_standby):
    herd_standby.set_lag(math.inf)
    with psycopg.connect(herd_standby.dsn(), autocommit=True) as reader:
        for n in (1, 2):
            writer.execute(f"INSERT INTO notes VALUES ({n})")
            wait_until(
                lambda: (
                    reader.execute(
                        "SELECT WHERE pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()"
                    ).rowcount
                )
            )
            assert n not in notes(reader)
            herd_standby.catch_up()
            assert n in notes(reader)

        herd_standby.set_lag(0.1)
        began = time.monotonic()
        writer.execute("INSERT INTO notes VALUES (3)")
        wait_until(lambda: 3 in notes(reader))
        assert time.monotonic() - began > 0.09
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            reader.execute("DELETE FROM notes")


def test_failover(writer, herd, herd_standby, herd_failover):
    herd_standby.set_lag(60)
    writer.execute("INSERT INTO notes VALUES (1)")
    with psycopg.connect(herd.dsn()) as unlucky, ThreadPoolExecutor() as threads:
        unlucky.execute("INSERT INTO notes VALUES (2)")
        herd_failover.crash_primary()
        with pytest.raises(psycopg.OperationalError):
            unlucky.commit()
        waiting = threads.submit(writer.execute, "INSERT INTO notes VALUES (3)")
        wait_until(lambda: herd.stats().clients.waiting)
        herd_failover.promote_standby()
        waiting.result()
    for dsn in (herd.dsn(), herd.dsn(direct=True), herd_standby.dsn()):
        with psycopg.connect(dsn) as connection:
            assert notes(connection) == [1, 3]


def test_a_failover_that_loses_a_commit(writer, herd_standby, herd_failover):
    writer.execute("INSERT INTO notes VALUES (1)")
    herd_standby.disconnect()
    writer.execute("INSERT INTO notes VALUES (2)")
    herd_failover()
    assert notes(writer) == [1]


def test_the_first_server_is_back(writer, herd, pgherd_postgres):
    assert [backend.name for backend in herd.backends()] == [f"127.0.0.1:{pgherd_postgres.port}"]
    assert writer.execute("SHOW synchronous_commit").fetchone() == ("off",)
