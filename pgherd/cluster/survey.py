"""Ask a server, after a check, about the changes that leave its open sessions out of date."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import asyncpg

from pgherd.cluster.check import WITHHELD

log = logging.getLogger("pgherd.cluster")

MAX_DEFAULTS = 10_000

# What a default applies to: a database and a role, as the server names them. None stands for all.
Scope = tuple[str | None, str | None]

# Only hashes are read, since a setting may hold a secret.
_HASH = "hashtext(concat_ws(' ', setdatabase, setrole, setconfig))"
_DIGEST = f"SELECT count(*), coalesce(sum({_HASH}), 0) FROM pg_db_role_setting"
_DEFAULTS = f"SELECT setdatabase, setrole, {_HASH} FROM pg_db_role_setting LIMIT {MAX_DEFAULTS + 1}"
# The defaults of a dropped role or database go with it, and concern nobody.
_SCOPES = """
SELECT datname, rolname FROM ROWS FROM (unnest($1::oid[]), unnest($2::oid[])) AS scope(database_id, role_id)
    LEFT JOIN pg_database d ON d.oid = database_id LEFT JOIN pg_roles r ON r.oid = role_id
WHERE (database_id = 0 OR d.oid IS NOT NULL) AND (role_id = 0 OR r.oid IS NOT NULL)"""
_ROLE_IDS = "SELECT rolname, oid FROM pg_roles WHERE rolname = ANY($1::name[])"


class Survey:
    """Of one server. A method that raises one of FAILURES leaves the change for the next call."""

    def __init__(self, exported: Mapping[str, Any]) -> None:
        self._withheld: set[str] = set()
        self._defaults = _by_scope(exported["defaults"]) if "defaults" in exported else None
        self._has_too_many = False

    def export(self) -> dict[str, Any]:
        exported: dict[str, Any] = {}
        if self._defaults is not None:
            exported["defaults"] = [(*ids, hashed) for ids, hashed in self._defaults.items()]
        return exported

    async def altered_scopes(self, connection: asyncpg.Connection) -> set[Scope]:
        """Those of each ALTER ROLE or ALTER DATABASE ... SET or RESET since the last call."""
        digest, before = await self._fetch(connection, _DIGEST), self._defaults
        if not digest or (before is not None and tuple(digest[0]) == (len(before), sum(before.values()))):
            return set()
        if digest[0]["count"] > MAX_DEFAULTS:
            if not self._has_too_many:
                log.warning(
                    "a backend has defaults for over %d roles and databases: reconnect after changing one",
                    MAX_DEFAULTS,
                )
            self._has_too_many = True
            return set()
        now = _by_scope(await connection.fetch(_DEFAULTS))
        altered = {ids for ids, _ in now.items() ^ before.items()} if before is not None else set()
        rows = await self._fetch(connection, _SCOPES, *zip(*altered, strict=True)) if altered else None
        self._defaults = now
        return {(dbname, user) for dbname, user in rows or ()}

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


def _by_scope(rows: Collection[Any]) -> dict[tuple[int, int], int]:
    return {(database_id, role_id): hashed for database_id, role_id, hashed in rows}
