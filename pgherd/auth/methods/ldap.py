"""Check a password by binding to an LDAP directory, through OpenLDAP's library."""

from __future__ import annotations

import contextlib
import ssl
from typing import Any

import ldap
import ldap.dn
import ldap.filter

from pgherd.auth.outcome import Accepted, Outcome, Refused, UnavailableError
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.rules.options import USERNAME, LdapOptions
from pgherd.auth.slow_calls import on_thread
from pgherd.base.names import for_display
from pgherd.config.auth import AuthSettings

# These say nothing about the user, so the next server is tried.
_OUTAGES = (ldap.SERVER_DOWN, ldap.CONNECT_ERROR, ldap.TIMEOUT, ldap.BUSY, ldap.UNAVAILABLE)


def _describe(error: Exception) -> str:
    details = error.args[0] if error.args and isinstance(error.args[0], dict) else {}
    return ": ".join(str(details[key]) for key in ("desc", "info") if details.get(key)) or "no answer in time"


class Directory:
    def __init__(self, options: LdapOptions, settings: AuthSettings) -> None:
        self._options = options
        self._ca_file = settings.ca_file
        self._timeout = settings.timeout / len(options.urls)
        self._urls = list(options.urls)

    async def judge(self, request: LoginRequest, password: bytes) -> Outcome:
        if for_display(request.user) != request.user:
            return Refused("its name is not UTF-8")
        return await on_thread(lambda: self._ask_any_server(request.user, password))

    def _ask_any_server(self, user: str, password: bytes) -> Outcome:
        troubles = []
        for url in self._urls:
            try:
                return self._ask(url, user, password)
            except ldap.LDAPError as error:
                troubles.append(f"{url}: {_describe(error)}")
                self._urls = sorted(self._urls, key=url.__eq__)  # the next login tries it last
        raise UnavailableError("; ".join(troubles))

    def _ask(self, url: str, user: str, password: bytes) -> Outcome:
        connection = ldap.initialize(url)
        try:
            self._set_up(connection, url)
            names = self._find_entries(connection, user)
            if len(names) != 1:
                return Refused(f"the directory has {'several entries' if names else 'no entry'} for it")
            try:
                connection.simple_bind_s(names[0], password)
            except _OUTAGES:
                raise
            except ldap.LDAPError as error:
                return Refused(f"the bind as {names[0]} failed: {_describe(error)}")
            return Accepted()
        finally:
            with contextlib.suppress(ldap.LDAPError):
                connection.unbind_s()

    def _set_up(self, connection: Any, url: str) -> None:
        connection.timeout = self._timeout
        connection.set_option(ldap.OPT_NETWORK_TIMEOUT, self._timeout)
        connection.set_option(ldap.OPT_TIMEOUT, self._timeout)
        connection.set_option(ldap.OPT_REFERRALS, 0)  # one would take the password to another host
        if not (self._options.starts_tls or url.startswith("ldaps")):
            return
        roots = self._ca_file or ssl.get_default_verify_paths().cafile
        try:
            connection.set_option(ldap.OPT_X_TLS_REQUIRE_CERT, ldap.OPT_X_TLS_DEMAND)
            connection.set_option(ldap.OPT_X_TLS_CACERTFILE, roots)
            connection.set_option(ldap.OPT_X_TLS_NEWCTX, 0)
        except (ValueError, TypeError):
            raise UnavailableError(f"no certificates can be read from {roots or 'auth.ca_file'}") from None
        if self._options.starts_tls:
            connection.start_tls_s()

    def _find_entries(self, connection: Any, user: str) -> list[str]:
        options = self._options
        if options.base is None:
            return [options.prefix + ldap.dn.escape_dn_chars(user) + options.suffix]
        connection.simple_bind_s(options.search_as, options.search_password.get_secret_value())
        search = options.filter.replace(USERNAME, ldap.filter.escape_filter_chars(user))
        found = connection.search_ext_s(options.base, options.scope, search, ["1.1"], timeout=self._timeout)
        return [name for name, _ in found if name]  # a referral has none
