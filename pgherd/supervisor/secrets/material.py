"""What the settings and their files say about logging in."""

from __future__ import annotations

import functools
import hashlib
import os
from typing import Any

from pgherd._native import lib
from pgherd.config import Backend, Settings
from pgherd.config.keys import format_key
from pgherd.errors import SettingsError
from pgherd.supervisor.secrets import certificates
from pgherd.supervisor.secrets.files import Watched, read_text
from pgherd.supervisor.secrets.hba import rules_of
from pgherd.supervisor.secrets.stored import SecretReader, StoredSecret, check_password
from pgherd.supervisor.secrets.userlist import read_userlist


def realm_name(settings: Settings, database: str) -> str:
    """A database with backends of its own is a realm; all others are in the one without a name."""
    listed = settings.databases.get(database)
    return database if listed and listed.backends else ""


def realm_id(settings: Settings, realm: str) -> int:
    """It outlasts a change of nodes, so that connected clients can still reach servers."""
    is_trusted = all(backend.stored_secrets for backend in settings.cluster_of(realm))
    return int.from_bytes(hashlib.sha256(f"{is_trusted} {realm}".encode()).digest()[:8])


def read_password_file(user: str, path: str) -> str:
    key = format_key(("users", user, "server_password_file"))
    password = read_text(path, key).strip("\n")
    try:
        if not password or "\n" in password:
            raise ValueError("must hold one line, the password")
        return check_password(password)
    except ValueError as error:
        raise SettingsError.at(key, f"{path} {error}") from None


def _read_accounts(settings: Settings, reader: SecretReader) -> dict[str, StoredSecret]:
    accounts = read_userlist(settings.auth.users_file, reader) if settings.auth.users_file else {}
    for name, user in settings.users.items():
        password = user.password.get_secret_value() if user.password else None
        try:
            if password or name not in accounts:
                accounts[name] = reader.read(name, password)
        except ValueError as error:
            raise SettingsError.at(format_key(("users", name, "password")), str(error)) from None
    return accounts


def _watch_owner(backend: Backend, reader: SecretReader) -> Watched[StoredSecret]:
    def load() -> StoredSecret:
        try:
            return reader.derive(backend.user, backend.find_password())
        except ValueError as error:
            raise SettingsError.at("backends", f"{backend.name}: its password {error}") from None

    passfile = os.path.expanduser(backend.passfile or os.environ.get("PGPASSFILE") or "~/.pgpass")
    return Watched(load, [passfile] if not backend.password and os.path.exists(passfile) else [])


class Material:
    """Making and refreshing it block. Making it raises SettingsError."""

    def __init__(self, settings: Settings, reader: SecretReader) -> None:
        self.settings = settings
        self.mock_key = reader.mock_key
        self.rules = rules_of(settings)  # as in PostgreSQL, only a reload changes them
        self.accounts = Watched(lambda: _read_accounts(settings, reader), [settings.auth.users_file])
        self.server_passwords = {
            name: Watched(functools.partial(read_password_file, name, path), [path])
            for name, user in settings.users.items()
            if (path := user.server_password_file)
        }
        self.client_tls = certificates.toward_clients(settings.tls)
        self.server_tls = {
            backend: certificates.toward_server(backend) for backend in settings.all_backends()
        }
        self.realms = {
            realm: settings.cluster_of(realm)[0]
            for realm in {"", *(realm_name(settings, database) for database in settings.databases)}
        }
        backends = {*settings.all_backends(), *self.realms.values()}
        self.owners = {backend: _watch_owner(backend, reader) for backend in backends}

    @property
    def watched(self) -> list[Watched[Any]]:
        parts: list[Watched[Any]] = [self.accounts, self.client_tls]
        parts += [*self.server_passwords.values(), *self.server_tls.values(), *self.owners.values()]
        return [part for part in parts if part.paths]

    @property
    def looks_up_secrets(self) -> bool:
        checks_secrets = any(rule.method in (lib.HERD_AUTH_SCRAM, lib.HERD_AUTH_MD5) for rule in self.rules)
        return checks_secrets and self.settings.auth.lookup

    def refresh(self) -> bool:
        """Whether anything has changed."""
        return sum(part.refresh() for part in self.watched) > 0


def check_files(settings: Settings) -> None:
    """Raise SettingsError if a secret, or a file of rules, users or certificates, cannot be used."""
    Material(settings, SecretReader(b""))
