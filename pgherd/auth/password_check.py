"""Ask a cluster whether a password is its role's own."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hmac
from dataclasses import dataclass

import asyncpg

from pgherd.auth.roles import read_status
from pgherd.auth.secrets import NO_SECRET, SecretReader, StoredSecret
from pgherd.base.scram_keys import derive_keys
from pgherd.cluster.connect import FAILURES, Login, describe
from pgherd.cluster.login_guard import TermsError
from pgherd.cluster.node import Node

# No such database, no right to it, or it is closed: the server says these only after the password.
_AFTER_AUTHENTICATION = ("3D000", "42501", "55000")
_STORED = "SELECT rolpassword FROM pg_authid WHERE oid = $1"


class UnaskedError(Exception):
    """No node of the cluster could be asked."""


@dataclass(frozen=True)
class Verdict:
    exists: bool = True
    is_privileged: bool = False
    is_proved: bool = False


async def ask_cluster(nodes: list[Node], user: str, claimed: StoredSecret) -> Verdict:
    """The first node that answers decides. Raises UnaskedError."""
    trouble = "it has no server"
    for node in sorted(nodes, key=lambda node: node.health.state != "up"):
        try:
            async with asyncio.timeout(2 * node.settings.check_timeout):
                await node.resolve()
                return await _ask_node(node, user, claimed)
        except FAILURES as error:
            trouble = f"{node.backend.name}: {describe(error)}"
    raise UnaskedError(trouble)


async def _ask_node(node: Node, user: str, claimed: StoredSecret) -> Verdict:
    try:
        verdict = await _read_catalog(node, user, claimed)
    except asyncpg.PostgresError:
        if not claimed.password:
            raise
        verdict = Verdict()  # as when our own password is the one that has changed
    if verdict.exists and not verdict.is_proved and claimed.password:
        return dataclasses.replace(verdict, is_proved=await _is_accepted(node, Login(user, claimed.password)))
    return verdict


async def _read_catalog(node: Node, user: str, claimed: StoredSecret) -> Verdict:
    connection = await node.connect(
        node.backend, dbname=node.open_dbname, purpose="proof", timeout=node.settings.check_timeout
    )
    try:
        catalog, stored = await read_status(connection, user, ""), NO_SECRET
        with contextlib.suppress(asyncpg.InsufficientPrivilegeError, ValueError):
            stored = SecretReader(b"").read(user, await connection.fetchval(_STORED, catalog["role_id"]))
    finally:
        connection.terminate()
    return Verdict(bool(catalog["role_id"]), catalog["privileged"], _matches(claimed, stored))


def _matches(claimed: StoredSecret, stored: StoredSecret) -> bool:
    if stored.md5:
        return hmac.compare_digest(claimed.md5, stored.md5)
    if not stored.salt:
        return False
    key = (
        derive_keys(claimed.password, stored.salt, stored.iterations).stored_key
        if claimed.password
        else claimed.stored_key
    )
    return hmac.compare_digest(key, stored.stored_key)


async def _is_accepted(node: Node, login: Login) -> bool:
    """A server that asks for no password proves nothing."""
    methods = [method for method in ("md5", "scram-sha-256") if node.backend.allows_auth(method)]
    has_list = node.backend.names_auth("password")
    refused = [
        f"!{method}"
        for method in ("password", "md5", "scram-sha-256")
        if not node.backend.allows_auth(method)
    ]
    terms = ",".join(["password", *methods] if has_list else ["!none", *refused])
    backend = dataclasses.replace(node.backend, require_auth=terms)
    try:
        connection = await node.connect_as(
            login, backend, dbname=node.open_dbname, purpose="proof", timeout=node.settings.check_timeout
        )
    except (TermsError, asyncpg.InvalidAuthorizationSpecificationError):
        return False
    except asyncpg.PostgresError as error:
        if error.sqlstate not in _AFTER_AUTHENTICATION:
            raise
    else:
        connection.terminate()
    return True
