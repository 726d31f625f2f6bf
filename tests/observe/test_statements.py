"""What each client runs, and the statistics of all statements."""

import logging
import os
import signal

import pytest

from pgherd import Herd
from pgherd.observe import statements
from pgherd.testing.postgres import Postgres
from tests.support.clients import pgbench, pgbench_init
from tests.support.herds import worker_pids
from tests.support.messages import (
    COPY_DONE,
    FLUSH,
    SYNC,
    bind,
    copy_data,
    execute,
    extended,
    parse,
    query,
    run,
)
from tests.support.raw import RawClient
from tests.support.waiting import wait_until

POOLS = [{"mode": "transaction"}, {"mode": "session"}]


def counts(herd):
    return {each.query: (each.calls, each.errors, each.rows) for each in herd.statements()}


def named(herd, name, database):
    client = RawClient(herd.dsn(database))
    client.sql(f"SET application_name = {name}")
    return client


def client_called(herd, name):
    return next(client for client in herd.clients() if client.application_name == name)


@pytest.mark.parametrize("pool", POOLS, ids=str)
def test_every_way_to_send_a_statement_counts_alike(start, database, pool):
    herd = start(pool)
    series = "SELECT generate_series(1, {}::int)"
    with RawClient(herd.dsn(database)) as client:
        client.sql(series.format(2))
        for _ in range(2):
            client.sync(extended(series.format("$1"), 3))
        client.sync(parse(series.format("$1"), "s"), parse("SELECT 'only prepared' AS a", "t"))
        client.sync(run("s", 4), run("s", 5))
        client.ask(run("s", 1), SYNC, query(series.format(1)), count=2)
        client.sync(parse(series.format("$1")), bind("", 9), execute(limit=1))
        assert counts(herd) == {"SELECT generate_series(?, ?::int)": (8, 0, 20)}

        herd.reset_statements()
        client.sql("BEGIN")
        client.sync(bind("s", 5, portal="p"), execute("p", 2))
        client.sync(run("t"), execute("p", 2))
        client.ask(execute("p", 2), FLUSH, until="C")
        client.sync()
        client.sql("CREATE TABLE t (a int UNIQUE DEFERRABLE INITIALLY DEFERRED); COMMIT")
        client.sync(extended("SELECT 1 / $1::int", 0), run("t"), extended("SELECT skipped"))
        client.sync(extended("SELEC 1"))
        client.sql("SELECT 1 / 0::int")
        client.ask(query("COPY t FROM STDIN"), copy_data("1\n2\n"), COPY_DONE)
        assert client.sync(extended("INSERT INTO t VALUES (1), (3)")).error
        client.sql("SELECT 1 WHERE 1 IN (" + "1,        " * 200_000 + "1)")
        assert counts(herd) == {
            "BEGIN": (1, 0, 0),
            "SELECT generate_series(?, ?::int)": (1, 0, 5),
            "SELECT ? AS a": (1, 0, 1),
            "CREATE TABLE t (a int UNIQUE DEFERRABLE INITIALLY DEFERRED); COMMIT": (1, 0, 0),
            "SELECT ? / ?::int": (2, 2, 0),
            "SELEC ?": (1, 1, 0),
            "COPY t FROM STDIN": (1, 0, 2),
            "INSERT INTO t VALUES (?)": (1, 1, 0),
            "SELECT ? WHERE ? IN (...) ...": (1, 0, 1),
        }


def test_counts_agree_with_pg_stat_statements():
    with (
        Postgres(settings={"shared_preload_libraries": "pg_stat_statements"}) as server,
        Herd(backends=[server.url], pool={"mode": "transaction", "size": 2}, workers={"max": 2}) as herd,
    ):
        server.sql("CREATE EXTENSION pg_stat_statements")
        pgbench_init(server.dsn())
        lines = [
            "\\set a random(1, 200000)",
            "BEGIN;",
            "UPDATE pgbench_accounts SET abalance = 1 WHERE aid = :a;",
        ]
        lines += ["SELECT bid FROM pgbench_accounts WHERE aid BETWEEN :a AND 100003 LIMIT 7;"]
        lines += ["INSERT INTO pgbench_history (aid) VALUES (:a), (:a);", "END;"]
        script = "\n".join(lines).replace(":a AND", "100000 - :a % 9 AND")
        for protocol in ("simple", "extended", "prepared"):
            pgbench(herd.dsn(), "-c", 4, "-j", 4, "-t", 25, "-M", protocol, script=script)
        pgbench(
            herd.dsn(),
            "-c",
            4,
            "-j",
            4,
            "-t",
            25,
            "-M",
            "prepared",
            script=f"\\startpipeline\n{script}\n\\endpipeline",
        )
        theirs = server.sql(
            "SELECT left(query, 10), sum(calls)::int, sum(rows)::int FROM pg_stat_statements "
            "WHERE query ~ '^(UPDATE|SELECT bid|INSERT INTO pgbench_history)' GROUP BY 1"
        )
        ours = {
            (each.query[:10], each.calls, each.rows) for each in herd.statements() if "pgbench_" in each.query
        }
        assert ours == set(theirs) and {calls for _, calls, _ in theirs} == {400}


def test_time_goes_to_the_statement_that_took_it_and_waits_apart(start, database):
    herd = start({"size": 1})
    with named(herd, "holder", database) as holder, named(herd, "waiter", database) as waiter:
        holder.sync(extended("BEGIN"), extended("SELECT pg_sleep(0.05)"))
        waiter.send(query("SELECT 'x' AS waited"))
        wait_until(lambda: (one := client_called(herd, "waiter")).state == "waiting" and one.query_age > 0.1)
        assert client_called(herd, "waiter").query == "SELECT ? AS waited"
        holder.sql("COMMIT")
        waiter.read()
        found = {each.query: each for each in herd.statements(database=database)}
    slept, waited = found["SELECT pg_sleep(?)"], found["SELECT ? AS waited"]
    assert (slept.application_name, waited.application_name) == ("holder", "waiter")
    assert slept.p99_seconds == slept.total_seconds >= 0.05
    assert found["BEGIN"].total_seconds == 0 and waited.wait_seconds >= 0.1


def test_a_blocked_client_shows_its_statement_and_who_blocks_it(start, postgres, database):
    herd = start()
    postgres.sql("CREATE TABLE t AS SELECT 1 AS a", database=database)
    with (
        named(herd, "holder", database) as holder,
        named(herd, "stuck", database) as stuck,
        RawClient(postgres.dsn(database)) as outsider,
    ):
        holder.sql("BEGIN")
        holder.sql("UPDATE t SET a = 777")
        stuck.send(extended("BEGIN"), extended("DELETE FROM t WHERE a < $1", 5), SYNC)
        [blocker] = wait_until(lambda: client_called(herd, "stuck").blocked_by)
        first, second = sorted(herd.clients(), key=lambda client: client.application_name)
        assert (blocker.client_id, blocker.server_pid) == (first.id, first.server_pid)
        assert (first.query, second.query) == ("UPDATE t SET a = ?", "DELETE FROM t WHERE a < ?")
        assert min(first.transaction_age, first.query_age, second.query_age) >= 0.2

        holder.sql("COMMIT")
        stuck.read()
        stuck.sql("COMMIT")
        assert (client_called(herd, "stuck").blocked_by, client_called(herd, "stuck").transaction_age) == (
            (),
            None,
        )

        outsider.sql("SET application_name = outsider; BEGIN; LOCK t")
        stuck.send(query("TABLE t"))
        [blocker] = wait_until(lambda: client_called(herd, "stuck").blocked_by)
        assert (blocker.client_id, blocker.application_name) == (None, "outsider")
        stuck.vanish()
        wait_until(lambda: counts(herd).get("TABLE t") == (1, 1, 0))


@pytest.mark.parametrize("pool", POOLS[:2], ids=str)
def test_statistics_and_last_statements_outlast_their_workers(start, database, pool):
    herd = start(pool, workers={"max": 1})
    with named(herd, "app", database) as client:
        client.sync(parse("SELECT $1::int AS kept", "s"), run("s", 1))
        [first] = worker_pids(herd)
        herd._pooler.run(herd._pooler.supervisor.actions.retire_worker(first))
        wait_until(lambda: [each.worker != first for each in herd.clients()] == [True])
        assert client_called(herd, "app").query == "SELECT ?::int AS kept"
        client.sync(run("s", 2))
        assert counts(herd)["SELECT ?::int AS kept"] == (2, 0, 2)
        os.kill(client_called(herd, "app").worker, signal.SIGKILL)
        [death] = wait_until(lambda: herd.events(kind="worker_died"))
    assert "signal 9" in death.message and counts(herd)["SELECT ?::int AS kept"] == (2, 0, 2)


def test_rare_statements_fold_into_one_row_and_lose_no_call(start, database, monkeypatch):
    monkeypatch.setattr(statements, "MAX_ROWS", 500)
    monkeypatch.setattr(statements, "ROWS_AFTER_FOLDING", 400)
    herd = start()
    with RawClient(herd.dsn(database)) as client:
        for thousand in range(3):
            texts = [f"SELECT 1 AS a{thousand}_{each}" for each in range(1000)] + ["SELECT 1 AS common"] * 200
            client.ask(*map(query, texts), count=len(texts))
    found = counts(herd)
    assert len(found) <= 501 and sum(calls for calls, _, _ in found.values()) == 3600
    assert found["SELECT ? AS common"] == (600, 0, 600) and found["(rare statements)"][0] > 2000


@pytest.mark.parametrize("pool", POOLS[:2], ids=str)
def test_masking_follows_the_session_even_before_its_set_is_answered(start, database, pool):
    herd = start(pool)
    with RawClient(herd.dsn(database)) as client:
        escaped = query("SELECT 'a\\' hush \\' b' AS c")
        client.ask(query("SET standard_conforming_strings = off"), escaped, count=2)
        client.ask(escaped)
        assert "hush" not in repr(herd.statements()) and "SELECT ? AS c" in counts(herd)


def test_values_are_shown_only_while_the_setting_is_on(start, database, caplog):
    caplog.set_level(logging.INFO, "pgherd")
    herd = start(log={"slow_statement": "1us", "connections": True})

    def everything():
        return repr([herd.clients(), herd.statements(), herd.events()]) + caplog.text

    with named(herd, "app", database) as client:
        client.sync(extended("SELECT $1::text, 'hush1' -- hush2", "hush3"))
        client.sql("SELECT 'hush4'::int")
        wait_until(lambda: "SELECT ?::int" in caplog.text)
        assert "hush" not in everything() and "SELECT ?::text, ?" in caplog.text

        herd.configure(log={"statement_values": True})
        client.sql("ALTER ROLE nobody PASSWORD 'hush5'")
        assert client_called(herd, "app").query == "ALTER ROLE nobody PASSWORD ?"
        client.sql("SELECT 'shown'::int")
        assert client_called(herd, "app").query == "SELECT 'shown'::int"
        wait_until(lambda: "SELECT 'shown'::int" in caplog.text)
        assert "hush" not in everything() and counts(herd)["SELECT ?::int"] == (2, 2, 0)

        client.sql("SELECT 'shown'::int")  # which its worker has yet to report
        herd.configure(log={"statement_values": False})
        assert client_called(herd, "app").query == "SELECT ?::int"
        assert herd.events(kind="slow_statement") and "'shown'" not in repr(herd.events())
        herd.configure(log={"track_statements": False})
        client.sql("SELECT 1 AS untracked")
        assert client_called(herd, "app").query is None and "untracked" not in everything()
        number = client_called(herd, "app").id
    wait_until(lambda: f"client {number} disconnected" in caplog.text)
    assert f"client {number} connected" in caplog.text


def test_a_setting_that_cannot_be_carried_is_logged_without_its_value(start, database, caplog):
    caplog.set_level(logging.INFO, "pgherd")
    with RawClient(start().dsn(database)) as client:
        client.sql(
            "CREATE TEXT SEARCH CONFIGURATION hush (COPY = simple); "
            "SET default_text_search_config = 'public.hush'; DROP TEXT SEARCH CONFIGURATION hush"
        )
        wait_until(lambda: "could not carry a setting" in caplog.text)
    assert "hush" not in caplog.text and "SQLSTATE 22023" in caplog.text
