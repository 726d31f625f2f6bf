"""Rules in the format of `pg_hba.conf`. What pgherd cannot honour is an error, never skipped."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pgherd._native import lib
from pgherd.auth.files import check_characters, read_text
from pgherd.base.text_files import BLANKS, included_files
from pgherd.config.base import NAME_BYTES
from pgherd.errors import SettingsError

KEY = "auth.hba_file"
MAX_INCLUDE_DEPTH = 10

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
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
}
_OPTIONS = {
    "clientcert=verify-ca": lib.HERD_RULE_NEEDS_CERTIFICATE,
    "clientcert=verify-full": lib.HERD_RULE_NEEDS_CERTIFICATE_NAME,
    "clientname=cn": 0,
}
_DATABASE_KEYWORDS = {
    "all": lib.HERD_RULE_ANY_DATABASE,
    "sameuser": lib.HERD_RULE_SAME_USER,
    "replication": lib.HERD_RULE_REPLICATION,
}
_USER_KEYWORDS = {"all": lib.HERD_RULE_ANY_USER}
_TOKEN = re.compile(rf'[{BLANKS},]*+((?:"[^"]*"|[^{BLANKS},"#])+)(,?)')


@dataclass(frozen=True)
class Rule:
    flags: int  # enum herd_rule_flag
    method: int  # enum herd_auth_method
    networks: tuple[Network, ...] = ()
    databases: tuple[str, ...] = ()
    users: tuple[str, ...] = ()


class _Token(NamedTuple):
    text: str
    is_quoted: bool


_Field = list[_Token]


def rule_for_all(method: str) -> Rule:
    everyone = lib.HERD_RULE_ANY_DATABASE | lib.HERD_RULE_REPLICATION | lib.HERD_RULE_ANY_USER
    networks = LOOPBACK if method == "trust" else EVERYWHERE
    return Rule(lib.HERD_RULE_UNIX | _TCP | everyone, _METHODS[method], networks)


def read_rules(path: str, verifies_clients: bool) -> list[Rule]:
    rules = list(_read_rules(Path(path), verifies_clients, 0))
    if not rules:
        raise SettingsError.at(KEY, f"{path} has no rule, so no client could log in")
    return rules


def _lines(path: Path, depth: int) -> Iterator[tuple[int, str]]:
    """Each with its number, and joined to the next if it ends in a backslash."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"includes itself, or more than {MAX_INCLUDE_DEPTH} levels of files")
    begun = ""
    for number, line in enumerate([*read_text(str(path), KEY).split("\n"), ""], start=1):
        # PostgreSQL forgives no blank after it. Forgiving one in a comment would hide the next rule.
        trimmed = line if "#" in line else line.rstrip(BLANKS)
        if trimmed.endswith("\\"):
            begun += trimmed[:-1]
        else:
            yield number, begun + line
            begun = ""


def _split(line: str) -> list[_Field]:
    fields: list[_Field] = []
    position, continues = 0, False
    while match := _TOKEN.match(line, position):
        check_characters(match[1])
        if re.search("[\u2018\u2019\u201c\u201d]", re.sub('"[^"]*"', "", match[1])):
            raise ValueError("has typographic quotes: use plain double ones")
        text = re.sub(r'"((?:[^"]|"")*)"', lambda quoted: quoted[1].replace('""', '"'), match[1])
        if not continues:
            fields.append([])
        fields[-1].append(_Token(text, match[1].startswith('"')))
        position, continues = match.end(), bool(match[2])
    if line[position:].lstrip(BLANKS + ",").startswith('"'):
        raise ValueError("has a quote that is not closed")
    return fields


def _read_rules(path: Path, verifies_clients: bool, depth: int) -> Iterator[Rule]:
    for number, line in _lines(path, depth):
        try:
            fields = _split(line)
            first = fields[0][0].text.lower() if fields else ""
            if first in ("include", "include_if_exists", "include_dir") and len(fields) == 2:
                for other in included_files(first, path.parent / fields[1][0].text):
                    yield from _read_rules(other, verifies_clients, depth + 1)
            elif fields:
                yield _parse_rule(fields, path, verifies_clients)
        except SettingsError:
            raise
        except ValueError as error:
            raise SettingsError.at(KEY, f"{path}, line {number}: {error}") from None


def _expand(field: _Field, path: Path, depth: int) -> Iterator[_Token]:
    """With each `@file` replaced by the names in it."""
    for token in field:
        if token.is_quoted or not token.text.startswith("@"):
            yield token
            continue
        other = path.parent / token.text[1:]
        for _, line in _lines(other, depth):
            for inner in _split(line):
                yield from _expand(inner, other, depth + 1)


def _parse_names(tokens: Iterator[_Token], keywords: dict[str, int]) -> tuple[int, tuple[str, ...]]:
    flags, names = 0, []
    for text, is_quoted in tokens:
        if not is_quoted and text in keywords:
            flags |= keywords[text]
        elif not is_quoted and text.lower() in keywords:
            raise ValueError(f"write {text} in lower case for the keyword, or in double quotes for a name")
        elif text.startswith("/"):
            raise ValueError(f"regular expressions such as {text} are not supported: list the names")
        elif not is_quoted and (text.startswith("+") or text in ("samerole", "samegroup")):
            raise ValueError(f"role membership ({text}) is not supported: list the names, or use @file")
        elif len(text.encode()) > NAME_BYTES:
            raise ValueError(f"a name may have at most {NAME_BYTES} bytes")
        else:
            names.append(text)
    return flags, tuple(names)


def _take(fields: list[_Field], what: str) -> _Field:
    if not fields:
        raise ValueError(f"ends before the {what}")
    return fields.pop(0)


def _take_word(fields: list[_Field], what: str) -> str:
    field = _take(fields, what)
    if len(field) > 1:
        raise ValueError(f"has more than one {what}")
    return field[0].text.lower()


def _parse_networks(fields: list[_Field]) -> tuple[Network, ...]:
    word = _take_word(fields, "address")
    if word in ("all", "localhost"):
        return EVERYWHERE if word == "all" else LOOPBACK
    try:
        address = ipaddress.ip_address(word.partition("/")[0])
        if "/" in word:
            return (ipaddress.ip_network(word, strict=False),)
    except ValueError:
        raise ValueError(f'the address must be "all", "localhost" or like 10.0.0.0/8, not {word}') from None
    try:
        mask = ipaddress.ip_address(_take_word(fields, "mask"))
        network = ipaddress.ip_network(f"{address}/{int(mask).bit_count()}", strict=False)
        if network.netmask == mask:
            return (network,)
    except ValueError:
        pass
    raise ValueError(f"{word} needs a prefix length, as in {word}/{address.max_prefixlen}, or a valid mask")


def _choose(word: str, choices: dict[str, int], what: str) -> int:
    if word not in choices:
        raise ValueError(f"the {what} must be one of {', '.join(choices)}, not {word}")
    return choices[word]


def _parse_rule(fields: list[_Field], path: Path, verifies_clients: bool) -> Rule:
    kind = _take_word(fields, "connection type")
    flags = _choose(kind, _CONNECTIONS, "connection type")
    database_flags, databases = _parse_names(_expand(_take(fields, "database"), path, 1), _DATABASE_KEYWORDS)
    user_flags, users = _parse_names(_expand(_take(fields, "user"), path, 1), _USER_KEYWORDS)
    networks = () if kind == "local" else _parse_networks(fields)
    method = _choose(_take_word(fields, "method"), _METHODS, "method")
    option_flags = 0
    while fields:
        # Only its name is quoted back: the value of an LDAP or RADIUS option may be a secret.
        option = _take_word(fields, "option")
        if option not in _OPTIONS:
            raise ValueError(f"the option {option.partition('=')[0]} is not one of {', '.join(_OPTIONS)}")
        option_flags |= _OPTIONS[option]

    if method == lib.HERD_AUTH_PEER and kind != "local":
        raise ValueError("peer is for local connections only")
    if method == lib.HERD_AUTH_CERT or option_flags:
        if kind != "hostssl":
            raise ValueError("client certificates are for hostssl connections only")
        if not verifies_clients:
            raise ValueError("client certificates need tls.cert_file and tls.ca_file")
    return Rule(flags | database_flags | user_flags | option_flags, method, networks, databases, users)
