"""What the SQL scanner notices, what it leaves alone, and that it reads text as the server does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.raw import RawClient
from tests.support.scanner import (
    BACKSLASH_ESCAPES,
    DOUBLE_BYTE,
    SHIFT_JIS,
    Effect,
    dialect_of,
    mentions,
    scan,
)

# Each is SQL and what it must report: effects in capitals, then names.
SETTINGS = [
    ("SET work_mem = '1MB'", "set work_mem"),
    ("/* a /* nested */ b */ sEt -- c\r SESSION Work_Mem TO 1", "set work_mem"),
    ('SET "App" . "Te""nant".x=1', 'set app.te"nant.x'),
    ('SET U&"\\0061pp".U&"\\+000062" = 1', "set app.b"),
    ("SET a." + "b" * 300 + " = 1", "set a." + "b" * 63),
    ("SET LOCAL a.b = 1; SET LOCAL a.c TO DEFAULT", "local a.b, reset-local a.c"),
    ("SET a.b TO DEFAULT; RESET a.c; SET a.d FROM CURRENT", "reset a.b, reset a.c, set a.d"),
    ("SET local.x = 1; SET session.x = 1; SET role.x = 1", "set local.x, set session.x, set role.x"),
    (
        "SET transaction.id = 1; SET SESSION characteristics.x = 1",
        "set transaction.id, set characteristics.x",
    ),
    (
        "SET TIME ZONE 'UTC'; SET TIME ZONE LOCAL; RESET TIME ZONE",
        "set timezone, reset timezone, reset timezone",
    ),
    ("SET LOCAL TIME ZONE -7", "local timezone"),
    ("SET NAMES 'LATIN1'; SET NAMES", "set client_encoding, reset client_encoding"),
    ("SET SCHEMA 'a'; SET XML OPTION DOCUMENT", "set search_path, set xmloption"),
    ("SET ROLE a; SET role = a; SET LOCAL ROLE a; RESET ROLE", "set role, set role, local role, reset role"),
    ("SET SESSION AUTHORIZATION a", "set session_authorization"),
    ("SET SESSION SESSION AUTHORIZATION DEFAULT", "reset session_authorization"),
    ("SET LOCAL SESSION AUTHORIZATION a", "local session_authorization"),
    ("RESET SESSION AUTHORIZATION", "reset session_authorization"),
    ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "set default_transaction_isolation"),
    ("RESET ALL", "RESETS_ALL"),
    ("SELECT set_config('A.b', 'v', false)", "set a.b"),
    ("SELECT pg_catalog.\"set_config\" /**/ (E'a\\x2e\\142', f(1, 2), $1)", "set a.b"),
    ("SELECT set_config('a.'\n -- more\n 'b', (ARRAY[1, 2])[1], 'f')", "set a.b"),
    ("SELECT set_config($t$a.b$t$::pg_catalog.text, 'v', 't'::boolean)", "local a.b"),
    ("SELECT set_config(CAST(('a.b') AS varchar), 'v', CAST(TRUE AS bool))", "local a.b"),
    ("SELECT set_config(text 'a.b', NULL::text, false)", "HIDDEN_RESET, reset a.b"),
    ("SELECT set_config('a.b', NULL || x, true AND false)", "set a.b"),
    ("SELECT set_config('a.b', 'v', NOT true)", "set a.b"),
    ("SELECT set_config('a.b', set_config('a.c', 'v', true), false)", "set a.b, local a.c"),
    ("SELECT set_config(is_local => true, new_value := 'v', setting_name => 'a.b')", "local a.b"),
    ("SELECT set_config($12::text, $1, $2), set_config($3, $4, true)", "parameter 12, local-parameter 3"),
    ("SELECT set_config(a || b, c, true), set_config($1 || b, c, true)", "UNREADABLE_LOCAL"),
    ("SELECT set_config('a.' || x, 'v', false)", "UNREADABLE"),
    ("SELECT set_config('a.bc'::varchar(3), 'v', false)", "UNREADABLE"),
    ("SELECT set_config(name, setting, false) FROM saved", "UNREADABLE"),
    ("SELECT set_config(E'a.\\u00e9', 'v', false)", "UNREADABLE"),
    ("SELECT set_config('a." + "b" * 300 + "', 'v', false)", "UNREADABLE"),
    ("SELECT U&\"set!005fconfig\" UESCAPE '!' ('a.b', 'v', false)", "set a.b"),
    ('SET U&"a!002Eb" /* c */ uescape E\'!\' = 1; SET U&"c\\002Ed" = 1', "set a.b, set c.d"),
    ("SELECT set_config(U&'a*002Eb' UESCAPE '*', 'v', false)", "UNREADABLE"),
    ("SET\va.b\v=\v1;\vRESET\va.c", "set a.b, reset a.c"),
    ("SELECT current_setting('a.b', true)", "READS_CUSTOM"),
    ("SHOW a.b", "READS_CUSTOM"),
    ("SELECT setseed(0.5)", "TAINTS"),
    ("LOAD 'auto_explain'", "TAINTS"),
    ("PREPARE p AS SELECT set_config($1, 'v', false)", "PREPARES UNREADABLE, prepare p"),
    ("UPDATE pg_catalog.pg_settings SET setting = '1' WHERE name = 'x'", "SETS_BUILTIN"),
]
PINS = [
    ("LISTEN a", "LISTENS"),
    ("CREATE TEMP TABLE a (b int) ON COMMIT DROP", "MAKES_TEMPORARY"),
    ("create global temporary table a ()", "MAKES_TEMPORARY"),
    ("CREATE OR REPLACE TEMP RECURSIVE VIEW a (b) AS SELECT 1", "MAKES_TEMPORARY"),
    ('CREATE FUNCTION "pg_temp".f() RETURNS int RETURN 1', "MAKES_TEMPORARY"),
    ("CREATE TYPE pg_temp_3.t AS ()", "MAKES_TEMPORARY"),
    ("WITH a AS (SELECT 1) SELECT * INTO LOCAL TEMP b FROM a", "MAKES_TEMPORARY"),
    ("SELECT 1 INTO TABLE pg_temp.b", "MAKES_TEMPORARY"),
    ("EXPLAIN (ANALYZE, COSTS off) CREATE TEMP TABLE a AS EXECUTE p", "MAKES_TEMPORARY, execute p"),
    ("SELECT pg_catalog.PG_TRY_ADVISORY_LOCK_SHARED(1)", "LOCKS"),
    ('SELECT (1::bigint)."pg_advisory_lock"', "LOCKS"),
    ("DECLARE c BINARY NO SCROLL CURSOR WITH HOLD FOR SELECT 1", "HOLDS_CURSOR"),
    ('PREPARE "P" (int) AS SELECT 1; EXECUTE P(1)', "PREPARES, prepare P, execute p"),
    ("PREPARE transaction AS SELECT 1", "PREPARES, prepare transaction"),
    ("EXPLAIN ANALYZE VERBOSE EXECUTE p", "execute p"),
    ("DEALLOCATE a; DEALLOCATE PREPARE b", "RELEASES, deallocate a, deallocate b"),
    ('DEALLOCATE prepare; DEALLOCATE "all"', "RELEASES, deallocate prepare, deallocate all"),
    ("DEALLOCATE PREPARE ALL", "RELEASES DEALLOCATES_ALL"),
    ("DISCARD ALL", "RELEASES DISCARDS_ALL"),
    ("DISCARD TEMP", "RELEASES"),
    ("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;", "RELEASES RESETS_ALL"),
    ("SELECT currval('s'), nextval ('s')", "READS_SEQUENCE ADVANCES_SEQUENCE"),
    ("SELECT ('s'::regclass).currval", "READS_SEQUENCE"),
    ("SELECT nextval(name) FROM t", "ADVANCES_SEQUENCE UNNAMED_SEQUENCE"),
    ("SELECT setval('s', max(id)) FROM t", "ADVANCES_SEQUENCE"),
    ("SELECT pg_backend_pid()", "ASKS_PID"),
    ("SELECT pg_catalog.pg_terminate_backend(7)", "USES_PIDS SIGNALS"),
    ("TABLE pg_prepared_statements", "LISTS_STATEMENTS"),
    ("SELECT public.dblink_connect('a', 'b')", "LINKS"),
    ("SELECT dblink_disconnect('a')", "UNLINKS"),
    ("SELECT pg_backup_start('a')", "TAINTS"),
    ("SELECT pg_create_physical_replication_slot('a', true, true)", "MAKES_SLOT"),
    ('SELECT * FROM "pg_copy_logical_replication_slot"($1, $2)', "MAKES_SLOT"),
    ("SELECT lastval()", "READS_SEQUENCE"),
    ("DROP DATABASE a", "RELEASES NEEDS_DATABASE"),
    ("CREATE DATABASE a TEMPLATE b", "NEEDS_DATABASE"),
    ("ALTER DATABASE a SET work_mem = 1", "NEEDS_DATABASE"),
    ("SELECT query_to_xml($1, true, true, '')", "OPAQUE"),
]
BLOCKS = [
    ("DO $$BEGIN SET a.b = 1; END$$", "set a.b"),
    ("DO 'BEGIN PERFORM set_config(''a.b'', ''v'', false); END' LANGUAGE plpgsql", "set a.b"),
    ("DO LANGUAGE 'plpgsql' E'BEGIN\\nLISTEN a; END'", "LISTENS"),
    ("DO $$BEGIN IF x THEN SET a.b = 1; ELSE RESET a.c; END IF; END$$", "HIDDEN_RESET, set a.b, reset a.c"),
    ("DO $$DECLARE x int; BEGIN LOOP CREATE TEMP TABLE a (); END LOOP; END$$", "MAKES_TEMPORARY"),
    ("DO $a$BEGIN EXECUTE $b$RESET a.b$b$; END$a$", "HIDDEN_RESET, reset a.b"),
    ("DO $$DECLARE c text := 'LISTEN a'; BEGIN EXECUTE c; END$$", "LISTENS"),
    ("DO $$BEGIN FOR r IN EXECUTE 'SELECT pg_advisory_lock(1)' LOOP END LOOP; END$$", "LOCKS"),
    ("DO $$BEGIN EXECUTE format('SET ROLE %I', r); END$$", "set role"),
    ("DO $$BEGIN EXECUTE 'SET a.b = ' || v; END$$", "set a.b"),
    ("DO $$BEGIN EXECUTE 'SET a.b' || n || ' = 1'; END$$", "UNREADABLE"),
    ("DO $$BEGIN EXECUTE format('SET %I = 1', n); END$$", "UNREADABLE"),
    ("DO $$BEGIN EXECUTE format('SELECT set_config(''a.%s'', ''v'', false)', n); END$$", "UNREADABLE"),
    ("DO $$BEGIN EXECUTE 'SELECT set_config(''a.' || n || ''', ''v'', false)'; END$$", "UNREADABLE"),
    ("DO $$BEGIN EXECUTE 'SELECT set_config($1, $2, false)' USING n, v; END$$", "UNREADABLE"),
    ("DO $$BEGIN EXECUTE (SELECT command FROM commands); END$$", ""),
    ("DO $$BEGIN EXECUTE 'DO ''BEGIN END'''; END$$", ""),
    ("DO $$BEGIN EXECUTE 'SELECT currval(''' || s || ''')'; END$$", "READS_SEQUENCE"),
    ("DO $$ pass $$ LANGUAGE plpython3u", "OPAQUE"),
    ("DO $$BEGIN DEALLOCATE ALL; DEALLOCATE a; END$$", "RELEASES HIDDEN_DEALLOCATE LISTS_STATEMENTS"),
    ("DO $$BEGIN EXECUTE 'SET LOCAL ' || n; END$$", "UNREADABLE_LOCAL"),
    ("DO $$BEGIN RAISE 'Set % rows', 1; EXECUTE format('UPDATE %I SET a = 1', t); END$$", ""),
    ("DO $$BEGIN INSERT INTO t VALUES ('listen here', 'set a = 1'); SELECT 1 INTO temp; END$$", ""),
    ("DO $$BEGIN CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'LISTEN a'; END$$", ""),
]
HARMLESS = [
    "",
    ";;",
    "BEGIN ISOLATION LEVEL SERIALIZABLE; SAVEPOINT a; ROLLBACK TO a; COMMIT",
    "SET TRANSACTION READ ONLY; SET CONSTRAINTS ALL DEFERRED",
    "SET LOCAL TRANSACTION ISOLATION LEVEL SERIALIZABLE",
    "UPDATE t SET role = 'a', temp = 2 WHERE listen RETURNING lastval",
    "INSERT INTO temp (a) VALUES ($1) ON CONFLICT (a) DO UPDATE SET b = 1",
    "MERGE INTO temp USING s ON true WHEN MATCHED THEN UPDATE SET a = 1",
    "ALTER TABLE t ALTER a SET DEFAULT 1, DROP b; ALTER ROLE r SET work_mem = 1; ALTER SYSTEM RESET ALL",
    "CREATE TABLE temp (temp int REFERENCES t ON DELETE SET NULL)",
    "CREATE FUNCTION f() RETURNS void SET search_path = a, pg_temp AS $$ SET a.b = 1; LISTEN a $$",
    "CREATE FUNCTION f() RETURNS text BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END;"
    " SELECT set_config(a, b, c); END",
    "CREATE VIEW v AS SELECT pg_advisory_lock(1)",
    "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION f(); GRANT EXECUTE ON FUNCTION f TO r",
    "DECLARE c CURSOR WITHOUT HOLD FOR WITH hold AS (SELECT 1) TABLE hold",
    "GRANT EXECUTE ON FUNCTION pg_backup_start(text, boolean), set_config(text, text, boolean) TO r",
    "PREPARE TRANSACTION 'a'",
    "SELECT pg_advisory_xact_lock(1), current_setting('work_mem'), my_set_config(a)",
    "SELECT '; LISTEN a', \"; LISTEN a\", $x$ $$; LISTEN a $X$ $x$, E'\\'; LISTEN a' -- ; LISTEN a",
    "SELECT E'a'\n'\\'; LISTEN a' /* /* */ ; LISTEN a */",
    "SELECT setting FROM pg_settings FOR UPDATE; UPDATE t SET a = (SELECT 1 FROM pg_settings)",
    "SET",
]
CASES = [
    *SETTINGS,
    *PINS,
    *((sql, f"OPAQUE, {report}" if "EXECUTE" in sql else report) for sql, report in BLOCKS),
    *((sql, "") for sql in HARMLESS),
    ("CREATE PROCEDURE p() BEGIN ATOMIC SELECT 1; END; LISTEN a", "LISTENS"),
    ("SELECT a$b$, '\\', 1 */* c */ 2, 'x' - 1; LISTEN a", "LISTENS"),
    ("SELECT $a$ $a$, $b$$$b$, $$$a$$; LISTEN a", "LISTENS"),
    ("SELECT $" + "t" * 100 + "$", "UNREADABLE OPAQUE HIDDEN_DEALLOCATE LISTS_STATEMENTS"),
]


DESCRIPTIVE = Effect["NOT_PLANNABLE"]
for name in ["EVALUATES", "BEGINS", "DOES_WORK", "CALLS", "HAS_STRING", "HAS_NULL", "CHANGES_SCHEMA"]:
    DESCRIPTIVE |= Effect[name]
# These tell where a statement may run, which tests/cluster/test_reads.py covers.
for name in ["BEGINS_UNDECLARED", "ENDS", "WRITES", "SERVER_SPECIFIC"]:
    DESCRIPTIVE |= Effect[name]


@pytest.mark.parametrize(("sql", "report"), CASES, ids=[sql[:60] for sql, _ in CASES])
def test_findings(sql, report):
    items = [item for item in report.split(", ") if item]
    wanted = {word for item in items if item.isupper() for word in item.split()}
    effects, names = scan(sql)
    if Effect.CHANGES_SCHEMA in effects:  # which runs defaults, checks and event triggers
        wanted.add("OPAQUE")
    assert {effect.name for effect in effects & ~DESCRIPTIVE} == wanted
    assert names == [item for item in items if not item.isupper()]
    assert scan(sql, cuts=range(len(sql))) == (effects, names)


def test_plannable_statements_are_told_from_others():
    assert Effect.NOT_PLANNABLE not in scan("(SELECT 1); with a AS (TABLE t) VALUES (1); DELETE FROM t;")[0]
    assert Effect.NOT_PLANNABLE in scan("SELECT 1; VACUUM")[0]


def test_what_the_search_path_may_make_temporary_is_opaque():
    assert all(Effect.OPAQUE in scan(sql)[0] for sql in ["CREATE TABLE a AS TABLE b", "SELECT 1 INTO a"])
    assert Effect.OPAQUE not in scan("INSERT INTO a SELECT 1")[0]


MENTIONS = [
    (
        'SELECT s.f(a), "G" (b) FROM s.t JOIN (u CROSS JOIN v) ON true, w',
        "calls f, calls G, reads t, reads u, reads v, reads w",
    ),
    ("SELECT t.f FROM t", "calls f, reads t"),
    ("CALL p(1); TABLE v", "calls p, reads v"),
    ("INSERT INTO s.t (a) SELECT 1 FROM u", "inserts t, reads u"),
    ("INSERT INTO t VALUES (1) ON CONFLICT DO UPDATE SET a = 1", "inserts t, modifies t"),
    (
        "WITH gone AS (DELETE FROM ONLY t USING u) UPDATE ONLY (v) SET a = 1",
        "modifies t, reads u, modifies v",
    ),
    ("UPDATE t SET a = DEFAULT", "modifies t, inserts t"),
    ("MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE", "inserts t, modifies t, reads u"),
    ("COPY t FROM STDIN", "inserts t"),
    ("COPY BINARY s.t (a, b) FROM 'file'", "inserts t"),
    ("SELECT * FROM U&\"d!0061ta\" UESCAPE '!'", "reads data"),
    ("DO $$BEGIN PERFORM f(); x := g(); UPDATE t SET a = 1; END$$", "calls f, calls g, modifies t"),
    ("DO $$BEGIN EXECUTE 'DELETE FROM t'; END$$", "modifies t"),
]


@pytest.mark.parametrize(("sql", "wanted"), MENTIONS, ids=[sql[:60] for sql, _ in MENTIONS])
def test_mentions(sql, wanted):
    assert mentions(sql) >= set(wanted.split(", "))
    assert mentions(sql, cuts=range(len(sql))) == mentions(sql)


def test_columns_and_strings_are_not_mentions():
    assert mentions("SELECT a, 'f()' FROM t WHERE b = c ORDER BY d -- g()") == {"reads t"}


def test_a_copy_out_of_a_table_only_reads_it():
    assert mentions("COPY t (a) TO STDOUT") == {"reads t"}


@pytest.mark.parametrize(
    ("client", "server", "letter"),
    [("UTF8", "UTF8", "é"), ("UTF8", "UTF8", "表"), ("UTF8", "LATIN1", "é"), ("LATIN1", "UTF8", "é")],
)
@pytest.mark.parametrize("padding", range(3))
def test_a_name_is_cut_where_the_server_cuts_it(client, server, letter, padding):
    name = "a" * padding + letter * 70
    kept = name.encode(server)[:63].decode(server, errors="ignore")
    names = scan(f"DEALLOCATE {name}".encode(client), dialect_of(client, server))[1]
    assert names == [f"deallocate {kept.encode(client).decode('latin-1')}"]


def test_an_escaped_v_is_read_as_the_server_reads_it(postgres):
    with RawClient(postgres.dsn()) as client:
        dialect = dialect_of("UTF8", "UTF8", client.parameters["server_version"])
        name = client.value("SELECT E'a.\\v'")
    assert scan("SELECT set_config(E'a.\\v', '', false)", dialect)[1] == [f"set {name}"]


def test_a_byte_beyond_ascii_is_noticed_anywhere():
    for padding in range(20):
        assert Effect.NOT_ASCII in scan(b"--" + b" " * padding + b"\xe9" + b" " * 5)[0]


def test_backslashes_escape_when_strings_do_not_conform():
    sql = "SELECT '\\'; LISTEN a; --'"
    assert Effect.LISTENS in scan(sql)[0]
    assert Effect.LISTENS not in scan(sql, BACKSLASH_ESCAPES)[0]


@pytest.mark.parametrize(
    ("text", "dialect"),
    [("表".encode("sjis"), SHIFT_JIS), ("ｱ".encode("sjis"), SHIFT_JIS), ("許".encode("big5"), DOUBLE_BYTE)],
)
def test_a_second_byte_is_not_a_backslash(text, dialect):
    assert Effect.LISTENS in scan(b"SELECT E'" + text + b"'; LISTEN a", dialect)[0]


def test_too_many_names_are_unreadable():
    effects, names = scan("".join(f"SET app.name_{number} = 1;" for number in range(5000)))
    assert Effect.UNREADABLE in effects
    assert names == [f"set app.name_{number}" for number in range(len(names))] and len(names) > 1000


SCRAPS = [
    *b"' '' \" \\ \\' $$ $a$ $ $1 -- /* */ / * - ; , ( ) . :: => =".split(),
    *b"E' U&' u&\" x' \\x4 \\u00 1 a \x95 \xb1 %".split(),
    *(b" ", b"\n", b"DO ", b"BEGIN ", b"EXECUTE ", b"SET ", b"RESET ", b"LOCAL ", b"set_config(", b"true"),
    *(b"DEALLOCATE ", b"PREPARE ", b"LISTEN ", b"DO $$BEGIN EXECUTE '"),
]
texts = st.lists(st.sampled_from(SCRAPS) | st.sampled_from([sql.encode() for sql, _ in CASES]), max_size=25)


@settings(max_examples=400)
@given(texts.map(b"".join) | st.binary(), st.sampled_from([0, 1, 2, 5]), st.lists(st.integers(0)))
def test_any_split_gives_the_same_findings(text, dialect, cuts):
    assert scan(text, dialect) == scan(text, dialect, cuts) == scan(text, dialect, range(len(text)))
    assert mentions(text, dialect) == mentions(text, dialect, cuts)


def test_statements_end_where_the_server_ends_them(postgres):
    """A SET among quotes and comments is noticed exactly when the server runs it."""
    inside = st.lists(
        st.sampled_from(["'", "''", "\\", "$$", "$a", "/*", "*/", "--", "\n", "'\n'", '"']), max_size=3
    )
    wrappers = st.sampled_from(
        ["'{}'", "E'{}'", "$${}$$", "$a${}$a$", '1 AS "a{}"', "1 /*{}*/", "1 --{}\n", "E''\n'{}'", "N'{}'"]
    )
    verdicts = set()

    @settings(max_examples=500)
    @given(wrappers, inside, inside, st.booleans())
    def compare(wrapper, before, after, conforming):
        client.rows(f"SET standard_conforming_strings = {conforming}")
        sql = "SELECT " + wrapper.format("".join([*before, "; SET a.b = 1; --", *after]))
        replies = client.sql(sql)
        if not replies.error:
            ran = "C SET" in map(repr, replies)
            assert ("set a.b" in scan(sql, 0 if conforming else BACKSLASH_ESCAPES)[1]) == ran
            verdicts.add(ran)

    with RawClient(postgres.dsn()) as client:
        compare()
    assert verdicts == {True, False}
