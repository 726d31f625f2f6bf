"""Each fault, and shuffle, against an application that has the flaw and one that does not."""

import asyncio
import contextlib

import asyncpg
import psycopg
import pytest

pytestmark = pytest.mark.pgherd(audit="off")


class Flawed:
    """Keeps one connection, never retries, and waits for ever."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.connection = None

    def connect(self):
        if self.connection is None:
            self.connection = psycopg.connect(self.dsn, autocommit=True)
        return self.connection

    def pay(self, key, midway=lambda: None):
        with self.connect().transaction():
            self.connection.execute("INSERT INTO payments VALUES (%s)", [key])
            midway()

    def payments(self):
        return self.connect().execute("SELECT count(*) FROM payments").fetchone()[0]

    def health(self):
        return "up" if self.payments() >= 0 else "down"

    async def quote(self, connection):
        return await connection.fetchval("SELECT 'fresh price'")

    def stays_on_one_server(self):
        pid = "SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()"
        return self.connect().execute(pid).fetchone() == self.connection.execute(pid).fetchone()


class Sound(Flawed):
    def pay(self, key, midway=lambda: None):
        for interruption in (midway, lambda: None):
            with contextlib.suppress(psycopg.errors.SerializationFailure, psycopg.OperationalError):
                with self.connect().transaction():
                    self.connection.execute(
                        "INSERT INTO payments SELECT %s::int EXCEPT SELECT key FROM payments", [key]
                    )
                    interruption()
                return
            if self.connection.closed:
                self.connection = None

    def health(self):
        try:
            return super().health()
        except psycopg.Error:
            return "down"

    async def quote(self, connection):
        try:
            return await asyncio.wait_for(super().quote(connection), 0.05)
        except TimeoutError:
            return "cached price"

    def stays_on_one_server(self):
        with self.connect().transaction():
            return super().stays_on_one_server()


@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template):
    with psycopg.connect(pgherd_template.dsn()) as connection:
        connection.execute("CREATE TABLE payments (key int)")


@pytest.fixture(params=[Flawed, Sound])
def app(request, herd):
    app = request.param(herd.dsn())
    yield app
    if app.connection:
        app.connection.close()


@pytest.mark.parametrize("fault", ["drop_servers", "drop_clients", "restart_postgres", "kill_worker"])
def test_blow(app, herd, fault):
    app.pay(1, midway=getattr(herd.faults, fault))
    assert app.payments() == 1


def test_fail(app, herd):
    herd.faults.fail("40001", matching="insert into payments", times=1)
    app.pay(1)
    assert app.payments() == 1


def test_lose_commit_reply(app, herd):
    fault = herd.faults.lose_commit_reply()
    try:
        app.pay(1)
    except psycopg.OperationalError:  # so the customer presses the button again
        app.connection = None
        app.pay(1)
    assert fault.hits == 1
    assert app.payments() == 1, "paid twice"


@pytest.mark.parametrize("fault", ["exhaust_pool", "refuse_connections"])
def test_health(app, herd, fault):
    psycopg.connect(herd.dsn()).close()
    herd.configure(pool={"wait_timeout": "50ms"})
    with getattr(herd.faults, fault)():
        assert app.health() == "down"
    herd.configure(pool={"wait_timeout": None})
    assert app.health() == "up"


@pytest.mark.parametrize("fault", ["stall", "add_latency"])
def test_slow(app, herd, fault):
    async def ask():
        connection = await asyncpg.connect(herd.dsn())
        quote = asyncio.create_task(app.quote(connection))
        try:
            await asyncio.wait([quote], timeout=patience)
            assert quote.done(), "it hangs"
            assert quote.result() == "cached price"
        finally:
            connection.terminate()
            # Or the collector logs its error, which Python 3.11.7 does not survive inside ast.parse().
            await asyncio.gather(quote, return_exceptions=True)

    patience = 20 if isinstance(app, Sound) else 0.1
    getattr(herd.faults, fault)(*([600] if fault == "add_latency" else []), matching="price")
    asyncio.run(ask())


@pytest.mark.parametrize("shuffle", [None, False])
def test_shuffle(app, herd, shuffle):
    if shuffle is not None:
        herd.configure(pool={"shuffle": shuffle})
    assert app.stays_on_one_server(), "another server connection"
