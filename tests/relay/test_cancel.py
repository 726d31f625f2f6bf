"""A cancel hits its own client's statement and nothing else; so does a client's vanishing."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.differential import GATE, as_direct, shut_gate
from tests.support.messages import (
    GSS_REQUEST,
    PROTOCOL_3_2,
    SSL_REQUEST,
    SYNC,
    copy_data,
    extended,
    parse,
    query,
    run,
)
from tests.support.sessions import SERVER_PID
from tests.support.waiting import wait_until

WAIT = f"SELECT {GATE}"
INSERT = "INSERT INTO items VALUES (1)"
CANCELED = "57014"
WAITING_PID = "SELECT pid FROM pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"


@as_direct({"plain": [], "after SSL": [SSL_REQUEST]})
def test_a_cancel_ends_one_statement_of_a_pipeline(play, requests):
    client = play.client()
    with shut_gate(play.admin) as wait_for_arrival:
        client.send(extended(WAIT), extended(INSERT), SYNC, query("TABLE items"))
        wait_for_arrival()
        # PostgreSQL signals its process twice for one request, and the second could hit the next statement.
        pid = int(play.admin.value(WAITING_PID))
        os.kill(pid, signal.SIGSTOP)
        try:
            play.note(client.cancel(requests))
        finally:
            os.kill(pid, signal.SIGCONT)
        client.read(count=2)


@as_direct()
def test_a_stale_or_wrong_key_hits_nobody(play):
    idle, gone, busy = play.client(), play.client(), play.client()
    idle.say("SELECT 1")
    gone.say("SELECT 1")
    gone.close()
    with shut_gate(play.admin) as wait_for_arrival:
        busy.send(query(WAIT))
        wait_for_arrival()
        play.note(idle.cancel(), gone.cancel(), busy.cancel(key=busy.key[:-1] + bytes([busy.key[-1] ^ 1])))
    busy.read()
    idle.say("SELECT 2")


@pytest.mark.pgherd(workers={"max": 4, "clients_per_worker": 1})
def test_a_cancel_works_through_any_worker(connect, admin):
    clients = [connect(), connect(version=PROTOCOL_3_2)]
    assert [len(client.key) > 8 for client in clients] == [False, True]
    with shut_gate(admin) as wait_for_arrival:
        for client in clients * 2:
            client.send(query(WAIT))
            wait_for_arrival()
            client.cancel()
            assert client.read().sqlstate == CANCELED


def test_a_cancel_needs_no_room_in_the_pool_and_ends_what_holds_up_a_pause(herd, connect, admin):
    herd.configure(pool={"size": 1})
    running, held = connect(), connect()
    with ThreadPoolExecutor(1) as thread, shut_gate(admin) as wait_for_arrival:
        running.send(query(WAIT))
        wait_for_arrival()
        pausing = thread.submit(herd.pause)
        wait_until(lambda: all(pool.paused for pool in herd.pools()))
        running.cancel()
        assert running.read().sqlstate == CANCELED
        pausing.result()
    held.send(query(INSERT))
    wait_until(lambda: herd.stats().clients.waiting == 1)
    held.cancel()
    assert held.read().sqlstate == CANCELED
    herd.resume()
    assert held.rows("TABLE items") == []


def test_refused_encryption_is_followed_by_a_login_or_a_cancel(connect):
    client = connect(requests=[GSS_REQUEST, SSL_REQUEST])
    assert client.answers == client.cancel([GSS_REQUEST, SSL_REQUEST]) == b"NN"
    assert client.value("SELECT 1") == "1"


def test_keys_are_positive_and_all_different(connect):
    clients = [connect() for _ in range(20)]
    assert all(client.pid > 0 for client in clients)
    assert len({client.pid for client in clients}) == len({client.key[4:] for client in clients}) == 20


@pytest.mark.pgherd(pool={"size": 1})
@pytest.mark.parametrize(
    "request_", [query(INSERT), parse(INSERT, "s") + run("s") + SYNC], ids=["simple", "extended"]
)
def test_a_queued_client_is_canceled_and_its_query_never_runs(herd, connect, request_):
    holder, queued = connect(), connect()
    holder.rows("CREATE TABLE items (id int); COMMIT; BEGIN")
    queued.send(request_)
    wait_until(lambda: herd.stats().clients.waiting == 1)
    queued.cancel()
    replies = queued.read()
    assert (replies.kinds, replies.sqlstate) == ("EZ", CANCELED)
    holder.rows("COMMIT")
    assert queued.rows("TABLE items") == []
    assert queued.sync(run("s")).sqlstate == "26000"


@pytest.mark.pgherd(pool={"size": 1})
def test_a_late_cancel_never_hits_the_next_client_or_the_poolers_statements(connect):
    hasty, other = connect(application_name="hasty"), connect()
    other.rows("SET app.a = 1")
    for _ in range(40):
        hasty.send(query("SET app.a = 2"))
        other.send(query("SELECT current_setting('app.a'), pg_sleep(0.002)"))
        hasty.cancel()
        assert hasty.read().sqlstate in (None, CANCELED)
        assert other.read().rows == [("1", "")]
    assert hasty.value("SHOW application_name") == "hasty"


@pytest.mark.pgherd(pool={"size": 1})
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_vanished_clients_query_is_canceled_and_its_server_reused(herd, connect, admin, mode):
    herd.configure(pool={"mode": mode})
    client = connect()
    server = client.value(f"BEGIN; {INSERT}; SELECT {SERVER_PID}")
    with shut_gate(admin) as wait_for_arrival:
        client.send(query(WAIT))
        wait_for_arrival()
        client.vanish()
        assert connect().rows(f"SELECT {SERVER_PID}, count(*) FROM items") == [(server, "0")]


@pytest.mark.pgherd(pool={"size": 1})
def test_a_vanished_clients_pipeline_skips_no_transaction_and_loses_its_last(herd, connect, admin):
    client, successor = connect(), connect()
    server = client.value(f"SELECT {SERVER_PID}")
    with shut_gate(admin) as wait_for_arrival:
        client.send(
            query(f"INSERT INTO items SELECT 1 FROM {GATE}"),
            query("INSERT INTO items VALUES (2)"),
            query("INSERT INTO items SELECT 3 FROM pg_sleep(60)"),
        )
        wait_for_arrival()
        client.vanish()
        wait_until(lambda: herd.stats().clients.total == 1)
    assert successor.rows(f"SELECT id, {SERVER_PID} FROM items") == [("1", server), ("2", server)]


@pytest.mark.pgherd(pool={"size": 1})
def test_a_vanished_clients_pipeline_that_is_stuck_is_given_up(connect, admin):
    client, successor = connect(), connect()
    with shut_gate(admin) as wait_for_arrival:
        client.send(query("BEGIN"), query(WAIT), query(INSERT), query("COMMIT"))
        wait_for_arrival()
        client.vanish()
        assert successor.rows("TABLE items") == []


@pytest.mark.pgherd(pool={"size": 1}, workers={"max": 1})
@pytest.mark.parametrize("ending", ["vanishes", "loses its worker"])
def test_no_transaction_of_a_pipeline_commits_after_one_that_was_canceled(herd, connect, admin, ending):
    client = connect()
    server = client.value(f"SELECT {SERVER_PID}")
    with shut_gate(admin) as wait_for_arrival:
        client.send(query(f"INSERT INTO items SELECT 1 FROM {GATE}"), query("INSERT INTO items VALUES (2)"))
        wait_for_arrival()
        if ending == "vanishes":
            client.vanish()
        else:
            os.kill(herd.workers()[0].pid, signal.SIGKILL)
        wait_until(lambda: not admin.rows(f"SELECT FROM pg_stat_activity WHERE pid = {server}"))
    assert admin.rows("TABLE items") == []


UNFINISHED = {
    "half a message": query(INSERT + " " * 1_000_000)[:-10],
    "half a parameter": extended("INSERT INTO items VALUES (length($1))", "x" * 1_000_000)[:-100],
    "a batch with no sync": extended(INSERT),
    "a copy": query("COPY items FROM STDIN") + copy_data("1\n"),
    "a result that it does not read": query(
        f"{INSERT}; SELECT repeat('x', 1000) FROM generate_series(1, 100000)"
    ),
}


@pytest.mark.pgherd(pool={"size": 1})
@pytest.mark.parametrize("data", UNFINISHED.values(), ids=UNFINISHED)
def test_what_a_vanished_client_left_unfinished_is_undone(herd, connect, admin, data):
    client = connect()
    client.send(data)
    wait_until(lambda: any(listed.server_pid for listed in herd.clients()))
    client.vanish()
    assert connect().sql("SELECT count(*) FROM items").rows == [("0",)]


@pytest.mark.pgherd(pool={"size": 1})
def test_a_long_result_that_nobody_reads_fails_although_the_first_cancel_missed(connect, admin):
    miss = f"DO $$ BEGIN PERFORM {GATE}; EXCEPTION WHEN query_canceled THEN END $$"
    client = connect()
    with shut_gate(admin) as wait_for_arrival:
        client.send(query(f"{miss}; {INSERT}; SELECT repeat('x', 100000) FROM generate_series(1, 300)"))
        wait_for_arrival()
        client.vanish()
        assert connect().rows("TABLE items") == []


@pytest.mark.pgherd(pool={"size": 1})
def test_a_client_that_vanishes_in_the_queue_runs_nothing(herd, connect, admin):
    holder, queued = connect(), connect()
    holder.rows("BEGIN")
    queued.send(query(INSERT))
    wait_until(lambda: herd.stats().clients.waiting == 1)
    queued.vanish()
    wait_until(lambda: herd.stats().clients.total == 1)
    holder.rows("COMMIT")
    assert holder.rows("TABLE items") == []
