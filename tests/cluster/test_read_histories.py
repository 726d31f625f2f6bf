"""Clients write and read through different connections, and every read is checked against what went before.

FULL_SIZE=1 checks 100,000 reads for each consistency; `-s` prints the counts.
"""

import asyncio
import collections
import contextlib
import os

import asyncpg
import pytest

from tests.support.standbys import NODE, pooler, replicated
from tests.support.waiting import eventually

WRITERS, READERS = 3, 8
READS = 100_000 if os.environ.get("FULL_SIZE") else 1_000
SCHEMA = [f"CREATE TABLE registers AS SELECT id, 0 AS n FROM generate_series(0, {WRITERS - 1}) AS id"]
READ = f"SELECT array_agg(n ORDER BY id), {NODE} FROM registers"
LOST = (asyncpg.PostgresError, asyncpg.InterfaceError, OSError)


class History:
    """Each register has one writer, and only grows."""

    def __init__(self, herd):
        self.dsn = herd.dsn(database="postgres")
        self.acknowledged = [0] * WRITERS
        self.served = collections.Counter()
        self.faults = collections.Counter()
        self.errors = collections.Counter()
        self._writes_due = asyncio.Queue(1)

    async def _read(self, connection, seen):
        due = list(self.acknowledged)
        values, node = await connection.fetchrow(READ)
        self.served[node] += 1
        self.faults["stale"] += any(value < floor for value, floor in zip(values, due, strict=True))
        self.faults["backward"] += any(value < floor for value, floor in zip(values, seen, strict=True))
        seen[:] = map(max, seen, values)
        return values

    async def _reader(self, connection, _, seen):
        await self._read(connection, seen)
        if self.served.total() % 20 == 0 and self._writes_due.empty():
            self._writes_due.put_nowait(None)

    async def _writer(self, connection, register, seen):
        await self._writes_due.get()
        write = "UPDATE registers SET n = n + 1 WHERE id = $1 RETURNING n"
        self.acknowledged[register] = await connection.fetchval(write, register)
        values = await self._read(connection, seen)
        self.faults["own write"] += values[register] < self.acknowledged[register]

    async def _repeat(self, step, number):
        while True:
            connection = None
            try:
                connection, seen = await asyncpg.connect(self.dsn), [0] * WRITERS
                while True:
                    await step(connection, number, seen)
            except LOST as error:
                self.errors[f"{step.__name__}: {error}"] += 1
            finally:
                if connection is not None:
                    connection.terminate()

    @contextlib.asynccontextmanager
    async def running(self):
        async with asyncio.TaskGroup() as group:
            steps = [self._writer] * WRITERS + [self._reader] * READERS
            tasks = [group.create_task(self._repeat(step, number)) for number, step in enumerate(steps)]
            yield
            for task in tasks:
                task.cancel()
        print(dict(self.served), dict(self.faults), dict(self.errors), sum(self.acknowledged), "writes")

    async def more(self, count, node=None):
        def so_far():
            return self.served[node] if node else self.served.total()

        wanted = so_far() + count
        await eventually(lambda: so_far() >= wanted, f"reads on {node or 'any server'}", timeout=300)


@pytest.fixture(scope="module")
def servers():
    with replicated(SCHEMA, near={}, far={"recovery_min_apply_delay": "300ms"}) as running:
        yield running


def faults_under(servers, consistency):
    async def run(history):
        async with history.running():
            await history.more(READS)
            await history.more(50, "far" if consistency == "eventual" else "near")

    with pooler(servers, workers=4, read_consistency=consistency) as herd:
        history = History(herd)
        asyncio.run(run(history))
    assert not history.errors
    return history.faults


def test_the_checker_finds_stale_reads_under_eventual(servers):
    assert faults_under(servers, "eventual")["stale"] > 0


def test_under_client_a_connection_sees_its_own_writes_and_time_goes_forward(servers):
    faults = faults_under(servers, "client")
    assert faults["own write"] == faults["backward"] == 0


def test_no_read_is_stale_through_a_standbys_death_and_a_failover(servers):
    """The last of this file, since it changes who is primary."""
    primary, near, far = servers.values()

    def fail_over():
        primary.shut_down()  # which sends all its WAL: what a crash loses would not be pgherd's doing
        near.promote()
        source = f"host={near.host} port={near.port} user={near.user} password={near.password}"
        far.sql(f"ALTER SYSTEM SET primary_conninfo = '{source}'")
        far.sql("SELECT pg_reload_conf()")

    def end_delay():
        far.sql("ALTER SYSTEM SET recovery_min_apply_delay = 0")
        far.sql("SELECT pg_reload_conf()")

    async def run(history):
        async with history.running():
            await history.more(READS // 4, "near")
            await asyncio.to_thread(near.crash)
            await history.more(READS // 4)
            await asyncio.to_thread(near.start_up)
            await history.more(READS // 4, "near")
            assert not history.errors
            await asyncio.to_thread(fail_over)
            await history.more(READS // 8, "near")
            await asyncio.to_thread(end_delay)
            await history.more(READS // 8, "far")

    with pooler(servers, workers=4) as herd:
        history = History(herd)
        asyncio.run(run(history))
    assert history.faults.total() == 0
    assert sum(history.acknowledged) > 10
