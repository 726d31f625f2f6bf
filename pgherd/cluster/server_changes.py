"""Ask a server, after a check, about the changes that leave its open sessions out of date."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import asyncpg

from pgherd.base.names import bytes_in, from_bytes, is_named, to_bytes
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
_SCOPES = f"""
SELECT {bytes_in("datname")}, {bytes_in("rolname")}
FROM ROWS FROM (unnest($1::oid[]), unnest($2::oid[])) AS scope(database_id, role_id)
    LEFT JOIN pg_database d ON d.oid = database_id LEFT JOIN pg_roles r ON r.oid = role_id
WHERE (database_id = 0 OR d.oid IS NOT NULL) AND (role_id = 0 OR r.oid IS NOT NULL)"""

# What PostgreSQL, in some version, reports at login and a reload can change.
_REPORTED = (
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "IntervalStyle",
    "scram_iterations",
    "search_path",
    "standard_conforming_strings",
    "TimeZone",
)
_LOAD_TIME = "SELECT extract(epoch FROM pg_conf_load_time())::text"
# NULL where our own role, database or connection hides the value that other sessions get.
_SETTINGS = """
SELECT lower(name),
    CASE WHEN source NOT IN ('global', 'database', 'user', 'database user', 'client') THEN setting END
FROM pg_settings WHERE name = ANY($1::text[])"""
_MAY_READ_FILES = """
SELECT has_table_privilege('pg_file_settings', 'SELECT')
    AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')"""
# Of several lines for one setting, the last counts.
_FILE_SETTINGS = (
    "SELECT lower(name), setting FROM pg_file_settings WHERE lower(name) = ANY($1) ORDER BY seqno"
)


class ServerChanges:
    """Of one server. A method that raises one of FAILURES leaves the change for the next call."""

    def __init__(self, exported: Mapping[str, Any]) -> None:
        self._withheld: set[str] = set()
        self._defaults = _by_scope(exported["defaults"]) if "defaults" in exported else None
        self._has_too_many = False
        self._load_time: str | None = None
        # By name: the value in force and that in the server's files, each None if it is hidden.
        self._settings: dict[str, list[str | None]] = exported.get("settings", {})

    def export(self) -> dict[str, Any]:
        exported: dict[str, Any] = {"settings": self._settings}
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
        return {(dbname and from_bytes(dbname), user and from_bytes(user)) for dbname, user in rows or ()}

    async def has_new_startup_response(self, connection: asyncpg.Connection) -> bool:
        """Whether a reload since the last call has changed a setting that the server reports at login."""
        load_time = await self._fetch(connection, _LOAD_TIME)
        if not load_time or load_time[0][0] == self._load_time:
            return False
        before, now = self._settings, await self._read_settings(connection)
        self._load_time, self._settings = load_time[0][0], now
        return any(_has_changed(before[name], now[name]) for name in before.keys() & now.keys())

    async def _read_settings(self, connection: asyncpg.Connection) -> dict[str, list[str | None]]:
        names = [name for name in _REPORTED if hasattr(connection.get_settings(), name)]
        in_force = dict(await self._fetch(connection, _SETTINGS, names) or ())
        may_read = await self._fetch(connection, _MAY_READ_FILES)
        lines = (
            await self._fetch(connection, _FILE_SETTINGS, list(in_force))
            if may_read and may_read[0][0]
            else None
        )
        written = dict.fromkeys(in_force, "") | dict(lines) if lines is not None else {}
        return {name: [value, written.get(name)] for name, value in in_force.items()}

    async def role_ids(self, connection: asyncpg.Connection, users: Collection[str]) -> dict[str, int]:
        query = f"SELECT {bytes_in('rolname')}, oid FROM pg_roles WHERE {is_named('rolname', '$1', *users)}"
        rows = await self._fetch(connection, query, list(map(to_bytes, users))) if users else None
        return {from_bytes(name): role_id for name, role_id in rows or ()}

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


def _has_changed(before: list[str | None], now: list[str | None]) -> bool:
    """By the first view that shows it both times."""
    return next((old != new for old, new in zip(before, now, strict=True) if None not in (old, new)), False)
