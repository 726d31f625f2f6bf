"""The conftest.py of the application that the manual's tests are about."""

import psycopg
import pytest


def migrate(dsn):
    with psycopg.connect(dsn) as connection:
        connection.execute("CREATE TABLE stock AS SELECT 10 AS amount")
        connection.execute(
            "CREATE FUNCTION become(text) RETURNS text LANGUAGE sql"
            " AS $$ SELECT set_config('app.tenant', $1, false) $$"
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

    def become(self, tenant):
        with psycopg.connect(self._herd.dsn()) as connection:
            connection.execute("SELECT become(%s)", [tenant])


@pytest.fixture
def shop(herd):
    return Shop(herd)


client = pytest.fixture(lambda shop: shop, name="client")
