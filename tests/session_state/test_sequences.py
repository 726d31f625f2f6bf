"""currval and lastval give a client's own value or an error, never another's."""

import pytest

from tests.support.messages import SYNC, extended, function_call, parse, query, run

pytestmark = pytest.mark.pgherd(pool={"size": 1})

INSERT = "INSERT INTO orders DEFAULT VALUES RETURNING id"
CURRVAL, LASTVAL = 1575, 2559  # the functions' oids
LAST = parse("SELECT lastval()", "last")
READS = {
    "lastval": query("SELECT lastval()"),
    "currval": extended("SELECT pg_catalog.currval(pg_get_serial_sequence($1, 'id'))", "orders") + SYNC,
    "prepared": LAST + run("last") + SYNC,
    "by sql execute": LAST + query("EXECUTE last"),
    "in a transaction": extended("BEGIN") + extended("SELECT 1 WHERE false") + LAST + run("last") + SYNC,
    "in a block": query("DO $$BEGIN RAISE 'got %', lastval(); END$$"),
    "by a function call": function_call(LASTVAL),
}


@pytest.fixture
def clients(connect):
    clients = connect(), connect()
    clients[0].rows("CREATE TABLE orders (id serial)")
    return clients


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_anothers_value_is_an_error_that_names_the_remedy(clients, read):
    first, second = clients
    first.rows(INSERT)
    second.rows(INSERT)
    replies = first.ask(read)
    assert replies.sqlstate == "55000" and "pool.hold_after_write" in str(replies.error)


def test_anothers_value_is_hidden_later_in_a_transaction(clients):
    first, second = clients
    second.rows(INSERT)
    first.rows("BEGIN")
    first.rows("SELECT 1")
    assert first.sql("SELECT lastval()").sqlstate == "55000"


def test_within_a_transaction_they_work(clients):
    for client in clients * 2:
        client.rows("BEGIN")
        mine = client.rows(INSERT)
        assert client.rows("SELECT currval('orders_id_seq')") == client.rows("SELECT lastval()") == mine
        client.rows("COMMIT")
    for client in clients * 2:
        mine, last = client.rows(f"{INSERT}; SELECT lastval()")
        assert mine == last


CURRVAL_OF = parse("SELECT currval($1)")
COMPUTED = "SELECT currval('orders' || '_id_seq')"
READS_OF_ONE = {
    "named": lambda oid: query("SELECT currval('public.\"orders_id_seq\"')"),
    "in dollar quotes": lambda oid: query("SELECT currval($$orders_id_seq$$)"),
    "bound": lambda oid: READS["currval"],
    "computed": lambda oid: query(COMPUTED),
    "by number": lambda oid: query(f"SELECT currval({oid})"),
    "by a bound number": lambda oid: CURRVAL_OF + run("", oid) + SYNC,
    "by a binary number": lambda oid: CURRVAL_OF + run("", oid.to_bytes(4), binary=True) + SYNC,
    "by sql execute": lambda oid: parse("SELECT currval('orders_id_seq')", "s") + query("EXECUTE s"),
    "by a function call": lambda oid: function_call(CURRVAL, oid),
}


@pytest.mark.parametrize("read", READS_OF_ONE.values(), ids=READS_OF_ONE)
def test_one_sequences_value_does_not_uncover_anothers(clients, read):
    first, second = clients
    second.rows(f"CREATE SEQUENCE ids; {INSERT}")
    oid = int(first.value("BEGIN; SELECT 'orders_id_seq'::regclass::oid, nextval('ids')"))
    assert first.ask(read(oid)).sqlstate == "55000"


@pytest.mark.parametrize(
    ("lock", "read"),
    [
        ("SELECT setval('ids', 7)", "SELECT lastval()"),
        ("SELECT setval('orders_id_seq', 7, false)", "SELECT currval('orders_id_seq')"),
        ("SELECT last_value FROM pg_sequences", "SELECT currval('orders_id_seq')"),
    ],
)
def test_a_lock_on_a_sequence_does_not_pass_for_a_value(clients, lock, read):
    first, second = clients
    second.rows(f"CREATE SEQUENCE ids; {INSERT}")
    first.rows("BEGIN")
    first.rows(lock)
    assert first.sql(read).sqlstate == "55000"


@pytest.mark.pgherd(pool={"size": 1}, workers={"max": 1})
def test_a_computed_name_fails_only_the_pools_first_client(clients, connect):
    first, second = clients
    second.rows(INSERT)
    first.rows(f"BEGIN; {INSERT}")
    assert first.sql(COMPUTED).sqlstate == "55000"
    first.rows("ROLLBACK")
    newcomer = connect()
    mine = newcomer.rows(f"BEGIN; {INSERT}")
    assert newcomer.rows(COMPUTED) == mine


def test_a_client_pinned_by_the_extended_protocol_keeps_its_values(clients):
    first, second = clients
    second.rows(INSERT)
    first.sync(extended("CREATE TEMP TABLE t ()"))
    mine = first.sync(extended(INSERT)).rows
    assert first.sync(extended("SELECT lastval()")).rows == mine
    first.rows("DROP TABLE t")


def test_the_guard_leaves_a_block_free_to_commit(clients):
    first, second = clients
    second.rows(INSERT)
    assert not first.sync(
        extended("DO $$BEGIN PERFORM nextval('orders_id_seq'), lastval(); COMMIT; END$$")
    ).error


def test_anothers_value_does_not_spoil_a_first_use(clients):
    first, second = clients
    second.rows("CREATE TABLE lines (id serial, parent int); INSERT INTO lines DEFAULT VALUES")
    mine = first.rows(f"BEGIN; {INSERT}")
    assert first.rows("INSERT INTO lines (parent) VALUES (currval('orders_id_seq')) RETURNING parent") == mine
    assert first.value("SHOW search_path") == '"$user", public'


@pytest.mark.pgherd(pool={"size": 3, "hold_after_write": True})
@pytest.mark.parametrize("write", [INSERT, f"BEGIN; {INSERT}; COMMIT", "SELECT nextval('orders_id_seq')"])
def test_holding_after_a_write_makes_them_work(clients, write):
    for _ in range(3):
        values = [client.rows(write) for client in clients]
        assert [client.rows("SELECT lastval()") for client in clients] == values


def test_they_cost_nothing_to_clients_that_do_not_use_them(herd, connect, admin):
    admin.rows("CREATE TABLE orders (id serial)")
    first, second = connect(), connect()
    first.rows(INSERT)
    before = herd.stats()
    for client in [first, second] * 5:
        client.rows(INSERT)
    cost = herd.stats() - before
    assert (cost.probes, cost.replays, cost.pins) == (0, 0, 0)


def test_a_client_that_has_locked_a_sequence_keeps_its_values_from_then_on(clients):
    first, second = clients
    first.rows("SELECT last_value FROM pg_sequences")
    second.rows(INSERT)
    mine = first.value(f"BEGIN; {INSERT}")
    first.rows("SELECT last_value FROM pg_sequences")
    assert first.value("SELECT lastval()") == mine
