"""What functions, triggers, views and their kin do to a session belongs to the client that ran them."""

import pytest

from pgherd import Herd
from tests.support.differential import GATE, TRANSACTION_ROUTES, as_direct, shut_gate
from tests.support.messages import COPY_DONE, SYNC, copy_data, extended, function_call, parse, query, run
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

LOOK = "SELECT current_setting('app.tenant', true), current_setting('work_mem'), current_user"
SET = "set_config('app.tenant', '7', false) || set_config('work_mem', '5MB', false)"
ENTER = f"""CREATE FUNCTION enter(int DEFAULT 0) RETURNS boolean LANGUAGE plpgsql
        AS $$BEGIN RETURN {SET} > ''; END$$;
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM enter(); RETURN NEW; END';"""
INSERT = "INSERT INTO items VALUES (1)"
FIRE = "FOR EACH ROW EXECUTE FUNCTION fire()"
TRIGGER = f"CREATE TRIGGER t AFTER INSERT ON items {FIRE}"

# Each is the schema, and a statement that reaches enter() without naming it.
PATHS = {
    "a function": ("CREATE FUNCTION f() RETURNS boolean LANGUAGE sql AS 'SELECT enter()'", "SELECT f()"),
    "a standard body": (f"CREATE FUNCTION f() RETURNS text RETURN {SET}", "SELECT f()"),
    "an overload": (
        "CREATE FUNCTION lower(int) RETURNS boolean LANGUAGE sql AS 'SELECT enter()'",
        "SELECT lower(1)",
    ),
    "an argument's default": (
        "CREATE FUNCTION f(a boolean DEFAULT enter()) RETURNS int LANGUAGE sql AS 'SELECT a::int'",
        "SELECT f()",
    ),
    "a call written as a column": (
        f"{INSERT}; CREATE FUNCTION f(items) RETURNS boolean LANGUAGE sql AS 'SELECT enter()'",
        "SELECT items.f FROM items",
    ),
    "dynamic sql": (
        "CREATE FUNCTION f(t text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE t; END'",
        "SELECT f('SELECT ent' || 'er()')",
    ),
    "a procedure that commits": (
        "CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN PERFORM enter(); COMMIT; PERFORM 1 / 0; END'",
        "CALL p()",
    ),
    "an aggregate": (
        "CREATE FUNCTION step(boolean, int) RETURNS boolean RETURN enter();"
        "CREATE AGGREGATE total(int) (SFUNC = step, STYPE = boolean)",
        "SELECT total(1)",
    ),
    "a view of a view": (f"CREATE VIEW a AS SELECT {SET}; CREATE VIEW b AS TABLE a", "TABLE b"),
    "a materialized view": (
        "CREATE MATERIALIZED VIEW m AS SELECT public.enter() WITH NO DATA",
        "REFRESH MATERIALIZED VIEW m",
    ),
    "a default": (f"ALTER TABLE items ADD note text DEFAULT {SET}", INSERT),
    "a check": ("ALTER TABLE items ADD CHECK (enter(id))", INSERT),
    "a rule": ("CREATE RULE r AS ON INSERT TO items DO ALSO SELECT enter()", INSERT),
    "a trigger": (TRIGGER, INSERT),
    "a trigger, by copy": (
        f"CREATE TRIGGER t AFTER INSERT ON items {FIRE}",
        "COPY items FROM PROGRAM 'echo 1'",
    ),
    "a trigger, through a view": (
        f"CREATE TRIGGER t AFTER INSERT ON items {FIRE}; CREATE VIEW v AS TABLE items",
        "INSERT INTO v VALUES (1)",
    ),
    "a deferred trigger": (
        f"CREATE CONSTRAINT TRIGGER t AFTER INSERT ON items INITIALLY DEFERRED {FIRE}",
        f"BEGIN; {INSERT}; COMMIT",
    ),
    "a trigger on truncate": (
        "CREATE TRIGGER t AFTER TRUNCATE ON items EXECUTE FUNCTION fire()",
        "TRUNCATE items",
    ),
    "a partition's trigger": (
        "CREATE TABLE whole (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF whole DEFAULT;"
        f"CREATE TRIGGER t AFTER INSERT ON part {FIRE}",
        "INSERT INTO whole VALUES (1)",
    ),
    "a cascade": (
        f"ALTER TABLE items ADD PRIMARY KEY (id); {INSERT};"
        "CREATE TABLE lines (id int REFERENCES items ON DELETE CASCADE); INSERT INTO lines VALUES (1);"
        f"CREATE TRIGGER t AFTER DELETE ON lines {FIRE}",
        "DELETE FROM items",
    ),
    "a policy": (
        f"{INSERT}; ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON items USING (enter(id));"
        "GRANT SELECT ON items TO understudy",
        "BEGIN; SET LOCAL ROLE understudy; TABLE items; COMMIT",
    ),
    "a domain": ("CREATE DOMAIN d AS int CHECK (enter(VALUE))", "SELECT 1::d > 0"),
    "an operator": ("CREATE OPERATOR ### (FUNCTION = enter, RIGHTARG = int)", "SELECT ### 1"),
    "a cast": (
        "CREATE TYPE e AS ENUM ('a'); CREATE FUNCTION f(e) RETURNS boolean RETURN enter();"
        "CREATE CAST (e AS boolean) WITH FUNCTION f AS IMPLICIT",
        "SELECT NOT 'a'::e",
    ),
    "an event trigger": (
        "CREATE FUNCTION f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.enter(); END';"
        "CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('COMMENT') EXECUTE FUNCTION f()",
        "COMMENT ON TABLE items IS ''",
    ),
}


@as_direct(PATHS, TRANSACTION_ROUTES)
def test_a_setting_follows_its_client_alone(play, path):
    schema, statement = path
    play.admin.rows(ENTER + schema)
    client = play.client()
    client.say(statement)
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


HARMLESS = "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE VIEW v AS SELECT f();"
CHANGES = {
    "a function is replaced": "CREATE OR REPLACE FUNCTION f() RETURNS int RETURN enter()::int",
    "a view is replaced": "CREATE OR REPLACE VIEW v AS SELECT enter()::int AS f",
    "another is renamed": "DROP VIEW v; CREATE VIEW w AS SELECT enter()::int AS f; ALTER VIEW w RENAME TO v",
    "a trigger is added": TRIGGER,
    "a default is added": f"ALTER TABLE items ADD note text DEFAULT {SET}",
    "a check is added": "ALTER TABLE items ADD CHECK (enter(id)) NOT VALID",
    "a column's type gets a check": "ALTER DOMAIN d ADD CHECK (enter(VALUE)) NOT VALID",
}


@as_direct(CHANGES, TRANSACTION_ROUTES)
def test_a_change_behind_the_poolers_back_leaves_no_window(play, change):
    play.admin.rows(ENTER + HARMLESS + "CREATE DOMAIN d AS int; ALTER TABLE items ALTER id TYPE d")
    client = play.client()
    client.say(parse("INSERT INTO items TABLE v", "s") + SYNC, run("s") + SYNC)
    play.others_see(LOOK, pinned=0)
    play.admin.rows(change)
    client.say(run("s") + SYNC)
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


RENAMES = {
    "a trigger's function": (TRIGGER, INSERT, "ALTER FUNCTION fire RENAME TO old"),
    "an inner view": (*PATHS["a view of a view"], "ALTER VIEW a RENAME TO old"),
    "a partition": (*PATHS["a partition's trigger"], "ALTER TABLE part RENAME TO old"),
}


@as_direct(RENAMES, TRANSACTION_ROUTES)
def test_code_is_still_followed_after_a_rename(play, case):
    schema, statement, rename = case
    play.admin.rows(ENTER + schema)
    play.client().say(statement)
    play.others_see(LOOK, pinned=0)
    play.admin.rows(rename)
    for _ in range(3):
        play.client().say(statement)
        play.others_see(LOOK, pinned=0)


PARTITIONS = "CREATE TABLE whole (id int) PARTITION BY LIST (id);" + "".join(
    f"CREATE TABLE part{n} PARTITION OF whole FOR VALUES IN ({n});" for n in range(12)
)
WIDE_CHANGES = {
    "a partition gets a trigger": f"CREATE TRIGGER t AFTER INSERT ON part1 {FIRE}",
    "a partition gets a check": "ALTER TABLE part1 ADD CHECK (enter(id)) NOT VALID",
    "a partition is swapped": "DROP TABLE part1; CREATE TABLE other (id int CHECK (enter(id)));"
    "ALTER TABLE whole ATTACH PARTITION other FOR VALUES IN (1)",
    "the name is given to another": "ALTER TABLE whole RENAME TO old;"
    "CREATE TABLE whole (id int CHECK (enter(id)))",
}


@as_direct(WIDE_CHANGES, TRANSACTION_ROUTES)
def test_a_change_among_many_partitions_leaves_no_window(play, change):
    play.admin.rows(ENTER + PARTITIONS)
    client = play.client()
    for _ in range(5):  # until its checks have become the cheap kind
        client.say("INSERT INTO whole VALUES (1)")
        play.others_see(LOOK, pinned=0)
    play.admin.rows(change)
    client.say("INSERT INTO whole VALUES (1)")
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


@as_direct(routes=TRANSACTION_ROUTES)
def test_a_trigger_fired_by_the_old_syntax_of_copy(play):
    play.admin.rows(f"{ENTER} CREATE TRIGGER t AFTER INSERT ON items EXECUTE FUNCTION fire()")
    no_rows = b"PGCOPY\n\xff\r\n\0" + bytes(8) + b"\xff\xff"
    client = play.client()
    client.say(query("COPY BINARY items FROM STDIN") + copy_data(no_rows) + COPY_DONE)
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


@as_direct(routes=TRANSACTION_ROUTES)
def test_a_trigger_on_a_temporary_table_that_is_then_dropped(play):
    play.admin.rows(ENTER)
    client = play.client()
    client.say(f"CREATE TEMP TABLE t (); CREATE TRIGGER t AFTER INSERT ON t {FIRE}")
    play.others_see(LOOK, pinned=1)
    client.say("INSERT INTO t DEFAULT VALUES", "DISCARD TEMP")
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


@as_direct(routes=TRANSACTION_ROUTES)
def test_code_that_is_replaced_while_a_statement_waits(play):
    play.admin.rows(
        ENTER
        + HARMLESS
        + f"CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN PERFORM {GATE}; COMMIT; PERFORM f(); END'"
    )
    client = play.client()
    client.say("CALL p()")
    with shut_gate(play.admin) as wait_for_arrival:
        client.send(query("CALL p()"))
        wait_for_arrival()
        play.admin.rows(CHANGES["a function is replaced"])
    client.read()
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


@as_direct(routes=TRANSACTION_ROUTES)
def test_code_that_its_client_makes_uses_and_drops_in_one_transaction(play):
    client = play.client()
    client.say(f"BEGIN; {ENTER} SELECT enter(); DROP FUNCTION enter; COMMIT")
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


@as_direct(routes=TRANSACTION_ROUTES)
def test_a_function_called_by_its_number(play):
    play.admin.rows(ENTER)
    client = play.client()
    client.say("SELECT enter() WHERE false")
    client.transcript, kept = [], client.transcript  # the number differs from play to play
    client.say(function_call(int(play.admin.value("SELECT 'enter'::regproc::oid")), 0))
    client.transcript = kept
    play.others_see(LOOK, pinned=0)
    client.say(LOOK)


STATE = """SELECT current_user, array(SELECT pg_listening_channels()), to_regclass('pg_temp.t') IS NULL,
    array(SELECT name FROM pg_cursors WHERE is_holdable),
    array(SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
BODIES = {
    "a role": "SET ROLE understudy",
    "a lock": "SELECT pg_advisory_lock(7)",
    "a channel": "LISTEN news",
    "a temporary table": "CREATE TEMP TABLE t ()",
    "a held cursor": "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
}


@as_direct(BODIES, TRANSACTION_ROUTES)
def test_state_that_a_triggers_dynamic_sql_makes(play, sql):
    play.admin.rows(f"""CREATE TABLE commands AS SELECT '{sql}' AS command;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN EXECUTE (TABLE commands); RETURN NEW; END';
        CREATE TRIGGER t AFTER INSERT ON items {FIRE}""")
    client = play.client()
    client.say(INSERT)
    play.others_see(STATE, pinned="ROLE" not in sql)
    client.say(STATE)
    client.vanish()
    play.others_see(STATE)


ONE_SERVER = pytest.mark.pgherd(pool={"mode": "transaction", "size": 1, "shuffle": False}, workers={"max": 1})


@ONE_SERVER
def test_harmless_code_is_never_asked_about(herd, connect, admin):
    admin.rows(HARMLESS)
    clients = connect(), connect()
    for client in clients:
        client.rows("INSERT INTO items TABLE v")
    before = herd.stats()
    for client in clients * 5:
        client.rows("INSERT INTO items TABLE v")
    cost = herd.stats() - before
    assert (cost.probes, cost.replays, cost.pins) == (0, 0, 0) and cost.catalog_checks >= 9


@ONE_SERVER
def test_harmless_dynamic_sql_pins_nobody(herd, connect, admin):
    admin.rows("CREATE FUNCTION f(t text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE t; END'")
    for client in [connect(), connect()] * 3:
        assert not client.sync(extended("SELECT f($1)", INSERT)).error
    assert herd.stats().pins == 0


@ONE_SERVER
def test_a_setting_whose_name_nobody_can_read_reaches_no_other_client(connect, admin):
    admin.rows("CREATE FUNCTION f(t text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE reverse(t); END'")
    client, other = connect(), connect()
    client.rows("SELECT f('7 = tnanet.ppa TES')")
    assert client.value("SHOW app.tenant") == "7"
    assert not other.value("SELECT current_setting('app.tenant', true)")


@ONE_SERVER
def test_an_extension_in_c(connect, admin):
    admin.rows("CREATE EXTENSION pg_trgm")
    client, other = connect(), connect()
    client.rows("SELECT set_limit(0.75)")
    assert [each.value("SELECT show_limit()") for each in (other, client, other)] == ["0.3", "0.75", "0.3"]


HARDENINGS = {
    "no set_config": "REVOKE EXECUTE ON FUNCTION set_config FROM public",
    "no PL/pgSQL": "REVOKE USAGE ON LANGUAGE plpgsql FROM public",
    "no pg_settings": "REVOKE ALL ON pg_settings, pg_locks, pg_cursors, pg_prepared_statements FROM public",
    "no source": "REVOKE SELECT ON pg_proc FROM public",
}


@pytest.mark.parametrize("hardening", HARDENINGS.values(), ids=HARDENINGS)
def test_a_hardened_database(postgres, database, hardening):
    clerk = f"clerk_of_{database}"
    with RawClient(postgres.dsn(database)) as admin:
        admin.rows(f"""CREATE ROLE {clerk} LOGIN PASSWORD 'secret'; CREATE TABLE orders (id serial);
            GRANT ALL ON orders, orders_id_seq TO {clerk}; {hardening};
            CREATE FUNCTION enter() RETURNS void LANGUAGE sql AS 'SET work_mem = 5120'""")
    settings = {"users": {clerk: {"password": "secret"}}, "pool": {"mode": "transaction", "size": 1}}
    look = "SELECT current_setting('work_mem'), current_setting('search_path'), lastval()"
    with (
        Herd(backends=[postgres.url], workers={"max": 1}, **settings) as herd,
        RawClient(herd.dsn(database, clerk)) as client,
        RawClient(herd.dsn(database, clerk)) as other,
    ):
        client.rows("SET search_path = 'A b', public")
        client.rows("SELECT enter()")
        for each in (client, other):
            each.rows("INSERT INTO orders DEFAULT VALUES")
        assert client.rows(look) == [("5MB", '"A b", public', "1")]
        assert other.rows(look) == [("4MB", '"$user", public', "2")]
        wait_until(lambda: herd.stats().servers.idle == 1)
        assert herd.stats().pins == 0


@pytest.mark.pgherd(
    pool={"mode": "transaction", "size": 4, "min_size": 4, "shuffle": False}, workers={"max": 1}
)
def test_clients_that_leave_before_a_check_leave_nothing(herd, connect, admin):
    admin.rows("CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    connect().rows("SELECT f()")
    admin.rows("CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS 'SET work_mem = 777; SELECT 1'")
    for _ in range(6):
        with RawClient(herd.dsn()) as visitor:
            assert visitor.value("SHOW work_mem") != "777kB"
            visitor.rows("SELECT f()")
    wait_until(lambda: all(server.state == "idle" for server in herd.servers()))
