"""An asyncio service that carries its own pooler: 50 tasks, each with a connection, share 4 on the server.

PGPASSWORD=... python service.py postgresql://user@127.0.0.1:5432/dbname
"""

import asyncio
import sys

import asyncpg

from pgherd import AsyncHerd


async def handle_request(dsn: str, number: int) -> int:
    connection = await asyncpg.connect(dsn)
    try:
        square: int = await connection.fetchval("SELECT $1::int * $1", number)
        return square
    finally:
        await connection.close()


async def main(backend: str) -> None:
    async with AsyncHerd(backends=[backend], pool={"mode": "transaction", "size": 4}) as herd:
        squares = await asyncio.gather(*(handle_request(herd.dsn(), number) for number in range(50)))
        stats = await herd.stats()
        print(f"sum {sum(squares)}: {stats.accept.accepted} clients, {stats.servers.logins} server logins")

        # Settings change with the clients connected, and no query fails.
        await herd.configure(pool={"size": 8})


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
