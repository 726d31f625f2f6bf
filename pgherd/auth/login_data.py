"""What the settings and their files say about logging in."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import ssl
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from pydantic import SecretStr

from pgherd._native import lib
from pgherd.auth import certificates
from pgherd.auth.files import Value, Watched, read_text
from pgherd.auth.mock_scram import ScramSample, Shape, choose_shape
from pgherd.auth.rules.hba import Rule, read_rules, rule_for_all, rules_id
from pgherd.auth.secrets import NO_SECRET, SecretReader, StoredSecret, check_password
from pgherd.auth.userlist import read_userlist
from pgherd.base.text_files import read_limited
from pgherd.cluster.connect import Login
from pgherd.config import Backend, Settings
from pgherd.config.keys import format_key
from pgherd.errors import SettingsError

MAX_FALLBACK_USERS = 3  # each that the server refuses is a line in its log


def realm_name(settings: Settings, database: str) -> str:
    """A database with backends or look-ups of its own is a realm; all others are in the nameless one."""
    listed = settings.databases.get(database)
    return database if listed and (listed.backends or listed.has_own_lookups) else ""


def is_foreign(settings: Settings, realm: str) -> bool:
    """Whether none of its servers may be given a stored secret."""
    return not any(backend.stored_secrets for backend in settings.cluster_of(realm))


def realm_id(settings: Settings, realm: str) -> int:
    """It outlasts a change of nodes, so that connected clients can still reach servers."""
    is_trusted = not is_foreign(settings, realm)
    untrusted: int = lib.HERD_REALM_UNTRUSTED
    trusted_id = int.from_bytes(hashlib.sha256(realm.encode()).digest()[:8]) & ~untrusted
    return trusted_id if is_trusted else trusted_id | untrusted


def read_password_file(user: str, path: str) -> str:
    key = format_key(("users", user, "server_password_file"))
    password = read_text(path, key).strip("\n")
    try:
        if not password or "\n" in password:
            raise ValueError("must hold one line, the password")
        return check_password(password)
    except ValueError as error:
        raise SettingsError.at(key, f"{path} {error}") from None


def _watch_password_file(user: str, path: str) -> Watched[str]:
    return Watched(lambda: read_password_file(user, path), [path])


def _fixed_rules(
    hba_file: str | None,
    ident_file: str | None,
    method: str,
    options: SecretStr | None,
    verifies_clients: bool,
) -> Watched[tuple[list[Rule], int]]:
    """With their id. As in PostgreSQL, only a reload changes them."""
    if hba_file:
        rules = read_rules(hba_file, verifies_clients, ident_file)
    else:
        text = options.get_secret_value() if options else ""
        rules = [rule_for_all(method, text, verifies_clients, ident_file)]
    return Watched(lambda: (rules, rules_id(rules)), [])


def _check_authorities(path: str | None) -> Watched[None]:
    try:
        if path:
            ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it has no certificate in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
        raise SettingsError.at("auth.ca_file", f"cannot read {path}: {cause}") from None
    return Watched(lambda: None, [])


def _check_keytab(path: str | None) -> Watched[None]:
    """The library reads it at each login."""
    try:
        if path:
            read_limited(path, 0)
    except OSError as error:
        raise SettingsError.at("auth.keytab_file", f"cannot read {path}: {error.strerror}") from None
    return Watched(lambda: None, [])


def _watch_accounts(
    users_file: str | None, passwords: Iterable[tuple[str, SecretStr | None]], reader: SecretReader
) -> Watched[dict[str, StoredSecret]]:
    def load() -> dict[str, StoredSecret]:
        accounts = read_userlist(users_file, reader) if users_file else {}
        for name, password in passwords:
            try:
                if password or name not in accounts:
                    accounts[name] = reader.read(name, password.get_secret_value() if password else None)
            except ValueError as error:
                raise SettingsError.at(format_key(("users", name, "password")), str(error)) from None
        return accounts

    return Watched(load, [users_file])


def _watch_owner(backend: Backend, reader: SecretReader) -> Watched[StoredSecret]:
    def load() -> StoredSecret:
        try:
            return reader.derive(backend.user, backend.find_password())
        except ValueError as error:
            raise SettingsError.at("backends", f"{backend.name}: its password {error}") from None

    passfile = backend.passfile_path
    return Watched(load, [passfile] if not backend.password and os.path.exists(passfile) else [])


class LoginData:
    """Making and refreshing it block. Making it raises SettingsError.

    Parts of `earlier` whose settings are the same are kept, and their files are not read again.
    """

    def __init__(self, settings: Settings, reader: SecretReader, earlier: LoginData | None = None) -> None:
        self.settings = settings
        self.mock_key = reader.mock_key
        self.reshape = reader.reshape
        self._parts: dict[Hashable, Watched[Any]] = {}
        known = earlier._parts if earlier else {}

        def part(make: Callable[..., Watched[Value]], *terms: Hashable) -> Watched[Value]:
            key = make, *terms
            self._parts[key] = known.get(key) or make(*terms)
            return self._parts[key]

        auth, backends = settings.auth, settings.all_backends()
        passwords = tuple((name, user.password) for name, user in settings.users.items())
        self.rules, self.rules_id = part(
            _fixed_rules,
            auth.hba_file,
            auth.ident_file,
            auth.method,
            auth.options,
            settings.tls.verifies_clients,
        ).value
        part(_check_authorities, auth.ca_file)
        part(_check_keytab, auth.keytab_file)
        self.accounts = part(_watch_accounts, auth.users_file, passwords, reader)
        self.server_passwords = {
            name: part(_watch_password_file, name, user.server_password_file)
            for name, user in settings.users.items()
            if user.server_password_file
        }
        self.client_tls = part(certificates.toward_clients, settings.tls)
        self.server_tls = {backend: part(certificates.toward_server, backend) for backend in backends}
        self.realms = {
            realm: settings.cluster_of(realm)[0]
            for realm in {"", *(realm_name(settings, database) for database in settings.databases)}
        }
        # Look-ups follow a realm's own URL, even where another for the same host rules the workers.
        for_lookups = {
            one.as_user(getattr(settings.databases.get(realm), "auth_user", None))
            for realm in self.realms
            for one in settings.cluster_of(realm)
        }
        for backend in for_lookups - {*backends}:
            with contextlib.suppress(SettingsError):  # the look-ups will say so
                self.server_tls[backend] = part(certificates.toward_server, backend)
        self.owners = {one: part(_watch_owner, one, reader) for one in {*backends, *self.realms.values()}}

    @property
    def watched(self) -> list[Watched[Any]]:
        return [part for part in self._parts.values() if part.paths]

    @property
    def looks_up_secrets(self) -> bool:
        checks_secrets = any(rule.method in (lib.HERD_AUTH_SCRAM, lib.HERD_AUTH_MD5) for rule in self.rules)
        return checks_secrets and self.settings.auth.lookup

    def shape_with(self, samples: Iterable[ScramSample]) -> Shape:
        """What unknown users are to be shown. Plain passwords are made ready to show the same."""
        accounts = self.accounts.value
        shape = choose_shape((one.shape for one in accounts.values() if not one.password), samples)
        for user, secret in [
            *accounts.items(),
            *((one.user, part.value) for one, part in self.owners.items()),
        ]:
            self.reshape(user, secret, shape)
        return shape

    def own_logins(self, backend: Backend) -> list[Login]:
        """For checks and look-ups. If the URL names no user, listed ones stand in."""
        own = self._login_as(backend.user, backend.find_password(), backend)
        if backend.names_user:
            return [own]
        administrators = self.settings.admin.users + self.settings.admin.stats_users
        names = sorted(self.accounts.value, key=lambda name: name not in administrators)
        listed = (self._login_as(name, None, backend) for name in names if name != own.user)
        fallbacks = list(
            itertools.islice((login for login in listed if login.has_secret), MAX_FALLBACK_USERS)
        )
        return [own, *fallbacks] if own.has_secret or backend.is_unix else [*fallbacks, own]

    def _login_as(self, user: str, password: str | None, backend: Backend) -> Login:
        if not backend.stored_secrets:
            return Login(user, password)
        if user in self.server_passwords:
            return Login(user, self.server_passwords[user].value)
        listed = self.accounts.value.get(user, NO_SECRET)
        return Login(user, password or listed.password, listed.md5)

    def refresh(self) -> bool:
        """Whether anything has changed."""
        return sum(part.refresh() for part in self.watched) > 0


def check_files(settings: Settings) -> LoginData:
    """Raise SettingsError if a secret, or a file of rules, users or certificates, cannot be used."""
    return LoginData(settings, SecretReader(b""))
