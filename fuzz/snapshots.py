"""The settings under which the targets run."""

import base64
import hashlib
import hmac
import tempfile
from pathlib import Path
from typing import Any

from pgherd.auth.login_data import LoginData as Material
from pgherd.auth.login_snapshot import write_login
from pgherd.auth.secrets import SecretReader
from pgherd.config import Settings
from pgherd.ipc.snapshot import Snapshot

PASSWORD = "secret"
SALT = b"salt"
ITERATIONS = 2
MOCK_KEY = bytes(32)

_RULES = """
local all,replication trusted trust
host all trusted 127.0.0.0/9 trust
host sameuser all ::1/128 reject
local all system peer
host all through all passthrough
host all ticket all gss
host all directory all pam
host all /^group all trust
host all md5,plain,nobody all md5
host all all all scram-sha-256
local all all scram-sha-256
"""


def scram_keys(salt: bytes = SALT, iterations: int = ITERATIONS) -> tuple[bytes, bytes]:
    """The client's and the server's."""
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, iterations)
    return hmac.digest(salted, b"Client Key", "sha256"), hmac.digest(salted, b"Server Key", "sha256")


def _scram_secret() -> str:
    client_key, server_key = scram_keys()
    parts = (
        base64.b64encode(part).decode() for part in (SALT, hashlib.sha256(client_key).digest(), server_key)
    )
    return "SCRAM-SHA-256${}:{}${}:{}".format(ITERATIONS, *parts)


def _encode(*, checks_roles: bool = False, **sections: Any) -> bytes:
    settings = Settings(**sections)
    snapshot = Snapshot(settings)
    write_login(snapshot, Material(settings, SecretReader(MOCK_KEY)), checks_roles=checks_roles)
    for backend in settings.all_backends():
        snapshot.backend(backend).addresses = snapshot.array("struct herd_address", [{}])  # the rig fills it
    for name in (None, *settings.databases):
        snapshot.database(name).backends = snapshot.array("uint32_t", [0])
    return snapshot.encode(1)


def login() -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        rules, token = Path(directory, "rules"), Path(directory, "token")
        rules.write_text(_RULES)
        token.write_text("stale")
        terms = ["disable", "prefer", "allow", "disable&require_auth=scram-sha-256&channel_binding=require"]
        return _encode(
            checks_roles=True,
            backends=[
                f"postgresql://owner:unknown@127.0.0.1:{port}?sslmode={term}"
                for port, term in enumerate(terms, 1)
            ],
            auth={"hba_file": str(rules), "proxy_from": ["192.0.2.0/24"]},
            admin={"users": ["plain"]},
            limits={"max_pending_logins": 2},
            databases={"small": {"max_clients": 1}},
            users={
                "plain": {"password": PASSWORD},
                "scram": {"password": _scram_secret()},
                "md5": {"password": "md5" + hashlib.md5(f"{PASSWORD}md5".encode()).hexdigest()},
                "accent": {"password": "\u00e9"},
                "rotating": {"server_password_file": str(token)},
            },
        )


RELAY_POOLS: dict[str, dict[str, Any]] = {
    "carry": {},
    "session": {"mode": "session"},
    "statement": {"mode": "statement"},
    "pin": {"session_state": "pin"},
    "reject": {"session_state": "reject"},
    "tight": {
        "server_statements": 1,
        "client_statement_bytes": 400,
        "query_timeout": 1,
        "idle_in_transaction_timeout": 2,
        "client_idle_timeout": 4,
        "wait_timeout": 1,
    },
    "eager": {"hold_after_write": True, "track_settings": ["a.b"], "shuffle": True},
}


def relay() -> bytes:
    return _encode(
        backends=["postgresql://owner@127.0.0.1?sslmode=disable"],
        auth={"method": "trust"},
        pool={"mode": "transaction", "size": 2},
        databases={name: {"pool": pool} for name, pool in RELAY_POOLS.items()},
    )


SNAPSHOTS = {"login": login, "relay": relay}
