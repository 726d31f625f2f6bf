"""A client that moves to another worker takes its session with it."""

import pytest

from tests.support.differential import GATE, shut_gate
from tests.support.messages import parse, query, run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.pgherd(workers={"max": 1})


def retire_workers(herd):
    async def retire(supervisor):
        for pid in pids:
            await supervisor.retire_worker(pid)

    pids = {listed.worker for listed in herd.clients()}
    herd._pooler.run(retire(herd._pooler.supervisor))
    return pids


def wait_for_move(herd, old_workers):
    wait_until(lambda: old_workers.isdisjoint(worker.pid for worker in herd.workers()))


def test_settings_statements_and_the_cancel_key_move(herd, connect, admin):
    client = connect(options="-c work_mem=5MB", application_name="mover")
    client.rows(f"SET work_mem = '6MB'; SET app.a = '{'v' * 10_000}'; SET ROLE \"{herd.role}\"")
    client.sync(parse(f"SELECT length(current_setting('app.a')), current_user -- {'x' * 500_000}", "large"))
    client.sync(parse("SELECT $1::int"))
    wait_for_move(herd, retire_workers(herd))

    assert client.sync(run("", 7), run("large")).rows == [("7",), ("10000", herd.role)]
    assert client.sync(parse("SELECT 1", "large")).sqlstate == "42P05"
    assert client.value("SHOW work_mem") == "6MB"
    client.rows("RESET ALL")
    assert client.rows("SHOW work_mem; SHOW application_name") == [("5MB",), ("mover",)]
    with shut_gate(admin) as wait_for_arrival:
        client.send(query(f"SELECT {GATE}"))
        wait_for_arrival()
        client.cancel()
        assert client.read().sqlstate == "57014"


def test_a_moved_statement_still_knows_its_row_type(herd, connect, admin):
    client = connect()
    client.sync(parse("TABLE items", "s"))
    wait_for_move(herd, retire_workers(herd))
    admin.rows("ALTER TABLE items ADD b text")
    assert client.sync(run("s")).sqlstate == "0A000"


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_transaction_and_pinned_state_outlast_a_retirement(herd, connect, mode):
    herd.configure(pool={"mode": mode})
    client = connect()
    client.rows("LISTEN a; CREATE TEMP TABLE t AS SELECT 1; COMMIT; BEGIN")
    old_workers = retire_workers(herd)
    client.rows("INSERT INTO t VALUES (2); COMMIT")
    connect().rows("NOTIFY a, 'hello'")
    assert client.read(until="A")[-1].body.endswith(b"a\0hello\0")
    assert client.rows("TABLE t") == [("1",), ("2",)]
    client.close() if mode == "session" else client.rows("DISCARD ALL")
    wait_for_move(herd, old_workers)


def test_half_a_message_is_not_lost(herd, connect):
    client = connect()
    message = query("SELECT 'whole'")
    client.send(message[:9])
    old_workers = retire_workers(herd)
    assert client.ask(message[9:]).rows == [("whole",)]
    wait_for_move(herd, old_workers)
    assert client.value("SELECT 1") == "1"
