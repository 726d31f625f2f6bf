"""A client that holds a server takes it along when its worker retires."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import pgbench_running
from tests.support.command import running_pgherd
from tests.support.differential import GATE, shut_gate
from tests.support.messages import parse, query, run
from tests.support.processes import is_alive
from tests.support.raw import RawClient
from tests.support.sessions import SERVER_PID
from tests.support.waiting import wait_until
from tests.support.workers import stopped

pytestmark = pytest.mark.pgherd(workers={"max": 1}, pool={"mode": "session", "size": 2})


def workers_of(herd):
    return {worker.pid for worker in herd.workers()}


def retire(herd, pid):
    herd._pooler.run(herd._pooler.supervisor.actions.retire_worker(pid))


def move_everyone(herd):
    (old,) = workers_of(herd)
    retire(herd, old)
    wait_until(lambda: old not in workers_of(herd))


@contextlib.contextmanager
def in_transit(herd, client):
    """The client waits in the mailbox of a stopped worker. Gives the old worker, and that one."""
    (old,) = workers_of(herd)
    client.rows("BEGIN")
    retire(herd, old)
    wait_until(lambda: workers_of(herd) - {old, 0, None})
    (new,) = workers_of(herd) - {old}
    with stopped(new):
        client.rows("COMMIT")
        wait_until(lambda: not herd.clients())
        supervisor = herd._pooler.supervisor
        wait_until(lambda: any(worker.incoming_clients for worker in supervisor.workers))
        yield old, new


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_each_client_keeps_its_own_session(herd, connect, admin, mode):
    herd.configure(pool={"mode": mode, "max_pinned": 2})
    clients = [connect(), connect()]
    admin.rows("CREATE SEQUENCE numbers")
    pids = []
    for number, client in enumerate(clients):
        client.rows(f"LISTEN c{number}; CREATE TEMP TABLE t AS SELECT {number}; SET app.n = {number}")
        client.rows("SELECT nextval('numbers')")
        pids.append(client.value("SELECT pg_backend_pid()"))
        client.sync(parse(f"SELECT {number} -- {'x' * 50_000 * number}", "named"), parse("SELECT $1::int"))

    move_everyone(herd)
    move_everyone(herd)

    for number, client in enumerate(clients):
        assert client.sync(run("", 7), run("named")).rows == [("7",), (str(number),)]
        assert client.rows("SELECT pg_backend_pid(), current_setting('app.n'), lastval(), * FROM t") == [
            (pids[number], str(number), str(number + 1), str(number))
        ]
        admin.rows(f"NOTIFY c{number}, 'hello'")
        assert client.read(until="A")[-1].body.endswith(b"hello\0")
    assert herd.stats().clients.pinned == (2 if mode == "transaction" else 0)
    with shut_gate(admin) as wait_for_arrival:
        clients[0].send(query(f"SELECT {GATE}"))
        wait_for_arrival()
        clients[0].cancel()
        assert clients[0].read().sqlstate == "57014"


def test_a_moved_server_still_counts_and_is_cleaned_for_the_next(herd, connect):
    herd.configure(pool={"size": 1, "mode": "transaction"})
    first, second = connect(), connect()
    first.rows("SELECT pg_advisory_lock(1)")
    pid = first.value(f"SELECT {SERVER_PID}")
    move_everyone(herd)
    second.send(query(f"SELECT {SERVER_PID}, pg_advisory_unlock(1)"))
    wait_until(lambda: herd.stats().clients.waiting == 1)
    first.close()
    assert second.read().rows == [(pid, "f")]


def test_a_keeper_that_starts_meanwhile_counts_the_lease(herd, connect, admin):
    herd.configure(pool={"size": 1, "mode": "transaction"})
    client = connect()
    client.rows("LISTEN news; SELECT pg_advisory_lock(1)")
    pid = client.value(f"SELECT {SERVER_PID}")
    with in_transit(herd, client) as (old, _):
        admin.rows("NOTIFY news, 'on the way'")
        workers = herd._pooler.supervisor.workers
        restarts = workers.keeper_restarts  # earlier tests have had this pooler
        os.kill(workers.keeper.pid, signal.SIGKILL)
        wait_until(lambda: workers.keeper_restarts > restarts)
        assert is_alive(old)
    assert client.read(until="A")[-1].body.endswith(b"on the way\0")
    wait_until(lambda: not is_alive(old))
    with ThreadPoolExecutor() as threads:
        others_pid = threads.submit(lambda: connect().value(f"SELECT {SERVER_PID}"))
        wait_until(lambda: sum(pool.waiting for pool in herd.pools()) == 1)
        assert client.value(f"SELECT {SERVER_PID}") == pid
        client.close()
        assert others_pid.result() == pid


def test_a_server_that_never_arrives_is_closed(herd, connect):
    herd.configure(pool={"size": 1})
    client = connect()
    pid = client.value("SELECT pg_backend_pid()")
    with in_transit(herd, client) as (old, new):
        os.kill(new, signal.SIGKILL)
    wait_until(lambda: not is_alive(old))
    assert connect().value(f"SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}") == "0"


def test_busy_sessions_move_between_their_transactions(herd):
    herd.configure(pool={"size": 4})
    # A transaction fails if its session is not the one that the client began with, or the pool has grown.
    script = """
        \\if :mine = 0
        SELECT pg_backend_pid() AS mine \\gset
        \\endif
        BEGIN;
        SELECT 1 / (count(*) <= 4 AND pg_backend_pid() = :mine)::int FROM pg_stat_activity
            WHERE datname = current_database() AND backend_type = 'client backend';
        COMMIT;
    """
    with pgbench_running(herd.dsn(), "-c", 4, "-M", "prepared", "-D", "mine=0", script=script):
        for _ in range(5):
            done = herd.stats().transactions
            wait_until(lambda done=done: herd.stats().transactions > done + 20)
            move_everyone(herd)
    assert herd.stats().servers.logins == 4


def test_a_session_outlasts_an_upgrade_and_its_old_worker(postgres, database):
    with (
        running_pgherd("--backend", postgres.url, settings={"workers.max": 1, "pool.size": 1}) as pooler,
        RawClient(pooler.dsn(postgres, database)) as client,
    ):
        client.rows("CREATE TEMP TABLE t AS SELECT pg_backend_pid()")
        (old,) = (worker["pid"] for worker in pooler.get("/v1/workers"))
        wait_until(lambda: not pooler.get("/v1/upgrade")["in_progress"], "the start to end")
        pooler.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: "upgraded from" in pooler.log())
        wait_until(lambda: not is_alive(old))
        assert client.value("SELECT pg_backend_pid = pg_backend_pid() FROM t") == "t"
        with RawClient(pooler.dsn(postgres, database)) as newcomer:  # is greeted although the pool is full
            assert newcomer.parameters == client.parameters
