"""The databases or users that one field of a rule or map stands for."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass

from pgherd.auth.rules.patterns import Pattern, compile_pattern
from pgherd.auth.rules.syntax import Token
from pgherd.config.base import NAME_BYTES

DATABASE_KEYWORDS = ("all", "sameuser", "samerole", "samegroup", "replication")

# The roles that the client's user belongs to, itself included. Raises UnavailableError.
FindGroups = Callable[[], Awaitable[Collection[str]]]


@dataclass(frozen=True)
class Names:
    keywords: tuple[str, ...] = ()
    literal: tuple[str, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    groups: tuple[str, ...] = ()  # +role

    @property
    def has_same_role(self) -> bool:
        return "samerole" in self.keywords or "samegroup" in self.keywords

    @property
    def needs_catalog(self) -> bool:
        return bool(self.groups) or self.has_same_role

    def covers(self, name: str) -> bool:
        """By the name alone. Raises UnavailableError."""
        if "all" in self.keywords or name in self.literal:
            return True
        return any(pattern.search(name) is not None for pattern in self.patterns)

    async def covers_user(self, user: str, find_groups: FindGroups) -> bool:
        if self.covers(user):
            return True
        return bool(self.groups) and not set(self.groups).isdisjoint(await find_groups())


def parse_databases(tokens: Iterable[Token]) -> Names:
    return _parse(tokens, DATABASE_KEYWORDS, takes_groups=False)


def parse_users(tokens: Iterable[Token]) -> Names:
    return _parse(tokens, ("all",), takes_groups=True)


def _parse(tokens: Iterable[Token], known: Collection[str], *, takes_groups: bool) -> Names:
    keywords, literal, patterns, groups = [], [], [], []
    for text, is_quoted in tokens:
        if not is_quoted and text in known:
            keywords.append(text)
        elif not is_quoted and text.lower() in known:
            raise ValueError(f"write {text} in lower case for the keyword, or in double quotes for a name")
        elif text.startswith("/"):
            patterns.append(compile_pattern(text))
        elif takes_groups and not is_quoted and text.startswith("+"):
            groups.append(_checked(text[1:]))
        else:
            literal.append(_checked(text))
    return Names(tuple(keywords), tuple(literal), tuple(patterns), tuple(groups))


def _checked(name: str) -> str:
    if not 0 < len(name.encode()) <= NAME_BYTES:
        raise ValueError(f"a name must have 1 to {NAME_BYTES} bytes")
    return name
