"""State that cannot move keeps its client on one server, for as long as it lasts and no longer."""

import logging
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.differential import TRANSACTION_ROUTES, as_direct, staged
from tests.support.messages import (
    SYNC,
    bind,
    close,
    close_portal,
    execute,
    extended,
    function_call,
    parse,
    query,
    run,
)
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

ADVISORY_LOCK = 2880  # the function's oid
STATE = """
    SELECT array(SELECT pg_listening_channels() ORDER BY 1),
           array(SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema() ORDER BY 1),
           array(SELECT proname FROM pg_proc WHERE oid > 16383 AND pronamespace = pg_my_temp_schema()),
           array(SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
           array(SELECT name FROM pg_cursors WHERE is_holdable ORDER BY 1),
           array(SELECT name FROM pg_prepared_statements WHERE from_sql ORDER BY 1)
"""
HOLD = "DECLARE c CURSOR WITH HOLD FOR VALUES (1), (2), (3)"

# The cause; what makes the state; what ends it.
PINS = {
    "a table": ("temporary", ["CREATE TEMP TABLE t AS SELECT 1", "TABLE t"], "DROP TABLE t"),
    "select into": ("temporary", [extended("SELECT 1 INTO TEMP t") + SYNC], "DISCARD TEMP"),
    "a table emptied on commit": (
        "temporary",
        ["CREATE TEMP TABLE t () ON COMMIT DELETE ROWS"],
        "DROP TABLE t",
    ),
    "a table by the search path": (
        "temporary",
        ["SET search_path = pg_temp", "CREATE TABLE t ()"],
        "DROP TABLE t",
    ),
    "a copy by the search path": (
        "temporary",
        ["SET search_path = pg_temp", "CREATE TABLE t AS SELECT 1"],
        "DROP TABLE t",
    ),
    "a sequence": (
        "temporary",
        ["CREATE TEMP SEQUENCE q", "SELECT nextval('q')", "SELECT currval('q')"],
        "DROP SEQUENCE q",
    ),
    "a function": (
        "temporary",
        ["CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1", "SELECT pg_temp.f()"],
        "DROP FUNCTION pg_temp.f",
    ),
    "a type": ("temporary", ["CREATE TYPE pg_temp.e AS ENUM ('a')", "SELECT 'a'::e::text"], "DROP TYPE e"),
    "a view dropped with its table": (
        "temporary",
        ["CREATE TEMP VIEW v AS TABLE items"],
        "DROP TABLE items CASCADE",
    ),
    "a table made by a procedure": (
        "temporary",
        ["CREATE PROCEDURE p() LANGUAGE sql AS 'CREATE TEMP TABLE t ()'", "CALL p()"],
        "DROP TABLE t",
    ),
    "a lock taken twice": (
        "advisory_lock",
        ["SELECT pg_advisory_lock(1), pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"],
        "SELECT pg_advisory_unlock(1)",
    ),
    "a lock outlives a rollback": (
        "advisory_lock",
        ["BEGIN; SELECT pg_try_advisory_lock_shared(1, 2); ROLLBACK"],
        "SELECT pg_advisory_unlock_all()",
    ),
    "a lock outlives an error": (
        "advisory_lock",
        ["SELECT pg_advisory_lock(1); SELECT 1 / 0"],
        "DISCARD ALL",
    ),
    "a lock by a prepared statement": (
        "advisory_lock",
        [
            parse("SELECT pg_advisory_lock($1)", "s") + parse("SELECT pg_advisory_unlock(1)", "u") + SYNC,
            run("s", 1) + SYNC,
        ],
        run("u") + SYNC,
    ),
    "a lock by a function call": (
        "advisory_lock",
        [function_call(ADVISORY_LOCK, 1)],
        "SELECT pg_advisory_unlock(1)",
    ),
    "a lock under another role": (
        "advisory_lock",
        ["SET ROLE understudy", "SELECT pg_advisory_lock(1)"],
        "SELECT pg_advisory_unlock(1)",
    ),
    "a cursor": ("held_cursor", [HOLD, "FETCH c", execute("c", 1) + SYNC], "CLOSE ALL"),
    "a cursor closed as a portal": (
        "held_cursor",
        ["BEGIN", parse(HOLD) + bind() + execute() + SYNC, "COMMIT"],
        close_portal("c") + SYNC,
    ),
    "prepare": ("sql_prepare", ["PREPARE p AS SELECT 1", "EXECUTE p"], "DEALLOCATE p"),
    "prepare outlives a rollback": (
        "sql_prepare",
        ["BEGIN; PREPARE p AS SELECT 1; ROLLBACK"],
        "DEALLOCATE ALL",
    ),
    "prepare closed as a statement": ("sql_prepare", ["PREPARE p AS SELECT 1"], close("p") + SYNC),
    "an unreadable name": ("unknown", ["SELECT set_config('app.' || 'a', '1', false)"], "DISCARD ALL"),
}
NO_PINS = [
    "BEGIN; LISTEN a; ROLLBACK",
    "BEGIN; CREATE TEMP TABLE t (a int) ON COMMIT DROP; INSERT INTO t VALUES (1); COMMIT",
    "CREATE TEMP TABLE t (); SELECT 1 / 0",
    f"BEGIN; {HOLD}; ROLLBACK",
    "BEGIN; DECLARE c CURSOR FOR SELECT 1; COMMIT",
    "SELECT pg_advisory_lock(1), pg_advisory_unlock(1)",
    "SELECT pg_advisory_lock(1) WHERE false",
    "DO $$BEGIN RAISE NOTICE 'LISTEN a'; END$$",
    "SET extra_float_digits = 3; SET application_name = 'driver'; SET ROLE understudy",
    "NOTIFY a",
]


def causes(herd, client):
    return next(listed.pinned_by for listed in herd.clients() if listed.pid == client.pid)


@as_direct(PINS, TRANSACTION_ROUTES)
def test_state_stays_with_its_client(play, case):
    _, steps, ending = case
    client = play.client()
    client.say(*steps, STATE)
    play.others_see(STATE)
    client.say(STATE, ending, STATE)


@pytest.mark.parametrize("case", PINS.values(), ids=PINS)
def test_a_pin_lasts_as_long_as_its_state(stage, case):
    cause, steps, ending = case
    with stage.playing("shuffled") as play:
        client = play.client()
        client.say(*steps)
        wait_until(lambda: causes(stage.herd, client) == (cause,))
        client.say(ending)
        wait_until(lambda: causes(stage.herd, client) == () and stage.herd.stats().clients.pinned == 0)


@pytest.mark.parametrize("sql", NO_PINS)
def test_what_leaves_no_state_does_not_pin(stage, sql):
    with stage.playing("shuffled") as play:
        client = play.client()
        client.say(sql, "SELECT 1")
        assert causes(stage.herd, client) == ()


@as_direct({"politely": "close", "abruptly": "vanish"})
def test_state_is_cleaned_when_its_client_leaves(play, how):
    client = play.client()
    client.say(f"LISTEN a; CREATE TEMP TABLE t (); SELECT pg_advisory_lock(1); {HOLD}; PREPARE p AS SELECT 1")
    client.say("BEGIN; SELECT 1 / 0")
    getattr(client, how)()
    play.wait_for_quiet()
    play.others_see(STATE)


@as_direct({"politely": "DISCARD ALL", "abruptly": "BEGIN"})
def test_state_that_no_reset_ends_reaches_no_other_client(play, last):
    is_set_up = "SELECT pg_replication_origin_session_is_setup()"
    origin = secrets.token_hex(4)  # only one session at a time may use it
    play.admin.rows(f"SELECT pg_replication_origin_create('{origin}')")
    client = play.client()
    client.transcript = []  # which would hold the name
    client.rows(f"SELECT pg_replication_origin_session_setup('{origin}')")
    client.transcript = play.transcript
    client.say(is_set_up, is_set_up)
    play.others_see(is_set_up)
    client.say(last)
    client.vanish()
    play.others_see(is_set_up)


@pytest.mark.parametrize("closes", [True, False])
def test_a_dblink_pins_unless_its_transaction_closes_it(herd, closes):
    links = "SELECT coalesce(dblink_get_connections(), '{}')"
    with RawClient(herd.dsn()) as client, RawClient(herd.dsn()) as other:
        client.rows(f"CREATE EXTENSION dblink; BEGIN; SELECT dblink_connect('a', '{herd.dsn(direct=True)}')")
        client.rows("SELECT dblink_disconnect('a'); COMMIT" if closes else "COMMIT")
        assert (other.value(links), client.value(links)) == ("{}", "{}" if closes else "{a}")
        assert herd.stats().clients.pinned == (not closes)


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_temporary_slot_does_not_outlive_its_client(herd, connect, admin, mode):
    herd.configure(pool={"mode": mode})
    with connect() as client:
        client.rows(f"SELECT pg_create_physical_replication_slot('{herd.database}', false, true)")
    wait_until(
        lambda: not admin.rows(f"SELECT FROM pg_replication_slots WHERE slot_name = '{herd.database}'")
    )


@as_direct()
def test_settings_and_statements_made_while_pinned_follow_afterwards(play):
    client = play.client()
    client.say(HOLD, "SET app.a = 1; SET work_mem = '5MB'", parse("SHOW app.a", "s") + SYNC, "CLOSE c")
    client.say(run("s") + SYNC, "SHOW work_mem")
    play.others_see("SELECT current_setting('work_mem'), coalesce(current_setting('app.a', true), '')")


@as_direct()
def test_a_temporary_table_hides_a_table_from_its_client_alone(play):
    owner, other = play.client(), play.client()
    statement = parse("TABLE place", "s") + run("s") + SYNC
    other.say(statement)
    owner.say("CREATE TEMP TABLE place AS SELECT 'temporary' AS name", statement)
    other.say(run("s") + SYNC)
    owner.say("DROP TABLE pg_temp.place", run("s") + SYNC)


@as_direct()
def test_notifications_come_when_idle_and_tell_their_sender(play):
    listener, other = play.client(), play.client()
    listener.say("LISTEN a; NOTIFY a, 'at once'", "NOTIFY a, 'its own'")
    other.say("NOTIFY a, 'from another'")
    listener.read(until="A")


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 1, "max_pinned": 1})
def test_a_pin_permit_is_not_kept_from_the_client_that_has_the_server(herd):
    with RawClient(herd.dsn()) as holder, RawClient(herd.dsn()) as waiter:
        holder.rows("BEGIN")
        waiter.send(query(HOLD))
        wait_until(lambda: herd.pools()[0].waiting == 1)
        holder.rows(f"{HOLD}; ROLLBACK")
        assert waiter.read().kinds == "CZ"


@pytest.mark.pgherd(pool={"mode": "transaction", "size": 3, "max_pinned": 1})
def test_past_the_limit_a_pin_waits_its_turn(herd):
    with RawClient(herd.dsn()) as first, RawClient(herd.dsn()) as second, RawClient(herd.dsn()) as other:
        first.rows(HOLD)
        second.send(query("SELECT pg_advisory_lock(1)"))
        wait_until(lambda: herd.stats().clients.waiting == 1)
        [pool] = [pool for pool in herd.pools() if pool.database == herd.database]
        assert pool.waiting == 1 and pool.longest_wait > 0
        assert other.value("SELECT pg_try_advisory_xact_lock(1)") == "t"
        first.rows("CREATE TEMP TABLE more_state ()")
        first.rows("DISCARD ALL")
        assert second.read().kinds == "TDCZ"
        second.rows("DISCARD ALL")


@pytest.mark.pgherd(
    pool={"mode": "transaction", "size": 3, "max_pinned": 1},
    workers={"max": 3, "clients_per_worker": 1},
)
@pytest.mark.parametrize("opening", ["", "BEGIN"])
def test_at_the_time_limit_a_pin_is_refused_before_it_runs(herd, opening):
    with RawClient(herd.dsn()) as first, RawClient(herd.dsn()) as second:
        first.rows(HOLD)
        second.rows(opening)
        herd.configure(pool={"wait_timeout": "200ms"})
        refused = second.sync(extended("SELECT pg_advisory_lock(1)"))
        herd.configure(pool={"wait_timeout": "20s"})
        assert "pool.max_pinned" in str(refused.error) and "D" not in refused.kinds
        assert second.status == ("E" if opening else "I")
        second.rows("ROLLBACK")
        assert second.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1") == "0"
        first.rows("CLOSE c")


@pytest.mark.pgherd(pool={"mode": "transaction", "session_state": "reject"})
def test_reject_names_what_would_pin(herd):
    named = {
        "CREATE TEMP TABLE t ()": "temporary",
        "SELECT pg_advisory_lock(1)": "advisory",
        HOLD: "hold",
        "PREPARE p AS SELECT 1": "prepare",
    }
    with RawClient(herd.dsn()) as client:
        for sql, word in named.items():
            for replies in (client.sql(sql), client.sync(extended(sql))):
                assert word in replies.error["M"].lower() and "pool.session_state" in str(replies.error)
        client.rows("BEGIN")
        assert client.sql(HOLD).error and client.status == "E"
        client.rows("ROLLBACK; SET app.a = 1")
        assert client.value("SHOW app.a") == "1"
        assert client.rows(STATE) == [("{}",) * 6]
    assert herd.stats().pins == 0


@pytest.mark.pgherd(pool={"mode": "transaction", "session_state": "pin"})
def test_pin_keeps_the_server_for_settings_too(herd):
    with RawClient(herd.dsn(), application_name="start-up settings pin nobody") as client:
        client.rows("BEGIN; SET LOCAL app.a = 1; COMMIT")
        assert len({client.value("SELECT pg_backend_pid()") for _ in range(4)}) > 1
        client.rows("SET app.a = 1")
        assert len({client.value("SELECT pg_backend_pid()") for _ in range(4)}) == 1
        assert causes(herd, client) == ("settings",)
        client.rows("RESET ALL")
        wait_until(lambda: causes(herd, client) == ())
        client.rows("LISTEN a")
        wait_until(lambda: causes(herd, client) == ("listen",))


@pytest.mark.pgherd(pool={"mode": "transaction"})
def test_a_pinned_client_is_told_when_its_server_is_lost(herd, postgres):
    with RawClient(herd.dsn()) as client:
        client.rows(HOLD)
        postgres.sql(f"SELECT pg_terminate_backend({client.value('SELECT pg_backend_pid()')})")
        replies = client.read(until="")
    assert (replies.kinds, replies.sqlstate) == ("E.", "57P01")
    wait_until(lambda: herd.stats().clients.pinned == 0)


def test_the_first_pin_of_each_cause_is_logged(postgres, caplog):
    caplog.set_level(logging.INFO, "pgherd")
    with staged(postgres, workers={"max": 1}) as stage, RawClient(stage.dsn("reused")) as client:
        for sql in [HOLD, "CLOSE c", HOLD, "CLOSE c", "SELECT pg_advisory_lock(1)"]:
            client.rows(sql)
        wait_until(lambda: "advisory" in caplog.text)
    assert len([line for line in caplog.messages if "pin" in line and "WITH HOLD" in line]) == 1


@pytest.mark.pgherd(pool={"mode": "transaction"})
@pytest.mark.parametrize(
    ("pin", "release"),
    [
        ("SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"),
        ("CREATE TEMP TABLE t ()", "DROP TABLE t"),
    ],
)
def test_a_pause_lets_a_pinned_client_finish_with_its_server(herd, connect, pin, release):
    client, other = connect(), connect()
    client.rows(pin)
    with ThreadPoolExecutor() as threads:
        pause = threads.submit(herd.pause)
        wait_until(lambda: herd.stats().paused)
        other.send(query("SELECT 1"))
        wait_until(lambda: herd.stats().clients.waiting == 1)
        assert client.value("SELECT 2") == "2" and not pause.done()
        client.rows(release)
        pause.result()
    herd.resume()
    assert other.read().rows == [("1",)]
