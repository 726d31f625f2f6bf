"""The statements with which databases for tests are copied and dropped, and the connection that runs them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import asyncpg

from pgherd.errors import PgherdError

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)

# CREATE DATABASE does not copy what ALTER DATABASE ... SET has stored.
DATABASE_SETTINGS = """
SELECT split_part(setting, '=', 1), substr(setting, strpos(setting, '=') + 1)
FROM pg_db_role_setting, unnest(setconfig) setting
WHERE setrole = 0 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = $1)
"""
# It takes two checkpoints, which cost next to nothing without fsync. Before version 15 there is no other way.
IS_COPYING_FILES_FASTER = """
SELECT WHERE current_setting('server_version_num')::int >= 150000 AND NOT current_setting('fsync')::bool
"""


class Administrator:
    """One connection, for one task at a time, opened again if it is lost. Names must need no quotes."""

    def __init__(self, dsn: str, application_name: str) -> None:
        self._dsn = dsn
        self._application_name = application_name
        self._connection: asyncpg.Connection | None = None
        self._turn = asyncio.Lock()
        self._strategy: str | None = None

    @property
    def has_connected(self) -> bool:
        return self._connection is not None

    async def fetch(self, statement: str, *arguments: object) -> list[Any]:
        async with self._turn:
            return list(await (await self._open()).fetch(statement, *arguments))

    async def copy_database(self, name: str, template: str) -> None:
        if self._strategy is None:
            self._strategy = "STRATEGY FILE_COPY" if await self.fetch(IS_COPYING_FILES_FASTER) else ""
        await self.fetch(f"CREATE DATABASE {name} TEMPLATE {template} {self._strategy}")
        for setting, value in await self.fetch(DATABASE_SETTINGS, template):
            await self._set_for_database(name, setting, value)

    async def drop_database(self, name: str) -> None:
        await self.fetch(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    @contextlib.asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        async with self._turn:
            self.disconnect()
            yield

    async def close(self) -> None:
        """For another thread. It is opened again at the next use."""
        self.disconnect()

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.terminate()

    async def _set_for_database(self, database: str, setting: str, value: str) -> None:
        """By way of this session, because a list such as search_path cannot be given as one literal."""
        async with self._turn:
            connection = await self._open()
            name = setting.replace('"', '""')
            try:
                async with connection.transaction():
                    await connection.execute("SELECT pg_catalog.set_config($1, $2, true)", setting, value)
                    await connection.execute(f'ALTER DATABASE {database} SET "{name}" FROM CURRENT')
            except asyncpg.PostgresError as error:
                raise PgherdError(f"cannot give a clone the template's {setting}: {error}") from None

    async def _open(self) -> asyncpg.Connection:
        if self._connection is None or self._connection.is_closed():
            self._connection = await asyncpg.connect(
                self._dsn,
                statement_cache_size=0,
                server_settings={"application_name": self._application_name},
            )
        return self._connection


@contextlib.asynccontextmanager
async def connected(dsn: str) -> AsyncIterator[asyncpg.Connection]:
    connection = await asyncpg.connect(dsn, statement_cache_size=0)
    try:
        yield connection
    finally:
        await connection.close()
