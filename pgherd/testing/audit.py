"""Finds what an application does that is unsafe behind a pooler in transaction mode."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from pgherd._native import lib
from pgherd.base.waiting import wait_for_event
from pgherd.model import Client
from pgherd.observe.hooks import Faults, Hook, Trace, TraceKind, Verdict
from pgherd.testing.sql_text import custom_settings, is_transaction_control, one_line

FindingKind = Literal[
    "leaked_connection",
    "open_transaction",
    "setting",
    "listen",
    "temporary",
    "advisory_lock",
    "held_cursor",
    "sql_prepare",
]
Functions = Iterable[tuple[str, str]]  # names and definitions

# PostgreSQL reports changes of these, so other poolers carry them too; and drivers set them unasked.
HARMLESS_SETTINGS = (
    "application_name",
    "client_encoding",
    "datestyle",
    "standard_conforming_strings",
    "timezone",
)
SHOWN_SQL_LENGTH = 300
PROBE_SECONDS = 3
MAX_CUSTOM_SETTINGS = 200  # each is one more statement in every probe

# For each bit of a probe's result: the kind of finding, its description, and how SQL that causes it looks.
_PINS: dict[int, tuple[FindingKind, str, str]] = {
    lib.HERD_PIN_LISTEN: ("listen", "LISTEN", r"\blisten\b"),
    lib.HERD_PIN_TEMPORARY: ("temporary", "a temporary object", r"\btemp(orary)?\b|\bpg_temp\b"),
    lib.HERD_PIN_ADVISORY_LOCK: ("advisory_lock", "a session advisory lock", r"advisory_lock"),
    lib.HERD_PIN_HELD_CURSOR: ("held_cursor", "a cursor WITH HOLD", r"\bwith\s+hold\b"),
    lib.HERD_PIN_SQL_PREPARE: ("sql_prepare", "a statement made by PREPARE", r"\bprepare\b"),
}
_NEW_FUNCTION = re.compile(
    r'\bcreate\s+(?:or\s+replace\s+)?(?:function|procedure)\s+(?:\S+?\.)?"?(\w+)', re.I
)


@dataclass(frozen=True)
class AuditFinding:
    kind: FindingKind
    summary: str
    statement: str  # that caused it; empty for a leaked connection that ran none
    setting: str = ""

    def __str__(self) -> str:
        sql = one_line(self.statement)
        shown = sql if len(sql) <= SHOWN_SQL_LENGTH else f"{sql[:SHOWN_SQL_LENGTH]}..."
        return f"[{self.kind}] {self.summary}" + (f": {shown}" if shown else "")

    def is_named_by(self, patterns: Iterable[str]) -> bool:
        names = filter(None, (self.kind, self.setting))
        return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in patterns)


@dataclass
class _ClientHistory:
    latest: Sequence[str] = ()  # the statements of its open transaction, or else of its last
    pins: int = 0
    settings: dict[str, str] = field(default_factory=dict)


class Auditor(Hook):
    """Has the server probed after every transaction, and notes each piece of state as it first appears."""

    audit = True
    # A statement that names a new custom setting is held until the probes ask for that name too.
    intercept = True

    def __init__(self, faults: Faults, functions: Functions) -> None:
        self.audit_settings: set[str] = set()
        self.connected: set[int] = set()  # clients that logged in since `begin`
        self._being_probed: set[int] = set()  # clients whose last transaction has not been looked at yet
        self._all_probed = asyncio.Event()
        self._faults = faults
        self._functions: dict[str, str] = {}
        self._clients: dict[int, _ClientHistory] = {}
        self._state: list[AuditFinding] = []
        self._read_functions: Callable[[], Awaitable[Functions]] | None = None
        self._published: Awaitable[object] | None = None
        self._learn(functions)

    def begin(self) -> None:
        """Start on another test. State that a long-lived client already has is not reported again."""
        self.connected = set()
        self._being_probed = set()
        self._state = []

    def distrust(self, read_functions: Callable[[], Awaitable[Functions]]) -> None:
        """Functions may be created behind the pooler's back: read them again for each new client."""
        self._read_functions = read_functions

    def trust(self) -> None:
        """The database that was distrusted is about to be dropped."""
        self._read_functions = None

    def findings(
        self, clients: Iterable[Client], must_have_left: Callable[[Client], bool]
    ) -> list[AuditFinding]:
        """The state seen so far, and what is wrong with the clients that are still there."""
        found = list(self._state)
        for client in clients:
            latest = self._clients.get(client.id, _ClientHistory()).latest
            if client.state in ("idle_in_transaction", "active"):
                found.append(
                    AuditFinding("open_transaction", "a transaction is still open", _first_work(latest))
                )
            if client.id in self.connected and must_have_left(client):
                summary = f"a connection of {client.user} is still open" + (
                    ", last used for" if latest else ""
                )
                found.append(AuditFinding("leaked_connection", summary, _first_work(list(latest)[::-1])))
        return list(dict.fromkeys(found))

    def observe(self, trace: Trace) -> None:
        self._being_probed.discard(trace.client_id)
        if trace.kind is TraceKind.CONNECT:
            self.connected.add(trace.client_id)
        elif trace.kind is TraceKind.STATEMENT:
            self._clients.setdefault(trace.client_id, _ClientHistory()).latest = trace.transaction
        elif trace.kind is TraceKind.TRANSACTION:
            self._being_probed.add(trace.client_id)
        elif trace.kind is TraceKind.STATE:
            self._note_state(self._clients.setdefault(trace.client_id, _ClientHistory()), trace)
        elif trace.kind is TraceKind.DISCONNECT:
            self._clients.pop(trace.client_id, None)
        if not self._being_probed:
            self._all_probed.set()

    async def wait_for_probes(self) -> bool:
        """A probe follows the reply that the client has had. Returns whether any was still under way."""
        if not self._being_probed:
            return False
        self._all_probed.clear()
        if not await wait_for_event(self._all_probed, PROBE_SECONDS):  # its worker has died
            self._being_probed.clear()
        return True

    async def judge(self, trace: Trace) -> Verdict | None:
        names_before = len(self.audit_settings)
        self._learn_names(trace.sql)
        self._learn((name, trace.sql) for name in _NEW_FUNCTION.findall(trace.sql))
        if self._read_functions and trace.is_first:
            self._learn(await self._read_functions())
        if len(self.audit_settings) > names_before:
            self._published = self._faults.supervisor.publish()
        if self._published:
            await asyncio.shield(self._published)
        return None

    def _learn(self, functions: Functions) -> None:
        for name, definition in functions:
            self._functions[name.lower()] = definition
            self._learn_names(definition)

    def _learn_names(self, sql: str) -> None:
        new_names = sorted(custom_settings(sql) - self.audit_settings)
        self.audit_settings.update(new_names[: MAX_CUSTOM_SETTINGS - len(self.audit_settings)])

    def _note_state(self, client: _ClientHistory, trace: Trace) -> None:
        for bit, (kind, what, telltale) in _PINS.items():
            if trace.pins & ~client.pins & bit:
                culprit = self._culprit(client.latest, telltale)
                self._state.append(AuditFinding(kind, f"{what} outlived its transaction", culprit))
        for name, value in trace.settings.items():
            # A custom setting that was set locally, or reset, reads as empty from then on.
            is_left = value != client.settings.get(name) and (value or "." not in name)
            if is_left and name not in HARMLESS_SETTINGS:
                spellings = "[_ ]".join(map(re.escape, name.split("_")))
                culprit = self._culprit(
                    client.latest, rf"""(?:\bset\s+(?:session\s+)?|set_config\W+)"?{spellings}"""
                )
                summary = f"the setting {name} outlived its transaction"
                self._state.append(AuditFinding("setting", summary, culprit, name))
        client.pins, client.settings = trace.pins, dict(trace.settings)

    def _culprit(self, statements: Sequence[str], telltale: str) -> str:
        """The statement that shows the telltale sign, or calls a function that does; failing that, all."""
        sign = re.compile(telltale, re.IGNORECASE)
        suspects = [name for name, definition in self._functions.items() if sign.search(definition)]
        call = re.compile(
            "|".join(rf'\b{re.escape(name)}"?\s*\(' for name in suspects) or "(?!)", re.IGNORECASE
        )
        work = [sql for sql in statements if not is_transaction_control(sql)]
        shown = (sql for pattern in (sign, call) for sql in reversed(work) if pattern.search(sql))
        return next(shown, "; ".join(work))


def _first_work(statements: Sequence[str]) -> str:
    return next((sql for sql in statements if not is_transaction_control(sql)), next(iter(statements), ""))
