"""What goes to a standby under pool.reads, and what happens when it cannot be served there."""

import asyncio
import collections
import contextlib
import select
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest

from pgherd import Herd
from pgherd.errors import SettingsError
from tests.support.messages import FLUSH, SYNC, extended, function_call, parse, query, run
from tests.support.processes import frozen
from tests.support.raw import RawClient
from tests.support.standbys import NODE, name_of, pooler, replicated
from tests.support.waiting import eventually, wait_until

WHERE = f"SELECT {NODE}"
SCHEMA = [
    "CREATE TABLE items AS SELECT 1 AS id",
    "CREATE TABLE log (id int)",
    "CREATE UNLOGGED TABLE scratch AS SELECT 1 AS id",
    "CREATE SEQUENCE numbers",
    "CREATE VIEW plain AS TABLE items",
    "CREATE VIEW sessions AS SELECT count(*) FROM pg_stat_activity",
    "CREATE VIEW recovery AS SELECT pg_is_in_recovery()",
    "CREATE FUNCTION reads() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT id FROM items); END'",
    "CREATE FUNCTION writes() RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES (1) RETURNING id'",
    "CREATE FUNCTION locks() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_xact_lock(1)'",
    "CREATE FUNCTION dynamic() RETURNS int LANGUAGE plpgsql AS 'BEGIN EXECUTE ''--'' || 1; RETURN 1; END'",
    "CREATE FUNCTION evaluate(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END'",
    # Sleeps on a standby, and nothing in its text tells.
    f"CREATE VIEW slow AS SELECT {NODE} AS node, id FROM items, pg_sleep(({NODE} <> 'primary')::int * 60)",
]
SLEEPERS = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
PATIENT = {
    "reads": "auto",
    "standby_wait": "20s",
    "read_consistency": "pooler",
    "mode": "transaction",
    "hold_after_write": None,
    "session_state": None,
}
PADDING = " " * 2_000_000  # a query of that length streams


@pytest.fixture(scope="module")
def servers():
    with replicated(SCHEMA, one={"max_standby_streaming_delay": 0}, two={}) as running:
        yield running


@pytest.fixture(scope="module")
def shared(servers):
    with pooler(servers, workers=2) as herd:
        yield herd


@pytest.fixture
def herd(shared, servers):
    """Only the standby "one" is in the rotation."""
    weights = {name_of(servers["one"]): 1, name_of(servers["two"]): 0}
    shared.configure(pool=PATIENT, cluster={"weights": weights, "check_timeout": "20s"})
    return shared


@pytest.fixture
def connect(herd):
    with contextlib.ExitStack() as stack:

        def connect(**startup):
            return stack.enter_context(RawClient(herd.dsn(database="postgres"), **startup))

        yield connect


@pytest.fixture
def client(connect):
    """One whose reads go to the standby."""
    client = connect()
    wait_until(lambda: client.value(WHERE) == "one")
    return client


def reason_of(herd, client):
    return next(each.primary_reason for each in herd.clients() if each.pid == client.pid)


def start_sleeping(client, servers, opening=""):
    """Returns the process that runs the read on the standby."""
    wait_until(lambda: client.rows("SELECT node FROM slow WHERE false UNION " + WHERE) == [("one",)])
    wait_until(lambda: not servers["one"].sql(SLEEPERS))
    client.rows(opening)
    client.send(query("SELECT node FROM slow"))
    return wait_until(lambda: servers["one"].sql(SLEEPERS))[0][0]


@contextlib.contextmanager
def replay_paused(standby):
    standby.sql("SELECT pg_wal_replay_pause()")
    wait_until(lambda: standby.sql("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
    try:
        yield
    finally:
        standby.sql("SELECT pg_wal_replay_resume()")


def begin_reading(client, opening="BEGIN READ ONLY"):
    """Afterwards the transaction cannot leave its standby."""
    client.rows(opening)
    assert client.value(WHERE) == "one"


def read_after_write(herd, servers, client, write, message):
    """The standby replays the write only once the message has been answered, or waits."""
    with replay_paused(servers["one"]):
        write()
        client.send(message)
        wait_until(lambda: herd.stats().clients.waiting or select.select([client.socket], [], [], 0)[0])
    return client.read()


@pytest.mark.parametrize(
    "sql",
    [
        f"{WHERE} FROM items",
        f"{WHERE} FROM plain",
        f"{WHERE}, reads(), now(), random()",
        f"WITH x AS (TABLE items) {WHERE} FROM x",
        f"BEGIN READ ONLY; {WHERE}; COMMIT",
        f"BEGIN READ ONLY; COPY items TO STDOUT; {WHERE}; COMMIT",
        f"START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {WHERE}; COMMIT",
    ],
)
def test_what_only_reads_goes_to_a_standby(client, sql):
    wait_until(lambda: client.value(sql) == "one")


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        (f"{WHERE}, writes()", "writes"),
        (f"{WHERE} FROM items FOR UPDATE", "writes"),
        (f"{WHERE} FROM items FOR KEY SHARE", "writes"),
        (f"WITH x AS (DELETE FROM log) {WHERE}", "writes"),
        (f"{WHERE}, nextval('numbers')", "writes"),
        (f"{WHERE}, pg_notify('a', 'b')", "writes"),
        (f"BEGIN; {WHERE}; COMMIT", "not_declared"),
        (f"{WHERE}, dynamic()", "unknown_code"),
        (f"{WHERE}, set_config('app.x', '1', false)", "session_state"),
        (f"{WHERE}, last_value FROM numbers", "server_specific"),
        (f"{WHERE} FROM scratch", "server_specific"),
        (f"{WHERE} FROM sessions", "server_specific"),
        (f"{WHERE} FROM recovery", "server_specific"),
        (f"{WHERE}, pg_is_in_recovery()", "server_specific"),
        (f"{WHERE}, current_setting('port')", "server_specific"),
        (f"{WHERE}, inet_server_port()", "server_specific"),
        (f"{WHERE}, locks()", "server_specific"),
        (f"BEGIN READ ONLY; COPY items TO '/dev/null'; {WHERE}; COMMIT", "server_specific"),
        (f"BEGIN READ ONLY, ISOLATION LEVEL SERIALIZABLE; {WHERE}; COMMIT", "server_specific"),
    ],
)
def test_the_rest_stays_on_the_primary_from_the_first_time_and_says_why(herd, client, sql, reason):
    def stays():
        assert client.value(sql) == "primary"
        return reason_of(herd, client) == reason

    wait_until(stays)
    assert dict(herd.stats().on_primary)[reason] > 0


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TEMPORARY TABLE items ()",
        "SELECT pg_advisory_lock(7)",
        "LISTEN news",
        "SET default_transaction_isolation = serializable",
    ],
)
def test_a_session_that_needs_the_primary_stays_there_while_it_does(client, sql):
    client.rows(sql)
    assert {client.value(WHERE) for _ in range(20)} == {"primary"}
    client.rows("DISCARD ALL")
    wait_until(lambda: client.value(WHERE) == "one")


def test_declared_moves_only_what_is_declared(herd, connect):
    herd.configure(pool={"reads": "declared"})
    client, reader = connect(), connect(options="-c default_transaction_read_only=on")
    wait_until(lambda: reader.value(WHERE) == "one")
    assert client.value(WHERE) == "primary"
    with psycopg.connect(herd.dsn(database="postgres")) as connection:
        connection.read_only = True
        assert connection.execute(WHERE).fetchone() == ("one",)


def test_by_default_nothing_moves(herd, client):
    herd.configure(pool={"reads": None})
    assert client.value(f"BEGIN READ ONLY; {WHERE}; COMMIT") == "primary"


def test_settings_and_statements_follow_the_client(client):
    client.rows("SET TimeZone = 'Asia/Tokyo'; SET app.tenant = 7")
    client.sync(parse(f"{WHERE}, '2000-01-01 00:00Z'::timestamptz, current_setting('app.tenant')", "s"))
    wanted = [("one", "2000-01-01 09:00:00+09", "7")]
    wait_until(lambda: client.sync(run("s")).rows == wanted)
    assert client.parameters["in_hot_standby"] == "off"


def test_clients_that_choose_by_target_session_attrs_find_a_primary(herd, client):
    dsn = herd.dsn(database="postgres")
    for wanted in ("read-write", "primary"):
        psycopg.connect(dsn, target_session_attrs=wanted).close()
    with pytest.raises(psycopg.OperationalError, match="not in hot standby"):
        psycopg.connect(dsn, target_session_attrs="standby")


def test_a_batch_that_is_not_whole_stays_on_the_primary(client):
    assert client.ask(extended(WHERE), FLUSH, until="C").rows == [("primary",)]
    assert client.ask(extended("INSERT INTO log VALUES (1)"), SYNC).kinds == "12CZ"


@pytest.mark.parametrize("cache_size", [0, 100])
def test_asyncpgs_reads_move(herd, cache_size):
    """It asks for a description first, and sends Bind and Execute in two writes."""

    async def ask():
        connection = await asyncpg.connect(herd.dsn(database="postgres"), statement_cache_size=cache_size)

        async def moves():
            return await connection.fetchval(f"{WHERE} FROM items WHERE id = $1", 1) == "one"

        await eventually(moves)
        assert all([await moves() for _ in range(20)])
        assert await connection.fetchval(f"INSERT INTO log VALUES ($1) RETURNING {NODE}", 2) == "primary"
        await connection.close()

    asyncio.run(ask())


def test_a_read_moves_although_a_reset_is_sent_ahead_of_it(client):
    """As Npgsql does, each time that it hands out a connection."""
    wait_until(lambda: client.ask(query("DISCARD ALL"), extended(WHERE), SYNC, count=2).rows == [("one",)])


def test_a_write_behind_a_read_in_one_pipeline_runs_once_and_is_seen(client):
    count = f"{WHERE}, count(*) FROM log WHERE id = 5"
    wait_until(lambda: client.value(count) == "one")
    steps = [count, "INSERT INTO log VALUES (5)", count]
    replies = client.ask(*(extended(sql) + SYNC for sql in steps), count=3)
    assert [count for _, count in replies.rows] == ["0", "1"]


def test_a_read_waits_for_a_standby_and_then_the_primary_answers(herd, servers, client, connect):
    count = f"{WHERE}, count(*) FROM log WHERE id = 6"
    wait_until(lambda: client.value(count) == "one")
    with replay_paused(servers["one"]):
        connect().rows("INSERT INTO log VALUES (6)")
        client.send(query(count))
        wait_until(lambda: herd.stats().clients.waiting == 1)
    assert client.read().rows == [("one", "1")]

    herd.configure(pool={"standby_wait": "1ms"})
    with replay_paused(servers["one"]):
        connect().rows("INSERT INTO log VALUES (6)")
        assert client.rows(count) == [("primary", "2")]
        assert reason_of(herd, client) == "standby_behind"


def test_each_statement_of_a_declared_transaction_sees_what_was_committed_before_it(servers, client, connect):
    count = f"{WHERE}, count(*) FROM log WHERE id = 8"
    client.rows("BEGIN READ ONLY")
    assert client.rows(WHERE) == [("one",)]
    writer = connect()
    for number in range(1, 20):
        writer.rows("INSERT INTO log VALUES (8)")
        assert client.rows(count) == [("one", str(number))]


REPEATABLE = "BEGIN READ ONLY, ISOLATION LEVEL REPEATABLE READ"


@pytest.mark.parametrize(
    ("steps", "around"),
    [
        (["BEGIN READ ONLY", WHERE], "{}" + PADDING),
        ([REPEATABLE, WHERE, "COMMIT AND CHAIN"], "{}"),
        ([REPEATABLE, WHERE, "COMMIT; BEGIN READ ONLY", WHERE], "{}"),
        ([REPEATABLE, WHERE], "COMMIT; {}"),
        (["BEGIN READ ONLY", WHERE, "SELECT 1 / 0"], "ROLLBACK; {}"),
        ([REPEATABLE, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", WHERE], "{}"),
    ],
    ids=["long query", "chain", "begin again", "after the commit", "after an error", "other level"],
)
def test_every_new_snapshot_on_a_standby_has_what_was_committed(
    herd, servers, client, connect, steps, around
):
    writer, count = connect(), f"{WHERE}, count(*) FROM log"
    before = int(writer.value("SELECT count(*) FROM log"))
    for step in steps:
        client.sql(step)
    replies = read_after_write(
        herd, servers, client, lambda: writer.rows("INSERT INTO log VALUES (3)"), query(around.format(count))
    )
    assert replies.rows == [("one", str(before + 1))]


def test_a_function_call_on_a_standby_sees_what_was_committed(herd, servers, client, connect):
    writer = connect()
    lo_get = int(writer.value("SELECT 'lo_get(oid)'::regprocedure::oid"))
    begin_reading(client)
    write = "SELECT lo_from_bytea(4242, 'a')"
    replies = read_after_write(herd, servers, client, lambda: writer.rows(write), function_call(lo_get, 4242))
    assert replies.kinds == "VZ"


def test_a_repeatable_read_waits_for_nothing_once_it_has_its_snapshot(servers, client, connect):
    begin_reading(client, REPEATABLE)
    with replay_paused(servers["one"]):
        connect().rows("INSERT INTO log VALUES (3)")
        client.rows("SAVEPOINT a")
        assert client.value(WHERE) == "one"


def test_what_follows_a_standbys_commit_in_one_batch_is_routed_anew(client):
    begin_reading(client)
    write = f"INSERT INTO log VALUES (4) RETURNING {NODE}"
    replies = client.sync(extended("COMMIT"), extended("BEGIN"), extended(write))
    assert (replies.kinds, replies.rows, client.status) == ("12C12C12DCZ", [("primary",)], "T")


@pytest.mark.parametrize("sql", ["COMMIT; BEGIN", "COMMIT; INSERT INTO log VALUES (4)"])
def test_a_query_that_commits_on_a_standby_and_goes_on_to_write_is_to_be_retried(client, sql):
    begin_reading(client)
    assert client.sql(sql).sqlstate == "40001"
    client.rows("ROLLBACK")
    client.rows("BEGIN READ ONLY")
    assert client.value(WHERE) == "primary"
    client.rows(sql)


@pytest.mark.parametrize("pool", [{"hold_after_write": True}, {"mode": "session"}], ids=str)
def test_no_setting_keeps_a_client_on_a_standby(herd, client, pool):
    begin_reading(client)
    herd.configure(pool=pool)
    replies = client.ask(query("COPY items TO STDOUT; COMMIT"), query("INSERT INTO log VALUES (4)"), count=2)
    assert replies.kinds == "HdcCCZCZ"


@pytest.mark.parametrize(
    ("policy", "sql"),
    [("pin", "SET work_mem = '6MB'"), ("carry", "SELECT pg_advisory_lock(3)" + PADDING)],
    ids=["setting", "long query"],
)
def test_nothing_that_is_seen_to_pin_runs_on_a_standby(herd, client, policy, sql):
    herd.configure(pool={"session_state": policy})
    begin_reading(client)
    assert client.sql(sql).sqlstate == "40001"
    client.rows("ROLLBACK")
    client.rows("INSERT INTO log VALUES (4)")


def test_a_client_that_opaque_code_has_pinned_to_a_standby_is_ended_by_its_first_write(client):
    begin_reading(client)
    client.rows("SELECT evaluate('DECLARE c CURSOR WITH' || ' HOLD FOR SELECT 1'); COMMIT")
    assert client.value("FETCH c") == "1"
    replies = client.sql("INSERT INTO log VALUES (4)")
    assert replies.sqlstate == "25006" and "pinned" in repr(replies) and "Z" not in replies.kinds


def test_after_another_clients_ddl_the_catalog_is_not_read_for_every_read(herd, client, connect):
    herd.configure(pool={"read_consistency": "client"})
    read = f"{WHERE} FROM items"

    def is_cheap():
        before = herd.stats().catalog_checks
        return {client.value(read) for _ in range(30)} == {
            "one"
        } and herd.stats().catalog_checks < before + 30

    wait_until(is_cheap)
    connect().rows("COMMENT ON TABLE log IS 'a'")
    wait_until(is_cheap, timeout=4)


def test_ddl_is_seen_at_once(client, connect):
    writer = connect()
    writer.rows("CREATE FUNCTION changes() RETURNS int LANGUAGE sql AS 'SELECT 0'")
    wait_until(lambda: client.rows(f"{WHERE}, changes()") == [("one", "0")])
    replace = "CREATE OR REPLACE FUNCTION changes() RETURNS int LANGUAGE sql AS "
    writer.rows(replace + "'SELECT 1'")
    assert client.value("SELECT changes()") == "1"
    writer.rows(replace + "'SELECT pg_is_in_recovery()::int + 2'")
    assert client.value("SELECT changes()") == "2"


def test_a_function_that_came_to_write_unseen_runs_once_on_the_primary(servers, client):
    primary, create = servers["primary"], "CREATE OR REPLACE FUNCTION turns() RETURNS int LANGUAGE sql AS "
    client.rows(create + "'SELECT 0'")
    wait_until(lambda: client.value(f"{WHERE}, turns()") == "one")
    primary.sql(create + "'INSERT INTO log VALUES (9) RETURNING id'")
    wait_until(lambda: servers["one"].sql("SELECT FROM pg_proc WHERE prosrc LIKE '%VALUES (9)%'"))
    replies = client.sync(parse(f"{WHERE}, turns()", "t"), run("t"))
    assert (replies.kinds, replies.rows) == ("12DCZ", [("primary", "9")])
    assert primary.sql("SELECT count(*) FROM log WHERE id = 9") == [(1,)]


@pytest.mark.parametrize("opening", ["", "BEGIN READ ONLY"])
@pytest.mark.parametrize("trouble", ["conflict", "termination"])
def test_a_read_that_a_standby_ends_runs_again_on_the_primary(herd, servers, client, trouble, opening):
    pid = start_sleeping(client, servers, opening)
    if trouble == "conflict":
        servers["primary"].sql("DO 'BEGIN LOCK items; END'")
    else:
        servers["one"].sql("SELECT pg_terminate_backend($1)", pid)
    replies = client.read()
    assert (replies.kinds, replies.rows, client.status) == ("TDCZ", [("primary",)], "T" if opening else "I")


def test_a_read_that_runs_again_is_counted_once(herd, servers, client):
    wait_until(lambda: client.rows("SELECT node FROM slow WHERE false UNION " + WHERE) == [("one",)])
    wait_until(lambda: not servers["one"].sql(SLEEPERS))
    herd.reset_statements()
    texts = ["BEGIN READ ONLY", "SELECT id FROM items", "SELECT node FROM slow"]
    client.rows(texts[0])
    client.send(*map(extended, texts[1:]), SYNC)
    [(pid,)] = wait_until(lambda: servers["one"].sql(SLEEPERS))
    servers["one"].sql("SELECT pg_terminate_backend($1)", pid)
    assert client.read().rows == [("1",), ("primary",)]
    counts = {each.query: (each.calls, each.errors, each.rows) for each in herd.statements()}
    assert counts == dict(zip(texts, [(1, 0, 0), (1, 0, 1), (1, 0, 1)], strict=True))


def test_a_read_runs_again_though_its_rows_came_in_pieces(servers, client):
    wide = "SELECT repeat('x', 9000) FROM generate_series(1, 4) UNION ALL SELECT node FROM slow"
    wait_until(lambda: client.rows(f"{wide} WHERE false UNION ALL {WHERE}")[-1] == ("one",))
    wait_until(lambda: not servers["one"].sql(SLEEPERS))
    client.send(query(wide))
    [(pid,)] = wait_until(lambda: servers["one"].sql(SLEEPERS))
    servers["one"].sql("SELECT pg_terminate_backend($1)", pid)
    assert client.read().rows == [("x" * 9000,)] * 4 + [("primary",)]


def test_a_read_runs_again_when_its_standby_crashes(herd, servers, client):
    start_sleeping(client, servers)
    servers["one"].crash()
    try:
        assert client.read().rows == [("primary",)]
    finally:
        servers["one"].start_up()


def test_a_read_runs_again_as_soon_as_its_standby_is_found_frozen(herd, servers, client):
    def checked_at():
        return next(each.checked_at for each in herd.backends() if each.name == name_of(servers["one"]))

    herd.configure(cluster={"check_timeout": "1s"})
    before = checked_at()
    wait_until(lambda: checked_at() != before)  # a check that is under way keeps its old limit
    wait_until(lambda: client.value(WHERE) == "one")
    with frozen(servers["one"]):
        assert client.value(WHERE) == "primary"
        herd.configure(cluster={"check_timeout": "20s"})
    wait_until(lambda: all(backend.state == "up" for backend in herd.backends()))


def test_a_transaction_that_has_shown_a_result_is_not_run_again(servers, client):
    start_sleeping(client, servers, "BEGIN READ ONLY; SELECT 1")
    servers["primary"].sql("DO 'BEGIN LOCK items; END'")
    assert client.read().sqlstate == "40001"


def test_a_transaction_does_not_wait_for_a_standby_that_waits_for_it(herd, servers, connect):
    herd.configure(cluster={"weights": {name_of(servers["one"]): 0, name_of(servers["two"]): 1}})
    client = connect()
    wait_until(lambda: client.value(f"{WHERE} FROM items") == "two")
    assert client.value(f"BEGIN READ ONLY; {WHERE} FROM items") == "two"
    connect().rows("DO 'BEGIN LOCK items; END'")
    replies = client.sql(WHERE)
    assert (replies.sqlstate, client.status) == ("40001", "E")


def test_a_lock_is_never_taken_on_a_standby(client):
    client.rows("BEGIN READ ONLY")
    assert client.value(f"{WHERE}, pg_advisory_xact_lock(1)") == "primary"
    client.rows("COMMIT; BEGIN READ ONLY; COMMIT")
    wait_until(lambda: client.value(WHERE) == "one")
    client.rows("BEGIN READ ONLY")
    assert client.value(WHERE) == "one"
    assert client.sql("SELECT pg_advisory_xact_lock(1)").sqlstate == "40001"
    assert client.status == "E"
    client.rows("ROLLBACK")
    assert client.value(f"BEGIN READ ONLY; {WHERE}") == "primary"


def test_an_error_is_the_primarys(servers, client):
    with RawClient(servers["primary"].dsn()) as direct:
        for sql in ("SELECT 1 / 0", "SELECT missing FROM items", "TABLE missing", "SELEC"):
            assert repr(client.sql(sql)) == repr(direct.sql(sql))


def test_a_large_result_streams(client):
    rows = client.rows(f"{WHERE} FROM generate_series(1, 20000)")
    assert len(rows) == 20000 and len(set(rows)) == 1


def test_a_cancel_reaches_a_standby(servers, client):
    start_sleeping(client, servers)
    client.cancel()
    assert client.read().sqlstate == "57014"


def test_a_client_that_reads_on_a_standby_is_found_by_its_id(client, connect):
    assert connect().value(f"SELECT pg_terminate_backend({client.pid})") == "t"
    assert client.read().sqlstate == "57P01"


def test_a_pause_waits_for_reads_on_standbys_and_holds_new_ones(herd, servers, client):
    ours = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND query LIKE '%app.node%'"
    client.rows("BEGIN READ ONLY")
    assert client.value(WHERE) == "one"
    with ThreadPoolExecutor(1) as executor:
        pause = executor.submit(herd.pause)
        wait_until(lambda: herd.stats().paused)
        assert client.value(WHERE) == "one" and not pause.done()
        client.rows("COMMIT")
        pause.result()
    assert not servers["one"].sql(f"{ours} AND pid <> pg_backend_pid()")
    client.send(query(WHERE))
    wait_until(lambda: herd.stats().clients.waiting == 1)
    herd.resume()
    assert client.read().kinds == "TDCZ"


def test_standbys_share_by_weight_and_one_that_is_drained_gets_nothing(herd, servers, connect):
    one, two = name_of(servers["one"]), name_of(servers["two"])
    client = connect()
    herd.configure(cluster={"weights": {one: 1, two: 4}})
    wait_until(lambda: client.value(WHERE) == "two")
    wait_until(lambda: client.value(WHERE) == "one")  # a client does not stay for good
    served = collections.Counter()
    for _ in range(200):
        with connect() as newcomer:
            served[newcomer.value(WHERE)] += 1
    assert served["two"] > served["one"] > 0 and served["primary"] < 20
    assert all(backend.reads > 0 for backend in herd.backends() if backend.role == "standby")

    herd.configure(cluster={"weights": {one: 0, two: 0}})
    assert client.value(WHERE) == "primary"
    assert reason_of(herd, client) == "no_standby"


@pytest.mark.python_only
def test_a_weight_for_no_backend_is_refused():
    with pytest.raises(SettingsError, match="db3:5432 is none of the backends: db1:5432, db2:5432"):
        Herd(backends=["postgresql://db1", "postgresql://db2"], cluster={"weights": {"db3:5432": 0}})


def test_the_advice_says_that_session_mode_moves_nothing(herd):
    for mode in ("session", "transaction"):
        herd.configure(pool={"mode": mode})
        codes = {finding.code for finding in herd._pooler.supervisor.routes.findings()}
        assert ("reads_in_session_mode" in codes) == (mode == "session")


def test_clients_of_a_server_user_read_on_a_standby_and_keep_their_names(herd):
    forced = {"dbname": herd.params()["dbname"], "server_user": herd.params()["user"]}
    herd.configure(databases={"forced": forced}, users={"guest": {"password": "guest"}})
    with psycopg.connect(herd.dsn("forced", "guest"), autocommit=True) as guest:
        wait_until(lambda: guest.execute(WHERE).fetchone() == ("one",))
        assert guest.execute("SELECT writes(), session_user").fetchone() == (1, forced["server_user"])
        assert [client.user for client in herd.clients() if client.database == "forced"] == ["guest"]


def test_an_applications_limit_holds_over_the_primary_and_the_standbys(herd, connect, servers):
    herd.configure(applications={"limited": {"max_servers": 1}})
    reader, writer = connect(application_name="limited"), connect(application_name="limited")
    start_sleeping(reader, servers)
    writer.send(query("INSERT INTO log VALUES (1)"))
    wait_until(
        lambda: (
            [(one.servers, one.waiting) for one in herd.applications() if one.name == "limited"] == [(1, 1)]
        )
    )
    reader.cancel()
    assert reader.read().error and not writer.read().error
    for client in [reader, writer] * 5:
        client.rows("INSERT INTO log VALUES (1)")
        wait_until(lambda client=client: client.value(WHERE) == "one")
    herd.configure(applications={"limited": None})
