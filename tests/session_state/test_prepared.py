"""Prepared statements follow their client, with the replies and errors of a direct connection."""

import pytest

from tests.support.differential import TRANSACTION_ROUTES, as_direct
from tests.support.messages import FLUSH, SYNC, bind, close, describe, execute, extended, parse, query, run
from tests.support.raw import RawClient
from tests.support.sessions import SERVER_STATEMENTS
from tests.support.waiting import wait_until

FAIL = extended("SELECT 1 / 0")
ONE, TWO = parse("SELECT 1", "s"), parse("SELECT 'two'", "s")
USE = describe("s") + run("s") + SYNC
STAR = parse("SELECT * FROM items", "s") + SYNC
OTHER_PATH = 'SET search_path = "Other, one"'

SCRIPTS = {
    "described and run later": [
        parse("SELECT $1, $2::text", "s", [20]) + SYNC,
        describe("s") + SYNC,
        run("s", 1, 2) + SYNC,
    ],
    "one text under two names": [
        ONE + parse("SELECT 1", "t") + SYNC,
        close("s") + run("t") + SYNC,
        run("t") + SYNC,
        USE,
    ],
    "one text with other types": [
        parse("SELECT $1", "s", [23]) + parse("SELECT $1", "t", [25]) + SYNC,
        run("s", "01") + run("t", "01") + SYNC,
    ],
    "a name that is taken": [ONE + SYNC, TWO + SYNC, ONE + SYNC, USE],
    "a name taken in the same batch": [ONE + TWO + run("s") + SYNC, USE],
    "a bad text under a taken name": [ONE + SYNC, parse("SELEC", "s") + SYNC, USE],
    "a taken name fails a transaction": [ONE + SYNC, "BEGIN", TWO + SYNC, "SELECT 1", "END"],
    "an unknown name undoes its batch": [
        extended("INSERT INTO items VALUES (1)") + run("s") + SYNC,
        "TABLE items",
    ],
    "an unknown name fails a transaction": ["BEGIN", describe("s") + SYNC, "SELECT 1", "END"],
    "errors show the client's name": [
        parse("SELECT $1::int", "mine") + SYNC,
        run("mine") + SYNC,
        run("mine", "x") + SYNC,
    ],
    "long names agree in 63 bytes": [
        parse("SELECT 1", "n" * 63 + "a") + SYNC,
        run("n" * 63 + "b") + SYNC,
        parse("SELECT 2", "n" * 70) + SYNC,
    ],
    "odd names": [
        parse("SELECT 1", 'é "%s"') + parse("SELECT 2", "pgherd_1") + SYNC,
        run('é "%s"') + run("pgherd_1") + SYNC,
        run("pgherd") + SYNC,
    ],
    "a skipped parse": [FAIL + ONE + SYNC, USE, TWO + SYNC, USE],
    "a skipped close": [ONE + SYNC, FAIL + close("s") + SYNC, USE],
    "a skipped close and parse": [ONE + SYNC, FAIL + close("s") + TWO + run("s") + SYNC + USE, USE],
    "a skipped bind": [ONE + SYNC, FAIL + run("s") + SYNC + USE],
    "a parse outlives its failed batch": [ONE + FAIL + SYNC, USE],
    "a failed parse, and another at once": [parse("SELEC", "s") + SYNC + TWO + SYNC + USE, USE],
    "a failed parse, and its use at once": [parse("TABLE absent", "s") + SYNC + USE],
    "a parse outlives a rollback": ["BEGIN", ONE + SYNC, "ROLLBACK", USE],
    "in a failed transaction": [
        ONE + SYNC,
        "BEGIN; SELECT 1 / 0",
        USE,
        run("s") + SYNC,
        parse("SELECT 2", "t") + SYNC,
        "END",
        USE,
        run("t") + SYNC,
    ],
    "closed in a failed transaction": [ONE + SYNC, "BEGIN; SELECT 1 / 0", close("s") + SYNC, "END", USE],
    "a prepared rollback": [parse("ROLLBACK", "s") + SYNC, "BEGIN; SELECT 1 / 0", USE, "SELECT 1"],
    "a prepared transaction's ends": [
        parse("BEGIN ISOLATION LEVEL SERIALIZABLE", "b") + parse("END", "e") + ONE + SYNC,
        run("b") + run("s") + run("e") + SYNC,
    ],
    "isolation is set before any snapshot": [
        "SET work_mem = '5MB'",
        parse("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "s") + SYNC,
        "BEGIN",
        run("s") + SYNC,
        "SHOW transaction_isolation",
        "END",
    ],
    "a portal outlives its statement": [
        parse("VALUES (1), (2)", "s") + SYNC,
        "BEGIN",
        bind("s", portal="p") + execute("p", 1) + close("s") + TWO + SYNC,
        execute("p") + USE,
        "END",
    ],
    "unnamed across syncs": [
        parse("SELECT $1::int") + SYNC,
        run("", 1) + SYNC,
        describe() + run("", 2) + SYNC,
    ],
    "unnamed beside named": [ONE + SYNC, parse("SELECT 2") + SYNC, run("s") + run() + SYNC],
    "unnamed replaced": [parse("SELECT 1") + SYNC, parse("SELECT 2") + SYNC, run() + SYNC],
    "unnamed never parsed": [run() + SYNC, describe() + SYNC],
    "unnamed closed": [parse("SELECT 1") + SYNC, close() + SYNC, run() + SYNC],
    "unnamed ended by a query": [parse("SELECT 1") + SYNC, "SELECT 2", run() + SYNC],
    "unnamed ended by a failed parse": [parse("SELECT 1") + SYNC, parse("SELEC") + SYNC, run() + SYNC],
    "unnamed spared by a skipped parse": [
        parse("SELECT 1") + SYNC,
        run("absent") + parse("SELECT 2") + SYNC,
        run() + SYNC,
    ],
    "unnamed spared by deallocate all": [
        parse("DEALLOCATE ALL", "s") + parse("SELECT 1") + SYNC,
        run("s") + SYNC,
        run() + SYNC,
    ],
    "unnamed outlives a probe": [
        extended("SELECT set_config('app.a', $1, false)", 1) + SYNC,
        run("", 2) + SYNC,
        "SHOW app.a",
    ],
    "executed by sql": [
        parse("SELECT $1::int + 1", "s") + SYNC,
        "EXECUTE s(1)",
        "EXECUTE S(2); EXECUTE s(3)",
        "EXECUTE s",
        "EXPLAIN (COSTS off) EXECUTE s(1)",
    ],
    "executed by sql in a statement": [
        ONE + SYNC,
        parse("EXECUTE s", "t") + SYNC,
        describe("t") + run("t") + SYNC,
        extended("CREATE TABLE made AS EXECUTE s") + SYNC,
    ],
    "executed by sql, then replaced": [
        ONE + SYNC,
        "EXECUTE s",
        close("s") + TWO + SYNC,
        "EXECUTE s",
        close("s") + SYNC,
        "EXECUTE s",
    ],
    "named like one made by sql, and faulty too": [
        "PREPARE s AS SELECT 1",
        parse("SELEC", "s") + SYNC,
        "BEGIN; SELECT 1 / 0",
        ONE + SYNC,
        "ROLLBACK",
        ONE + SYNC,
    ],
    "executed in a block": [ONE + SYNC, "DO $$BEGIN EXECUTE 'EXECUTE s'; END$$"],
    "deallocated": [
        parse("SELECT 1", "S 1") + ONE + SYNC,
        'DEALLOCATE PREPARE "S 1"',
        run("S 1") + SYNC,
        USE,
        'DEALLOCATE "S 1"',
    ],
    "deallocated by a statement that sql executes": [
        ONE + parse("DEALLOCATE s", "t") + parse("DEALLOCATE u", "u") + SYNC,
        "EXECUTE t; EXECUTE u; SELECT 1 / 0",
        USE,
        "DEALLOCATE u",
    ],
    "prepared by a statement that sql executes": [
        ONE + parse("PREPARE s AS SELECT 2", "t") + SYNC,
        "EXECUTE t",
        USE,
    ],
    "deallocated while another deallocate is only bound": [
        ONE + parse("SELECT 2", "t") + SYNC,
        "BEGIN",
        parse("DEALLOCATE t") + bind(portal="p") + SYNC,
        "DEALLOCATE s",
        "COMMIT",
        run("t") + SYNC,
        USE,
    ],
    "deallocated by a statement": [ONE + SYNC, extended("DEALLOCATE s") + TWO + USE, USE],
    "deallocated, and parsed at once": [ONE + SYNC, query("DEALLOCATE s") + TWO + USE, USE],
    "deallocated before an error": [
        ONE + parse("SELECT 2", "t") + SYNC,
        "DEALLOCATE s; SELECT 1 / 0; DEALLOCATE t",
        USE,
        run("t") + SYNC,
    ],
    "deallocated for good despite a rollback": [ONE + SYNC, "BEGIN", "DEALLOCATE s", "ROLLBACK", USE],
    "not deallocated in a failed transaction": [
        ONE + SYNC,
        "BEGIN; SELECT 1 / 0",
        "DEALLOCATE s",
        "DEALLOCATE ALL",
        "END",
        USE,
    ],
    "all deallocated": [ONE + SYNC, "DEALLOCATE ALL", USE, TWO + SYNC, USE],
    "all deallocated within a batch": [
        ONE + SYNC,
        run("s") + extended("DEALLOCATE ALL") + ONE + run("s") + SYNC,
        USE,
    ],
    "all discarded": [ONE + SYNC, query("DISCARD ALL") + USE, ONE + USE, "DISCARD PLANS", USE],
    "a discard that is refused": [ONE + SYNC, "BEGIN", "DISCARD ALL", "END", USE],
    "sql prepare of a taken name": [ONE + SYNC, "PREPARE s AS SELECT 2", USE],
    "a parse of a name that sql took": ["PREPARE s AS SELECT 2", ONE + SYNC, USE],
    "a statement of sql, bound and closed": [
        "PREPARE s (int) AS SELECT $1",
        describe("s") + run("s", 1) + SYNC,
        close("s") + SYNC,
        "EXECUTE s(1)",
    ],
    "a column is added": [
        STAR,
        USE,
        "ALTER TABLE items ADD b text",
        USE,
        run("s") + SYNC,
        close("s") + STAR,
        USE,
    ],
    "a column changes its type": [
        STAR,
        "ALTER TABLE items ALTER id TYPE text",
        run("s") + SYNC,
        "ALTER TABLE items ALTER id TYPE int USING 1",
        USE,
    ],
    "a changed row type runs nothing": [
        parse("INSERT INTO items VALUES (1) RETURNING *", "s") + SYNC,
        "ALTER TABLE items ADD b text",
        run("s") + SYNC,
        "TABLE items",
    ],
    "a changed row type fails a transaction": [
        STAR,
        "ALTER TABLE items ADD b text",
        "BEGIN",
        run("s") + SYNC,
        "SELECT 1",
        "END",
    ],
    "old and new meaning side by side": [
        STAR,
        "ALTER TABLE items ADD b text",
        parse("SELECT * FROM items", "t") + SYNC,
        describe("t") + run("t") + SYNC,
        run("s") + SYNC,
        run("t") + SYNC,
    ],
    "a table is made anew": [
        STAR,
        "DROP TABLE items",
        run("s") + SYNC,
        "CREATE TABLE items AS SELECT 7 AS id",
        USE,
    ],
    "a parse sees that a table is gone": [
        STAR,
        USE,
        "DROP TABLE items",
        parse("SELECT * FROM items", "t") + SYNC,
    ],
    "parameters keep their types": [
        parse("INSERT INTO items VALUES ($1)", "s") + SYNC,
        "ALTER TABLE items ALTER id TYPE bigint",
        describe("s") + run("s", b"\0\0\0\7", binary=True) + SYNC,
    ],
    "the search path changes": [
        parse("TABLE place", "s") + SYNC,
        USE,
        OTHER_PATH,
        USE,
        "RESET search_path",
        USE,
    ],
    "a notice comes only once": [parse("SELECT 1 AS " + "n" * 70, "s") + SYNC, USE, USE],
    "rights are checked each time": [STAR, USE, "SET ROLE understudy", run("s") + SYNC],
}


@as_direct(SCRIPTS, TRANSACTION_ROUTES)
def test_script(play, steps):
    play.client().say(*steps)


@as_direct(SCRIPTS, routes=["shuffled"])
def test_script_in_one_write(play, steps):
    play.client().say(b"".join(query(step) if isinstance(step, str) else step for step in steps))


@as_direct()
def test_made_up_replies_come_in_order_at_a_flush(play):
    client = play.client()
    client.say(ONE + SYNC)
    client.ask(close("absent"), FLUSH, until="3")
    client.ask(run("s"), parse("SELECT 1", "t"), close("s"), FLUSH, until="3")
    client.ask(run("s"), FLUSH, until="E")
    client.say(close("t") + SYNC, run("t") + SYNC)


@as_direct()
def test_a_statement_is_its_clients_alone(play):
    owner, other = play.client(), play.client()
    owner.say(ONE + parse("SELECT 'secret'") + SYNC, USE, run() + SYNC)
    other.say(run() + SYNC, USE, "DEALLOCATE s", close("s") + SYNC)
    owner.say("EXECUTE s")
    play.others_see("EXECUTE s")
    other.say(ONE + USE, "DISCARD ALL", TWO + USE, "DO $$BEGIN DEALLOCATE ALL; END$$")
    owner.say(USE, USE)


MEANINGS = {
    "search path": ("TABLE place", OTHER_PATH, "SELECT"),
    "date style": ("SELECT extract(month FROM date '01/02/2020')", "SET DateStyle = DMY", "SELECT"),
    "time zone": (
        "SELECT extract(epoch FROM timestamptz '2020-01-01')",
        "SET TIME ZONE 9",
        "SET TIME ZONE 1",
    ),
    "backslashes": (
        r"SELECT 'a\tb'",
        "SET standard_conforming_strings = off; SET escape_string_warning = off",
        "SELECT",
    ),
    "encoding": ("SELECT length('é')", "SET NAMES 'latin1'", "SELECT"),
    "null equals": ("SELECT NULL = NULL", "SET transform_null_equals = on", "SELECT"),
}


@as_direct(MEANINGS)
def test_one_text_keeps_each_clients_meaning(play, case):
    sql, *setups = case
    clients = [play.client() for _ in setups]
    for client, setup in zip(clients, setups, strict=True):
        client.say(setup, parse(sql, "s") + USE)
    for client in clients * 4:
        client.say(USE)


@as_direct({name: MEANINGS[name] for name in ["date style", "time zone", "backslashes", "encoding"]})
def test_a_statement_keeps_its_meaning_when_settings_change(play, case):
    sql, change, _ = case
    settings = "SHOW DateStyle; SHOW TimeZone; SHOW standard_conforming_strings; SHOW client_encoding"
    client = play.client()
    client.say(parse(sql, "s") + SYNC, f"BEGIN; {change}", USE, settings, "COMMIT", USE, USE, settings)
    client.say(parse(sql, "t") + run("t") + SYNC, "RESET ALL", run("t") + run("s") + SYNC, settings)
    client.say(parse(change.split(";")[0], "u") + parse(sql) + SYNC, run("u") + SYNC, run() + SYNC)


@as_direct()
def test_a_newcomer_does_not_change_an_old_statements_row_type(play):
    old, new = play.client(), play.client()
    old.say(STAR, USE)
    play.admin.rows("ALTER TABLE items ADD b text")
    new.say(STAR, USE)
    for client in [old, new] * 3:
        client.say(run("s") + SYNC)


SCHEMA_CHANGES = {
    "a table hides another": "CREATE TABLE \"Other, one\".names AS SELECT text 'new' AS name",
    "a collation": 'ALTER TABLE names ALTER name TYPE text COLLATE "C"',
}


@as_direct(SCHEMA_CHANGES)
def test_a_newcomer_never_runs_an_older_copy(play, change):
    play.admin.rows("CREATE TABLE names AS SELECT text 'old' AS name")
    prepare = parse("SELECT name FROM names", "s") + SYNC
    path = """-c search_path="Other,\\ one",public"""
    play.client(options=path).say(prepare, USE, USE, USE)
    play.admin.rows(change)
    play.client(options=path).say(prepare, USE, USE, USE)


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 2, "shuffle": True})
def test_a_newcomer_has_its_own_now(connect, admin):
    def earliest_now():
        client = connect()
        client.sync(parse("SELECT extract(epoch FROM timestamptz 'now')", "s"))
        return min(float(client.sync(run("s")).rows[0][0]) for _ in range(3))

    earliest_now()
    before = float(admin.value("SELECT extract(epoch FROM clock_timestamp())"))
    assert earliest_now() >= before


@as_direct()
def test_a_call_keeps_its_parameter_types(play):
    procedure = "CREATE PROCEDURE pay(x {}) LANGUAGE sql AS 'INSERT INTO paid VALUES (x)'"
    play.admin.rows("CREATE TABLE paid (amount float8); " + procedure.format("bigint"))
    old, new = play.client(), play.client()
    old.say(parse("CALL pay($1)", "s") + SYNC)
    play.admin.rows("DROP PROCEDURE pay; " + procedure.format("float8"))
    new.say(parse("CALL pay($1)", "s") + run("s", 1.5) + SYNC)
    for _ in range(3):
        old.say(describe("s") + SYNC)
        new.say(describe("s") + run("s", 1.5) + SYNC)
    old.say("TABLE paid")


@pytest.mark.pgherd(pool={"mode": "transaction"})
def test_a_call_keeps_its_row_type(herd, connect, admin):
    procedure = "CREATE PROCEDURE total(OUT x {}) LANGUAGE plpgsql AS 'BEGIN x := 1; END'"
    admin.rows(procedure.format("int4"))
    client = connect()
    assert client.sync(parse("CALL total(NULL)", "s"), run("s")).rows == [("1",)]
    admin.rows("DROP PROCEDURE total; " + procedure.format("float4"))
    herd.reconnect()
    assert client.sync(run("s")).sqlstate == "0A000"


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1})
def test_local_settings_of_computed_names_leave_statements_prepared(herd, connect):
    client = connect()
    for number in range(5):
        client.rows("BEGIN")
        client.sync(extended("SELECT set_config('app.' || $1, 'x', true)", "tenant"))
        assert client.sync(b"" if number else ONE, run("s")).rows == [("1",)]
        client.rows("COMMIT")
    assert herd.stats().reprepares == 0


@as_direct({"a parameter": "$1", "computed": "$1 || ''"})
def test_a_local_setting_stays_out_of_anothers_statement(play, name):
    sql = MEANINGS["time zone"][0]
    victim, other = play.client(), play.client()
    victim.say(parse(sql, "s") + SYNC)
    local = extended(f"SELECT set_config({name}, $2, true)", "TimeZone", "Asia/Kathmandu")
    for number in range(3):
        other.say(local + parse(sql, f"t{number}") + SYNC)
    victim.say(USE, USE, USE)
    for number in range(3):
        other.say("BEGIN", local + SYNC, parse(sql, f"u{number}") + SYNC, "COMMIT")
    victim.say(USE, USE, USE)


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1})
def test_a_batch_that_only_prepared_lets_go_of_its_server(connect):
    idler, other = connect(), connect()
    assert idler.ask(ONE + parse("SELECT $1::int") + describe("") + FLUSH, until="T").kinds == "11tT"
    assert other.sync(extended("SELECT 2")).rows == [("2",)]
    replies = idler.sync(run("", 7), run("s"))
    assert (replies.kinds, replies.rows) == ("2DC2DCZ", [("7",), ("1",)])


@pytest.mark.pgherd(pool={"mode": "transaction", "idle_in_transaction_timeout": "200ms"})
def test_only_a_batch_that_only_prepared_is_ended_for_its_client(herd, connect, admin):
    preparer, writer = connect(), connect()
    preparer.ask(ONE + FLUSH, until="1")
    writer.ask(extended("INSERT INTO items VALUES (1)") + TWO + FLUSH, until="C")
    assert writer.read(until="").sqlstate == "25P03"
    wait_until(lambda: [client.state for client in herd.clients()] == ["idle"])
    assert preparer.sync(run("s")).rows == [("1",)]
    assert admin.rows("TABLE items") == []


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1, "server_statements": 4})
def test_a_server_keeps_a_bounded_number(herd):
    with RawClient(herd.dsn()) as client:
        client.sync(*(parse(f"SELECT {number}", f"s{number}") for number in range(30)))
        replies = client.sync(*(run(f"s{number}") for number in range(30)))
        assert replies.rows == [(str(number),) for number in range(30)]
        assert client.sync(FAIL, *(run(f"s{number}") for number in range(30))).sqlstate == "22012"
        assert [client.sync(run(f"s{number}")).rows for number in (29, 0)] == [[("29",)], [("0",)]]
        client.rows("BEGIN")
        client.sync(parse("SELECT 30", "s30"))
        kept = [sql for (sql,) in client.rows(SERVER_STATEMENTS) if sql.removeprefix("SELECT ").isdigit()]
        assert 0 < len(kept) <= 4


@pytest.mark.pgherd(pool={"mode": "transaction", "client_statement_bytes": "64kB"})
def test_a_client_keeps_a_bounded_size(herd):
    padding = "-" * 40_000
    with RawClient(herd.dsn()) as client:
        assert not client.sync(parse(f"SELECT 1 {padding}", "a")).error
        refused = client.sync(parse(f"SELECT 2 {padding}", "b"))
        assert "pool.client_statement_bytes" in str(refused.error) and refused.kinds == "EZ"
        assert client.sync(close("a"), parse(f"SELECT 2 {padding}", "b"), run("b")).rows == [("2",)]


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1, "shuffle": False})
def test_clients_share_a_statement(herd):
    with RawClient(herd.dsn()) as first, RawClient(herd.dsn()) as second:
        first.sync(parse("SELECT 42", "a"))
        second.sync(parse("SELECT 42", "b"))
        for _ in range(5):
            assert first.sync(run("a")).rows == second.sync(run("b")).rows == [("42",)]
        assert first.value("SELECT count(*) FROM pg_prepared_statements WHERE statement = 'SELECT 42'") == "1"
    assert herd.stats().reprepares == 0
