"""Under pool.reuse_unnamed the server parses a repeated statement once, and clients cannot tell."""

import pytest

from tests.support.differential import GATE, as_direct, shut_gate, staged
from tests.support.messages import SYNC, bind, describe, describe_portal, execute, parse, run
from tests.support.raw import RawClient
from tests.support.sessions import SERVER_STATEMENTS

ROUTES = {
    "one": {"mode": "transaction", "reuse_unnamed": True, "server_statements": 2},
    "shuffled": {"mode": "transaction", "reuse_unnamed": True, "shuffle": True},
}


@pytest.fixture(scope="module")
def stage(postgres):
    with staged(postgres, ROUTES, workers={"max": 1}) as running:
        yield running


def once(sql, *values):
    return parse(sql) + bind("", *values) + describe_portal() + execute() + SYNC


STAR = once("SELECT * FROM items")
ADD = once("INSERT INTO items VALUES ($1)", 1)
SCRIPTS = {
    "repeated": [once("SELECT $1::int + 1", number) for number in range(8)],
    "back to back": [ADD * 3 + STAR + ADD],
    "more texts than the cache holds": [once(f"SELECT {number % 3}") for number in range(9)],
    "a new column": [ADD, STAR, "ALTER TABLE items ADD note text", STAR, STAR],
    "a wider column": [
        ADD,
        "ALTER TABLE items ALTER id TYPE bigint",
        once("INSERT INTO items VALUES ($1)", 2**40),
    ],
    "a dropped table": [STAR, "DROP TABLE items", STAR, "CREATE TABLE items (other text)", STAR],
    "a new column in a transaction": [STAR, "BEGIN; ALTER TABLE items ADD note text", STAR, "END", STAR],
    "errors": [
        once("SELEC"),
        once("SELECT $1::int", "x"),
        once("SELECT $1::int"),
        once("SELECT 1 / 0"),
        STAR,
    ],
    "a failure runs nothing twice": [
        "CREATE SEQUENCE counter",
        "ALTER TABLE items ALTER id SET DEFAULT nextval('counter'), ADD CHECK (id < 0)",
        once("INSERT INTO items DEFAULT VALUES"),
        "SELECT last_value FROM counter",
    ],
    "the statement outlives its batch": [once("SELECT $1::int", 1), describe() + run("", 2) + SYNC],
    "it replaces the one before": [parse("SELECT 'old'") + SYNC, once("SELECT 'new'"), run() + SYNC],
    "all is deallocated": [STAR, "DEALLOCATE ALL", STAR, "DISCARD ALL", STAR],
    "another search path": [once("TABLE place"), 'SET search_path = "Other, one"', once("TABLE place")],
}


@as_direct(SCRIPTS, routes=tuple(ROUTES))
def test_script(play, steps):
    play.client().say(*steps)


def test_the_server_keeps_the_statement(stage):
    with RawClient(stage.dsn("one")) as client:
        client.ask(once("SELECT 'kept'") * 2, count=2)
        client.ask(once("SELECT 'kept'"))
        assert ("SELECT 'kept'",) in client.rows(SERVER_STATEMENTS)


def test_a_cancelled_statement_is_not_tried_again(stage):
    with RawClient(stage.dsn("one")) as client, shut_gate(stage.admin) as await_arrival:
        client.send(once(f"SELECT {GATE}"))
        await_arrival()
        client.cancel()
        assert client.read().sqlstate == "57014"
