"""One pool over many workers, under pgbench. FULL_SIZE=1 runs the long versions; -s shows their figures."""

import os
import random
import signal
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from pgherd.testing.postgres import Postgres
from tests.keeper.site import FULL_SIZE, ONE_CLIENT, Site
from tests.support.clients import pgbench_running
from tests.support.herds import pid_of
from tests.support.messages import query
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

SECONDS = 10 if FULL_SIZE else 1
CROWD = 200 if FULL_SIZE else 30


def check_fairness(site, counts, in_order=True):
    stats = site.herd.stats()
    print(
        f"\n{stats.transactions} transactions, {stats.servers.handovers} hand-overs,",
        f"{stats.servers.logins} logins;",
        f"for each client: least {min(counts)}, median {statistics.median(counts)}, most {max(counts)}",
    )
    assert site.refusals() == 0
    assert min(counts) >= max(1, statistics.median(counts) / 3 if in_order else 1)
    return stats


def test_busy_workers_share_a_pool_fairly(site):
    site.start(size=10, workers={"max": 4})
    stats = check_fairness(site, site.load(1000 if FULL_SIZE else 400, 2 * SECONDS))
    assert stats.servers.logins == 10


def test_a_steady_load_takes_few_hand_overs(site):
    def after_more(transactions):
        for _ in range(transactions // 1000):
            goal = site.herd.stats().transactions + 1000
            wait_until(lambda goal=goal: site.herd.stats().transactions >= goal)
        return site.herd.stats()

    site.start(size=10, workers={"max": 4})
    with pgbench_running(site.dsn(), "-c", 400):
        settled = after_more(4000)  # until then, connections move to where the clients have landed
        steady = after_more(15_000) - settled
    print(f"\n{steady.transactions} transactions, {steady.servers.handovers} hand-overs")
    assert steady.servers.handovers < steady.transactions / 100


def test_one_connection_serves_all_workers(site):
    site.start(size=1, workers={"max": 4})
    check_fairness(site, site.load(1000 if FULL_SIZE else 100, SECONDS))


@pytest.mark.parametrize("wake", ["one", "all"])
def test_one_client_workers_take_turns(site, wake):
    site.start(size=10 if FULL_SIZE else 3, wake=wake, workers={"max": CROWD, **ONE_CLIENT})
    counts = site.load(CROWD, SECONDS)
    stats = check_fairness(site, counts, in_order=wake == "one")
    print(stats.servers)
    assert (stats.servers.empty_wakeups > 0) == (wake == "all")


def test_tls_connections_are_lent_and_not_reopened(tmp_path):
    files = (tmp_path / "server.crt", tmp_path / "server.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    with Postgres(tls=files) as postgres, ExitStack() as cleanup:
        site = Site(postgres, "postgres", cleanup)
        size, seconds = (10, 30) if FULL_SIZE else (3, 1)
        site.start(size=size, workers={"max": CROWD, **ONE_CLIENT}, url=f"{postgres.url}?sslmode=require")
        stats = check_fairness(site, site.load(CROWD, seconds))
        assert stats.servers.logins <= size + seconds + 2
        assert all(server.tls for server in site.herd.servers())

        # The stock dies with the keeper; what is lent is declared by two workers, and goes on.
        clients = [site.connect() for _ in range(2 * size)]
        for client in clients[:size]:
            client.rows("BEGIN")
        assert any(server.relayed for server in site.herd.servers())
        os.kill(pid_of(site.herd, "keeper"), signal.SIGKILL)
        for client in clients[size:]:
            client.send(query("SELECT 1"))
        for client in clients[:size]:
            client.rows("COMMIT")
        assert [client.read().rows for client in clients[size:]] == [[("1",)]] * size
        assert site.refusals() == 0


def test_random_deaths_cost_only_the_dead_workers_clients(site):
    size, workers, kills = (10, 40, 100) if FULL_SIZE else (4, 10, 8)
    herd = site.start(size=size, workers={"max": workers, **ONE_CLIENT})
    chooser = random.Random(1)
    victims, failed = set(), set()
    done = []

    def work(index):
        attempt = 0
        while not done:
            attempt += 1
            name = f"{index}.{attempt}"
            # A worker that is killed during a login has a client that the test cannot name.
            with suppress(OSError), RawClient(site.dsn(), application_name=name) as client:
                while client.status and not done:
                    replies = client.sql(f"SELECT '{name}', pg_sleep({0.05 if index % 3 == 0 else 0})")
                    if replies.error or replies[-1].kind != "Z":
                        failed.add(name)
                        break
                    assert replies.rows[0][0] == name

    with ThreadPoolExecutor(workers) as threads:
        running = [threads.submit(work, index) for index in range(workers)]
        try:
            for _ in range(kills):
                goal = herd.stats().transactions + 20
                wait_until(lambda goal=goal: herd.stats().transactions > goal)
                living = wait_until(lambda: [c for c in herd.clients() if c.application_name not in victims])
                victim = chooser.choice([client for client in living if client.state == "active"] or living)
                victims.add(victim.application_name)
                os.kill(victim.worker, signal.SIGKILL)
        finally:
            done.append(True)
        for thread in running:
            thread.result()

    print(f"\n{kills} workers killed, {len(failed)} clients failed")
    assert failed and failed <= victims
    for _ in range(size):
        site.connect().rows("BEGIN")
    assert (len(site.backends()), site.refusals()) == (size, 0)


def test_no_client_notices_the_keepers_deaths(site):
    herd = site.start(size=4, limit=-1, workers={"max": 4})
    with ThreadPoolExecutor(1) as threads:
        load = threads.submit(site.load, 200 if FULL_SIZE else 20, SECONDS)
        killed, kills = set(), 20 if FULL_SIZE else 3
        while not load.done():
            goal = herd.stats().transactions + (2000 if FULL_SIZE else 200)
            wait_until(lambda goal=goal: herd.stats().transactions > goal or load.done())
            if len(killed) < kills and (keeper := pid_of(herd, "keeper")) and keeper not in killed:
                killed.add(keeper)
                os.kill(keeper, signal.SIGKILL)
    print(f"\n{len(killed)} keepers killed")
    assert min(load.result()) > 0
    wait_until(lambda: len(site.backends()) <= 4)
