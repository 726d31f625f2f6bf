"""currval and lastval give a client's own value, on a server that others have used since."""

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
    "in a transaction": extended("BEGIN") + extended("SELECT 1 WHERE false") + LAST + run("last") + SYNC,
    "in an expression": query("SELECT max(id) FROM orders WHERE id = currval('public.\"orders_id_seq\"')"),
    "by a computed name": query("SELECT currval(name || '_id_seq') FROM lower('ORDERS') name"),
    "in a block": query(
        "DO $$BEGIN DELETE FROM orders WHERE id > lastval(); END$$; SELECT max(id) FROM orders"
    ),
}
# These are run by the server as it has them, so they need the connection that had the value.
HIDDEN_READS = {
    "by sql execute": LAST + query("EXECUTE last"),
    "by a function call": function_call(LASTVAL),
    "in a function": query("SELECT f()"),
}


@pytest.fixture
def clients(connect):
    clients = connect(), connect()
    clients[0].rows("CREATE TABLE orders (id serial); CREATE FUNCTION f() RETURNS int8 RETURN lastval()")
    return clients


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_value_follows_its_client(clients, read):
    first, second = clients
    first.rows(INSERT)
    second.rows(INSERT)
    assert first.ask(read).rows == [("1",)]


@pytest.mark.parametrize("read", HIDDEN_READS.values(), ids=HIDDEN_READS)
def test_a_value_that_cannot_follow_is_an_error_that_names_the_remedy(clients, read):
    first, second = clients
    first.rows(INSERT)
    second.rows(INSERT)
    replies = first.ask(read)
    assert replies.sqlstate == "55000" and "pool.hold_after_write" in str(replies.error)


@pytest.mark.pgherd(pool={"size": 2, "shuffle": False})
def test_a_default_reads_its_clients_value_while_the_pool_has_room(clients):
    clients[0].rows("CREATE TABLE lines (parent int DEFAULT currval('orders_id_seq'))")
    for _ in range(3):
        orders = [client.rows(INSERT) for client in clients]
        assert [
            client.rows("INSERT INTO lines DEFAULT VALUES RETURNING parent") for client in clients
        ] == orders


ADVANCES = {
    "an identity": (
        "ALTER TABLE lines ALTER id ADD GENERATED ALWAYS AS IDENTITY",
        "INSERT INTO lines DEFAULT VALUES",
    ),
    "a trigger": (
        "CREATE SEQUENCE lines_id_seq; CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql"
        " AS $$BEGIN NEW.id := nextval('lines_id_seq'); RETURN NEW; END$$;"
        "CREATE TRIGGER t BEFORE INSERT ON lines FOR EACH ROW EXECUTE FUNCTION g()",
        "INSERT INTO lines DEFAULT VALUES",
    ),
    "a call that is rolled back": (
        "CREATE SEQUENCE lines_id_seq",
        "BEGIN; SELECT nextval('lines_id_seq'); ROLLBACK",
    ),
}


@pytest.mark.parametrize(("schema", "advance"), ADVANCES.values(), ids=ADVANCES)
def test_each_sequence_keeps_its_value(clients, admin, schema, advance):
    admin.rows(f"CREATE TABLE lines (id int NOT NULL); {schema}")
    for sql in [INSERT, INSERT, advance]:
        for client in clients:
            client.rows(sql)
    look = "SELECT currval('orders_id_seq'), currval('lines_id_seq'), lastval()"
    assert [client.rows(look) for client in clients] == [[("3", "1", "1")], [("4", "2", "2")]]


def test_a_carried_value_gives_way_to_a_newer_one(clients):
    first, second = clients
    first.rows(INSERT)
    second.rows(INSERT)
    assert first.rows(f"SELECT lastval(); {INSERT}; SELECT lastval()") == [("1",), ("3",), ("3",)]


def test_a_carried_value_has_the_columns_and_error_positions_of_the_call(clients, admin):
    first, second = clients
    first.rows(INSERT)
    second.rows(INSERT)
    admin.rows("SELECT setval('orders_id_seq', 1, false); SELECT nextval('orders_id_seq')")
    for sql in [
        "SELECT lastval(), currval('orders_id_seq')::text",
        "SELECT 'é', lastval(), absent",
        "SELECT * FROM lastval()",
    ]:
        assert repr(first.sql(sql)) == repr(admin.sql(sql))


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


def test_a_client_pinned_by_the_extended_protocol_keeps_its_values(clients):
    first, second = clients
    second.rows(INSERT)
    first.sync(extended("CREATE TEMP TABLE t ()"))
    mine = first.sync(extended(INSERT)).rows
    assert first.sync(extended("SELECT lastval()")).rows == mine
    first.rows("DROP TABLE t")


def test_a_block_is_free_to_commit(clients):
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


@pytest.mark.pgherd(pool={"size": 2, "shuffle": False})
def test_clients_that_keep_their_servers_pay_nothing(herd, connect, admin):
    admin.rows("CREATE TABLE orders (id serial)")
    clients = connect(), connect()
    for client in clients * 2:
        client.rows(INSERT)
    before = herd.stats()
    for client in clients * 5:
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
