"""Find a client's rule where a worker cannot: by patterns, membership of roles, and host names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pgherd.auth.rules.hba import Rule
from pgherd.auth.rules.hosts import Address, Hosts
from pgherd.auth.rules.names import FindGroups, Names


@dataclass(frozen=True)
class LoginRequest:
    database: str
    user: str
    address: Address | None  # none on a unix socket
    connection: int  # HERD_RULE_UNIX, HERD_RULE_PLAIN_TCP or HERD_RULE_TLS
    is_physical_replication: bool
    find_groups: FindGroups


async def find_rule(rules: Sequence[Rule], first: int, request: LoginRequest, hosts: Hosts) -> int | None:
    """The index of the first that matches, from `first` on. Raises UnavailableError."""
    for index in range(first, len(rules)):
        if await _matches(rules[index], request, hosts):
            return index
    return None


def _names_database(databases: Names, request: LoginRequest) -> bool:
    if request.is_physical_replication:
        return "replication" in databases.keywords
    is_own = "sameuser" in databases.keywords and request.database == request.user
    return is_own or databases.covers(request.database)


async def _matches(rule: Rule, request: LoginRequest, hosts: Hosts) -> bool:
    """What needs no other service is tested first, so that an outage refuses as few clients as it can."""
    address = request.address
    if not rule.flags & request.connection:
        return False
    if address is not None and not any(address in network for network in rule.networks):
        return False
    names_database = _names_database(rule.databases, request)
    if not names_database and (request.is_physical_replication or not rule.databases.has_same_role):
        return False
    if not await rule.users.covers_user(request.user, request.find_groups):
        return False
    if not names_database and request.database not in await request.find_groups():
        return False
    return rule.host is None or (address is not None and await hosts.covers(rule.host, address))
