"""The protocol's flows give the same replies as on a direct connection."""

import socket
from concurrent.futures import ThreadPoolExecutor

from tests.support.differential import GATE, as_direct, ready_count, shut_gate
from tests.support.messages import (
    COPY_DONE,
    FLUSH,
    SSL_REQUEST,
    SYNC,
    TERMINATE,
    bind,
    close,
    close_portal,
    copy_data,
    copy_fail,
    describe,
    describe_portal,
    execute,
    extended,
    frame,
    function_call,
    parse,
    query,
    run,
)
from tests.support.raw import RawClient

INT4_DIVIDE = 154  # the function's oid
COPY_IN = "COPY items FROM STDIN"
COUNT = "SELECT count(*) FROM items"

FLOWS = {
    "nothing to run": [
        "",
        " ; ;",
        "-- only this",
        extended("") + SYNC,
        parse("", "s") + describe("s") + run("s") + SYNC,
    ],
    "bare syncs and flushes": [SYNC, FLUSH + SYNC + SYNC + FLUSH + query("SELECT 1")],
    "an error ends a query": ["INSERT INTO items VALUES (1); SELECT 1 / 0; SELECT 2", COUNT],
    "an error among rows": ["SELECT 6 / (3 - n) FROM generate_series(1, 5) n"],
    "every field of an error": ["DO $$BEGIN RAISE 'm' USING DETAIL = 'd', HINT = 'h', TABLE = 't'; END$$"],
    "notices and warnings": ["COMMIT", "DO $$BEGIN RAISE INFO 'a'; RAISE WARNING 'b'; END$$"],
    "a failed transaction": [
        "BEGIN",
        "SAVEPOINT a",
        "SELEC",
        "SELECT 1",
        "ROLLBACK TO a",
        "COMMIT AND CHAIN",
        "END",
    ],
    "a transaction across batches": [
        extended("BEGIN") + SYNC,
        extended("INSERT INTO items VALUES (1)") + SYNC,
        "ROLLBACK",
        COUNT,
    ],
    "an error undoes its batch": [
        extended("INSERT INTO items VALUES (1)") + extended("SELECT 1 / 0") + extended("SELECT 2") + SYNC,
        COUNT,
    ],
    "an error at the sync": [
        "ALTER TABLE items ADD UNIQUE (id) INITIALLY DEFERRED",
        extended("INSERT INTO items VALUES (1), (1)") + SYNC,
        COUNT,
    ],
    "simple and extended in one write": [
        (query("SELECT 1") + extended("SELECT $1::int", "x") + SYNC + query("BEGIN") + extended("END") + SYNC)
        * 20
    ],
    "a query in place of a sync": [extended("INSERT INTO items VALUES (1)") + query(COUNT), COUNT],
    "statements that refuse a transaction": [
        "VACUUM items",
        extended("CREATE INDEX CONCURRENTLY ON items (id)") + SYNC,
        extended("DISCARD ALL") + SYNC,
    ],
    "a procedure that commits": [
        "CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN INSERT INTO items VALUES (1); COMMIT; END'",
        extended("CALL p()") + SYNC,
        COUNT,
    ],
    "null and binary parameters": [
        parse("SELECT $1, $2", types=[23, 17]) + run("", None, b"\0\xff", binary=True) + SYNC
    ],
    "the wrong number of parameters": [extended("SELECT $1::int") + SYNC],
    "portals side by side": [
        "BEGIN",
        parse("SELECT generate_series(1, 4)") + bind(portal="a") + bind(portal="b") + execute("a", 1) + SYNC,
        describe_portal("b") + execute("b", 3) + execute("a", 1) + SYNC,
        "FETCH 1 FROM a",
        close_portal("a") + execute("b") + execute("a") + SYNC,
        "ROLLBACK",
    ],
    "a portal ends with its transaction": [
        parse("VALUES (1), (2)") + bind() + execute(limit=1) + SYNC,
        execute() + SYNC,
    ],
    "what does not exist": [
        describe_portal("p") + SYNC,
        execute("p") + SYNC,
        close_portal("p") + close("s") + SYNC,
    ],
    "function calls": [
        function_call(INT4_DIVIDE, 6, 3),
        function_call(INT4_DIVIDE, 6, 0) + query("SELECT 1"),
        "BEGIN",
        function_call(0),
        "END",
    ],
    "copy out": [
        "COPY (SELECT generate_series(1, 3)) TO STDOUT; SELECT 1",
        extended("COPY (SELECT 1 / (2 - n) FROM generate_series(1, 2) n) TO STDOUT") + SYNC,
    ],
    "copy messages with no copy": [copy_data("1\n") + COPY_DONE + copy_fail("no") + query("SELECT 1")],
    "a copy sent without waiting": [query(COPY_IN) + copy_data("1\n") + COPY_DONE + query(COUNT)],
    "a copy that never starts": [
        query("COPY absent FROM STDIN") + copy_data("1\n") + COPY_DONE + query(COUNT)
    ],
    "text that is not in the encoding": [query(b"SELECT '\xff'"), parse(b"SELECT '\xc3'", "s") + SYNC],
}


@as_direct(FLOWS)
def test_flow(play, steps):
    play.client().say(*steps, "SELECT 'still in step'")


@as_direct(FLOWS, routes=["shuffled"])
def test_flow_sent_a_byte_at_a_time(play, steps):
    client = play.client()
    for step in [*steps, "SELECT 'still in step'"]:
        data = query(step) if isinstance(step, str) else step
        for byte in data[:400]:
            client.socket.sendall(bytes([byte]))
        client.ask(data[400:], count=ready_count(data))


@as_direct()
def test_flush_delivers_replies_and_keeps_the_server(play):
    client = play.client()
    client.ask(parse("INSERT INTO items VALUES ($1) RETURNING id"), describe(), FLUSH, until="T")
    client.ask(run("", 1), FLUSH, until="C")
    play.others_see(COUNT)
    client.sync(run("", 2))
    play.others_see(COUNT)


@as_direct()
def test_an_error_skips_messages_that_come_later(play):
    client = play.client()
    client.ask(extended("SELECT 1 / 0"), FLUSH, until="E")
    client.send(parse("SELECT 1", "s"), query("SELECT 2"), function_call(INT4_DIVIDE, 1, 1), FLUSH)
    client.say(SYNC, run("s") + SYNC)


@as_direct()
def test_a_query_is_skipped_with_the_rest_of_a_failed_batch(play):
    client = play.client()
    client.sync(parse("SELEC"), query("SET work_mem = '5MB'"), query("LISTEN a"))
    client.say("SHOW work_mem", "SELECT pg_listening_channels()")


COPY_ENDINGS = {
    "done": copy_data("1\n2") + copy_data("") + copy_data("\n") + COPY_DONE,
    "syncs and flushes": copy_data("1\n") + SYNC + FLUSH + SYNC + copy_data("2\n") + COPY_DONE,
    "given up": copy_data("1\n") + copy_fail("enough"),
    "bad data": copy_data("x\n") + copy_data("2\n") + COPY_DONE,
    "bad last line": copy_data("x") + SYNC + COPY_DONE,
}


@as_direct(COPY_ENDINGS)
def test_copy_in(play, ending):
    client = play.client()
    client.sql(COPY_IN, until="G")
    client.ask(ending)
    client.ask(extended(COPY_IN), SYNC, until="G")
    client.sync(ending)
    client.say(COUNT)
    play.others_see(COUNT)


@as_direct()
def test_a_sync_after_a_copy_has_failed_is_answered(play):
    client = play.client()
    client.ask(extended(COPY_IN), SYNC, copy_data("x\n"), SYNC, COPY_DONE, SYNC, query(COUNT), count=3)
    client.ask(query(COPY_IN), SYNC, copy_data("x\n"), SYNC, COPY_DONE, query(COUNT), count=3)
    client.say("SELECT 'still in step'")


@as_direct()
def test_a_copy_that_fails_before_it_reads_answers_the_first_sync(play):
    client = play.client()
    client.say(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'",
        "CREATE TRIGGER refuse BEFORE INSERT ON items EXECUTE FUNCTION refuse()",
    )
    client.ask(extended(COPY_IN), SYNC)
    client.say(copy_data("1\n") + COPY_DONE + SYNC, COUNT)


@as_direct()
def test_two_copies_in_one_query(play):
    client = play.client()
    client.sql(f"{COPY_IN}; {COPY_IN}; {COUNT}", until="G")
    client.ask(copy_data("1\n"), COPY_DONE, until="G")
    client.ask(copy_data("2\n"), SYNC, COPY_DONE)


@as_direct()
def test_a_deep_pipeline_does_not_deadlock(play):
    client = play.client()
    batch = run("echo", "x" * 20_000) + SYNC
    client.sync(parse("SELECT $1::text", "echo"))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(client.socket.sendall, batch * 600)
        client.read(count=600)


@as_direct()
def test_more_messages_in_one_batch_than_any_queue_holds(play):
    client = play.client()
    batch = parse("INSERT INTO items VALUES (1)", "s") + (run("s") + close("other")) * 5000 + SYNC
    with ThreadPoolExecutor(1) as thread:
        thread.submit(client.socket.sendall, batch + query(COUNT))
        client.read(count=2)


@as_direct()
def test_large_messages_of_each_kind(play):
    large = "x" * 1_000_000
    play.client().say(
        f"SELECT '{large}'",
        parse(f"SELECT $1 || '{large}'", "s") + run("s", large) + SYNC,
        run("s", "") + SYNC,
        f"DO $$BEGIN RAISE NOTICE '{large}'; END$$",
        f"SELECT '{large}'::int",
        parse("SELECT " + ", ".join(f"${n}::int AS {'c' * 60}" for n in range(1, 1601)), "wide") + SYNC,
        describe("wide") + run("wide", *range(1600)) + SYNC,
    )


@as_direct()
def test_a_query_and_terminate_in_one_write(play):
    client = play.client()
    with shut_gate(play.admin) as wait_for_arrival:
        client.send(query(f"INSERT INTO items SELECT 1 FROM {GATE}"), TERMINATE)
        client.socket.shutdown(socket.SHUT_WR)
        wait_for_arrival()
    client.read(until="")
    play.others_see(COUNT)


@as_direct()
def test_a_batch_without_its_sync_is_not_committed(play):
    client = play.client()
    client.ask(extended("INSERT INTO items VALUES (1)"), FLUSH, until="C")
    client.ask(TERMINATE, until="")
    play.wait_for_quiet()
    play.others_see(COUNT)


@as_direct()
def test_a_malformed_body_is_an_error_and_the_client_stays(play):
    with RawClient(play.dsn) as client:
        for request in [
            frame("P", b"s") + SYNC,
            frame("B", b"\0") + SYNC,
            frame("D", b"X\0") + SYNC,
            frame("C") + SYNC,
            frame("E") + SYNC,
            frame("Q", b"SELECT 1"),
            frame("Q"),
        ]:
            replies = client.ask(request)
            play.note(replies.kinds, replies.sqlstate)
        play.note(client.value("SELECT 1"))


@as_direct({"type": frame("?"), "length": b"Q\0\0\0\3", "password": frame("p", b"x\0")})
def test_nonsense_ends_only_its_sender(play, nonsense):
    with RawClient(play.dsn) as client:
        client.rows("BEGIN; INSERT INTO items VALUES (1)")
        replies = client.ask(nonsense, until="")
    assert replies.kinds in ("E.", ".") and replies.sqlstate in ("08P01", None)
    play.wait_for_quiet()
    play.others_see(COUNT)


@as_direct({"idle in a transaction": "BEGIN", "running": f"SELECT {GATE}"})
def test_the_servers_last_words_reach_the_client(play, sql):
    client = play.client(application_name="doomed")
    with shut_gate(play.admin) as wait_for_arrival:
        client.send(query(sql))
        client.read() if sql == "BEGIN" else wait_for_arrival()
        play.admin.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = 'doomed' AND state <> 'idle' AND datname = current_database()"
        )
        client.read(until="")


GREETINGS = {
    "plain": {},
    "after refused encryption": {"requests": [SSL_REQUEST]},
    "reported settings": {"application_name": "a\tb é", "DateStyle": "german", "timezone": "asia/tokyo"},
    "an alias of an encoding": {"client_encoding": "'utf-8'"},
    "another encoding": {"client_encoding": "latin1"},
    "options": {"options": r"-c work_mem=5MB --search-path=a,\ b -cIntervalStyle=iso_8601 -c app.x=a\\b"},
    "a parameter beats an option": {"options": "-c work_mem=5MB", "work_mem": "6MB"},
    "a role": {"options": "-c role=understudy"},
    "not for replication": {"replication": "false"},
}


@as_direct(GREETINGS)
def test_greeting(play, startup):
    for _ in range(2):  # the second is greeted from memory
        client = play.client(**startup)
        play.note(client.answers, client.greeting.kinds.replace("S", ""), client.pid > 0)
        play.note(*sorted(client.parameters.items()))  # the protocol gives them no order
        client.say(
            "SELECT current_user, chr(233), '1 day'::interval, '2020-01-02 03:04Z'::timestamptz",
            "SHOW work_mem; SHOW search_path; SELECT coalesce(current_setting('app.x', true), '')",
        )
    play.note(*sorted(play.client().parameters.items()))


@as_direct(
    {"database": {"database": "absent"}, "name": {"absent": "1"}, "value": {"options": "-c work_mem=lots"}}
)
def test_a_refused_login(play, startup):
    greeting = play.client(**startup).greeting
    play.note(greeting.kinds, [greeting.error[letter] for letter in "SCM"])
    play.client().say("SHOW work_mem")
