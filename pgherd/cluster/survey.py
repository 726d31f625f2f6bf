"""Ask a server, after a check, about the changes that leave its open sessions out of date."""

from collections.abc import Collection

import asyncpg

from pgherd.cluster.check import WITHHELD

_ROLE_IDS = "SELECT rolname, oid FROM pg_roles WHERE rolname = ANY($1::name[])"


class Survey:
    """Of one server. Its methods raise one of FAILURES, and then leave the change for the next call to find."""

    def __init__(self) -> None:
        self._withheld: set[str] = set()

    async def role_ids(self, connection: asyncpg.Connection, users: Collection[str]) -> dict[str, int]:
        rows = await self._fetch(connection, _ROLE_IDS, list(users)) if users else None
        return dict(rows or ())

    async def _fetch(
        self, connection: asyncpg.Connection, query: str, *arguments: object
    ) -> list[asyncpg.Record] | None:
        """None if the server withholds it. It is asked only once then, to spare its log."""
        if query in self._withheld:
            return None
        try:
            rows: list[asyncpg.Record] = await connection.fetch(query, *arguments)
        except WITHHELD:
            self._withheld.add(query)
            return None
        return rows
