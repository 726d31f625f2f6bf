"""Several clients play random traffic, directly and pooled in step, and every reply must agree.

PGHERD_EXAMPLES=2000 makes a long run of it.
"""

import contextlib
import os

import pytest
from hypothesis import Phase, assume, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.differential import Play, ready_count, require_same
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
    coalesce(current_setting('app.a', true), ''), array(SELECT pg_listening_channels()),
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
    "LISTEN a",
    "UNLISTEN a",
    "CREATE TEMP TABLE t ()",
    "DROP TABLE t",
    "SELECT pg_advisory_lock_shared(1)",
    "SELECT pg_advisory_unlock_shared(1)",
    "DECLARE c CURSOR WITH HOLD FOR VALUES (1), (2)",
    "FETCH c",
    "CLOSE c",
]
STATEMENTS = ["PREPARE a AS SELECT 'by sql'", "DEALLOCATE a", "DEALLOCATE b", "DEALLOCATE ALL"]

texts = st.one_of(*map(st.sampled_from, [READS, TRANSACTIONS, SETTINGS, PINS, STATEMENTS]))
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
seats = st.integers(0, 2)


def meets_the_limit_on_describing(status, direct, pooled):
    """A stated limit: in a failed transaction, a statement cannot be prepared again to describe it."""
    for wanted, got in zip(direct, pooled, strict=False):
        if wanted != got:
            return status == "E" and wanted.startswith("t ") and "'25P02'" in got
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
        self.pairs = [self.connect(seat) for seat in range(3)]
        self.columns = 0
        self.history = []

    def connect(self, seat):
        startup = {"application_name": f"seat {seat}"} if seat else {}
        return self.direct.client(**startup), self.pooled.client(**startup)

    @rule(seat=seats, requests=st.lists(batches | queries, min_size=1, max_size=3), cut=st.integers(0, 200))
    def send(self, seat, requests, cut):
        data = b"".join(requests)
        status, replies = self.pairs[seat][0].status, []
        for client in self.pairs[seat]:
            client.send(data[:cut])
            replies.append(client.ask(data[cut:], count=ready_count(data)))
        direct, pooled = ([repr(reply) for reply in side if reply.kind != "S"] for side in replies)
        self.history.append(f"seat {seat} sent {data}, cut at {cut}\n  direct: {direct}")
        assume(not meets_the_limit_on_describing(status, direct, pooled))
        if direct != pooled:
            print(*self.history, sep="\n")
        require_same(direct, pooled)
        assert self.pairs[seat][1].parameters == self.pairs[seat][0].parameters
        if replies[0][-1] is CLOSED:  # PostgreSQL ends a session that runs a prepared SAVEPOINT by EXECUTE
            self.vanish_and_return(seat)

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

    def teardown(self):
        self.stack.close()


@pytest.mark.timeout(60 + EXAMPLES)
@pytest.mark.parametrize("route", ["shuffled", "reused"])
def test_random_sessions_agree(stage, route):
    # Shrinking a failure would outlast the time limit, and it prints all that was sent.
    limits = settings(max_examples=EXAMPLES, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Sessions(stage, route), settings=limits)
