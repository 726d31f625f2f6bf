"""An unnamed lookup by a unique key runs from the server's cache, and no client can tell."""

import os
import zlib

import pytest

from tests.support.differential import as_direct, staged
from tests.support.lookups import ADMITTED_AFTER, once
from tests.support.messages import SYNC, bind, describe, execute, parse, run
from tests.support.raw import RawClient
from tests.support.sessions import SERVER_STATEMENTS
from tests.support.waiting import wait_until

ROUTES = {"one": {"mode": "transaction", "size": 1, "server_statements": 2}}
SCHEMA = """
    CREATE TABLE accounts (
        id int PRIMARY KEY, rate real UNIQUE, name varchar(9) UNIQUE, owner int, gone date);
    INSERT INTO accounts SELECT n, n, 'n' || n, n % 2 FROM generate_series(1, 2500) AS n;
    ANALYZE accounts; GRANT SELECT ON accounts TO understudy; CREATE SEQUENCE runs;
    ALTER TABLE accounts SET (autovacuum_enabled = off)"""
ALL = "SELECT * FROM accounts WHERE id = $1"
OTHER = '"Other, one"'
INT8, TEXT, VARCHAR, NUMERIC = 20, 25, 1043, 1700


@pytest.fixture(scope="module")
def stage(postgres):
    with staged(postgres, ROUTES, workers={"max": 1}) as running:
        yield running


def unmet(sql, number=0):
    """A text that no other test has given the connection a history of."""
    return f"{sql} -- {zlib.crc32(os.environ['PYTEST_CURRENT_TEST'].encode())} {number}"


def is_cached_after(play, client, batch, runs=ADMITTED_AFTER):
    client.say(*[batch] * runs)
    before = play.herd.stats().cached_lookups
    client.say(batch)
    return play.herd.stats().cached_lookups > before


def warm(play, client, batch):
    """Runs do not count while the pooler still believes what an earlier test's table did, so they vary."""
    transcript, client.transcript = client.transcript, []
    if play.is_pooled:
        wait_until(lambda: is_cached_after(play, client, batch, 3), "the lookup to be cached")
    client.say(*[batch] * 6)  # PostgreSQL turns to a generic plan
    client.transcript = transcript
    client.say(batch)


NEW_STATISTICS = "DELETE FROM accounts WHERE id = 2; ANALYZE accounts"
COUNTING = "CREATE FUNCTION counts() RETURNS bool LANGUAGE sql AS $$SELECT nextval('runs') > 0$$"
# The lookup, a value for before and one for after, and what another connection does in between.
CHANGES = {
    "a key becomes numeric": (
        "SELECT id FROM accounts WHERE rate = $1",
        1,
        "1234567.89",
        "ALTER TABLE accounts ALTER rate TYPE numeric; UPDATE accounts SET rate = 1234567.89 WHERE id = 1",
    ),
    "a key becomes wider": (ALL, 1, 2**40, "ALTER TABLE accounts ALTER id TYPE bigint"),
    "a key becomes text": (
        "SELECT name FROM accounts WHERE id = $1",
        1,
        "01",
        "ALTER TABLE accounts ALTER id TYPE text",
    ),
    "a new column": (ALL, 1, 1, "ALTER TABLE accounts ADD note text DEFAULT 'new'"),
    "two columns swap names": (
        "SELECT name FROM accounts WHERE id = $1",
        1,
        "1.5",
        "ALTER TABLE accounts RENAME id TO old; ALTER TABLE accounts RENAME rate TO id",
    ),
    "a dropped column, and a bad value": (
        "SELECT gone FROM accounts WHERE id = $1",
        1,
        "x",
        "ALTER TABLE accounts DROP gone",
    ),
    "a dropped table": (ALL, 1, 1, "DROP TABLE accounts"),
    "a new table hides it": (ALL, 1, 1, f"CREATE TABLE {OTHER}.accounts (LIKE accounts)"),
    "a renamed table hides it": (ALL, 1, 1, f"ALTER VIEW {OTHER}.place RENAME TO accounts"),
    "a better operator": (
        "SELECT id FROM accounts WHERE name = $1",
        "n1",
        "n1",
        """CREATE FUNCTION no(varchar, varchar) RETURNS bool LANGUAGE sql AS 'SELECT false';
           CREATE OPERATOR = (FUNCTION = no, LEFTARG = varchar, RIGHTARG = varchar)""",
    ),
    "a child": (
        ALL,
        1,
        0,
        "CREATE TABLE more () INHERITS (accounts); INSERT INTO more (id) VALUES (0), (0)",
    ),
    "a view with a side effect takes its place": (
        ALL,
        1,
        1,
        f"""{COUNTING}; ALTER TABLE accounts RENAME TO old;
            CREATE VIEW accounts AS SELECT * FROM old WHERE (SELECT counts());
            GRANT SELECT ON accounts TO public""",
    ),
    "a policy with a side effect": (
        ALL,
        1,
        1,
        f"""{COUNTING}; ALTER TABLE accounts ENABLE ROW LEVEL SECURITY;
            CREATE POLICY counted ON accounts USING (counts())""",
    ),
    "the key is dropped": (ALL, 1, 1, "ALTER TABLE accounts DROP CONSTRAINT accounts_pkey"),
    "the table is revoked": (ALL, 1, 1, "REVOKE SELECT ON accounts FROM understudy"),
    "the schema is revoked": (
        "SELECT * FROM public.accounts WHERE id = $1",
        1,
        1,
        "REVOKE USAGE ON SCHEMA public FROM public",
    ),
    "only new statistics": (ALL, 1, 1, NEW_STATISTICS),
    "only a bad value": (ALL, 1, "x", "SELECT"),
    "only NULL": (ALL, 1, None, "SELECT"),
}


@as_direct(CHANGES, routes=("one",))
def test_the_next_run_sees_a_change(play, case):
    sql, before, after, change = case
    sql = unmet(sql)
    play.admin.rows(f"{SCHEMA}; GRANT ALL ON runs TO public; GRANT USAGE ON SCHEMA {OTHER} TO public")
    client = play.client()
    client.say(f"SET search_path = {OTHER}, public; SET ROLE understudy")
    warm(play, client, once(sql, before))
    play.admin.rows(change)
    client.say(once(sql, after))
    client.say(once(sql, after))
    play.note(play.admin.rows("SELECT last_value, is_called FROM runs"))


@as_direct(routes=("one",))
def test_a_schema_that_only_a_lost_membership_opened(play):
    play.admin.rows(
        f"{SCHEMA}; REVOKE ALL ON SCHEMA public FROM public; GRANT ALL ON SCHEMA public TO understudy"
    )
    play.admin.rows("GRANT SELECT ON accounts TO public")
    client, batch = play.client(), once(unmet("SELECT * FROM public.accounts WHERE id = $1"), 1)
    client.say('SET ROLE "Extra"')
    warm(play, client, batch)
    play.admin.rows('REVOKE understudy FROM "Extra"')
    try:
        assert client.say(batch).sqlstate == "42501"
    finally:
        play.admin.rows('GRANT understudy TO "Extra"')


LISTING = "SELECT name FROM pg_prepared_statements"
# What the client itself sends between two runs.
INTERLUDES = {
    "the statement outlives its batch": [describe() + run("", 2) + SYNC],
    "all is deallocated": ["DEALLOCATE ALL"],
    "all is deallocated unseen": ["DO $$BEGIN EXECUTE reverse('LLA ETACOLLAED'); END$$"],
    "it lists its statements": [parse("SELECT 1", "own") + SYNC, LISTING],
    "a temporary table hides the table": ["CREATE TEMP TABLE t ()", "CREATE TEMP TABLE accounts (id int)"],
    "another search path": [f"SET search_path = {OTHER}"],
    "its transaction alters the table": ["BEGIN; ALTER TABLE accounts ADD note text"],
    "its transaction has failed": ["BEGIN; SELECT 1 / 0"],
}


@as_direct(INTERLUDES, routes=("one",))
def test_the_next_run_follows_its_own_session(play, steps):
    play.admin.rows(SCHEMA)
    client, batch = play.client(), once(unmet(ALL), 1)
    warm(play, client, batch)
    client.say(*steps)
    client.say(batch)
    client.say("ROLLBACK; DROP TABLE IF EXISTS pg_temp.accounts, pg_temp.t")


@as_direct(routes=("one",))
def test_odd_batches(play):
    play.admin.rows(SCHEMA)
    client, sql = play.client(), unmet(ALL)
    warm(play, client, once(sql, 1))
    client.say(parse(sql) + bind("", 1, portal="p") + execute("p", 1) + SYNC)
    client.say(parse(sql) + bind("", 1) + execute("pgherd_internal") + SYNC)
    client.say(once(sql, 1, 2))


@as_direct(routes=("one",))
def test_lock_timeout_is_reported_as_from_a_parse(play):
    play.admin.rows(SCHEMA)
    client, batch = play.client(), once(unmet(ALL), 1)
    client.say("SET lock_timeout = 50")
    warm(play, client, batch)
    play.admin.rows("BEGIN; LOCK accounts")
    client.say(batch)
    play.admin.rows("COMMIT")
    client.say(run("", 1) + SYNC)


def test_a_cancelled_lookup_is_not_tried_again(stage):
    with stage.playing("one") as play:
        play.admin.rows(SCHEMA)
        client, batch = play.client(), once(unmet(ALL), 1)
        warm(play, client, batch)
        play.admin.rows("BEGIN; LOCK accounts")
        client.send(batch)
        play.wait_for("SELECT bool_and(granted) FROM pg_locks WHERE relation = 'accounts'::regclass", "f")
        client.cancel()
        assert client.read().sqlstate == "57014"
        play.admin.rows("COMMIT")


CACHED = [
    (ALL, [1], []),
    ("select accounts.* from public.accounts where id = $1;", [1], [INT8]),
    ("SELECT 1 AS one FROM accounts a WHERE a.name = $1 LIMIT $2", ["n1", 1], [VARCHAR]),
    ('/* app */ SELECT "accounts"."id" FROM "accounts" WHERE ("name" = $1 AND gone IS NULL)', ["n1"], [TEXT]),
    ("SELECT name FROM accounts AS a WHERE owner = $1 AND id = $2 ORDER BY id DESC LIMIT 1", [1, 1], []),
    ("SELECT * FROM pairs WHERE a = $1 AND b = $2", [1, 1], []),
]
NOT_CACHED = [
    ("SELECT * FROM skewed WHERE kind = $1 LIMIT 1", [1], []),
    ("SELECT * FROM skewed WHERE kind = $1 AND id = $2", [1, 1], []),  # the other index may look as good
    ("SELECT * FROM pairs WHERE a = $1", [1], []),
    ("SELECT * FROM tiny WHERE id = $1", [1], []),
    ("SELECT * FROM viewed WHERE id = $1", [1], []),
    ("SELECT * FROM moods WHERE mood = $1", ["calm"], []),
    (ALL, [1], [NUMERIC]),
    ("SELECT a.to_json FROM accounts AS a WHERE id = $1", [1], []),
    ("SELECT lower(name) FROM accounts WHERE id = $1", [1], []),
    ("SELECT 'now'::timestamptz FROM accounts WHERE id = $1", [1], []),
    (f"SELECT id AS {'x' * 64} FROM accounts WHERE id = $1", [1], []),
    ("SELECT * FROM accounts WHERE id = $1 OR id = $2", [1, 2], []),
    ("SELECT * FROM accounts WHERE id >= $1 LIMIT 1", [1], []),
    ("SELECT * FROM accounts WHERE id = $1 FOR UPDATE", [1], []),
    ("UPDATE accounts SET owner = 1 WHERE id = $1", [1], []),
]
MORE_TABLES = """
    CREATE TABLE pairs (a int, b int, PRIMARY KEY (a, b)) WITH (autovacuum_enabled = off);
    CREATE VIEW viewed AS TABLE accounts;
    CREATE TABLE skewed (id int PRIMARY KEY, kind int); CREATE INDEX ON skewed (kind);
    CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE moods (mood mood PRIMARY KEY);
    CREATE TABLE tiny (id int PRIMARY KEY); INSERT INTO tiny VALUES (1); ANALYZE tiny;
    INSERT INTO pairs SELECT id, id FROM accounts; INSERT INTO skewed SELECT id, owner FROM accounts;
    ANALYZE pairs, skewed"""


def test_which_statements_are_cached(stage):
    with stage.playing("one") as play:
        play.admin.rows(f"{SCHEMA}; {MORE_TABLES}")
        client = play.client()
        for sql, values, types in CACHED:
            warm(play, client, once(sql, *values, types=types))
        for sql, values, types in NOT_CACHED:
            assert not is_cached_after(play, client, once(sql, *values, types=types)), sql
        assert not any(line.startswith("E ") for line in play.transcript)


@pytest.mark.parametrize(
    "setting", ["enable_indexscan = off", "client_min_messages = log; SET log_statement = 'all'"]
)
def test_a_client_with_other_settings_is_not_served_from_the_cache(stage, setting):
    with stage.playing("one") as play:
        play.admin.rows(SCHEMA)
        client, batch = play.client(), once(unmet(ALL), 1)
        warm(play, client, batch)
        client.say(f"SET {setting}")
        assert not is_cached_after(play, client, batch)


def test_lookups_come_back_after_a_change_and_evict_no_named_statement(stage):
    with stage.playing("one") as play:
        play.admin.rows(SCHEMA)
        client, texts = play.client(), [unmet(ALL, number) for number in range(3)]
        client.say(parse("SELECT 'a'", "a") + parse("SELECT 'b'", "b") + SYNC)
        before = stage.herd.stats().reprepares
        for sql in texts:
            warm(play, client, once(sql, 1))
        play.admin.rows(NEW_STATISTICS)
        assert not is_cached_after(play, client, once(texts[0], 1))
        warm(play, client, once(texts[0], 1))
        client.say(run("a") + run("b") + SYNC)
        assert stage.herd.stats().reprepares == before
    with RawClient(stage.dsn("one")) as other:
        assert (texts[0],) in other.rows(SERVER_STATEMENTS)


def test_texts_that_never_repeat_do_not_displace_one_that_does(stage):
    with stage.playing("one") as play:
        play.admin.rows(SCHEMA)
        client, batch = play.client(), once(unmet(ALL), 1)
        warm(play, client, batch)
        before = stage.herd.stats().cached_lookups
        for start in range(1, 300, 30):
            client.say(*(once(unmet(ALL, start + number), 1) for number in range(30)), batch)
        assert stage.herd.stats().cached_lookups - before == 10


def test_statistics_count_each_run_once_whether_cached_or_stale(stage):
    with stage.playing("one") as play:
        play.admin.rows(SCHEMA)
        client, batch = play.client(), once("SELECT id AS counted FROM accounts WHERE id = $1", 1)
        warm(play, client, once(unmet(ALL), 1))
        assert is_cached_after(play, client, batch)
        play.admin.rows(NEW_STATISTICS)
        client.say(batch)

        def counts():
            return [(each.calls, each.rows) for each in stage.herd.statements() if "counted" in each.query]

        wait_until(lambda: counts() == [(ADMITTED_AFTER + 2, ADMITTED_AFTER + 2)])
