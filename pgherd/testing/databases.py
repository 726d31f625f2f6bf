"""Databases for tests: cloned from a template ahead of time, and dropped in the background."""

import asyncio
import contextlib
import itertools
import secrets
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import asyncpg

from pgherd.base.loop_thread import LoopThread
from pgherd.errors import PgherdError

CLONES_AHEAD = 2
CLEANUP_SECONDS = 60
LOST = (OSError, asyncpg.PostgresConnectionError, asyncpg.InterfaceError, asyncpg.OperatorInterventionError)

# `current_user` is the owner of what the migrations and the tests create.
DEFAULT_GRANTS = """
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {role};
ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role};
ALTER DEFAULT PRIVILEGES GRANT USAGE, SELECT ON SEQUENCES TO {role};
"""
FUNCTIONS = """
SELECT proname, pg_get_functiondef(p.oid) FROM pg_proc p JOIN pg_language l ON l.oid = prolang
WHERE p.oid >= 16384 AND prokind IN ('f', 'p') AND lanname NOT IN ('c', 'internal')
"""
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
DISCONNECT = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND usesysid > 0"


class Databases:
    """All that one test run creates on a server. Its names are random, and it drops nothing else."""

    def __init__(self, dsn_of: Callable[[str | None], str]) -> None:
        """`dsn_of` gives the direct URL of a database, or with None that of the one to administer from."""
        self._dsn_of = dsn_of
        self.prefix = f"pgherd_{secrets.token_hex(4)}_"
        self.template = f"{self.prefix}template"
        self.role: str | None = None
        self.role_password = secrets.token_hex(16)
        self.functions: list[tuple[str, str]] = []  # of the template: name and definition
        self._serial = itertools.count(1)
        self._strategy = ""
        self._created: set[str] = set()
        self._database_settings: list[tuple[str, str]] = []
        self._clones: list[asyncio.Task[str]] = []
        self._drops: set[asyncio.Task[None]] = set()
        self._cloning = _Session(dsn_of(None))
        self._dropping = _Session(dsn_of(None))
        self._thread = LoopThread("pgherd-databases")

    def create_template(self) -> None:
        try:
            self._thread.run(self._create_template())
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise PgherdError(f"cannot create a database for the tests: {error}") from None

    def seal_template(self) -> None:
        """The migrations have run: begin cloning."""
        self._thread.run(self._seal_template())

    def take(self) -> str:
        """The name of a fresh clone."""
        return self._thread.run(self._take())

    def release(self, name: str) -> None:
        self._thread.run(self._release(name))

    def close(self) -> None:
        try:
            self._thread.run(asyncio.wait_for(self._drop_everything(), CLEANUP_SECONDS))
        except (*LOST, asyncpg.PostgresError) as error:
            warnings.warn(f"pgherd could not drop all that is named {self.prefix}*: {error}", stacklevel=1)
        finally:
            self._thread.run(self._disconnect())
            self._thread.finish()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Do nothing in the background meanwhile, as the server will be away."""
        gates = contextlib.AsyncExitStack()
        for session in (self._cloning, self._dropping):
            self._thread.run(gates.enter_async_context(session.closed()))
        try:
            yield
        finally:
            self._thread.run(gates.aclose())

    async def _create_template(self) -> None:
        if await self._cloning.fetch(IS_COPYING_FILES_FASTER):
            self._strategy = "STRATEGY FILE_COPY"
        await self._create(self.template, "template0")
        role = f"{self.prefix}app"
        try:
            await self._cloning.fetch(
                f"CREATE ROLE {role} LOGIN PASSWORD '{self.role_password}' ROLE CURRENT_USER"
            )
        except asyncpg.InsufficientPrivilegeError:
            return  # only a test that asks for the role needs to hear of it
        self.role = role
        # Before the migrations, so that they can revoke what they like.
        async with connected(self._dsn_of(self.template)) as template:
            await template.execute(DEFAULT_GRANTS.format(role=role))

    async def _seal_template(self) -> None:
        self.functions = await read_functions(self._dsn_of(self.template))
        self._database_settings = await self._cloning.fetch(DATABASE_SETTINGS, self.template)
        # A migration tool's forgotten connection would make every clone fail.
        await self._cloning.fetch(f"ALTER DATABASE {self.template} ALLOW_CONNECTIONS false")
        await self._cloning.fetch(DISCONNECT, self.template)
        self._clones = [asyncio.create_task(self._clone()) for _ in range(CLONES_AHEAD)]

    async def _take(self) -> str:
        self._clones.append(asyncio.create_task(self._clone()))
        return await self._clones.pop(0)

    async def _release(self, name: str) -> None:
        drop = asyncio.create_task(self._drop_if_possible(name))
        self._drops.add(drop)
        drop.add_done_callback(self._drops.discard)

    async def _clone(self) -> str:
        name = f"{self.prefix}{next(self._serial)}"
        await self._create(name, self.template)
        for setting, value in self._database_settings:
            await self._cloning.copy_setting(name, setting, value)
        return name

    async def _create(self, name: str, template: str) -> None:
        self._created.add(name)
        try:
            await self._cloning.fetch(f"CREATE DATABASE {name} TEMPLATE {template} {self._strategy}")
        except asyncpg.DuplicateDatabaseError:
            self._created.discard(name)  # somebody else's
            raise

    async def _drop(self, name: str) -> None:
        if name in self._created:
            await self._dropping.fetch(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
            self._created.discard(name)

    async def _drop_if_possible(self, name: str) -> None:
        with contextlib.suppress(*LOST, asyncpg.PostgresError):  # it is tried again, and reported, at the end
            await self._drop(name)

    async def _drop_everything(self) -> None:
        await asyncio.gather(*self._clones, *self._drops, return_exceptions=True)
        outcomes = await asyncio.gather(*map(self._drop, sorted(self._created)), return_exceptions=True)
        if failure := next(filter(None, outcomes), None):
            raise failure
        if self.role:
            await self._dropping.fetch(f"DROP ROLE {self.role}")

    async def _disconnect(self) -> None:
        for task in (*self._clones, *self._drops):
            task.cancel()
        await asyncio.gather(*self._clones, *self._drops, return_exceptions=True)
        for session in (self._cloning, self._dropping):
            session.disconnect()


class _Session:
    """One administrative connection, used by one task at a time and opened again if it is lost."""

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._connection: asyncpg.Connection | None = None
        self._turn = asyncio.Lock()

    async def fetch(self, statement: str, *arguments: object) -> list[Any]:
        async with self._turn:
            return list(await (await self._open()).fetch(statement, *arguments))

    async def copy_setting(self, database: str, setting: str, value: str) -> None:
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

    @contextlib.asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        async with self._turn:
            self.disconnect()
            yield

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.terminate()

    async def _open(self) -> asyncpg.Connection:
        if self._connection is None or self._connection.is_closed():
            self._connection = await asyncpg.connect(self._dsn, statement_cache_size=0)
        return self._connection


@contextlib.asynccontextmanager
async def connected(dsn: str) -> AsyncIterator[asyncpg.Connection]:
    connection = await asyncpg.connect(dsn, statement_cache_size=0)
    try:
        yield connection
    finally:
        await connection.close()


async def read_functions(dsn: str) -> list[tuple[str, str]]:
    """The name and definition of each function and procedure that a database has added."""
    async with connected(dsn) as connection:
        return [(name, definition) for name, definition in await connection.fetch(FUNCTIONS)]
