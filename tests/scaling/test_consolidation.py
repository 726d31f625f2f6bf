import os
import signal
import socket
import stat
from pathlib import Path

import pytest

from pgherd.processes import moving_clients as moving
from pgherd.scaling import churn, consolidation, consolidation_plan
from pgherd.scaling import component as scaling
from tests.support.clients import pgbench_running
from tests.support.waiting import wait_until
from tests.support.workers import loads, stopped, wait_for_clients, waiters

# A crossed reply or a lost setting divides by zero.
OWN_STATE = r"""
SELECT set_config('app.me', (:client_id)::text, false);
SELECT current_setting('app.me')::int AS me \gset
SELECT 1 / ((:me)::int = (:client_id)::int)::int;
"""


@pytest.fixture(autouse=True)
def _at_any_pace(monkeypatch):
    """Any traffic is steady and no worker is busy, however fast or slow the machine is."""
    monkeypatch.setattr(scaling, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(churn, "HIGH_CONNECTIONS_PER_SECOND", 1)
    for module in consolidation, consolidation_plan:
        monkeypatch.setattr(module, "STEADY_QUERIES_PER_SECOND", 1)
    set_marks(monkeypatch, 100)


def set_marks(monkeypatch, cpu):
    for name in "BUSY", "ROOMY", "UNEVEN":
        monkeypatch.setattr(consolidation_plan, name, cpu)


def host_of(herd):
    with pgbench_running(herd.dsn(), "-c", 4):
        wait_until(lambda: loads(herd)[-1] == 4 and len(waiters(herd)) == 1)
    wait_for_clients(herd, 0)
    return waiters(herd)[0]


def test_busy_clients_gather_with_their_state_and_spread_when_their_host_is_hot(start_herd, monkeypatch):
    herd = start_herd(workers={"max": 3}, pool={"size": 4}, accept={"strategy": "exclusive"})
    with pgbench_running(herd.dsn(), "-c", 12, "-M", "prepared", script=OWN_STATE):
        wait_until(lambda: sum(loads(herd)) == 12 and loads(herd)[0] >= 3)
        herd.configure(accept={"strategy": "auto"})
        wait_until(lambda: loads(herd) == [0, 0, 12] and len(waiters(herd)) == 1)
        set_marks(monkeypatch, 0.001)
        wait_until(lambda: loads(herd)[0] > 0 and len(waiters(herd)) == 3)


@pytest.mark.parametrize("workers", [2, 3])
def test_a_host_without_room_is_sent_no_more_clients(start_herd, monkeypatch, workers):
    monkeypatch.setattr(moving, "clients_that_fit", lambda: 8)
    herd = start_herd(workers={"max": workers}, accept={"strategy": "exclusive"})
    with pgbench_running(herd.dsn(), "-c", 11):
        wait_until(lambda: sum(loads(herd)) == 11 and loads(herd)[-1] <= 8)
        herd.configure(accept={"strategy": "auto"})
        wait_until(lambda: herd.stats().clients.moved > 30)
        assert loads(herd)[-1] <= 8


def test_a_retiring_worker_sends_its_clients_to_the_emptiest(start_herd, connect, monkeypatch):
    monkeypatch.setattr(scaling, "TICK_SECONDS", 3600)
    herd = start_herd(workers={"max": 3, "clients_per_worker": 4})
    for _ in range(12):
        connect(herd)
    workers = herd._pooler.supervisor.workers.active
    for worker, once_chosen in zip(workers, [*workers[1:], workers[0]], strict=True):
        worker.sends_clients_to = once_chosen
    herd.configure(workers={"max": 2, "clients_per_worker": 0})
    wait_until(lambda: loads(herd) == [6, 6])


def test_idle_clients_stay_where_they_are(start_herd, connect):
    herd = start_herd(workers={"max": 2})
    for _ in range(10):
        connect(herd)
    wait_until(lambda: loads(herd)[0] >= 4 and min(client.state_for for client in herd.clients()) > 0.3)
    before = {client.id: client.worker for client in herd.clients()}
    with pgbench_running(herd.dsn(), "-c", 6):
        wait_until(lambda: len(waiters(herd)) == 1)
        target = waiters(herd)[0]
        wait_until(lambda: [c.worker for c in herd.clients() if c.id not in before] == [target] * 6)
        assert {client.id: client.worker for client in herd.clients() if client.id in before} == before


@pytest.mark.parametrize(
    "change",
    [
        {"accept": {"strategy": "exclusive"}},
        {"pool": {"mode": "session"}},
        {"databases": {"reports": {"pool": {"mode": "session"}}}},
    ],
    ids=["another strategy", "session mode", "one database in session mode"],
)
def test_all_workers_accept_again(start_herd, change):
    herd = start_herd(workers={"max": 3})
    host_of(herd)
    herd.configure(**change)
    wait_until(lambda: len(waiters(herd)) == 3)


def test_a_stopped_host_keeps_no_new_client_waiting(start_herd, connect):
    herd = start_herd(workers={"max": 2, "unresponsive_timeout": 0})
    with stopped(host_of(herd)):
        assert connect(herd, database="template1").value("SELECT 1") == "1"


def test_a_stopped_host_is_sent_no_client(start_herd, connect):
    herd = start_herd(workers={"max": 2, "unresponsive_timeout": "1s"})
    with stopped(host_of(herd)):
        client = connect(herd, database="template1")  # whose pool the target has no part of
        wait_until(lambda: client.value("SELECT 1") == "1" and herd.stats().workers.crashed == 1)
    assert client.value("SELECT 2") == "2"


def test_a_killed_host_is_replaced(start_herd, connect):
    herd = start_herd(workers={"max": 2})
    target = host_of(herd)
    os.kill(target, signal.SIGKILL)
    wait_until(lambda: herd.stats().workers.crashed == 1 and len(waiters(herd)) == 2)
    assert connect(herd).value("SELECT 1") == "1"


def test_accepts_are_deferred_only_while_clients_churn(start_herd):
    herd = start_herd()

    def defers():
        for fd in map(int, os.listdir("/proc/self/fd")):
            try:
                if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                    continue  # fromfd() would leak its copy
                with socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as each:
                    if each.getsockname() == ("127.0.0.1", herd.port):
                        return each.getsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT) > 0
            except OSError:
                continue
        raise AssertionError("the listening socket is not in this process")

    assert not defers()
    with pgbench_running(herd.dsn(), "-C", "-c", 2):
        wait_until(defers)
        with socket.create_connection(("127.0.0.1", herd.port)) as silent:
            accepted = f":{silent.getsockname()[1]:04X} 01 "  # its far end, once established
            wait_until(lambda: accepted in Path("/proc/net/tcp").read_text())
    wait_until(lambda: not defers())
