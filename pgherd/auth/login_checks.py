"""Decide for the workers what they cannot: rules that need a look-up, maps, and the methods of a library."""

from __future__ import annotations

import asyncio
import functools
import ipaddress
import logging
import math
import socket
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from pgherd._native import ffi, lib
from pgherd.auth.component import Authentication
from pgherd.auth.login_data import LoginData
from pgherd.auth.lookup import Subject
from pgherd.auth.methods.choice import make_method
from pgherd.auth.outcome import Accepted, Continued, Outcome, Refused, UnavailableError
from pgherd.auth.rules.hba import Rule
from pgherd.auth.rules.hosts import Hosts
from pgherd.auth.rules.ident import maps_to
from pgherd.auth.rules.matching import LoginRequest, find_rule
from pgherd.auth.rules.spelling import Spelling
from pgherd.base.names import from_bytes
from pgherd.component import Change, Component, Handler, RunTask
from pgherd.config import Settings
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record, read_name

log = logging.getLogger(__name__)

OUTAGE_LOG_SECONDS = 10.0
KEPT_RULE_SETS = 8  # a login ends under the rules that it began with
MAX_OPEN_EXCHANGES = 4096
_IGNORE_SPELLING = (lib.HERD_AUTH_LDAP, lib.HERD_AUTH_PAM)

Answer = tuple[dict[str, Any], bytes]  # fields of a struct herd_decision, and its tail


class _RuleSet:
    """Rules, with what their methods remember. Making it blocks."""

    def __init__(self, data: LoginData, run_task: RunTask) -> None:
        self.rules = data.rules
        self.settings = data.settings.auth
        self.hosts = Hosts(self.settings, run_task)
        self.spelling = Spelling(data.rules, self.hosts)
        self.methods = {
            options: make_method(options, self.settings, self.hosts, run_task)
            for options in {rule.options for rule in data.rules if rule.options}
        }
        self._outages_logged_at: dict[int, float] = {}

    def log_outage(self, rule_index: int, error: UnavailableError) -> None:
        """A worker logs it too, but leaves lines out when many clients are refused."""
        if time.monotonic() - self._outages_logged_at.get(rule_index, -math.inf) > OUTAGE_LOG_SECONDS:
            self._outages_logged_at[rule_index] = time.monotonic()
            log.error("some logins cannot be checked: %s", error)


def _decision(kind: int, cause: str = "") -> dict[str, Any]:
    return {"kind": kind, "cause": cause.encode(errors="backslashreplace")[: lib.HERD_CAUSE_SIZE - 1]}


class LoginChecks(Component):
    def __init__(self, auth: Authentication) -> None:
        self._auth = auth
        self._rule_sets: OrderedDict[int, _RuleSet] = OrderedDict()
        self._exchanges: OrderedDict[int, Callable[[bytes], Awaitable[Outcome]]] = OrderedDict()
        self._answering: set[asyncio.Task[None]] = set()

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        data = self._auth.prepared
        known = self._rule_sets.get(data.rules_id)
        is_same = known is not None and known.rules is data.rules and known.settings == new.auth
        rule_set = known if known and is_same else await asyncio.to_thread(_RuleSet, data, self.run_task)

        def adopt() -> None:
            self._rule_sets[data.rules_id] = rule_set
            self._rule_sets.move_to_end(data.rules_id)
            if len(self._rule_sets) > KEPT_RULE_SETS:
                self._rule_sets.popitem(last=False)

        change.on_commit(adopt)

    def handlers(self) -> Mapping[int, Handler]:
        deciders = {
            lib.HERD_LOGIN_ASK_RULE: self._choose_rule,
            lib.HERD_LOGIN_ASK_MAPPING: self._check_mapping,
            lib.HERD_LOGIN_ASK_CHECK: self._check_message,
        }
        return {kind: functools.partial(self._on_question, decide) for kind, decide in deciders.items()}

    @property
    def is_busy(self) -> bool:
        return bool(self._answering)

    def _on_question(
        self,
        decide: Callable[[_RuleSet, Any, bytes], Coroutine[Any, Any, Answer]],
        worker: Process,
        record: Record,
    ) -> None:
        question, message = record.read("struct herd_login_question"), record.tail

        async def answer() -> None:
            fields, tail = _decision(lib.HERD_DECISION_UNAVAILABLE, "the check failed in the supervisor"), b""
            rule_set = self._rule_sets.get(question.rules_id)
            try:
                if rule_set is None or question.rule_index >= len(rule_set.rules):
                    raise UnavailableError("the rules changed during the login")
                fields, tail = await decide(rule_set, question, message)
            except UnavailableError as error:
                fields = _decision(lib.HERD_DECISION_UNAVAILABLE, str(error))
                if rule_set is not None:
                    rule_set.log_outage(question.rule_index, error)
            finally:
                body = ffi.new("struct herd_decision *", {"ticket": question.ticket} | fields)
                worker.send(lib.HERD_LOGIN_DECISION, body, tail)

        task = self.run_task(answer())
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    def _request(self, question: Any) -> LoginRequest:
        database, user = read_name(question.names.database), read_name(question.names.user)
        size = {socket.AF_INET: 4, socket.AF_INET6: 16}.get(question.peer.family)
        # One reading of the catalog serves all the rules.
        subject = Subject(user, "", needs_secret=False, needs_groups=True)
        role = functools.cache(lambda: self._auth.find_role(database, subject))

        async def find_groups() -> frozenset[str]:
            found = await role()
            if found is None:
                raise UnavailableError("the server cannot be asked which roles it belongs to")
            return found.groups

        return LoginRequest(
            database=database,
            user=user,
            address=ipaddress.ip_address(bytes(question.peer.address)[:size]) if size else None,
            connection=question.connection,
            is_physical_replication=bool(question.physical_replication),
            find_groups=find_groups,
        )

    async def _choose_rule(self, rule_set: _RuleSet, question: Any, _: bytes) -> Answer:
        request = self._request(question)
        index = await find_rule(rule_set.rules, question.rule_index, request, rule_set.hosts)
        if index is None:
            return _decision(lib.HERD_DECISION_REFUSED), b""
        rule = rule_set.rules[index]
        chosen = {
            "index": index,
            "flags": rule.worker_flags,
            "method": rule.method,
            "names_user": request.user in rule.users.literal,
        }
        return _decision(lib.HERD_DECISION_ACCEPTED) | {"rule": chosen}, b""

    async def _check_mapping(self, rule_set: _RuleSet, question: Any, identity: bytes) -> Answer:
        return await self._conclude(
            rule_set.rules[question.rule_index], question, Accepted(from_bytes(identity))
        )

    async def _find_misspelling(self, rule_set: _RuleSet, question: Any) -> str | None:
        request = self._request(question)

        async def find_namesakes() -> frozenset[str]:
            subject = Subject(request.user, "", needs_secret=False, needs_namesakes=True)
            if (role := await self._auth.find_role(request.database, subject)) is None:
                raise UnavailableError("the server cannot be asked whether it is a role")
            return role.namesakes

        if request.database in RESERVED_DATABASES:
            return None  # its users are named exactly, and must get in while the server is down
        listed = self._auth.listed_users(request.database)
        return await rule_set.spelling.find_fault(request, question.rule_index, listed, find_namesakes)

    async def _check_message(self, rule_set: _RuleSet, question: Any, message: bytes) -> Answer:
        rule = rule_set.rules[question.rule_index]
        # Before the password is tried, or each spelling would have guesses of its own.
        if rule.method in _IGNORE_SPELLING and (fault := await self._find_misspelling(rule_set, question)):
            return _decision(lib.HERD_DECISION_REFUSED, fault), b""
        if question.continues:
            take = self._exchanges.pop(question.exchange_id, None)
        else:
            take = rule.options and functools.partial(
                rule_set.methods[rule.options].check, self._request(question)
            )
        if take is None:
            raise UnavailableError("the beginning of its exchange has been forgotten")
        return await self._conclude(rule, question, await take(message))

    async def _conclude(self, rule: Rule, question: Any, outcome: Outcome) -> Answer:
        if isinstance(outcome, Refused):
            return _decision(lib.HERD_DECISION_REFUSED, outcome.cause), b""
        if isinstance(outcome, Continued):
            self._exchanges[question.exchange_id] = outcome.take_next
            if len(self._exchanges) > MAX_OPEN_EXCHANGES:
                self._exchanges.popitem(last=False)
            return _decision(lib.HERD_DECISION_CONTINUE), outcome.reply
        identity, request = outcome.identity, self._request(question)
        if identity is None:
            cause = None
        elif rule.map:
            is_mapped = await maps_to(rule.map, identity, request.user, request.find_groups)
            cause = None if is_mapped else f'the map {rule.map[0].map} does not lead from "{identity}" to it'
        else:
            cause = None if identity == request.user else f'it is "{identity}", and the rule has no map'
        if cause:
            return _decision(lib.HERD_DECISION_REFUSED, cause), b""
        return _decision(lib.HERD_DECISION_ACCEPTED), outcome.reply
