"""A process id that a client knows stands for that client, whichever server it is on."""

import pytest

from tests.support.differential import GATE, shut_gate
from tests.support.messages import SYNC, extended, parse, query, run
from tests.support.waiting import wait_until

MODES = pytest.mark.parametrize("mode", ["session", "transaction"])
IDS = pytest.mark.parametrize("asks", [False, True], ids=["start-up id", "pg_backend_pid"])
pytestmark = pytest.mark.pgherd(pool={"size": 3, "shuffle": False})


def id_of(client, asks):
    return int(client.value("SELECT pg_backend_pid()")) if asks else client.pid


def crowd(connect, count=3):
    """Take every server, so that whoever kept one has lost it. Returns the clients, each in a transaction."""
    others = [connect() for _ in range(count)]
    for other in others:
        other.rows("BEGIN; SELECT 1")
    return others


def test_a_client_is_told_one_id_for_life(connect):
    client = connect()
    mine = client.value("SELECT pg_backend_pid()")
    others = crowd(connect)
    assert mine not in [other.value("SELECT pg_backend_pid(); COMMIT") for other in others]
    assert client.value("SELECT pg_backend_pid()") == mine
    assert client.sync(extended("SELECT pg_catalog.pg_backend_pid() + 0")).rows == [(mine,)]


@IDS
def test_a_client_that_ends_itself_ends_no_other(connect, asks):
    client = connect()
    mine = id_of(client, asks)
    *others, last = crowd(connect)
    last.rows("COMMIT")
    assert client.sql(f"SELECT pg_terminate_backend({mine})", until="").sqlstate == "57P01"
    assert [other.value("SELECT 1") for other in (*others, last)] == ["1"] * 3


@IDS
@MODES
def test_an_idle_client_is_ended(herd, connect, mode, asks):
    herd.configure(pool={"mode": mode})
    victim, bystander, operator = connect(), connect(), connect()
    target = id_of(victim, asks)
    bystander.rows("BEGIN; SELECT 1")
    assert operator.value(f"SELECT pg_terminate_backend({target})") == "t"
    assert victim.read(until="").sqlstate == "57P01"
    assert bystander.value("SELECT 1") == "1"


CANCELS = {
    "a number": lambda pid: query(f"SELECT pg_cancel_backend({pid})"),
    "a string": lambda pid: query(f"SELECT pg_catalog.pg_cancel_backend('{pid}'::int)"),
    "a parameter": lambda pid: extended("SELECT pg_cancel_backend($1)", pid) + SYNC,
    "a binary parameter": lambda pid: (
        parse("SELECT pg_cancel_backend($1)", "s") + run("s", pid.to_bytes(4), binary=True) + SYNC
    ),
    "a filter": lambda pid: query(f"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = {pid}"),
}


@pytest.mark.parametrize("cancel", CANCELS.values(), ids=CANCELS)
def test_a_cancel_reaches_its_client_alone(connect, admin, cancel):
    victim, bystander, operator = connect(), connect(), connect()
    with shut_gate(admin) as wait_for_arrival:
        victim.send(query(f"SELECT {GATE}"))
        wait_for_arrival()
        bystander.send(query(f"SELECT {GATE}"))
        assert operator.ask(cancel(victim.pid)).rows == [("t",)]
        assert victim.read().sqlstate == "57014"
    assert not bystander.read().error


def test_the_server_decides_who_may_signal(herd, connect):
    superuser, clerk = connect(), connect(herd.dsn(user=herd.role))
    assert clerk.sql(f"SELECT pg_terminate_backend({superuser.pid})").sqlstate == "42501"
    assert superuser.value("SELECT 1") == "1"


def test_the_id_of_a_client_that_has_left_reaches_nobody(connect):
    gone = connect()
    stale = id_of(gone, asks=True)
    gone.close()
    *others, operator = crowd(connect)
    assert operator.value(f"SELECT pg_terminate_backend({stale}) OR pg_terminate_backend({gone.pid})") == "f"
    assert [other.value("SELECT 1") for other in others] == ["1"] * 2


@MODES
def test_a_wait_for_a_lock_shows_under_the_start_up_id(herd, connect, admin, mode):
    herd.configure(pool={"mode": mode})
    holder, waiter, watcher = connect(), connect(), connect()
    watcher.sync(parse(f"SELECT pg_isolation_test_session_is_blocked($1, '{{{holder.pid}}}')", "s"))
    holder.rows("BEGIN; LOCK items")
    assert watcher.sync(run("s", waiter.pid)).rows == [("f",)]
    waiter.send(query("TABLE items"))
    wait_until(lambda: watcher.sync(run("s", waiter.pid)).rows == [("t",)])
    holder.rows("COMMIT")
    assert not waiter.read().error
