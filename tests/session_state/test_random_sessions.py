"""Several clients play random traffic, directly and pooled in step, and every reply must agree.

PGHERD_EXAMPLES=2000 makes a long run of it.
"""

import contextlib
import itertools
import os

import pytest
from hypothesis import Phase, assume, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.differential import Play, ready_count, require_same
from tests.support.lookups import ADMITTED_AFTER, once
from tests.support.messages import (
    CLOSED,
    COPY_DONE,
    FLUSH,
    SYNC,
    bind,
    close,
    close_portal,
    copy_data,
    describe,
    describe_portal,
    execute,
    parse,
    query,
    run,
)

EXAMPLES = int(os.environ.get("PGHERD_EXAMPLES", "25"))

# The two sides share a database, so nothing here writes to it or takes an exclusive lock.
STATE = """SELECT current_user, current_setting('work_mem'), current_setting('TimeZone'),
    current_setting('app.a', true), array(SELECT pg_listening_channels()),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
READS = [STATE, "VALUES (1), (2), (3)", "TABLE items", "SELECT 1 / 0", "SELEC", ""]
TRANSACTIONS = ["BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT p", "ROLLBACK TO p"]
SETTINGS = [
    "SET app.a = 1",
    "SET LOCAL app.a = 2",
    "SELECT set_config('app.a', '3', false)",
    "SET work_mem = '5MB'",
    "SET TIME ZONE 'Asia/Tokyo'",
    "SET ROLE understudy",
    "RESET ROLE",
    "RESET app.a",
    "RESET ALL",
    "DISCARD ALL",
]
PINS = [
    "CREATE TEMP TABLE t ()",
    "DROP TABLE t",
    "SELECT pg_advisory_lock_shared(1)",
    "SELECT pg_advisory_unlock_shared(1)",
    "DECLARE c CURSOR WITH HOLD FOR VALUES (1), (2)",
    "FETCH c",
    "CLOSE c",
]
STATEMENTS = ["PREPARE a AS SELECT 'by sql'", "DEALLOCATE a", "DEALLOCATE b", "DEALLOCATE ALL"]
# Each side has a sequence and channels of its own, under names of the same length.
CHANNELS = [f"{verb} ids_d{n}" for verb in ["LISTEN", "UNLISTEN", "NOTIFY"] for n in range(2)]
SEQUENCES = ["SELECT nextval('ids_d')", "SELECT currval('ids_d')", "SELECT lastval()"]
CALLS = ["SELECT f0()", "SELECT f1()", "SELECT f2()", "TABLE calling", "INSERT INTO sink VALUES (1)"]
STORED_CODE = """
    CREATE SEQUENCE ids_d; CREATE SEQUENCE ids_p; GRANT ALL ON ids_d, ids_p TO public;
    CREATE FUNCTION f0() RETURNS int RETURN 0;
    CREATE FUNCTION f1() RETURNS int RETURN 0;
    CREATE VIEW calling AS SELECT f1() AS result;
    CREATE VIEW sink AS SELECT 1 AS id;
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM f0(); RETURN NEW; END';
    CREATE RULE swallow AS ON INSERT TO sink DO INSTEAD NOTHING;
    GRANT ALL ON calling, sink TO public;
"""
BODIES = {
    "sql": "{}; SELECT 1",
    "plpgsql": "BEGIN {}; RETURN 1; END",
    "dynamic": "BEGIN EXECUTE reverse($text${}$text$); RETURN 1; END",
}
IN_CODE = [
    "SELECT 1",
    "SET app.a = 4",
    "SELECT set_config('app.a', '5', true)",
    "SET work_mem = '6MB'",
    "SET ROLE understudy",
    "RESET work_mem",
    "LISTEN b",
    "SELECT pg_advisory_lock_shared(2)",
    "SELECT pg_advisory_unlock_all()",
    "CREATE TEMP TABLE t ()",
]


@st.composite
def functions(draw):
    """One may call only those of a higher number."""
    number, kind = draw(st.integers(0, 2)), draw(st.sampled_from(list(BODIES)))
    sql = draw(st.sampled_from(IN_CODE + [f"SELECT f{later}()" for later in range(number + 1, 3)]))
    sql = {"sql": sql, "plpgsql": sql.replace("SELECT", "PERFORM"), "dynamic": sql[::-1]}[kind]
    language = "sql" if kind == "sql" else "plpgsql"
    body = (
        BODIES[kind].format(sql) + " -- app.a"
    )  # a custom setting is found only if its name stands somewhere
    return f"""BEGIN; SET LOCAL check_function_bodies = off;
        CREATE OR REPLACE FUNCTION f{number}() RETURNS int LANGUAGE {language} AS $${body}$$; COMMIT"""


definitions = functions() | st.sampled_from(
    [
        "CREATE OR REPLACE VIEW calling AS SELECT f0() AS result",
        "CREATE OR REPLACE VIEW calling AS SELECT 0 AS result",
        "DROP RULE IF EXISTS swallow ON sink;"
        "CREATE OR REPLACE TRIGGER t INSTEAD OF INSERT ON sink FOR EACH ROW EXECUTE FUNCTION fire()",
        "ALTER VIEW sink ALTER id SET DEFAULT f1()",
    ]
)
OTHER = '"Other, one"'
PATH = f"public, {OTHER}"
KEYED = """
    CREATE TABLE keyed (id int PRIMARY KEY, name varchar(20) UNIQUE);
    INSERT INTO keyed VALUES (1, '1'), (2, '01'); GRANT SELECT ON keyed TO public"""
LOOKUPS = ["SELECT * FROM keyed WHERE id = $1", "SELECT id FROM keyed WHERE name = $1"]
# Any of them may fail, after the others.
ALTERATIONS = [
    *(f"ALTER TABLE keyed ALTER id TYPE {name} USING id::{name}" for name in ["int", "numeric", "text"]),
    "ALTER TABLE keyed ALTER name TYPE bpchar",
    "ALTER TABLE keyed ADD note text",
    "ALTER TABLE keyed DROP note",
    "; ".join(f"ALTER TABLE keyed RENAME {step}" for step in ["id TO x", "name TO id", "x TO name"]),
    f"DROP TABLE keyed; {KEYED}",
    f"{KEYED}; DELETE FROM keyed WHERE id = 1",  # it hides the first
    "DROP TABLE keyed",
    "REVOKE SELECT ON keyed FROM public",
    """CREATE FUNCTION no(varchar, varchar) RETURNS bool RETURN false;
       CREATE OPERATOR = (FUNCTION = no, LEFTARG = varchar, RIGHTARG = varchar)""",
    "DROP FUNCTION no CASCADE",
]
keys = st.sampled_from([1, "01", "1.0", "1 ", 2**40, None])
texts = st.one_of(
    *map(st.sampled_from, [READS, TRANSACTIONS, SETTINGS, PINS, STATEMENTS, SEQUENCES, CALLS, CHANNELS])
)
names = st.sampled_from(["", "a", "b"])
portals = st.sampled_from(["", "p"])
messages = st.one_of(
    st.builds(parse, texts, names),
    st.builds(lambda text, name: parse(text, name) + run(name), texts, names),
    st.builds(run, names),
    st.builds(bind, names, portal=portals),
    st.builds(execute, portals, st.integers(0, 1)),
    st.builds(describe, names),
    st.builds(close, names),
    st.builds(describe_portal, portals) | st.builds(close_portal, portals),
    st.sampled_from([FLUSH, copy_data("stray"), COPY_DONE]),
)
batches = st.lists(messages, max_size=4).map(lambda batch: b"".join(batch) + SYNC)
queries = st.lists(texts | st.just("EXECUTE a"), min_size=1, max_size=3).map("; ".join).map(query)
EMPTY = query("")
seats = st.integers(0, 2)
seats_with_path = st.integers(1, 2)
serials = itertools.count()


def line_of(reply):
    return repr(reply).replace("ids_p", "ids_d")


def meets_a_stated_limit(status, direct, pooled):
    """A statement cannot be described in a failed transaction; a sequence's value cannot always follow."""
    for wanted, got in zip(direct, pooled, strict=False):
        if wanted != got:
            return (
                status == "E" and wanted.startswith("t ") and "'25P02'" in got
            ) or "hold_after_write" in got
        status = wanted[2:] if wanted.startswith("Z ") else status
    return False


class Sessions(RuleBasedStateMachine):
    def __init__(self, stage, route):
        super().__init__()
        self.stack = contextlib.ExitStack()
        self.admin = stage.admin
        self.direct = self.stack.enter_context(stage.playing())
        self.pooled = self.stack.enter_context(
            contextlib.closing(Play(stage.dsn(route), self.admin, is_pooled=True))
        )
        self.admin.rows(STORED_CODE)
        self.admin.rows(f"SET LOCAL search_path = {OTHER}; {KEYED}")
        self.lookups = []
        self.pairs = [self.connect(seat) for seat in range(3)]
        self.columns = 0
        self.history = []
        self.sent = []

    def connect(self, seat):
        startup = {"application_name": f"seat {seat}", "search_path": PATH} if seat else {}
        return self.direct.client(**startup), self.pooled.client(**startup)

    @rule(seat=seats, requests=st.lists(batches | queries, min_size=1, max_size=3), cut=st.integers(0, 200))
    def send(self, seat, requests, cut):
        data = b"".join(requests)
        self.sent.append(data)
        status, replies = self.pairs[seat][0].status, []
        for client, own in zip(self.pairs[seat], [data, data.replace(b"ids_d", b"ids_p")], strict=True):
            client.send(own[:cut])
            replies.append(client.ask(own[cut:], count=ready_count(own)))
        direct, pooled = ([line_of(reply) for reply in side if reply.kind not in "SA"] for side in replies)
        self.history.append(f"seat {seat} sent {data}, cut at {cut}\n  direct: {direct}")
        assume(not meets_a_stated_limit(status, direct, pooled))
        if direct != pooled:
            print(*self.history, sep="\n")
        require_same(direct, pooled)
        require_same(*([line_of(reply) for reply in side if reply.kind == "A"] for side in replies))
        assert self.pairs[seat][1].parameters == self.pairs[seat][0].parameters
        if replies[0][-1] is CLOSED:  # PostgreSQL ends a session that runs a prepared SAVEPOINT by EXECUTE
            self.vanish_and_return(seat)
        for other, (client, _) in enumerate(self.pairs):
            if data != EMPTY and client.status == "I" and any(b"NOTIFY" in sent for sent in self.sent):
                self.send(
                    other, [EMPTY], 0
                )  # collects what has been committed, which may still be on its way

    @rule(seat=seats)
    def look(self, seat):
        self.send(seat, [query(STATE)], 0)

    @rule(seat=seats)
    def vanish_and_return(self, seat):
        self.history.append(f"seat {seat} vanished")
        for client in self.pairs[seat]:
            client.vanish()
        self.pairs[seat] = self.connect(seat)

    @precondition(lambda self: all(direct.status == "I" for direct, _ in self.pairs))
    @rule()
    def add_a_column(self):
        self.columns += 1
        self.admin.rows(f"ALTER TABLE items ADD c{self.columns} int")

    @precondition(lambda self: all(direct.status == "I" for direct, _ in self.pairs))
    @rule(sql=definitions, seat=st.none() | seats)
    def define(self, sql, seat):
        """By a client, on both sides, or else behind the pooler's back."""
        self.history.append(f"defined by {seat}: {sql}")
        if seat is None or "IF EXISTS" in sql:
            self.admin.rows(sql)
        else:
            self.send(seat, [query(sql)], 0)

    @rule(seat=seats, sql=st.sampled_from(CALLS))
    def call(self, seat, sql):
        self.send(seat, [query(sql)], 0)
        self.look(seat)

    @precondition(lambda self: all(direct.status == "I" for direct, _ in self.pairs))
    @rule(seat=seats_with_path, sql=st.sampled_from(LOOKUPS))
    def repeat_a_lookup(self, seat, sql):
        self.lookups.append(f"{sql} -- {next(serials)}")  # a text that has often failed is cached later
        for _ in range(ADMITTED_AFTER):
            self.pairs[seat][1].ask(once(self.lookups[-1], 1))
        self.send(seat, [once(self.lookups[-1], 1)], 0)

    @precondition(lambda self: self.lookups and all(direct.status == "I" for direct, _ in self.pairs))
    @rule(sql=st.sampled_from(ALTERATIONS), seat=seats_with_path, key=keys)
    def alter_and_look_up(self, sql, seat, key):
        self.history.append(f"altered: {sql}")
        self.admin.sql(f"SET LOCAL search_path = {PATH}; {sql}")
        self.look_up(seat, key)

    @precondition(lambda self: self.lookups)
    @rule(seat=seats, key=keys)
    def look_up(self, seat, key):
        for sql in self.lookups[-2:]:
            self.send(seat, [once(sql, key)], 0)

    def teardown(self):
        self.stack.close()


@pytest.mark.timeout(60 + EXAMPLES)
@pytest.mark.parametrize("route", ["shuffled", "reused"])
def test_random_sessions_agree(stage, route):
    # Shrinking a failure would outlast the time limit, and it prints all that was sent.
    limits = settings(max_examples=EXAMPLES, stateful_step_count=30, phases=[Phase.generate])
    before = stage.herd.stats()
    run_state_machine_as_test(lambda: Sessions(stage, route), settings=limits)
    assert route == "shuffled" or (stage.herd.stats() - before).cached_lookups > 0
