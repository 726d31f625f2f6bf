"""Say when a user that has been taken out of the settings can still log in."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from pgherd._native import lib
from pgherd.auth.login_data import LoginData
from pgherd.auth.roles import Role

MOST_NAMED = 20

_WAYS = {
    lib.HERD_AUTH_SCRAM: "its password on the server, by a look-up",
    lib.HERD_AUTH_MD5: "its password on the server, by a look-up",
    lib.HERD_AUTH_PASSTHROUGH: "its password on the server, by passthrough",
    lib.HERD_AUTH_CERT: "a certificate",
    lib.HERD_AUTH_PEER: "peer authentication",
    lib.HERD_AUTH_TRUST: "no password, under trust",
    lib.HERD_AUTH_LDAP: "its password in the directory",
    lib.HERD_AUTH_PAM: "its password, by PAM",
    lib.HERD_AUTH_GSS: "a Kerberos ticket",
    lib.HERD_AUTH_OAUTH: "an OAuth token",
}

# What each cluster says of a user. One that cannot be asked gives a Role that has not been read.
RoleSource = Callable[[str], Awaitable[list[Role]]]


def _ways_in(user: str, data: LoginData, roles: list[Role]) -> list[str]:
    listed = data.accounts.value.get(user)
    urls = [data.owners[owner].value for owner in data.realms.values() if owner.user == user]
    ways = []
    for rule in data.rules:
        is_named = user in rule.users.literal
        if rule.method not in _WAYS or not (rule.worker_flags & lib.HERD_RULE_ANY_USER or is_named):
            continue
        may_be_privileged = listed is not None or urls or is_named
        if not any(
            not role.read_ns
            or (role.role_id and role.can_log_in and (may_be_privileged or not role.privileged))
            for role in roles
        ):
            continue
        if rule.method not in (lib.HERD_AUTH_SCRAM, lib.HERD_AUTH_MD5):
            ways.append(_WAYS[rule.method])
        elif listed is not None and (listed.salt or listed.md5):
            ways.append("its secret in auth.users_file")
        elif any(secret.password for secret in urls):
            ways.append("the password of the backend URL")
        elif data.settings.auth.lookup:
            ways.append(_WAYS[rule.method])
    return list(dict.fromkeys(ways))


async def _warning(user: str, data: LoginData, find_roles: RoleSource) -> str | None:
    roles = await find_roles(user)
    if not (ways := _ways_in(user, data, roles)):
        return None
    verb = "can" if all(role.read_ns for role in roles) else "may"
    return (
        f"user {user!r} has been removed, but {verb} still log in with {' or '.join(ways)}: "
        "to shut it out, use ALTER ROLE ... NOLOGIN on the server"
    )


async def warn_of_removed(removed: Iterable[str], data: LoginData, find_roles: RoleSource) -> list[str]:
    users = sorted(removed)
    warnings = await asyncio.gather(*(_warning(user, data, find_roles) for user in users[:MOST_NAMED]))
    rest = [f"{len(users) - MOST_NAMED} more users have been removed, and may still log in"] * (
        len(users) > MOST_NAMED
    )
    return [*filter(None, warnings), *rest]
