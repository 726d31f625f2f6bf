"""Applications share a pool, over several workers. A slow transaction here waits for a lock of the test's."""

import os
import signal

import pytest

from pgherd.config import validate
from pgherd.errors import SettingsError
from tests.keeper.site import ONE_CLIENT
from tests.support import messages
from tests.support.herds import advice_of, pid_of
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

BLOCKED = "SELECT count(*) FROM gate"


@pytest.fixture
def gate(site, postgres):
    """Until it commits, BLOCKED does not end."""
    client = site.cleanup.enter_context(RawClient(postgres.dsn(site.database)))
    client.sql("CREATE TABLE gate (); GRANT SELECT ON gate TO PUBLIC")
    site.cleanup.callback(client.sql, "DROP TABLE gate")
    client.sql("BEGIN; LOCK gate")
    return client


def connect(site, name, count):
    return [site.connect(application_name=name) for _ in range(count)]


def send(clients, sql=BLOCKED):
    for client in clients:
        client.send(messages.query(sql))


def finish(gate, clients):
    gate.sql("COMMIT")
    for client in clients:
        assert not client.read().error


def use(herd, name):
    """Servers, and waiting clients."""
    found = [one for one in herd.applications() if one.name.startswith(name)]
    return sum(one.servers for one in found), sum(one.waiting for one in found)


def warm(clients):
    for client in clients:
        client.sql("BEGIN")
    for client in clients:
        client.sql("COMMIT")


@pytest.mark.parametrize("workers", [{"max": 1}, {"max": 4}, {"max": 14, **ONE_CLIENT}], ids=str)
def test_a_burst_of_slow_transactions_leaves_room_until_the_quick_application_is_gone(site, gate, workers):
    herd = site.start(size=5, workers=workers)
    checkout, reports = connect(site, "checkout", 3), connect(site, "reports", 10)
    for client in checkout * 20:
        client.sql("SELECT 1")
    send(reports)
    wait_until(lambda: checkout[0].value("SELECT 1") and use(herd, "reports") == (4, 6))
    assert [client.value("SELECT 1") for client in checkout * 5] == ["1"] * 15
    if workers["max"] == 1:
        wait_until(lambda: use(herd, "reports") == (5, 5))
    finish(gate, reports)


def test_a_burst_leaves_room_in_a_pool_that_is_already_open(site, gate):
    herd = site.start(size=5, min_size=5, workers={"max": 1})
    reports = connect(site, "reports", 10)
    warm(reports[:5])
    checkout = connect(site, "checkout", 3)
    for client in checkout * 20:
        client.sql("SELECT 1")
    send(reports)
    wait_until(lambda: sum(use(herd, "reports")) == 10)
    assert checkout[0].value("SELECT 1") == "1"
    finish(gate, reports)


def test_a_name_for_each_connection_wins_nothing(site, gate):
    herd = site.start(size=4)
    greedy = [site.connect(application_name=f"job {number}") for number in range(12)]
    honest = connect(site, "honest", 4)
    send(greedy, "SELECT pg_sleep(0.1)")
    send(honest, "SELECT pg_sleep(0.1)")
    send(greedy + honest)
    wait_until(lambda: use(herd, "honest")[0] == 2 and len(site.backends("wait_event = 'relation'")) == 4)
    finish(gate, greedy + honest)


def test_max_servers_changes_live_outlasts_the_keeper_and_is_named_to_waiters(site, gate):
    herd = site.start(size=6, wait_notice="200ms")
    herd.configure(applications={"rep*": {"max_servers": 5}, "report*": {"max_servers": 2}})
    reports = connect(site, "report a", 3) + connect(site, "report b", 3)
    send(reports)
    wait_until(lambda: use(herd, "report") == (2, 4))
    keeper = pid_of(herd, "keeper")
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: pid_of(herd, "keeper") not in (0, keeper))

    late = site.connect(application_name="report c")
    notice = str(late.sql(BLOCKED, until="N"))
    assert "the application's max_servers allows 2, in use by" in notice.replace("\\", "")
    assert site.connect(application_name="other").value("SELECT 1") == "1"
    assert use(herd, "report") == (2, 5)
    herd.configure(applications={"report*": {"max_servers": 4}})
    wait_until(lambda: use(herd, "report") == (4, 3))
    finish(gate, [*reports, late])


@pytest.mark.parametrize("obstacle", ["pause", "size"])
def test_clients_that_their_own_pool_holds_up_leave_max_servers_to_other_pools(site, gate, obstacle):
    herd = site.start(size=4, limit=8)
    herd.configure(
        applications={"reports": {"max_servers": 2}},
        databases={"narrow": {"dbname": site.database, "pool": {"size": 1}}},
    )
    elsewhere = site.connect(application_name="reports")
    held_up = [site.connect("narrow", application_name="reports") for _ in range(3)]
    if obstacle == "pause":
        herd.configure(databases={"narrow": {"pool": {"size": 4}}})
        herd.pause("narrow")
    send(held_up)
    wait_until(lambda: use(herd, "reports") == ((0, 3) if obstacle == "pause" else (1, 2)))
    send([elsewhere])
    wait_until(lambda: use(herd, "reports") == ((1, 3) if obstacle == "pause" else (2, 2)))
    herd.resume()
    wait_until(lambda: use(herd, "reports") == (2, 2))
    finish(gate, [*held_up, elsewhere])


def test_sessions_that_move_to_another_worker_still_count_against_max_servers(site):
    herd = site.start(size=6, mode="session", workers={"max": 1})
    herd.configure(applications={"reports": {"max_servers": 2}})
    clients = connect(site, "reports", 4)
    for client in clients[:2]:
        client.sql("SELECT 1")
    send(clients[2:], "SELECT 1")
    wait_until(lambda: use(herd, "reports") == (2, 2))

    def holders():
        return {client.worker for client in herd.clients() if client.state != "waiting"}

    for _ in range(3):
        [old] = holders()
        herd._pooler.run(herd._pooler.supervisor.actions.retire_worker(old))
        wait_until(lambda old=old: len(now := holders()) == 1 and old not in now)
        assert [client.value("SELECT 1") for client in clients[:2]] == ["1", "1"]
        wait_until(lambda: use(herd, "reports") == (2, 2))
    clients[0].close()
    wait_until(lambda: use(herd, "reports") == (2, 1))


def test_a_reservation_holds_for_an_absent_application_and_advice_names_the_holder(site, gate):
    herd = site.start(size=4, wait_notice="200ms")
    herd.configure(applications={"admin": {"reserved_servers": 1}})
    reports = connect(site, "reports", 5)
    send(reports[:4])
    wait_until(lambda: use(herd, "reports") == (3, 1))
    notice = str(reports[4].sql(BLOCKED, until="N"))
    assert 'pool.size allows 4, in use by "reports" (3); the rest are kept by reserved_servers' in notice
    [finding] = [each for each in advice_of(herd) if each.code == "pool_saturated"]
    assert '"reports" uses 3' in finding.summary
    assert site.connect(application_name="admin").value("SELECT 1") == "1"
    finish(gate, reports)


def test_a_client_that_waits_for_its_turn_can_be_cancelled_either_way(site, gate):
    herd = site.start(size=4)
    herd.configure(applications={"reports": {"max_servers": 1}})
    running, by_request, by_sql = connect(site, "reports", 3)
    send([running])
    wait_until(lambda: use(herd, "reports") == (1, 0))
    send([by_request, by_sql])
    wait_until(lambda: use(herd, "reports") == (1, 2))
    by_request.cancel()
    admin, cancel = site.connect(application_name="admin"), f"SELECT pg_cancel_backend({by_sql.pid})"
    # As on a direct connection, a signal may come before the statement has begun.
    wait_until(lambda: admin.value(cancel) == "t" and use(herd, "reports") == (1, 0))
    assert all("57014" in str(client.read()) for client in (by_request, by_sql))
    finish(gate, [running])


def test_weights_divide_a_full_pool(site, gate):
    herd = site.start(size=8)
    herd.configure(applications={"heavy": {"weight": 3}})
    first, heavy, light = connect(site, "first", 8), connect(site, "heavy", 8), connect(site, "light", 8)
    for client in first:
        client.sql("BEGIN")
    send(heavy + light)
    wait_until(lambda: use(herd, "heavy") == use(herd, "light") == (0, 8))
    for client in first:
        client.close()
    wait_until(lambda: (use(herd, "heavy")[0], use(herd, "light")[0]) == (6, 2))
    finish(gate, heavy + light)


@pytest.mark.parametrize("table", ["users", "databases"])
def test_max_servers_of_a_user_or_database(site, gate, table):
    herd = site.start(size=6, wait_notice="200ms")
    name = site.role if table == "users" else site.database
    herd.configure(**{table: {name: {"max_servers": 2}}})
    clients = connect(site, "app", 4)
    send(clients[:3])
    wait_until(lambda: use(herd, "app") == (2, 1))
    assert f"{table[:-1]}'s max_servers allows 2" in str(clients[3].sql(BLOCKED, until="N")).replace("\\", "")
    herd.configure(**{table: {name: {"max_servers": 0}}})
    wait_until(lambda: use(herd, "app") == (4, 0))
    finish(gate, clients)


@pytest.mark.python_only
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"applications": {"a": {"reserved_servers": 3, "max_servers": 2}}}, "more than max_servers"),
        ({"applications": {"a": {"reserved_servers": 15}, "b": {"reserved_servers": 5}}}, "pool.size is 20"),
        (
            {"applications": {"a": {"reserved_servers": 5}}, "pool": {"backend_limit": 5}},
            "backend_limit is 5",
        ),
        ({"applications": {"a": {"weight": 0}}}, "applications.a.weight"),
        ({"users": {"a": {"max_servers": 2}}, "pool": {"min_size": 3}}, "less than the min_size"),
        ({"pool": {"backend_limit": "most"}}, 'must be "auto", or a whole number'),
    ],
)
def test_impossible_limits_are_refused(settings, reason):
    with pytest.raises(SettingsError, match=reason):
        validate(settings)
