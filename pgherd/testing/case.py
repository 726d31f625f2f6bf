"""One test's use of the shared pooler, from its settings to the undoing of all that it did."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from pgherd.config import Settings, differences
from pgherd.config.patch import refusals
from pgherd.herd.embedded import Embedded
from pgherd.testing.audit import AuditFinding, Auditor
from pgherd.testing.controls import hooks_of
from pgherd.testing.herds import DatabaseHerd
from pgherd.testing.last_queries import LastQueries
from pgherd.testing.options import audit_level
from pgherd.testing.rig import Rig
from pgherd.testing.stage import Patch, Stage

LOG_LINES = 200
# A driver's close() may return before its socket is closed, as asyncio's do.
LEAK_GRACE_SECONDS = 0.05


class Case:
    def __init__(self, rig: Rig, mode: str | None, markers: Sequence[Patch]) -> None:
        self._rig = rig
        self._database: str | None = None
        self._taken: set[AuditFinding] = set()
        self._final_sections: list[tuple[str, str]] | None = None
        self.audit_level = rig.options.audit
        self._ignored = list(rig.options.audit_ignore)
        patches: list[Patch] = [{"pool": {"mode": mode}}] if mode else []
        for marker in markers:
            patch = dict(marker)
            self.audit_level = audit_level(patch.pop("audit", None) or self.audit_level)
            ignored = patch.pop("audit_ignore", ())
            self._ignored += [ignored] if isinstance(ignored, str) else ignored
            patches.append(patch)

        with contextlib.ExitStack() as self._undo:
            self._stage = self._take_stage(patches)
            self._pooler = self._stage.pooler
            self._log = _LogTail(self._pooler.thread_id)
            self._undo.enter_context(self._log.attached())
            self._undo.callback(self.end_disruptions)
            self._auditor, self._last_queries = rig.auditor, rig.last_queries
            if self._stage is not rig.stage:
                self._auditor = Auditor()
                self._last_queries = LastQueries(self._pooler, rig.options.last_queries)
            self._pooler.run(self._begin_audit())
            self.first_stats = {pooler: pooler.run(pooler.stats()) for pooler in self._poolers}
            rig.state.test = self
            self._undo.callback(setattr, rig.state, "test", None)
            self._undo = self._undo.pop_all()

    @property
    def _poolers(self) -> set[Embedded]:
        """A test that has a pooler of its own still reaches the shared one, through a lasting fixture."""
        return {self._pooler, self._rig.stage.pooler}

    def end_disruptions(self) -> None:
        for stage in {self._stage, self._rig.stage}:
            stage.end_disruptions()

    def fresh_herd(self) -> DatabaseHerd:
        self._database = self._rig.template.databases.take()
        if self._rig.lasting:
            self._rig.stage.redirect(self._rig.lasting, self._database)
        return DatabaseHerd(self._rig.state, self._pooler, self._stage.faults, self._database)

    def take_findings(self) -> list[AuditFinding]:
        deadline = time.monotonic() + LEAK_GRACE_SECONDS
        while (left_open := self._pooler.run(self._left_open())) and time.monotonic() < deadline:
            time.sleep(LEAK_GRACE_SECONDS / 10)
        self._taken.update(left_open)
        pins = self._pooler.run(self._auditor.take_pins(self._pooler.settings, self._direct_url))
        return [finding for finding in pins if not finding.is_named_by(self._ignored)] + left_open

    def finish(self) -> list[AuditFinding]:
        """Put everything back, and return the audit's findings."""
        with self._undo:
            self.end_disruptions()
            findings = self.take_findings() if self.audit_level != "off" else []
            self._final_sections = self.report_sections() if findings else []
        return findings

    def report_sections(self) -> list[tuple[str, str]]:
        if self._final_sections is not None:
            return self._final_sections
        stats = self._pooler.run(self._pooler.stats()) - self.first_stats[self._pooler]
        counters = "\n".join(_counter_lines(stats.model_dump(exclude={"generation", "uptime"})))
        return [
            *self._last_queries.report_sections(),
            ("pgherd log", "\n".join(self._log.lines) or "(nothing)"),
            ("pgherd counters", counters),
        ]

    def _take_stage(self, patches: Sequence[Patch]) -> Stage:
        stage = self._rig.stage
        usual = stage.pooler.settings
        wanted = self._rig.settings_with(patches) if patches else usual
        needs_restart = wanted is not usual and any(refusals(differences(usual, wanted), remote=False))
        if needs_restart or any("api" in patch for patch in patches):
            stage = Stage(self._rig.template, wanted)
            self._undo.callback(stage.pooler.stop)
        self._undo.callback(self._release_database, stage)
        self._undo.callback(self._restore, usual)
        if stage is self._rig.stage:
            stage.apply(wanted)
        return stage

    def _restore(self, usual: Settings) -> None:
        self._rig.stage.apply(usual)
        if self._database and self._rig.lasting:
            self._rig.stage.evict_holders(self._rig.lasting)

    def _release_database(self, stage: Stage) -> None:
        if self._database:
            self._rig.release(stage, self._database)

    def _direct_url(self, database: str) -> str:
        return self._pooler.address(database, None, None, direct=True).url()

    async def _begin_audit(self) -> None:
        hooks = hooks_of(self._pooler)
        if self.audit_level == "off":
            await hooks.detach(self._auditor)
            return
        await hooks.attach(self._auditor)
        await hooks.catch_up()
        self._auditor.begin()

    async def _left_open(self) -> list[AuditFinding]:
        await hooks_of(self._pooler).catch_up()
        if await self._auditor.wait_for_probes():
            await hooks_of(self._pooler).catch_up()
        found = self._auditor.left_open(
            await self._pooler.clients(),
            self._pooler.settings,
            must_have_left=lambda client: client.database not in self._rig.lasting,
        )
        return [one for one in found if one not in self._taken and not one.is_named_by(self._ignored)]


class _LogTail(logging.Handler):
    """The last lines that one pooler logged. Each logs from its own thread."""

    def __init__(self, thread_id: int | None) -> None:
        super().__init__()
        self.lines: deque[str] = deque(maxlen=LOG_LINES)
        self.addFilter(lambda record: record.thread == thread_id)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        logger = logging.getLogger("pgherd")
        level = logger.level
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)


def _counter_lines(counters: dict[str, Any]) -> Iterator[str]:
    def listed(values: dict[str, Any]) -> str:
        return " ".join(f"{name}={value}" for name, value in values.items() if isinstance(value, int | str))

    yield listed(counters)
    for group in ("clients", "servers", "workers"):
        yield f"{group}: {listed(counters[group])}"
