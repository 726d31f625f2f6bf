"""What a server process cannot forget is its client's alone."""

import pytest

from tests.support.differential import TRANSACTION_ROUTES, as_direct
from tests.support.messages import SYNC, close, extended, parse, run
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

NEVER_MADE = "SELECT current_setting('app.tenant', true) IS NULL"
MAKERS = {
    "set": "SET app.tenant = 7",
    "set locally": "BEGIN; SET LOCAL app.tenant = 7; COMMIT",
    "rolled back": "BEGIN; SET app.tenant = 7; ROLLBACK",
    "reset": "RESET app.tenant",
    "by a parameter": extended("SELECT set_config($1, '7', true)", "app.tenant") + SYNC,
    "by a function's clause": "SELECT f()",
}


@as_direct(MAKERS)
def test_a_setting_never_made_reads_null(play, step):
    play.admin.rows("CREATE FUNCTION f() RETURNS int LANGUAGE sql SET app.tenant = 7 AS 'SELECT 1'")
    client = play.client()
    client.say(step, NEVER_MADE, NEVER_MADE)
    client.close()
    play.others_see(NEVER_MADE)


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1, "shuffle": False})
@pytest.mark.parametrize(
    "opening",
    [[], ["BEGIN"], ["BEGIN", "SELECT 1"], ["BEGIN ISOLATION LEVEL SERIALIZABLE", "SET LOCAL app.b = 1"]],
)
def test_it_reads_null_at_any_point_of_a_transaction(connect, opening):
    maker, client = connect(), connect()
    maker.rows("SET app.tenant = 7")
    for sql in opening:
        client.rows(sql)
    look = f"{NEVER_MADE}, current_setting('app.b', true), current_setting('transaction_isolation')"
    is_set = "LOCAL" in str(opening)
    assert client.rows(look) == [("t", "1", "serializable") if is_set else ("t", None, "read committed")]


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1, "shuffle": False}, workers={"max": 1})
def test_tenants_that_make_the_same_local_setting_share_a_process(herd, connect):
    clients = [connect() for _ in range(3)]
    logins = herd.stats().servers.logins
    for number, client in enumerate(clients * 2):
        client.rows("BEGIN")
        client.sync(extended("SELECT set_config('app.tenant', $1, true)", number))
        assert client.value("SHOW app.tenant") == str(number)
        client.rows("COMMIT")
    assert herd.stats().servers.logins == logins


@as_direct({sql: sql for sql in ["SELECT setseed(0.5)", "SET seed = 0.5", "SELECT sow()"]})
def test_a_seed_stays_with_its_client(play, sow):
    play.admin.rows("CREATE FUNCTION sow() RETURNS void LANGUAGE sql AS 'SELECT setseed(0.5)'")
    seeded = play.admin.rows("SELECT setseed(0.5); SELECT random() FROM generate_series(1, 9)")[1:]
    is_seeded = f"SELECT random()::text IN ({', '.join(repr(value) for (value,) in seeded)})"
    client = play.client()
    client.say(sow, "SELECT random()")
    play.others_see(is_seeded)
    client.say("SELECT random()")
    client.close()
    play.others_see(is_seeded)


LIBRARY = "SELECT current_setting('auto_explain.log_analyze', true)"


@as_direct()
def test_a_library_stays_with_its_client(play):
    client = play.client()
    client.say("LOAD 'auto_explain'", LIBRARY, LIBRARY)
    client.close()
    play.others_see(LIBRARY)


@as_direct()
def test_libraries_to_preload_are_loaded(play):
    client = play.client(options="-c session_preload_libraries=auto_explain")
    client.say(LIBRARY, "RESET ALL", "SHOW session_preload_libraries")
    client.close()
    play.others_see(LIBRARY)


@as_direct()
def test_a_temporary_table_leaves_the_next_client_free_to_size_its_buffers(play):
    client = play.client()
    client.say("CREATE TEMP TABLE t AS SELECT 1; DROP TABLE t")
    client.close()
    play.others_see("SET temp_buffers = '9MB'; SHOW temp_buffers")


@as_direct()
def test_an_idle_session_is_ended_as_the_server_ends_it(play):
    if int(play.admin.value("SHOW server_version_num")) < 140000:
        return play.note("no such setting")
    client, other = play.client(), play.client()
    client.say("SET idle_session_timeout = '100ms'")
    play.note([(reply.kind, reply.fields.get("C")) for reply in RawClient.read(client, until="")])
    return other.say("SHOW idle_session_timeout")


@as_direct(routes=TRANSACTION_ROUTES)
def test_a_real_valued_setting_keeps_its_digits(play):
    cost = "EXPLAIN SELECT FROM generate_series(1, 1000000)"
    client = play.client()
    client.say("SET cpu_tuple_cost = 1.23456789", cost)
    play.others_see(cost, pinned=0)
    client.say(cost)


LISTED = "SELECT name, statement, parameter_types::text, from_sql FROM pg_prepared_statements ORDER BY 1"


@as_direct()
def test_a_client_is_shown_its_own_statements(play):
    play.admin.rows("CREATE VIEW listed AS SELECT name FROM pg_prepared_statements")
    other, client = play.client(), play.client()
    other.say(parse("SELECT 'secret'", "theirs") + run("theirs") + SYNC, "SET app.a = 1")
    client.say(
        LISTED,
        parse("SELECT $1::int", "a") + parse("SELECT 2", "b") + SYNC,
        LISTED,
        "TABLE listed ORDER BY 1",
    )
    client.say("BEGIN", run("a", 1) + close("b") + extended(LISTED) + SYNC, run("a", 2) + SYNC, "COMMIT")
    client.say("PREPARE c AS SELECT 3", LISTED, "DEALLOCATE ALL", LISTED)
    other.say(run("theirs") + SYNC, LISTED)


@as_direct(
    {
        "a name that a library reserves": ["CREATE TABLE t ()", "SET plpgsql.foo = 1", "SHOW plpgsql.foo"],
        "a name in another encoding": [
            "SET NAMES 'latin1'",
            extended("SET app.größe = 1".encode("latin-1")) + SYNC,
            extended("SHOW app.größe".encode("latin-1")) + SYNC,
        ],
    },
    TRANSACTION_ROUTES,
)
def test_a_setting_that_few_servers_would_take(play, steps):
    play.others_see("DO 'BEGIN END'")
    play.client().say(*steps)
    play.others_see("SELECT current_setting('plpgsql.foo', true), current_setting('app.größe', true)")


@as_direct({name: name for name in ["plpgsql.foo", "plpgsql.extra_warnings"]})
def test_no_state_is_given_up_for_such_a_setting(play, name):
    play.others_see("DO 'BEGIN END'")
    client = play.client()
    client.say("CREATE TEMP TABLE t (); DO 'BEGIN END'", parse("SELECT 1", "s") + SYNC)
    client.say(f"SET {name} = 'all'", "TABLE t", run("s") + SYNC)


LOSSES = {
    "a dropped role": ("CREATE ROLE {0}", "SET ROLE {0}", "DROP ROLE {0}", "role"),
    "a dropped configuration": (
        "CREATE TEXT SEARCH CONFIGURATION {0} (COPY = simple)",
        "SET default_text_search_config = {0}",
        "DROP TEXT SEARCH CONFIGURATION {0}",
        "default_text_search_config",
    ),
}


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 2, "shuffle": False}, workers={"max": 1})
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_session_that_cannot_be_replayed_goes_on(herd, connect, admin, caplog, loss):
    create, use, drop, name = (text.format(f"lost_{herd.database}") for text in loss)
    client = connect()
    admin.rows(create)
    client.rows(use)
    admin.rows(drop)
    connect().rows("SELECT 1")
    assert client.value("SELECT 1") == "1"  # on the connection that it has kept

    herd.reconnect()
    replies = client.sql("INSERT INTO items VALUES (1)")
    assert replies.kinds == "EZ" and f"SET or RESET {name}" in replies.error["H"]
    assert admin.rows("TABLE items") == []
    wait_until(lambda: f"has a value of {name}" in caplog.text)
    client.rows(f"RESET {name}")
    client.rows("INSERT INTO items VALUES (1)")
