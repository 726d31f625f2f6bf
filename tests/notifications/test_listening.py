"""Listeners that share one connection hear what they would on their own."""

import pytest

from tests.support.differential import GATE, TRANSACTION_ROUTES, as_direct, shut_gate
from tests.support.messages import SYNC, extended, query
from tests.support.waiting import wait_until

CHANNELS = "SELECT array(SELECT pg_listening_channels() ORDER BY 1)"
NAMES = ["a", "b", "A", 'q"; x', "n" * 63]


def hear_all(play, client):
    """Notify every channel from outside, and record what arrives up to a last one that it must hear."""
    client.say(CHANNELS, "LISTEN last")
    play.admin.rows("".join(f"SELECT pg_notify('{name}', 'ü');" for name in NAMES) + "NOTIFY last")
    while not client.read(until="A")[-1].body.endswith(b"last\0\0"):
        continue
    client.say("UNLISTEN last")


SCRIPTS = {
    "one by one": ["LISTEN a", "LISTEN b", "LISTEN a", "UNLISTEN a", "UNLISTEN b"],
    "names": ['LISTEN "A"', 'LISTEN A; LISTEN "q""; x"', f"LISTEN {'n' * 70}", "UNLISTEN *"],
    "rolled back": ["LISTEN a", "BEGIN; LISTEN b; UNLISTEN a; ROLLBACK", "LISTEN b; SELECT 1 / 0"],
    "savepoints": ["LISTEN a", 'BEGIN; LISTEN b; SAVEPOINT p; UNLISTEN *; LISTEN "A"; ROLLBACK TO p; COMMIT'],
    "exchanged": ["LISTEN a", "UNLISTEN a; LISTEN b; NOTIFY a; NOTIFY b"],
    "discarded": ["LISTEN a", "DISCARD ALL", "LISTEN b"],
    "its own, in order": [
        "LISTEN a; NOTIFY a, '1'",
        "NOTIFY a, '2'; LISTEN b; NOTIFY b; NOTIFY a, '3'",
        "NOTIFY b",
    ],
    "the extended protocol": [
        extended("LISTEN a") + SYNC + extended("LISTEN b") + extended("NOTIFY b") + SYNC
    ],
    "a pipeline": [
        "LISTEN a",
        query("UNLISTEN a") + query("NOTIFY a") + query("LISTEN a") + query("NOTIFY a"),
    ],
    "its own, in a pipeline": [
        "LISTEN a; LISTEN b",
        query("NOTIFY a, '1'") + query("SELECT 1") + extended("NOTIFY a, '2'") + SYNC + query("SELECT 2"),
        query("NOTIFY a, '3'") + query("UNLISTEN a") + query("NOTIFY b") + query("DISCARD ALL"),
    ],
    "stored code": [
        "CREATE FUNCTION f(t text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE reverse(t); END'",
        "SELECT f('a NETSIL')",
        "SELECT f('b NETSIL'), f('b YFITON')",
        "SELECT f('a NETSILNU')",
    ],
    "with a pin": [
        "LISTEN a; SELECT pg_advisory_lock(1)",
        "LISTEN b",
        "UNLISTEN a",
        "SELECT pg_advisory_unlock(1)",
    ],
    "another encoding": [
        "LISTEN a",
        "SET NAMES 'latin1'",
        query('LISTEN "é"; NOTIFY "é", \'ß\''.encode("latin-1")),
    ],
    "an encoding that changes with the channels": [
        "SET NAMES 'latin1'; LISTEN a",
        "SET NAMES 'utf8'; LISTEN b; SELECT pg_notify('b', chr(223))",
        "SET NAMES 'latin1'; LISTEN \"A\"; SELECT pg_notify('A', chr(223))",
    ],
    "an encoding that only the server has": [
        "LISTEN a",
        "SET NAMES 'euc_jis_2004'; LISTEN b",
        "RESET ALL; UNLISTEN a",
    ],
    "more channels than may be shared": [
        "LISTEN a",
        "DO $$BEGIN FOR n IN 1..1100 LOOP EXECUTE 'LISTEN c' || n; END LOOP; NOTIFY a; NOTIFY c7; END$$",
        "UNLISTEN *; LISTEN b",
    ],
}


@as_direct(SCRIPTS, TRANSACTION_ROUTES)
def test_script(play, steps):
    client = play.client()
    for step in steps:
        client.say(step)
        hear_all(play, client)
    play.others_see(CHANNELS)


@as_direct()
def test_nothing_arrives_in_a_transaction_and_all_arrives_before_its_end(play):
    client = play.client()
    client.say("LISTEN a; LISTEN b", "BEGIN", "SELECT 1")
    play.admin.rows("NOTIFY a, '1'; NOTIFY b; NOTIFY a, '2'")
    client.say("SELECT 2", "UNLISTEN b", "COMMIT")


@as_direct(routes=TRANSACTION_ROUTES)
def test_what_was_committed_before_an_unlisten_arrives(play):
    client = play.client()
    for _ in range(10):
        client.say("LISTEN a; LISTEN b", "TABLE items")
        play.admin.rows("NOTIFY a")
        client.say("BEGIN", "UNLISTEN a", "COMMIT")
    with shut_gate(play.admin) as reached:
        client.send(query(f"SELECT {GATE}"), query("UNLISTEN b"))
        reached()
        play.admin.rows("NOTIFY b")
    client.read(count=2)


@as_direct(routes=TRANSACTION_ROUTES)
def test_a_listener_changes_to_an_encoding_that_only_the_server_has(play):
    client = play.client()
    client.say("LISTEN a")
    play.others_see(CHANNELS, pinned=0)
    client.say("SET NAMES 'euc_jis_2004'; NOTIFY a, 'plain'")
    play.admin.rows("NOTIFY a, 'ü'")
    client.read(until="A")


def test_a_listener_that_is_behind_gets_everything_before_its_unlisten(herd, connect, admin):
    listener = connect()
    listener.rows("LISTEN a")
    wait_until(lambda: sum(client.channels for client in herd.clients()) == 1)
    admin.rows("SELECT count(pg_notify('a', n || repeat('x', 7000))) FROM generate_series(1, 2000) n")
    assert listener.sql("UNLISTEN a").kinds == "A" * 2000 + "CZ"


@as_direct(routes=TRANSACTION_ROUTES)
def test_a_function_comes_to_listen_behind_the_poolers_back(play):
    define = "CREATE OR REPLACE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN {}; END'".format
    client = play.client()
    play.admin.rows(define("NULL"))
    client.say("LISTEN a", "SELECT f()", "SELECT f()")
    play.admin.rows(define("LISTEN b; NOTIFY b"))
    client.say("SELECT f()")
    hear_all(play, client)


@pytest.mark.pgherd(pool={"shuffle": True})
def test_a_query_collects_what_was_committed_before_it(connect, admin):
    listener = connect()
    listener.rows("LISTEN a")
    for _ in range(50):
        admin.rows("NOTIFY a")
        assert "A" in listener.sql("SELECT 1").kinds


@pytest.mark.pgherd(pool={"size": 1, "shuffle": False}, workers={"max": 2})
def test_a_sender_has_the_id_that_it_knows(connect, admin):
    listener, first, second = connect(), connect(), connect()
    listener.rows("LISTEN a")
    told = int(second.value("SELECT pg_backend_pid()"))
    for sender in [first, second, admin] * 10:
        sender.rows("NOTIFY a")
    senders = [int.from_bytes(reply.body[:4]) for reply in listener.read(until="A", count=30)]
    assert senders == [first.pid, told, admin.pid] * 10


@pytest.mark.parametrize(
    "encoding", ["LATIN2", "WIN1251", "KOI8R", "ISO_8859_7", "SJIS", "EUC_JP", "GBK", "UHC", "BIG5"]
)
def test_payloads_come_in_the_clients_encoding(herd, connect, admin, encoding):
    text = {"LATIN2": "żółć", "WIN1251": "ёж", "KOI8R": "ёж", "ISO_8859_7": "λόγος", "UHC": "한글"}.get(
        encoding, "表示"
    )
    listener = connect(client_encoding=encoding)
    listener.rows("LISTEN a")
    admin.rows(f"NOTIFY a, '{text}'")
    wanted = bytes.fromhex(admin.value(f"SELECT encode(convert_to('{text}', '{encoding}'), 'hex')"))
    assert listener.read(until="A")[-1].body[4:] == b"a\0" + wanted + b"\0"
    admin.rows("NOTIFY a, '🐘'")
    assert listener.read(until="").sqlstate == "22P05"
    assert herd.stats().pins == 0
