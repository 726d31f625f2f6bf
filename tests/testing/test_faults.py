"""Aiming faults, and captures, in detail."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest

from pgherd import Herd, PgherdError, SettingsError
from pgherd.testing import TestHerd


@pytest.fixture
def connection(herd):
    with psycopg.connect(herd.dsn(), autocommit=True) as connection:
        connection.execute("CREATE TABLE items (n int)")
        yield connection


def items(herd):
    with psycopg.connect(herd.dsn(direct=True)) as direct:
        return [n for (n,) in direct.execute("SELECT n FROM items ORDER BY n")]


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("matching", ["insert  INTO\nitems", re.compile(r"^INSERT\b")])
def test_a_failure_hits_the_first_matching_statements_which_never_run(herd, connection, matching, prepare):
    fault = herd.faults.fail("40P01", matching=matching, times=2, message='it\'s "100%" \\ é')
    for n in (1, 2):
        assert connection.execute("SELECT 7").fetchone() == (7,)
        with pytest.raises(psycopg.errors.DeadlockDetected) as failure:
            connection.execute("INSERT INTO items VALUES (%s)", [n], prepare=prepare)
        assert failure.value.diag.message_primary == 'it\'s "100%" \\ é'
    connection.execute("INSERT INTO items VALUES (%s)", [3], prepare=prepare)
    assert (items(herd), fault.hits) == ([3], 2)


def test_a_failure_aborts_the_transaction(herd, connection):
    connection.execute("BEGIN")
    connection.execute("INSERT INTO items VALUES (1)")
    with herd.faults.fail("40001"), pytest.raises(psycopg.errors.SerializationFailure):
        connection.execute("SELECT 1")
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        connection.execute("SELECT 1")
    assert connection.execute("COMMIT").statusmessage == "ROLLBACK"
    assert items(herd) == []


@pytest.mark.parametrize("prepare", [False, True])
def test_a_failed_commit_ends_the_transaction_as_a_real_one_does(herd, connection, prepare):
    herd.faults.fail("40001", matching="COMMIT", times=1)
    connection.execute("BEGIN; INSERT INTO items VALUES (1)")
    with pytest.raises(psycopg.errors.SerializationFailure):
        connection.execute("COMMIT", prepare=prepare)
    assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    connection.execute("INSERT INTO items VALUES (2)")
    assert items(herd) == [2]


def test_a_failure_in_a_pipeline_undoes_what_came_before(herd, connection):
    herd.faults.fail("53100", matching="(2)")
    with pytest.raises(psycopg.errors.DiskFull), connection.pipeline():
        for n in (1, 2, 3):
            connection.execute(f"INSERT INTO items VALUES ({n})")
    assert connection.execute("SELECT count(*) FROM items").fetchone() == (0,)


def test_the_reply_is_lost_only_for_the_chosen_transaction(herd, connection):
    herd.faults.lose_commit_reply(matching="(2)")
    with connection.transaction():
        connection.execute("INSERT INTO items VALUES (1)")
    with pytest.raises(psycopg.OperationalError), connection.transaction():
        connection.execute("INSERT INTO items VALUES (2)")
    assert items(herd) == [1, 2]


async def test_a_statement_that_commits_by_itself_can_lose_its_reply(herd, connection):
    herd.faults.lose_commit_reply(matching="INSERT")
    client = await asyncpg.connect(herd.dsn())
    with pytest.raises(asyncpg.ConnectionDoesNotExistError):
        await client.execute("INSERT INTO items VALUES ($1)", 1)
    assert items(herd) == [1]


def test_a_stalled_statement_runs_once_the_fault_is_undone(herd, connection):
    with ThreadPoolExecutor() as threads:
        with herd.faults.stall(matching="INSERT") as fault:
            insert = threads.submit(connection.execute, "INSERT INTO items VALUES (1)")
            fault.wait_for_hits()
            with psycopg.connect(herd.dsn()) as other:
                assert other.execute("SELECT count(*) FROM items").fetchone() == (0,)
            assert not insert.done()
        insert.result()
    assert items(herd) == [1]


def test_a_stalled_statement_can_be_cancelled_and_never_runs(herd, connection):
    with ThreadPoolExecutor() as threads, herd.faults.stall(matching="INSERT") as fault:
        insert = threads.submit(connection.execute, "INSERT INTO items VALUES (1)")
        fault.wait_for_hits()
        connection.cancel()
        assert isinstance(insert.exception(10), psycopg.errors.QueryCanceled)
    assert connection.execute("SELECT count(*) FROM items").fetchone() == (0,)


def test_latencies_add_up(herd, connection):
    herd.faults.add_latency(0.03)
    herd.faults.add_latency(0.02, matching="SELECT")
    began = time.monotonic()
    connection.execute("SELECT 1")
    assert time.monotonic() - began >= 0.05


def test_an_idle_client_outlives_dropped_servers(herd, connection):
    herd.configure(pool={"shuffle": False})
    before = {server.pid for server in herd.servers()}
    herd.faults.drop_servers()
    pid = "SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"
    assert before and connection.execute(pid).fetchone()[0] not in before


def test_bad_aims_are_refused(herd):
    for sqlstate in ("4001", "00000", "40001'"):
        with pytest.raises(ValueError, match="not the SQLSTATE of an error"):
            herd.faults.fail(sqlstate)
    with pytest.raises(ValueError, match="times must be at least 1"):
        herd.faults.stall(times=0)
    with pytest.raises(PgherdError, match="there is no worker"):
        herd.faults.kill_worker(2**22 + 1)


def test_only_a_pooler_started_for_testing_has_faults(postgres):
    assert not hasattr(Herd(backends=[postgres.url]), "faults")
    with pytest.raises(SettingsError, match="testing: unknown setting"):
        Herd(backends=[postgres.url], testing=True)
    with (
        TestHerd(backends=[postgres.url]) as herd,
        psycopg.connect(herd.dsn(), autocommit=True) as connection,
    ):
        herd.faults.fail("40001")
        with pytest.raises(psycopg.errors.SerializationFailure):
            connection.execute("SELECT 1")


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_a_statement_that_never_ran_is_no_part_of_the_next_transaction(herd, mode, prepare):
    herd.configure(pool={"mode": mode})
    herd.faults.fail("40001", matching="'hit'")
    statements = ["SELECT 'hit'", "SELECT 1 / 0", "SELECT 'next'"]  # the second fails in planning
    with psycopg.connect(herd.dsn(), autocommit=True) as connection, herd.capture() as seen:
        for sql in statements[:2]:
            with pytest.raises(psycopg.DatabaseError):
                connection.execute(sql, prepare=prepare)
        connection.execute(statements[2], prepare=prepare)
    assert seen.transactions == [[sql] for sql in statements]


async def test_a_capture_has_what_passed_inside_its_block_whatever_the_driver(herd, connection):
    with herd.capture() as seen:
        with connection.transaction():
            connection.execute("INSERT INTO items VALUES (%s)", [1])
        assert seen.statements == ["BEGIN", "INSERT INTO items VALUES ($1)", "COMMIT"]
        other = await asyncpg.connect(herd.dsn(user=herd.role))
        for _ in range(2):
            await other.fetch("SELECT n FROM items")
        await other.close()
    connection.execute("SELECT 'too late'")

    select = "SELECT n FROM items"
    assert seen.queries == ["INSERT INTO items VALUES ($1)", select, select]
    assert seen.transactions == [["BEGIN", "INSERT INTO items VALUES ($1)", "COMMIT"], [select], [select]]
    assert [(login.user, login.database) for login in seen.connections] == [(herd.role, herd.database)]
