import contextlib

from pgherd.scaling import component as scaling
from tests.support.clients import pgbench_running
from tests.support.waiting import wait_until
from tests.support.workers import begin_login, finish_login, loads, one_client_workers, wait_for_clients


def wait_for_workers(herd, count):
    wait_until(lambda: len(herd.workers()) == count and herd.stats().workers.starting == 0)


def test_burst_is_met_without_the_tick(start_herd, monkeypatch):
    monkeypatch.setattr(scaling, "TICK_SECONDS", 3600)
    herd = start_herd(workers=one_client_workers(200), spare={"strategy": "gentle"})
    assert len(herd.workers()) == 7
    with contextlib.ExitStack() as stack:
        for connection in [stack.enter_context(begin_login(herd)) for _ in range(80)]:
            finish_login(connection)
        wait_until(lambda: herd.stats().workers.spare >= 5)
        assert herd.stats().workers.total < 120


def test_coldest_spares_are_retired_and_clients_stay_put(start_herd, connect):
    herd = start_herd(
        workers=one_client_workers(8), accept={"strategy": "serial"}, spare={"min": 1, "max": 2}
    )
    staying = connect(herd)
    for _ in range(2):
        connect(herd).close()
    wait_for_clients(herd, 1)
    used = {worker.pid for worker in herd.workers() if worker.accepted}
    herd.configure(spare={"strategy": "aggressive", "delay": "10ms"})
    wait_for_workers(herd, 3)
    assert {worker.pid for worker in herd.workers()} == used
    assert staying.value("SELECT 1") == "1"
    assert herd.stats().clients.moved == 0


def test_retiring_at_once_under_load_fails_no_connection(start_herd):
    herd = start_herd(
        workers=one_client_workers(30), spare={"strategy": "aggressive", "min": 1, "max": 1, "delay": 0}
    )
    with pgbench_running(herd.dsn(), "-C", "-c", 6, "-j", 6):
        wait_until(lambda: herd.stats().workers.retired >= 20)
    assert herd.stats().workers.crashed == 0


def test_no_workers_are_added_for_clients_beyond_max_clients(start_herd):
    herd = start_herd(workers=one_client_workers(100), listen={"max_clients": 2}, spare={"strategy": "lazy"})
    with contextlib.ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(begin_login(herd))
        wait_until(lambda: herd.stats().listen.queued == 28)
        herd.configure(spare={"delay": "1h"})
        assert herd.stats().workers.total <= 2 + 7


def test_lowering_max_below_the_clients_lets_workers_run_empty(start_herd, connect):
    herd = start_herd(workers=one_client_workers(6))
    clients = [connect(herd) for _ in range(6)]
    herd.configure(workers={"max": 2})
    assert all(client.value("SELECT 1") == "1" for client in clients)
    assert loads(herd) == [1] * 6
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(begin_login(herd))
        for client in clients:
            client.close()
        wait_for_workers(herd, 2)
        assert (loads(herd), herd.stats().listen.queued) == ([1, 1], 4)


def test_load_adds_workers_and_then_moves_clients_off_them(start_herd, connect):
    herd = start_herd(workers={"max": 3}, spare={"strategy": "load", "utilisation": 0.01})
    clients = [connect(herd) for _ in range(9)]
    with pgbench_running(herd.dsn(), "-c", 4):
        wait_for_workers(herd, 3)
        wait_until(lambda: loads(herd)[0] >= 3)
    herd.configure(spare={"utilisation": 0.99, "delay": "10ms"})
    wait_for_workers(herd, 1)
    assert all(client.value("SELECT 1") == "1" for client in clients)
