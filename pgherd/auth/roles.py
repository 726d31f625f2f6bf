"""What a server's catalog says about a login: all that PostgreSQL weighs, apart from the password."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import asyncpg

from pgherd.auth.secrets import NO_SECRET, StoredSecret
from pgherd.base.names import bytes_in, from_bytes, is_named, to_bytes

# Anyone may read these catalogs. A limit above 0 is one on server connections, which the server applies.
_STATUS = """
SELECT coalesce(r.oid, 0) AS role_id,
       coalesce(r.rolcanlogin, true) AS can_log_in,
       coalesce(r.rolvaliduntil < now(), false) AS has_expired,
       coalesce(r.rolreplication, false) OR EXISTS (
           SELECT FROM pg_roles s WHERE s.rolsuper AND pg_has_role(r.oid, s.oid, 'MEMBER')
       ) AS privileged,
       coalesce(r.rolconnlimit = 0 AND NOT r.rolsuper, false) AS role_is_full,
       d.oid IS NULL AS lacks_database,
       coalesce(d.datconnlimit = -2, false) AS database_is_invalid,
       coalesce(NOT d.datallowconn, false) AS database_is_closed,
       coalesce(has_database_privilege(r.oid, d.oid, 'CONNECT'), true) AS can_connect,
       coalesce(d.datconnlimit = 0 AND NOT r.rolsuper, false) AS database_is_full
FROM (SELECT) AS login LEFT JOIN pg_roles r ON {role} LEFT JOIN pg_database d ON {database}
"""
# Not pg_has_role(), for which a superuser belongs to every role.
_GROUPS = f"""
WITH RECURSIVE held(id) AS (
    SELECT $1::oid UNION SELECT m.roleid FROM held JOIN pg_auth_members m ON m.member = held.id
)
SELECT {bytes_in("r.rolname")} FROM held JOIN pg_roles r ON r.oid = held.id
"""
_NAMESAKES = 'SELECT rolname FROM pg_roles WHERE lower(rolname::text COLLATE "C") = lower($1 COLLATE "C")'


@dataclass(frozen=True)
class Role:
    """The fields of a `struct herd_role`, the role's object id, and what else was asked for."""

    status: int  # enum herd_role_status
    expires_ns: int = 0
    read_ns: int = 0
    role_id: int = 0
    can_log_in: bool = True
    has_expired: bool = False
    privileged: bool = False
    was_dropped: bool = False
    role_is_full: bool = False
    lacks_database: bool = False
    database_is_invalid: bool = False
    database_is_closed: bool = False
    can_connect: bool = True
    database_is_full: bool = False
    secret: StoredSecret = NO_SECRET
    groups: frozenset[str] = frozenset()
    namesakes: frozenset[str] = frozenset()

    @property
    def is_real(self) -> bool:
        return bool(self.role_id) and not self.lacks_database

    def fields(self) -> dict[str, Any]:
        fields = vars(self) | {"secret": self.secret.fields()}
        del fields["role_id"], fields["groups"], fields["namesakes"]
        return fields


async def read_status(connection: asyncpg.Connection, user: str, dbname: str) -> dict[str, Any]:
    """Fields of a Role. An empty `dbname` stands for a login that needs no database."""
    query = _STATUS.format(
        role=is_named("r.rolname", "$1", user), database=is_named("d.datname", "$2", dbname)
    )
    row = await connection.fetchrow(query, [to_bytes(user)], [to_bytes(dbname)])
    return dict(row) | ({} if dbname else {"lacks_database": False})


async def read_groups(connection: asyncpg.Connection, role_id: int) -> frozenset[str]:
    """The role's own name, and those of all that it is a member of, directly or not."""
    return frozenset(from_bytes(row[0]) for row in await connection.fetch(_GROUPS, role_id))


async def read_namesakes(connection: asyncpg.Connection, user: str, role_id: int) -> frozenset[str]:
    """The user's own role, or else those whose names differ from it only in the case of ASCII letters."""
    if role_id:
        return frozenset([user])
    rows = await connection.fetch(_NAMESAKES, user) if user.isascii() else []
    return frozenset(row[0] for row in rows)
