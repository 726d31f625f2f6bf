"""What a client sends, or a time limit does, while the pooler is in the middle of something else."""

import contextlib
import os
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.differential import GATE, shut_gate
from tests.support.messages import SYNC, cancel_request, extended, parse, query, run
from tests.support.sessions import SERVER_PID
from tests.support.waiting import wait_until

ONE_WORKER = {"max": 1}
ONE_SERVER = {"mode": "transaction", "size": 1}
INSERT = "INSERT INTO items VALUES (1)"
CANCELED = "57014"


def status_of(pid):
    """The fields of a process's stat file, from its state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


@contextlib.contextmanager
def postmaster_stopped(admin):
    postmaster = int(status_of(admin.pid)[1])
    os.kill(postmaster, signal.SIGSTOP)
    try:
        wait_until(lambda: status_of(postmaster)[0] == "T")
        yield
    finally:
        os.kill(postmaster, signal.SIGCONT)


def has_unread_cancel(port):
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    unread = [int(fields[4][9:], 16) for fields in sockets if fields[1].endswith(f":{port:04X}")]
    return 16 in unread or 17 in unread  # its end of file counts as a byte


@contextlib.contextmanager
def locked(admin, table):
    """Yields a function that returns once a statement waits for the table."""
    admin.rows(f"BEGIN; LOCK {table}")
    try:
        yield lambda: wait_until(
            lambda: admin.rows(f"SELECT FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted")
        )
    finally:
        admin.rows("COMMIT")


@pytest.mark.pgherd(pool={"mode": "transaction"}, workers=ONE_WORKER)
def test_the_next_statement_waits_asleep_for_a_slow_cancel(herd, connect, admin):
    client, bystander = connect(), connect()
    (worker,) = herd.workers()
    with contextlib.ExitStack() as stack:
        canceller = stack.enter_context(socket.create_connection(client.address, client.timeout))
        stopped = stack.enter_context(contextlib.ExitStack())
        with shut_gate(admin) as wait_for_arrival:
            client.send(query(f"SELECT {GATE}"))
            wait_for_arrival()
            stopped.enter_context(postmaster_stopped(admin))
            canceller.sendall(cancel_request(client.key))
            wait_until(lambda: has_unread_cancel(urlsplit(herd.dsn(direct=True)).port))
        assert not client.read().error

        with locked(admin, "items"):
            client.send(query(INSERT))
            bystander.sync()
            wait_until(lambda: status_of(worker.pid)[0] == "S", "the worker to sleep")
            stopped.close()
            assert canceller.recv(1) == b""
    assert not client.read().error
    assert admin.value("SELECT count(*) FROM items") == "1"


@pytest.mark.pgherd(pool={"mode": "transaction"}, workers=ONE_WORKER)
def test_a_statement_that_waits_behind_a_probe_is_canceled(herd, connect, admin):
    client, bystander = connect(), connect()
    client.rows("CREATE TEMP TABLE t (); CLOSE ALL")
    wait_until(lambda: herd.stats().probes, "the first probe")
    client.rows("SELECT 1")
    with locked(admin, "pg_depend") as wait_for_probe:
        client.rows("CLOSE ALL")
        wait_for_probe()
        client.send(query(INSERT))
        bystander.sync()
        client.cancel()
    assert client.read().sqlstate == CANCELED
    assert client.value("SELECT count(*) FROM items") == "0"


@pytest.mark.pgherd(pool={"mode": "session", "query_timeout": "300ms"})
def test_a_timeout_in_a_parse_is_not_held_against_the_next_statement(connect, admin):
    client = connect()
    with locked(admin, "items"):
        first, second = (client.sync(extended("TABLE items")) for _ in range(2))
    assert (first.sqlstate, second.sqlstate, second[-1].kind) == (CANCELED, CANCELED, "Z")


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 3, "max_pinned": 1})
def test_a_client_that_is_pinned_while_it_asks_to_be_counts_once(herd, connect, admin):
    admin.rows("CREATE PROCEDURE make() LANGUAGE sql AS 'CREATE TEMP TABLE made ()'")
    first, second = connect(), connect()
    first.rows("SELECT pg_advisory_lock_shared(9)")
    assert not second.ask(query("CALL make()"), query("SELECT pg_advisory_lock_shared(9)"), count=2).error
    first.rows("DISCARD ALL")
    second.rows("DISCARD ALL")
    wait_until(lambda: herd.stats().clients.pinned == 0)
    connect().rows("SELECT pg_advisory_lock_shared(9)")


def prepared_elsewhere(connect):
    """A client with a statement that the pool's only server no longer has."""
    client = connect()
    assert not client.sync(parse("TABLE items", "all"), run("all")).error
    connect().rows("DEALLOCATE ALL")
    return client


@pytest.mark.pgherd(pool=ONE_SERVER)
@pytest.mark.parametrize("use", [run("all") + SYNC, query('EXECUTE "all"')], ids=["Bind", "EXECUTE"])
def test_a_statement_can_be_canceled_while_it_is_prepared_again(connect, admin, use):
    client = prepared_elsewhere(connect)
    with locked(admin, "items") as wait_for_arrival:
        client.send(use)
        wait_for_arrival()
        client.cancel()
        assert client.read().sqlstate == CANCELED
    replies = client.ask(use)
    assert [reply.kind for reply in replies[-2:]] == ["C", "Z"] and not replies.error


@pytest.mark.pgherd(pool=ONE_SERVER)
def test_a_server_is_reused_if_its_client_vanishes_while_a_statement_is_prepared_again(connect, admin):
    client, successor = prepared_elsewhere(connect), connect()
    server = successor.value(f"SELECT {SERVER_PID}")
    with locked(admin, "items") as wait_for_arrival:
        client.send(run("all"), SYNC)
        wait_for_arrival()
        client.vanish()
        assert successor.value(f"SELECT {SERVER_PID}") == server
