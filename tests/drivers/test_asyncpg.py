"""asyncpg, with its default settings."""

import asyncio

import asyncpg
import pytest


async def test_a_pool_at_ordinary_work(crowded):
    async def work(number):
        async with pool.acquire() as connection:
            await connection.execute("SELECT set_config('app.tenant', $1, false)", str(number))
            await connection.executemany("INSERT INTO items VALUES ($1, $2)", [(number, ["calm"])] * 3)
            await connection.copy_records_to_table("items", records=[(number, ["cross"])])
            async with connection.transaction():
                mine = "SELECT moods FROM items WHERE tenant = current_setting('app.tenant')::int ORDER BY 1"
                return [row["moods"] async for row in connection.cursor(mine, prefetch=2)]

    async with asyncpg.create_pool(crowded.dsn(), min_size=8, max_size=8) as pool:
        await pool.execute(
            "CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE TABLE items (tenant int, moods mood[])"
        )
        assert await asyncio.gather(*map(work, range(24))) == [[["calm"]] * 3 + [["cross"]]] * 24
        assert not await pool.fetchval("SELECT current_setting('app.tenant', true)")


async def test_its_statement_cache_recovers_from_a_schema_change(crowded):
    connection = await asyncpg.connect(crowded.dsn())
    await connection.execute("CREATE TABLE items AS SELECT 1 AS a")
    for kind, value in [("text", "1"), ("bigint", 1), ("text", "1")]:
        await connection.execute(f"ALTER TABLE items ALTER a TYPE {kind} USING a::{kind}")
        assert await connection.fetchval("SELECT a FROM items") == value
    await connection.close()


async def test_a_pool_that_prepares_as_it_connects(crowded):
    async def prepare(connection):
        await connection.prepare("SELECT $1::int")

    async with asyncpg.create_pool(crowded.dsn(), min_size=5, max_size=5, init=prepare) as pool:
        assert await pool.fetchval("SELECT 1") == 1


async def test_a_timeout_cancels(crowded):
    connection = await asyncpg.connect(crowded.dsn())
    with pytest.raises(TimeoutError):
        await connection.fetch("SELECT pg_sleep(100)", timeout=0.1)
    assert await connection.fetchval("SELECT 1") == 1
    await connection.close()


async def test_a_listener_knows_its_own_notifications(herd):
    heard = asyncio.Queue()
    connection = await asyncpg.connect(herd.dsn())
    await connection.add_listener("news", lambda _, pid, channel, payload: heard.put_nowait((pid, payload)))
    await connection.execute("NOTIFY news, 'hello'")
    assert await heard.get() == (connection.get_server_pid(), "hello")
    await connection.close()
