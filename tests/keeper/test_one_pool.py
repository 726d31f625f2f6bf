"""Limits that hold across workers. Each client has a worker to itself, so all goes through the keeper."""

import os
import re
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from pgherd.testing import Postgres
from tests.keeper.site import ONE_CLIENT, Site
from tests.support.certificates import Authority
from tests.support.herds import pid_of, worker_of
from tests.support.messages import query
from tests.support.waiting import wait_until
from tests.support.workers import stopped

WORKERS = {"max": 6, **ONE_CLIENT}
STUBBORN = """DO $$ BEGIN LOOP
    BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN PERFORM nextval('cancels'); END;
END LOOP; END $$"""


def queue(site, client, sql):
    waiting = site.herd.stats().clients.waiting
    client.send(query(sql))
    wait_until(lambda: site.herd.stats().clients.waiting > waiting)


def fill(site, count, database=None):
    """Clients that each hold a connection in a transaction."""
    clients = [site.connect(database) for _ in range(count)]
    for client in clients:
        client.rows("BEGIN")
    return clients


def test_oldest_waiter_is_served_first(site):
    site.start(size=1, workers=WORKERS)
    waiters = [site.connect() for _ in range(5)]
    (holder,) = fill(site, 1)
    order = [3, 0, 4, 1, 2]
    for index in order:
        queue(site, waiters[index], "SELECT pg_catalog.txid_current()")
    holder.rows("COMMIT")
    transaction_ids = [int(waiters[index].read().rows[0][0]) for index in order]
    assert transaction_ids == sorted(transaction_ids)


def test_a_full_server_means_waiting_for_the_pools_other_connections(site):
    site.start(size=4, limit=2, workers=WORKERS)
    late = site.connect()
    holders = fill(site, 2)
    queue(site, late, "SELECT 1")
    wait_until(lambda: site.refusals() > 0)
    holders[0].rows("COMMIT")
    assert late.read().rows == [("1",)]

    site.limit_connections(4)
    late.rows("BEGIN")
    fill(site, 2)
    assert len(site.backends()) == 4


def test_a_cold_pool_that_is_larger_than_the_servers_room_fails_no_client(site):
    site.start(size=6, limit=1, workers=WORKERS)
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda _: site.connect().value("SELECT 1"), range(6))) == ["1"] * 6


def test_a_full_server_is_an_error_if_the_pool_has_no_connection(site):
    site.start(size=4, workers=WORKERS)
    site.limit_connections(0)
    assert site.connect().greeting.sqlstate == "53300"


def test_at_the_backend_limit_another_pools_idle_connection_makes_room(site):
    site.start(size=3, backend_limit=3, workers=WORKERS)
    first = fill(site, 3)
    for client in first[1:]:
        client.rows("COMMIT")
    fill(site, 2, "postgres")
    assert [len(site.backends(f"datname = '{name}'")) for name in (site.database, "postgres")] == [1, 2]
    assert site.refusals() == 0
    first[0].rows("COMMIT")


def test_a_smaller_size_takes_idle_connections_now_and_busy_ones_when_they_are_done(site):
    herd = site.start(size=4, workers=WORKERS)
    clients = fill(site, 4)
    for client in clients[2:]:
        client.rows("COMMIT")
    herd.configure(pool={"size": 1})
    wait_until(lambda: len(site.backends()) == 2)
    for client in clients[:2]:
        client.rows("COMMIT")
    wait_until(lambda: len(site.backends()) == 1)


def test_the_warm_minimum_outlives_its_workers_and_the_idle_timeout(site):
    herd = site.start(size=4, min_size=2, server_idle_timeout="50ms", workers=WORKERS)
    clients = fill(site, 4)
    all_four = site.backends()
    for client in clients:
        client.rows("COMMIT")
    wait_until(lambda: [server.worker for server in herd.servers()] == [None, None])
    kept = site.backends()
    assert len(kept) == 2 and kept < all_four

    site.postgres.sql("SELECT pg_terminate_backend($1)", kept.pop())
    wait_until(lambda: len(site.backends() - all_four) == 1)
    assert kept < site.backends()


def test_old_connections_are_replaced_while_the_keeper_has_them(site):
    site.start(size=1, min_size=1, server_idle_timeout="10ms", server_lifetime="300ms", workers=WORKERS)
    first = int(site.connect().value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"))
    wait_until(lambda: site.backends() - {first})
    assert site.refusals() == 0


def test_a_database_can_be_dropped_although_other_workers_keep_it_warm(site):
    herd = site.start(size=3, min_size=3, workers=WORKERS)
    for client in fill(site, 3):
        client.rows("COMMIT")
        client.close()
    with site.connect_as_owner("postgres") as owner:
        owner.rows(f"DROP DATABASE {site.database}")
    assert site.connect().greeting.sqlstate == "3D000"
    assert herd.stats().workers.crashed == 0


def test_max_pinned_holds_across_workers_and_the_deaths_of_keeper_and_holder(site):
    herd = site.start(size=4, max_pinned=1, workers=WORKERS)
    pinned, second, third = (site.connect(application_name=name) for name in ("pinned", "second", "third"))
    pinned.rows("PREPARE p AS SELECT")
    keeper = pid_of(herd, "keeper")
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: pid_of(herd, "keeper") not in (0, keeper))
    queue(site, second, "PREPARE p AS SELECT")
    assert third.value("SELECT 1") == "1"
    assert (herd.stats().clients.pinned, herd.stats().clients.waiting) == (1, 1)

    os.kill(worker_of(herd, "pinned"), signal.SIGKILL)
    assert second.read().kinds == "CZ"


def test_every_statement_of_a_killed_workers_pipeline_is_cancelled(site):
    herd = site.start(size=1, workers=WORKERS)
    doomed, heir = site.connect(application_name="doomed"), site.connect()
    doomed.send(query("SELECT pg_sleep(600)") * 2)
    (sleeper,) = wait_until(lambda: site.backends("wait_event = 'PgSleep'"))
    os.kill(worker_of(herd, "doomed"), signal.SIGKILL)
    assert int(heir.value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()")) != sleeper
    assert site.refusals() == 0


def test_a_backend_that_ignores_cancels_still_counts_after_the_keepers_death(site):
    herd = site.start(size=1, workers=WORKERS)
    doomed, heir = site.connect(application_name="doomed"), site.connect()
    with site.connect_as_owner(site.database) as owner:
        owner.rows("CREATE SEQUENCE cancels; GRANT ALL ON cancels TO PUBLIC")
    doomed.send(query(STUBBORN))
    (stubborn,) = wait_until(lambda: site.backends("wait_event = 'PgSleep'"))

    def wait_for_cancels(count):
        sql = "SELECT last_value FROM cancels WHERE is_called"
        wait_until(lambda: site.postgres.sql(sql, database=site.database) >= [(count,)])

    os.kill(worker_of(herd, "doomed"), signal.SIGKILL)
    wait_for_cancels(1)
    os.kill(pid_of(herd, "keeper"), signal.SIGKILL)
    queue(site, heir, "SELECT 1")
    wait_for_cancels(3)
    assert site.refusals() == 0
    site.postgres.sql("SELECT pg_terminate_backend($1)", stubborn)
    assert heir.read().rows == [("1",)]


def test_a_cancel_for_a_stopped_workers_client_is_answered(site):
    herd = site.start(size=1, workers=WORKERS)
    client = site.connect(application_name="frozen")
    worker = worker_of(herd, "frozen")
    os.kill(worker, signal.SIGSTOP)
    try:
        assert client.cancel() == b""
    finally:
        os.kill(worker, signal.SIGCONT)


def test_a_greeting_learnt_by_one_worker_spares_anothers_client_the_wait(site):
    site.start(size=1, workers=WORKERS)
    fill(site, 1)
    assert site.connect().status == "I"


def test_a_connection_that_the_keeper_has_no_descriptor_for_is_used_and_then_closed(site):
    herd = site.start(size=1, limit=2, workers=WORKERS)
    keeper = pid_of(herd, "keeper")
    limits = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (3, limits[1]))
    first, second = site.connect(), site.connect()
    unseen = first.value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()")
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, limits)
    seen = second.value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()")
    assert seen != unseen
    assert first.value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()") == seen
    assert herd.stats().workers.crashed == 0


def test_a_connection_that_has_been_handed_over_leaves_its_workers_epoll_set(site):
    """close() alone would not remove it, since the keeper has the socket open too."""

    def watched_sockets(worker):
        entries = "".join(path.read_text() for path in Path(f"/proc/{worker}/fdinfo").iterdir())
        return set(re.findall(r"^tfd:.* ino:(\w+)", entries, re.MULTILINE))

    herd = site.start(size=1, workers=WORKERS)
    first, second = site.connect(application_name="first"), site.connect()
    first.rows("BEGIN")
    while_holding = watched_sockets(worker_of(herd, "first"))
    first.rows("COMMIT")
    second.rows("BEGIN")
    wait_until(lambda: len(while_holding - watched_sockets(worker_of(herd, "first"))) == 1)


def test_a_lent_connection_that_the_keeper_has_no_descriptor_for_is_closed_by_its_home(tmp_path):
    identity = Authority(tmp_path, "authority").issue("localhost")
    with Postgres(tls=(identity.cert, identity.key)) as postgres, ExitStack() as cleanup:
        site = Site(postgres, "postgres", cleanup)
        herd = site.start(size=1, limit=2, workers=WORKERS, url=f"{postgres.url}?sslmode=require")
        keeper = pid_of(herd, "keeper")
        limits = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
        resource.prlimit(keeper, resource.RLIMIT_NOFILE, (3, limits[1]))
        first, second = site.connect(), site.connect()
        unseen = int(first.value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"))
        assert int(second.value("SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()")) != unseen
        wait_until(lambda: unseen not in site.backends())


def test_an_offer_that_finds_nobody_waiting_for_a_moment_is_not_the_last(site):
    herd = site.start(size=1, wake="all", workers={"max": 3, "clients_per_worker": 2})
    herd.configure(applications={"*": {}})  # one queue for all names
    by_worker = {}
    for client in [site.connect(application_name=str(number)) for number in range(6)]:
        by_worker.setdefault(worker_of(herd, client.parameters["application_name"]), []).append(client)
    (holder, _) = by_worker.popitem()[1]
    holder.rows("BEGIN")
    for leaver, _ in by_worker.values():
        queue(site, leaver, "SELECT 1")
    wait_until(lambda: min(c.state_for for c in herd.clients() if c.state == "waiting") > 0.1)

    # In one turn, each loses its waiter, hears the offer, and gains a waiter.
    with stopped(*by_worker):
        for leaver, _ in by_worker.values():
            leaver.vanish()
        offers = herd.stats().servers.wakeups
        holder.rows("COMMIT")
        wait_until(lambda: herd.stats().servers.wakeups >= offers + 2)
        for _, newcomer in by_worker.values():
            newcomer.send(query("SELECT 2"))
    assert [newcomer.read().rows for _, newcomer in by_worker.values()] == [[("2",)]] * 2
