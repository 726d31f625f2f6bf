"""The conftest.py of the application that the manual's tests are about."""

import psycopg
import pytest


def migrate(dsn):
    with psycopg.connect(dsn) as connection:
        connection.execute("CREATE TABLE stock AS SELECT 10 AS amount")
        connection.execute(
            "CREATE FUNCTION take_turn(int) RETURNS void LANGUAGE sql AS $$ SELECT pg_advisory_lock($1) $$"
        )


class Shop:
    def __init__(self, herd):
        self._herd = herd

    def checkout(self):
        try:
            with psycopg.connect(self._herd.dsn()) as connection:
                connection.execute("UPDATE stock SET amount = amount - 1")
        except psycopg.errors.SerializationFailure:
            self.checkout()

    def get(self, _path):
        with psycopg.connect(self._herd.dsn()) as connection:
            return connection.execute("SELECT amount FROM stock").fetchall()

    def take_turn(self, key):
        with psycopg.connect(self._herd.dsn()) as connection:
            connection.execute("SELECT take_turn(%s)", [key])


@pytest.fixture
def shop(herd):
    return Shop(herd)


client = pytest.fixture(lambda shop: shop, name="client")
