"""What the audit says that a pin costs. `suites/audit.py` has each kind of finding."""

import re

import psycopg
import pytest

pytestmark = pytest.mark.pgherd(audit="fail")


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_pin_that_lasts_is_told_from_one_that_ends(herd, mode):
    herd.configure(pool={"mode": mode, "size": 8, "wait_timeout": "30s"})
    with psycopg.connect(herd.dsn(), autocommit=True) as connection:
        for key in (1, 2):
            connection.execute("SELECT pg_advisory_lock(%s)", [key])
            connection.execute("SELECT 'work'")
            connection.execute("SELECT pg_advisory_unlock(%s)", [key])
        connection.execute("LISTEN news")
        connection.execute("PREPARE p AS SELECT 1")
    lock, lasting = herd.audit()
    assert lock.statement == "SELECT pg_advisory_lock($1)"
    assert re.search(r"a connection 2 times, the longest for \d+ ms and 2 more transactions$", lock.summary)
    assert lasting.summary == "PREPARE pinned 1 connection for good"
    assert lasting.cost == (
        "each keeps 1 of the pool's 8 server connections until it closes, even when idle; "
        "pins past 6 at once wait, and fail after 30 s"
    )


@pytest.mark.parametrize(
    ("mode", "direct", "session_state"),
    [
        ("session", True, "pin"),
        ("transaction", True, "pin"),
        ("transaction", False, "pin"),
        ("transaction", False, "carry"),
    ],
)
def test_a_setting_made_in_a_function_counts_only_where_it_pins(herd, mode, direct, session_state):
    herd.configure(pool={"mode": mode, "session_state": session_state})
    with psycopg.connect(herd.dsn(direct=direct)) as connection:
        connection.execute("CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN SET app.made = 1; END $$")
    with psycopg.connect(herd.dsn()) as connection:
        connection.execute("CALL p()")
        connection.execute("SELECT 1")
    expected = [("app.made", "CALL p()")] if session_state == "pin" else []
    assert [(found.setting, found.statement) for found in herd.audit()] == expected
