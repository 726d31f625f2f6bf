"""A small shop with row-level security, which survives conflicts and lost connections."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated, TypeVar

import asyncpg
from fastapi import FastAPI, Header, HTTPException

T = TypeVar("T")

ATTEMPTS = 3
WORTH_RETRYING = (
    asyncpg.SerializationError,
    asyncpg.PostgresConnectionError,
    asyncpg.InterfaceError,
    OSError,
)


def create_app(dsn: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with asyncpg.create_pool(dsn, min_size=0) as app.state.pool:
            yield

    app = FastAPI(lifespan=lifespan)

    async def as_tenant(tenant: str, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        for _ in range(ATTEMPTS):
            try:
                async with app.state.pool.acquire() as connection, connection.transaction():
                    await connection.execute("SELECT set_config('app.tenant', $1, true)", tenant)
                    return await work(connection)
            except WORTH_RETRYING:
                continue
        raise HTTPException(503)

    @app.put("/orders/{key}")
    async def place_order(key: str, item: str, tenant: Annotated[str, Header()]) -> None:
        # The key makes a retry harmless when a COMMIT succeeded and only its reply was lost.
        insert = "INSERT INTO orders (key, item) VALUES ($1, $2) ON CONFLICT DO NOTHING"
        await as_tenant(tenant, lambda connection: connection.execute(insert, key, item))

    @app.get("/orders")
    async def list_orders(tenant: Annotated[str, Header()]) -> list[str]:
        rows = await as_tenant(
            tenant, lambda connection: connection.fetch("SELECT item FROM orders ORDER BY key")
        )
        return [row["item"] for row in rows]

    return app
