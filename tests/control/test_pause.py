"""Pause, resume and reconnect."""

import pytest

from pgherd import Herd
from pgherd.errors import PauseError
from pgherd.testing.postgres import Postgres
from tests.support.clients import pgbench_running
from tests.support.herds import TRANSACTION_MODE, connect, server_pids, value
from tests.support.waiting import wait_until

SERVER_PID = "SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"


def is_paused(herd, database=None):
    return herd._pooler.supervisor.pauses.is_paused(database)


def wait_for_waiter(herd):
    wait_until(lambda: herd.stats().clients.waiting == 1, "a waiting client")


def test_pause_lets_transactions_finish_holds_new_ones_and_closes_servers(
    start, postgres, database, background
):
    herd = start()
    with connect(herd.dsn(database)) as busy, connect(herd.dsn(database)) as late:
        busy.execute("BEGIN; SELECT 1")
        value(late, "SELECT 1")
        pause = background(herd.pause)
        wait_until(lambda: len(server_pids(postgres, database)) == 1, "the idle server to close")
        held = background(value, late, "SELECT 2")
        wait_for_waiter(herd)
        assert value(busy, "SELECT 3") == 3
        assert not pause.done()
        busy.execute("COMMIT")
        pause.result(20)
        assert server_pids(postgres, database) == set()
        assert not held.done()
        herd.resume()
        assert held.result(20) == 2


@pytest.mark.parametrize(
    ("mode", "sql", "doing"),
    [
        ("transaction", "BEGIN", "has been idle in a transaction"),
        (
            "transaction",
            "SELECT pg_advisory_lock(1)",
            "is pinned by session advisory locks, and has been idle",
        ),
        ("transaction", "CREATE TEMP TABLE t ()", "is pinned by temporary objects, and has been idle"),
        ("session", "SELECT 1", "is in session mode, and has been idle"),
    ],
)
def test_pause_that_times_out_is_undone_and_names_who_blocked_it(mode, sql, doing, start, database):
    herd = start(pool={"mode": mode, "pause_timeout": "100ms"})
    with connect(herd.dsn(database), application_name="slowcoach") as blocker:
        blocker.execute(sql)
        pid = value(blocker, SERVER_PID)
        with pytest.raises(
            PauseError,
            match=f"undone: client .*127.0.0.1 .*'slowcoach'. {doing} for .* s on server process {pid}$",
        ):
            herd.pause()
        assert value(blocker, SERVER_PID) == pid
        with connect(herd.dsn(database)) as other:
            assert value(other, "SELECT 1") == 1


def test_resume_ends_a_pause_that_is_not_quiet_yet(start, database, background):
    herd = start()
    with connect(herd.dsn(database)) as blocker:
        blocker.execute("BEGIN")
        pause = background(herd.pause)
        wait_until(lambda: is_paused(herd))
        herd.resume()
        with pytest.raises(PauseError, match="ended by a resume"):
            pause.result(20)
    assert not is_paused(herd)


def test_one_database_is_paused_or_resumed_alone_and_changes_keep_it_so(start, database, background):
    herd = start(databases={"alias": {"dbname": database}})
    with connect(herd.dsn(database)) as unlisted, connect(herd.dsn("alias")) as listed:
        listed.execute("BEGIN")
        herd.pause(database)
        herd.configure(pool={"size": 3})
        held = background(value, unlisted, "SELECT 1")
        wait_for_waiter(herd)
        listed.execute("COMMIT")
        assert value(listed, "SELECT 2") == 2

        herd.pause()
        assert (herd.stats().paused, herd.stats().resumed) == (("*",), ())
        herd.resume(database)
        assert (herd.stats().paused, herd.stats().resumed) == (("alias", "postgres"), (database,))
        assert held.result(20) == 1
        held = background(value, listed, "SELECT 3")
        wait_for_waiter(herd)
        herd.resume()
        assert held.result(20) == 3


def test_drain_during_a_pause_sends_waiting_clients_away(start, database, background):
    herd = start()
    with connect(herd.dsn(database)) as client:
        herd.pause()
        held = background(value, client, "SELECT 1")
        wait_for_waiter(herd)
        herd.stop(drain=True)
        assert held.exception(20).sqlstate == "57P01"


def test_restart_of_postgres_during_a_pause_fails_no_transaction():
    with (
        Postgres() as server,
        Herd(backends=[server.url], pool=TRANSACTION_MODE) as herd,
        pgbench_running(herd.dsn(), "-c", 8, "-M", "extended", script="BEGIN;\nSELECT 1;\nCOMMIT;"),
    ):
        wait_until(lambda: herd.stats().transactions > 100)
        herd.pause()
        before = herd.stats().transactions
        server.restart()
        assert herd.stats().transactions == before
        herd.resume()
        wait_until(lambda: herd.stats().transactions > before + 100)


def test_reconnect_replaces_each_server_once_it_is_free(start, postgres, database):
    herd = start()
    with connect(herd.dsn(database)) as busy, connect(herd.dsn(database)) as other:
        busy.execute("BEGIN")
        in_use, idle = (value(client, SERVER_PID) for client in (busy, other))
        herd.reconnect(database)
        assert value(other, SERVER_PID) not in (in_use, idle)
        assert value(busy, SERVER_PID) == in_use
        busy.execute("COMMIT")
        wait_until(lambda: not server_pids(postgres, database) & {in_use, idle})
