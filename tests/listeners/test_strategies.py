import itertools
import os
import random
import signal

import pytest

from pgherd.config import validate
from pgherd.listeners.auto import AutoChoice, Reading
from pgherd.listeners.strategy import choose_strategy
from tests.support.clients import pgbench, pgbench_running
from tests.support.raw import RawClient
from tests.support.waiting import wait_until
from tests.support.workers import (
    STRATEGIES,
    begin_login,
    context_switches,
    finish_login,
    loads,
    one_client_workers,
    stopped,
    wait_for_clients,
    wait_until_asleep,
    waiters,
)


def visit(herd, connect, times):
    """One client after another, each when all is quiet again."""
    pids = [worker.pid for worker in herd.workers()]
    for _ in range(times):
        client = connect(herd)
        wait_until_asleep(pids)
        client.close()
        wait_for_clients(herd, 0)
        wait_until_asleep(pids)


@pytest.mark.parametrize("per_worker", [1, 3])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_place_is_filled_and_then_clients_queue(start_herd, connect, strategy, per_worker):
    herd = start_herd(workers={"max": 4, "clients_per_worker": per_worker}, accept={"strategy": strategy})
    clients = [connect(herd) for _ in range(4 * per_worker)]
    assert loads(herd) == [per_worker] * 4

    with begin_login(herd) as latecomer:
        wait_until(lambda: herd.stats().listen.queued == 1)
        assert herd.stats().workers.spare == 0
        clients[1].close()
        finish_login(latecomer)
        assert loads(herd) == [per_worker] * 4


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_many_client_workers_end_up_evenly_loaded(start_herd, connect, strategy):
    herd = start_herd(workers={"max": 4}, accept={"strategy": strategy})
    clients = [connect(herd) for _ in range(40)]
    wait_until(lambda: (now := loads(herd))[-1] - now[0] <= 2 and sum(now) == 40)
    assert all(client.value("SELECT 1") == "1" for client in clients)


@pytest.mark.parametrize(("strategy", "used"), [("serial", [2] * 6), ("lifo", [0, 0, 0, 0, 0, 12])])
def test_token_goes_round_or_stays_with_a_few(start_herd, connect, strategy, used):
    herd = start_herd(workers=one_client_workers(6), accept={"strategy": strategy})
    visit(herd, connect, 12)
    assert sorted(worker.accepted for worker in herd.workers()) == used
    assert len(waiters(herd)) == 1


def test_switching_at_random_under_load_fails_no_connection(start_herd):
    herd = start_herd(workers=one_client_workers(6))
    choices = random.Random(1)
    with pgbench_running(herd.dsn(), "-C", "-c", 8, "-j", 8):
        for _ in range(100):
            strategy = choices.choice(STRATEGIES)
            herd.configure(accept={"strategy": strategy, "wake": choices.choice(["one", "all"])})
            before = herd.stats().accept
            assert before.strategy == strategy
            wait_until(lambda before=before: herd.stats().accept.accepted > before.accepted)
    wait_until(lambda: herd.stats().listen.queued == 0)
    assert herd.stats().workers.crashed == 0


@pytest.mark.parametrize("strategy", ["serial", "lifo"])
def test_token_is_taken_from_a_dead_or_stopped_holder(start_herd, connect, strategy):
    herd = start_herd(workers=one_client_workers(4, unresponsive_timeout=0), accept={"strategy": strategy})
    visit(herd, connect, 1)
    (holder,) = wait_until(lambda: waiters(herd))
    with stopped(holder):
        connect(herd).close()
        wait_for_clients(herd, 0)
    wait_until(lambda: len(waiters(herd)) == 1)
    os.kill(waiters(herd)[0], signal.SIGKILL)
    for _ in range(4):
        connect(herd)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_one_running_worker_among_stopped_ones_is_found(start_herd, connect, strategy):
    herd = start_herd(workers=one_client_workers(6, unresponsive_timeout=0), accept={"strategy": strategy})
    pids = [worker.pid for worker in herd.workers()]
    del pids[3]
    with stopped(*pids):
        assert connect(herd).value("SELECT 1") == "1"
    for _ in range(5):
        connect(herd)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_workers_are_recycled(start_herd, connect, strategy):
    herd = start_herd(workers=one_client_workers(3, retire_after_clients=4), accept={"strategy": strategy})
    assert pgbench(herd.dsn(), "-C", "-c", 2, "-j", 2, "-t", 12, script="SELECT 1") == 24
    wait_until(lambda: herd.stats().workers.retired >= 4)

    herd.configure(workers={"retire_after_clients": 0, "idle_timeout": "30ms"})
    client = connect(herd)
    (used,) = wait_until(lambda: [worker.pid for worker in herd.workers() if worker.clients])
    client.close()
    wait_until(lambda: used not in [worker.pid for worker in herd.workers()])
    wait_until(lambda: herd.stats().workers.spare == 3)
    assert herd.stats().workers.crashed == 0


def test_auto_follows_the_workers_and_its_threshold(start_herd):
    herd = start_herd(workers=one_client_workers(4), accept={"auto_threshold": 4})
    assert (herd.stats().accept.strategy, herd.stats().accept.effective) == ("auto", "lifo")
    assert len(wait_until(lambda: waiters(herd))) == 1
    herd.configure(accept={"auto_threshold": 5})
    assert herd.stats().accept.effective == "exclusive"
    assert len(waiters(herd)) == 4
    herd.configure(accept={"auto_threshold": 1}, workers={"clients_per_worker": 0})
    assert herd.stats().accept.effective == "exclusive"


def test_wakeups_of_a_herd_agree_with_the_kernel(start_herd, connect):
    herd = start_herd(workers=one_client_workers(60), accept={"strategy": "herd"})
    pids = [worker.pid for worker in herd.workers()]
    visit(herd, connect, 1)
    before, switches_before = herd.stats(), context_switches(pids)
    visit(herd, connect, 10)
    accept = (herd.stats() - before).accept
    assert accept.accepted == 10
    assert accept.empty_wakeups == accept.wakeups - 10 > 300
    assert accept.wakeups == pytest.approx(context_switches(pids) - switches_before, rel=0.2)


def test_a_large_herd_is_counted_over_several_readings(start_herd, connect, monkeypatch):
    monkeypatch.setattr("pgherd.listeners.counters.LOOKS_IN_TURN", 4)
    monkeypatch.setattr("pgherd.listeners.counters.EXACT_SLOTS", 4)
    herd = start_herd(workers=one_client_workers(20), accept={"strategy": "herd"})
    visit(herd, connect, 3)
    readings = [herd.stats().accept.empty_wakeups for _ in range(8)]
    assert readings == sorted(readings)
    assert readings[0] < readings[-1] >= 3 * 10


def test_wake_all_offers_the_token_to_every_waiter(start_herd, connect):
    herd = start_herd(workers=one_client_workers(12), accept={"strategy": "serial"})
    empty_wakeups = {}
    for wake in ("one", "all"):
        herd.configure(accept={"wake": wake})
        before = herd.stats()
        visit(herd, connect, 5)
        empty_wakeups[wake] = (herd.stats() - before).accept.empty_wakeups
    assert empty_wakeups["one"] <= 2 * 5
    assert empty_wakeups["all"] >= 10 * 5


@pytest.mark.python_only
def test_auto_does_not_switch_each_time_the_count_crosses_its_threshold():
    settings = validate({"workers": one_client_workers(100), "accept": {"auto_threshold": 10}})
    strategy, chosen = "", []
    for count in (9, 10, 9, 5, 4, 9):
        chosen.append(strategy := choose_strategy(settings, count, strategy))
    assert chosen == ["exclusive", "lifo", "lifo", "lifo", "exclusive", "exclusive"]


def choices_under(wasted, *, first, workers, servers, rate=4000, ticks=12):
    """`wasted` gives each strategy's empty wake-ups and hand-overs for one connection."""
    choice, in_use, chosen, empty, handovers = AutoChoice(), first, [], 0, 0
    for tick in range(ticks):
        choice.look(in_use, Reading(tick / 4, tick * rate // 4, empty, handovers, workers, servers))
        chosen.append(in_use := choice.strategy or in_use)
        empty += wasted[in_use][0] * rate / 4
        handovers += wasted[in_use][1] * rate / 4
    return [strategy for strategy, _ in itertools.groupby(chosen)]


@pytest.mark.python_only
def test_auto_settles_on_what_wastes_fewer_wakeups():
    cold = {"exclusive": (0.4, 0.7), "lifo": (0.8, 0)}
    warm = {"exclusive": (0.2, 0), "lifo": (0.8, 0)}
    level = {"exclusive": (0.6, 0), "lifo": (0.9, 0)}
    assert choices_under(cold, first="exclusive", workers=50, servers=10) == ["exclusive", "lifo"]
    assert choices_under(cold, first="lifo", workers=400, servers=32) == ["lifo"]
    assert choices_under(warm, first="lifo", workers=100, servers=100) == ["lifo", "exclusive"]
    assert choices_under(warm, first="exclusive", workers=32, servers=32) == ["exclusive"]
    assert choices_under(level, first="exclusive", workers=8, servers=8) == ["exclusive", "lifo", "exclusive"]
    assert choices_under(cold, first="exclusive", workers=50, servers=10, rate=20, ticks=99) == ["exclusive"]


def test_auto_leaves_exclusive_when_connections_need_hand_overs(start_herd):
    herd = start_herd(workers=one_client_workers(8), pool={"size": 1, "mode": "transaction"})
    assert herd.stats().accept.effective == "exclusive"

    def visit_in_pairs():
        for _ in range(20):
            with RawClient(herd.dsn()) as first, RawClient(herd.dsn()) as second:
                assert first.value("SELECT 1") == second.value("SELECT 1")
        return herd.stats().accept.effective == "lifo"

    wait_until(visit_in_pairs)
