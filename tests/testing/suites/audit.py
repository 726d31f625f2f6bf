"""Each finding of the audit, from an application that has the flaw and one that does not."""

import psycopg
import pytest

# The name of a case, what the flawed application does, and what the sound one does instead.
CASES = [
    ("setting", "SET work_mem = '9MB'", "SET LOCAL work_mem = '9MB'"),
    ("custom", "SELECT set_config('app.who', 'a', false)", "SELECT set_config('app.who', 'a', true)"),
    ("function", "SELECT become('ann', false)", "SELECT become('ann', true)"),
    ("listen", "LISTEN news", "NOTIFY news"),
    ("temporary", "CREATE TEMP TABLE t (n int)", "CREATE TEMP TABLE t (n int) ON COMMIT DROP"),
    ("advisory_lock", "SELECT pg_advisory_lock(1)", "SELECT pg_advisory_xact_lock(1)"),
    ("lock_in_function", "SELECT take_turn()", "SELECT 1"),
    ("held_cursor", "DECLARE c CURSOR WITH HOLD FOR SELECT 1", "DECLARE c CURSOR FOR SELECT 1"),
    ("sql_prepare", "PREPARE p AS SELECT 1", "SET TIME ZONE 'Asia/Tokyo'"),
    (
        "unknown",
        "SELECT set_config('app.x' || md5('x'), 'a', false)",
        "SET app.x = 'a'; SELECT become('b', false)",
    ),
]
CARRIED = ("setting", "custom", "function", "listen")  # these pin only when they are told to
PINNING = pytest.mark.pgherd(pool={"session_state": "pin"})
kept = []


@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template):
    with psycopg.connect(pgherd_template.dsn()) as connection:
        connection.execute("""
            CREATE FUNCTION become(text, bool) RETURNS text LANGUAGE sql
                AS $$ SELECT set_config('app.tenant', $1, $2) $$;
            CREATE FUNCTION take_turn() RETURNS void LANGUAGE sql AS $$ SELECT pg_advisory_lock(2) $$
        """)


@pytest.mark.parametrize(
    "sql",
    [
        pytest.param(sql, id=f"{name}-{kind}", marks=[PINNING] if name in CARRIED else [])
        for name, flawed, sound in CASES
        for kind, sql in [("Flawed", flawed), ("Sound", sound)]
    ],
)
def test_state(herd, sql):
    with psycopg.connect(herd.dsn()) as connection:
        for statement in ("SELECT 'before'", sql, "SELECT 'after'"):
            connection.execute(statement)


@pytest.mark.parametrize("kind", ["Flawed", "Sound"])
def test_leak(herd, kind):
    kept.append(connection := psycopg.connect(herd.dsn(), autocommit=True))
    connection.execute("SELECT 'last words'")
    if kind == "Sound":
        connection.close()


@pytest.fixture(scope="session")
def lasting_connection(session_herd):
    with psycopg.connect(session_herd.dsn()) as connection:
        yield connection


@pytest.mark.parametrize("kind", ["Flawed", "Sound"])
def test_open_transaction(lasting_connection, kind):
    lasting_connection.execute("SELECT 'unfinished'")
    if kind == "Sound":
        lasting_connection.commit()


@PINNING
@pytest.mark.pgherd(audit="warn")
def test_only_warned(herd):
    with psycopg.connect(herd.dsn()) as connection:
        connection.execute("LISTEN warned")


@PINNING
@pytest.mark.pgherd(audit_ignore=["listen", "app.*"])
def test_ignored(herd):
    with psycopg.connect(herd.dsn()) as connection:
        connection.execute("LISTEN news; SET app.who = 'a'")
