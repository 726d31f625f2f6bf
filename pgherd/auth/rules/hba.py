"""Rules in the format of `pg_hba.conf`. What pgherd cannot honour is an error, never skipped."""

from __future__ import annotations

import functools
import hashlib
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pgherd._native import lib
from pgherd.auth.rules import ident
from pgherd.auth.rules.names import Names, parse_databases, parse_users
from pgherd.auth.rules.options import READERS, Given, MethodOptions, take_choice
from pgherd.auth.rules.syntax import Line, line_of, read_entries
from pgherd.errors import SettingsError

KEY = "auth.hba_file"

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Maps = dict[str, list[ident.Mapping]]
EVERYWHERE = (ipaddress.ip_network("0.0.0.0/0"), ipaddress.ip_network("::/0"))
LOOPBACK = (ipaddress.ip_network("127.0.0.0/8"), ipaddress.ip_network("::1/128"))

_TCP = lib.HERD_RULE_PLAIN_TCP | lib.HERD_RULE_TLS
_CONNECTIONS = {
    "local": lib.HERD_RULE_UNIX,
    "host": _TCP,
    "hostssl": lib.HERD_RULE_TLS,
    "hostnossl": lib.HERD_RULE_PLAIN_TCP,
    "hostnogssenc": _TCP,
    "hostgssenc": 0,
}
_METHODS = {
    "trust": lib.HERD_AUTH_TRUST,
    "reject": lib.HERD_AUTH_REJECT,
    "scram-sha-256": lib.HERD_AUTH_SCRAM,
    "md5": lib.HERD_AUTH_MD5,
    "cert": lib.HERD_AUTH_CERT,
    "peer": lib.HERD_AUTH_PEER,
    "passthrough": lib.HERD_AUTH_PASSTHROUGH,
    "password": lib.HERD_AUTH_PASSTHROUGH,
    "ldap": lib.HERD_AUTH_LDAP,
    "pam": lib.HERD_AUTH_PAM,
    "gss": lib.HERD_AUTH_GSS,
    "oauth": lib.HERD_AUTH_OAUTH,
}
_METHODS_WITH_MAPS = ("cert", "peer", "gss", "oauth")
_CLIENT_CERTIFICATES = {
    None: 0,
    "verify-ca": lib.HERD_RULE_NEEDS_CERTIFICATE,
    "verify-full": lib.HERD_RULE_NEEDS_CERTIFICATE_NAME,
}
_HOST_NAME = re.compile(r"(?![\d.]+$)\.?[\w-]+(\.[\w-]+)*", re.ASCII)


@dataclass(frozen=True)
class Rule:
    flags: int  # enum herd_rule_flag: the kind of connection, and what its certificate must show
    method: int  # enum herd_auth_method
    databases: Names
    users: Names
    networks: tuple[Network, ...] = ()
    host: str | None = None  # narrows the networks: a name, a suffix, samehost or samenet
    map: tuple[ident.Mapping, ...] = ()
    options: MethodOptions | None = None

    @property
    def needs_catalog(self) -> bool:
        return any(
            names.needs_catalog for names in (self.databases, self.users, *(m.users for m in self.map))
        )

    @property
    def needs_certificate(self) -> bool:
        asks = self.flags & (lib.HERD_RULE_NEEDS_CERTIFICATE | lib.HERD_RULE_NEEDS_CERTIFICATE_NAME)
        return bool(asks or self.method == lib.HERD_AUTH_CERT)

    @property
    def worker_flags(self) -> int:
        """What a worker cannot judge counts as a match there, and the supervisor is asked."""
        databases, users = self.databases, self.users
        defers_database = bool(databases.patterns) or databases.has_same_role
        defers_user = bool(users.patterns or users.groups)
        conditions = {
            lib.HERD_RULE_ANY_DATABASE: defers_database or "all" in databases.keywords,
            lib.HERD_RULE_SAME_USER: "sameuser" in databases.keywords,
            lib.HERD_RULE_REPLICATION: "replication" in databases.keywords,
            lib.HERD_RULE_ANY_USER: defers_user or "all" in users.keywords,
            lib.HERD_RULE_DEFERRED: defers_database or defers_user or self.host,
            lib.HERD_RULE_HAS_MAP: self.map,
        }
        return self.flags | sum(int(flag) for flag, holds in conditions.items() if holds)


def rules_id(rules: Sequence[Rule]) -> int:
    """The same for the same rules, after an upgrade too."""
    return int.from_bytes(hashlib.sha256(ascii(rules).encode()).digest()[:8])


def _read_maps(ident_file: str | None) -> Maps:
    maps: Maps = {}
    for mapping in ident.read_mappings(ident_file) if ident_file else []:
        maps.setdefault(mapping.map, []).append(mapping)
    return maps


def rule_for_all(method: str, options: str, verifies_clients: bool, ident_file: str | None) -> Rule:
    """What `auth.method` and `auth.options` stand for."""
    networks = LOOPBACK if method == "trust" else EVERYWHERE
    databases, users = Names(("all", "replication")), Names(("all",))
    rule = Rule(lib.HERD_RULE_UNIX | _TCP, _METHODS[method], databases, users, networks)
    maps, key = _read_maps(ident_file), "auth.options" if options else "auth.method"
    try:
        return _if_verifiable(_with_options(rule, method, line_of(options, key), maps), verifies_clients)
    except ValueError as error:
        raise SettingsError.at(key, f"{error}" if options else f"{error} (see auth.options)") from None


def read_rules(path: str, verifies_clients: bool, ident_file: str | None = None) -> list[Rule]:
    maps = _read_maps(ident_file)
    rules = list(read_entries(Path(path), KEY, functools.partial(_parse_rule, verifies_clients, maps)))
    if not rules:
        raise SettingsError.at(KEY, f"{path} has no rule, so no client could log in")
    return rules


def _parse_address(line: Line) -> tuple[tuple[Network, ...], str | None]:
    word = line.take_word("address")
    if word in ("all", "localhost"):
        return EVERYWHERE if word == "all" else LOOPBACK, None
    if _HOST_NAME.fullmatch(word) and (line.fields or word not in _METHODS):
        return EVERYWHERE, word
    try:
        address = ipaddress.ip_address(word.partition("/")[0])
        if "/" in word:
            return (ipaddress.ip_network(word, strict=False),), None
    except ValueError:
        raise ValueError(f'the address must be "all", a host name or like 10.0.0.0/8, not {word}') from None
    try:
        mask = ipaddress.ip_address(line.take_word("mask"))
        network = ipaddress.ip_network(f"{address}/{int(mask).bit_count()}", strict=False)
        if network.netmask == mask:
            return (network,), None
    except ValueError:
        pass
    raise ValueError(f"{word} needs a prefix length, as in {word}/{address.max_prefixlen}, or a valid mask")


def _take_choice(line: Line, choices: dict[str, int], what: str) -> str:
    word = line.take_word(what)
    if word not in choices:
        raise ValueError(f"the {what} must be one of {', '.join(choices)}, not {word}")
    return word


def _take_options(line: Line) -> Given:
    """No message quotes a value, which may be a secret."""
    given = {}
    while line.fields:
        for token in line.take("option"):
            name, equals, value = token.text.partition("=")
            if not equals:
                raise ValueError("options are name=value: put a value with spaces or commas in double quotes")
            given[name.lower()] = value
    return given


def _certificate_flags(given: Given) -> int:
    flags: int = _CLIENT_CERTIFICATES[take_choice(given, "clientcert", "verify-ca", "verify-full")]
    if take_choice(given, "clientname", "cn", "dn") == "dn":
        flags |= lib.HERD_RULE_WHOLE_SUBJECT
    return flags


def _with_options(rule: Rule, method: str, line: Line, maps: Maps) -> Rule:
    given = _take_options(line)
    rule = replace(rule, flags=rule.flags | _certificate_flags(given))
    options = READERS[method](given) if method in READERS else None
    map_name = given.pop("map", None) if method in _METHODS_WITH_MAPS else None
    if map_name is not None and map_name not in maps:
        raise ValueError(f"the map {map_name} is not in {ident.KEY}")
    if given:
        raise ValueError(f"the option {next(iter(given))} is not one that {method} takes")
    return replace(rule, map=() if map_name is None else tuple(maps[map_name]), options=options)


def _if_verifiable(rule: Rule, verifies_clients: bool) -> Rule:
    if rule.needs_certificate and not verifies_clients:
        raise ValueError("client certificates need tls.cert_file and tls.ca_file")
    return rule


def _parse_rule(verifies_clients: bool, maps: Maps, line: Line) -> Rule:
    kind = _take_choice(line, _CONNECTIONS, "connection type")
    databases, users = parse_databases(line.take("database")), parse_users(line.take("user"))
    networks, host = ((), None) if kind == "local" else _parse_address(line)
    method = _take_choice(line, _METHODS, "method")
    if method == "peer" and kind != "local":
        raise ValueError("peer is for local connections only")
    if method == "gss" and kind == "local":
        raise ValueError("gss is not for local connections")
    rule = Rule(_CONNECTIONS[kind], _METHODS[method], databases, users, networks, host)
    rule = _with_options(rule, method, line, maps)
    if rule.needs_certificate and kind != "hostssl":
        raise ValueError("client certificates are for hostssl connections only")
    return _if_verifiable(rule, verifies_clients)
