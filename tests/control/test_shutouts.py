"""Disabling an application, user or database, and enabling it again."""

import psycopg
import pytest

from pgherd.errors import NotFoundError
from tests.support.herds import connect, value
from tests.support.waiting import wait_until


def test_each_kind_refuses_new_clients_and_leaves_the_others(start, database):
    herd = start()
    dsn, user = herd.dsn(database), herd.params()["user"]
    with connect(dsn, application_name="report [7]") as early:
        for kind, name in [("application", "report [*"), ("user", user), ("database", database)]:
            herd.disable(kind, name)
            herd.configure(pool={"size": len(kind)})
            with pytest.raises(psycopg.OperationalError, match=f"not accepting connections for {kind}"):
                connect(dsn, options="-c application_name=report\\ [8]")
            assert value(early, "SELECT 1") == 1
            if kind != "user":
                connect(herd.dsn("postgres"), application_name="report 7").close()
            herd.enable(kind, name)
            connect(dsn, application_name="report [8]").close()

    herd.disable("database", database[:-1] + "*")  # only an application's name is a pattern
    connect(dsn).close()
    for kind, name in [("database", "pgherd"), ("user", ""), ("role", "app"), ("user", "x" * 64)]:
        with pytest.raises(NotFoundError):
            herd.disable(kind, name)


def test_disconnect_ends_its_clients_and_one_that_takes_its_name(start, database):
    herd = start()
    dsn = herd.dsn(database)
    with connect(dsn, application_name="bad") as bad, connect(dsn, application_name="good") as good:
        bad.execute("BEGIN")
        herd.disable("application", "bad", disconnect=True)
        wait_until(lambda: [client.application_name for client in herd.clients()] == ["good"])
        with pytest.raises(psycopg.errors.AdminShutdown):
            bad.execute("SELECT 1")
        assert value(good, "SELECT 1") == 1
        with pytest.raises(psycopg.OperationalError):
            good.execute("SET application_name = bad")
            wait_until(lambda: not herd.clients())
            good.execute("SELECT 1")
