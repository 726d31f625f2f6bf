"""Settings follow their client, and reach no other."""

import pytest

from pgherd import Herd
from tests.support.differential import POOL_SIZE, TRANSACTION_ROUTES, as_direct
from tests.support.messages import FLUSH, SYNC, bind, execute, extended, function_call, parse, query, run
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

SET_CONFIG = 2078  # the function's oid
NAMES = """
    app.a app.b a.b.c work_mem search_path statement_timeout timezone datestyle application_name role
    client_encoding xmloption extra_float_digits log_min_duration_statement default_transaction_isolation
    default_transaction_read_only default_transaction_deferrable standard_conforming_strings
"""
SETTINGS = f"""
    SELECT session_user, current_user,
           pg_catalog.array_agg(coalesce(pg_catalog.current_setting(name, true), ''))
    FROM pg_catalog.unnest('{{{",".join(NAMES.split())}}}'::pg_catalog.text[]) name
"""
SET_BY_PARAMETER = parse("SELECT set_config($1, $2, $3)", "s") + SYNC

SCRIPTS = {
    "set, changed and reset": ["SET work_mem = 5120", "SET work_mem TO '6MB'", "RESET work_mem"],
    "set to default": ["SET app.a = 1; SET work_mem = 5120", "SET app.a TO DEFAULT"],
    "reset all spares the role": [
        "SET app.a = 1; SET TIME ZONE 3; SET ROLE understudy",
        "RESET ALL",
        "RESET ROLE",
    ],
    "discard all": ["SET app.a = 1; SET SESSION AUTHORIZATION understudy", "DISCARD ALL"],
    "spellings": [
        'set/**/SESSION"App".A=on',
        "SET a.B.c = -1.5",
        'SET U&"\\0061pp".b TO $x$ ; $x$',
        "SET sort_mem = 5120",
    ],
    "awkward values": [
        "SET app.a = E'\\\\ '' \" \\n é; --'",
        "SET app.b = ''",
        "SET search_path = ''",
        f"SET app.b = '{'v' * 100_000}'",
    ],
    "lists": ["SET search_path = \"$user\", 'Other, one', public", "SET SCHEMA 'Other, one'"],
    "a date style in two steps": ["SET DateStyle = DMY", "SET DateStyle = SQL", "SET DateStyle = ISO"],
    "time zones": [
        "SET TIME ZONE INTERVAL '-03:30' HOUR TO MINUTE",
        "SET TIME ZONE 5.5",
        "SET TIME ZONE LOCAL",
    ],
    "special forms": [
        "SET XML OPTION DOCUMENT",
        "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY, DEFERRABLE",
    ],
    "only the transaction's mode": [
        "BEGIN; SET TRANSACTION READ ONLY; SET transaction_isolation = serializable; END",
        "INSERT INTO items VALUES (1)",
        "SHOW transaction_isolation",
    ],
    "a value in another encoding": [
        "SET app.a = 'é'",
        "SET NAMES 'latin1'",
        query(b"SET app.b = '\xfc'"),
        "RESET client_encoding",
    ],
    "a value that the encoding lacks": [
        "SET app.a = '€'; SET NAMES 'latin1'",
        "SELECT length(current_setting('app.a'))",
        "SET NAMES 'utf8'",
    ],
    "a backslash in a character": [
        "SET NAMES 'sjis'",
        query("SELECT E'表'; SET app.a = '表'".encode("sjis")),
    ],
    "strings that do not conform": [
        "SET standard_conforming_strings = off",
        r"SELECT 'a\''; SET app.a = 1; --'",
    ],
    "conformance changed in a pipeline": [
        query("SET standard_conforming_strings = off") + query(r"SELECT 'a\''; SET app.a = 1; --'")
    ],
    "roles": ['SET ROLE "Extra"', "SET ROLE NONE", "SELECT set_config('role', 'understudy', false)"],
    "a role under an authorization": [
        'SET SESSION AUTHORIZATION "Extra"',
        "SET ROLE understudy",
        "RESET SESSION AUTHORIZATION",
    ],
    "an authorization ends the role": ["SET ROLE understudy", 'SET SESSION AUTHORIZATION "Extra"'],
    "a superuser's setting, then a role": [
        "SET log_min_duration_statement = '1h'",
        "SET SESSION AUTHORIZATION understudy",
        "SET app.a = 1",
    ],
    "a search path that hides functions": [
        "CREATE FUNCTION set_config(text, text, boolean) RETURNS text RETURN 'no'",
        "CREATE FUNCTION current_setting(text, boolean) RETURNS text RETURN 'no'",
        "SET search_path = public, pg_catalog",
        "SET app.a = 1",
    ],
    "a refused value": ["SET work_mem = '5MB'", "SET work_mem = lots", "SET absent = 1", "SET ROLE absent"],
    "undone by a later error": ["SET app.a = 1; SET TIME ZONE 2; SELECT 1 / 0"],
    "kept by a commit before an error": ["BEGIN; SET app.a = 1; COMMIT; SET app.b = 2; SELECT 1 / 0"],
    "rolled back": [
        "SET app.a = 1",
        "BEGIN",
        "SET app.a = 2; SET application_name = x",
        "RESET ALL",
        "ROLLBACK",
    ],
    "savepoints": [
        "BEGIN; SET app.a = 1; SAVEPOINT p",
        "SET app.a = 2; SET app.b = 2; SELECT 1 / 0",
        "ROLLBACK TO p",
        "COMMIT",
    ],
    "local over session": [
        "BEGIN",
        "SET app.a = 1; SET LOCAL app.a = 2; SET LOCAL ROLE understudy; SET LOCAL TIME ZONE 4",
        "COMMIT",
    ],
    "session over local": ["BEGIN; SET LOCAL app.a = 1; SET app.a = 2; COMMIT AND CHAIN", "ROLLBACK"],
    "local outside a transaction": ["SET LOCAL app.a = 1", "SELECT set_config('app.b', '1', true)"],
    "set_config in clauses": [
        "WITH a AS (SELECT set_config('app.a', '1', false)) SELECT FROM a, \"set_config\"('APP.B', '2', 'f')",
        "SELECT set_config('app.a', NULL, false)",
    ],
    "set_config that does not run": ["SET app.a = 1", "SELECT set_config('app.a', '2', false) WHERE false"],
    "set_config in copy and explain": [
        "COPY (SELECT set_config('app.a', '1', false)) TO STDOUT",
        "EXPLAIN (ANALYZE, COSTS off, TIMING off, SUMMARY off) SELECT set_config('app.b', '1', false)",
    ],
    "a computed name": [
        "SELECT set_config('app.' || n, n, false) FROM unnest('{a,b}'::text[]) n",
        "DISCARD ALL",
    ],
    "a name in a parameter": [
        SET_BY_PARAMETER,
        run("s", "app.a", 1, "f") + run("s", "App.B", 2, "f") + SYNC,
        run("s", "app.a", 3, "t") + SYNC,
    ],
    "a name in a binary parameter": [
        SET_BY_PARAMETER,
        run("s", "app.a", "1", b"\0", binary=True) + SYNC,
        run("s", None, 1, "f") + SYNC,
    ],
    "a name after a large parameter": [
        extended("SELECT length(set_config($3, $2, false) || $1)", "x" * 600_000, 1, "app.a") + SYNC
    ],
    "a prepared set, run again": [
        parse("SET app.a = 1", "s") + SYNC,
        run("s") + SYNC,
        "RESET app.a",
        run("s") + SYNC,
    ],
    "a portal run later": [
        "BEGIN",
        parse("SELECT set_config('app.a', '1', false)") + bind(portal="p") + SYNC,
        execute("p") + SYNC,
        "COMMIT",
    ],
    "a cursor fetched later": [
        "BEGIN; DECLARE c CURSOR FOR SELECT set_config('app.a', '1', false)",
        "FETCH c",
        "COMMIT",
    ],
    "set by sql execute": [SET_BY_PARAMETER, "EXECUTE s('app.a', '1', false)", "DISCARD ALL"],
    "set by a statement of sql": [
        "PREPARE p AS SELECT set_config('app.a', '1', false)",
        "EXECUTE p",
        "DEALLOCATE p",
    ],
    "set by a function call": [function_call(SET_CONFIG, "app.a", "1", "f")],
    "set through pg_settings": ["UPDATE pg_settings SET setting = '5120' WHERE name = 'work_mem'"],
    "set in a block": [
        "DO $$BEGIN SET app.a = 1; PERFORM set_config('work_mem', '5MB', false); "
        "EXECUTE 'SET ROLE understudy'; END$$",
        "DO 'BEGIN RESET ALL; END'",
    ],
    "set in a block, by a computed name": ["DO $$BEGIN EXECUTE format('SET app.%s = 1', 'a'); END$$"],
    "set by a procedure": [
        "CREATE PROCEDURE p() LANGUAGE sql AS 'SET work_mem = 5120; SET ROLE understudy'",
        "CALL p()",
    ],
    "a reported setting, set by a function": [
        "CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'SET TIME ZONE 7'",
        "SELECT f()",
    ],
    "at the end of a long text": [
        f"SELECT 1 /* {'x' * 600_000} */; SET app.a = 1",
        extended(f"/* {'x' * 600_000} */ SET app.b = 1") + SYNC,
    ],
    "many settings": ["".join(f"SET app.n{n} = {n};" for n in range(200)), "SHOW app.n0; SHOW app.n199"],
    "in a pipeline": [
        extended("SET app.a = 1")
        + SYNC
        + extended("SELECT current_setting('app.a')")
        + SYNC
        + extended("SET app.a = 2")
        + extended("SELECT 1 / 0")
        + SYNC
        + query("SELECT current_setting('app.a')")
    ],
    "quiet about the pooler's statements": [
        "SET app.a = 1; SET client_min_messages = notice; SET search_path = absent",
        "SET default_text_search_config = 'simple'",
        "SET default_transaction_read_only = on",
    ],
}


@as_direct(SCRIPTS, TRANSACTION_ROUTES)
def test_script(play, steps):
    client = play.client()
    for step in steps:
        client.say(step, SETTINGS)
    client.say(SETTINGS)
    play.others_see(SETTINGS)


RESETS = [
    "RESET work_mem; RESET app.a; RESET application_name; RESET ROLE",
    "RESET ALL",
    "DISCARD ALL",
    "SET work_mem TO DEFAULT; SET TIME ZONE LOCAL",
    "SELECT FROM set_config('app.a', NULL, false)",
    "DO 'BEGIN RESET ALL; END'",
]


@as_direct({sql: sql for sql in RESETS})
def test_reset_returns_to_the_start_up_value(play, reset):
    client = play.client(
        options="-c work_mem=5MB -c app.a=first", application_name="shop", TimeZone="Asia/Tokyo"
    )
    change = "SET work_mem = '6MB'; SET app.a = second; SET application_name = till; SET TIME ZONE 1"
    client.say(change, reset, SETTINGS, reset, SETTINGS, change, query(reset) + query(SETTINGS))
    if reset != "DISCARD ALL":
        client.say(change, "BEGIN", reset, SETTINGS, "ROLLBACK", SETTINGS, "BEGIN", reset, "COMMIT", SETTINGS)


@as_direct({sql: sql for sql in ["RESET ALL", "RESET work_mem", "SET application_name TO DEFAULT"]})
def test_what_follows_a_reset_at_once_sees_the_start_up_value(play, reset):
    client = play.client(options="-c work_mem=5MB -c app.a=é'", application_name="shop")
    change = "SET work_mem = '6MB'; SET app.a = second; SET application_name = till"
    for step in [
        f"{reset}; {SETTINGS}",
        f"SELECT ';'; {reset};; {change}; {reset}; -- the end",
        f"BEGIN; {reset}; COMMIT; SELECT 1 / 0",
        f"{reset}; SELECT 1 / 0",
        extended(reset) + extended(SETTINGS) + SYNC,
        extended(reset) + extended("SELECT 1 / 0") + SYNC,
        extended("DISCARD ALL") + extended(SETTINGS) + SYNC,
    ]:
        client.say(change, step, SETTINGS)


@as_direct()
def test_a_setting_equal_to_the_default_is_not_a_reset(play):
    client = play.client(options="-c work_mem=5MB -c app.a=first", application_name="shop")
    client.say("SET work_mem = '4MB'; SET app.a = ''; SET application_name = ''", SETTINGS, SETTINGS)
    client.say("RESET work_mem; SET work_mem = '4MB'", SETTINGS)


@as_direct()
def test_reset_role_returns_to_the_start_up_role(play):
    client = play.client(options="-c role=understudy")
    for sql in ["SET ROLE NONE", "RESET ROLE", 'SET ROLE "Extra"', "RESET ALL", "DISCARD ALL"]:
        client.say(sql, SETTINGS)


@pytest.mark.parametrize("mode", ["session", "transaction"])
@pytest.mark.parametrize(
    "steps",
    [
        [query("RESET SESSION AUTHORIZATION"), query("SELECT current_user")],
        [query("SET SESSION AUTHORIZATION DEFAULT; RESET ALL; SELECT current_user")],
        [extended("RESET SESSION AUTHORIZATION") + extended("SELECT current_user") + SYNC],
    ],
    ids=["alone", "in a query", "in a batch"],
)
def test_the_start_up_role_outlasts_a_reset_of_the_authorization(herd, connect, mode, steps):
    herd.configure(pool={"mode": mode})
    client = connect(options="-c role=pg_monitor")
    assert [client.ask(step) for step in steps][-1].rows[-1] == ("pg_monitor",)
    assert client.value("SELECT current_user") == "pg_monitor"


@pytest.mark.parametrize("name", ["", "s"])
@pytest.mark.parametrize("reset", ["RESET ROLE", "SET search_path TO DEFAULT", "RESET work_mem", "RESET ALL"])
def test_a_reset_that_is_prepared_first_in_session_mode(postgres, database, untraced, reset, name):
    look = extended("SELECT current_user, current_setting('search_path'), current_setting('lock_timeout')")
    change = extended("SET lock_timeout = 0") + extended("SET search_path = other")
    steps = [change, parse(reset, name), run(name), look, change, parse("SELECT", "t"), run("t"), look]
    options = "-c role=pg_monitor -c search_path=tenant -c lock_timeout=5s"
    outcomes = []
    for dsn in (postgres.dsn(database), untraced.dsn(database)):
        with RawClient(dsn, options=options) as client:
            outcomes.append([client.sync(step).rows for step in steps])
    assert outcomes[1] == outcomes[0]


@pytest.fixture(scope="module")
def untraced(postgres):
    """The fixtures' poolers trace, for which they keep every statement."""
    with Herd(backends=[postgres.url], pool={"mode": "session"}, workers={"max": 1}) as herd:
        yield herd


def test_an_application_name_in_a_code_page_is_cleaned(connect):
    assert connect(application_name="Büro".encode("cp1252")).value("SHOW application_name") == "B?ro"


@as_direct()
def test_clients_take_turns_with_their_own_settings(play):
    clients = [play.client(), play.client(client_encoding="latin1"), play.client(application_name="third")]
    clients[0].say("SET app.a = 'é'; SET ROLE understudy")
    clients[1].say("SET app.b = 1; SET log_min_duration_statement = '1h'; SET DateStyle = German")
    for client in clients * 3:
        client.say(SETTINGS)


@as_direct()
def test_a_client_that_leaves_at_once_leaves_nothing(play):
    hasty, unsynced = play.client(), play.client()
    unsynced.ask(extended("BEGIN"), extended("SET app.b = 1"), extended("COMMIT"), FLUSH, until="C", count=3)
    unsynced.vanish()
    hasty.send(query("SET app.a = 1; SET ROLE understudy"))
    hasty.close()
    play.others_see(SETTINGS)


@as_direct()
def test_a_setting_that_a_used_server_refuses(play):
    early, late = play.client(), play.client()
    late.say("SET temp_buffers = '9MB'")
    for _ in range(POOL_SIZE):
        early.say("CREATE TEMP TABLE t AS SELECT 1; DROP TABLE t")
    late.say("SHOW temp_buffers")
    for _ in range(POOL_SIZE):
        early.say("CREATE TEMP TABLE t AS SELECT 1; DROP TABLE t")
    play.client(options="-c temp_buffers=10MB").say("SHOW temp_buffers")


@as_direct()
def test_timeouts_that_end_a_session_end_only_their_clients(play):
    client = play.client()
    newest = "SELECT max(name) FROM pg_settings WHERE name ~ 'transaction(_session)?_timeout'"
    name = play.admin.value(newest)  # the second came with PostgreSQL 17
    client.say(f"SET {name} = '500ms'", f"SHOW {name}")
    play.others_see(f"SHOW {name}")
    client.say("BEGIN")
    client.read(until="")


@as_direct()
def test_a_timeout_follows_its_client_alone(play):
    client = play.client()
    client.say("SET statement_timeout = '150ms'", "SELECT pg_sleep(10)")
    play.others_see("SHOW statement_timeout")


@as_direct()
def test_a_deferrable_client_makes_no_one_else_wait_for_a_snapshot(play):
    reporter = play.client()
    play.admin.rows("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO items VALUES (1)")
    try:
        reporter.say(
            "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY, DEFERRABLE",
            "SHOW transaction_deferrable; SHOW transaction_isolation",
        )
        play.others_see("SHOW transaction_deferrable; SHOW transaction_isolation")
    finally:
        play.admin.rows("ROLLBACK")


@pytest.mark.parametrize("separator", ["; ", "\n"], ids=["together", "apart"])
def test_a_setting_that_the_login_may_not_make_stays_with_its_client(postgres, database, separator):
    clerk, chief = f"clerk_of_{database}", f"chief_of_{database}"
    postgres.sql(f"CREATE ROLE {chief} SUPERUSER")
    postgres.sql(f"CREATE ROLE {clerk} LOGIN PASSWORD 'secret' IN ROLE {chief}")
    pool = {"mode": "transaction", "size": 2, "shuffle": True}
    with (
        Herd(backends=[postgres.url], users={clerk: {"password": "secret"}}, pool=pool) as herd,
        RawClient(herd.dsn(database, clerk)) as client,
        RawClient(herd.dsn(database, clerk)) as other,
    ):
        for sql in f"SET ROLE {chief}{separator}SET session_replication_role = replica".splitlines():
            client.rows(sql)
        values = [each.value("SHOW session_replication_role") for each in [client, other] * 2]
    assert values == ["replica", "origin"] * 2


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 2})
def test_a_query_never_runs_after_a_failed_replay(herd):
    with RawClient(herd.dsn()) as client, RawClient(herd.dsn(direct=True)) as admin:
        admin.rows("CREATE TABLE items (id int); CREATE ROLE short_lived")
        client.rows("SET ROLE short_lived")
        herd.reconnect()
        wait_until(lambda: herd.stats().servers.total == 0)
        admin.rows("DROP ROLE short_lived")
        replies = client.sql("INSERT INTO items VALUES (1)")
        assert "short_lived" in str(replies.error) and "C" not in replies.kinds
        assert admin.rows("TABLE items") == []


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 2, "track_settings": ["app.tenant", "work_mem"]})
def test_tracked_settings_are_seen_inside_functions(herd):
    read = "SELECT coalesce(current_setting('app.tenant', true), ''), current_setting('work_mem')"
    with RawClient(herd.dsn()) as client, RawClient(herd.dsn()) as other:
        client.rows(
            "CREATE FUNCTION enter() RETURNS void LANGUAGE sql AS 'SET app.tenant = 7; SET work_mem = 5120'"
        )
        client.rows("SELECT enter()")
        for _ in range(3):
            assert other.rows(read) == [("", "4MB")]
            assert client.rows(read) == client.rows(read) == [("7", "5MB")]
    assert herd.stats().pins == 0


@pytest.mark.pgherd(pool={"mode": "transaction", "track_settings": ["work_mem"]}, audit="off")
def test_a_rollback_costs_no_listing_for_a_tracked_setting_at_its_default(herd, connect):
    client = connect()
    before = herd.stats()
    client.rows("BEGIN; SELECT 1; ROLLBACK")
    wait_until(lambda: herd.stats().servers.idle == herd.stats().servers.total)
    assert (herd.stats() - before).probes == 1


@pytest.mark.pgherd(pool={"mode": "transaction"}, audit="off")
@pytest.mark.parametrize(
    ("steps", "in_the_end"),
    [
        (["SET lock_timeout = 0"], "0"),
        (["RESET lock_timeout; SELECT set_config('lock_timeout', '0', false)", "SET work_mem = 64"], "0"),
        (["SET lock_timeout = 0; RESET lock_timeout"], "30s"),
        (["SET lock_timeout = 0", "SET lock_timeout TO DEFAULT"], "30s"),
        (["SET lock_timeout = 0", "RESET ALL"], "30s"),
        (["SET lock_timeout = 0; RESET ALL"], "30s"),
        (["BEGIN", "SET lock_timeout = '1s'", "ROLLBACK"], "30s"),
        (["BEGIN; SAVEPOINT s; SET lock_timeout = 0; ROLLBACK TO s; COMMIT"], "30s"),
        (["BEGIN; SET lock_timeout = 0; SAVEPOINT s; RESET lock_timeout; ROLLBACK TO s; COMMIT"], "0"),
        (["SET lock_timeout = 0", "BEGIN; SET lock_timeout = '1s'; ROLLBACK"], "0"),
        (["SET lock_timeout = 0", "BEGIN; RESET ALL; ROLLBACK"], "0"),
    ],
)
def test_a_setting_that_equalled_the_default_outlasts_it(herd, connect, admin, steps, in_the_end):
    client = connect()
    for step in steps:
        client.rows(step)
    admin.rows(f"ALTER DATABASE {herd.database} SET lock_timeout = '30s'")
    herd.reconnect()
    assert client.value("SHOW lock_timeout") == in_the_end


@pytest.mark.pgherd(pool={"mode": "transaction"}, audit="off")
@pytest.mark.parametrize(
    ("step", "in_the_end"),
    [
        ("BEGIN; SET lock_timeout = '1s'; ROLLBACK", "UTF8"),
        ("DO $$ BEGIN END $$", "UTF8"),
        ("RESET ALL; DO $$ BEGIN END $$", "LATIN1"),
    ],
)
def test_an_encoding_that_a_new_server_has_anyway_stays_the_clients(herd, step, in_the_end):
    with RawClient(herd.dsn(), client_encoding="LATIN1") as client:
        client.rows("SET client_encoding = 'UTF8'")
        herd.reconnect()
        wait_until(lambda: herd.stats().servers.total == 0)
        client.rows(step)
        assert client.value("SHOW client_encoding") == in_the_end


@pytest.mark.pgherd(pool={"mode": "transaction"}, audit="off")
@pytest.mark.parametrize(
    ("step", "in_the_end"),
    [
        ("BEGIN; SET lock_timeout = '1s'; ROLLBACK", "UTF8"),
        ("DO $$ BEGIN END $$", "UTF8"),
        ("RESET client_encoding; DO $$ BEGIN END $$", "LATIN1"),
        ("DISCARD ALL", "LATIN1"),
    ],
)
def test_an_encoding_that_equalled_the_default_outlasts_it(herd, postgres, step, in_the_end):
    def close_servers():
        herd.reconnect()
        wait_until(lambda: herd.stats().servers.total == 0)

    with RawClient(herd.dsn()) as client:
        client.rows("SET client_encoding = 'UTF8'")
        close_servers()
        client.rows(step)
        postgres.sql(f"ALTER DATABASE {herd.database} SET client_encoding = 'LATIN1'")
        close_servers()
        assert client.value("SHOW client_encoding") == in_the_end


@pytest.fixture
def plain(stage):
    """Makes clients of a pooler that audits nothing, so that its counters show the cost of ordinary work."""
    stage.herd.reconnect()
    wait_until(lambda: stage.herd.stats().servers.total == stage.herd.stats().clients.total == 0)
    return lambda **startup: RawClient(stage.dsn("reused"), **startup)


def test_a_fleet_with_equal_settings_pays_nothing(stage, plain):
    with (
        plain(DateStyle="iso", application_name="a") as first,
        plain(DateStyle="ISO, MDY", application_name="a") as second,
    ):
        first.rows("SET work_mem = 8192; SET app.a = 1")
        second.rows("SET app.a = '1'; SET work_mem = '8MB'")
        for client in [first, second]:
            client.rows("SELECT 1")
        before = stage.herd.stats()
        for client in [first, second] * 10:
            client.rows("SELECT 1")
        cost = stage.herd.stats() - before
    assert (cost.replays, cost.probes) == (0, 0)


def test_local_settings_and_needless_resets_cost_no_probe(stage, plain):
    with plain() as client:
        start = stage.herd.stats()
        client.rows("BEGIN; SET LOCAL app.a = 1; COMMIT")  # the first use of a name is asked about
        wait_until(lambda: stage.herd.stats().probes > start.probes)
        before = stage.herd.stats()
        client.rows(
            "BEGIN; SET LOCAL app.a = 1; SET LOCAL ROLE understudy; SET TRANSACTION READ ONLY; COMMIT"
        )
        client.sync(extended("SELECT set_config($1, $2, true)", "app.a", 1))
        client.rows("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;")
        client.rows("SELECT pg_advisory_xact_lock(1)")
        client.rows("SELECT 1")
        cost = stage.herd.stats() - before
    assert (cost.replays, cost.probes, cost.pins) == (0, 0, 0)
