"""Keep the connection for a realm's look-ups on the right server, and in the right database."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time

import asyncpg

from pgherd.auth.auth_query import AuthQuery
from pgherd.cluster.check import CLOSED_DATABASE, MAINTENANCE_DATABASE
from pgherd.cluster.connect import FAILURES
from pgherd.cluster.routes import Routes
from pgherd.config import Settings
from pgherd.config.auth import DEFAULT_QUERY
from pgherd.config.databases import DatabaseSettings

QUERY_TIMEOUT_SECONDS = 3.0
_ROLE_PATH = "SELECT pg_catalog.current_schemas(false)"
BRIEF_SECONDS = 1.0  # the life of a connection that should not be where it is


class LookupConnection:
    def __init__(self, realm: str, settings: Settings, routes: Routes) -> None:
        auth, self._database = settings.auth, settings.databases.get(realm) or DatabaseSettings()
        self._routes = routes
        self._realm = realm
        self._connection: asyncpg.Connection | None = None
        self._server: object = None
        self.backend_id = 0  # of the last connection
        self.dbname = ""  # likewise
        self.query = AuthQuery(
            (self._database.auth_query or auth.query) if auth.lookup else DEFAULT_QUERY,
            self._own_dbname,
            self._role_path,
        )
        self._opened_at = 0.0
        self._life_seconds = math.inf
        self._has_choice = False  # of databases for auth.query
        self._has_fallen_back = False

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    @property
    def user_text(self) -> str:
        return "auth_user" if self._database.auth_user else "the backend URL's user"

    async def connection(self) -> asyncpg.Connection:
        """Raises one of FAILURES."""
        node, backend = self._routes.to_ask(self._realm)
        server = backend, node.moved_ns, node.abort_before_ns
        if server != self._server:
            self.drop()  # the old one may not answer a goodbye
        if time.monotonic() - self._opened_at > self._life_seconds:
            await self.close()
        if self._connection is None:
            self._server, self.backend_id = server, backend.id
            self._connection = await self._open()
            self._opened_at = time.monotonic()
        return self._connection

    def renew(self) -> None:
        """Have the next look-up log in anew."""
        self._server = None

    def note_failed_query(self) -> None:
        """It may work in the other database by now."""
        if self._has_choice:
            self._life_seconds = BRIEF_SECONDS

    def drop(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.terminate()

    async def close(self) -> None:
        try:
            if self._connection is not None:
                with contextlib.suppress(*FAILURES):
                    await self._connection.close(timeout=QUERY_TIMEOUT_SECONDS)
        finally:
            self.drop()

    def _own_dbname(self) -> str:
        """A database that clients use is not trusted unless it is named: its owner may have planted code."""
        if self._database.has_own_lookups:
            return self._database.auth_dbname or ""
        return self._routes.to_ask(self._realm)[1].dbname

    async def _role_path(self, dbname: str) -> list[str]:
        """Ours hides it, so this takes a connection of its own."""
        connection = await self._routes.connect(
            self._realm, dbname=dbname, user=self._database.auth_user, keeps_search_path=True
        )
        try:
            return list(await connection.fetchval(_ROLE_PATH))
        finally:
            connection.terminate()

    async def _connect(self, dbname: str) -> asyncpg.Connection:
        self.dbname = dbname
        return await self._routes.connect(self._realm, dbname=dbname, user=self._database.auth_user)

    async def _open(self) -> asyncpg.Connection:
        node, backend = self._routes.to_ask(self._realm)
        query, own = self.query.text, self._database
        if own.has_own_lookups and query != DEFAULT_QUERY:
            return await self._connect(own.auth_dbname or own.dbname or self._realm)
        self._has_choice = query != DEFAULT_QUERY and backend.dbname != node.open_dbname
        # Steady look-ups would keep DROP DATABASE waiting, and the default query runs anywhere.
        is_in_the_way = query == DEFAULT_QUERY and node.open_dbname != MAINTENANCE_DATABASE
        self._life_seconds = BRIEF_SECONDS if is_in_the_way else math.inf
        if not self._has_choice:
            return await self._connect(node.open_dbname)

        dbnames = [backend.dbname, node.open_dbname]
        for dbname in reversed(dbnames) if self._has_fallen_back else dbnames:
            if connection := await self._enter(dbname):
                if await _can_run(connection, self.query, dbname, backend.user):
                    self._has_fallen_back = dbname != backend.dbname
                    return connection
                connection.terminate()
        # It fails in both: the failure to report is the one in the URL's database.
        return await self._enter(backend.dbname) or await self._connect(node.open_dbname)

    async def _enter(self, dbname: str) -> asyncpg.Connection | None:
        try:
            return await self._connect(dbname)
        except asyncpg.PostgresError as error:
            if error.sqlstate not in CLOSED_DATABASE:
                raise
            return None


async def _can_run(connection: asyncpg.Connection, query: AuthQuery, dbname: str, user: str) -> bool:
    """An exception leaves the connection closed."""
    try:
        async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
            await query.secret(connection, dbname, user, 0)
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        if connection.is_closed():
            raise
        # A function that objects to this user is there all the same.
        return isinstance(error, asyncpg.DataError | asyncpg.PLPGSQLError)
    except BaseException:
        connection.terminate()
        raise
    return True
