"""Refuse a change over REST that would let the token's holder in as a role whose password it does not know.

A password in the settings opens its user's pools, and their server connections are already logged in."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from pgherd._native import lib
from pgherd.auth.component import Authentication
from pgherd.auth.login_data import LoginData
from pgherd.auth.outcome import UnavailableError
from pgherd.auth.password_check import UnaskedError, ask_cluster
from pgherd.auth.rules.names import Names
from pgherd.auth.secrets import NO_SECRET, StoredSecret
from pgherd.cluster.node import Node
from pgherd.cluster.routes import Routes
from pgherd.component import Change, Component
from pgherd.config import Backend, Settings
from pgherd.config.keys import format_key
from pgherd.errors import SettingsError

WRONG_PASSWORD_SECONDS = 1.0  # as for a client that guesses


@dataclass(frozen=True)
class _Credential:
    key: str
    user: str
    secret: StoredSecret  # with none, the user is only listed, which lets in a privileged role
    clusters: list[list[Node]]


def _refusal(key: str, reason: str) -> SettingsError:
    return SettingsError.at(key, f"cannot be changed over REST ({reason}): change it in the file, and reload")


def _clusters(settings: Settings) -> set[tuple[Backend, ...]]:
    return {settings.cluster_of(database) for database in (None, *settings.databases)}


def _may_tell_apart(databases: Names, name: str, other: str) -> bool:
    if "all" in databases.keywords:
        return False
    depends_on_user = "sameuser" in databases.keywords or databases.has_same_role
    try:
        return depends_on_user or databases.covers(name) != databases.covers(other)
    except UnavailableError:
        return True


def _check_aliases(old: Settings, new: LoginData) -> None:
    for name, database in new.settings.databases.items():
        if database.dbname in (None, name, getattr(old.databases.get(name), "dbname", None)):
            continue
        key, dbname = format_key(("databases", name, "dbname")), database.dbname or name
        if any(_may_tell_apart(rule.databases, name, dbname) for rule in new.rules):
            raise _refusal(key, "auth.hba_file has other rules for that name")
        for other, entry in new.settings.databases.items():
            if entry.has_own_lookups and (other == name or (entry.dbname or other) == dbname):
                raise _refusal(key, f"the users of {other!r} are looked up in a way of its own")


class RestChanges(Component):
    def __init__(self, auth: Authentication, routes: Routes) -> None:
        self._auth = auth
        self._routes = routes
        self._present: LoginData
        self._trusted: LoginData  # the last that came from the file or the host program

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        data = self._auth.prepared
        if old is not None and change.is_remote:
            _check_aliases(old, data)
            for credential in (*self._credentials_of_users(data), *self._credentials_of_owners(data)):
                await self._check(credential, data)

        def adopt() -> None:
            self._present = data
            if not change.is_remote:
                self._trusted = data

        change.on_commit(adopt)

    def _credentials_of_users(self, new: LoginData) -> Iterator[_Credential]:
        held = [data.accounts.value for data in (self._present, self._trusted)]
        for user, entry in new.settings.users.items():
            secret = new.accounts.value[user] if entry.password else NO_SECRET
            if any(user in accounts and secret in (accounts[user], NO_SECRET) for accounts in held):
                continue
            clusters = map(self._routes.trusted_nodes, _clusters(self._trusted.settings))
            key = format_key(("users", user, "password") if entry.password else ("users", user))
            yield _Credential(key, user, secret, list(filter(None, clusters)))

    def _credentials_of_owners(self, new: LoginData) -> Iterator[_Credential]:
        """The password of a cluster's first URL is its user's secret too."""
        for realm, owner in new.realms.items():
            nodes = self._routes.trusted_nodes(new.settings.cluster_of(realm))
            ids = {node.backend.id for node in nodes}
            held = [
                backend
                for data, count in ((self._present, 1), (self._trusted, None))
                for cluster in _clusters(data.settings)
                if not ids.isdisjoint(backend.id for backend in cluster)
                for backend in cluster[:count]
            ]
            secret = new.owners[owner].value
            is_held = any(
                one.user == owner.user and secret.password in (one.find_password(), None) for one in held
            )
            if nodes and not is_held:
                yield _Credential(
                    format_key(("databases", realm, "backends") if realm else ("backends",)),
                    owner.user,
                    secret,
                    [nodes],
                )

    async def _check(self, credential: _Credential, new: LoginData) -> None:
        has_secret = credential.secret != NO_SECRET
        # Without a secret or a rule that trusts, the role's own credentials are still needed.
        opens_role = has_secret or any(rule.method == lib.HERD_AUTH_TRUST for rule in new.rules)
        for nodes in credential.clusters or [[]]:
            try:
                verdict = await ask_cluster(nodes, credential.user, credential.secret)
            except UnaskedError as error:
                if opens_role:
                    raise _refusal(
                        credential.key, f"the server cannot be asked about {credential.user!r}: {error}"
                    ) from None
                continue
            # The entry would outlast the call, in the file too, and open whatever role gets that name.
            if opens_role and not verdict.exists:
                raise _refusal(credential.key, f"{nodes[0].backend.name} has no role {credential.user!r} yet")
            if has_secret and not verdict.is_proved:
                await asyncio.sleep(WRONG_PASSWORD_SECONDS)
                raise _refusal(
                    credential.key, f"the server does not confirm it as the password of {credential.user!r}"
                )
            if not has_secret and verdict.is_privileged:
                raise _refusal(
                    credential.key,
                    f"{credential.user!r} is a superuser or replication role, and no password is given",
                )
