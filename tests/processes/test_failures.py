"""Workers, the keeper and the fork server die or stop, and are replaced."""

import gc
import os
import random
import signal
import threading

import psycopg
import pytest

from pgherd import Herd
from pgherd.processes import backoff
from tests.support.clients import pgbench_running
from tests.support.herds import (
    connect,
    named,
    pid_of,
    server_pids,
    value,
    wait_for_sleepers,
    worker_of,
    worker_pids,
)
from tests.support.processes import descendants, is_alive
from tests.support.waiting import wait_until
from tests.support.workers import stopped


def wait_for_traffic(herd):
    before = herd.stats().transactions
    wait_until(lambda: herd.stats().transactions > before + 100, "transactions")


def wait_for_successor(herd, lost, count):
    wait_until(lambda: lost not in (pids := worker_pids(herd)) and len(pids) == count, "a successor")


def test_killed_worker_costs_only_its_own_client(start, postgres, database, background):
    herd = start(workers={"max": 3, "clients_per_worker": 1}, pool={"size": 1})
    with (
        connect(herd.dsn(database), application_name="victim") as victim,
        connect(herd.dsn(database)) as other,
    ):
        sleep = background(victim.execute, "SELECT pg_sleep(60)")
        wait_for_sleepers(postgres, database, 1)
        waiting = background(
            value, other, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        )
        wait_until(lambda: herd.stats().clients.waiting == 1)
        pid = worker_of(herd, "victim")
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(psycopg.OperationalError):
            sleep.result(20)
        assert waiting.result(20) == 1
    wait_for_successor(herd, pid, 3)
    stats = herd.stats()
    assert (stats.workers.crashed, stats.workers.spawned) == (1, 4)


def test_limit_holds_and_the_pool_recovers_while_workers_are_killed(start, postgres, database, background):
    herd = start(workers={"max": 4}, pool={"size": 3})
    dsn, is_over, counts, draw = herd.dsn(database), threading.Event(), [], random.Random(1)
    count_servers = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"
    )

    def work(seconds):
        while not is_over.is_set():
            try:
                with connect(dsn) as client:
                    while not is_over.is_set():
                        counts.append(value(client, f"SELECT ({count_servers}), pg_sleep({seconds})"))
            except psycopg.OperationalError as error:
                assert error.sqlstate is None, "only a lost connection is expected"

    clients = [background(work, seconds) for seconds in (0, 0, 0, 0, 0.01, 0.02)]
    try:
        for _ in range(6):
            seen = len(counts)
            wait_until(lambda seen=seen: len(counts) > seen + 30, "queries")
            pid = draw.choice(sorted({client.worker for client in herd.clients()}))
            os.kill(pid, signal.SIGKILL)
            wait_for_successor(herd, pid, 4)
    finally:
        is_over.set()
    for client in clients:
        client.result(20)
    assert max(counts) == 3

    with connect(dsn) as first, connect(dsn) as second, connect(dsn) as third:
        for client in (first, second, third):
            client.execute("BEGIN; SELECT 1")
        assert len(server_pids(postgres, database)) == 3


@pytest.mark.parametrize("role", ["keeper", "fork"])
def test_no_client_notices_the_death_of(role, start, database):
    herd = start(pool={"size": 2})
    workers = worker_pids(herd)
    with pgbench_running(herd.dsn(database), "-c", 6):
        for _ in range(3):
            wait_for_traffic(herd)
            pid = pid_of(herd, role)
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: pid_of(herd, role) not in (0, pid), "a successor")
        wait_for_traffic(herd)
    assert worker_pids(herd) == workers


def test_everything_killed_at_once_comes_back(start, database):
    herd = start()
    everyone = [*worker_pids(herd), pid_of(herd, "keeper"), pid_of(herd, "fork")]
    for pid in everyone:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(worker_pids(herd) - set(everyone)) == 2, "new workers")
    with connect(herd.dsn(database)) as client:
        assert value(client, "SELECT 1") == 1
    assert herd.stats().workers.crashed == 2


def test_a_worker_that_was_never_forked_is_no_crash(start):
    herd = start(workers={"max": 1})
    fork_server = pid_of(herd, "fork")
    with stopped(fork_server):
        herd.configure(workers={"max": 2})
        wait_until(lambda: herd.stats().workers.spawned == 2)
        os.kill(fork_server, signal.SIGKILL)
    wait_until(lambda: len(worker_pids(herd)) == 2)
    assert herd.stats().workers.crashed == 0


def test_crash_loop_is_slowed_down(start, caplog, monkeypatch):
    monkeypatch.setattr(backoff, "YOUNG_SECONDS", 60)
    herd = start(workers={"max": 1})
    for _ in range(6):
        (pid,) = worker_pids(herd)
        os.kill(pid, signal.SIGKILL)
        wait_for_successor(herd, pid, 1)
    assert "was killed by signal 9" in caplog.text
    assert "new processes keep failing, so the next starts in" in caplog.text


def test_stopped_worker_is_reported_then_killed_and_its_server_reclaimed(start, database, caplog):
    herd = start(workers={"clients_per_worker": 1, "unresponsive_timeout": 0.5}, pool={"size": 1})
    with connect(herd.dsn(database), application_name="stuck") as stuck, connect(herd.dsn(database)) as other:
        stuck.execute("BEGIN; SELECT 1")
        pid = worker_of(herd, "stuck")
        os.kill(pid, signal.SIGSTOP)
        assert value(other, "SELECT 1") == 1
        stuck.close()
    assert not is_alive(pid)
    assert caplog.text.index(f"worker {pid} has not answered") < caplog.text.index(
        f"worker {pid} is unresponsive"
    )


@pytest.mark.parametrize("role", ["keeper", "fork"])
def test_nothing_hangs_on_a_stopped(role, start, database):
    herd = start(workers={"max": 1, "unresponsive_timeout": 0.5})
    victim = pid_of(herd, role)
    os.kill(victim, signal.SIGSTOP)
    (worker,) = worker_pids(herd)
    os.kill(worker, signal.SIGKILL)
    wait_for_successor(herd, worker, 1)
    with connect(herd.dsn(database)) as client:
        assert value(client, "SELECT 1") == 1
    assert not is_alive(victim)


def test_stop_ends_stopped_processes_too(start):
    herd = start()
    everyone = [*worker_pids(herd), pid_of(herd, "keeper"), pid_of(herd, "fork")]
    for pid in everyone:
        os.kill(pid, signal.SIGSTOP)
    herd.stop()
    assert not any(map(is_alive, everyone))


def test_workers_hold_nothing_of_the_host(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("PGHERD_API__TOKEN", "not-for-workers")
    with open(tmp_path / "hosts-own", "w") as file:
        os.set_inheritable(file.fileno(), True)
        with Herd(backends=[postgres.url]) as herd:
            for pid in (*worker_pids(herd), pid_of(herd, "keeper")):
                held = [os.path.realpath(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
                assert not [path for path in held if "hosts-own" in path or path.endswith(".so")]
                with open(f"/proc/{pid}/environ", "rb") as environment:
                    assert b"not-for-workers" not in environment.read()


def test_every_worker_accepts_once_the_start_has_returned(postgres):
    for _ in range(5):
        with Herd(backends=[postgres.url], workers={"max": 8}) as herd:
            assert [worker.state for worker in herd.workers()] == ["spare"] * 8


def test_runs_leave_no_process_or_descriptor(postgres):
    def holdings():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), len(named("fork")), len(descendants(os.getpid()))

    def run():
        with Herd(backends=[postgres.url]) as herd:
            pid = min(worker_pids(herd))
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: herd.stats().workers.crashed)

    run()
    before = holdings()
    for _ in range(3):
        run()
    wait_until(
        lambda: all(now <= then for now, then in zip(holdings(), before, strict=True)), "all to be freed"
    )
