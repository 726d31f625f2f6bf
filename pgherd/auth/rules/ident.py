"""Maps in the format of `pg_ident.conf`: which roles a certificate, principal or token may log in as."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pgherd.auth.rules.names import FindGroups, Names, parse_users
from pgherd.auth.rules.patterns import Pattern, compile_pattern
from pgherd.auth.rules.syntax import Line, read_entries

KEY = "auth.ident_file"
CAPTURED = r"\1"


@dataclass(frozen=True)
class Mapping:
    map: str
    identity: str | Pattern
    users: Names

    @property
    def template(self) -> str | None:
        """The user's name, if part of it comes from the identity."""
        templates = (name for name in self.users.literal if CAPTURED in name)
        return next(templates, None) if isinstance(self.identity, Pattern) else None


def read_mappings(path: str) -> list[Mapping]:
    return list(read_entries(Path(path), KEY, _parse_mapping))


def _parse_mapping(line: Line) -> Mapping:
    name, identity = line.take_one("map name").text, line.take_one("system user").text
    users = parse_users([line.take_one("database user")])
    if line.fields:
        raise ValueError("has more than three fields: put a name with spaces in double quotes")
    if not identity.startswith("/"):
        return Mapping(name, identity, users)
    pattern = compile_pattern(identity)
    mapping = Mapping(name, pattern, users)
    if mapping.template and not pattern.compiled.groups:
        raise ValueError(f"{identity} has no parentheses for {CAPTURED} to stand for")
    return mapping


async def maps_to(mappings: Iterable[Mapping], identity: str, user: str, find_groups: FindGroups) -> bool:
    """Raises UnavailableError."""
    for mapping in mappings:
        if isinstance(mapping.identity, Pattern):
            parts = mapping.identity.search(identity)
        else:
            parts = [] if mapping.identity == identity else None
        if parts is None:
            continue
        if mapping.template is None:
            if await mapping.users.covers_user(user, find_groups):
                return True
        elif parts[0] is None:
            return False  # PostgreSQL reads no further either
        elif mapping.template.replace(CAPTURED, parts[0]) == user:
            return True
    return False
