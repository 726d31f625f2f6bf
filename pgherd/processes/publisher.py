"""Send each new snapshot to every process, and find out who runs it."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Mapping
from typing import Any

from pgherd._native import ffi, lib
from pgherd.base.linux import sealed_memory
from pgherd.component import Component, Components, CurrentSettings, Handler, UpgradeState
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.ipc.snapshot import Snapshot
from pgherd.processes.children import Children

log = logging.getLogger(__name__)

APPLY_SECONDS = 3.0  # then the caller is told who lags
RETRY_SECONDS = 0.5
_GENERATION_SIZE = ffi.sizeof("uint64_t")  # it comes first in a snapshot

Outcome = asyncio.Future[list[Process]]


class Publisher(Component):
    def __init__(self, settings: CurrentSettings, children: Children, components: Components) -> None:
        self._settings = settings
        self._children = children
        self._components = components
        self.generation = 0
        self._content = b""
        self._fd = -1
        self._due: asyncio.Handle | None = None
        self._is_forced = False
        self._requests: list[Outcome] = []  # of the snapshot that is due
        self._lagging: dict[Outcome, tuple[int, set[Process]]] = {}

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_APPLIED: self._on_applied}

    def request(self, *, force: bool = False) -> Outcome:
        """Publish soon. Unless forced, one that equals the last is not sent: it would wake everyone."""
        loop = asyncio.get_running_loop()
        outcome: Outcome = loop.create_future()
        if self._fd < 0:
            outcome.set_result([])  # the first snapshot is yet to be built, or the processes have gone
            return outcome
        self._requests.append(outcome)
        self._is_forced |= force
        self._due = self._due or loop.call_soon(self._publish_requested)
        return outcome

    def publish_now(self) -> None:
        snapshot = Snapshot(self._settings())
        for component in self._components:
            component.contribute(snapshot)
        content = snapshot.encode(self.generation + 1)
        if not self._is_forced and content[_GENERATION_SIZE:] == self._content[_GENERATION_SIZE:]:
            return
        fd = sealed_memory("pgherd-settings", content)
        if self._fd >= 0:
            os.close(self._fd)
        self._content, self._fd, self._is_forced = content, fd, False
        self.generation += 1
        for process in self._children:
            self.process_started(process)

    def process_started(self, process: Process) -> None:
        if not process.formats_behind:
            process.send(lib.HERD_ORDER_SETTINGS, fds=[self._fd])
            process.expect_generation(self.generation)

    def _publish_requested(self) -> None:
        loop = asyncio.get_running_loop()
        self._due = None
        requests, self._requests = self._requests, []
        try:
            self.publish_now()
            wanted = self.generation
        except Exception:
            log.exception("the settings could not be sent to the workers; trying again")
            self._due = loop.call_later(RETRY_SECONDS, self._publish_requested)
            wanted = self.generation + 1
        lagging = {
            child for child in self._children if not child.formats_behind and child.generation < wanted
        }
        for outcome in requests:
            self._lagging[outcome] = (wanted, set(lagging))
            if lagging:
                timer = loop.call_later(APPLY_SECONDS, self._settle, outcome)
                outcome.add_done_callback(lambda _, timer=timer: timer.cancel())  # type: ignore[misc]
                outcome.add_done_callback(self._settle)
            else:
                self._settle(outcome)

    def _settle(self, outcome: Outcome) -> None:
        _, lagging = self._lagging.pop(outcome, (0, set()))
        if not outcome.done():
            outcome.set_result(sorted(lagging, key=lambda process: process.slot))

    def _on_applied(self, process: Process, record: Record) -> None:
        process.confirm_generation(min(record.token, self.generation))
        self._cross_off(process)

    def _cross_off(self, process: Process) -> None:
        for outcome, (wanted, lagging) in list(self._lagging.items()):
            if process.has_ended or process.generation >= wanted:
                lagging.discard(process)
            if not lagging:
                self._settle(outcome)

    def process_ended(self, process: Process) -> None:
        self._cross_off(process)

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self.generation = parts["generation"]

    def export_state(self, state: UpgradeState) -> None:
        state.parts["generation"] = self.generation

    async def stop(self) -> None:
        if self._due is not None:
            self._due.cancel()
        for outcome in [*self._requests, *self._lagging]:
            self._settle(outcome)
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._content = -1, b""
