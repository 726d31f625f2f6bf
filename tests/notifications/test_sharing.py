"""The shared connection: what it costs, what it outlasts, and how its listeners hear of a gap."""

import contextlib
import itertools
import os
import signal
import threading

import pytest

from tests.support.raw import RawClient
from tests.support.waiting import wait_until

pytestmark = pytest.mark.pgherd(pool={"size": 2, "shuffle": False}, workers={"max": 2})

BACKENDS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
SHARED = f"{BACKENDS} AND application_name = 'pgherd notifier'"


def listen(connect, count, channel="jobs"):
    listeners = [connect() for _ in range(count)]
    for listener in listeners:
        listener.rows(f"LISTEN {channel}")
    return listeners


def await_sharing(herd, count):
    """For a moment after its first LISTEN, a client still hears through its own server connection."""
    wait_until(lambda: sum(client.channels > 0 for client in herd.clients()) == count)


def payloads_until_end(listener):
    payloads = []
    while payloads[-1:] != ["end"]:
        reply = listener.read(until="A")[-1]
        assert reply.kind == "A", payloads[-3:]
        payloads.append(reply.body[4:].split(b"\0")[1].decode())
    return payloads[:-1]


@contextlib.contextmanager
def counting(herd):
    """Notifies "jobs" with 0, 1, 2 and so on from outside, and then with "end". Yields what has been sent."""
    sent, stop = [], threading.Event()

    def count():
        with RawClient(herd.dsn(direct=True)) as sender:
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                sender.rows(f"NOTIFY jobs, '{number}'")
                sent.append(str(number))
            sender.rows("NOTIFY jobs, 'end'")

    thread = threading.Thread(target=count)
    thread.start()
    try:
        wait_until(lambda: sent)
        yield sent
    finally:
        stop.set()
        thread.join()


def test_listeners_of_all_users_share_one_connection_while_there_are_any(herd, connect, admin):
    listeners = [*listen(connect, 20), connect(herd.dsn(user=herd.role))]
    listeners[-1].rows("LISTEN jobs; LISTEN other")
    wait_until(lambda: sum(client.channels for client in herd.clients()) == 22)
    admin.rows("NOTIFY jobs, 'end'")
    assert [payloads_until_end(listener) for listener in listeners] == [[]] * 21
    stats = herd.stats()
    assert (stats.pins, stats.notifications.listeners, stats.notifications.deliveries) == (0, 21, 21)
    assert stats.notifications.channels == 2
    assert len(admin.rows(SHARED)) == stats.notifications.connections == 1
    for listener in listeners:
        listener.close()
    wait_until(lambda: not admin.rows(SHARED) and herd.stats().notifications.channels == 0)


def replace_workers(herd, admin):
    old = {worker.pid for worker in herd.workers()}
    for pid in old:
        herd._pooler.run(herd._pooler.supervisor.actions.retire_worker(pid))
    wait_until(lambda: not old & {worker.pid for worker in herd.workers()})


def replace_connection(herd, admin):
    old = admin.rows(SHARED)
    herd.reconnect()
    wait_until(lambda: len(new := admin.rows(SHARED)) == 1 and new != old)


def kill_keeper(herd, admin):
    workers = herd._pooler.supervisor.workers
    restarts = workers.keeper_restarts
    os.kill(wait_until(lambda: workers.keeper and workers.keeper.pid), signal.SIGKILL)
    wait_until(lambda: workers.keeper_restarts > restarts)


def pause(herd, admin):
    herd.pause()
    assert admin.rows(BACKENDS + " AND query NOT LIKE 'NOTIFY jobs%'") == admin.rows(SHARED)
    herd.resume()


@pytest.mark.parametrize("change", [replace_workers, replace_connection, kill_keeper, pause])
def test_nothing_is_missed_or_repeated(herd, connect, admin, change):
    listeners = listen(connect, 4)
    await_sharing(herd, 4)
    with counting(herd) as sent:
        for _ in range(2):
            change(herd, admin)
    assert [payloads_until_end(listener) for listener in listeners] == [sent] * 4


@pytest.mark.pgherd(pool={"shuffle": False}, workers={"max": 1, "unresponsive_timeout": "1min"})
def test_a_crowd_that_changes_workers_in_a_flood_misses_nothing(herd, connect, admin):
    listeners = listen(connect, 40)
    await_sharing(herd, 40)
    (old,) = herd.workers()
    workers = herd._pooler.supervisor.workers

    async def replace(pid):  # without waiting for its answer
        workers.replace(workers.with_pid(pid))

    os.kill(old.pid, signal.SIGSTOP)
    try:
        admin.rows("NOTIFY jobs, 'first'")
        herd._pooler.run(replace(old.pid))
        admin.rows("SELECT count(pg_notify('jobs', n || repeat('x', 7000))) FROM generate_series(1, 400) n")
        admin.rows("NOTIFY jobs, 'end'")
    finally:
        os.kill(old.pid, signal.SIGCONT)
    sent = ["first", *(f"{n}{'x' * 7000}" for n in range(1, 401))]
    assert all(payloads_until_end(listener) == sent for listener in listeners)


def test_a_listener_that_works_and_changes_its_channels_misses_nothing(herd, connect):
    (listener,) = listen(connect, 1)
    replies = []
    with counting(herd) as sent:
        for sql in ["LISTEN other", "SELECT 1", "BEGIN", "SELECT 1", "COMMIT", "UNLISTEN other"] * 15:
            replies += listener.sql(sql)
        heard = [reply.body[9:-1].decode() for reply in replies if reply.kind == "A"]
    assert heard + payloads_until_end(listener) == sent


def test_a_new_listener_hears_an_unbroken_run(herd, connect):
    with counting(herd) as sent:
        listeners = [connect() for _ in range(10)]
        starts = [(len(sent), listener.sql("LISTEN jobs"), len(sent)) for listener in listeners]
        wait_until(lambda: len(sent) > starts[-1][2] + 2)
    for listener, (before, replies, after) in zip(listeners, starts, strict=True):
        heard = [reply.body[9:-1].decode() for reply in replies if reply.kind == "A"] + payloads_until_end(
            listener
        )
        assert before <= int(heard[0]) <= after + 1 and heard == sent[int(heard[0]) :]


@pytest.mark.parametrize("lost", ["connection", "notifier"])
def test_a_gap_ends_the_listeners_and_no_one_else(herd, connect, admin, lost):
    listeners, bystander = listen(connect, 3), connect()
    await_sharing(herd, 3)
    listeners[0].rows("BEGIN")
    if lost == "connection":
        admin.rows(f"SELECT pg_terminate_backend(pid) FROM ({SHARED}) shared")
    else:
        os.kill(herd._pooler.supervisor.notifiers.current.pid, signal.SIGKILL)
    for listener in listeners:
        error = listener.read(until="").error
        assert (error["S"], error["C"]) == ("FATAL", "08006") and "may have been missed" in error["M"]
    bystander.rows("LISTEN jobs")
    admin.rows("NOTIFY jobs, 'end'")
    assert payloads_until_end(bystander) == []


def test_a_listener_that_does_not_read_is_ended_alone(herd, connect, admin):
    reader, stuck = listen(connect, 2)
    await_sharing(herd, 2)
    stuck.rows("BEGIN")
    for _ in range(5):
        admin.rows("SELECT count(pg_notify('jobs', n || repeat('x', 7000))) FROM generate_series(1, 500) n")
        assert len(reader.read(until="A", count=500)) == 500
    assert stuck.read(until="").sqlstate == "54000"
    wait_until(lambda: herd.stats().notifications.backlog_bytes == 0)


def test_a_listener_is_pinned_while_the_shared_connection_cannot_be_opened(herd, connect, admin, postgres):
    listener = connect()
    listener.rows("BEGIN")
    postgres.sql(f'ALTER DATABASE "{herd.database}" ALLOW_CONNECTIONS false')
    listener.rows("LISTEN jobs; COMMIT")
    admin.rows("NOTIFY jobs, 'end'")
    assert payloads_until_end(listener) == []
    wait_until(lambda: [client.pinned_by for client in herd.clients()] == [("listen",)])
    postgres.sql(f'ALTER DATABASE "{herd.database}" ALLOW_CONNECTIONS true')
    wait_until(lambda: [(client.pinned_by, client.channels) for client in herd.clients()] == [((), 1)])
    admin.rows("NOTIFY jobs, 'end'")
    assert payloads_until_end(listener) == []


def test_the_shared_connection_counts_toward_the_backends_limit(herd, connect, admin):
    herd.configure(pool={"size": 3, "backend_limit": 3})
    listen(connect, 1)
    await_sharing(herd, 1)
    first, second, third = connect(), connect(), connect()
    first.rows("BEGIN")
    second.rows("BEGIN")
    herd.configure(pool={"wait_timeout": "200ms"})
    assert third.sql("SELECT 1").sqlstate == "53300"
    assert len(admin.rows(BACKENDS)) == 3


def test_a_new_primary_ends_the_listeners_and_serves_the_next(herd, connect, herd_failover):
    listeners = listen(connect, 2)
    await_sharing(herd, 2)
    herd_failover()
    assert [listener.read(until="").sqlstate for listener in listeners] == ["08006"] * 2
    (listener,) = listen(connect, 1)
    await_sharing(herd, 1)
    connect().rows("NOTIFY jobs, 'end'")
    assert payloads_until_end(listener) == []
