"""Refuse a change over REST that would let the token's holder in as a role whose password it does not know.

A password in the settings opens its user's pools, and their server connections are already logged in."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pgherd._native import lib
from pgherd.auth.login_data import Material
from pgherd.auth.password_check import UnaskedError, ask_cluster
from pgherd.auth.secrets import NO_SECRET, StoredSecret
from pgherd.cluster.node import Node
from pgherd.component import Change, Component
from pgherd.config import Backend, Settings
from pgherd.config.keys import format_key
from pgherd.errors import SettingsError

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

WRONG_PASSWORD_SECONDS = 1.0  # as for a client that guesses


@dataclass(frozen=True)
class _Claim:
    key: str
    user: str
    secret: StoredSecret  # with none, the user is only listed, which lets in a privileged role
    clusters: list[list[Node]]


def _refusal(key: str, reason: str) -> SettingsError:
    return SettingsError.at(key, f"cannot be changed over REST ({reason}): change it in the file, and reload")


def _clusters(settings: Settings) -> set[tuple[Backend, ...]]:
    return {settings.cluster_of(database) for database in (None, *settings.databases)}


def _check_aliases(old: Settings, new: Material) -> None:
    for name, database in new.settings.databases.items():
        if database.dbname in (None, name, getattr(old.databases.get(name), "dbname", None)):
            continue
        for rule in new.rules:
            tells_apart = (name in rule.databases) != (database.dbname in rule.databases)
            if (
                tells_apart or rule.flags & lib.HERD_RULE_SAME_USER
            ) and not rule.flags & lib.HERD_RULE_ANY_DATABASE:
                raise _refusal(
                    format_key(("databases", name, "dbname")), "auth.hba_file has other rules for that name"
                )


class RemoteClaims(Component):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._present: Material
        self._vouched: Material  # the last that came from the file or the host program

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        material = self.supervisor.secrets.prepared
        if old is not None and change.is_remote:
            _check_aliases(old, material)
            for claim in (*self._claims_of_users(material), *self._claims_of_owners(material)):
                await self._check(claim, material)

        def adopt() -> None:
            self._present = material
            if not change.is_remote:
                self._vouched = material

        change.on_commit(adopt)

    def _claims_of_users(self, new: Material) -> Iterator[_Claim]:
        held = [material.accounts.value for material in (self._present, self._vouched)]
        for user, entry in new.settings.users.items():
            secret = new.accounts.value[user] if entry.password else NO_SECRET
            if any(user in accounts and secret in (accounts[user], NO_SECRET) for accounts in held):
                continue
            clusters = map(self.supervisor.routes.trusted_nodes, _clusters(self._vouched.settings))
            key = format_key(("users", user, "password") if entry.password else ("users", user))
            yield _Claim(key, user, secret, list(filter(None, clusters)))

    def _claims_of_owners(self, new: Material) -> Iterator[_Claim]:
        """The password of a cluster's first URL is its user's secret too."""
        for realm, owner in new.realms.items():
            nodes = self.supervisor.routes.trusted_nodes(new.settings.cluster_of(realm))
            ids = {node.backend.id for node in nodes}
            held = [
                backend
                for material, count in ((self._present, 1), (self._vouched, None))
                for cluster in _clusters(material.settings)
                if not ids.isdisjoint(backend.id for backend in cluster)
                for backend in cluster[:count]
            ]
            secret = new.owners[owner].value
            is_held = any(
                one.user == owner.user and secret.password in (one.find_password(), None) for one in held
            )
            if nodes and not is_held:
                yield _Claim(
                    format_key(("databases", realm, "backends") if realm else ("backends",)),
                    owner.user,
                    secret,
                    [nodes],
                )

    async def _check(self, claim: _Claim, new: Material) -> None:
        has_secret = claim.secret != NO_SECRET
        for nodes in claim.clusters or [[]]:
            try:
                verdict = await ask_cluster(nodes, claim.user, claim.secret)
            except UnaskedError as error:
                # Without a secret or a rule that trusts, the role's own credentials are still needed.
                if has_secret or any(rule.method == lib.HERD_AUTH_TRUST for rule in new.rules):
                    raise _refusal(
                        claim.key, f"the server cannot be asked about {claim.user!r}: {error}"
                    ) from None
                continue
            if has_secret and verdict.exists and not verdict.is_proved:
                await asyncio.sleep(WRONG_PASSWORD_SECONDS)
                raise _refusal(claim.key, f"the server does not confirm it as the password of {claim.user!r}")
            if not has_secret and verdict.is_privileged:
                raise _refusal(
                    claim.key, f"{claim.user!r} is a superuser or replication role, and no password is given"
                )
