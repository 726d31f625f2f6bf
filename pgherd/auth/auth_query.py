"""Run `auth.query`."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable

import asyncpg

from pgherd.auth.query_names import Binder, BoundQuery, is_blank, tokens_of
from pgherd.config.auth import DEFAULT_QUERY

SAMPLED_ROLES = 64

# Only the iterations and the salt, which any client is shown.
_SAMPLE = f"""
SELECT split_part(secret, '$', 2) FROM (
    SELECT rolname FROM pg_roles WHERE rolcanlogin AND NOT rolsuper
    ORDER BY hashoid(oid) LIMIT {SAMPLED_ROLES}
) AS pgherd_role, LATERAL ({{}}) AS found WHERE starts_with(secret, 'SCRAM-SHA-256$')"""


def _secret_of(query: BoundQuery, name: str) -> str:
    """A query for the secret alone. `name` is SQL."""
    tokens = (" " if is_blank(token) else token for token in tokens_of(query.text) if token != ";")
    text = "".join(name if token == "$1" else token for token in tokens)
    return f"SELECT secret::text FROM ({text}) AS answer({'_, ' if query.columns > 1 else ''}secret)"


class AuthQuery:
    """Its names are bound once in each database, and again if what they stood for has gone.

    Each method raises what the server says, or UntrustedNameError."""

    def __init__(
        self, text: str, own_dbname: Callable[[], str], find_path: Callable[[str], Awaitable[list[str]]]
    ) -> None:
        self.text = text
        self._own_dbname = own_dbname  # the one that the operator has chosen for it
        self._find_path = find_path
        self._bound: dict[str, BoundQuery] = {}

    async def secret(
        self, connection: asyncpg.Connection, dbname: str, user: str, role_id: int
    ) -> str | None:
        query = await self._bind(connection, dbname)
        if user.isascii():
            rows = await connection.fetch(query.text, user)
        else:  # the name stays on the server, in whatever encoding it has there
            rows = await connection.fetch(_secret_of(query, f"pg_get_userbyid({role_id:d})"))
        text = rows[0][min(1, len(rows[0]) - 1)] if len(rows) == 1 and len(rows[0]) else None
        return text if isinstance(text, str) else None

    async def sample(self, connection: asyncpg.Connection, dbname: str) -> list[str]:
        """ITERATIONS:SALT of some roles' secrets."""
        query = await self._bind(connection, dbname)
        return [
            row[0] for row in await connection.fetch(_SAMPLE.format(_secret_of(query, "pgherd_role.rolname")))
        ]

    async def _bind(self, connection: asyncpg.Connection, dbname: str) -> BoundQuery:
        if self.text == DEFAULT_QUERY:
            return BoundQuery(self.text, columns=2)
        earlier = self._bound.get(dbname)
        if earlier is None or not await earlier.still_holds(connection):
            demands_trust = earlier is not None or dbname != self._own_dbname()
            binder = Binder(
                connection, functools.partial(self._find_path, dbname), demands_trust=demands_trust
            )
            self._bound[dbname] = await binder.bind(self.text)
        return self._bound[dbname]
