"""Give each person one name, though a directory takes it in any case, width and spacing.

Otherwise `Ann` would get round all that is said of `ann`: a rule, a group, NOLOGIN or a limit."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace

from pgherd.auth.rules.hba import Rule
from pgherd.auth.rules.hosts import Hosts
from pgherd.auth.rules.matching import LoginRequest, find_rule
from pgherd.auth.rules.patterns import compile_pattern

_PLAIN_NAME = re.compile(r"[!-~]+( [!-~]+)*")

# The roles that have the user's name, letter case aside. Raises UnavailableError.
FindNamesakes = Callable[[], Awaitable[Collection[str]]]


def _ignoring_case(rule: Rule) -> Rule:
    literal = tuple(name.lower() for name in rule.users.literal)
    patterns = tuple(compile_pattern(f"/(?i){pattern.text[1:]}") for pattern in rule.users.patterns)
    return replace(rule, users=replace(rule.users, literal=literal, patterns=patterns))


class Spelling:
    def __init__(self, rules: Sequence[Rule], hosts: Hosts) -> None:
        self._rules = rules
        self._caseless_rules = [_ignoring_case(rule) for rule in rules]
        self._hosts = hosts

    async def find_fault(
        self, request: LoginRequest, rule_index: int, listed: Collection[str], find_namesakes: FindNamesakes
    ) -> str | None:
        """Why the name may be another's, if it may. Raises UnavailableError."""
        user = request.user
        if user in listed or user in self._rules[rule_index].users.literal:
            return None
        roles = await find_namesakes()
        if user in roles:
            return None
        if user != user.lower() or not _PLAIN_NAME.fullmatch(user):
            return "a name that is not a role, listed or in its rule must be ASCII in lower case"
        if others := [*roles, *(name for name in listed if name.lower() == user)]:
            return f'its name is spelt "{others[0]}" here'
        if await find_rule(self._caseless_rules[:rule_index], 0, request, self._hosts) is not None:
            return "an earlier rule has its name in other letter case"
        return None
