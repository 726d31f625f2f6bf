"""Check a password by binding to an LDAP directory."""

from __future__ import annotations

import functools
import ssl
from urllib.parse import urlsplit

import ldap
import ldap.dn
import ldap.filter

from pgherd.auth.methods.ldap_link import Link
from pgherd.auth.outcome import Accepted, Outcome, Refused, UnavailableError
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.rules.options import USERNAME, LdapOptions
from pgherd.auth.slow_calls import on_thread
from pgherd.base.names import for_display
from pgherd.config.auth import AuthSettings

# These say nothing about the user, so the next server is tried.
_OUTAGES = (ldap.SERVER_DOWN, ldap.DECODING_ERROR, ldap.BUSY, ldap.UNAVAILABLE)
_AMBIGUOUS = Refused("the directory has several entries for it")


def _describe(error: Exception) -> str:
    details = error.args[0] if error.args and isinstance(error.args[0], dict) else {}
    return ": ".join(str(details[key]) for key in ("desc", "info") if details.get(key)) or str(error)


class Directory:
    def __init__(self, options: LdapOptions, settings: AuthSettings) -> None:
        self._options = options
        self._ca_file = settings.ca_file
        self._timeout = settings.timeout / len(options.urls)
        self._urls = list(options.urls)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._ca_file)

    async def judge(self, request: LoginRequest, password: bytes) -> Outcome:
        if for_display(request.user) != request.user:
            return Refused("its name is not UTF-8")
        return await on_thread(lambda: self._ask_any_server(request.user, password))

    def _ask_any_server(self, user: str, password: bytes) -> Outcome:
        troubles = []
        for url in self._urls:
            try:
                return self._ask(url, user, password)
            except (OSError, UnicodeError, ldap.LDAPError) as error:
                troubles.append(f"{url}: {_describe(error)}")
                self._urls = sorted(self._urls, key=url.__eq__)  # the next login tries it last
        raise UnavailableError("; ".join(troubles))

    def _ask(self, url: str, user: str, password: bytes) -> Outcome:
        parts = urlsplit(url)
        assert parts.hostname and parts.port
        with Link(parts.hostname, parts.port, self._timeout) as link:
            if self._options.starts_tls:
                link.ask_for_tls()
            if self._options.starts_tls or parts.scheme == "ldaps":
                link.begin_tls(self._tls)
            name = self._find_entry(link, user)
            if isinstance(name, Refused):
                return name
            try:
                link.bind(name, password)
            except _OUTAGES:
                raise
            except ldap.LDAPError as error:
                return Refused(f"the bind as {name} failed: {_describe(error)}")
            return Accepted()

    def _find_entry(self, link: Link, user: str) -> str | Refused:
        options = self._options
        if options.base is None:
            return f"{options.prefix}{ldap.dn.escape_dn_chars(user)}{options.suffix}"
        link.bind(options.search_as, options.search_password.get_secret_value())
        search = options.filter.replace(USERNAME, ldap.filter.escape_filter_chars(user))
        try:
            names = link.search(options.base, options.scope, search, limit=2)
        except ldap.SIZELIMIT_EXCEEDED:
            return _AMBIGUOUS
        if not names:
            return Refused("the directory has no entry for it")
        return names[0] if len(names) == 1 else _AMBIGUOUS
