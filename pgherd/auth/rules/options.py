"""The `name=value` options of a rule, as each method takes them."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import SecretStr

USERNAME = "$username"


@dataclass(frozen=True)
class LdapOptions:
    urls: tuple[str, ...]  # tried in turn
    starts_tls: bool
    prefix: str
    suffix: str
    base: str | None  # with one, search and then bind
    scope: int
    filter: str
    search_as: str
    search_password: SecretStr


@dataclass(frozen=True)
class PamOptions:
    service: str
    uses_host_name: bool


@dataclass(frozen=True)
class KerberosOptions:
    includes_realm: bool
    realm: str | None


@dataclass(frozen=True)
class OAuthOptions:
    issuer: str
    scope: str
    audience: str
    claim: str


MethodOptions = LdapOptions | PamOptions | KerberosOptions | OAuthOptions
Given = dict[str, str]  # each reader takes out what it understands


def take_choice(given: Given, name: str, *choices: str) -> str | None:
    value = given.pop(name, None)
    if value is not None and value.lower() not in choices:
        raise ValueError(f"{name} must be {' or '.join(choices)}")
    return value and value.lower()


def is_private(url: str) -> bool:
    """Whether no one on the network can answer in its place."""
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))


def _require(module: str, method: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(f"the method {method} needs a library: pip install 'pgherd[{method}]'")


def _spell_out_url(given: Given) -> int:
    """Replaces `ldapurl` by the options that it stands for, and returns the scope of the search."""
    import ldapurl

    if "ldapurl" not in given:
        return int(ldapurl.LDAP_SCOPE_SUBTREE)
    try:
        url = ldapurl.LDAPUrl(given.pop("ldapurl"))
    except ValueError:
        raise ValueError("ldapurl must be like ldap://host/dc=example,dc=com?uid?sub") from None
    parts = {
        "ldapscheme": url.urlscheme,
        "ldapserver": url.hostport,
        "ldapbasedn": url.dn,
        "ldapsearchattribute": url.attrs and url.attrs[0],
        "ldapsearchfilter": url.filterstr,
    }
    for name, value in parts.items():
        if value and given.setdefault(name, value) != value:
            raise ValueError(f"{name} contradicts ldapurl")
    return int(url.scope or ldapurl.LDAP_SCOPE_BASE)


def _ldap_urls(given: Given) -> tuple[str, ...]:
    scheme = take_choice(given, "ldapscheme", "ldap", "ldaps") or "ldap"
    port = given.pop("ldapport", "636" if scheme == "ldaps" else "389")
    urls = []
    for host in given.pop("ldapserver", "").split():
        if "@" in host:  # the log names the servers
            raise ValueError("a server's name cannot hold a user: use ldapbinddn and ldapbindpasswd")
        try:
            url = f"{scheme}://{host}" if urlsplit(f"//{host}").port else f"{scheme}://{host}:{port}"
            is_valid = urlsplit(url).hostname and urlsplit(url).port and not urlsplit(url).path
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("ldapserver must list hosts, and ldapport must be a port's number")
        urls.append(url)
    if not urls:
        raise ValueError("ldap needs ldapserver, or ldapurl with a host")
    return tuple(urls)


def _ldap(given: Given) -> LdapOptions:
    _require("ldap", "ldap")
    scope, urls = _spell_out_url(given), _ldap_urls(given)
    starts_tls = take_choice(given, "ldaptls", "0", "1") == "1"
    if starts_tls and urls[0].startswith("ldaps"):
        raise ValueError("ldaptls=1 is for the scheme ldap: ldaps has TLS already")
    searches = {"ldapbasedn", "ldapbinddn", "ldapbindpasswd", "ldapsearchattribute", "ldapsearchfilter"}
    if given.keys() & {"ldapprefix", "ldapsuffix"}:
        if mixed := sorted(given.keys() & searches):
            raise ValueError(f"{mixed[0]} is for search and bind, and ldapprefix and ldapsuffix are not")
    elif "ldapbasedn" not in given:
        raise ValueError("ldap needs ldapbasedn, ldapprefix or ldapsuffix")
    if {"ldapsearchattribute", "ldapsearchfilter"} <= given.keys():
        raise ValueError("ldapsearchattribute cannot be used with ldapsearchfilter")
    search = given.pop("ldapsearchfilter", f"({given.pop('ldapsearchattribute', 'uid')}={USERNAME})")
    if USERNAME not in search:
        raise ValueError(
            f"ldapsearchfilter must have {USERNAME}, or one entry's password would open every role"
        )
    return LdapOptions(
        urls=urls,
        starts_tls=starts_tls,
        prefix=given.pop("ldapprefix", ""),
        suffix=given.pop("ldapsuffix", ""),
        base=given.pop("ldapbasedn", None),
        scope=scope,
        filter=search,
        search_as=given.pop("ldapbinddn", ""),
        search_password=SecretStr(given.pop("ldapbindpasswd", "")),
    )


def _pam(given: Given) -> PamOptions:
    _require("pamela", "pam")
    return PamOptions(
        given.pop("pamservice", "") or "postgresql", take_choice(given, "pam_use_hostname", "0", "1") == "1"
    )


def _kerberos(given: Given) -> KerberosOptions:
    return KerberosOptions(take_choice(given, "include_realm", "0", "1") != "0", given.pop("krb_realm", None))


def _oauth(given: Given) -> OAuthOptions:
    _require("jwt", "oauth")
    if "validator" in given:
        raise ValueError("pgherd loads no validator, and checks signed tokens itself: use audience instead")
    # Without an audience, a token that the issuer made for any other service would do.
    if not (given.get("issuer") and given.get("audience") and "scope" in given):
        raise ValueError("oauth needs issuer, scope and audience")
    if not is_private(given["issuer"]):
        raise ValueError("issuer must be an https URL")
    return OAuthOptions(
        given.pop("issuer"), given.pop("scope"), given.pop("audience"), given.pop("claim", "sub")
    )


READERS: dict[str, Callable[[Given], MethodOptions]] = {
    "ldap": _ldap,
    "pam": _pam,
    "gss": _kerberos,
    "oauth": _oauth,
}
