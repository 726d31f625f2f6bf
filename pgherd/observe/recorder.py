"""Keep what will be asked for after an incident: the history, and the events that no one else records."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from pgherd._native import lib
from pgherd.base.names import for_display
from pgherd.base.version import __version__
from pgherd.component import Component, Handler, Phase, UpgradeState
from pgherd.ipc.board_rows import address_of
from pgherd.ipc.process import Process, describe_status
from pgherd.ipc.records import Record, read_name
from pgherd.journal import Journal
from pgherd.model import Finding, Severity
from pgherd.observe.history import History
from pgherd.observe.observer import Moment, Observer
from pgherd.observe.statements import Statements
from pgherd.observe.surges import Surges

log = logging.getLogger(__name__)

CPU_SHARE = 0.01  # with thousands of pools or workers, samples are taken less often
LONGEST_PAUSE_SECONDS = 10
CALM_ADVICE_SECONDS = 3  # advice is most of a sample's cost, and is seldom wanted while nobody waits

_INCIDENTS: dict[int, tuple[str, Severity]] = {
    lib.HERD_INCIDENT_WAIT_TIMEOUT: ("wait_timeout", "critical"),
    lib.HERD_INCIDENT_QUERY_TIMEOUT: ("query_timeout", "warning"),
    lib.HERD_INCIDENT_TRANSACTION_TIMEOUT: ("transaction_timeout", "warning"),
    lib.HERD_INCIDENT_IDLE_TIMEOUT: ("idle_timeout", "info"),
    lib.HERD_INCIDENT_LOGIN_FAILED: ("login_failed", "warning"),
    lib.HERD_INCIDENT_SERVER_LOGIN_FAILED: ("server_login_failed", "warning"),
    lib.HERD_INCIDENT_SERVER_LOST: ("server_lost", "critical"),
    lib.HERD_INCIDENT_SLOW_STATEMENT: ("slow_statement", "warning"),
}
_RECORDED_AT_SOURCE = ("backend_down", "workers_crashed")


class Recorder(Component):
    def __init__(self, phase: Phase, observer: Observer, statements: Statements, journal: Journal) -> None:
        self._phase = phase
        self._observer = observer
        self._statements = statements
        self._journal = journal
        self.history = History()
        self._is_inherited = False
        self._surges = Surges()
        self._advised_at = 0.0  # an uptime
        self._culprits: dict[tuple[str, str], Finding] = {}  # the present findings, as they last named one

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_INCIDENT: self._on_incident}

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._is_inherited = True
        if state := parts.get("recorder"):
            self.history.restore(state["history"])

    def export_state(self, state: UpgradeState) -> None:
        state.parts["recorder"] = {"history": self.history.export()}

    def ready(self) -> None:
        if self._is_inherited:
            self._journal.record("upgraded", "info", f"pgherd {__version__} took over in an upgrade")
        else:
            self._journal.record("started", "info", f"pgherd {__version__} started")
        self.run_task(self._keep_sampling(self._observer.moment()))

    def process_ended(self, process: Process) -> None:
        was_replaced = process.is_inherited and not process.is_worker
        if process.has_crashed and process.pid and not was_replaced and self._phase.name == "running":
            kind = "worker_died" if process.is_worker else "process_died"
            self._journal.fold(kind, "critical", f"{process} {describe_status(process.status)}", [])

    def _on_incident(self, worker: Process, record: Record) -> None:
        incident = record.read("struct herd_incident")
        if incident.kind not in _INCIDENTS:
            return
        kind, severity = _INCIDENTS[incident.kind]
        text = record.tail[: 2 * lib.HERD_TEXT_SIZE].decode(errors="backslashreplace")
        message, _, query = text.partition("\0")
        who = {
            name: for_display(read_name(getattr(incident, name))) or None
            for name in ("database", "user", "application_name")
        } | {"address": address_of(incident.peer) if incident.peer.family else None}
        burst = list(who.values())
        self._journal.fold(kind, severity, message, burst, count=incident.count, query=query or None, **who)

    async def _keep_sampling(self, earlier: Moment) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(math.floor(pause) + 1 - (time.time() + 0.01) % 1 + 0.02)
            began = time.thread_time()
            try:
                earlier = self._sample(earlier)
            except Exception:  # one bad reading must not end the history
                log.exception("a sample for the history could not be taken")
            pause = min((time.thread_time() - began) / CPU_SHARE, LONGEST_PAUSE_SECONDS)

    def _sample(self, earlier: Moment) -> Moment:
        now = self._observer.moment()
        growth = now.stats - earlier.stats
        self.history.record(time.time(), growth, now.pools_since(earlier))
        is_calm = not (self._culprits or now.stats.clients.waiting)
        if not is_calm or now.stats.uptime - self._advised_at >= CALM_ADVICE_SECONDS:
            self._advised_at = now.stats.uptime
            self._record_findings(self._observer.advice(now))
        self._record_surge(growth.uptime)
        return now

    def _record_findings(self, findings: list[Finding]) -> None:
        earlier, self._culprits = self._culprits, {}
        for finding in findings:
            if finding.severity == "info" or finding.code in _RECORDED_AT_SOURCE:
                continue
            key = finding.code, finding.subject
            # For a few seconds a finding outlasts the clients that caused it.
            named = self._culprits[key] = earlier.get(key, finding) if finding.query is None else finding
            self._journal.fold(
                finding.code,
                finding.severity,
                named.summary if named.query else finding.summary,
                [finding.subject, named.application_name],
                count=0,
                application_name=named.application_name,
                query=named.query,
            )

    def _record_surge(self, seconds: float) -> None:
        if surge := self._surges.find(self._statements.take_new_calls(), seconds):
            database, application, _ = surge.commonest
            self._journal.fold(
                "surge",
                "info",
                f"{application or 'one application'} sent {surge.rate:,.0f} statements a second, "
                f"where all together had lately sent {surge.usual_rate:,.0f}",
                [database, application],
                count=0,
                database=database or None,
                application_name=application or None,
                query=self._statements.text_of(surge.commonest),
            )
