"""Finds what an application does that keeps server connections from being shared, and says what it costs."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from pgherd._native import lib
from pgherd.base.waiting import wait_for_event
from pgherd.config import Settings
from pgherd.config.pool import PoolRules
from pgherd.model import Client
from pgherd.observe.hooks import Hook, Trace, TraceKind
from pgherd.testing.administration import FAILURES, connected
from pgherd.testing.sql_text import counted, ends_at_savepoint, is_transaction_control, shortened

FindingKind = Literal[
    "leaked_connection",
    "open_transaction",
    "setting",
    "listen",
    "temporary",
    "advisory_lock",
    "held_cursor",
    "sql_prepare",
    "unknown",
]

# Drivers set these unasked. PostgreSQL reports their changes, so other poolers carry them too.
HARMLESS_SETTINGS = (
    "application_name",
    "client_encoding",
    "datestyle",
    "standard_conforming_strings",
    "timezone",
)
PROBE_SECONDS = 3
FUNCTIONS = """
SELECT proname, pg_get_functiondef(p.oid) FROM pg_proc p JOIN pg_language l ON l.oid = prolang
WHERE p.oid >= 16384 AND prokind IN ('f', 'p') AND lanname NOT IN ('c', 'internal')
"""


class _Cause(NamedTuple):
    kind: FindingKind
    what: str
    telltale: str  # a pattern for the SQL that brings it about
    remedy: str
    setting: str = ""


_CAUSES = {
    lib.HERD_PIN_LISTEN: _Cause(
        "listen", "LISTEN", r"\blisten\b", "listen on one connection of its own, and add it to pool.size"
    ),
    lib.HERD_PIN_TEMPORARY: _Cause(
        "temporary",
        "a temporary object",
        r"\btemp(orary)?\b|\bpg_temp\b",
        "ON COMMIT DROP, or drop it when it has served",
    ),
    lib.HERD_PIN_ADVISORY_LOCK: _Cause(
        "advisory_lock", "a session advisory lock", r"advisory_lock", "pg_advisory_xact_lock"
    ),
    lib.HERD_PIN_HELD_CURSOR: _Cause(
        "held_cursor", "a cursor WITH HOLD", r"\bwith\s+hold\b", "read the cursor inside a transaction"
    ),
    lib.HERD_PIN_SQL_PREPARE: _Cause(
        "sql_prepare", "PREPARE", r"\bprepare\b", "let the driver prepare it, which does not pin"
    ),
    lib.HERD_PIN_UNKNOWN: _Cause(
        "unknown",
        "state that cannot move",
        r"set_config|setseed|\bload\b|dblink_connect|pg_backup_start|_replication_",
        "avoid computed names of settings, setseed, LOAD and open dblinks, or end them with DISCARD ALL",
    ),
}


@dataclass(frozen=True)
class AuditFinding:
    kind: FindingKind
    summary: str
    statement: str  # that caused it; empty for a leaked connection that ran none
    setting: str = ""
    cost: str = ""  # in production
    remedy: str = ""

    def __str__(self) -> str:
        headline = ": ".join(filter(None, (f"[{self.kind}] {self.summary}", shortened(self.statement))))
        return f"{headline}\n  cost: {self.cost}\n  remedy: {self.remedy}"

    def is_named_by(self, patterns: Iterable[str]) -> bool:
        names = filter(None, (self.kind, self.setting))
        return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in patterns)


@dataclass
class _Pin:
    """One time for which one cause kept a client on its server connection."""

    cause: _Cause
    database: str
    user: str
    statements: Sequence[str]  # of the transaction that began it
    began_at: float = field(default_factory=time.monotonic)
    seconds: float | None = None  # once the application has ended it
    transactions: int = 0  # that followed


@dataclass
class _ClientHistory:
    latest: Sequence[str] = ()  # the statements of its open transaction, or else of its last
    pins: dict[_Cause, _Pin] = field(default_factory=dict)


class Auditor(Hook):
    """Has the server probed after every transaction, in every mode, and follows each pin to its end."""

    audit = True

    def __init__(self) -> None:
        self._connected: set[int] = set()  # clients that logged in since `begin`
        self._being_probed: set[int] = set()  # clients whose last transaction has not been looked at yet
        self._all_probed = asyncio.Event()
        self._clients: dict[int, _ClientHistory] = {}
        self._pins: list[_Pin] = []
        self._earlier: dict[int, Sequence[str]] = {}  # each client's latest transaction at `begin`

    def begin(self) -> None:
        """Start on another test. What a long-lived client already holds is not this test's doing."""
        self._connected = set()
        self._being_probed = set()
        self._pins = []
        self._earlier = {id: client.latest for id, client in self._clients.items()}

    def observe(self, trace: Trace) -> None:
        self._being_probed.discard(trace.client_id)
        if trace.kind is TraceKind.CONNECT:
            self._connected.add(trace.client_id)
        elif trace.kind is TraceKind.STATEMENT:
            self._clients.setdefault(trace.client_id, _ClientHistory()).latest = trace.transaction
        elif trace.kind is TraceKind.TRANSACTION:
            self._being_probed.add(trace.client_id)
        elif trace.kind is TraceKind.STATE:
            self._follow_pins(self._clients.setdefault(trace.client_id, _ClientHistory()), trace)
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

    async def take_pins(self, settings: Settings, direct_url: Callable[[str], str]) -> list[AuditFinding]:
        """A finding for each statement that has pinned since the last call."""
        pins = [pin for pin in self._pins if _would_pin(pin, settings)]
        self._pins = []
        functions = {name: await _read_functions(direct_url(name)) for name in {pin.database for pin in pins}}
        alike: dict[tuple[_Cause, str], list[_Pin]] = {}
        for pin in pins:
            culprit = _culprit(pin.statements, pin.cause.telltale, functions[pin.database])
            alike.setdefault((pin.cause, culprit), []).append(pin)
        return [_describe(group, culprit, settings) for (_, culprit), group in alike.items()]

    def left_open(
        self, clients: Iterable[Client], settings: Settings, must_have_left: Callable[[Client], bool]
    ) -> list[AuditFinding]:
        """What is wrong with the clients that are still there."""
        found = []
        for client in clients:
            history = self._clients.get(client.id, _ClientHistory())
            latest = list(history.latest)
            is_a_fixtures = history.latest is self._earlier.get(client.id) or ends_at_savepoint(latest)
            rules = settings.pool_rules(client.database, client.user)
            if client.state in ("idle_in_transaction", "active") and (
                must_have_left(client) or not is_a_fixtures
            ):
                found.append(_open_transaction(latest, rules))
            if client.id in self._connected and must_have_left(client):
                found.append(_leak(client, latest, rules))
        return list(dict.fromkeys(found))

    def _follow_pins(self, client: _ClientHistory, trace: Trace) -> None:
        causes = _causes_in(trace)
        for cause, pin in list(client.pins.items()):
            pin.transactions += 1
            if cause not in causes:
                pin.seconds = time.monotonic() - pin.began_at
                del client.pins[cause]
        for cause in causes:
            if cause not in client.pins:
                client.pins[cause] = _Pin(cause, trace.database, trace.user, client.latest)
                self._pins.append(client.pins[cause])


def _causes_in(trace: Trace) -> list[_Cause]:
    causes = [cause for bit, cause in _CAUSES.items() if trace.pins & bit]
    for name, value in trace.settings.items() if trace.pins & lib.HERD_PIN_SETTINGS else ():
        # A custom setting that was set locally, or reset, reads as empty from then on.
        if name not in HARMLESS_SETTINGS and (value or "." not in name):
            spellings = "[_ ]".join(map(re.escape, name.split("_")))
            telltale = rf"""(?:\bset\s+(?:session\s+)?|set_config\W+)"?{spellings}"""
            remedy = "SET LOCAL, set_config(..., true), or ALTER ROLE ... SET"
            causes.append(_Cause("setting", f"the setting {name}", telltale, remedy, name))
    return causes


def _would_pin(pin: _Pin, settings: Settings) -> bool:
    """Session mode leaves a listener on its server connection, but transaction mode would not."""
    rules = settings.pool_rules(pin.database, pin.user)
    return pin.cause.kind != "listen" or rules.mode != "session" or rules.session_state == "pin"


def _describe(pins: Sequence[_Pin], culprit: str, settings: Settings) -> AuditFinding:
    cause, rules = pins[0].cause, settings.pool_rules(pins[0].database, pins[0].user)
    limit = rules.max_pinned or rules.size
    past_limit = f"{'pins' if rules.max_pinned else 'clients'} past {limit} at once wait{_then_fail(rules)}"
    if lasting := sum(pin.seconds is None for pin in pins):
        summary = f"{cause.what} pinned {counted(lasting, 'connection')} for good"
        cost = f"each keeps {_one_server(rules)} until it closes, even when idle; {past_limit}"
    else:
        seconds = max(pin.seconds or 0 for pin in pins)
        transactions = counted(max(pin.transactions for pin in pins), "more transaction")
        times = f" {len(pins)} times, the longest" if len(pins) > 1 else ""
        summary = f"{cause.what} pinned a connection{times} for {seconds * 1000:.0f} ms and {transactions}"
        cost = f"for that long it keeps {_one_server(rules)}, even when idle; {past_limit}"
    return AuditFinding(cause.kind, summary, culprit, cause.setting, cost, cause.remedy)


def _open_transaction(latest: Sequence[str], rules: PoolRules) -> AuditFinding:
    past_limit = f"clients past {rules.size} at once wait{_then_fail(rules)}"
    return AuditFinding(
        "open_transaction",
        "a transaction is still open",
        _first_work(latest),
        cost=f"it keeps its locks and {_one_server(rules)}; {past_limit}",
        remedy="commit or roll back",
    )


def _leak(client: Client, latest: Sequence[str], rules: PoolRules) -> AuditFinding:
    kept = _one_server(rules) if client.mode == "session" or client.pinned_by else "a socket of the pooler"
    return AuditFinding(
        "leaked_connection",
        f"a connection of {client.user} is still open" + (", last used for" if latest else ""),
        _first_work(latest[::-1]),
        cost=f"each one that leaks keeps {kept} until its process ends",
        remedy="close it, or dispose of its pool",
    )


def _one_server(rules: PoolRules) -> str:
    return f"1 of the pool's {counted(rules.size, 'server connection')}"


def _then_fail(rules: PoolRules) -> str:
    return f", and fail after {rules.wait_timeout:g} s" if rules.wait_timeout else ""


async def _read_functions(dsn: str) -> dict[str, str]:
    """The definitions of a database's own functions and procedures, by name."""
    functions: dict[str, str] = {}
    with contextlib.suppress(*FAILURES):  # they only help to name a culprit
        async with asyncio.timeout(PROBE_SECONDS), connected(dsn) as connection:
            for name, definition in await connection.fetch(FUNCTIONS):
                functions[name] = functions.get(name, "") + definition
    return functions


def _culprit(statements: Sequence[str], telltale: str, functions: Mapping[str, str]) -> str:
    """The statement that shows the telltale sign, or calls a function that does; failing that, all."""
    sign = re.compile(telltale, re.IGNORECASE)
    suspects = [name for name, definition in functions.items() if sign.search(definition)]
    call = re.compile("|".join(rf'\b{re.escape(name)}"?\s*\(' for name in suspects) or "(?!)", re.IGNORECASE)
    work = [sql for sql in statements if not is_transaction_control(sql)]
    shown = (sql for pattern in (sign, call) for sql in reversed(work) if pattern.search(sql))
    return next(shown, "; ".join(work))


def _first_work(statements: Sequence[str]) -> str:
    return next((sql for sql in statements if not is_transaction_control(sql)), next(iter(statements), ""))
