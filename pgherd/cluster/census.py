"""Who is connected to a server, and what other poolers claim there, as any role can see it.

A pooler shows its claims in the application_name of one connection: `pgherd-claim s=24/40/24 r16384=5/9/5`
is held/wanted/allowed for the server, and for the role with that OID. Other releases read this too."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import asyncpg

from pgherd.base.names import bytes_in, from_bytes
from pgherd.cluster.fair_limit import Claim, Occupancy
from pgherd.model import LimitKind

PREFIX = "pgherd-claim"
NAME_BYTES = 63
MOST_SCOPES = 200  # of each kind; those with most connections come first

_CLAIM = re.compile(r" ([srd]\d{0,10})=(\d{1,6})/(\d{1,6})/(\d{1,6})\b", re.ASCII)

# The type of another role's process is hidden, so its parallel workers are counted too.
_QUERY = f"""
    WITH sessions AS (
        SELECT pid, usesysid, datid, application_name FROM pg_stat_activity
        WHERE usesysid IS NOT NULL AND datid IS NOT NULL
            AND coalesce(backend_type, 'client backend') = 'client backend')
    SELECT 'server' AS kind, 0::bigint AS id, ''::bytea AS name,
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
            - coalesce(current_setting('reserved_connections', true)::int, 0) AS most,
        count(*) AS connections, true AS has_ours
    FROM sessions
    UNION ALL (
        SELECT CASE WHEN rolsuper THEN 'superuser' ELSE 'role' END, oid::bigint, {bytes_in("rolname")},
            rolconnlimit, count(pid), bool_or(pid = pg_backend_pid())
        FROM pg_roles LEFT JOIN sessions ON usesysid = oid WHERE rolsuper OR rolconnlimit > 0
        GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 2 LIMIT {MOST_SCOPES})
    UNION ALL (
        SELECT 'database', oid::bigint, {bytes_in("datname")}, datconnlimit, count(pid),
            bool_or(pid = pg_backend_pid())
        FROM pg_database LEFT JOIN sessions ON datid = oid WHERE datconnlimit > 0
        GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 2 LIMIT {MOST_SCOPES})
    UNION ALL
    SELECT 'claim', pid, {bytes_in("application_name")}, 0, 0, false FROM sessions
    WHERE application_name LIKE '{PREFIX} %' AND pid <> pg_backend_pid()"""


class Scope(NamedTuple):
    """What a limit is for."""

    kind: LimitKind
    oid: int = 0
    name: str = ""

    @property
    def tag(self) -> str:
        return f"{self.kind[0]}{self.oid or ''}"


@dataclass(frozen=True)
class Census:
    scopes: dict[Scope, Occupancy]
    includes_census: set[Scope]  # those whose count includes the connection that asked
    superusers: set[str]


def show_claims(claims: Mapping[Scope, Claim]) -> tuple[str, set[Scope]]:
    """An application_name with as many as fit, from the first, and which those are."""
    text, shown = PREFIX, set()
    for scope, claim in claims.items():
        part = f" {scope.tag}={claim.held}/{claim.wanted}/{claim.allowed}"
        if len(text + part) <= NAME_BYTES:
            text += part
            shown.add(scope)
    return text, shown


async def take_census(connection: asyncpg.Connection, pooled_pids: Callable[[], Container[int]]) -> Census:
    """Our own clients choose the names of `pooled_pids`, so those claim nothing."""
    rows = await connection.fetch(_QUERY)
    claimants = [row for row in rows if row["kind"] == "claim"]
    pooled = pooled_pids() if claimants else ()
    claims: dict[str, dict[int, Claim]] = defaultdict(dict)
    for row in claimants:
        for tag, *figures in _CLAIM.findall(from_bytes(row["name"])) if row["id"] not in pooled else ():
            claims[tag][row["id"]] = Claim(*map(int, figures))

    census = Census({}, set(), {from_bytes(row["name"]) for row in rows if row["kind"] == "superuser"})
    for row in rows:
        if row["kind"] in ("server", "role", "database"):
            scope = Scope(row["kind"], row["id"], from_bytes(row["name"]))
            credible = {pid: one for pid, one in claims[scope.tag].items() if one.held <= row["most"]}
            census.scopes[scope] = Occupancy(row["most"], row["connections"], credible)
            if row["has_ours"]:
                census.includes_census.add(scope)
    return census
