"""Write the login parts of a snapshot (pgherd/settings_login.h)."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Iterable
from typing import Any

from pgherd._native import lib
from pgherd.auth.login_data import LoginData, is_foreign, realm_id
from pgherd.auth.mock_scram import USUAL_SHAPE, Shape
from pgherd.auth.rules.hba import Network
from pgherd.config import Backend
from pgherd.config.base import nanoseconds
from pgherd.ipc.snapshot import Snapshot

_SUPERVISOR_MARGIN_SECONDS = 5.0  # so that its own time limit comes first, which can name the cause
_TRUST_HINT = 'auth.method = "trust" admits only local clients; others need a rule in auth.hba_file.'
_SERVER_METHODS = {
    "none": lib.HERD_SERVER_ASKS_NOTHING,
    "password": lib.HERD_SERVER_ASKS_PASSWORD,
    "md5": lib.HERD_SERVER_ASKS_MD5,
    "scram-sha-256": lib.HERD_SERVER_ASKS_SCRAM,
}


def _constant(prefix: str, choice: str) -> int:
    value: int = getattr(lib, prefix + choice.upper().replace("-", "_"))
    return value


def _texts(snapshot: Snapshot, texts: Iterable[str]) -> dict[str, int]:
    return snapshot.array("herd_text", [snapshot.text(text) for text in texts])


def _networks(snapshot: Snapshot, networks: Iterable[Network]) -> dict[str, int]:
    items = [
        {
            "family": socket.AF_INET if network.version == 4 else socket.AF_INET6,
            "prefix_bits": network.prefixlen,
            "address": network.network_address.packed,
        }
        for network in networks
    ]
    return snapshot.array("struct herd_network", items)


def _rules(snapshot: Snapshot, data: LoginData) -> dict[str, int]:
    items = [
        {
            "flags": rule.worker_flags,
            "method": rule.method,
            "networks": _networks(snapshot, rule.networks),
            "databases": _texts(snapshot, rule.databases.literal),
            "users": _texts(snapshot, rule.users.literal),
        }
        for rule in data.rules
    ]
    return snapshot.array("struct herd_rule", items)


def _accounts(snapshot: Snapshot, data: LoginData, shape: Shape) -> dict[str, int]:
    secrets, files = data.accounts.value, data.server_passwords
    items = [
        {
            "name": snapshot.text(name),
            "password": snapshot.text(secrets[name].password),
            "server_password": snapshot.text(files[name].value if name in files else None),
            "secret": data.reshape(name, secrets[name], shape).fields(),
        }
        for name in sorted(secrets, key=str.encode)
    ]
    return snapshot.array("struct herd_account", items)


def _realms(snapshot: Snapshot, data: LoginData, shape: Shape) -> dict[str, int]:
    items = []
    for realm in sorted(data.realms, key=str.encode):
        backend = data.realms[realm]
        secret = data.reshape(backend.user, data.owners[backend].value, shape)
        items.append(
            {
                "database": snapshot.text(realm),
                "id": realm_id(data.settings, realm),
                "is_foreign": is_foreign(data.settings, realm),
                "owner": snapshot.text(backend.user),
                "owner_password": snapshot.text(secret.password),
                "owner_secret": secret.fields(),
                "home_dbname": snapshot.text(backend.dbname),
            }
        )
    return snapshot.array("struct herd_realm", items)


def _most_use_md5(data: LoginData) -> bool:
    secrets = [*data.accounts.value.values(), *(owner.value for owner in data.owners.values())]
    return sum(bool(one.md5) for one in secrets) > sum(bool(one.salt and not one.md5) for one in secrets)


def _backend(snapshot: Snapshot, data: LoginData, backend: Backend) -> dict[str, Any]:
    refused = [bit for name, bit in _SERVER_METHODS.items() if not backend.allows_auth(name)]
    return {
        "host": snapshot.text(backend.host),
        "user": snapshot.text(backend.user),
        "password": snapshot.text(data.owners[backend].value.password),
        "options": snapshot.text(backend.options),
        "connect_timeout_ns": nanoseconds(backend.connect_timeout),
        "sslmode": _constant("HERD_SSL_", backend.sslmode),
        "direct_tls": backend.sslnegotiation == "direct",
        "channel_binding": _constant("HERD_BINDING_", backend.channel_binding),
        "refused_methods": sum(refused),
        "password_in_clear": backend.names_auth("password"),
        "no_secrets": not backend.stored_secrets,
        "keepalives": bool(backend.keepalives),
        "keepalive_idle_s": backend.keepalives_idle,
        "keepalive_interval_s": backend.keepalives_interval,
        "keepalive_count": backend.keepalives_count,
        "user_timeout_ms": backend.tcp_user_timeout,
        "tls": data.server_tls[backend].value.fields(snapshot),
    }


def write_login(
    snapshot: Snapshot,
    data: LoginData,
    *,
    asks_for_passwords: bool = False,
    lookup_terms: int = 0,
    checks_roles: bool = False,
    shape: Shape = USUAL_SHAPE,
) -> None:
    settings = data.settings
    auth, tls = settings.auth, settings.tls
    proxies = [ipaddress.ip_network(network, strict=False) for network in auth.proxy_from]
    snapshot.root.login = {
        "login_timeout_ns": nanoseconds(settings.limits.login_timeout),
        "max_pending_logins": settings.limits.max_pending_logins,
        "looks_up": auth.lookup,
        "lookup_terms": lookup_terms,
        "asks_for_passwords": asks_for_passwords,
        "mock_md5": _most_use_md5(data),
        "tls_mode": _constant("HERD_TLS_", tls.mode if tls.is_enabled else "disable"),
        "remember_ns": nanoseconds(auth.cache_ttl),
        "tls": data.client_tls.value.fields(snapshot),
        "rules": _rules(snapshot, data),
        "no_rule_hint": snapshot.text(None if auth.hba_file else _TRUST_HINT),
        "accounts": _accounts(snapshot, data, shape),
        "realms": _realms(snapshot, data, shape),
        "admin_users": _texts(snapshot, settings.admin.users + settings.admin.stats_users),
        "proxies": _networks(snapshot, proxies),
        "mock_key": data.mock_key,
    }
    snapshot.root.admission = {
        "checks_roles": checks_roles,
        "mock_iterations": shape.iterations,
        "mock_salt_size": shape.salt_size,
        "rules_id": data.rules_id,
        "decision_timeout_ns": nanoseconds(auth.timeout + _SUPERVISOR_MARGIN_SECONDS),
    }
    for backend in settings.all_backends():
        snapshot.backend(backend).login = _backend(snapshot, data, backend)
